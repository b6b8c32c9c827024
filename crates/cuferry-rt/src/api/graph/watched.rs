//! Describes graphs to the checker, by asking the back end about them. Without the checker, nothing here asks anything.

use super::{ask, parameters::owner_of};
use crate::{api::copy::kind_of, call::Invocation, codes, state::streams};
use cuferry_core::{
    calls::{
        self, Api, CopySide, Extent, GraphCall, GraphNode, Kind, Memcpy, NodeWork, Rows, StreamHandle, is_watched,
    },
    hal::{
        BoxCopy, BoxSide,
        graphs::{CaptureInfo, KernelNode, Node, RawExecutable, RawGraph, RawNode},
    },
};
use std::{collections::HashMap, slice};

pub fn tell(call: &Invocation, what: GraphCall<'_>) {
    calls::note(call.name, codes::SUCCESS, || Api::Graph(what));
}

/// Tells of a node's new work: in its graph, or `only_in` an executable graph.
pub fn note_work(call: &Invocation, only_in: Option<RawExecutable>, node: RawNode, work: &Node) {
    let described = is_watched().then(|| match (only_in, work) {
        // The program may have given the node's own list of arguments, which the change has freed.
        (None, Node::Kernel(_)) => describe(&ask(|it| it.node(node)).ok()?),
        _ => describe(work),
    });
    let node = node.as_raw();
    match (only_in, described) {
        (Some(of), Some(work)) => tell(call, GraphCall::Change { executable: of.as_raw(), node, work: work.as_ref() }),
        (None, Some(Some(work))) => tell(call, GraphCall::Define { node, work: &work }),
        _ => {}
    }
}

/// Tells that an executable graph now has a graph's nodes.
pub fn note_nodes(call: &Invocation, executable: RawExecutable, graph: RawGraph) {
    if is_watched() {
        let mut all = Vec::new();
        let nodes = flatten(graph, &[], &mut all).map(|()| &all[..]);
        tell(call, GraphCall::Instantiate { executable: executable.as_raw(), nodes });
    }
}

pub fn forget_graph(call: &Invocation, graph: RawGraph) {
    if is_watched() {
        forget(call, &ask(|it| it.nodes(graph, false)).unwrap_or_default());
    }
}

pub fn forget(call: &Invocation, nodes: &[RawNode]) {
    tell(call, GraphCall::Forget(&Vec::from_iter(nodes.iter().map(|node| node.as_raw()))));
}

/// The node that a capturing stream was given last, and its work.
pub fn last_captured(stream: StreamHandle) -> Option<(usize, NodeWork)> {
    let stream = streams::find(stream).ok()?;
    let info = stream.device.services.capture_info(stream.raw).ok();
    let info = info.filter(|info| info.status == CaptureInfo::ACTIVE && info.count == 1)?;
    // SAFETY: the list has one node, and lasts until the stream's next call.
    let node = unsafe { *(info.last_nodes as *const RawNode) };
    Some((node.as_raw(), describe(&stream.device.services.node(node).ok()?)?))
}

/// Appends a graph's nodes, each after those that it follows. Its first nodes follow those at `entry`.
fn flatten(graph: RawGraph, entry: &[usize], all: &mut Vec<GraphNode>) -> Option<()> {
    let (mut earlier, mut later) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for (from, to, data) in ask(|it| it.edges(graph)).ok()? {
        // The checker cannot tell how much of the earlier kernel such an edge waits for.
        data.is_ordinary().then_some(())?;
        earlier.entry(to).or_default().push(from);
        later.entry(from).or_default().push(to);
    }
    let mut awaited: HashMap<_, _> = earlier.iter().map(|(&node, list)| (node, list.len())).collect();
    let (mut ready, mut indices) = (ask(|it| it.nodes(graph, true)).ok()?, HashMap::new());
    ready.reverse();
    while let Some(node) = ready.pop() {
        let indices_of = |list: &Vec<RawNode>| list.iter().map(|it| indices[it]).collect();
        let mut after: Vec<usize> = earlier.get(&node).map_or_else(|| entry.to_vec(), indices_of);
        let work = match ask(|it| it.node(node)).ok()? {
            Node::Child(child) => {
                let start = all.len();
                flatten(child, &after, all)?;
                after.extend(start..all.len());
                NodeWork::Nothing
            }
            work => describe(&work)?,
        };
        indices.insert(node, all.len());
        all.push(GraphNode { handle: node.as_raw(), after, work });
        for follower in later.get(&node).into_iter().flatten().rev() {
            let left = awaited.get_mut(follower)?;
            *left -= 1;
            ready.extend((*left == 0).then_some(follower));
        }
    }
    Some(())
}

/// `None` for work that may do anything. Its lists must still be valid.
fn describe(node: &Node) -> Option<NodeWork> {
    let side = |side| match side {
        BoxSide::Array { array, origin } => CopySide::Array { handle: array.as_raw(), position: origin },
        BoxSide::Linear { address, pitch, rows_per_slice, .. } => {
            CopySide::Rows(Rows { address, pitch, ysize: rows_per_slice, ..Rows::default() })
        }
    };
    Some(match *node {
        Node::Kernel(kernel) => describe_kernel(kernel),
        Node::Copy(copy) => {
            let (extent, kind) = (Extent::Volume(copy.extent), Kind::from_raw(kind_of(&copy)));
            let BoxCopy { target, source, .. } = copy.to_box();
            NodeWork::Copy(Memcpy { target: side(target), source: side(source), extent, kind })
        }
        Node::Fill(fill) => {
            let (fill, target) = (fill.to_box()?, Rows { address: fill.address, pitch: fill.pitch, ..Rows::default() });
            NodeWork::Fill { target, extent: Extent::Plane([fill.width, fill.height]) }
        }
        Node::Host(_) => NodeWork::Host,
        Node::Empty => NodeWork::Nothing,
        Node::Wait(event) => NodeWork::Wait(event.as_raw()),
        Node::Record(event) => NodeWork::Record(event.as_raw()),
        Node::Allocate(it) => NodeWork::Allocate { address: it.address, bytes: it.bytes },
        Node::Free(address) => NodeWork::Free(address),
        Node::Child(_) | Node::Conditional(_) | Node::Other(_) => return None,
    })
}

fn describe_kernel(node: KernelNode) -> NodeWork {
    let (owner, list) = (owner_of(node.function), node.argument_list());
    let device = owner.as_ref().map(|(_, device)| device).filter(|_| node.extra == 0);
    let sizes = device.and_then(|device| device.backend().function_info(node.function).ok()?.parameter_sizes);
    // SAFETY: the back end has accepted the list, so it has a pointer to each argument.
    let value = |(index, bytes)| unsafe { slice::from_raw_parts((*list.add(index)).cast::<u8>(), bytes) }.to_vec();
    let sizes = sizes.filter(|sizes| sizes.is_empty() || !list.is_null());
    NodeWork::Kernel {
        kernel: owner.map_or("a library's kernel".into(), |(item, _)| item.name.to_string()),
        grid: node.shape.grid,
        block: node.shape.block,
        arguments: sizes.map(|sizes| sizes.into_iter().enumerate().map(value).collect()),
    }
}
