//! Live streams and events, and finding them by their handles.

use super::{device::Device, runtime};
use crate::{
    codes,
    error::{Error, Result},
};
use cuferry_core::{
    Operation, StreamId, calls,
    hal::{RawEvent, RawStream, graphs::Restricted},
    order::StreamKey,
};
use std::{cell::Cell, sync::Arc};

pub const NON_BLOCKING: u32 = 1;

/// A live stream.
#[derive(Clone)]
pub struct LiveStream {
    pub device: Arc<Device>,
    pub raw: RawStream,
    pub flags: u32,
    pub priority: i32,
    pub maker: Maker,
    /// Driver 580 can crash in `cuMemPoolDestroy` while such a stream is alive, so it must go when the program says.
    pub has_used_pool: bool,
}

#[derive(Clone, Copy)]
pub enum Maker {
    /// It is a default stream.
    Driver,
    Program(StreamKey),
    /// Another library, which may destroy it without our knowing.
    Foreign,
}

impl LiveStream {
    /// Identifies the stream to the pool. `None` for another library's stream, whose handle may be reused unseen.
    pub fn key(&self) -> Option<StreamKey> {
        thread_local!(static OWN_KEY: Cell<Option<(usize, StreamKey)>> = const { Cell::new(None) });
        match self.maker {
            Maker::Program(key) => Some(key),
            Maker::Foreign => None,
            Maker::Driver if self.raw == RawStream::LEGACY => Some(self.device.legacy_key),
            Maker::Driver => {
                let ordinal = self.device.ordinal;
                let own =
                    OWN_KEY.get().filter(|own| own.0 == ordinal).unwrap_or_else(|| (ordinal, StreamKey::unique()));
                OWN_KEY.set(Some(own));
                Some(own.1)
            }
        }
    }

    /// A call's own refusal, unless a capture refuses the stream, which comes first.
    #[cold]
    pub fn refusal(&self, error: Error) -> Error {
        self.device
            .admit(Restricted::Use(self.raw))
            .err()
            .filter(|_| error.code < codes::CAPTURE_UNSUPPORTED)
            .unwrap_or(error)
    }

    /// Notes that the back end allocates or frees in it.
    #[inline]
    pub fn note_pool_use(&self) {
        if !self.has_used_pool && matches!(self.maker, Maker::Program(_)) {
            self.device.runtime.streams.change(self.raw.as_raw(), |stream| stream.has_used_pool = true);
        }
    }

    pub fn id(&self) -> StreamId {
        StreamId::new(self.raw, self.flags & NON_BLOCKING == 0 && self.raw != RawStream::LEGACY)
    }

    /// Runs `call`, which puts this `operation` in the stream, when other threads' copies allow.
    #[inline]
    pub fn submit<T>(&self, operation: Operation, call: impl FnOnce() -> T) -> T {
        let activity = self.device.engine.activity();
        let submission = activity.submit(self.id(), operation);
        let outcome = call();
        drop(submission);
        if let Maker::Foreign = self.maker {
            activity.forget(self.raw);
        }
        outcome
    }
}

/// A device's legacy default stream.
pub fn legacy(device: Arc<Device>) -> LiveStream {
    LiveStream { device, raw: RawStream::LEGACY, flags: 0, priority: 0, maker: Maker::Driver, has_used_pool: false }
}

#[inline]
pub fn find(calls::StreamHandle(handle): calls::StreamHandle) -> Result<LiveStream> {
    let runtime = runtime::ready()?;
    // SAFETY: it is used only as a default stream, or as one that the program vouches for.
    let (raw, streams) = (unsafe { RawStream::from_raw(handle) }, &runtime.streams);
    if raw <= RawStream::PER_THREAD {
        return Ok(LiveStream { raw, ..legacy(runtime.current_device()?) });
    }
    if let Some(stream) = streams.get(handle) {
        return Ok(stream);
    }
    let device = runtime.current_device()?;
    // Querying a capturing stream's flags would break the capture, and they do not matter during one.
    let describe = || match device.backend().is_capturing(raw)? {
        true => Ok((NON_BLOCKING, 0)),
        false => device.services.describe_stream(raw),
    };
    match streams.may_be_foreign(handle).then(describe) {
        Some(Ok((flags, priority))) => {
            Ok(LiveStream { device, raw, flags, priority, maker: Maker::Foreign, has_used_pool: false })
        }
        _ => Err(streams.refusal(handle)),
    }
}

/// A live event.
#[derive(Clone)]
pub struct Event {
    pub device: Arc<Device>,
    pub raw: RawEvent,
    pub is_shared: bool,
}

impl Event {
    /// Enters it among the live ones, and returns its handle.
    pub fn register(self) -> usize {
        let handle = self.raw.as_raw();
        self.device.runtime.events.insert(handle, self);
        handle
    }
}

pub fn find_event(handle: usize) -> Result<Event> {
    let runtime = runtime::ready()?;
    let events = &runtime.events;
    match events.get(handle) {
        Some(event) => Ok(event),
        None if events.may_be_foreign(handle) => {
            let device = runtime.current_device()?;
            // SAFETY: another library made the event, and the program vouches for it.
            Ok(Event { device, raw: unsafe { RawEvent::from_raw(handle) }, is_shared: true })
        }
        None => Err(events.refusal(handle)),
    }
}
