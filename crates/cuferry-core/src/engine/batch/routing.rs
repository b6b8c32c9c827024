//! Sending each part of a batch down its route.

use super::{Batch, Group, KERNEL_OVER_LINK};
use crate::{
    Blocking, Call, Engine, Leg, Outcome, PageableCopy, Plan, Reason, Result, Route, Transfer,
    engine::{TAKEN_WITHOUT_WAITING, activity::Reservation, teardown::Admitted},
    host::stack,
    observer::Observed,
    staging::{Direction, PiecesJob, Pipeline, Progress, Slot, TableJob},
};
use cuferry_hal::{MemoryKind, Piece, RelaxedCapture, SourceAccess};
use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// The driver takes at least as long for a piece of a batch as for this many narrow rows.
const ROWS_IN_PIECE: usize = 64;
/// A small part of the time for which the driver keeps its caller, for each copy in a batch and for each MiB.
const WAIT_PER_COPY: Duration = Duration::from_nanos(200);
const WAIT_PER_MIB: Duration = Duration::from_micros(20);

impl Group {
    fn narrow_rows(&self) -> usize {
        self.pieces.len().saturating_mul(ROWS_IN_PIECE)
    }

    /// Why it goes to the driver, when no route was refused to it.
    fn reason(&self) -> Reason {
        match self.on_host() {
            (true, true) => Reason::OnHost,
            _ if Plan::is_too_small(self.bytes, 1) && self.pieces.len() < KERNEL_OVER_LINK.0 => Reason::Small,
            _ if self.has(MemoryKind::Pageable) => Reason::HeldBack,
            _ => Reason::FullSpeed,
        }
    }
}

impl Engine {
    /// Whether a batch needs the CPU for as long as it lasts, so that it belongs on a background thread.
    pub fn batch_occupies_caller(&self, batch: &Batch) -> bool {
        batch.groups.iter().any(|group| group.has(MemoryKind::Pageable) || group.on_host() == (true, true))
            || batch.others.iter().any(|transfer| self.occupies_caller(transfer))
    }

    /// Whether a batch is much quicker if its stream is idle when it starts.
    pub fn batch_prefers_idle_stream(&self, batch: &Batch) -> bool {
        batch.groups.iter().any(|group| group.crosses_link() && group.route(None, true) == Route::Kernel)
            || batch.others.iter().any(|transfer| self.prefers_idle_stream(transfer))
    }

