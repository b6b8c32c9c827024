//! Memory that the back end allocates in stream order by itself: that of pools, and of graphs.

use crate::state::{history::is_readable, pool_lives::Claim};
use cuferry_core::hal::{MemoryKind, PointerInfo, pools::RawPool};
use parking_lot::RwLock;
use std::collections::BTreeMap;

/// A pool whose handle the program has.
#[derive(Clone)]
pub struct Pool {
    pub raw: RawPool,
    pub claim: Claim,
    pub kind: MemoryKind,
    /// Its device, unless its memory is the host's.
    pub ordinal: Option<usize>,
}

#[derive(Clone)]
pub struct Entry {
    pub bytes: usize,
    pub ordinal: usize,
    /// A graph allocates the same address at each launch, so its entry outlives a free.
    pub is_of_graph: bool,
    /// Keeps its pool alive in the back end.
    pub _claim: Option<Claim>,
}

/// Disjoint allocations, by their first bytes.
#[derive(Default)]
pub struct OrderedMemory(RwLock<BTreeMap<usize, Entry>>);

impl OrderedMemory {
    pub fn add(&self, address: usize, entry: Entry) {
        let (mut all, end) = (self.0.write(), address.saturating_add(entry.bytes));
        while let Some((&start, _)) = all.range(..end).next_back().filter(|(start, it)| **start + it.bytes > address) {
            all.remove(&start);
        }
        all.insert(address, entry);
    }

    /// Runs `free` if an allocation starts at `address`.
    pub fn free<E>(&self, address: usize, free: impl FnOnce() -> Result<(), E>) -> Option<Result<(), E>> {
        let entry = self.0.read().get(&address)?.clone();
        if entry.is_of_graph {
            return Some(free());
        }
        // Removed first, since another thread may be given the address as soon as it is free.
        self.0.write().remove(&address);
        Some(free().inspect_err(|_| self.add(address, entry)))
    }

    /// What an address is in that the driver does not know, as it may not a graph's before its launch.
    #[inline]
    pub fn find(&self, address: usize) -> Option<PointerInfo> {
        let (base, entry) = self.0.read().range(..=address).next_back().map(|(&base, it)| (base, it.clone()))?;
        let is_inside = entry.is_of_graph && address - base < entry.bytes && !is_readable(address);
        is_inside.then(|| PointerInfo::plain(MemoryKind::Device, base, entry.bytes, entry.ordinal, address))
    }
}
