//! Staging: moving ordinary memory through pinned buffers, which alone the device can reach at full speed.
//!
//! The buffers are the *slots* of a `ring`. A copy is a `job`, cut into *blocks* that lie side by side in the slots.
//! An upload goes like this, and a download does steps 2 and 3 the other way round:
//!
//! 1. The `pipeline` takes a slot, and opens its blocks in a `work_queue`.
//! 2. Each `worker` claims blocks, and fills them from the host's memory or file.
//! 3. The pipeline sends each run of finished blocks to the device.
//! 4. When an event shows that the device has read a slot, the slot is used again.
//!
//! Flat, strided, batched and file copies differ only in their job. `pace` and `caches` hold the rules for speed, and
//! `throttle` and `link_queue` those for sharing the host and the link.

mod caches;
mod job;
mod link_queue;
mod pace;
mod pipeline;
mod ring;
mod slot_pool;
mod throttle;
mod work_queue;
mod worker;
mod worker_pool;

pub use ring::RING_BYTES;

pub(crate) use job::{Direction, PiecesJob, TableJob, TransferJob};
pub(crate) use link_queue::LinkQueue;
pub(crate) use pipeline::{Pipeline, Progress};
pub(crate) use ring::{Ring, SLOT_BYTES, Slot};
pub(crate) use worker::LINGER;
pub(crate) use worker_pool::{WORTH_CONTENDING, WorkerPool};
