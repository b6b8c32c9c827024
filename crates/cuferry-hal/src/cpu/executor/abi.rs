//! What the executor shares with compiled kernels.
//!
//! cuferry-headers' `cuferry_device/abi.h` declares the same layouts and says what each request means. cuferry-cc's
//! `table.rs` writes the [`ModuleTable`].

use std::{
    ffi::{c_char, c_void},
    ops,
};

/// Changes whenever anything here does.
pub const VERSION: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u16)]
#[allow(dead_code, reason = "kernels make the requests")]
pub enum Request {
    #[default]
    Exit,
    Barrier,
    CountingBarrier,
    GridBarrier,
    TileShuffle,
    Yield,
    Poll,
    ActiveMask,
    Shuffle,
    Ballot,
    Match,
    Reduce,
    Clock,
    Print,
    Allocate,
    Free,
    Assert,
    Trap,
    OutsideSurface,
    MisalignedInSurface,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub struct Thread {
    pub stack: usize,
    pub resume: usize,
    pub frame: usize,
    pub next: usize,
    pub index: [u32; 3],
    pub limit: u32,
    pub request: Request,
    pub operand: u16,
    pub mask: u32,
    pub value: u64,
}

#[repr(C)]
pub struct Block {
    pub index: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    pub is_cooperative: u32,
    pub arguments: *const usize,
    pub observe: Option<Observe>,
    pub hook: usize,
    /// What `observe` need not hear of.
    pub unobserved: [Range; 2],
    pub shared: Range,
    pub stacks: Range,
    pub module: Range,
    pub constants: List<Range>,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Range {
    pub start: usize,
    pub length: usize,
}

impl From<ops::Range<usize>> for Range {
    fn from(range: ops::Range<usize>) -> Self {
        Self { start: range.start, length: range.len() }
    }
}

/// Takes the hook, the thread, an address, a size, a code and a frame. Returns whether the thread may go on.
pub type Observe = unsafe extern "C" fn(usize, &Thread, usize, usize, u32, usize) -> bool;

/// The part of such a code that is an [`AccessKind`](crate::cpu::observer::AccessKind), or else a block's fence or one of the next four.
pub const ACCESS_KIND: u32 = 0xf;
pub const DEVICE_FENCE: u32 = 8;
pub const ARRIVAL: u32 = 9;
pub const RETURN: u32 = 10;
pub const MISALIGNED: u32 = 11;
pub const COMPARES: u32 = 0x10;
pub const EXCHANGES: u32 = 0x20;
pub const SYSTEM_WIDE: u32 = 0x40;

#[repr(C)]
pub struct Assertion {
    pub condition: *const c_char,
    pub file: *const c_char,
    pub function: *const c_char,
    pub line: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Parameter {
    pub bytes: u32,
    pub alignment: u32,
}

#[repr(C)]
pub struct KernelEntry {
    pub run: usize,
    pub parameters: *const Parameter,
    pub parameter_count: u32,
    pub max_threads: u32,
}

/// What a texture or surface object points to.
#[repr(C)]
pub struct Texture {
    pub data: usize,
    pub row_bytes: usize,
    pub slice_bytes: usize,
    pub extent: [u32; 3],
    pub channel: u32,
    pub channel_count: u32,
    pub address_modes: [i32; 3],
    pub filter_mode: i32,
    pub flags: u32,
    pub coordinate_steps: f32,
    pub border: [u8; 16],
}

/// Turns this OS thread to a block.
pub type Enter = unsafe extern "C" fn(*const Block);

#[repr(C)]
pub struct List<T> {
    pub first: *const T,
    pub len: usize,
}

/// The one symbol that a module exports.
#[repr(C)]
pub struct ModuleTable {
    pub version: usize,
    pub needs_avx2: usize,
    pub is_checked: usize,
    /// Where the module starts and ends in memory.
    pub image: [usize; 2],
    /// Returns where the module's thread-local storage starts, for the calling OS thread.
    pub find_thread_locals: unsafe extern "C" fn() -> usize,
    pub enter: Enter,
    /// Where shared memory and its padding start and end, in the module's thread-local storage.
    pub shared_offsets: [usize; 2],
    /// Of the dynamic shared memory, in the module's thread-local storage.
    pub dynamic_offset: usize,
    pub dynamic_bytes: usize,
    pub kernels: List<KernelRow>,
    pub variables: List<VariableRow>,
}

#[repr(C)]
pub struct KernelRow {
    pub symbol: *const c_char,
    pub name: *const c_char,
    pub entry: *const KernelEntry,
    pub static_shared_bytes: usize,
    /// The shared variables that it may use.
    pub shared: List<SharedRow>,
}

#[repr(C)]
pub struct SharedRow {
    pub name: *const c_char,
    /// In the module's thread-local storage.
    pub offset: usize,
    pub bytes: usize,
}

#[repr(C)]
pub struct VariableRow {
    pub symbol: *const c_char,
    pub name: *const c_char,
    pub address: *mut c_void,
    pub bytes: usize,
    pub kind: usize,
}
