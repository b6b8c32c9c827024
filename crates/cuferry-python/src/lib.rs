//! The native half of the Python package, which calls it through ctypes and holds its tests.
//!
//! The wheel's one compiled file is the `cuferry` command. It carries this crate as a shared library, as it does the
//! runtime and the shim, so one wheel suits every Python, and the command starts with no interpreter.
//!
//! This crate is internal and has no stable API.

mod checksum;
mod fill;
mod gpu;
mod header;
mod shim;
mod threads;
mod write;

use anyhow::{Result, anyhow};
use cuferry_core::hal::{Piece, RawStream};
use serde_json::{Value, json};
use std::{
    cell::RefCell,
    ffi::{CStr, CString, OsStr, c_char},
    fs::File,
    io,
    mem::ManuallyDrop,
    os::{
        fd::{FromRawFd, RawFd},
        unix::ffi::OsStrExt,
    },
    panic::{self, AssertUnwindSafe},
};
use write::Extent;

/// `{"value": …}` or `{"error": "…", "errno": …}`, as a C string that lasts until the thread's next call.
pub type Answer = *const c_char;

/// Gives a safetensors file's metadata, and its tensors in the order of their data, after checking the header against
/// the file.
///
/// # Safety
/// `fd` must be open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_read_header(fd: RawFd) -> Answer {
    // SAFETY: the caller's promise.
    answer(|| header::read(&*unsafe { borrow(fd) }))
}

/// Copies `count` pieces of a file to the GPU `ordinal`, after the work in `stream`, or to the host if `ordinal` is
/// negative. They are complete when this returns, and out of use even if it fails.
///
/// # Safety
/// `fd` must be open, and the stream and the targets must be that device's, and ours until the call returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_fill(
    fd: RawFd,
    pieces: *const Piece,
    count: usize,
    ordinal: i32,
    stream: RawStream,
) -> Answer {
    // SAFETY: the caller's promise.
    answer(|| unsafe {
        let (file, pieces) = (borrow(fd), std::slice::from_raw_parts(pieces, count));
        match usize::try_from(ordinal) {
            Ok(ordinal) => fill::gpu(&file, pieces, ordinal, stream)?,
            Err(_) => fill::host(&file, pieces)?,
        }
        Ok(Value::Null)
    })
}

/// Allocates a file's first `bytes` on the disk.
///
/// # Safety
/// `fd` must be open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_reserve(fd: RawFd, bytes: u64, to_be_mapped: bool) -> Answer {
    // SAFETY: the caller's promise.
    answer(|| write::reserve(&*unsafe { borrow(fd) }, bytes, to_be_mapped).map(Value::from))
}

/// Writes `count` extents, with a thread for each file. Their memory is out of use when this returns, even if it fails.
/// If the files `will_sync`, the disk gets busy with them meanwhile.
///
/// # Safety
/// The files must be open, and each extent's memory must be its device's, with no work pending that writes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_write(extents: *const Extent, count: usize, will_sync: bool) -> Answer {
    // SAFETY: the caller's promise.
    answer(|| unsafe { write::all(std::slice::from_raw_parts(extents, count), will_sync) }.map(Value::from))
}

/// Answers the CRC-32 of what its file holds at each of `count` extents.
///
/// # Safety
/// The files must be open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_checksums(extents: *const Extent, count: usize) -> Answer {
    // SAFETY: the caller's promise.
    answer(|| unsafe { checksum::of_extents(std::slice::from_raw_parts(extents, count)) }.map(Value::from))
}

/// Answers the CRC-32 of two runs of bytes together, given that of each.
#[unsafe(no_mangle)]
pub extern "C" fn cuferry_join_checksums(first: u32, second: u32, second_bytes: u64) -> Answer {
    answer(|| Ok(checksum::join(first, second, second_bytes).into()))
}

/// Answers `"enabled"` if the shim is in place, `"started"` if CUDA runs without it, or else `"waiting"`.
#[unsafe(no_mangle)]
pub extern "C" fn cuferry_driver_state() -> Answer {
    answer(|| Ok(shim::state().into()))
}

/// Answers the path of the driver that this process has loaded, or null.
#[unsafe(no_mangle)]
pub extern "C" fn cuferry_driver_path() -> Answer {
    answer(|| Ok(shim::driver_path().into()))
}

/// Loads the shim at `path`, and makes it what the name `libcuda.so.1` means from now on.
///
/// # Safety
/// `path` must be a C string that names the shim, and no other thread may be loading or unloading a library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuferry_install_shim(path: *const c_char) -> Answer {
    // SAFETY: the caller's promise.
    answer(|| unsafe { shim::install(OsStr::from_bytes(CStr::from_ptr(path).to_bytes())) }.map(Value::from))
}

fn answer(work: impl FnOnce() -> Result<Value>) -> Answer {
    thread_local!(static LAST: RefCell<CString> = RefCell::default());
    let outcome = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("cuferry has a bug")));
    let json = match outcome {
        Ok(value) => json!({ "value": value }),
        Err(error) => json!({ "error": format!("{error:#}"), "errno": errno(&error) }),
    };
    LAST.set(CString::new(json.to_string()).expect("JSON escapes NUL"));
    LAST.with_borrow(|text| text.as_ptr())
}

fn errno(error: &anyhow::Error) -> Option<i32> {
    let of_engine = error.downcast_ref().and_then(cuferry_core::Error::errno);
    of_engine.or_else(|| error.downcast_ref().and_then(io::Error::raw_os_error))
}

/// # Safety
/// `fd` must be open for as long as the result lives.
unsafe fn borrow(fd: RawFd) -> ManuallyDrop<File> {
    // Not a duplicate, since closing one makes a network file system send all that has been written.
    // SAFETY: the caller's promise, and `ManuallyDrop` leaves it open.
    ManuallyDrop::new(unsafe { File::from_raw_fd(fd) })
}
