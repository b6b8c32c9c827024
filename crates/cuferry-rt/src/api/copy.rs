//! Copies in one, two and three dimensions, and between devices.

use crate::{
    abi::{In, PitchedPtr, Triple},
    api::array,
    call::{Invocation, exports},
    codes,
    error::{Result, require},
    state::runtime,
    transfer,
};
use cuferry_core::{
    calls::{CopySide, Extent, Kind, Memcpy},
    hal::graphs::{CopyNode, Declared, NodeSide},
};

exports! {
    cudaMemcpy | cudaMemcpy_ptds(to: usize, from: usize, bytes: usize, kind: i32) = |call| {
        transfer::copy(call, Memcpy::flat(to, from, bytes, Kind::from_raw(kind)), None, || Ok(()))
    };
    cudaMemcpyAsync | cudaMemcpyAsync_ptsz(to: usize, from: usize, bytes: usize, kind: i32, stream: usize) = |call| {
        transfer::copy(call, Memcpy::flat(to, from, bytes, Kind::from_raw(kind)), Some(stream), || Ok(()))
    };
    cudaMemcpy2D | cudaMemcpy2D_ptds(
        to: usize, to_pitch: usize, from: usize, from_pitch: usize, width: usize, height: usize, kind: i32,
    ) = |call| plane(call, [CopySide::pitched(to, to_pitch), CopySide::pitched(from, from_pitch)], [width, height], kind, None);
    cudaMemcpy2DAsync | cudaMemcpy2DAsync_ptsz(
        to: usize, to_pitch: usize, from: usize, from_pitch: usize, width: usize, height: usize, kind: i32, stream: usize,
    ) = |call| {
        plane(call, [CopySide::pitched(to, to_pitch), CopySide::pitched(from, from_pitch)], [width, height], kind, Some(stream))
    };
    cudaMemcpy3D | cudaMemcpy3D_ptds(given: In<Volume>) = |call| given.get("the parameters")?.copy(call, None);
    cudaMemcpy3DAsync | cudaMemcpy3DAsync_ptsz(given: In<Volume>, stream: usize) = |call| {
        given.get("the parameters")?.copy(call, Some(stream))
    };
    cudaMemcpyPeer(to: usize, to_device: i32, from: usize, from_device: i32, bytes: usize) = |call| {
        to_peer(call, [to, from], [to_device, from_device], bytes, None)
    };
    cudaMemcpyPeerAsync(to: usize, to_device: i32, from: usize, from_device: i32, bytes: usize, stream: usize) = |call| {
        to_peer(call, [to, from], [to_device, from_device], bytes, Some(stream))
    };
    cudaMemcpy3DPeer | cudaMemcpy3DPeer_ptds(given: In<PeerVolume>) = |call| given.get("the parameters")?.copy(call, None);
    cudaMemcpy3DPeerAsync | cudaMemcpy3DPeerAsync_ptsz(given: In<PeerVolume>, stream: usize) = |call| {
        given.get("the parameters")?.copy(call, Some(stream))
    };
}

/// One end of a 3D copy: an array or rows.
#[derive(Clone, Copy)]
#[repr(C)]
struct End {
    array: usize,
    position: Triple,
    rows: PitchedPtr,
}

/// `cudaMemcpy3DParms`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Volume {
    source: End,
    target: End,
    extent: Triple,
    kind: i32,
}

/// `cudaMemcpy3DPeerParms`.
#[derive(Clone, Copy)]
#[repr(C)]
struct PeerVolume {
    source: End,
    source_device: i32,
    target: End,
    target_device: i32,
    extent: Triple,
}

/// Refuses a kind that says "host" of a side that is `on_device` by its nature: target, then source.
pub fn check_fixed_sides(kind: Kind, on_device: [bool; 2], what: &str) -> Result<()> {
    let code = codes::INVALID_DIRECTION;
    let to_host = matches!(kind, Kind::HostToHost | Kind::DeviceToHost);
    let from_host = matches!(kind, Kind::HostToHost | Kind::HostToDevice);
    require!(!(on_device[0] && to_host), code, "the target is {what}, but cudaMemcpy{kind:?} says it is on the host");
    require!(!(on_device[1] && from_host), code, "the source is {what}, but cudaMemcpy{kind:?} says it is on the host");
    Ok(())
}

fn check_pitch(pitch: usize, width: usize, what: &str) -> Result<()> {
    require!(
        pitch >= width,
        codes::INVALID_PITCH,
        "the {what}'s pitch, {pitch} bytes, is less than the width, {width}"
    );
    Ok(())
}

/// A 2D copy between `sides`: target, then source.
pub fn plane(
    call: &Invocation,
    sides: [CopySide; 2],
    [width, height]: [usize; 2],
    kind: i32,
    stream: Option<usize>,
) -> Result<()> {
    let ([target, source], kind) = (sides, Kind::from_raw(kind));
    transfer::copy(call, Memcpy { target, source, extent: Extent::Plane([width, height]), kind }, stream, || {
        sides.iter().zip(["target", "source"]).try_for_each(|(side, what)| match side {
            CopySide::Rows(rows) if height > 1 => check_pitch(rows.pitch, width, what),
            _ => Ok(()),
        })?;
        check_fixed_sides(kind, sides.map(|side| matches!(side, CopySide::Array { .. })), "an array")
    })
}

