//! Matching the source files of two builds, which may have been made in different directories.

use bstr::BStr;
use lineheat_model::profile::{library, path};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// A third-party file matches another only if their paths end in this many equal components. Fewer would match the
/// `src/lib.rs` of two different libraries.
const MIN_SHARED_FOR_THIRD_PARTY: usize = 3;

/// Two paths that may be the same file. Candidates sort from the worst match to the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    is_identical: bool,
    shared_components: usize,
    /// Of equally good matches, the one whose paths sort first is the best.
    paths: Reverse<[&'a BStr; 2]>,
}

/// Pairs each earlier path with the later path that has the longest common end.
///
/// Every path is in the result once. A file that only one side has is paired with `None`.
pub fn pair<'a>(before: &[&'a BStr], after: &[&'a BStr]) -> Vec<[Option<&'a BStr>; 2]> {
    let mut candidates = candidates(before, after);
    candidates.sort();

    let mut paired_before = FxHashSet::default();
    let mut paired_after = FxHashSet::default();
    let mut pairs = Vec::new();
    for candidate in candidates.into_iter().rev() {
        let Reverse([old, new]) = candidate.paths;
        if !paired_before.contains(old) && !paired_after.contains(new) {
            paired_before.insert(old);
            paired_after.insert(new);
            pairs.push([Some(old), Some(new)]);
        }
    }
    for &old in before.iter().filter(|&old| !paired_before.contains(old)) {
        pairs.push([Some(old), None]);
    }
    for &new in after.iter().filter(|&new| !paired_after.contains(new)) {
        pairs.push([None, Some(new)]);
    }
    pairs
}

fn candidates<'a>(before: &[&'a BStr], after: &[&'a BStr]) -> Vec<Candidate<'a>> {
    let mut after_by_name = FxHashMap::<&[u8], Vec<&BStr>>::default();
    for &new in after {
        after_by_name
            .entry(path::file_name(new))
            .or_default()
            .push(new);
    }
    let mut candidates = Vec::new();
    for &old in before {
        let Some(namesakes) = after_by_name.get(path::file_name(old)) else {
            continue;
        };
        for &new in namesakes {
            let is_identical = old == new;
            let shared_components = path::shared_suffix(old, new);
            let is_plausible = is_identical
                || shared_components >= MIN_SHARED_FOR_THIRD_PARTY
                || !(library::is_third_party(old) || library::is_third_party(new));
            if is_plausible {
                candidates.push(Candidate {
                    is_identical,
                    shared_components,
                    paths: Reverse([old, new]),
                });
            }
        }
    }
    candidates
}