    /// Queues a batch, and returns the route that most of its bytes took. It is complete when the stream is.
    /// `access` governs the pageable sources of flat pieces; any other may be read at once, or in stream order.
    ///
    /// # Safety
    /// As for [`Engine::copy`], except that all memory must stay valid until the stream is past the batch.
    pub unsafe fn copy_batch(&self, batch: &Batch, access: SourceAccess, call: Call) -> Result<Route> {
        let started = self.observer.get().map(|_| Instant::now());
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.run_batch(batch, access, call) }.map_err(|error| self.failed(error, call.site))?;
        let took = || started.map(|at| at.elapsed()).unwrap_or_default();
        self.tell(call.site, || Observed::CopiedBatch { batch, stream: call.stream, outcome, took: took() });
        Ok(outcome.unwrap_or(Route::Driver))
    }

    /// As [`copy_batch`](Self::copy_batch), but it declines a batch that the driver's own call should have, whole.
    /// The observer is not told.
    ///
    /// # Safety
    /// As for [`copy_batch`](Self::copy_batch).
    pub unsafe fn try_copy_batch(&self, batch: &Batch, access: SourceAccess, call: Call) -> Result<Outcome> {
        if let Err(reason) = self.accept(batch, call) {
            return Ok(Err(reason));
        }
        // SAFETY: the caller's promise.
        Ok(Ok(unsafe { self.run_batch(batch, access, call) }?.unwrap_or(Route::Driver)))
    }

    /// Succeeds if the engine would gain on each of the batch's boxes, or if there are none, on some of its pieces.
    fn accept(&self, batch: &Batch, mut call: Call) -> Result<(), Reason> {
        let admitted = self.activity.admission.enter().filter(|_| self.fallback().is_none()).ok_or(Reason::HeldBack)?;
        // On a busy stream NVIDIA's batch waits or not, by its sizes and orders. On an idle one nobody can tell.
        let count = batch.others.len() + batch.groups.iter().map(|group| group.pieces.len()).sum::<usize>();
        let timeout = WAIT_PER_COPY * count as u32 + WAIT_PER_MIB * (batch.bytes() >> 20) as u32;
        if self.batch_occupies_caller(batch) && !self.reaches_turn(&mut call, timeout, &admitted) {
            return Err(Reason::HeldBack);
        }
        // Together they may be worth waking the workers for.
        batch.others.iter().filter_map(PageableCopy::of).for_each(|copy| self.count_towards_workers(copy));
        for transfer in &batch.others {
            if self.plan(transfer, call).outcome()? == Route::Relayed {
                return Err(Reason::Unusual);
            }
        }
        let mut outcome = if batch.others.is_empty() { Err(Reason::Small) } else { Ok(()) };
        for group in &batch.groups {
            outcome = outcome.or_else(|_| self.plan_group(group, &mut call, &admitted).map(drop));
        }
        outcome
    }

    /// # Safety
    /// As for [`copy_batch`](Self::copy_batch).
    unsafe fn run_batch(&self, batch: &Batch, access: SourceAccess, call: Call) -> Result<Outcome> {
        // The stream is idle only until the first part is in it.
        let later = Call { blocking: if call.may_wait() { Blocking::Allowed } else { call.blocking }, ..call };
        let next_call = Cell::new(call);
        // SAFETY: the caller's promise.
        let run_group =
            |group: &Group| Ok((group.bytes, unsafe { self.run_group(group, access, next_call.replace(later)) }?));
        // SAFETY: the caller's promise.
        let run_other = |other: &Transfer| Ok((other.bytes(), unsafe { self.run(other, next_call.replace(later)) }?));
        let (groups, others) = (batch.groups.iter().map(run_group), batch.others.iter().map(run_other));
        let most = groups.chain(others).try_fold((0, Err(Reason::Small)), |most, sent: Result<(usize, Outcome)>| {
            sent.map(|sent| if sent.0 > most.0 { sent } else { most })
        });
        Ok(most?.1)
    }

    /// # Safety
    /// As for [`Engine::copy_batch`].
    unsafe fn run_group(&self, group: &Group, access: SourceAccess, call: Call) -> Result<Outcome> {
        // SAFETY: the caller's promise.
        unsafe {
            let outcome = match self.activity.admission.enter().filter(|_| !stack::is_low()) {
                Some(admitted) => self.run_group_by_own_route(group, access, call, &admitted)?,
                None => Err(Reason::HeldBack),
            };
            if outcome.is_err() && group.file.is_some() {
                // The driver cannot reach a file, so it copies the blocks from pageable memory.
                _ = self.stage_group(group, Leg::Driver, Slot::pageable()?, &self.pipeline(call.stream, &|| false))?;
                return Ok(Ok(Route::Staged(Leg::Driver)));
            } else if outcome.is_err() {
                let access = if group.source == MemoryKind::Pageable { access } else { SourceAccess::InStreamOrder };
                self.backend.copy_batch(&group.pieces, access, call.stream)?;
            }
            Ok(outcome)
        }
    }

    /// # Safety
    /// As for [`Engine::copy_batch`]. The slot is pinned unless the group has a file, and the leg has what it needs.
    unsafe fn stage_group(&self, group: &Group, leg: Leg, slot: Slot, pipeline: &Pipeline<'_>) -> Result<Progress> {
        let (pieces, direction, threads) = (&group.pieces, group.direction(), self.settings.workers + 1);
        // SAFETY: the caller's promise.
        unsafe {
            let job = match group.file {
                Some(fd) => PiecesJob::in_file(pieces, group.bytes, fd, direction, slot.is_pinned(), threads),
                None => PiecesJob::in_memory(pieces, group.bytes, direction, leg, threads),
            };
            pipeline.run(&job, slot)
        }
    }

    /// # Safety
    /// As for [`Engine::copy_batch`].
    unsafe fn run_group_by_own_route(
        &self,
        group: &Group,
        access: SourceAccess,
        mut call: Call,
        admitted: &Admitted<'_>,
    ) -> Result<Outcome> {
        let _relaxed = RelaxedCapture::new(&*self.backend);
        let has_turn = match group.route(self.settings.forced, true) {
            Route::Staged(_) | Route::Host if call.may_wait() => {
                self.wait_for_turn(&mut call, |_| admitted.must_leave())?
            }
            Route::Staged(_) => self.reaches_turn(&mut call, Duration::ZERO, admitted),
            _ => false,
        };
        let (route, reservation) = match self.plan_group(group, &mut call, admitted) {
            Ok(planned) => planned,
            Err(reason) => return Ok(Err(reason)),
        };
        let is_read_now = group.source == MemoryKind::Pageable && access == SourceAccess::DuringCall;
        let slot = match route {
            Route::Kernel => self.first_slot(Direction::Up, true),
            Route::Staged(_) if has_turn => self.first_slot(group.direction(), false),
            Route::Staged(_) if is_read_now && group.bytes <= TAKEN_WITHOUT_WAITING => {
                self.first_slot(Direction::Up, true)
            }
            _ => None,
        };
        let must_stop = || {
            call.may_stop() && (admitted.must_leave() || reservation.as_ref().is_some_and(Reservation::is_contested))
        };
        let pipeline = || self.pipeline(call.stream, &must_stop);
        // SAFETY: the caller's promise, and the plan secured the kernels where it uses them.
        let progress = unsafe {
            match (route, slot) {
                (Route::Kernel, Some(slot)) => {
                    Pipeline { worker_pool: None, ..pipeline() }.run(&TableJob::new(&group.pieces), slot)?
                }
                (Route::Staged(leg), Some(slot)) => self.stage_group(group, leg, slot, &pipeline())?,
                (Route::Host, _) if has_turn => pieces_by_cpu(&group.pieces),
                _ => Progress::Stopped,
            }
        };
        if progress == Progress::Stopped {
            return Ok(Err(if route == Route::Host { Reason::OnHost } else { Reason::HeldBack }));
        }
        reservation.into_iter().for_each(Reservation::keep_until_done);
        Ok(Ok(route))
    }

    /// A group's quickest route now, with what its kernels need; or why that is the driver's.
    fn plan_group(
        &self,
        group: &Group,
        call: &mut Call,
        admitted: &Admitted<'_>,
    ) -> Result<(Route, Option<Reservation<'_>>), Reason> {
        let (best, mut reason) = (group.route(self.settings.forced, true), group.reason());
        if best.uses_kernel() {
            match self.secure_kernels(call, group.crosses_link(), group.narrow_rows(), admitted) {
                Ok(reservation) => return Ok((best, reservation)),
                Err(refusal) => reason = refusal,
            }
        }
        Some((group.route(self.settings.forced, false), None))
            .filter(|(route, _)| *route != Route::Driver)
            .ok_or(reason)
    }
}

/// # Safety
/// As for [`Engine::copy_batch`], and both sides are host memory.
unsafe fn pieces_by_cpu(pieces: &[Piece]) -> Progress {
    for piece in pieces {
        // SAFETY: the caller's promise.
        unsafe { (piece.target as *mut u8).copy_from(piece.source as *const u8, piece.bytes) };
    }
    Progress::Finished
}
