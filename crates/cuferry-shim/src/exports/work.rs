//! Work that can hold a stream for long: kernels, graphs, host functions, and waits for what others do.

use crate::{
    abi::{LaunchConfig, SUCCESS},
    hook::{Export, hooks},
    real, signatures,
};
use cuferry_check::{Capture, HostFunction, note_capture};
use cuferry_core::{
    Operation,
    calls::{Api, StreamHandle, is_watched, watch},
};
use std::slice;

type Function = Option<unsafe extern "C" fn(usize)>;
type Callback = Option<unsafe extern "C" fn(usize, u32, usize)>;

hooks! {
    HOOKS:
    [cuLaunchKernel, cuLaunchKernel_ptsz] 4000 (
        function: usize, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32, stream: usize,
        arguments: *const *const u8, extra: usize,
    ) |call, real| {
        let config = LaunchConfig { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, stream };
        // SAFETY: the arguments are the program's own.
        unsafe { kernel(call, function, config, arguments, real) }
    }
    [cuLaunchCooperativeKernel, cuLaunchCooperativeKernel_ptsz] 9000 (
        function: usize, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32, stream: usize,
        arguments: *const *const u8,
    ) |call, real| {
        let config = LaunchConfig { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, stream };
        // SAFETY: the arguments are the program's own.
        unsafe { kernel(call, function, config, arguments, real) }
    }
    [cuLaunchKernelEx, cuLaunchKernelEx_ptsz] 11060 (
        config: *const LaunchConfig, function: usize, arguments: *const *const u8, extra: usize,
    ) |call, real| {
        // SAFETY: the arguments are the program's own.
        unsafe { kernel(call, function, config.as_ref().copied().unwrap_or_default(), arguments, real) }
    }
    [cuGraphLaunch, cuGraphLaunch_ptsz] 10000 (graph: usize, stream: usize) |call, real| {
        note_capture(call.name, Capture::Launch { executable: graph });
        opaque(call, stream, Operation::Launch, real)
    }
    [cuStreamWaitValue32, cuStreamWaitValue32_ptsz] 8000 (stream: usize, at: usize, value: u32, flags: u32)
    |call, real| { opaque(call, stream, Operation::Wait, real) }
    [cuStreamWaitValue32_v2, cuStreamWaitValue32_v2_ptsz] 11070 (stream: usize, at: usize, value: u32, flags: u32)
    |call, real| { opaque(call, stream, Operation::Wait, real) }
    [cuStreamWaitValue64, cuStreamWaitValue64_ptsz] 9000 (stream: usize, at: usize, value: u64, flags: u32)
    |call, real| { opaque(call, stream, Operation::Wait, real) }
    [cuStreamWaitValue64_v2, cuStreamWaitValue64_v2_ptsz] 11070 (stream: usize, at: usize, value: u64, flags: u32)
    |call, real| { opaque(call, stream, Operation::Wait, real) }
    [cuStreamBatchMemOp, cuStreamBatchMemOp_ptsz] 8000 (stream: usize, count: u32, operations: usize, flags: u32)
    |call, real| { opaque(call, stream, Operation::Wait, real) }
    [cuStreamBatchMemOp_v2, cuStreamBatchMemOp_v2_ptsz] 11070 (stream: usize, count: u32, operations: usize, flags: u32)
    |call, real| { opaque(call, stream, Operation::Wait, real) }
    [cuWaitExternalSemaphoresAsync, cuWaitExternalSemaphoresAsync_ptsz] 10000 (
        semaphores: usize, values: usize, count: u32, stream: usize,
    ) |call, real| { opaque(call, stream, Operation::Wait, real) }
    [cuLaunchHostFunc, cuLaunchHostFunc_ptsz] 10000 (stream: usize, function: Function, data: usize) |call, raw real| {
        unsafe extern "C" fn run(queued: usize) {
            // SAFETY: the driver calls this once, with what `host_function` boxed.
            let (place, function, data) = unsafe { Queued::<unsafe extern "C" fn(usize)>::take(queued) };
            // SAFETY: this is the call that the program asked for.
            place.run(|| unsafe { function(data) });
        }
        // SAFETY: the arguments are the program's own, or `run` with its own data.
        unsafe { host_function(call, stream, function, data, run as _, |function, data| real(stream, function, data)) }
    }
    [cuStreamAddCallback, cuStreamAddCallback_ptsz] 5000 (stream: usize, function: Callback, data: usize, flags: u32)
    |call, raw real| {
        unsafe extern "C" fn run(stream: usize, code: u32, queued: usize) {
            // SAFETY: the driver calls this once, with what `host_function` boxed.
            let (place, function, data) = unsafe { Queued::<unsafe extern "C" fn(usize, u32, usize)>::take(queued) };
            // SAFETY: this is the call that the program asked for.
            place.run(|| unsafe { function(stream, code, data) });
        }
        // SAFETY: the arguments are the program's own, or `run` with its own data.
        unsafe {
            host_function(call, stream, function, data, run as _, |function, data| real(stream, function, data, flags))
        }
    }
}

