//! The checker proper: a state machine from calls to findings.
//!
//! It never queries the device's progress, so no finding depends on timing. Where it cannot know, it assumes that the
//! program is right, and each of its tables drops entries past a size limit. Both can hide a mistake, but neither can
//! cause a false report. All that it needs from the process comes through [`Host`].
//!
//! - `order` is happens-before, `pending` the accesses in flight, and `memory` what lies at each address.
//! - `arguments` and `shapes` judge one call by itself; `copies`, `lifetimes` and `kernels` judge it against others.
//! - `seen_kernels` takes the accesses of kernels that were built with checks.
//! - `operations` takes those of PyTorch's operations, and `kernel_pointers` guesses at those of other kernels.
//! - `captures` follows the graphs of a front end that does not describe them.
//! - `graphs` remembers the nodes of graphs, and `replay` judges them at each launch.
//! - `uploads`, `downloads` and `faults` judge what the host does between calls.
#![forbid(unsafe_code)]

mod arguments;
mod captures;
mod copies;
mod downloads;
mod faults;
mod graphs;
mod kernel_pointers;
mod kernels;
mod lifetimes;
mod memory;
mod operands;
mod operations;
mod order;
mod pending;
mod races;
mod ranges;
mod replay;
mod seen_kernels;
mod shapes;
mod snapshot;
mod stale;
mod strided;
mod tensor;
#[cfg(test)]
mod tests;
mod unjudged;
mod unwritten;
mod uploads;

pub use captures::Capture;
pub use copies::{Bytes, Move};
pub use downloads::HOST_FUNCTION;
pub use faults::Verdict;
pub use kernels::{Arguments, Launch};
pub use memory::{Allocation, Freed, kind_name};
pub use order::{Clock, Queue, StreamId};
pub use pending::Mode;
pub use ranges::Scattered;
pub use stale::LastError;
pub use tensor::Tensor;

use crate::{
    FrontEnd, Unjudged,
    finding::{CallSite, Finding, Site},
};
use cuferry_core::{
    calls::{Api, Awaited, CopySide, GraphCall, StreamHandle},
    hal::{Code, PointerInfo},
};
use memory::{Memory, Target, Variable};
use order::{Order, Unseen};
use pending::{Access, Pending, Work};
use ranges::RangeMap;
use smallvec::SmallVec;
use std::{collections::BTreeMap, ops::Range, sync::Arc};

/// The process that the machine watches.
pub trait Host: Send {
    fn page_bytes(&self) -> usize;

    /// The contents of memory that a copy was given, unless it has been unmapped.
    fn bytes(&self, span: Range<usize>) -> Option<&[u8]>;

    /// Runs each job once, side by side if it can.
    fn run_all(&self, jobs: &mut [&mut (dyn FnMut() + Send)]);

    /// Whether the host can read an address, which may be anything.
    fn is_readable(&self, address: usize) -> bool;

    /// Routes segmentation faults to [`Machine::fault`], and returns whether that worked.
    fn catch_faults(&self) -> bool;

    /// Makes whole pages fault, and returns whether they will.
    fn forbid(&self, pages: Range<usize>) -> bool;

    fn allow(&self, pages: Range<usize>);

    /// Routes this thread's accesses to an aligned word to [`Machine::hit_watchpoint`], until the result is dropped.
    fn watch(&mut self, word: Range<usize>, only_writes: bool) -> Option<Box<dyn Send>>;

    fn watched_address(&self, watchpoint: i32) -> Option<usize>;

    /// Whether a call came through one of NVIDIA's libraries, such as cuBLAS.
    fn is_in_library(&self, site: &Site) -> bool;

    /// Says that ranges which [`Machine::host_access`] called harmless may no longer be.
    fn reconsider_accesses(&self) {}

    /// False if some library in the process reaches the device without passing this machine.
    fn sees_everything(&self) -> bool;
}

/// What the driver says about the addresses in a call. It is asked first, so that no lock is held meanwhile.
#[derive(Default)]
pub struct Answers(SmallVec<[(usize, PointerInfo); 4]>);

impl Answers {
    /// Also returns whether any address was unknown to the driver.
    pub fn about(api: &Api<'_>, ask: impl Fn(usize) -> Option<PointerInfo>) -> (Self, bool) {
        let mut addresses = SmallVec::<[usize; 8]>::new();
        let mut add = |sides: [CopySide; 2]| {
            addresses.extend(sides.into_iter().filter_map(|side| match side {
                CopySide::Rows(rows) => Some(rows.address),
                CopySide::Array { .. } => None,
            }));
        };
        match *api {
            Api::Copy { copy, .. } => add([copy.target, copy.source]),
            Api::Batch { members, .. } => members.iter().for_each(|it| add([it.copy.target, it.copy.source])),
            Api::Fill { target, .. } => addresses.push(target.address),
            Api::Launch { arguments, .. } => {
                addresses.extend(
                    kernels::words(arguments).map(|(_, word)| word).filter(|&it| kernels::is_likely_address(it)),
                );
            }
            _ => {}
        }
        addresses.sort_unstable();
        addresses.dedup();
        let known: SmallVec<_> = addresses.iter().filter_map(|&address| Some((address, ask(address)?))).collect();
        let has_unknown = known.len() < addresses.len();
        (Self(known), has_unknown)
    }

