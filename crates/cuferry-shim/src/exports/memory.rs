//! Allocation, registration and fills. All but large pinned allocations stay the driver's, and the shim takes note.

use crate::{
    abi::{IpcHandle, SUCCESS},
    front_end,
    hook::{Export, hooks},
    pinned, recent, registered,
    report::Timer,
};
use cuferry_core::{
    DelayedCall, Operation,
    calls::{Api, Extent, Made, Rows, note, watch},
    hal::{
        MemoryKind::{self, Device, Managed, Pinned},
        RawArray,
    },
    memory::WORTH_REGISTERING,
};

hooks! {
    HOOKS:
    [cuMemFree_v2] 3020 (at: usize) |call, real| { free(call, at, Device, real) }
    [cuMemFreeHost] 2000 (at: usize) |call, real| { free(call, at, Pinned, || pinned::free(at).unwrap_or_else(real)) }
    [cuMemHostRegister] 4000 (at: usize, bytes: usize, flags: u32) |call, real| { register(call, at, bytes, real) }
    [cuMemHostRegister_v2] 6050 (at: usize, bytes: usize, flags: u32) |call, real| { register(call, at, bytes, real) }
    [cuMemHostUnregister] 4000 (at: usize) |call, real| {
        pinned::refuse_unregistering(at).unwrap_or_else(|| registered::remove(at, || free(call, at, Pinned, real)))
    }
    [cuMemHostGetFlags] 2030 (flags: *mut u32, at: usize) |_, real| {
        let code = real();
        if let Some(own) = pinned::flags(at).filter(|_| code == SUCCESS && !flags.is_null()) {
            // SAFETY: the driver has written it.
            unsafe { *flags = own };
        }
        code
    }
    [cuPointerGetAttribute] 4000 (answer: *mut usize, attribute: u32, at: usize) |_, real| {
        let code = real();
        if code == SUCCESS {
            // SAFETY: the driver has written it.
            unsafe { pinned::correct_attribute(attribute, answer, at) };
        }
        code
    }
    [cuPointerGetAttributes] 7000 (count: u32, attributes: *const u32, answers: *const *mut usize, at: usize) |_, real| {
        let code = real();
        for index in 0..if code == SUCCESS { count as usize } else { 0 } {
            // SAFETY: the driver has read both lists, and written each answer.
            unsafe { pinned::correct_attribute(*attributes.add(index), *answers.add(index), at) };
        }
        code
    }

    [cuMemAlloc_v2] 3020 (at: *const usize, bytes: usize) |call, real| {
        // SAFETY: the driver has written it.
        allocate(call, Device, real, || (unsafe { *at }, bytes, Made::Allocated))
    }
    [cuMemAllocPitch_v2] 3020 (at: *const usize, pitch: *const usize, width: usize, height: usize, element: u32)
    |call, real| {
        // SAFETY: the driver has written them.
        allocate(call, Device, real, || unsafe {
            (*at, *pitch * height, Made::Pitched { extent: [width, height, 1], pitch: *pitch })
        })
    }
    [cuMemAllocManaged] 6000 (at: *const usize, bytes: usize, flags: u32) |call, real| {
        // SAFETY: the driver has written it.
        allocate(call, Managed, real, || (unsafe { *at }, bytes, Made::Allocated))
    }
    [cuMemAllocHost_v2] 3020 (at: *mut usize, bytes: usize) |call, raw real| {
        // SAFETY: the call is the program's own but for the size.
        unsafe { allocate_pinned(call, at, bytes, 0, || real(at, pinned::size_for_driver(bytes))) }
    }
    [cuMemHostAlloc] 2020 (at: *mut usize, bytes: usize, flags: u32) |call, raw real| {
        // SAFETY: the call is the program's own but for the size.
        unsafe { allocate_pinned(call, at, bytes, flags, || real(at, pinned::size_for_driver(bytes), flags)) }
    }
    [cuMemAllocAsync, cuMemAllocAsync_ptsz] 11020 (at: *const usize, bytes: usize, stream: usize) |call, real| {
        // SAFETY: the driver has written it.
        appeared(call, real(), || (unsafe { *at }, bytes, Made::InStream(call.stream(stream))))
    }
    [cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync_ptsz] 11020 (
        at: *const usize, bytes: usize, pool: usize, stream: usize,
    ) |call, real| {
        // SAFETY: the driver has written it.
        appeared(call, real(), || (unsafe { *at }, bytes, Made::InStream(call.stream(stream))))
    }
    [cuMemMap] 10020 (at: usize, bytes: usize, offset: usize, handle: u64, flags: u64) |call, real| {
        appeared(call, real(), || (at, bytes, Made::Mapped))
    }
    [cuIpcOpenMemHandle] 4010 (at: *const usize, handle: IpcHandle, flags: u32) |call, real| {
        // SAFETY: the driver has written it.
        appeared(call, real(), || opened(unsafe { *at }))
    }
    [cuIpcOpenMemHandle_v2] 11000 (at: *const usize, handle: IpcHandle, flags: u32) |call, real| {
        // SAFETY: the driver has written it.
        appeared(call, real(), || opened(unsafe { *at }))
    }
    [cuIpcGetMemHandle] 4010 (handle: usize, at: usize) |call, real| { watch(call.name, || Api::Share(at), real) }
    [cuMemHostGetDevicePointer_v2] 3020 (found: usize, at: usize, flags: u32) |call, real| {
        watch(call.name, || Api::Share(at), real)
    }

    [cuMemFreeAsync, cuMemFreeAsync_ptsz] 11020 (address: usize, stream: usize) |call, real| {
        watch(call.name, || Api::Free { address, stream: Some(call.stream(stream)) }, real)
    }
    [cuIpcCloseMemHandle] 4010 (address: usize) |call, real| {
        watch(call.name, || Api::Free { address, stream: None }, real)
    }
    [cuMemUnmap] 10020 (address: usize, bytes: usize) |call, real| {
        watch(call.name, || Api::Free { address, stream: None }, real)
    }

    [cuArrayCreate_v2, cuArray3DCreate_v2] 3020 (made: *const usize, shape: usize) |call, real| {
        let code = real();
        // SAFETY: on success the driver has written a live array's handle.
        let created = || (code == SUCCESS).then(|| unsafe { new_array(*made) }).flatten();
        note(call.name, code, || created().unwrap_or(Api::Other));
        code
    }
    [cuArrayDestroy] 2000 (array: usize) |call, real| { watch(call.name, || Api::FreeArray(array), real) }

    [cuMemsetD8_v2, cuMemsetD8_v2_ptds] 3020 (at: usize, value: u8, count: usize) |call, real| {
        fill(call, (at, 0), flat(count, 1), None, real)
    }
    [cuMemsetD16_v2, cuMemsetD16_v2_ptds] 3020 (at: usize, value: u16, count: usize) |call, real| {
        fill(call, (at, 0), flat(count, 2), None, real)
    }
    [cuMemsetD32_v2, cuMemsetD32_v2_ptds] 3020 (at: usize, value: u32, count: usize) |call, real| {
        fill(call, (at, 0), flat(count, 4), None, real)
    }
    [cuMemsetD8Async, cuMemsetD8Async_ptsz] 3020 (at: usize, value: u8, count: usize, stream: usize) |call, real| {
        fill(call, (at, 0), flat(count, 1), Some(stream), real)
    }
    [cuMemsetD16Async, cuMemsetD16Async_ptsz] 3020 (at: usize, value: u16, count: usize, stream: usize) |call, real| {
        fill(call, (at, 0), flat(count, 2), Some(stream), real)
    }
    [cuMemsetD32Async, cuMemsetD32Async_ptsz] 3020 (at: usize, value: u32, count: usize, stream: usize) |call, real| {
        fill(call, (at, 0), flat(count, 4), Some(stream), real)
    }
    [cuMemsetD2D8_v2, cuMemsetD2D8_v2_ptds] 3020 (at: usize, pitch: usize, value: u8, width: usize, height: usize)
    |call, real| { fill(call, (at, pitch), plane(width, 1, height), None, real) }
    [cuMemsetD2D16_v2, cuMemsetD2D16_v2_ptds] 3020 (at: usize, pitch: usize, value: u16, width: usize, height: usize)
    |call, real| { fill(call, (at, pitch), plane(width, 2, height), None, real) }
    [cuMemsetD2D32_v2, cuMemsetD2D32_v2_ptds] 3020 (at: usize, pitch: usize, value: u32, width: usize, height: usize)
    |call, real| { fill(call, (at, pitch), plane(width, 4, height), None, real) }
    [cuMemsetD2D8Async, cuMemsetD2D8Async_ptsz] 3020 (
        at: usize, pitch: usize, value: u8, width: usize, height: usize, stream: usize,
    ) |call, real| { fill(call, (at, pitch), plane(width, 1, height), Some(stream), real) }
    [cuMemsetD2D16Async, cuMemsetD2D16Async_ptsz] 3020 (
        at: usize, pitch: usize, value: u16, width: usize, height: usize, stream: usize,
    ) |call, real| { fill(call, (at, pitch), plane(width, 2, height), Some(stream), real) }
    [cuMemsetD2D32Async, cuMemsetD2D32Async_ptsz] 3020 (
        at: usize, pitch: usize, value: u32, width: usize, height: usize, stream: usize,
    ) |call, real| { fill(call, (at, pitch), plane(width, 4, height), Some(stream), real) }
}

