//! Executable graphs: flat copies of graphs, and changing them.

use super::{
    State,
    launch::Lanes,
    objects::References,
    pairing::{check_change, replace},
    structure::{DEEPEST_NESTING, dead},
    work::Work,
};
use crate::{
    Code,
    cpu::{Outcome, Refusal, device::Device, new_handle, queues::Point},
    graphs::{EdgeData, InstantiationReport, Node, RawExecutable, RawGraph, RawNode, UpdateReport},
};
use std::collections::HashMap;

pub const AUTO_FREE: u64 = 1;
const DEVICE_LAUNCH: u64 = 4;
const USE_NODE_PRIORITY: u64 = 8;

/// `CUgraphInstantiateResult`s. The first is a `CUgraphExecUpdateResult` too.
const FAILED: u32 = 1;
const INVALID_STRUCTURE: u32 = 2;

pub struct Executable {
    pub device: usize,
    pub flags: u64,
    pub flat: Flat,
    pub lanes: Lanes,
    pub launches: u64,
    /// The end of the latest launch.
    pub end: Option<Point>,
    /// The graph whose memory nodes it has, which can have no other executable graph meanwhile.
    claimed: Option<RawGraph>,
}

/// A graph's nodes, each after those that it follows. A child graph's come just before the node that owns it.
#[derive(Default)]
pub struct Flat {
    pub steps: Vec<Step>,
    pub objects: Vec<References>,
    pub outline: Outline,
}

/// What an update compares first of a graph.
#[derive(Default)]
pub struct Outline {
    pub count: usize,
    /// The steps that no other of the graph follows.
    pub last: Vec<usize>,
}

pub struct Step {
    pub node: RawNode,
    /// The node that the latest update paired it with, or else the same.
    pub latest: RawNode,
    pub work: Work,
    /// Indices of earlier steps.
    pub after: Vec<usize>,
    pub is_enabled: bool,
    /// The edges to it in its own graph, from the indices of steps.
    pub edges: Vec<(usize, EdgeData)>,
    /// Of its child graph.
    pub inner: Outline,
}

impl Executable {
    fn index(&self, node: RawNode) -> Outcome<usize> {
        let found = self.flat.steps.iter().position(|step| step.node == node);
        found.ok_or_else(|| Refusal::invalid(format!("{:#x} is no node of the graph that was instantiated", node.0)))
    }

    /// The switch of a node that can be turned off.
    pub fn switch(&mut self, node: RawNode) -> Outcome<&mut bool> {
        let index = self.index(node)?;
        match &mut self.flat.steps[index] {
            Step { work: Work { node: Node::Kernel(_) | Node::Copy(_) | Node::Fill(_), .. }, is_enabled, .. } => {
                Ok(is_enabled)
            }
            _ => Err(Refusal::invalid("only kernel, copy and memset nodes can be turned off")),
        }
    }
}

impl State {
    pub fn executable(&mut self, handle: RawExecutable) -> Outcome<&mut Executable> {
        self.executables.get_mut(&handle).ok_or_else(|| dead("executable graph", handle.0))
    }

    pub fn instantiate(
        &mut self,
        device: &Device,
        handle: RawGraph,
        flags: u64,
        report: &mut InstantiationReport,
    ) -> Outcome<RawExecutable> {
        report.result = FAILED;
        let graph = self.graph(handle)?;
        if flags & !(AUTO_FREE | DEVICE_LAUNCH | USE_NODE_PRIORITY) != 0 || !flags & (AUTO_FREE | DEVICE_LAUNCH) == 0 {
            return Err(Refusal::invalid(format!("{flags:#x} is no combination of the flags that this call takes")));
        } else if flags & DEVICE_LAUNCH != 0 {
            return Err(Refusal::new(Code::NOT_SUPPORTED, "kernels on the CPU device cannot launch graphs"));
        } else if graph.is_child {
            return Err(Refusal::new(Code::NOT_SUPPORTED, "the graph belongs to a child graph node: clone it first"));
        } else if self.executables.values().any(|other| other.claimed == Some(handle)) {
            graph.refuse_memory_nodes("have two executable graphs at once")?;
        }
        let flat = self.flatten(handle).inspect_err(|_| report.result = INVALID_STRUCTURE)?;
        let allocations = flat.steps.iter().filter(|step| matches!(step.work.node, Node::Allocate(_)));
        allocations.flat_map(|step| &step.work.memory).for_each(|memory| memory.settle());
        let (lanes, claimed) = (Lanes::new(device.shared.scheduler.clone()), graph.has_memory_nodes.then_some(handle));
        let executable = Executable { device: device.ordinal, flags, flat, lanes, launches: 0, end: None, claimed };
        let made = RawExecutable(new_handle());
        self.executables.insert(made, executable);
        *report = InstantiationReport::default();
        Ok(made)
    }

