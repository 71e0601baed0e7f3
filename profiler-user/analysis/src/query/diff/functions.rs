//! Matching the functions of two builds.
//!
//! Within one profile, a function is identified by its name, linkage name, file and start line. Between builds, any
//! edit higher up in a file moves the start line, and the build directory may differ. So two functions match if they
//! have the same name and linkage name, and are declared in [matching files](super::paths). The start line only
//! decides among several such functions, as among the closures of one Rust function.

use super::{AFTER, BEFORE, SIDES, paths};
use crate::query::namesakes;
use bstr::{BStr, ByteSlice};
use indexmap::{IndexMap, IndexSet};
use lineheat_model::profile::{Function, FunctionId, Profile, Table};
use rustc_hash::{FxBuildHasher, FxHashMap};

/// The names under which a function is shown.
pub struct FunctionLabel {
    /// The full name, with the parameters or the declaration that tell it from its namesakes.
    pub full: String,
    /// The same with the brief name.
    pub brief: String,
}

impl FunctionLabel {
    /// The label of something that is not a function, and so has no shorter form.
    pub(super) fn plain(text: &str) -> Self {
        Self {
            full: text.to_owned(),
            brief: text.to_owned(),
        }
    }
}

/// The id of a function that is the same on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MatchedId(u32);

/// The functions of both profiles, in which a function that both have is listed once.
pub struct MatchedFunctions<'a> {
    ids: [Table<FunctionId, MatchedId>; 2],
    /// The function that gives each [`MatchedId`] its label.
    shown: Vec<&'a Function>,
    /// The text that tells each of `shown` from its namesakes.
    suffixes: Vec<String>,
}

/// The parts of a function's identity, besides its name, that last from one build to the next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct StableKey<'a> {
    linkage_name: Option<&'a str>,
    /// A number that matching files of the two sides share.
    file: Option<usize>,
}

impl StableKey<'_> {
    fn known_parts(self) -> usize {
        usize::from(self.linkage_name.is_some()) + usize::from(self.file.is_some())
    }

    /// Whether the keys agree in every part that both of them have.
    fn is_compatible_with(self, other: Self) -> bool {
        fn agree<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
            one.is_none() || other.is_none() || one == other
        }
        agree(self.linkage_name, other.linkage_name) && agree(self.file, other.file)
    }
}

/// A function of one side that is waiting for its match.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    side: usize,
    id: FunctionId,
    function: &'a Function,
    key: StableKey<'a>,
}