/// Where new memory is, its size, and how it was made. It may be asked for only after a call that succeeded.
type New = (usize, usize, Made);

/// An allocation that is slow enough for the report to count.
fn allocate(call: Export, kind: MemoryKind, real: impl FnOnce() -> u32, new: impl Fn() -> New) -> u32 {
    let (timer, code) = (Timer::start(), real());
    if let Some(timer) = timer.filter(|_| code == SUCCESS) {
        timer.allocated(kind, new().1);
    }
    tell(call, code, kind, new)
}

/// # Safety
/// `at` must be null or writable, and `real` must write it if it succeeds.
unsafe fn allocate_pinned(call: Export, at: *mut usize, bytes: usize, flags: u32, real: impl FnOnce() -> u32) -> u32 {
    let make = || {
        let _delayed = (bytes >= WORTH_REGISTERING).then(DelayedCall::begin);
        let Some(address) = (!at.is_null()).then(|| pinned::allocate(bytes, flags)).flatten() else { return real() };
        // SAFETY: the caller's promise.
        unsafe { *at = address };
        SUCCESS
    };
    // SAFETY: it has been written.
    allocate(call, Pinned, make, || (unsafe { *at }, bytes, Made::Allocated))
}

fn register(call: Export, at: usize, bytes: usize, real: impl FnOnce() -> u32) -> u32 {
    let real = || pinned::refuse_registering(at).unwrap_or_else(real);
    let code = allocate(call, Pinned, real, || (at, bytes, Made::Registered));
    if code == SUCCESS {
        registered::add(at);
    }
    code
}

