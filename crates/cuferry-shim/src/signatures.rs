//! Kernels' names and parameters, for the checker. Asking the driver at every launch would cost more than the launch.

use crate::real::{self, Signature};
use std::{
    cell::RefCell,
    collections::HashMap,
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

const MOST_KERNELS: usize = 1 << 12;

/// Counts the calls after which a kernel's handle may stand for another.
static UNLOADS: AtomicU64 = AtomicU64::new(0);

thread_local!(static KNOWN: RefCell<(u64, HashMap<usize, Rc<Signature>>)> = RefCell::default());

/// Runs a call that may unload kernels.
pub fn unloading(call: impl FnOnce() -> u32) -> u32 {
    // Before as well, since another thread may get a handle again before the call has returned.
    UNLOADS.fetch_add(1, SeqCst);
    let code = call();
    UNLOADS.fetch_add(1, SeqCst);
    code
}

/// # Safety
/// The handle must be null, or a live `CUfunction` or `CUkernel`.
pub unsafe fn of(kernel: usize) -> Rc<Signature> {
    // SAFETY: the caller's promise.
    let ask = || Rc::new(if kernel == 0 { Signature::default() } else { unsafe { real::describe_kernel(kernel) } });
    let cached = KNOWN.try_with(|known| {
        let (unloads, known) = &mut *known.borrow_mut();
        let now = UNLOADS.load(SeqCst);
        if std::mem::replace(unloads, now) != now || known.len() >= MOST_KERNELS {
            known.clear();
        }
        // CUDA's runtime can unload by ways that pass us by, so the name must still be the same.
        // SAFETY: the caller's promise.
        let is_current = |it: &&Rc<Signature>| it.name.is_some() && unsafe { real::is_named(kernel, it) };
        known.get(&kernel).filter(is_current).cloned().unwrap_or_else(|| {
            let signature = ask();
            known.insert(kernel, signature.clone());
            signature
        })
    });
    cached.unwrap_or_else(|_| ask())
}
