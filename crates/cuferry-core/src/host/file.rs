//! Reading and writing blocks of a file.

use super::{mapped_file::MappedFile, pages::HUGE_PAGE};
use crate::{Error, ErrorKind, Result, units::KIB};
use rustix::fs::{Mode, OFlags};
use std::{
    fs::File,
    io,
    mem::ManuallyDrop,
    ops::Range,
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::fs::FileExt,
    },
    sync::OnceLock,
};

/// A thread fills a mapping at half the rate of its writes.
const THREADS_WORTH_MAPPING: usize = 4;

/// Someone else's open file, for blocks at any offset and of any length.
pub(crate) struct BlockFile {
    file: ManuallyDrop<File>,
    /// Its flags, if it was opened with `O_DIRECT`.
    direct: Option<OFlags>,
    /// The same file without that flag, for blocks that are not aligned. It is opened only for them, since closing any
    /// descriptor of a file releases the process's `fcntl` locks on it.
    buffered: OnceLock<rustix::io::Result<File>>,
    mapped: Option<MappedFile>,
    is_read: bool,
}

impl BlockFile {
    /// The file of a copy that reads or writes so many `bytes` among these `offsets`, on so many `threads`. One that
    /// writes may at once extend the file to their end.
    ///
    /// # Safety
    /// `fd` must be open for as long as the result lives.
    pub unsafe fn new(fd: RawFd, is_read: bool, offsets: Range<usize>, bytes: usize, threads: usize) -> Self {
        // SAFETY: the descriptor is open, and `ManuallyDrop` leaves it so.
        let file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
        let flags = rustix::fs::fcntl_getfl(&*file).ok();
        let direct = flags.filter(|flags| flags.contains(OFlags::DIRECT));
        // A mapping would ignore these.
        let is_plain =
            |flags: OFlags| !flags.intersects(OFlags::APPEND | OFlags::DIRECT | OFlags::DSYNC | OFlags::SYNC);
        let may_map = threads >= THREADS_WORTH_MAPPING && flags.is_some_and(is_plain);
        let map = if is_read { MappedFile::for_reading } else { MappedFile::for_writing };
        let mapped = may_map.then(|| map(&file, offsets, bytes)).flatten();
        Self { mapped, file, direct, buffered: OnceLock::new(), is_read }
    }

    /// Each block is a system call. Threads that fill one huge page would wait for each other.
    pub fn block_bytes(&self) -> usize {
        if self.mapped.is_some() && !self.is_read { HUGE_PAGE } else { 256 * KIB }
    }

    /// Clearing the flag instead would change the file for its owner too.
    fn reopen(&self, flags: OFlags) -> rustix::io::Result<File> {
        let flags = flags & (OFlags::ACCMODE | OFlags::SYNC | OFlags::DSYNC) | OFlags::CLOEXEC;
        rustix::fs::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()), flags, Mode::empty()).map(File::from)
    }

    /// Fills the `bytes` at `address` from the file, or else writes them there.
    ///
    /// # Safety
    /// Those bytes must be initialised, and this thread's.
    pub unsafe fn move_block(&self, offset: usize, address: usize, bytes: usize) -> Result<()> {
        let failed = |message| Error::new(ErrorKind::Io, message);
        let verb = if self.is_read { "reading" } else { "writing" };
        let file = match self.direct {
            // Direct I/O takes whole pages, and those share no cached page with another block.
            Some(flags) if !(offset | address | bytes).is_multiple_of(rustix::param::page_size()) => {
                self.buffered.get_or_init(|| self.reopen(flags)).as_ref().map_err(|error| {
                    failed(format!("{verb} at byte {offset} is not aligned for O_DIRECT, and the file cannot be opened again without it: {error}"))
                })?
            }
            _ => &*self.file,
        };
        // SAFETY: the caller's promise.
        let block = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes) };
        match &self.mapped {
            Some(mapped) if self.is_read => mapped.read_ahead(offset..offset + bytes),
            Some(mapped) if mapped.write(offset, block) => return Ok(()),
            _ => {}
        }
        let result = if self.is_read {
            file.read_exact_at(block, offset as u64)
        } else {
            file.write_all_at(block, offset as u64)
        };
        result.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => failed(format!("the file ended before byte {}", offset + bytes)),
            _ => Error::io(format_args!("{verb} at byte {offset}"), &error),
        })
    }
}
