//! The screen that a recording command ends with, and that `report --summary` prints again.

use super::{
    Report, caches,
    digest::{Circumstances, Digest, digest},
    flow,
    paint::{self, Screen},
    summary,
};
use crate::console::printable;
use lineheat_model::profile::{Attribution, Role};
use std::io::{self, Write};

/// The kinds of screen. The metric that a profile is ranked by decides which one is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum ScreenKind {
    /// The few lines that most of the samples went to, as `record` shows them.
    Hotspots,
    /// A table of the hottest lines for each metric, as `heap` and `memtrace` show them.
    Tables,
    /// The source of the timed functions, as `times` shows it.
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
            Self::Tables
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
    match ScreenKind::of(report) {
        ScreenKind::Hotspots => {
            let Digest { answer, notes } = digest(screen, report, options.circumstances);
            for row in answer {
                writeln!(out, "{row}")?;
            }
            return Ok(notes);
        }
        ScreenKind::LineTimes => write_line_times(out, screen, report, &options)?,
        ScreenKind::Tables => write_tables(out, screen, report, &options)?,
    }
    Ok(Vec::new())
}

fn write_title(out: &mut dyn Write, screen: Screen, report: &Report) -> io::Result<()> {
    let title = printable(report.profile.title()).replace('\t', " ");
    screen.write_wrapped(out, &screen.paint(paint::BOLD, title))
}

fn write_line_times(
    out: &mut dyn Write,
    screen: Screen,
    report: &Report,
    options: &Options,
) -> io::Result<()> {
    write_title(out, screen, report)?;
    if !options.has_listing {
        flow::listing(out, screen, report, options.context)?;
    }
    flow::closing(out, screen, report)
}

fn write_tables(
    out: &mut dyn Write,
    screen: Screen,
    report: &Report,
    options: &Options,
) -> io::Result<()> {
    write_title(out, screen, report)?;
    for run in &report.profile.runs {
        if let Some(totals) = &run.caches {
            caches::write(out, screen, totals)?;
        }
    }
    summary::write(out, screen, report)?;
    if let Some(path) = &options.circumstances.saved_as {
        let label = screen.paint(paint::DIM, "More:");
        writeln!(out, "\n{label} lineheat annotate{path} -p -w 3")?;
    }
    Ok(())
}
