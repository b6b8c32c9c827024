//! Offering one copy to the engine.

use crate::{abi::SUCCESS, contexts, front_end, hook, memory, real, recent, report, streams};
use cuferry_core::{
    Blocking, Call, Engine, Operation, Outcome, PageableCopy, Plan, Reason,
    calls::{Api, CopySide, Extent, Kind, Memcpy, StreamHandle, watch},
    hal::RawStream,
    is_exiting,
    observer::Site,
    stack_is_low,
};
use std::panic::{self, AssertUnwindSafe};

/// Makes a copy: by the engine if that is quicker, and else by `real`.
///
/// `stream` is `None` for a synchronous function, and `copy` is `None` for arguments that describe no copy.
///
/// # Safety
/// The arguments must be the program's own.
#[inline(never)]
pub unsafe fn copy(call: hook::Export, copy: Option<Memcpy>, stream: Option<usize>, real: impl FnOnce() -> u32) -> u32 {
    observed(call, copy, stream, real, screen)
}

/// As [`copy`], for a flat one. A small one, or a short one after a pause, is only announced.
///
/// # Safety
/// The arguments must be the program's own.
#[inline(always)]
pub unsafe fn copy_flat(
    call: hook::Export,
    [target, source, bytes]: [usize; 3],
    kind: Kind,
    stream: Option<usize>,
    real: impl FnOnce() -> u32,
) -> u32 {
    let handle = stream.unwrap_or(0);
    // SAFETY: the caller's promise.
    let is_lone = || unsafe { is_lone_and_short([target, source, bytes], kind, call.stream(handle)) };
    if !front_end::is_observed() && (Plan::is_too_small(bytes, 1) || is_lone()) {
        return call.submit(handle, Operation::Brief, real);
    }
    // SAFETY: the caller's promise.
    unsafe { copy(call, Some(Memcpy::flat(target, source, bytes, kind)), stream, real) }
}

/// Whether the engine would decline a flat copy even if it were of pageable memory. It asks the driver about neither side.
///
/// # Safety
/// The program must have given the handle as a stream.
unsafe fn is_lone_and_short([target, source, bytes]: [usize; 3], kind: Kind, stream: StreamHandle) -> bool {
    let is_download = match kind {
        Kind::HostToDevice => false,
        Kind::DeviceToHost => true,
        Kind::Default => recent::knows(source),
        _ => return false,
    };
    // SAFETY: the caller's promise.
    let engine = (!recent::knows(if is_download { target } else { source })).then(|| unsafe { streams::find(stream) });
    engine.flatten().is_some_and(|(engine, _)| engine.declines_as_lone(PageableCopy { bytes, is_download }))
}

/// As [`copy`], for a function that is always left to the driver.
pub fn pass_on(
    call: hook::Export,
    copy: Option<Memcpy>,
    stream: Option<usize>,
    why: Reason,
    real: impl FnOnce() -> u32,
) -> u32 {
    observed(call, copy, stream, real, |_| Err(why))
}

#[inline]
fn observed(
    call: hook::Export,
    copy: Option<Memcpy>,
    stream: Option<usize>,
    real: impl FnOnce() -> u32,
    screen: impl FnOnce(&Memcpy) -> Result<(), Reason>,
) -> u32 {
    let (is_async, handle) = (stream.is_some(), stream.unwrap_or(0));
    let stream = call.stream(handle);
    let Some(copy) = copy else {
        return watch(call.name, || Api::Opaque(stream), || call.submit(handle, Operation::Brief, real));
    };
    // SAFETY: the arguments are the program's own.
    let work = |engine: &Engine, stream| unsafe { run(engine, &copy, stream, is_async) };
    // SAFETY: as above.
    let run = || unsafe { offer(stream, || screen(&copy), work, real, || report::of_copy(&copy, is_async)) };
    watch(call.name, || Api::Copy { copy, stream, is_async }, run)
}

/// Offers a copy to the engine if it passes its `screening`, runs the real function if that declines, and tells the
/// report. The stream is held throughout, so that the copy keeps its place among other threads' work.
///
/// # Safety
/// The program must have given the handle as a stream.
#[inline]
pub unsafe fn offer(
    stream: StreamHandle,
    screening: impl FnOnce() -> Result<(), Reason>,
    work: impl FnOnce(&Engine, RawStream) -> Outcome,
    real: impl FnOnce() -> u32,
    describe: impl FnOnce() -> cuferry_check::report::Copied,
) -> u32 {
    let timer = report::Timer::start();
    let screening = if is_exiting() { Err(Reason::HeldBack) } else { screening() };
    let screening = screening.and_then(|()| refuse_capture());
    let screening = screening.and_then(|()| if stack_is_low() { Err(Reason::Unusual) } else { Ok(()) });
    let operation = if screening.is_ok() { Operation::Exclusive } else { Operation::Brief };
    // SAFETY: the caller's promise.
    let (outcome, code) = unsafe {
        streams::submit(stream, operation, |engine| {
            let outcome = screening.and_then(|()| with_engine(engine, stream, work));
            (outcome, if outcome.is_ok() { SUCCESS } else { real() })
        })
    };
    if let Some(timer) = timer.filter(|_| code == SUCCESS) {
        timer.copied(outcome, describe);
    }
    code
}

