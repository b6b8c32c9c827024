//! PyTorch's operations, and their races with each other, with copies and with the host.
//!
//! The hook says which tensors an operation uses, and the launches that its thread makes meanwhile say when and on which
//! stream. So a view or a captured operation uses nothing, and a collective uses its tensors on NCCL's stream. Which of
//! several launches uses which tensor is not known: earlier work need only precede the last, and later work need only
//! follow the first. If the others do not all lie between those two, the operation is unknown. Copies and fills count
//! among them only if they meet one of its tensors, since a library's first call sets itself up in streams of its own.

use super::{
    Machine, Move, Tensor,
    order::{Clock, Point, Queue, StreamId, Unseen},
    pending::{Access, Mode, Pending, Work},
    races::Race,
    ranges::RangeMap,
};
use crate::{Unjudged, finding::CallSite};
use cuferry_core::layout::Footprint;
use smallvec::SmallVec;
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

/// Past this many, all are forgotten, and reused memory is reported as a plain race.
const MOST_MADE: usize = 1 << 16;
/// An operation with this many launches and copies is unknown.
const MOST_QUEUED: usize = 1 << 12;
/// Past this many, deferred tensors are indexed.
const MOST_DEFERRED: usize = 1 << 15;

#[derive(Default)]
pub struct Operations {
    pub has_begun: bool,
    /// The thread whose call is being judged.
    pub caller: u64,
    /// The operation in progress on each thread.
    open: Vec<Open>,
    /// Uses of every byte of a tensor, and uses of some.
    whole: Pending,
    partial: Pending,
    /// Later uses, and how many tensors they have. Indexing is slow, and needless until some work may run beside them.
    deferred: VecDeque<(Work, Vec<Tensor>)>,
    deferred_tensors: usize,
    /// For each stream, the tick of the latest deferred use that the host has not waited for.
    latest_deferred: BTreeMap<StreamId, u64>,
    /// The latest tensor at each address: the tick at which its operation began, and that operation.
    made: RangeMap<(u64, CallSite)>,
}

#[derive(Default)]
struct Open {
    thread: u64,
    call: CallSite,
    began: u64,
    on_host: Vec<Tensor>,
    queued: SmallVec<[Queued; 2]>,
    /// Whether it made a stream wait, and so may have worked beside its caller's stream.
    has_forked: bool,
    races: Vec<Race>,
}

struct Queued {
    work: Work,
    clock: Clock,
    /// The sides of a copy or a fill. A kernel has `None`.
    sides: Option<SmallVec<[Range<usize>; 2]>>,
}

impl Queued {
    fn may_use(&self, tensors: &[Tensor]) -> bool {
        let meets = |side: &Range<usize>| tensors.iter().any(|it| it.lies_across(side));
        self.sides.as_ref().is_none_or(|sides| sides.iter().any(meets))
    }
}

impl Operations {
    pub fn is_open(&self) -> bool {
        self.open.iter().any(|open| open.thread == self.caller)
    }

    fn callers(&mut self) -> Option<&mut Open> {
        self.open.iter_mut().find(|open| open.thread == self.caller)
    }

    fn close(&mut self, thread: u64) -> Option<Open> {
        let at = self.open.iter().position(|open| open.thread == thread)?;
        Some(self.open.swap_remove(at))
    }

    pub fn open_races(&mut self) -> Option<&mut Vec<Race>> {
        Some(&mut self.callers()?.races)
    }

    /// With no `moves`, the work is a kernel.
    pub fn note_queued(&mut self, work: &Work, clock: &Clock, moves: Option<&[Move]>) {
        if let Some(open) = self.callers().filter(|open| open.queued.len() < MOST_QUEUED) {
            let sides = moves.map(|moves| moves.iter().flat_map(Move::sides).map(|it| it.1.footprint.span()).collect());
            open.queued.push(Queued { work: work.clone(), clock: clock.clone(), sides });
        }
    }

    pub fn note_stream_wait(&mut self) {
        if let Some(open) = self.callers() {
            open.has_forked = true;
        }
    }

    pub fn forget_uses(&mut self) {
        (self.whole, self.partial, self.deferred, self.deferred_tensors, self.latest_deferred) = Default::default();
    }

    fn add_uses(&mut self, work: Work, tensors: Vec<Tensor>) {
        self.deferred_tensors += tensors.len();
        let latest = self.latest_deferred.entry(work.point.stream).or_default();
        *latest = work.point.tick.max(*latest);
        self.deferred.push_back((work, tensors));
        if self.deferred_tensors > MOST_DEFERRED {
            self.index_uses();
        }
    }

