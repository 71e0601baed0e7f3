//! Grouping the lines of one loop or function into one entry.
//!
//! The samples in a hot loop fall on its lines almost by chance, and the loop is what has to change. A large line that
//! calls a library or waits has a cause of its own, so it stays an entry by itself.

use super::{Entry, Members};
use crate::query::{QueryEngine, RankedRow, outline::Outline, percent};
use indexmap::IndexMap;
use lineheat_model::profile::{Attribution, FileId, FunctionId, Profile};
use rustc_hash::FxHashMap;

/// A line or a loop is large from this share on, in percent. Smaller ones join the rest of their function.
const LARGE_SHARE: f64 = 10.0;

/// Several lines of one function.
pub struct LineGroup {
    /// The number of each line with its cost, largest first.
    pub lines: Vec<(u32, u64)>,
    /// The first line of the outermost loop, if all the lines are in that one loop.
    pub loop_start: Option<u32>,
}

/// Identifies a function in its source. The instances of a template are one function here.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SourceFunction {
    DeclaredAt(FileId, u32),
    Other(FileId, Option<FunctionId>),
}

impl SourceFunction {
    /// Returns `None` for a row that is not a line.
    fn of(profile: &Profile, row: &RankedRow) -> Option<Self> {
        let (file, _) = row.source_line()?;
        let (_, frame) = row.frame?;
        Some(match profile.start_line(frame) {
            0 => Self::Other(file, frame.function),
            start_line => Self::DeclaredAt(file, start_line),
        })
    }
}

/// Turns `rows`, which come largest first, into entries. Shares are of `whole`.
pub fn group<'a>(engine: &QueryEngine<'a>, rows: Vec<RankedRow<'a>>, whole: u64) -> Vec<Entry<'a>> {
    let profile = engine.profile;
    let is_large = |amount| percent(amount, whole) >= LARGE_SHARE;
    let is_heap = profile.metrics[engine.view.ranked].attribution == Attribution::AllocationSite;
    let mut entries = Vec::new();
    let mut by_function = IndexMap::<SourceFunction, Vec<RankedRow>>::new();
    for row in rows {
        let stands_alone =
            is_large(row.breakdown.amount) && (is_heap || has_own_cause(profile, &row));
        match SourceFunction::of(profile, &row) {
            Some(function) if !stands_alone => by_function.entry(function).or_default().push(row),
            _ => entries.push(Entry::new(row, Members::One)),
        }
    }

    let mut outlines = FxHashMap::default();
    for (function, mut rows) in by_function {
        // Only a large function can have a large loop, so the text of the others is not read.
        if rows.len() > 1 && is_large(amount_of(&rows)) {
            let (SourceFunction::DeclaredAt(file, _) | SourceFunction::Other(file, _)) = function;
            let outline = outlines
                .entry(file)
                .or_insert_with(|| Outline::of(&profile.files[file]));
            let by_loop = split_by_loop(profile, outline, std::mem::take(&mut rows));
            for (loop_start, in_loop) in by_loop {
                if loop_start.is_some() && is_large(amount_of(&in_loop)) {
                    entries.extend(join(in_loop, loop_start));
                } else {
                    rows.extend(in_loop);
                }
            }
            rows.sort_by_key(|row| std::cmp::Reverse(row.breakdown.amount));
        }
        entries.extend(join(rows, None));
    }
    entries
}

/// Whether most of a row's cost is in the code that it calls, in the kernel, or off-CPU.
fn has_own_cause(profile: &Profile, row: &RankedRow) -> bool {
    let breakdown = &row.breakdown;
    // Stepping an iterator is part of its loop.
    let callees = breakdown
        .callees
        .iter()
        .filter(|(callee, _)| !profile.function_name(callee.function).ends_with("::next"));
    let in_callees: u64 = callees.map(|(_, amount)| amount).sum();
    let outside_user_code = breakdown.time_in(|state| state.is_notable() && !state.is_runqueue());
    2 * in_callees.max(outside_user_code) > breakdown.amount
}

fn amount_of(rows: &[RankedRow]) -> u64 {
    rows.iter().map(|row| row.breakdown.amount).sum()
}

/// Divides a function's lines by the first line of their outermost loop.
fn split_by_loop<'a>(
    profile: &Profile,
    outline: &Outline,
    rows: Vec<RankedRow<'a>>,
) -> IndexMap<Option<u32>, Vec<RankedRow<'a>>> {
    let mut by_loop = IndexMap::<_, Vec<_>>::new();
    for row in rows {
        let loop_start = row.frame.and_then(|(_, frame)| {
            outline
                .loops_around(frame.line, profile.start_line(frame))
                .pop()
        });
        by_loop.entry(loop_start).or_default().push(row);
    }
    by_loop
}

/// Joins lines, which come largest first, into one entry. Returns `None` if there are no lines.
fn join(rows: Vec<RankedRow<'_>>, loop_start: Option<u32>) -> Option<Entry<'_>> {
    let line_of = |row: &RankedRow| Some((row.source_line()?.1, row.breakdown.amount));
    let lines: Vec<(u32, u64)> = rows.iter().filter_map(line_of).collect();
    let subjects = rows.iter().map(|row| row.subject).collect();
    let mut rows = rows.into_iter();
    let mut joined = rows.next()?;
    for row in rows {
        joined.absorb(&row);
    }
    let members = if lines.len() > 1 {
        Members::Lines(LineGroup { lines, loop_start })
    } else {
        Members::One
    };
    Some(Entry {
        subjects,
        ..Entry::new(joined, members)
    })
}
