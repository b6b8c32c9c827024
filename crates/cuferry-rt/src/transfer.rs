//! Runs one `cudaMemcpy`-style copy: validates it, gives it to the engine or the driver, and waits if it must.

use crate::{
    call::Invocation,
    codes,
    error::{Error, Result},
    operand::Operand,
    state::{
        device::{Device, SITE},
        streams, unwritten,
    },
};
use cuferry_check::report;
use cuferry_core::{
    Blocking, Endpoint, ErrorKind, Operation, Place, Plan, Transfer,
    calls::{Api, CopySide, Extent, Kind, Memcpy},
    hal::{
        BoxCopy, MemoryKind, RawStream,
        graphs::{CopyNode, Declared, NodeSide},
    },
};

/// Makes a copy: in `stream`, or for a synchronous function in the default one.
///
/// `rules` has the calling function's own checks. They run first, unless the copy is empty, because the order of checks
/// decides which error code is returned.
#[inline]
pub fn copy(call: &Invocation, copy: Memcpy, stream: Option<usize>, rules: impl FnOnce() -> Result<()>) -> Result<()> {
    let (is_async, stream) = (stream.is_some(), call.stream(stream.unwrap_or(0)));
    let work = || {
        let (stream, extent) = (streams::find(stream)?, copy.extent.size());
        if extent.contains(&0) {
            return Ok(());
        }
        rules()?;
        check_is_a_kind(copy.kind)?;
        if is_async && stream.device.is_in_own_capture(stream.raw) {
            let node = for_graph(&stream.device, &copy).map_err(|error| stream.refusal(error))?;
            // SAFETY: the stream is capturing, and the program vouches for both sides.
            return Ok(stream
                .submit(Operation::Brief, || unsafe { stream.device.services.capture_copy(stream.raw, &node) })?);
        }
        if let Some(transfer) = small_and_plain(&stream.device, &copy) {
            let operation = if is_async { Operation::Brief } else { Operation::Exclusive };
            return stream.submit(operation, || run_small(&stream.device, &transfer, stream.raw, is_async));
        }
        let locate = |side, what| Operand::locate(&stream.device, side, extent, what).map_err(|it| stream.refusal(it));
        let (target, source) = (locate(copy.target, "target")?, locate(copy.source, "source")?);
        check_kind(copy.kind, &target, &source)?;
        if !is_async {
            target.wait_for_peer(&stream.device, stream.raw)?;
            source.wait_for_peer(&stream.device, stream.raw)?;
        }
        stream.submit(Operation::Exclusive, || run(&stream.device, [&target, &source], extent, stream.raw, is_async))
    };
    call.watch_transfer(|| Api::Copy { copy, stream, is_async }, work)
}

/// Checks a copy that is not empty, for a graph to make.
pub fn for_graph(device: &Device, copy: &Memcpy) -> Result<CopyNode> {
    check_is_a_kind(copy.kind)?;
    let extent = copy.extent.size();
    let target = Operand::locate(device, copy.target, extent, "target")?;
    let source = Operand::locate(device, copy.source, extent, "source")?;
    check_kind(copy.kind, &target, &source)?;
    unwritten::check_read(source.at.rows.each_row())?;
    unwritten::note_write(target.at.rows.each_row());
    let found = CopyNode::from(BoxCopy { target: target.at.for_driver(), source: source.at.for_driver(), extent });
    let says = |on_device: [Kind; 2]| (copy.kind != Kind::Default).then(|| on_device.contains(&copy.kind));
    let declare = |found, given, says_device| declared(found, given, says_device, extent, device);
    Ok(CopyNode {
        target: declare(found.target, copy.target, says([Kind::HostToDevice, Kind::DeviceToDevice])),
        source: declare(found.source, copy.source, says([Kind::DeviceToHost, Kind::DeviceToDevice])),
        extent,
    })
}

/// A side as the program gave it, since it can read that back, and the kind decides what an update may change.
fn declared(
    found: NodeSide,
    given: CopySide,
    says_device: Option<bool>,
    [width, height, depth]: [usize; 3],
    device: &Device,
) -> NodeSide {
    let (CopySide::Rows(rows), Declared::Host(first) | Declared::Device(first)) = (given, found.memory) else {
        return found;
    };
    let memory = match says_device {
        None => Declared::Unified,
        Some(true) => Declared::Device,
        Some(false) => Declared::Host,
    };
    let (origin @ [x, y, z], pitch, rows_per_slice) = (rows.position, rows.pitch, rows.ysize);
    let has_rows = y + height <= rows_per_slice || [rows_per_slice, y, z, depth] == [0, 0, 0, 1];
    // A copy may give steps that it does not use, and that the driver would refuse.
    match (x + width..=device.engine.properties().max_pitch).contains(&pitch) && has_rows {
        true => NodeSide { memory: memory(rows.address), origin, pitch, rows_per_slice },
        false => NodeSide { memory: memory(first), ..found },
    }
}

