//! Planning one copy under present conditions, and sending it down its route.

use super::{Blocking, Call, Engine, PageableCopy, TAKEN_WITHOUT_WAITING, activity::Reservation, teardown::Admitted};
use crate::{
    Conditions, Leg, Outcome, Place, Plan, Reason, Result, Route, Transfer, driver,
    host::{pages, stack},
    observer::Observed,
    plan::WORTH_WAKING,
    staging::{Direction, Progress, Slot, TransferJob, WORTH_CONTENDING},
};
use cuferry_hal::RelaxedCapture;
use std::time::{Duration, Instant};

/// What a route needed, and could not have.
enum Lack {
    /// The stream's turn, without which the CPU may not touch pinned memory.
    Turn,
    Kernels(Reason),
    Ring,
    /// The context is ending.
    Admission,
}

impl Engine {
    /// The route that a copy would take now. By the time that it is made, it may take another.
    pub fn plan(&self, transfer: &Transfer, mut call: Call) -> Plan {
        let conditions = Conditions { ring: self.fallback().is_none(), ..self.conditions(transfer, call) };
        let (plan, rows) = (Plan::choose(transfer, &conditions), transfer.walk.rows());
        let has_kernels = |admitted| self.secure_kernels(&mut call, transfer.crosses_link(), rows, &admitted).is_ok();
        if !plan.route.uses_kernel() || self.activity.admission.enter().is_some_and(has_kernels) {
            return plan;
        }
        Plan::choose(transfer, &Conditions { kernels: false, ..conditions })
    }

    /// Whether a copy needs the CPU for as long as it lasts, so that it belongs on a background thread.
    pub fn occupies_caller(&self, transfer: &Transfer) -> bool {
        transfer.target.place.needs_cpu()
            || transfer.source.place.needs_cpu()
            || [true, false].into_iter().any(|kernels| {
                let plan = Plan::choose(transfer, &Conditions { kernels, ..self.at_best });
                !matches!(plan.route, Route::Driver | Route::Kernel)
            })
    }

    /// Whether a copy is much quicker if its stream is idle when it starts.
    pub fn prefers_idle_stream(&self, transfer: &Transfer) -> bool {
        transfer.crosses_link() && Plan::choose(transfer, &self.at_best).route == Route::Kernel
    }

    /// Queues a copy, and returns at its first milestone: pageable memory and files are finished with, and the
    /// rest is in the stream. The copy is complete when the stream is.
    ///
    /// # Safety
    /// Both sides must be what the transfer says, and stay valid and free of conflicting access until then. That
    /// holds after an error too.
    #[inline]
    pub unsafe fn copy(&self, transfer: &Transfer, mut call: Call) -> Result<Route> {
        let started = self.observer.get().map(|_| Instant::now());
        // The driver would read a pageable source at once, and earlier work may still be writing it.
        let awaits_source = call.blocking == Blocking::Allowed && transfer.source.place == Place::PAGEABLE;
        let waited = if awaits_source { self.wait_for_earlier_work(call.stream) } else { Ok(()) };
        if awaits_source {
            call.blocking = Blocking::Idle;
        }
        // SAFETY: the caller's promise.
        let outcome = waited.and_then(|()| unsafe { self.run(transfer, call) });
        let outcome = outcome.map_err(|error| self.failed(error, call.site))?;
        let took = || started.map(|at| at.elapsed()).unwrap_or_default();
        self.tell(call.site, || Observed::Copied { transfer, stream: call.stream, outcome, took: took() });
        Ok(outcome.unwrap_or(Route::Driver))
    }

