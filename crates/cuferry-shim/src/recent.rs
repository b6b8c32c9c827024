//! Allocations that this thread has lately found not to be pageable. Asking the driver about each copy would add
//! a few percent to a short one.
//!
//! A stale entry costs only speed: it leaves a copy to the driver.

use crate::real;
use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Beside a copy of this size, the question costs nothing.
const ALWAYS_ASKED: usize = 4 << 20;
/// An entry expires, since memory can also go in ways that the shim does not see.
const USES: u32 = 256;

static FREES: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
struct Entry {
    memory_type: u32,
    base: usize,
    bytes: usize,
    frees: u64,
    uses_left: u32,
}

impl Entry {
    fn uses_left(self, frees: u64) -> u32 {
        if self.frees == frees { self.uses_left } else { 0 }
    }

    fn holds(self, address: usize, frees: u64) -> bool {
        self.uses_left(frees) > 0 && address.wrapping_sub(self.base) < self.bytes
    }
}

const EMPTY: Entry = Entry { memory_type: 0, base: 0, bytes: 0, frees: 0, uses_left: 0 };

thread_local! {
    static ENTRIES: [Cell<Entry>; 4] = const { [const { Cell::new(EMPTY) }; 4] };
}

/// Passes on the code of a call that may have made some addresses pageable.
#[inline]
pub fn after_free(code: u32) -> u32 {
    FREES.fetch_add(1, Relaxed);
    code
}

/// Whether an address was lately found not to be pageable.
#[inline]
pub fn knows(address: usize) -> bool {
    ENTRIES.with(|entries| entries.iter().any(|entry| entry.get().holds(address, FREES.load(Relaxed))))
}

/// The `CUmemorytype` at which a copy of `bytes` starts; `None` if that is pageable.
#[inline]
pub fn memory_type(address: usize, bytes: usize) -> Option<u32> {
    let frees = FREES.load(Relaxed);
    ENTRIES.with(|entries| {
        if let Some(known) = entries.iter().find(|entry| bytes < ALWAYS_ASKED && entry.get().holds(address, frees)) {
            known.update(|entry| Entry { uses_left: entry.uses_left - 1, ..entry });
            return Some(known.get().memory_type);
        }
        let (memory_type, base, bytes) = real::allocation(address)?;
        let oldest = entries.iter().min_by_key(|entry| entry.get().uses_left(frees));
        oldest.inspect(|oldest| oldest.set(Entry { memory_type, base, bytes, frees, uses_left: USES }));
        Some(memory_type)
    })
}
