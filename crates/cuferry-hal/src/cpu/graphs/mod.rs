//! Graphs on the CPU device.
//!
//! A graph is only a description (`work`, `structure`), which calls build or `capture` records. Instantiating flattens
//! it (`executable`), and each `launch` turns its nodes into ordinary jobs in a few streams. `memory` has what
//! allocation nodes allocate, and `objects` counts references to users' objects.
//!
//! One lock covers a machine's graphs. It may be held while the scheduler's is taken, and never the other way round.

mod capture;
mod dot;
mod executable;
mod launch;
mod memory;
mod objects;
mod pairing;
mod services;
mod structure;
mod work;

pub(super) use capture::{THREAD_MODE, Unrecordable};

use crate::{
    RawEvent,
    graphs::{RawExecutable, RawGraph, RawNode, RawUserObject},
};
use parking_lot::Mutex;
use std::{
    collections::{HashMap, HashSet},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

#[derive(Default)]
pub(super) struct Store {
    state: Mutex<State>,
    /// Lets calls skip the lock until the first capture.
    has_captured: AtomicBool,
}

#[derive(Default)]
struct State {
    graphs: HashMap<RawGraph, structure::Graph>,
    /// Each node's graph.
    owners: HashMap<RawNode, RawGraph>,
    executables: HashMap<RawExecutable, executable::Executable>,
    captures: Vec<capture::Capture>,
    /// The events whose latest record was in a capture that has ended.
    spent_events: HashSet<RawEvent>,
    memory: memory::GraphMemory,
    objects: HashMap<RawUserObject, objects::Entry>,
}

impl Store {
    fn may_have_captures(&self) -> bool {
        self.has_captured.load(Relaxed)
    }

    /// Destroys what a reset of a device destroys. Graphs belong to no device.
    pub fn reset(&self, ordinal: usize) {
        let mut state = self.state.lock();
        while let Some(index) = state.captures.iter().position(|capture| capture.uses(ordinal)) {
            state.abandon_capture(index);
        }
        state.executables.retain(|_, executable| executable.device != ordinal);
        state.memory.reset(ordinal);
    }
}
