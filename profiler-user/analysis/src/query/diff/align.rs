//! Matching the lines of a file's old version with those of its new version.
//!
//! A patience diff matches the unchanged lines. Two more passes then match lines that were moved, and lines that were
//! edited a little, so that such a line keeps its earlier cost for comparison.

use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffOp, capture_diff_slices};

/// Edited lines are compared each with each, so a block that has more pairs than this is skipped.
const MAX_PAIRS: usize = 10_000;
/// The similarity of two lines is judged by at most this many bytes of each.
const COMPARED_BYTES: usize = 400;
/// The [`similarity`] from which one line counts as an edit of another.
const MIN_SIMILARITY: f64 = 0.5;

/// A line's index in the old version and in the new one. An index is `None` where a version does not have the line.
pub type LinePair = (Option<usize>, Option<usize>);

/// The matched lines of two versions of a file.
pub struct Alignment {
    /// Every line of both versions once, in the new version's order.
    pub pairs: Vec<LinePair>,
    /// For each new line, whether it was moved from elsewhere in the old version.
    pub is_moved: Vec<bool>,
}

/// Matches the lines of two versions. A line is matched even if it was shifted, reindented, moved, or edited a little.
pub fn align(before: &[&[u8]], after: &[&[u8]]) -> Alignment {
    let before: Vec<&[u8]> = before.iter().map(|line| line.trim_ascii()).collect();
    let after: Vec<&[u8]> = after.iter().map(|line| line.trim_ascii()).collect();
    let operations = capture_diff_slices(Algorithm::Patience, &before, &after);
    let mut matching = Matching {
        before: &before,
        after: &after,
        old_index_of: vec![None; after.len()],
        is_old_matched: vec![false; before.len()],
    };
    for operation in &operations {
        if let DiffOp::Equal { .. } = operation {
            for (old, new) in operation.old_range().zip(operation.new_range()) {
                matching.link(old, new);
            }
        }
    }
    let in_place = matching.old_index_of.clone();
    matching.link_moved_lines();
    let is_moved = in_place
        .iter()
        .zip(&matching.old_index_of)
        .map(|(earlier, now)| earlier != now)
        .collect();
    for operation in &operations {
        let pair_count = operation.old_range().len() * operation.new_range().len();
        if matches!(operation, DiffOp::Replace { .. }) && pair_count <= MAX_PAIRS {
            matching.link_edited_lines(operation);
        }
    }

    let mut pairs = Vec::new();
    for operation in &operations {
        for old in operation.old_range() {
            if !matching.is_old_matched[old] {
                pairs.push((Some(old), None));
            }
        }
        for new in operation.new_range() {
            pairs.push((matching.old_index_of[new], Some(new)));
        }
    }
    Alignment { pairs, is_moved }
}

/// The lines that have been matched so far.
struct Matching<'a> {
    before: &'a [&'a [u8]],
    after: &'a [&'a [u8]],
    /// For each new line, the old line that it is matched with.
    old_index_of: Vec<Option<usize>>,
    is_old_matched: Vec<bool>,
}

/// The indices of the unmatched lines that have one text.
#[derive(Default)]
struct Occurrences {
    old: Vec<usize>,
    new: Vec<usize>,
}

/// An old line and a new line that may be one line, edited.
struct PossibleEdit {
    old: usize,
    new: usize,
    similarity: f64,
}

