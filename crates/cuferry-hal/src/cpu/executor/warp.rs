//! The requests that a warp's lanes make together.

use super::{
    WARP_SIZE,
    abi::{Request, Thread},
};
use std::iter;

/// For how many passes `__activemask` waits for the rest of its warp.
const PATIENCE: u32 = 64;

/// The numbers of the bits that are set.
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// The lanes for which something holds.
#[inline]
pub fn ballot(warp: &[Thread], holds: impl Fn(&Thread) -> bool) -> u32 {
    warp.iter().rev().fold(0, |mask, thread| mask << 1 | u32::from(holds(thread)))
}

/// Answers the usual shuffle, in which all 32 lanes take part. Returns whether that is what they asked for.
#[inline]
pub fn complete_whole_shuffle(warp: &mut [Thread]) -> bool {
    let Ok(warp) = <&mut [Thread; WARP_SIZE]>::try_from(warp) else { return false };
    let mut values = [0; WARP_SIZE];
    for (value, thread) in values.iter_mut().zip(&*warp) {
        if thread.request != Request::Shuffle || thread.mask != !0 {
            return false;
        }
        *value = thread.value;
    }
    warp.iter_mut().for_each(|thread| thread.value = values[usize::from(thread.operand) % WARP_SIZE]);
    true
}

/// A warp function that a `group` of lanes called with this `mask`, of which `members` took part.
pub struct Completed {
    pub request: Request,
    pub group: u32,
    pub mask: u32,
    pub members: u32,
}

/// Answers each shuffle, vote, match and reduction among `waiting` that all its `live` lanes have reached. Returns the
/// lanes that may go on.
pub fn complete_collectives(
    warp: &mut [Thread],
    mut waiting: u32,
    live: u32,
    mut observe: impl FnMut(&mut [Thread], Completed),
) -> u32 {
    let mut ready = 0;
    while let Some(leader) = lanes(waiting).next() {
        let Thread { request, mask, .. } = warp[leader];
        let arrived = waiting & ballot(warp, |thread| thread.request == request && thread.mask == mask);
        // A lane that is missing from its own mask gets an undefined result on a GPU, but does not hang.
        let group = if mask & live & !arrived == 0 { arrived } else { arrived & !mask };
        if group != 0 {
            answer(warp, request, group, mask & arrived);
            observe(warp, Completed { request, group, mask, members: mask & arrived });
        }
        ready |= group;
        waiting &= !arrived;
    }
    ready
}

/// Gives each lane of `group` its result, computed over `members`.
fn answer(warp: &mut [Thread], request: Request, group: u32, members: u32) {
    let mut values = [0; WARP_SIZE];
    lanes(group | members).for_each(|lane| values[lane] = warp[lane].value);
    let those = |holds: &dyn Fn(u64) -> bool| -> u64 {
        lanes(members).filter(|&lane| holds(values[lane])).map(|lane| 1 << lane).sum()
    };
    let common = match (request, lanes(group).next()) {
        (Request::Ballot, _) => those(&|value| value != 0),
        (Request::Reduce, Some(first)) => {
            let operands = lanes(members).map(|lane| values[lane] as u32);
            operands.reduce(reduction(warp[first].operand)).unwrap_or(0).into()
        }
        _ => 0,
    };
    for lane in lanes(group) {
        let thread = &mut warp[lane];
        thread.mask = members;
        thread.value = match request {
            Request::Shuffle => values[usize::from(thread.operand) % WARP_SIZE],
            Request::Match => those(&|value| value == values[lane]),
            _ => common,
        };
    }
}

/// In the order of `Reduction` in `abi.h`.
fn reduction(operand: u16) -> fn(u32, u32) -> u32 {
    match operand {
        0 => u32::wrapping_add,
        1 => |a, b| (a as i32).min(b as i32) as u32,
        2 => |a, b| (a as i32).max(b as i32) as u32,
        3 => u32::min,
        4 => u32::max,
        5 => |a, b| a & b,
        6 => |a, b| a | b,
        _ => |a, b| a ^ b,
    }
}

/// Decides which lanes `__activemask` finds together.
///
/// A GPU's lanes part at a branch and meet again after it. To imitate that, lanes wait until the rest of their warp has
/// stopped too, and those at the earliest line go first.
#[derive(Clone, Copy, Default)]
pub struct Convergence {
    waited: u32,
}

impl Convergence {
    /// Answers some of the `waiting` lanes, and returns them.
    pub fn release(&mut self, warp: &mut [Thread], waiting: u32, others_are_running: bool) -> u32 {
        self.waited += 1;
        let has_waited_enough = self.waited > PATIENCE;
        let mut left = if others_are_running && !has_waited_enough { 0 } else { waiting };
        let mut released = 0;
        while let Some(line) = lanes(left).map(|lane| warp[lane].value).min() {
            let group = left & ballot(warp, |thread| thread.value == line);
            lanes(group).for_each(|lane| warp[lane].mask = group);
            released |= group;
            left = if has_waited_enough { left & !group } else { 0 };
        }
        if released == waiting {
            self.waited = 0;
        }
        released
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warp(request: Request, lane: impl Fn(usize) -> (u32, u64)) -> Vec<Thread> {
        let thread = |(mask, value)| Thread { request, mask, value, ..Thread::default() };
        (0..WARP_SIZE).map(lane).map(thread).collect()
    }

    #[test]
    fn a_collective_waits_for_its_live_lanes_only() {
        let mut all = warp(Request::Ballot, |lane| (!0, lane as u64 % 2));
        assert_eq!(complete_collectives(&mut all, 0xff, 0x1ff, |_, _| ()), 0);
        assert_eq!(complete_collectives(&mut all, 0xff, 0xff, |_, _| ()), 0xff);
        assert_eq!((all[0].value, all[0].mask), (0xaa, 0xff));
    }

    #[test]
    fn halves_with_their_own_masks_do_not_mix() {
        let mut all = warp(Request::Reduce, |lane| (0xffff << (lane & 16), lane as u64));
        assert_eq!(complete_collectives(&mut all, !0, !0, |_, _| ()), !0);
        assert_eq!([all[0].value, all[31].value], [120, 376]);
    }

    #[test]
    fn lanes_at_an_earlier_line_go_first_but_not_for_ever() {
        let (mut all, mut convergence) =
            (warp(Request::ActiveMask, |lane| (0, 9 - lane as u64 / 16)), Convergence::default());
        assert_eq!(convergence.release(&mut all, !0, true), 0);
        assert_eq!(convergence.release(&mut all, !0, false), 0xffff_0000);
        assert!((0..PATIENCE).any(|_| convergence.release(&mut all, !0, false) == !0));
        assert_eq!([all[0].mask, all[31].mask], [0xffff, 0xffff_0000]);
    }
}
