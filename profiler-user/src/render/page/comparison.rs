//! The data of the web page that compares two profiles. `viewer/data.d.ts` describes it for the page's scripts.
//!
//! The page shows the results of `diff`, and computes none of its own.

use super::sources::Sources;
use crate::{
    console::printable,
    render::{
        diff::{caveats, verdict},
        paint::Screen,
    },
};
use lineheat_analysis::query::{
    Focus, View,
    diff::{self, BEFORE, CallChange, Diff, DiffInput, FileChange, LineChange, Total},
};
use lineheat_model::profile::{Profile, path};
use serde::Serialize;
use std::io::{self, Write};

/// A line's number before and after. The number is 0 on a side that does not have the line.
type LineNumbers = [u32; 2];

#[derive(Serialize)]
pub struct Comparison {
    titles: [String; 2],
    opens_on_everything: bool,
    has_callers: bool,
    /// The comparison of all code, and then that of the user's own code if both sides have any.
    scopes: Vec<Scope>,
    texts: Sources,
}

/// The comparison under one focus.
#[derive(Serialize)]
struct Scope {
    heading: String,
    unit: String,
    verdict: String,
    warnings: Vec<String>,
    notes: Vec<String>,
    files: Vec<ChangedFile>,
    /// The module, the name and the change of each function that has no lines.
    unresolved: Vec<(String, String, Change)>,
    calls: Vec<Call>,
}

#[derive(Serialize)]
struct Change {
    before: u64,
    after: u64,
    is_significant: bool,
}

#[derive(Serialize)]
struct ChangedFile {
    path: String,
    short: String,
    /// The indices in [`Comparison::texts`] of the earlier and the later text.
    texts: [Option<usize>; 2],
    is_by_number: bool,
    /// The rows of the listing, if both texts are known.
    alignment: Vec<RowRange>,
    /// The lines that have cost.
    changes: Vec<(LineNumbers, Change)>,
}

/// Rows whose line numbers count up together: the numbers of the first row, and the number of rows.
#[derive(Serialize)]
struct RowRange(LineNumbers, u32);

/// A frame of the differential flame graph.
#[derive(Serialize)]
struct Call {
    caller: Option<usize>,
    name: String,
    brief: String,
    change: Change,
    /// An index into [`Scope::files`], and the line's number on one side.
    line: Option<(usize, LineNumbers)>,
}

impl From<diff::Change> for Change {
    fn from(change: diff::Change) -> Self {
        Self {
            before: change.before,
            after: change.after,
            is_significant: change.is_significant(),
        }
    }
}

impl From<CallChange> for Call {
    fn from(call: CallChange) -> Self {
        let line = call.line.map(|line| {
            let mut numbers = [0; 2];
            numbers[line.side] = line.number;
            (line.file, numbers)
        });
        Self {
            caller: call.caller,
            name: printable(call.label.full),
            brief: printable(call.label.brief),
            change: call.change.into(),
            line,
        }
    }
}

impl Comparison {
    /// Compares the earlier of `sides` with the later. The error is a message with the cause and its fix.
    pub fn of(mut sides: [(Profile, View); 2], opens_on_everything: bool) -> Result<Self, String> {
        let mut page = Self {
            titles: sides
                .each_ref()
                .map(|(profile, _)| printable(profile.title())),
            opens_on_everything,
            has_callers: sides.iter().all(|(profile, _)| profile.has_callers()),
            scopes: Vec::new(),
            texts: Sources::default(),
        };
        for (_, view) in &mut sides {
            view.focus = Focus::default();
        }
        page.add_scope(&sides)?;
        for (profile, view) in &mut sides {
            view.focus = Focus::by_rules_or_on_own_code(profile);
        }
        if sides.iter().all(|(_, view)| !view.focus.is_empty()) {
            page.add_scope(&sides)?;
        }
        Ok(page)
    }

    fn add_scope(&mut self, sides: &[(Profile, View); 2]) -> Result<(), String> {
        let inputs = sides
            .each_ref()
            .map(|(profile, view)| DiffInput { profile, view });
        let diff = diff::diff(inputs, Total::Metric)?;
        let calls = diff::calls(inputs, &diff)?;
        let unresolved = diff.unresolved.iter().map(|entry| {
            (
                printable(entry.module),
                printable(&entry.function.brief),
                entry.change.into(),
            )
        });
        let before = inputs[BEFORE];
        let scope = Scope {
            heading: super::metrics::heading(before.profile, before.view.ranked, diff.unit),
            unit: diff.unit.to_owned(),
            verdict: verdict(&diff, Screen::PLAIN),
            warnings: warnings(&diff, inputs),
            notes: caveats(&diff),
            files: diff.files.iter().map(|file| self.add_file(file)).collect(),
            unresolved: unresolved.collect(),
            calls: calls.into_iter().map(Call::from).collect(),
        };
        self.scopes.push(scope);
        Ok(())
    }

    /// Adds the file's texts to the page, and returns its changes.
    fn add_file(&mut self, file: &FileChange) -> ChangedFile {
        let texts = [file.earlier_source, file.source].map(|source| self.texts.add(source?));
        let has_both_texts = texts.iter().all(Option::is_some);
        let with_cost = file.lines.iter().filter(|line| line.change.has_cost());
        ChangedFile {
            path: printable(file.path),
            short: printable(path::file_name(file.path)),
            texts,
            is_by_number: file.by_number,
            alignment: if has_both_texts {
                row_ranges(&file.lines)
            } else {
                Vec::new()
            },
            changes: with_cost
                .map(|line| (line_numbers(line), line.change.into()))
                .collect(),
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        super::write(out, super::COMPARISON, self)
    }
}

/// The warnings of the comparison, followed by those of the two recordings.
fn warnings(diff: &Diff, inputs: [DiffInput; 2]) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(mismatch) = &diff.ending_mismatch {
        warnings.push(format!(
            "{mismatch}, so the two may not have done the same work"
        ));
    }
    warnings.extend_from_slice(&diff.warnings);
    for (side, input) in ["before", "after"].into_iter().zip(inputs) {
        for warning in input.profile.warnings() {
            warnings.push(format!("{side}: {warning}"));
        }
    }
    warnings.into_iter().map(printable).collect()
}

fn line_numbers(line: &LineChange) -> LineNumbers {
    line.numbers.map(|number| number.unwrap_or(0))
}

/// Compresses the lines' numbers into ranges, since most lines simply follow the one before.
fn row_ranges(lines: &[LineChange]) -> Vec<RowRange> {
    let mut ranges = Vec::<RowRange>::new();
    for line in lines {
        let numbers = line_numbers(line);
        match ranges.last_mut() {
            Some(range) if range.next_row() == numbers => range.1 += 1,
            _ => ranges.push(RowRange(numbers, 1)),
        }
    }
    ranges
}

impl RowRange {
    /// The numbers that a row needs in order to extend this range.
    fn next_row(&self) -> LineNumbers {
        let Self(first, length) = *self;
        first.map(|number| {
            if number == 0 {
                0
            } else {
                number.saturating_add(length)
            }
        })
    }
}
