//! A launch: what to run, and the progress that its OS threads share.

use super::{Console, Heap, Kernel, abi, console};
use crate::{
    Code, LaunchShape,
    cpu::{Outcome, Refusal, observer::LaunchObserver},
};
use parking_lot::Mutex;
use std::{
    ffi::c_void,
    mem,
    ops::Range,
    ptr,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::Instant,
};

/// Blocks are claimed in runs of about this many threads, so that cores seldom meet at the counters.
const CLAIMED_THREADS: u64 = 16 << 10;
/// A run is at most this fraction of what is left, so that the cores finish together.
const CLAIMED_FRACTION: u64 = 256;
/// Output beyond this is no longer held back to be sorted.
const SORTED_OUTPUT_BYTES: usize = 16 << 20;
/// The device's clock rate, in kHz.
const CLOCK_RATE: u128 = 1_980_000;

/// A copy of a launch's arguments.
pub struct Arguments {
    values: Vec<u8>,
    addresses: Vec<usize>,
}

impl Arguments {
    /// # Safety
    /// `given` must be null, or list a pointer for each parameter, which is null or leads to its value.
    pub unsafe fn copy(kernel: &Kernel, given: *const *mut c_void) -> Outcome<Self> {
        let layouts = kernel.parameters.iter().map(|it| (it.bytes as usize, it.alignment as usize));
        let mut values = vec![0; layouts.clone().map(|(bytes, alignment)| bytes + alignment).sum()];
        let (mut next, mut addresses) = (values.as_mut_ptr() as usize, Vec::new());
        for (at, (bytes, alignment)) in layouts.enumerate() {
            next = next.next_multiple_of(alignment);
            // SAFETY: the caller's promise, and there is room for each value with its padding.
            unsafe {
                if given.is_null() || (*given.add(at)).is_null() {
                    return Err(Refusal::invalid(format!("the pointer to argument {} is null", at + 1)));
                }
                ptr::copy_nonoverlapping((*given.add(at)).cast::<u8>(), next as *mut u8, bytes);
            }
            addresses.push(next);
            next += bytes;
        }
        Ok(Self { values, addresses })
    }

    /// Where the values are.
    pub fn range(&self) -> Range<usize> {
        self.values.as_ptr() as usize..self.values.as_ptr() as usize + self.values.len()
    }
}

/// What a device gives its kernels.
pub struct Resources {
    pub heap: Arc<Heap>,
    pub console: Arc<Console>,
    pub stack_bytes: usize,
    /// How many blocks of this launch a GPU would hold at once.
    pub resident_blocks: u64,
    /// Fails once the device is lost.
    pub health: Box<dyn Fn() -> Outcome + Send + Sync>,
}

pub struct Launch {
    pub(super) kernel: Arc<Kernel>,
    pub(super) shape: LaunchShape,
    pub(super) is_cooperative: bool,
    pub(super) resources: Resources,
    arguments: Arguments,
    claimed: Counter,
    finished: Counter,
    barrier: Mutex<GridBarrier>,
    fault: OnceLock<Refusal>,
    output: Mutex<Output>,
    observer: Mutex<Option<Box<dyn LaunchObserver>>>,
    pub(super) is_observed: bool,
}

/// On a cache line of its own, away from what every pass reads.
#[derive(Default)]
#[repr(align(64))]
struct Counter(AtomicU64);

#[derive(Default)]
struct GridBarrier {
    arrived: u64,
    openings: u64,
}

#[derive(Default)]
struct Output {
    by_block: Vec<(u64, Vec<u8>)>,
    bytes: usize,
}

impl Launch {
    /// # Safety
    /// The shape must be within the device's limits, and the kernel sound with these arguments.
    pub unsafe fn new(
        kernel: Arc<Kernel>,
        shape: LaunchShape,
        is_cooperative: bool,
        arguments: Arguments,
        resources: Resources,
        observer: Option<Box<dyn LaunchObserver>>,
    ) -> Self {
        let (is_observed, observer) = (observer.is_some(), Mutex::new(observer));
        let (claimed, finished, barrier, fault, output) = Default::default();
        Self {
            kernel,
            shape,
            is_cooperative,
            resources,
            arguments,
            claimed,
            finished,
            barrier,
            fault,
            output,
            observer,
            is_observed,
        }
    }

    pub(super) fn take_observer(&self) -> Option<Box<dyn LaunchObserver>> {
        self.observer.lock().take()
    }

    pub(super) fn blocks(&self) -> u64 {
        self.shape.grid.into_iter().map(u64::from).product()
    }

    pub(super) fn threads_per_block(&self) -> usize {
        self.shape.block.into_iter().product::<u32>() as usize
    }

