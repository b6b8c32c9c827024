//! The pinned ring: slots that are made on first need and shared by every copy on a device.

use super::{
    Direction, caches,
    slot_pool::{Preference, SlotPool},
};
use crate::{
    Error, ErrorKind, Event, Result,
    host::{fork::ForkGeneration, pages::Mapping},
    memory::PinnedBlock,
    units::{KIB, MIB},
};
use cuferry_hal::Backend;
use parking_lot::Mutex;
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// The most that staging pins for one device.
pub const RING_BYTES: usize = 128 * MIB;
/// Also the largest transfer. The link is busy with one for far longer than the gap before the next.
pub(crate) const SLOT_BYTES: usize = 4 * MIB;
pub(super) const SLOTS: usize = RING_BYTES / SLOT_BYTES;
/// A refusal to pin is slow and likely to repeat.
const RETRY_PINNING_AFTER: Duration = Duration::from_secs(1);

/// Staging memory for one transfer at a time.
pub(crate) struct Slot {
    memory: Memory,
    /// Where the last download's room ended.
    cursor: usize,
}

enum Memory {
    Pinned(PinnedBlock),
    /// For files and shapes that the driver cannot take, when the ring has nothing to give.
    Pageable(Mapping),
}

impl Slot {
    pub fn pageable() -> Result<Self> {
        let refused = |error| Error::new(ErrorKind::OutOfMemory, format!("no host memory for staging: {error}"));
        Ok(Self { memory: Memory::Pageable(Mapping::private(SLOT_BYTES, None).map_err(refused)?), cursor: 0 })
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.memory, Memory::Pinned(_))
    }

    pub fn address(&self) -> usize {
        match &self.memory {
            Memory::Pinned(block) => block.address(),
            Memory::Pageable(mapping) => mapping.range().start,
        }
    }

    /// The address of the `bytes` in it that were drained longest ago, and so are in no core's cache.
    pub(super) fn coldest_room(&mut self, bytes: usize) -> usize {
        let start = if self.cursor + bytes <= SLOT_BYTES { self.cursor } else { 0 };
        self.cursor = (start + bytes).next_multiple_of(4 * KIB);
        self.address() + start
    }
}

pub(crate) struct Ring {
    backend: Arc<dyn Backend>,
    slots: SlotPool<Slot, Arc<Event>>,
    jobs: AtomicUsize,
    /// What downloads go round, so that the device finds none of their lines still in a core's cache.
    circuit: usize,
    downloaded: AtomicUsize,
    refused_at: Mutex<Option<Instant>>,
    generation: ForkGeneration,
}

impl Ring {
    /// A ring that this many threads will fill and drain.
    pub fn new(backend: Arc<dyn Backend>, threads: usize) -> Self {
        let (jobs, downloaded, refused_at) = Default::default();
        let circuit = (caches::private_bytes(threads) + SLOT_BYTES).min(RING_BYTES / 2);
        Self {
            backend,
            slots: SlotPool::new(SLOTS),
            jobs,
            circuit,
            downloaded,
            refused_at,
            generation: ForkGeneration::current(),
        }
    }

    /// A pinned slot, if one can be had without waiting for another copy.
    pub fn take(&self, direction: Direction) -> Option<Slot> {
        let preference = match direction {
            Direction::Up => Preference::Warmest,
            // Pinning is slow, so the circuit grows no faster than the downloads that gain by it.
            Direction::Down => {
                Preference::Coldest { among: self.downloaded.load(Relaxed).min(self.circuit).div_ceil(SLOT_BYTES) }
            }
        };
        self.slots.take(preference, has_passed, || self.pin_slot())
    }

    /// Returns a slot. With a marker, the device may use it until then.
    pub fn give_back(&self, slot: Slot, marker: Option<Arc<Event>>) {
        match marker {
            _ if !slot.is_pinned() => {}
            Some(marker) => self.slots.park(slot, marker),
            None => self.slots.put(slot),
        }
    }

    pub(super) fn count_download(&self, bytes: usize) {
        self.downloaded.fetch_add(bytes, Relaxed);
    }

    /// Whether a copy may leave a slot behind a stream that might be stalled. Half the ring is never used so.
    pub fn can_park(&self) -> bool {
        self.slots.parked_below(SLOTS / 2, has_passed)
    }

    /// Counts a job in, for as long as the share lives.
    pub fn join(&self) -> Share<'_> {
        self.jobs.fetch_add(1, Relaxed);
        Share(&self.jobs)
    }

    pub fn cannot_pin(&self) -> bool {
        self.refused_at.lock().is_some_and(|at| at.elapsed() < RETRY_PINNING_AFTER)
    }

    fn pin_slot(&self) -> Option<Slot> {
        if self.cannot_pin() {
            return None;
        }
        let near = self.backend.properties().numa_node;
        let pages = || Mapping::private(SLOT_BYTES, near).and_then(Mapping::keep_from_children).ok();
        let block = PinnedBlock::new(&self.backend, SLOT_BYTES, pages);
        let block = block.inspect_err(|_| *self.refused_at.lock() = Some(Instant::now())).ok()?;
        Some(Slot { memory: Memory::Pinned(block), cursor: 0 })
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        for (_slot, marker) in self.slots.drain_parked() {
            if self.generation.is_current() {
                _ = marker.wait();
            }
        }
    }
}

fn has_passed(marker: &Arc<Event>) -> bool {
    marker.is_done() == Ok(true)
}

/// A running job's claim on the ring.
pub(crate) struct Share<'a>(&'a AtomicUsize);

impl Share<'_> {
    /// How many slots the job may hold now. Room is left for a newcomer.
    pub fn slots(&self) -> usize {
        (SLOTS / (self.0.load(Relaxed) + 1)).max(2)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
