//! Tables, as aligned columns that fit the screen or as Markdown.

use super::{
    markdown,
    paint::{self, Screen},
};
use anstyle::Style;
use std::io::{self, Write};

/// No column is narrowed below this to fit the screen.
const MIN_NARROWED_WIDTH: usize = 16;
/// The space before each column.
const GAP: &str = "  ";

/// One cell of a table. Its text must be safe for a terminal already.
pub struct Cell {
    text: String,
    style: Style,
    kind: Kind,
}

/// How a cell is aligned, and how it is shortened if its column is too narrow.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A number is aligned to the right.
    Number,
    /// A name loses its middle.
    Text,
    /// Prose loses its end, since its start tells the most.
    Prose,
    /// A path no longer opens once it is shortened, so its column is narrowed last.
    Place,
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            style: paint::PLAIN,
            kind: Kind::Text,
        }
    }

    pub fn number(text: impl Into<String>) -> Self {
        Self {
            kind: Kind::Number,
            ..Self::text(text)
        }
    }

    /// Source text, or a list that starts with its largest item.
    pub fn prose(text: impl Into<String>) -> Self {
        Self {
            kind: Kind::Prose,
            ..Self::text(text)
        }
    }

    /// A path, or whatever else a row is about.
    pub fn place(text: impl Into<String>) -> Self {
        Self {
            kind: Kind::Place,
            ..Self::text(text).styled(paint::CYAN)
        }
    }

    pub fn percent(percent: f64) -> Self {
        Self::number(format!("{percent:.1}%"))
    }

    /// A percentage on a background that shows how high it is.
    pub fn heat(percent: f64) -> Self {
        Self::number(format!("{percent:5.1}%")).styled(paint::heat(percent))
    }

    pub fn styled(self, style: Style) -> Self {
        Self { style, ..self }
    }
}

/// The layout of a column. The greatest in this order is the next to be narrowed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Column {
    has_no_places: bool,
    width: usize,
}

fn column_count(rows: &[Vec<Cell>]) -> usize {
    rows.iter().map(Vec::len).max().unwrap_or(0)
}

/// Gives each column the width of its widest cell, and then narrows the widest columns until the rows fit the screen.
fn lay_out(screen: Screen, rows: &[Vec<Cell>]) -> Vec<Column> {
    let mut columns = Vec::new();
    for index in 0..column_count(rows) {
        let cells = || rows.iter().filter_map(|row| row.get(index));
        columns.push(Column {
            has_no_places: cells().all(|cell| cell.kind != Kind::Place),
            width: cells()
                .map(|cell| paint::width(&cell.text))
                .max()
                .unwrap_or(0),
        });
    }
    let Some(screen_width) = screen.width else {
        return columns;
    };
    let full_width: usize = columns.iter().map(|column| GAP.len() + column.width).sum();
    for _ in screen_width..full_width {
        let narrowable = columns
            .iter_mut()
            .filter(|column| column.width > MIN_NARROWED_WIDTH);
        match narrowable.max() {
            Some(column) => column.width -= 1,
            None => break,
        }
    }
    columns
}

/// Writes the rows in aligned columns.
pub fn write(out: &mut dyn Write, screen: Screen, rows: &[Vec<Cell>]) -> io::Result<()> {
    let columns = lay_out(screen, rows);
    for row in rows {
        let mut line = String::new();
        for (cell, column) in row.iter().zip(&columns) {
            let text = match cell.kind {
                Kind::Prose => paint::clip(&cell.text, column.width).into_owned(),
                _ => elide_middle(&cell.text, column.width),
            };
            let padding = " ".repeat(column.width.saturating_sub(paint::width(&text)));
            let text = screen.paint(cell.style, &text);
            if cell.kind == Kind::Number {
                line.extend([GAP, &padding, &text]);
            } else {
                line.extend([GAP, &text, &padding]);
            }
        }
        writeln!(out, "{}", screen.clip(line.trim_end()))?;
    }
    Ok(())
}

/// Shortens `text` to `width` columns by taking out its middle, since the two ends of a name or a path tell the most.
pub fn elide_middle(text: &str, width: usize) -> String {
    if paint::width(text) <= width {
        return text.to_owned();
    }
    let max_tail_width = width / 3;
    let mut tail = "";
    for (start, _) in text.char_indices().rev().take(max_tail_width) {
        if paint::width(&text[start..]) > max_tail_width {
            break;
        }
        tail = &text[start..];
    }
    let head = terminal_text::truncate_str(text, width - paint::width(tail), "…");
    format!("{head}{tail}")
}

/// Writes the rows as a Markdown table. The first row holds the headings.
pub fn write_markdown(out: &mut dyn Write, rows: &[Vec<Cell>]) -> io::Result<()> {
    let Some((headings, body)) = rows.split_first() else {
        return Ok(());
    };
    let columns = column_count(rows);
    let mut write_row = |mut texts: Vec<String>, filler: &str| {
        texts.resize(columns, filler.to_owned());
        writeln!(out, "| {} |", texts.join(" | "))
    };
    let as_prose = |cell: &Cell| markdown::prose(cell.text.trim());
    let alignment = |cell: &Cell| {
        if cell.kind == Kind::Number {
            "--:"
        } else {
            "---"
        }
        .to_owned()
    };
    write_row(headings.iter().map(as_prose).collect(), "")?;
    write_row(headings.iter().map(alignment).collect(), "---")?;
    for row in body {
        let texts = row.iter().map(|cell| match cell.kind {
            Kind::Number => as_prose(cell),
            // A bar ends a cell even inside a code span.
            _ => markdown::code(&cell.text).replace('|', "\\|"),
        });
        write_row(texts.collect(), "")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_row_is_wider_than_the_screen(texts in prop::collection::vec("[a 漢é]{0,60}", 1..6), room in 1..90usize) {
            let screen = Screen { is_terminal: true, has_color: true, width: Some(room), height: None };
            let mut out = vec![];
            write(&mut out, screen, &[texts.into_iter().map(Cell::place).collect()]).unwrap();
            prop_assert!(paint::width(String::from_utf8(out).unwrap().trim_end()) <= room);
        }
    }
}