    /// As [`copy`](Self::copy), but it declines a copy that the driver should make. The caller must then have that
    /// make all of it. The observer is not told.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    pub unsafe fn try_copy(&self, transfer: &Transfer, call: Call) -> Result<Outcome> {
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.run_own_route(transfer, call) }?;
        Ok(if outcome == Ok(Route::Relayed) { Err(Reason::Unusual) } else { outcome })
    }

    /// # Safety
    /// As for [`copy`](Self::copy).
    #[inline]
    pub(super) unsafe fn run(&self, transfer: &Transfer, call: Call) -> Result<Outcome> {
        let is_foregone = Plan::is_foregone(transfer) && self.settings.forced.is_none();
        // SAFETY: the caller's promise.
        unsafe {
            let outcome = if is_foregone { Err(Reason::Small) } else { self.run_own_route(transfer, call)? };
            match outcome {
                Err(_) => driver::copy(&*self.backend, transfer, call.stream)?,
                Ok(Route::Relayed) => self.by_relay(transfer, call)?,
                Ok(_) => {}
            }
            Ok(outcome)
        }
    }

    /// Makes the copy, unless its route is the driver's or a relay. Each thing that turns out to be lacking means a
    /// new plan without it.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    #[inline(never)]
    unsafe fn run_own_route(&self, transfer: &Transfer, mut call: Call) -> Result<Outcome> {
        let (mut conditions, mut held_back) = (self.conditions(transfer, call), Reason::HeldBack);
        PageableCopy::of(transfer).inspect(|&copy| self.count_towards_workers(copy));
        if stack::is_low() {
            (conditions.ring, conditions.kernels, held_back) = (false, false, Reason::Unusual);
        }
        loop {
            let route = match Plan::choose(transfer, &conditions).outcome() {
                Ok(Route::Relayed) => return Ok(Ok(Route::Relayed)),
                Err(Reason::HeldBack) => return Ok(Err(held_back)),
                Err(reason) => return Ok(Err(reason)),
                Ok(Route::Staged(_)) if conditions.ring && would_fault(transfer) => return Ok(Err(Reason::Unusual)),
                Ok(route) => route,
            };
            // SAFETY: the caller's promise, and the plan chose the route.
            match unsafe { self.attempt(transfer, route, &conditions, &mut call) }? {
                Ok(()) => return Ok(Ok(route)),
                Err(Lack::Turn) => conditions.cpu_may_touch_pinned = false,
                Err(Lack::Kernels(reason)) => (conditions.kernels, held_back) = (false, reason),
                Err(Lack::Ring) => (conditions.ring, held_back) = (false, Reason::HeldBack),
                Err(Lack::Admission) => (conditions.ring, conditions.kernels) = (false, false),
            }
        }
    }

    /// Gets what a route needs, in an order in which nothing is held during a long wait, and runs it.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), and the plan chose the route under these conditions.
    unsafe fn attempt(
        &self,
        transfer: &Transfer,
        route: Route,
        conditions: &Conditions,
        call: &mut Call,
    ) -> Result<Result<(), Lack>> {
        let (admitted, _relaxed) = (self.activity.admission.enter(), RelaxedCapture::new(&*self.backend));
        // With neither of these, the copy is one that the driver cannot make, so it goes on regardless.
        let can_leave = conditions.ring || conditions.kernels;
        let must_leave = || can_leave && admitted.as_ref().is_none_or(Admitted::must_leave);
        if must_leave() {
            return Ok(Err(Lack::Admission));
        }

        let (target, source) = (transfer.target.place, transfer.source.place);
        let goes_ahead = !call.may_wait()
            && source == Place::PAGEABLE
            && transfer.crosses_link()
            && transfer.bytes() <= TAKEN_WITHOUT_WAITING;
        if route != Route::Kernel && !goes_ahead {
            let is_optional =
                conditions.cpu_may_touch_pinned && transfer.crosses_link() && [target, source].contains(&Place::PINNED);
            if is_optional && !admitted.as_ref().is_some_and(|it| self.reaches_turn(call, Duration::ZERO, it)) {
                return Ok(Err(Lack::Turn));
            } else if !self.wait_for_turn(call, |_| must_leave())? {
                return Ok(Err(Lack::Admission));
            }
        }

        let secure = |admitted| self.secure_kernels(call, transfer.crosses_link(), transfer.walk.rows(), admitted);
        let reservation = match admitted.as_ref().filter(|_| route.uses_kernel()).map(secure).transpose() {
            Ok(reservation) => reservation.flatten(),
            Err(reason) => return Ok(Err(Lack::Kernels(reason))),
        };
        let must_stop =
            || call.may_stop() && (must_leave() || reservation.as_ref().is_some_and(Reservation::is_contested));

        // SAFETY: the caller's promise, and the route has what it needs.
        let progress = unsafe {
            match route {
                Route::Staged(leg) => {
                    let direction = Direction::from_host(source.is_on_host());
                    // A kernel's leg holds up the program's launches, and so does not wait.
                    let _permit = PageableCopy::of(transfer)
                        .filter(|copy| leg == Leg::Driver && copy.bytes >= WORTH_CONTENDING)
                        .map(|copy| self.link_queues[usize::from(copy.is_download)].wait(copy.bytes));
                    let slot = if conditions.ring {
                        self.first_slot(direction, !call.may_wait())
                    } else {
                        Some(Slot::pageable()?)
                    };
                    let Some(slot) = slot else { return Ok(Err(Lack::Ring)) };
                    let job = TransferJob::new(transfer, leg, self.settings.workers + 1);
                    self.pipeline(call.stream, &must_stop).run(&job, slot)?
                }
                Route::Kernel => self.by_kernel(transfer, call.stream).map(|()| Progress::Finished)?,
                _ => {
                    self.by_cpu(transfer);
                    Progress::Finished
                }
            }
        };
        Ok(match progress {
            Progress::Stopped if must_leave() => Err(Lack::Admission),
            Progress::Stopped if reservation.is_some() => Err(Lack::Kernels(Reason::HeldBack)),
            Progress::Stopped => Err(Lack::Ring),
            Progress::Finished => {
                reservation.into_iter().for_each(Reservation::keep_until_done);
                Ok(())
            }
        })
    }

    /// What a copy can have at best. Whether it can have that now costs driver calls, so [`attempt`](Self::attempt) asks.
    #[inline]
    fn conditions(&self, transfer: &Transfer, call: Call) -> Conditions {
        // An idle stream has nothing left that could write a pinned source, so a small one can be packed at once.
        let may_pack_now = (transfer.source.place, transfer.target.place) == (Place::PINNED, Place::DEVICE)
            && transfer.bytes() <= TAKEN_WITHOUT_WAITING;
        let worth_staging = PageableCopy::of(transfer).map_or(0, |copy| self.worth_staging(copy));
        Conditions { worth_staging, cpu_may_touch_pinned: call.may_wait() || may_pack_now, ..self.at_best }
    }
}

/// Whether either end of a long copy's pageable side is closed to it. The driver then takes the fault on the calling
/// thread, where the program's handler expects it. Asking about every page would cost as much as the copy.
fn would_fault(transfer: &Transfer) -> bool {
    let is_download = transfer.target.place == Place::PAGEABLE;
    let has_array = [transfer.target, transfer.source].iter().any(|side| matches!(side.place, Place::Array(_)));
    transfer.bytes() >= WORTH_WAKING && !has_array && (is_download || transfer.source.place == Place::PAGEABLE) && {
        let span = if is_download { transfer.target_footprint() } else { transfer.source_footprint() }.span();
        pages::would_fault(span.start, is_download) || pages::would_fault(span.end - 1, is_download)
    }
}
