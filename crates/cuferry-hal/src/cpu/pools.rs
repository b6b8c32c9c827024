//! [`Pools`] on the CPU device. A pool keeps whole freed allocations, and reuses one for a request of its size.

use super::{
    Outcome, Refusal, device::Device, graphs::Unrecordable, new_handle, queues::Point, services::Served, space::Block,
};
use crate::{
    Code, MemoryKind, RawStream, Result,
    graphs::{AllocationNode, Captures, Node, Restricted},
    pools::{Access, Location, PoolProperties, Pools, RELEASE_THRESHOLD, RawPool},
};
use std::{collections::HashMap, sync::Arc};

/// `CUmemPool_attribute`s. The first three are the policies for reuse.
const OPPORTUNISTIC_REUSE: i32 = 2;
const RESERVED: i32 = 5;
const RESERVED_PEAK: i32 = 6;
const USED: i32 = 7;
const USED_PEAK: i32 = 8;
const READ_ONLY: u32 = 1;
const WINDOWS_HANDLES: u32 = 2 | 4;
/// A pool that grows keeps this much freed memory, or as much as it has had in use.
const IDLE_BYTES: usize = 64 << 20;

/// A machine's pools. A destroyed one stays until it has no memory.
#[derive(Default)]
pub(super) struct PoolTable(HashMap<RawPool, Pool>);

#[derive(Default)]
struct Pool {
    ordinal: usize,
    max_bytes: usize,
    is_default: bool,
    /// Whether the program has made it its device's current pool.
    is_chosen: bool,
    is_destroyed: bool,
    live: HashMap<usize, Arc<Block>>,
    /// Each with the point of its free.
    freed: Vec<(Arc<Block>, Point)>,
    used: usize,
    reserved: usize,
    peak_used: usize,
    peak_reserved: usize,
    threshold: usize,
    forbidden: [bool; 3],
    /// What each other device may do.
    access: HashMap<usize, u32>,
}

impl PoolTable {
    fn find(&self, ordinal: usize, is_it: impl Fn(&Pool) -> bool) -> Option<RawPool> {
        self.0.iter().find(|(_, pool)| pool.ordinal == ordinal && is_it(pool)).map(|(&handle, _)| handle)
    }

    fn insert(&mut self, pool: Pool) -> RawPool {
        let handle = RawPool(new_handle());
        self.0.insert(handle, pool);
        handle
    }

    fn default_of(&mut self, ordinal: usize) -> RawPool {
        self.find(ordinal, |pool| pool.is_default)
            .unwrap_or_else(|| self.insert(Pool { ordinal, is_default: true, ..Pool::default() }))
    }

    fn current_of(&mut self, ordinal: usize) -> RawPool {
        self.find(ordinal, |pool| pool.is_chosen).unwrap_or_else(|| self.default_of(ordinal))
    }
}

impl Pool {
    /// Releases memory whose free has happened, while the pool holds more than `keep` bytes. With `at_least`, it
    /// never goes below that.
    fn release(&mut self, device: &Device, keep: usize, at_least: bool) {
        self.freed.retain(|(block, point)| {
            let is_surplus = if at_least { self.reserved - block.bytes >= keep } else { self.reserved > keep };
            let goes = is_surplus && device.shared.scheduler.is_reached(*point);
            self.reserved -= if goes { block.bytes } else { 0 };
            !goes
        });
    }

