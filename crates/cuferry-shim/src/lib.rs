//! The shim: a library that takes the place of the CUDA driver. cuferry-cli links this crate into `libcuda.so.1`.
//!
//! That library needs the real driver under another name, so every symbol that it lacks falls through. It has the
//! few in `exports`, and hands the same ones out from `cuGetProcAddress`, which is how CUDA's runtime finds them.
//!
//! One rule keeps behaviour NVIDIA's: a copy is *offered* to the engine, and on any doubt or failure the real
//! function runs with the original arguments. So every error code that a program sees is the driver's own.
//!
//! - `copy` and `batch` make the offer, and `memory`, `recent` and `registered` say what their addresses are.
//! - `pinned` makes large pinned allocations itself, and answers for them as the driver would.
//! - `contexts` keeps an engine for each context, and knows when a graph is being captured.
//! - `streams` tells that engine of every call that puts work in a stream.
//! - `front_end`, `pytorch` and `report` serve `cuferry check` and `--report`.
//!
//! This crate is internal and has no stable API.

mod abi;
mod batch;
mod contexts;
mod copy;
mod exports;
mod front_end;
mod hook;
mod memory;
mod pinned;
mod pytorch;
mod real;
mod recent;
mod registered;
mod report;
mod signatures;
mod streams;