/// The fast path: a copy between our device memory and memory that we never allocated, small enough to go to the driver
/// whatever that memory is. It skips the pointer query, which would add a tenth to the copy's time and which only the
/// report needs.
#[inline]
fn small_and_plain(device: &Device, copy: &Memcpy) -> Option<Transfer> {
    let (CopySide::Rows(to), CopySide::Rows(from), Extent::Flat(bytes)) = (copy.target, copy.source, copy.extent)
    else {
        return None;
    };
    let (places, on_device, on_host) = match copy.kind {
        Kind::HostToDevice => ([Place::DEVICE, Place::PAGEABLE], to.address, from.address),
        Kind::DeviceToHost => ([Place::PAGEABLE, Place::DEVICE], from.address, to.address),
        _ => return None,
    };
    let is_plain = Plan::is_too_small(bytes, 1)
        && unwritten::is_empty()
        && report::recorder().is_none()
        && crate::mapped::may_be_mapped(on_host, bytes)
        && !device.runtime.history.has(on_host);
    is_plain.then(|| device.runtime.registry.find(on_device))?.filter(|it| {
        it.origin.kind() == MemoryKind::Device
            && it.ordinal == device.ordinal
            && on_device + bytes <= it.address + it.bytes
    })?;
    let (target, source) =
        (Endpoint { place: places[0], address: to.address }, Endpoint { place: places[1], address: from.address });
    Transfer::flat(target, source, bytes).ok()
}

#[inline]
fn run_small(device: &Device, transfer: &Transfer, stream: RawStream, is_async: bool) -> Result<()> {
    let blocking = if is_async { Blocking::AsDriver } else { Blocking::Allowed };
    let call = cuferry_core::Call { stream, blocking, site: SITE };
    // SAFETY: it goes to the driver, which finds out what the host's side is, and the program vouches for that.
    unsafe { device.engine.copy(transfer, call) }?;
    if is_async { Ok(()) } else { device.wait(stream) }
}

pub fn check_is_a_kind(kind: Kind) -> Result<()> {
    match kind {
        Kind::Invalid(kind) => Err(Error::new(codes::INVALID_DIRECTION, format!("{kind} is no cudaMemcpyKind"))),
        _ => Ok(()),
    }
}

/// Addresses decide the direction. A kind only rules out ordinary host memory where it says "device".
#[inline]
fn check_kind(kind: Kind, target: &Operand, source: &Operand) -> Result<()> {
    let says_device = match kind {
        Kind::HostToDevice => [true, false],
        Kind::DeviceToHost => [false, true],
        Kind::DeviceToDevice => [true, true],
        _ => [false, false],
    };
    for (says_device, (side, what)) in says_device.into_iter().zip([(target, "target"), (source, "source")]) {
        if says_device && side.at.place == Place::PAGEABLE {
            let word = |side: &Operand| if side.at.place.is_on_host() { "Host" } else { "Device" };
            let (address, from, to) = (side.at.rows.address, word(source), word(target));
            return Err(Error::invalid(format!(
                "the {what}, {address:#x}, is ordinary host memory, but cudaMemcpy{kind:?} says that it is on the \
                 device; these pointers fit cudaMemcpy{from}To{to}"
            )));
        }
    }
    Ok(())
}

/// Makes a copy whose sides have been checked.
#[inline]
pub fn run(
    device: &Device,
    [target, source]: [&Operand; 2],
    extent: [usize; 3],
    stream: RawStream,
    is_async: bool,
) -> Result<()> {
    unwritten::check_read(source.at.rows.each_row())?;
    let is_on_host = target.at.place.is_on_host() && source.at.place.is_on_host();
    let is_private = target.is_private() && source.is_private();
    let rows = extent[1].saturating_mul(extent[2]);
    // A small copy goes to the driver anyway, so it skips the query for graph capture.
    let is_small = Plan::is_too_small(extent[0].saturating_mul(rows), rows);
    let is_captured = (is_on_host || !is_small) && device.may_be_capturing(stream);
    let waits = is_on_host && !is_captured || !is_async && !is_private;
    let blocking = if waits { Blocking::Allowed } else { Blocking::AsDriver };

    // SAFETY: both sides are what they were found to be, and the program vouches for them.
    unsafe {
        match target.at.transfer_from(&source.at) {
            Ok(transfer) if target.is_plain && source.is_plain && !is_captured => {
                device.engine.copy(&transfer, cuferry_core::Call { stream, blocking, site: SITE })?;
            }
            Err(error) if error.kind() != ErrorKind::Overlap => return Err(error.into()),
            // NVIDIA's runtime accepts overlapping sides, so they go straight to the driver here too.
            _ => {
                if waits && source.at.place == Place::PAGEABLE {
                    device.engine.wait_for_earlier_work(stream)?;
                }
                let copy = BoxCopy { target: target.at.for_driver(), source: source.at.for_driver(), extent };
                device.backend().copy_box(&copy, stream).map_err(|error| device.failed(error))?;
            }
        }
    }
    unwritten::note_write(target.at.rows.each_row());
    let always_blocks = || device.services.always_blocks(&[target.at.rows.address, source.at.rows.address]);
    if waits || !is_async && always_blocks()? { device.wait(stream) } else { Ok(()) }
}
