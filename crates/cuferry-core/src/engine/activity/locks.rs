//! Keeping other threads' work out of the middle of a copy.
//!
//! NVIDIA's driver holds a stream for the whole of a blocking copy, its wait for earlier work included. So another
//! thread's kernel runs before the copy or after it. cuferry makes a copy with many driver calls, and must hold the
//! stream in the same way. Otherwise kernels would change a buffer halfway through its download, and delay every part.

use super::{Activity, Operation, State, StreamId};
use crate::{
    backoff::Backoff,
    engine::teardown::{DelayedCall, is_exiting},
    host::thread,
};
use parking_lot::MutexGuard;
use std::time::Duration;

/// Most calls end sooner than a sleeping thread would wake.
const SPIN: Duration = Duration::from_micros(100);

/// A sleeping call looks this often whether the process is exiting.
const NAP: Duration = Duration::from_millis(20);

/// A call that is in progress, or waiting for its turn.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    number: u64,
    pub thread: usize,
    pub stream: StreamId,
    pub operation: Operation,
}

impl Entry {
    fn excludes(&self, other: &Self) -> bool {
        [self.operation, other.operation].contains(&Operation::Exclusive) && self.stream.is_ordered_with(other.stream)
    }
}

/// A call's hold on its stream. Drop it when the driver has the work.
#[must_use]
pub struct Submission<'a> {
    activity: &'a Activity,
    entry: Entry,
    _delayed: Option<DelayedCall>,
}

impl Activity {
    /// Announces a call that will put work in `stream`, and waits until it may. Calls get their turns in order.
    #[inline]
    pub fn submit(&self, stream: StreamId, operation: Operation) -> Submission<'_> {
        let mut state = self.state.lock();
        state.arrivals += 1;
        let entry = Entry { number: state.arrivals, thread: thread::current(), stream, operation };
        state.calls.push(entry);
        let may_wait = operation == Operation::Exclusive || state.calls.len() > 1 || state.has_own_kernels();
        let _delayed = may_wait.then(DelayedCall::begin);
        if state.calls.len() > 1 {
            self.await_turn(&mut state, &entry);
        }
        if operation == Operation::Launch && state.has_own_kernels() {
            self.await_own_kernels(&mut state, |other| other != stream.key, true);
        } else if operation == Operation::Wait && state.loads > 0 {
            self.await_own_kernels(&mut state, |_| false, true);
        }
        Submission { activity: self, entry, _delayed }
    }

    /// Waits until no earlier copy is partly in `stream`. It holds up no later call. Keep the result during the
    /// driver call that follows.
    #[inline]
    #[must_use]
    pub fn await_copies(&self, stream: StreamId) -> impl Sized + use<> {
        let mut state = self.state.lock();
        let entry =
            Entry { number: state.arrivals + 1, thread: thread::current(), stream, operation: Operation::Brief };
        let delayed = state.calls.iter().any(|other| other.excludes(&entry)).then(DelayedCall::begin);
        self.await_turn(&mut state, &entry);
        delayed
    }

    fn await_turn(&self, state: &mut MutexGuard<'_, State>, entry: &Entry) {
        let earlier = |other: &&Entry| other.number < entry.number;
        // A signal handler or a profiler's callback may call in from the middle of a call, which cannot end first.
        if state.calls.iter().take_while(earlier).any(|other| other.thread == entry.thread) {
            return;
        }
        let mut backoff = Backoff::default();
        while state.calls.iter().take_while(earlier).any(|other| other.excludes(entry)) && !is_exiting() {
            if backoff.waited() < SPIN {
                MutexGuard::unlocked(state, || (0..16).for_each(|_| std::hint::spin_loop()));
            } else {
                self.changed.wait_for(state, NAP);
            }
        }
    }
}

impl Drop for Submission<'_> {
    #[inline]
    fn drop(&mut self) {
        let Self { activity, entry, .. } = self;
        let mut state = activity.state.lock();
        state.calls.retain(|other| other.number != entry.number);
        if matches!(entry.operation, Operation::Wait | Operation::Launch) {
            activity.mark_busy(&mut state, entry.stream, entry.operation);
        }
        activity.changed.notify_all();
    }
}
