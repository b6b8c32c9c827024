//! Updating an executable graph: pairing its nodes with another graph's, and what may differ within a pair.
//!
//! As on a GPU, the last nodes are paired first, the latest of them first, and then the nodes that each pair follows,
//! in the order of their edges.

use super::{
    executable::{Flat, Outline},
    work::Work,
};
use crate::graphs::{CopyNode, Node, RawNode, UpdateReport};
use std::{
    collections::{HashMap, HashSet},
    mem,
};

/// `CUgraphExecUpdateResult`s.
const TOPOLOGY_CHANGED: u32 = 2;
const TYPE_CHANGED: u32 = 3;
const PARAMETERS_CHANGED: u32 = 5;
const ATTRIBUTES_CHANGED: u32 = 8;

type Failure = (UpdateReport, &'static str);

/// Gives a graph, or only the child graph of its step `parent`, all of the work of `new`, or none.
pub fn replace(old: &mut Flat, parent: Option<usize>, new: &Flat) -> Result<(), Failure> {
    let mut pairing = Pairing { old, new, partners: HashMap::new(), taken: HashSet::new() };
    pairing.pair_graphs(parent.map_or(&old.outline, |index| &old.steps[index].inner), &new.outline)?;
    for (theirs, ours) in pairing.partners {
        (old.steps[ours].work, old.steps[ours].latest) = (new.steps[theirs].work.clone(), new.steps[theirs].node);
    }
    Ok(())
}

struct Pairing<'a> {
    old: &'a Flat,
    new: &'a Flat,
    /// The old step of each new one.
    partners: HashMap<usize, usize>,
    /// The old steps that have a partner.
    taken: HashSet<usize>,
}

impl Pairing<'_> {
    fn pair_graphs(&mut self, old: &Outline, new: &Outline) -> Result<(), Failure> {
        if old.count != new.count {
            return Err(self.failure(TOPOLOGY_CHANGED, None, None, "the graphs have different numbers of nodes"));
        } else if old.last.len() != new.last.len() {
            let extra = new.last.iter().rev().nth(old.last.len()).copied();
            return Err(self.failure(TOPOLOGY_CHANGED, extra, None, "the graphs have different edges"));
        }
        let lasts = old.last.iter().rev().zip(new.last.iter().rev());
        let mut open = std::collections::VecDeque::from_iter(lasts.map(|(&ours, &theirs)| (ours, theirs)));
        for &(ours, theirs) in &open {
            self.partners.insert(theirs, ours);
            self.taken.insert(ours);
        }
        while let Some((ours, theirs)) = open.pop_front() {
            let (step, other) = (&self.old.steps[ours], &self.new.steps[theirs]);
            let differ = |from| self.failure(TOPOLOGY_CHANGED, Some(theirs), from, "the graphs have different edges");
            if step.edges.len() != other.edges.len() {
                return Err(differ(None));
            }
            check_change(&step.work, &other.work)
                .map_err(|(result, why)| self.failure(result, Some(theirs), None, why))?;
            self.pair_graphs(&step.inner, &other.inner)?;
            for (&(from, data), &(other_from, other_data)) in step.edges.iter().zip(&other.edges) {
                let partner = self.partners.get(&other_from).copied();
                if data != other_data || partner.map_or(self.taken.contains(&from), |partner| partner != from) {
                    return Err(self.failure(
                        TOPOLOGY_CHANGED,
                        Some(theirs),
                        Some(other_from),
                        "the graphs have different edges",
                    ));
                } else if partner.is_none() {
                    self.partners.insert(other_from, from);
                    self.taken.insert(from);
                    open.push_back((from, other_from));
                }
            }
        }
        Ok(())
    }

    fn failure(&self, result: u32, at: Option<usize>, from: Option<usize>, why: &'static str) -> Failure {
        let node = |index: Option<usize>| index.map_or(RawNode::default(), |index| self.new.steps[index].node);
        (UpdateReport { result, node: node(at), from_node: node(from) }, why)
    }
}

/// Refuses the changes that a GPU cannot make to a node of an executable graph.
pub fn check_change(old: &Work, new: &Work) -> Result<(), (u32, &'static str)> {
    let kinds = |copy: CopyNode| [copy.target, copy.source].map(|side| mem::discriminant(&side.memory));
    let is_flat = |copy: CopyNode| copy.extent[1..] == [1, 1];
    match (old.node, new.node) {
        (old, new) if old.kind() != new.kind() => Err((TYPE_CHANGED, "a node cannot change its type")),
        (Node::Kernel(_), _) if old.device != new.device => {
            Err((PARAMETERS_CHANGED, "a kernel cannot change its device"))
        }
        (Node::Kernel(_), _) if old.is_cooperative() != new.is_cooperative() => {
            Err((ATTRIBUTES_CHANGED, "a kernel cannot become cooperative, or stop being so"))
        }
        (Node::Copy(old), Node::Copy(new)) if kinds(old) != kinds(new) => {
            Err((PARAMETERS_CHANGED, "a copy cannot change its cudaMemcpyKind, or between an array and a pointer"))
        }
        (Node::Copy(old), Node::Copy(new)) if old != new && !(is_flat(old) && is_flat(new)) => {
            Err((PARAMETERS_CHANGED, "only a copy of one row can change"))
        }
        (Node::Fill(old), Node::Fill(new))
            if old.height.max(new.height) > 1
                && (old.width, old.height, old.pitch, old.element_bytes)
                    != (new.width, new.height, new.pitch, new.element_bytes) =>
        {
            Err((PARAMETERS_CHANGED, "a memset of several rows can change only its address and its value"))
        }
        _ => Ok(()),
    }
}
