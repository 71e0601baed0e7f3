//! Which line of a file's new version is which line of its old one.

use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffOp, capture_diff_slices};
use std::ops::Range;

/// Edited lines are compared each with each only in blocks up to this many pairs.
const MAX_PAIRS: usize = 10_000;
const COMPARED_BYTES: usize = 400;
const MIN_LIKENESS: f64 = 0.5;

/// A line's index in each version that has it.
pub type Pair = (Option<usize>, Option<usize>);

/// Every line of both versions once, in the new version's order. A line stays
/// itself when it is shifted, indented anew, moved, or edited a little.
pub fn align(before: &[&[u8]], after: &[&[u8]]) -> Vec<Pair> {
    let [before, after] = [before, after].map(|lines| {
        lines
            .iter()
            .map(|line| line.trim_ascii())
            .collect::<Vec<_>>()
    });
    let operations = capture_diff_slices(Algorithm::Patience, &before, &after);
    let mut links = Links {
        old_of: vec![None; after.len()],
        is_taken: vec![false; before.len()],
    };
    for operation in operations
        .iter()
        .filter(|operation| matches!(operation, DiffOp::Equal { .. }))
    {
        operation
            .old_range()
            .zip(operation.new_range())
            .for_each(|(old, new)| links.join(old, new));
    }
    links.join_moved(&before, &after);
    let pairs_in = |operation: &DiffOp| operation.old_range().len() * operation.new_range().len();
    for operation in operations
        .iter()
        .filter(|one| matches!(one, DiffOp::Replace { .. }) && pairs_in(one) <= MAX_PAIRS)
    {
        links.join_edited(operation, &before, &after);
    }
    let mut pairs = Vec::new();
    for operation in &operations {
        pairs.extend(
            operation
                .old_range()
                .filter(|&old| !links.is_taken[old])
                .map(|old| (Some(old), None)),
        );
        pairs.extend(
            operation
                .new_range()
                .map(|new| (links.old_of[new], Some(new))),
        );
    }
    pairs
}

struct Links {
    old_of: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl Links {
    fn join(&mut self, old: usize, new: usize) {
        (self.old_of[new], self.is_taken[old]) = (Some(old), true);
    }

    fn are_free(&self, old: usize, new: usize) -> bool {
        self.is_taken.get(old) == Some(&false) && self.old_of.get(new) == Some(&None)
    }

    /// Text that went from one place and came in one other has moved, and so have its equal neighbours.
    fn join_moved(&mut self, before: &[&[u8]], after: &[&[u8]]) {
        let mut places = FxHashMap::<&[u8], [Vec<usize>; 2]>::default();
        (0..before.len())
            .filter(|&old| !self.is_taken[old])
            .for_each(|old| places.entry(before[old]).or_default()[0].push(old));
        (0..after.len())
            .filter(|&new| self.old_of[new].is_none())
            .for_each(|new| places.entry(after[new]).or_default()[1].push(new));
        for text in after
            .iter()
            .filter(|text| text.iter().any(u8::is_ascii_alphanumeric))
        {
            let Some([&[old], &[new]]) = places
                .get(text)
                .map(|lists| lists.each_ref().map(Vec::as_slice))
            else {
                continue;
            };
            for (step, first) in [(1, 0), (-1, 1)] {
                let mut neighbours = (first..).map(|n: isize| {
                    (
                        old.wrapping_add_signed(n * step),
                        new.wrapping_add_signed(n * step),
                    )
                });
                while let Some((old, new)) = neighbours
                    .next()
                    .filter(|&(old, new)| self.are_free(old, new) && before[old] == after[new])
                {
                    self.join(old, new);
                }
            }
        }
    }

    fn join_edited(&mut self, operation: &DiffOp, before: &[&[u8]], after: &[&[u8]]) {
        let bigrams_in = |lines: &[&[u8]], range: Range<usize>| {
            Vec::from_iter(range.map(|at| (at, bigrams(lines[at]))))
        };
        let olds = bigrams_in(before, operation.old_range());
        let news = bigrams_in(after, operation.new_range());
        let mut alike: Vec<_> = (olds
            .iter()
            .flat_map(|old| news.iter().map(move |new| (old, new))))
        .filter(|(old, new)| self.are_free(old.0, new.0))
        .map(|(old, new)| (likeness(&old.1, &new.1), old.0, new.0))
        .filter(|&(likeness, ..)| likeness >= MIN_LIKENESS)
        .collect();
        alike.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, old, new) in alike {
            if self.are_free(old, new) {
                self.join(old, new);
            }
        }
    }
}

/// The sorted pairs of neighbouring bytes, blanks aside.
fn bigrams(line: &[u8]) -> Vec<u16> {
    let bytes = line
        .iter()
        .copied()
        .filter(|byte| !byte.is_ascii_whitespace())
        .take(COMPARED_BYTES);
    let mut pairs: Vec<u16> = bytes
        .clone()
        .zip(bytes.skip(1))
        .map(|pair| u16::from_be_bytes(pair.into()))
        .collect();
    pairs.sort_unstable();
    pairs
}

/// The Dice coefficient of two sorted lists.
fn likeness(one: &[u16], other: &[u16]) -> f64 {
    let mut here = 0;
    let mut there = 0;
    let mut shared = 0;
    while let (Some(a), Some(b)) = (one.get(here), other.get(there)) {
        shared += usize::from(a == b);
        here += usize::from(a <= b);
        there += usize::from(a >= b);
    }
    (2 * shared) as f64 / (one.len() + other.len()).max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::align;
    use proptest::prelude::*;

    fn lines(text: &str) -> Vec<&[u8]> {
        text.split('|').map(str::as_bytes).collect()
    }

    #[test]
    fn lines_are_followed_through_shifts_moves_and_edits() {
        let before = lines("int f() {|spin(100);|}|int g() {|a++;|b++;|c++;|}|gone");
        let after = lines("// new|int g() {|  a++;|b++;|c++;|}|int f() {|spin(100);|}|other");
        let pairs = align(&before, &after);
        for pair in [
            (Some(1), Some(7)),
            (Some(4), Some(2)),
            (None, Some(0)),
            (Some(8), None),
            (None, Some(9)),
        ] {
            assert!(pairs.contains(&pair), "{pair:?} in {pairs:?}");
        }
        assert!(
            align(&lines("{|spin(1000);|}"), &lines("{|// more|spin(5000);|}"))
                .contains(&(Some(1), Some(2)))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_line_comes_once(before in "([a-d]{0,3}\\|){0,12}", after in "([a-d]{0,3}\\|){0,12}") {
            let before = lines(&before);
            let after = lines(&after);
            let pairs = align(&before, &after);
            let mut old: Vec<usize> = pairs.iter().filter_map(|pair| pair.0).collect();
            old.sort_unstable();
            prop_assert!(old.into_iter().eq(0..before.len()));
            prop_assert!(pairs.iter().filter_map(|pair| pair.1).eq(0..after.len()));
        }
    }
}
