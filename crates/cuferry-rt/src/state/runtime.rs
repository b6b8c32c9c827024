//! The process's runtime: which platform it runs on, its open devices, and each thread's choice among them.

use crate::{
    codes,
    error::{Error, Result, require, warn},
    state::{
        arrays::{Array, Object},
        device::Device,
        handles::Handles,
        held::Held,
        history::History,
        ordered::{OrderedMemory, Pool},
        pool_lives::PoolLives,
        program,
        streams::{Event, LiveStream},
    },
};
use cuferry_core::{
    Choice, Settings,
    hal::{
        cpu::{Config, Machine},
        pools::RawPool,
        services::{Inventory, Mipmap},
    },
    memory::Registry,
};
use parking_lot::{Mutex, RwLock};
use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
static IS_FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The device that this thread last chose or used.
    static CHOSEN: Cell<Option<usize>> = const { Cell::new(None) };
    static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

pub struct Runtime {
    pub inventory: Arc<dyn Inventory>,
    pub settings: Settings,
    pub registry: Arc<Registry>,
    pub history: History,
    /// What the program has yet to release, by its first byte.
    pub held: Mutex<BTreeMap<usize, Held>>,
    pub ordered: OrderedMemory,
    pub pools: Handles<Pool>,
    pub pool_lives: PoolLives,
    /// Each device's, once the program has asked for one of its pools. They outlive a reset.
    pub default_pools: Vec<OnceLock<RawPool>>,
    pub streams: Handles<LiveStream>,
    pub events: Handles<Event>,
    pub arrays: Handles<Array>,
    /// Each with its device.
    pub mipmaps: Handles<(usize, Arc<Mipmap>)>,
    pub textures: Handles<Object>,
    pub surfaces: Handles<Object>,
    devices: Vec<RwLock<Option<Arc<Device>>>>,
    /// Held while a device opens or resets, so that nothing is made in a context that is about to end.
    opening: Mutex<()>,
    /// The sticky error of a kernel fault. Kept here because calls that a pool serves never reach the driver.
    fault: Mutex<Option<Error>>,
    /// Lets calls skip the lock on `fault` while there is none.
    has_fault: AtomicBool,
}

/// Whether this process was forked from one that had started the runtime.
#[inline]
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

/// The runtime, started if need be.
#[inline]
pub fn get() -> Result<&'static Runtime> {
    require!(!is_forked(), codes::INITIALIZATION, "a process forked after CUDA started cannot use it");
    RUNTIME.get_or_init(|| Runtime::start().inspect_err(|error| warn(&error.why))).as_ref().map_err(Error::clone)
}

/// The runtime, if this process has started it.
pub fn started() -> Option<&'static Runtime> {
    RUNTIME.get().filter(|_| !is_forked())?.as_ref().ok()
}

/// The runtime, if this thread may use devices now. A thread's first use opens its device.
#[inline]
pub fn ready() -> Result<&'static Runtime> {
    let runtime = get()?;
    refuse_host_function()?;
    if runtime.has_fault.load(Relaxed)
        && let Some(fault) = &*runtime.fault.lock()
    {
        return Err(fault.clone());
    }
    if CHOSEN.get().is_none() {
        runtime.current_device()?;
    }
    Ok(runtime)
}

/// The thread's device, opened if need be.
#[inline]
pub fn current() -> Result<Arc<Device>> {
    ready()?.current_device()
}

/// Makes every later use of a device fail in the same way, until a reset.
pub fn note_fault(error: &Error) {
    if let Some(runtime) = started() {
        let mut fault = runtime.fault.lock();
        fault.get_or_insert_with(|| error.clone());
        runtime.has_fault.store(true, Relaxed);
    }
}

#[inline]
fn refuse_host_function() -> Result<()> {
    require!(!IN_HOST_FUNCTION.get(), codes::NOT_PERMITTED, "a host function or callback may not call CUDA");
    Ok(())
}

/// Runs a host function, which may not use the device.
pub fn as_host_function(function: impl FnOnce()) {
    IN_HOST_FUNCTION.set(true);
    function();
    IN_HOST_FUNCTION.set(false);
}

