//! The two screens of `top`: the ranking of lines, and the source around one line.

use super::{
    Report, amount,
    listing::{Options, TerminalListing},
    paint::{self, Screen},
    table::{self, Cell},
};
use crate::console::printable;
use lineheat_analysis::query::{RankedRow, Table};
use lineheat_model::profile::flow::SourceLine;
use std::io;

/// The title, a blank row, the column headings and the keys take this many rows.
const FRAME_ROWS: usize = 4;
const RANKING_KEYS: &str = "↑↓ choose   enter source   m metric   p pause   s save   q quit";
const SOURCE_KEYS: &str = "↑↓ scroll   enter back   m metric   p pause   s save   q quit";

/// All that one frame of `top` is drawn from.
pub struct TopScreen<'a> {
    pub report: &'a Report<'a>,
    /// The ranking of lines.
    pub lines: &'a Table<'a>,
    pub screen: Screen,
    pub height: usize,
    pub is_paused: bool,
    /// A message that is shown in place of the keys.
    pub message: Option<&'a str>,
}

impl TopScreen<'_> {
    /// Returns the number of rows that fit inside the frame.
    fn body_rows(&self) -> usize {
        self.height.saturating_sub(FRAME_ROWS).max(1)
    }

    /// Returns the ranking without the frame, as it stays on the terminal after `top` has ended.
    pub fn table(&self, chosen: Option<usize>) -> io::Result<Vec<u8>> {
        let headings = [
            Cell::text(""),
            Cell::number("share"),
            Cell::number(self.report.metric_name(self.lines.metric)),
            Cell::text("line"),
            Cell::text("function"),
            Cell::text("source"),
        ];
        let mut rows = vec![Vec::from(headings.map(|cell| cell.styled(paint::DIM)))];
        // The list scrolls only as far as it must to show the chosen row.
        let first = chosen.map_or(0, |chosen| (chosen + 1).saturating_sub(self.body_rows()));
        for (index, row) in self
            .lines
            .ranked()
            .iter()
            .enumerate()
            .skip(first)
            .take(self.body_rows())
        {
            rows.push(self.cells(row, chosen == Some(index)));
        }
        let mut text = Vec::new();
        table::write(&mut text, self.screen, &rows)?;
        Ok(text)
    }

    fn cells(&self, row: &RankedRow, is_chosen: bool) -> Vec<Cell> {
        let report = self.report;
        let metric = self.lines.metric;
        let mut cells = vec![
            Cell::text(if is_chosen { ">" } else { " " }).styled(paint::BOLD),
            Cell::heat(self.lines.share(row)),
            Cell::number(report.amount(metric, row.cost.self_cost[metric])),
        ];
        if let Some((module, frame)) = row.frame {
            cells.push(Cell::place(report.place(module, frame)));
            cells.push(Cell::text(report.function_beside(module, frame)));
            cells.push(Cell::prose(report.text(frame).unwrap_or_default()));
        }
        cells
    }

    pub fn ranking(&self, chosen: usize) -> io::Result<Vec<String>> {
        Ok(self.framed(&self.table(Some(chosen))?, RANKING_KEYS))
    }

    /// Returns the screen that has `middle` in its middle. `middle` is `None` if its file has left the profile.
    pub fn source(&self, middle: Option<SourceLine>) -> io::Result<Vec<String>> {
        let options = Options::default();
        // Without a width, the file's heading stays on one row.
        let unbounded = Screen {
            width: None,
            ..self.screen
        };
        let listing = TerminalListing::new(self.report, &options, unbounded);
        let mut text = Vec::new();
        if let Some((file_id, middle)) = middle
            && let Some(file) = listing.files_with_text().find(|file| file.id == file_id)
        {
            // The file's heading takes one row.
            let rows = self.body_rows().saturating_sub(1).max(1) as u32;
            let length = self.report.profile.files[file_id].lines().len() as u32;
            let first = middle
                .saturating_sub(rows / 2)
                .clamp(1, length.saturating_sub(rows) + 1);
            let last = length.min(first + rows - 1);
            listing.write_ranges(&mut text, file, vec![first..=last])?;
        } else {
            text.extend(b"This file has no cost now.");
        }
        Ok(self.framed(text.strip_prefix(b"\n").unwrap_or(&text), SOURCE_KEYS))
    }

    fn title_row(&self) -> String {
        let report = self.report;
        let metric = self.lines.metric;
        let mut row = String::new();
        if self.is_paused {
            row += &self.screen.paint(paint::RED, "paused  ");
        }
        row += &self
            .screen
            .paint(paint::BOLD, printable(report.profile.title()));
        let total = report.amount(metric, report.view.total(metric));
        let seconds = report.profile.runs[0]
            .elapsed
            .unwrap_or_default()
            .as_secs_f64();
        row += &format!("  {total} {} in {seconds:.0} s", report.metric_name(metric));
        let lost = report.view.lost[metric];
        if lost != 0 {
            row += &format!(
                ", {} lost",
                amount(lost, report.ranked_metric().unit.name())
            );
        }
        row
    }

    fn framed(&self, body: &[u8], keys: &str) -> Vec<String> {
        let mut rows = vec![self.title_row(), String::new()];
        rows.extend(String::from_utf8_lossy(body).lines().map(str::to_owned));
        rows.resize(self.height.saturating_sub(1), String::new());
        rows.push(match self.message {
            Some(message) => printable(message),
            None => self.screen.paint(paint::DIM, keys),
        });
        rows.iter()
            .map(|row| self.screen.clip(row).into_owned())
            .collect()
    }
}
