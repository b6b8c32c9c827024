//! The program's contexts, an engine for each, and the graph captures that are under way.
//!
//! An engine is dropped only after its context has gone. The driver has then let go of all that the engine held, so
//! that takes no driver call, and cannot make a program wait where it would not have.

use crate::{
    abi::{PER_THREAD, SUCCESS},
    pinned, real, streams,
};
use cuferry_core::{
    Engine, Paused, Settings,
    calls::StreamHandle,
    hal::{Code, RawContext, cuda::Lifeline},
    stack_is_low, with_roomy_stack,
};
use parking_lot::Mutex;
use std::{
    io::Write,
    sync::{
        Arc, LazyLock, Once, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
};

/// Fetching cuferry's kernels from the driver's cache and loading them takes about 3 ms, or as long as the driver does
/// for this many narrow rows. It takes far longer if the driver has to compile them first.
const ROWS_WORTH_LOADING: usize = 200_000;

static STATE: Mutex<State> = Mutex::new(State { contexts: Vec::new(), captures: Vec::new() });
static CAPTURING: AtomicBool = AtomicBool::new(false);
static STOPPED: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

static SETTINGS: LazyLock<Option<Settings>> = LazyLock::new(|| {
    let complain = |error: &_| _ = writeln!(std::io::stderr(), "cuferry: {error}; all copies go to NVIDIA's driver");
    let settings = Settings::from_environment().inspect_err(complain).ok()?;
    Some(Settings { rows_before_loading: ROWS_WORTH_LOADING, ..settings })
});

struct State {
    contexts: Vec<Arc<Context>>,
    captures: Vec<Capture>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Capture {
    stream: usize,
    /// Tells one thread's default stream from another's.
    thread: Option<ThreadId>,
    context: usize,
}

impl Capture {
    fn is_of(&self, StreamHandle(stream): StreamHandle) -> bool {
        self.stream == stream && self.thread.is_none_or(|thread| thread == thread::current().id())
    }
}

/// One of the program's contexts, from its creation to its destruction or reset.
pub struct Context {
    handle: usize,
    id: u64,
    is_primary: bool,
    engine: OnceLock<Option<Arc<Engine>>>,
    lifeline: Lifeline,
}

impl Context {
    /// The record of a context, made if need be.
    ///
    /// # Safety
    /// The driver must just have given the handle.
    pub unsafe fn of(handle: usize) -> Option<Arc<Self>> {
        if handle == 0 || is_forked() {
            return None;
        }
        // SAFETY: the caller's promise.
        let id = unsafe { real::context_id(handle) }.ok()?;
        stop_in_children();
        let mut state = state()?;
        if let Some(known) = state.contexts.iter().find(|known| (known.handle, known.id) == (handle, id)) {
            return Some(known.clone());
        }
        // The handle's earlier owner went in some way that we did not see.
        state.retire(|known| known.handle == handle);
        let (engine, lifeline) = Default::default();
        // SAFETY: the caller's promise.
        let is_primary = unsafe { real::device_of(handle) }.and_then(real::primary_context) == Some(handle);
        state.contexts.push(Arc::new(Self { handle, id, is_primary, engine, lifeline }));
        state.contexts.last().cloned()
    }

    /// The calling thread's context.
    pub fn current() -> Option<Arc<Self>> {
        // SAFETY: the handle is straight from the driver.
        unsafe { Self::of(real::current_context()) }
    }

    /// A number that no other context has had.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The engine, made if need be.
    pub fn engine(&self) -> Option<&Arc<Engine>> {
        let make = || {
            let (driver, settings) = (real::DRIVER.as_ref()?, SETTINGS.clone()?);
            // SAFETY: the lifeline is cut when the context goes, and a program may not use a context meanwhile.
            let backend = unsafe { driver.adopt_until(RawContext::from_raw(self.handle), self.lifeline.clone()) };
            Some(Engine::new(backend.ok()?, settings))
        };
        self.engine.get_or_init(|| if stack_is_low() { with_roomy_stack(make).ok()? } else { make() }).as_ref()
    }

    /// The engine, if there is one yet.
    pub fn existing_engine(&self) -> Option<&Arc<Engine>> {
        self.engine.get()?.as_ref()
    }

    /// Keeps the engine out of the driver, during a call that may end the context.
    pub fn pause(&self) -> Option<Paused<'_>> {
        self.existing_engine().map(|engine| engine.pause())
    }
}

impl State {
    fn end_capture(&mut self, is_it: impl Fn(&Capture) -> bool) -> bool {
        let Some(index) = self.captures.iter().position(is_it) else { return false };
        self.captures.swap_remove(index);
        CAPTURING.store(!self.captures.is_empty(), Relaxed);
        true
    }

    fn retire(&mut self, is_gone: impl Fn(&Context) -> bool) {
        for gone in self.contexts.extract_if(.., |context| is_gone(context)).collect::<Vec<_>>() {
            gone.lifeline.cut();
            pinned::end_with(gone.id);
            streams::forget_handles();
            while self.end_capture(|capture| capture.context == gone.handle) {}
        }
    }
}

/// `None` in a forked child.
fn state() -> Option<parking_lot::MutexGuard<'static, State>> {
    (!is_forked()).then(|| STATE.lock())
}

