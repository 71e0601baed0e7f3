//! A source file with counts in its margin.

mod plain;
mod syntax;
mod terminal;

pub use plain::without_source;
pub use terminal::{Terminal, shown};

use super::Report;
use lineheat_analysis::query::{Cost, FileCosts, Row};
use lineheat_model::profile::{FileId, Function, SourceFile, names_function};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeMap, ops::RangeInclusive};

/// Something shown under a line, such as one of its instructions.
pub struct Remark {
    pub count: u64,
    /// Safe for a terminal.
    pub text: String,
}

/// By file and line.
pub type Remarks = FxHashMap<(FileId, u32), Vec<Remark>>;

#[derive(Default)]
pub struct Options {
    /// Lines shown around each hit line; `None` for whole files.
    pub context: Option<u32>,
    /// Whether the margin includes what a line called.
    pub totals: bool,
    pub remarks: Remarks,
    pub filter: Filter,
}

/// Which hit lines are shown. By default, all.
#[derive(Clone, Default)]
pub struct Filter {
    /// In percent.
    pub threshold: f64,
    /// Patterns, one of which a line's function must match, if there are any.
    pub functions: Vec<String>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.threshold == 0.0 && self.functions.is_empty()
    }

    fn names(&self, report: &Report, row: &Row) -> bool {
        let unknown = Function::named(report.profile.function_name(None));
        let function = row
            .frame
            .function
            .map_or(&unknown, |id| &report.profile.functions[id]);
        self.functions.is_empty()
            || self
                .functions
                .iter()
                .any(|pattern| names_function(pattern, function))
    }

    /// For a row that no listing shows.
    pub fn keeps(&self, report: &Report, row: &Row) -> bool {
        row.cost.own.margin != 0
            && report.percent(row.cost.own.margin) >= self.threshold
            && self.names(report, row)
    }
}

pub struct Listing<'a> {
    report: &'a Report<'a>,
    options: &'a Options,
    costs: &'a FileCosts,
    pub file: &'a SourceFile,
    text: Vec<&'a [u8]>,
    /// The margin of each line that has one.
    pub counts: BTreeMap<u32, u64>,
    /// Those of them that the filter keeps. The others are shown only as their context.
    wanted: Vec<u32>,
}

impl<'a> Listing<'a> {
    /// The files that have both text and counts, hottest first.
    pub fn all(report: &'a Report, options: &'a Options) -> impl Iterator<Item = Self> {
        Self::with_or_without_text(report, options).filter(|listing| listing.file.text.is_some())
    }

    pub fn with_or_without_text(
        report: &'a Report,
        options: &'a Options,
    ) -> impl Iterator<Item = Self> {
        lineheat_analysis::workers::prepare();
        let filter = &options.filter;
        let named = report
            .lines
            .rows
            .iter()
            .filter(|row| !filter.functions.is_empty() && filter.names(report, row));
        let named = FxHashSet::from_iter(named.filter_map(|row| row.frame.source_line()));
        let listings = report.lines.files.par_iter().filter_map(move |costs| {
            let count = |cost: &Cost| {
                if options.totals {
                    cost.total.margin
                } else {
                    cost.own.margin
                }
            };
            let counts = costs
                .lines
                .iter()
                .map(|(&line, cost)| (line, count(cost)))
                .filter(|(_, count)| *count != 0);
            let (counts, file): (BTreeMap<_, _>, _) =
                (counts.collect(), &report.profile.files[costs.file]);
            let is_named =
                |line| filter.functions.is_empty() || named.contains(&(costs.file, line));
            let is_wanted =
                |line: &u32| is_named(*line) && report.percent(counts[line]) >= filter.threshold;
            let wanted = Vec::from_iter(counts.keys().copied().filter(is_wanted));
            (!wanted.is_empty()).then(|| Self {
                report,
                options,
                costs,
                file,
                text: file.lines(),
                counts,
                wanted,
            })
        });
        listings.collect::<Vec<_>>().into_iter()
    }

    /// What was charged to the file.
    pub fn hits(&self) -> u64 {
        self.costs.own
    }

    /// The runs of lines to show.
    fn runs(&self) -> Vec<RangeInclusive<u32>> {
        windows(
            self.wanted.iter().copied(),
            self.options.context,
            self.text.len() as u32,
        )
    }

    fn remarks(&self, line: u32) -> &[Remark] {
        self.options
            .remarks
            .get(&(self.costs.file, line))
            .map_or(&[], Vec::as_slice)
    }

    /// A stale file can have hits beyond its end.
    fn text_of(&self, line: u32) -> Option<&'a [u8]> {
        self.text.get(line as usize - 1).copied()
    }
}

/// The runs of lines to show, counted from 1, around the sorted `hit` lines of
/// a file of `length` lines. Hit lines beyond its end get no context.
pub fn windows(
    hit: impl Iterator<Item = u32>,
    context: Option<u32>,
    length: u32,
) -> Vec<RangeInclusive<u32>> {
    let context = context.unwrap_or(u32::MAX);
    let mut runs: Vec<RangeInclusive<u32>> =
        Vec::from_iter((context == u32::MAX && length > 0).then_some(1..=length));
    for line in hit {
        let (first, last) = match line > length {
            true => (line, line),
            false => (
                line.saturating_sub(context).max(1),
                line.saturating_add(context).min(length),
            ),
        };
        match runs.last_mut() {
            Some(run) if first - 1 <= *run.end() => *run = *run.start()..=last.max(*run.end()),
            _ => runs.push(first..=last),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn windows_hold_exactly_the_lines_near_hits(
            hit in prop::collection::btree_set(1..60u32, 0..8),
            context in prop::option::of(0..6u32),
            length in 0..50u32,
        ) {
            let runs = super::windows(hit.iter().copied(), context, length);
            let is_near = |line: u32| context.is_none_or(|n| hit.iter().any(|&h| h <= length && h.abs_diff(line) <= n));
            let expected: Vec<u32> = (1..60).filter(|&line| hit.contains(&line) || (line <= length && is_near(line))).collect();
            prop_assert_eq!(runs.iter().cloned().flatten().collect::<Vec<_>>(), expected);
            prop_assert!(runs.windows(2).all(|pair| pair[0].end() + 1 < *pair[1].start()));
        }
    }
}
