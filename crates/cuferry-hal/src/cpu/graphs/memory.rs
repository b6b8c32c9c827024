//! The memory of allocation nodes. Each has its own addresses for as long as a graph or the program can use them.

use super::executable::Step;
use crate::{
    Code, MemoryKind, RawStream,
    cpu::{
        Outcome, Refusal,
        device::Device,
        queues::JobKind,
        space::{AddressSpace, Block},
    },
    graphs::{AllocationNode, Node, RawGraph},
    pools::PoolProperties,
};
use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// `CUgraphMem_attribute`s.
const USED: i32 = 0;
const USED_PEAK: i32 = 1;
const RESERVED: i32 = 2;
const RESERVED_PEAK: i32 = 3;

pub struct GraphAllocation {
    space: Arc<AddressSpace>,
    block: Arc<Block>,
    graph: OnceLock<RawGraph>,
    is_freed_in_its_graph: AtomicBool,
    is_settled: AtomicBool,
    /// Whether it counts as reserved: from a launch or an upload until a trim.
    is_reserved: AtomicBool,
}

impl GraphAllocation {
    pub fn allocated_in(&self, graph: RawGraph) {
        _ = self.graph.set(graph);
    }

    /// Settles that its own graph does not free it, unless that has a node for it already.
    pub fn settle(&self) {
        self.is_settled.store(true, Relaxed);
    }

    pub fn freed_in(&self, graph: RawGraph) -> Outcome {
        let (is_its_own, base) = (self.graph.get() == Some(&graph), self.block.base);
        if is_its_own && self.is_settled.load(Relaxed) {
            Err(Refusal::invalid(format!(
                "{base:#x} is freed by another graph, or its own was instantiated without freeing it"
            )))
        } else if self.is_freed_in_its_graph.fetch_or(is_its_own, Relaxed) {
            Err(Refusal::invalid(format!("the graph that allocates {base:#x} also frees it")))
        } else {
            self.settle();
            Ok(())
        }
    }
}

impl Drop for GraphAllocation {
    fn drop(&mut self) {
        _ = self.space.remove(&self.block);
    }
}

#[derive(Default)]
pub struct GraphMemory {
    all: HashMap<usize, Weak<GraphAllocation>>,
    /// What queued launches have allocated, and nothing queued has freed.
    live: HashMap<usize, Arc<GraphAllocation>>,
    /// By device and attribute.
    peaks: HashMap<(usize, i32), usize>,
}

impl GraphMemory {
    /// Gives an allocation node its address.
    pub fn reserve(&mut self, device: &Device, node: &mut AllocationNode) -> Outcome<Arc<GraphAllocation>> {
        let (space, ordinal) = (device.shared.space.clone(), device.ordinal_of(node.pool.location)?);
        if node.pool.allocation_type != PoolProperties::PINNED {
            return Err(Refusal::invalid("a graph allocates only cudaMemAllocationTypePinned"));
        } else if node.pool.handle_types != 0 {
            return Err(Refusal::new(Code::NOT_SUPPORTED, "a graph's memory cannot be shared with other processes"));
        }
        let block = space.allocate_block(MemoryKind::Device, node.bytes, ordinal)?;
        // The list of peers is the caller's, and no CPU device needs it.
        (node.address, node.peers, node.peer_count) = (block.base, 0, 0);
        let (graph, is_freed_in_its_graph, is_settled, is_reserved) = Default::default();
        let allocation =
            Arc::new(GraphAllocation { space, block, graph, is_freed_in_its_graph, is_settled, is_reserved });
        self.all.retain(|_, other| other.strong_count() > 0);
        self.all.insert(node.address, Arc::downgrade(&allocation));
        Ok(allocation)
    }

    pub fn find(&self, address: usize) -> Outcome<Arc<GraphAllocation>> {
        let found = self.all.get(&address).and_then(Weak::upgrade);
        found.ok_or_else(|| Refusal::invalid(format!("{address:#x} is not what an allocation node allocates")))
    }

