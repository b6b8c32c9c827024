//! Memsets in one, two and three dimensions.

use crate::{
    abi::{PitchedPtr, Triple},
    call::{Invocation, exports},
    error::{Result, require},
    operand::Operand,
    state::{
        device::SITE,
        streams::{self, LiveStream},
        unwritten,
    },
};
use cuferry_core::{
    Blocking, Operation, Place,
    calls::{Api, CopySide, Extent, Rows},
    hal::{BoxFill, Pattern},
};

exports! {
    cudaMemset | cudaMemset_ptds(to: usize, value: i32, bytes: usize) = |call| {
        fill(call, rows(to, 0), value, Extent::Flat(bytes), None)
    };
    cudaMemsetAsync | cudaMemsetAsync_ptsz(to: usize, value: i32, bytes: usize, stream: usize) = |call| {
        fill(call, rows(to, 0), value, Extent::Flat(bytes), Some(stream))
    };
    cudaMemset2D | cudaMemset2D_ptds(to: usize, pitch: usize, value: i32, width: usize, height: usize) = |call| {
        fill(call, rows(to, pitch), value, Extent::Plane([width, height]), None)
    };
    cudaMemset2DAsync | cudaMemset2DAsync_ptsz(
        to: usize, pitch: usize, value: i32, width: usize, height: usize, stream: usize,
    ) = |call| fill(call, rows(to, pitch), value, Extent::Plane([width, height]), Some(stream));
    cudaMemset3D | cudaMemset3D_ptds(to: PitchedPtr, value: i32, extent: Triple) = |call| {
        fill(call, to.rows([0; 3]), value, Extent::Volume(extent.0), None)
    };
    cudaMemset3DAsync | cudaMemset3DAsync_ptsz(to: PitchedPtr, value: i32, extent: Triple, stream: usize) = |call| {
        fill(call, to.rows([0; 3]), value, Extent::Volume(extent.0), Some(stream))
    };
}

fn rows(address: usize, pitch: usize) -> Rows {
    Rows { address, pitch, ..Rows::default() }
}

fn fill(call: &Invocation, target: Rows, value: i32, extent: Extent, stream: Option<usize>) -> Result<()> {
    let (is_async, stream) = (stream.is_some(), call.stream(stream.unwrap_or(0)));
    let work = || {
        let stream = streams::find(stream)?;
        let queued = stream.submit(Operation::Exclusive, || queue(target, value as u8, extent, &stream, is_async));
        let waits = queued.map_err(|error| stream.refusal(error))?;
        if waits { stream.device.wait(stream.raw) } else { Ok(()) }
    };
    call.watch_transfer(|| Api::Fill { target, extent, stream, is_async }, work)
}

/// Returns whether the call must wait for it.
fn queue(target: Rows, value: u8, given: Extent, stream: &LiveStream, is_async: bool) -> Result<bool> {
    let (&LiveStream { ref device, raw: stream, .. }, extent @ [width, height, depth]) = (stream, given.size());
    if extent.contains(&0) {
        return Ok(false);
    }
    // Unlike a copy, a memset of one row ignores its pitch.
    let pitch = if height == 1 && depth == 1 { width } else { target.pitch };
    let ysize = if let Extent::Volume(_) = given { target.ysize } else { height };
    require!(pitch >= width, "the pitch, {pitch} bytes, is less than the width, {width}");
    require!(ysize >= height, "the ysize, {ysize} rows per slice, is less than the height, {height}");
    let side = Operand::locate(device, CopySide::Rows(Rows { pitch, ysize, ..target }), extent, "target")?;
    let address = side.at.rows.address;
    require!(side.at.place != Place::PAGEABLE, "the target, {address:#x}, is ordinary host memory: use memset");
    if !is_async {
        side.wait_for_peer(device, stream)?;
    }

    // SAFETY: the target is what it was found to be, and the program vouches for it.
    unsafe {
        if depth > 1 && side.is_plain && matches!(side.at.place, Place::Memory(_)) && !device.may_be_capturing(stream) {
            let call = cuferry_core::Call { stream, blocking: Blocking::AsDriver, site: SITE };
            device.engine.fill(&side.at.region()?, &[value], call)?;
        } else {
            for slice in 0..depth {
                let address = address + slice * pitch * ysize;
                let fill = BoxFill { address, width, height, pitch, pattern: Pattern::U8(value) };
                device.backend().fill(&fill, stream).map_err(|error| device.failed(error))?;
            }
        }
    }
    unwritten::note_write(side.at.rows.each_row());
    Ok(!is_async && (!side.is_private() || device.services.always_blocks(&[address])?))
}
