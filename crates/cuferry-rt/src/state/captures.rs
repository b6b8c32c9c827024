//! The captures that the program has begun through this runtime.
//!
//! Calls that a cache or a table serves never reach the back end, and so would miss what a capture forbids. They ask
//! it, but only while a capture is in progress.

use std::{
    sync::atomic::{
        AtomicBool, AtomicUsize,
        Ordering::{Relaxed, SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

/// By then, a thread that found no capture in progress has entered the driver's wait.
const LONGEST_ENTRY: Duration = Duration::from_millis(10);

static HAS_CAPTURED: AtomicBool = AtomicBool::new(false);
/// Too many if a capture's stream was destroyed, which costs only time.
static IN_PROGRESS: AtomicUsize = AtomicUsize::new(0);
static DEVICE_WAITS: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn has_captured() -> bool {
    HAS_CAPTURED.load(Relaxed)
}

#[inline]
pub fn are_in_progress() -> bool {
    IN_PROGRESS.load(SeqCst) > 0
}

/// Called before a capture begins.
pub fn note_begin() {
    HAS_CAPTURED.store(true, Relaxed);
    IN_PROGRESS.fetch_add(1, SeqCst);
    let deadline = Instant::now() + LONGEST_ENTRY;
    while DEVICE_WAITS.load(SeqCst) > 0 && Instant::now() < deadline {
        thread::yield_now();
    }
}

/// Called after a capture has ended, which another library may have begun.
pub fn note_end() {
    _ = IN_PROGRESS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

/// Runs a call that would break a capture, such as a wait for the whole device, unless one is in progress.
#[inline]
pub fn unless_in_progress<T>(wait: impl FnOnce() -> T) -> Option<T> {
    DEVICE_WAITS.fetch_add(1, SeqCst);
    let waited = (!are_in_progress()).then(wait);
    DEVICE_WAITS.fetch_sub(1, SeqCst);
    waited
}
