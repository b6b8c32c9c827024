//! Writing memory that PyTorch owns to files.

use crate::{borrow, gpu, threads};
use anyhow::{Context, Result};
use cuferry_core::{Batch, Endpoint, Place, Transfer};
use rustix::{fs::FallocateFlags, io::Errno};
use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::{fd::RawFd, unix::fs::FileExt},
};

/// Bytes of memory, and their place in a file.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Extent {
    pub fd: RawFd,
    /// The GPU that has the memory, or a negative number for the host.
    pub ordinal: i32,
    pub address: usize,
    pub offset: usize,
    pub bytes: usize,
}

enum Job<'a> {
    /// A file's extents, by device.
    Write(RawFd, &'a BTreeMap<i32, Vec<Extent>>),
    /// Sends what a file has so far to the disk, which would otherwise be idle until the sync.
    WriteBack(RawFd),
}

/// A full disk then shows before any data has moved, and the file is not scattered by writes that come out of order.
///
/// The engine maps a file only to extend it, so one that is `to_be_mapped` keeps its size.
pub fn reserve(file: &File, bytes: u64, to_be_mapped: bool) -> Result<()> {
    let flags = if to_be_mapped { FallocateFlags::KEEP_SIZE } else { FallocateFlags::empty() };
    match rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, flags, 0, bytes)) {
        Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG | Errno::IO)) => {
            Err(io::Error::from(error)).with_context(|| format!("allocating {bytes} bytes"))
        }
        // File systems that lack the call say so in several ways, and the writes allocate the space anyway.
        _ => Ok(()),
    }
}

/// Each file gets a thread, since most file systems let only one at a time write a file.
///
/// # Safety
/// The files must be open, and each extent's memory must be its device's, with no work pending that writes it.
pub unsafe fn all(extents: &[Extent], will_sync: bool) -> Result<()> {
    let mut by_file = BTreeMap::<RawFd, BTreeMap<i32, Vec<Extent>>>::new();
    for &extent in extents.iter().filter(|extent| extent.bytes > 0) {
        by_file.entry(extent.fd).or_default().entry(extent.ordinal).or_default().push(extent);
    }
    let write_back = by_file.keys().filter(|_| will_sync).map(|&fd| Job::WriteBack(fd));
    let jobs = Vec::from_iter(by_file.iter().map(|(&fd, by_device)| Job::Write(fd, by_device)).chain(write_back));
    let run = |job: &Job<'_>| match *job {
        Job::Write(fd, by_device) => {
            by_device.iter().try_for_each(|(&ordinal, extents)| match usize::try_from(ordinal) {
                // SAFETY: the caller's promise.
                Ok(ordinal) => unsafe { from_gpu(extents, ordinal) },
                // SAFETY: the caller's promise.
                Err(_) => unsafe { from_host(&borrow(fd), extents) },
            })
        }
        Job::WriteBack(fd) => {
            // SAFETY: it touches no memory. It waits for nothing, so any error is left for the final sync to report.
            unsafe { libc::sync_file_range(fd, 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
            Ok(())
        }
    };
    threads::map(&jobs, jobs.len(), run).map(drop)
}

/// # Safety
/// As for [`all`], and the memory is that GPU's.
unsafe fn from_gpu(extents: &[Extent], ordinal: usize) -> Result<()> {
    let (engine, mut batch) = (gpu::engine(ordinal)?, Batch::default());
    for &Extent { fd, address, offset, bytes, .. } in extents {
        let target = Endpoint { place: Place::File(fd), address: offset };
        batch.push(Transfer::flat(target, Endpoint { place: Place::DEVICE, address }, bytes)?);
    }
    // SAFETY: the caller's promise.
    unsafe { gpu::run(&engine, &batch) }
}

/// # Safety
/// As for [`all`], and the memory is the host's.
unsafe fn from_host(file: &File, extents: &[Extent]) -> Result<()> {
    extents.iter().try_for_each(|&Extent { address, offset, bytes, .. }| {
        // SAFETY: the caller's promise.
        let source = unsafe { std::slice::from_raw_parts(address as *const u8, bytes) };
        file.write_all_at(source, offset as u64).with_context(|| format!("writing at byte {offset} failed"))
    })
}
