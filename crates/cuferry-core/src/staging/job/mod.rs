//! Staging jobs: what is done with a block on the host, and what the device is told to do with it.

mod packing;
mod pieces;
mod transfer;

pub(crate) use pieces::{PiecesJob, TableJob};
pub(crate) use transfer::TransferJob;

use crate::{Leg, Result, host::vector::Stores, units::KIB};
use cuferry_hal::{Backend, RawStream};
use std::ops::Range;

/// Fetching a run from a new place takes at least as long as streaming this many bytes.
const EFFORT_OF_A_RUN: usize = 32;
const BLOCKS_PER_THREAD: usize = 32;
/// A block is worth claiming from the first. Past the second, the link waits longer for the slowest worker's.
const LEAST_EFFORT: usize = 16 * KIB;
const MOST_EFFORT: usize = 32 * KIB;
/// Whole cache lines, so that threads do not share one.
const SHORTEST_BLOCK: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Up,
    Down,
}

impl Direction {
    pub fn from_host(is_from_host: bool) -> Self {
        if is_from_host { Self::Up } else { Self::Down }
    }
}

/// One copy, cut into blocks that pass through the ring.
pub(crate) trait StagingJob: Sync {
    fn shape(&self) -> Shape;

    /// Fills one block going up, or drains it going down. It runs on any thread, once for each block.
    ///
    /// # Safety
    /// The copy's host side must be valid, and the block's room this thread's.
    unsafe fn move_block(&self, block: &Staged, stores: Stores) -> Result<()>;

    /// Tells the device to read or write these blocks, which are consecutive.
    ///
    /// # Safety
    /// The copy's device side and the blocks' room must stay valid until the stream is past them.
    unsafe fn send(&self, parts: &[Staged], backend: &dyn Backend, stream: RawStream) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub direction: Direction,
    pub leg: Leg,
    /// At least one.
    pub blocks: usize,
    pub block_bytes: usize,
    /// Pinned room that each block needs besides, for its entries in a kernel's table.
    pub table_bytes: usize,
}

/// Consecutive blocks in one slot.
pub(crate) struct Staged {
    pub blocks: Range<usize>,
    pub data: usize,
    /// The slot's room for a kernel's table, and the first of the blocks that share it.
    pub table: (usize, usize),
}

/// A power of two that gives each of these `threads` several blocks, so that they all finish at about the same time.
/// The host's side is `total` bytes in this many separate `runs`.
fn block_bytes(total: usize, runs: usize, threads: usize) -> usize {
    let effort = total.max(runs.saturating_mul(EFFORT_OF_A_RUN));
    let even = effort / (threads * BLOCKS_PER_THREAD);
    (even.clamp(LEAST_EFFORT, MOST_EFFORT) / (effort / total)).next_power_of_two().max(SHORTEST_BLOCK)
}