    fn flatten(&self, graph: RawGraph) -> Outcome<Flat> {
        let mut flat = Flat::default();
        flat.outline = self.append(graph, &[], &mut flat, 0)?;
        Ok(flat)
    }

    /// Appends a graph whose first nodes follow the steps `entry`.
    fn append(&self, graph: RawGraph, entry: &[usize], flat: &mut Flat, depth: usize) -> Outcome<Outline> {
        if depth > DEEPEST_NESTING {
            self.check_depth(graph, depth)?;
        }
        let (graph, mut indices) = (self.graph(graph)?, HashMap::new());
        flat.objects.extend((!graph.objects.is_empty()).then(|| graph.objects.clone()));
        for node in graph.sorted()? {
            let (vertex, start) = (&graph.nodes[&node], flat.steps.len());
            let edges = Vec::from_iter(vertex.after.iter().map(|&(earlier, data)| (indices[&earlier], data)));
            let (mut after, mut inner) = (Vec::from_iter(edges.iter().map(|edge| edge.0)), Outline::default());
            if after.is_empty() {
                after.extend(entry);
            }
            if let Node::Child(child) = vertex.work.node {
                inner = self.append(child, &after, flat, depth + 1)?;
                after.extend(start..flat.steps.len());
            }
            indices.insert(node, flat.steps.len());
            flat.steps.push(Step {
                node,
                latest: node,
                work: vertex.work.clone(),
                after,
                is_enabled: true,
                edges,
                inner,
            });
        }
        Ok(Outline { count: graph.nodes.len(), last: graph.last.iter().map(|node| indices[node]).collect() })
    }

    /// Gives one node of an executable graph other work.
    pub fn change(&mut self, handle: RawExecutable, node: RawNode, mut work: Work) -> Outcome {
        self.owner(node)?;
        let child = if let Node::Child(child) = work.node { Some(self.flatten(child)?) } else { None };
        let executable = self.executable(handle)?;
        let (index, flat) = (executable.index(node)?, &mut executable.flat);
        let step = &mut flat.steps[index];
        work.attributes.clone_from(&step.work.attributes);
        check_change(&step.work, &work).map_err(|(_, why)| Refusal::invalid(why))?;
        if matches!(work.node, Node::Copy(copy) if copy.extent[1..] != [1, 1]) {
            return Err(Refusal::invalid(
                "only a copy of one dimension can be changed by itself: update the whole graph",
            ));
        }
        let Some(child) = child else {
            step.work = work;
            return Ok(());
        };
        replace(flat, Some(index), &child).map_err(|(_, why)| Refusal::new(Code::GRAPH_UPDATE_FAILURE, why))?;
        flat.objects.extend(child.objects);
        Ok(())
    }

    /// Gives an executable graph the work of another graph.
    pub fn update(&mut self, handle: RawExecutable, graph: RawGraph, report: &mut UpdateReport) -> Outcome {
        self.executable(handle).map(drop).and(self.graph(graph))?;
        *report = UpdateReport { result: FAILED, ..UpdateReport::default() };
        let (new, flat) = (self.flatten(graph)?, &mut self.executable(handle)?.flat);
        replace(flat, None, &new).map_err(|(found, why)| {
            *report = found;
            Refusal::new(Code::GRAPH_UPDATE_FAILURE, why)
        })?;
        (flat.objects, *report) = (new.objects, UpdateReport::default());
        Ok(())
    }
}
