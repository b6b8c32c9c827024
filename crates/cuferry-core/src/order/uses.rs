//! The pending work on one allocation, and what new work must wait for.

use super::{Fence, Scheduler};
use crate::{Error, ErrorKind, Result, layout::Footprint, observer::Site};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::{ops::Range, sync::Arc};

/// Past this many pending uses, each stream's are merged into one, which may add needless waits.
const MAX_EXACT_USES: usize = 512;

/// What work does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It reads.
    Read,
    /// It may read and write, as a kernel does.
    Update,
    /// It writes some bytes of its footprint, and others may be writing the rest.
    Patch,
    /// It writes every byte of its footprint.
    Write,
    /// It writes every element of the allocation.
    Replace,
}

/// One piece of work's use of one allocation.
#[derive(Clone)]
pub struct Access<'a> {
    /// The allocation's record.
    pub uses: &'a Uses,
    /// The bytes touched.
    pub footprint: Footprint,
    /// Whether they are read or written.
    pub mode: Mode,
}

/// The work that may still be using an allocation.
#[derive(Default)]
pub struct Uses(Mutex<State>);

#[derive(Default)]
struct State {
    list: Vec<Use>,
    /// When the list is next swept for finished work, which costs a driver call for each.
    sweep_at: usize,
    /// Memory that reads as zeros, and has not been cleared yet.
    blank: Option<(Arc<Scheduler>, Range<usize>)>,
}

struct Use {
    fence: Fence,
    footprint: Footprint,
    writes: bool,
}

/// Earlier work to wait for, and whether its failure spoils what the new work reads.
#[derive(Default)]
pub(super) struct Dependencies(SmallVec<[(Fence, bool); 2]>);

impl Dependencies {
    pub fn add(&mut self, fence: &Fence, is_input: bool) {
        match self.0.iter_mut().find(|(other, _)| other.is(fence)) {
            Some((_, was_input)) => *was_input |= is_input,
            None => self.0.push((fence.clone(), is_input)),
        }
    }

    #[inline]
    pub fn fences(&self) -> impl Iterator<Item = &Fence> {
        self.0.iter().map(|(fence, _)| fence)
    }

    /// Refuses to pass on bytes that failed work left half-written.
    #[inline]
    pub fn check_inputs(&self) -> Result<()> {
        match self.0.iter().filter(|(_, is_input)| *is_input).find_map(|(fence, _)| fence.failure()) {
            Some(error) if error.kind() == ErrorKind::DeviceLost => Err(error.clone()),
            Some(error) => Err(Error::during(error.clone(), "earlier work that writes these bytes failed")),
            None => Ok(()),
        }
    }
}

impl Uses {
    /// Makes `range`, which no work is using, read as zeros. It is cleared at its first use, unless that replaces all
    /// of it.
    pub fn promise_zeros(&self, scheduler: Arc<Scheduler>, range: Range<usize>) {
        self.0.lock().blank = Some((scheduler, range));
    }

    /// Keeps `range` from being freed or overwritten before `fences`.
    #[inline]
    pub fn inherit(&self, range: Range<usize>, fences: Vec<Fence>) {
        for fence in fences {
            self.0.lock().list.push(Use { fence, footprint: Footprint::flat(range.clone()), writes: false });
        }
    }

    /// Keeps the whole allocation, `range`, from being freed before `fence`, which comes after all its other uses in
    /// that stream. They are dropped, or memory that a stream keeps reusing would gather a fence at each free.
    #[inline]
    pub fn end_with(&self, range: Range<usize>, fence: Fence) {
        let list = &mut self.0.lock().list;
        list.retain(|entry| entry.fence.stream() != fence.stream());
        list.push(Use { fence, footprint: Footprint::flat(range), writes: false });
    }

    /// The work that is not known to be over.
    #[inline]
    pub fn pending(&self) -> Vec<Fence> {
        let state = self.0.lock();
        state.list.iter().map(|entry| &entry.fence).filter(|fence| !fence.is_known_over()).cloned().collect()
    }
}