    fn allocate(&mut self, device: &Device, stream: usize, bytes: usize) -> Outcome<usize> {
        let (shared, is_opportunistic) = (&device.shared, !self.forbidden[OPPORTUNISTIC_REUSE as usize - 1]);
        let is_over = |point: Point| point.stream == stream || is_opportunistic && shared.scheduler.is_reached(point);
        let block = match self.freed.iter().position(|(block, point)| block.bytes == bytes && is_over(*point)) {
            Some(index) => shared.space.list(self.freed.swap_remove(index).0),
            None => {
                if self.max_bytes != 0 && bytes > self.max_bytes - self.used {
                    let why = format!("{bytes} more bytes do not fit in a pool of at most {}", self.max_bytes);
                    return Err(Refusal::new(Code::OUT_OF_MEMORY, why));
                }
                // A GPU's pool would cut the request from blocks of other sizes, so these must not pile up.
                self.release(device, self.used + self.peak_used.max(IDLE_BYTES), true);
                let (ordinal, space) = (self.ordinal, &shared.space);
                let block = space.allocate_block(MemoryKind::Device, bytes, ordinal).or_else(|_| {
                    self.release(device, 0, false);
                    space.allocate_block(MemoryKind::Device, bytes, ordinal)
                })?;
                self.reserved += bytes;
                block
            }
        };
        self.used += bytes;
        (self.peak_used, self.peak_reserved) = (self.peak_used.max(self.used), self.peak_reserved.max(self.reserved));
        Ok(self.live.entry(block.base).or_insert(block).base)
    }
}

impl Device {
    /// The device that a location names.
    pub fn ordinal_of(&self, location: Location) -> Outcome<usize> {
        match location.ordinal() {
            Some(ordinal) if ordinal < self.shared.contexts.len() => Ok(ordinal),
            None if (2..=4).contains(&location.kind) => {
                Err(Refusal::new(Code::NOT_SUPPORTED, "on the CPU device, pools and graphs hold only device memory"))
            }
            _ => Err(Refusal::invalid(format!("type {} and number {} name no device", location.kind, location.id))),
        }
    }

    /// Lets each pool shrink to its threshold, as it does whenever the host has waited.
    pub fn release_pools<T>(&self, waited: Result<T>) -> Result<T> {
        let waited = waited?;
        self.shared.pools.lock().0.retain(|_, pool| {
            pool.release(self, if pool.is_destroyed { 0 } else { pool.threshold }, false);
            !pool.is_destroyed || pool.reserved > 0
        });
        Ok(waited)
    }

    /// Whether an address is in a live allocation of a pool.
    pub fn is_pooled(&self, address: usize) -> bool {
        let has = |base| self.shared.pools.lock().0.values().any(|pool| pool.live.contains_key(&base));
        self.shared.space.block_at(address).is_some_and(|block| has(block.base))
    }

    /// Frees a pool's memory in a stream's order, or else after waiting for the device. False if it is other memory.
    pub fn free_pooled(&self, address: usize, stream: Option<RawStream>) -> Outcome<bool> {
        let mut pools = self.shared.pools.lock();
        let Some(pool) = pools.0.values_mut().find(|pool| pool.live.contains_key(&address)) else { return Ok(false) };
        let point = stream.map(|stream| self.shared.scheduler.mark(self.ordinal, stream)).transpose()?;
        let Some(block) = pool.live.remove(&address) else { return Ok(false) };
        pool.used -= block.bytes;
        self.shared.space.remove(&block)?;
        match point {
            Some(point) => pool.freed.push((block, point)),
            None => {
                pool.reserved -= block.bytes;
                drop(pools);
                self.shared.scheduler.drain(block.ordinal);
            }
        }
        Ok(true)
    }

    /// Frees all that this device's pools hold. The pools themselves outlive a reset.
    pub fn empty_pools(&self) {
        for pool in self.shared.pools.lock().0.values_mut().filter(|pool| pool.ordinal == self.ordinal) {
            pool.live.drain().for_each(|(_, block)| _ = self.shared.space.remove(&block));
            (pool.freed, pool.used, pool.reserved) = Default::default();
        }
    }
}

impl Served {
    fn with_pool<T>(&self, call: &'static str, pool: RawPool, body: impl FnOnce(&mut Pool) -> Outcome<T>) -> Result<T> {
        self.device.call(call, || match self.device.shared.pools.lock().0.get_mut(&pool) {
            Some(pool) if !pool.is_destroyed => body(pool),
            _ => Err(Refusal::invalid(format!("{:#x} is no live pool", pool.0))),
        })
    }
}

