//! Detects the host touching the target of a download that it has not waited for.
//!
//! The target's pages are guarded (made to fault) until the wait. A system call on a guarded page would fail instead of
//! faulting, so a page is guarded only if all of it is being downloaded or is unused padding. Where the target's first
//! few words or its last have no guard, they get hardware watchpoints.

use super::{
    Machine,
    pending::{Access, Handle, Mode, Work},
    ranges::Scattered,
};
use crate::finding::{CallSite, Finding, Name};
use cuferry_core::{calls::Made, hal::MemoryKind, layout::Footprint};
use smallvec::SmallVec;
use std::{iter::successors, ops::Range};

/// Each guard splits a memory mapping, and Linux limits the number of mappings in a process.
const MOST_GUARDS: usize = 1 << 12;
/// A page with more downloads than this is left alone.
const MOST_PARTS: usize = 64;

/// The name of a [`CallSite`] that stands for an access by a host function.
pub const HOST_FUNCTION: &str = "a host function";

/// Pages that fault.
#[derive(Clone)]
pub struct Guard {
    /// The downloads that cover the pages. The guard is lifted when any of them finishes.
    parts: SmallVec<[Handle; 1]>,
    /// How many calls in progress were given these pages. The pages stay accessible until those return.
    callers: usize,
}

impl Machine {
    /// Whether any host access to a download's target is a mistake from now on. Not if a host function queued ahead of
    /// the download may still be using the buffer for an earlier copy.
    pub(super) fn is_off_limits(&self, target: &Footprint, work: &Work) -> bool {
        !work.follows_host_function || self.memory.live.get(target.span().start).is_some_and(|live| !live.was_copied)
    }

    pub(super) fn guard(&mut self, download: Handle, target: &Footprint) {
        let page = self.host.page_bytes();
        for run in target.runs().take(MOST_GUARDS) {
            let whole = run.start.next_multiple_of(page)..run.end / page * page;
            self.add_guard(whole, [download].into());
        }
        let span = target.span();
        let (first, last) = (span.start / page * page, (span.end - 1) / page * page);
        for start in [first].into_iter().chain((last > first).then_some(last)) {
            if !self.is_guarded(start, download)
                && let Some(parts) = self.downloads_covering(start..start + page)
            {
                self.add_guard(start..start + page, parts);
            }
        }
    }

    /// Guards the last page of a download to a whole tensor, which PyTorch's allocator has padded to a power of two.
    pub(super) fn guard_with_padding(&mut self, tensor: Range<usize>) {
        let page = self.host.page_bytes();
        let is_padded = self.memory.allocation(tensor.start).is_some_and(|it| {
            let is_block = it.address == tensor.start && Some(it.bytes) == tensor.len().checked_next_power_of_two();
            is_block && it.kind == MemoryKind::Pinned && it.made != Made::Registered && it.address.is_multiple_of(page)
        });
        let fills_it = |it: &&Access| it.footprint.span() == tensor && !it.work.follows_host_function;
        let download = self.pending.flat_meeting(Mode::Write, tensor.clone()).find(fills_it).map(Access::handle);
        let last = (tensor.end - 1) / page * page;
        if let Some(download) = download.filter(|&it| is_padded && !self.is_guarded(last, it)) {
            self.add_guard(last..last + page, [download].into());
        }
    }

    fn is_guarded(&self, address: usize, download: Handle) -> bool {
        self.guards.get(address).is_some_and(|guard| guard.parts.contains(&download))
    }

    pub(super) fn watch_edges(&mut self, download: Handle, target: &Footprint) {
        // No watchpoints on strided targets: vector code that reads only the gaps may load the rows too.
        let Some(span) = target.is_flat().then(|| target.span()) else { return };
        let word_at = |at: usize| {
            let fitting = [8, 4, 2, 1].into_iter().find(|&bytes| at.is_multiple_of(bytes) && at + bytes <= span.end);
            fitting.map(|bytes| at..at + bytes)
        };
        let first: SmallVec<[_; 3]> = successors(word_at(span.start), |word| word_at(word.end)).take(3).collect();
        let rest = first.last().map_or(span.end, |word| word.end);
        let last = (rest.max(span.end.saturating_sub(8))..span.end).filter_map(word_at).find(|it| it.end == span.end);
        let words: SmallVec<[_; 4]> =
            first.into_iter().chain(last).filter(|it| !self.is_guarded(it.start, download)).collect();
        let watchpoints: Vec<_> = words.into_iter().map_while(|word| self.host.watch(word, false)).collect();
        if !watchpoints.is_empty() {
            self.watchpoints.insert(download, watchpoints);
        }
    }

