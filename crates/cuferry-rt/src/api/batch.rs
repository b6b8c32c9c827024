//! Many flat copies in one call.

use crate::{
    abi::{In, Location},
    call::{Invocation, exports},
    codes,
    error::{Error, Result, require},
    pointer,
    state::{
        device::{Device, SITE},
        streams::{self, LiveStream},
        unwritten,
    },
};
use cuferry_core::{
    Batch, Blocking, Operation,
    calls::{AddressCache, Api, Kind, Member, Memcpy},
    hal::{MemoryKind, Piece, RawStream, SourceAccess, graphs::Restricted},
};
use std::ops::Range;

const DURING_CALL: u32 = 2;
const KEEP_OFF_MULTIPROCESSORS: u32 = 1;

exports! {
    cudaMemcpyBatchAsync | cudaMemcpyBatchAsync_ptsz(
        targets: In<usize>, sources: In<usize>, sizes: In<usize>, count: usize,
        rules: In<Rule>, firsts: In<usize>, rule_count: usize, stream: usize,
    ) = |call| {
        let (targets, sources) = (targets.list(count, "targets")?, sources.list(count, "sources")?);
        let (rules, firsts) = (rules.list(rule_count, "attributes")?, firsts.list(rule_count, "attributes' indices")?);
        Pieces { targets, sources, sizes: sizes.list(count, "sizes")?, rules, firsts }.copy(call, stream)
    };
}

/// `cudaMemcpyAttributes`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Rule {
    source_access: u32,
    hints: [Location; 2],
    flags: u32,
}

pub fn check_rule(source_access: u32, flags: u32) -> Result<()> {
    require!((1..=3).contains(&source_access), "srcAccessOrder is {source_access}, which is no order");
    require!(flags <= KEEP_OFF_MULTIPROCESSORS, "{flags:#x} is no combination of the cudaMemcpyFlags");
    Ok(())
}

struct Pieces<'a> {
    targets: &'a [usize],
    sources: &'a [usize],
    sizes: &'a [usize],
    rules: &'a [Rule],
    /// The first piece that each rule applies to.
    firsts: &'a [usize],
}

/// The pieces that have the same `cudaMemcpySrcAccessOrder`.
#[derive(Default)]
struct Share {
    for_engine: Batch,
    for_driver: Vec<Piece>,
    /// Whether a source is one that only the stream reads.
    has_streamed_source: bool,
}

