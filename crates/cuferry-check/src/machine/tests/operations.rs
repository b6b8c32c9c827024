//! PyTorch's operations, where their timing matters. python/tests/test_check.py has the rest.

use super::{DEVICE, PAGEABLE, PINNED, Rig};
use crate::{
    Unjudged,
    finding::{CallSite, Name, Site},
    machine::{Bytes, Capture, Mode, Move, Tensor},
    python::PythonStack,
};
use cuferry_core::{
    calls::{Api, Awaited, Made, StreamHandle},
    hal::MemoryKind,
};

const BYTES: usize = 1 << 20;
const WRITTEN: usize = 1;
const WRITTEN_IN_PART: usize = 3;
const NEW: usize = 5;
const MAYBE_WRITTEN: usize = 11;

impl Rig {
    /// An operation on 16 floats.
    fn operate(&mut self, flags: usize, address: usize, queue: impl FnOnce(&mut Self)) {
        self.machine.begin_operation(0, CallSite::default(), Vec::new());
        queue(self);
        self.machine.end_operation(0, Tensor::decode(&[flags, address, 4, 1, 16, 1]));
    }

    fn wait_stream(&mut self, later: usize, earlier: usize) {
        self.call(Api::Record { event: 1, stream: StreamHandle(earlier) });
        self.call(Api::WaitEvent { stream: StreamHandle(later), event: 1 });
    }
}

#[test]
fn an_upload_that_makes_its_tensor_reuses_memory() {
    for (flags, expected) in [(NEW, Name::ReusedMemory), (WRITTEN, Name::StreamRace)] {
        let mut rig = Rig::new(BYTES);
        rig.operate(0, DEVICE, |rig| rig.launch("sum", &[], 5));
        rig.operate(flags, DEVICE, |rig| rig.copy(DEVICE, PAGEABLE, 64, Some(6)));
        assert_eq!(rig.found(), [expected]);
    }
}

#[test]
fn an_operation_races_with_either_end_of_a_streams_uses_and_not_with_the_gap() {
    for (offset, races) in [(0, false), (4, true), (512, false), (1084, true), (1088, false)] {
        let mut rig = Rig::new(BYTES);
        [1024, 64].into_iter().for_each(|at| rig.operate(WRITTEN, DEVICE + at, |rig| rig.launch("fill", &[], 5)));
        rig.operate(0, DEVICE + offset, |rig| rig.launch("sum", &[], 6));
        assert_eq!(rig.found(), Vec::from_iter(races.then_some(Name::StreamRace)), "at {offset}");
    }
}

#[test]
fn an_operation_on_two_streams_is_judged_leniently_or_not_at_all() {
    for (is_ordered, unjudged) in [(true, &[][..]), (false, &[Unjudged::UnknownOperation])] {
        let mut rig = Rig::new(BYTES);
        rig.operate(0, DEVICE, |rig| {
            rig.copy(DEVICE + 64, DEVICE, 64, Some(5));
            is_ordered.then(|| rig.wait_stream(6, 5));
            rig.launch("all_reduce", &[], 6);
        });
        rig.operate(WRITTEN, DEVICE, |rig| rig.launch("fill", &[], 5));
        assert_eq!((rig.found(), &rig.machine.unjudged[..]), (vec![], unjudged));
    }
}

#[test]
fn work_that_another_thread_queues_behind_an_operation_is_no_race() {
    let mut rig = Rig::new(BYTES);
    rig.machine.begin_operation(0, CallSite::default(), Vec::new());
    rig.launch("fill", &[], 5);
    // The rig's calls are all thread 0's, so this copy goes straight to the machine.
    let queue = rig.machine.order.queue(StreamHandle(5), 0, 1);
    let tensors = Tensor::decode(&[WRITTEN, DEVICE, 4, 1, 16, 1]).unwrap();
    let target = Some(Bytes { footprint: tensors[0].footprint.clone(), kind: MemoryKind::Device });
    rig.machine.operations.caller = 1;
    rig.machine.queue_moves(
        &[Move { target, source: None, read_during_call: false }],
        queue,
        &CallSite::default(),
        false,
    );
    rig.machine.end_operation(0, Some(tensors));
    assert_eq!(rig.found(), []);
}

#[test]
fn steps_with_no_wait_take_no_more_memory() {
    let mut rig = Rig::new(BYTES);
    let sizes = [(); 2].map(|()| {
        (0..=1 << 15).for_each(|step| rig.operate(NEW, DEVICE + step % 100 * 64, |rig| rig.launch("fill", &[], 5)));
        rig.machine.operations.entries()
    });
    assert_eq!((sizes, rig.found()), ([200; 2], vec![]));
}

#[test]
fn uses_are_indexed_only_once_work_may_run_beside_them() {
    let mut rig = Rig::new(BYTES);
    rig.launch("set_up", &[], 6);
    (0..10).for_each(|step| rig.operate(WRITTEN, DEVICE + step * 64, |rig| rig.launch("fill", &[], 5)));
    assert_eq!((rig.machine.operations.indexed(), rig.found()), (0, vec![]));
    rig.operate(0, DEVICE, |rig| rig.launch("sum", &[], 6));
    assert_eq!((rig.machine.operations.indexed(), rig.found()), (10, vec![Name::StreamRace]));
}

