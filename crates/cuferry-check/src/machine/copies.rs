//! Copies and fills in streams, and races between them.

use super::{
    Caller, Machine, Ticket,
    memory::{Allocation, Freed, Target},
    operands::{Lookup, Operand, Operation, is_host},
    order::{Clock, Queue, StreamId, Unseen},
    pending::{Mode, Work},
    races::Race,
    ranges::Scattered,
};
use crate::finding::{CallSite, Finding, Mention, Name};
use cuferry_core::{
    calls::Api,
    hal::{Code, MemoryKind},
    layout::Footprint,
};
use smallvec::SmallVec;
use std::sync::Arc;

/// The codes for a bad argument: value, handle, and the runtime's own for pitch, symbol, pointer and direction.
const BAD_ARGUMENTS: [u32; 7] = [1, 400, 12, 13, 16, 17, 21];

/// One side of a copy or fill that was accepted.
#[derive(Clone, Debug)]
pub struct Bytes {
    pub footprint: Footprint,
    pub kind: MemoryKind,
}

/// A copy or fill that was accepted. A side is `None` if it is absent, or not known.
#[derive(Clone, Debug)]
pub struct Move {
    pub target: Option<Bytes>,
    pub source: Option<Bytes>,
    /// Whether the source is finished with when the call returns, though it is pinned.
    pub read_during_call: bool,
}

impl Move {
    pub(super) fn sides(&self) -> impl Iterator<Item = (Mode, &Bytes)> {
        let (source, target) = (self.source.iter().map(|it| (Mode::Read, it)), self.target.iter());
        source.chain(target.map(|it| (Mode::Write, it)))
    }

    /// Whether NVIDIA's call returns only when the copy is over, at any size.
    fn blocks(&self, is_async: bool) -> bool {
        let (target, source) = (self.target.as_ref().map(|it| it.kind), self.source.as_ref().map(|it| it.kind));
        if is_async {
            target == Some(MemoryKind::Pageable) || [target, source].iter().all(|kind| kind.is_some_and(is_host))
        } else {
            self.sides().any(|(_, side)| side.kind != MemoryKind::Device)
        }
    }
}

struct Situation<'a> {
    machine: &'a Machine,
    caller: &'a Caller,
    was_refused: bool,
}

impl Lookup for Situation<'_> {
    fn address(&self, address: usize) -> Target {
        // Freed pinned memory stays readable in the runtime's pool, so a refused call's pointer to it counts as stale.
        let is_reused = |freed: &Freed| {
            !(self.was_refused && freed.allocation.kind == MemoryKind::Pinned) && self.machine.host.is_readable(address)
        };
        self.machine.memory.locate(address, &self.caller.answers, is_reused)
    }

    fn array(&self, handle: usize) -> Option<Arc<Allocation>> {
        self.machine.memory.array(handle).cloned()
    }
}

/// The copies or the fill in a call, each with whether its source is read during the call.
pub fn operations<'a>(api: &Api<'_>, call: &'a CallSite, lookup: &dyn Lookup) -> SmallVec<[(Operation<'a>, bool); 1]> {
    match *api {
        Api::Copy { copy, .. } => [(Operation::copy(&copy, call, lookup), false)].into(),
        Api::Fill { target, extent, .. } => [(Operation::fill(target, extent, call, lookup), false)].into(),
        Api::Batch { members, .. } => members
            .iter()
            .map(|member| (Operation::copy(&member.copy, call, lookup), member.read_during_call))
            .collect(),
        _ => SmallVec::new(),
    }
}

impl Machine {
    pub(super) fn before_moves(&mut self, api: &Api<'_>, caller: &Caller, ticket: &mut Ticket) {
        let mut finding = None;
        let operations = operations(api, &caller.call, &Situation { machine: self, caller, was_refused: false });
        for (operation, read_during_call) in operations.into_iter().filter(|(operation, _)| !operation.is_empty()) {
            if let Some(fault) = operation.fault() {
                finding = Some(fault);
                continue;
            }
            finding = finding.or_else(|| self.doubt(&operation));
            self.weigh_columns(&operation);
            let mut allocations = operation.operands().filter_map(|side| side.allocation());
            ticket.crosses_contexts |=
                allocations.any(|it| it.kind == MemoryKind::Device && it.context != caller.context);
            let bytes = |side: &Operand| Some(Bytes { footprint: side.footprint.clone()?, kind: side.kind() });
            let (target, source) = (bytes(&operation.target), operation.source.as_ref().and_then(bytes));
            ticket.moves.push(Move { target, source, read_during_call });
        }
        for (mode, side) in ticket.moves.iter().flat_map(Move::sides).filter(|(_, side)| is_host(side.kind)) {
            if mode == Mode::Write {
                self.settle_sources(&side.footprint, &caller.call);
            }
            self.open_pages(side.footprint.span(), &mut ticket.opened);
        }
        // Stored in the machine, so that the fault handler can report the finding if the call crashes.
        self.foreseen.extend(finding.map(|finding| (ticket.number, finding)));
    }

