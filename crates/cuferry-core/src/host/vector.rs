//! Copying a run of bytes as quickly as one core can. All architecture-specific code is here.

/// Where written bytes should end up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stores {
    /// In the cache, by the C library's copy.
    Cached,
    /// In memory, without first reading the lines that they replace. [`publish`] must follow.
    Streaming,
    /// In the cache for long runs, and otherwise streaming.
    CachedIfLong,
    /// In the cache that the cores share for long runs, and otherwise streaming. See [`can_share`].
    SharedIfLong,
}

/// The bytes in a cache line.
pub const LINE: usize = 64;
/// Unless they are aligned, runs shorter than this are mostly partial lines, which streaming stores handle badly.
const SHORTEST_STREAM: usize = 512;
/// From about here the C library uses the processor's string copy, which does not read the lines that it replaces.
const LONG_RUN: usize = 4096;

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline]
pub(crate) unsafe fn copy(target: *mut u8, source: *const u8, bytes: usize, stores: Stores) {
    let is_whole_lines = bytes > 0 && (target as usize | bytes).is_multiple_of(LINE);
    // SAFETY: the caller's promise.
    unsafe {
        match stores {
            _ if bytes < SHORTEST_STREAM && !is_whole_lines => target.copy_from_nonoverlapping(source, bytes),
            Stores::Cached => target.copy_from_nonoverlapping(source, bytes),
            Stores::CachedIfLong if bytes >= LONG_RUN => target.copy_from_nonoverlapping(source, bytes),
            Stores::SharedIfLong if bytes >= LONG_RUN => arch::share(target, source, bytes),
            _ => arch::stream(target, source, bytes),
        }
    }
}

pub use arch::prefetch;
pub(crate) use arch::{can_share, publish};

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::LINE;
    use std::{arch::x86_64::*, sync::LazyLock};

    const PAGE: usize = 4096;
    /// The hardware prefetches within a page only, so reading several at once keeps more loads in flight.
    const PAGES_AT_ONCE: usize = 4;

    /// Orders this thread's streaming stores before whatever it stores next.
    pub fn publish() {
        // SAFETY: every x86-64 processor has SSE.
        unsafe { _mm_sfence() }
    }

    /// Starts to load the line at `address`, which need not be valid.
    #[inline]
    pub fn prefetch(address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    /// Whether the processor can move a line from a core's own cache to the shared one.
    pub fn can_share() -> bool {
        const CLDEMOTE: u32 = 1 << 25;
        #[allow(unused_unsafe, reason = "it is safe only in later versions of Rust")]
        // SAFETY: every x86-64 processor has `cpuid`.
        static ANSWER: LazyLock<bool> = LazyLock::new(|| unsafe { __cpuid_count(7, 0) }.ecx & CLDEMOTE != 0);
        *ANSWER
    }

    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    pub unsafe fn share(target: *mut u8, source: *const u8, bytes: usize) {
        /// A line is fetched this long before it is written, and sent on half as long after, when the store has landed.
        const AHEAD: usize = 2048;
        // SAFETY: it is a hint that never faults, and processors that lack it read it as a no-op.
        let demote = |at: usize| unsafe {
            std::arch::asm!("cldemote [{}]", in(reg) target.wrapping_add(at), options(nostack, preserves_flags));
        };
        let body = bytes / LINE * LINE;
        for at in (0..body).step_by(LINE) {
            if at + AHEAD < bytes {
                prefetch(target.wrapping_add(at + AHEAD));
            }
            // SAFETY: the line is inside the range.
            unsafe { target.add(at).copy_from_nonoverlapping(source.add(at), LINE) };
            if at >= AHEAD / 2 {
                demote(at - AHEAD / 2);
            }
        }
        // SAFETY: this is the rest of the range.
        unsafe { target.add(body).copy_from_nonoverlapping(source.add(body), bytes - body) };
        (body.saturating_sub(AHEAD / 2)..bytes).step_by(LINE).for_each(demote);
    }

    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`], and `bytes` is at least one line.
    pub unsafe fn stream(target: *mut u8, source: *const u8, bytes: usize) {
        let head = target.align_offset(LINE);
        let body = (bytes - head) / LINE * LINE;
        let tail = head + body;
        // SAFETY: head, body and tail partition the range, the body is aligned, and each variant's feature is checked.
        unsafe {
            target.copy_from_nonoverlapping(source, head);
            let (to, from) = (target.add(head), source.add(head));
            if is_x86_feature_detected!("avx512f") {
                lines_avx512(to, from, body);
            } else if is_x86_feature_detected!("avx") {
                lines_avx(to, from, body);
            } else {
                lines_sse2(to, from, body);
            }
            target.add(tail).copy_from_nonoverlapping(source.add(tail), bytes - tail);
        }
    }

    macro_rules! stream_lines {
        ($name:ident, $feature:literal, $vector:ty, $load:ident, $store:ident) => {
            /// # Safety
            /// As for `stream`; `target` and `bytes` are multiples of a line.
            #[target_feature(enable = $feature)]
            unsafe fn $name(target: *mut u8, source: *const u8, bytes: usize) {
                let line = |at: usize| {
                    for at in (at..at + LINE).step_by(size_of::<$vector>()) {
                        // SAFETY: both loops below stay inside `bytes`, on line boundaries.
                        unsafe { $store(target.add(at).cast(), $load(source.add(at).cast())) }
                    }
                };
                let group = PAGES_AT_ONCE * PAGE;
                let grouped = bytes / group * group;
                for start in (0..grouped).step_by(group) {
                    for column in (start..start + PAGE).step_by(2 * LINE) {
                        for page in 0..PAGES_AT_ONCE {
                            let at = column + page * PAGE;
                            if start + group < bytes {
                                prefetch(source.wrapping_add(at + group));
                                prefetch(source.wrapping_add(at + group + LINE));
                            }
                            line(at);
                            line(at + LINE);
                        }
                    }
                }
                (grouped..bytes).step_by(LINE).for_each(line);
            }
        };
    }

    stream_lines!(lines_avx512, "avx512f", __m512i, _mm512_loadu_si512, _mm512_stream_si512);
    stream_lines!(lines_avx, "avx", __m256i, _mm256_loadu_si256, _mm256_stream_si256);
    stream_lines!(lines_sse2, "sse2", __m128i, _mm_loadu_si128, _mm_stream_si128);
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    pub fn publish() {}

    /// Does nothing on this processor.
    pub fn prefetch(_: *const u8) {}

    pub fn can_share() -> bool {
        false
    }

    pub use stream as share;

    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    pub unsafe fn stream(target: *mut u8, source: *const u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { target.copy_from_nonoverlapping(source, bytes) }
    }
}

#[test]
fn every_kind_of_store_copies_exactly_its_bytes() {
    let mut rng = fastrand::Rng::with_seed(1);
    let source: Vec<u8> = (0..70_000).map(|_| rng.u8(1..)).collect();
    for stores in [Stores::Cached, Stores::Streaming, Stores::CachedIfLong, Stores::SharedIfLong].repeat(200) {
        let (to, from, bytes) = (rng.usize(..130), rng.usize(..130), rng.usize(..69_000) >> rng.usize(..8));
        let (mut target, mut expected) = (vec![0; 70_000], vec![0; 70_000]);
        expected[to..][..bytes].copy_from_slice(&source[from..][..bytes]);
        // SAFETY: both ranges are inside their vectors.
        unsafe { copy(target[to..].as_mut_ptr(), source[from..].as_ptr(), bytes, stores) };
        publish();
        assert!(target == expected, "{stores:?}, {bytes} bytes from {from} to {to}");
    }
}
