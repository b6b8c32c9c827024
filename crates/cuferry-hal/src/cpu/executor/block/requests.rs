//! Answering the threads' requests between passes.

use super::{MAX_WARPS, Runner, State, trial::AbsentLane};
use crate::{
    Code,
    cpu::{
        Outcome,
        executor::{
            MAX_THREADS, WARP_SIZE,
            abi::{Request, Thread},
            warp::{self, Completed, lanes},
        },
        observer::Event,
    },
};
use std::slice;

/// What the threads did in a pass.
#[derive(Default)]
pub(super) struct Activity {
    pub has_polled: bool,
    pub has_progressed: bool,
    /// The threads of a pass all see the same time, which is costly to read.
    clock: Option<u64>,
}

impl Runner<'_> {
    /// Answers what can be answered after a pass, and so decides which threads are ready.
    pub(super) fn answer(&mut self) -> Outcome<Activity> {
        let threads = &self.fibers.threads()[..self.size];
        // The two usual passes, in which every thread does the same.
        let request = threads[0].request;
        if matches!(request, Request::Barrier | Request::Exit) && threads.iter().all(|it| it.request == request) {
            if request == Request::Exit {
                self.state.live = [0; MAX_WARPS];
            }
            self.release_all(false);
            return Ok(Activity { has_progressed: true, ..Activity::default() });
        }
        let (mut activity, mut outcome) = (Activity::default(), Ok(()));
        for warp in 0..self.size.div_ceil(WARP_SIZE) {
            if self.state.ready[warp] != 0 {
                // Every failed assertion of the pass is printed.
                outcome = outcome.and(self.answer_warp(warp, &mut activity));
            }
        }
        self.complete_barriers();
        if !self.absent.is_empty() && outcome.is_ok() {
            self.try_absent_lanes();
        }
        outcome.map(|()| activity)
    }

    fn answer_warp(&mut self, warp: usize, activity: &mut Activity) -> Outcome {
        let ranks = warp * WARP_SIZE..self.size.min((warp + 1) * WARP_SIZE);
        let threads = &mut self.fibers.threads()[ranks.clone()];
        if self.hook.is_none() && warp::complete_whole_shuffle(threads) {
            (self.state.ready[warp], self.state.blocked[warp], activity.has_progressed) = (!0, 0, true);
            return Ok(());
        }
        let [mut exited, mut blocked, mut collective, mut converging, mut ready, mut spinning, mut served] = [0; 7];
        for (lane, (thread, polled)) in threads.iter().zip(&mut self.polled[ranks.clone()]).enumerate() {
            let bit = 1 << lane;
            match thread.request {
                Request::Exit => exited |= bit,
                Request::Barrier | Request::CountingBarrier | Request::GridBarrier | Request::TileShuffle => {
                    blocked |= bit
                }
                Request::Shuffle | Request::Ballot | Request::Match | Request::Reduce => collective |= bit,
                Request::ActiveMask => converging |= bit,
                Request::Poll if *polled == thread.value => (ready, spinning) = (ready | bit, spinning | bit),
                Request::Poll => (ready, *polled) = (ready | bit, thread.value),
                Request::Yield => ready |= bit,
                Request::Clock => (served, spinning) = (served | bit, spinning | bit),
                Request::Print | Request::Allocate | Request::Free => served |= bit,
                Request::Assert | Request::Trap | Request::OutsideSurface | Request::MisalignedInSurface => {
                    served |= bit
                }
            }
        }
        activity.has_polled |= ready | spinning != 0;
        activity.has_progressed |= self.state.ready[warp] & !spinning != 0;

        let state = &mut self.state;
        state.live[warp] &= !exited;
        state.blocked[warp] = blocked;
        let observe = |threads: &mut [Thread], Completed { request, group, mask, members }| {
            let Some(hook) = &self.hook else { return };
            hook.tell(Event::Warp { warp, lanes: group, mask });
            for lane in lanes(group).filter(|_| request == Request::Shuffle) {
                let source = usize::from(threads[lane].operand) % WARP_SIZE;
                if (group | members) >> source & 1 == 0 {
                    threads[lane].value = self.absent_value;
                    self.absent.push(AbsentLane { thread: ranks.start + lane, source, members });
                }
            }
        };
        ready |= served | warp::complete_collectives(threads, collective, state.live[warp], observe);
        if converging != 0 {
            ready |= state.convergence[warp].release(threads, converging, ready != 0);
        }
        state.ready[warp] = ready;
        lanes(served).map(|lane| self.serve(ranks.start + lane, activity)).fold(Ok(()), Result::and)
    }

    /// Lets threads pass the block's barrier, or their tile's, if all have come.
    fn complete_barriers(&mut self) {
        let State { live, blocked, ready, .. } = &mut self.state;
        let threads = &mut self.fibers.threads()[..self.size];
        let waits_in = |threads: &[Thread], holds: &dyn Fn(&Thread) -> bool| {
            threads.iter().all(|thread| thread.request == Request::Exit || holds(thread))
        };
        if live == blocked && waits_in(threads, &|it| matches!(it.request, Request::Barrier | Request::CountingBarrier))
        {
            let is_counting = |thread: &Thread| thread.request == Request::CountingBarrier;
            let count = threads.iter().filter(|it| is_counting(it)).map(|thread| thread.value).sum();
            threads.iter_mut().filter(|it| is_counting(it)).for_each(|thread| thread.value = count);
            return self.release_all(false);
        }
        for warp in 0..MAX_WARPS {
            let Some(leader) = lanes(blocked[warp]).next().map(|lane| threads[warp * WARP_SIZE + lane]) else {
                continue;
            };
            if leader.request != Request::TileShuffle {
                continue;
            }
            let size = (leader.mask as usize).clamp(WARP_SIZE, MAX_THREADS).next_power_of_two();
            let first = warp * WARP_SIZE / size * size;
            let (tile, warps) =
                (&mut threads[first..self.size.min(first + size)], first / WARP_SIZE..(first + size) / WARP_SIZE);
            if live[warps.clone()] == blocked[warps.clone()]
                && waits_in(tile, &|it| it.request == Request::TileShuffle && it.mask == leader.mask)
            {
                let values: Vec<u64> = tile.iter().map(|thread| thread.value).collect();
                tile.iter_mut().for_each(|it| it.value = values.get(usize::from(it.operand)).copied().unwrap_or(0));
                self.hook.iter().for_each(|hook| hook.tell(Event::Tile(warps.clone())));
                warps.for_each(|warp| (ready[warp], blocked[warp]) = (live[warp], 0));
            }
        }
    }

    pub(super) fn release_all(&mut self, is_grid: bool) {
        self.tell(Event::Barrier { live: &self.state.live, is_grid });
        (self.state.ready, self.state.blocked) = (self.state.live, [0; MAX_WARPS]);
    }

    /// Answers a request that concerns one thread alone.
    fn serve(&mut self, rank: usize, activity: &mut Activity) -> Outcome {
        let (launch, thread) = (self.launch, self.fibers.threads()[rank]);
        let (heap, is_trial) =
            (&launch.resources.heap, self.hook.as_ref().is_some_and(|it| it.trial.borrow().is_some()));
        self.fibers.threads()[rank].value = match thread.request {
            // A trial may leave no trace, and must go the same way twice.
            Request::Print if is_trial => 0,
            _ if is_trial => return Err(self.fault(Code::LAUNCH_FAILED, None, "ended its trial")),
            Request::Clock => *activity.clock.get_or_insert_with(|| launch.clock()),
            Request::Print => {
                // SAFETY: the text is on the suspended thread's stack.
                launch.print(self.state.number, unsafe { slice::from_raw_parts(thread.value as _, thread.mask as _) });
                0
            }
            Request::Allocate => heap.allocate(thread.value as usize).unwrap_or(0) as u64,
            Request::Free if heap.free(thread.value as usize) => 0,
            Request::Free => {
                let what =
                    format!("freed {:#x}, which no kernel's malloc or new gave, or is free already", thread.value);
                return Err(self.fault(Code::LAUNCH_FAILED, Some(thread.index), &what));
            }
            Request::Assert => return Err(self.report_assertion(&thread)),
            Request::OutsideSurface => {
                return Err(self.fault(Code::ILLEGAL_ADDRESS, Some(thread.index), "went outside a surface"));
            }
            Request::MisalignedInSurface => {
                let what = "used a surface at a misaligned x, which counts bytes and not elements";
                return Err(self.fault(Code::MISALIGNED_ADDRESS, Some(thread.index), what));
            }
            _ => return Err(self.fault(Code::LAUNCH_FAILED, Some(thread.index), "trapped")),
        };
        Ok(())
    }
}
