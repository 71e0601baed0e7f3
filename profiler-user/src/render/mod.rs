//! Turning a profile and its analysis into text, files and JSON.

pub mod advice;
pub mod caches;
pub mod callers;
pub mod diff;
pub mod digest;
pub mod directory;
pub mod flow;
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
mod wall;

use crate::console::printable;
use lineheat_analysis::query::{Causes, Lines, View, causes_by, percent};
use lineheat_model::{
    numbers::grouped,
    profile::{FileId, Frame, ModuleId, Origin, Profile, Table, function::brief},
};
use rustc_hash::FxHashMap;
use std::sync::OnceLock;

/// Of a ranking or a diff.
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

/// A profile with what most renderers need of it.
pub struct Report<'a> {
    pub profile: &'a Profile,
    pub view: &'a View,
    pub lines: Lines,
    /// What each line's time went to, under the ranked metric.
    pub causes: FxHashMap<Option<(FileId, u32)>, Causes<'a>>,
    paths: OnceLock<Table<FileId, String>>,
    /// Whether each file is known to have been edited since the build.
    was_edited: Table<FileId, OnceLock<bool>>,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, view: &'a View) -> Self {
        let causes = causes_by(profile, (view, &view.focus), view.ranked, |_, site| {
            site.frame.source_line()
        });
        let was_edited = profile.files.map(|_| OnceLock::new());
        Self {
            profile,
            view,
            causes,
            lines: Lines::of(profile, view),
            paths: OnceLock::new(),
            was_edited,
        }
    }

    /// The share that a margin is of all.
    pub fn percent(&self, margin: u64) -> f64 {
        let unplaced = |&metric: &usize| self.whole(metric) - self.view.located[metric];
        percent(
            margin,
            self.view.located.margin + self.view.margin.iter().map(unplaced).sum::<u64>(),
        )
    }

    /// What a metric's shares are of.
    pub fn whole(&self, metric: usize) -> u64 {
        self.view.whole(self.profile, metric)
    }

    /// What the margin counts, as in "12 hits".
    pub fn noun(&self) -> String {
        let shown = || {
            self.view
                .margin
                .iter()
                .map(|&metric| &self.profile.metrics[metric])
        };
        if shown().all(|metric| metric.is_sampled()) {
            return "hits".to_owned();
        }
        printable(
            shown()
                .map(|metric| metric.name.as_str())
                .collect::<Vec<_>>()
                .join(" and "),
        )
    }

    /// A value of a metric. A tilde marks an estimate.
    pub fn amount(&self, metric: usize, value: u64) -> String {
        let metric = &self.profile.metrics[metric];
        let is_estimate = value != 0 && metric.accuracy.has_variances();
        format!(
            "{}{}",
            if is_estimate { "~" } else { "" },
            amount(value, metric.unit.name())
        )
    }

    pub fn path(&self, file: FileId) -> &str {
        &self.paths.get_or_init(|| paths::shown(self.profile))[file]
    }

    /// `file:line`, or as much of that as is known.
    pub fn place(&self, module: ModuleId, frame: Frame) -> String {
        match (frame.file, frame.line) {
            (None, _) => printable(self.profile.modules[module].name()),
            (Some(file), 0) => format!("{}:?", self.path(file)),
            (Some(file), line) => format!("{}:{line}", self.path(file)),
        }
    }

    /// Its brief name.
    pub fn function(&self, frame: Frame) -> String {
        printable(brief(self.profile.function_name(frame.function)))
    }

    /// For the column beside `place`, which says all that is known of a module that stands for a reason.
    pub fn function_beside(&self, module: ModuleId, frame: Frame) -> String {
        match (frame.function, self.profile.modules[module].stands_for()) {
            (None, Some(_)) => String::new(),
            _ => self.function(frame),
        }
    }

    /// The lines of a file that may be quoted beside a cost. A file that was edited since the build has none, since
    /// the text at a line's number may be other code by now.
    pub fn quotable_lines(&self, id: FileId) -> Vec<&'a [u8]> {
        let file = &self.profile.files[id];
        let was_edited = file.origin == Origin::Stale
            && *self.was_edited[id].get_or_init(|| advice::was_edited(self.profile, file));
        if was_edited { Vec::new() } else { file.lines() }
    }

    /// The text of a frame's line, on its own and safe for a terminal.
    pub fn text(&self, frame: Frame) -> Option<String> {
        let (file, line) = frame.source_line()?;
        let text = *self.quotable_lines(file).get(line as usize - 1)?;
        Some(
            printable(
                text.strip_prefix(BYTE_ORDER_MARK)
                    .unwrap_or(text)
                    .trim_ascii(),
            )
            .replace('\t', " "),
        )
    }
}

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A value in the way its metric's unit is usually read.
pub fn amount(value: u64, unit: &str) -> String {
    let (step, names): (f64, &[&str]) = match unit {
        "bytes" => (1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]),
        "nanoseconds" => (1000.0, &["ns", "µs", "ms", "s"]),
        _ => return grouped(value),
    };
    match (1..names.len())
        .rev()
        .find(|&power| value as f64 >= step.powi(power as i32))
    {
        Some(power) => format!(
            "{:.1} {}",
            value as f64 / step.powi(power as i32),
            names[power]
        ),
        None => format!("{value} {}", names[0]),
    }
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
