//! The screen's sentences.

use crate::{
    console::printable,
    render::{
        Report,
        wall::{duration, name, time},
    },
};
use lineheat_analysis::query::{
    hotspots::{Doing, Hotspot, Hotspots, Spot},
    percent,
};
use lineheat_model::profile::wall::{self, State};
use rustc_hash::FxHashSet;

/// In percent of an entry. A part that leaves less than half of this is taken for all of it.
const WORTH_NAMING: f64 = 10.0;
const MAX_PARTS: usize = 3;
const MAX_KINDS_OF_WAIT: usize = 4;

/// Of each run, in nanoseconds.
pub fn elapsed(report: &Report) -> Vec<u64> {
    report
        .profile
        .runs
        .iter()
        .map(|run| run.elapsed.unwrap_or_default().as_nanos() as u64)
        .collect()
}

/// What follows the title.
pub fn took(report: &Report) -> String {
    let Report { profile, view, .. } = *report;
    if profile.runs.iter().any(|run| run.elapsed.is_none()) {
        return String::new();
    }
    let sum = elapsed(report).iter().sum::<u64>();
    let runs = profile.runs.len() as u64;
    let mut text = duration(&Vec::from_iter(&profile.runs));
    let running = [State::User, State::Kernel]
        .map(|state| profile.metric_named(wall::METRICS[state as usize]));
    let cpu: u64 = running
        .into_iter()
        .flatten()
        .map(|metric| view.total(metric))
        .sum();
    if percent(cpu, sum) > 100.0 + WORTH_NAMING {
        text += &format!(", and used {} of CPU time", time(cpu / runs));
    }
    text
}

/// Such as `62% in user code, 8% in the kernel, 30% blocked in read`.
pub fn split(report: &Report, hotspots: &Hotspots) -> String {
    let Report { profile, view, .. } = *report;
    let metric = profile
        .metric_named(wall::CRITICAL)
        .or(profile.metric_named(wall::ACTIVE));
    let Some(metric) = metric.filter(|&metric| view.total(metric) != 0) else {
        return String::new();
    };
    let (running, mut waits): (Vec<_>, Vec<_>) = hotspots
        .split(metric)
        .into_iter()
        .partition(|(doing, _)| matches!(doing, Doing::User | Doing::Kernel(_)));
    let others: u64 = waits
        .drain(MAX_KINDS_OF_WAIT.min(waits.len())..)
        .map(|(_, amount)| amount)
        .sum();
    let parts = running
        .into_iter()
        .chain(waits)
        .map(|(doing, amount)| (name(doing), amount));
    let parts = parts
        .chain([("in other waits".to_owned(), others)])
        .filter_map(|(name, amount)| {
            let share = percent(amount, view.total(metric));
            (share >= 0.5).then(|| format!("{share:.0}% {name}"))
        });
    let mut text = Vec::from_iter(parts).join(", ");
    let threads = FxHashSet::from_iter(
        view.samples
            .iter()
            .map(|sample| (sample.run, profile.threads[sample.thread].tid)),
    );
    if profile.metrics[metric].name == wall::ACTIVE && threads.len() > profile.runs.len() {
        text = format!(
            "Of its active threads' {}: {text}",
            time(view.total(metric) / profile.runs.len() as u64)
        );
    }
    if view.ranked != metric {
        text += &format!(
            ". The lines are ranked by {}",
            printable(&profile.metrics[view.ranked].name)
        );
    }
    text
}

/// The large ones of `parts`, each after its share of `whole`.
fn listed(parts: impl Iterator<Item = (String, u64)>, whole: u64, least: f64) -> Vec<String> {
    let parts = parts.filter_map(|(text, amount)| match percent(amount, whole) {
        share if share > 100.0 - WORTH_NAMING / 2.0 => Some(text),
        share => (share >= least).then(|| format!("{share:.0}% {text}")),
    });
    parts.take(MAX_PARTS).collect()
}

fn callees(entry: &Hotspot) -> Vec<String> {
    let named = entry
        .callees
        .iter()
        .filter_map(|(name, amount)| Some((format!("in {}", printable(name.as_ref()?)), *amount)));
    // What is under no line is spread over many functions.
    listed(
        named,
        entry.amount,
        if matches!(entry.spot, Spot::Line(..)) {
            WORTH_NAMING
        } else {
            WORTH_NAMING / 2.0
        },
    )
}

fn waker(report: &Report, entry: &Hotspot) -> Option<String> {
    let &((module, frame), _) = entry
        .wakers
        .first()
        .filter(|(_, amount)| percent(*amount, entry.amount) >= WORTH_NAMING)?;
    let mut waits = entry
        .doings
        .iter()
        .filter(|(doing, _)| !matches!(doing, Doing::User | Doing::Kernel(_) | Doing::Runqueue));
    let verb = if matches!(waits.next(), Some((Doing::Lock, _))) {
        "held until"
    } else {
        "woken by"
    };
    let text = report
        .text(frame)
        .map(|text| format!(": {text}"))
        .unwrap_or_default();
    Some(format!("{verb} {}{text}", report.place(module, frame)))
}

/// What an entry called, and what kind of time that was, as phrases.
pub fn spent(report: &Report, entry: &Hotspot) -> Vec<String> {
    let doings = entry
        .doings
        .iter()
        .filter(|(doing, _)| *doing != Doing::User)
        .map(|&(doing, amount)| (name(doing), amount));
    joined([
        callees(entry),
        listed(doings, entry.amount, WORTH_NAMING),
        Vec::from_iter(waker(report, entry)),
    ])
}

/// The same for a wait for a lock.
pub fn holder(report: &Report, lock: &Hotspot) -> Vec<String> {
    joined([callees(lock), Vec::from_iter(waker(report, lock))])
}

/// The phrases of all lists, each with the mark that follows it.
fn joined(lists: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut phrases: Vec<String> = Vec::new();
    for (index, phrase) in lists
        .into_iter()
        .flat_map(|list| list.into_iter().enumerate())
    {
        phrases
            .last_mut()
            .into_iter()
            .for_each(|last| last.push(if index == 0 { ';' } else { ',' }));
        phrases.push(phrase);
    }
    phrases
}
