//! The source of the changed lines, laid out as a unified diff with the costs in the margin.

use super::{Text, amounts, difference, edits};
use crate::{
    console::printable,
    render::{
        listing::{shown, windows},
        paint, paths,
    },
};
use anstyle::Style;
use lineheat_analysis::query::diff::{AFTER, BEFORE, LineChange};
use std::{
    collections::BTreeSet,
    io::{self, Write},
};

/// One row of a hunk. An empty text leaves its column blank.
#[derive(Default)]
struct Row<'a> {
    cost_before: &'a str,
    cost_after: &'a str,
    /// The difference, already padded and coloured.
    difference: &'a str,
    old_number: &'a str,
    new_number: &'a str,
    kind: RowKind,
    source: &'a [u8],
}

#[derive(Clone, Copy, Default)]
enum RowKind {
    #[default]
    Unchanged,
    Removed,
    Added,
}

impl RowKind {
    fn mark(self) -> char {
        match self {
            Self::Unchanged => ' ',
            Self::Removed => '-',
            Self::Added => '+',
        }
    }

    fn style(self) -> Style {
        match self {
            Self::Unchanged => paint::PLAIN,
            Self::Removed => paint::RED,
            Self::Added => paint::GREEN,
        }
    }
}

impl Text<'_> {
    /// Writes the hunks of the file with this index. They are around its significant changes, the edits in the table,
    /// and its other edited lines whose cost changed at all.
    pub(super) fn write_file(&self, out: &mut dyn Write, index: usize) -> io::Result<()> {
        let file = &self.diff.files[index];
        let is_aligned = file.is_aligned();
        let is_edit = |line: &LineChange| is_aligned && line.is_edited();
        let mut notable_rows = BTreeSet::new();
        for (row, line) in (1..).zip(&file.lines) {
            if line.change.is_significant() || (is_edit(line) && line.change.size() != 0) {
                notable_rows.insert(row);
            }
        }
        for edit in edits::shown_edits(self.diff)
            .iter()
            .filter(|edit| edit.file == index)
        {
            notable_rows.extend(
                edits::shown_lines(edit)
                    .iter()
                    .map(|edited| edited.line as u32 + 1),
            );
        }
        // Without both texts, the neighbours in `file.lines` are not neighbours in the source.
        let context = if is_aligned { self.context } else { 0 };
        let hunks = windows(
            notable_rows.into_iter(),
            Some(context),
            file.lines.len() as u32,
        );
        if hunks.is_empty() {
            return Ok(());
        }

        let path = file
            .source
            .and_then(paths::openable)
            .unwrap_or_else(|| printable(file.path));
        let caveat = if file.by_number {
            " (matched by line number, because the source is missing)"
        } else {
            ""
        };
        writeln!(out, "\n{}{caveat}", self.screen.paint(paint::BOLD, path))?;
        for hunk in hunks {
            let lines = &file.lines[*hunk.start() as usize - 1..*hunk.end() as usize];
            let header = format!(
                "@@ -{} +{} @@",
                hunk_range(lines, BEFORE),
                hunk_range(lines, AFTER)
            );
            writeln!(out, "{}", self.screen.paint(paint::CYAN, header))?;
            for line in lines {
                self.write_line(out, line, is_edit(line))?;
            }
        }
        Ok(())
    }

    /// Writes one row for an unchanged line, and one for each version of an edited line.
    fn write_line(&self, out: &mut dyn Write, line: &LineChange, is_edit: bool) -> io::Result<()> {
        let [old_number, new_number] = &line
            .numbers
            .map(|number| number.map(|number| number.to_string()).unwrap_or_default());
        let [cost_before, cost_after] = &if line.change.has_cost() {
            amounts(line.change, self.diff.unit)
        } else {
            Default::default()
        };
        let (difference, style) = if line.change.size() != 0 {
            difference(line.change, self.diff.unit)
        } else {
            Default::default()
        };
        let difference = &self.screen.paint(style, format!("{difference:>11}"));
        let [old_source, new_source] = line.texts;

        if !is_edit {
            let row = Row {
                cost_before,
                cost_after,
                difference,
                old_number,
                new_number,
                kind: RowKind::Unchanged,
                source: new_source.or(old_source).unwrap_or_default(),
            };
            return self.write_row(out, &row);
        }
        if let Some(source) = old_source {
            let row = Row {
                cost_before,
                // The difference is shown once, on the line's last row.
                difference: if new_source.is_none() { difference } else { "" },
                old_number,
                kind: RowKind::Removed,
                source,
                ..Row::default()
            };
            self.write_row(out, &row)?;
        }
        if let Some(source) = new_source {
            let row = Row {
                cost_after,
                difference,
                new_number,
                kind: RowKind::Added,
                source,
                ..Row::default()
            };
            self.write_row(out, &row)?;
        }
        Ok(())
    }

    fn write_row(&self, out: &mut dyn Write, row: &Row) -> io::Result<()> {
        let numbers = format!("{:>5} {:>5} │", row.old_number, row.new_number);
        let source = format!("{}{}", row.kind.mark(), shown(row.source));
        writeln!(
            out,
            "{:>10} {:>10} {:>11} {}{}",
            row.cost_before,
            row.cost_after,
            row.difference,
            self.screen.paint(paint::DIM, numbers),
            self.screen.paint(row.kind.style(), source)
        )
    }
}

/// One side's `START,COUNT` in the header of a hunk.
fn hunk_range(lines: &[LineChange], side: usize) -> String {
    let numbers: Vec<u32> = lines.iter().filter_map(|line| line.numbers[side]).collect();
    format!("{},{}", numbers.first().unwrap_or(&0), numbers.len())
}
