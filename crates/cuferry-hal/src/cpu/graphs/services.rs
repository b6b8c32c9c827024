//! [`Captures`], [`Graphs`] and [`Executables`] on the CPU device.

use super::{
    State, Unrecordable,
    structure::dead,
    work::{Work, no_conditions},
};
use crate::{
    Backend, Code, LaunchAttribute, RawEvent, RawStream, Result,
    cpu::{Outcome, Refusal, services::Served},
    graphs::{
        AttributeValue, CaptureInfo, Captures, CopyNode, Edge, EdgeData, Executables, Graphs, HostNode,
        InstantiationReport, Link, Node, RawExecutable, RawGraph, RawNode, RawUserObject, Restricted, UpdateReport,
    },
};
use std::{
    ffi::{CStr, OsStr},
    fs, mem,
    os::unix::ffi::OsStrExt,
};

/// The `CUlaunchAttributeID`s that a kernel node can have.
const NODE_ATTRIBUTES: [u32; 8] = [1, 2, 4, 5, PRIORITY, 9, 10, 14];
const PRIORITY: u32 = 8;

impl Served {
    fn with<T>(&self, call: &'static str, body: impl FnOnce(&mut State) -> Outcome<T>) -> Result<T> {
        self.device.call(call, || body(&mut self.device.shared.graphs.state.lock()))
    }
}

impl State {
    fn kernel_with(&mut self, node: RawNode, attribute: u32) -> Outcome<&mut Work> {
        let work = &mut self.vertex(node)?.work;
        match matches!(work.node, Node::Kernel(_)) && NODE_ATTRIBUTES.contains(&attribute) {
            true => Ok(work),
            false => Err(Refusal::invalid(format!("the node is no kernel, or a kernel has no attribute {attribute}"))),
        }
    }
}

impl Captures for Served {
    fn begin_capture(&self, stream: RawStream, mode: u32, into: Option<(RawGraph, &[Link])>) -> Result<()> {
        self.device.call("begin_capture", || self.device.begin_capture(stream, mode, into))
    }

    fn end_capture(&self, stream: RawStream) -> Result<RawGraph> {
        self.device.call("end_capture", || self.device.end_capture(stream))
    }

    fn capture_status(&self, stream: RawStream) -> Result<u32> {
        Ok(self.capture_info(stream)?.status)
    }

    fn capture_info(&self, stream: RawStream) -> Result<CaptureInfo> {
        self.device.call("capture_info", || self.device.capture_info(stream))
    }

    fn update_capture(&self, stream: RawStream, links: &[Link], flags: u32) -> Result<()> {
        self.device.call("update_capture", || match flags {
            0 | 1 => self.device.update_capture(stream, links, flags == 1),
            _ => Err(Refusal::invalid(format!("the flags are {flags}, and say neither to add nor to set"))),
        })
    }

    unsafe fn capture_host(&self, stream: RawStream, host: HostNode) -> Result<()> {
        // SAFETY: the caller's promise.
        self.device.call("capture_host", || unsafe { self.device.must_capture(stream, Node::Host(host)) })
    }

    fn capture_event(&self, stream: RawStream, event: RawEvent, records: bool) -> Result<()> {
        self.device.call("capture_event", || self.device.capture_event(stream, event, records))
    }

    unsafe fn capture_copy(&self, stream: RawStream, copy: &CopyNode) -> Result<()> {
        // SAFETY: the caller's promise.
        self.device.call("capture_copy", || unsafe { self.device.must_capture(stream, Node::Copy(*copy)) })
    }

    fn admit(&self, call: Restricted) -> Result<()> {
        let call = match call {
            Restricted::Unsafe => Unrecordable::Unsafe,
            Restricted::Use(stream) => Unrecordable::Use(stream),
            Restricted::Question(stream) => Unrecordable::Work(stream),
        };
        self.device.outside_captures(call).map_err(|why| why.in_call("admit"))
    }
}

impl Graphs for Served {
    fn create_graph(&self) -> Result<RawGraph> {
        self.with("create_graph", |state| Ok(state.create_graph()))
    }

    fn clone_graph(&self, graph: RawGraph) -> Result<RawGraph> {
        self.with("clone_graph", |state| {
            state.graph(graph)?.refuse_memory_nodes("be cloned")?;
            state.check_depth(graph, 0)?;
            state.copy_graph(graph, false)
        })
    }

