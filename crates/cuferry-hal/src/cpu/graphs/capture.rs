//! Recording streams' work in a graph, and every way of breaking that.

use super::State;
use crate::{
    Code, LaunchAttribute, RawEvent, RawStream,
    cpu::{Outcome, Refusal, device::Device, new_handle, scheduler::Resolved},
    graphs::{CaptureInfo, EdgeData, Link, Node, RawGraph, RawNode},
};
use parking_lot::MutexGuard;
use std::{
    cell::Cell,
    collections::HashMap,
    sync::atomic::Ordering::Relaxed,
    thread::{self, ThreadId},
};

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

thread_local! {
    /// Which captures forbid this thread's unsafe calls.
    pub static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

pub struct Capture {
    id: u64,
    graph: RawGraph,
    /// Whether the graph goes if the capture fails.
    owns_graph: bool,
    mode: u32,
    thread: ThreadId,
    /// What invalidated it.
    broken_by: Option<Box<str>>,
    /// The first is the stream in which it began.
    members: Vec<Member>,
    /// The nodes that each event recorded in it stands for.
    events: HashMap<RawEvent, Vec<Link>>,
}

struct Member {
    stream: Resolved,
    /// The nodes that the stream's next one will follow.
    last: Frontier,
}

/// Nodes and the data of their edges, in the two lists that a program is shown.
#[derive(Default)]
struct Frontier {
    nodes: Vec<RawNode>,
    data: Vec<EdgeData>,
}

impl Frontier {
    fn of(links: &[Link]) -> Self {
        let mut made = Self::default();
        made.add(links);
        made
    }

    fn add(&mut self, links: &[Link]) {
        for &(node, data) in links {
            if !self.nodes.contains(&node) {
                self.nodes.push(node);
                self.data.push(data);
            }
        }
    }

    fn links(&self) -> Vec<Link> {
        self.nodes.iter().copied().zip(self.data.iter().copied()).collect()
    }
}

/// What a call that no graph can hold is about.
#[derive(Clone, Copy)]
pub enum Unrecordable {
    /// A use of a stream that needs no node.
    Use(RawStream),
    /// Work for a stream, or a question about it.
    Work(RawStream),
    /// A query of a stream, or a wait for it.
    Stream(RawStream),
    /// A query of an event, or a wait for it.
    Event(RawEvent),
    Device,
    /// Any other call that only a relaxed capture allows.
    Unsafe,
}

impl Capture {
    pub fn uses(&self, device: usize) -> bool {
        self.members.iter().any(|member| member.stream.device == device)
    }

    fn member(&self, stream: Resolved) -> Option<usize> {
        self.members.iter().position(|member| member.stream.id == stream.id)
    }

    /// Whether the stream is a legacy one that synchronises with one of these.
    fn is_implied_by(&self, stream: Resolved) -> bool {
        stream.is_legacy && self.members.iter().any(|it| it.stream.follows_legacy && it.stream.device == stream.device)
    }

    fn forbids_unsafe_calls(&self) -> bool {
        match (THREAD_MODE.get(), self.mode) {
            (RELAXED, _) | (_, RELAXED) => false,
            (GLOBAL, GLOBAL) => true,
            _ => self.thread == thread::current().id(),
        }
    }

    fn check(&self) -> Outcome {
        self.broken_by.as_ref().map_or(Ok(()), |why| {
            Err(Refusal::new(Code::CAPTURE_INVALIDATED, format!("an earlier call broke the capture: {why}")))
        })
    }

    fn invalidate(&mut self, refusal: Refusal) -> Refusal {
        self.broken_by.get_or_insert_with(|| refusal.detail.clone());
        refusal
    }
}

fn implicit() -> Refusal {
    let why = "the legacy default stream cannot be used while a stream that synchronises with it is being captured";
    Refusal::new(Code::CAPTURE_IMPLICIT, why)
}

fn captured_event() -> Refusal {
    Refusal::new(Code::CAPTURED_EVENT, "the event was last recorded in a capture")
}

fn not_capturing() -> Refusal {
    Refusal::new(Code::ILLEGAL_STATE, "the stream is not being captured")
}

impl State {
    pub fn is_being_captured(&self, graph: RawGraph) -> bool {
        self.captures.iter().any(|capture| capture.graph == graph)
    }

    fn remove_capture(&mut self, index: usize) -> Capture {
        let capture = self.captures.swap_remove(index);
        self.spent_events.extend(capture.events.keys());
        capture
    }

    /// Notes that an event's latest record is no longer one of a capture's.
    pub fn release_event(&mut self, event: RawEvent) {
        self.spent_events.remove(&event);
        self.captures.iter_mut().for_each(|capture| _ = capture.events.remove(&event));
    }

    /// Refuses an event whose latest record will never happen.
    fn check_event(&self, event: RawEvent) -> Outcome {
        let is_lost = |capture: &Capture| capture.broken_by.is_some() && capture.events.contains_key(&event);
        match self.spent_events.contains(&event) || self.captures.iter().any(is_lost) {
            true => Err(Refusal::invalid("the event was last recorded in a capture that has ended or is broken")),
            false => Ok(()),
        }
    }

    pub fn abandon_capture(&mut self, index: usize) {
        let capture = self.remove_capture(index);
        if capture.owns_graph {
            self.discard(capture.graph);
        }
    }

    /// The indices of a stream's capture, and of the stream in it.
    fn place(&self, stream: Resolved) -> Option<(usize, usize)> {
        self.captures.iter().enumerate().find_map(|(index, capture)| Some((index, capture.member(stream)?)))
    }

    /// As [`place`](Self::place), for a call that gives the stream work.
    fn place_for_work(&mut self, stream: Resolved) -> Outcome<Option<(usize, usize)>> {
        self.break_implied(stream)?;
        self.place(stream).map(|place| self.captures[place.0].check().map(|()| place)).transpose()
    }

    /// As [`place`](Self::place), for a call that makes the stream wait for an event.
    fn place_for_wait(&mut self, stream: Resolved, event: RawEvent) -> Outcome<Option<(usize, usize)>> {
        let place = self.place_for_work(stream)?;
        match (self.check_event(event), place) {
            (Err(why), Some((index, _))) => Err(self.captures[index].invalidate(why)),
            (outcome, _) => outcome.map(|()| place),
        }
    }

    fn break_implied(&mut self, stream: Resolved) -> Outcome {
        self.break_if(|capture| capture.is_implied_by(stream), implicit)
    }

    /// Invalidates the captures that are hit, and fails if there are any.
    fn break_if(&mut self, is_hit: impl Fn(&Capture) -> bool, why: impl Fn() -> Refusal) -> Outcome {
        let mut outcome = Ok(());
        for capture in self.captures.iter_mut().filter(|capture| is_hit(capture)) {
            outcome = Err(capture.invalidate(why()));
        }
        outcome
    }
}

impl Device {
    fn with_stream(&self, stream: RawStream) -> Outcome<(MutexGuard<'_, State>, Resolved)> {
        let stream = self.shared.scheduler.resolve(self.ordinal, stream)?;
        Ok((self.shared.graphs.state.lock(), stream))
    }

    pub(super) fn begin_capture(&self, stream: RawStream, mode: u32, into: Option<(RawGraph, &[Link])>) -> Outcome {
        let (mut state, stream) = self.with_stream(stream)?;
        state.break_implied(stream)?;
        if mode > RELAXED {
            return Err(Refusal::invalid(format!("there is no capture mode {mode}")));
        } else if stream.is_legacy {
            let why = "the legacy default stream cannot be captured: create a stream, or use cudaStreamPerThread";
            return Err(Refusal::new(Code::CAPTURE_UNSUPPORTED, why));
        } else if state.place(stream).is_some() || into.is_some_and(|(graph, _)| state.is_being_captured(graph)) {
            return Err(Refusal::new(Code::ILLEGAL_STATE, "the stream or the graph is already being captured"));
        }
        let (graph, last) = match into {
            Some((graph, after)) => {
                state.graph(graph)?.check_members(&Vec::from_iter(after.iter().map(|link| link.0)))?;
                (graph, Frontier::of(after))
            }
            None => (state.create_graph(), Frontier::default()),
        };
        self.shared.graphs.has_captured.store(true, Relaxed);
        state.captures.push(Capture {
            id: new_handle() as u64,
            graph,
            owns_graph: into.is_none(),
            mode,
            thread: thread::current().id(),
            broken_by: None,
            members: vec![Member { stream, last }],
            events: HashMap::new(),
        });
        Ok(())
    }

    pub(super) fn end_capture(&self, stream: RawStream) -> Outcome<RawGraph> {
        let (mut state, stream) = self.with_stream(stream)?;
        state.break_implied(stream)?;
        let (index, member) = state.place(stream).ok_or_else(not_capturing)?;
        if member != 0 {
            let why = "the capture began in another stream, and must end there";
            return Err(state.captures[index].invalidate(Refusal::new(Code::CAPTURE_UNMATCHED, why)));
        }
        let capture = &state.captures[index];
        // As on a GPU, a stream's node counts as joined once any other follows it.
        let unfollowed = &state.graph(capture.graph)?.last;
        let is_joined = |node| capture.members[0].last.nodes.contains(node) || !unfollowed.contains(node);
        let outcome = if !capture.members.iter().flat_map(|it| &it.last.nodes).all(is_joined) {
            let why = "a stream that joined the capture has work that the first stream does not wait for";
            Err(Refusal::new(Code::CAPTURE_UNJOINED, why))
        } else if capture.mode != RELAXED && capture.thread != thread::current().id() {
            let why = "a capture that is not relaxed must be ended by the thread that began it";
            Err(Refusal::new(Code::CAPTURE_WRONG_THREAD, why))
        } else {
            Ok(())
        };
        capture.check().and(outcome).inspect_err(|_| state.abandon_capture(index))?;
        Ok(state.remove_capture(index).graph)
    }

    pub fn capture_info(&self, stream: RawStream) -> Outcome<CaptureInfo> {
        if !self.shared.graphs.may_have_captures() {
            return self.shared.scheduler.check_stream(self.ordinal, stream).map(|()| CaptureInfo::default());
        }
        let (state, stream) = self.with_stream(stream)?;
        if state.captures.iter().any(|capture| capture.is_implied_by(stream)) {
            return Err(implicit());
        }
        Ok(state.place(stream).map_or_else(CaptureInfo::default, |(index, member)| {
            let Capture { id, graph, ref broken_by, ref members, .. } = state.captures[index];
            let status = if broken_by.is_some() { CaptureInfo::INVALIDATED } else { CaptureInfo::ACTIVE };
            let Frontier { nodes, data } = &members[member].last;
            let (last_nodes, last_data) = (nodes.as_ptr() as usize, data.as_ptr() as usize);
            CaptureInfo { status, id, graph, last_nodes, last_data, count: nodes.len() }
        }))
    }

    pub(super) fn update_capture(&self, stream: RawStream, links: &[Link], replaces: bool) -> Outcome {
        let (mut state, stream) = self.with_stream(stream)?;
        let (index, member) = state.place_for_work(stream)?.ok_or_else(not_capturing)?;
        let graph = state.graph(state.captures[index].graph)?;
        links.iter().try_for_each(|&(node, _)| graph.check_members(&[node]))?;
        let last = &mut state.captures[index].members[member].last;
        if replaces {
            *last = Frontier::default();
        }
        last.add(links);
        Ok(())
    }

    /// Adds a node to the stream's capture, and returns it as added; `None` if the stream is not being captured.
    ///
    /// # Safety
    /// As for [`Graphs::add_node`](crate::graphs::Graphs::add_node).
    pub unsafe fn capture(
        &self,
        stream: RawStream,
        node: Node,
        attributes: &[LaunchAttribute],
    ) -> Outcome<Option<Node>> {
        if !self.shared.graphs.may_have_captures() {
            return Ok(None);
        }
        let (mut state, stream) = self.with_stream(stream)?;
        let Some((index, member)) = state.place_for_work(stream)? else { return Ok(None) };
        let (graph, after) = (state.captures[index].graph, state.captures[index].members[member].last.links());
        // SAFETY: the caller's promise.
        let work = unsafe { state.adopt(self, &node, attributes) }.map_err(|why| match node {
            Node::Kernel(_) => state.captures[index].invalidate(why),
            _ => why,
        })?;
        let added = work.node;
        state.captures[index].members[member].last =
            Frontier::of(&[(state.insert(graph, &after, work)?, EdgeData::default())]);
        Ok(Some(added))
    }

    /// As [`capture`](Self::capture), for a node that may not go anywhere else.
    pub(super) unsafe fn must_capture(&self, stream: RawStream, node: Node) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { self.capture(stream, node, &[]) }?.map(drop).ok_or_else(not_capturing)
    }

    /// Notes a record of an event, and returns whether a capture has taken it.
    pub fn capture_record(&self, event: RawEvent, stream: RawStream) -> Outcome<bool> {
        if !self.shared.graphs.may_have_captures() {
            return Ok(false);
        } else if self.shared.scheduler.describe_event(event.as_raw())?.0 != self.ordinal {
            return Err(Refusal::dead_handle("event", event.as_raw()));
        }
        let (mut state, stream) = self.with_stream(stream)?;
        let place = state.place_for_work(stream)?;
        state.release_event(event);
        let Some((index, member)) = place else { return Ok(false) };
        let capture = &mut state.captures[index];
        capture.events.insert(event, capture.members[member].last.links());
        Ok(true)
    }

    /// Notes a stream's wait for an event, and returns whether a capture has taken it. That may draw the stream in.
    pub fn capture_wait(&self, stream: RawStream, event: RawEvent) -> Outcome<bool> {
        if !self.shared.graphs.may_have_captures() {
            return Ok(false);
        }
        let (_, was_recorded) = self.shared.scheduler.describe_event(event.as_raw())?;
        let (mut state, stream) = self.with_stream(stream)?;
        let place = state.place_for_wait(stream, event)?;
        let source = state.captures.iter().position(|capture| capture.events.contains_key(&event));
        match (place, source) {
            (None, None) => Ok(false),
            (Some(_), None) if !was_recorded => Ok(true),
            (Some((index, _)), None) => {
                let why = "a captured stream can wait for an event from outside only with cudaEventWaitExternal";
                Err(state.captures[index].invalidate(Refusal::new(Code::CAPTURE_ISOLATION, why)))
            }
            (Some((index, _)), Some(other)) if index != other => {
                let why = Refusal::new(Code::CAPTURE_MERGE, "the stream and the event are in different captures");
                let why = state.captures[other].invalidate(why);
                Err(state.captures[index].invalidate(why))
            }
            (None, Some(index)) if stream.is_legacy => {
                let why = "the legacy default stream cannot join a capture";
                Err(state.captures[index].invalidate(Refusal::new(Code::CAPTURE_IMPLICIT, why)))
            }
            (_, Some(index)) => {
                let Capture { members, events, .. } = &mut state.captures[index];
                let member = place.map_or(members.len(), |(_, member)| member);
                members.extend(place.is_none().then(|| Member { stream, last: Frontier::default() }));
                members[member].last.add(&events[&event]);
                Ok(true)
            }
        }
    }

    /// Refuses a call that the captures in progress forbid, and invalidates them.
    pub fn outside_captures(&self, call: Unrecordable) -> Outcome {
        if !self.shared.graphs.may_have_captures() {
            return Ok(());
        }
        let unsupported = |why: &'static str| move || Refusal::new(Code::CAPTURE_UNSUPPORTED, why);
        let mut state = self.shared.graphs.state.lock();
        match call {
            Unrecordable::Use(stream) => {
                _ = state.place_for_work(self.shared.scheduler.resolve(self.ordinal, stream)?)?
            }
            Unrecordable::Work(stream) | Unrecordable::Stream(stream) => {
                let stream = self.shared.scheduler.resolve(self.ordinal, stream)?;
                state.break_implied(stream)?;
                let why = "the stream is being captured, and a graph cannot hold this call";
                state.break_if(|capture| capture.member(stream).is_some(), unsupported(why))?;
            }
            Unrecordable::Event(event) => {
                state.check_event(event)?;
                state.break_if(|capture| capture.events.contains_key(&event), captured_event)?;
            }
            Unrecordable::Device => {
                let why = "the call waits for the whole device, and one of its streams is being captured";
                state.break_if(|capture| capture.uses(self.ordinal), unsupported(why))?;
            }
            Unrecordable::Unsafe => {}
        }
        let is_unsafe = !matches!(call, Unrecordable::Use(_) | Unrecordable::Work(_));
        let why = "a capture that is not relaxed forbids allocating, querying and waiting until it ends";
        state.break_if(|capture| is_unsafe && capture.forbids_unsafe_calls(), unsupported(why))
    }

    /// Refuses an event whose latest record was in a capture, and breaks none.
    pub fn check_uncaptured(&self, event: RawEvent) -> Outcome {
        if !self.shared.graphs.may_have_captures() {
            return Ok(());
        }
        let state = self.shared.graphs.state.lock();
        state.check_event(event)?;
        if state.captures.iter().any(|it| it.events.contains_key(&event)) { Err(captured_event()) } else { Ok(()) }
    }

    /// Forgets an event, which is about to be destroyed.
    pub fn forget_event(&self, event: RawEvent) {
        if self.shared.graphs.may_have_captures() {
            self.shared.graphs.state.lock().release_event(event);
        }
    }

    /// Captures a node that records the event, or else one that waits for it.
    pub(super) fn capture_event(&self, stream: RawStream, event: RawEvent, records: bool) -> Outcome {
        if !records {
            let (mut state, stream) = self.with_stream(stream)?;
            state.place_for_wait(stream, event)?;
        }
        // SAFETY: the node touches no memory.
        unsafe { self.must_capture(stream, if records { Node::Record(event) } else { Node::Wait(event) }) }
    }

    /// Ends the capture that began in a stream, which is about to be destroyed.
    pub fn abandon_capture(&self, stream: RawStream) {
        if self.shared.graphs.may_have_captures()
            && let Ok((mut state, stream)) = self.with_stream(stream)
            && let Some((index, 0)) = state.place(stream)
        {
            state.abandon_capture(index);
        }
    }
}
