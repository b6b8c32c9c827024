//! Happens-before among streams, events and the host, by vector clocks.
//!
//! Only work that the host has not waited for is kept: a stream has a timeline while it has such work, and clocks list
//! only those streams. So the cost depends on the work in flight, not on the length of the run.

use crate::finding::{CallSite, Mention};
use cuferry_core::calls::StreamHandle;
use smallvec::SmallVec;
use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

/// With more busy streams than this, the one that was used longest ago counts as finished.
const MOST_TIMELINES: usize = 256;

/// Identifies a stream permanently. A handle cannot, since the driver reuses handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamId {
    Legacy {
        context: usize,
    },
    PerThread {
        context: usize,
        thread: u64,
    },
    Created {
        number: u64,
    },
    /// A chain of nodes in an executable graph.
    Branch {
        graph: u64,
        number: usize,
    },
    /// A handle whose creation was not seen.
    Adopted {
        handle: usize,
    },
}

/// A stream.
#[derive(Clone, Debug)]
pub struct Queue {
    pub id: StreamId,
    pub context: usize,
    /// Whether it synchronises with the legacy default stream.
    pub blocking: bool,
    pub created: Option<CallSite>,
}

impl Queue {
    pub fn is_legacy(&self) -> bool {
        matches!(self.id, StreamId::Legacy { .. })
    }

    pub fn origin(&self) -> Option<Mention> {
        Some((self.created.clone()?, format!("created {self}")))
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id {
            StreamId::Legacy { .. } => f.write_str("the default stream"),
            StreamId::PerThread { thread, .. } => write!(f, "the default stream of thread {thread}"),
            StreamId::Created { number } => write!(f, "stream {number}"),
            StreamId::Branch { graph, number } => write!(f, "branch {number} of graph {graph}"),
            StreamId::Adopted { handle } => write!(f, "stream {handle:#x}"),
        }
    }
}

/// One piece of work. Ticks count all work in the order seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub stream: StreamId,
    pub tick: u64,
}

/// A vector clock: a set of work, as the latest point in each stream. It includes all that this work depends on.
#[derive(Clone, Debug, Default)]
pub struct Clock(SmallVec<[Point; 2]>);

impl Clock {
    pub fn tick(&self, stream: StreamId) -> u64 {
        self.0.binary_search_by_key(&stream, |point| point.stream).map_or(0, |at| self.0[at].tick)
    }

    pub fn points(&self) -> &[Point] {
        &self.0
    }

    fn add(&mut self, point: Point) {
        match self.0.binary_search_by_key(&point.stream, |point| point.stream) {
            Ok(at) => self.0[at].tick = self.0[at].tick.max(point.tick),
            Err(at) => self.0.insert(at, point),
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|&point| self.add(point));
    }
}

/// Work whose effects cannot be seen.
#[derive(Clone, Copy)]
pub enum Unseen {
    Kernel,
    /// A kernel whose arguments are not known either.
    BlindKernel,
    HostFunction,
    Opaque,
}

struct Timeline {
    context: usize,
    blocking: bool,
    /// The latest work here, and all that it comes after.
    clock: Clock,
    last: u64,
    /// The host has waited for the work up to this tick.
    done: u64,
    /// The latest tick of each kind of [`Unseen`] work.
    unseen: [u64; 4],
}

#[derive(Default)]
pub struct Order {
    ticks: u64,
    created: u64,
    streams: HashMap<usize, Queue>,
    timelines: BTreeMap<StreamId, Timeline>,
    /// `None` for an event that a graph records, at a time that is not seen.
    events: HashMap<usize, Option<Clock>>,
}

impl Order {
    pub fn create(&mut self, StreamHandle(handle): StreamHandle, context: usize, blocking: bool, call: &CallSite) {
        self.created += 1;
        let id = StreamId::Created { number: self.created };
        self.streams.insert(handle, Queue { id, context, blocking, created: Some(call.clone()) });
    }

    /// Forgets the handle. The stream's work goes on.
    pub fn destroy(&mut self, StreamHandle(handle): StreamHandle) {
        self.streams.remove(&handle);
    }

    pub fn forget_context(&mut self, context: usize) {
        self.streams.retain(|_, queue| queue.context != context);
    }

    /// The stream that a handle means to this thread. An unknown one counts as blocking, to avoid false races.
    pub fn queue(&self, StreamHandle(handle): StreamHandle, context: usize, thread: u64) -> Queue {
        let id = match (handle, self.streams.get(&handle)) {
            (0 | 1, _) => StreamId::Legacy { context },
            (2, _) => StreamId::PerThread { context, thread },
            (_, Some(queue)) => return queue.clone(),
            (_, None) => StreamId::Adopted { handle },
        };
        Queue { id, context, blocking: true, created: None }
    }

