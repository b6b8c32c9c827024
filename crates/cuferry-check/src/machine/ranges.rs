//! Sets of bytes.

use cuferry_core::layout::Footprint;
use std::{collections::BTreeMap, fmt, ops::Range};

/// Ranges that share no byte, each with a value.
#[derive(Debug)]
pub struct RangeMap<T>(BTreeMap<usize, (usize, T)>);

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> RangeMap<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The range must meet no other.
    pub fn insert(&mut self, range: Range<usize>, value: T) {
        if !range.is_empty() {
            self.0.insert(range.start, (range.end, value));
        }
    }

    pub fn remove(&mut self, start: usize) -> Option<T> {
        Some(self.0.remove(&start)?.1)
    }

    pub fn get(&self, address: usize) -> Option<&T> {
        self.0.range(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, (_, value))| value)
    }

    pub fn get_mut(&mut self, address: usize) -> Option<&mut T> {
        self.0.range_mut(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, (_, value))| value)
    }

    /// The entry that has an address, or else the gap that does.
    pub fn around(&self, address: usize) -> Range<usize> {
        match self.0.range(..=address).next_back() {
            Some((&start, &(end, _))) if address < end => start..end,
            before => {
                before.map_or(0, |(_, (end, _))| *end)
                    ..self.0.range(address..).next().map_or(usize::MAX, |(&start, _)| start)
            }
        }
    }

    /// The entry that is closest to an address.
    pub fn nearest(&self, address: usize) -> Option<&T> {
        let before =
            self.0.range(..=address).next_back().map(|(_, (end, value))| (address.saturating_sub(*end), value));
        let after = self.0.range(address..).next().map(|(start, (_, value))| (start - address, value));
        before.into_iter().chain(after).min_by_key(|(distance, _)| *distance).map(|(_, value)| value)
    }

    /// The entries that meet `range`, ascending.
    pub fn meeting(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, &T)> {
        let before = self.0.range(..range.start).next_back().filter(|(_, (end, _))| *end > range.start);
        let entries = before.filter(|_| !range.is_empty()).into_iter().chain(self.0.range(range));
        entries.map(|(&start, (end, value))| (start..*end, value))
    }

    /// Takes out, whole, the entries that meet `range`.
    pub fn take_meeting(&mut self, range: Range<usize>) -> Vec<(Range<usize>, T)> {
        let ranges: Vec<_> = self.meeting(range).map(|(range, _)| range).collect();
        ranges.into_iter().filter_map(|range| self.remove(range.start).map(|value| (range, value))).collect()
    }
}

impl<T: Clone> RangeMap<T> {
    /// Takes out the bytes of `range`, and leaves the rest of the entries that it meets.
    pub fn carve(&mut self, range: Range<usize>) {
        for (entry, value) in self.take_meeting(range.clone()) {
            self.insert(entry.start..range.start, value.clone());
            self.insert(range.end..entry.end, value);
        }
    }

    /// Gives the bytes of `range` a new value, whatever they had.
    pub fn overwrite(&mut self, range: Range<usize>, value: T) {
        match self.0.get_mut(&range.start) {
            Some((end, old)) if *end == range.end => *old = value,
            _ => {
                self.carve(range.clone());
                self.insert(range, value);
            }
        }
    }
}

/// Some bytes, as a finding describes them.
#[derive(Clone, Debug, PartialEq)]
pub struct Scattered {
    /// From the first to just past the last.
    pub span: Range<usize>,
    pub count: usize,
}

impl Scattered {
    /// The bytes of ascending ranges, if there are any.
    pub fn of(ranges: impl Iterator<Item = Range<usize>>) -> Option<Self> {
        let each = ranges.filter(|range| !range.is_empty()).map(|span| Self { count: span.len(), span });
        each.reduce(|all, next| Self { span: all.span.start..next.span.end, count: all.count + next.count })
    }

    /// The bytes that are in both of two lists of ascending ranges.
    pub fn common(
        ours: impl Iterator<Item = Range<usize>>,
        theirs: impl Iterator<Item = Range<usize>>,
    ) -> Option<Self> {
        let (mut ours, mut theirs) = (ours.peekable(), theirs.peekable());
        Self::of(std::iter::from_fn(|| {
            let (our, their) = (ours.peek()?.clone(), theirs.peek()?.clone());
            if our.end <= their.end {
                ours.next()
            } else {
                theirs.next()
            };
            Some(our.start.max(their.start)..our.end.min(their.end))
        }))
    }

    pub fn shared(ours: &Footprint, theirs: &Footprint) -> Option<Self> {
        Self::common(ours.runs(), theirs.runs())
    }

    /// The same bytes, counted from `base`.
    pub fn counted_from(&self, base: usize) -> Self {
        Self { span: self.span.start.wrapping_sub(base)..self.span.end.wrapping_sub(base), count: self.count }
    }
}

impl From<Range<usize>> for Scattered {
    fn from(span: Range<usize>) -> Self {
        Self { count: span.len(), span }
    }
}

impl fmt::Display for Scattered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (self.span.start, self.span.end.wrapping_sub(1));
        match self.count {
            1 => write!(f, "byte {first}"),
            count if count == self.span.len() => write!(f, "bytes {first} to {last}"),
            count => write!(f, "{count} bytes between byte {first} and byte {last}"),
        }
    }
}