impl Pools for Served {
    fn create_pool(&self, properties: &PoolProperties) -> Result<RawPool> {
        self.admit(Restricted::Unsafe)?;
        self.device.call("create_pool", || {
            let ordinal = self.device.ordinal_of(properties.location)?;
            if properties.allocation_type != PoolProperties::PINNED {
                return Err(Refusal::invalid("on the CPU device, a pool's type must be cudaMemAllocationTypePinned"));
            } else if properties.handle_types & WINDOWS_HANDLES != 0
                || properties.usage_and_reserved[0] >> 16 != 0
                || properties.usage_and_reserved[1..] != [0; 6]
            {
                return Err(Refusal::invalid(
                    "a pool's reserved bytes must be zero, and its handles not those of Windows",
                ));
            } else if properties.handle_types != 0 {
                return Err(Refusal::new(
                    Code::NOT_SUPPORTED,
                    "the CPU device cannot share a pool with other processes",
                ));
            }
            let pool = Pool { ordinal, max_bytes: properties.max_bytes, ..Pool::default() };
            Ok(self.device.shared.pools.lock().insert(pool))
        })
    }

    fn default_pool(&self) -> Result<RawPool> {
        self.device.call("default_pool", || Ok(self.device.shared.pools.lock().default_of(self.device.ordinal)))
    }

    fn current_pool(&self) -> Result<RawPool> {
        self.device.call("current_pool", || Ok(self.device.shared.pools.lock().current_of(self.device.ordinal)))
    }

    fn set_current_pool(&self, pool: RawPool) -> Result<()> {
        let ordinal = self.device.ordinal;
        self.admit(Restricted::Unsafe)?;
        self.with_pool("set_current_pool", pool, |pool| match pool.ordinal == ordinal {
            true => Ok(()),
            false => Err(Refusal::invalid(format!("the pool's memory is not on device {ordinal}"))),
        })?;
        for (&handle, other) in self.device.shared.pools.lock().0.iter_mut().filter(|it| it.1.ordinal == ordinal) {
            other.is_chosen = handle == pool;
        }
        Ok(())
    }

    unsafe fn destroy_pool(&self, pool: RawPool) -> Result<()> {
        self.admit(Restricted::Unsafe)?;
        self.device.release_pools(self.with_pool("destroy_pool", pool, |pool| {
            if pool.is_default {
                return Err(Refusal::invalid("a default pool cannot be destroyed"));
            }
            (pool.is_destroyed, pool.is_chosen) = (true, false);
            Ok(())
        }))
    }

    fn pool_attribute(&self, pool: RawPool, attribute: i32) -> Result<u64> {
        self.admit(Restricted::Unsafe)?;
        self.with_pool("pool_attribute", pool, |pool| {
            Ok(match attribute {
                1..=3 => usize::from(!pool.forbidden[attribute as usize - 1]),
                RELEASE_THRESHOLD => pool.threshold,
                RESERVED => pool.reserved,
                RESERVED_PEAK => pool.peak_reserved,
                USED => pool.used,
                USED_PEAK => pool.peak_used,
                _ => return Err(Refusal::invalid(format!("a pool has no attribute {attribute}"))),
            } as u64)
        })
    }

    fn set_pool_attribute(&self, pool: RawPool, attribute: i32, value: u64) -> Result<()> {
        self.admit(Restricted::Unsafe)?;
        self.with_pool("set_pool_attribute", pool, |pool| {
            match (attribute, value) {
                (1..=3, _) => pool.forbidden[attribute as usize - 1] = value == 0,
                (RELEASE_THRESHOLD, _) => pool.threshold = value as usize,
                (RESERVED_PEAK, 0) => pool.peak_reserved = pool.reserved,
                (USED_PEAK, 0) => pool.peak_used = pool.used,
                _ => return Err(Refusal::invalid(format!("a pool's attribute {attribute} cannot be set to {value}"))),
            }
            Ok(())
        })
    }