    /// The work that new work in this stream would come after.
    pub fn ahead_of(&self, queue: &Queue) -> Clock {
        let mut clock = self.latest(queue.id);
        if queue.is_legacy() {
            self.gather(&mut clock, |timeline| timeline.blocking && timeline.context == queue.context);
        } else if queue.blocking {
            clock.join(&self.latest(StreamId::Legacy { context: queue.context }));
        }
        clock
    }

    /// The work in one stream, and all that it comes after.
    pub fn latest(&self, stream: StreamId) -> Clock {
        self.timelines.get(&stream).map(|timeline| timeline.clock.clone()).unwrap_or_default()
    }

    /// All work in a context, or else in all of them.
    pub fn everything(&self, context: Option<usize>) -> Clock {
        let mut clock = Clock::default();
        self.gather(&mut clock, |timeline| context.is_none_or(|context| timeline.context == context));
        clock
    }

    fn gather(&self, clock: &mut Clock, wanted: impl Fn(&Timeline) -> bool) {
        for (&stream, timeline) in &self.timelines {
            if wanted(timeline) && clock.tick(stream) < timeline.last {
                clock.join(&timeline.clock);
            }
        }
    }

    /// Queues work after `clock`, and adds it to `clock`, which must include what is [ahead of](Self::ahead_of) it.
    pub fn push(&mut self, queue: &Queue, clock: &mut Clock) -> Point {
        self.ticks += 1;
        let point = Point { stream: queue.id, tick: self.ticks };
        clock.0.retain(|point| !self.is_done(*point));
        clock.add(point);
        let (&Queue { context, blocking, .. }, done) = (queue, point.tick - 1);
        let new = || Timeline { context, blocking, clock: Clock::default(), last: 0, done, unseen: [0; 4] };
        let timeline = self.timelines.entry(queue.id).or_insert_with(new);
        (timeline.clock, timeline.last) = (clock.clone(), point.tick);
        point
    }

    /// The tick of the latest work.
    pub fn now(&self) -> u64 {
        self.ticks
    }

    pub fn mark(&mut self, point: Point, work: Unseen) {
        if let Some(timeline) = self.timelines.get_mut(&point.stream) {
            timeline.unseen[work as usize] = point.tick;
        }
    }

    /// Whether `clock` may include unfinished work of this kind.
    pub fn may_hold(&self, clock: &Clock, work: Unseen) -> bool {
        let mut timelines = clock.0.iter().filter_map(|point| self.timelines.get(&point.stream));
        timelines.any(|timeline| timeline.unseen[work as usize] > timeline.done)
    }

    pub fn set_event(&mut self, event: usize, clock: Option<Clock>) {
        self.events.insert(event, clock);
    }

    pub fn destroy_event(&mut self, event: usize) {
        self.events.remove(&event);
    }

    /// The work that an event stands for: none if it was never recorded, and all if a graph records it.
    pub fn event(&self, event: usize) -> Clock {
        self.events
            .get(&event)
            .map_or_else(Clock::default, |clock| clock.clone().unwrap_or_else(|| self.everything(None)))
    }

    /// Notes that the host has seen this work finish.
    pub fn finish(&mut self, clock: &Clock) {
        for point in &clock.0 {
            let Some(timeline) = self.timelines.get_mut(&point.stream) else { continue };
            timeline.done = timeline.done.max(point.tick);
            if timeline.done >= timeline.last {
                self.timelines.remove(&point.stream);
            }
        }
    }

    /// If there are too many timelines, the least recently used one's work, which the caller treats as finished.
    pub fn surplus(&self) -> Option<Clock> {
        let timelines = (self.timelines.len() > MOST_TIMELINES).then(|| self.timelines.values())?;
        timelines.min_by_key(|timeline| timeline.last).map(|timeline| timeline.clock.clone())
    }

    pub fn is_idle(&self) -> bool {
        self.timelines.is_empty()
    }

    pub fn is_done(&self, point: Point) -> bool {
        self.timelines.get(&point.stream).is_none_or(|timeline| point.tick <= timeline.done)
    }

    /// Whether `point` is sure to have finished before work that comes after `clock` starts.
    pub fn precedes(&self, point: Point, clock: &Clock) -> bool {
        point.tick <= clock.tick(point.stream) || self.is_done(point)
    }

    /// Whether no unfinished work can run beside work that comes after `clock`.
    pub fn all_precedes(&self, clock: &Clock) -> bool {
        self.timelines.iter().all(|(&stream, timeline)| timeline.last <= clock.tick(stream))
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.streams.len()
            + self.events.len()
            + self.timelines.values().map(|timeline| timeline.clock.0.len()).sum::<usize>()
    }
}
