//! What lives at each address of a machine, and behind each array handle.

use super::{
    Config, Outcome, Refusal, Usage,
    arena::{Arena, Lease},
    dma,
    executor::Library,
    mapping::Mapping,
    new_handle, observer,
};
use crate::{ArrayShape, Code, MemoryKind};
use parking_lot::RwLock;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    ops::Range,
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
};

/// An allocation or a registration. Its memory lasts as long as it does.
pub(super) struct Block {
    pub base: usize,
    pub bytes: usize,
    pub ordinal: usize,
    pub storage: Storage,
}

pub(super) enum Storage {
    Device(Lease),
    Managed(Mapping),
    Pinned(Mapping),
    Registered,
    /// A `__device__` or `__constant__` variable, in its module's memory.
    Variable {
        _library: Arc<Library>,
    },
    /// A `__managed__` variable, in the program's memory.
    ManagedVariable,
    /// Another process's device memory, which starts `lead` bytes into both mappings.
    Imported {
        addresses: Mapping,
        backing: Mapping,
        lead: usize,
    },
}

impl Block {
    fn owning(storage: Storage, bytes: usize, ordinal: usize) -> Self {
        let base = match &storage {
            Storage::Device(lease) => lease.address(),
            Storage::Managed(mapping) | Storage::Pinned(mapping) => mapping.range().start,
            Storage::Imported { addresses, lead, .. } => addresses.range().start + lead,
            Storage::Registered | Storage::Variable { .. } | Storage::ManagedVariable => {
                unreachable!("this memory has an address already")
            }
        };
        Self { base, bytes, ordinal, storage }
    }

    pub fn kind(&self) -> MemoryKind {
        match self.storage {
            Storage::Device(_) | Storage::Imported { .. } | Storage::Variable { .. } => MemoryKind::Device,
            Storage::Managed(_) | Storage::ManagedVariable => MemoryKind::Managed,
            Storage::Pinned(_) | Storage::Registered => MemoryKind::Pinned,
        }
    }

    pub fn is_registered(&self) -> bool {
        matches!(self.storage, Storage::Registered)
    }

    /// Where the host finds the first byte.
    pub fn host(&self) -> usize {
        match &self.storage {
            Storage::Device(lease) => lease.host(),
            Storage::Imported { backing, lead, .. } => backing.range().start + lead,
            _ => self.base,
        }
    }

    /// Where the host finds `bytes` at `address`, if they all lie in this block.
    pub fn resolve(&self, address: usize, bytes: usize) -> Option<usize> {
        let offset = address.checked_sub(self.base)?;
        (bytes <= self.bytes.checked_sub(offset)?).then(|| self.host() + offset)
    }
}

/// A CUDA array. Its elements are packed, in a block that has no address for users.
#[derive(Clone)]
pub(super) struct Array {
    pub shape: ArrayShape,
    pub block: Arc<Block>,
}

pub(super) struct AddressSpace {
    arenas: Vec<Arc<Arena>>,
    blocks: RwLock<BTreeMap<usize, Arc<Block>>>,
    arrays: RwLock<HashMap<usize, Array>>,
    /// Each device that has access to another, and that other.
    pub peers: RwLock<HashSet<(usize, usize)>>,
    is_exposed: AtomicBool,
}

/// The last block that has any of the bytes from `address` to `end`.
fn overlapping(blocks: &BTreeMap<usize, Arc<Block>>, address: usize, end: usize) -> Option<&Arc<Block>> {
    blocks.range(..end).next_back().map(|(_, block)| block).filter(|block| block.base + block.bytes > address)
}

impl AddressSpace {
    pub fn new(config: &Config) -> Outcome<Self> {
        let arenas = (0..config.devices).map(|_| Arena::new(config.capacity, config.hold_back).map(Arc::new));
        Ok(Self {
            arenas: arenas.collect::<Outcome<_>>()?,
            blocks: RwLock::default(),
            arrays: RwLock::default(),
            peers: RwLock::default(),
            is_exposed: AtomicBool::new(false),
        })
    }

