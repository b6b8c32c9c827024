//! How much each transfer of a staged copy carries.
//!
//! The link pauses between any two transfers, so they should be long. But the link waits for the first to be filled,
//! and the workers for the first to arrive, and likewise at the other end. So those should be short.

use super::SLOT_BYTES;
use crate::units::KIB;

/// The link takes about as long for this as it pauses, and as the caller does to queue a transfer.
const PAUSE: usize = 192 * KIB;
/// Slots that go up in one call have no pause between them. More than this gain little, and come round later.
pub(super) const MOST_SLOTS_AT_ONCE: usize = 4;

/// The bytes worth waiting for after so many `transfers`. Workers are hardly quicker than the link, so it would stand
/// idle if a transfer grew by more than they gain during a pause.
pub(super) fn upload(transfers: usize, left: usize) -> usize {
    let bytes = (transfers + 1) * PAUSE;
    if bytes + PAUSE > left { left } else { bytes }
}

/// The bytes to ask for next. Each transfer also needs an event, which doubles the caller's time.
pub(super) fn download(sent: usize, left: usize) -> usize {
    sent.min(left / 2).max(2 * PAUSE)
}

/// The slots worth waiting for while this many are `queued` for the link.
pub(super) fn slots_at_once(queued: usize) -> usize {
    (queued / 2).clamp(1, MOST_SLOTS_AT_ONCE)
}

/// How many workers a download can `spare` when a transfer arrives, if the `backlog` of earlier ones is still to be drained
/// and more bytes are `left` to come. Those that the link cannot keep busy would only spin. The end needs them all.
pub(super) fn spare_workers(spare: usize, backlog: usize, left: usize) -> usize {
    match backlog {
        _ if left < 3 * SLOT_BYTES => 0,
        0 => spare + 1,
        _ if backlog > SLOT_BYTES / 2 => spare.saturating_sub(1),
        _ => spare,
    }
}

#[test]
fn a_download_settles_on_the_workers_that_keep_up() {
    const WORKERS: usize = 12;
    for needed in [3, 7, 12, 20] {
        let (mut spare, mut backlog, mut working) = (0, 0, 0);
        for slots_left in (0..1000).rev() {
            spare = spare_workers(spare, backlog, slots_left * SLOT_BYTES).min(WORKERS);
            backlog = (backlog + SLOT_BYTES).saturating_sub(((WORKERS - spare) * SLOT_BYTES).div_ceil(needed));
            working += WORKERS - spare;
        }
        assert_eq!(((working + 500) / 1000, spare), (needed.min(WORKERS), 0));
    }
}
