//! Finds which allocation, if any, a pointer from the program is in.

use crate::{
    error::{Error, Result},
    mapped::may_be_mapped,
    state::device::Device,
};
use cuferry_core::hal::{MemoryKind, PointerInfo};

/// What an address is in.
#[derive(Clone, Copy)]
pub enum Memory {
    /// Ordinary host memory, or nothing at all.
    Pageable,
    /// No live allocation, but part of a pool, or of an allocation that was freed.
    Stale,
    /// An allocation or registration, ours or another library's.
    Known(PointerInfo),
}

#[inline]
pub fn find(device: &Device, address: usize) -> Result<Memory> {
    if let Some(record) = device.runtime.registry.find(address) {
        let (kind, base, bytes, ordinal) = (record.origin.kind(), record.address, record.bytes, record.ordinal);
        return Ok(Memory::Known(PointerInfo::plain(kind, base, bytes, ordinal, address)));
    }
    let Some(info) = device.backend().pointer_info(address)? else {
        if let Some(info) = device.runtime.ordered.find(address) {
            return Ok(Memory::Known(info));
        }
        return Ok(if device.runtime.history.is_vacant(address) { Memory::Stale } else { Memory::Pageable });
    };
    // The driver may credit pinned memory to any device.
    let is_pooled = device.runtime.open_devices().any(|device| device.heap.has_block(info.base));
    Ok(if is_pooled { Memory::Stale } else { Memory::Known(info) })
}

/// The allocation that holds all `span` bytes from `address`; `None` if they are pageable. Errors call it `what`.
#[inline]
pub fn locate(device: &Device, address: usize, span: usize, what: &str) -> Result<Option<PointerInfo>> {
    let found = allocation_at(device, address, what)?;
    check_span(found.as_ref(), address, span, what).map(|()| found)
}

/// As [`locate`], for the first byte alone.
#[inline]
pub fn allocation_at(device: &Device, address: usize, what: &str) -> Result<Option<PointerInfo>> {
    match find(device, address)? {
        Memory::Known(info) => Ok(Some(info)),
        Memory::Pageable => Ok(None),
        Memory::Stale => {
            Err(Error::invalid(format!("the {what}, {address:#x}, was freed, or lies past an allocation")))
        }
    }
}

/// Refuses bytes that leave their allocation, and pageable ones that plainly are not there.
#[inline(always)]
pub fn check_span(found: Option<&PointerInfo>, address: usize, span: usize, what: &str) -> Result<()> {
    match found {
        Some(info) if span <= info.bytes.saturating_sub(address.wrapping_sub(info.base)) => Ok(()),
        None if may_be_mapped(address, span) => Ok(()),
        _ => Err(outside(found, address, span, what)),
    }
}

#[cold]
fn outside(found: Option<&PointerInfo>, address: usize, span: usize, what: &str) -> Error {
    let why = match found {
        Some(&PointerInfo { kind, base, bytes, .. }) => {
            let (kind, offset) = (describe(Some(kind)), address.wrapping_sub(base));
            format!("the {what} takes {span} bytes from offset {offset} of {kind} that has {bytes}")
        }
        None if address == 0 => format!("the {what} is null"),
        None => format!("the {what}, {span} bytes at {address:#x}, is not memory of this process"),
    };
    Error::invalid(why)
}

pub fn describe(kind: Option<MemoryKind>) -> &'static str {
    match kind {
        None | Some(MemoryKind::Pageable) => "ordinary host memory",
        Some(MemoryKind::Pinned) => "pinned host memory",
        Some(MemoryKind::Device) => "device memory",
        Some(MemoryKind::Managed) => "managed memory",
    }
}
