//! [`Kernels`] on the CPU device: closures and host-compiled modules run, and GPU code is refused.

use super::{
    Outcome, Refusal,
    device::Device,
    executor::{Arguments, Kernel, Launch, MAX_THREADS, Resources},
    modules::Function,
    observer::{self, LaunchInfo, LaunchObserver},
    occupancy,
    places::Places,
    queues::{Job, JobKind},
    scheduler,
    space::{AddressSpace, Block},
    textures::Textures,
};
use crate::{
    Backend, Code, DeviceMemory, FunctionInfo, HostKernel, Image, Kernels, LaunchAttribute, LaunchShape, RawFunction,
    RawModule, RawStream, RawTexture, Result,
    graphs::{KernelNode, Node},
};
use std::{cell::RefCell, collections::BTreeMap, ffi::c_void, ptr::NonNull, sync::Arc};

const CLUSTER_SIZE: u32 = 4;

/// A running closure's view of memory.
struct KernelMemory {
    space: Arc<AddressSpace>,
    textures: Arc<Textures>,
    ordinal: usize,
    /// The blocks that the kernel has pointers into, kept until it ends.
    in_use: RefCell<BTreeMap<*const Block, Arc<Block>>>,
}

impl KernelMemory {
    fn lend(&self, block: Arc<Block>, host: usize) -> Option<NonNull<u8>> {
        self.in_use.borrow_mut().insert(Arc::as_ptr(&block), block);
        NonNull::new(host as *mut u8)
    }
}

impl DeviceMemory for KernelMemory {
    fn resolve(&self, address: usize, bytes: usize) -> Option<NonNull<u8>> {
        let block = self.space.reachable_from(self.ordinal, address)?;
        let host = block.resolve(address, bytes)?;
        self.lend(block, host)
    }

    fn texels(&self, texture: RawTexture) -> Option<NonNull<[u8]>> {
        let block = self.textures.texels(texture.as_raw(), self.ordinal)?;
        let (host, bytes) = (block.host(), block.bytes);
        Some(NonNull::slice_from_raw_parts(self.lend(block, host)?, bytes))
    }
}

impl Device {
    fn with_function<T>(
        &self,
        call: &'static str,
        it: RawFunction,
        ask: impl FnOnce(&Function) -> Outcome<T>,
    ) -> Result<T> {
        self.call(call, || ask(&*self.shared.modules.function(it.as_raw(), self.ordinal)?))
    }

    /// Lets kernels follow device pointers.
    fn expose_memory(&self) -> Outcome {
        if self.shared.space.is_exposed() {
            return Ok(());
        } else if scheduler::current_job().is_some() {
            return Err(Refusal::new(Code::NOT_PERMITTED, "a host kernel may not load a module"));
        }
        // SAFETY: only jobs write a live allocation's bytes, and none is running.
        self.shared.scheduler.between_jobs(|| unsafe { self.shared.space.expose() }).map_err(|error| {
            Refusal::new(Code::OUT_OF_MEMORY, format!("cannot open device memory to kernels: {error}"))
        })
    }

    /// Checks a launch against a GPU's limits, and returns how many of its blocks a GPU would hold at once.
    fn admit(&self, function: &Function, shape: &LaunchShape, is_cooperative: bool) -> Outcome<u64> {
        let (device, kernel) = (self.properties(), &function.kernel);
        for (what, given, most) in [("grid", shape.grid, device.max_grid), ("block", shape.block, device.max_block)] {
            if (0..3).any(|axis| !(1..=most[axis]).contains(&given[axis])) {
                return Err(Refusal::invalid(format!("a {what} must be between [1, 1, 1] and {most:?}")));
            }
        }
        let (threads, most) =
            (shape.block.into_iter().product::<u32>(), kernel.max_threads.min(device.max_threads_per_block));
        if threads > most {
            return Err(Refusal::invalid(format!("a block has {threads} threads, and the kernel can have {most}")));
        }
        let most = function.max_dynamic_shared_bytes();
        if shape.shared_bytes > most {
            let cure = "to raise that, set cudaFuncAttributeMaxDynamicSharedMemorySize";
            return Err(Refusal::invalid(format!("the kernel can have {most} bytes of dynamic shared memory: {cure}")));
        }
        let each = occupancy::resident_blocks(threads as usize, kernel.static_shared_bytes + shape.shared_bytes);
        let resident = each as u64 * u64::from(device.multiprocessors);
        if is_cooperative && shape.grid.into_iter().map(u64::from).product::<u64>() > resident {
            let detail = format!("a cooperative launch can have at most {resident} such blocks");
            return Err(Refusal::new(Code::COOPERATIVE_LAUNCH_TOO_LARGE, detail));
        }
        Ok(resident)
    }

