//! Graphs as nodes and edges.

use super::{State, objects::References, work::Work};
use crate::{
    Code,
    cpu::{Outcome, Refusal, new_handle},
    graphs::{Edge, EdgeData, Link, Node, RawGraph, RawNode},
};
use std::collections::{BTreeMap, HashMap, HashSet};

/// Copying and flattening recurse into child graphs.
pub const DEEPEST_NESTING: usize = 64;

/// A `CUgraphDependencyType`, and the last of a kernel's ports.
const PROGRAMMATIC: u8 = 1;
const LAUNCH_COMPLETION_PORT: u8 = 2;

#[derive(Default)]
pub struct Graph {
    /// Handles rise, so this is the order in which they were added.
    pub nodes: BTreeMap<RawNode, Vertex>,
    pub objects: References,
    /// Whether a node owns it.
    pub is_child: bool,
    /// Whether it was ever given a node that allocates or frees. As on a GPU, one that was refused counts.
    pub has_memory_nodes: bool,
    /// The nodes that no other follows, in the order in which they became so.
    pub last: Vec<RawNode>,
}

pub struct Vertex {
    pub work: Work,
    /// Whatever an edge's data allows, the node waits for all of the earlier one.
    pub after: Vec<Link>,
    /// The node that it was cloned from.
    pub original: Option<RawNode>,
}

impl Graph {
    /// Refuses what cannot be done to a graph that allocates or frees.
    pub fn refuse_memory_nodes(&self, attempt: &str) -> Outcome {
        match self.has_memory_nodes {
            true => Err(Refusal::new(Code::NOT_SUPPORTED, format!("a graph that allocates or frees cannot {attempt}"))),
            false => Ok(()),
        }
    }

    /// Refuses a list with a node of another graph, or with one node twice.
    pub fn check_members(&self, nodes: &[RawNode]) -> Outcome {
        let mut seen = HashSet::new();
        match nodes.iter().find(|&node| !self.nodes.contains_key(node) || !seen.insert(node)) {
            Some(node) => Err(Refusal::invalid(format!("{:#x} is no node of the graph, or is listed twice", node.0))),
            None => Ok(()),
        }
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        self.nodes.iter().flat_map(|(&to, vertex)| vertex.after.iter().map(move |&(from, data)| (from, to, data)))
    }

    /// Notes that these nodes have lost an edge to a later one.
    fn note_unfollowed(&mut self, nodes: impl IntoIterator<Item = RawNode>) {
        for node in nodes {
            if !self.edges().any(|edge| edge.0 == node) {
                self.last.push(node);
            }
        }
    }

    /// Every node, after those that it follows.
    pub fn sorted(&self) -> Outcome<Vec<RawNode>> {
        let cycle = || Refusal::invalid("the graph's edges form a cycle");
        let (mut order, mut is_placed) = (Vec::new(), HashMap::new());
        for &last in &self.last {
            let mut path = vec![(last, self.nodes[&last].after.iter())];
            while let Some((node, earlier)) = path.last_mut() {
                match earlier.next().map(|&(next, _)| (next, is_placed.get(&next))) {
                    Some((_, Some(true))) => {}
                    Some((_, Some(false))) => return Err(cycle()),
                    Some((next, None)) => {
                        is_placed.insert(next, false);
                        path.push((next, self.nodes[&next].after.iter()));
                    }
                    None => {
                        is_placed.insert(*node, true);
                        order.push(*node);
                        path.pop();
                    }
                }
            }
        }
        if order.len() == self.nodes.len() { Ok(order) } else { Err(cycle()) }
    }
}

impl State {
    pub fn create_graph(&mut self) -> RawGraph {
        let handle = RawGraph(new_handle());
        self.graphs.insert(handle, Graph::default());
        handle
    }

    pub fn graph(&self, graph: RawGraph) -> Outcome<&Graph> {
        self.graphs.get(&graph).ok_or_else(|| dead("graph", graph.0))
    }

