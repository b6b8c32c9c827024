//! The reads and writes that the host has not waited for, by stream, by age and by address.

use super::{
    order::{Point, Queue, StreamId},
    snapshot::Snapshot,
    strided::Strided,
};
use crate::finding::CallSite;
use cuferry_core::layout::Footprint;
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

/// Past either limit the oldest accesses are dropped, which can only hide a mistake.
const MOST_ACCESSES: usize = 1 << 16;
const MOST_SNAPSHOT_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Read,
    Write,
}

impl Mode {
    /// The modes that conflict with it.
    pub fn rivals(self) -> &'static [Self] {
        if self == Self::Write { &[Self::Write, Self::Read] } else { &[Self::Write] }
    }

    pub fn verb(self) -> &'static str {
        if self == Self::Read { "reads" } else { "writes" }
    }
}

/// Something that a call has queued.
#[derive(Clone, Debug)]
pub struct Work {
    pub point: Point,
    pub queue: Queue,
    pub call: CallSite,
    /// Whether it is ordered after a host function that had not finished when it was queued.
    pub follows_host_function: bool,
}

/// One side of some work.
pub struct Access {
    /// Counts all accesses in the order seen.
    pub serial: u64,
    pub work: Work,
    pub mode: Mode,
    pub footprint: Footprint,
    /// What a host source held at the call.
    pub snapshot: Option<Box<Snapshot>>,
}

impl Access {
    fn snapshot_bytes(&self) -> usize {
        self.snapshot.as_deref().map_or(0, Snapshot::bytes)
    }

    fn key(&self) -> Key {
        let span = self.footprint.span();
        let class = if self.footprint.is_flat() { span.len().max(1).ilog2() } else { STRIDED };
        (self.mode, class, span.start, self.serial)
    }
}

/// Mode, size class (log2 of the span), start and serial. The class bounds how far back an overlap search looks.
type Key = (Mode, u32, usize, u64);

/// The class of all strided accesses. Overlap searches skip it, and ask [`Strided`].
const STRIDED: u32 = usize::BITS;

#[cfg(test)]
thread_local!(pub static STEPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

/// Counts a step of an overlap search, so that tests can measure work without a clock.
pub fn count_step() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}

#[derive(Default)]
struct Accesses {
    by_age: BTreeMap<u64, Access>,
    by_address: BTreeSet<Key>,
    strided: Strided,
    /// Holds all that were ever added.
    bounds: Option<Range<usize>>,
}

impl Accesses {
    /// The flat accesses that meet `span`.
    fn near(&self, mode: Mode, span: Range<usize>) -> impl Iterator<Item = &Access> {
        let class_from = move |class| Some(self.by_address.range((mode, class, 0, 0)..(mode, STRIDED, 0, 0)).next()?.1);
        let classes = std::iter::successors(class_from(0), move |class| class_from(class + 1));
        let keys = classes.flat_map(move |class| {
            let lowest = span.start.saturating_sub(usize::MAX >> (usize::BITS - 1 - class));
            self.by_address.range((mode, class, lowest, 0)..(mode, class, span.end, 0))
        });
        let accesses = keys.inspect(|_| count_step()).map(|key| &self.by_age[&key.3]);
        accesses.filter(move |access| access.footprint.span().end > span.start)
    }
}

#[derive(Default)]
pub struct Pending {
    streams: BTreeMap<StreamId, Accesses>,
    serials: u64,
    count: usize,
    snapshot_bytes: usize,
}

/// Names a pending access.
pub type Handle = (StreamId, u64);

impl Access {
    pub fn handle(&self) -> Handle {
        (self.work.point.stream, self.serial)
    }
}