impl Pieces<'_> {
    fn copy(&self, call: &Invocation, stream: usize) -> Result<()> {
        let (stream, count, firsts) = (call.stream(stream), self.sizes.len(), self.firsts);
        require!(count > 0, "the batch is empty");
        let are_in_order =
            firsts.first() == Some(&0) && firsts.is_sorted_by(|a, b| a < b) && firsts[firsts.len() - 1] < count;
        require!(are_in_order, "the attributes' indices must rise from 0, and stay below the count, {count}");
        self.rules.iter().try_for_each(|rule| check_rule(rule.source_access, rule.flags))?;
        let describe = |Piece { target, source, bytes }, rule: &Rule| Member {
            copy: Memcpy::flat(target, source, bytes, Kind::Default),
            read_during_call: rule.source_access == DURING_CALL,
        };
        let runs = self.runs().filter(|_| cuferry_core::calls::is_watched());
        let members: Vec<Member> =
            runs.flat_map(|(rule, indices)| indices.map(move |index| describe(self.piece(index), rule))).collect();
        let work =
            || streams::find(stream).and_then(|stream| stream.submit(Operation::Exclusive, || self.run(&stream)));
        call.watch(|| Api::Batch { members: &members, stream }, work)
    }

    /// Each rule, with the indices of its pieces.
    fn runs(&self) -> impl Iterator<Item = (&Rule, Range<usize>)> {
        let ends = self.firsts[1..].iter().copied().chain([self.sizes.len()]);
        self.rules.iter().zip(self.firsts.iter().zip(ends).map(|(&first, end)| first..end))
    }

    #[inline]
    fn piece(&self, index: usize) -> Piece {
        Piece { target: self.targets[index], source: self.sources[index], bytes: self.sizes[index] }
    }

    fn run(&self, &LiveStream { ref device, raw: stream, .. }: &LiveStream) -> Result<()> {
        require!(stream != RawStream::LEGACY, "a batch cannot use the legacy default stream: create a stream");
        device.admit(Restricted::Use(stream))?;
        let is_captured = device.may_be_capturing(stream);
        require!(
            !is_captured || self.rules.iter().all(|rule| rule.source_access != DURING_CALL),
            codes::CAPTURE_UNSUPPORTED,
            "the stream is capturing a graph, which cannot read its sources during the call"
        );
        let [in_order, during_call, any] = self.sort(device, is_captured)?;

        let shares = [
            (during_call, SourceAccess::DuringCall),
            (any, SourceAccess::Any),
            (in_order, SourceAccess::InStreamOrder),
        ];
        for (share, access) in shares {
            // SAFETY: every piece is what it was found to be, and the program vouches for it.
            unsafe {
                if share.for_engine.bytes() > 0 {
                    let call = cuferry_core::Call { stream, blocking: Blocking::AsDriver, site: SITE };
                    device.engine.copy_batch(&share.for_engine, access, call)?;
                }
                if !share.for_driver.is_empty() {
                    device
                        .backend()
                        .copy_batch(&share.for_driver, access, stream)
                        .map_err(|error| device.failed(error))?;
                }
            }
            if access == SourceAccess::DuringCall && share.has_streamed_source {
                device.wait(stream)?;
            }
        }
        unwritten::note_write(self.targets.iter().copied().zip(self.sizes.iter().copied()));
        Ok(())
    }

    /// Checks every piece before any is copied. Returns a share for each `cudaMemcpySrcAccessOrder`.
    fn sort(&self, device: &Device, is_captured: bool) -> Result<[Share; 3]> {
        let mut shares = <[Share; 3]>::default();
        let mut finder = Finder { device, cache: AddressCache::new(self.sizes.len()) };
        let (mut to, mut from) = (Stretch::NONE, Stretch::NONE);
        for (rule, indices) in self.runs() {
            let share = &mut shares[rule.source_access as usize - 1];
            let suits_engine = !is_captured && rule.flags != KEEP_OFF_MULTIPROCESSORS;
            share.for_engine.expect(indices.len());
            for index in indices {
                let piece @ Piece { target, source, bytes } = self.piece(index);
                if !to.holds(target, bytes) {
                    to = finder.find(target, bytes, index, "target")?;
                }
                if !from.holds(source, bytes) {
                    from = finder.find(source, bytes, index, "source")?;
                }
                share.has_streamed_source |= from.kind != MemoryKind::Pageable;
                if to.is_plain && from.is_plain && suits_engine {
                    share.for_engine.push_piece(to.kind, from.kind, piece);
                } else {
                    share.for_driver.push(piece);
                }
            }
        }
        unwritten::check_read(self.sources.iter().copied().zip(self.sizes.iter().copied()))?;
        Ok(shares)
    }
}

/// A validated range of one kind of memory. Most pieces lie in the same range as the piece before.
#[derive(Clone, Copy)]
struct Stretch {
    start: usize,
    bytes: usize,
    kind: MemoryKind,
    /// Whether cuferry's kernels and workers may use the memory. If not, the driver does the copy.
    is_plain: bool,
}

impl Stretch {
    const NONE: Self = Self { start: 0, bytes: 0, kind: MemoryKind::Pageable, is_plain: true };

    /// False for an empty piece.
    #[inline]
    fn holds(&self, address: usize, bytes: usize) -> bool {
        bytes.wrapping_sub(1) < self.bytes.saturating_sub(address.wrapping_sub(self.start))
    }
}

struct Finder<'a> {
    device: &'a Device,
    cache: AddressCache,
}

impl Finder<'_> {
    /// The memory around one side of copy `index`.
    #[inline]
    fn find(&mut self, address: usize, bytes: usize, index: usize, what: &str) -> Result<Stretch> {
        let device = self.device;
        let in_copy = |error: Error| error.during(&format!("copy {index}"));
        require!(bytes > 0, "copy {index} of the batch is empty");
        let found =
            self.cache.find(address, |address| pointer::allocation_at(device, address, what)).map_err(in_copy)?;
        if found.is_none() && crate::mapped::may_be_mapped(address, bytes) {
            return Ok(Stretch::NONE);
        }
        pointer::check_span(found, address, bytes, what).map_err(in_copy)?;
        Ok(found.map_or(Stretch::NONE, |info| {
            let is_peer = info.kind == MemoryKind::Device && info.ordinal != device.ordinal;
            let is_plain = !is_peer && info.is_plain(info.base);
            Stretch { start: info.base, bytes: info.bytes, kind: info.kind, is_plain }
        }))
    }
}