    pub fn graph_mut(&mut self, graph: RawGraph) -> Outcome<&mut Graph> {
        self.graphs.get_mut(&graph).ok_or_else(|| dead("graph", graph.0))
    }

    pub fn owner(&self, node: RawNode) -> Outcome<RawGraph> {
        self.owners.get(&node).copied().ok_or_else(|| dead("node", node.0))
    }

    pub fn vertex(&mut self, node: RawNode) -> Outcome<&mut Vertex> {
        let graph = self.owner(node)?;
        self.graph_mut(graph)?.nodes.get_mut(&node).ok_or_else(|| dead("node", node.0))
    }

    /// Adds checked work to a graph. A child graph is copied.
    pub fn insert(&mut self, graph: RawGraph, after: &[Link], mut work: Work) -> Outcome<RawNode> {
        let parent = self.graph(graph)?;
        parent.check_members(&Vec::from_iter(after.iter().map(|link| link.0)))?;
        after.iter().try_for_each(|&(from, data)| check_edge(&parent.nodes[&from].work.node, &work.node, data))?;
        if parent.is_child && work.memory.is_some() {
            return Err(Refusal::new(Code::NOT_SUPPORTED, "a child graph cannot allocate or free"));
        }
        self.graph_mut(graph)?.has_memory_nodes |= work.memory.is_some();
        match (&mut work.node, &work.memory) {
            (Node::Child(child), _) => *child = self.copy_child(*child)?,
            (Node::Allocate(_), Some(memory)) => memory.allocated_in(graph),
            (Node::Free(address), Some(memory)) => {
                let frees_it = |it: &Vertex| matches!(it.work.node, Node::Free(other) if other == *address);
                if self.graph(graph)?.nodes.values().any(frees_it) {
                    return Err(Refusal::invalid(format!("the graph already frees {address:#x}")));
                }
                memory.freed_in(graph)?;
            }
            _ => {}
        }
        let node = RawNode(new_handle());
        let parent = self.graph_mut(graph)?;
        parent.last.retain(|&other| after.iter().all(|link| link.0 != other));
        parent.last.push(node);
        parent.nodes.insert(node, Vertex { work, after: after.to_vec(), original: None });
        self.owners.insert(node, graph);
        Ok(node)
    }

    pub fn copy_child(&mut self, child: RawGraph) -> Outcome<RawGraph> {
        self.graph(child)?.refuse_memory_nodes("be a child")?;
        self.check_depth(child, 1)?;
        self.copy_graph(child, true)
    }

    pub fn check_depth(&self, graph: RawGraph, depth: usize) -> Outcome {
        if depth > DEEPEST_NESTING {
            let why = format!("the CPU device nests child graphs at most {DEEPEST_NESTING} deep");
            return Err(Refusal::new(Code::NOT_SUPPORTED, why));
        }
        self.graph(graph)?.nodes.values().try_for_each(|vertex| match vertex.work.node {
            Node::Child(child) => self.check_depth(child, depth + 1),
            _ => Ok(()),
        })
    }

    pub fn copy_graph(&mut self, original: RawGraph, is_child: bool) -> Outcome<RawGraph> {
        let source = self.graph(original)?;
        let handles: HashMap<_, _> = source.nodes.keys().map(|&node| (node, RawNode(new_handle()))).collect();
        let copy = |(node, vertex): (&RawNode, &Vertex)| {
            let after = vertex.after.iter().map(|&(earlier, data)| (handles[&earlier], data)).collect();
            (handles[node], Vertex { work: vertex.work.clone(), after, original: Some(*node) })
        };
        let (nodes, objects) = (source.nodes.iter().map(copy).collect(), source.objects.clone());
        let last = source.last.iter().map(|node| handles[node]).collect();
        let mut graph = Graph { nodes, objects, is_child, has_memory_nodes: false, last };
        for vertex in graph.nodes.values_mut() {
            if let Node::Child(child) = &mut vertex.work.node {
                *child = self.copy_graph(*child, true)?;
            }
        }
        let handle = RawGraph(new_handle());
        self.owners.extend(graph.nodes.keys().map(|&node| (node, handle)));
        self.graphs.insert(handle, graph);
        Ok(handle)
    }

