//! A graph in Graphviz's DOT language.

use super::State;
use crate::{
    cpu::Outcome,
    graphs::{Node, RawGraph},
};

impl State {
    /// With `details`, each node shows its parameters.
    pub fn to_dot(&self, graph: RawGraph, details: bool) -> Outcome<String> {
        self.check_depth(graph, 0)?;
        Ok(format!("digraph dot {{\n{}}}\n", self.cluster(graph, details)?))
    }

    fn cluster(&self, handle: RawGraph, details: bool) -> Outcome<String> {
        let (graph, number) = (self.graph(handle)?, handle.0);
        let mut text = format!("subgraph cluster_{number} {{\nlabel=\"graph {number:#x}\";\n");
        for (node, vertex) in &graph.nodes {
            let (name, parameters) = describe(&vertex.work.node);
            let parameters = if details && !parameters.is_empty() { format!("\\n{parameters}") } else { String::new() };
            text += &format!("node_{} [label=\"{name}{parameters}\"];\n", node.0);
            if let Node::Child(child) = vertex.work.node {
                text += &self.cluster(child, details)?;
            }
        }
        text.extend(graph.edges().map(|(from, to, _)| format!("node_{} -> node_{};\n", from.0, to.0)));
        Ok(text + "}\n")
    }
}

fn describe(node: &Node) -> (&'static str, String) {
    match node {
        Node::Kernel(it) => ("kernel", format!("{:?} blocks of {:?} threads", it.shape.grid, it.shape.block)),
        Node::Copy(it) => ("memcpy", format!("{:?} bytes", it.extent)),
        Node::Fill(it) => ("memset", format!("{} x {} of {:#x} at {:#x}", it.width, it.height, it.value, it.address)),
        Node::Host(it) => ("host function", format!("data {:#x}", it.data)),
        Node::Child(it) => ("child graph", format!("graph {:#x}", it.0)),
        Node::Wait(it) => ("event wait", format!("event {:#x}", it.as_raw())),
        Node::Record(it) => ("event record", format!("event {:#x}", it.as_raw())),
        Node::Allocate(it) => ("allocation", format!("{} bytes at {:#x}", it.bytes, it.address)),
        Node::Free(address) => ("free", format!("{address:#x}")),
        Node::Empty | Node::Conditional(_) | Node::Other(_) => ("empty", String::new()),
    }
}