/// A child of a process that has a context cannot use CUDA, and may inherit our locks held.
pub fn stop_in_children() {
    extern "C" fn in_child() {
        IS_FORKED.store(true, Relaxed);
        stop();
    }
    static HOOK: Once = Once::new();
    // SAFETY: the handler only sets flags.
    HOOK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// Leaves every copy to the driver from now on. The checker and the report still get their answers.
pub fn stop() {
    STOPPED.store(true, Relaxed);
}

#[inline]
pub fn has_stopped() -> bool {
    STOPPED.load(Relaxed)
}

#[inline]
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

/// Whether any thread is capturing a graph.
#[inline]
pub fn any_capture() -> bool {
    CAPTURING.load(Relaxed)
}

/// Every context that has a record.
pub fn all() -> Vec<Arc<Context>> {
    state().map(|state| state.contexts.clone()).unwrap_or_default()
}

/// Runs a call that starts a capture. It is noted first, so that no copy that starts later goes to an engine.
pub fn begin_capture(stream: StreamHandle, begin: impl FnOnce() -> u32) -> u32 {
    let Some(context) = Context::current() else { return begin() };
    let thread = (stream.0 == PER_THREAD).then(|| thread::current().id());
    let capture = Capture { stream: stream.0, thread, context: context.handle };
    if let Some(mut state) = state() {
        state.captures.push(capture);
        CAPTURING.store(true, Relaxed);
    }
    let code = begin();
    if code != SUCCESS {
        state().map(|mut state| state.end_capture(|other| *other == capture));
    }
    code
}

/// Notes that a stream is capturing no more, if it was.
pub fn capture_is_over(stream: StreamHandle) {
    if any_capture() {
        state().map(|mut state| state.end_capture(|capture| capture.is_of(stream)));
    }
}

/// Notes that a context was destroyed.
pub fn destroyed(gone: &Context) {
    if let Some(mut state) = state() {
        state.retire(|context| context.id == gone.id);
    }
}

/// Runs a call that resets or releases a primary context, which may or may not end it.
pub fn release_primary(release: impl FnOnce() -> u32) -> u32 {
    let primaries = Vec::from_iter(all().into_iter().filter(|context| context.is_primary));
    let _paused = Vec::from_iter(primaries.iter().map(|context| context.pause()));
    let code = release();
    let has_ended = |context: &Context| {
        // SAFETY: a primary context's handle stays valid.
        match unsafe { real::context_id(context.handle) } {
            Ok(id) => id != context.id,
            Err(code) => matches!(code, Code::CONTEXT_DESTROYED | Code::INVALID_CONTEXT),
        }
    };
    if let Some(mut state) = state() {
        state.retire(|context| context.is_primary && has_ended(context));
    }
    code
}

/// The record of a context, if it has one. The handle may be anything.
pub fn find(handle: usize) -> Option<Arc<Context>> {
    state()?.contexts.iter().find(|context| context.handle == handle).cloned()
}