    fn downloads_covering(&self, page: Range<usize>) -> Option<SmallVec<[Handle; 1]>> {
        let allocation = self.memory.allocation(page.start)?;
        // Under the checker, pinned memory is allocated in whole pages.
        let is_padded = allocation.made != Made::Registered && allocation.address.is_multiple_of(page.len());
        let used = Footprint::flat(page.start..if is_padded { page.end.min(allocation.range().end) } else { page.end });
        let flat = self.pending.flat_meeting(Mode::Write, used.span()).filter(|it| !it.work.follows_host_function);
        let mut parts: SmallVec<[&Access; 2]> = flat.take(MOST_PARTS).collect();
        parts.sort_by_key(|access| access.footprint.span().start);
        let mut spans = parts.iter().map(|access| access.footprint.span());
        let covered = spans.try_fold(page.start, |end, span| (span.start <= end).then_some(end.max(span.end)))?;
        (covered >= used.span().end).then(|| parts.into_iter().map(Access::handle).collect())
    }

    fn add_guard(&mut self, pages: Range<usize>, parts: SmallVec<[Handle; 1]>) {
        if !pages.is_empty() && self.guards.len() < MOST_GUARDS {
            self.guards.carve(pages.clone());
            if self.host.forbid(pages.clone()) {
                self.guards.insert(pages, Guard { parts, callers: 0 });
            } else {
                self.host.allow(pages);
            }
        }
    }

    fn guards_meeting(&self, span: Range<usize>) -> SmallVec<[Range<usize>; 2]> {
        self.guards.meeting(span).map(|(pages, _)| pages).collect()
    }

    /// Lifts the guards among `span` that are `wanted`.
    pub(super) fn lift(&mut self, span: Range<usize>, wanted: impl Fn(&[Handle]) -> bool) {
        for pages in self.guards_meeting(span) {
            if self.guards.get(pages.start).is_some_and(|guard| wanted(&guard.parts)) {
                self.guards.remove(pages.start);
                self.host.allow(pages);
                self.lifts += 1;
            }
        }
    }

    /// Unprotects guarded pages during a call that was given them, since the CPU may do that call's copying.
    pub(super) fn open_pages(&mut self, span: Range<usize>, opened: &mut Vec<Range<usize>>) {
        for pages in self.guards_meeting(span) {
            opened.push(pages.clone());
            if let Some(guard) = self.guards.get_mut(pages.start) {
                guard.callers += 1;
                self.host.allow(pages);
            }
        }
    }

    pub(super) fn close_pages(&mut self, span: Range<usize>) {
        for pages in self.guards_meeting(span) {
            if let Some(guard) = self.guards.get_mut(pages.start).filter(|guard| guard.callers > 0) {
                guard.callers -= 1;
                if guard.callers == 0 {
                    self.host.forbid(pages);
                }
            }
        }
    }

    /// Reports an access that hit a guard, and lets the program go on.
    pub(super) fn hit_guard(&mut self, address: usize, mode: Mode, call: &CallSite) {
        self.touch(address, mode.verb(), call);
        self.lift(address..address + 1, |_| true);
    }

    pub fn hit_watchpoint(&mut self, watchpoint: i32, may_overread: bool, call: impl Fn() -> CallSite) {
        if let Some(address) = self.host.watched_address(watchpoint) {
            self.note_writer(address, &call);
            if !may_overread {
                self.touch(address, "uses", &call());
            }
        }
    }

    /// Reports the download that the host has touched, and stops watching it.
    pub(super) fn touch(&mut self, address: usize, verb: &str, call: &CallSite) {
        let byte = Footprint::flat(address..address + 1);
        let Some(download) = self.pending.meeting(Mode::Write, &byte, |_| 0).max_by_key(|access| access.serial) else {
            return;
        };
        let ((place, origin), queue) = (self.memory.describe(&Scattered::from(byte.span())), &download.work.queue);
        let since = self.last_stream_wait.as_ref().filter(|(tick, ..)| *tick >= download.work.point.tick);
        let waited_elsewhere = since.filter(|(_, other, _)| other.id != queue.id);
        let message = format!("the host {verb} {place} while a copy to there is pending on {queue}");
        let finding = Finding::new(Name::DownloadInFlight, message)
            .at(call, format!("{verb} it"))
            .at(&download.work.call, format!("queued the copy of {} bytes on {queue}", download.footprint.bytes()))
            .origins(waited_elsewhere.map(|(_, other, wait)| (wait.clone(), format!("waited only for {other}"))))
            .origins(origin.into_iter().chain(queue.origin()))
            .help(format!("first wait for {queue} with cudaStreamSynchronize, or for an event behind the copy"));
        let (handle, span) = (download.handle(), download.footprint.span());
        // The access may be by the host function queued ahead of the download, which is legal.
        // The driver runs a graph's host functions unseen, so any access may be one of theirs.
        let may_be_host_function = call.name == HOST_FUNCTION || self.graphs.has_run_host_nodes;
        if !(may_be_host_function && download.work.follows_host_function) {
            self.report_missing_wait(finding);
        }
        self.lift(span, |parts| parts.contains(&handle));
        self.watchpoints.remove(&handle);
    }
}
