//! Running one block at a time on this OS thread.
//!
//! A block starts as one fiber that runs all the threads in a loop, which is all that many kernels need. At the first
//! request, that fiber keeps the thread that it has reached, and each later thread gets a fiber of its own.

mod errors;
mod parking;
mod requests;
mod trial;

pub use parking::Parked;

use super::{
    MAX_THREADS, WARP_SIZE,
    abi::{self, Request},
    fibers::Fibers,
    hook::{self, Hook},
    launch::Launch,
    repeats::Repeats,
    warp::Convergence,
};
use crate::cpu::{Outcome, observer::Event};
use std::{cell::RefCell, sync::atomic::Ordering::Relaxed};

const MAX_WARPS: usize = MAX_THREADS / WARP_SIZE;
/// A block gives way to others after this many passes in which its threads only spun.
const IDLE_PASSES: u32 = 16;
/// Not every wait is recognised, so it also gives way after this many passes in which any thread polled.
const POLLING_PASSES: u32 = 1024;

/// Why a block is no longer running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Finished,
    /// It seems to wait for something outside itself.
    Stalled,
    AtGridBarrier,
}

/// What is known about a block between passes, beside its threads' records. Each mask has a bit for each lane.
#[derive(Clone, Default)]
struct State {
    number: u64,
    ready: [u32; MAX_WARPS],
    live: [u32; MAX_WARPS],
    /// Those that wait for other warps.
    blocked: [u32; MAX_WARPS],
    convergence: [Convergence; MAX_WARPS],
    /// The thread that runs on the first stack.
    first_rank: usize,
}

pub struct Runner<'a> {
    launch: &'a Launch,
    fibers: &'a mut Fibers,
    /// Boxed, since the kernel keeps a pointer to it.
    block: Box<abi::Block>,
    /// Where this OS thread has the module's thread-local variables.
    thread_locals: usize,
    state: State,
    size: usize,
    /// The threads that are linked for the next pass, if that is known.
    scheduled: [u32; MAX_WARPS],
    /// Whether the first fiber is running the whole block.
    is_looping: bool,
    /// How many fibers have just finished a thread of this kernel, and would start the same one in a new block.
    reusable: usize,
    /// The address that each thread last polled.
    polled: Vec<u64>,
    /// Present if the launch is observed. Boxed, since the kernel keeps a pointer to it.
    hook: Option<Box<Hook>>,
    /// The lanes that have shuffled from absent ones in this pass, and the value that such lanes get.
    absent: Vec<trial::AbsentLane>,
    absent_value: u64,
    trials: usize,
    last_tried: Option<u64>,
}

impl<'a> Runner<'a> {
    /// `fibers` must have a stack for each thread of a block.
    pub fn new(launch: &'a Launch, fibers: &'a mut Fibers) -> Outcome<Self> {
        let (state, size) = (State::default(), launch.threads_per_block());
        let hook = launch.take_observer().map(|observer| {
            let (observer, trial, shared) = (RefCell::new(observer), RefCell::default(), RefCell::default());
            let (repeats, stacks) = (Repeats::new(), fibers.addresses());
            Box::new(Hook { observer, trial, repeats, stacks, shared, block_size: launch.shape.block })
        });
        let thread_locals = launch.kernel.attach()?;
        let mut runner = Self {
            launch,
            block: Box::new(launch.describe(thread_locals, fibers.addresses())),
            fibers,
            thread_locals,
            state,
            size,
            scheduled: [0; MAX_WARPS],
            is_looping: false,
            reusable: 0,
            polled: Vec::new(),
            hook,
            absent: Vec::new(),
            absent_value: 0,
            trials: 0,
            last_tried: None,
        };
        runner.attach_hook();
        Ok(runner)
    }

