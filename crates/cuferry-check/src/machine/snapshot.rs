//! A copy or hash of an upload's source, taken at the call, that later shows which bytes the host changed.

use cuferry_core::{LINE, layout::Footprint, prefetch};
use std::ops::Range;
use twox_hash::XxHash3_64;

/// Larger sources are hashed, which reads them once and takes little memory.
const LARGEST_COPIED: usize = 1 << 20;
const BLOCK: usize = 4096;
/// The processor does not fetch ahead across pages by itself, and that more than halves its rate.
const LOOK_AHEAD: usize = 2 * BLOCK;
/// One core reads far slower than PCIe copies, so a long source is split among threads.
const SMALLEST_SHARE: usize = 2 << 20;
const MOST_SHARES: usize = 6;

/// Runs each job once.
type Runner<'a> = &'a dyn Fn(&mut [&mut (dyn FnMut() + Send)]);

pub struct Snapshot {
    contents: Contents,
    /// The count of kernels with unknown arguments when it was taken; `None` if one was pending then.
    pub blind_launches: Option<u64>,
}

enum Contents {
    Copied(Vec<u8>),
    Hashed(Digest),
}

/// The hashes find the blocks that changed. If that is one block, the XOR of all blocks finds its bytes.
#[derive(Clone, Default)]
struct Digest {
    hashes: Vec<u64>,
    columns: Vec<u8>,
}

/// Bytes that changed.
#[derive(Debug, PartialEq)]
pub struct Change {
    /// From the first to the last, as addresses.
    pub addresses: Range<usize>,
    /// If not, the change lies somewhere in that range.
    pub is_exact: bool,
}

impl Snapshot {
    /// `memory` holds the footprint's span.
    pub fn take(footprint: &Footprint, memory: &[u8], blind_launches: Option<u64>, runner: Runner<'_>) -> Self {
        Self { contents: Contents::of(footprint, memory, runner), blind_launches }
    }

    /// The memory that it takes up.
    pub fn bytes(&self) -> usize {
        match &self.contents {
            Contents::Copied(bytes) => bytes.len(),
            Contents::Hashed(Digest { hashes, columns }) => size_of_val(&hashes[..]) + columns.len(),
        }
    }

    pub fn change(&self, footprint: &Footprint, memory: &[u8], runner: Runner<'_>) -> Option<Change> {
        if matches!(&self.contents, Contents::Copied(bytes) if bytes == memory) {
            return None;
        }
        let (packed, is_exact) = match (&self.contents, &Contents::of(footprint, memory, runner)) {
            (Contents::Copied(then), Contents::Copied(now)) => (differing(then, now)?, true),
            (Contents::Hashed(then), Contents::Hashed(now)) => {
                let blocks = differing(&then.hashes, &now.hashes)?;
                let start = blocks.start * BLOCK;
                match differing(&then.columns, &now.columns).filter(|_| blocks.len() == 1) {
                    Some(within) => (start + within.start..start + within.end, true),
                    None => (start..footprint.bytes().min(blocks.end * BLOCK), false),
                }
            }
            _ => return None,
        };
        let width = footprint.runs().next()?.len();
        let address = |packed: usize| Some(footprint.runs().nth(packed / width)?.start + packed % width);
        Some(Change { addresses: address(packed.start)?..address(packed.end - 1)? + 1, is_exact })
    }
}

