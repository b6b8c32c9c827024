//! A device's default pool, which is the back end's together with cuferry's cache.
//!
//! The cache serves `cudaMallocAsync` until the program asks for a pool of the device, since it is quicker than a pool
//! that nobody has tuned. From then on the back end's pool does, so that its handle, settings and figures are real. The
//! cache then only shrinks, and what it still holds is added to those figures.

use crate::{error::Result, state::device::Device};
use cuferry_core::{
    hal::{RelaxedCapture, pools::RawPool},
    memory::Origin,
};
use parking_lot::Mutex;

/// `cudaMemPoolAttr`s.
const RESERVED: i32 = 5;
const RESERVED_PEAK: i32 = 6;
const USED: i32 = 7;
const USED_PEAK: i32 = 8;

#[derive(Default)]
pub struct CacheShare(Mutex<Figures>);

#[derive(Default)]
struct Figures {
    used: u64,
    /// These count the back end's share too.
    peak_used: u64,
    peak_reserved: u64,
}

impl Device {
    /// The back end's default pool, once it has taken over from the cache.
    #[inline]
    pub fn default_pool(&self) -> Option<RawPool> {
        self.runtime.default_pools[self.ordinal].get().copied()
    }

    pub fn has_cached_allocations(&self) -> bool {
        self.cache_share.0.lock().used > 0
    }

    /// Counts an allocation from the cache.
    pub fn charge(&self, bytes: usize) {
        self.cache_share.0.lock().used += bytes as u64;
        self.note_peaks();
    }

    pub fn refund(&self, bytes: usize) {
        if self.default_pool().is_some() {
            self.note_peaks();
        }
        self.cache_share.0.lock().used -= bytes as u64;
    }

    /// Gives the driver back what the cache behind `cudaMallocAsync` has over `keep` bytes.
    pub fn trim_pooled(&self, keep: usize) {
        self.note_peaks();
        self.heap.trim(Origin::Pooled, keep);
    }

    /// An attribute of the default pool, from the back end's value of it.
    pub fn with_cache_share(&self, attribute: i32, value: u64) -> u64 {
        self.note_peaks();
        let figures = self.cache_share.0.lock();
        match attribute {
            RESERVED => value + self.reserved_by_cache(),
            RESERVED_PEAK => figures.peak_reserved,
            USED => value + figures.used,
            USED_PEAK => figures.peak_used,
            _ => value,
        }
    }

    pub fn set_default_pool_attribute(&self, pool: RawPool, attribute: i32, value: u64) -> Result<()> {
        self.services.set_pool_attribute(pool, attribute, value)?;
        match attribute {
            RESERVED_PEAK => self.cache_share.0.lock().peak_reserved = 0,
            USED_PEAK => self.cache_share.0.lock().peak_used = 0,
            _ => {}
        }
        Ok(())
    }

    fn reserved_by_cache(&self) -> u64 {
        let stats = self.heap.stats(Origin::Pooled);
        (stats.in_use + stats.cached) as u64
    }

    /// Called before the cache's share falls, so that no peak of the sum is missed.
    fn note_peaks(&self) {
        let peak = |which| {
            let (pool, _relaxed) = (self.default_pool()?, RelaxedCapture::new(self.backend()));
            self.services.pool_attribute(pool, which).ok()
        };
        let (used, reserved) =
            (peak(USED_PEAK).unwrap_or(0), peak(RESERVED_PEAK).unwrap_or(0) + self.reserved_by_cache());
        let mut figures = self.cache_share.0.lock();
        figures.peak_used = figures.peak_used.max(used + figures.used);
        figures.peak_reserved = figures.peak_reserved.max(reserved);
    }
}
