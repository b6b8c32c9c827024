//! Mapping host pages, and asking the kernel about them. Advice that the kernel refuses costs only speed.

use super::fork::ForkGeneration;
use crate::units::{KIB, MIB};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use std::{ffi::c_void, io, mem::MaybeUninit, ops::Range};

pub(crate) const HUGE_PAGE: usize = 2 * MIB;

/// Anonymous, zeroed memory. It starts on a huge page, unless other threads twice took its addresses first.
#[derive(Debug)]
pub struct Mapping {
    address: usize,
    bytes: usize,
    /// Whole huge pages, as the driver reserves for its pinned memory, so that a slight overrun reaches no neighbour.
    length: usize,
    /// Set if forked children do not get the mapping.
    private_to: Option<ForkGeneration>,
}

impl Mapping {
    /// Prefers NUMA node `near`. Pages are not touched yet.
    pub(crate) fn private(bytes: usize, near: Option<u32>) -> io::Result<Self> {
        Self::new(bytes, MapFlags::PRIVATE, near)
    }

    /// As [`private`](Self::private), but forked children share it. Its pages are small unless they are [`collapse`]d.
    pub(crate) fn shared(bytes: usize, near: Option<u32>) -> io::Result<Self> {
        Self::new(bytes, MapFlags::SHARED, near)
    }

