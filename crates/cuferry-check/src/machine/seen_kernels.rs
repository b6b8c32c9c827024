//! Kernels whose accesses are known, and their races with copies, other kernels and the host.
//!
//! Such a launch returns only when its kernel has run, so it is judged like a copy. That wait orders nothing.

use super::{
    Machine,
    order::{Clock, Queue, StreamId, Unseen},
    pending::{Mode, Work},
    ranges::{RangeMap, Scattered},
};
use crate::{
    finding::{CallSite, Finding, Mention, Name},
    kernel::{Actor, Found, Report, Run},
};
use cuferry_core::{hal::MemoryKind, layout::Footprint};
use std::{collections::BTreeMap, ops::Range, sync::Arc};

/// A stream with more runs than this starts afresh, which can only hide a mistake.
const MOST_RUNS: usize = 1 << 22;
const MODES: [Mode; 2] = [Mode::Read, Mode::Write];

struct Seen {
    work: Work,
    actor: Actor,
}

#[derive(Clone)]
struct Use {
    kernel: Arc<Seen>,
    run: Run,
}

/// For each stream, the latest kernel to read each byte, and the latest to write it.
#[derive(Default)]
pub struct SeenKernels {
    streams: BTreeMap<StreamId, Uses>,
}

struct Uses {
    by_mode: [RangeMap<Use>; 2],
    latest: Work,
}

/// A kernel's use of bytes that something else wants.
struct Rival<'a> {
    bytes: Range<usize>,
    mode: Mode,
    used: &'a Use,
}

impl Rival<'_> {
    fn mentions(&self) -> [Mention; 2] {
        let Seen { work, actor } = &*self.used.kernel;
        [
            actor.mention(&self.used.run, self.mode),
            (work.call.clone(), format!("launched `{}` on {}", actor.kernel, work.queue)),
        ]
    }
}

impl SeenKernels {
    pub fn forget(&mut self, bytes: Range<usize>) {
        self.streams.values_mut().flat_map(|uses| &mut uses.by_mode).for_each(|uses| uses.carve(bytes.clone()));
    }
}

impl Machine {
    /// For a running kernel.
    pub fn find_for_kernel(&mut self, address: usize) -> Found {
        if let Some(allocation) = self.allocation(address) {
            // The kernel runs on the CPU, and must not trip the guards that are meant for the host.
            self.lift(allocation.range(), |_| true);
            let unwritten = self.unwritten_ranges(address);
            return Found::Live(allocation, unwritten);
        }
        let is_readable = self.host.is_readable(address);
        // The system may have given freed host memory out again.
        let freed = self.memory.freed(address).filter(|it| !is_readable || it.allocation.kind != MemoryKind::Managed);
        match (freed, self.memory.variables.get(address)) {
            (Some(freed), _) => Found::Freed(freed.clone()),
            (_, Some(variable)) => Found::Placeholder(variable.name.clone()),
            _ => Found::Outside {
                nearest: self.memory.live.nearest(address).map(|live| live.allocation.clone()),
                is_readable,
            },
        }
    }

    /// Takes note of a launch whose kernel has run.
    pub(super) fn queue_seen_kernel(&mut self, report: Report, queue: Queue, call: &CallSite) -> Work {
        let Report { findings, regions, actor, uses_arrays } = report;
        self.findings.extend(findings);
        let mut clock = self.order.ahead_of(&queue);
        let runs = || regions.iter().flat_map(|runs| MODES.into_iter().zip(runs)).filter(|(_, runs)| !runs.is_empty());
        if !self.order.may_hold(&clock, Unseen::Opaque) {
            self.follow_signals(runs(), &actor, &mut clock);
            for (mode, runs) in runs() {
                self.check_ready(runs[0].bytes.start, &queue, call, &mut clock);
                self.check_runs(mode, runs, &actor, (&queue, call), &mut clock);
            }
        }
        let reaches_host =
            |run: &Run| self.memory.allocation(run.bytes.start).is_none_or(|it| it.kind != MemoryKind::Device);
        // The kernel may have told the host that earlier work has finished.
        if regions
            .iter()
            .flat_map(|[_, written]| written)
            .any(|run| !run.is_plain() && run.is_signal && reaches_host(run))
        {
            self.finish(&self.order.ahead_of(&queue), call);
        }

        let work = self.push(queue, call, &mut clock);
        for (mode, runs) in runs() {
            self.note_use(runs[0].bytes.start, &work);
            if mode == Mode::Write {
                self.note_written_by_kernel(runs.iter().map(|run| run.bytes.clone()));
            }
        }
        if uses_arrays {
            self.assume_arrays_written();
        }
        self.keep_runs(regions, Arc::new(Seen { work: work.clone(), actor }));
        work
    }

