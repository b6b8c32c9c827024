//! One staged copy. The calling thread alone talks to the driver, and does blocks like a worker when it is free.
//!
//! A block passes through four hands in order. Going up: it is *granted* room in a slot, the *host* fills it, it is
//! *sent*, and the *device* has read it. Going down: granted, sent, the device has written it, the host drains it.
//! Each is a counter that only climbs, and a slot is used again once its last block has passed all four.

use super::{
    caches::Writing,
    job::{Direction, Shape, Staged, StagingJob},
    pace::{self, MOST_SLOTS_AT_ONCE},
    ring::{Ring, SLOT_BYTES, SLOTS, Share, Slot},
    work_queue::{self, Producer},
    worker_pool::{Help, WorkerPool},
};
use crate::{
    Error, Result,
    backoff::Backoff,
    events::{Event, Events},
};
use cuferry_hal::{Backend, RawStream};
use smallvec::SmallVec;
use std::{
    collections::VecDeque,
    ops::Range,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// The most slots that one job holds. It lets the link run on while a worker is off its core.
const WINDOW: usize = 16;
/// An upload's lines must also stay in the shared cache until the link has read them.
const UPLOAD_WINDOW: usize = 10;

/// What a staged copy borrows from its engine.
pub(crate) struct Pipeline<'a> {
    pub backend: &'a dyn Backend,
    pub ring: &'a Ring,
    pub worker_pool: Option<&'a WorkerPool>,
    pub events: &'a Arc<Events>,
    pub stream: RawStream,
    /// Asked again and again. Once it says yes, the copy ends where it is.
    pub must_stop: &'a dyn Fn() -> bool,
}

/// How a run of the pipeline ended.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Progress {
    Finished,
    /// Part of the target may have been written, and the device is off both sides.
    Stopped,
}

impl Pipeline<'_> {
    /// Returns when the host's side is finished: an upload is queued, a download complete. No block is in a
    /// worker's hands by then, even after a failure.
    ///
    /// # Safety
    /// Both sides of the job's copy must be valid until the stream is past it, and the slot of a kind that it takes.
    pub unsafe fn run(&self, job: &dyn StagingJob, first: Slot) -> Result<Progress> {
        let shape @ Shape { blocks, block_bytes, table_bytes, .. } = job.shape();
        let per_slot = blocks.min(SLOT_BYTES / (block_bytes + table_bytes));
        let writing = match shape.direction {
            Direction::Up => {
                Writing::for_upload(blocks * block_bytes, shape.leg, 1 + self.worker_pool.map_or(0, WorkerPool::free))
            }
            Direction::Down => {
                self.ring.count_download(blocks * block_bytes);
                Writing::Streamed
            }
        };
        let shared = Shared { job, shape, per_slot, writing, slots: Default::default(), failure: OnceLock::new() };
        let worker_pool = self.worker_pool.filter(|_| blocks > 1);
        let (queues, depth) = (worker_pool.map_or(&[][..], WorkerPool::queues), blocks.min(per_slot * SLOTS));
        work_queue::post(queues, depth, &|block| shared.move_block(block), |producer, queue| {
            let mut run = Run {
                pipeline: self,
                help: worker_pool.zip(queue).map(|(pool, queue)| pool.request(queue, blocks, block_bytes)),
                shared: &shared,
                producer,
                share: self.ring.join(),
                can_grow: first.is_pinned(),
                spare: Some(first),
                held: VecDeque::new(),
                markers: VecDeque::new(),
                granted: 0,
                host: 0,
                sent: 0,
                device: 0,
                transfers: 0,
                finished: false,
            };
            run.run()
        })
    }
}

/// The part of a job that workers see. It shares no cache line with what the caller changes.
#[repr(align(128))]
struct Shared<'a> {
    job: &'a dyn StagingJob,
    shape: Shape,
    per_slot: usize,
    writing: Writing,
    /// The address of the job's room in its nth slot, at n modulo the length.
    slots: [AtomicUsize; SLOTS],
    failure: OnceLock<Error>,
}

