//! Choosing the command that the screen suggests, so that its output is short and has what the screen points to.

use super::path::PathLayout;
use crate::render::{Report, screen::ScreenKind};
use lineheat_analysis::query::hotspots::{Hotspots, Members};

/// Annotated sources show the lines with this share or more, in percent, unless the first entry has less.
const THRESHOLD: f64 = 10.0;
/// With more functions than this above the threshold, their sources would run to several screens.
const MAX_ANNOTATED_FUNCTIONS: usize = 12;
/// With more processes than this, only the costliest are worth listing.
const MAX_LISTED_PROCESSES: usize = 100;
/// A profile is flat if no line has this share, in percent.
const MIN_LINE_SHARE: f64 = 5.0;

/// `saved_as` is as in [`Circumstances::saved_as`](super::Circumstances::saved_as).
pub fn command(
    report: &Report,
    hotspots: &Hotspots,
    path: &PathLayout,
    saved_as: &str,
) -> Option<String> {
    let first = hotspots.entries.first()?;
    if let Members::Steps(_) = first.members {
        let is_long = report.profile.processes.len() > MAX_LISTED_PROCESSES;
        let limit = if is_long { " --top 30" } else { "" };
        return Some(format!("lineheat report{saved_as} --by process{limit}"));
    }
    let has_callers = report.profile.has_callers();
    // The screen of a heap or a cache simulation has a focus that the saved profile does not have.
    let moves_cost = hotspots
        .entries
        .iter()
        .any(|entry| !entry.row.breakdown.callees.is_empty());
    let is_count = ScreenKind::of(report) == ScreenKind::Counts;
    let own = if is_count && report.view.focus.is_empty() && moves_cost {
        " --own"
    } else {
        ""
    };
    let hottest_line_share =
        hottest_quotable_line(report, hotspots).map_or(0.0, |amount| hotspots.share_of(amount));
    let threshold = (hottest_line_share / 2.0).min(THRESHOLD).floor();
    let is_short = hottest_line_share >= MIN_LINE_SHARE
        && path.functions_above(threshold) <= MAX_ANNOTATED_FUNCTIONS;
    Some(match (is_short, has_callers) {
        (true, true) => {
            format!("lineheat annotate{saved_as} -p --total --threshold {threshold}{own}")
        }
        (true, false) => format!("lineheat annotate{saved_as} -p --threshold {threshold}{own}"),
        (false, true) => format!("lineheat report{saved_as} --tree{own}"),
        (false, false) => format!("lineheat report{saved_as} --by function{own}"),
    })
}

/// Returns the cost of the hottest line of the first entry whose source is known.
fn hottest_quotable_line(report: &Report, hotspots: &Hotspots) -> Option<u64> {
    let entry = hotspots.entries.iter().find(|entry| {
        let line = entry.row.source_line();
        line.is_some_and(|(file, _)| report.profile.files[file].text.is_some())
    })?;
    match &entry.members {
        Members::Lines(group) => group.lines.first().map(|&(_, amount)| amount),
        _ => Some(entry.amount()),
    }
}
