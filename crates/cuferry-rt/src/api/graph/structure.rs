//! Whole graphs, and their edges.

use super::{ask, links, watched};
use crate::{
    abi::{In, Out},
    call::exports,
    codes,
    error::{Result, require},
};
use cuferry_core::hal::graphs::{EdgeData, RawGraph, RawNode};
use std::{
    ffi::{CStr, c_char},
    iter,
};

/// No graph has this many nodes or edges, so a larger count is not the size of a list.
const MOST_ROOM: usize = u32::MAX as usize;

exports! {
    cudaGraphCreate(out: Out<RawGraph>, flags: u32) = |_| {
        require!(flags == 0, "the flags are {flags}, and must be 0");
        out.required()?.set(ask(|it| it.create_graph())?)
    };
    cudaGraphClone(out: Out<RawGraph>, graph: RawGraph) = |_| out.required()?.set(ask(|it| it.clone_graph(graph))?);
    cudaGraphNodeFindInClone(out: Out<RawNode>, original: RawNode, clone: RawGraph) = |_| {
        out.set(ask(|it| it.find_in_clone(original, clone))?)
    };
    cudaGraphDestroy(graph: RawGraph) = |call| {
        watched::forget_graph(call, graph);
        // SAFETY: the program is done with the graph.
        ask(|it| unsafe { it.destroy_graph(graph) })
    };
    cudaGraphDestroyNode(node: RawNode) = |call| {
        watched::forget(call, &[node]);
        // SAFETY: the program is done with the node.
        ask(|it| unsafe { it.destroy_node(node) })
    };
    cudaGraphDebugDotPrint(graph: RawGraph, path: *const c_char, flags: u32) = |_| {
        require!(!path.is_null(), "the path is null");
        // SAFETY: the program gave a C string.
        ask(|it| it.print_graph(graph, unsafe { CStr::from_ptr(path) }, flags))
    };

    cudaGraphGetNodes(graph: RawGraph, out: Out<RawNode>, count: Out<usize>) = |_| {
        give([(out, ask(|it| it.nodes(graph, false))?)], None, count)
    };
    cudaGraphGetRootNodes(graph: RawGraph, out: Out<RawNode>, count: Out<usize>) = |_| {
        give([(out, ask(|it| it.nodes(graph, true))?)], None, count)
    };
    cudaGraphNodeGetDependencies(node: RawNode, out: Out<RawNode>, data: Out<EdgeData>, count: Out<usize>) = |_| {
        give_neighbours(node, false, out, data, count)
    };
    cudaGraphNodeGetDependentNodes(node: RawNode, out: Out<RawNode>, data: Out<EdgeData>, count: Out<usize>) = |_| {
        give_neighbours(node, true, out, data, count)
    };
    cudaGraphGetEdges(
        graph: RawGraph, from: Out<RawNode>, to: Out<RawNode>, data: Out<EdgeData>, count: Out<usize>,
    ) = |_| {
        let (earlier, later, all) = ask(|it| it.edges(graph))?.into_iter().collect();
        give([(from, earlier), (to, later)], Some((data, all)), count)
    };
    cudaGraphAddDependencies(
        graph: RawGraph, from: In<RawNode>, to: In<RawNode>, data: In<EdgeData>, count: usize,
    ) = |_| {
        set_edges(graph, [from, to], data, count, true)
    };
    cudaGraphRemoveDependencies(
        graph: RawGraph, from: In<RawNode>, to: In<RawNode>, data: In<EdgeData>, count: usize,
    ) = |_| {
        set_edges(graph, [from, to], data, count, false)
    };
}

/// Refuses to leave out the data of edges that are not ordinary.
pub fn check_lossless(data: &[EdgeData]) -> Result<()> {
    let are_ordinary = data.iter().all(EdgeData::is_ordinary);
    require!(are_ordinary, codes::LOSSY_QUERY, "an edge is not ordinary: give a list for the edges' data too");
    Ok(())
}

fn give_neighbours(
    node: RawNode,
    later: bool,
    out: Out<RawNode>,
    data: Out<EdgeData>,
    count: Out<usize>,
) -> Result<()> {
    let (nodes, all) = ask(|it| it.neighbours(node, later))?.into_iter().unzip();
    give([(out, nodes)], Some((data, all)), count)
}

/// Gives lists of one length. Without room for them, `count` gets that length. With it, `count` says how much there
/// is, and gets how much was used.
fn give<const N: usize>(
    lists: [(Out<RawNode>, Vec<RawNode>); N],
    data: Option<(Out<EdgeData>, Vec<EdgeData>)>,
    count: Out<usize>,
) -> Result<()> {
    let length = lists[0].1.len();
    if lists.iter().all(|(out, _)| out.is_null()) && data.as_ref().is_none_or(|(out, _)| out.is_null()) {
        return count.set(length);
    }
    let room = count.given().get("the count")?;
    require!(lists.iter().all(|(out, _)| !out.is_null()), "a list for the nodes is null");
    require!(room > 0, "the list has no room: give a null one to ask for the count");
    require!(room <= MOST_ROOM, "a list cannot have room for {room} nodes");
    match data {
        Some((out, all)) if out.is_null() => check_lossless(&all[..length.min(room)])?,
        Some((out, all)) => out.set_all(all.into_iter().chain(iter::repeat(EdgeData::default())).take(room))?,
        None => {}
    }
    for (out, nodes) in lists {
        out.set_all(nodes.into_iter().chain(iter::repeat(RawNode::default())).take(room))?;
    }
    count.set(length.min(room))
}

fn set_edges(
    graph: RawGraph,
    [from, to]: [In<RawNode>; 2],
    data: In<EdgeData>,
    count: usize,
    present: bool,
) -> Result<()> {
    let (from, to) = (links(from, data, count)?, to.list(count, "later nodes")?);
    let edges = Vec::from_iter(from.into_iter().zip(to).map(|((from, data), &to)| (from, to, data)));
    ask(|it| it.set_edges(graph, &edges, present))
}
