//! The device's own allocator in stream order: pools, and the memory of graphs.

use crate::{RawStream, Result};

/// The `CUmemPool_attribute` for how much freed memory a pool keeps.
pub const RELEASE_THRESHOLD: i32 = 4;

/// A `CUmemoryPool`. It must come from the back end that it is given to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct RawPool(pub(crate) usize);

impl RawPool {
    /// The handle as the driver knows it.
    pub const fn as_raw(self) -> usize {
        self.0
    }
}

/// `CUmemLocation`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Location {
    /// A `CUmemLocationType`.
    pub kind: i32,
    /// The number of the device or NUMA node.
    pub id: i32,
}

impl Location {
    /// The kind of a device.
    pub const DEVICE: i32 = 1;

    /// The device, if it names one.
    pub fn ordinal(self) -> Option<usize> {
        usize::try_from(self.id).ok().filter(|_| self.kind == Self::DEVICE)
    }
}

/// `CUmemPoolProps`, which the runtime lays out in the same way.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[expect(missing_docs, reason = "the fields are the driver's")]
pub struct PoolProperties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location: Location,
    pub security_attributes: usize,
    pub max_bytes: usize,
    pub usage_and_reserved: [u64; 7],
}

impl PoolProperties {
    /// `CU_MEM_ALLOCATION_TYPE_PINNED`: memory that does not migrate.
    pub const PINNED: u32 = 1;
}

/// `CUmemAccessDesc`, which the runtime lays out in the same way.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[expect(missing_docs, reason = "the fields are the driver's")]
pub struct Access {
    pub location: Location,
    pub flags: u32,
}

impl Access {
    /// The flags that allow everything.
    pub const READ_WRITE: u32 = 3;
}

/// Pools and graph memory. Attributes go by the driver's numbers, and each is given as 64 bits.
pub trait Pools {
    /// Creates a pool.
    fn create_pool(&self, properties: &PoolProperties) -> Result<RawPool>;
    /// This device's default pool.
    fn default_pool(&self) -> Result<RawPool>;
    /// The pool that this device's streams allocate from.
    fn current_pool(&self) -> Result<RawPool>;
    /// Chooses that pool.
    fn set_current_pool(&self, pool: RawPool) -> Result<()>;
    /// Destroys a pool once its allocations have been freed.
    ///
    /// # Safety
    /// The handle may not be used afterwards.
    unsafe fn destroy_pool(&self, pool: RawPool) -> Result<()>;
    /// A `CUmemPool_attribute`.
    fn pool_attribute(&self, pool: RawPool, attribute: i32) -> Result<u64>;
    /// Sets a `CUmemPool_attribute`.
    fn set_pool_attribute(&self, pool: RawPool, attribute: i32, value: u64) -> Result<()>;
    /// What `location` may do with the pool's memory.
    fn pool_access(&self, pool: RawPool, location: Location) -> Result<u32>;
    /// Says what other devices may do with the pool's memory.
    fn set_pool_access(&self, pool: RawPool, access: &[Access]) -> Result<()>;
    /// Releases unused memory, as long as the pool keeps `keep` bytes.
    fn trim_pool(&self, pool: RawPool, keep: usize) -> Result<()>;

    /// Allocates in stream order. With no `pool`, it uses the current one. In a capture it adds a node.
    fn allocate_in(&self, stream: RawStream, bytes: usize, pool: Option<RawPool>) -> Result<usize>;
    /// Frees memory of a pool or a graph, in stream order. In a capture that adds a node.
    ///
    /// # Safety
    /// Nothing that is ordered after it may use the memory.
    unsafe fn free_in(&self, stream: RawStream, address: usize) -> Result<()>;

    /// This device's `CUgraphMem_attribute`.
    fn graph_memory_attribute(&self, attribute: i32) -> Result<u64>;
    /// Sets a `CUgraphMem_attribute`.
    fn set_graph_memory_attribute(&self, attribute: i32, value: u64) -> Result<()>;
    /// Releases the graph memory that is not in use.
    fn trim_graph_memory(&self) -> Result<()>;
}
