//! Wall time in words: where all of it went, and what a row's went to.

use super::{Report, amount};
use crate::console::printable;
use lineheat_analysis::query::{Causes, hotspots::Doing, percent};
use lineheat_model::profile::{
    Ending, Run,
    wall::{self, Activity, State},
};
use rustc_hash::FxHashMap;

/// Causes below this share of a row, in percent, are left out.
const WORTH_NAMING: f64 = 10.0;
const MAX_CAUSES: usize = 3;
const STATES: [(State, &str); 4] = [
    (State::User, "in user code"),
    (State::Kernel, "in the kernel"),
    (State::Blocked, "blocked"),
    (State::Runqueue, "waiting for a CPU"),
];

impl Report<'_> {
    /// Whether the ranking is by wall time of some kind.
    pub fn is_by_wall_time(&self) -> bool {
        let name = self.profile.metrics[self.view.ranked].name.as_str();
        wall::METRICS.contains(&name) || [wall::CRITICAL, wall::ACTIVE].contains(&name)
    }

    /// The metrics that a table has a column for. The causes of wall time say more than its parts would.
    pub fn shown_metrics(&self) -> Vec<usize> {
        if !self.is_by_wall_time() {
            return (0..self.profile.metrics.len()).collect();
        }
        let others = self
            .view
            .margin
            .iter()
            .copied()
            .chain(self.profile.metric_named(wall::METRICS[wall::WALL]));
        indexmap::IndexSet::<usize>::from_iter([self.view.ranked].into_iter().chain(others))
            .into_iter()
            .collect()
    }

    /// Such as `futex 80%, user 15%; woken by pool.c:31`.
    pub fn explain(&self, causes: &Causes) -> String {
        let whole: u64 = causes.all.iter().map(|(_, amount)| amount).sum();
        let matters = |amount: u64| percent(amount, whole) >= WORTH_NAMING;
        let named: Vec<_> = causes
            .all
            .iter()
            .filter(|&&(_, amount)| matters(amount))
            .take(MAX_CAUSES)
            .collect();
        let share = |amount| {
            if percent(amount, whole) >= 100.0 - WORTH_NAMING {
                String::new()
            } else {
                format!(" {:.0}%", percent(amount, whole))
            }
        };
        let mut text = Vec::from_iter(
            named
                .iter()
                .map(|&&(cause, amount)| format!("{}{}", printable(cause), share(amount))),
        )
        .join(", ");
        if matters(causes.disk) {
            text += &format!("; disk{}", share(causes.disk));
        }
        if let Some(&((module, frame), _)) = causes
            .wakers
            .first()
            .filter(|&&(_, amount)| matters(amount))
        {
            text += &format!("; woken by {}", self.place(module, frame));
        }
        text
    }
}

/// The elapsed time. With wall time, also how the ranked metric divides among the states, and what it means.
pub fn overview(report: &Report) -> Vec<String> {
    let Report { profile, view, .. } = *report;
    let elapsed: Option<u128> = profile
        .runs
        .iter()
        .map(|run| Some(run.elapsed?.as_nanos()))
        .sum();
    let mut lines = Vec::from_iter(
        elapsed.map(|elapsed| format!("Elapsed: {}", amount(elapsed as u64, "nanoseconds"))),
    );
    if !report.is_by_wall_time() {
        return lines;
    }
    let name = profile.metrics[view.ranked].name.as_str();
    let mut by_state = FxHashMap::<_, u64>::default();
    for (part, amounts) in &view.parts {
        *by_state
            .entry(Activity::of(profile, part.labels).map(|activity| activity.state))
            .or_default() += amounts[view.ranked];
    }
    let share = |(state, words): (State, &str)| {
        let share = percent(*by_state.get(&Some(state))?, view.total(view.ranked));
        (share >= 0.5).then(|| format!("{share:.0}% {words}"))
    };
    let meaning = match name {
        wall::CRITICAL => "What the end depended on",
        wall::ACTIVE => "The time of all threads but those that were blocked for 99% of it",
        _ => "The time of all threads",
    };
    lines.push(format!(
        "{meaning} ({name}): {}",
        Vec::from_iter(STATES.into_iter().filter_map(share)).join(", ")
    ));
    let unplaced = [
        (&view.kernel, "in the kernel"),
        (&view.unknown, "at no known stack"),
        (&view.lost, "lost"),
    ];
    let unplaced = unplaced.map(|(amounts, words)| {
        (
            percent(amounts[view.ranked], view.total(view.ranked)),
            words,
        )
    });
    let parts = unplaced
        .iter()
        .filter(|(share, _)| *share >= 1.0)
        .map(|(share, words)| format!("{share:.0}% {words}"));
    lines.extend(
        Some(Vec::from_iter(parts).join(", "))
            .filter(|parts| !parts.is_empty())
            .map(|parts| format!("On no line: {parts}")),
    );
    lines
}

pub fn time(nanoseconds: u64) -> String {
    match nanoseconds {
        1_000_000_000..10_000_000_000 => format!("{:.2} s", nanoseconds as f64 / 1e9),
        _ => amount(nanoseconds, "nanoseconds"),
    }
}

/// Such as `took 1.20 s`. There must be a run.
pub fn duration(runs: &[&Run]) -> String {
    let elapsed = Vec::from_iter(
        runs.iter()
            .map(|run| run.elapsed.unwrap_or_default().as_nanos() as u64),
    );
    let mean = elapsed.iter().map(|&time| u128::from(time)).sum::<u128>() / runs.len() as u128;
    let mut text = match runs.last().and_then(|run| run.ending) {
        Some(Ending::Exited(0)) => "took".to_owned(),
        Some(Ending::Exited(status)) => format!("failed with status {status} after"),
        Some(Ending::Killed(signal)) => format!("was killed by signal {signal} after"),
        None => "was recorded for".to_owned(),
    } + &format!(" {}", time(mean as u64));
    if let (count @ 2.., Some(&least), Some(&most)) =
        (runs.len(), elapsed.iter().min(), elapsed.iter().max())
    {
        text += &format!(" (mean of {count} runs, {} to {})", time(least), time(most));
    }
    if let [
        Run {
            command_elapsed: Some(own),
            ..
        },
    ] = runs
    {
        text += &format!(
            " with its descendants (it ended after {})",
            time(own.as_nanos() as u64)
        );
    }
    text
}

pub fn name(doing: Doing) -> String {
    let within = |words: &str, joint: &str, reason: Option<&str>| match reason {
        Some("page fault") => format!("{words} {joint} page faults"),
        Some(reason) => format!("{words} {joint} {}", printable(reason)),
        None => words.to_owned(),
    };
    match doing {
        Doing::User => "in user code".to_owned(),
        Doing::Kernel(reason) => within("in the kernel", "for", reason),
        Doing::Runqueue => "waiting for a CPU".to_owned(),
        Doing::Unknown => "unknown".to_owned(),
        Doing::Sleep => "asleep".to_owned(),
        Doing::Lock => "waiting for a lock".to_owned(),
        Doing::Join => "waiting for a thread or process to end".to_owned(),
        Doing::Disk(reason) => within("waiting for the disk", "in", reason),
        Doing::Blocked(Some("stopped")) => "stopped".to_owned(),
        Doing::Blocked(reason) => within("blocked", "in", reason),
    }
}