    fn get(&self, address: usize) -> Option<PointerInfo> {
        Some(self.0[self.0.binary_search_by_key(&address, |answer| answer.0).ok()?].1)
    }
}

/// The circumstances of a call.
#[derive(Default)]
pub struct Caller {
    pub call: CallSite,
    pub context: usize,
    pub thread: u64,
    pub answers: Answers,
    pub kernels_reach_pageable: bool,
    /// Set only for launches.
    pub is_on_cpu_device: bool,
    /// Whether kernels tell what they do, so that their arguments need no guesses.
    pub are_kernels_observed: bool,
}

/// What [`Machine::before`] hands to [`Machine::after`]. Other threads' calls may come between the two.
#[derive(Default)]
pub struct Ticket {
    number: u64,
    /// The work that is over if the call succeeds: what was queued when it began, and no more.
    awaited: Clock,
    moves: SmallVec<[Move; 1]>,
    opened: Vec<Range<usize>>,
    crosses_contexts: bool,
    freeing: Option<Arc<Allocation>>,
    freed_before: Option<Arc<Freed>>,
    arguments: Arguments,
    /// Whether the call launches a graph that has yet to be judged, node by node.
    pub is_paced: bool,
}

pub struct Machine {
    host: Box<dyn Host>,
    /// False for Rust, whose borrows protect buffers in flight and whose new memory is zeroed, so neither is checked.
    pub is_c_program: bool,
    /// Whether each launch returns only when its kernel is over.
    pub launches_block: bool,
    /// What has been found since the owner last took them.
    pub findings: Vec<Finding>,
    /// What could not be judged, each once, in the order seen.
    pub unjudged: Vec<Unjudged>,
    order: Order,
    pending: Pending,
    memory: Memory,
    kernels: kernels::Kernels,
    graphs: graphs::Graphs,
    captures: captures::Captures,
    operations: operations::Operations,
    kernel_pointers: kernel_pointers::KernelPointers,
    seen: seen_kernels::SeenKernels,
    guards: RangeMap<downloads::Guard>,
    lifts: u64,
    /// The watchpoints on downloads that no guard covers whole.
    watchpoints: BTreeMap<pending::Handle, Vec<Box<dyn Send>>>,
    watched_sources: uploads::WatchedSources,
    tickets: u64,
    /// Findings about calls in progress, by ticket. Each is reported unless its call is refused.
    foreseen: BTreeMap<u64, Finding>,
    /// When the host last waited for a stream, for which, and where.
    last_stream_wait: Option<(u64, Queue, CallSite)>,
}

impl Machine {
    pub fn new(host: Box<dyn Host>) -> Self {
        let (findings, order, pending, memory, kernels, guards, foreseen) = Default::default();
        Self {
            host,
            is_c_program: true,
            launches_block: false,
            findings,
            unjudged: Vec::new(),
            order,
            pending,
            memory,
            kernels,
            seen: Default::default(),
            guards,
            graphs: graphs::Graphs::default(),
            captures: Default::default(),
            operations: Default::default(),
            kernel_pointers: Default::default(),
            lifts: 0,
            watchpoints: BTreeMap::new(),
            watched_sources: Default::default(),
            tickets: 0,
            foreseen,
            last_stream_wait: None,
        }
    }

