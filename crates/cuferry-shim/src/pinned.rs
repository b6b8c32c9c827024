//! Large pinned allocations, which the shim makes by registering huge pages.
//!
//! The driver answers alike for registered memory and its own, apart from the cases here. tests/compat/driver/pinned.cpp
//! holds them to what NVIDIA's driver does.

use crate::{
    abi::SUCCESS,
    contexts::{self, Context},
    real,
};
use cuferry_core::{Mapping, calls::is_watched, hal::Code, is_exiting, memory::WORTH_REGISTERING, stack_is_low};
use parking_lot::RwLock;
use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

const PORTABLE: u32 = 1;
const MAPPED: u32 = 2;
const PAGE: usize = 4096;
/// The driver maps its own allocations in multiples of this.
const GRANULARITY: usize = 2 << 20;

/// By their first bytes.
static ALLOCATIONS: RwLock<BTreeMap<usize, Allocation>> = RwLock::new(BTreeMap::new());
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

struct Allocation {
    pages: Mapping,
    flags: u32,
    /// The id of the context that it ends with.
    context: u64,
}

/// The address of new pinned memory, or `None` if the driver should make it.
pub fn allocate(bytes: usize, flags: u32) -> Option<usize> {
    // The checker protects single pages, which huge ones would make slow.
    let is_usual = !is_watched() && !contexts::any_capture() && !contexts::has_stopped() && !stack_is_low();
    let is_plain = flags & !(PORTABLE | MAPPED) == 0;
    if bytes < WORTH_REGISTERING || !is_plain || !is_usual || is_exiting() || !suits_every_gpu() {
        return None;
    }
    let context = Context::current()?;
    // SAFETY: the pages are kept until `free` has unregistered them, or their context has ended.
    let pages = unsafe { context.engine()?.pin_new_pages(bytes) }?;
    let address = pages.range().start;
    ALLOCATIONS.write().insert(address, Allocation { pages, flags, context: context.id() });
    IS_IN_USE.store(true, Relaxed);
    Some(address)
}

/// How much to ask the driver for. The checker needs allocations to share no page, which large ones never do.
pub fn size_for_driver(bytes: usize) -> usize {
    if bytes < WORTH_REGISTERING { cuferry_check::pinned_bytes(bytes) } else { bytes }
}

/// Registered memory may have another address on a GPU, and cannot be exported as a dma-buf, as RDMA libraries may want.
fn suits_every_gpu() -> bool {
    const SAME_ADDRESS_WHEN_REGISTERED: u32 = 91;
    const EXPORTS_PINNED_ALLOCATIONS: u32 = 146;
    let has = |attribute, device| real::device_attribute(attribute, device).map(|value| value != 0);
    let suits = |it| Some(has(SAME_ADDRESS_WHEN_REGISTERED, it)? && has(EXPORTS_PINNED_ALLOCATIONS, it) != Some(true));
    (0..).map_while(suits).all(|suits| suits)
}

/// The code of freeing the allocation that starts at `address`, if it is one of ours.
pub fn free(address: usize) -> Option<u32> {
    let allocation = allocations()?.write().remove(&address)?;
    // SAFETY: the program has finished with the memory. The call waits for the device, as the driver's free does.
    let code = unsafe { real::unregister(address) };
    if code != SUCCESS {
        ALLOCATIONS.write().insert(address, allocation);
    }
    Some(code)
}

/// Frees the allocations of a context that has ended.
pub fn end_with(context: u64) {
    allocations().inspect(|all| all.write().retain(|_, allocation| allocation.context != context));
}

/// The flags of the allocation that holds `address`, if it is one of ours.
pub fn flags(address: usize) -> Option<u32> {
    find(address, |allocation| allocation.pages.range().contains(&address).then_some(allocation.flags | MAPPED))
}

/// Why `address` cannot be unregistered, if that is because it is ours.
pub fn refuse_unregistering(address: usize) -> Option<u32> {
    flags(address).map(|_| Code::INVALID_VALUE.0)
}

/// Why no registration can start at `address`, if that is because it is ours.
pub fn refuse_registering(address: usize) -> Option<u32> {
    find(address, |allocation| match allocation.pages.range().end {
        end if address < end => Some(Code::INVALID_VALUE.0),
        end => (address < end.next_multiple_of(PAGE)).then_some(Code::ALREADY_REGISTERED.0),
    })
}

/// Makes the driver's answer about a `CUpointer_attribute` of `address` what it would be for an allocation of its own.
///
/// # Safety
/// The driver must have written that answer.
#[inline]
pub unsafe fn correct_attribute(attribute: u32, answer: *mut usize, address: usize) {
    const MAPPING_SIZE: u32 = 18;
    if attribute == MAPPING_SIZE && !answer.is_null() && flags(address).is_some() {
        // SAFETY: the caller's promise, and this attribute is a size.
        unsafe { answer.write_unaligned(answer.read_unaligned().next_multiple_of(GRANULARITY)) };
    }
}

/// Asks about the last allocation that starts at or before `address`.
fn find<T>(address: usize, ask: impl FnOnce(&Allocation) -> Option<T>) -> Option<T> {
    ask(allocations()?.read().range(..=address).next_back()?.1)
}

/// `None` if there have been none, and in a forked child, where the driver refuses every call.
fn allocations() -> Option<&'static RwLock<BTreeMap<usize, Allocation>>> {
    (IS_IN_USE.load(Relaxed) && !contexts::is_forked()).then_some(&ALLOCATIONS)
}
