//! Finds freed pointers in captured graphs whose nodes the front end does not describe.
//!
//! It remembers the pointers of the kernels that were launched in the stream that began a capture. Whatever may change
//! a graph's nodes makes it forget that graph.

use super::{Machine, graphs::Step, kernels::words};
use crate::finding::CallSite;
use cuferry_core::calls::{GraphNode, NodeWork, StreamHandle};
use std::{collections::HashMap, sync::Arc};

/// Past either limit, further ones are not remembered.
const MOST_LAUNCHES: usize = 1 << 14;
const MOST_GRAPHS: usize = 1 << 10;
/// This handle is another stream in each thread, so captures in it cannot be told apart.
const PER_THREAD: usize = 2;

/// A step in the life of a captured graph. Handles are the program's.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "each variant's line names its fields")]
pub enum Capture {
    /// A stream has begun to capture.
    Begin(StreamHandle),
    /// The `stream` has ended its capture, and given this `graph` if that succeeded.
    End { stream: StreamHandle, graph: Option<usize> },
    /// The `executable` has been made from the `graph`.
    Instantiate { executable: usize, graph: usize },
    /// The `executable` is about to be launched.
    Launch { executable: usize },
    /// This graph is about to be destroyed.
    ForgetGraph(usize),
    /// A node of some graph is about to be changed or destroyed.
    ForgetGraphs,
    /// This executable graph is about to be changed or destroyed.
    ForgetExecutable(usize),
}

#[derive(Default)]
pub struct Captures {
    streams: HashMap<usize, Vec<Step>>,
    graphs: HashMap<usize, Arc<[Step]>>,
    executables: HashMap<usize, Arc<[Step]>>,
}

impl Machine {
    pub fn note_capture(&mut self, capture: Capture, call: &CallSite) {
        // PyTorch has just allocated and filled its generator's seed in this stream. A replay fills it again in its own
        // stream, with no wait between the two.
        if let Capture::Begin(stream) = capture
            && self.operations.has_begun
        {
            self.operations.forget_uses();
            self.finish(&self.order.latest(self.order.queue(stream, 0, 0).id), call);
        }
        let Captures { streams, graphs, executables } = &mut self.captures;
        let keep = |all: &mut HashMap<_, _>, handle: usize, steps: Option<Arc<[Step]>>| match steps {
            Some(steps) if all.len() < MOST_GRAPHS => _ = all.insert(handle, steps),
            _ => _ = all.remove(&handle),
        };
        match capture {
            Capture::Begin(stream) => {
                if stream.0 != PER_THREAD {
                    streams.insert(stream.0, Vec::new());
                }
            }
            Capture::End { stream, graph } => {
                let steps = streams.remove(&stream.0).map(Into::into);
                graph.into_iter().for_each(|graph| keep(graphs, graph, steps.clone()));
            }
            Capture::Instantiate { executable, graph } => keep(executables, executable, graphs.get(&graph).cloned()),
            Capture::Launch { executable } => {
                let steps = executables.get(&executable).cloned().unwrap_or_default();
                _ = steps.iter().any(|step| self.check_memory_is_there(step, call));
            }
            Capture::ForgetGraph(graph) => _ = graphs.remove(&graph),
            Capture::ForgetGraphs => {
                streams.clear();
                graphs.clear();
            }
            Capture::ForgetExecutable(executable) => _ = executables.remove(&executable),
        }
    }

    pub(super) fn capture_launch(
        &mut self,
        stream: StreamHandle,
        kernel: &str,
        arguments: Option<&[&[u8]]>,
        call: &CallSite,
    ) {
        if self.captures.streams.get(&stream.0).is_none_or(|steps| steps.len() == MOST_LAUNCHES) {
            return;
        }
        // Only the pointers matter.
        let arguments = Some(words(arguments).map(|(_, word)| word.to_ne_bytes().into()).collect());
        let work = NodeWork::Kernel { kernel: kernel.into(), grid: [1; 3], block: [1; 3], arguments };
        let definition = self.define(&work, call);
        if let Some(steps) = self.captures.streams.get_mut(&stream.0).filter(|_| !definition.allocations.is_empty()) {
            steps.push(Step { node: GraphNode { handle: 0, after: Vec::new(), work }, definition, is_enabled: true });
        }
    }
}