impl Matching<'_> {
    fn link(&mut self, old: usize, new: usize) {
        self.old_index_of[new] = Some(old);
        self.is_old_matched[old] = true;
    }

    /// Whether both lines exist and neither is matched yet.
    fn are_unmatched(&self, old: usize, new: usize) -> bool {
        self.is_old_matched.get(old) == Some(&false) && self.old_index_of.get(new) == Some(&None)
    }

    /// Matches each text that was removed in exactly one place and added in exactly one other, and the equal lines
    /// around it.
    fn link_moved_lines(&mut self) {
        let mut by_text = FxHashMap::<&[u8], Occurrences>::default();
        for (old, &text) in self.before.iter().enumerate() {
            if !self.is_old_matched[old] {
                by_text.entry(text).or_default().old.push(old);
            }
        }
        for (new, &text) in self.after.iter().enumerate() {
            if self.old_index_of[new].is_none() {
                by_text.entry(text).or_default().new.push(new);
            }
        }
        for text in self.after {
            // A line such as `}` is too common to show that anything moved.
            let is_distinctive = text.iter().any(u8::is_ascii_alphanumeric);
            if is_distinctive
                && let Some(occurrences) = by_text.get(text)
                && let [old] = occurrences.old[..]
                && let [new] = occurrences.new[..]
            {
                self.link_while_equal((old..).zip(new..));
                self.link_while_equal((0..old).rev().zip((0..new).rev()));
            }
        }
    }

    /// Matches pairs of an old and a new line, up to the first pair that is matched already or differs.
    fn link_while_equal(&mut self, pairs: impl Iterator<Item = (usize, usize)>) {
        for (old, new) in pairs {
            if !self.are_unmatched(old, new) || self.before[old] != self.after[new] {
                break;
            }
            self.link(old, new);
        }
    }

    /// Matches the similar lines of a replaced block, the most similar first.
    fn link_edited_lines(&mut self, block: &DiffOp) {
        let new_bigrams: Vec<Vec<u16>> = block
            .new_range()
            .map(|new| bigrams(self.after[new]))
            .collect();
        let mut edits = Vec::new();
        for old in block.old_range() {
            let old_bigrams = bigrams(self.before[old]);
            for (new, new_bigrams) in block.new_range().zip(&new_bigrams) {
                if self.are_unmatched(old, new) {
                    let similarity = similarity(&old_bigrams, new_bigrams);
                    edits.push(PossibleEdit {
                        old,
                        new,
                        similarity,
                    });
                }
            }
        }
        edits.retain(|edit| edit.similarity >= MIN_SIMILARITY);
        edits.sort_by(|one, other| other.similarity.total_cmp(&one.similarity));
        for PossibleEdit { old, new, .. } in edits {
            if self.are_unmatched(old, new) {
                self.link(old, new);
            }
        }
    }
}

/// Returns the sorted pairs of neighbouring bytes in a line, ignoring white space.
fn bigrams(line: &[u8]) -> Vec<u16> {
    let visible = line
        .iter()
        .copied()
        .filter(|byte| !byte.is_ascii_whitespace());
    let bytes: Vec<u8> = visible.take(COMPARED_BYTES).collect();
    let mut pairs: Vec<u16> = bytes
        .array_windows()
        .map(|&pair| u16::from_be_bytes(pair))
        .collect();
    pairs.sort_unstable();
    pairs
}

/// The Dice coefficient of two sorted lists: 0 if they share nothing, and 1 if they are equal.
fn similarity(left: &[u16], right: &[u16]) -> f64 {
    let mut left_index = 0;
    let mut right_index = 0;
    let mut shared = 0;
    while let (Some(left_item), Some(right_item)) = (left.get(left_index), right.get(right_index)) {
        shared += usize::from(left_item == right_item);
        left_index += usize::from(left_item <= right_item);
        right_index += usize::from(left_item >= right_item);
    }
    (2 * shared) as f64 / (left.len() + right.len()).max(1) as f64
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
        let pairs = align(&before, &after).pairs;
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
                .pairs
                .contains(&(Some(1), Some(2)))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_line_comes_once(before in "([a-d]{0,3}\\|){0,12}", after in "([a-d]{0,3}\\|){0,12}") {
            let before = lines(&before);
            let after = lines(&after);
            let pairs = align(&before, &after).pairs;
            let mut old: Vec<usize> = pairs.iter().filter_map(|pair| pair.0).collect();
            old.sort_unstable();
            prop_assert!(old.into_iter().eq(0..before.len()));
            prop_assert!(pairs.iter().filter_map(|pair| pair.1).eq(0..after.len()));
        }
    }
}
