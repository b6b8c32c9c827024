//! Rust programs, seen through their engines' events.

use super::{Way, note_call, start, step};
use crate::{
    Unjudged,
    finding::{CallSite, Site},
    machine::{Allocation, Arguments, Bytes, Launch, Machine, Move, Queue, StreamId},
    report::Recorder,
};
use cuferry_core::{
    Endpoint, Engine, Outcome, Place, Route, Transfer,
    calls::Made,
    hal::{MemoryKind, RawStream},
    layout::Footprint,
    memory::Origin,
    observer::{self, Observed, Observer},
};
use std::sync::Arc;

struct Watcher {
    context: usize,
    is_gpu: bool,
    /// An engine has one observer, so the report hears through this one.
    recorder: Option<&'static Recorder>,
}

/// Attaches the checker to an engine if the environment asks for it, and returns whether it does.
pub fn attach(engine: &Engine) -> bool {
    start(Way::Rust) && {
        let recorder = crate::report::recorder().inspect(|recorder| recorder.note_conditions(engine));
        let is_gpu = engine.properties().capabilities.gpu_code;
        note_call();
        engine.observe(Arc::new(Watcher { context: std::ptr::from_ref(engine).addr(), is_gpu, recorder }))
    }
}

impl Observer for Watcher {
    fn observe(&self, event: &Observed<'_>, site: observer::Site) {
        if let Some(recorder) = self.recorder {
            recorder.observe(event, site);
        }
        let site = match site {
            observer::Site::Source(location) => Site::Source(location),
            observer::Site::Unknown => Site::Unknown,
        };
        step(|machine| self.tell(machine, event, &CallSite { name: "this call", site }));
    }
}

impl Watcher {
    fn tell(&self, machine: &mut Machine, event: &Observed<'_>, call: &CallSite) {
        let context = self.context;
        let queue = |stream: RawStream| {
            let handle = stream.as_raw();
            let id = if handle <= 2 { StreamId::Legacy { context } } else { StreamId::Adopted { handle } };
            Queue { id, context, blocking: false, created: None }
        };
        match *event {
            Observed::Allocated(record) => {
                let made = if record.origin == Origin::Registered { Made::Registered } else { Made::Allocated };
                let (address, bytes, kind) = (record.address, record.bytes, record.origin.kind());
                machine
                    .allocate(Allocation { address, bytes, kind, made, context, call: call.clone(), array: None }, 0);
            }
            // The engine puts off the real free until the memory's last use is over.
            Observed::Freed(record) => {
                machine.allocation(record.address).iter().for_each(|allocation| machine.free(allocation, call, false));
            }
            Observed::Copied { transfer, stream, outcome, .. } => {
                machine.queue_moves(&[move_of(transfer)], queue(stream), call, has_waited(transfer, outcome));
            }
            Observed::CopiedBatch { batch, stream, outcome, .. } => {
                let moves: Vec<_> = batch.transfers().map(|transfer| move_of(&transfer)).collect();
                let has_waited = batch.transfers().any(|transfer| has_waited(&transfer, outcome));
                machine.queue_moves(&moves, queue(stream), call, has_waited);
            }
            Observed::Filled { target, stream } => {
                let target = Some(Bytes { footprint: target.clone(), kind: MemoryKind::Device });
                machine.queue_moves(
                    &[Move { target, source: None, read_during_call: false }],
                    queue(stream),
                    call,
                    false,
                );
            }
            Observed::Launched { name, stream, is_twin } => {
                let launch =
                    Launch { kernel: name, grid: [1; 3], block: [1; 3], arguments: None, queue: queue(stream) };
                machine.queue_kernel(launch, call, Arguments::Nothing);
                if self.is_gpu {
                    machine.note_unjudged(Unjudged::KernelOnGpu);
                } else if !is_twin {
                    machine.note_unjudged(Unjudged::KernelWithoutChecks);
                }
            }
            Observed::Recorded { event, stream } => machine.record(event.as_raw(), queue(stream)),
            Observed::Ordered { stream, event } => machine.wait_in_stream(queue(stream), event.as_raw()),
            Observed::StreamFinished(stream) => machine.wait(&machine.order().ahead_of(&queue(stream)), call),
            Observed::EventFinished(event) => machine.wait(&machine.order().event(event.as_raw()), call),
            Observed::DeviceFinished => machine.wait(&machine.order().everything(Some(context)), call),
            Observed::Failed(error) => {
                if let Some(code) = error.code().filter(|code| code.is_sticky()) {
                    machine.lose_device(code, call);
                }
                // The engine drains a stream after a failure.
                machine.finish(&machine.order().everything(None), call);
            }
        }
    }
}

fn move_of(transfer: &Transfer) -> Move {
    let bytes = |side: Endpoint, footprint: Footprint| {
        let kind = match side.place {
            Place::Memory(kind) => kind,
            Place::Peer(_) => MemoryKind::Device,
            Place::Array(_) | Place::File(_) => return None,
        };
        (footprint.bytes() > 0).then_some(Bytes { footprint, kind })
    };
    let target = bytes(transfer.target(), transfer.target_footprint());
    Move { target, source: bytes(transfer.source(), transfer.source_footprint()), read_during_call: false }
}

/// Whether the copy is over when the engine returns.
fn has_waited(transfer: &Transfer, outcome: Outcome) -> bool {
    let (place, route) = (transfer.target().place, outcome.unwrap_or(Route::Driver));
    place.needs_cpu()
        || matches!(route, Route::Host | Route::Relayed)
        || matches!(route, Route::Staged(_)) && place.is_on_host()
}
