//! When a pool that the program has destroyed is destroyed in the back end.
//!
//! A program may destroy a pool before it frees the pool's memory, but driver 580 then uses freed memory of its own,
//! and can crash in a later call. So the driver is not told until that memory has been freed.

use crate::{error::Result, state::device::Device};
use cuferry_core::hal::{
    RelaxedCapture,
    pools::{RELEASE_THRESHOLD, RawPool},
};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

/// The program's handle has one of these, and so has each allocation.
pub type Claim = Arc<RawPool>;

pub struct PoolLives {
    /// The pool that the program made current on each device.
    current: Vec<Mutex<Weak<RawPool>>>,
    destroyed: Mutex<Vec<Claim>>,
}

impl PoolLives {
    pub fn new(devices: usize) -> Self {
        Self { current: (0..devices).map(|_| Mutex::default()).collect(), destroyed: Mutex::default() }
    }

    #[inline]
    pub fn claim_on_current(&self, ordinal: usize) -> Option<Claim> {
        self.current[ordinal].lock().upgrade()
    }
}

impl Device {
    pub fn choose_pool(&self, pool: &Claim) -> Result<()> {
        let mut current = self.runtime.pool_lives.current[self.ordinal].lock();
        self.services.set_current_pool(**pool)?;
        *current = Arc::downgrade(pool);
        Ok(())
    }

    /// Destroys one of this device's pools, now or when it has no allocation.
    ///
    /// # Safety
    /// The program may not use the handle afterwards.
    pub unsafe fn destroy_pool(&self, pool: Claim) -> Result<()> {
        let pool = match Arc::try_unwrap(pool) {
            // SAFETY: the caller's promise.
            Ok(raw) => return Ok(unsafe { self.services.destroy_pool(raw) }?),
            Err(pool) => pool,
        };
        if self.services.current_pool()? == *pool {
            self.choose_pool(&Arc::new(self.services.default_pool()?))?;
        }
        self.services.set_pool_attribute(*pool, RELEASE_THRESHOLD, 0)?;
        self.runtime.pool_lives.destroyed.lock().push(pool);
        Ok(())
    }

    /// Runs `call`, and then destroys the pools that had lost their last allocation before it.
    #[inline]
    pub fn ending_pools<T>(&self, call: impl FnOnce() -> T) -> T {
        let is_empty = |pool: &mut Claim| Arc::strong_count(pool) == 1;
        let empty = Vec::from_iter(self.runtime.pool_lives.destroyed.lock().extract_if(.., is_empty));
        let outcome = call();
        for pool in empty {
            let _relaxed = RelaxedCapture::new(self.backend());
            // SAFETY: the program has destroyed the pool, and nothing else has a claim on it.
            _ = unsafe { self.services.destroy_pool(*pool) };
        }
        outcome
    }
}
