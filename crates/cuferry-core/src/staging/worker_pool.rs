//! The worker threads. They only ever help: whoever posts work does it alone if they are asleep, busy or absent.

use super::{
    throttle::Usage,
    work_queue::{self, Each, WorkQueue},
    worker::Shared,
};
use crate::{
    Settings,
    host::{
        fork::ForkGeneration,
        thread::{self, BareThread},
        topology::{self, Topology},
    },
    units::MIB,
};
use parking_lot::Mutex;
use rustix::thread::CpuSet;
use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// A worker that shares a core may start late or stall by a time slice, which one thread needs for about this much.
pub(crate) const WORTH_CONTENDING: usize = 8 * MIB;
/// Workers help with this many jobs at once. Any further one is left to its owner.
const QUEUES: usize = 32;

/// Workers that leave when it is dropped. They are never joined, so exit does not wait for them.
pub(crate) struct WorkerPool {
    shared: Arc<Shared>,
    most: usize,
    /// Absent if the number of workers is fixed.
    topology: Option<Topology>,
    state: Mutex<State>,
    cannot_start: AtomicBool,
    /// The host is taken to be busy until workers have shown otherwise, in a probe or in a job.
    needs_probe: AtomicBool,
    is_probing: AtomicBool,
    generation: ForkGeneration,
}

struct State {
    threads: Vec<BareThread>,
    cpus: Option<CpuSet>,
    reviewed: Instant,
    /// The CPU time that the process had used by then.
    cpu_time: Duration,
    until_review: Duration,
}

impl WorkerPool {
    /// Engines with the same settings share a pool, so that eight devices do not start eight. It has no threads yet.
    pub fn shared(settings: &Settings) -> Arc<Self> {
        static POOLS: Mutex<Vec<Weak<WorkerPool>>> = Mutex::new(Vec::new());
        let (most, topology) = (settings.workers, settings.topology);
        let mut pools = POOLS.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        let fits = |pool: &Arc<Self>| (pool.most, pool.topology) == (most, topology) && pool.generation.is_current();
        pools.iter().filter_map(Weak::upgrade).find(fits).unwrap_or_else(|| {
            let (queues, yields) = ((0..QUEUES).map(|_| WorkQueue::default()).collect(), topology.is_some());
            let state = State {
                threads: Vec::new(),
                cpus: None,
                reviewed: Instant::now(),
                cpu_time: topology::cpu_time(),
                until_review: Duration::ZERO,
            };
            let pool = Arc::new(Self {
                shared: Arc::new(Shared { queues, yields, ..Shared::default() }),
                most,
                topology,
                state: Mutex::new(state),
                cannot_start: AtomicBool::new(false),
                needs_probe: AtomicBool::new(true),
                is_probing: AtomicBool::new(false),
                generation: ForkGeneration::current(),
            });
            pool.review();
            pools.push(Arc::downgrade(&pool));
            pool
        })
    }

    /// If it is time, reads the affinity again and lets workers that found their cores contended try again.
    pub fn review(&self) {
        let Some(mut state) = self.state.try_lock().filter(|it| it.reviewed.elapsed() >= it.until_review) else {
            return;
        };
        let mut cores = self.most + 1;
        if let Some(topology) = self.topology {
            let cpus = topology::allowed_cpus();
            cores = topology.share(cpus.map_or(usize::MAX, |cpus| cpus.count() as usize));
            if let Some(cpus) = cpus.filter(|_| cpus != state.cpus) {
                // SAFETY: workers end only when the pool is dropped.
                state.threads.iter().for_each(|thread| unsafe { thread.set_affinity(&cpus) });
            }
            state.cpus = cpus;
        }
        let (now, cpu_time, throttle) = (Instant::now(), topology::cpu_time(), &self.shared.throttle);
        let own_cores = cpu_time.saturating_sub(state.cpu_time).div_duration_f32(now - state.reviewed) as usize;
        self.needs_probe.fetch_or(throttle.is_host_busy(), Relaxed);
        self.is_probing.store(false, Relaxed);
        let usage = Usage { workers: self.most.min(cores - 1), cores, own_cores };
        (state.reviewed, state.cpu_time, state.until_review) =
            (now, cpu_time, throttle.review(usage, state.until_review));
    }

    /// Whether other threads want so many of the cores that a short copy would lose by the workers.
    pub fn is_host_busy(&self) -> bool {
        if self.is_probing.load(Relaxed) && self.shared.awake.load(Relaxed) == 0 {
            self.is_probing.store(false, Relaxed);
        }
        self.needs_probe() || self.is_probing.load(Relaxed) || self.shared.throttle.is_host_busy()
    }

    pub fn needs_probe(&self) -> bool {
        self.needs_probe.load(Relaxed)
    }