#[test]
fn a_description_that_is_cut_short_or_overflows_is_unknown() {
    for words in
        [&[0, DEVICE, 4][..], &[0, DEVICE, 4, 2, 8, 8, 1], &[0, DEVICE, 4, 1, 8, usize::MAX], &[0, usize::MAX, 4, 0]]
    {
        assert!(Tensor::decode(words).is_none(), "{words:?}");
    }
}

#[test]
fn an_operation_that_returns_to_its_first_stream_without_a_wait_is_unknown() {
    let mut rig = Rig::new(BYTES);
    rig.operate(WRITTEN, DEVICE, |rig| rig.launch("fill", &[], 6));
    // As `_foreach_add_` does with tensors on two GPUs.
    rig.operate(WRITTEN, DEVICE, |rig| [5, 6, 5].into_iter().for_each(|stream| rig.launch("add", &[], stream)));
    assert_eq!((rig.found(), &rig.machine.unjudged[..]), (vec![], &[Unjudged::UnknownOperation][..]));
}

#[test]
fn a_custom_operation_that_forks_a_stream_may_ignore_its_arguments() {
    let race = &[Name::StreamRace][..];
    for (flags, expected) in [(MAYBE_WRITTEN, &[][..]), (WRITTEN_IN_PART, race), (WRITTEN, race)] {
        let mut rig = Rig::new(BYTES);
        rig.operate(flags, DEVICE, |rig| {
            rig.wait_stream(6, 5);
            rig.launch("prefetch", &[], 6);
        });
        rig.operate(0, DEVICE, |rig| rig.launch("sum", &[], 5));
        assert_eq!(rig.found(), expected);
    }
}

#[test]
fn a_replay_may_refill_the_seed_that_its_capture_filled() {
    let mut rig = Rig::new(BYTES);
    rig.operate(WRITTEN, DEVICE, |rig| rig.launch("fill", &[], 6));
    rig.machine.note_capture(Capture::Begin(StreamHandle(6)), &CallSite::default());
    rig.operate(WRITTEN, DEVICE, |rig| rig.launch("fill", &[], 5));
    assert_eq!(rig.found(), []);
}

#[test]
fn a_replay_may_use_the_seed_that_its_capture_took_from_a_pool() {
    let mut rig = Rig::new(BYTES);
    let (address, made) = (DEVICE + BYTES, Made::InStream(StreamHandle(6)));
    rig.operate(NEW, address, |rig| rig.call(Api::Allocate { address, bytes: 64, kind: MemoryKind::Device, made }));
    rig.machine.note_capture(Capture::Begin(StreamHandle(6)), &CallSite::default());
    rig.operate(WRITTEN, address, |rig| rig.launch("fill", &[address], 5));
    assert_eq!(rig.found(), []);
}

#[test]
fn an_operation_that_first_sets_its_library_up_is_judged() {
    for waits in [false, true] {
        let mut rig = Rig::new(BYTES);
        rig.operate(WRITTEN, DEVICE, |rig| {
            rig.copy(DEVICE + 4096, PAGEABLE, 64, Some(4));
            waits.then(|| rig.call(Api::Wait(Awaited::Stream(StreamHandle(4)))));
            rig.launch("all_reduce", &[], 6);
        });
        rig.operate(0, DEVICE, |rig| rig.launch("divide", &[], 5));
        assert_eq!((rig.found(), &rig.machine.unjudged[..]), (vec![Name::StreamRace], &[][..]));
    }
}

#[test]
fn a_library_beneath_pytorch_may_change_its_own_upload() {
    for (frames, expected) in [(&[][..], &[Name::SourceChanged][..]), (&[1], &[])] {
        let mut rig = Rig::new(BYTES);
        rig.site = Site::Python(frames.into(), PythonStack::of_operation("aten::linalg_eig").into());
        rig.copy(DEVICE, PINNED, 64, Some(5));
        rig.touch(PINNED, Mode::Write);
        rig.call(Api::Wait(Awaited::Context));
        assert_eq!(rig.found(), expected);
    }
}

#[test]
fn a_changed_source_in_python_is_blamed_on_the_line_that_wrote_it() {
    let mut rig = Rig::new(BYTES);
    rig.site = Site::Python([].into(), PythonStack::default().into());
    for changes in [false, true, false, true] {
        rig.copy(DEVICE, PINNED + 8, 64, Some(5));
        changes.then(|| rig.touch(PINNED + 8, Mode::Write));
        rig.machine.hit_watchpoint(8, true, || CallSite { name: "the host", ..CallSite::default() });
        rig.call(Api::Wait(Awaited::Context));
        let blamed: Vec<_> = rig.machine.findings.drain(..).map(|finding| finding.calls[0].0.name).collect();
        assert_eq!(blamed, ["the host"][..changes.into()]);
    }
    rig.copy(DEVICE, PINNED + 8, 64, Some(5));
    assert!(rig.machine.watched_sources.pending.is_empty(), "a loop must not stay watched");
}