    fn find_in_clone(&self, original: RawNode, clone: RawGraph) -> Result<RawNode> {
        self.with("find_in_clone", |state| {
            state.owner(original)?;
            let found = state.graph(clone)?.nodes.iter().find(|(_, vertex)| vertex.original == Some(original));
            found.map(|(&node, _)| node).ok_or_else(|| Refusal::invalid("no node of the graph is a clone of that one"))
        })
    }

    unsafe fn destroy_graph(&self, graph: RawGraph) -> Result<()> {
        self.with("destroy_graph", |state| state.destroy_graph(graph))
    }

    fn print_graph(&self, graph: RawGraph, path: &CStr, flags: u32) -> Result<()> {
        let (text, path) =
            (self.with("print_graph", |it| it.to_dot(graph, flags != 0))?, OsStr::from_bytes(path.to_bytes()));
        fs::write(path, text).map_err(|error| {
            Refusal::new(Code::OPERATING_SYSTEM, format!("cannot write {}: {error}", path.display()))
                .in_call("print_graph")
        })
    }

    fn create_condition(&self, _: RawGraph, _: u32, _: u32) -> Result<u64> {
        Err(no_conditions().in_call("create_condition"))
    }

    unsafe fn add_node(&self, graph: RawGraph, after: &[RawNode], node: &mut Node) -> Result<RawNode> {
        self.with("add_node", |state| {
            state.graph(graph)?;
            // SAFETY: the caller's promise.
            let work = unsafe { state.adopt(&self.device, node, &[]) }?;
            if let (Node::Allocate(given), Node::Allocate(made)) = (&mut *node, work.node) {
                given.address = made.address;
            }
            state.insert(graph, &Vec::from_iter(after.iter().map(|&it| (it, EdgeData::default()))), work)
        })
    }

    fn node(&self, node: RawNode) -> Result<Node> {
        self.with("node", |state| Ok(state.vertex(node)?.work.node))
    }

    unsafe fn set_node(&self, only_in: Option<RawExecutable>, node: RawNode, new: &Node) -> Result<()> {
        self.with("set_node", |state| {
            // SAFETY: the caller's promise.
            let mut work = unsafe { state.adopt(&self.device, new, &[]) }?;
            let old = &mut state.vertex(node)?.work;
            if old.node.kind() != new.kind() || work.memory.is_some() {
                return Err(Refusal::invalid("the node is of another type"));
            } else if let Some(executable) = only_in {
                return state.change(executable, node, work);
            } else if let (Node::Child(old), Node::Child(new)) = (old.node, work.node) {
                state.vertex(node)?.work.node = Node::Child(state.copy_child(new)?);
                state.discard(old);
                return Ok(());
            }
            work.attributes = mem::take(&mut old.attributes);
            *old = work;
            Ok(())
        })
    }

    unsafe fn destroy_node(&self, node: RawNode) -> Result<()> {
        self.with("destroy_node", |state| state.destroy_node(node))
    }

    fn node_attribute(&self, node: RawNode, attribute: u32) -> Result<AttributeValue> {
        self.with("node_attribute", |state| {
            let found = state.kernel_with(node, attribute)?.attributes.iter().rfind(|it| it.id == attribute);
            Ok(found.map(|it| it.value).unwrap_or_default())
        })
    }

    fn set_node_attribute(&self, node: RawNode, id: u32, value: &AttributeValue) -> Result<()> {
        let mut value = *value;
        self.with("set_node_attribute", |state| {
            let work = state.kernel_with(node, id)?;
            let (mut changed, (least, greatest)) = (work.clone(), self.device.properties().priorities);
            if id == PRIORITY {
                value = [u64::from((value[0] as i32).clamp(greatest, least) as u32), 0, 0, 0, 0, 0, 0, 0];
            }
            changed.attributes.retain(|it| it.id != id);
            // Zero is what an attribute that was never set reads as.
            changed.attributes.extend((value != [0; 8]).then_some(LaunchAttribute { id, value }));
            changed.task(&self.devices[changed.device], false).map(|_| *work = changed)
        })
    }

