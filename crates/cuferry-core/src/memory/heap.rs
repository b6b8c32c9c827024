//! A device's pools, and the allocations that come from them.

use super::{
    DeviceBlock, PinnedBlock, PoolStats, Record, Registry,
    pool::{Carving, Lease, Pending, Pool},
    quarantine::{Freed, Quarantine},
};
use crate::{
    Bytes, Engine, Error, ErrorKind, Result,
    calls::is_watched,
    host::{
        pages::{self, HUGE_PAGE},
        thread,
    },
    observer::{Observed, Site},
    order::{Fence, StreamKey, Uses, is_executor_thread},
    units::{KIB, MIB},
};
use cuferry_hal::{Backend, MemoryKind, Properties};
use parking_lot::Mutex;
use std::{fmt::Write, mem::ManuallyDrop, sync::Arc};

const PINNED_CACHE: usize = 1024 * MIB;
/// A device pool keeps at most the device's memory divided by this.
const DEVICE_CACHE_DIVISOR: usize = 4;
/// The CPU device's memory is the host's, and a cached block keeps every page that was written or poisoned.
const CPU_DEVICE_CACHE: usize = 256 * MIB;
const LARGEST_LISTED: usize = 5;

/// How an allocation was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// Device memory from the stream-ordered pool.
    Pooled,
    /// Device memory that is one whole block of the driver's, so that it can be shared with another process.
    WholeBlock,
    /// Managed memory.
    Managed,
    /// Pinned memory from the pinned pool. From 4 KiB up, it is whole pages.
    Pinned,
    /// The user's host memory, pinned where it is.
    Registered,
}

impl Origin {
    /// The kind of memory.
    pub fn kind(self) -> MemoryKind {
        match self {
            Self::Pooled | Self::WholeBlock => MemoryKind::Device,
            Self::Managed => MemoryKind::Managed,
            Self::Pinned | Self::Registered => MemoryKind::Pinned,
        }
    }
}

/// Something that frees itself on drop.
type Owner = Box<dyn Send + Sync>;

/// All the memory that cuferry holds for one device.
pub struct Heap {
    /// For [`Origin::Pooled`], [`Origin::WholeBlock`] and [`Origin::Pinned`].
    pools: [Pool<Owner, Fence>; 3],
    deferred: Mutex<Vec<(Vec<Fence>, Owner)>>,
    quarantine: Mutex<Quarantine>,
    registry: Arc<Registry>,
    engine: Arc<Engine>,
}

impl Heap {
    /// A heap that enters its allocations in `registry`.
    pub fn new(engine: Arc<Engine>, registry: Arc<Registry>) -> Arc<Self> {
        let device_cache = Self::default_cache_limit(engine.properties());
        let pools = [
            Pool::new(Carving::Shared { small_below: MIB, large_granule: 512 }, device_cache),
            Pool::new(Carving::Whole, device_cache),
            Pool::new(Carving::Shared { small_below: 4 * KIB, large_granule: 4 * KIB }, PINNED_CACHE),
        ];
        Arc::new(Self { pools, deferred: Mutex::default(), quarantine: Mutex::default(), registry, engine })
    }

    /// How much freed memory each pool of a device keeps, unless it is given another limit.
    pub fn default_cache_limit(device: &Properties) -> usize {
        let share = device.total_memory / DEVICE_CACHE_DIVISOR;
        if device.capabilities.gpu_code { share } else { share.min(CPU_DEVICE_CACHE) }
    }

    /// What every address is.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// Allocates memory with whatever contents. Zero bytes get address 0.
    ///
    /// Naming a `stream` allows memory that its earlier work is still using; [`Allocation::uses`] then has that work.
    #[inline]
    pub fn allocate(
        self: &Arc<Self>,
        origin: Origin,
        bytes: usize,
        stream: Option<StreamKey>,
        site: Site,
    ) -> Result<Allocation> {
        let mut allocation = Allocation::empty(self.clone(), origin, site);
        if bytes > 0 {
            let filled = self.fill(&mut allocation, bytes, stream.map(|key| key.0));
            filled.map_err(|error| self.engine.failed(self.explain(error, origin, bytes), site))?;
            allocation.enter(bytes);
        }
        Ok(allocation)
    }