    /// Checks a launch, and copies its arguments.
    ///
    /// # Safety
    /// As for [`Kernels::launch`].
    pub unsafe fn kernel_job(
        &self,
        function: &Function,
        shape: &LaunchShape,
        attributes: &[LaunchAttribute],
        arguments: *const *mut c_void,
        is_observed: bool,
    ) -> Outcome<Job> {
        // A cluster's size is three 32-bit numbers. The other attributes are hints.
        if attributes.iter().any(|it| it.id == CLUSTER_SIZE && (it.value[0] != 1 << 32 | 1 || it.value[1] as u32 != 1))
        {
            return Err(Refusal::new(Code::NOT_SUPPORTED, "the CPU device has no clusters"));
        }
        let is_cooperative =
            attributes.iter().any(|it| it.id == LaunchAttribute::COOPERATIVE.id && it.value[0] as u32 != 0);
        let resources = self.resources(self.admit(function, shape, is_cooperative)?);
        // SAFETY: the shape was admitted, and the caller vouches for the rest.
        let launch = unsafe {
            let arguments = Arguments::copy(&function.kernel, arguments)?;
            let observer = is_observed.then(|| self.observer(&function.kernel, shape, &arguments)).flatten();
            Launch::new(function.kernel.clone(), *shape, is_cooperative, arguments, resources, observer)
        };
        let (workers, textures) = (self.shared.workers.clone(), self.shared.textures.keep());
        let run = move || {
            let _textures = textures;
            workers.run(launch)
        };
        Ok(Job { kind: JobKind::Kernel, run: Box::new(run) })
    }

    fn observer(&self, kernel: &Kernel, shape: &LaunchShape, arguments: &Arguments) -> Option<Box<dyn LaunchObserver>> {
        let factory = observer::factory().filter(|_| kernel.library.is_checked())?;
        let places = Places {
            space: self.shared.space.clone(),
            textures: self.shared.textures.clone(),
            heap: self.limits.lock().heap.clone(),
            library: kernel.library.clone(),
            arguments: arguments.range(),
        };
        Some(factory(LaunchInfo {
            name: kernel.name.clone(),
            shape: *shape,
            place_of: Box::new(move |it| places.find(it)),
        }))
    }

    fn resources(&self, resident_blocks: u64) -> Resources {
        let (limits, scheduler, ordinal) = (self.limits.lock(), self.shared.scheduler.clone(), self.ordinal);
        Resources {
            heap: limits.heap.clone(),
            console: self.shared.console.clone(),
            stack_bytes: limits.stack_bytes(),
            resident_blocks,
            health: Box::new(move || scheduler.check(ordinal)),
        }
    }
}

impl Kernels for Device {
    unsafe fn load_module(&self, image: Image<'_>) -> Result<RawModule> {
        self.call("load_module", || {
            let Image::Host { code, managed } = image else {
                let detail = "the CPU device cannot run GPU code: use a GPU, or build the source with `cuferry cc`";
                return Err(Refusal::new(Code::NOT_SUPPORTED, detail));
            };
            self.expose_memory()?;
            // SAFETY: the caller's promise.
            let raw = unsafe { self.shared.modules.load(code, managed, self.ordinal) }?;
            Ok(RawModule { raw, is_library: true })
        })
    }

