//! Laying out the answers of [`lineheat_analysis::query`] as text, files, JSON and pages.
//!
//! Rows, shares and wait reasons come from the query crate. The code here chooses columns, colours and sentences.

pub mod advice;
mod branches;
pub mod caches;
pub mod callers;
pub mod diff;
pub mod digest;
pub mod directory;
mod explanation;
pub mod flow;
pub mod gains;
mod heap;
pub mod hints;
pub mod json;
pub mod listing;
mod markdown;
pub mod page;
pub mod paint;
pub mod paths;
pub mod ranking;
mod resolution;
pub mod screen;
pub mod status;
pub mod summary;
pub mod table;
pub mod top;
pub mod top_down;
mod wall;

use crate::console::printable;
use lineheat_analysis::query::{LineKey, Lines, QueryEngine, View, percent};
use lineheat_model::{
    numbers::grouped,
    profile::{
        FileId, Frame, FunctionId, Metric, ModuleId, Origin, Profile, Table, flow::SourceLine,
    },
};
use std::{
    io::{self, Write},
    sync::OnceLock,
};

/// The format of a ranking or a diff.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    Text,
    /// For scripts, with functions' full names
    Json,
    /// For pull requests and CI summaries
    Markdown,
    /// PATH:LINE: TEXT, for editors
    Quickfix,
}

/// A view of a profile, with the names and spellings that all outputs share. Every text that it returns is safe for
/// a terminal.
pub struct Report<'a> {
    pub profile: &'a Profile,
    pub view: &'a View,
    pub engine: QueryEngine<'a>,
    lines: OnceLock<Lines>,
    paths: OnceLock<Table<FileId, String>>,
    /// Whether each file is known to have been edited since the build.
    was_edited: Table<FileId, OnceLock<bool>>,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, view: &'a View) -> Self {
        Self {
            profile,
            view,
            engine: QueryEngine::new(profile, view),
            lines: OnceLock::new(),
            paths: OnceLock::new(),
            was_edited: profile.files.map(|_| OnceLock::new()),
        }
    }

    /// Returns the costs of each binary's lines, for the outputs that keep binaries apart. They are summed at the
    /// first call, since that walks every stack and `record`'s screen does not need them.
    pub fn lines(&self) -> &Lines {
        self.lines
            .get_or_init(|| Lines::of(self.profile, self.view))
    }

    /// Returns a margin as a percentage of all margins.
    pub fn percent(&self, margin: u64) -> f64 {
        percent(margin, self.view.whole_margin(self.profile))
    }

    /// Returns the amount that a metric's shares are of.
    pub fn whole(&self, metric: usize) -> u64 {
        self.view.whole(self.profile, metric)
    }

    /// Returns an amount of the ranked metric as a percentage.
    pub fn share(&self, amount: u64) -> f64 {
        percent(amount, self.whole(self.view.ranked))
    }

    pub fn ranked_metric(&self) -> &'a Metric {
        &self.profile.metrics[self.view.ranked]
    }

    pub fn metric_name(&self, metric: usize) -> String {
        printable(&self.profile.metrics[metric].name)
    }

    /// Whether the ranked metric is wall time or a part of it.
    pub fn is_by_wall_time(&self) -> bool {
        self.ranked_metric().role().is_wall_time()
    }

    /// Returns the noun for what the margin counts, as in "12 hits".
    pub fn noun(&self) -> String {
        let margin = &self.view.margin;
        if margin
            .iter()
            .all(|&metric| self.profile.metrics[metric].is_sampled())
        {
            return "hits".to_owned();
        }
        let names: Vec<String> = margin
            .iter()
            .map(|&metric| self.metric_name(metric))
            .collect();
        names.join(" and ")
    }

    /// Spells a value of a metric. A tilde marks an estimate.
    pub fn amount(&self, metric: usize, value: u64) -> String {
        let metric = &self.profile.metrics[metric];
        let is_estimate = value != 0 && metric.accuracy.has_variances();
        let mark = if is_estimate { "~" } else { "" };
        format!("{mark}{}", amount(value, metric.unit.name()))
    }

    /// Returns the path by which rows name a file.
    pub fn path(&self, file: FileId) -> &str {
        &self.paths.get_or_init(|| paths::shown(self.profile))[file]
    }

    /// Returns `file:line`, or as much of that as is known.
    pub fn place(&self, module: ModuleId, frame: Frame) -> String {
        match (frame.file, frame.line) {
            (None, _) => printable(self.profile.modules[module].name()),
            (Some(file), 0) => format!("{}:?", self.path(file)),
            (Some(file), line) => format!("{}:{line}", self.path(file)),
        }
    }

    /// Returns the [place](Self::place) of a line.
    pub fn place_of(&self, line: LineKey) -> String {
        self.place(line.module, line.frame)
    }

    /// Returns the brief label of a frame's function.
    pub fn function(&self, frame: Frame) -> String {
        self.brief_label(frame.function)
    }

    pub fn brief_label(&self, function: Option<FunctionId>) -> String {
        match function {
            Some(function) => printable(self.profile.functions[function].brief_label()),
            None => self.profile.function_name(None).to_owned(),
        }
    }

    /// Like [`function`](Self::function), for a column beside the place. It is empty for unnamed code in a module such
    /// as `[kernel]`, of which the place already says all that is known.
    pub fn function_beside(&self, module: ModuleId, frame: Frame) -> String {
        if frame.function.is_none() && self.profile.modules[module].stands_for().is_some() {
            String::new()
        } else {
            self.function(frame)
        }
    }

    /// Returns the lines of a file that may be quoted beside a cost. A file that was edited since the build has none,
    /// since the text at a line's number may be other code by now.
    pub fn quotable_lines(&self, id: FileId) -> Vec<&'a [u8]> {
        let file = &self.profile.files[id];
        let was_edited = file.origin == Origin::Stale
            && *self.was_edited[id].get_or_init(|| advice::was_edited(self.profile, file));
        if was_edited { Vec::new() } else { file.lines() }
    }

    /// Returns the source text of a frame's line, without its indentation.
    pub fn text(&self, frame: Frame) -> Option<String> {
        self.text_at(frame.source_line()?)
    }

    pub fn text_at(&self, (file, line): SourceLine) -> Option<String> {
        let text = *self.quotable_lines(file).get(line as usize - 1)?;
        Some(printable(without_byte_order_mark(text).trim_ascii()).replace('\t', " "))
    }
}