    /// Pins the caller's memory until the allocation is dropped.
    ///
    /// # Safety
    /// The memory must stay mapped until then, and the allocation must not be dropped with work pending.
    pub unsafe fn register(self: &Arc<Self>, address: usize, bytes: usize, site: Site) -> Result<Allocation> {
        let mut allocation = Allocation::empty(self.clone(), Origin::Registered, site);
        if bytes > 0 {
            let backend = self.engine.backend();
            // SAFETY: the caller's promise.
            unsafe { backend.register(address, bytes) }.map_err(|error| self.engine.failed(error.into(), site))?;
            allocation.holding = Holding::Owned(Box::new(Registration(backend.clone(), address)));
            allocation.address = address;
            allocation.enter(bytes);
        }
        Ok(allocation)
    }

    /// Drops `owner` once `pending` work is over: now, or at a later allocation, trim or drop of the heap.
    pub fn defer(&self, pending: Vec<Fence>, owner: impl Send + Sync + 'static) {
        self.deferred.lock().push((pending, Box::new(owner)));
        self.reap_deferred();
    }

    /// How much a pool holds. Managed and registered memory have none.
    pub fn stats(&self, origin: Origin) -> PoolStats {
        let stats = self.pool(origin).map(Pool::stats).unwrap_or_default();
        let freed = self.quarantine.lock().bytes_of(origin).min(stats.in_use);
        PoolStats { in_use: stats.in_use - freed, cached: stats.cached + freed, ..stats }
    }

    /// Whether the driver's block that starts at `base` belongs to a pool, in use or not.
    pub fn has_block(&self, base: usize) -> bool {
        self.pools.iter().any(|pool| pool.has_chunk(base))
    }

    /// Caps what a pool keeps cached. Memory past the cap goes back to the driver, which waits for the device.
    pub fn set_cache_limit(&self, origin: Origin, bytes: usize) {
        if let Some(pool) = self.pool(origin) {
            pool.set_cache_limit(bytes);
        }
    }

    /// Gives a pool's idle memory back to the driver, down to `keep` bytes. Returns the bytes given back.
    pub fn trim(&self, origin: Origin, keep: usize) -> usize {
        self.reap_deferred();
        self.end_quarantine();
        self.pool(origin).map_or(0, |pool| pool.trim(keep))
    }