    /// Indexes the deferred uses if any may run beside work that comes after `clock`. A stream that only copies, or in
    /// which a library once set itself up, is no reason to.
    fn index_uses_beside(&mut self, clock: &Clock) {
        if self.latest_deferred.iter().any(|(&stream, &tick)| tick > clock.tick(stream)) {
            self.index_uses();
        }
    }

    fn index_uses(&mut self) {
        (self.deferred_tensors, self.latest_deferred) = Default::default();
        for (work, tensors) in self.deferred.drain(..) {
            for tensor in tensors {
                let uses = if tensor.is_partial { &mut self.partial } else { &mut self.whole };
                uses.add(&work, tensor.mode, &tensor.footprint, None);
                while uses.pop_surplus().is_some() {}
            }
        }
    }

    /// The operation that put a new tensor at an address after this work was queued.
    pub fn maker_since(&self, address: usize, work: Point) -> Option<&CallSite> {
        self.made.get(address).filter(|(began, _)| *began >= work.tick).map(|(_, call)| call)
    }

    pub fn finish(&mut self, point: Point) {
        let is_over = |it: &&(Work, _)| it.0.point.stream == point.stream && it.0.point.tick <= point.tick;
        let over = self.deferred.iter().take_while(is_over).count();
        self.deferred_tensors -= self.deferred.drain(..over).map(|(_, tensors)| tensors.len()).sum::<usize>();
        self.latest_deferred.retain(|&stream, &mut tick| stream != point.stream || tick > point.tick);
        for uses in [&mut self.whole, &mut self.partial] {
            while uses.pop_until(point).is_some() {}
        }
    }

    pub fn forget(&mut self, bytes: Range<usize>) {
        self.index_uses();
        self.made.carve(bytes.clone());
        let all = Footprint::flat(bytes);
        for uses in [&mut self.whole, &mut self.partial] {
            let meeting = Mode::Write.rivals().iter().flat_map(|&mode| uses.meeting(mode, &all, |_| 0));
            for handle in meeting.map(Access::handle).collect::<Vec<_>>() {
                uses.remove(handle);
            }
        }
    }

    fn note_made(&mut self, bytes: Range<usize>, began: u64, call: &CallSite) {
        if self.made.len() >= MOST_MADE {
            self.made = RangeMap::default();
        }
        self.made.overwrite(bytes, (began, call.clone()));
    }

    #[cfg(test)]
    pub fn indexed(&self) -> usize {
        self.whole.entries() + self.partial.entries()
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.open.len() + self.deferred_tensors + self.indexed() + self.made.len()
    }
}

impl Machine {
    pub fn meets_a_copy(&self, tensors: &[Tensor]) -> bool {
        let meets = |it: &Tensor, &rival| self.pending.meeting(rival, &it.footprint, |_| 0).next().is_some();
        tensors.iter().any(|it| it.mode.rivals().iter().any(|rival| meets(it, rival)))
    }

    /// `on_host` has the tensors of an operation that the host computes.
    pub fn begin_operation(&mut self, thread: u64, call: CallSite, on_host: Vec<Tensor>) {
        // A guard would catch these too, but perhaps in a worker thread that has no Python frames.
        for Tensor { footprint, mode, .. } in on_host.iter().filter(|it| !it.is_partial) {
            let downloads = self.pending.meeting(Mode::Write, footprint, |_| 0);
            let mut downloads = downloads.filter(|it| !it.work.follows_host_function);
            let byte = downloads.find_map(|it| super::Scattered::shared(footprint, &it.footprint));
            drop(downloads);
            byte.into_iter().for_each(|shared| self.touch(shared.span.start, mode.verb(), &call));
        }
        let open = Open { thread, call, began: self.order.now(), on_host, ..Open::default() };
        self.operations.has_begun = true;
        self.operations.close(thread);
        self.operations.open.push(open);
    }

