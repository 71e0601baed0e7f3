//! The edits between two builds, each with the inclusive cost of its lines and of the function around them.
//!
//! A fix in a caller changes the self cost of its callees, and hardly its own. Its lines stand out only by their
//! inclusive cost. A new line that skips some work, such as `if (seen) continue;`, has no cost at all, so the cost of
//! its function is given too.

use super::{
    AFTER, BEFORE, Change, FileChange, LineChange, SIDES,
    files::indices_by_path,
    measure::{Measure, Sum},
    runqueue::RunqueueNormalisation,
    significance::SignificanceTest,
};
use crate::query::outline::Outline;
use bstr::{BStr, ByteSlice};
use indexmap::IndexMap;
use lineheat_model::profile::{FunctionId, Profile, Table, function::brief};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, ops::RangeInclusive};

/// The edited lines of one function, or those of a file that are in no function of the profiles.
pub struct Edit {
    /// An index into [`Diff::files`](super::Diff::files).
    pub file: usize,
    /// The function that the lines are in.
    pub function: Option<EditedFunction>,
    /// The lines. Those whose cost changed beyond the noise come first, largest change first, and the others follow in
    /// the file's order.
    pub lines: Vec<EditedLine>,
}

/// A function that has edited lines.
pub struct EditedFunction {
    /// The function's brief name.
    pub name: String,
    /// The function's inclusive cost.
    pub change: Change,
}

/// A line that was added, removed, changed or moved.
pub struct EditedLine {
    /// An index into [`FileChange::lines`].
    pub line: usize,
    /// The line's inclusive cost.
    pub change: Change,
}

/// The code whose inclusive cost is summed.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Target {
    Line {
        file: usize,
        line: usize,
    },
    /// A function goes by its name, because its first line may be among the edited ones.
    Function {
        file: usize,
        name: String,
    },
}

/// A function's name, with its lines in one version of its file.
struct Extent {
    name: String,
    lines: RangeInclusive<u32>,
}

/// A line that may count as edited, before its cost is known.
struct Candidate {
    line: usize,
    function: Option<String>,
}

/// Finds the edits, and returns the one that changed the most cost first.
pub fn find(
    files: &[FileChange],
    measures: [Measure; 2],
    normalisations: &[RunqueueNormalisation; 2],
    test: &SignificanceTest,
) -> Vec<Edit> {
    let profiles = measures.map(|measure| measure.profile);
    let candidates: Vec<Vec<Candidate>> = files
        .iter()
        .map(|file| candidates_in(file, profiles))
        .collect();
    let mut sums = IndexMap::<Target, [Sum; 2]>::new();
    for (file, in_file) in candidates.iter().enumerate() {
        for Candidate { line, function } in in_file {
            sums.entry(Target::Line { file, line: *line }).or_default();
            if let Some(name) = function.clone() {
                sums.entry(Target::Function { file, name }).or_default();
            }
        }
    }
    if sums.is_empty() {
        return Vec::new();
    }
    for side in SIDES {
        add_costs(
            &mut sums,
            files,
            side,
            measures[side],
            &normalisations[side],
        );
    }

    let change_of = |target: Target| test.change(sums[&target].each_ref());
    let mut edits = IndexMap::new();
    for (file, in_file) in candidates.into_iter().enumerate() {
        for Candidate { line, function } in in_file {
            let change = change_of(Target::Line { file, line });
            // A line that was only moved or indented may have left a loop, but more often it has just gone with its block.
            if !changes_code(&files[file].lines[line]) && !change.is_significant() {
                continue;
            }
            let edit = edits
                .entry((file, function.clone()))
                .or_insert_with(|| Edit {
                    file,
                    function: function.map(|name| EditedFunction {
                        change: change_of(Target::Function {
                            file,
                            name: name.clone(),
                        }),
                        name,
                    }),
                    lines: Vec::new(),
                });
            edit.lines.push(EditedLine { line, change });
        }
    }
    let mut edits: Vec<Edit> = edits.into_values().collect();
    for edit in &mut edits {
        edit.lines
            .sort_by_key(|line| Reverse(line.change.significant_size()));
    }
    edits.sort_by_key(|edit| Reverse(edit.weight()));
    edits
}

impl Edit {
    /// Orders edits. A change on an edited line is better evidence than one somewhere in its function, which may have
    /// come from an edit in a callee. So both count.
    fn weight(&self) -> (u64, u64) {
        let of_line = self
            .lines
            .first()
            .map_or(0, |line| line.change.significant_size());
        let function = self.function.as_ref().map(|function| function.change);
        let of_function = function.map_or(0, Change::significant_size);
        (
            of_line.saturating_add(of_function),
            function.map_or(0, Change::size),
        )
    }
}

/// Returns the code of one version of a line, without its indentation and its comment.
fn code_of<'a>(line: &LineChange<'a>, side: usize) -> Option<&'a [u8]> {
    let code = Outline::of_lines(vec![line.texts[side]?]).code(1);
    // A directive such as `#define SIZE 4096` has no place in an outline, but an edit of it matters.
    let directive = line.texts[side]
        .map(<[u8]>::trim_ascii)
        .filter(|text| text.starts_with(b"#"));
    code.or(directive)
        .filter(|code| code.iter().any(u8::is_ascii_alphanumeric))
}