    /// Wakes all the workers with nothing to do, if the host may be busy. Each finds out whether its core is contended
    /// and sleeps again, while the driver makes the copy.
    pub fn probe_if_due(&self) {
        if self.needs_probe() && self.start() && self.needs_probe.swap(false, Relaxed) {
            self.is_probing.store(self.shared.wake(usize::MAX), Relaxed);
        }
    }

    /// Starts any usable workers that are missing, and returns whether there are some.
    pub fn start(&self) -> bool {
        self.review();
        if self.shared.started.load(Relaxed) < self.usable() && !self.cannot_start.load(Relaxed) {
            let mut state = self.state.lock();
            while state.threads.len() < self.usable() {
                let Ok(thread) = thread::spawn_bare(self.shared.clone()) else {
                    self.cannot_start.store(true, Relaxed);
                    break;
                };
                // SAFETY: workers end only when the pool is dropped.
                state.cpus.inspect(|cpus| unsafe { thread.set_affinity(cpus) });
                state.threads.push(thread);
            }
            self.shared.started.store(state.threads.len(), Relaxed);
        }
        self.has_started() && self.usable() > 0
    }

    pub fn has_started(&self) -> bool {
        self.shared.started.load(Relaxed) > 0
    }

    /// Whether the system refused even one thread.
    pub fn cannot_start(&self) -> bool {
        self.cannot_start.load(Relaxed) && !self.has_started()
    }

    /// The workers that the process has cores for, whether or not those are busy.
    pub fn usable(&self) -> usize {
        self.shared.throttle.usable()
    }

    /// The workers that seem to have a core to themselves.
    pub fn free(&self) -> usize {
        self.shared.throttle.free()
    }

    /// Whether even a long copy would get no worker.
    pub fn has_no_core(&self) -> bool {
        self.free() == 0 && self.shared.throttle.fair_share() == 0
    }

    /// Whether most of the free workers would join a job at once.
    pub fn is_awake(&self) -> bool {
        2 * self.shared.awake.load(Relaxed) > self.free()
    }

    /// The queues that workers can take blocks from.
    pub(super) fn queues(&self) -> &[WorkQueue] {
        &self.shared.queues
    }

    /// Asks the workers for help with a job of so many blocks, which is on one of those queues.
    pub(super) fn request(&self, queue: usize, blocks: usize, block_bytes: usize) -> Help<'_> {
        let (shared, is_long) = (&*self.shared, blocks.saturating_mul(block_bytes) >= WORTH_CONTENDING);
        if shared.watched.load(Relaxed) <= queue {
            shared.watched.fetch_max(queue + 1, Relaxed);
        }
        if is_long {
            shared.long_jobs.fetch_add(1, Relaxed);
            // It tests the cores as well as a probe would.
            [&self.needs_probe, &self.is_probing].iter().for_each(|flag| flag.store(false, Relaxed));
        }
        Help { pool: self, blocks, is_long }
    }

    /// As [`for_each`](Self::for_each), on every usable worker however busy the host is. That is fair only to save more CPU
    /// time than it takes.
    pub fn for_each_urgently(&self, blocks: usize, each: Each<'_>) {
        self.shared.urgent_jobs.fetch_add(1, Relaxed);
        self.for_each(blocks, each);
        self.shared.urgent_jobs.fetch_sub(1, Relaxed);
    }

    /// Runs `each` for every block below `blocks`, on the workers and this thread. A block is about a MiB of work.
    pub fn for_each(&self, blocks: usize, each: Each<'_>) {
        work_queue::post(self.queues(), blocks, each, |producer, queue| {
            let help = queue.map(|queue| self.request(queue, blocks, MIB));
            producer.open(blocks);
            loop {
                help.as_ref().inspect(|help| help.notify());
                if !producer.step() {
                    break;
                }
            }
        });
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        if self.generation.is_current() {
            self.shared.close();
        }
    }
}

/// One job's request for workers.
pub(super) struct Help<'a> {
    pool: &'a WorkerPool,
    blocks: usize,
    is_long: bool,
}

impl Help<'_> {
    /// Wakes the workers in one system call. If each woke the next, the last would start 100 µs later.
    pub fn notify(&self) {
        if self.is_long {
            // The cores may come free before it ends.
            self.pool.review();
        }
        self.pool.shared.wake(self.blocks.saturating_sub(1));
    }

    /// Changes how many of the workers a long job does without.
    pub fn spare(&self, change: impl FnOnce(usize) -> usize) {
        if self.is_long {
            let spare = &self.pool.shared.spare;
            spare.store(change(spare.load(Relaxed)).min(self.pool.free()), Relaxed);
        }
    }
}

impl Drop for Help<'_> {
    fn drop(&mut self) {
        self.spare(|_| 0);
        if self.is_long {
            self.pool.shared.long_jobs.fetch_sub(1, Relaxed);
        }
    }
}