    pub(super) fn after_moves(&mut self, api: &Api<'_>, caller: &Caller, ticket: &Ticket, code: Code) {
        let foreseen = self.foreseen.remove(&ticket.number);
        let (stream, is_async) = match *api {
            Api::Copy { stream, is_async, .. } | Api::Fill { stream, is_async, .. } => (stream, is_async),
            Api::Batch { stream, .. } => (stream, true),
            _ => return,
        };
        if code.0 == 0 {
            self.kernels.may_use_freed |= foreseen.as_ref().is_some_and(|it| it.name == Name::UseAfterFree);
            self.findings.extend(foreseen);
            let queue = self.order.queue(stream, caller.context, caller.thread);
            // A default-stream call that touches another device's memory also synchronises with that device.
            if ticket.crosses_contexts && queue.created.is_none() {
                self.finish(&self.order.everything(None), &caller.call);
            }
            let blocks = ticket.moves.iter().any(|it| it.blocks(is_async));
            self.queue_moves(&ticket.moves, queue, &caller.call, blocks);
        } else if BAD_ARGUMENTS.contains(&code.0) {
            let operations = operations(api, &caller.call, &Situation { machine: self, caller, was_refused: true });
            let explained = operations.iter().find_map(|(operation, _)| operation.refusal());
            let unexplained = || {
                let (operation, _) = operations.first()?;
                let message = format!("a {} is refused with CUDA error {}", operation.noun(), code.0);
                let help = match code {
                    Code::INVALID_HANDLE => "check that its stream, and any array, is alive and of the current device",
                    _ => "check its sizes and their alignment",
                };
                let finding = operation.finding(Name::RefusedCall, message).help(help);
                Some(finding.notes(operation.operands().map(|side| side.what())))
            };
            self.findings.extend(explained.or_else(unexplained));
        }
        ticket.opened.iter().for_each(|pages| self.close_pages(pages.clone()));
    }

    /// Takes note of copies and fills that one call has queued, and waited for if it `blocks`.
    pub fn queue_moves(&mut self, moves: &[Move], queue: Queue, call: &CallSite, blocks: bool) {
        let mut clock = self.order.ahead_of(&queue);
        // Opaque work (a graph, say) may wait even for work queued later, so nothing behind it is checked.
        let is_judged = !self.order.may_hold(&clock, Unseen::Opaque);
        for (mode, side) in moves.iter().flat_map(Move::sides).filter(|_| is_judged) {
            self.check_race(mode, side, &queue, call, &mut clock);
            self.check_against_kernels(mode, &side.footprint, &queue, call, &mut clock);
            self.check_against_operations(mode, &side.footprint, &queue, call, &mut clock);
            self.check_ready(side.footprint.span().start, &queue, call, &mut clock);
        }
        for target in moves.iter().filter(|it| is_judged && it.source.is_some()).filter_map(|it| it.target.as_ref()) {
            self.check_against_kernel_pointers(&target.footprint, &queue, call, &clock);
        }
        let work = self.push(queue, call, &mut clock);
        self.operations.note_queued(&work, &clock, Some(moves));
        for Move { target, source, .. } in moves {
            let source = source.as_ref().filter(|source| source.kind == MemoryKind::Device).map(|it| &it.footprint);
            match (target, source) {
                (Some(target), _) if !is_host(target.kind) => self.note_written(&target.footprint, source),
                (Some(_), Some(source)) => {
                    let finding = self.check_written(source, call);
                    self.findings.extend(finding);
                }
                _ => {}
            }
        }
        for one in moves {
            self.look_for_pointers(one);
            let stays = |&(mode, side): &(Mode, &Bytes)| {
                side.kind != MemoryKind::Pageable && !(mode == Mode::Read && one.read_during_call && is_host(side.kind))
            };
            for (mode, side) in one.sides().filter(stays).filter(|_| is_judged && !blocks) {
                self.keep(mode, side, &work, &clock);
            }
        }
        for (_, side) in moves.iter().flat_map(Move::sides).filter(|(_, side)| side.kind == MemoryKind::Pinned) {
            self.memory.live.get_mut(side.footprint.span().start).into_iter().for_each(|live| live.was_copied = true);
        }
        if blocks {
            self.wait(&clock, call);
        }
    }

