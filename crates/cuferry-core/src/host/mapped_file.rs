//! Mapping a file in huge pages, so that many threads at once can extend it, or fetch it from the disk.
//!
//! A file system lets one thread at a time `write` a file, but any number fill a mapping of it. An access that the file
//! system refuses would raise SIGBUS, so only the kernel touches these mappings, and it merely stops short.

use super::pages::HUGE_PAGE;
use crate::units::MIB;
use rustix::{
    fs::{self, FallocateFlags},
    io::{Errno, ReadWriteFlags},
    mm::{self, Advice, MapFlags, ProtFlags},
    process::{Resource, getrlimit},
};
use std::{ffi::c_void, fs::File, io::IoSliceMut, ops::Range};

/// With less, few threads would get a page of their own.
const WORTH_MAPPING: usize = 16 * MIB;
/// The ring holds no more than this of one copy, so blocks that are so far behind are finished.
const FINISHED_BEHIND: usize = 64 * MIB;
/// The disk has time to deliver a page before the workers come to it.
const READ_AHEAD: usize = 32 * MIB;

pub(super) struct MappedFile {
    offsets: Range<usize>,
    /// The offset at which the mapping starts, and its address.
    base: usize,
    address: usize,
}

impl MappedFile {
    /// Extends a file that will get so many `bytes` among these `offsets`, if mapping it is quicker than writing. Its
    /// older bytes are left out, since a page fault would read them from the disk first.
    pub fn for_writing(file: &File, offsets: Range<usize>, bytes: usize) -> Option<Self> {
        let new = offsets.start.max(suitable(file, &offsets, bytes)?)..offsets.end;
        let (start, length) = (new.start as u64, new.len() as u64);
        let mapped = (new.len() >= WORTH_MAPPING).then(|| Self::new(file, new, ProtFlags::WRITE))??;
        fs::fallocate(file, FallocateFlags::empty(), start, length).ok().map(|()| mapped)
    }

    /// Maps a file that will give so many `bytes` from among these `offsets`, if they seem not to be in the page cache.
    pub fn for_reading(file: &File, offsets: Range<usize>, bytes: usize) -> Option<Self> {
        suitable(file, &offsets, bytes)?;
        let middle = offsets.start.midpoint(offsets.end) as u64;
        let cached = rustix::io::preadv2(file, &mut [IoSliceMut::new(&mut [0])], middle, ReadWriteFlags::NOWAIT);
        (cached == Err(Errno::AGAIN)).then(|| Self::new(file, offsets, ProtFlags::READ))?
    }

    fn new(file: &File, offsets: Range<usize>, access: ProtFlags) -> Option<Self> {
        let base = offsets.start - offsets.start % HUGE_PAGE;
        let length = offsets.end - base;
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
        let address = unsafe { mm::mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, file, base as u64) };
        let mapped = Self { offsets, base, address: address.ok()? as usize };
        for advice in [Advice::LinuxHugepage, Advice::LinuxDontFork] {
            mapped.advise(base..base + length, advice);
        }
        Some(mapped)
    }

    /// Returns whether all of `block` was written at `offset`. If not, an ordinary write will succeed or say why it cannot.
    pub fn write(&self, offset: usize, block: &[u8]) -> bool {
        if offset < self.offsets.start || offset + block.len() > self.offsets.end {
            return false;
        }
        let source = libc::iovec { iov_base: block.as_ptr() as *mut c_void, iov_len: block.len() };
        let target = libc::iovec { iov_base: self.pointer_to(offset), iov_len: block.len() };
        // SAFETY: the target lies in the mapping, to which there is no reference.
        let written = unsafe { libc::process_vm_writev(libc::getpid(), &source, 1, &target, 1, 0) };
        // Unmapping takes a third as long as writing, so the workers share that too.
        for page in huge_pages_in(offset..offset + block.len()).filter_map(|it| it.checked_sub(FINISHED_BEHIND)) {
            self.advise(page..page + HUGE_PAGE, Advice::LinuxDontNeed);
        }
        written == block.len() as isize
    }

    /// Brings what lies some way past a `block` into the page cache.
    pub fn read_ahead(&self, block: Range<usize>) {
        for page in huge_pages_in(block) {
            if page < self.base + READ_AHEAD {
                self.advise(page..page + 1, Advice::LinuxPopulateRead);
            }
            self.advise(page + READ_AHEAD..page + READ_AHEAD + 1, Advice::LinuxPopulateRead);
        }
    }

    /// It ignores offsets that are not mapped. Advice that the kernel refuses costs only speed.
    fn advise(&self, offsets: Range<usize>, advice: Advice) {
        if self.base <= offsets.start && offsets.end <= self.offsets.end {
            // SAFETY: the range is our own, and it is shared, so no advice changes its contents.
            _ = unsafe { mm::madvise(self.pointer_to(offsets.start), offsets.len(), advice) };
        }
    }

    fn pointer_to(&self, offset: usize) -> *mut c_void {
        (self.address + (offset - self.base)) as *mut c_void
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        // SAFETY: the mapping is our own.
        _ = unsafe { mm::munmap(self.address as *mut c_void, self.offsets.end - self.base) };
    }
}