    fn copy_node_attributes(&self, target: RawNode, source: RawNode) -> Result<()> {
        NODE_ATTRIBUTES
            .into_iter()
            .try_for_each(|id| self.set_node_attribute(target, id, &self.node_attribute(source, id)?))
    }

    fn nodes(&self, graph: RawGraph, only_roots: bool) -> Result<Vec<RawNode>> {
        self.with("nodes", |state| {
            let wanted = state.graph(graph)?.nodes.iter().filter(|(_, vertex)| !only_roots || vertex.after.is_empty());
            Ok(wanted.map(|(&node, _)| node).collect())
        })
    }

    fn neighbours(&self, node: RawNode, later: bool) -> Result<Vec<Link>> {
        self.with("neighbours", |state| match later {
            true => {
                let leaving = state.graph(state.owner(node)?)?.edges().filter(|edge| edge.0 == node);
                Ok(leaving.map(|(_, to, data)| (to, data)).collect())
            }
            false => Ok(state.vertex(node)?.after.clone()),
        })
    }

    fn edges(&self, graph: RawGraph) -> Result<Vec<Edge>> {
        self.with("edges", |state| Ok(state.graph(graph)?.edges().collect()))
    }

    fn set_edges(&self, graph: RawGraph, edges: &[Edge], present: bool) -> Result<()> {
        self.with("set_edges", |state| state.set_edges(graph, edges, present))
    }

    unsafe fn create_user_object(&self, destructor: HostNode, count: u32, flags: u32) -> Result<RawUserObject> {
        self.with("create_user_object", |state| state.create_object(destructor, count, flags))
    }

    fn retain_user_object(&self, object: RawUserObject, count: u32, graph: Option<(RawGraph, u32)>) -> Result<()> {
        self.with("retain_user_object", |state| state.retain(object, count, graph))
    }

    fn release_user_object(&self, object: RawUserObject, count: u32, graph: Option<RawGraph>) -> Result<()> {
        self.with("release_user_object", |state| state.release(object, count, graph))
    }
}

impl Executables for Served {
    fn instantiate(
        &self,
        graph: RawGraph,
        flags: u64,
        report: Option<&mut InstantiationReport>,
    ) -> Result<RawExecutable> {
        self.admit(Restricted::Unsafe)?;
        let mut unwanted = InstantiationReport::default();
        self.with("instantiate", |state| state.instantiate(&self.device, graph, flags, report.unwrap_or(&mut unwanted)))
    }

    fn executable_flags(&self, executable: RawExecutable) -> Result<u64> {
        self.with("executable_flags", |state| Ok(state.executable(executable)?.flags))
    }

    unsafe fn destroy_executable(&self, executable: RawExecutable) -> Result<()> {
        self.admit(Restricted::Unsafe)?;
        self.with("destroy_executable", |state| {
            state.executables.remove(&executable).map(drop).ok_or_else(|| dead("executable graph", executable.0))
        })
    }

    fn upload(&self, executable: RawExecutable, stream: RawStream) -> Result<()> {
        self.device.call("upload", || self.device.outside_captures(Unrecordable::Work(stream)))?;
        self.with("upload", |State { executables, memory, .. }| {
            let found = executables.get(&executable).ok_or_else(|| dead("executable graph", executable.0))?;
            memory.note_upload(&found.flat.steps);
            Ok(())
        })
    }

    fn launch_graph(&self, executable: RawExecutable, stream: RawStream) -> Result<()> {
        self.device.call("launch_graph", || {
            self.device.outside_captures(Unrecordable::Work(stream))?;
            self.device.shared.graphs.state.lock().launch(&self.devices, self.device.ordinal, executable, stream)
        })
    }

    fn update(&self, executable: RawExecutable, graph: RawGraph, report: &mut UpdateReport) -> Result<()> {
        self.with("update", |state| state.update(executable, graph, report))
    }

    fn is_enabled(&self, executable: RawExecutable, node: RawNode) -> Result<bool> {
        self.with("is_enabled", |state| state.executable(executable)?.switch(node).copied())
    }

    fn set_enabled(&self, executable: RawExecutable, node: RawNode, enabled: bool) -> Result<()> {
        self.with("set_enabled", |state| state.executable(executable)?.switch(node).map(|switch| *switch = enabled))
    }
}