    /// Runs an allocation of the driver's. If memory is short, it gives back the cache, and then what is waiting to
    /// be freed, and tries again after each.
    pub fn with_room<T>(&self, mut attempt: impl FnMut(bool) -> Result<T>) -> Result<T> {
        self.reap_deferred();
        let mut result = attempt(false);
        for wait in [false, true] {
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
                self.end_quarantine();
                if wait {
                    let can_wait_for = |fence: &&Fence| !(is_executor_thread() && fence.is_early());
                    self.pending_frees().iter().filter(can_wait_for).for_each(|fence| _ = fence.wait());
                }
                self.reap_deferred();
                self.pools.iter().for_each(|pool| _ = pool.trim(0));
                result = attempt(true);
            }
        }
        result
    }

    #[inline]
    fn pool(&self, origin: Origin) -> Option<&Pool<Owner, Fence>> {
        match origin {
            Origin::Pooled => Some(&self.pools[0]),
            Origin::WholeBlock => Some(&self.pools[1]),
            Origin::Pinned => Some(&self.pools[2]),
            Origin::Managed | Origin::Registered => None,
        }
    }

    #[inline]
    fn fill(&self, allocation: &mut Allocation, bytes: usize, stream: Option<u64>) -> Result<()> {
        let (origin, backend) = (allocation.origin, self.engine.backend());
        let limit = match origin.kind() {
            MemoryKind::Device => backend.properties().total_memory,
            _ => pages::installed_memory() + backend.properties().total_memory * usize::from(origin == Origin::Managed),
        };
        if bytes > limit {
            return Err(cuferry_hal::Error::new(cuferry_hal::Code::OUT_OF_MEMORY, "allocate").into());
        }
        let Some(pool) = self.pool(origin) else {
            let block = self.with_room(|_| DeviceBlock::managed(backend, bytes))?;
            (allocation.address, allocation.holding) = (block.address(), Holding::Owned(Box::new(block)));
            return Ok(());
        };
        // The back end puts red zones around whole blocks itself.
        let (asked, bytes) = (bytes, bytes + if origin == Origin::WholeBlock { 0 } else { backend.red_zone(bytes) });
        let (lease, inherited) = match pool.take(bytes, stream, false) {
            Some(cached) => cached,
            None => self.with_room(|desperate| {
                if let Some(cached) = desperate.then(|| pool.take(bytes, stream, true)).flatten() {
                    return Ok(cached);
                }
                let chunk_bytes = pool.chunk_bytes(bytes, desperate);
                let (address, chunk, is_zeroed) = self.new_chunk(origin, chunk_bytes)?;
                allocation.is_zeroed = is_zeroed;
                Ok((pool.grow(chunk, address, chunk_bytes, bytes), Vec::new()))
            })?,
        };
        allocation.uses.inherit(lease.address..lease.address + asked, inherited);
        (allocation.address, allocation.holding) = (lease.address, Holding::Leased(lease));
        Ok(())
    }

    fn new_chunk(&self, origin: Origin, bytes: usize) -> Result<(usize, Owner, bool)> {
        let backend = self.engine.backend();
        if origin != Origin::Pinned {
            let block = DeviceBlock::new(backend, bytes)?;
            return Ok((block.address(), Box::new(block), false));
        }
        // The CPU device could not write shared pages that the checker has protected.
        let pages = || (!is_watched()).then(|| self.engine.shared_pages(bytes, backend.properties().numa_node))?;
        let block = PinnedBlock::new(backend, bytes, pages)?;
        let (address, is_zeroed) = (block.address(), block.began_zeroed());
        Ok((address, Box::new(block), is_zeroed))
    }

    fn end_quarantine(&self) {
        let released = self.quarantine.lock().take_all();
        self.give_back(released);
    }

    fn give_back(&self, released: Vec<Freed>) {
        for Freed { origin, lease, pending, .. } in released {
            if let Some(pool) = self.pool(origin) {
                pool.give_back(lease, pending);
            }
        }
    }

    fn reap_deferred(&self) {
        let is_over = |(pending, _): &mut (Vec<Fence>, Owner)| pending.iter().all(Pending::is_over);
        // Freeing can block, so it happens outside the lock.
        let over: Vec<_> = self.deferred.lock().extract_if(.., is_over).collect();
        drop(over);
    }

    /// All work that freed memory is waiting for.
    fn pending_frees(&self) -> Vec<Fence> {
        let deferred: Vec<Fence> = self.deferred.lock().iter().flat_map(|(pending, _)| pending.clone()).collect();
        self.pools.iter().flat_map(Pool::pending).chain(deferred).collect()
    }

    #[cold]
    fn explain(&self, error: Error, origin: Origin, bytes: usize) -> Error {
        if error.kind() != ErrorKind::OutOfMemory {
            return error;
        }
        let (device, kind) = (self.engine.properties(), origin.kind());
        let mut message = format!("out of memory: {} ({bytes} bytes) wanted", Bytes(bytes));
        _ = match (kind, self.engine.backend().memory_info()) {
            (MemoryKind::Device, Ok((free, total))) => write!(message, ", {} free of {}", Bytes(free), Bytes(total)),
            (MemoryKind::Pinned, _) => write!(message, ", {} pinned already", Bytes(self.stats(origin).in_use)),
            _ => Ok(()),
        };
        let is_rival = |record: &Record| record.ordinal == device.ordinal && record.origin.kind() == kind;
        for (index, record) in self.registry.largest(LARGEST_LISTED, is_rival).iter().enumerate() {
            message += if index == 0 { "; the largest live allocations are " } else { ", " };
            _ = match &record.label {
                Some(label) => write!(message, "{label:?} ({})", Bytes(record.bytes)),
                None => write!(message, "{} from {}", Bytes(record.bytes), record.site),
            };
        }
        error.reworded(message)
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.end_quarantine();
        let pending = self.pending_frees();
        let pools = self.pools.each_mut().map(|pool| std::mem::replace(pool, Pool::new(Carving::Whole, 0)));
        // If no thread can be started, leaking the memory is safer than freeing it while it is in use.
        let memory = ManuallyDrop::new((pools, std::mem::take(self.deferred.get_mut())));
        // The heap may be dropped by the very work that its memory waits for, and waiting here would deadlock.
        let would_deadlock =
            self.engine.backend().is_device_thread() || is_executor_thread() && pending.iter().any(Fence::is_early);
        let engine = self.engine.clone();
        let free = move || {
            let _engine = engine;
            pending.iter().for_each(|fence| _ = fence.wait());
            drop(ManuallyDrop::into_inner(memory));
        };
        if would_deadlock { _ = thread::spawn("cuferry-free", free) } else { free() }
    }
}

