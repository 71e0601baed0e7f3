//! Text in aligned columns.

use super::{
    markdown,
    paint::{self, Screen},
};
use anstyle::Style;
use std::io::{self, Write};

/// No column is cut shorter than this to fit the screen.
const NARROWEST: usize = 16;

/// Its text must be safe for a terminal already.
pub struct Cell {
    text: String,
    style: Style,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Text,
    /// Its start tells the most.
    Prose,
    /// It is of no use once it is cut.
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

    pub fn heat(percent: f64) -> Self {
        Self::number(format!("{percent:5.1}%")).styled(paint::heat(percent))
    }

    pub fn styled(self, style: Style) -> Self {
        Self { style, ..self }
    }
}

/// Columns of text give way, widest first, until the rows fit the screen. Places are the last to.
pub fn write(out: &mut dyn Write, screen: Screen, rows: &[Vec<Cell>]) -> io::Result<()> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let cells = |column: usize| rows.iter().filter_map(move |row| row.get(column));
    let measure = |column| {
        let width = cells(column)
            .map(|cell| paint::width(&cell.text))
            .max()
            .unwrap_or(0);
        (cells(column).all(|cell| cell.kind != Kind::Place), width)
    };
    let mut widths: Vec<(bool, usize)> = (0..columns).map(measure).collect();
    while screen
        .width
        .is_some_and(|room| widths.iter().map(|(_, width)| width + 2).sum::<usize>() > room)
    {
        match widths
            .iter_mut()
            .filter(|(_, width)| *width > NARROWEST)
            .max()
        {
            Some((_, widest)) => *widest -= 1,
            None => break,
        }
    }
    for row in rows {
        let mut line = String::new();
        for (cell, &(_, width)) in row.iter().zip(&widths) {
            let text = match cell.kind {
                Kind::Prose => Screen {
                    width: Some(width),
                    ..screen
                }
                .clip(&cell.text)
                .into_owned(),
                _ => cut(&cell.text, width),
            };
            let padding = " ".repeat(width.saturating_sub(paint::width(&text)));
            let text = screen.paint(cell.style, &text);
            line.extend(if cell.kind == Kind::Number {
                ["  ", &padding, &text]
            } else {
                ["  ", &text, &padding]
            });
        }
        writeln!(out, "{}", screen.clip(line.trim_end()))?;
    }
    Ok(())
}

/// Takes out the middle, since both ends of a name or path tell the most.
pub fn cut(text: &str, width: usize) -> String {
    if paint::width(text) <= width {
        return text.to_owned();
    }
    let starts = text.char_indices().rev().map(|(at, _)| at).take(width / 3);
    let tail = starts
        .map(|at| &text[at..])
        .take_while(|tail| paint::width(tail) <= width / 3)
        .last()
        .unwrap_or("");
    format!(
        "{}{tail}",
        terminal_text::truncate_str(text, width - paint::width(tail), "…")
    )
}

/// The first row holds the headings.
pub fn write_markdown(out: &mut dyn Write, rows: &[Vec<Cell>]) -> io::Result<()> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut write = |cell: &dyn Fn(usize) -> String| {
        writeln!(
            out,
            "| {} |",
            Vec::from_iter((0..columns).map(cell)).join(" | ")
        )
    };
    for (index, row) in rows.iter().enumerate() {
        write(&|column| match row.get(column) {
            Some(cell) if index == 0 || cell.kind == Kind::Number => {
                markdown::prose(cell.text.trim())
            }
            Some(cell) => markdown::code(&cell.text).replace('|', "\\|"),
            None => String::new(),
        })?;
        if index == 0 {
            let is_number = |column: usize| {
                row.get(column)
                    .is_some_and(|cell| cell.kind == Kind::Number)
            };
            write(&|column| if is_number(column) { "--:" } else { "---" }.to_owned())?;
        }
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
