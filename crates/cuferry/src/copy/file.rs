//! Files as sides of copies.

use super::{Owner, Side, Source, Target};
use crate::{Buffer, Device, Error, ErrorKind, Pod, Result, View, view::Geometry};
use cuferry_core::{Place, layout::Layout, order::Mode};
use rustix::fs::OFlags;
use std::{
    any::type_name,
    collections::BTreeMap,
    fs::{self, File},
    io,
    ops::Range,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::Path,
};

/// An open file from a byte offset on, as the source or the target of a copy to or from a device.
///
/// It takes the other side's size, with the elements in C order. The bytes go through the staging ring, so there is
/// never a whole copy in host memory. The file's own position does not move. Copies of one file are in order only
/// within one stream. A write that fails may leave the file at its full length, with zeros for what is missing.
#[derive(Clone, Copy, Debug)]
pub struct FileAt<'a> {
    file: &'a File,
    offset: u64,
}

impl<'a> FileAt<'a> {
    /// The bytes of `file` from `offset`.
    pub fn new(file: &'a File, offset: u64) -> Self {
        Self { file, offset }
    }

    fn side<T>(self) -> Result<Side<'a>> {
        let geometry = Geometry { address: self.offset as usize, layout: Layout::dense(size_of::<T>(), &[0])? };
        Ok(Side::new::<T>(Owner::File(self), geometry))
    }

    /// Refuses, before anything is written, a file that cannot give or take `bytes`.
    pub(super) fn place(self, bytes: usize, mode: Mode) -> Result<Place> {
        let about = self.file.metadata().map_err(io_error)?;
        let end = u128::from(self.offset) + bytes as u128;
        if mode == Mode::Read && about.is_file() && end > about.len().into() {
            return Err(Error::invalid(format!("the copy ends at byte {end}, and the file has {}", about.len())));
        }
        // Linux appends whatever the offset, so blocks would land in the order that the workers finish.
        if mode != Mode::Read && rustix::fs::fcntl_getfl(self.file).is_ok_and(|flags| flags.contains(OFlags::APPEND)) {
            return Err(Error::invalid("the file is open for appending; open it for writing"));
        }
        Ok(Place::File(self.file.as_raw_fd()))
    }
}

impl<'host, 'file: 'host, T: Pod> Source<'host, T> for FileAt<'file> {
    fn source<'a>(self) -> Result<Side<'a>>
    where
        Self: 'a,
    {
        self.side::<T>()
    }
}

impl<'host, 'file: 'host, T: Pod> Target<'host, T> for FileAt<'file> {
    fn target<'a>(self) -> Result<Side<'a>>
    where
        Self: 'a,
    {
        self.side::<T>()
    }
}

/// The bytes of files that a batch reads and writes. The borrow checker cannot keep two handles to one file apart.
#[derive(Default)]
pub(super) struct FileRanges {
    read: Vec<(FileId, Range<u64>)>,
    /// The end of each range, by its file and start. None overlaps another.
    written: BTreeMap<(FileId, u64), u64>,
}

/// A file's device and inode.
type FileId = (u64, u64);

impl FileRanges {
    /// Records a copy's file range, if any. Refuses a range that makes the result depend on the order of the copies.
    pub fn add(&mut self, source: &Side<'_>, target: &Side<'_>) -> Result<()> {
        let (FileAt { file, offset }, writes) = match (&source.owner, &target.owner) {
            (Owner::File(file), _) => (*file, false),
            (_, Owner::File(file)) => (*file, true),
            _ => return Ok(()),
        };
        if writes && rustix::fs::fcntl_getfl(file).is_ok_and(|flags| !flags.intersects(OFlags::WRONLY | OFlags::RDWR)) {
            return Err(Error::invalid("a file can only be the source of a copy unless it is open for writing"));
        }
        let about = file.metadata().map_err(io_error)?;
        let (id, end) = ((about.dev(), about.ino()), offset.saturating_add(source.geometry.layout.bytes() as u64));
        let meets = |other: FileId, start: u64, other_end: u64| other == id && start.max(offset) < other_end.min(end);
        if self.written.range(..(id, end)).next_back().is_some_and(|(&(other, start), &end)| meets(other, start, end))
            || writes && self.read.iter().any(|(other, range)| meets(*other, range.start, range.end))
        {
            let message = format!("another copy in the batch uses some of bytes {offset}..{end} of the file");
            return Err(Error::new(ErrorKind::Overlap, message));
        }
        match writes {
            true if offset < end => _ = self.written.insert((id, offset), end),
            true => {}
            false => self.read.push((id, offset..end)),
        }
        Ok(())
    }
}

impl Device {
    /// A new buffer that holds a whole file. [`FileAt`] reads a part of one.
    #[track_caller]
    pub fn upload_file<T: Pod>(&self, path: impl AsRef<Path>) -> Result<Buffer<T>> {
        let path = path.as_ref();
        let during = |error: Error| error.during(format_args!("cannot upload {}", path.display()));
        let (file, len) = open_elements::<T>(path).map_err(during)?;
        let mut buffer = self.zeros(len).map_err(during)?;
        buffer.copy_from(FileAt::new(&file, 0)).map_err(during)?;
        Ok(buffer)
    }
}

fn open_elements<T>(path: &Path) -> Result<(File, usize)> {
    // Asked first, since opening a pipe would wait for a writer.
    check_regular(&fs::metadata(path).map_err(io_error)?)?;
    let file = File::open(path).map_err(io_error)?;
    match file.metadata().map_err(io_error)?.len() as usize {
        bytes if bytes.checked_rem(size_of::<T>()) == Some(0) => Ok((file, bytes / size_of::<T>())),
        bytes => Err(Error::invalid(format!("its {bytes} bytes are no whole number of {}", type_name::<T>()))),
    }
}

/// Writes beside `path` and renames, so that a failure leaves the old file.
#[track_caller]
pub(crate) fn save<T: Pod>(view: &View<'_, T>, path: &Path) -> Result<()> {
    let during = |error: Error| error.during(format_args!("cannot save {}", path.display()));
    let real = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(io_error).map_err(during)?;
    let draft = draft_of(&real).map_err(during)?;
    view.copy_to(FileAt::new(draft.as_file(), 0)).map_err(during)?;
    draft.persist(real).map(drop).map_err(|failed| during(io_error(failed.error)))
}

/// A new file beside `path`, with the permissions of any file that is there. It is not synced, for the sake of speed.
fn draft_of(path: &Path) -> Result<tempfile::NamedTempFile> {
    let old = fs::metadata(path).ok();
    old.iter().try_for_each(check_regular)?;
    // Only a file that is also open for reading can be mapped.
    let create = |draft: &Path| {
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(old.as_ref().map_or(0o666, MetadataExt::mode))
            .open(draft)?;
        // Restores the bits that the umask removed. Some file systems have no permissions, so failure is ignored.
        old.iter().for_each(|old| _ = file.set_permissions(old.permissions()));
        Ok(file)
    };
    tempfile::Builder::new().make_in(path.parent().unwrap_or(path), create).map_err(io_error)
}

fn check_regular(about: &fs::Metadata) -> Result<()> {
    if about.is_file() { Ok(()) } else { Err(Error::invalid("it is not a regular file")) }
}

fn io_error(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, error.to_string())
}
