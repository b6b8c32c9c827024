//! What an engine tells whoever is watching. With no observer attached, no event is built.

use crate::{Batch, Error, Outcome, Transfer, layout::Footprint, memory::Record};
use cuferry_hal::{RawEvent, RawStream};
use std::{fmt, panic::Location, time::Duration};

/// Receives an engine's events, on the thread that caused them.
pub trait Observer: Send + Sync {
    /// Takes note of one event. It must not call the engine.
    fn observe(&self, event: &Observed<'_>, site: Site);
}

/// Where in the user's program a call was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Site {
    /// It is not known.
    #[default]
    Unknown,
    /// A place in Rust source.
    Source(&'static Location<'static>),
}

impl Site {
    /// The first caller that is not `#[track_caller]`.
    #[track_caller]
    pub fn caller() -> Self {
        Self::Source(Location::caller())
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("an unknown place"),
            Self::Source(location) => write!(f, "{}:{}", location.file(), location.line()),
        }
    }
}

/// An operation, a wait or a failure. Waits inside the staging pipeline are not told: a program cannot rely on them.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant's line names its fields")]
pub enum Observed<'a> {
    /// Memory was allocated or registered.
    Allocated(&'a Record),
    /// Its owner let go of it.
    Freed(&'a Record),
    /// A `transfer` was queued on `stream` with this `outcome`, and the call `took` this long.
    Copied { transfer: &'a Transfer, stream: RawStream, outcome: Outcome, took: Duration },
    /// A `batch` was queued on `stream`, most of it with this `outcome`, and the call `took` this long.
    CopiedBatch { batch: &'a Batch, stream: RawStream, outcome: Outcome, took: Duration },
    /// A fill of `target` was queued on `stream`.
    Filled { target: &'a Footprint, stream: RawStream },
    /// The kernel `name` was queued on `stream`. If it `is_twin`, a Rust closure runs in its place.
    Launched { name: &'a str, stream: RawStream, is_twin: bool },
    /// `event` now stands for the work in `stream`.
    Recorded { event: RawEvent, stream: RawStream },
    /// Later work in `stream` waits for `event`.
    Ordered { stream: RawStream, event: RawEvent },
    /// The host saw this stream finish.
    StreamFinished(RawStream),
    /// The host saw this event's work finish.
    EventFinished(RawEvent),
    /// The host saw all work on the device finish.
    DeviceFinished,
    /// A call failed.
    Failed(&'a Error),
}
