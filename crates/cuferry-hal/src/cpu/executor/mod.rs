//! Runs kernels that the host's compiler has built.
//!
//! A launch passes through these in order:
//!
//! 1. `library` loads the shared object that holds a module, and lists its kernels.
//! 2. `workers` has the stream's thread, and any idle worker thread, serve the launch.
//! 3. `grid` hands out the blocks, and parks one that waits for another.
//! 4. `block` runs a block in *passes*. In a pass, each thread that is ready runs until it makes a request.
//! 5. `warp` answers the requests that a warp's lanes make together.
//!
//! A block stays on one OS thread, so its shared memory is thread-local. Its threads are `fibers`, and `faults` turns
//! their signals into errors. In a checked kernel, `hook` tells an observer of each access,
//! apart from `repeats`.

mod abi;
mod block;
mod console;
mod faults;
mod fibers;
mod grid;
mod heap;
mod hook;
mod launch;
mod library;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "other_processors.rs")]
mod processor;
mod repeats;
mod warp;
mod workers;

pub(super) use abi::Texture;
pub(super) use console::Console;
pub(super) use heap::Heap;
pub(super) use launch::{Arguments, Launch, Resources};
pub(super) use library::{Kernel, Library, VariableKind};
pub(super) use workers::Workers;

const WARP_SIZE: usize = 32;
pub(super) const MAX_THREADS: usize = 1024;
