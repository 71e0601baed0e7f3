//! The table that a comparison starts with: the edited lines, with their inclusive costs.

use super::{amounts, difference, heading_cells, line_place};
use crate::{
    console::printable,
    render::{listing::shown, paint, table::Cell},
};
use lineheat_analysis::query::diff::{AFTER, BEFORE, Change, Diff, Edit, EditedLine, LineChange};
use lineheat_model::numbers::grouped;

const MAX_EDITS: usize = 4;
const MAX_LINES_OF_AN_EDIT: usize = 3;

/// Returns the edits that the table has. An edit of code that never ran is listed only if there is no other.
pub fn shown_edits<'d>(diff: &'d Diff) -> &'d [Edit] {
    let has_cost = |edit: &&Edit| {
        edit.function
            .as_ref()
            .is_some_and(|function| function.change.has_cost())
            || edit.lines.iter().any(|line| line.change.has_cost())
    };
    let count = match diff.edits.iter().take_while(has_cost).count() {
        0 => diff.edits.len(),
        with_cost => with_cost,
    };
    &diff.edits[..count.min(MAX_EDITS)]
}

pub fn shown_lines(edit: &Edit) -> &[EditedLine] {
    &edit.lines[..edit.lines.len().min(MAX_LINES_OF_AN_EDIT)]
}

/// Returns the table with its heading, or nothing if there are no edits.
pub fn cells(diff: &Diff) -> Vec<Vec<Cell>> {
    if diff.edits.is_empty() {
        return Vec::new();
    }
    let mut rows = vec![heading_cells()];
    for edit in shown_edits(diff) {
        let file = &diff.files[edit.file];
        for edited in shown_lines(edit) {
            let line = &file.lines[edited.line];
            let mut row = change_cells(edited.change, diff.unit);
            row.extend([
                Cell::place(line_place(file, line)),
                Cell::prose(marked_text(line)),
            ]);
            rows.push(row);
        }
        if let Some(function) = &edit.function {
            let mut row = change_cells(function.change, diff.unit);
            let label = format!("↳ all of {}", printable(&function.name));
            row.extend([Cell::text(""), Cell::text(label).styled(paint::DIM)]);
            rows.push(row);
        }
    }
    rows
}

/// Returns a sentence that counts the edited lines that the table leaves out, if there are any.
pub fn omission(diff: &Diff) -> Option<String> {
    let all: usize = diff.edits.iter().map(|edit| edit.lines.len()).sum();
    let in_table: usize = shown_edits(diff)
        .iter()
        .map(|edit| shown_lines(edit).len())
        .sum();
    match all - in_table {
        0 => None,
        1 => Some("One more line was edited.".to_owned()),
        count => Some(format!("{} more lines were edited.", grouped(count as u64))),
    }
}

/// Returns the difference and the two costs. The cells are empty for code that has no cost.
fn change_cells(change: Change, unit: &str) -> Vec<Cell> {
    if !change.has_cost() {
        return vec![Cell::number(""), Cell::number(""), Cell::number("")];
    }
    let [before, after] = amounts(change, unit);
    let (difference, style) = difference(change, unit);
    vec![
        Cell::number(difference).styled(style),
        Cell::number(before),
        Cell::number(after),
    ]
}

/// Returns a line's text after a mark: `+` if it was added, `-` if it was removed, and `!` if it was changed or moved.
fn marked_text(line: &LineChange) -> String {
    let (mark, text) = match (line.texts[BEFORE], line.texts[AFTER]) {
        (Some(_), Some(text)) => ('!', text),
        (None, Some(text)) => ('+', text),
        (text, None) => ('-', text.unwrap_or_default()),
    };
    format!("{mark} {}", shown(text).trim())
}