    /// Takes note of a call that is about to run.
    pub fn before(&mut self, api: &Api<'_>, caller: &Caller) -> Ticket {
        self.tickets += 1;
        self.operations.caller = caller.thread;
        let mut ticket = Ticket { number: self.tickets, ..Ticket::default() };
        let queue = |stream| self.order.queue(stream, caller.context, caller.thread);
        match *api {
            Api::Copy { .. } | Api::Batch { .. } | Api::Fill { .. } => self.before_moves(api, caller, &mut ticket),
            Api::Launch { kernel, grid, block, arguments, stream } => {
                self.before_launch(
                    &Launch { kernel, grid, block, arguments, queue: queue(stream) },
                    caller,
                    &mut ticket,
                );
            }
            // Opaque work may wait for anything and signal the host, so all earlier work counts as finished.
            Api::Opaque(_) => self.finish(&self.order.everything(None), &caller.call),
            Api::Graph(GraphCall::Launch { executable, stream }) => {
                self.before_replay(executable, stream, caller, &mut ticket)
            }
            Api::Wait(awaited) => {
                ticket.awaited = match awaited {
                    Awaited::Stream(stream) => self.order.ahead_of(&queue(stream)),
                    Awaited::Event(event) => self.order.event(event),
                    Awaited::Context => self.order.everything(Some(caller.context)),
                };
                if self.order.may_hold(&ticket.awaited, Unseen::Opaque) {
                    ticket.awaited = self.order.everything(None);
                }
            }
            Api::Free { address, stream } => self.before_free(address, stream, caller, &mut ticket),
            // Handled before the call, since another thread may be given the same handle as soon as it is destroyed.
            Api::FreeArray(handle) => {
                if let Some(array) = self.memory.forget_array(handle) {
                    self.finish(&self.order.everything(Some(array.context)), &caller.call);
                    self.release(&array);
                }
            }
            Api::DestroyStream(stream) => self.order.destroy(stream),
            Api::DestroyEvent(event) => self.order.destroy_event(event),
            Api::Reset(context) => self.reset(context, &caller.call),
            _ => {}
        }
        ticket
    }

    /// Takes note of a call that has returned `code`.
    pub fn after(&mut self, api: &Api<'_>, caller: &Caller, ticket: &Ticket, code: Code) {
        self.operations.caller = caller.thread;
        self.note_opaque(api, caller, code);
        let Caller { call, context, thread, .. } = caller;
        let queue = |stream| self.order.queue(stream, *context, *thread);
        match *api {
            Api::Copy { .. } | Api::Batch { .. } | Api::Fill { .. } => self.after_moves(api, caller, ticket, code),
            Api::Launch { kernel, grid, block, arguments, stream } => {
                let launch = Launch { kernel, grid, block, arguments, queue: queue(stream) };
                self.after_launch(launch, call, ticket.arguments, code);
            }
            Api::Free { address, stream } => self.after_free(address, stream, caller, ticket, code),
            Api::Graph(GraphCall::Launch { stream, .. }) => self.after_replay(stream, caller, ticket, code),
            // After a sticky error no queued work runs, so the host may touch any buffer.
            Api::Wait(_) if code.is_sticky() => self.finish(&self.order.everything(None), call),
            _ if code.0 != 0 => {}
            Api::Allocate { address, bytes, kind, made } => {
                let (context, call) = (*context, call.clone());
                self.allocate(Allocation { address, bytes, kind, made, context, call, array: None }, *thread);
            }
            Api::Share(address) => {
                self.share(address);
                self.memory.live.get_mut(address).into_iter().for_each(|live| live.unwritten = Default::default());
            }
            Api::CreateArray { handle, shape } => self.create_array(handle, shape, caller),
            Api::Variable { name, host, bytes } => {
                let range = host..host.saturating_add(bytes);
                self.memory.variables.take_meeting(range.clone());
                self.memory.variables.insert(range, Arc::new(Variable { name: name.into(), bytes }));
                self.host.reconsider_accesses();
            }
            Api::Opaque(stream) => {
                let queue = queue(stream);
                let work = self.push(queue.clone(), call, &mut self.order.ahead_of(&queue));
                self.order.mark(work.point, Unseen::Opaque);
                self.suspect(work, "a graph or stream operation", Arguments::Nothing);
            }
            Api::Graph(graph_call) => self.note_graph(graph_call, call),
            Api::CreateStream { stream, blocking } => self.order.create(stream, *context, blocking, call),
            Api::Record { event, stream } => self.record(event, queue(stream)),
            Api::WaitEvent { stream, event } => {
                self.wait_in_stream(queue(stream), event);
                self.operations.note_stream_wait();
            }
            Api::Wait(awaited) => {
                if let Awaited::Stream(stream) = awaited {
                    self.last_stream_wait = Some((self.order.now(), queue(stream), call.clone()));
                }
                self.wait(&ticket.awaited, call);
            }
            _ => {}
        }
        if code.is_sticky() {
            self.lose_device(code, call);
        }
    }

    /// Takes note of a call that went into a graph, and so ran nothing.
    pub fn captured(&mut self, api: &Api<'_>, call: &CallSite) {
        match *api {
            Api::Record { event, .. } => self.order.set_event(event, None),
            Api::Launch { kernel, arguments, stream, .. } => self.capture_launch(stream, kernel, arguments, call),
            _ => {}
        }
    }

    pub fn record(&mut self, event: usize, queue: Queue) {
        let mut clock = self.order.ahead_of(&queue);
        self.push(queue, &CallSite::default(), &mut clock);
        self.order.set_event(event, Some(clock));
    }