impl Shared<'_> {
    fn move_block(&self, block: usize) {
        let staged = self.staged(block..block + 1);
        let stores = self.writing.stores_at(staged.data);
        // SAFETY: the promise made to `Pipeline::run`. The queue hands each block to one thread, once it has room.
        if let Err(error) = unsafe { self.job.move_block(&staged, stores) } {
            _ = self.failure.set(error);
        }
    }

    fn staged(&self, blocks: Range<usize>) -> Staged {
        let slot = self.slots[blocks.start / self.per_slot % SLOTS].load(Relaxed);
        let (index, block_bytes) = (blocks.start % self.per_slot, self.shape.block_bytes);
        Staged {
            data: slot + index * block_bytes,
            table: (slot + self.per_slot * block_bytes, blocks.start - index),
            blocks,
        }
    }

    /// Just past the last block that shares a slot with `block`.
    fn slot_end(&self, block: usize) -> usize {
        (block + 1).next_multiple_of(self.per_slot).min(self.shape.blocks)
    }
}

/// The calling thread's part of a job.
struct Run<'a, 'queue> {
    pipeline: &'a Pipeline<'a>,
    help: Option<Help<'a>>,
    shared: &'a Shared<'a>,
    producer: &'a mut Producer<'queue>,
    share: Share<'a>,
    can_grow: bool,
    spare: Option<Slot>,
    /// Slots in use, oldest first, each with the end of its blocks.
    held: VecDeque<(Slot, usize)>,
    /// Events, oldest first, each with the end of the blocks sent before it.
    markers: VecDeque<(Arc<Event>, usize)>,
    granted: usize,
    host: usize,
    sent: usize,
    device: usize,
    transfers: usize,
    finished: bool,
}

impl Run<'_, '_> {
    fn run(&mut self) -> Result<Progress> {
        let mut backoff = Backoff::default();
        while !self.finished {
            if (self.pipeline.must_stop)() {
                return Ok(Progress::Stopped);
            }
            let before = (self.granted, self.host, self.sent, self.device);
            self.grant();
            self.host = self.producer.collect();
            if let Some(error) = self.shared.failure.get() {
                return Err(error.clone());
            }
            self.send()?;
            self.poll()?;
            self.finished = self.shared.shape.blocks == if self.is_up() { self.sent } else { self.host };
            if before != (self.granted, self.host, self.sent, self.device) || self.producer.step() {
                backoff = Backoff::default();
            } else {
                self.rest(&mut backoff)?;
            }
        }
        Ok(Progress::Finished)
    }

    fn is_up(&self) -> bool {
        self.shared.shape.direction == Direction::Up
    }

    /// Gives the next blocks a slot: one of the job's own that has come round, or another from the ring.
    fn grant(&mut self) {
        let ring = self.pipeline.ring;
        if self.granted == self.shared.shape.blocks {
            return;
        }
        let window = self.share.slots().min(if self.is_up() { UPLOAD_WINDOW } else { WINDOW });
        let passed = self.host.min(self.device);
        while self.spare.is_none() && self.held.front().is_some_and(|&(_, end)| end <= passed) {
            self.spare = self.held.pop_front().map(|(slot, _)| slot);
            if let Some(extra) = self.spare.take_if(|_| self.held.len() >= window) {
                ring.give_back(extra, None);
            }
        }
        if self.spare.is_none() && self.can_grow && self.held.len() < window {
            self.spare = ring.take(self.shared.shape.direction);
        }
        let Some(mut slot) = self.spare.take() else { return };
        let Shared { shape, per_slot, slots, .. } = self.shared;
        let room = per_slot * (shape.block_bytes + shape.table_bytes);
        let address = if self.is_up() { slot.address() } else { slot.coldest_room(room) };
        slots[self.granted / per_slot % SLOTS].store(address, Relaxed);
        self.granted = self.shared.slot_end(self.granted);
        self.held.push_back((slot, self.granted));
        if self.is_up() {
            self.open(self.granted);
        }
    }

