//! A tensor that an operation uses, as the hook (`_cuferry_hook/tensors.py`) describes it.

use super::pending::Mode;
use cuferry_core::layout::{Dim, Footprint, Layout};
use std::ops::Range;

const WRITTEN: usize = 1;
const IN_PART: usize = 2;
const NEW: usize = 4;
const MAY_BE_UNUSED: usize = 8;
const ALONE_ON_HOST: usize = 16;

pub struct Tensor {
    pub footprint: Footprint,
    pub mode: Mode,
    /// Whether the operation may use only some of it, as an index does.
    pub is_partial: bool,
    /// Whether the operation allocated it.
    pub is_new: bool,
    /// Whether it is an argument of a custom operation, which need not use it at all.
    pub may_be_unused: bool,
    /// Whether it is a download's target, with a block of PyTorch's host allocator to itself.
    pub is_alone_on_host: bool,
}

impl Tensor {
    pub fn whole(footprint: Footprint, mode: Mode) -> Self {
        Self { footprint, mode, is_partial: false, is_new: false, may_be_unused: false, is_alone_on_host: false }
    }

    /// Whether its span, gaps included, meets `bytes`.
    pub fn lies_across(&self, bytes: &Range<usize>) -> bool {
        let span = self.footprint.span();
        span.start < bytes.end && bytes.start < span.end
    }

    /// Each tensor is its flags, address, element size and number of axes, then its lengths, and then its strides in
    /// elements. Empty tensors are left out. `None` if any cannot be described.
    pub fn decode(mut words: &[usize]) -> Option<Vec<Self>> {
        let mut tensors = Vec::with_capacity(words.len() / 4);
        while !words.is_empty() {
            let (&[flags, address, element, axes], rest) = words.split_first_chunk()?;
            let (lengths, rest) = rest.split_at_checked(axes)?;
            let (strides, rest) = rest.split_at_checked(axes)?;
            words = rest;
            if address == 0 || element == 0 || lengths.contains(&0) {
                continue;
            }
            let dim = |(&len, &stride): (&usize, &usize)| {
                Some(Dim { len, stride: stride.checked_mul(element)?.try_into().ok()? })
            };
            let dims = lengths.iter().zip(strides).filter(|&(&len, &stride)| len > 1 && stride > 0).map(dim);
            // A layout spans less than this, so its end cannot overflow.
            isize::try_from(address).ok()?;
            let footprint = match axes {
                0 => Footprint::flat(address..address.checked_add(element)?),
                _ => Footprint::of(address, &Layout::new(element, &dims.collect::<Option<Vec<_>>>()?).ok()?),
            };
            tensors.push(Self {
                footprint,
                mode: if flags & WRITTEN == 0 { Mode::Read } else { Mode::Write },
                is_partial: flags & IN_PART != 0,
                is_new: flags & NEW != 0,
                may_be_unused: flags & MAY_BE_UNUSED != 0,
                is_alone_on_host: flags & ALONE_ON_HOST != 0,
            });
        }
        Some(tensors)
    }
}