fn changes_code(line: &LineChange) -> bool {
    code_of(line, BEFORE) != code_of(line, AFTER)
}

fn candidates_in(file: &FileChange, profiles: [&Profile; 2]) -> Vec<Candidate> {
    let is_candidate = |line: &LineChange| {
        let differs = line.is_moved || line.texts[BEFORE] != line.texts[AFTER];
        differs && SIDES.iter().any(|&side| code_of(line, side).is_some())
    };
    if !file.is_aligned() || !file.lines.iter().any(is_candidate) {
        return Vec::new();
    }
    let extents = SIDES.map(|side| function_extents(file, side, profiles[side]));
    let mut candidates = Vec::new();
    // A line that one version does not have stands, in that version, just after the line before it.
    let mut positions = [0; 2];
    for (index, line) in file.lines.iter().enumerate() {
        positions = SIDES.map(|side| line.numbers[side].unwrap_or(positions[side]));
        if !is_candidate(line) {
            continue;
        }
        let function_on = |side: usize| {
            let is_around = |extent: &&Extent| {
                let is_after_end =
                    line.numbers[side].is_none() && positions[side] == *extent.lines.end();
                extent.lines.contains(&positions[side]) && !is_after_end
            };
            // A closure in Go has the extent of the function around it, and a longer name.
            let innermost = extents[side]
                .iter()
                .filter(is_around)
                .max_by_key(|extent| (extent.lines.start(), Reverse(extent.name.len())))?;
            Some(innermost.name.clone())
        };
        candidates.push(Candidate {
            line: index,
            function: function_on(AFTER).or_else(|| function_on(BEFORE)),
        });
    }
    candidates
}

/// Returns the functions of one version of a file that are on some stack.
fn function_extents(file: &FileChange, side: usize, profile: &Profile) -> Vec<Extent> {
    let Some(source) = [file.earlier_source, file.source][side] else {
        return Vec::new();
    };
    let outline = Outline::of(source);
    let mut extents = Vec::new();
    for (id, place) in function_places(profile).entries() {
        let Some(place) = place.filter(|place| place.path == source.path) else {
            continue;
        };
        let function = &profile.functions[id];
        let start = match function.start_line {
            0 => outline.outermost_header(place.line),
            start_line => Some(start_line),
        };
        if let Some(start) = start
            && let Some(end) = outline.function_end(start)
        {
            extents.push(Extent {
                name: brief(&function.name),
                lines: start..=end,
            });
        }
    }
    extents
}

/// A line of a function's source.
#[derive(Clone, Copy)]
struct FunctionPlace<'a> {
    path: &'a BStr,
    line: u32,
}

/// Returns where each function is declared. Go's debuginfo may not say, and a line of the function's code stands in.
fn function_places(profile: &Profile) -> Table<FunctionId, Option<FunctionPlace<'_>>> {
    let mut places = Table::default();
    for function in profile.functions.iter() {
        let path = function.file.as_ref().filter(|_| function.start_line != 0);
        places.push(path.map(|path| FunctionPlace {
            path: path.as_bstr(),
            line: function.start_line,
        }));
    }
    for frame in profile
        .locations
        .iter()
        .flat_map(|location| &location.frames)
    {
        if let (Some(function), Some((file, line))) = (frame.function, frame.source_line()) {
            let path = profile.files[file].path.as_bstr();
            places[function].get_or_insert(FunctionPlace { path, line });
        }
    }
    places
}

/// Adds one side's inclusive cost to each of the `sums`.
fn add_costs(
    sums: &mut IndexMap<Target, [Sum; 2]>,
    files: &[FileChange],
    side: usize,
    measure: Measure,
    normalisation: &RunqueueNormalisation,
) {
    let Measure { profile, view, .. } = measure;
    let file_indices = &indices_by_path(files)[side];
    let file_of = profile
        .files
        .map(|file| file_indices.get(file.path.as_bstr()).copied());
    let places = function_places(profile);
    let sum_of_function: Table<FunctionId, Option<usize>> = places
        .entries()
        .map(|(id, place)| {
            let file = *file_indices.get(place.as_ref()?.path)?;
            let name = brief(&profile.functions[id].name);
            sums.get_index_of(&Target::Function { file, name })
        })
        .collect();
    let mut sum_of_line = FxHashMap::default();
    for (index, target) in sums.keys().enumerate() {
        if let &Target::Line { file, line } = target
            && let Some(number) = files[file].lines[line].numbers[side]
        {
            sum_of_line.insert((file, number), index);
        }
    }

    let mut on_stack = Vec::new();
    for sample in view.samples_with(measure.index) {
        for site in sample.frames.sites(profile) {
            on_stack.extend(site.frame.function.and_then(|id| sum_of_function[id]));
            if let Some((id, number)) = site.frame.source_line()
                && let Some(file) = file_of[id]
            {
                on_stack.extend(sum_of_line.get(&(file, number)));
            }
        }
        // Recursion counts once.
        on_stack.sort_unstable();
        on_stack.dedup();
        let amount = normalisation.apply(
            profile,
            sample.run,
            sample.labels,
            sample.amounts[measure.index],
        );
        for index in on_stack.drain(..) {
            sums[index][side].add(sample.run, amount, measure.variance_of(sample));
        }
    }
}
