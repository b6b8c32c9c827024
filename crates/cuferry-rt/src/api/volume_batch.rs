//! Many 3D copies in one call. All are checked first, and then each is made as `cudaMemcpy3DAsync` makes it.

use crate::{
    abi::{In, Triple},
    api::{array, batch::check_rule},
    call::{Invocation, exports},
    codes,
    error::{Error, Result, require},
    operand::Operand,
    state::streams::{self, LiveStream},
    transfer,
};
use cuferry_core::{
    Operation, Place,
    calls::{Api, CopySide, Extent, Kind, Member, Memcpy, Rows},
    hal::{RawStream, graphs::Restricted},
};

const POINTER: u32 = 1;
const ARRAY: u32 = 2;
const IN_STREAM_ORDER: u32 = 1;
const DURING_CALL: u32 = 2;

exports! {
    cudaMemcpy3DBatchAsync | cudaMemcpy3DBatchAsync_ptsz(
        count: usize, list: In<Given>, flags: u64, stream: usize,
    ) = |call| {
        require!(flags == 0, "the flags are {flags}, and must be 0");
        require!(count > 0, "the batch is empty");
        copy(call, list.list(count, "copies")?, stream)
    };
}

/// `cudaMemcpy3DOperand`.
#[derive(Clone, Copy)]
#[repr(C)]
struct End {
    kind: u32,
    array_or_address: usize,
    /// An array's corner, or else the elements in a row, the rows in a layer, and a hint.
    numbers: [usize; 3],
}

/// `cudaMemcpy3DBatchOp`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Given {
    source: End,
    target: End,
    extent: Triple,
    source_access: u32,
    flags: u32,
}

impl End {
    /// The size of its elements, if it is an array.
    fn element(&self) -> Result<Option<usize>> {
        match self.kind {
            POINTER => Ok(None),
            ARRAY => Ok(Some(array::find(self.array_or_address)?.shape.format.bytes())),
            kind => Err(Error::invalid(format!("{kind} is no cudaMemcpy3DOperandType"))),
        }
    }

    fn side(&self, [width, height, _]: [usize; 3], element: usize) -> Result<CopySide> {
        let (address, [x, y, z]) = (self.array_or_address, self.numbers);
        if self.kind == ARRAY {
            return Ok(CopySide::Array { handle: address, position: [x.saturating_mul(element), y, z] });
        }
        let (row, layer) = (if x == 0 { width } else { x }, if y == 0 { height } else { y });
        require!(
            row >= width && layer >= height,
            "layers of {row} by {layer} cannot hold {width} by {height} elements"
        );
        Ok(CopySide::Rows(Rows { address, pitch: row.saturating_mul(element), ysize: layer, ..Rows::default() }))
    }
}

impl Given {
    fn member(&self) -> Result<Member> {
        check_rule(self.source_access, self.flags)?;
        let Triple(extent @ [width, height, depth]) = self.extent;
        require!(!extent.contains(&0), "the extent, {extent:?}, is empty");
        let element = match (self.target.element()?, self.source.element()?) {
            (Some(to), Some(from)) if to != from => {
                return Err(Error::invalid(format!(
                    "the target array's elements have {to} bytes, and the source's {from}"
                )));
            }
            (to, from) => to.or(from).unwrap_or(1),
        };
        let (target, source) = (self.target.side(extent, element)?, self.source.side(extent, element)?);
        let extent = Extent::Volume([width.saturating_mul(element), height, depth]);
        let copy = Memcpy { target, source, extent, kind: Kind::Default };
        Ok(Member { copy, read_during_call: self.source_access == DURING_CALL })
    }
}

/// Applies `step` to each item, and says in an error which one it was.
fn each<T, U>(items: &[T], step: impl Fn(&T) -> Result<U>) -> Result<Vec<U>> {
    let numbered = |(index, item)| step(item).map_err(|error| error.during(&format!("copy {index}")));
    items.iter().enumerate().map(numbered).collect()
}

fn copy(call: &Invocation, list: &[Given], stream: usize) -> Result<()> {
    let (members, stream) = (each(list, Given::member)?, call.stream(stream));
    let work = || streams::find(stream).and_then(|it| it.submit(Operation::Exclusive, || run(&it, list, &members)));
    call.watch(|| Api::Batch { members: &members, stream }, work)
}

fn run(&LiveStream { ref device, raw: stream, .. }: &LiveStream, list: &[Given], members: &[Member]) -> Result<()> {
    require!(stream != RawStream::LEGACY, "a batch cannot use the legacy default stream: create a stream");
    device.admit(Restricted::Use(stream))?;
    let is_captured = device.may_be_capturing(stream);
    require!(
        !is_captured || members.iter().all(|member| !member.read_during_call),
        codes::CAPTURE_UNSUPPORTED,
        "the stream is capturing a graph, which cannot read its sources during the call"
    );
    let sides = each(members, |Member { copy, .. }| {
        let locate = |side, what| Operand::locate(device, side, copy.extent.size(), what);
        Ok([locate(copy.target, "target")?, locate(copy.source, "source")?])
    })?;
    let has = |access, is_pageable| {
        let fits = |[_, source]: &[Operand; 2]| (source.at.place == Place::PAGEABLE) == is_pageable;
        list.iter().zip(&sides).any(|(given, sides)| given.source_access == access && fits(sides))
    };

    // A copy reads pageable memory at once, and other memory when the stream gets there.
    if !is_captured && has(IN_STREAM_ORDER, true) {
        device.engine.wait_for_earlier_work(stream)?;
    }
    for ([target, source], member) in sides.iter().zip(members) {
        transfer::run(device, [target, source], member.copy.extent.size(), stream, true)?;
    }
    if has(DURING_CALL, false) { device.wait(stream) } else { Ok(()) }
}
