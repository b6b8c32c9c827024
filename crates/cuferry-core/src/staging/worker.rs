//! What a worker thread does: it claims blocks while it has a core to itself, and otherwise sleeps.

use super::{throttle::Throttle, work_queue::WorkQueue};
use crate::host::thread::Routine;
use rustix::thread::futex;
use std::{
    ffi::CStr,
    sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*},
    time::{Duration, Instant},
};

/// Waking a thread takes about this long, so a worker looks for more work at least this long before it sleeps.
pub(crate) const LINGER: Duration = Duration::from_micros(100);
/// Time spent working earns it more, up to this. That bridges the end of one copy and the start of the next, and
/// bounds the CPU time spent looking by the time spent copying.
const LONGEST_LINGER: Duration = Duration::from_millis(1);
/// A busy worker offers its core this often. A thread that then keeps the core for as long has real work to do.
const TURN: Duration = Duration::from_micros(250);
/// An idle worker offers its core this often. Doing so all the time would make it late for the next block.
const IDLE_TURN: Duration = Duration::from_micros(20);

/// What the workers share with their pool.
#[derive(Default)]
pub(super) struct Shared {
    pub queues: Vec<WorkQueue>,
    /// How many of the queues have ever been used, and so are worth watching.
    pub watched: AtomicUsize,
    pub throttle: Throttle,
    /// Whether workers give their cores up to other threads.
    pub yields: bool,
    pub started: AtomicUsize,
    /// The workers that are running or have been told to.
    pub awake: AtomicUsize,
    /// The running jobs that are long enough to be worth a fair share of a busy host.
    pub long_jobs: AtomicUsize,
    /// The running jobs that get every usable worker, whoever else wants the cores.
    pub urgent_jobs: AtomicUsize,
    /// The workers that a long job has found it can do without. They stay asleep while it is the only one.
    pub spare: AtomicUsize,
    /// Sleeping workers wait on this futex, and each that wakes takes one from it.
    pub wakeups: AtomicU32,
    pub is_closed: AtomicBool,
}

impl Shared {
    /// Wakes up to `wanted` workers, as far as the cores allow, and returns whether there were any.
    pub fn wake(&self, wanted: usize) -> bool {
        let most = self.allowed().min(self.started.load(Relaxed));
        let more = |awake: usize| most.saturating_sub(awake).min(wanted);
        let add = |awake| (more(awake) > 0).then(|| awake + more(awake));
        let Ok(before) = self.awake.fetch_update(Relaxed, Relaxed, add) else { return false };
        self.wakeups.fetch_add(more(before) as u32, Release);
        _ = futex::wake(&self.wakeups, futex::Flags::PRIVATE, more(before) as u32);
        true
    }

    /// Makes every worker end.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.wakeups.fetch_add(u32::MAX / 2, Release);
        _ = futex::wake(&self.wakeups, futex::Flags::PRIVATE, i32::MAX as u32);
    }

    /// How many workers the cores allow now, and the jobs need.
    fn allowed(&self) -> usize {
        if self.is_urgent() {
            return self.throttle.usable();
        }
        let spare = if self.long_jobs.load(Relaxed) == 1 { self.spare.load(Relaxed) } else { 0 };
        if self.insists() { self.throttle.fair_share() } else { self.throttle.free().saturating_sub(spare) }
    }

    /// Whether workers keep their cores though others want them, because a long job has no more than its fair share.
    fn insists(&self) -> bool {
        self.throttle.free() <= self.throttle.fair_share() && self.long_jobs.load(Relaxed) > 0
    }

    fn is_urgent(&self) -> bool {
        self.urgent_jobs.load(Relaxed) > 0
    }

    /// Counts this worker as asleep if too many are awake.
    fn is_surplus(&self) -> bool {
        let most = self.allowed();
        self.awake.fetch_update(Relaxed, Relaxed, |awake| (awake > most).then(|| awake - 1)).is_ok()
    }

    /// Offers the core to any other thread that is ready. A worker does so only with no block in hand, so that no copy
    /// waits while it is off its core.
    fn finds_core_contended(&self) -> bool {
        self.yields && !self.insists() && !self.is_urgent() && {
            let offered = Instant::now();
            std::thread::yield_now();
            offered.elapsed() >= TURN
        }
    }

    /// Works until the worker should sleep, and counts it as asleep.
    fn serve(&self) {
        let mut now = Instant::now();
        let (mut sleep_at, mut last_offer) = (now + LINGER, None);
        let mut worked = false;
        while now < sleep_at {
            if last_offer.is_none_or(|at| now - at >= if worked { TURN } else { IDLE_TURN }) {
                if self.is_surplus() {
                    return;
                } else if self.finds_core_contended() {
                    self.throttle.report_contention();
                    break;
                }
                last_offer = Some(now);
            }
            worked =
                self.queues[..self.watched.load(Relaxed)].iter().fold(false, |worked, queue| worked | queue.step());
            let before = std::mem::replace(&mut now, Instant::now());
            if worked {
                let longest = if self.insists() { LINGER } else { LONGEST_LINGER };
                sleep_at = (sleep_at + 3 * (now - before)).clamp(now + LINGER, now + longest);
            } else {
                (0..8).for_each(|_| std::hint::spin_loop());
            }
        }
        self.awake.fetch_sub(1, Relaxed);
    }

    /// Returns whether the worker is still wanted.
    fn sleep(&self) -> bool {
        while self.wakeups.fetch_update(Acquire, Relaxed, |wakeups| wakeups.checked_sub(1)).is_err() {
            _ = futex::wait(&self.wakeups, futex::Flags::PRIVATE, 0, None);
        }
        !self.is_closed.load(Relaxed)
    }
}

impl Routine for Shared {
    const NAME: &CStr = c"cuferry-worker";

    fn run(&self) {
        while self.sleep() {
            self.serve();
        }
    }
}
