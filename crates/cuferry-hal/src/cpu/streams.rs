//! [`Streams`] on the CPU device.

use super::{
    device::Device,
    graphs::Unrecordable,
    queues::{Job, JobKind},
};
use crate::{RawEvent, RawStream, Result, Streams};
use std::time::Duration;

impl Streams for Device {
    // Every stream has its own thread, so none waits for another and priority has nothing to decide.
    fn create_stream(&self, blocking: bool, _priority: i32) -> Result<RawStream> {
        let stream = self.call("create_stream", || Ok(self.shared.scheduler.create_stream(self.ordinal, blocking)))?;
        // SAFETY: this back end looks every handle up before it uses it.
        Ok(unsafe { RawStream::from_raw(stream) })
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        self.release("destroy_stream", || {
            self.abandon_capture(stream);
            self.shared.scheduler.destroy_stream(self.ordinal, stream)
        })
    }

    fn stream_done(&self, stream: RawStream) -> Result<bool> {
        self.printing(self.call("stream_done", || {
            self.outside_captures(Unrecordable::Stream(stream))?;
            self.shared.scheduler.stream_done(self.ordinal, stream)
        }))
    }

    fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
        self.printing(self.release_pools(self.call("synchronize_stream", || {
            self.outside_captures(Unrecordable::Stream(stream))?;
            self.shared.scheduler.synchronize_stream(self.ordinal, stream)
        })))
    }

    fn follows_legacy(&self, stream: RawStream) -> Result<bool> {
        self.call("follows_legacy", || self.shared.scheduler.follows_legacy(self.ordinal, stream))
    }

    fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        self.call("is_capturing", || Ok(self.capture_info(stream)?.status != 0))
    }

    fn create_event(&self, timed: bool, _sleeps: bool) -> Result<RawEvent> {
        let event = self.call("create_event", || Ok(self.shared.scheduler.create_event(self.ordinal, timed)))?;
        // SAFETY: this back end looks every handle up before it uses it.
        Ok(unsafe { RawEvent::from_raw(event) })
    }

    unsafe fn destroy_event(&self, event: RawEvent) -> Result<()> {
        self.release("destroy_event", || {
            self.forget_event(event);
            self.shared.scheduler.destroy_event(event.as_raw())
        })
    }

    fn record(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        self.call("record", || match self.capture_record(event, stream)? {
            true => Ok(()),
            false => self.shared.scheduler.record(self.ordinal, event.as_raw(), stream),
        })
    }

    fn event_done(&self, event: RawEvent) -> Result<bool> {
        self.printing(self.call("event_done", || {
            self.outside_captures(Unrecordable::Event(event))?;
            self.shared.scheduler.event_done(event.as_raw())
        }))
    }

    fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        self.printing(self.release_pools(self.call("synchronize_event", || {
            self.outside_captures(Unrecordable::Event(event))?;
            self.shared.scheduler.synchronize_event(event.as_raw())
        })))
    }

    fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        self.call("wait_event", || match self.capture_wait(stream, event)? {
            true => Ok(()),
            false => self.shared.scheduler.wait_event(self.ordinal, stream, event.as_raw()),
        })
    }

    fn elapsed(&self, start: RawEvent, end: RawEvent) -> Result<(Duration, bool)> {
        let [start, end] = self.call("elapsed", || {
            self.check_uncaptured(start).and(self.check_uncaptured(end))?;
            self.shared.scheduler.times([start.as_raw(), end.as_raw()])
        })?;
        Ok((start.max(end) - start.min(end), end < start))
    }

    fn enqueue_host(&self, stream: RawStream, function: Box<dyn FnOnce() + Send>) -> Result<()> {
        self.call("enqueue_host", || self.enqueue_job(stream, self.host_job(function)))
    }
}

impl Device {
    pub fn host_job(&self, function: impl FnOnce() + Send + 'static) -> Job {
        let console = self.shared.console.clone();
        let run = move || {
            if console.has_text() {
                console.flush();
            }
            function();
            Ok(())
        };
        Job { kind: JobKind::HostFunction, run: Box::new(run) }
    }
}