impl Pending {
    /// Adds an access. Returns its handle, and any earlier access that it replaces (same stream, mode and bytes).
    pub fn add(
        &mut self,
        work: &Work,
        mode: Mode,
        footprint: &Footprint,
        snapshot: Option<Box<Snapshot>>,
    ) -> (Handle, Option<Access>) {
        self.serials += 1;
        let access = Access { serial: self.serials, work: work.clone(), mode, footprint: footprint.clone(), snapshot };
        self.count += 1;
        self.snapshot_bytes += access.snapshot_bytes();
        let (handle, key @ (_, class, start, _)) = (access.handle(), access.key());
        let accesses = self.streams.entry(handle.0).or_default();
        let alike = accesses.by_address.range((mode, class, start, 0)..key).map(|key| &accesses.by_age[&key.3]);
        let earlier = alike.rev().find(|earlier| earlier.footprint == *footprint).map(Access::handle);
        accesses.by_address.insert(key);
        let bounds = accesses.bounds.get_or_insert(footprint.span());
        *bounds = bounds.start.min(start)..bounds.end.max(footprint.span().end);
        if !footprint.is_flat() {
            accesses.strided.insert(mode, footprint, access.serial);
        }
        accesses.by_age.insert(access.serial, access);
        (handle, earlier.and_then(|earlier| self.remove(earlier)))
    }

    pub fn remove(&mut self, (stream, serial): Handle) -> Option<Access> {
        let accesses = self.streams.get_mut(&stream)?;
        let access = accesses.by_age.remove(&serial)?;
        accesses.by_address.remove(&access.key());
        if !access.footprint.is_flat() {
            accesses.strided.remove(access.mode, &access.footprint, serial);
        }
        if accesses.by_age.is_empty() {
            self.streams.remove(&stream);
        }
        self.count -= 1;
        self.snapshot_bytes -= access.snapshot_bytes();
        Some(access)
    }

    /// Takes the oldest access up to `point` in its stream.
    pub fn pop_until(&mut self, point: Point) -> Option<Access> {
        let oldest = self.streams.get(&point.stream)?.by_age.values().next()?;
        let handle = (oldest.work.point.tick <= point.tick).then(|| oldest.handle())?;
        self.remove(handle)
    }

    /// Takes the oldest access of all, if too much is held.
    pub fn pop_surplus(&mut self) -> Option<Access> {
        if self.count <= MOST_ACCESSES && (self.snapshot_bytes <= MOST_SNAPSHOT_BYTES || self.count == 1) {
            return None;
        }
        let oldest = self.streams.values().filter_map(|accesses| accesses.by_age.values().next());
        let handle = oldest.min_by_key(|access| access.serial)?.handle();
        self.remove(handle)
    }

    /// Takes the snapshot from an access that stays pending.
    pub fn take_snapshot(&mut self, (stream, serial): Handle) -> Option<(Box<Snapshot>, &Access)> {
        let access = self.streams.get_mut(&stream)?.by_age.get_mut(&serial)?;
        self.snapshot_bytes -= access.snapshot_bytes();
        Some((access.snapshot.take()?, access))
    }

    pub fn has_snapshots(&self) -> bool {
        self.snapshot_bytes > 0
    }

    /// Ranges that hold every access which is later than its stream's `known` tick.
    pub fn bounds_of_later(&self, known: impl Fn(StreamId) -> u64) -> impl Iterator<Item = Range<usize>> {
        self.later(known).filter_map(|(accesses, _)| accesses.bounds.clone())
    }

    /// The streams that have such accesses, each with its known tick.
    fn later(&self, known: impl Fn(StreamId) -> u64) -> impl Iterator<Item = (&Accesses, u64)> {
        self.streams.iter().filter_map(move |(&stream, accesses)| {
            let (known, latest) = (known(stream), accesses.by_age.values().next_back()?);
            (latest.work.point.tick > known).then_some((accesses, known))
        })
    }

    /// The accesses in this `mode` that share a byte with `footprint`, and are later than their stream's `known` tick.
    pub fn meeting<'a>(
        &'a self,
        mode: Mode,
        footprint: &'a Footprint,
        known: impl Fn(StreamId) -> u64 + 'a,
    ) -> impl Iterator<Item = &'a Access> {
        self.later(known).flat_map(move |(accesses, known)| {
            let strided = accesses.strided.near(mode, footprint).map(|serial| &accesses.by_age[&serial]);
            let near = accesses.near(mode, footprint.span()).chain(strided);
            near.filter(move |access| access.work.point.tick > known && access.footprint.overlaps(footprint))
        })
    }

    /// The flat accesses in this `mode` that meet `span`.
    pub fn flat_meeting(&self, mode: Mode, span: Range<usize>) -> impl Iterator<Item = &Access> {
        self.streams.values().flat_map(move |accesses| accesses.near(mode, span.clone()))
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.count
    }
}