impl Access<'_> {
    /// Adds the earlier work that conflicts with this access. Queues deferred zeroing, unless this replaces it all.
    #[inline]
    pub(super) fn collect(&self, dependencies: &mut Dependencies, site: Site) -> Result<()> {
        let mut state = self.uses.0.lock();
        if self.mode != Mode::Replace {
            state.keep_promise(site)?;
        }
        for entry in &state.list {
            if (entry.writes || self.mode != Mode::Read) && entry.footprint.overlaps(&self.footprint) {
                dependencies.add(&entry.fence, entry.writes && matches!(self.mode, Mode::Read | Mode::Update));
            }
        }
        Ok(())
    }

    /// Records this access as done by `fence`, or as finished if `None`. It must run after all that [`collect`] found.
    ///
    /// [`collect`]: Self::collect
    #[inline]
    pub(super) fn enter(&self, fence: Option<&Fence>) {
        let mut state = self.uses.0.lock();
        if self.mode == Mode::Replace {
            state.blank = None;
        }
        state.list.retain(|entry| !self.supersedes(entry, fence) && !entry.is_spent());
        if let Some(fence) = fence {
            let writes = self.mode != Mode::Read;
            state.list.push(Use { fence: fence.clone(), footprint: self.footprint.clone(), writes });
            state.sweep();
        }
    }

    /// Whether anything that must wait for `entry` will do so by waiting for this.
    fn supersedes(&self, entry: &Use, fence: Option<&Fence>) -> bool {
        let covers = || self.footprint.covers(&entry.footprint);
        match self.mode {
            Mode::Replace => true,
            Mode::Write => covers(),
            Mode::Patch => false,
            Mode::Update => covers() && (!entry.writes || entry.is_sound()),
            Mode::Read => !entry.writes && covers() && fence.is_some_and(|it| it.stream() == entry.fence.stream()),
        }
    }
}

impl Use {
    /// Whether the work reached the device without failing.
    fn is_sound(&self) -> bool {
        !self.fence.is_early() && self.fence.failure().is_none()
    }

    /// A failed write stays on record until it is overwritten.
    fn is_spent(&self) -> bool {
        self.fence.is_known_over() && (!self.writes || self.fence.failure().is_none())
    }
}

impl State {
    #[inline]
    fn keep_promise(&mut self, site: Site) -> Result<()> {
        if let Some((scheduler, range)) = &self.blank {
            let fence = scheduler.clear(range.clone(), site)?;
            self.list.push(Use { fence, footprint: Footprint::flat(range.clone()), writes: true });
            self.blank = None;
        }
        Ok(())
    }

    fn sweep(&mut self) {
        if self.list.len() < self.sweep_at.max(16) {
            return;
        }
        self.list.retain(|entry| !(entry.fence.is_over() && entry.is_spent()));
        if self.list.len() > MAX_EXACT_USES {
            self.merge_by_stream();
        }
        self.sweep_at = 2 * self.list.len();
    }

    fn merge_by_stream(&mut self) {
        let mut merged: Vec<Use> = Vec::new();
        // Fences advance during this scan, so no use is merged past an earlier one of its stream not on the device.
        let mut held_up = Vec::new();
        let can_merge = |entry: &mut Use| {
            let stream = entry.fence.stream();
            if !held_up.contains(&stream) && entry.fence.is_early() {
                held_up.push(stream);
            }
            !held_up.contains(&stream) && entry.is_sound()
        };
        for entry in self.list.extract_if(.., can_merge) {
            match merged.iter_mut().find(|it| it.fence.stream() == entry.fence.stream() && it.writes == entry.writes) {
                Some(earlier) => {
                    let (a, b) = (earlier.footprint.span(), entry.footprint.span());
                    *earlier = Use { footprint: Footprint::flat(a.start.min(b.start)..a.end.max(b.end)), ..entry };
                }
                None => merged.push(entry),
            }
        }
        self.list.splice(..0, merged);
    }
}
