//! Checks kernel launches. Unless a kernel was built with checks, only a launch's arguments can cause a finding,
//! and the kernel is assumed to do whatever would make the rest of the program correct.

use super::{
    Caller, Machine, Ticket,
    memory::Target,
    order::{Queue, Unseen},
    pending::Work,
};
use crate::{
    Unjudged,
    finding::{CallSite, Finding, Level, Name},
    kernel::Report,
};
use cuferry_core::{hal::Code, layout::Footprint};
use smallvec::SmallVec;
use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
};

/// A number outside these is taken for a count or a float, whatever is mapped there.
const LIKELY_ADDRESSES: Range<usize> = 1 << 32..1 << 56;
/// A pointer up to this far before an allocation may be `base - k`, for code whose indices start at `k`.
const INDEX_MARGIN: usize = 256;
const MOST_SUSPECTS: usize = 16;
const MOST_FIELDS: usize = 4;
/// `cudaErrorInvalidConfiguration`: a bad grid or block.
const INVALID_CONFIGURATION: Code = Code(9);

#[derive(Default)]
pub struct Kernels {
    /// Counts all work that may write any device memory.
    pub launched: u64,
    /// Counts the launches whose arguments are not known.
    pub blind: u64,
    /// The pinned allocations that kernels may have pointers into.
    pub shared: BTreeSet<usize>,
    /// Whether a snapshot has been taken, or an allocation shared, since the last launch.
    pub may_reach_snapshots: bool,
    pub has_faulted: bool,
    /// Whether queued work was found to use memory that may be gone, which can fault with no kernel to blame.
    pub may_use_freed: bool,
    /// The latest launch from each call site that the host has not waited for. A fault is blamed on these.
    suspects: VecDeque<Suspect>,
    has_dropped_suspects: bool,
}

struct Suspect {
    work: Work,
    kernel: String,
    arguments: Arguments,
}

/// What a launch's arguments have shown.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arguments {
    #[default]
    Nothing,
    /// Words inside structs that may be such pointers as the next. They are looked into only after a fault.
    InStructs([Option<Field>; MOST_FIELDS]),
    /// A pointer that the device cannot follow. Libraries pass such pointers and leave them unused, so it takes a
    /// fault to make this a finding.
    Host { number: usize, word: usize },
    /// An argument already caused a finding, so a later fault is not reported too.
    Reported,
}

/// A word at an offset in the argument with this number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Field {
    number: usize,
    offset: usize,
    word: usize,
}

impl Suspect {
    fn host_pointer_in_struct(&self, is_pageable: impl Fn(usize) -> bool) -> Option<Finding> {
        let Arguments::InStructs(fields) = self.arguments else { return None };
        let Field { number, offset, word } = fields.into_iter().flatten().find(|it| is_pageable(it.word))?;
        let finding = self.unreachable(number, &format!("the pointer at byte {offset} of argument {number}"), word);
        Some(finding.note("if the kernel does not follow that pointer, its fault has another cause"))
    }

    fn host_pointer(&self) -> Option<Finding> {
        let Arguments::Host { number, word } = self.arguments else { return None };
        Some(self.unreachable(number, &format!("argument {number}"), word))
    }

    fn unreachable(&self, number: usize, subject: &str, word: usize) -> Finding {
        let Self { work, kernel, .. } = self;
        let message =
            format!("{subject} of `{kernel}`, {word:#x}, is pageable host memory, which this device cannot reach");
        let help = "pass memory from cudaMalloc, with the data copied into it, or from cudaMallocHost";
        let finding = Finding::new(Name::HostPointerInKernel, message).argument(number);
        finding.at(&work.call, format!("launches it on {}", work.queue)).help(help)
    }
}

/// The arguments of [`Api::Launch`](cuferry_core::calls::Api::Launch).
pub struct Launch<'a> {
    pub kernel: &'a str,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub arguments: Option<&'a [&'a [u8]]>,
    pub queue: Queue,
}

/// The words among some bytes that look like addresses.
pub fn pointers_in(bytes: &[u8]) -> impl Iterator<Item = usize> {
    bytes.as_chunks().0.iter().map(|&word| usize::from_ne_bytes(word)).filter(|word| LIKELY_ADDRESSES.contains(word))
}

