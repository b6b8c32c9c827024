//! [`Pools`] on the driver.

use super::{api::output, graph_api::try_call, services::Served};
use crate::{
    RawStream, Result,
    pools::{Access, Location, PoolProperties, Pools, RawPool},
};

// An attribute of 32 bits is the low half of the 64, since CUDA runs only on little-endian hosts.
impl Pools for Served {
    fn create_pool(&self, properties: &PoolProperties) -> Result<RawPool> {
        // SAFETY: the call only writes its output.
        output(|pool| unsafe { try_call!(self, cuMemPoolCreate(pool, properties)) })
    }

    fn default_pool(&self) -> Result<RawPool> {
        // SAFETY: the call only writes its output.
        output(|pool| unsafe { try_call!(self, cuDeviceGetDefaultMemPool(pool, self.context.device)) })
    }

    fn current_pool(&self) -> Result<RawPool> {
        // SAFETY: the call only writes its output.
        output(|pool| unsafe { try_call!(self, cuDeviceGetMemPool(pool, self.context.device)) })
    }

    fn set_current_pool(&self, pool: RawPool) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { try_call!(self, cuDeviceSetMemPool(self.context.device, pool)) }
    }

    unsafe fn destroy_pool(&self, pool: RawPool) -> Result<()> {
        // SAFETY: the caller is done with the handle.
        unsafe { try_call!(self, cuMemPoolDestroy(pool)) }
    }

    fn pool_attribute(&self, pool: RawPool, attribute: i32) -> Result<u64> {
        // SAFETY: the handle is alive, and no attribute has more than 64 bits.
        output(|value| unsafe { try_call!(self, cuMemPoolGetAttribute(pool, attribute, value)) })
    }

    fn set_pool_attribute(&self, pool: RawPool, attribute: i32, value: u64) -> Result<()> {
        // SAFETY: the handle is alive, and no attribute has more than 64 bits.
        unsafe { try_call!(self, cuMemPoolSetAttribute(pool, attribute, &value)) }
    }

    fn pool_access(&self, pool: RawPool, location: Location) -> Result<u32> {
        // SAFETY: the handle is alive, and the call only writes its output.
        output(|flags| unsafe { try_call!(self, cuMemPoolGetAccess(flags, pool, &location)) })
    }

    fn set_pool_access(&self, pool: RawPool, access: &[Access]) -> Result<()> {
        // SAFETY: the handle is alive, and the list has the stated length.
        unsafe { try_call!(self, cuMemPoolSetAccess(pool, access.as_ptr(), access.len())) }
    }

    fn trim_pool(&self, pool: RawPool, keep: usize) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { try_call!(self, cuMemPoolTrimTo(pool, keep)) }
    }

    fn allocate_in(&self, stream: RawStream, bytes: usize, pool: Option<RawPool>) -> Result<usize> {
        // SAFETY: the handles are alive, and the calls only write their output.
        output(|address| unsafe {
            match pool {
                Some(pool) => try_call!(self, cuMemAllocFromPoolAsync(address, bytes, pool, stream)),
                None => try_call!(self, cuMemAllocAsync(address, bytes, stream)),
            }
        })
    }

    unsafe fn free_in(&self, stream: RawStream, address: usize) -> Result<()> {
        // SAFETY: the caller is done with the memory once the stream is.
        unsafe { try_call!(self, cuMemFreeAsync(address, stream)) }
    }

    fn graph_memory_attribute(&self, attribute: i32) -> Result<u64> {
        // SAFETY: the call only writes its output, which has 64 bits.
        output(|value| unsafe { try_call!(self, cuDeviceGetGraphMemAttribute(self.context.device, attribute, value)) })
    }

    fn set_graph_memory_attribute(&self, attribute: i32, value: u64) -> Result<()> {
        // SAFETY: the value has the attribute's 64 bits.
        unsafe { try_call!(self, cuDeviceSetGraphMemAttribute(self.context.device, attribute, &value)) }
    }

    fn trim_graph_memory(&self) -> Result<()> {
        // SAFETY: the driver releases only memory that is not in use.
        unsafe { try_call!(self, cuDeviceGraphMemTrim(self.context.device)) }
    }
}
