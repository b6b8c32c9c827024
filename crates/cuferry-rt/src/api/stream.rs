//! Streams, and host code that runs in them.

use crate::{
    abi::{In, Out},
    call::{Invocation, exports},
    codes,
    error::{Error, Result, require},
    state::{
        captures, runtime,
        streams::{LiveStream, Maker, NON_BLOCKING, find},
    },
};
use cuferry_check::HostFunction;
use cuferry_core::{
    Operation, StreamId,
    calls::{self, Api, Awaited},
    hal::{
        RawStream,
        graphs::{AttributeValue, HostNode, Restricted},
    },
    order::StreamKey,
};

const PRIORITY: u32 = 8;

type Function = Option<unsafe extern "C" fn(data: usize)>;
type Callback = Option<unsafe extern "C" fn(stream: usize, status: u32, data: usize)>;

exports! {
    cudaStreamCreate(out: Out<usize>) = |call| create(call, out, 0, 0);
    cudaStreamCreateWithFlags(out: Out<usize>, flags: u32) = |call| create(call, out, flags, 0);
    cudaStreamCreateWithPriority(out: Out<usize>, flags: u32, priority: i32) = |call| create(call, out, flags, priority);
    cudaStreamDestroy(stream: usize) = |call| call.watch(|| Api::DestroyStream(call.stream(stream)), || destroy(stream));
    cudaStreamSynchronize | cudaStreamSynchronize_ptsz(stream: usize) = |call| {
        await_stream(call, stream, |stream| {
            // Waits until any copy that another thread is still submitting is wholly in the stream.
            let _delayed = stream.device.engine.activity().await_copies(stream.id());
            stream.device.synchronize_stream(stream.raw)
        })
    };
    cudaStreamQuery | cudaStreamQuery_ptsz(stream: usize) = |call| {
        await_stream(call, stream, |LiveStream { device, raw, .. }| {
            Error::unless_done(device.backend().stream_done(raw).map_err(|error| device.failed(error))?)
        })
    };
    cudaStreamGetFlags | cudaStreamGetFlags_ptsz(stream: usize, out: Out<u32>) = |call| {
        out.set(asked(call, stream, Restricted::Question)?.flags)
    };
    cudaStreamGetPriority | cudaStreamGetPriority_ptsz(stream: usize, out: Out<i32>) = |call| {
        out.set(asked(call, stream, Restricted::Use)?.priority)
    };
    cudaStreamGetDevice | cudaStreamGetDevice_ptsz(stream: usize, out: Out<i32>) = |call| {
        out.set(asked(call, stream, Restricted::Question)?.device.ordinal as i32)
    };
    cudaStreamGetId | cudaStreamGetId_ptsz(stream: usize, out: Out<u64>) = |call| {
        let LiveStream { device, raw, .. } = find(call.stream(stream))?;
        out.set(device.services.stream_id(raw)?)
    };
    cudaStreamGetAttribute | cudaStreamGetAttribute_ptsz(stream: usize, attribute: u32, out: Out<AttributeValue>) =
        |call| out.set(get_attribute(&asked(call, stream, Restricted::Use)?, attribute)?);
    cudaStreamSetAttribute | cudaStreamSetAttribute_ptsz(stream: usize, attribute: u32, value: In<AttributeValue>) =
        |call| set_attribute(find(call.stream(stream))?, attribute, &value.get("the value")?);
    cudaStreamCopyAttributes | cudaStreamCopyAttributes_ptsz(target: usize, source: usize) = |call| {
        let (target, source) = (find(call.stream(target))?, find(call.stream(source))?);
        require!(target.device.ordinal == source.device.ordinal, "the streams belong to different devices");
        target.device.services.copy_stream_attributes(target.raw, source.raw)?;
        target.device.runtime.streams.change(target.raw.as_raw(), |stream| stream.priority = source.priority);
        Ok(())
    };

    cudaLaunchHostFunc | cudaLaunchHostFunc_ptsz(stream: usize, function: Function, data: usize) = |call| {
        launch_function(call, stream, function, data)
    };
    cudaStreamAddCallback | cudaStreamAddCallback_ptsz(stream: usize, callback: Callback, data: usize, flags: u32) =
        |call| {
            require!(flags == 0, "the flags are {flags}, and must be 0");
            add_callback(call, stream, callback, data)
        };
}

/// A stream, for a question that the table answers.
fn asked(call: &Invocation, handle: usize, rule: fn(RawStream) -> Restricted) -> Result<LiveStream> {
    let stream = find(call.stream(handle))?;
    stream.device.admit(rule(stream.raw)).map(|()| stream)
}

