//! The screens of `top`.

use super::{
    Report, amount,
    listing::{Listing, Options, Terminal},
    paint::{self, Screen},
    table::{self, Cell},
};
use crate::console::printable;
use lineheat_analysis::query::{Row, percent};
use lineheat_model::profile::flow::SourceLine;
use std::{cmp::Reverse, io};

/// Above the rows, and below them.
const FRAME_ROWS: usize = 4;
const KEYS: &str = "↑↓ choose   enter source   m metric   p pause   s save   q quit";
const SOURCE_KEYS: &str = "↑↓ scroll   enter back   m metric   p pause   s save   q quit";

/// The rows that have the ranked metric, highest first.
pub fn ranked<'a>(report: &'a Report) -> Vec<&'a Row> {
    let cost = |row: &Row| row.cost.own[report.view.ranked];
    let mut rows = Vec::from_iter(report.lines.rows.iter().filter(|row| cost(row) != 0));
    rows.sort_by_key(|row| Reverse(cost(row)));
    rows
}

pub struct Page<'a> {
    pub report: &'a Report<'a>,
    pub screen: Screen,
    pub height: usize,
    pub is_paused: bool,
    /// It stands in for the keys.
    pub message: Option<&'a str>,
}

impl Page<'_> {
    /// How many rows have room.
    fn room(&self) -> usize {
        self.height.saturating_sub(FRAME_ROWS).max(1)
    }

    /// Without the frame, so that it can stay on the terminal.
    pub fn table(&self, chosen: Option<usize>) -> io::Result<Vec<u8>> {
        let report = self.report;
        let metric = self.report.view.ranked;
        let name = printable(&report.profile.metrics[metric].name);
        let heading = [
            Cell::text(""),
            Cell::number("share"),
            Cell::number(name),
            Cell::text("line"),
            Cell::text("function"),
            Cell::text("source"),
        ];
        let row = |(index, row): (usize, &Row)| {
            let cost = row.cost.own[metric];
            vec![
                Cell::text(if Some(index) == chosen { ">" } else { " " }).styled(paint::BOLD),
                Cell::heat(percent(cost, report.whole(metric))),
                Cell::number(report.amount(metric, cost)),
                Cell::place(report.place(row.module, row.frame)),
                Cell::text(report.function_beside(row.module, row.frame)),
                Cell::prose(report.text(row.frame).unwrap_or_default()),
            ]
        };
        let first = chosen.map_or(0, |chosen| (chosen + 1).saturating_sub(self.room()));
        let rows = ranked(report)
            .into_iter()
            .enumerate()
            .skip(first)
            .take(self.room())
            .map(row);
        let mut text = Vec::new();
        let heading = heading.map(|cell| cell.styled(paint::DIM)).into();
        table::write(
            &mut text,
            self.screen,
            &Vec::from_iter([heading].into_iter().chain(rows)),
        )
        .map(|()| text)
    }

    pub fn ranking(&self, chosen: usize) -> io::Result<Vec<String>> {
        Ok(self.framed(&self.table(Some(chosen))?, KEYS))
    }

    /// A file around a line of it, unless it has left the profile.
    pub fn source(&self, line: Option<SourceLine>) -> io::Result<Vec<String>> {
        let options = Options::default();
        let mut text = Vec::new();
        let listing_of = |file| {
            Listing::all(self.report, &options)
                .find(|listing| std::ptr::eq(listing.file, &self.report.profile.files[file]))
        };
        match line.and_then(|(file, middle)| Some((listing_of(file)?, middle))) {
            Some((listing, middle)) => {
                let room = self.room().saturating_sub(1).max(1) as u32;
                let length = listing.file.lines().len() as u32;
                let first = middle
                    .saturating_sub(room / 2)
                    .min(length.saturating_sub(room) + 1)
                    .max(1);
                // Its heading then stays on one row.
                Terminal::new(
                    &listing,
                    Screen {
                        width: None,
                        ..self.screen
                    },
                )
                .write_runs(&mut text, vec![first..=length.min(first + room - 1)])?;
            }
            None => text.extend(b"This file has no cost now."),
        }
        Ok(self.framed(text.strip_prefix(b"\n").unwrap_or(&text), SOURCE_KEYS))
    }

    fn framed(&self, text: &[u8], keys: &str) -> Vec<String> {
        let &Report { profile, view, .. } = self.report;
        let screen = self.screen;
        let seconds = profile.runs[0].elapsed.unwrap_or_default().as_secs_f64();
        let metric = &profile.metrics[view.ranked];
        let lost = Some(view.lost[view.ranked])
            .filter(|&lost| lost != 0)
            .map(|lost| format!(", {} lost", amount(lost, metric.unit.name())));
        let facts = format!(
            "{} {} in {seconds:.0} s{}",
            self.report.amount(view.ranked, view.total(view.ranked)),
            printable(&metric.name),
            lost.unwrap_or_default()
        );
        let state = if self.is_paused {
            screen.paint(paint::RED, "paused  ")
        } else {
            String::new()
        };
        let mut rows = vec![
            format!(
                "{state}{}  {facts}",
                screen.paint(paint::BOLD, printable(profile.title()))
            ),
            String::new(),
        ];
        rows.extend(String::from_utf8_lossy(text).lines().map(str::to_owned));
        rows.resize(self.height.saturating_sub(1), String::new());
        rows.push(
            self.message
                .map_or_else(|| screen.paint(paint::DIM, keys), printable),
        );
        rows.iter()
            .map(|row| screen.clip(row).into_owned())
            .collect()
    }
}