impl End {
    /// The size of its elements, if it is a live array.
    fn element(&self) -> Option<usize> {
        (self.array != 0).then(|| array::find(self.array).ok()).flatten().map(|array| array.shape.format.bytes())
    }

    fn side(&self, element: usize) -> CopySide {
        let [x, y, z] = self.position.0;
        let position = [x.saturating_mul(element), y, z];
        match self.array {
            0 => CopySide::Rows(self.rows.rows(position)),
            handle => CopySide::Array { handle, position },
        }
    }

    /// NVIDIA's runtime compares the pitch with the width as given, even where that counts an array's elements.
    fn check(&self, [width, height, depth]: [usize; 3], what: &str) -> Result<()> {
        let PitchedPtr { pitch, ysize, .. } = self.rows;
        if self.array == 0 && (height > 1 || depth > 1) {
            check_pitch(pitch, width, what)?;
            let fits = depth == 1 || ysize >= height;
            require!(
                fits,
                codes::INVALID_PITCH,
                "the {what}'s ysize, {ysize} rows per slice, is less than the height, {height}"
            );
        }
        Ok(())
    }
}

/// The `cudaMemcpyKind` that a node's sides were declared with.
pub fn kind_of(copy: &CopyNode) -> i32 {
    const DEFAULT: i32 = 4;
    match [copy.target.memory, copy.source.memory] {
        [Declared::Unified(_), _] | [_, Declared::Unified(_)] => DEFAULT,
        [to, from] => i32::from(!matches!(to, Declared::Host(_))) + 2 * i32::from(!matches!(from, Declared::Host(_))),
    }
}

impl Volume {
    /// The parameters of a node, which keeps no `xsize`.
    pub fn of(copy: &CopyNode) -> Self {
        let end = |NodeSide { memory, origin, pitch, rows_per_slice: ysize }| match memory {
            Declared::Array(array) => {
                End { array: array.as_raw(), position: Triple(origin), rows: PitchedPtr::default() }
            }
            Declared::Host(address) | Declared::Device(address) | Declared::Unified(address) => {
                End { array: 0, position: Triple(origin), rows: PitchedPtr { address, pitch, xsize: 0, ysize } }
            }
        };
        let mut made = Self {
            source: end(copy.source),
            target: end(copy.target),
            extent: Triple(copy.extent),
            kind: kind_of(copy),
        };
        let element = made.target.element().or(made.source.element()).unwrap_or(1);
        for Triple([x, ..]) in [&mut made.extent, &mut made.target.position, &mut made.source.position] {
            *x /= element;
        }
        made
    }

    fn copy(self, call: &Invocation, stream: Option<usize>) -> Result<()> {
        transfer::copy(call, self.memcpy(), stream, || self.check())
    }

    pub fn memcpy(&self) -> Memcpy {
        let Self { target, source, extent: Triple([width, height, depth]), .. } = *self;
        let (kind, elements) = (Kind::from_raw(self.kind), [target.element(), source.element()]);
        // With an array on either side, the width and both x count its elements.
        let element = elements[0].or(elements[1]).unwrap_or(1);
        let bytes = width.saturating_mul(element);
        Memcpy {
            target: target.side(element),
            source: source.side(element),
            extent: Extent::Volume([bytes, height, depth]),
            kind,
        }
    }

    pub fn check(&self) -> Result<()> {
        let Self { target, source, extent: Triple(extent), .. } = *self;
        let kind = Kind::from_raw(self.kind);
        transfer::check_is_a_kind(kind)?;
        for (end, what) in [(target, "target"), (source, "source")] {
            require!((end.array == 0) != (end.rows.address == 0), "the {what} must be either an array or a pointer");
        }
        // NVIDIA's runtime overlooks the same mistake in the target.
        let from_host = matches!(kind, Kind::HostToHost | Kind::HostToDevice);
        require!(
            source.array == 0 || !from_host,
            "the source is an array, but cudaMemcpy{kind:?} says it is on the host"
        );
        if let [Some(to), Some(from)] = [target.element(), source.element()] {
            require!(to == from, "the target array's elements have {to} bytes, and the source's {from}");
        }
        source.check(extent, "source").and(target.check(extent, "target"))
    }
}

impl PeerVolume {
    fn copy(self, call: &Invocation, stream: Option<usize>) -> Result<()> {
        const DEVICE_TO_DEVICE: i32 = 3;
        let volume = Volume { source: self.source, target: self.target, extent: self.extent, kind: DEVICE_TO_DEVICE };
        between([self.target_device, self.source_device], stream, || volume.copy(call, stream))
    }
}

fn to_peer(
    call: &Invocation,
    [to, from]: [usize; 2],
    devices: [i32; 2],
    bytes: usize,
    stream: Option<usize>,
) -> Result<()> {
    let copy = || transfer::copy(call, Memcpy::flat(to, from, bytes, Kind::DeviceToDevice), stream, || Ok(()));
    if bytes == 0 { copy() } else { between(devices, stream, copy) }
}

/// Runs a peer `copy`. With no stream, it takes its turn among all the work of both devices.
fn between(numbers: [i32; 2], stream: Option<usize>, copy: impl FnOnce() -> Result<()>) -> Result<()> {
    let current = runtime::current()?;
    let ordinals = [current.runtime.ordinal(numbers[0])?, current.runtime.ordinal(numbers[1])?];
    if stream.is_some() || ordinals == [current.ordinal; 2] {
        return copy();
    }
    current.runtime.synchronize_all()?;
    copy()?;
    current.synchronize()
}
