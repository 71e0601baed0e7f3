//! The screen that a recording command ends with, and that `report --summary` prints again.

use super::{
    Report,
    digest::{Circumstances, Digest, digest, line_times},
    paint::Screen,
};
use lineheat_model::profile::{Attribution, Role};
use std::io::{self, Write};

/// The kinds of screen. The metric that a profile is ranked by decides which one is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum ScreenKind {
    /// The few lines that most of the samples went to, as `record` shows them.
    Hotspots,
    /// The same for a count, followed by the hottest lines of the other counts, as `heap` and `memtrace` show them.
    Counts,
    /// The slowest lines and the source of the timed functions, as `times` shows it.
    LineTimes,
}

impl ScreenKind {
    pub fn of(report: &Report) -> Self {
        let metric = report.ranked_metric();
        let is_of_lines = matches!(metric.role(), Role::LineCount | Role::LineTime);
        if report.profile.flow.is_some() && is_of_lines {
            Self::LineTimes
        } else if metric.attribution == Attribution::AllocationSite
            || metric.role() == Role::CacheSimulation
        {
            Self::Counts
        } else {
            Self::Hotspots
        }
    }
}

pub struct Options<'a> {
    pub circumstances: Circumstances<'a>,
    /// Whether the annotated sources are on the terminal already, so that `times` need not list them again.
    pub has_listing: bool,
    /// The number of lines to show around each timed line, or `None` for the whole function.
    pub context: Option<u32>,
}

/// Writes the answer, and returns the rows of the notes that belong under it.
pub fn write(
    out: &mut dyn Write,
    screen: Screen,
    report: &Report,
    options: Options,
) -> io::Result<Vec<String>> {
    let Digest { answer, notes } = match ScreenKind::of(report) {
        ScreenKind::Hotspots | ScreenKind::Counts => digest(screen, report, options.circumstances),
        ScreenKind::LineTimes => Digest {
            answer: line_times::rows(screen, report, &options),
            notes: Vec::new(),
        },
    };
    for row in answer {
        writeln!(out, "{row}")?;
    }
    Ok(notes)
}