    fn keep_runs(&mut self, regions: Vec<[Vec<Run>; 2]>, kernel: Arc<Seen>) {
        self.seen.streams.retain(|_, uses| {
            !self.order.is_done(uses.latest.point) && uses.by_mode.iter().all(|it| it.len() < MOST_RUNS)
        });
        let latest = kernel.work.clone();
        let uses =
            self.seen.streams.entry(latest.queue.id).or_insert_with(|| Uses { by_mode: Default::default(), latest });
        uses.latest = kernel.work.clone();
        for runs in regions {
            for (kept, runs) in uses.by_mode.iter_mut().zip(runs) {
                for run in runs {
                    kept.overwrite(run.bytes.clone(), Use { kernel: kernel.clone(), run });
                }
            }
        }
        self.host.reconsider_accesses();
    }

    /// The uses of these bytes that conflict with one in this `mode`, by kernels that work at `clock` does not follow.
    fn rivals<'a>(&'a self, mode: Mode, bytes: Range<usize>, clock: &'a Clock) -> impl Iterator<Item = Rival<'a>> {
        let streams = self.seen.streams.values().filter(|uses| !self.order.precedes(uses.latest.point, clock));
        let maps = streams.flat_map(|uses| MODES.into_iter().zip(&uses.by_mode).rev());
        let conflicting = maps.filter(move |(theirs, _)| mode == Mode::Write || *theirs == Mode::Write);
        let meeting = conflicting.flat_map(move |(mode, uses)| {
            let Range { start, end } = bytes.clone();
            uses.meeting(start..end).map(move |(theirs, used)| Rival {
                bytes: theirs.start.max(start)..theirs.end.min(end),
                mode,
                used,
            })
        });
        meeting.filter(|rival| !self.order.precedes(rival.used.kernel.work.point, clock))
    }

