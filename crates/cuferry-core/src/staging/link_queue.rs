//! Making long copies in one direction go one after another.
//!
//! One copy fills the link. Several at once only fight over the cores, the shared cache and the driver's lock, and
//! together reach a third of its rate.

use parking_lot::{Condvar, Mutex};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// The driver's best rate for pageable memory.
const BYTES_PER_MICROSECOND: usize = 12_000;

#[derive(Default)]
pub(crate) struct LinkQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The first has the link.
    tickets: VecDeque<u64>,
    issued: u64,
}

/// A copy's permit to use the link, which ends when it is dropped.
pub(crate) struct LinkPermit<'a>(&'a LinkQueue, u64);

impl LinkQueue {
    /// Waits for the earlier copies. If one takes longer than the driver would for these `bytes`, because it is far longer
    /// or has stalled, this one goes on beside it.
    pub fn wait(&self, bytes: usize) -> LinkPermit<'_> {
        let patience = Duration::from_micros((bytes / BYTES_PER_MICROSECOND) as u64);
        let mut state = self.state.lock();
        state.issued += 1;
        let permit = LinkPermit(self, state.issued);
        state.tickets.push_back(permit.1);
        while let Some(&first) = state.tickets.front().filter(|&&first| first < permit.1) {
            let is_still_first = |state: &mut State| state.tickets.front() == Some(&first);
            self.changed.wait_while_until(&mut state, is_still_first, Instant::now() + patience);
            if is_still_first(&mut state) {
                state.tickets.retain(|&ticket| ticket != permit.1);
                break;
            }
        }
        permit
    }
}

impl Drop for LinkPermit<'_> {
    fn drop(&mut self) {
        self.0.state.lock().tickets.retain(|&ticket| ticket != self.1);
        self.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::thread;

    #[test]
    fn copies_go_one_at_a_time_in_order() {
        let (queue, order) = (&LinkQueue::default(), &Mutex::new(Vec::new()));
        thread::scope(|scope| {
            let _first = queue.wait(0);
            for copy in 0..4 {
                scope.spawn(move || {
                    let _permit = queue.wait(1 << 40);
                    order.lock().push(copy);
                });
                while queue.state.lock().tickets.len() < copy + 2 {
                    thread::yield_now();
                }
            }
            assert!(order.lock().is_empty());
        });
        assert_eq!(*order.lock(), [0, 1, 2, 3]);
    }

    #[test]
    fn a_stalled_copy_keeps_its_permit_and_stops_nobody() {
        let queue = LinkQueue::default();
        let (stalled, _beside) = (queue.wait(0), queue.wait(1 << 20));
        assert_eq!(queue.state.lock().tickets, [stalled.1]);
    }
}
