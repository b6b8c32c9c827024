//! Python programs: their places, and the PyTorch operations that the hook describes.

use super::{step, thread_number};
use crate::{
    finding::{CallSite, Site},
    machine::Tensor,
    python::PythonStack,
};
use cuferry_core::calls::{Api, Awaited};
use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};
use twox_hash::XxHash3_64;

/// A traceback costs many times what a launch does, and compiled regions launch kernels that are not judged anyway.
const MOST_TRACED_LAUNCHES: u64 = 1 << 12;
const MOST_STACKS: usize = 1 << 12;

static HAS_OPERATIONS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The place of the operation in progress.
    static OPERATION: RefCell<Option<Arc<PythonStack>>> = const { RefCell::new(None) };
    /// By the hash of their text.
    static PARSED: RefCell<HashMap<u64, Arc<PythonStack>>> = RefCell::default();
}

fn operation() -> Option<Arc<PythonStack>> {
    OPERATION.try_with(|operation| operation.try_borrow().ok()?.clone()).ok()?
}

/// Adds the thread's Python frames, if it has any, to its native ones.
pub fn above(native: Site) -> Site {
    let Site::Stack(frames) = native else { return native };
    match operation().or_else(|| PythonStack::current().map(Arc::new)) {
        Some(python) => Site::Python(frames, python),
        None => Site::Stack(frames),
    }
}

/// As [`above`], except for frequent calls that no finding is likely to show.
pub fn above_call(api: &Api<'_>, native: Site) -> Site {
    static LAUNCHES: AtomicU64 = AtomicU64::new(0);
    let is_wanted = match api {
        Api::Record { .. } | Api::WaitEvent { .. } | Api::DestroyEvent(_) | Api::Variable { .. } => false,
        // Allocators poll their events.
        Api::Wait(Awaited::Event(_)) if HAS_OPERATIONS.load(Relaxed) => {
            step(|machine| machine.has_snapshots()) == Some(true)
        }
        Api::Launch { .. } if HAS_OPERATIONS.load(Relaxed) && operation().is_none() => {
            LAUNCHES.fetch_add(1, Relaxed) < MOST_TRACED_LAUNCHES
        }
        _ => true,
    };
    if is_wanted { above(native) } else { native }
}

/// Whether a pending copy uses any of these tensors. If none does, an operation of the host's need not be told.
pub fn meets_a_copy(on_host: &[usize]) -> bool {
    let tensors = Tensor::decode(on_host).unwrap_or_default();
    step(|machine| machine.meets_a_copy(&tensors)) == Some(true)
}

/// Tells the checker that this thread starts a PyTorch operation.
///
/// The `place` is its name, and then its traceback. `on_host` lists the tensors that the host itself is about to use.
pub fn begin_operation(place: &[u8], on_host: &[usize]) {
    HAS_OPERATIONS.store(true, Relaxed);
    let Ok(python) = PARSED.try_with(|parsed| {
        let mut parsed = parsed.borrow_mut();
        if parsed.len() == MOST_STACKS {
            parsed.clear();
        }
        let parse = || Arc::new(PythonStack::of_operation(&String::from_utf8_lossy(place)));
        parsed.entry(XxHash3_64::oneshot(place)).or_insert_with(parse).clone()
    }) else {
        return;
    };
    _ = OPERATION.try_with(|operation| operation.replace(Some(python.clone())));
    let call = CallSite { name: "the operation", site: Site::Python(Arc::default(), python) };
    step(|machine| machine.begin_operation(thread_number(), call, Tensor::decode(on_host).unwrap_or_default()));
}

/// Tells the checker that this thread's operation has returned, and which tensors its queued work uses, if that is known.
pub fn end_operation(tensors: Option<&[usize]>) {
    _ = OPERATION.try_with(RefCell::take);
    step(|machine| machine.end_operation(thread_number(), tensors.and_then(Tensor::decode)));
}
