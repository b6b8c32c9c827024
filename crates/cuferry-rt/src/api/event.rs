//! Events.

use crate::{
    abi::Out,
    call::{Invocation, exports},
    codes,
    error::{Error, Result, require},
    state::{
        captures, runtime,
        streams::{self, Event, LiveStream, find_event},
    },
};
use cuferry_core::{
    Operation,
    calls::{Api, Awaited},
};

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
const EXTERNAL: u32 = 1;

exports! {
    cudaEventCreate(out: Out<usize>) = |_| create(out, 0);
    cudaEventCreateWithFlags(out: Out<usize>, flags: u32) = |_| create(out, flags);
    cudaEventDestroy(event: usize) = |call| call.watch(|| Api::DestroyEvent(event), || destroy(event));
    cudaEventRecord | cudaEventRecord_ptsz(event: usize, stream: usize) = |call| record(call, event, stream, 0);
    cudaEventRecordWithFlags | cudaEventRecordWithFlags_ptsz(event: usize, stream: usize, flags: u32) = |call| {
        record(call, event, stream, flags)
    };
    cudaStreamWaitEvent | cudaStreamWaitEvent_ptsz(stream: usize, event: usize, flags: u32) = |call| {
        make_wait(call, stream, event, flags)
    };
    cudaEventQuery(event: usize) = |call| call.watch(|| Api::Wait(Awaited::Event(event)), || query(event));
    cudaEventSynchronize(event: usize) = |call| call.watch(|| Api::Wait(Awaited::Event(event)), || synchronize(event));
    cudaEventElapsedTime(out: Out<f32>, start: usize, end: usize) = |_| out.required()?.set(elapsed(start, end)?);
}

fn create(out: Out<usize>, flags: u32) -> Result<()> {
    let (out, device) = (out.required()?, runtime::current()?);
    let (sleeps, is_timed, is_shared) =
        (flags & BLOCKING_SYNC != 0, flags & DISABLE_TIMING == 0, flags & INTERPROCESS != 0);
    require!(flags < 2 * INTERPROCESS, "{flags:#x} is no combination of the cudaEvent flags");
    require!(!(is_shared && is_timed), "cudaEventInterprocess needs cudaEventDisableTiming");
    let raw = match is_shared {
        true => device.services.create_shared_event(sleeps)?,
        false => device.backend().create_event(is_timed, sleeps)?,
    };
    out.set(Event { device, raw, is_shared }.register())
}

fn destroy(handle: usize) -> Result<()> {
    let Some(Event { device, raw, .. }) = runtime::ready()?.events.retire(handle)? else { return Ok(()) };
    // SAFETY: the table no longer has the handle.
    Ok(unsafe { device.backend().destroy_event(raw) }?)
}

/// Checks the flags of an event record or wait, and returns whether they ask for a node of its own in a graph.
fn is_external(flags: u32, stream: &LiveStream) -> Result<bool> {
    require!(flags <= EXTERNAL, "the flags are {flags}; give the default flag or the external one");
    // Once there has been a capture, the back end may have an earlier reason to refuse.
    require!(
        flags == 0 || captures::has_captured() || stream.device.may_be_capturing(stream.raw),
        codes::ILLEGAL_STATE,
        "an external record or wait needs a stream that is capturing a graph"
    );
    Ok(flags == EXTERNAL)
}

fn record(call: &Invocation, event: usize, stream: usize, flags: u32) -> Result<()> {
    let stream = call.stream(stream);
    let work = || {
        let (event, stream) = (find_event(event)?, streams::find(stream)?);
        if is_external(flags, &stream)? {
            return Ok(stream.device.services.capture_event(stream.raw, event.raw, true)?);
        }
        Ok(stream.submit(Operation::Brief, || stream.device.backend().record(event.raw, stream.raw))?)
    };
    call.watch(|| Api::Record { event, stream }, work)
}

fn make_wait(call: &Invocation, stream: usize, event: usize, flags: u32) -> Result<()> {
    let stream = call.stream(stream);
    let work = || {
        let (event, stream) = (find_event(event)?, streams::find(stream)?);
        if is_external(flags, &stream)? {
            return Ok(stream.device.services.capture_event(stream.raw, event.raw, false)?);
        }
        Ok(stream.submit(Operation::Wait, || stream.device.backend().wait_event(stream.raw, event.raw))?)
    };
    call.watch(|| Api::WaitEvent { stream, event }, work)
}

fn query(handle: usize) -> Result<()> {
    let Event { device, raw, .. } = find_event(handle)?;
    Error::unless_done(device.backend().event_done(raw).map_err(|error| device.failed(error))?)
}

fn synchronize(handle: usize) -> Result<()> {
    let Event { device, raw, .. } = find_event(handle)?;
    device.backend().synchronize_event(raw).map_err(|error| device.failed(error))
}

fn elapsed(start: usize, end: usize) -> Result<f32> {
    let (start, end) = (find_event(start)?, find_event(end)?);
    let (time, is_reversed) =
        start.device.backend().elapsed(start.raw, end.raw).map_err(|error| match error.code.0 {
            codes::INVALID_HANDLE => Error::new(error.code.0, "both events must have been recorded, and have timing"),
            _ => start.device.failed(error),
        })?;
    Ok((time.as_secs_f64() * if is_reversed { -1e3 } else { 1e3 }) as f32)
}
