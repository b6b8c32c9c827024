//! The real driver: its symbols, and the questions that the shim asks it.

use crate::abi::SUCCESS;
use cuferry_core::hal::{Code, cuda::Driver};
use std::{
    ffi::{CStr, OsStr, c_char, c_void},
    marker::PhantomData,
    os::unix::ffi::OsStrExt,
    ptr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicPtr, Ordering},
    },
};

/// The name under which this library needs the real one. cuferry-cli links against it, and makes it a link.
const LIBRARY: &CStr = c"libcuferry_driver.so";

/// The back end's view of the driver. Ask for it only once the program has a context, since it calls `cuInit`.
pub static DRIVER: LazyLock<Option<Arc<Driver>>> =
    LazyLock::new(|| Driver::load(OsStr::from_bytes(LIBRARY.to_bytes())).ok());

/// A function of type `F` in the real driver, looked up at its first use.
pub struct Symbol<F> {
    /// Ends in a NUL.
    name: &'static str,
    address: AtomicPtr<c_void>,
    function: PhantomData<F>,
}

impl<F: Copy> Symbol<F> {
    /// # Safety
    /// `name` must end in a NUL, and `F` be the pointer type of the driver's function with that name.
    pub const unsafe fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(ptr::null_mut()), function: PhantomData }
    }

    /// The function, unless the driver is too old to have it. `first` runs before the look-up.
    #[inline]
    pub fn get(&self, first: fn()) -> Option<F> {
        let mut address = self.address.load(Ordering::Acquire);
        if address.is_null() {
            first();
            address = find(self.name);
            self.address.store(address, Ordering::Release);
        }
        // SAFETY: `F` is this function's pointer type, as `new` requires.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }
}

/// The real driver's symbol, or null. `name` ends in a NUL.
#[cold]
pub fn find(name: &str) -> *mut c_void {
    let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { return ptr::null_mut() };
    // SAFETY: both names are C strings. This only finds a library that is loaded already, and never unloads it.
    unsafe {
        let library = libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let address = if library.is_null() { library } else { libc::dlsym(library, name.as_ptr()) };
        if address.is_null() {
            // The program must not take our failure for its own.
            libc::dlerror();
        }
        address
    }
}

/// Calls a function of the real driver, whose signature the arguments' types state, and returns its code.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        static SYMBOL: $crate::real::Symbol<unsafe extern "C" fn($($type),*) -> u32> =
            // SAFETY: the caller of the macro gives the signature that cuda.h has.
            unsafe { $crate::real::Symbol::new(concat!(stringify!($name), "\0")) };
        match SYMBOL.get(|| ()) {
            Some(function) => function($($argument),*),
            None => Code::NOT_SUPPORTED.0,
        }
    }};
}

/// Runs a call that has one output.
#[inline]
fn ask<T: Default>(call: impl FnOnce(*mut T) -> u32) -> Result<T, Code> {
    let mut answer = T::default();
    match call(&raw mut answer) {
        SUCCESS => Ok(answer),
        code => Err(Code(code)),
    }
}

/// The thread's context, or 0.
#[inline]
pub fn current_context() -> usize {
    // SAFETY: the call only writes its output.
    ask(|context| unsafe { call!(cuCtxGetCurrent(context => *mut usize)) }).unwrap_or(0)
}

/// The device of the thread's context.
pub fn current_device() -> Option<i32> {
    // SAFETY: the call only writes its output.
    ask(|device| unsafe { call!(cuCtxGetDevice(device => *mut i32)) }).ok()
}

/// The device of a context.
///
/// # Safety
/// The context must be alive.
pub unsafe fn device_of(context: usize) -> Option<i32> {
    // SAFETY: the caller's promise. The pop undoes the push.
    unsafe {
        ask(|_: *mut ()| call!(cuCtxPushCurrent_v2(context => usize))).ok()?;
        let device = current_device();
        call!(cuCtxPopCurrent_v2(&mut 0 => *mut usize));
        device
    }
}