    /// Refuses a launch that would allocate what is still allocated, or free what is not.
    pub fn admit(&self, steps: &[Step], frees_first: bool) -> Outcome {
        let mut allocated = HashSet::new();
        for step in steps {
            match step.work.node {
                Node::Allocate(AllocationNode { address, .. }) if self.live.contains_key(&address) && !frees_first => {
                    return Err(Refusal::invalid(format!(
                        "{address:#x}, which the last launch allocated, has not been freed: free it, or instantiate \
                         with cudaGraphInstantiateFlagAutoFreeOnLaunch"
                    )));
                }
                Node::Allocate(allocation) => _ = allocated.insert(allocation.address),
                Node::Free(address) if !allocated.contains(&address) && !self.live.contains_key(&address) => {
                    return Err(Refusal::invalid(format!("the graph frees {address:#x}, which is not allocated")));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn note_upload(&mut self, steps: &[Step]) {
        for memory in steps.iter().filter_map(|step| step.work.memory.as_ref()) {
            if !memory.is_reserved.swap(true, Relaxed) {
                self.raise(memory.block.ordinal, RESERVED_PEAK, self.reserved(memory.block.ordinal));
            }
        }
    }

    pub fn note_launch(&mut self, steps: &[Step]) {
        self.note_upload(steps);
        for (node, memory) in steps.iter().filter_map(|step| Some((step.work.node, step.work.memory.as_ref()?))) {
            match node {
                Node::Allocate(_) => self.live.insert(memory.block.base, memory.clone()),
                _ => self.live.remove(&memory.block.base),
            };
            self.raise(memory.block.ordinal, USED_PEAK, self.used(memory.block.ordinal));
        }
    }

    fn raise(&mut self, ordinal: usize, attribute: i32, bytes: usize) {
        let peak = self.peaks.entry((ordinal, attribute)).or_default();
        *peak = bytes.max(*peak);
    }

    fn of(&self, ordinal: usize) -> impl Iterator<Item = Arc<GraphAllocation>> {
        self.all.values().filter_map(Weak::upgrade).filter(move |it| it.block.ordinal == ordinal)
    }

    fn used(&self, ordinal: usize) -> usize {
        self.live.values().filter(|it| it.block.ordinal == ordinal).map(|it| it.block.bytes).sum()
    }

    fn reserved(&self, ordinal: usize) -> usize {
        self.of(ordinal).filter(|it| it.is_reserved.load(Relaxed)).map(|it| it.block.bytes).sum()
    }

    pub fn reset(&mut self, ordinal: usize) {
        self.live.retain(|_, it| it.block.ordinal != ordinal);
        self.peaks.retain(|key, _| key.0 != ordinal);
    }
}

impl Device {
    /// Frees graph memory in a stream's order, or else after waiting for the device. False if it is other memory.
    pub fn free_graph_memory(&self, address: usize, stream: Option<RawStream>) -> Outcome<bool> {
        let mut state = self.shared.graphs.state.lock();
        let Ok(allocation) = state.memory.find(address) else { return Ok(false) };
        if state.memory.live.remove(&address).is_none() {
            let why =
                format!("{address:#x} is not allocated: its graph has not been launched, or it was freed already");
            return Err(Refusal::invalid(why));
        }
        drop(state);
        match stream {
            Some(stream) => self.enqueue(stream, JobKind::Transfer, move || {
                drop(allocation);
                Ok(())
            })?,
            None => self.shared.scheduler.drain(allocation.block.ordinal),
        }
        Ok(true)
    }

    pub fn graph_memory_attribute(&self, attribute: i32) -> Outcome<usize> {
        let memory = &self.shared.graphs.state.lock().memory;
        match attribute {
            USED => Ok(memory.used(self.ordinal)),
            RESERVED => Ok(memory.reserved(self.ordinal)),
            USED_PEAK | RESERVED_PEAK => Ok(memory.peaks.get(&(self.ordinal, attribute)).copied().unwrap_or(0)),
            _ => Err(Refusal::invalid(format!("graph memory has no attribute {attribute}"))),
        }
    }

    pub fn set_graph_memory_attribute(&self, attribute: i32, value: u64) -> Outcome {
        if !matches!((attribute, value), (USED_PEAK | RESERVED_PEAK, 0)) {
            return Err(Refusal::invalid("of graph memory's attributes, only a peak can be set, and only to 0"));
        }
        self.shared.graphs.state.lock().memory.peaks.remove(&(self.ordinal, attribute));
        Ok(())
    }

    pub fn trim_graph_memory(&self) {
        let memory = &self.shared.graphs.state.lock().memory;
        let unused = memory.of(self.ordinal).filter(|it| !memory.live.contains_key(&it.block.base));
        unused.for_each(|it| it.is_reserved.store(false, Relaxed));
    }
}
