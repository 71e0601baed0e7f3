//! Source files with their costs in the margin.
//!
//! There are two forms. A [`Listing`] is stap-profile-annotate's: one binary's counts before the source's own bytes.
//! A [`TerminalListing`] is for people, and has the shares and reasons that every other output has.

mod plain;
mod syntax;
mod terminal;

pub use plain::{FunctionNames, Listing, without_source};
pub use terminal::TerminalListing;

use super::{Report, without_byte_order_mark};
use crate::console::printable;
use lineheat_analysis::query::{Cost, Row};
use lineheat_model::profile::{Function, flow::SourceLine, names_function};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

const TAB_WIDTH: usize = 8;

/// A row under a source line, such as one of the line's instructions.
pub struct Remark {
    pub count: u64,
    /// The text, which must be safe for a terminal.
    pub text: String,
}

pub type Remarks = FxHashMap<SourceLine, Vec<Remark>>;

#[derive(Default)]
pub struct Options {
    /// The number of lines shown around each hit line, or `None` for whole files.
    pub context: Option<u32>,
    /// Whether the margin shows inclusive costs.
    pub is_inclusive: bool,
    pub remarks: Remarks,
    pub filter: Filter,
}

impl Options {
    /// Returns the count in the margin of a line with this cost.
    fn margin(&self, cost: &Cost) -> u64 {
        if self.is_inclusive {
            cost.inclusive.margin
        } else {
            cost.self_cost.margin
        }
    }
}

/// Chooses the hit lines that are shown. By default, all are.
#[derive(Clone, Default)]
pub struct Filter {
    /// The minimum share of a line, in percent.
    pub threshold: f64,
    /// If there are any patterns, a line's function must match one of them.
    pub functions: Vec<String>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.threshold == 0.0 && self.functions.is_empty()
    }

    fn matches_function(&self, report: &Report, row: &Row) -> bool {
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

    /// Returns the lines of the functions that match, or `None` if the filter names no function.
    fn lines_of_functions(&self, report: &Report) -> Option<Vec<SourceLine>> {
        if self.functions.is_empty() {
            return None;
        }
        let rows = report
            .lines()
            .rows
            .iter()
            .filter(|row| self.matches_function(report, row));
        Some(rows.filter_map(|row| row.frame.source_line()).collect())
    }

    /// Whether a row that has no source text passes the filter.
    pub fn keeps(&self, report: &Report, row: &Row) -> bool {
        let margin = row.cost.self_cost.margin;
        margin != 0
            && report.percent(margin) >= self.threshold
            && self.matches_function(report, row)
    }
}

/// Returns the ranges of lines to show around the sorted `hit_lines` of a file of `length` lines. Lines count from 1.
///
/// Without a `context`, the whole file is shown. A stale file can have hit lines beyond its end, which get no context.
pub fn windows(
    hit_lines: impl Iterator<Item = u32>,
    context: Option<u32>,
    length: u32,
) -> Vec<RangeInclusive<u32>> {
    let context = context.unwrap_or(u32::MAX);
    let mut ranges: Vec<RangeInclusive<u32>> = Vec::new();
    if context == u32::MAX && length > 0 {
        ranges.push(1..=length);
    }
    for line in hit_lines {
        let window = if line > length {
            line..=line
        } else {
            line.saturating_sub(context).max(1)..=line.saturating_add(context).min(length)
        };
        match ranges.last_mut() {
            Some(last) if window.start() - 1 <= *last.end() => {
                *last = *last.start()..=*window.end().max(last.end())
            }
            _ => ranges.push(window),
        }
    }
    ranges
}

/// Returns a source line as a terminal or a page shows it. Tabs become spaces, since a margin would move their stops.
pub fn shown(line: &[u8]) -> String {
    let line = printable(without_byte_order_mark(line).trim_ascii_end());
    let mut text = String::new();
    let mut columns_since_tab = 0;
    for (index, part) in line.split('\t').enumerate() {
        if index > 0 {
            text += &" ".repeat(TAB_WIDTH - columns_since_tab % TAB_WIDTH);
        }
        text += part;
        columns_since_tab = part.chars().count();
    }
    text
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
            let ranges = super::windows(hit.iter().copied(), context, length);
            let is_near_a_hit = |line: u32| match context {
                Some(context) => hit.iter().any(|&hit| hit <= length && hit.abs_diff(line) <= context),
                None => true,
            };
            let is_expected = |line: &u32| hit.contains(line) || (*line <= length && is_near_a_hit(*line));
            let expected: Vec<u32> = (1..60).filter(is_expected).collect();
            prop_assert_eq!(ranges.iter().cloned().flatten().collect::<Vec<_>>(), expected);
            prop_assert!(ranges.windows(2).all(|pair| pair[0].end() + 1 < *pair[1].start()));
        }
    }
}
