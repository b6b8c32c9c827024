//! Runs the state machine inside a real process: its lock, and its hooks for calls, faults, `fork` and exit.
//!
//! The lock is never held while a call runs, or while the driver or the dynamic loader is asked something that could
//! wait for a thread which wants the lock.

mod calls;
mod engine;
mod graphs;
mod helpers;
mod host_accesses;
mod kernels;
mod modules;
mod pages;
mod python;
mod signals;
mod stack;
mod watchpoints;
mod writer;

pub use calls::{HostFunction, note_capture, serve};
pub use engine::attach;
pub use host_accesses::host_access;
pub use pages::page_bytes;
pub use python::{begin_operation, end_operation, meets_a_copy};

use crate::{Unjudged, journal::FOLDER_VARIABLE, machine::Machine};
use std::{
    cell::{Cell, RefCell},
    env,
    mem::ManuallyDrop,
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    sync::{
        Mutex, MutexGuard, OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};
use writer::Writer;

/// How a checker sees the program.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Linked,
    Shim,
    Rust,
}

struct Checker {
    machine: Machine,
    writer: Writer,
}

/// std's lock is one word, so a forked child can release it.
static CHECKER: OnceLock<Option<Mutex<Checker>>> = OnceLock::new();
/// The thread that holds the lock, for a signal handler that has interrupted it.
static HOLDER: AtomicUsize = AtomicUsize::new(0);

/// Starts the checker if the environment asks for it, and returns whether it runs.
fn start(way: Way) -> bool {
    let start = || {
        let folder = PathBuf::from(env::var_os(FOLDER_VARIABLE)?);
        // A process that outlives the command finds no journal, and nobody would read what it found.
        let writer = Writer::start(&folder)?;
        let mut machine = Machine::new(Box::new(pages::Process::new(folder, way)));
        machine.is_c_program = way != Way::Rust;
        machine.launches_block = env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1");
        // SAFETY: the handlers only take and release the lock, and change the child's own state.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        stack::warm_up();
        cuferry_core::hal::cpu::expect_protected_pages();
        if way == Way::Linked {
            cuferry_core::hal::cpu::observer::observe_kernels(kernels::observe);
        }
        Some(Mutex::new(Checker { machine, writer }))
    };
    CHECKER.get_or_init(start).is_some()
}

fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

fn lock() -> Option<MutexGuard<'static, Checker>> {
    let checker = CHECKER.get()?.as_ref().filter(|_| HOLDER.load(Relaxed) != this_thread())?;
    checker.lock().ok()
}

/// Runs a step of the machine, and writes down what it finds.
fn step<T>(step: impl FnOnce(&mut Machine) -> T) -> Option<T> {
    let mut checker = lock()?;
    HOLDER.store(this_thread(), Relaxed);
    let Checker { machine, writer } = &mut *checker;
    // A panic in the checker must not unwind into C. Its message has been printed by now.
    let result = panic::catch_unwind(AssertUnwindSafe(|| step(machine))).ok();
    machine.findings.drain(..).for_each(|finding| writer.write(finding));
    writer.write_unjudged(&machine.unjudged);
    HOLDER.store(0, Relaxed);
    result
}

/// Tells the checker, if it runs, of something that only a front end knows it cannot judge.
pub fn note_unjudged(what: Unjudged) {
    step(|machine| machine.note_unjudged(what));
}

/// Writes down, once, that the program uses CUDA. A checker starts earlier, when a library loads.
fn note_call() {
    static HAS_CALLED: AtomicBool = AtomicBool::new(false);
    if !HAS_CALLED.load(Relaxed)
        && let Some(checker) = lock()
    {
        checker.writer.write_called();
        HAS_CALLED.store(true, Relaxed);
    }
}

/// Counts threads from 1, in the order of their first calls.
fn thread_number() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(THREADS.fetch_add(1, Relaxed) + 1);
    }
    NUMBER.get()
}

thread_local! {
    /// Held across a `fork`, so that the child gets the machine between two steps.
    static FORKING: ManuallyDrop<RefCell<Option<MutexGuard<'static, Checker>>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

extern "C" fn before_fork() {
    FORKING.with(|held| held.replace(lock()));
}

extern "C" fn in_parent() {
    FORKING.with(|held| held.take());
}

extern "C" fn in_child() {
    if let Some(mut checker) = FORKING.with(|held| held.take()) {
        checker.machine.forked();
        checker.writer.forked();
    }
}

/// This runs after the program's own `atexit` functions and static destructors, which may still free memory.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn at_exit() {
        step(Machine::exit);
        flush();
    }
    at_exit
};

/// Writes down the repeats that have only been counted.
fn flush() {
    if let Some(mut checker) = lock() {
        checker.writer.flush();
    }
}