impl Contents {
    fn of(footprint: &Footprint, memory: &[u8], runner: Runner<'_>) -> Self {
        let (start, bytes) = (footprint.span().start, footprint.bytes());
        let runs = footprint.runs().map(|run| &memory[run.start - start..run.end - start]);
        if bytes <= LARGEST_COPIED {
            let mut packed = Vec::with_capacity(bytes);
            runs.for_each(|run| packed.extend_from_slice(run));
            return Self::Copied(packed);
        }
        if !footprint.is_flat() {
            return Self::Hashed(Digest::of(runs));
        }
        let share = bytes.div_ceil((bytes / SMALLEST_SHARE).clamp(1, MOST_SHARES)).next_multiple_of(BLOCK);
        let mut digests = vec![Digest::default(); bytes.div_ceil(share)];
        let shares = memory.chunks(share).zip(&mut digests);
        let mut jobs: Vec<_> =
            shares.map(|(share, digest)| move || *digest = Digest::of([share].into_iter())).collect();
        runner(&mut jobs.iter_mut().map(|job| job as _).collect::<Vec<_>>());
        drop(jobs);
        let joined = digests.into_iter().reduce(|mut all, next| {
            all.hashes.extend(next.hashes);
            all.add_columns(&next.columns);
            all
        });
        Self::Hashed(joined.unwrap_or_default())
    }
}

impl Digest {
    fn of<'a>(runs: impl Iterator<Item = &'a [u8]>) -> Self {
        let (mut digest, mut packed) = (Self { hashes: Vec::new(), columns: vec![0; BLOCK] }, Vec::new());
        for mut run in runs {
            while !run.is_empty() {
                let part;
                (part, run) = run.split_at(run.len().min(BLOCK - packed.len()));
                if part.len() == BLOCK {
                    digest.add(part);
                    continue;
                }
                packed.extend_from_slice(part);
                if packed.len() == BLOCK {
                    digest.add(&packed);
                    packed.clear();
                }
            }
        }
        if !packed.is_empty() {
            digest.add(&packed);
        }
        digest
    }

    fn add(&mut self, block: &[u8]) {
        self.hashes.push(XxHash3_64::oneshot(block));
        self.add_columns(block);
    }

    fn add_columns(&mut self, block: &[u8]) {
        let xor = |columns: &mut [u8], bytes: &[u8]| columns.iter_mut().zip(bytes).for_each(|(it, byte)| *it ^= byte);
        let (lines, rest) = block.as_chunks::<LINE>();
        for (columns, line) in self.columns.as_chunks_mut::<LINE>().0.iter_mut().zip(lines) {
            prefetch(line.as_ptr().wrapping_add(LOOK_AHEAD));
            xor(columns, line);
        }
        xor(&mut self.columns[block.len() - rest.len()..], rest);
    }
}

/// From the first index at which the two differ to just past the last.
fn differing<T: PartialEq>(then: &[T], now: &[T]) -> Option<Range<usize>> {
    let differences = || then.iter().zip(now).map(|(then, now)| then != now);
    Some(differences().position(|differs| differs)?..differences().rposition(|differs| differs)? + 1)
}

#[test]
fn a_change_is_found_to_the_byte_at_any_size_and_stride() {
    use cuferry_core::layout::{Dim, Layout};
    let runner: Runner<'_> = &|jobs| jobs.iter_mut().for_each(|job| job());
    let mut random = fastrand::Rng::with_seed(7);
    for (width, pitch, rows) in [(1, 1, 1), (100, 128, 9), (7_000_001, 7_000_001, 1), (1000, 1024, 2000)] {
        let footprint = Footprint::of(64, &Layout::new(width, &[Dim { len: rows, stride: pitch as isize }]).unwrap());
        let mut memory = vec![0; footprint.span().len()];
        random.fill(&mut memory);
        let snapshot = Snapshot::take(&footprint, &memory, None, runner);
        (0..rows - 1).for_each(|row| memory[row * pitch + width] ^= 1);
        assert_eq!(snapshot.change(&footprint, &memory, runner), None, "the gaps are innocent");
        for at in [0, memory.len() - 1, random.usize(..rows) * pitch + random.usize(..width)] {
            memory[at] ^= 0x80;
            let change = Change { addresses: 64 + at..65 + at, is_exact: true };
            assert_eq!(snapshot.change(&footprint, &memory, runner), Some(change));
            memory[at] ^= 0x80;
        }
        memory.iter_mut().for_each(|byte| *byte = !*byte);
        assert_eq!(snapshot.change(&footprint, &memory, runner).unwrap().addresses, footprint.span());
    }
}