    fn pool_access(&self, pool: RawPool, location: Location) -> Result<u32> {
        self.with_pool("pool_access", pool, |pool| match self.device.ordinal_of(location)? {
            ordinal if ordinal == pool.ordinal => Ok(Access::READ_WRITE),
            ordinal => Ok(pool.access.get(&ordinal).copied().unwrap_or(0)),
        })
    }

    fn set_pool_access(&self, pool: RawPool, access: &[Access]) -> Result<()> {
        self.with_pool("set_pool_access", pool, |pool| {
            let check = |&Access { location, flags }: &Access| {
                let ordinal = location.ordinal().filter(|&ordinal| ordinal < self.devices.len());
                match (ordinal, flags) {
                    _ if location.kind != Location::DEVICE || flags == READ_ONLY => Err(Refusal::new(
                        Code::NOT_SUPPORTED,
                        "a pool opens only to devices, and never for reading alone",
                    )),
                    (Some(ordinal), 0) if ordinal != pool.ordinal => Ok((ordinal, flags)),
                    (Some(ordinal), Access::READ_WRITE) => Ok((ordinal, flags)),
                    (Some(_), 1..) => Err(Refusal::invalid(format!("{flags} is no cudaMemAccessFlags"))),
                    _ => Err(Refusal::new(
                        Code::INVALID_DEVICE,
                        format!("device {} cannot be given that access", location.id),
                    )),
                }
            };
            let checked = access.iter().map(check).collect::<Outcome<Vec<_>>>()?;
            pool.access.extend(checked);
            Ok(())
        })
    }

    fn trim_pool(&self, pool: RawPool, keep: usize) -> Result<()> {
        self.admit(Restricted::Unsafe)?;
        self.with_pool("trim_pool", pool, |pool| {
            pool.release(&self.device, keep, true);
            Ok(())
        })
    }

    fn allocate_in(&self, stream: RawStream, bytes: usize, pool: Option<RawPool>) -> Result<usize> {
        let (device, pool) = (&*self.device, pool.map_or_else(|| self.current_pool(), Ok)?);
        let ordinal = self.with_pool("allocate_in", pool, |it| Ok(it.ordinal))?;
        let location = Location { kind: Location::DEVICE, id: ordinal as i32 };
        let properties = PoolProperties { allocation_type: PoolProperties::PINNED, location, ..Default::default() };
        let node = Node::Allocate(AllocationNode { pool: properties, bytes, ..Default::default() });
        // SAFETY: the node points to nothing.
        match device.call("allocate_in", || unsafe { device.capture(stream, node, &[]) })? {
            Some(Node::Allocate(made)) => Ok(made.address),
            _ => self.admit(Restricted::Unsafe).and_then(|()| {
                self.with_pool("allocate_in", pool, |pool| {
                    pool.allocate(device, device.shared.scheduler.resolve(device.ordinal, stream)?.id, bytes)
                })
            }),
        }
    }

    unsafe fn free_in(&self, stream: RawStream, address: usize) -> Result<()> {
        let device = &*self.device;
        device.call("free_in", || {
            // SAFETY: the caller's promise.
            if unsafe { device.capture(stream, Node::Free(address), &[]) }?.is_some() {
                return Ok(());
            }
            device.outside_captures(Unrecordable::Stream(stream))?;
            match device.free_pooled(address, Some(stream))? || device.free_graph_memory(address, Some(stream))? {
                true => Ok(()),
                false => Err(Refusal::invalid(format!("{address:#x} is no live allocation of a pool or a graph"))),
            }
        })
    }

    fn graph_memory_attribute(&self, attribute: i32) -> Result<u64> {
        self.device.call("graph_memory_attribute", || Ok(self.device.graph_memory_attribute(attribute)? as u64))
    }

    fn set_graph_memory_attribute(&self, attribute: i32, value: u64) -> Result<()> {
        self.device.call("graph_memory_attribute", || self.device.set_graph_memory_attribute(attribute, value))
    }

    fn trim_graph_memory(&self) -> Result<()> {
        self.device.call("trim_graph_memory", || {
            self.device.trim_graph_memory();
            Ok(())
        })
    }
}
