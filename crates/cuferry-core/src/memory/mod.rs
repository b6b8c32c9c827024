//! Memory that cuferry owns: pools over the driver's blocks, and a registry of what every address is.

mod block;
mod free_list;
mod heap;
mod pool;
mod quarantine;
mod registry;

pub use crate::host::pages::prefer_huge_pages;
pub use heap::{Allocation, Heap, Origin};
pub use pool::PoolStats;
pub use registry::{Record, Registry};

pub use block::WORTH_REGISTERING;
pub(crate) use block::{DeviceBlock, PinnedBlock, gains_by_registering};
pub(crate) use pool::Pending;
