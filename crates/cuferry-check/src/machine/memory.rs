//! What lies at each address: allocations, what was freed lately, arrays and device variables.

use super::{
    Answers,
    pending::Work,
    ranges::{RangeMap, Scattered},
    shapes::Columns,
    unwritten::Unwritten,
};
use crate::finding::{CallSite, Mention};
use cuferry_core::{
    calls::Made,
    hal::{ArrayShape, MemoryKind, PointerInfo},
};
use std::{
    collections::{HashMap, VecDeque},
    fmt,
    ops::Range,
    sync::Arc,
};

/// How many freed allocations are remembered.
const MOST_FREED: usize = 1 << 14;
/// Arrays have no addresses, so each is given some here, where no memory can be.
const ARRAY_ADDRESSES: Range<usize> = 1 << 60..1 << 62;

pub fn kind_name(kind: MemoryKind) -> &'static str {
    match kind {
        MemoryKind::Pageable => "pageable host memory",
        MemoryKind::Pinned => "pinned host memory",
        MemoryKind::Device => "device memory",
        MemoryKind::Managed => "managed memory",
    }
}

/// What never changes about an allocation, a registration or an array.
#[derive(Debug)]
pub struct Allocation {
    pub address: usize,
    pub bytes: usize,
    pub kind: MemoryKind,
    pub made: Made,
    pub context: usize,
    pub call: CallSite,
    pub array: Option<ArrayShape>,
}

impl Allocation {
    pub fn range(&self) -> Range<usize> {
        self.address..self.address.saturating_add(self.bytes)
    }

    /// The width that was asked for, and the pitch that was given.
    pub fn rows(&self) -> Option<(usize, usize)> {
        match self.made {
            Made::Pitched { extent: [width, ..], pitch } if (1..=pitch).contains(&width) => Some((width, pitch)),
            _ => None,
        }
    }

    pub fn origin(&self) -> Mention {
        let verb = if self.made == Made::Registered { "registered" } else { "allocated" };
        (self.call.clone(), format!("{verb} {self}"))
    }
}

impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.array {
            Some(_) => write!(f, "an array of {} bytes", self.bytes),
            None => write!(f, "{} bytes of {} at {:#x}", self.bytes, kind_name(self.kind), self.address),
        }
    }
}

/// An allocation, with what has happened to it.
pub struct Live {
    pub allocation: Arc<Allocation>,
    pub unwritten: Unwritten,
    /// For pinned or managed memory: whether a kernel may have been given its address.
    pub is_shared: bool,
    /// Whether it has been the source or target of a copy.
    pub was_copied: bool,
    /// For a stream-ordered allocation, the point in its stream from which it may be used.
    pub ready: Option<Work>,
    /// Its latest use in each stream.
    pub uses: Vec<Work>,
    pub columns: Columns,
}

#[derive(Debug)]
pub struct Freed {
    pub allocation: Arc<Allocation>,
    pub call: CallSite,
    /// Freed to a stream-ordered pool, which may keep it mapped, so the driver may still report it as allocated.
    pub in_stream: bool,
}

#[derive(Debug)]
pub struct Variable {
    pub name: String,
    pub bytes: usize,
}

/// What an address is in.
#[derive(Clone, Debug)]
pub enum Target {
    Pageable,
    /// Memory that the driver knows, and the checker too if it saw it made.
    Known(PointerInfo, Option<Arc<Allocation>>),
    Freed(Arc<Freed>),
    /// The address is an array's handle.
    Handle(Option<Arc<Allocation>>),
    /// The host's placeholder for a device variable.
    Variable(Arc<Variable>),
}

#[derive(Default)]
pub struct Memory {
    pub live: RangeMap<Live>,
    freed: RangeMap<Arc<Freed>>,
    freed_by_age: VecDeque<Arc<Freed>>,
    /// The made-up address of each array, by its handle.
    arrays: HashMap<usize, usize>,
    array_bytes: usize,
    pub variables: RangeMap<Arc<Variable>>,
    /// Live pinned and managed allocations, which both the host and kernels can reach.
    pub reached_by_both: RangeMap<()>,
}

