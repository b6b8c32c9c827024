//! The types that cross the C boundary and that several families of calls share.

use crate::error::{Error, Result};
use std::slice;

/// A pointer through which a call gives a result. Only a C caller can make one.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    /// # Safety
    /// A C caller must have given the address for a result.
    pub unsafe fn from_address(address: usize) -> Self {
        Self(address as *mut T)
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// The same pointer, for a call that reads it before it writes it.
    pub fn given(&self) -> In<T> {
        In(self.0)
    }

    /// Refuses a null pointer. Call this before doing anything that would have to be undone.
    pub fn required(self) -> Result<Self> {
        if self.0.is_null() { Err(Error::invalid("the pointer for the result is null")) } else { Ok(self) }
    }

    /// Writes the result, and refuses a null pointer.
    pub fn set(self, value: T) -> Result<()> {
        self.required().map(|out| out.offer(value))
    }

    /// Writes the result, unless the pointer is null.
    pub fn offer(&self, value: T) {
        if !self.0.is_null() {
            // On a GPU, `cudaMalloc(&device->member, …)` crashes here.
            if cuferry_core::hal::cpu::observer::are_kernels_observed() {
                cuferry_check::host_access(
                    self.0 as usize..(self.0 as usize).saturating_add(size_of::<T>()),
                    true,
                    true,
                );
            }
            // SAFETY: the C caller gave room for a `T`.
            unsafe { self.0.write_unaligned(value) }
        }
    }

    /// Writes results in a row. The caller has said that there is room for them.
    pub fn set_all(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        let first = self.required()?.0;
        values.into_iter().enumerate().for_each(|(index, value)| Out(first.wrapping_add(index)).offer(value));
        Ok(())
    }
}

/// A pointer to an argument. Only a C caller can make one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The argument, unless the pointer is null.
    pub fn optional(self) -> Option<T> {
        // SAFETY: the C caller gave a `T`.
        (!self.0.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    /// The argument, which a refusal calls `what`.
    pub fn get(self, what: &str) -> Result<T> {
        self.optional().ok_or_else(|| Error::invalid(format!("the pointer to {what} is null")))
    }

    /// A list of `count` arguments. It lasts as long as the call.
    pub fn list(&self, count: usize, what: &str) -> Result<&[T]> {
        match count {
            0 => Ok(&[]),
            _ if self.0.is_null() || !self.0.is_aligned() => {
                Err(Error::invalid(format!("the list of {what} is null or misaligned")))
            }
            _ if count > u32::MAX as usize
                || !crate::mapped::may_be_mapped(self.0 as usize, count * size_of::<T>()) =>
            {
                Err(Error::invalid(format!("there cannot be {count} {what} in the list")))
            }
            // SAFETY: the C caller gave this many.
            _ => Ok(unsafe { slice::from_raw_parts(self.0, count) }),
        }
    }

    /// The same pointer, for a call whose other arguments give its type.
    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }
}

impl In<u8> {
    /// A member of the structure that it points to. The pointer must not be null.
    pub fn at<U>(self, offset: usize) -> In<U> {
        In(self.0.wrapping_add(offset).cast())
    }
}

impl Out<u8> {
    /// A member of the structure that it points to. The pointer must not be null.
    pub fn at<U>(self, offset: usize) -> Out<U> {
        Out(self.0.wrapping_add(offset).cast())
    }

    /// The same pointer, for a call whose other arguments give its type.
    pub fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }
}

/// `cudaExtent` and `cudaPos`: x, y and z.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Triple(pub [usize; 3]);

/// `cudaPitchedPtr`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PitchedPtr {
    pub address: usize,
    pub pitch: usize,
    pub xsize: usize,
    pub ysize: usize,
}

impl PitchedPtr {
    pub fn rows(self, position: [usize; 3]) -> cuferry_core::calls::Rows {
        let Self { address, pitch, xsize, ysize } = self;
        cuferry_core::calls::Rows { address, pitch, xsize, ysize, position }
    }
}

/// `dim3`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dim3(pub [u32; 3]);

/// `cudaMemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Location {
    pub kind: i32,
    pub id: i32,
}
