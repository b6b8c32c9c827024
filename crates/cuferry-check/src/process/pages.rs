//! The process's memory: reading it, and making it fault.

use super::{
    Way, helpers,
    modules::{self, Module},
    signals,
    watchpoints::Registers,
};
use crate::{finding::Site, machine::Host};
use std::{
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
    slice,
};

/// NVIDIA's libraries that reach the driver by themselves, as their files' names begin.
const CUDA_LIBRARIES: [&str; 13] = [
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcufft",
    "libcufile",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvinfer",
    "libnvjpeg",
];

const RUNTIME: &str = "libcudart";

fn is_library(module: &Module) -> bool {
    CUDA_LIBRARIES.iter().any(|library| module.is_named(library))
}

pub fn page_bytes() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub struct Process {
    folder: PathBuf,
    way: Way,
    page: usize,
    registers: Registers,
}

impl Process {
    pub fn new(folder: PathBuf, way: Way) -> Self {
        _ = File::create(marker(&folder, way));
        Self { folder, way, page: page_bytes(), registers: Registers::default() }
    }

    fn protect(&self, pages: Range<usize>, protection: libc::c_int) -> bool {
        // SAFETY: the machine passes only pages of the program's pinned memory, which hold no Rust value.
        unsafe { libc::mprotect(pages.start as *mut _, pages.len(), protection) == 0 }
    }
}

/// The runtime, the shim and the Rust crate each have a checker. These files tell each that the others are running.
fn marker(folder: &Path, way: Way) -> PathBuf {
    folder.join(format!("{}-{}", std::process::id(), way as u8))
}

impl Host for Process {
    fn page_bytes(&self) -> usize {
        self.page
    }

    fn bytes(&self, span: Range<usize>) -> Option<&[u8]> {
        let start = span.start / self.page * self.page;
        // SAFETY: the program gave these bytes to a copy, and `msync` fails unless they are all still mapped. Only a
        // program with the very race that is being looked for writes them meanwhile, and any value will do then.
        unsafe {
            let is_mapped = libc::msync(start as *mut _, span.end - start, libc::MS_ASYNC) == 0;
            is_mapped.then(|| slice::from_raw_parts(span.start as *const u8, span.len()))
        }
    }

    fn run_all(&self, jobs: &mut [&mut (dyn FnMut() + Send)]) {
        helpers::run_all(jobs);
    }

    fn is_readable(&self, address: usize) -> bool {
        let mut byte = 0u8;
        let vector = |iov_base| libc::iovec { iov_base, iov_len: 1 };
        let (ours, theirs) = (vector((&raw mut byte).cast()), vector(address as *mut _));
        // SAFETY: the kernel writes only `byte`, and refuses an address that would fault.
        let read = unsafe { libc::process_vm_readv(libc::getpid(), &ours, 1, &theirs, 1, 0) };
        read == 1
    }

    fn catch_faults(&self) -> bool {
        signals::catch_faults()
    }

    fn forbid(&self, pages: Range<usize>) -> bool {
        // x86-64 only: on other hosts the GPU may share the CPU's page tables, and would fault as well.
        cfg!(target_arch = "x86_64") && signals::catch_faults() && self.protect(pages, libc::PROT_NONE)
    }

    fn allow(&self, pages: Range<usize>) {
        self.protect(pages, libc::PROT_READ | libc::PROT_WRITE);
    }

    fn watch(&mut self, word: Range<usize>, only_writes: bool) -> Option<Box<dyn Send>> {
        let is_possible = cfg!(target_arch = "x86_64") && signals::catch_faults();
        Some(Box::new(is_possible.then(|| self.registers.watch(word, only_writes))??))
    }

    fn watched_address(&self, watchpoint: i32) -> Option<usize> {
        self.registers.address(watchpoint)
    }

    fn is_in_library(&self, site: &Site) -> bool {
        let (Site::Stack(frames) | Site::Python(frames, _)) = site else { return false };
        modules::loaded().iter().any(|module| is_library(module) && frames.iter().any(|&frame| module.holds(frame)))
    }

    fn reconsider_accesses(&self) {
        super::host_accesses::reconsider();
    }

    fn sees_everything(&self) -> bool {
        let mut others = [Way::Linked, Way::Shim, Way::Rust].into_iter().filter(|&way| way != self.way);
        !others.any(|way| marker(&self.folder, way).exists())
            && (self.way == Way::Shim || !modules::loaded().iter().any(|it| is_library(it) || it.is_named(RUNTIME)))
    }
}