    /// `tensors` has those on a GPU and the target of a download, if they are known.
    pub fn end_operation(&mut self, thread: u64, tensors: Option<Vec<Tensor>>) {
        self.operations.caller = thread;
        let Some(open) = self.operations.close(thread) else { return };
        let Open { call, began, on_host, mut queued, has_forked, races, .. } = open;
        for tensor in on_host.iter().filter(|it| it.mode == Mode::Write) {
            self.blame_for_changes(&tensor.footprint, &call);
        }
        let is_known = tensors.is_some() && queued.len() < MOST_QUEUED;
        let mut tensors = tensors.unwrap_or_default();
        for target in tensors.extract_if(.., |it| it.is_alone_on_host) {
            self.guard_with_padding(target.footprint.span());
        }
        for tensor in tensors.iter().filter(|it| it.is_new) {
            self.operations.note_made(tensor.footprint.span(), began, &call);
        }
        races.into_iter().for_each(|race| self.report_race(race));
        // Copies and fills have been judged already, by their own arguments.
        if queued.iter().all(|it| it.sides.is_some()) {
            return;
        }
        queued.retain(|it| it.may_use(&tensors));
        let (Some(first), Some(last)) = (queued.first(), queued.last()) else { return };
        let lies_between = |it: &Queued| {
            self.order.precedes(first.work.point, &it.clock) && self.order.precedes(it.work.point, &last.clock)
        };
        // A custom operation that starts a prefetch may take a tensor only to keep its place in a compiled graph.
        let may_ignore_some = has_forked && tensors.iter().any(|it| it.may_be_unused);
        if !is_known || may_ignore_some || !queued.iter().all(lies_between) {
            self.note_unjudged(Unjudged::UnknownOperation);
        } else if !self.order.may_hold(&last.clock, Unseen::Opaque) {
            self.judge_operation(tensors, Work { call, ..first.work.clone() }, last.clock.clone());
        }
    }

    fn judge_operation(&mut self, tensors: Vec<Tensor>, work: Work, clock: Clock) {
        if !self.order.all_precedes(&clock) {
            self.find_races(&tensors, &work, clock);
        }
        if !tensors.is_empty() && !self.order.is_done(work.point) {
            self.operations.add_uses(work, tensors);
        }
    }

    fn find_races(&mut self, tensors: &[Tensor], work: &Work, mut clock: Clock) {
        self.operations.index_uses_beside(&clock);
        // Libraries leave small fills in streams that nobody waits for, and most tensors lie far from those.
        let all = [&self.operations.whole, &self.operations.partial, &self.pending];
        let bounds: SmallVec<[_; 8]> = all.iter().flat_map(|it| it.bounds_of_later(|id| clock.tick(id))).collect();
        let mut has_raced = false;
        for tensor in tensors.iter().filter(|it| bounds.iter().any(|bounds| it.lies_across(bounds))) {
            // Another thread may have queued work since, and that need not precede this.
            let is_rival = |it: &&Access| it.work.point.tick < work.point.tick;
            let race = (self.unordered_uses(tensor, &clock, true).filter(is_rival))
                .find_map(|other| Race::between(tensor.mode, &tensor.footprint, &work.queue, &work.call, other));
            has_raced |= race.is_some();
            race.into_iter().for_each(|race| self.race(race, &mut clock));
        }
        if has_raced {
            clock.join(&self.order.ahead_of(&work.queue));
            self.push(work.queue.clone(), &work.call, &mut clock);
        }
    }

    /// Checks one side of a copy or a fill.
    pub(super) fn check_against_operations(
        &mut self,
        mode: Mode,
        bytes: &Footprint,
        queue: &Queue,
        call: &CallSite,
        clock: &mut Clock,
    ) {
        if !self.operations.has_begun || self.order.all_precedes(clock) {
            return;
        }
        self.operations.index_uses_beside(clock);
        let side = Tensor::whole(bytes.clone(), mode);
        let race = self.unordered_uses(&side, clock, false).find_map(|it| Race::between(mode, bytes, queue, call, it));
        race.into_iter().for_each(|race| self.race(race, clock));
    }

    /// The uses that surely conflict with this one, by work that `clock` does not follow. A partial use does so only
    /// with a use of the whole tensor.
    fn unordered_uses<'a>(
        &'a self,
        tensor: &'a Tensor,
        clock: &'a Clock,
        with_copies: bool,
    ) -> impl Iterator<Item = &'a Access> {
        let Tensor { footprint, mode, is_partial, .. } = tensor;
        let meeting = move |uses: &'a Pending| {
            mode.rivals().iter().flat_map(move |&rival| uses.meeting(rival, footprint, |stream| clock.tick(stream)))
        };
        let whole = [&self.operations.whole].into_iter().chain(with_copies.then_some(&self.pending)).flat_map(meeting);
        let whole = whole.filter(move |it| !is_partial || it.footprint.covers(footprint));
        let partial =
            meeting(&self.operations.partial).filter(move |it| !is_partial && footprint.covers(&it.footprint));
        whole.chain(partial).filter(|it| !self.order.is_done(it.work.point))
    }
}
