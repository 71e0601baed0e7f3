//! The screen's sentences.

use crate::{
    analysis::{
        hotspots::{Doing, Hotspot, Hotspots, Spot},
        percent,
    },
    console::printable,
    profile::{
        Ending,
        wall::{self, State},
    },
    render::{Report, amount},
};
use rustc_hash::FxHashSet;

/// In percent of an entry. A part that leaves less than half of this is taken for all of it.
const WORTH_NAMING: f64 = 10.0;
const MOST_PARTS: usize = 3;
const MOST_KINDS_OF_WAIT: usize = 4;

/// Of each run, in nanoseconds.
pub fn elapsed(report: &Report) -> Vec<u64> {
    report.profile.runs.iter().map(|run| run.elapsed.unwrap_or_default().as_nanos() as u64).collect()
}

fn time(nanoseconds: u64) -> String {
    match nanoseconds {
        1_000_000_000..10_000_000_000 => format!("{:.2} s", nanoseconds as f64 / 1e9),
        _ => amount(nanoseconds, "nanoseconds"),
    }
}

/// What follows the title.
pub fn took(report: &Report) -> String {
    let (&Report { profile, view, .. }, elapsed) = (report, elapsed(report));
    let (sum, runs) = (elapsed.iter().sum::<u64>(), elapsed.len() as u64);
    let mut text = match profile.runs.last().and_then(|run| run.ending) {
        Some(Ending::Exited(0)) => "took".to_owned(),
        Some(Ending::Exited(status)) => format!("failed with status {status} after"),
        Some(Ending::Killed(signal)) => format!("was killed by signal {signal} after"),
        None => "was recorded for".to_owned(),
    } + &format!(" {}", time(sum / runs));
    if let (2.., Some(&least), Some(&most)) = (runs, elapsed.iter().min(), elapsed.iter().max()) {
        text += &format!(" (mean of {runs} runs, {} to {})", time(least), time(most));
    }
    let running = [State::User, State::Kernel].map(|state| profile.metric_named(wall::METRICS[state as usize]));
    let cpu: u64 = running.into_iter().flatten().map(|metric| view.total(metric)).sum();
    if percent(cpu, sum) > 100.0 + WORTH_NAMING {
        text += &format!(", and used {} of CPU time", time(cpu / runs));
    }
    text
}

fn name(doing: Doing) -> String {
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

/// Such as `62% in user code, 8% in the kernel, 30% blocked in read`.
pub fn split(report: &Report, hotspots: &Hotspots) -> String {
    let Report { profile, view, .. } = *report;
    let metric = profile.metric_named(wall::CRITICAL).or(profile.metric_named(wall::ACTIVE));
    let Some(metric) = metric.filter(|&metric| view.total(metric) != 0) else {
        return String::new();
    };
    let (running, mut waits): (Vec<_>, Vec<_>) =
        hotspots.split(metric).into_iter().partition(|(doing, _)| matches!(doing, Doing::User | Doing::Kernel(_)));
    let others: u64 = waits.drain(MOST_KINDS_OF_WAIT.min(waits.len())..).map(|(_, amount)| amount).sum();
    let parts = running.into_iter().chain(waits).map(|(doing, amount)| (name(doing), amount));
    let parts = parts.chain([("in other waits".to_owned(), others)]).filter_map(|(name, amount)| {
        let share = percent(amount, view.total(metric));
        (share >= 0.5).then(|| format!("{share:.0}% {name}"))
    });
    let mut text = Vec::from_iter(parts).join(", ");
    let threads =
        FxHashSet::from_iter(view.samples.iter().map(|sample| (sample.run, profile.threads[sample.thread].tid)));
    if profile.metrics[metric].name == wall::ACTIVE && threads.len() > profile.runs.len() {
        text = format!("Of its active threads' {}: {text}", time(view.total(metric) / profile.runs.len() as u64));
    }
    if view.ranked != metric {
        text += &format!(". The lines are ranked by {}", printable(&profile.metrics[view.ranked].name));
    }
    text
}

/// The large ones of `parts`, each after its share of `whole`.
fn listed(parts: impl Iterator<Item = (String, u64)>, whole: u64, least: f64) -> Vec<String> {
    let parts = parts.filter_map(|(text, amount)| match percent(amount, whole) {
        share if share > 100.0 - WORTH_NAMING / 2.0 => Some(text),
        share => (share >= least).then(|| format!("{share:.0}% {text}")),
    });
    parts.take(MOST_PARTS).collect()
}

fn callees(entry: &Hotspot) -> Vec<String> {
    let named =
        entry.callees.iter().filter_map(|(name, amount)| Some((format!("in {}", printable(name.as_ref()?)), *amount)));
    // What is under no line is spread over many functions.
    listed(named, entry.amount, if matches!(entry.spot, Spot::Line(..)) { WORTH_NAMING } else { WORTH_NAMING / 2.0 })
}

fn waker(report: &Report, entry: &Hotspot) -> Option<String> {
    let &((module, frame), _) =
        entry.wakers.first().filter(|(_, amount)| percent(*amount, entry.amount) >= WORTH_NAMING)?;
    let mut waits =
        entry.doings.iter().filter(|(doing, _)| !matches!(doing, Doing::User | Doing::Kernel(_) | Doing::Runqueue));
    let verb = if matches!(waits.next(), Some((Doing::Lock, _))) { "held until" } else { "woken by" };
    let text = report.text(frame).map(|text| format!(": {text}")).unwrap_or_default();
    Some(format!("{verb} {}{text}", report.place(module, frame)))
}

/// What an entry called, and what kind of time that was, as phrases.
pub fn spent(report: &Report, entry: &Hotspot) -> Vec<String> {
    let doings =
        entry.doings.iter().filter(|(doing, _)| *doing != Doing::User).map(|&(doing, amount)| (name(doing), amount));
    joined([callees(entry), listed(doings, entry.amount, WORTH_NAMING), Vec::from_iter(waker(report, entry))])
}

/// The same for a wait for a lock.
pub fn holder(report: &Report, lock: &Hotspot) -> Vec<String> {
    joined([callees(lock), Vec::from_iter(waker(report, lock))])
}

/// The phrases of all lists, each with the mark that follows it.
fn joined(lists: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut phrases: Vec<String> = Vec::new();
    for (index, phrase) in lists.into_iter().flat_map(|list| list.into_iter().enumerate()) {
        phrases.last_mut().into_iter().for_each(|last| last.push(if index == 0 { ';' } else { ',' }));
        phrases.push(phrase);
    }
    phrases
}
