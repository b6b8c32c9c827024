//! Launching an executable graph.
//!
//! A missing edge should fail, though a GPU would often hide it. So each launch picks an order for the nodes that the
//! edges allow. The first launch takes the branch that was added last, the second takes the other way, and later ones
//! shuffle. Branches still run in streams of their own, called lanes, and a node waits only briefly for its turn, so
//! that one branch can wait for another.

use super::{
    State,
    executable::{AUTO_FREE, Step},
};
use crate::{
    RawStream,
    cpu::{
        Outcome,
        device::Device,
        pace::{Gate, PacedNode},
        queues::{Job, JobKind},
        scheduler::{Placed, Scheduler, Task},
    },
    graphs::{Node, RawExecutable},
};
use parking_lot::{Condvar, Mutex};
use std::{
    collections::{BinaryHeap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    mem,
    sync::Arc,
    time::Duration,
};

/// The most lanes that a graph has on one device. Each has a thread.
const MOST_LANES: usize = 8;
/// How long a node waits for the one before it in the launch's order.
const HEAD_START: Duration = Duration::from_millis(20);

/// The streams in which an executable graph's branches run, by device.
pub struct Lanes {
    scheduler: Arc<Scheduler>,
    streams: HashMap<usize, Vec<usize>>,
}

impl Lanes {
    pub fn new(scheduler: Arc<Scheduler>) -> Self {
        Self { scheduler, streams: HashMap::new() }
    }

    /// A device's lane for the branch of this number.
    fn get(&mut self, device: usize, branch: usize) -> usize {
        let (streams, index) = (self.streams.entry(device).or_default(), branch % MOST_LANES);
        if streams.len() <= index {
            streams.resize_with(index + 1, || self.scheduler.create_stream(device, false));
        }
        streams[index]
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        self.streams.values().flatten().for_each(|&lane| self.scheduler.destroy_lane(lane));
    }
}

impl State {
    /// `devices` are the machine's, of which the stream belongs to number `home`.
    pub fn launch(
        &mut self,
        devices: &[Arc<Device>],
        home: usize,
        handle: RawExecutable,
        stream: RawStream,
    ) -> Outcome {
        self.executable(handle)?;
        let Self { executables, memory, spent_events, .. } = self;
        let Some(executable) = executables.get_mut(&handle) else { return Ok(()) };
        let steps = &executable.flat.steps;
        memory.admit(steps, executable.flags & AUTO_FREE != 0)?;

        let (mut placed, mut positions) = (Vec::<Placed>::new(), vec![0; steps.len()]);
        // The latest position in each lane, and the number of branches so far.
        let (mut tails, mut branches) = (HashMap::new(), 0);
        let (gate, mut paced) = (Gate::take(), Vec::new());
        for index in order(steps, executable.launches) {
            let Step { work, after, is_enabled, latest, .. } = &steps[index];
            let continues = |&&earlier: &&usize| {
                let position = positions[earlier];
                steps[earlier].work.device == work.device && tails.get(&placed[position].lane) == Some(&position)
            };
            let lane = match after.iter().find(continues) {
                Some(&earlier) => placed[positions[earlier]].lane,
                None if work.device == home && !tails.contains_key(&None) => None,
                None => {
                    branches += 1;
                    Some(executable.lanes.get(work.device, branches - 1))
                }
            };
            let device = &devices[work.device];
            let is_observed = gate.is_some() && *is_enabled && work.is_checked(device);
            let task = if *is_enabled { work.task(device, is_observed)? } else { Task::Pass };
            paced.extend(gate.is_some().then(|| PacedNode { handle: latest.as_raw(), is_observed }));
            positions[index] = placed.len();
            tails.insert(lane, placed.len());
            placed.push(Placed { lane, after: after.iter().map(|&earlier| positions[earlier]).collect(), task });
        }
        if branches > 0 {
            take_turns(&mut placed);
        }
        if let Some(gate) = gate {
            hold_back(&mut placed, &gate);
            _ = gate.nodes.set(paced);
        }

        let kept =
            (executable.flat.objects.clone(), Vec::from_iter(steps.iter().filter_map(|it| it.work.memory.clone())));
        if !kept.0.is_empty() || !kept.1.is_empty() {
            let run = move || {
                drop(kept);
                Ok(())
            };
            let task = Task::Run(Job { kind: JobKind::Transfer, run: Box::new(run) });
            placed.push(Placed { lane: None, after: tails.into_values().collect(), task });
        }
        executable.end = Some(devices[home].shared.scheduler.replay(home, stream, executable.end, &mut placed)?);
        executable.launches += 1;
        memory.note_launch(steps);
        for step in steps {
            if let Node::Record(event) = step.work.node {
                spent_events.remove(&event);
            }
        }
        Ok(())
    }
}

/// The steps in an order that their edges allow.
fn order(steps: &[Step], launch: u64) -> Vec<usize> {
    let urgency = |index: usize| match (launch, steps[index].node.as_raw() as u64) {
        (0, age) => (age, index),
        (1, age) => (!age, index),
        _ => {
            let mut hasher = DefaultHasher::new();
            (launch, index).hash(&mut hasher);
            (hasher.finish(), index)
        }
    };
    let (mut followers, mut ready) = (vec![Vec::new(); steps.len()], BinaryHeap::new());
    for (index, step) in steps.iter().enumerate() {
        step.after.iter().for_each(|&earlier| followers[earlier].push(index));
        ready.extend(step.after.is_empty().then(|| urgency(index)));
    }
    let (mut awaited, mut order) = (Vec::from_iter(steps.iter().map(|step| step.after.len())), Vec::new());
    while let Some((_, index)) = ready.pop() {
        order.push(index);
        for &follower in &followers[index] {
            awaited[follower] -= 1;
            ready.extend((awaited[follower] == 0).then(|| urgency(follower)));
        }
    }
    order
}

/// Makes each job give the one before it a head start.
fn take_turns(placed: &mut [Placed]) {
    let turns = Arc::new((Mutex::new(vec![false; placed.len()]), Condvar::new()));
    let jobs = placed.iter_mut().filter_map(|it| if let Task::Run(job) = &mut it.task { Some(job) } else { None });
    for (number, job) in jobs.enumerate() {
        let (turns, run) = (turns.clone(), mem::replace(&mut job.run, Box::new(|| Ok(()))));
        job.run = Box::new(move || {
            let (done, changed) = &*turns;
            changed.wait_while_for(&mut done.lock(), |done| number > 0 && !done[number - 1], HEAD_START);
            let outcome = run();
            done.lock()[number] = true;
            changed.notify_all();
            outcome
        });
    }
}

/// Makes each job wait until the checker admits it.
fn hold_back(placed: &mut [Placed], gate: &Arc<Gate>) {
    for (position, placed) in placed.iter_mut().enumerate() {
        if let Task::Run(job) = &mut placed.task {
            let (gate, run) = (gate.clone(), mem::replace(&mut job.run, Box::new(|| Ok(()))));
            job.run = Box::new(move || {
                gate.wait(position);
                run()
            });
        }
    }
}