impl<'a> MatchedFunctions<'a> {
    pub fn of(profiles: [&'a Profile; 2]) -> Self {
        let file_numbers = number_declaring_files(profiles);
        let mut by_name = IndexMap::<&str, Vec<Candidate>, FxBuildHasher>::default();
        for side in SIDES {
            for (id, function) in profiles[side].functions.entries() {
                let key = StableKey {
                    linkage_name: function.linkage_name.as_deref(),
                    file: function
                        .file
                        .as_ref()
                        .map(|file| file_numbers[side][file.as_bstr()]),
                };
                let candidate = Candidate {
                    side,
                    id,
                    function,
                    key,
                };
                by_name.entry(&function.name).or_default().push(candidate);
            }
        }

        let mut matched = Self {
            // Every function is in one of the groups below, so each of these ids is overwritten.
            ids: profiles.map(|profile| profile.functions.map(|_| MatchedId(0))),
            shown: Vec::new(),
            suffixes: Vec::new(),
        };
        for namesakes in by_name.into_values() {
            let unmatched = matched.match_equal_keys(namesakes);
            matched.match_partial_keys(unmatched);
        }
        matched.suffixes = namesakes::suffixes(&matched.shown);
        matched
    }

    /// The matched id of each function of one side.
    pub fn ids(&self, side: usize) -> &Table<FunctionId, MatchedId> {
        &self.ids[side]
    }

    pub fn label(&self, MatchedId(index): MatchedId) -> FunctionLabel {
        let function = self.shown[index as usize];
        let suffix = &self.suffixes[index as usize];
        FunctionLabel {
            full: function.label() + suffix,
            brief: function.brief_label() + suffix,
        }
    }

    /// Matches the namesakes whose keys are equal, and returns the rest.
    fn match_equal_keys(&mut self, namesakes: Vec<Candidate<'a>>) -> Vec<Candidate<'a>> {
        let mut by_key = IndexMap::<StableKey, [Vec<Candidate>; 2], FxBuildHasher>::default();
        for candidate in namesakes {
            by_key.entry(candidate.key).or_default()[candidate.side].push(candidate);
        }
        let mut unmatched = Vec::new();
        for mut sides in by_key.into_values() {
            for candidates in &mut sides {
                candidates.sort_by_key(|candidate| candidate.function.start_line);
            }
            sides.sort_by_key(Vec::len);
            let [fewer, mut more] = sides;
            if fewer.len() == more.len() {
                // An edit shifts the functions of a file, but seldom reorders them.
                for (one, other) in fewer.into_iter().zip(more) {
                    self.add(&[one, other]);
                }
                continue;
            }
            // One side has no samples in some of the functions, so their order says nothing.
            for one in fewer {
                let nearest = more.remove(nearest_start_line(&more, one.function.start_line));
                self.add(&[one, nearest]);
            }
            unmatched.extend(more);
        }
        unmatched
    }

    /// Matches the namesakes of which one side knows less, as when one build had no debuginfo.
    ///
    /// Such a function is matched with all those of the other side that it could be, since its cost may be theirs
    /// together. A function that has no match gets an id of its own.
    fn match_partial_keys(&mut self, mut unmatched: Vec<Candidate<'a>>) {
        unmatched.sort_by_key(|candidate| std::cmp::Reverse(candidate.key.known_parts()));
        while let Some(least_known) = unmatched.pop() {
            let could_be_the_same = |other: &mut Candidate| {
                other.side != least_known.side && other.key.is_compatible_with(least_known.key)
            };
            let mut group: Vec<Candidate> = unmatched.extract_if(.., could_be_the_same).collect();
            let is_ambiguous = group.len() > 1;
            group.push(least_known);
            if is_ambiguous {
                // The parameters or the declaration of one of several functions would mislabel the group.
                self.add_shown_as(&group, least_known.function);
            } else {
                self.add(&group);
            }
        }
    }

    /// Gives the functions one new id. The label is the later side's, unless only the earlier side shows parameters.
    fn add(&mut self, group: &[Candidate<'a>]) {
        let preferred = group
            .iter()
            .max_by_key(|candidate| (candidate.function.parameters.is_some(), candidate.side));
        if let Some(preferred) = preferred {
            self.add_shown_as(group, preferred.function);
        }
    }

    fn add_shown_as(&mut self, group: &[Candidate], shown: &'a Function) {
        let id = MatchedId(self.shown.len() as u32);
        self.shown.push(shown);
        for candidate in group {
            self.ids[candidate.side][candidate.id] = id;
        }
    }
}

/// Returns the index of the candidate that starts nearest to `line`. There must be at least one.
fn nearest_start_line(candidates: &[Candidate], line: u32) -> usize {
    (0..candidates.len())
        .min_by_key(|&index| candidates[index].function.start_line.abs_diff(line))
        .unwrap_or(0)
}

/// Numbers the files that declare each side's functions, so that matching files have the same number.
fn number_declaring_files(profiles: [&Profile; 2]) -> [FxHashMap<&BStr, usize>; 2] {
    let files = profiles.map(|profile| {
        let declaring = profile
            .functions
            .iter()
            .filter_map(|function| function.file.as_ref());
        let distinct: IndexSet<&BStr, FxBuildHasher> =
            declaring.map(|file| file.as_bstr()).collect();
        Vec::from_iter(distinct)
    });
    let mut numbers: [FxHashMap<&BStr, usize>; 2] = Default::default();
    for (number, pair) in paths::pair(&files[BEFORE], &files[AFTER])
        .into_iter()
        .enumerate()
    {
        for side in SIDES {
            if let Some(path) = pair[side] {
                numbers[side].insert(path, number);
            }
        }
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_in(file: &str, start_line: u32) -> Function {
        Function {
            file: Some(file.into()),
            start_line,
            ..Function::named("run")
        }
    }

    /// Returns the label of each function of each side. Functions that match have the same label.
    fn labels(before: &[Function], after: &[Function]) -> [Vec<String>; 2] {
        let profiles = [before, after].map(|functions| Profile {
            functions: functions.iter().cloned().collect(),
            ..Profile::default()
        });
        let matched = MatchedFunctions::of(profiles.each_ref());
        SIDES.map(|side| {
            matched
                .ids(side)
                .iter()
                .map(|&id| matched.label(id).full)
                .collect()
        })
    }

    #[test]
    fn static_functions_match_by_file_though_lines_and_directories_moved() {
        let before = [run_in("/old/a.c", 2), run_in("/old/b.c", 30)];
        let after = [run_in("/new/b.c", 2), run_in("/new/a.c", 30)];
        assert_eq!(
            labels(&before, &after),
            [["run (a.c)", "run (b.c)"], ["run (b.c)", "run (a.c)"]]
        );
    }

    #[test]
    fn overloads_match_by_linkage_name() {
        let overload = |linkage_name: &str, parameters: Option<&str>, start_line| Function {
            linkage_name: Some(linkage_name.to_owned()),
            parameters: parameters.map(str::to_owned),
            ..run_in("/a.cpp", start_line)
        };
        let before = [
            overload("_Z3runi", Some("(int)"), 1),
            overload("_Z3rund", Some("(double)"), 5),
        ];
        let [_, after] = labels(&before, &[overload("_Z3rund", None, 1)]);
        assert_eq!(after, ["run(double)"]);
    }

    #[test]
    fn namesakes_in_one_file_match_by_order_or_else_by_distance() {
        let before = [run_in("/a.rs", 10), run_in("/a.rs", 20)];
        let [shifted, _] = labels(&before, &[run_in("/a.rs", 20), run_in("/a.rs", 30)]);
        assert_eq!(shifted, ["run (a.rs:20)", "run (a.rs:30)"]);
        let [one_missing, _] = labels(&before, &[run_in("/a.rs", 22)]);
        assert_eq!(one_missing, ["run (a.rs:10)", "run (a.rs:22)"]);
    }

    #[test]
    fn a_function_without_debuginfo_matches_all_its_namesakes() {
        let [_, after] = labels(
            &[Function::named("run")],
            &[run_in("/a.c", 1), run_in("/b.c", 1)],
        );
        assert_eq!(after, ["run", "run"]);
    }
}
