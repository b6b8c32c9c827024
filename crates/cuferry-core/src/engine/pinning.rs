//! Making pinned memory for programs, several times quicker than the driver does.

use super::Engine;
use crate::{
    host::pages::{self, HUGE_PAGE, Mapping},
    memory::register_pages,
};

/// One thread clears this much in less time than the workers take to start.
const WORTH_STARTING: usize = 4 * HUGE_PAGE;

impl Engine {
    /// New memory that is pinned by a portable registration, or `None` if the driver should allocate it. Its NUMA nodes
    /// follow the calling thread's policy, as the driver's do.
    ///
    /// # Safety
    /// The result must live until it is unregistered, or the context has ended.
    pub unsafe fn pin_new_pages(&self, bytes: usize) -> Option<Mapping> {
        let _admitted = self.activity.admission.enter()?;
        // What happens when memory runs out is left to the driver.
        let pages = || (bytes <= pages::installed_memory() / 2).then(|| self.shared_pages(bytes, None))?;
        // SAFETY: the caller's promise.
        unsafe { register_pages(&*self.backend, bytes, pages) }
    }

    /// Huge pages that forked children share, as they do the driver's pinned memory. `fork` would have to copy private ones.
    pub(crate) fn shared_pages(&self, bytes: usize, near: Option<u32>) -> Option<Mapping> {
        let mapping = Mapping::shared(bytes, near).ok()?;
        let (start, count) = (mapping.range().start, bytes / HUGE_PAGE);
        let page = |index: usize| start + index * HUGE_PAGE;
        // The first touch chooses the node. Clearing the rest is most of the cost of pinning, and runs in parallel.
        (0..count).for_each(|index| pages::populate(page(index)..page(index) + 1));
        match (bytes > WORTH_STARTING || self.worker_pool.has_started()).then(|| self.worker_pool()).flatten() {
            // Small pages would take the driver twice the CPU time.
            Some(worker_pool) => worker_pool.for_each_urgently(count, &|index| pages::collapse(page(index))),
            None => (0..count).map(page).for_each(pages::collapse),
        }
        Some(mapping)
    }
}