/// The pointer-sized arguments, numbered from 1. Structs are skipped: they may hold stale pointers that go unused.
pub fn words<'a>(arguments: Option<&'a [&'a [u8]]>) -> impl Iterator<Item = (usize, usize)> + 'a {
    let numbered = (1..).zip(arguments.unwrap_or_default());
    numbered.filter_map(|(number, &bytes)| Some((number, usize::from_ne_bytes(bytes.try_into().ok()?))))
}

pub fn is_likely_address(word: usize) -> bool {
    LIKELY_ADDRESSES.contains(&word)
}

impl Machine {
    pub(super) fn before_launch(&mut self, launch: &Launch<'_>, caller: &Caller, ticket: &mut Ticket) {
        if let Some(finding) = empty_grid(launch, &caller.call) {
            self.findings.push(finding);
            ticket.arguments = Arguments::Reported;
        }
        for (number, word) in words(launch.arguments).filter(|_| !caller.are_kernels_observed) {
            if ticket.arguments != Arguments::Reported && !self.kernels.has_faulted {
                ticket.arguments = ticket.arguments.max(self.check_argument(launch, number, word, caller));
            }
        }
        // PyTorch's structs are large, and only partly filled in.
        let is_opaque = !caller.are_kernels_observed && !self.operations.has_begun;
        if is_opaque && !caller.kernels_reach_pageable {
            ticket.arguments = ticket.arguments.max(self.unknown_fields(launch));
        }
        if self.memory.reached_by_both.is_empty() {
            return;
        }
        let mut reaches_host = false;
        for address in launch.arguments.unwrap_or_default().iter().flat_map(|bytes| pointers_in(bytes)) {
            reaches_host |= self.share(address);
        }
        // The kernel can set a flag in host-visible memory, which tells the host that earlier work has finished.
        if reaches_host && !caller.are_kernels_observed {
            self.finish(&self.order.ahead_of(&launch.queue), &caller.call);
        }
        if std::mem::take(&mut self.kernels.may_reach_snapshots) && self.pending.has_snapshots() {
            let shared = self.kernels.shared.iter().filter_map(|&address| self.memory.allocation(address));
            for range in shared.map(|allocation| allocation.range()).collect::<Vec<_>>() {
                self.settle_sources(&Footprint::flat(range), &caller.call);
            }
        }
    }

    fn unknown_fields(&self, launch: &Launch<'_>) -> Arguments {
        let structs = (1..).zip(launch.arguments.unwrap_or_default()).filter(|(_, it)| it.len() > size_of::<usize>());
        let fields = structs.flat_map(|(number, bytes)| {
            let words = (0..).step_by(size_of::<usize>()).zip(bytes.as_chunks().0);
            words.map(move |(offset, &word)| Field { number, offset, word: usize::from_ne_bytes(word) })
        });
        let mut unknown = fields.filter(|it| is_likely_address(it.word) && self.memory.live.get(it.word).is_none());
        match [(); MOST_FIELDS].map(|()| unknown.next()) {
            [None, ..] => Arguments::Nothing,
            fields => Arguments::InStructs(fields),
        }
    }

    fn check_argument(&mut self, launch: &Launch<'_>, number: usize, word: usize, caller: &Caller) -> Arguments {
        let may_be_pointer = is_likely_address(word) || self.memory.variables.get(word).is_some();
        if !may_be_pointer || self.memory.live.get(word).is_some() {
            return Arguments::Nothing;
        }
        let subject = || format!("argument {number} of `{}`", launch.kernel);
        let finding = |name, message| {
            Finding::new(name, message).argument(number).at(&caller.call, format!("launches it on {}", launch.queue))
        };
        let finding = match self.memory.locate(word, &caller.answers, |_| self.host.is_readable(word)) {
            Target::Freed(freed) if !self.may_mean_neighbour(launch, word, freed.allocation.address) => {
                freed.explain(finding(Name::UseAfterFree, format!("{}, {word:#x}, has been freed", subject())))
            }
            Target::Variable(variable) => {
                variable.explain(finding(Name::VariableAddress, variable.message(&subject())))
            }
            Target::Pageable if !caller.kernels_reach_pageable && self.host.is_readable(word) => {
                return Arguments::Host { number, word };
            }
            _ => return Arguments::Nothing,
        };
        let is_librarys = self.host.is_in_library(&caller.call.site);
        self.findings.push(if is_librarys {
            finding.unsure("a library's kernel may leave an argument unused")
        } else {
            finding
        });
        Arguments::Reported
    }

    /// Whether a pointer into the allocation at `base` may be the end of a live neighbour, or lie just before one.
    fn may_mean_neighbour(&self, launch: &Launch<'_>, word: usize, base: usize) -> bool {
        self.is_just_before_another(word, base) || self.is_end_of_range(launch.arguments, word)
    }

    pub(super) fn is_just_before_another(&self, word: usize, base: usize) -> bool {
        word != base && self.memory.live.meeting(word..word + INDEX_MARGIN).next().is_some()
    }

    /// Whether a pointer is the end of an allocation that another argument points into.
    pub(super) fn is_end_of_range(&self, arguments: Option<&[&[u8]]>, word: usize) -> bool {
        let before = self.memory.allocation(word - 1).map(|it| it.range()).filter(|range| range.end == word);
        before.is_some_and(|range| words(arguments).any(|(_, other)| range.contains(&other)))
    }

    pub(super) fn after_launch(&mut self, launch: Launch<'_>, call: &CallSite, arguments: Arguments, code: Code) {
        if [Code::INVALID_VALUE, INVALID_CONFIGURATION, Code::LAUNCH_OUT_OF_RESOURCES].contains(&code)
            && arguments != Arguments::Reported
        {
            let threads = launch.block.iter().fold(1, |threads: u64, &len| threads.saturating_mul(len.into()));
            let message = format!("the launch of `{}` is refused with CUDA error {}", launch.kernel, code.0);
            let help =
                "check the block, the grid and the shared memory against cudaFuncGetAttributes and the device's limits";
            let finding = Finding::new(Name::RefusedCall, message).at(call, configuration(&launch));
            self.findings.push(finding.note(format!("each block has {threads} threads")).help(help));
        }
        // A launch returns its own kernel's fault only under `CUDA_LAUNCH_BLOCKING`.
        if code.0 == 0 || code.is_sticky() && self.launches_block {
            self.queue_kernel(launch, call, arguments);
        }
    }

    /// Takes note of a checked launch that was accepted. It has no report if its kernel is still waiting.
    pub fn after_checked_launch(&mut self, launch: Launch<'_>, call: &CallSite, report: Option<Report>) {
        let Some(report) = report else {
            self.note_unjudged(Unjudged::KernelWaited);
            // It may signal the host, or later work, that earlier work has finished.
            self.finish(&self.order.ahead_of(&launch.queue), call);
            let arguments = launch.arguments;
            self.queue_kernel(launch, call, Arguments::Nothing);
            // It may be waiting for a copy to one of its arguments.
            return words(arguments).for_each(|(_, word)| self.kernel_pointers.forget(word..word.saturating_add(1)));
        };
        let is_explained = report.findings.iter().any(|finding| finding.level == Level::Error);
        let work = self.queue_seen_kernel(report, launch.queue, call);
        self.order.mark(work.point, Unseen::Kernel);
        self.may_fault(work, launch.kernel, if is_explained { Arguments::Reported } else { Arguments::Nothing });
    }

    /// Takes note of a launch that was accepted.
    pub fn queue_kernel(&mut self, launch: Launch<'_>, call: &CallSite, arguments: Arguments) {
        let mut clock = self.order.ahead_of(&launch.queue);
        let is_judged = !self.order.may_hold(&clock, Unseen::Opaque);
        let pointers = words(launch.arguments).map(|(_, word)| word).filter(|&it| is_judged && is_likely_address(it));
        let used: SmallVec<[usize; 8]> = pointers.filter(|&it| !self.is_end_of_range(launch.arguments, it)).collect();
        used.iter().for_each(|&address| self.check_ready(address, &launch.queue, call, &mut clock));
        let work = self.push(launch.queue.clone(), call, &mut clock);
        self.operations.note_queued(&work, &clock, None);
        if is_judged {
            self.keep_kernel_pointers(&launch, &work);
        }
        used.iter().for_each(|&address| self.note_use(address, &work));
        self.order.mark(work.point, Unseen::Kernel);
        if launch.arguments.is_none() {
            self.order.mark(work.point, Unseen::BlindKernel);
            self.kernels.blind += 1;
        }
        self.suspect(work, launch.kernel, arguments);
    }

    /// Takes note of work that may write anything, and may fault.
    pub(super) fn suspect(&mut self, work: Work, kernel: &str, arguments: Arguments) {
        self.kernels.launched += 1;
        self.may_fault(work, kernel, arguments);
    }

    fn may_fault(&mut self, work: Work, kernel: &str, arguments: Arguments) {
        let Kernels { suspects, has_dropped_suspects, .. } = &mut self.kernels;
        let is_same =
            |it: &Suspect| it.work.queue.id == work.queue.id && it.kernel == kernel && it.work.call == work.call;
        let arguments = suspects.iter().filter(|it| is_same(it)).map(|it| it.arguments).fold(arguments, Ord::max);
        suspects.retain(|earlier| !self.launches_block && !is_same(earlier));
        if suspects.len() == MOST_SUSPECTS {
            let least = (0..MOST_SUSPECTS)
                .min_by_key(|&index| matches!(suspects[index].arguments, Arguments::Host { .. } | Arguments::Reported));
            suspects.remove(least.unwrap_or(0));
            *has_dropped_suspects = true;
        }
        suspects.push_back(Suspect { work, kernel: kernel.into(), arguments });
    }

    /// Forgets the launches that a successful wait has shown did not fault.
    pub(super) fn acquit(&mut self) {
        let Kernels { suspects, has_dropped_suspects, .. } = &mut self.kernels;
        suspects.retain(|suspect| !self.order.is_done(suspect.work.point));
        *has_dropped_suspects &= !suspects.is_empty();
        self.kernels.may_use_freed &= !self.order.is_idle();
    }

    /// Reports the host pointers of launches whose end the program never saw.
    pub(super) fn settle_launches(&mut self) {
        let open = self.kernels.suspects.drain(..).filter(|_| !self.kernels.has_faulted);
        let programs =
            open.filter(|it| it.arguments != Arguments::Nothing && !self.host.is_in_library(&it.work.call.site));
        let why = "the program ended without waiting for the kernel, which faults if it follows that pointer";
        self.findings.extend(programs.filter_map(|suspect| Some(suspect.host_pointer()?.unsure(why))));
    }

    /// Explains the first sticky error, which `call` returned.
    pub fn lose_device(&mut self, code: Code, call: &CallSite) {
        let Kernels { suspects, has_faulted, has_dropped_suspects, may_use_freed, .. } = &mut self.kernels;
        if std::mem::replace(has_faulted, true)
            || *may_use_freed
            || suspects.iter().any(|it| it.arguments == Arguments::Reported)
        {
            return;
        }
        let programs = || suspects.iter().filter(|suspect| !self.host.is_in_library(&suspect.work.call.site));
        let is_pageable = |word| code == Code::ILLEGAL_ADDRESS && self.host.is_readable(word);
        let in_struct = || programs().find_map(|it| it.host_pointer_in_struct(is_pageable));
        if let Some(finding) = programs().find_map(Suspect::host_pointer).or_else(in_struct) {
            return self.findings.push(finding.origins([(call.clone(), format!("reports that {code}"))]));
        }
        let mut finding = Finding::new(Name::KernelFault, code.to_string());
        for Suspect { work, kernel, .. } in suspects.iter().rev() {
            finding = finding.at(&work.call, format!("launched `{kernel}` on {}", work.queue));
        }
        let mut help =
            "if no line above says where in the kernel, `cuferry check app.cu` or compute-sanitizer finds that"
                .to_owned();
        match suspects.make_contiguous() {
            [] => finding = finding.at(call, "reports it, and no launch was seen since the last wait"),
            [only] => finding.message = format!("{code}, in `{}`", only.kernel),
            _ => {
                let more = if *has_dropped_suspects { ", or an earlier one" } else { "" };
                finding = finding.note(format!("it was one of these launches, which nothing had waited for{more}"));
                help = format!("run again with CUDA_LAUNCH_BLOCKING=1 to single it out; {help}");
            }
        }
        let reporter = (!suspects.is_empty()).then(|| (call.clone(), "was the first to report it".into()));
        self.findings.push(finding.origins(reporter).note("every later call fails in the same way").help(help));
    }
}

fn configuration(Launch { grid: [gx, gy, gz], block: [bx, by, bz], .. }: &Launch<'_>) -> String {
    format!("asks for {gx} x {gy} x {gz} blocks of {bx} x {by} x {bz} threads")
}

fn empty_grid(launch: &Launch<'_>, call: &CallSite) -> Option<Finding> {
    let (what, _) = [("grid", launch.grid), ("block", launch.block)].into_iter().find(|(_, size)| size.contains(&0))?;
    let message = format!("`{}` is launched with an empty {what}, so it does not run", launch.kernel);
    let help = "round up, as in (n + threads - 1) / threads, and skip the launch when n is 0";
    Some(Finding::new(Name::EmptyGrid, message).at(call, configuration(launch)).help(help))
}
