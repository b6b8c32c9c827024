//! Memory that the back end allocates in stream order by itself: that of pools, and of graphs.

use crate::state::{history::is_readable, pool_lives::Claim};
use cuferry_core::hal::{MemoryKind, PointerInfo};
use parking_lot::RwLock;
use std::collections::BTreeMap;

/// A pool whose handle the program has.
#[derive(Clone)]
pub struct Pool {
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

#[derive(Default)]
pub struct OrderedMemory(RwLock<Tables>);

#[derive(Default)]
struct Tables {
    /// The latest allocations.
    latest: Disjoint,
    /// Graphs' allocations, merged where they overlap. A graph reuses what it frees, but its earlier nodes still have
    /// those addresses, and can be given them again.
    of_graphs: Disjoint,
}

/// Entries by their first bytes.
#[derive(Default)]
struct Disjoint(BTreeMap<usize, Entry>);

impl Disjoint {
    /// Removes the last entry that has any of these bytes.
    fn take_overlap(&mut self, address: usize, bytes: usize) -> Option<(usize, Entry)> {
        let (&start, it) = self.0.range(..address.saturating_add(bytes)).next_back()?;
        if start + it.bytes > address { self.0.remove_entry(&start) } else { None }
    }

    #[inline]
    fn around(&self, address: usize) -> Option<(usize, &Entry)> {
        self.0
            .range(..=address)
            .next_back()
            .map(|(&base, it)| (base, it))
            .filter(|(base, it)| address - base < it.bytes)
    }
}

impl OrderedMemory {
    pub fn add(&self, address: usize, entry: Entry) {
        let Tables { latest, of_graphs } = &mut *self.0.write();
        let (mut start, mut end) = (address, address.saturating_add(entry.bytes));
        while let Some((base, old)) = of_graphs.take_overlap(address, entry.bytes) {
            if old.ordinal == entry.ordinal {
                (start, end) = (start.min(base), end.max(base + old.bytes));
            }
        }
        if entry.is_of_graph {
            of_graphs.0.insert(start, Entry { bytes: end - start, ..entry.clone() });
        }
        while latest.take_overlap(address, entry.bytes).is_some() {}
        latest.0.insert(address, entry);
    }

    /// Runs `free` if an allocation starts at `address`.
    pub fn free<E>(&self, address: usize, free: impl FnOnce() -> Result<(), E>) -> Option<Result<(), E>> {
        let entry = self.0.read().latest.0.get(&address)?.clone();
        if entry.is_of_graph {
            return Some(free());
        }
        // Removed first, since another thread may be given the address as soon as it is free.
        self.0.write().latest.0.remove(&address);
        Some(free().inspect_err(|_| self.add(address, entry)))
    }

    /// What an address is in that the driver does not know, as it may not a graph's before its launch.
    #[inline]
    pub fn find(&self, address: usize) -> Option<PointerInfo> {
        let info =
            |(base, it): (usize, &Entry)| PointerInfo::plain(MemoryKind::Device, base, it.bytes, it.ordinal, address);
        self.0.read().of_graphs.around(address).filter(|_| !is_readable(address)).map(info)
    }
}

#[test]
fn memory_that_a_graph_reuses_keeps_its_earlier_size() {
    let (memory, nowhere) = (OrderedMemory::default(), 1 << 32);
    let add = |offset: usize, bytes, is_of_graph| {
        memory.add(nowhere + offset, Entry { bytes, ordinal: 0, is_of_graph, _claim: None });
    };
    let found = |offset: usize| memory.find(nowhere + offset).map(|it| (it.base - nowhere, it.bytes));
    for (offset, bytes) in [(0, 100), (100, 400), (0, 400), (0, 10), (500, 20)] {
        add(offset, bytes, true);
    }
    assert_eq!([0, 499, 500, 520].map(found), [Some((0, 500)), Some((0, 500)), Some((500, 20)), None]);
    add(0, 10, false);
    assert_eq!([0, 500].map(found), [None, Some((500, 20))]);
}
