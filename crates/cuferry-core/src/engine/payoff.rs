//! From what size the workers beat the driver. That depends on whether they have been started, are awake, and have cores.

use super::Engine;
use crate::{
    Place, Transfer,
    plan::{WORTH_STAGING, WORTH_WAKING},
    staging::WORTH_CONTENDING,
    units::MIB,
};
use std::{sync::atomic::Ordering::Relaxed, time::Instant};

/// Starting the workers takes about as long as the driver does for this much, so the driver copies that much first.
const WORTH_STARTING: usize = 3 * MIB;

/// A copy between pageable memory and the device.
#[derive(Clone, Copy)]
pub struct PageableCopy {
    /// Its size.
    pub bytes: usize,
    /// Whether the pageable memory is the target.
    pub is_download: bool,
}

impl PageableCopy {
    #[inline]
    pub(super) fn of(transfer: &Transfer) -> Option<Self> {
        let is_download = transfer.target.place == Place::PAGEABLE;
        (is_download || transfer.source.place == Place::PAGEABLE).then(|| Self { bytes: transfer.bytes(), is_download })
    }
}

impl Engine {
    /// Whether such a copy, if flat, is too short for the workers at present. The caller must then leave it to the
    /// driver. That spares it the questions about memory that a `Transfer` needs, which are slow with cold caches.
    pub fn declines_as_short(&self, copy: PageableCopy) -> bool {
        let is_short = self.is_short(copy);
        if is_short {
            self.count_towards_workers(copy);
        }
        is_short
    }

    /// As [`declines_as_short`](Self::declines_as_short), for the first copy after a pause, whose memory may not be
    /// pageable at all. Caches are coldest then, and even finding that out would slow it by a tenth.
    pub fn declines_as_lone(&self, copy: PageableCopy) -> bool {
        self.is_short(copy)
            && !(copy.bytes >= self.worth_waking(copy) && self.worker_pool.needs_probe())
            && self.burst.begin(copy.bytes, Instant::now())
    }

    fn is_short(&self, copy: PageableCopy) -> bool {
        (copy.bytes.saturating_add(1)..usize::MAX).contains(&self.worth_staging(copy))
    }

    /// The least that a copy like this must move to be worth staging now. It is `usize::MAX` if no size would be.
    #[inline]
    pub(super) fn worth_staging(&self, copy: PageableCopy) -> usize {
        if !self.may_use_workers(copy) {
            return WORTH_STAGING;
        }
        let pool = &self.worker_pool;
        pool.review();
        if pool.has_no_core() {
            usize::MAX
        } else if self.adapts() && (!pool.has_started() || pool.is_host_busy()) {
            WORTH_CONTENDING
        } else if pool.is_awake() {
            WORTH_STAGING
        } else {
            self.worth_waking(copy).saturating_sub(self.burst.bytes(Instant::now()))
        }
    }

    /// Counts a copy towards waking the workers, and towards starting them.
    #[inline]
    pub(super) fn count_towards_workers(&self, copy: PageableCopy) {
        let (pool, worth_waking) = (&self.worker_pool, self.worth_waking(copy));
        if self.may_use_workers(copy)
            && self.burst.add(copy.bytes.min(worth_waking), Instant::now()) >= worth_waking
            && copy.bytes < WORTH_CONTENDING
            && self.adapts()
            && (pool.has_started() || self.unstaged.fetch_add(copy.bytes, Relaxed) + copy.bytes >= WORTH_STARTING)
        {
            pool.probe_if_due();
        }
    }

    #[inline]
    fn may_use_workers(&self, copy: PageableCopy) -> bool {
        copy.bytes >= WORTH_STAGING && self.at_best.ring && self.generation.is_current()
    }

    /// The driver downloads twice as fast as it uploads, so it does twice as much while the workers wake.
    fn worth_waking(&self, copy: PageableCopy) -> usize {
        if self.adapts() && copy.is_download { 2 * WORTH_WAKING } else { WORTH_WAKING }
    }

    fn adapts(&self) -> bool {
        self.settings.topology.is_some()
    }
}