/// Most copies are declined here, with at most one question to the driver for each side.
#[inline]
fn screen(copy: &Memcpy) -> Result<(), Reason> {
    let [width, height, depth] = copy.extent.size();
    let rows = height.saturating_mul(depth);
    let bytes = width.saturating_mul(rows);
    if Plan::is_too_small(bytes, rows) {
        return Err(Reason::Small);
    }
    let is_pageable = |side| matches!(side, CopySide::Rows(rows) if recent::memory_type(rows.address, bytes).is_none());
    let may_be_staged = || match copy.kind {
        Kind::HostToDevice => is_pageable(copy.source),
        Kind::DeviceToHost => is_pageable(copy.target),
        Kind::Default => is_pageable(copy.source) || is_pageable(copy.target),
        _ => false,
    };
    if Plan::rows_suit_driver(width, rows) && !may_be_staged() { Err(Reason::FullSpeed) } else { Ok(()) }
}

/// A capture changes what even other streams may do, so only the driver knows what to answer.
#[inline]
fn refuse_capture() -> Result<(), Reason> {
    if contexts::any_capture() { Err(Reason::Capture) } else { Ok(()) }
}

/// Runs `work` with a stream's engine, if that may be used now. A copy can be made twice, so after a failure or a
/// panic the driver makes it again, and the program gets the driver's own code.
///
/// # Safety
/// The program must have given the handle as a stream.
#[inline(never)]
unsafe fn with_engine(
    engine: Option<&Engine>,
    StreamHandle(stream): StreamHandle,
    work: impl FnOnce(&Engine, RawStream) -> Outcome,
) -> Outcome {
    if is_exiting() {
        return Err(Reason::HeldBack);
    }
    // A capture may have begun while this call waited for its turn, or in a library that holds the real driver.
    refuse_capture()?;
    // SAFETY: the caller's promise.
    if !contexts::has_stopped() && unsafe { real::is_capturing(stream) } {
        return Err(Reason::Capture);
    }
    let engine = engine.ok_or(Reason::Unusual)?;
    if engine.backend().context().as_raw() != real::current_context() {
        return Err(Reason::Elsewhere);
    }
    // SAFETY: the caller's promise.
    let run = AssertUnwindSafe(|| work(engine, unsafe { RawStream::from_raw(stream) }));
    let outcome = panic::catch_unwind(run).unwrap_or_else(|_| {
        contexts::stop();
        Err(Reason::Unusual)
    });
    outcome.map_err(|reason| report::declined(engine, reason))
}

/// # Safety
/// As for [`copy`].
unsafe fn run(engine: &Engine, copy: &Memcpy, stream: RawStream, is_async: bool) -> Outcome {
    // The report wants the exact reason, which takes the questions that this saves.
    if let (Extent::Flat(bytes), CopySide::Rows(target), false) = (copy.extent, copy.target, front_end::is_observed()) {
        // A flat copy has passed the screening only if it has a pageable side.
        let is_download = match copy.kind {
            Kind::Default => recent::memory_type(target.address, bytes).is_none(),
            kind => kind == Kind::DeviceToHost,
        };
        if engine.declines_as_short(PageableCopy { bytes, is_download }) {
            return Err(Reason::Small);
        }
    }
    let transfer = memory::transfer(&**engine.backend(), copy)?;
    let (target, source) = (transfer.target(), transfer.source());
    // Between two places on the device, even a synchronous function returns at once.
    let blocks = !is_async
        && (transfer.crosses_link()
            || real::context_always_blocks()
            || real::always_blocks(target.address)
            || real::always_blocks(source.address));
    let call =
        Call { stream, blocking: if blocks { Blocking::Allowed } else { Blocking::AsDriver }, site: Site::Unknown };
    // SAFETY: the driver has said what the memory is, and the program vouches for it as it would to the driver.
    let route = unsafe { engine.try_copy(&transfer, call) }.map_err(|_| Reason::Unusual)??;
    if blocks {
        // NVIDIA's upload may return a little early, but programs that rely on it being done are common.
        engine.wait_briefly(stream, Site::Unknown).map_err(|_| Reason::Unusual)?;
    }
    Ok(route)
}
