//! Detects the host changing the source of an upload that it has not waited for.
//!
//! At the wait, the source is compared with a snapshot from the call. That catches any write, even a system call's.
//! In Python, where NumPy refills buffers, a watchpoint on the first byte also tells which line wrote it.

use super::{
    Machine,
    copies::Move,
    operands::is_host,
    order::{Clock, Unseen},
    pending::{Access, Handle, Mode},
    ranges::Scattered,
    snapshot::Snapshot,
};
use crate::finding::{CallSite, Finding, Name};
use cuferry_core::{hal::MemoryKind, layout::Footprint};
use std::collections::{BTreeMap, HashMap};

/// Uploads up to this size are searched for pointers to pinned memory.
const LARGEST_TABLE: usize = 4096;
/// A thread has four watchpoints, and downloads need the others.
const MOST_WATCHED: usize = 2;
/// An armed watchpoint can slow its whole thread, so only the first uploads from each of the first places get one.
const WATCHES_PER_PLACE: usize = 4;
const MOST_PLACES: usize = 64;

#[derive(Default)]
pub struct WatchedSources {
    pub pending: BTreeMap<Handle, WatchedSource>,
    watches: HashMap<CallSite, usize>,
}

pub enum WatchedSource {
    Unwritten { address: usize, _watchpoint: Box<dyn Send> },
    WrittenBy(CallSite),
}

impl Machine {
    pub(super) fn watch_source(&mut self, upload: Handle, address: usize, call: &CallSite) {
        let WatchedSources { pending, watches } = &mut self.watched_sources;
        if pending.len() < MOST_WATCHED
            && watches.get(call).map_or(watches.len() < MOST_PLACES, |&count| count < WATCHES_PER_PLACE)
            && let Some(_watchpoint) = self.host.watch(address..address + 1, true)
        {
            *watches.entry(call.clone()).or_default() += 1;
            pending.insert(upload, WatchedSource::Unwritten { address, _watchpoint });
        }
    }

    /// This is no finding yet, since the write may have left the bytes as they were.
    pub(super) fn note_writer(&mut self, written: usize, call: impl Fn() -> CallSite) {
        for source in self.watched_sources.pending.values_mut() {
            if matches!(source, WatchedSource::Unwritten { address, .. } if *address == written) {
                *source = WatchedSource::WrittenBy(call());
            }
        }
    }

    /// What a source holds now, unless work that is queued already may write it.
    pub(super) fn snapshot(&self, source: &Footprint, clock: &Clock) -> Option<Box<Snapshot>> {
        let may_hold = |work| self.order.may_hold(clock, work);
        let is_shared = self.memory.live.get(source.span().start).is_none_or(|live| live.is_shared);
        if may_hold(Unseen::HostFunction) || is_shared && may_hold(Unseen::Kernel) || self.is_being_written(source) {
            return None;
        }
        let blind_launches = (!may_hold(Unseen::BlindKernel)).then_some(self.kernels.blind);
        Some(Box::new(Snapshot::take(source, self.host.bytes(source.span())?, blind_launches, &|jobs| {
            self.host.run_all(jobs)
        })))
    }

    fn is_being_written(&self, bytes: &Footprint) -> bool {
        self.pending.meeting(Mode::Write, bytes, |_| 0).next().is_some()
    }

    /// Compares the sources among `bytes` now, since work that may write them is about to be queued.
    pub(super) fn settle_sources(&mut self, bytes: &Footprint, call: &CallSite) {
        if !self.pending.has_snapshots() {
            return;
        }
        let sources = self.pending.meeting(Mode::Read, bytes, |_| 0).filter(|access| access.snapshot.is_some());
        for handle in sources.map(Access::handle).collect::<Vec<_>>() {
            if let Some((snapshot, access)) = self.pending.take_snapshot(handle) {
                let (work, footprint) = (access.work.clone(), access.footprint.clone());
                self.compare(
                    &Access { serial: 0, work, mode: Mode::Read, footprint, snapshot: Some(snapshot) },
                    Some(call),
                );
            }
        }
    }