/// A number that no other context has had. A reset keeps the primary context's handle, and changes this.
///
/// # Safety
/// The handle must be a primary context's, or that of a live context.
pub unsafe fn context_id(context: usize) -> Result<u64, Code> {
    // SAFETY: the caller's promise.
    ask(|id| unsafe { call!(cuCtxGetId(context => usize, id => *mut u64)) })
}

/// The handle of a device's primary context, if it is running.
pub fn primary_context(device: i32) -> Option<usize> {
    // SAFETY: the calls only write their outputs, and a running context outlasts one more retain and release.
    unsafe {
        let state = |active| call!(cuDevicePrimaryCtxGetState(device => i32, &mut 0 => *mut u32, active => *mut i32));
        ask(state).ok().filter(|&active| active != 0)?;
        let context = ask(|context| call!(cuDevicePrimaryCtxRetain(context => *mut usize, device => i32))).ok()?;
        call!(cuDevicePrimaryCtxRelease_v2(device => i32));
        Some(context)
    }
}

/// The context that a stream belongs to.
///
/// # Safety
/// The program must have given the handle as a stream.
pub unsafe fn context_of(stream: usize) -> Option<usize> {
    // SAFETY: the caller's promise.
    ask(|context| unsafe { call!(cuStreamGetCtx(stream => usize, context => *mut usize)) }).ok()
}

/// Whether a stream is recording a graph. When unsure, yes.
///
/// # Safety
/// The program must have given the handle as a stream.
pub unsafe fn is_capturing(stream: usize) -> bool {
    // SAFETY: the caller's promise.
    ask(|status| unsafe { call!(cuStreamIsCapturing(stream => usize, status => *mut u32)) }) != Ok(0)
}

/// A `CUpointer_attribute` of at most four bytes; 0 for an address that the driver does not know.
#[inline]
fn pointer_attribute(attribute: u32, address: usize) -> u32 {
    // SAFETY: the answer has room for the attribute, and the address is only looked up.
    ask(|answer| unsafe {
        call!(cuPointerGetAttributes(1 => u32, &attribute => *const u32, &answer => *const *mut u32, address => usize))
    })
    .unwrap_or(0)
}

const MEMORY_TYPE: u32 = 2;

/// Whether the driver knows nothing of an address.
#[inline]
pub fn is_pageable(address: usize) -> bool {
    pointer_attribute(MEMORY_TYPE, address) == 0
}

/// The memory type, start and size of the allocation or registration at `address`; `None` if that is pageable.
pub fn allocation(address: usize) -> Option<(u32, usize, usize)> {
    const RANGE_START: u32 = 11;
    const RANGE_SIZE: u32 = 12;
    const ASKED: [u32; 3] = [MEMORY_TYPE, RANGE_START, RANGE_SIZE];
    let (mut place, mut base, mut bytes) = (0_u32, 0_usize, 0_usize);
    let answers: [*mut c_void; 3] = [(&raw mut place).cast(), (&raw mut base).cast(), (&raw mut bytes).cast()];
    // SAFETY: each answer has its attribute's type, and the address is only looked up.
    unsafe {
        call!(cuPointerGetAttributes(
            3 => u32, ASKED.as_ptr() => *const u32, answers.as_ptr() => *const *mut c_void, address => usize
        ))
    };
    (place != 0).then_some((place, base, bytes))
}

/// Whether the device may both read and write at an address.
pub fn may_write(address: usize) -> bool {
    const ACCESS_FLAGS: u32 = 16;
    const READ_WRITE: u32 = 3;
    // SAFETY: the answer has room for the attribute, and the address is only looked up.
    ask(|flags| unsafe { call!(cuPointerGetAttribute(flags => *mut u32, ACCESS_FLAGS => u32, address => usize)) })
        == Ok(READ_WRITE)
}

/// Whether the program asked for every synchronous copy of this memory to block, as RDMA libraries do.
pub fn always_blocks(address: usize) -> bool {
    const SYNC_MEMOPS: u32 = 6;
    pointer_attribute(SYNC_MEMOPS, address) != 0
}

/// Whether it asked that for all the memory of the thread's context.
pub fn context_always_blocks() -> bool {
    const SYNC_MEMOPS: u32 = 0x80;
    // SAFETY: the call only writes its output.
    ask(|flags| unsafe { call!(cuCtxGetFlags(flags => *mut u32)) }).is_ok_and(|flags| flags & SYNC_MEMOPS != 0)
}