    pub fn arena(&self, ordinal: usize) -> Arc<Arena> {
        self.arenas[ordinal].clone()
    }

    /// Whether device memory is at its addresses.
    pub fn is_exposed(&self) -> bool {
        self.is_exposed.load(Acquire)
    }

    /// # Safety
    /// Nothing may be using any device memory.
    pub unsafe fn expose(&self) -> io::Result<()> {
        // SAFETY: the caller's promise.
        self.arenas.iter().try_for_each(|arena| unsafe { arena.expose() })?;
        self.is_exposed.store(true, Release);
        Ok(())
    }

    /// Free and total bytes of a device.
    pub fn room(&self, ordinal: usize) -> (usize, usize) {
        self.arenas[ordinal].room()
    }

    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for block in self.blocks.read().values() {
            match block.kind() {
                MemoryKind::Pinned => usage.pinned_bytes += block.bytes,
                _ => usage.device_bytes += block.bytes,
            }
        }
        for array in self.arrays.read().values() {
            usage.arrays += 1;
            usage.device_bytes += array.block.bytes;
        }
        usage
    }

    /// Allocates device, managed or pinned memory.
    pub fn allocate(&self, kind: MemoryKind, bytes: usize, ordinal: usize) -> Outcome<usize> {
        Ok(self.allocate_block(kind, bytes, ordinal)?.base)
    }

    pub fn allocate_block(&self, kind: MemoryKind, bytes: usize, ordinal: usize) -> Outcome<Arc<Block>> {
        if bytes == 0 {
            return Err(Refusal::invalid("an allocation cannot be empty"));
        }
        let host_memory = || {
            // `dma` can write through the checker's protection only in private pages.
            let is_private = kind == MemoryKind::Managed || dma::is_needed();
            let map = if is_private { Mapping::committed } else { Mapping::shared };
            map(bytes.saturating_add(observer::red_zone(bytes))).map_err(|error| {
                Refusal::new(Code::OUT_OF_MEMORY, format!("cannot get {bytes} bytes of host memory: {error}"))
            })
        };
        let storage = match kind {
            MemoryKind::Device => Storage::Device(self.arenas[ordinal].lease(bytes)?),
            MemoryKind::Managed => Storage::Managed(host_memory()?),
            MemoryKind::Pinned | MemoryKind::Pageable => Storage::Pinned(host_memory()?),
        };
        Ok(self.list(Arc::new(Block::owning(storage, bytes, ordinal))))
    }

    /// Gives new memory its place, and returns its address.
    pub fn insert(&self, storage: Storage, bytes: usize, ordinal: usize) -> usize {
        self.list(Arc::new(Block::owning(storage, bytes, ordinal))).base
    }

    /// Gives a block its addresses: for the first time, or again after it was [removed](Self::remove).
    pub fn list(&self, block: Arc<Block>) -> Arc<Block> {
        self.blocks.write().insert(block.base, block.clone());
        block
    }

    /// Whether a device's kernels may touch a block.
    pub fn reaches(&self, ordinal: usize, block: &Block) -> bool {
        block.kind() != MemoryKind::Device
            || block.ordinal == ordinal
            || self.peers.read().contains(&(ordinal, block.ordinal))
    }

    /// Lists a module's variable. An empty one has no address of its own, and so is left out.
    pub fn insert_at(&self, base: usize, bytes: usize, ordinal: usize, storage: Storage) -> Arc<Block> {
        let block = Arc::new(Block { base, bytes, ordinal, storage });
        self.blocks.write().extend((bytes > 0).then(|| (base, block.clone())));
        block
    }

    pub fn register(&self, address: usize, bytes: usize, ordinal: usize) -> Outcome {
        let end = self.host_range_end(address, bytes)?;
        let mut blocks = self.blocks.write();
        if let Some(block) = overlapping(&blocks, address, end) {
            let (code, how) = match block.storage {
                Storage::Registered => (Code::ALREADY_REGISTERED, "are already registered"),
                _ => (Code::INVALID_VALUE, "the device allocated"),
            };
            let detail =
                format!("{bytes} bytes at {address:#x} overlap {} at {:#x} that {how}", block.bytes, block.base);
            return Err(Refusal::new(code, detail));
        }
        blocks.insert(address, Arc::new(Block { base: address, bytes, ordinal, storage: Storage::Registered }));
        Ok(())
    }

    /// Takes a block's addresses away. Its memory goes when the last operation that uses it has.
    pub fn remove(&self, block: &Arc<Block>) -> Outcome {
        let mut blocks = self.blocks.write();
        if !blocks.get(&block.base).is_some_and(|live| Arc::ptr_eq(live, block)) {
            return Err(Refusal::invalid(format!("another thread released {:#x} meanwhile", block.base)));
        }
        blocks.remove(&block.base);
        Ok(())
    }

    pub fn block_at(&self, address: usize) -> Option<Arc<Block>> {
        overlapping(&self.blocks.read(), address, address.checked_add(1)?).cloned()
    }

    /// The block that has `address`, if a kernel on this device may touch it.
    pub fn reachable_from(&self, ordinal: usize, address: usize) -> Option<Arc<Block>> {
        self.block_at(address).filter(|block| self.reaches(ordinal, block))
    }

    /// Where the host finds one side of a transfer, and its block unless it is pageable. `bytes` is not 0.
    pub fn locate(&self, address: usize, bytes: usize) -> Outcome<(usize, Option<Arc<Block>>)> {
        // As in the driver, the first byte decides: pageable memory may run on into a registration.
        let Some(block) = self.block_at(address) else {
            return self.host_range_end(address, bytes).map(|_| (address, None));
        };
        match block.resolve(address, bytes) {
            Some(host) => Ok((host, Some(block))),
            None => Err(Refusal::invalid(format!(
                "{bytes} bytes at {address:#x} lie only partly in the {} bytes allocated or registered at {:#x}",
                block.bytes, block.base
            ))),
        }
    }

    /// The end of a range, if it can be host memory.
    fn host_range_end(&self, address: usize, bytes: usize) -> Outcome<usize> {
        let end = address.checked_add(bytes).filter(|&end| address != 0 && bytes != 0 && end <= isize::MAX as usize);
        let end = end.ok_or_else(|| Refusal::invalid(format!("{bytes} bytes at {address:#x} are no memory")))?;
        let mut devices = self.arenas.iter().map(|arena| arena.addresses());
        match devices.position(|device| device.start < end && address < device.end) {
            None => Ok(end),
            Some(ordinal) => Err(Refusal::invalid(format!(
                "{bytes} bytes at {address:#x} are neither host memory nor a live allocation of cpu:{ordinal}"
            ))),
        }
    }

    pub fn create_array(&self, shape: ArrayShape, bytes: usize, ordinal: usize) -> Outcome<usize> {
        let block = Block::owning(Storage::Device(self.arenas[ordinal].lease(bytes)?), bytes, ordinal);
        let handle = new_handle();
        self.arrays.write().insert(handle, Array { shape, block: Arc::new(block) });
        Ok(handle)
    }

    pub fn array(&self, handle: usize) -> Outcome<Array> {
        self.arrays.read().get(&handle).cloned().ok_or_else(|| Refusal::dead_handle("array", handle))
    }

    /// The elements of the array that has an address.
    pub fn array_at(&self, address: usize) -> Option<Range<usize>> {
        self.arrays
            .read()
            .values()
            .map(|it| it.block.base..it.block.base + it.block.bytes)
            .find(|it| it.contains(&address))
    }

    pub fn is_device_address(&self, address: usize) -> bool {
        self.arenas.iter().any(|arena| arena.addresses().contains(&address))
    }

    pub fn destroy_array(&self, handle: usize) -> Outcome {
        self.arrays.write().remove(&handle).map(drop).ok_or_else(|| Refusal::dead_handle("array", handle))
    }
}
