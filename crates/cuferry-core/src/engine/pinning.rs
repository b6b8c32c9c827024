//! Making pinned memory for programs, several times quicker than the driver does.

use super::{Engine, is_exiting};
use crate::{
    host::pages::{self, HUGE_PAGE, Mapping},
    memory::gains_by_registering,
};
use cuferry_hal::RelaxedCapture;

/// One thread clears this much in less time than the workers take to start.
const WORTH_STARTING: usize = 4 * HUGE_PAGE;

impl Engine {
    /// New memory that is pinned by a portable registration, or `None` if the driver should allocate it. Its NUMA nodes
    /// follow the calling thread's policy, as the driver's do.
    ///
    /// # Safety
    /// The result must live until it is unregistered, or the context has ended.
    pub unsafe fn pin_new_pages(&self, bytes: usize) -> Option<Mapping> {
        // What happens when memory runs out is left to the driver.
        let is_suitable = gains_by_registering(&*self.backend, bytes) && bytes <= pages::installed_memory() / 2;
        let mapping = is_suitable.then(|| self.shared_pages(bytes, None))??;
        // Making the pages can take seconds. A pause need not wait for that, and a capture may have begun meanwhile.
        let (_admitted, _relaxed) = (self.activity.admission.enter()?, RelaxedCapture::new(&*self.backend));
        // SAFETY: the caller's promise.
        unsafe { self.backend.register(mapping.range().start, bytes) }.ok().map(|()| mapping)
    }

    /// Huge pages that forked children share, as they do the driver's pinned memory. `fork` would have to copy private ones.
    pub(crate) fn shared_pages(&self, bytes: usize, near: Option<u32>) -> Option<Mapping> {
        let mapping = Mapping::shared(bytes, near).ok()?;
        let (start, count) = (mapping.range().start, bytes / HUGE_PAGE);
        let page = |index: usize| start + index * HUGE_PAGE;
        // The first touch chooses the node. Clearing the rest is most of the cost of pinning, and runs in parallel.
        (0..count).for_each(|index| pages::populate(page(index)..page(index) + 1));
        let collapse = |index| {
            if !is_exiting() {
                pages::collapse(page(index));
            }
        };
        match (bytes > WORTH_STARTING || self.worker_pool.has_started()).then(|| self.worker_pool()).flatten() {
            // Small pages would take the driver twice the CPU time.
            Some(worker_pool) => worker_pool.for_each_urgently(count, &collapse),
            None => (0..count).for_each(collapse),
        }
        Some(mapping)
    }
}

#[test]
fn a_pause_does_not_wait_for_pages_to_be_made() {
    use cuferry_hal::{Platform, cpu};
    let gives_way = |_| {
        let device = cpu::Machine::new(cpu::Config::default()).unwrap().open(0).unwrap();
        let engine = Engine::new(device, crate::Settings::with_workers(1));
        std::thread::scope(|scope| {
            // SAFETY: the device does no work before it ends.
            let pinning = scope.spawn(|| unsafe { engine.pin_new_pages(32 * HUGE_PAGE) });
            while !engine.worker_pool.has_started() && !pinning.is_finished() {
                std::hint::spin_loop();
            }
            let _paused = engine.pause();
            pinning.join().unwrap().is_none() && engine.worker_pool.has_started()
        })
    };
    // On a loaded machine the pause may come too late.
    assert!((0..50).any(gives_way));
}
