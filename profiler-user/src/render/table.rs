//! Text in aligned columns.

use super::paint::{self, Screen};
use anstyle::Style;
use std::io::{self, Write};

/// No column is cut shorter than this to fit the screen.
const NARROWEST: usize = 16;

/// Its text must be safe for a terminal already.
pub struct Cell {
    text: String,
    style: Style,
    is_number: bool,
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), style: paint::PLAIN, is_number: false }
    }

    pub fn number(text: impl Into<String>) -> Self {
        Self { is_number: true, ..Self::text(text) }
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

/// Columns of text give way, widest first, until the rows fit the screen.
pub fn write(out: &mut dyn Write, screen: Screen, rows: &[Vec<Cell>]) -> io::Result<()> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width_of =
        |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &Cell| cell.text.chars().count()).max();
    let mut widths: Vec<usize> = (0..columns).filter_map(width_of).collect();
    while screen.width.is_some_and(|room| widths.iter().sum::<usize>() + 2 * columns > room) {
        match widths.iter_mut().filter(|width| **width > NARROWEST).max() {
            Some(widest) => *widest -= 1,
            None => break,
        }
    }
    for row in rows {
        let mut line = String::new();
        for (cell, &width) in row.iter().zip(&widths) {
            let text = cut(&cell.text, width);
            let (text, padding) = (screen.paint(cell.style, &text), " ".repeat(width - text.chars().count()));
            line.extend(if cell.is_number { ["  ", &padding, &text] } else { ["  ", &text, &padding] });
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Takes out the middle, since both ends of a name or path tell the most.
fn cut(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.to_owned();
    }
    let tail = width / 3;
    text.chars().take(width - tail - 1).chain(['…']).chain(text.chars().skip(length - tail)).collect()
}
