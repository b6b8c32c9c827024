//! Anonymous memory from the operating system.

use std::{
    ffi::{CStr, c_int},
    fs::File,
    io,
    ops::Range,
    os::fd::{AsRawFd, FromRawFd},
    ptr,
};

pub(super) struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    /// Ordinary memory. An absurd size fails here, not when it is touched.
    pub fn committed(len: usize) -> io::Result<Self> {
        Self::new(len, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE)
    }

    /// As [`committed`](Self::committed), but forked children share it, as they do NVIDIA's pinned memory.
    pub fn shared(len: usize) -> io::Result<Self> {
        Self::new(len, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED)
    }

    /// Memory that costs nothing until it is written, and nothing in a fork: the child does not get it. None
    /// of it is usable until it is [opened](Self::open), so that leak checkers and core dumps do not read it all.
    pub fn sparse(len: usize) -> io::Result<Self> {
        Self::forbidden(len).inspect(Self::make_sparse)
    }

    /// Makes [forbidden](Self::forbidden) addresses [sparse](Self::sparse) memory.
    pub fn make_sparse(&self) {
        self.advise(libc::MADV_DONTFORK);
        self.advise(libc::MADV_HUGEPAGE);
    }

    pub fn avoid_huge_pages(&self) {
        self.advise(libc::MADV_NOHUGEPAGE);
    }

    fn advise(&self, advice: c_int) {
        // SAFETY: the mapping is ours, and no advice that is given changes its contents.
        unsafe { libc::madvise(self.start as *mut _, self.len, advice) };
    }

    /// Addresses that fault when touched, and that nothing else in the process can get.
    pub fn forbidden(len: usize) -> io::Result<Self> {
        Self::new(len, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_NORESERVE)
    }

    fn new(len: usize, protection: c_int, flags: c_int) -> io::Result<Self> {
        let flags = flags | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping, at an address that the kernel chooses, aliases nothing.
        match unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { start: start as usize, len }),
        }
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// Makes these offsets readable and writable, as far as the mapping goes. They start on a page.
    pub fn open(&self, offsets: Range<usize>) -> io::Result<()> {
        let (start, len) = (self.start + offsets.start, offsets.end.min(self.len).saturating_sub(offsets.start));
        // SAFETY: the range is ours, and more access breaks no use of it.
        match unsafe { libc::mprotect(start as *mut _, len, libc::PROT_READ | libc::PROT_WRITE) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Puts a file's shared pages, from `position` on, in place of those at these offsets.
    ///
    /// # Safety
    /// The offsets must lie in the mapping, and nothing may be using their pages.
    pub unsafe fn replace(&self, offsets: Range<usize>, file: &File, position: usize) -> io::Result<()> {
        let (start, protection) = ((self.start + offsets.start) as *mut _, libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: the caller vouches for the range.
        match unsafe { libc::mmap(start, offsets.len(), protection, flags, file.as_raw_fd(), position as _) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// Gives the whole pages among these offsets back to the operating system.
    ///
    /// # Safety
    /// The offsets must lie in the mapping, and nothing may be using those bytes.
    pub unsafe fn discard(&self, offsets: Range<usize>) {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let (first, end) = (offsets.start.next_multiple_of(page), offsets.end / page * page);
        // SAFETY: the caller vouches for the range, and rounding only shrank it.
        unsafe { libc::madvise((self.start + first) as *mut _, end.saturating_sub(first), libc::MADV_DONTNEED) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and whatever uses the memory keeps the value alive.
        unsafe { libc::munmap(self.start as *mut _, self.len) };
    }
}

/// An empty file that is only in memory.
pub(super) fn memory_file(name: &CStr) -> io::Result<File> {
    // SAFETY: the name is a C string.
    match unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and ours alone.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}
