//! Keeping copies out of the driver while their context, or the whole process, comes to an end.
//!
//! The driver survives that during one of its own copies. It does not survive calls on the events and streams that
//! cuferry's routes use. So a route runs only while it is [`Admitted`], and gives its copy to the driver when asked to.

use crate::{backoff::Backoff, host::fork::ForkGeneration};
use std::{
    cell::Cell,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

/// A copy leaves within microseconds, unless its thread is stuck in a page fault or a signal handler.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Time enough for a delayed call to get into the driver, where it may stay for ever.
const TIME_TO_REACH_DRIVER: Duration = Duration::from_millis(200);

static DELAYED_CALLS: AtomicUsize = AtomicUsize::new(0);
static PROCESS: Admission = Admission { inside: AtomicUsize::new(0), pauses: AtomicUsize::new(0) };

thread_local! {
    /// This thread's part of the count. A signal handler may call `exit` in the middle of a copy.
    static OWN: Cell<usize> = const { Cell::new(0) };
}

/// Whether the process has begun to exit. The driver is then asked for nothing but the program's own calls.
#[inline]
pub fn is_exiting() -> bool {
    PROCESS.pauses.load(SeqCst) > 0
}

/// A call of the program's that cuferry keeps from the driver for a while. Without cuferry it would be inside the driver
/// before exit tears that down, so exit waits for it.
pub struct DelayedCall(());

impl DelayedCall {
    /// Keep the result until the driver has had the call.
    #[inline]
    pub fn begin() -> Self {
        DELAYED_CALLS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for DelayedCall {
    #[inline]
    fn drop(&mut self) {
        DELAYED_CALLS.fetch_sub(1, SeqCst);
    }
}

/// Counts the calls that are using an engine's events and streams.
pub(crate) struct Admission {
    inside: AtomicUsize,
    pauses: AtomicUsize,
}

impl Admission {
    pub fn new() -> Self {
        static REGISTERED_IN: OnceLock<ForkGeneration> = OnceLock::new();
        extern "C" fn at_exit() {
            if REGISTERED_IN.get().is_some_and(|process| process.is_current()) {
                std::mem::forget(PROCESS.pause());
                let mut backoff = Backoff::default();
                while DELAYED_CALLS.load(SeqCst) > 0 && backoff.waited() < TIME_TO_REACH_DRIVER {
                    backoff.pause();
                }
            }
        }
        REGISTERED_IN.get_or_init(|| {
            // SAFETY: the handler only waits. CUDA has registered its own by now, so this one runs before them.
            unsafe { libc::atexit(at_exit) };
            ForkGeneration::current()
        });
        Self { inside: AtomicUsize::new(0), pauses: AtomicUsize::new(0) }
    }

    /// `None` during a pause, and once the process is exiting.
    #[inline]
    pub fn enter(&self) -> Option<Admitted<'_>> {
        OWN.set(OWN.get() + 1);
        [self, &PROCESS].iter().for_each(|it| _ = it.inside.fetch_add(1, SeqCst));
        Some(Admitted(self)).filter(|admitted| !admitted.must_leave())
    }

    /// Turns new calls away, and waits for those inside to leave.
    pub fn pause(&self) -> Paused<'_> {
        self.pauses.fetch_add(1, SeqCst);
        let mut backoff = Backoff::default();
        while self.inside.load(SeqCst) > OWN.get() && backoff.waited() < LONGEST_WAIT {
            backoff.pause();
        }
        Paused(self)
    }
}

/// One call's permission to use the engine's events and streams.
pub(crate) struct Admitted<'a>(&'a Admission);

impl Admitted<'_> {
    /// Whether someone is waiting for it to be dropped.
    #[inline]
    pub fn must_leave(&self) -> bool {
        self.0.pauses.load(SeqCst) + PROCESS.pauses.load(SeqCst) > 0
    }
}

impl Drop for Admitted<'_> {
    #[inline]
    fn drop(&mut self) {
        [self.0, &PROCESS].iter().for_each(|it| _ = it.inside.fetch_sub(1, SeqCst));
        OWN.set(OWN.get() - 1);
    }
}

/// While it lives, an engine leaves every copy to the driver. Forget it to make that last.
pub struct Paused<'a>(&'a Admission);

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.0.pauses.fetch_sub(1, SeqCst);
    }
}