    // Queued launches keep their code loaded.
    unsafe fn unload_module(&self, module: RawModule) -> Result<()> {
        self.printing(self.release("unload_module", || self.shared.modules.unload(module.raw)))
    }

    fn function(&self, module: RawModule, name: &str) -> Result<RawFunction> {
        let function = self.call("function", || self.shared.modules.find_function(module.raw, name, self.ordinal))?;
        // SAFETY: this back end looks every handle up before it uses it.
        Ok(unsafe { RawFunction::from_raw(function) })
    }

    fn function_info(&self, function: RawFunction) -> Result<FunctionInfo> {
        self.with_function("function_info", function, |function| Ok(function.kernel.info()))
    }

    fn attribute(&self, function: RawFunction, attribute: i32) -> Result<i32> {
        self.with_function("attribute", function, |function| function.attribute(attribute))
    }

    fn set_attribute(&self, function: RawFunction, attribute: i32, value: i32) -> Result<()> {
        self.with_function("set_attribute", function, |function| function.set_attribute(attribute, value))
    }

    fn set_cache_preference(&self, function: RawFunction, preference: i32) -> Result<()> {
        self.with_function("set_cache_preference", function, |_| match preference {
            0..=3 => Ok(()),
            _ => Err(Refusal::invalid(format!("there is no cache preference {preference}"))),
        })
    }

    fn resident_blocks(&self, function: RawFunction, threads: i32, shared_bytes: usize, _: u32) -> Result<i32> {
        self.with_function("resident_blocks", function, |function| {
            if threads <= 0 {
                return Err(Refusal::invalid(format!("a block cannot have {threads} threads")));
            }
            let kernel = &function.kernel;
            // NVIDIA's answer ignores the kernel's launch bounds.
            let fits = threads as usize <= MAX_THREADS && shared_bytes <= function.max_dynamic_shared_bytes();
            let blocks = || occupancy::resident_blocks(threads as usize, kernel.static_shared_bytes + shared_bytes);
            Ok(if fits { blocks() as i32 } else { 0 })
        })
    }

    fn spare_shared_bytes(&self, function: RawFunction, blocks: i32, threads: i32) -> Result<usize> {
        self.with_function("spare_shared_bytes", function, |function| {
            let taken = function.kernel.static_shared_bytes;
            if threads <= 0 || !(1..=occupancy::resident_blocks(threads as usize, taken)).contains(&(blocks as usize)) {
                return Err(Refusal::invalid(format!(
                    "{blocks} blocks of {threads} threads do not fit on a multiprocessor"
                )));
            }
            Ok((occupancy::shared_bytes_each(blocks as usize) - taken).min(function.max_dynamic_shared_bytes()))
        })
    }

    fn variable(&self, module: RawModule, name: &str, _: bool) -> Result<(usize, usize)> {
        self.call("variable", || self.shared.modules.variable(module.raw, name, self.ordinal))
    }

    unsafe fn launch(
        &self,
        handle: RawFunction,
        shape: &LaunchShape,
        attributes: &[LaunchAttribute],
        arguments: *const *mut c_void,
        stream: RawStream,
    ) -> Result<()> {
        self.with_function("launch", handle, |function| {
            let node =
                Node::Kernel(KernelNode { function: handle, shape: *shape, arguments: arguments as usize, extra: 0 });
            // SAFETY: the caller's promise.
            unsafe {
                match self.capture(stream, node, attributes)? {
                    Some(_) => Ok(()),
                    None => self.enqueue_job(stream, self.kernel_job(function, shape, attributes, arguments, true)?),
                }
            }
        })
    }

    fn launch_host(&self, kernel: HostKernel, stream: RawStream) -> Result<()> {
        let (space, textures, ordinal) = (self.shared.space.clone(), self.shared.textures.clone(), self.ordinal);
        let run = move || {
            kernel(&KernelMemory { space, textures, ordinal, in_use: RefCell::default() })
                .map_err(|text| Refusal::new(Code::ILLEGAL_ADDRESS, format!("a kernel faulted: {text}")))
        };
        self.call("launch_host", || self.enqueue(stream, JobKind::Kernel, run))
    }
}