/// Returns the rows of a text that `write` produces.
fn rows_of(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Vec<String> {
    let mut text = Vec::new();
    // Writing to memory cannot fail.
    let _ = write(&mut text);
    String::from_utf8_lossy(&text)
        .lines()
        .map(str::to_owned)
        .collect()
}

/// Returns a function's full name, with the parameters of an overload. The text is not made safe for a terminal.
fn full_label(profile: &Profile, function: Option<FunctionId>) -> String {
    match function {
        Some(function) => profile.functions[function].label(),
        None => profile.function_name(None).to_owned(),
    }
}

pub fn without_byte_order_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line)
}

/// Spells a value in the way that its unit is usually read.
pub fn amount(value: u64, unit: &str) -> String {
    let (step, symbols): (f64, &[&str]) = match unit {
        "bytes" => (1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]),
        "nanoseconds" => (1000.0, &["ns", "µs", "ms", "s"]),
        _ => return grouped(value),
    };
    for power in (1..symbols.len()).rev() {
        let scaled = value as f64 / step.powi(power as i32);
        if scaled >= 1.0 {
            return format!("{scaled:.1} {}", symbols[power]);
        }
    }
    format!("{value} {}", symbols[0])
}

#[cfg(test)]
mod tests {
    use super::amount;

    #[test]
    fn amounts_read_as_their_units_do() {
        assert_eq!(amount(1_234_567, "samples"), "1,234,567");
        assert_eq!(amount(1023, "bytes"), "1023 B");
        assert_eq!(amount(3 << 19, "bytes"), "1.5 MiB");
        assert_eq!(amount(2_100_000, "nanoseconds"), "2.1 ms");
    }
}