impl Memory {
    /// The range must be [vacant](Self::vacate).
    pub fn add(&mut self, allocation: Allocation, unwritten: Unwritten, ready: Option<Work>) {
        if allocation.kind != MemoryKind::Device {
            self.reached_by_both.insert(allocation.range(), ());
        }
        let (range, allocation) = (allocation.range(), Arc::new(allocation));
        let live = Live {
            allocation,
            unwritten,
            is_shared: false,
            was_copied: false,
            ready,
            uses: Vec::new(),
            columns: Columns::Untouched,
        };
        self.live.insert(range, live);
    }

    /// Forgets what was freed in a range that is in use again, and returns what still seems to be alive there.
    pub fn vacate(&mut self, range: Range<usize>) -> Vec<Arc<Allocation>> {
        self.freed.take_meeting(range.clone());
        self.live.meeting(range).map(|(_, live)| live.allocation.clone()).collect()
    }

    pub fn remove(&mut self, allocation: &Arc<Allocation>) -> Option<Live> {
        self.live.get(allocation.address).filter(|live| Arc::ptr_eq(&live.allocation, allocation))?;
        self.reached_by_both.remove(allocation.address);
        self.live.remove(allocation.address)
    }

    pub fn remember(&mut self, freed: Freed) {
        let freed = Arc::new(freed);
        self.freed.insert(freed.allocation.range(), freed.clone());
        self.freed_by_age.push_back(freed);
        if self.freed_by_age.len() > MOST_FREED
            && let Some(oldest) = self.freed_by_age.pop_front()
            && self.freed(oldest.allocation.address).is_some_and(|there| Arc::ptr_eq(there, &oldest))
        {
            self.freed.remove(oldest.allocation.address);
        }
    }

    pub fn allocation(&self, address: usize) -> Option<&Arc<Allocation>> {
        Some(&self.live.get(address)?.allocation)
    }

    pub fn allocations(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.live.meeting(0..usize::MAX).map(|(_, live)| &live.allocation)
    }

    pub fn freed(&self, address: usize) -> Option<&Arc<Freed>> {
        self.freed.get(address)
    }

    /// Gives an array its addresses.
    pub fn place_array(&mut self, handle: usize, bytes: usize) -> usize {
        let address = ARRAY_ADDRESSES.start + self.array_bytes;
        self.array_bytes = (self.array_bytes + bytes.min(1 << 40)) % ARRAY_ADDRESSES.len();
        self.arrays.insert(handle, address);
        address
    }

    pub fn array(&self, handle: usize) -> Option<&Arc<Allocation>> {
        self.allocation(*self.arrays.get(&handle)?)
    }

    pub fn forget_array(&mut self, handle: usize) -> Option<Arc<Allocation>> {
        let address = self.arrays.remove(&handle)?;
        self.allocation(address).cloned()
    }

    /// What is at an address. The system may have given out freed addresses again, which `is_reused` decides.
    pub fn locate(&self, address: usize, answers: &Answers, is_reused: impl FnOnce(&Freed) -> bool) -> Target {
        match (answers.get(address), self.freed(address)) {
            (Some(_), Some(freed)) if freed.in_stream => Target::Freed(freed.clone()),
            (Some(info), _) => Target::Known(info, self.allocation(address).cloned()),
            (None, Some(freed)) if !is_reused(freed) => Target::Freed(freed.clone()),
            (None, _) => match (self.array(address), self.variables.get(address)) {
                (Some(array), _) => Target::Handle(Some(array.clone())),
                (_, Some(variable)) => Target::Variable(variable.clone()),
                _ => Target::Pageable,
            },
        }
    }

    /// Names some bytes by their place in their allocation, and says where that came from.
    pub fn describe(&self, bytes: &Scattered) -> (String, Option<Mention>) {
        match self.allocation(bytes.span.start) {
            Some(allocation) => {
                let what = if allocation.array.is_some() { "an array" } else { kind_name(allocation.kind) };
                let bytes = bytes.counted_from(allocation.address);
                (format!("{bytes} of {what} ({} bytes)", allocation.bytes), Some(allocation.origin()))
            }
            None => (format!("{} bytes from {:#x}", bytes.count, bytes.span.start), None),
        }
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        let uses: usize = self.live.meeting(0..usize::MAX).map(|(_, live)| 1 + live.uses.len()).sum();
        uses + self.freed.len() + self.freed_by_age.len() + self.arrays.len()
    }
}
