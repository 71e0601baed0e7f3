//! The output of `diff` and `compare`: the change in the total, the edits, the largest changes, and their source.

mod edits;
mod hunks;
mod json;

pub use json::write_json;

use super::{
    Format, amount,
    listing::shown,
    markdown,
    paint::{self, Screen},
    paths,
    table::{self, Cell},
};
use crate::console::printable;
use anstyle::Style;
use indexmap::IndexSet;
use lineheat_analysis::query::diff::{
    AFTER, BEFORE, Change, Diff, FileChange, LineChange, NoiseSource, RankedChange,
};
use lineheat_model::profile::path;
use std::io::{self, Write};

/// The number of rows in the table of the largest changes.
const LARGEST_COUNT: usize = 10;

/// A comparison, with the options for writing it.
pub struct Text<'a> {
    pub diff: &'a Diff<'a>,
    pub screen: Screen,
    /// The number of source lines to show before and after each change.
    pub context: u32,
}

impl Text<'_> {
    pub fn write(&self, out: &mut dyn Write, format: Format) -> io::Result<()> {
        match format {
            Format::Text => self.write_text(out),
            Format::Markdown => write_markdown(out, self.diff),
            Format::Quickfix => write_quickfix(out, self.diff),
            Format::Json => write_json(out, self.diff),
        }
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { diff, screen, .. } = *self;
        let metric = screen.paint(paint::BOLD, printable(diff.metric));
        screen.write_wrapped(out, &format!("{metric} {}", verdict(diff, screen)))?;
        for caveat in caveats(diff) {
            screen.write_wrapped(out, &caveat)?;
        }
        if !diff.edits.is_empty() {
            let title = screen.paint(paint::BOLD, "Edited lines");
            writeln!(out, "\n{title}, by inclusive cost")?;
            table::write(out, screen, &edits::cells(diff))?;
            if let Some(omission) = edits::omission(diff) {
                writeln!(out, "  {}", screen.paint(paint::DIM, omission))?;
            }
        }
        let largest = diff.largest(LARGEST_COUNT);
        if !largest.is_empty() {
            let title = screen.paint(paint::BOLD, "Largest changes");
            writeln!(out, "\n{title} (~ is within the noise)")?;
            table::write(out, screen, &cells(&largest, diff.unit))?;
        }
        let edited_files = edits::shown_edits(diff).iter().map(|edit| edit.file);
        for file in IndexSet::<usize>::from_iter(edited_files.chain(0..diff.files.len())) {
            self.write_file(out, file)?;
        }
        Ok(())
    }
}

fn write_markdown(out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    let metric = markdown::code(&printable(diff.metric));
    let verdict = markdown::prose(&verdict(diff, Screen::PLAIN));
    writeln!(out, "{metric} **{verdict}**\n")?;
    for caveat in caveats(diff) {
        writeln!(out, "- {caveat}")?;
    }
    for warning in diff.ending_mismatch.iter().chain(&diff.warnings) {
        writeln!(out, "- Warning: {}.", markdown::prose(&printable(warning)))?;
    }
    writeln!(out, "- {}\n", markdown::prose("~ is within the noise."))?;
    if !diff.edits.is_empty() {
        writeln!(out, "Edited lines, by inclusive cost:\n")?;
        table::write_markdown(out, &edits::cells(diff))?;
        if let Some(omission) = edits::omission(diff) {
            writeln!(out, "\n{omission}")?;
        }
        writeln!(out, "\nLargest changes:\n")?;
    }
    table::write_markdown(out, &cells(&diff.largest(LARGEST_COUNT), diff.unit))
}

fn write_quickfix(out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    let entries = diff.largest(LARGEST_COUNT).into_iter().map(|ranked| {
        // An editor has the later version of a file.
        let place = match ranked {
            RankedChange::Line(file, line) => file.source.zip(line.numbers[AFTER]),
            RankedChange::Unresolved(_) => None,
        };
        let change = ranked.change();
        let [before, after] = amounts(change, diff.unit);
        let (difference, _) = difference(change, diff.unit);
        let caveat = if change.is_significant() {
            ""
        } else {
            ", within the noise"
        };
        (
            place,
            format!("{difference}, from {before} to {after}{caveat}"),
        )
    });
    paths::write_quickfix(out, entries)
}

