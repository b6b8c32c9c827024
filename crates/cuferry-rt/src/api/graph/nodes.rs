//! Adding nodes, and reading and changing their parameters.

use super::{
    ask, links,
    parameters::{self, KernelParameters},
    watched,
};
use crate::{
    abi::{In, Out},
    api::{
        copy::Volume,
        symbol::{Other, Part},
    },
    call::{Invocation, exports},
    error::{Error, Result},
    state::{ordered::Entry, runtime},
};
use cuferry_core::hal::graphs::{
    AllocationNode, AttributeValue, FillNode, HostNode, Link, Node, RawExecutable, RawGraph, RawNode,
};

/// Gives the parameters of a node, if it is of this variant.
macro_rules! get {
    ($node:expr, $out:expr, $variant:ident($it:ident) => $answer:expr) => {
        match ask(|it| it.node($node))? {
            Node::$variant($it) => $out.set($answer),
            _ => Err(Error::invalid("the node is of another type")),
        }
    };
}

exports! {
    cudaGraphAddKernelNode(
        out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize, given: In<KernelParameters>,
    ) = |call| add(call, out, graph, after, count, &mut parameters::kernel(given)?);
    cudaGraphAddMemcpyNode(out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize, given: In<Volume>) =
        |call| add(call, out, graph, after, count, &mut parameters::volume(given)?);
    cudaGraphAddMemcpyNode1D(
        out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize,
        to: usize, from: usize, bytes: usize, kind: i32,
    ) = |call| add(call, out, graph, after, count, &mut parameters::flat(to, from, bytes, kind)?);
    cudaGraphAddMemcpyNodeToSymbol(
        out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize,
        symbol: usize, from: usize, bytes: usize, offset: usize, kind: i32,
    ) = |call| {
        let mut copy = parameters::variable(call, Part { symbol, offset, bytes }, Other::Source(from), kind)?;
        add(call, out, graph, after, count, &mut copy)
    };
    cudaGraphAddMemcpyNodeFromSymbol(
        out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize,
        to: usize, symbol: usize, bytes: usize, offset: usize, kind: i32,
    ) = |call| {
        let mut copy = parameters::variable(call, Part { symbol, offset, bytes }, Other::Target(to), kind)?;
        add(call, out, graph, after, count, &mut copy)
    };
    cudaGraphAddMemsetNode(out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize, given: In<FillNode>) =
        |call| add(call, out, graph, after, count, &mut parameters::fill(given)?);
    cudaGraphAddHostNode(out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize, given: In<HostNode>) =
        |call| add(call, out, graph, after, count, &mut parameters::host(given)?);
    cudaGraphAddChildGraphNode(out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize, child: RawGraph) =
        |call| add(call, out, graph, after, count, &mut Node::Child(child));
    cudaGraphAddEmptyNode(out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize) =
        |call| add(call, out, graph, after, count, &mut Node::Empty);
    cudaGraphAddEventRecordNode(out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize, event: usize) =
        |call| add(call, out, graph, after, count, &mut parameters::record(event)?);
    cudaGraphAddEventWaitNode(out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize, event: usize) =
        |call| add(call, out, graph, after, count, &mut parameters::wait(event)?);
    cudaGraphAddMemAllocNode(
        out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize, given: Out<AllocationNode>,
    ) = |call| {
        let mut node = parameters::allocation(given.given())?;
        add(call, out, graph, after, count, &mut node)?;
        if let Node::Allocate(made) = node { given.set(made) } else { Ok(()) }
    };
    cudaGraphAddMemFreeNode(out: Out<RawNode>, graph: RawGraph, after: In<RawNode>, count: usize, address: usize) =
        |call| add(call, out, graph, after, count, &mut Node::Free(address));

    cudaGraphNodeGetType(node: RawNode, out: Out<u32>) = |_| out.set(ask(|it| it.node(node))?.kind());
    cudaGraphKernelNodeGetParams(node: RawNode, out: Out<KernelParameters>) =
        |_| get!(node, out, Kernel(it) => KernelParameters::of(it)?);
    cudaGraphMemcpyNodeGetParams(node: RawNode, out: Out<Volume>) = |_| get!(node, out, Copy(it) => Volume::of(&it));
    cudaGraphMemsetNodeGetParams(node: RawNode, out: Out<FillNode>) = |_| get!(node, out, Fill(it) => it);
    cudaGraphHostNodeGetParams(node: RawNode, out: Out<HostNode>) = |_| get!(node, out, Host(it) => it);
    cudaGraphChildGraphNodeGetGraph(node: RawNode, out: Out<RawGraph>) = |_| get!(node, out, Child(it) => it);
    cudaGraphEventRecordNodeGetEvent(node: RawNode, out: Out<usize>) = |_| get!(node, out, Record(it) => it.as_raw());
    cudaGraphEventWaitNodeGetEvent(node: RawNode, out: Out<usize>) = |_| get!(node, out, Wait(it) => it.as_raw());
    cudaGraphMemAllocNodeGetParams(node: RawNode, out: Out<AllocationNode>) = |_| get!(node, out, Allocate(it) => it);
    cudaGraphMemFreeNodeGetParams(node: RawNode, out: Out<usize>) = |_| get!(node, out, Free(it) => it);
    cudaGraphKernelNodeGetAttribute(node: RawNode, attribute: u32, out: Out<AttributeValue>) = |_| {
        out.set(ask(|it| it.node_attribute(node, attribute))?)
    };

    cudaGraphKernelNodeSetParams(node: RawNode, given: In<KernelParameters>) =
        |call| set(call, None, node, parameters::kernel(given)?);
    cudaGraphMemcpyNodeSetParams(node: RawNode, given: In<Volume>) =
        |call| set(call, None, node, parameters::volume(given)?);
    cudaGraphMemcpyNodeSetParams1D(node: RawNode, to: usize, from: usize, bytes: usize, kind: i32) =
        |call| set(call, None, node, parameters::flat(to, from, bytes, kind)?);
    cudaGraphMemcpyNodeSetParamsToSymbol(
        node: RawNode, symbol: usize, from: usize, bytes: usize, offset: usize, kind: i32,
    ) = |call| {
        let copy = parameters::variable(call, Part { symbol, offset, bytes }, Other::Source(from), kind)?;
        set(call, None, node, copy)
    };
    cudaGraphMemcpyNodeSetParamsFromSymbol(
        node: RawNode, to: usize, symbol: usize, bytes: usize, offset: usize, kind: i32,
    ) = |call| {
        let copy = parameters::variable(call, Part { symbol, offset, bytes }, Other::Target(to), kind)?;
        set(call, None, node, copy)
    };
    cudaGraphMemsetNodeSetParams(node: RawNode, given: In<FillNode>) =
        |call| set(call, None, node, parameters::fill(given)?);
    cudaGraphHostNodeSetParams(node: RawNode, given: In<HostNode>) =
        |call| set(call, None, node, parameters::host(given)?);
    cudaGraphEventRecordNodeSetEvent(node: RawNode, event: usize) =
        |call| set(call, None, node, parameters::record(event)?);
    cudaGraphEventWaitNodeSetEvent(node: RawNode, event: usize) =
        |call| set(call, None, node, parameters::wait(event)?);
    cudaGraphKernelNodeSetAttribute(node: RawNode, attribute: u32, value: In<AttributeValue>) = |_| {
        let value = value.get("the value")?;
        ask(|it| it.set_node_attribute(node, attribute, &value))
    };
    cudaGraphKernelNodeCopyAttributes(target: RawNode, source: RawNode) =
        |_| ask(|it| it.copy_node_attributes(target, source));

    cudaGraphExecKernelNodeSetParams(of: RawExecutable, node: RawNode, given: In<KernelParameters>) =
        |call| set(call, Some(of), node, parameters::kernel(given)?);
    cudaGraphExecMemcpyNodeSetParams(of: RawExecutable, node: RawNode, given: In<Volume>) =
        |call| set(call, Some(of), node, parameters::volume(given)?);
    cudaGraphExecMemcpyNodeSetParams1D(
        of: RawExecutable, node: RawNode, to: usize, from: usize, bytes: usize, kind: i32,
    ) = |call| set(call, Some(of), node, parameters::flat(to, from, bytes, kind)?);
    cudaGraphExecMemcpyNodeSetParamsToSymbol(
        of: RawExecutable, node: RawNode, symbol: usize, from: usize, bytes: usize, offset: usize, kind: i32,
    ) = |call| {
        let copy = parameters::variable(call, Part { symbol, offset, bytes }, Other::Source(from), kind)?;
        set(call, Some(of), node, copy)
    };
    cudaGraphExecMemcpyNodeSetParamsFromSymbol(
        of: RawExecutable, node: RawNode, to: usize, symbol: usize, bytes: usize, offset: usize, kind: i32,
    ) = |call| {
        let copy = parameters::variable(call, Part { symbol, offset, bytes }, Other::Target(to), kind)?;
        set(call, Some(of), node, copy)
    };
    cudaGraphExecMemsetNodeSetParams(of: RawExecutable, node: RawNode, given: In<FillNode>) =
        |call| set(call, Some(of), node, parameters::fill(given)?);
    cudaGraphExecHostNodeSetParams(of: RawExecutable, node: RawNode, given: In<HostNode>) =
        |call| set(call, Some(of), node, parameters::host(given)?);
    cudaGraphExecChildGraphNodeSetParams(of: RawExecutable, node: RawNode, child: RawGraph) =
        |call| set(call, Some(of), node, Node::Child(child));
    cudaGraphExecEventRecordNodeSetEvent(of: RawExecutable, node: RawNode, event: usize) =
        |call| set(call, Some(of), node, parameters::record(event)?);
    cudaGraphExecEventWaitNodeSetEvent(of: RawExecutable, node: RawNode, event: usize) =
        |call| set(call, Some(of), node, parameters::wait(event)?);
}

