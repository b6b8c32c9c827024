//! One open device: its engine, its pools, and waiting for it.

use crate::{
    error::{Error, Result},
    state::{
        captures,
        default_pool::CacheShare,
        held::{Held, Holding},
        runtime::Runtime,
        unwritten,
    },
};
use cuferry_core::{
    Engine, StreamId,
    hal::{self, Backend, Code, RawStream, RelaxedCapture, graphs::Restricted, services::Services},
    memory::{Heap, Origin},
    observer::Site,
    order::StreamKey,
};
use parking_lot::RwLock;
use std::{
    collections::BTreeMap,
    mem,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

/// The call site given to the engine. None is needed, since the checker finds C call sites by unwinding.
pub const SITE: Site = Site::Unknown;

/// A reset waits this long for the calls that other threads are making on the device.
const LONGEST_CALL: Duration = Duration::from_secs(2);

pub struct Device {
    pub runtime: &'static Runtime,
    pub ordinal: usize,
    pub heap: Arc<Heap>,
    pub engine: Arc<Engine>,
    pub services: Box<dyn Services>,
    pub cache_share: CacheShare,
    pub loaded: Loaded,
    pub legacy_key: StreamKey,
}

impl Device {
    pub fn open(runtime: &'static Runtime, ordinal: usize) -> Result<Self> {
        let services = runtime.inventory.open_services(ordinal)?;
        let engine = Engine::new(services.backend(), runtime.settings.clone());
        cuferry_check::attach_report(&engine);
        // Other libraries queue work on the legacy stream without telling us.
        engine.activity().share(StreamId::new(RawStream::LEGACY, false));
        let heap = Heap::new(engine.clone(), runtime.registry.clone());
        // No limit, since trimming waits for the whole device and `cudaFreeAsync` must not. `synchronize` trims.
        heap.set_cache_limit(Origin::Pooled, usize::MAX);
        let (cache_share, loaded) = Default::default();
        Ok(Self { runtime, ordinal, heap, engine, services, cache_share, loaded, legacy_key: StreamKey::unique() })
    }

    #[inline]
    pub fn backend(&self) -> &dyn Backend {
        &**self.engine.backend()
    }

    /// Waits for every stream.
    pub fn synchronize(&self) -> Result<()> {
        self.ending_pools(|| self.engine.wait_by(None, SITE, || self.backend().synchronize()))?;
        let limit = if self.default_pool().is_some() { 0 } else { Heap::default_cache_limit(self.engine.properties()) };
        if self.heap.stats(Origin::Pooled).cached > limit {
            self.trim_pooled(limit);
        }
        Ok(())
    }

    /// The same, for a wait that the program did not ask for, which must not break a capture.
    #[inline]
    pub fn wait_for_all(&self) -> Result<()> {
        captures::unless_in_progress(|| self.synchronize()).unwrap_or_else(|| self.wait_beside_captures())
    }

    /// Freeing is the one way to wait for the whole device that captures allow.
    #[cold]
    fn wait_beside_captures(&self) -> Result<()> {
        let _relaxed = RelaxedCapture::new(self.backend());
        let Ok(block) = self.with_room(|| self.backend().allocate(1)) else { return self.synchronize() };
        // SAFETY: nobody else has the block.
        Ok(self.engine.wait_by(None, SITE, || unsafe { self.backend().free(block) })?)
    }

    /// Applies the rules of captures to a call that may not reach the back end.
    #[inline]
    pub fn admit(&self, call: Restricted) -> Result<()> {
        if captures::are_in_progress() { Ok(self.services.admit(call)?) } else { Ok(()) }
    }

    /// Gives the driver back what each cache of device memory has over `keep` bytes, and drops finished fences.
    pub fn trim_caches(&self, keep: usize) {
        self.trim_pooled(keep);
        self.heap.trim(Origin::WholeBlock, keep);
    }

    /// Makes a driver call that may need device memory. If there is none, empties our caches and tries again.
    #[inline]
    pub fn with_room<T>(&self, attempt: impl Fn() -> hal::Result<T>) -> hal::Result<T> {
        match attempt() {
            Err(error) if error.code == Code::OUT_OF_MEMORY => {
                self.trim_caches(0);
                attempt()
            }
            outcome => outcome,
        }
    }

    /// Whether a stream is in a capture that the program began.
    #[inline]
    pub fn is_in_own_capture(&self, stream: RawStream) -> bool {
        captures::are_in_progress() && self.backend().is_capturing(stream) == Ok(true)
    }

    /// Whether a stream's work must be left to the driver, because another library may be recording it in a graph.
    pub fn may_be_capturing(&self, stream: RawStream) -> bool {
        self.backend().is_capturing(stream) != Ok(false)
    }

    /// Waits for a stream. The driver does the waiting, since that obeys the device's flags and flushes `printf`.
    #[inline]
    pub fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
        Ok(self.engine.wait_by(Some(stream), SITE, || self.backend().synchronize_stream(stream))?)
    }

    /// The same, for a wait that the program did not ask for, which must not break another thread's graph capture.
    #[inline]
    pub fn wait(&self, stream: RawStream) -> Result<()> {
        let _relaxed = RelaxedCapture::new(self.backend());
        self.synchronize_stream(stream)
    }

    /// A failure of the back end. If it is a fault, the explanation names the kernels that may have caused it.
    #[cold]
    pub fn failed(&self, error: hal::Error) -> Error {
        self.engine.failed(error.into(), SITE).into()
    }

    /// Releases all that was made on a device, before it is reset. Other threads may still be in calls on it.
    pub fn close(device: Arc<Self>) {
        mem::forget(device.engine.pause());
        device.release_all();
        let deadline = Instant::now() + LONGEST_CALL;
        while Arc::strong_count(&device) > 1 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        // Leaked if another thread still holds it: dropping it after the reset would give the driver dead handles.
        _ = Arc::try_unwrap(device).map_err(mem::forget);
    }

    /// Releases memory that was made for this device. Only work recorded in the allocation may still be using it.
    pub fn release(&self, address: usize, held: Held) -> Result<()> {
        match held.how {
            Holding::Allocated(allocation) => drop(allocation),
            Holding::Variable(allocation) => unwritten::note_write([(address, allocation.bytes())]),
            // SAFETY: the caller has waited for the devices.
            Holding::Registered => unsafe { self.backend().unregister(address) }?,
            Holding::Imported(times) => {
                // SAFETY: as above.
                (0..times).try_for_each(|_| unsafe { self.services.close_memory(address) })?;
            }
        }
        Ok(())
    }

    fn release_all(&self) {
        let (runtime, backend) = (self.runtime, self.backend());
        let held: Vec<(usize, Held)> = {
            let mut held = runtime.held.lock();
            let ours: Vec<usize> = held.iter().filter(|it| it.1.ordinal == self.ordinal).map(|it| *it.0).collect();
            ours.into_iter().filter_map(|address| held.remove_entry(&address)).collect()
        };
        held.into_iter().for_each(|(address, held)| _ = self.release(address, held));
        for objects in [&runtime.textures, &runtime.surfaces] {
            objects.remove_all(|object| object.ordinal == self.ordinal);
        }
        // SAFETY: the tables no longer have these handles, so they cannot be used again.
        unsafe {
            for stream in runtime.streams.remove_all(|stream| stream.device.ordinal == self.ordinal) {
                self.engine.activity().forget(stream.raw);
                _ = backend.destroy_stream(stream.raw);
            }
            for event in runtime.events.remove_all(|event| event.device.ordinal == self.ordinal) {
                _ = backend.destroy_event(event.raw);
            }
            for array in runtime.arrays.remove_all(|array| array.ordinal == self.ordinal) {
                if !array.is_level {
                    _ = backend.destroy_array(array.raw);
                }
            }
            for (_, mipmap) in runtime.mipmaps.remove_all(|(ordinal, _)| *ordinal == self.ordinal) {
                _ = self.services.destroy_mipmap(&mipmap);
            }
        }
    }
}

/// The handle or address on one device of each registered kernel and variable, by its host address.
#[derive(Default)]
pub struct Loaded(pub RwLock<BTreeMap<usize, usize>>);

impl Loaded {
    pub fn has(&self, host: usize) -> bool {
        self.0.read().contains_key(&host)
    }
}