/// The start and size of the allocation, or the part of a virtual range, that is mapped at `address`.
pub fn mapping(address: usize) -> Option<(usize, usize)> {
    let mut base = 0;
    // SAFETY: the call only writes its outputs.
    let bytes = ask(|bytes| unsafe {
        call!(cuMemGetAddressRange_v2(&mut base => *mut usize, bytes => *mut usize, address => usize))
    });
    bytes.ok().map(|bytes| (base, bytes))
}

/// Ends a registration of host memory, and returns the code.
///
/// # Safety
/// The device must get no more work on that memory.
pub unsafe fn unregister(address: usize) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { call!(cuMemHostUnregister(address => usize)) }
}

/// A `CUdevice_attribute`.
pub fn device_attribute(attribute: u32, device: i32) -> Option<i32> {
    // SAFETY: the call only writes its output.
    ask(|value| unsafe { call!(cuDeviceGetAttribute(value => *mut i32, attribute => u32, device => i32)) }).ok()
}

/// What `cuGetProcAddress` gives for a name, or null.
pub fn entry_point(name: &CStr, version: i32, flags: u64) -> usize {
    // SAFETY: the name is a C string, and the call only writes its output.
    ask(|found| unsafe {
        call!(cuGetProcAddress_v2(
            name.as_ptr() => *const c_char, found => *mut usize, version => i32, flags => u64, 0 => usize
        ))
    })
    .unwrap_or(0)
}

/// What the driver can tell of a kernel.
#[derive(Default)]
pub struct Signature {
    /// Its mangled name.
    pub name: Option<String>,
    /// The size of each parameter.
    pub sizes: Option<Vec<usize>>,
    /// Whether its handle is a `CUfunction`, and not a `CUkernel`.
    is_function: bool,
}

/// # Safety
/// The handle must be a live `CUfunction` or `CUkernel`.
pub unsafe fn describe_kernel(kernel: usize) -> Signature {
    // SAFETY: the caller's promise. The calls only write their outputs.
    unsafe {
        let named =
            [true, false].into_iter().find_map(|is_function| Some((name_of(kernel, is_function)?, is_function)));
        let Some((name, is_function)) = named else { return Signature::default() };
        let size = |at: usize| {
            ask(|size| match is_function {
                true => {
                    call!(cuFuncGetParamInfo(kernel => usize, at => usize, &mut 0 => *mut usize, size => *mut usize))
                }
                false => {
                    call!(cuKernelGetParamInfo(kernel => usize, at => usize, &mut 0 => *mut usize, size => *mut usize))
                }
            })
        };
        // The driver tells the number of parameters only by refusing the next index.
        let sizes: Result<_, _> = (0..).map(size).take_while(|size| *size != Err(Code::INVALID_VALUE)).collect();
        Signature { name: Some(name.to_string_lossy().into_owned()), sizes: sizes.ok(), is_function }
    }
}

/// Whether a handle still has the name in this signature. Asking as the wrong kind takes the driver far longer.
///
/// # Safety
/// As for [`describe_kernel`].
pub unsafe fn is_named(kernel: usize, signature: &Signature) -> bool {
    // SAFETY: the caller's promise.
    let name = unsafe { name_of(kernel, signature.is_function) };
    name.zip(signature.name.as_ref()).is_some_and(|(now, then)| now.to_bytes() == then.as_bytes())
}

/// A kernel's mangled name, if its handle is of that kind.
///
/// # Safety
/// As for [`describe_kernel`]. The name lasts only as long as the handle.
unsafe fn name_of<'a>(kernel: usize, is_function: bool) -> Option<&'a CStr> {
    // SAFETY: the caller's promise. Each call refuses the other kind of handle, and only writes its output.
    unsafe {
        let name = ask(|name| match is_function {
            true => call!(cuFuncGetName(name => *mut usize, kernel => usize)),
            false => call!(cuKernelGetName(name => *mut usize, kernel => usize)),
        });
        Some(CStr::from_ptr(name.ok().filter(|&name| name != 0)? as *const c_char))
    }
}
