//! The engine: it plans copies under present conditions, and runs them on streams that anyone may own.

mod activity;
mod batch;
mod burst;
mod direct;
mod fill;
mod kernels;
mod payoff;
mod pinning;
mod relay;
mod routing;
mod teardown;
mod waiting;

pub use activity::{Activity, Operation, StreamId, Submission};
pub use batch::Batch;
pub use payoff::PageableCopy;
pub use teardown::{DelayedCall, Paused, is_exiting};

use crate::{
    Conditions, Error, ErrorKind, Fallback, Settings,
    events::Events,
    host::fork::ForkGeneration,
    memory::DeviceBlock,
    observer::{Observed, Observer, Site},
    staging::{Direction, LinkQueue, Pipeline, Ring, Slot, WorkerPool},
    units::MIB,
};
use burst::Burst;
use cuferry_hal::{Backend, Properties, RawStream};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock, atomic::AtomicUsize};

/// NVIDIA's asynchronous upload takes this much pageable memory without waiting for its stream.
const TAKEN_WITHOUT_WAITING: usize = 2 * MIB;

/// How long a call may keep its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// It may wait for the stream, and reads its source only after earlier work there, whatever the route.
    Allowed,
    /// As `Allowed`, and the stream is known to be idle. Asking it would take 2 µs.
    Idle,
    /// No longer than NVIDIA's asynchronous call would.
    AsDriver,
}

/// The circumstances of one operation.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// The stream that it is ordered in. It must not be capturing a graph.
    pub stream: RawStream,
    /// How long it may keep its caller.
    pub blocking: Blocking,
    /// Where the user asked for it.
    pub site: Site,
}

impl Call {
    fn may_wait(self) -> bool {
        self.blocking != Blocking::AsDriver
    }

    /// A copy that stops halfway waits for its stream, which is safe only if nothing was ahead of it there.
    fn may_stop(self) -> bool {
        self.blocking == Blocking::Idle
    }
}

/// Moves bytes for one context. Creating it starts no thread and pins nothing.
pub struct Engine {
    backend: Arc<dyn Backend>,
    settings: Settings,
    /// What is possible at best. Whether it is possible now costs driver calls, so that is asked only when it matters.
    at_best: Conditions,
    ring: Ring,
    /// For uploads, and for downloads.
    link_queues: [LinkQueue; 2],
    worker_pool: Arc<WorkerPool>,
    /// The bytes that the workers could have moved before they were started.
    unstaged: AtomicUsize,
    burst: Burst,
    events: Arc<Events>,
    activity: Activity,
    copy_kernels_loaded: OnceLock<bool>,
    /// The narrow rows that copies have had while the kernels were not loaded.
    narrow_rows: AtomicUsize,
    /// Scratch memory of relayed copies that could not be freed without waiting for a kernel.
    spare_scratch: Mutex<Vec<DeviceBlock>>,
    observer: OnceLock<Arc<dyn Observer>>,
    generation: ForkGeneration,
}

impl Engine {
    /// An engine for a context. Drop it before the context is destroyed or reset.
    pub fn new(backend: Arc<dyn Backend>, settings: Settings) -> Arc<Self> {
        let properties = backend.properties();
        let events = Arc::new(Events::new(backend.clone()));
        Arc::new(Self {
            at_best: Conditions {
                ring: settings.fallback(properties).is_none(),
                max_pitch: properties.max_pitch,
                forced: settings.forced,
                ..Conditions::BEST
            },
            ring: Ring::new(backend.clone(), settings.workers + 1),
            link_queues: Default::default(),
            activity: Activity::new(events.clone()),
            worker_pool: WorkerPool::shared(&settings),
            unstaged: AtomicUsize::new(0),
            burst: Burst::default(),
            copy_kernels_loaded: OnceLock::new(),
            narrow_rows: AtomicUsize::new(0),
            spare_scratch: Mutex::default(),
            observer: OnceLock::new(),
            generation: ForkGeneration::current(),
            events,
            backend,
            settings,
        })
    }

    /// The back end, for everything that is not a copy.
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    /// What the device is and can do.
    pub fn properties(&self) -> &Properties {
        self.backend.properties()
    }

    /// What the engine was given.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The workers that the process has cores for at present.
    pub fn workers(&self) -> usize {
        if self.generation.is_current() {
            self.worker_pool.review();
        }
        self.worker_pool.usable()
    }

    /// The record of calls and kernels in flight, which front ends must keep informed.
    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    /// Why pageable copies go through the driver at present, if they do.
    pub fn fallback(&self) -> Option<Fallback> {
        if !self.generation.is_current() {
            return Some(Fallback::Forked);
        }
        (self.settings.fallback(self.properties()))
            .or_else(|| (self.workers() == 0).then_some(Fallback::NoWorkers))
            .or(self.worker_pool.cannot_start().then_some(Fallback::NoThreads))
            .or_else(|| self.ring.cannot_pin().then_some(Fallback::NoPinnedMemory))
    }

    /// Leaves copies to the driver, and waits for those in progress to go there. Hold the result while the context is
    /// reset or destroyed.
    pub fn pause(&self) -> Paused<'_> {
        self.activity.admission.pause()
    }

    /// Attaches the one observer. Returns false if there is one already.
    pub fn observe(&self, observer: Arc<dyn Observer>) -> bool {
        self.observer.set(observer).is_ok()
    }

    /// Tells the observer, if there is one, of an event.
    #[inline]
    pub fn tell<'a>(&self, site: Site, event: impl FnOnce() -> Observed<'a>) {
        if let Some(observer) = self.observer.get() {
            observer.observe(&event(), site);
        }
    }

    /// Reports a failure to the observer. If the device is lost, the error says so and names the suspects.
    #[cold]
    pub fn failed(&self, mut error: Error, site: Site) -> Error {
        if error.kind() == ErrorKind::DeviceLost {
            let message = format!("{} is lost: {error}{}", self.properties().label, self.activity.suspects());
            error = error.reworded(message);
        }
        self.tell(site, || Observed::Failed(&error));
        error
    }

    pub(crate) fn events(&self) -> &Arc<Events> {
        &self.events
    }

    /// The workers, started if need be; none where staging falls back to the driver.
    pub(crate) fn worker_pool(&self) -> Option<&WorkerPool> {
        (self.generation.is_current() && self.worker_pool.start()).then_some(&self.worker_pool)
    }

    /// A pinned slot, unless staging falls back to the driver or the ring has none to give.
    fn first_slot(&self, direction: Direction, behind_pending_work: bool) -> Option<Slot> {
        let available =
            self.at_best.ring && self.worker_pool().is_some() && (!behind_pending_work || self.ring.can_park());
        available.then(|| self.ring.take(direction)).flatten()
    }

    fn pipeline<'a>(&'a self, stream: RawStream, must_stop: &'a dyn Fn() -> bool) -> Pipeline<'a> {
        Pipeline {
            backend: &*self.backend,
            ring: &self.ring,
            worker_pool: self.worker_pool(),
            events: &self.events,
            stream,
            must_stop,
        }
    }
}
