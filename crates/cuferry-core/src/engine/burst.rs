//! Noticing a run of copies that are worth waking the workers for together, though none of them is alone.

use crate::staging::LINGER;
use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// The driver's rate from pageable memory. A copy that is left to it is not seen to end.
const BYTES_PER_MICROSECOND: usize = 6000;

/// Copies that each began while workers would still have been awake from the one before: their bytes, and when the
/// workers would fall asleep.
#[derive(Default)]
pub(super) struct Burst(Mutex<Option<(usize, Instant)>>);

impl Burst {
    /// What it has moved, unless it is over by `now`.
    pub fn bytes(&self, now: Instant) -> usize {
        moved(*self.0.lock(), now).unwrap_or(0)
    }

    /// Adds a copy that begins `now`, and returns what the burst has then moved.
    pub fn add(&self, bytes: usize, now: Instant) -> usize {
        let mut burst = self.0.lock();
        let total = moved(*burst, now).unwrap_or(0).saturating_add(bytes);
        *burst = Some((total, end_of(bytes, now)));
        total
    }

    /// Begins a burst with a copy whose bytes do not count, and returns true, unless one is going on.
    pub fn begin(&self, bytes: usize, now: Instant) -> bool {
        let mut burst = self.0.lock();
        let is_new = moved(*burst, now).is_none();
        if is_new {
            *burst = Some((0, end_of(bytes, now)));
        }
        is_new
    }
}

fn moved(burst: Option<(usize, Instant)>, now: Instant) -> Option<usize> {
    burst.filter(|&(_, end)| now < end).map(|(bytes, _)| bytes)
}

fn end_of(bytes: usize, start: Instant) -> Instant {
    start + Duration::from_micros((bytes / BYTES_PER_MICROSECOND) as u64) + LINGER
}

#[test]
fn copies_add_up_until_a_pause() {
    let (burst, start) = (Burst::default(), Instant::now());
    let bytes_after_one_at = |microseconds| {
        let now = start + Duration::from_micros(microseconds);
        burst.add(300_000, now);
        burst.bytes(now)
    };
    assert_eq!([0, 140, 280, 440].map(bytes_after_one_at), [300_000, 600_000, 900_000, 300_000]);
}

#[test]
fn only_a_copy_after_a_pause_begins_a_burst() {
    let (burst, start) = (Burst::default(), Instant::now());
    let begins_at = |microseconds| burst.begin(300_000, start + Duration::from_micros(microseconds));
    assert_eq!([0, 140, 160].map(begins_at), [true, false, true]);
    assert_eq!(burst.bytes(start), 0);
}
