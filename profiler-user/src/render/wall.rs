//! Sentences about a whole run's time: how long it took, and how the time divides among the thread states.

use super::{Report, amount};
use indexmap::IndexSet;
use lineheat_analysis::query::Unplaced;
use lineheat_model::profile::{
    Ending, Role, Run,
    wall::{StateLabels, ThreadState},
};

/// A state with a smaller share, in percent, would be rounded to zero and is left out.
pub const MIN_STATE_SHARE: f64 = 0.5;
/// Time without a stack is mentioned from this share on, in percent.
const MIN_UNPLACED_SHARE: f64 = 1.0;

impl Report<'_> {
    /// Returns the metrics that a table has columns for. The time in each thread state gets none, since a row's reason
    /// says more.
    pub fn shown_metrics(&self) -> Vec<usize> {
        if !self.is_by_wall_time() {
            return (0..self.profile.metrics.len()).collect();
        }
        let mut metrics = IndexSet::from([self.view.ranked]);
        metrics.extend(&self.view.margin);
        metrics.extend(self.profile.metric_with_role(Role::WallTime));
        metrics.into_iter().collect()
    }
}

/// Returns the elapsed time as a line. For wall time, further lines say how the ranked metric divides.
pub fn overview(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    let runs = report.profile.runs.iter();
    let elapsed: Option<u128> = runs.map(|run| Some(run.elapsed?.as_nanos())).sum();
    if let Some(elapsed) = elapsed {
        lines.push(format!(
            "Elapsed: {}",
            amount(elapsed as u64, "nanoseconds")
        ));
    }
    if report.is_by_wall_time() {
        lines.push(states_line(report));
        lines.extend(unplaced_line(report));
    }
    lines
}

fn states_line(report: &Report) -> String {
    let Report { profile, view, .. } = *report;
    let mut by_state = [0; ThreadState::ALL.len()];
    for (part, amounts) in &view.parts {
        if let Some(labels) = StateLabels::of(profile, part.labels) {
            by_state[labels.state as usize] += amounts[view.ranked];
        }
    }
    let mut parts = Vec::new();
    for state in ThreadState::ALL {
        let share = report.share(by_state[state as usize]);
        if share >= MIN_STATE_SHARE {
            parts.push(format!("{share:.0}% {}", state.words()));
        }
    }
    let meaning = match report.ranked_metric().role() {
        Role::CriticalPath => "What the end depended on",
        Role::ActiveTime => "The time of all threads but those that were blocked for 99% of it",
        _ => "The time of all threads",
    };
    format!(
        "{meaning} ({}): {}",
        report.metric_name(view.ranked),
        parts.join(", ")
    )
}

fn unplaced_line(report: &Report) -> Option<String> {
    let mut parts = Vec::new();
    for kind in Unplaced::ALL {
        let share = report.share(report.view.without_stack(kind)[report.view.ranked]);
        if share >= MIN_UNPLACED_SHARE {
            parts.push(format!("{share:.0}% {}", kind.words()));
        }
    }
    (!parts.is_empty()).then(|| format!("On no line: {}", parts.join(", ")))
}

/// Spells a time. Between one and ten seconds it gets a second decimal, so that two runs can be told apart.
pub fn time(nanoseconds: u64) -> String {
    match nanoseconds {
        1_000_000_000..10_000_000_000 => format!("{:.2} s", nanoseconds as f64 / 1e9),
        _ => amount(nanoseconds, "nanoseconds"),
    }
}

/// Returns a run's elapsed time in nanoseconds, or 0 if it is not known.
pub fn elapsed(run: &Run) -> u64 {
    run.elapsed.unwrap_or_default().as_nanos() as u64
}

/// Returns a phrase such as `took 1.20 s`. There must be at least one run.
pub fn duration(runs: &[&Run]) -> String {
    let times = || runs.iter().map(|run| elapsed(run));
    let mean = times().map(u128::from).sum::<u128>() / runs.len() as u128;
    let verb = match runs.last().and_then(|run| run.ending) {
        Some(Ending::Exited(0)) => "took".to_owned(),
        Some(Ending::Exited(status)) => format!("failed with status {status} after"),
        Some(Ending::Killed(signal)) => format!("was killed by signal {signal} after"),
        None => "was recorded for".to_owned(),
    };
    let mut text = format!("{verb} {}", time(mean as u64));
    if runs.len() > 1 {
        let shortest = time(times().min().unwrap_or(0));
        let longest = time(times().max().unwrap_or(0));
        text += &format!(" (mean of {} runs, {shortest} to {longest})", runs.len());
    } else if let Some(command_elapsed) = runs[0].command_elapsed {
        text += &format!(
            " with its descendants (it ended after {})",
            time(command_elapsed.as_nanos() as u64)
        );
    }
    text
}
