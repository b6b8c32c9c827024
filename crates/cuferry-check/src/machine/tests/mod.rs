//! The machine on an imaginary process. Real processes are tested by tests/mistakes.

mod growth;
mod kernels;
mod operations;
mod ordering;
mod strided;
mod unjudged;

use super::{Answers, Caller, Host, Machine, Mode};
use crate::finding::{CallSite, Name, Site};
use cuferry_core::{
    calls::{Api, CopySide, Extent, Kind, Made, Memcpy, StreamHandle},
    hal::{Code, MemoryKind},
};
use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

const DEVICE: usize = 0x7000_0000_0000;
const PINNED: usize = 0x7100_0000_0000;
const PAGEABLE: usize = 0x7200_0000_0000;

/// Each pinned byte, and whether it faults. A page is one byte, so that guards are exact.
#[derive(Clone)]
struct Pinned(Arc<Mutex<Vec<(u8, bool)>>>);

impl Pinned {
    fn protect(&self, pages: Range<usize>, faults: bool) {
        self.0.lock().unwrap()[pages.start - PINNED..pages.end - PINNED].iter_mut().for_each(|byte| byte.1 = faults);
    }
}

impl Host for Pinned {
    fn page_bytes(&self) -> usize {
        1
    }

    fn bytes(&self, span: Range<usize>) -> Option<&[u8]> {
        let pinned = self.0.lock().unwrap();
        Some(pinned.get(span.start - PINNED..span.end - PINNED)?.iter().map(|byte| byte.0).collect::<Vec<_>>().leak())
    }

    fn run_all(&self, jobs: &mut [&mut (dyn FnMut() + Send)]) {
        jobs.iter_mut().for_each(|job| job());
    }

    fn is_readable(&self, address: usize) -> bool {
        address >= PINNED
    }

    fn catch_faults(&self) -> bool {
        true
    }

    fn forbid(&self, pages: Range<usize>) -> bool {
        self.protect(pages, true);
        true
    }

    fn allow(&self, pages: Range<usize>) {
        self.protect(pages, false);
    }

    fn watch(&mut self, _: Range<usize>, only_writes: bool) -> Option<Box<dyn Send>> {
        only_writes.then(|| Box::new(()) as _)
    }

    fn watched_address(&self, offset: i32) -> Option<usize> {
        Some(PINNED + offset as usize)
    }

    /// Only a library's calls have native frames.
    fn is_in_library(&self, site: &Site) -> bool {
        matches!(site, Site::Python(frames, _) if !frames.is_empty())
    }

    fn sees_everything(&self) -> bool {
        true
    }
}

struct Rig {
    machine: Machine,
    pinned: Pinned,
    /// Where its calls come from.
    site: Site,
}

impl Rig {
    /// Has `bytes` each of device and pinned memory, all written, and streams from 3 to 6, of which 3 and 4 block.
    fn new(bytes: usize) -> Self {
        let pinned = Pinned(Arc::new(Mutex::new(vec![(0, false); bytes.min(4096)])));
        let mut rig = Self { machine: Machine::new(Box::new(pinned.clone())), pinned, site: Site::Unknown };
        rig.allocate(DEVICE, bytes);
        rig.call(Api::Allocate {
            address: PINNED,
            bytes: bytes.min(4096),
            kind: MemoryKind::Pinned,
            made: Made::Allocated,
        });
        rig.copy(DEVICE, PAGEABLE, bytes, None);
        (3..7).for_each(|stream| rig.call(Api::CreateStream { stream: StreamHandle(stream), blocking: stream < 5 }));
        rig
    }

    fn call(&mut self, api: Api<'_>) {
        self.call_with(api, Code(0));
    }

    fn call_with(&mut self, api: Api<'_>, code: Code) {
        let ask = |address| self.machine.pointer(address);
        let call = CallSite { name: "", site: self.site.clone() };
        let caller = Caller { call, answers: Answers::about(&api, ask).0, ..Caller::default() };
        let ticket = self.machine.before(&api, &caller);
        self.machine.after(&api, &caller, &ticket, code);
    }

    fn allocate(&mut self, address: usize, bytes: usize) {
        self.call(Api::Allocate { address, bytes, kind: MemoryKind::Device, made: Made::Allocated });
    }

    /// With no stream, it is a synchronous call.
    fn copy(&mut self, target: usize, source: usize, bytes: usize, stream: Option<usize>) {
        let (target, source) = (CopySide::flat(target), CopySide::flat(source));
        let copy = Memcpy { target, source, extent: Extent::Flat(bytes), kind: Kind::Default };
        self.call(Api::Copy { copy, stream: StreamHandle(stream.unwrap_or(1)), is_async: stream.is_some() });
    }

    fn touch(&mut self, address: usize, mode: Mode) {
        if self.pinned.0.lock().unwrap()[address - PINNED].1 {
            self.machine.fault(address, mode, CallSite::default);
        }
        let byte = &mut self.pinned.0.lock().unwrap()[address - PINNED];
        assert!(!byte.1, "the guard stayed");
        byte.0 += u8::from(mode == Mode::Write);
    }

    fn found(&mut self) -> Vec<Name> {
        self.machine.findings.drain(..).map(|finding| finding.name).collect()
    }
}