fn appeared(call: Export, code: u32, new: impl FnOnce() -> New) -> u32 {
    tell(call, code, Device, new)
}

fn tell(call: Export, code: u32, kind: MemoryKind, new: impl FnOnce() -> New) -> u32 {
    note(call.name, code, || match (code == SUCCESS).then(new) {
        Some((address, bytes, made)) if bytes > 0 => Api::Allocate { address, bytes, kind, made },
        _ => Api::Other,
    });
    code
}

fn opened(address: usize) -> New {
    (address, front_end::pointer(address).map_or(0, |found| found.base + found.bytes - address), Made::Mapped)
}

/// # Safety
/// The handle must be a live array.
unsafe fn new_array(handle: usize) -> Option<Api<'static>> {
    // SAFETY: the caller's promise.
    let array = unsafe { RawArray::from_raw(handle) };
    front_end::with_backend(|backend| backend.array_shape(array).ok()).map(|shape| Api::CreateArray { handle, shape })
}

fn free(call: Export, address: usize, kind: MemoryKind, real: impl FnOnce() -> u32) -> u32 {
    let run = || {
        let (timer, code) = (Timer::start(), recent::after_free(real()));
        if let Some(timer) = timer.filter(|_| code == SUCCESS && address != 0) {
            timer.freed(kind);
        }
        code
    };
    watch(call.name, || Api::Free { address, stream: None }, run)
}

fn flat(count: usize, element: usize) -> Extent {
    Extent::Flat(count.saturating_mul(element))
}

fn plane(width: usize, element: usize, height: usize) -> Extent {
    Extent::Plane([width.saturating_mul(element), height])
}

/// `stream` is `None` for a synchronous function.
fn fill(
    call: Export,
    (address, pitch): (usize, usize),
    extent: Extent,
    stream: Option<usize>,
    real: impl FnOnce() -> u32,
) -> u32 {
    let target = Rows { address, pitch, ..Rows::default() };
    let (is_async, handle) = (stream.is_some(), stream.unwrap_or(0));
    let describe = || Api::Fill { target, extent, stream: call.stream(handle), is_async };
    watch(call.name, describe, || call.submit(handle, Operation::Brief, real))
}
