//! Finds the addresses of a sorted list that lie in a range.

use std::ops::Range;

/// Returns the indices of the sorted `addresses` that lie in `range`.
pub fn indices_in(addresses: &[u64], range: Range<u64>) -> Range<usize> {
    let first = addresses.partition_point(|&address| address < range.start);
    let count = addresses[first..]
        .iter()
        .take_while(|&&address| address < range.end)
        .count();
    first..first + count
}

/// A faster [`indices_in`] for many ranges that are mostly consecutive and mostly hold no address,
/// as the rows of a line table are.
pub struct AddressSweep<'a> {
    addresses: &'a [u64],
    /// The gap between two addresses in which the previous range ended. A range within this gap
    /// needs no search.
    gap: Range<u64>,
}

impl<'a> AddressSweep<'a> {
    pub fn new(addresses: &'a [u64]) -> Self {
        Self {
            addresses,
            gap: 0..0,
        }
    }

    pub fn indices_in(&mut self, range: Range<u64>) -> Range<usize> {
        if self.gap.start <= range.start && range.end <= self.gap.end {
            return 0..0;
        }
        let indices = indices_in(self.addresses, range);
        let (before, after) = self.addresses.split_at(indices.end);
        let gap_start = before.last().map_or(0, |address| address.saturating_add(1));
        let gap_end = after.first().copied().unwrap_or(u64::MAX);
        self.gap = gap_start..gap_end;
        indices
    }
}