struct Registration(Arc<dyn Backend>, usize);

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: `Heap::register`'s caller promised that no work is pending.
        _ = unsafe { self.0.unregister(self.1) };
    }
}

/// Memory that is freed on drop, after the work in its [`uses`](Self::uses).
pub struct Allocation {
    address: usize,
    bytes: usize,
    origin: Origin,
    holding: Holding,
    is_zeroed: bool,
    is_reusable: bool,
    site: Site,
    uses: Uses,
    heap: Arc<Heap>,
}

enum Holding {
    Nothing,
    Leased(Lease),
    Owned(Owner),
}

impl Allocation {
    fn empty(heap: Arc<Heap>, origin: Origin, site: Site) -> Self {
        let (holding, uses) = (Holding::Nothing, Uses::default());
        Self { address: 0, bytes: 0, origin, holding, is_zeroed: false, is_reusable: true, site, uses, heap }
    }

    fn enter(&mut self, bytes: usize) {
        self.bytes = bytes;
        let (Self { address, origin, site, .. }, engine) = (&*self, &self.heap.engine);
        let ordinal = engine.properties().ordinal;
        let record = Record { address: *address, bytes, origin: *origin, ordinal, site: *site, label: None };
        engine.tell(*site, || Observed::Allocated(&record));
        self.heap.registry.insert(record);
    }

    /// Its first byte.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The size that was asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How it was made.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Makes new pinned memory zeros, unless it came so from the system.
    ///
    /// # Safety
    /// It must be [`Origin::Pinned`], allocated without a stream, and not in use yet.
    pub unsafe fn clear_pinned(&self) {
        let Self { address, bytes, .. } = *self;
        let pages = if self.is_zeroed { 0 } else { bytes.div_ceil(HUGE_PAGE) };
        self.heap.engine.in_parallel(pages, move |page| {
            let start = page * HUGE_PAGE;
            // SAFETY: each page is a separate part of the allocation, and is done before this function returns.
            unsafe { ((address + start) as *mut u8).write_bytes(0, HUGE_PAGE.min(bytes - start)) }
        });
    }

    /// The work that uses it.
    pub fn uses(&self) -> &Uses {
        &self.uses
    }

    /// Names it in messages.
    pub fn set_label(&self, label: &str) {
        self.heap.registry.set_label(self.address, label);
    }

    /// Keeps an [`Origin::WholeBlock`] from being cached when it is freed, as one that was exported must be.
    pub fn never_reuse(&mut self) {
        self.is_reusable = self.origin != Origin::WholeBlock;
    }

    /// Frees it, and tells the observer where.
    pub fn free(mut self, site: Site) {
        self.site = site;
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let heap = &self.heap;
        if let Some(record) = (self.bytes > 0).then(|| heap.registry.remove(self.address)).flatten() {
            heap.engine.tell(self.site, || Observed::Freed(&record));
        }
        let pending = self.uses.pending();
        match (std::mem::replace(&mut self.holding, Holding::Nothing), heap.pool(self.origin)) {
            (Holding::Leased(lease), _) if self.is_reusable && heap.engine.backend().red_zone(self.bytes) > 0 => {
                let freed = Freed { origin: self.origin, bytes: lease.bytes, lease, pending };
                let released = heap.quarantine.lock().add(freed);
                heap.give_back(released);
            }
            (Holding::Leased(lease), Some(pool)) if self.is_reusable => pool.give_back(lease, pending),
            (Holding::Leased(lease), Some(pool)) => heap.defer(pending, pool.evict(lease)),
            (Holding::Owned(owner), _) if !pending.is_empty() => heap.defer(pending, owner),
            _ => {}
        }
    }
}