fn create(call: &Invocation, out: Out<usize>, flags: u32, priority: i32) -> Result<()> {
    let (out, device) = (out.required()?, runtime::current()?);
    require!(flags <= NON_BLOCKING, "the flags are {flags}; give cudaStreamDefault or cudaStreamNonBlocking");
    let (least, greatest) = device.engine.properties().priorities;
    let (blocking, priority) = (flags == 0, priority.min(least).max(greatest));
    let raw = device.with_room(|| device.backend().create_stream(blocking, priority))?;
    // The program may give the stream to cuBLAS, whose launches this runtime does not see.
    device.engine.activity().share(StreamId::new(raw, blocking));
    let (streams, maker) = (&device.runtime.streams, Maker::Program(StreamKey::unique()));
    streams.insert(raw.as_raw(), LiveStream { device, raw, flags, priority, maker, has_used_pool: false });
    call.note(|| Api::CreateStream { stream: calls::StreamHandle(raw.as_raw()), blocking });
    out.set(raw.as_raw())
}

fn destroy(handle: usize) -> Result<()> {
    let streams = &runtime::ready()?.streams;
    require!(handle > RawStream::PER_THREAD.as_raw(), codes::INVALID_HANDLE, "a default stream cannot be destroyed");
    let LiveStream { device, raw, has_used_pool, .. } = streams.find(handle)?;
    device.engine.activity().forget(raw);
    // A capture ends with its stream, so that stream cannot be kept.
    let is_captured = captures::has_captured() && device.backend().is_capturing(raw) == Ok(true);
    if is_captured || has_used_pool {
        streams.remove_for_good(handle)?;
        // SAFETY: the table no longer has the handle.
        return Ok(unsafe { device.backend().destroy_stream(raw) }?);
    }
    let Some(LiveStream { device, raw, .. }) = streams.retire(handle)? else { return Ok(()) };
    // SAFETY: the table no longer has the handle.
    Ok(unsafe { device.backend().destroy_stream(raw) }?)
}

fn get_attribute(stream: &LiveStream, attribute: u32) -> Result<AttributeValue> {
    match attribute {
        PRIORITY => Ok([u64::from(stream.priority as u32), 0, 0, 0, 0, 0, 0, 0]),
        _ => Ok(stream.device.services.stream_attribute(stream.raw, attribute)?),
    }
}

fn set_attribute(stream: LiveStream, attribute: u32, value: &AttributeValue) -> Result<()> {
    stream.device.services.set_stream_attribute(stream.raw, attribute, value)?;
    if attribute == PRIORITY {
        let (least, greatest) = stream.device.engine.properties().priorities;
        let priority = (value[0] as i32).min(least).max(greatest);
        stream.device.runtime.streams.change(stream.raw.as_raw(), |stream| stream.priority = priority);
    }
    Ok(())
}

#[inline]
fn await_stream(call: &Invocation, handle: usize, wait: impl FnOnce(LiveStream) -> Result<()>) -> Result<()> {
    let stream = call.stream(handle);
    call.watch(|| Api::Wait(Awaited::Stream(stream)), || wait(find(stream)?))
}

fn launch_function(call: &Invocation, handle: usize, function: Function, data: usize) -> Result<()> {
    let stream = find(call.stream(handle))?;
    let function = function.ok_or_else(|| Error::invalid("the function is null"))?;
    stream.device.admit(Restricted::Use(stream.raw))?;
    if stream.device.backend().is_capturing(stream.raw) == Ok(true) {
        // SAFETY: the program vouches for the function and its data, at each launch of the graph.
        return Ok(unsafe {
            stream.device.services.capture_host(stream.raw, HostNode { function: Some(function), data })
        }?);
    }
    let place = HostFunction::queue(call.name, call.stream(handle));
    // SAFETY: the program vouches for the function and its data.
    let run = move || run_in(place, || unsafe { function(data) });
    Ok(stream.submit(Operation::Wait, || stream.device.backend().enqueue_host(stream.raw, Box::new(run)))?)
}

fn add_callback(call: &Invocation, handle: usize, callback: Callback, data: usize) -> Result<()> {
    let stream = find(call.stream(handle))?;
    let callback = callback.ok_or_else(|| Error::invalid("the callback is null"))?;
    let place = HostFunction::queue(call.name, call.stream(handle));
    // SAFETY: the program vouches for the callback and its data.
    let run = move |status| run_in(place, || unsafe { callback(handle, status, data) });
    Ok(stream.submit(Operation::Wait, || stream.device.services.enqueue_callback(stream.raw, Box::new(run)))?)
}

fn run_in(place: Option<HostFunction>, function: impl FnOnce()) {
    runtime::as_host_function(|| match place {
        Some(place) => place.run(function),
        None => function(),
    });
}
