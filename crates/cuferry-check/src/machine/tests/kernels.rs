//! What launches prove, and what they excuse.

use super::{DEVICE, PAGEABLE, PINNED, Rig};
use crate::{
    finding::{CallSite, Level, Name},
    machine::{Capture, Mode},
};
use cuferry_core::{
    calls::{Api, Awaited, StreamHandle},
    hal::Code,
};

const BYTES: usize = 4096;
const NEXT: usize = DEVICE + BYTES;

impl Rig {
    pub(super) fn launch(&mut self, kernel: &str, words: &[usize], stream: usize) {
        let words: Vec<_> = words.iter().map(|word| word.to_ne_bytes()).collect();
        let arguments: Vec<&[u8]> = words.iter().map(|word| &word[..]).collect();
        self.call(Api::Launch {
            kernel,
            grid: [1; 3],
            block: [1; 3],
            arguments: Some(&arguments),
            stream: StreamHandle(stream),
        });
    }

    fn change_source(&mut self) -> Vec<Name> {
        self.touch(PINNED, Mode::Write);
        self.call(Api::Wait(Awaited::Context));
        self.found()
    }
}

#[test]
fn only_sure_arguments_draw_a_finding() {
    let mut rig = Rig::new(BYTES);
    rig.allocate(NEXT, BYTES);
    rig.call(Api::Free { address: NEXT, stream: None });
    rig.call(Api::Variable { name: "table", host: 0x40_4000, bytes: 64 });
    for (words, expected) in [
        (&[NEXT][..], &[Name::UseAfterFree][..]),
        (&[DEVICE, NEXT + 8], &[Name::UseAfterFree]),
        (&[0x40_4008], &[Name::VariableAddress]),
        // The end of a range, a count, a double, null, and an address that is nobody's.
        (&[DEVICE, NEXT], &[]),
        (&[PINNED, 1 << 24, 1f64.to_bits() as usize, 0, DEVICE - (1 << 30)], &[]),
    ] {
        rig.launch("fill", words, 5);
        assert_eq!(rig.found(), expected, "{words:x?}");
    }
}

#[test]
fn an_empty_grid_is_one_finding() {
    let mut rig = Rig::new(BYTES);
    let launch =
        Api::Launch { kernel: "fill", grid: [4, 0, 1], block: [32, 1, 1], arguments: None, stream: StreamHandle(1) };
    rig.call_with(launch, Code::INVALID_VALUE);
    assert_eq!(rig.machine.findings[0].calls[0].1, "asks for 4 x 0 x 1 blocks of 32 x 1 x 1 threads");
    assert_eq!(rig.found(), [Name::EmptyGrid]);
}

#[test]
fn a_fault_names_the_launches_that_nothing_waited_for() {
    let mut rig = Rig::new(BYTES);
    rig.launch("innocent", &[DEVICE], 5);
    rig.launch("guilty", &[0], 6);
    rig.call(Api::Wait(Awaited::Stream(StreamHandle(5))));
    (0..2).for_each(|_| rig.call_with(Api::Wait(Awaited::Context), Code::ILLEGAL_ADDRESS));
    assert_eq!(rig.machine.findings[0].message, "a kernel used an illegal address (CUDA error 700), in `guilty`");
    rig.machine.exit();
    assert_eq!(rig.found(), [Name::KernelFault]);
}

