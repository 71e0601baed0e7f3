//! The notes under the screen: only those that bear on its answer.

use super::Circumstances;
use crate::{
    console::{NOTE, WARNING, printable},
    locate::{
        Finder,
        project::{self, may_be_own},
    },
    render::{Report, advice, paint::Screen},
};
use indexmap::IndexSet;
use lineheat_analysis::query::{
    Focus, Site, costs_by,
    hotspots::{Doing, Hotspot, Spot},
    percent,
};
use lineheat_model::profile::{Origin, SourceFile, wall};

/// In percent of the ranked metric.
const MATTERS: f64 = 10.0;
/// In percent of an entry.
const MOSTLY: f64 = 60.0;
/// With fewer samples, a share can be off by over ten points.
const FEW_SAMPLES: f64 = 100.0;

type Note = (&'static str, String);

/// Warnings come first.
pub fn of(report: &Report, entries: &[Hotspot], circumstances: Circumstances) -> Vec<Note> {
    let Report { profile, view, .. } = *report;
    let Circumstances {
        finder,
        mut messages,
        ..
    } = circumstances;
    let matters = |amount: u64| percent(amount, view.total(view.ranked)) >= MATTERS;
    let files = entries.iter().filter_map(|entry| {
        Some((
            &profile.files[entry.frame?.1.source_line()?.0],
            entry.amount,
        ))
    });
    let stale = files
        .clone()
        .filter(|(file, _)| file.origin == Origin::Stale);
    messages.extend(stale.map(|(file, _)| advice::stale_source(profile, file)));

    let mut notes = Vec::from_iter(advice::through_cargo(profile));
    let has_threads = profile
        .threads
        .iter()
        .any(|thread| thread.tid != thread.pid);
    let is_blind = has_threads || matters(view.kernel[view.ranked] + view.unknown[view.ranked]);
    let missing_capabilities = profile
        .runs
        .iter()
        .find_map(|run| run.missing_capabilities.clone());
    notes.extend(missing_capabilities.filter(|_| is_blind));
    let own = files.clone().filter(|(file, _)| file.is_own == Some(true));
    let missing_source = |(file, _): (&SourceFile, _)| {
        let advice = file
            .text
            .is_none()
            .then(|| finder.source_advice(&file.path))?;
        Some(format!("the source {} was not found; {advice}", file.path))
    };
    let hottest = files
        .clone()
        .next()
        .filter(|&(_, amount)| view.focus.is_empty() && matters(amount));
    notes.extend(
        lacking_debuginfo(report, finder).or_else(|| own.chain(hottest).find_map(missing_source)),
    );
    if profile.focus.own && view.focus.is_empty() && notes.is_empty() && !entries.is_empty() {
        notes.push("none of this code was taken for yours; --focus DIR chooses some".to_owned());
    }
    if entries
        .iter()
        .any(|entry| matches!(entry.spot, Spot::Truncated(_)) && matters(entry.amount))
    {
        notes.extend(advice::cut_stacks(profile, view));
    }
    notes.extend(crowded(entries).into_iter().chain(few_samples(report)));
    messages.extend(notes.into_iter().map(|note| (NOTE, note)));
    messages.sort_by_key(|(kind, _)| *kind != WARNING);
    IndexSet::<Note>::from_iter(messages).into_iter().collect()
}

/// For the user's own binary if much of the cost passes through it. For another only if the cost stays there.
fn lacking_debuginfo(report: &Report, finder: &Finder) -> Option<String> {
    let Report { profile, view, .. } = *report;
    let is_users = profile.modules.map(project::is_users);
    let mut with_lines = profile.modules.map(|_| false);
    // A Rust program has the standard library's lines, even if it has none of its own.
    for file in profile
        .files
        .iter()
        .filter(|file| !is_users[file.module] || may_be_own(profile, file))
    {
        with_lines[file.module] = true;
    }
    let is_bare = |site: Site| !with_lines[site.module] && site.frame.file.is_none();
    let bare = |focus: &Focus| {
        costs_by(profile, view, focus, |_, site| {
            is_bare(site).then_some(site.module)
        })
    };
    let passing = bare(&Focus::default())
        .into_iter()
        .filter(|&(id, _)| is_users[id])
        .map(|(id, cost)| (id, cost.total));
    let staying = bare(&view.focus)
        .into_iter()
        .map(|(id, cost)| (id, cost.own));
    passing.chain(staying).find_map(|(id, amounts)| {
        let share = Some(percent(amounts[view.ranked], view.total(view.ranked)))
            .filter(|&share| share >= MATTERS)?;
        advice::lacking_debuginfo(
            profile,
            finder,
            id,
            &format!(
                "{share:.0}% of the {}",
                if report.is_by_wall_time() {
                    "time"
                } else {
                    "cost"
                }
            ),
        )
    })
}

/// The scheduler takes a CPU away at a system call more readily than elsewhere, so a cheap line can come out on top.
fn crowded(entries: &[Hotspot]) -> Option<String> {
    let first = entries.first()?;
    let &(_, queued) = first
        .doings
        .iter()
        .find(|(doing, _)| *doing == Doing::Runqueue)?;
    (percent(queued, first.amount) > MOSTLY).then(|| {
        "the first entry mostly waited for a CPU, which need not be its own fault; --metric user_ns ranks by work"
            .to_owned()
    })
}

fn few_samples(report: &Report) -> Option<String> {
    let Report { profile, view, .. } = *report;
    let of_wall = |index: usize| {
        profile
            .metric_named(wall::METRICS[index])
            .map_or(0, |metric| view.total(metric))
    };
    // A wait for a CPU is measured, but chance picks the line that it falls on.
    let queued = percent(of_wall(wall::State::Runqueue as usize), of_wall(wall::WALL)) / 100.0;
    let total = view.total(view.ranked) as f64
        * if report.is_by_wall_time() {
            1.0 - queued
        } else {
            1.0
        };
    let samples = match profile.metrics[view.ranked].accuracy.has_variances() {
        true => {
            total * total / (view.other_variances[view.ranked] + view.kernel_variances[view.ranked])
        }
        false => total,
    };
    let is_short = profile.runs.iter().all(|run| run.ending.is_some());
    let remedy = if is_short {
        "give it more work, or add up runs with --repeat"
    } else {
        "record for longer"
    };
    (samples < FEW_SAMPLES || total == 0.0)
        .then(|| format!("there are few samples, so the shares are rough; {remedy}"))
}

/// As many as fit in `room` rows.
pub fn rows(screen: Screen, notes: Vec<Note>, room: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for (index, (kind, text)) in notes.iter().enumerate() {
        let next = screen.wrap(&format!("lineheat: {kind}{}", printable(text)));
        let left = notes.len() - index;
        if index != 0 && rows.len() + next.len() + usize::from(left > 1) > room {
            rows.push(format!("lineheat: and {left} more; -v shows all"));
            break;
        }
        rows.extend(next.into_iter().take(room - 1));
    }
    rows
}
