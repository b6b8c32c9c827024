//! Announcing each call that puts work in a stream to the engine of that stream's context.

use crate::{
    abi::{PER_THREAD, SUCCESS},
    contexts::{self, Context},
    real,
};
use cuferry_core::{Engine, Operation, StreamId, calls::StreamHandle, hal::RawStream};
use std::{
    cell::RefCell,
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

/// Counts the calls after which a handle may stand for another stream or context.
static DESTRUCTIONS: AtomicU64 = AtomicU64::new(0);

/// What the driver has said of the streams that this thread has used.
#[derive(Default)]
struct Known {
    destructions: u64,
    /// By handle, and for a default stream by context too.
    streams: BTreeMap<(usize, usize), (Weak<Engine>, StreamId)>,
}

thread_local!(static KNOWN: RefCell<Known> = RefCell::default());

/// Runs `call` while it holds its stream. It gets the engine, unless the driver must deal with the stream alone.
///
/// # Safety
/// The program must have given the handle as a stream.
#[inline]
pub unsafe fn submit<T>(stream: StreamHandle, operation: Operation, call: impl FnOnce(Option<&Engine>) -> T) -> T {
    // SAFETY: the caller's promise.
    let found = unsafe { find(stream) };
    let _submission = found.as_ref().map(|(engine, stream)| engine.activity().submit(*stream, operation));
    call(found.as_ref().map(|(engine, _)| &**engine))
}

/// A stream's engine, unless the driver must deal with the stream alone.
///
/// # Safety
/// As for [`submit`].
pub unsafe fn find(StreamHandle(handle): StreamHandle) -> Option<(Arc<Engine>, StreamId)> {
    if contexts::has_stopped() || cuferry_core::is_exiting() {
        return None;
    }
    let key = (handle, if handle <= PER_THREAD { real::current_context() } else { 0 });
    let cached = KNOWN.try_with(|known| {
        let (known, now) = (&mut *known.try_borrow_mut().ok()?, DESTRUCTIONS.load(SeqCst));
        if std::mem::replace(&mut known.destructions, now) != now {
            known.streams.clear();
        }
        known.streams.get(&key).and_then(|(engine, stream)| Some((engine.upgrade()?, *stream)))
    });
    cached.ok().flatten().or_else(|| {
        // SAFETY: the caller's promise.
        let (engine, stream) = unsafe { describe(handle) }?;
        _ = KNOWN.try_with(|known| {
            known.try_borrow_mut().map(|mut it| it.streams.insert(key, (Arc::downgrade(&engine), stream)))
        });
        Some((engine, stream))
    })
}

/// # Safety
/// As for [`submit`].
#[cold]
unsafe fn describe(handle: usize) -> Option<(Arc<Engine>, StreamId)> {
    // SAFETY: the caller's promise.
    unsafe {
        // Work that goes into a graph runs nothing, and asking more would break the capture.
        if real::is_capturing(handle) {
            return None;
        }
        let (engine, raw) = (Context::of(real::context_of(handle)?)?.engine()?.clone(), RawStream::from_raw(handle));
        let is_blocking = engine.backend().follows_legacy(raw).ok()?;
        Some((engine, StreamId::new(raw, is_blocking)))
    }
}

/// Runs a call that waits for a stream, after any copy that another thread is making in it.
///
/// # Safety
/// As for [`submit`].
#[inline]
pub unsafe fn synchronize(stream: StreamHandle, wait: impl FnOnce() -> u32) -> u32 {
    // SAFETY: the caller's promise.
    let _delayed = unsafe { find(stream) }.map(|(engine, stream)| engine.activity().await_copies(stream));
    query(stream, wait)
}

/// Runs a call that succeeds only when a stream's work is over.
#[inline]
pub fn query(stream: StreamHandle, ask: impl FnOnce() -> u32) -> u32 {
    // The engine can ask about any other stream for itself.
    // SAFETY: a default stream is always there.
    let engine = (stream.0 == PER_THREAD).then(|| unsafe { find(stream) }).flatten().map(|(engine, _)| engine);
    settle(engine.as_ref(), Some(RawStream::PER_THREAD), ask)
}

/// Runs a call that waits for a whole context.
pub fn synchronize_context(handle: usize, wait: impl FnOnce() -> u32) -> u32 {
    settle(contexts::find(handle).as_ref().and_then(|context| context.existing_engine()), None, wait)
}

#[inline]
fn settle(engine: Option<&Arc<Engine>>, stream: Option<RawStream>, wait: impl FnOnce() -> u32) -> u32 {
    let (before, code) = (engine.map(|engine| (engine.activity(), engine.activity().ticket())), wait());
    if let Some((activity, ticket)) = before.filter(|_| code == SUCCESS) {
        activity.settle(stream, ticket);
    }
    code
}

/// Runs a call that destroys a stream.
///
/// # Safety
/// As for [`submit`].
pub unsafe fn destroy(StreamHandle(handle): StreamHandle, destroy: impl FnOnce() -> u32) -> u32 {
    for engine in contexts::all().iter().filter_map(|context| context.existing_engine()) {
        // SAFETY: the caller's promise.
        engine.activity().forget(unsafe { RawStream::from_raw(handle) });
    }
    // Before as well, since another thread may get the handle again before the call has returned.
    forget_handles();
    let code = destroy();
    forget_handles();
    code
}

/// Makes every thread ask the driver again what its handles stand for.
pub fn forget_handles() {
    DESTRUCTIONS.fetch_add(1, SeqCst);
}