    pub fn wait_in_stream(&mut self, queue: Queue, event: usize) {
        let mut clock = self.order.ahead_of(&queue);
        clock.join(&self.order.event(event));
        self.push(queue, &CallSite::default(), &mut clock);
    }

    /// Queues a host function, and returns the work that is over when it starts, and when it ends.
    pub fn queue_host_function(&mut self, stream: StreamHandle, caller: &Caller) -> [Clock; 2] {
        let queue = self.order.queue(stream, caller.context, caller.thread);
        let ahead = self.order.ahead_of(&queue);
        let mut clock = ahead.clone();
        let work = self.push(queue, &caller.call, &mut clock);
        self.order.mark(work.point, Unseen::HostFunction);
        [ahead, clock]
    }

    /// Whether a wait could reveal a change to the source of an upload.
    pub fn has_snapshots(&self) -> bool {
        self.pending.has_snapshots()
    }

    pub fn order(&self) -> &Order {
        &self.order
    }

    /// What the driver would say about an address in a live allocation, except that the device is always 0.
    pub fn pointer(&self, address: usize) -> Option<PointerInfo> {
        let it = self.memory.allocation(address)?;
        Some(PointerInfo::plain(it.kind, it.address, it.bytes, 0, address))
    }

    pub fn allocation(&self, address: usize) -> Option<Arc<Allocation>> {
        self.memory.allocation(address).cloned()
    }

    /// Notes that the host has seen this work finish, during `call`.
    pub fn wait(&mut self, clock: &Clock, call: &CallSite) {
        self.finish(clock, call);
        self.acquit();
    }

    /// As [`wait`](Self::wait), for work that is only assumed to be finished: its kernels may still be blamed.
    pub fn finish(&mut self, clock: &Clock, call: &CallSite) {
        self.settle(clock, Some(call));
    }

    fn settle(&mut self, clock: &Clock, call: Option<&CallSite>) {
        self.order.finish(clock);
        for &point in clock.points() {
            while let Some(access) = self.pending.pop_until(point) {
                self.retire(access, call);
            }
            self.operations.finish(point);
        }
    }

    /// Stops watching the host's use of an access's bytes.
    fn retire(&mut self, access: Access, call: Option<&CallSite>) {
        self.compare(&access, call);
        self.watchpoints.remove(&access.handle());
        self.watched_sources.pending.remove(&access.handle());
        if access.mode == Mode::Write && !self.guards.is_empty() {
            self.lift(access.footprint.span(), |parts| parts.contains(&access.handle()));
        }
    }

    fn push(&mut self, queue: Queue, call: &CallSite, clock: &mut Clock) -> Work {
        let follows_host_function = self.order.may_hold(clock, Unseen::HostFunction);
        let point = self.order.push(&queue, clock);
        if let Some(oldest) = self.order.surplus() {
            self.finish(&oldest, call);
        }
        Work { point, queue, call: call.clone(), follows_host_function }
    }

    fn report_missing_wait(&mut self, finding: Finding) {
        const UNSEEN: &str =
            "a library in this process uses the GPU without the checker seeing it, and may have waited";
        self.findings.push(if self.host.sees_everything() { finding } else { finding.unsure(UNSEEN) });
    }

    /// Starts afresh in a forked child, which has none of its parent's work or memory to answer for.
    pub fn forked(&mut self) {
        self.lift(0..usize::MAX, |_| true);
        self.watchpoints.clear();
        self.watched_sources.pending.clear();
        let variables = std::mem::take(&mut self.memory.variables);
        // Leaked, since dropping these tables would make the child copy every copy-on-write page of them.
        std::mem::forget((std::mem::take(&mut self.pending), std::mem::take(&mut self.memory)));
        (self.order, self.kernels, self.seen, self.foreseen, self.last_stream_wait) = Default::default();
        std::mem::forget((std::mem::take(&mut self.operations), std::mem::take(&mut self.kernel_pointers)));
        self.memory.variables = variables;
    }
}

/// Why a copy or fill was refused, from its arguments and the front end's answers alone.
pub fn explain(api: &Api<'_>, front_end: &dyn FrontEnd) -> Option<Finding> {
    struct Asking<'a>(&'a dyn FrontEnd);

    impl operands::Lookup for Asking<'_> {
        fn address(&self, address: usize) -> Target {
            match self.0.pointer(address) {
                Some(info) => Target::Known(info, None),
                None if self.0.is_array(address) => Target::Handle(None),
                None => Target::Pageable,
            }
        }

        fn array(&self, _: usize) -> Option<Arc<Allocation>> {
            None
        }
    }
    copies::operations(api, &CallSite::default(), &Asking(front_end))
        .iter()
        .find_map(|(operation, _)| operation.refusal())
}