impl Runtime {
    fn start() -> Result<Self> {
        extern "C" fn in_child() {
            IS_FORKED.store(true, Relaxed);
        }
        let settings = Settings::from_environment()?;
        let inventory = choose_platform()?;
        // SAFETY: the handler only changes an atomic, which is safe in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        Ok(Self {
            devices: (0..inventory.device_count()).map(|_| RwLock::default()).collect(),
            default_pools: vec![OnceLock::new(); inventory.device_count()],
            pool_lives: PoolLives::new(inventory.device_count()),
            inventory,
            settings,
            registry: Arc::default(),
            history: History::default(),
            held: Mutex::default(),
            ordered: OrderedMemory::default(),
            pools: Handles::new("pool"),
            streams: Handles::new("stream"),
            events: Handles::new("event"),
            arrays: Handles::new("array"),
            mipmaps: Handles::new("mipmapped array"),
            textures: Handles::new("texture object"),
            surfaces: Handles::new("surface object"),
            opening: Mutex::default(),
            fault: Mutex::default(),
            has_fault: AtomicBool::new(false),
        })
    }

    pub fn device_count(&self) -> usize {
        self.devices.len()
    }

    /// Checks a device number that the program gave.
    pub fn ordinal(&self, number: i32) -> Result<usize> {
        let count = self.devices.len();
        require!((number as usize) < count, codes::INVALID_DEVICE, "there is no device {number}: the count is {count}");
        Ok(number as usize)
    }

    /// The thread's device. The driver has the last word, since other libraries choose devices through it.
    #[inline]
    pub fn current_ordinal(&self) -> usize {
        if self.devices.len() == 1 { 0 } else { self.inventory.current().or(CHOSEN.get()).unwrap_or(0) }
    }

    /// The thread's device, opened if need be. Only for a runtime that is [`ready`].
    #[inline]
    pub fn current_device(&'static self) -> Result<Arc<Device>> {
        let ordinal = self.current_ordinal();
        if CHOSEN.get() == Some(ordinal) { self.device(ordinal) } else { self.begin_using(ordinal) }
    }

    /// Makes a device the thread's, for other libraries too.
    pub fn choose(&'static self, ordinal: usize) -> Result<()> {
        self.device(ordinal)?.services.make_current()?;
        if CHOSEN.get() == Some(ordinal) { Ok(()) } else { self.begin_using(ordinal).map(drop) }
    }

    /// Opens a device, and leaves the thread's choice as it is.
    pub fn prepare(&'static self, ordinal: usize) -> Result<()> {
        // Loading the copy kernels would make this device current on a thread that has none, so then it is put off.
        let loads_kernels = ordinal == self.current_ordinal() || self.inventory.current().is_some();
        self.open(ordinal, loads_kernels).map(drop)
    }

    /// A device, opened if need be.
    #[inline]
    pub fn device(&'static self, ordinal: usize) -> Result<Arc<Device>> {
        self.if_open(ordinal).map_or_else(|| self.open(ordinal, true), Ok)
    }

    pub fn open_devices(&self) -> impl Iterator<Item = Arc<Device>> {
        (0..self.devices.len()).filter_map(|ordinal| self.if_open(ordinal))
    }

    /// Waits for every open device, since peer copies and pinned memory let any of them use an allocation.
    pub fn synchronize_all(&self) -> Result<()> {
        self.open_devices().try_for_each(|device| device.synchronize())
    }

    /// Destroys all that was made on a device. Its next use opens it anew.
    pub fn reset(&self, ordinal: usize) -> Result<()> {
        refuse_host_function()?;
        if self.if_open(ordinal).is_some() {
            // Host functions may still be running, and the checker may be asking about pointers, so no lock is held.
            self.open_devices().for_each(|device| _ = device.synchronize());
            // Other devices' pools may hold fences from this device's streams, which keep its events and engine alive.
            self.open_devices().for_each(|device| device.trim_caches(usize::MAX));
        }
        let _resetting = self.opening.lock();
        let device = self.devices[ordinal].write().take();
        if let Some(device) = device {
            Device::close(device);
        }
        self.forget_fault();
        // SAFETY: every handle and allocation of the device has been forgotten.
        Ok(unsafe { self.inventory.reset(ordinal) }?)
    }

    fn forget_fault(&self) {
        let mut fault = self.fault.lock();
        *fault = None;
        self.has_fault.store(false, Relaxed);
    }

    /// Makes a device the thread's. A context that the program has made current stays so.
    #[cold]
    fn begin_using(&'static self, ordinal: usize) -> Result<Arc<Device>> {
        let device = self.device(ordinal)?;
        if self.inventory.current().is_none() {
            device.services.make_current()?;
        }
        // `prepare` may have opened the device without loading the copy kernels.
        device.engine.load_kernels_if_first();
        CHOSEN.set(Some(ordinal));
        Ok(device)
    }

    #[inline]
    fn if_open(&self, ordinal: usize) -> Option<Arc<Device>> {
        self.devices.get(ordinal)?.read().clone()
    }

    #[cold]
    fn open(&'static self, ordinal: usize, loads_kernels: bool) -> Result<Arc<Device>> {
        let (_opening, mut slot) = (self.opening.lock(), self.devices[ordinal].write());
        if let Some(device) = &*slot {
            return Ok(device.clone());
        }
        let device = Arc::new(Device::open(self, ordinal)?);
        program::load_host_programs(&device);
        if loads_kernels {
            // Loaded now, because a later load could block behind another library's running kernel.
            device.engine.load_kernels_if_first();
        }
        Ok(slot.insert(device).clone())
    }
}

fn choose_platform() -> Result<Arc<dyn Inventory>> {
    // The crate's own tests get two devices, so that they have peers.
    let devices = || if cfg!(test) { Ok(2) } else { Choice::cpu_devices() };
    let choice = if cfg!(test) || program::has_host_programs() { Choice::Cpu } else { Choice::from_environment()? };
    Ok(match choice {
        Choice::Cuda(driver) => driver,
        Choice::Cpu => Machine::new(Config { devices: devices()?, ..Config::default() })?,
    })
}
