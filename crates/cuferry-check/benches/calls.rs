//! The checker's own time per call, and the process's memory, after each of ten million calls.
//!
//! The calls go to a runtime that does nothing. Stacks, snapshots, page protection and watchpoints are all real. The
//! copies move through memory, and allocations, streams and events come and go, never with the same handle.

use cuferry_check::{
    FrontEnd, Unjudged,
    journal::{Entry, FILE, FOLDER_VARIABLE},
};
use cuferry_core::{
    calls::{Api, Awaited, CopySide, Extent, Kind, Made, Memcpy, StreamHandle, note},
    hal::{MemoryKind, PointerInfo},
};
use std::{error::Error, fs, time::Instant};

const MILLIONS: usize = 10;
const PIECE: usize = 256;
const BYTES: usize = 4 << 20;
/// No host memory lies up here.
const DEVICE: usize = 1 << 55;

struct Idle;

impl FrontEnd for Idle {
    fn is_linked(&self) -> bool {
        true
    }

    fn context(&self) -> usize {
        1
    }

    fn pointer(&self, address: usize) -> Option<PointerInfo> {
        let kind = if address >= DEVICE { MemoryKind::Device } else { MemoryKind::Pinned };
        Some(PointerInfo::plain(kind, address, BYTES, 0, address))
    }
}

fn copy(target: usize, source: usize, stream: StreamHandle) -> Api<'static> {
    let (target, source) = (CopySide::flat(target), CopySide::flat(source));
    let copy = Memcpy { target, source, extent: Extent::Flat(PIECE), kind: Kind::Default };
    Api::Copy { copy, stream, is_async: true }
}

/// Makes a batch of calls that ends in a wait, and returns their number.
fn round(number: usize, [source, target]: [usize; 2]) -> usize {
    let (up, down, event) = (StreamHandle(16 + 2 * number), StreamHandle(17 + 2 * number), number);
    let mut count = 0;
    let mut call = |api: Api<'_>| {
        count += 1;
        note("call", 0, || api);
    };
    [up, down].into_iter().for_each(|stream| call(Api::CreateStream { stream, blocking: false }));
    for index in number * 100..(number + 1) * 100 {
        let (offset, scratch) = (index * PIECE % BYTES, DEVICE + BYTES + index * PIECE);
        let words = [DEVICE + offset, scratch, PIECE].map(usize::to_ne_bytes);
        let arguments = Some(&words.each_ref().map(|word| &word[..])[..]);
        call(copy(DEVICE + offset, source + offset, up));
        call(Api::Record { event, stream: up });
        call(Api::WaitEvent { stream: down, event });
        call(Api::Allocate { address: scratch, bytes: PIECE, kind: MemoryKind::Device, made: Made::InStream(down) });
        call(Api::Launch { kernel: "scale", grid: [1; 3], block: [64, 1, 1], arguments, stream: down });
        call(copy(target + offset, scratch, down));
        call(Api::Free { address: scratch, stream: Some(down) });
    }
    call(Api::Wait(Awaited::Stream(down)));
    call(Api::DestroyEvent(event));
    [up, down].into_iter().for_each(|stream| call(Api::DestroyStream(stream)));
    count
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join(FILE), "")?;
    // SAFETY: there is no other thread.
    unsafe { std::env::set_var(FOLDER_VARIABLE, folder.path()) };
    cuferry_check::serve(&Idle);

    let pinned = [(); 2].map(|()| vec![1u8; BYTES].leak().as_ptr().expose_provenance());
    for (address, kind) in
        [(DEVICE, MemoryKind::Device), (pinned[0], MemoryKind::Pinned), (pinned[1], MemoryKind::Pinned)]
    {
        let made = if kind == MemoryKind::Device { Made::Allocated } else { Made::Registered };
        note("allocate", 0, || Api::Allocate { address, bytes: BYTES, kind, made });
    }
    let (mut rounds, mut calls) = (0.., 0);
    for million in 1..=MILLIONS {
        let (started, before) = (Instant::now(), calls);
        while calls < million * 1_000_000 {
            calls += rounds.next().map_or(0, |number| round(number, pinned));
        }
        let nanoseconds = started.elapsed().as_nanos() as usize / (calls - before);
        let status = fs::read_to_string("/proc/self/status")?;
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
        println!("{million:2} million  {nanoseconds:5} ns a call  {} resident", resident.trim());
    }
    for line in fs::read_to_string(folder.path().join(FILE))?.lines() {
        if !matches!(
            serde_json::from_str(line)?,
            Entry::Started | Entry::Called | Entry::Unjudged(Unjudged::KernelOnGpu)
        ) {
            return Err(line.into());
        }
    }
    Ok(())
}