    /// Queues the next transfer, if it is ready.
    fn send(&mut self) -> Result<()> {
        let (shared, Pipeline { backend, events, stream, .. }) = (self.shared, self.pipeline);
        let Some(end) = self.next_transfer() else { return Ok(()) };
        let mut parts = SmallVec::<[_; MOST_SLOTS_AT_ONCE]>::new();
        while self.sent < end {
            let part_end = end.min(shared.slot_end(self.sent));
            parts.push(shared.staged(self.sent..part_end));
            self.sent = part_end;
        }
        // SAFETY: the promise made to `Pipeline::run`. A slot is kept until the device has passed its marker.
        unsafe { shared.job.send(&parts, *backend, *stream) }?;
        self.transfers += 1;
        // A download is drained as each transfer arrives. An upload only needs to know when its slots are free.
        let ends_a_slot = end == shared.slot_end(end - 1);
        if !self.is_up() || ends_a_slot {
            self.markers.push_back((Arc::new(events.record(*stream)?), end));
        }
        if !self.is_up() && self.transfers == 1 {
            // Waking takes longer than the first transfer.
            self.notify();
        }
        Ok(())
    }

    /// Where the next transfer ends, if its blocks are ready.
    fn next_transfer(&self) -> Option<usize> {
        let Shared { shape: Shape { blocks, block_bytes, .. }, per_slot, .. } = *self.shared;
        let (left, slot_end) = ((blocks - self.sent) * block_bytes, self.shared.slot_end(self.sent));
        let end_after = |bytes: usize| slot_end.min(self.sent + bytes.div_ceil(block_bytes));
        if left == 0 {
            return None;
        }
        if !self.is_up() {
            let end = end_after(pace::download(self.sent * block_bytes, left));
            return (end <= self.granted).then_some(end);
        }
        let more_slots = pace::slots_at_once((self.sent - self.device) / per_slot) - 1;
        let limit = blocks.min(slot_end + more_slots * per_slot);
        let least = if more_slots > 0 { limit } else { end_after(pace::upload(self.transfers, left)) };
        (least <= self.host).then(|| self.host.min(limit))
    }

    fn poll(&mut self) -> Result<()> {
        let is_all_queued = self.is_up() && self.sent == self.shared.shape.blocks;
        if let Some((marker, _)) = self.markers.front().filter(|_| !is_all_queued)
            && marker.is_done()?
        {
            self.pass_marker();
        }
        Ok(())
    }

    /// Passes the time until the device or a slow worker may have moved on.
    fn rest(&mut self, backoff: &mut Backoff) -> Result<()> {
        let opened = if self.is_up() { self.granted } else { self.device };
        match self.markers.front() {
            Some((marker, _)) if self.host == opened && self.pipeline.events.holds_work_back() => {
                marker.wait()?;
                self.pass_marker();
            }
            _ => backoff.pause(),
        }
        Ok(())
    }

    fn pass_marker(&mut self) {
        if let Some((_, end)) = self.markers.pop_front() {
            let earlier = std::mem::replace(&mut self.device, end);
            if !self.is_up() {
                let Shape { blocks, block_bytes, .. } = self.shared.shape;
                let (backlog, left) = ((earlier - self.host) * block_bytes, (blocks - end) * block_bytes);
                self.help.as_ref().inspect(|help| help.spare(|spare| pace::spare_workers(spare, backlog, left)));
                self.open(end);
            }
        }
    }

    fn open(&self, end: usize) {
        self.producer.open(end);
        self.notify();
    }

    fn notify(&self) {
        self.help.as_ref().inspect(|help| help.notify());
    }
}

impl Drop for Run<'_, '_> {
    /// Takes every block out of the workers' hands, and returns each slot no sooner than the device is off it.
    fn drop(&mut self) {
        let Pipeline { ring, events, stream, .. } = self.pipeline;
        self.producer.close();
        if let Some(spare) = self.spare.take() {
            ring.give_back(spare, None);
        }
        if !self.finished {
            self.markers.clear();
            events.drain(*stream);
        }
        for (slot, end) in self.held.drain(..) {
            let marker = self.markers.iter().find(|(_, after)| *after >= end && end > self.device);
            let marker = marker.map(|(marker, _)| marker.clone());
            ring.give_back(slot, marker);
        }
    }
}