pub(super) fn opaque(call: Export, stream: usize, operation: Operation, real: impl FnOnce() -> u32) -> u32 {
    watch(call.name, || Api::Opaque(call.stream(stream)), || call.submit(stream, operation, real))
}

/// # Safety
/// The arguments must be the program's own.
#[inline]
unsafe fn kernel(
    call: Export,
    function: usize,
    config: LaunchConfig,
    arguments: *const *const u8,
    real: impl FnOnce() -> u32,
) -> u32 {
    let stream = call.stream(config.stream);
    let run = || call.submit(config.stream, Operation::Launch, real);
    if !is_watched() {
        return run();
    }

    // SAFETY: the caller's promise.
    let signature = unsafe { signatures::of(function) };
    let real::Signature { name, sizes, .. } = &*signature;
    let arguments: Option<Vec<&[u8]>> = sizes.as_ref().filter(|_| !arguments.is_null()).and_then(|sizes| {
        // SAFETY: the program gave a pointer to a value for each parameter.
        let value =
            |(at, size)| unsafe { (*arguments.add(at)).as_ref().map(|first| slice::from_raw_parts(first, size)) };
        sizes.iter().copied().enumerate().map(value).collect()
    });
    let (LaunchConfig { grid, block, .. }, kernel) = (config, name.as_deref().unwrap_or("unnamed"));
    watch(call.name, || Api::Launch { kernel, grid, block, arguments: arguments.as_deref(), stream }, run)
}

/// A program's host function, with its place in the checker's order.
struct Queued<F>(HostFunction, F, usize);

impl<F> Queued<F> {
    /// # Safety
    /// `boxed` must be a leaked box of this type, which this takes back.
    unsafe fn take(boxed: usize) -> (HostFunction, F, usize) {
        // SAFETY: the caller's promise.
        let Self(place, function, data) = *unsafe { Box::from_raw(boxed as *mut Self) };
        (place, function, data)
    }
}

/// Queues a host function: as it is, or inside `wrapper` for the checker.
///
/// # Safety
/// `queue` must be the driver's call, and `wrapper` take a [`Queued`] as its data.
unsafe fn host_function<F: Copy>(
    call: Export,
    stream: usize,
    function: Option<F>,
    data: usize,
    wrapper: F,
    queue: impl FnOnce(Option<F>, usize) -> u32,
) -> u32 {
    let stream @ StreamHandle(handle) = call.stream(stream);
    // SAFETY: the caller's promise. A box is taken back only if the driver refused it.
    unsafe {
        // A graph runs its functions many times, and the box serves once.
        let watched = function.filter(|_| is_watched() && !real::is_capturing(handle));
        let Some((function, place)) = watched.and_then(|it| Some((it, HostFunction::queue(call.name, stream)?))) else {
            return call.submit(handle, Operation::Wait, || queue(function, data));
        };
        let boxed = Box::into_raw(Box::new(Queued(place, function, data))) as usize;
        let code = call.submit(handle, Operation::Wait, || queue(Some(wrapper), boxed));
        if code != SUCCESS {
            Queued::<F>::take(boxed);
        }
        code
    }
}