    fn new(bytes: usize, sharing: MapFlags, near: Option<u32>) -> io::Result<Self> {
        let length = bytes.checked_next_multiple_of(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
        // A fixed mapping over a reservation can fail and leave a hole, with no telling whose the addresses then are.
        let map = || -> io::Result<Self> {
            let (hint, access) = (free_addresses(length)? as *mut c_void, ProtFlags::READ | ProtFlags::WRITE);
            // SAFETY: a new mapping that is not fixed aliases nothing.
            let address = unsafe { mm::mmap_anonymous(hint, length, access, sharing) }? as usize;
            Ok(Self { address, bytes, length, private_to: None })
        };
        let mapping = Some(map()?).filter(|it| it.address.is_multiple_of(HUGE_PAGE)).map_or_else(map, Ok)?;
        let address = mapping.address;
        // SAFETY: the range is our own, and the advice does not change its contents.
        _ = unsafe { mm::madvise(address as *mut c_void, length, Advice::LinuxHugepage) };
        if let Some(node) = near.filter(|&node| node < u64::BITS) {
            let nodes: u64 = 1 << node;
            // SAFETY: the range is our own, and the mask holds the 64 bits that the kernel reads.
            unsafe { libc::syscall(libc::SYS_mbind, address, length, libc::MPOL_PREFERRED, &raw const nodes, 65, 0) };
        }
        Ok(mapping)
    }

    /// Keeps the pages out of forked children, so that they never become copy-on-write under the device.
    pub(crate) fn keep_from_children(mut self) -> io::Result<Self> {
        // SAFETY: the range is our own, and `drop` knows that a child does not have it.
        unsafe { mm::madvise(self.address as *mut c_void, self.length, Advice::LinuxDontFork) }?;
        self.private_to = Some(ForkGeneration::current());
        Ok(self)
    }

    /// Its addresses.
    pub fn range(&self) -> Range<usize> {
        self.address..self.address + self.bytes
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.private_to.is_none_or(ForkGeneration::is_current) {
            // SAFETY: the range is our own, and its owner has finished with it.
            _ = unsafe { mm::munmap(self.address as *mut c_void, self.length) };
        }
    }
}

/// The start of `length` addresses that begin on a huge page, and were free a moment ago.
fn free_addresses(length: usize) -> io::Result<usize> {
    let padded = length.checked_add(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
    // SAFETY: a new mapping at an address of the kernel's choice aliases nothing, and nothing uses it.
    unsafe {
        let start = mm::mmap_anonymous(std::ptr::null_mut(), padded, ProtFlags::empty(), MapFlags::PRIVATE)?;
        mm::munmap(start, padded)?;
        Ok((start as usize).next_multiple_of(HUGE_PAGE))
    }
}

/// Makes one huge page of the shared memory at `address`, which must have been touched. Few hosts give shared memory huge
/// pages otherwise. It takes Linux 6.1.
pub(crate) fn collapse(address: usize) {
    const MADV_COLLAPSE: i32 = 25;
    // SAFETY: the kernel checks the range, and contents stay as they are.
    unsafe { libc::madvise(address as *mut c_void, HUGE_PAGE, MADV_COLLAPSE) };
}

/// Whether the page at `address` has yet to be touched.
pub(crate) fn is_untouched(address: usize) -> bool {
    let page = address & !(rustix::param::page_size() - 1);
    let mut resident = 1;
    // SAFETY: the kernel checks the address, and writes one byte for one page.
    unsafe { libc::mincore(page as *mut c_void, 1, &raw mut resident) };
    resident & 1 == 0
}

/// Takes the page faults of a range that is about to be written, in one system call. Mappings are not changed.
pub(crate) fn populate(range: Range<usize>) {
    let start = range.start & !(rustix::param::page_size() - 1);
    // SAFETY: the kernel checks the range, and contents stay as they are.
    _ = unsafe { mm::madvise(start as *mut c_void, range.end - start, Advice::LinuxPopulateWrite) };
}

/// Whether touching the byte at `address` would raise a signal. Kernels before Linux 5.14 cannot tell, and say no.
pub(crate) fn would_fault(address: usize, writing: bool) -> bool {
    let is_refused = |address: usize| {
        let page = address & !(rustix::param::page_size() - 1);
        let advice = if writing { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
        // SAFETY: the kernel checks the range, and contents stay as they are.
        unsafe { mm::madvise(page as *mut c_void, 1, advice) }.is_err()
    };
    is_refused(address) && !is_refused(&raw const address as usize)
}

/// Takes the page faults that lie some way past a `block` that is about to be read. A mapped file faults in windows
/// that hold several short blocks, whose threads would otherwise all take each fault, and wait for one another.
///
/// # Safety
/// Everything from the block to `end` must be readable.
pub(crate) unsafe fn map_ahead(block: Range<usize>, end: usize) {
    const WINDOW: usize = 64 * KIB;
    const AHEAD: usize = MIB;
    if block.len() >= WINDOW {
        return;
    }
    for address in (block.start.next_multiple_of(WINDOW) + AHEAD..end.min(block.end + AHEAD)).step_by(WINDOW) {
        // SAFETY: it is between the block and the end.
        unsafe { (address as *const MaybeUninit<u8>).read_volatile() };
    }
}

/// Asks for huge pages inside a large, new heap block, which makes its first writes several times quicker.
///
/// The block's first and last pages are advised too, so that an allocator's own mapping stays whole and can be
/// remapped.
pub fn prefer_huge_pages(range: Range<usize>) {
    // Smaller blocks may be part of the allocator's shared heap, whose mapping is not ours to split.
    if range.len() >= 32 * MIB {
        let start = range.start & !(rustix::param::page_size() - 1);
        // SAFETY: the kernel checks the range, and contents stay as they are.
        _ = unsafe { mm::madvise(start as *mut c_void, range.end - start, Advice::LinuxHugepage) };
    }
}

/// Bytes of physical memory. Pinning more can never work, and touching it would get the process killed.
pub(crate) fn installed_memory() -> usize {
    let system = rustix::system::sysinfo();
    system.totalram as usize * system.mem_unit as usize
}

#[test]
fn a_mapping_is_aligned_and_has_the_rest_of_its_last_huge_page() {
    // Another test's thread may take the addresses first.
    let mut mappings = (0..10).map(|_| Mapping::shared(5 * MIB, None).unwrap());
    let mapping = mappings.find(|it| it.address.is_multiple_of(HUGE_PAGE)).unwrap();
    let last = (mapping.address + 6 * MIB - 1) as *const u8;
    // SAFETY: the mapping has that byte.
    assert_eq!((mapping.range().len(), unsafe { last.read_volatile() }), (5 * MIB, 0));
}