    /// For an OS thread that has the module's thread-local storage at `base`.
    pub(super) fn describe(&self, base: usize, stacks: Range<usize>) -> abi::Block {
        let library = &self.kernel.library;
        abi::Block {
            index: [0; 3],
            block_size: self.shape.block,
            grid_size: self.shape.grid,
            is_cooperative: self.is_cooperative.into(),
            arguments: self.arguments.addresses.as_ptr(),
            observe: None,
            hook: 0,
            unobserved: Default::default(),
            shared: library.shared_area(base).into(),
            stacks: stacks.into(),
            module: library.addresses().into(),
            constants: abi::List { first: library.constants.as_ptr(), len: library.constants.len() },
        }
    }

    pub(super) fn block_index(&self, number: u64) -> [u32; 3] {
        index_in(self.shape.grid, number)
    }

    pub(super) fn thread_index(&self, rank: usize) -> [u32; 3] {
        index_in(self.shape.block, rank as u64)
    }

    pub(super) fn rank_of(&self, [x, y, z]: [u32; 3]) -> usize {
        let [width, height, _] = self.shape.block;
        (x + width * (y + height * z)) as usize
    }

    /// The next blocks to run. An OS thread that has parked blocks gets one at a time, and only if a GPU would have
    /// room for it.
    pub(super) fn claim(&self, is_idle: bool) -> Range<u64> {
        let (blocks, claimed) = (self.blocks(), self.claimed.0.load(Relaxed));
        let is_full = || claimed.saturating_sub(self.finished.0.load(Relaxed)) >= self.resources.resident_blocks;
        if claimed >= blocks || (!is_idle && is_full()) {
            return 0..0;
        }
        let most = if is_idle { CLAIMED_THREADS / self.threads_per_block() as u64 } else { 1 };
        let count = ((blocks - claimed) / CLAIMED_FRACTION).clamp(1, most);
        let first = self.claimed.0.fetch_add(count, Relaxed).min(blocks);
        first..blocks.min(first + count)
    }

    pub(super) fn has_unclaimed(&self) -> bool {
        self.claimed.0.load(Relaxed) < self.blocks()
    }

    pub(super) fn finish_blocks(&self, count: u64) {
        if count > 0 {
            self.finished.0.fetch_add(count, Release);
        }
    }

    /// Brings a block to the grid's barrier, and returns the opening that it must wait for.
    pub(super) fn arrive(&self) -> u64 {
        let mut barrier = self.barrier.lock();
        barrier.arrived += 1;
        barrier.openings + 1
    }

    /// The barrier opens once every block has arrived or finished.
    pub(super) fn has_opened(&self, opening: u64) -> bool {
        let mut barrier = self.barrier.lock();
        if barrier.arrived > 0 && barrier.arrived + self.finished.0.load(Acquire) == self.blocks() {
            *barrier = GridBarrier { arrived: 0, openings: barrier.openings + 1 };
        }
        barrier.openings >= opening
    }

    /// Fails once this or another kernel has faulted.
    #[inline]
    pub(super) fn check(&self) -> Outcome {
        self.fault.get().map_or_else(|| (self.resources.health)(), |fault| Err(fault.clone()))
    }

    pub(super) fn fail(&self, fault: Refusal) {
        _ = self.fault.set(fault);
    }

    pub(super) fn clock(&self) -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        (START.elapsed().as_nanos() * CLOCK_RATE / 1_000_000) as u64
    }

    pub(super) fn print(&self, block: u64, text: &[u8]) {
        let mut output = self.output.lock();
        output.by_block.push((block, text.to_vec()));
        output.bytes += text.len();
        if output.bytes > SORTED_OUTPUT_BYTES {
            self.deliver(&mut output);
            self.resources.console.flush();
        }
    }

    /// Hands over the output, and says how the launch ended.
    pub(super) fn conclude(&self) -> Outcome {
        self.deliver(&mut self.output.lock());
        let Some(fault) = self.fault.get() else { return Ok(()) };
        // Many programs never look at an error code, and the driver's has no details.
        if fault.code != Code::CONTEXT_DESTROYED && (self.resources.health)().is_ok() {
            console::warn(&format!("cuferry: {}", fault.detail));
        }
        Err(fault.clone())
    }

    /// In the order of the blocks, so that it is the same in every run.
    fn deliver(&self, output: &mut Output) {
        let mut parts = mem::take(output).by_block;
        parts.sort_by_key(|(block, _)| *block);
        parts.iter().for_each(|(_, text)| self.resources.console.append(text));
    }
}

fn index_in([width, height, depth]: [u32; 3], number: u64) -> [u32; 3] {
    if height == 1 && depth == 1 {
        return [number as u32, 0, 0];
    }
    let (width, height) = (u64::from(width), u64::from(height));
    [number % width, number / width % height, number / width / height].map(|it| it as u32)
}