    /// Kernels that share a flag or a lock, and use fences, may have ordered each other.
    fn follow_signals<'a>(&self, runs: impl Iterator<Item = (Mode, &'a Vec<Run>)>, actor: &Actor, clock: &mut Clock) {
        for (mode, run) in
            runs.flat_map(|(mode, runs)| runs.iter().map(move |run| (mode, run))).filter(|(_, run)| !run.is_plain())
        {
            let is_partner =
                |it: &Rival<'_>| !it.used.run.is_plain() && (actor.has_fence || it.used.kernel.actor.has_fence);
            let partner =
                self.rivals(mode, run.bytes.clone(), clock).find(is_partner).map(|it| it.used.kernel.work.queue.id);
            partner.into_iter().for_each(|stream| clock.join(&self.order.latest(stream)));
        }
    }

    fn check_runs(
        &mut self,
        mode: Mode,
        runs: &[Run],
        actor: &Actor,
        (queue, call): (&Queue, &CallSite),
        clock: &mut Clock,
    ) {
        let by_kernel = runs.iter().find_map(|run| {
            let rival =
                self.rivals(mode, run.bytes.clone(), clock).find(|it| run.is_plain() || it.used.run.is_plain())?;
            let [access, launch] = rival.mentions();
            Some((run, rival.bytes, access, Some(launch), rival.used.kernel.work.queue.clone()))
        });
        let span = Footprint::flat(runs[0].bytes.start..runs[runs.len() - 1].bytes.end);
        let by_copy = || {
            let conflicting = MODES.into_iter().filter(|&theirs| mode == Mode::Write || theirs == Mode::Write);
            conflicting.flat_map(|theirs| self.pending.meeting(theirs, &span, |stream| clock.tick(stream))).find_map(
                |copy| {
                    let (run, bytes) = copy.footprint.runs().find_map(|bytes| {
                        let later = &runs[runs.partition_point(|run| run.bytes.end <= bytes.start)..];
                        let run = later
                            .iter()
                            .take_while(|run| run.bytes.start < bytes.end)
                            .find(|run| mode == Mode::Write || !run.is_signal)?;
                        Some((run, run.bytes.start.max(bytes.start)..run.bytes.end.min(bytes.end)))
                    })?;
                    let Work { call, queue, .. } = &copy.work;
                    Some((
                        run,
                        bytes,
                        (call.clone(), format!("{} them on {queue}", copy.mode.verb())),
                        None,
                        queue.clone(),
                    ))
                },
            )
        };
        let Some((run, bytes, other, other_launch, theirs)) = by_kernel.or_else(by_copy) else { return };
        let ((thread, does), launch) =
            (actor.mention(run, mode), (call.clone(), format!("launched `{}` on {queue}", actor.kernel)));
        let finding = self.stream_race(&bytes.into(), [queue, &theirs], [(thread, does), other]);
        self.unordered(finding.origins([launch]).origins(other_launch), queue, &theirs, clock);
    }

    /// Checks one side of a copy or a fill.
    pub(super) fn check_against_kernels(
        &mut self,
        mode: Mode,
        bytes: &Footprint,
        queue: &Queue,
        call: &CallSite,
        clock: &mut Clock,
    ) {
        if self.rivals(mode, bytes.span(), clock).next().is_none() {
            return;
        }
        // A copy may set a flag that a kernel spins on.
        let is_mistake = |rival: &Rival<'_>| rival.mode == Mode::Write || !rival.used.run.is_signal;
        let Some(rival) = bytes.runs().find_map(|run| self.rivals(mode, run, clock).find(is_mistake)) else { return };
        let ([access, launch], theirs) = (rival.mentions(), rival.used.kernel.work.queue.clone());
        let copy = (call.clone(), format!("{} them on {queue}", mode.verb()));
        let finding = self.stream_race(&rival.bytes.into(), [queue, &theirs], [copy, access]).origins([launch]);
        self.unordered(finding, queue, &theirs, clock);
    }

    /// Judges what checked host code is about to do. Returns a range around it in which the same is harmless, until
    /// the host is told to reconsider.
    pub fn host_access(
        &mut self,
        bytes: Range<usize>,
        mode: Mode,
        is_plain: bool,
        call: impl FnOnce() -> CallSite,
    ) -> Range<usize> {
        let (verb, nothing) = (mode.verb(), Clock::default());
        if let Some(variable) = self.memory.variables.get(bytes.start) {
            let message = format!("the host {verb} its own placeholder for the device variable `{}`", variable.name);
            let help = "use cudaMemcpyFromSymbol and cudaMemcpyToSymbol, or make the variable __managed__";
            self.findings
                .push(Finding::new(Name::VariableAddress, message).at(&call(), format!("{verb} it")).help(help));
            return self.memory.variables.around(bytes.start);
        }
        if self.memory.allocation(bytes.start).is_some_and(|it| it.kind == MemoryKind::Device) {
            self.findings.push(self.device_pointer_on_host(bytes.start, &call(), &format!("{verb} it"), verb));
            return self.memory.live.around(bytes.start);
        }
        let rival = self.rivals(mode, bytes.clone(), &nothing).next();
        if let Some(rival) = rival {
            let (point, queue) = (rival.used.kernel.work.point, &rival.used.kernel.work.queue);
            // The host may be polling a flag, and so waiting in its own way.
            let is_polling =
                (!is_plain && !rival.used.run.is_plain()) || (mode == Mode::Read && rival.used.run.is_system_wide);
            let ([access, launch], (place, origin)) =
                (rival.mentions(), self.memory.describe(&Scattered::from(rival.bytes)));
            if !is_polling {
                let message =
                    format!("the host {verb} {place}, and has not waited for a kernel that {} them", rival.mode.verb());
                let finding = Finding::new(Name::HostKernelRace, message)
                    .at(&call(), format!("{verb} them"))
                    .at(&access.0, access.1);
                let help = format!(
                    "a launch returns at once: first wait for {queue} with cudaStreamSynchronize, or call cudaDeviceSynchronize"
                );
                self.findings.push(finding.origins([launch]).origins(origin).help(help));
            }
            self.finish(&self.order.latest(point.stream), &CallSite::default());
            return 0..0;
        }
        let kernels = self.seen.streams.values().filter(|uses| !self.order.is_done(uses.latest.point));
        let maps = kernels
            .flat_map(|uses| &uses.by_mode[usize::from(mode == Mode::Read)..])
            .map(|uses| uses.around(bytes.start));
        let all = maps.chain([self.memory.variables.around(bytes.start), self.memory.live.around(bytes.start)]);
        all.fold(0..usize::MAX, |so_far, range| so_far.start.max(range.start)..so_far.end.min(range.end))
    }
}