    pub fn start(&mut self, number: u64) -> Outcome<Stop> {
        self.enter(number);
        if self.launch.kernel.synchronizes.load(Relaxed) {
            self.give_fibers_from(0);
            self.state.ready = self.state.live;
            return self.run();
        }
        if self.reusable == 0 {
            self.fibers.restart(0, self.launch.kernel.entry);
        }
        let first = &mut self.fibers.threads()[0];
        (first.index, first.limit) = ([0; 3], self.block.block_size[0]);
        (self.is_looping, self.state.first_rank) = (true, 0);
        self.fibers.schedule(&[1]);
        self.scheduled = [0; MAX_WARPS];
        self.pass()?;
        // The fiber goes on reading its limit from this record, even once it has another.
        self.fibers.threads()[0].limit = 0;
        let first = self.fibers.threads()[0];
        if first.request == Request::Exit {
            self.reusable = 1;
            self.tell(Event::Finish);
            return Ok(Stop::Finished);
        }

        // Threads before this one have finished, and those after it catch up with it in a pass of their own.
        let rank = self.launch.rank_of(first.index);
        if matches!(
            first.request,
            Request::Barrier | Request::CountingBarrier | Request::Shuffle | Request::Ballot | Request::Clock
        ) {
            self.launch.kernel.synchronizes.store(true, Relaxed);
        }
        self.give_fibers_from(rank + 1);
        self.fibers.threads()[..rank].iter_mut().for_each(|thread| thread.request = Request::Exit);
        self.fibers.threads()[rank] = first;
        (self.state.first_rank, self.reusable) = (rank, 0);
        self.fibers.schedule(&self.state.live);
        self.pass()?;
        self.state.live[rank / WARP_SIZE] |= 1 << (rank % WARP_SIZE);
        self.state.ready = self.state.live;
        self.answer()?;
        self.run()
    }

    /// Goes on with the block that has just stopped, as [`resume`](Self::resume) does.
    pub fn proceed(&mut self) -> Outcome<Stop> {
        if self.state.ready == [0; MAX_WARPS] {
            self.release_all(true);
        }
        self.run()
    }

    fn attach_hook(&mut self) {
        let Some(hook) = &self.hook else { return };
        let (own, area, variables) =
            self.launch.kernel.thread_locals(self.thread_locals, self.launch.shape.shared_bytes);
        self.block.unobserved = [hook.stacks.clone().into(), own.into()];
        self.block.observe = Some(hook::observe);
        self.block.hook = &raw const **hook as usize;
        hook.shared.replace(area.clone());
        hook.tell(Event::Begin { area, variables });
    }

    #[inline]
    fn tell(&self, event: Event<'_>) {
        if let Some(hook) = &self.hook {
            hook.tell(event);
        }
    }

    fn enter(&mut self, number: u64) {
        self.tell(Event::Turn { number });
        (self.state.number, self.block.index) = (number, self.launch.block_index(number));
        // SAFETY: this thread is attached to the launch's library, and the block stays for as long as fibers can run.
        unsafe { (self.launch.kernel.enter)(&*self.block) };
    }

    /// Makes the threads from this rank on the live ones, each about to start on its own fiber.
    fn give_fibers_from(&mut self, first: usize) {
        // A loop has changed the first fiber's index, and left the others unused.
        let reusable = if self.is_looping || first > 0 { 0 } else { self.reusable };
        for rank in first.max(reusable)..self.size {
            self.fibers.restart(rank, self.launch.kernel.entry);
            let thread = &mut self.fibers.threads()[rank];
            (thread.index, thread.limit) = (self.launch.thread_index(rank), 0);
        }
        let below = |rank: usize, warp: usize| (1_u64 << rank.saturating_sub(warp * WARP_SIZE).min(WARP_SIZE)) - 1;
        let live = std::array::from_fn(|warp| (below(self.size, warp) & !below(first, warp)) as u32);
        self.state = State { number: self.state.number, live, ..State::default() };
        (self.is_looping, self.reusable) = (false, self.size);
        self.polled.resize(self.size, 0);
    }

    fn run(&mut self) -> Outcome<Stop> {
        let (mut idle, mut polling) = (0, 0);
        loop {
            if self.state.ready == [0; MAX_WARPS] {
                return self.diagnose();
            } else if idle == IDLE_PASSES || polling == POLLING_PASSES {
                return Ok(Stop::Stalled);
            } else if self.state.ready != self.scheduled {
                self.scheduled = self.state.ready;
                self.fibers.schedule(&self.scheduled);
            }
            self.pass()?;
            let activity = self.answer()?;
            idle = if activity.has_progressed { 0 } else { idle + 1 };
            polling += u32::from(activity.has_polled);
        }
    }

    #[inline]
    fn pass(&mut self) -> Outcome {
        self.launch.check()?;
        // SAFETY: this runner prepared or restored the scheduled fibers, and whoever made the launch vouches for it.
        unsafe { self.fibers.run() }.map_err(|signal| self.explain(signal))?;
        self.tell(Event::Pause);
        Ok(())
    }
}
