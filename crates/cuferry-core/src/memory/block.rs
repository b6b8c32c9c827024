//! Raw driver allocations, freed on drop. The owner must drop a block only when the device has finished with it.

use crate::{
    Result,
    host::{
        fork::ForkGeneration,
        pages::{HUGE_PAGE, Mapping},
    },
};
use cuferry_hal::{Backend, RelaxedCapture};
use std::sync::Arc;

/// The driver pins less than this about as quickly.
pub const WORTH_REGISTERING: usize = 2 * HUGE_PAGE;

/// One device or managed allocation of the driver's.
pub(crate) struct DeviceBlock {
    backend: Arc<dyn Backend>,
    address: usize,
    bytes: usize,
}

impl DeviceBlock {
    pub fn new(backend: &Arc<dyn Backend>, bytes: usize) -> Result<Self> {
        let _relaxed = RelaxedCapture::new(&**backend);
        Ok(Self { address: backend.allocate(bytes)?, bytes, backend: backend.clone() })
    }

    pub fn managed(backend: &Arc<dyn Backend>, bytes: usize) -> Result<Self> {
        let _relaxed = RelaxedCapture::new(&**backend);
        Ok(Self { address: backend.allocate_managed(bytes)?, bytes, backend: backend.clone() })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for DeviceBlock {
    fn drop(&mut self) {
        let _relaxed = RelaxedCapture::new(&*self.backend);
        // SAFETY: the block is the only owner.
        _ = unsafe { self.backend.free(self.address) };
    }
}

/// Pinned host memory that kernels reach at its host address.
pub(crate) struct PinnedBlock {
    backend: Arc<dyn Backend>,
    address: usize,
    /// Present if the pages are our own, and registered.
    mapping: Option<Mapping>,
    generation: ForkGeneration,
}

impl PinnedBlock {
    /// Registering huge pages is several times quicker than the driver's allocation, so a large block is made of the
    /// `pages` of that size, if there are any.
    pub fn new(backend: &Arc<dyn Backend>, bytes: usize, pages: impl FnOnce() -> Option<Mapping>) -> Result<Self> {
        let _relaxed = RelaxedCapture::new(&**backend);
        let mapping = gains_by_registering(&**backend, bytes).then(pages).flatten();
        // SAFETY: the block keeps the mapping until it has unregistered it.
        let mapping = mapping.filter(|it| unsafe { backend.register(it.range().start, bytes) }.is_ok());
        let address = mapping.as_ref().map_or_else(|| backend.allocate_pinned(bytes), |own| Ok(own.range().start))?;
        Ok(Self { backend: backend.clone(), address, mapping, generation: ForkGeneration::current() })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    /// Whether it began as zeros.
    pub fn began_zeroed(&self) -> bool {
        self.mapping.is_some()
    }
}

/// Whether registering so many `bytes` of huge pages is better than the driver's own allocation.
pub(crate) fn gains_by_registering(backend: &dyn Backend, bytes: usize) -> bool {
    bytes >= WORTH_REGISTERING && backend.properties().capabilities.registered_at_host_address
}

impl Drop for PinnedBlock {
    fn drop(&mut self) {
        // In a forked child the driver's state is still the parent's.
        if self.generation.is_current() {
            let (backend, _relaxed) = (&self.backend, RelaxedCapture::new(&*self.backend));
            // SAFETY: the block is the only owner.
            _ = unsafe {
                if self.mapping.is_some() {
                    backend.unregister(self.address)
                } else {
                    backend.free_pinned(self.address)
                }
            };
        }
    }
}