    fn keep(&mut self, mode: Mode, side: &Bytes, work: &Work, clock: &Clock) {
        let is_watched = self.is_c_program && side.kind == MemoryKind::Pinned;
        let snapshot = (is_watched && mode == Mode::Read).then(|| self.snapshot(&side.footprint, clock)).flatten();
        let is_guarded = is_watched && mode == Mode::Write && self.is_off_limits(&side.footprint, work);
        let is_compared = snapshot.is_some();
        self.kernels.may_reach_snapshots |= is_compared;
        let (handle, replaced) = self.pending.add(work, mode, &side.footprint, snapshot);
        if is_guarded {
            self.guard(handle, &side.footprint);
        }
        self.note_use(side.footprint.span().start, work);
        replaced.into_iter().for_each(|access| self.retire(access, Some(&work.call)));
        if is_guarded {
            self.watch_edges(handle, &side.footprint);
        }
        if is_compared && work.call.site.python().is_some() {
            self.watch_source(handle, side.footprint.span().start, &work.call);
        }
        while let Some(access) = self.pending.pop_surplus() {
            self.retire(access, Some(&work.call));
        }
    }

    fn check_race(&mut self, mode: Mode, side: &Bytes, queue: &Queue, call: &CallSite, clock: &mut Clock) {
        let meeting = |&rival| self.pending.meeting(rival, &side.footprint, |stream| clock.tick(stream));
        let mut rivals = mode.rivals().iter().flat_map(meeting);
        let race = rivals.find_map(|other| Race::between(mode, &side.footprint, queue, call, other));
        drop(rivals);
        race.into_iter().for_each(|race| self.race(race, clock));
    }

    pub(super) fn stream_race(&self, bytes: &Scattered, [ours, theirs]: [&Queue; 2], calls: [Mention; 2]) -> Finding {
        let (place, origin) = self.memory.describe(bytes);
        // PyTorch carves tensors out of large allocations, which unrelated operations made.
        let origin = origin.filter(|(call, _)| call.site.python().is_none_or(|it| it.operation.is_none()));
        let finding = Finding::new(Name::StreamRace, format!("{ours} and {theirs} both use {place}, in no set order"));
        Finding { calls: calls.into(), ..finding.origins(origin) }
    }

    /// Reports that work in stream `later`, at `clock`, does not wait for stream `earlier`. The wait then counts as
    /// made, so that one missing wait gives one finding.
    pub(super) fn unordered(&mut self, finding: Finding, later: &Queue, earlier: &Queue, clock: &mut Clock) {
        let note = match (later.is_legacy(), earlier.is_legacy()) {
            _ if later.context != earlier.context => Some("the streams belong to different devices or contexts".into()),
            (false, true) => Some(format!("{later} is non-blocking, so it does not wait for the default stream")),
            (true, false) => Some(format!("{earlier} is non-blocking, so the default stream does not wait for it")),
            _ => None,
        };
        let help = match (later.id, earlier.id) {
            (StreamId::Branch { graph, .. }, StreamId::Branch { graph: other, .. }) if graph == other => {
                "add an edge between the two nodes, or in a capture make one stream wait for the other's event".into()
            }
            (StreamId::Branch { .. }, _) | (_, StreamId::Branch { .. }) => {
                "launch the graph on the stream of the other work, or order the two streams with an event".into()
            }
            _ => format!(
                "put both on one stream, or call cudaEventRecord on {earlier} and then cudaStreamWaitEvent on {later}"
            ),
        };
        let finding = finding.origins([later, earlier].into_iter().filter_map(Queue::origin)).notes(note).help(help);
        self.report_missing_wait(finding);
        clock.join(&self.order.latest(earlier.id));
    }
}