/// The huge pages that start among these offsets.
fn huge_pages_in(offsets: Range<usize>) -> impl Iterator<Item = usize> {
    (offsets.start.next_multiple_of(HUGE_PAGE)..offsets.end).step_by(HUGE_PAGE)
}

/// The size of a file, if a copy of so many `bytes` among these `offsets` could gain by mapping it.
fn suitable(file: &File, offsets: &Range<usize>, bytes: usize) -> Option<usize> {
    // Huge pages take in the gaps too.
    let is_dense = bytes >= WORTH_MAPPING && offsets.len().saturating_sub(bytes) <= bytes / 8;
    // Under a limit on addresses, the mapping could take those that another thread's `malloc` needs.
    let gains = is_dense && has_huge_pages(file) && getrlimit(Resource::As).current.is_none();
    Some(gains.then(|| file.metadata())?.ok()?.len() as usize)
}

/// Whether the page cache is known to hold a file in huge pages. Small ones would take 512 times the faults.
fn has_huge_pages(file: &File) -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse::<u32>().ok());
    (numbers.next().flatten(), numbers.next().flatten()) >= (Some(6), Some(16))
        && fs::fstatfs(file).is_ok_and(|it| it.f_type == libc::EXT4_SUPER_MAGIC)
}

#[test]
fn a_write_that_the_file_system_refuses_raises_no_signal() {
    use std::os::unix::fs::FileExt;
    let (file, start) = (tempfile::tempfile().unwrap(), HUGE_PAGE + 5);
    file.set_len(8 * MIB as u64).unwrap();
    let (mapped, mut read) = (MappedFile::new(&file, start..8 * MIB, ProtFlags::WRITE).unwrap(), [0; 4]);
    // A sandbox may forbid the call, and then every write is an ordinary one.
    let was_written = mapped.write(start, b"data");
    file.read_exact_at(&mut read, start as u64).unwrap();
    assert_eq!(&read == b"data", was_written);
    assert!(!mapped.write(start - 1, b"data") && !mapped.write(8 * MIB - 3, b"data"));
    file.set_len(0).unwrap();
    assert!(!mapped.write(start, b"data"));
}

#[test]
fn no_file_is_mapped_under_a_limit_on_addresses() {
    use rustix::process::{Rlimit, setrlimit};
    let (file, before) = (tempfile::tempfile().unwrap(), getrlimit(Resource::As));
    let is_mapped = || suitable(&file, &(0..WORTH_MAPPING), WORTH_MAPPING).is_some();
    assert_eq!(is_mapped(), has_huge_pages(&file) && before.current.is_none());
    // It is too high to disturb the other tests.
    setrlimit(Resource::As, Rlimit { current: before.current.or(Some(1 << 60)), ..before }).unwrap();
    assert!(!is_mapped());
    setrlimit(Resource::As, before).unwrap();
}
