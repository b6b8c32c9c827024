//! Observers of what a program does with memory and streams: the checker, and the report.
//!
//! Rust programs are seen through their engines' events ([`attach`]). C programs are seen call by call ([`serve`]),
//! since most of their mistakes lie in arguments that never reach an engine.
//!
//! The checker has four parts. `machine` is the state machine, and `kernel` judges a launch from inside; both are safe
//! code. `process` connects them to a real process: stacks, page protection, signals, `fork` and exit. [`journal`]
//! carries the findings to the command.
//!
//! This crate is internal and has no stable API.

mod finding;
mod front_end;
pub mod journal;
mod kernel;
mod machine;
mod process;
mod python;
pub mod report;
mod unjudged;

pub use finding::{Level, Name};
pub use front_end::FrontEnd;
pub use machine::Capture;
pub use process::{
    HostFunction, begin_operation, end_operation, host_access, meets_a_copy, note_capture, note_unjudged, serve,
};
pub use unjudged::Unjudged;

use cuferry_core::{
    Engine,
    calls::{Api, is_watched},
};

/// Attaches to a Rust program's engine whatever the environment asks for.
pub fn attach(engine: &Engine) {
    if !process::attach(engine) {
        attach_report(engine);
    }
}

/// Attaches the report, if the environment asks for it, to an engine whose calls are [watched](serve).
pub fn attach_report(engine: &Engine) {
    if let Some(recorder) = report::recorder() {
        recorder.note_conditions(engine);
        engine.observe(std::sync::Arc::new(recorder));
    }
}

/// How much pinned memory to take for a request of `bytes`. Under the checker, allocations share no page.
#[inline]
pub fn pinned_bytes(bytes: usize) -> usize {
    if is_watched() { bytes.checked_next_multiple_of(process::page_bytes()).unwrap_or(bytes) } else { bytes }
}

/// Why a copy or fill was refused and how to fix it, if its arguments show that. Works with the checker off.
pub fn explain(call: &Api<'_>, front_end: &dyn FrontEnd) -> Option<String> {
    let finding = machine::explain(call, front_end)?;
    Some([&[finding.message][..], &finding.notes, &[finding.help]].concat().join("; "))
}