    /// Reports the sources among `bytes` that have changed, now that `call` has written those on the host.
    pub(super) fn blame_for_changes(&mut self, bytes: &Footprint, call: &CallSite) {
        let sources = self.pending.meeting(Mode::Read, bytes, |_| 0);
        for (handle, finding) in
            sources.filter_map(|it| Some((it.handle(), self.changed_source(it)?))).collect::<Vec<_>>()
        {
            self.pending.take_snapshot(handle);
            let calls = [(call.clone(), "writes them on the host".into())].into_iter().chain(finding.calls).collect();
            self.report_missing_wait(Finding { calls, ..finding });
        }
    }

    /// Reports a change to the source of `access`, which is noticed during `call`, or else at exit.
    pub(super) fn compare(&mut self, access: &Access, call: Option<&CallSite>) {
        if let Some(mut finding) = self.changed_source(access) {
            if let Some(WatchedSource::WrittenBy(writer)) = self.watched_sources.pending.get(&access.handle()) {
                finding.calls.insert(0, (writer.clone(), "writes there".into()));
            }
            finding.origins.splice(..0, call.map(|call| (call.clone(), "came after the change".into())));
            self.report_missing_wait(finding);
        }
    }

    fn changed_source(&self, access: &Access) -> Option<Finding> {
        let Access { work, footprint, snapshot: Some(snapshot), .. } = access else { return None };
        let change = snapshot.change(footprint, self.host.bytes(footprint.span())?, &|jobs| self.host.run_all(jobs))?;
        // Inside an operation, cuSOLVER goes on working in a buffer of its own that it has begun to upload.
        if work.call.site.python().is_some_and(|it| it.is_pytorch) && self.host.is_in_library(&work.call.site) {
            return None;
        }
        let ((place, origin), queue) = (self.memory.describe(&Scattered::from(change.addresses)), &work.queue);
        let some = if change.is_exact { "" } else { "some of " };
        let message = format!("the host changed {some}{place} while a copy from there was pending");
        let mut finding = Finding::new(Name::SourceChanged, message)
            .at(&work.call, format!("queued the copy of {} bytes on {queue}", footprint.bytes()))
            .origins(origin.into_iter().chain(queue.origin()))
            .note("an asynchronous copy reads pinned memory when its stream gets to it, and not during the call")
            .help(format!(
                "wait for {queue} with cudaStreamSynchronize, or for an event behind the copy, before writing"
            ));
        if snapshot.blind_launches != Some(self.kernels.blind) {
            finding = finding.unsure("a kernel whose arguments are not known could have made the change");
        }
        Some(finding)
    }

    /// A pointer in a small upload lets kernels reach pinned memory without having it as an argument.
    pub(super) fn look_for_pointers(&mut self, one: &Move) {
        let Some(source) = one.source.as_ref().filter(|source| is_host(source.kind)).map(|it| &it.footprint) else {
            return;
        };
        let may_be_table = source.is_flat() && (size_of::<usize>()..=LARGEST_TABLE).contains(&source.bytes());
        if !may_be_table
            || !self.is_c_program
            || self.memory.reached_by_both.is_empty()
            || self.is_being_written(source)
        {
            return;
        }
        let Some(table) = self.host.bytes(source.span()) else { return };
        for address in super::kernels::pointers_in(table).collect::<Vec<_>>() {
            self.share(address);
        }
    }

    /// Notes that kernels may have an address. Returns whether it is in memory that the host can reach as well.
    pub(super) fn share(&mut self, address: usize) -> bool {
        // A launch can hold hundreds of addresses, and this table is far smaller than that of all allocations.
        let live = self.memory.reached_by_both.get(address).and_then(|()| self.memory.live.get_mut(address));
        let Some(live) = live else { return false };
        if !std::mem::replace(&mut live.is_shared, true) && live.allocation.kind == MemoryKind::Pinned {
            self.kernels.shared.insert(live.allocation.address);
            self.kernels.may_reach_snapshots = true;
        }
        true
    }
}