fn add(
    call: &Invocation,
    out: Out<RawNode>,
    graph: RawGraph,
    after: In<RawNode>,
    count: usize,
    work: &mut Node,
) -> Result<()> {
    add_linked(call, out, graph, &links(after, In::NULL, count)?, work)
}

pub fn add_linked(
    call: &Invocation,
    out: Out<RawNode>,
    graph: RawGraph,
    after: &[Link],
    work: &mut Node,
) -> Result<()> {
    let out = out.required()?;
    // The back end adds a node only with ordinary edges, so the others follow.
    let (ordinary, others): (Vec<Link>, Vec<Link>) = after.iter().partition(|(_, data)| data.is_ordinary());
    let ordinary = Vec::from_iter(ordinary.into_iter().map(|(node, _)| node));
    // SAFETY: the program vouches for the node's parameters and its work.
    let node = ask(|it| unsafe { it.add_node(graph, &ordinary, work) })?;
    if !others.is_empty() {
        let edges = Vec::from_iter(others.into_iter().map(|(from, data)| (from, node, data)));
        // SAFETY: the program has not been given the node.
        ask(|it| it.set_edges(graph, &edges, true).inspect_err(|_| _ = unsafe { it.destroy_node(node) }))?;
    }
    if let Node::Allocate(AllocationNode { pool, address, bytes, .. }) = *work {
        let ordinal = pool.location.ordinal().unwrap_or(0);
        runtime::get()?.ordered.add(address, Entry { bytes, ordinal, is_of_graph: true, _claim: None });
    }
    watched::note_work(call, None, node, work);
    out.set(node)
}

pub fn set(call: &Invocation, only_in: Option<RawExecutable>, node: RawNode, work: Node) -> Result<()> {
    // SAFETY: the program vouches for the node's parameters and its work.
    ask(|it| unsafe { it.set_node(only_in, node, &work) })?;
    watched::note_work(call, only_in, node, &work);
    Ok(())
}