/// The sentence that says how the total changed, and whether that is beyond the noise.
pub fn verdict(diff: &Diff, screen: Screen) -> String {
    let Diff { total, unit, .. } = *diff;
    let [before, after] = amounts(total, unit);
    let (difference, style) = difference(total, unit);
    let change = screen.paint(style, format!("{difference} ({:+.1}%)", total.percent()));
    let mut verdict = format!("{before} to {after}: {change}");
    let noise = total.noise as u64;
    if noise != 0 {
        let relation = if total.is_significant() {
            "beyond"
        } else {
            "within"
        };
        verdict += &format!(", {relation} the noise of ±{}", amount(noise, unit));
        if diff.noise_from == Some(NoiseSource::Sampling) {
            verdict += " from sampling";
        }
    }
    verdict
}

/// The sentences that say how the figures were made, and how far to trust them.
pub fn caveats(diff: &Diff) -> Vec<String> {
    let mut caveats = Vec::new();
    if diff.runs != [1, 1] {
        let [before, after] = diff.runs;
        caveats.push(format!(
            "Each figure is the mean of a run, from {before} before and {after} after."
        ));
    }
    match diff.noise_from {
        Some(NoiseSource::Sampling) => caveats.push(
            "With one run a side, only sampling noise is known. Runs differ by more; `lineheat compare` or \
             `record --repeat 5` measures that."
                .to_owned(),
        ),
        Some(NoiseSource::FewRuns) => {
            caveats.push("That is too few to know well how runs differ; five a side are enough.".to_owned());
        }
        Some(NoiseSource::Runs) | None => {}
    }
    if diff.has_notable_discount() {
        let [before, after] = diff.discounted.map(|time| amount(time, diff.unit));
        caveats.push(format!(
            "Waits for a CPU that other programs caused are left out: {before} before and {after} after."
        ));
    }
    caveats
}

/// Formats the cost before and the cost after.
fn amounts(change: Change, unit: &str) -> [String; 2] {
    [change.before, change.after].map(|value| amount(value, unit))
}

/// Formats the signed difference, and returns the style to show it in. A tilde marks a change within the noise.
fn difference(change: Change, unit: &str) -> (String, Style) {
    let size = amount(change.size(), unit);
    let has_grown = change.after >= change.before;
    let sign = if has_grown { '+' } else { '-' };
    if !change.is_significant() {
        return (format!("~{sign}{size}"), paint::DIM);
    }
    let colour = if has_grown { paint::RED } else { paint::GREEN };
    (format!("{sign}{size}"), colour.bold())
}

fn heading_cells() -> Vec<Cell> {
    ["change", "before", "after"]
        .map(|name| Cell::number(name).styled(paint::DIM))
        .into()
}

/// The table of the largest changes, with its heading.
fn cells(largest: &[RankedChange], unit: &str) -> Vec<Vec<Cell>> {
    let mut rows = vec![heading_cells()];
    for &ranked in largest {
        let [before, after] = amounts(ranked.change(), unit);
        let (difference, style) = difference(ranked.change(), unit);
        rows.push(vec![
            Cell::number(difference).styled(style),
            Cell::number(before),
            Cell::number(after),
            Cell::place(place(ranked)),
            Cell::prose(code(ranked)),
        ]);
    }
    rows
}

/// `FILE:LINE`, or the module of a function that has no lines.
fn place(ranked: RankedChange) -> String {
    match ranked {
        RankedChange::Line(file, line) => line_place(file, line),
        RankedChange::Unresolved(entry) => printable(entry.module),
    }
}

fn line_place(file: &FileChange, line: &LineChange) -> String {
    let path = file
        .source
        .and_then(paths::for_row)
        .unwrap_or_else(|| printable(path::file_name(file.path)));
    let number = line.numbers[AFTER].or(line.numbers[BEFORE]).unwrap_or(0);
    format!("{path}:{number}")
}

/// The text of the line, or the name of a function that has no lines.
fn code(ranked: RankedChange) -> String {
    match ranked {
        RankedChange::Line(_, line) => {
            let text = line.texts[AFTER].or(line.texts[BEFORE]).unwrap_or_default();
            shown(text).trim().to_owned()
        }
        RankedChange::Unresolved(entry) => format!("in {}", printable(&entry.function.brief)),
    }
}