#[test]
fn a_host_pointer_is_an_error_only_if_the_kernel_faults() {
    let name = Name::HostPointerInKernel;
    for (wait, expected) in [
        (Some(Code::ILLEGAL_ADDRESS), &[(name, Level::Error)][..]),
        (Some(Code(0)), &[]),
        (None, &[(name, Level::Warning)]),
    ] {
        let mut rig = Rig::new(BYTES);
        rig.launch("scale", &[DEVICE, PAGEABLE], 5);
        (0..100).for_each(|index| rig.launch(&format!("kernel_{index}"), &[DEVICE], 5));
        wait.into_iter().for_each(|code| rig.call_with(Api::Wait(Awaited::Context), code));
        rig.machine.exit();
        let found = rig.machine.findings.iter().filter(|it| it.name != Name::Leak).map(|it| (it.name, it.level));
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_free_may_not_overtake_a_kernel() {
    let mut rig = Rig::new(BYTES);
    rig.launch("fill", &[DEVICE + 8], 5);
    rig.call(Api::Free { address: DEVICE, stream: Some(StreamHandle(6)) });
    assert_eq!(rig.found(), [Name::FreeOvertakesUse]);
}

#[test]
fn a_kernel_may_have_written_whatever_existed() {
    let mut rig = Rig::new(BYTES);
    rig.allocate(NEXT, BYTES);
    rig.launch("by_a_table", &[], 1);
    rig.allocate(NEXT + BYTES, BYTES);
    rig.copy(PAGEABLE, NEXT, BYTES, None);
    assert_eq!(rig.found(), []);
    rig.copy(PAGEABLE, NEXT + BYTES, BYTES, None);
    assert_eq!(rig.found(), [Name::NeverWritten]);
}

#[test]
fn a_source_may_change_only_if_a_kernel_can_reach_it() {
    for (argument, expected) in [(DEVICE, &[Name::SourceChanged][..]), (PINNED, &[])] {
        for is_kernel_first in [true, false] {
            let mut rig = Rig::new(BYTES);
            is_kernel_first.then(|| rig.launch("fill", &[argument], 5));
            rig.copy(DEVICE, PINNED, 64, Some(5));
            (!is_kernel_first).then(|| rig.launch("fill", &[argument], 5));
            assert_eq!(rig.change_source(), expected);
        }
    }
}

#[test]
fn a_later_kernel_may_change_a_source_whatever_was_launched_in_between() {
    for is_shared_first in [true, false] {
        let mut rig = Rig::new(BYTES);
        rig.launch("fill", &[if is_shared_first { PINNED } else { DEVICE }], 5);
        rig.call(Api::Wait(Awaited::Context));
        rig.copy(DEVICE, PINNED, 64, Some(5));
        rig.launch("scale", &[DEVICE], 5);
        (!is_shared_first).then(|| rig.launch("fill", &[PINNED], 5));
        assert_eq!(rig.change_source(), []);
    }
}

#[test]
fn a_kernel_with_unknown_arguments_leaves_a_doubt() {
    let mut rig = Rig::new(BYTES);
    rig.copy(DEVICE, PINNED, 64, Some(5));
    rig.call(Api::Launch { kernel: "gemm", grid: [1; 3], block: [1; 3], arguments: None, stream: StreamHandle(5) });
    rig.touch(PINNED, Mode::Write);
    rig.call(Api::Wait(Awaited::Context));
    assert_eq!(rig.machine.findings.iter().map(|finding| finding.level).collect::<Vec<_>>(), [Level::Warning]);
}

#[test]
fn opaque_work_may_wait_for_what_is_queued_later() {
    let mut rig = Rig::new(BYTES);
    rig.call(Api::Opaque(StreamHandle(5)));
    rig.copy(PINNED, DEVICE, 64, Some(5));
    rig.copy(DEVICE, PAGEABLE, 64, Some(6));
    rig.call(Api::Opaque(StreamHandle(6)));
    rig.call(Api::Wait(Awaited::Stream(StreamHandle(5))));
    rig.touch(PINNED, Mode::Read);
    assert_eq!(rig.found(), []);
}

#[test]
fn a_copy_over_a_kernels_pointer_is_suspect_unless_that_is_an_end_or_a_base() {
    for (launches, expected) in [
        (&[(&[DEVICE + 64][..], 5)][..], &[Name::StreamRace][..]),
        (&[(&[DEVICE + 64], 6)], &[]),
        (&[(&[DEVICE, DEVICE + 64], 5)], &[]),
        (&[(&[DEVICE + 64], 5), (&[DEVICE + 64], 6)], &[]),
    ] {
        let mut rig = Rig::new(BYTES);
        launches.iter().for_each(|&(words, stream)| rig.launch("sum", words, stream));
        rig.copy(DEVICE + 64, PINNED, 64, Some(6));
        assert_eq!(rig.found(), expected, "{launches:x?}");
    }
}

#[test]
fn a_captured_pointer_is_stale_unless_the_graph_may_have_changed() {
    let (stream, call) = (StreamHandle(5), CallSite::default());
    for (before, after, expected) in [
        (Capture::ForgetGraph(9), Capture::ForgetGraphs, &[Name::UseAfterFree][..]),
        (Capture::ForgetGraphs, Capture::ForgetGraph(9), &[]),
        (Capture::ForgetGraph(9), Capture::ForgetExecutable(2), &[]),
    ] {
        let mut rig = Rig::new(BYTES);
        rig.machine.note_capture(Capture::Begin(stream), &call);
        rig.machine.capture_launch(stream, "fill", Some(&[&DEVICE.to_ne_bytes()]), &call);
        rig.call(Api::Free { address: DEVICE, stream: None });
        let (end, made) = (Capture::End { stream, graph: Some(1) }, Capture::Instantiate { executable: 2, graph: 1 });
        for capture in [end, before, made, after, Capture::Launch { executable: 2 }] {
            rig.machine.note_capture(capture, &call);
        }
        assert_eq!(rig.found(), expected);
    }
}

#[test]
fn the_base_of_a_double_buffer_does_not_name_its_first_slot() {
    for (second_slot, expected) in [(DEVICE, &[][..]), (DEVICE + 64, &[Name::StreamRace])] {
        let mut rig = Rig::new(BYTES);
        rig.copy(DEVICE + 64, PINNED, 64, Some(5));
        rig.launch("sum", &[second_slot], 5);
        rig.launch("sum", &[DEVICE], 5);
        rig.copy(DEVICE, PINNED, 64, Some(6));
        assert_eq!(rig.found(), expected);
    }
}

#[test]
fn a_captured_pointer_is_an_error_only_if_it_is_sure() {
    let call = CallSite::default();
    let free: fn(&mut Rig) = |rig| rig.call(Api::Free { address: DEVICE, stream: None });
    let reset: fn(&mut Rig) = |rig| rig.call(Api::Reset(0));
    for (stream, word, is_pytorch, end, expected) in [
        (5, DEVICE, false, free, &[Level::Error][..]),
        (5, DEVICE, true, free, &[Level::Warning]),
        // `base - 1` of a neighbour, a stream that is another in each thread, and handles that have a new meaning.
        (5, NEXT - 4, false, free, &[]),
        (2, DEVICE, false, free, &[]),
        (5, DEVICE, false, reset, &[]),
    ] {
        let (mut rig, stream) = (Rig::new(BYTES), StreamHandle(stream));
        rig.allocate(NEXT, BYTES);
        rig.machine.operations.has_begun = is_pytorch;
        rig.machine.note_capture(Capture::Begin(stream), &call);
        rig.machine.capture_launch(stream, "fill", Some(&[&word.to_ne_bytes()]), &call);
        rig.machine.note_capture(Capture::End { stream, graph: Some(1) }, &call);
        end(&mut rig);
        rig.machine.note_capture(Capture::Instantiate { executable: 2, graph: 1 }, &call);
        rig.machine.note_capture(Capture::Launch { executable: 2 }, &call);
        assert_eq!(rig.machine.findings.iter().map(|it| it.level).collect::<Vec<_>>(), expected);
    }
}