    pub fn destroy_graph(&mut self, graph: RawGraph) -> Outcome {
        if self.graph(graph)?.is_child {
            return Err(Refusal::invalid("the graph belongs to a child graph node: destroy that"));
        } else if self.is_being_captured(graph) {
            return Err(Refusal::new(Code::ILLEGAL_STATE, "the graph is being captured: end the capture first"));
        }
        self.discard(graph);
        Ok(())
    }

    pub fn discard(&mut self, graph: RawGraph) {
        for (node, vertex) in self.graphs.remove(&graph).into_iter().flat_map(|graph| graph.nodes) {
            self.forget(node, &vertex);
        }
    }

    pub fn destroy_node(&mut self, node: RawNode) -> Outcome {
        let handle = self.owner(node)?;
        if self.is_being_captured(handle) {
            return Err(Refusal::new(Code::ILLEGAL_STATE, "a graph cannot lose a node while it is being captured"));
        }
        let graph = self.graph_mut(handle)?;
        graph.refuse_memory_nodes("lose a node")?;
        graph.nodes.values_mut().for_each(|vertex| vertex.after.retain(|link| link.0 != node));
        if let Some(vertex) = graph.nodes.remove(&node) {
            graph.last.retain(|&other| other != node);
            graph.note_unfollowed(vertex.after.iter().map(|link| link.0));
            self.forget(node, &vertex);
        }
        Ok(())
    }

    fn forget(&mut self, node: RawNode, vertex: &Vertex) {
        self.owners.remove(&node);
        if let Node::Child(child) = vertex.work.node {
            self.discard(child);
        }
    }

    /// Adds or removes edges. As on a GPU, those before a refused one stay as they were made.
    pub fn set_edges(&mut self, graph: RawGraph, edges: &[Edge], present: bool) -> Outcome {
        let graph = self.graph_mut(graph)?;
        if !present && !edges.is_empty() {
            graph.refuse_memory_nodes("lose an edge")?;
        }
        for &(from, to, data) in edges {
            graph.check_members(&[from, to])?;
            if graph.nodes[&to].after.iter().any(|link| link.0 == from) == present {
                let state = if present { "already" } else { "not" };
                return Err(Refusal::invalid(format!("the edge from {:#x} to {:#x} is {state} there", from.0, to.0)));
            } else if present {
                check_edge(&graph.nodes[&from].work.node, &graph.nodes[&to].work.node, data)?;
                graph.nodes.entry(to).and_modify(|vertex| vertex.after.push((from, data)));
                graph.last.retain(|&other| other != from);
            } else {
                graph.nodes.entry(to).and_modify(|vertex| vertex.after.retain(|link| link.0 != from));
                graph.note_unfollowed([from]);
            }
        }
        Ok(())
    }
}

/// Refuses data that an edge between these nodes cannot have.
fn check_edge(from: &Node, to: &Node, data: EdgeData) -> Outcome {
    let is_kernel = |node: &Node| matches!(node, Node::Kernel(_));
    let is_possible = match (data.kind, data.from_port) {
        (0, 0) => true,
        (0, LAUNCH_COMPLETION_PORT) => is_kernel(from),
        (PROGRAMMATIC, 1..=LAUNCH_COMPLETION_PORT) => is_kernel(from) && is_kernel(to),
        _ => false,
    };
    match is_possible && data.to_port == 0 && data.reserved == [0; 5] {
        true => Ok(()),
        false => Err(Refusal::invalid(format!("an edge between these nodes cannot have {data:?}"))),
    }
}

pub fn dead(kind: &str, handle: usize) -> Refusal {
    Refusal::invalid(format!("{handle:#x} is no live {kind}"))
}
