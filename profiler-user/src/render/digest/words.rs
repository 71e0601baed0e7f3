//! The sentences of `record`'s screen.

use crate::{
    console::printable,
    render::{
        Report,
        explanation::state_phrases,
        wall::{MIN_STATE_SHARE, duration, elapsed, time},
    },
};
use lineheat_analysis::query::{NamingRule, RankedRow, Unplaced, percent};
use lineheat_model::profile::{Role, wall::ThreadState};
use rustc_hash::FxHashSet;

/// The CPU time is mentioned if it exceeds this share of the elapsed time, in percent.
const PARALLEL_CPU_SHARE: f64 = 110.0;
const MAX_WAIT_REASONS: usize = 4;

/// Returns the words that follow the title, such as `took 1.20 s`. They are empty if the duration is not known.
pub fn duration_of_runs(report: &Report) -> String {
    let Report { profile, view, .. } = *report;
    if profile.runs.iter().any(|run| run.elapsed.is_none()) {
        return String::new();
    }
    let mut text = duration(&Vec::from_iter(&profile.runs));
    let mut cpu_time = 0;
    for state in [ThreadState::User, ThreadState::Kernel] {
        if let Some(metric) = profile.metric_with_role(Role::StateTime(state)) {
            cpu_time += view.total(metric);
        }
    }
    if percent(cpu_time, profile.runs.iter().map(elapsed).sum()) > PARALLEL_CPU_SHARE {
        text += &format!(
            ", and used {} of CPU time",
            time(cpu_time / profile.runs.len() as u64)
        );
    }
    text
}

/// Returns the text under the title, such as `62% in user code, 8% in the kernel, 30% blocked in read`.
pub fn division_of_time(report: &Report) -> String {
    let Report { profile, view, .. } = *report;
    let metric = profile
        .metric_with_role(Role::CriticalPath)
        .or(profile.metric_with_role(Role::ActiveTime));
    let mut sentences = Vec::new();
    if let Some(metric) = metric
        && view.total(metric) != 0
    {
        sentences.push(states_sentence(report, metric));
        if view.ranked != metric {
            sentences.push(format!(
                "The lines are ranked by {}",
                report.metric_name(view.ranked)
            ));
        }
    }
    sentences.extend(unplaced_sentence(report));
    sentences.join(". ")
}

fn states_sentence(report: &Report, metric: usize) -> String {
    let Report { profile, view, .. } = *report;
    let states = report.engine.time_by_state(metric);
    let (running, waits): (Vec<_>, Vec<_>) = states
        .into_iter()
        .partition(|(state, _)| state.is_running());
    let (main_waits, other_waits) = waits.split_at(waits.len().min(MAX_WAIT_REASONS));
    let mut parts = Vec::new();
    let mut add_part = |words: &str, amount: u64| {
        let share = percent(amount, view.total(metric));
        if share >= MIN_STATE_SHARE {
            parts.push(format!("{share:.0}% {words}"));
        }
    };
    for &(state, amount) in running.iter().chain(main_waits) {
        add_part(&printable(state.words()), amount);
    }
    add_part(
        "off-CPU for other reasons",
        other_waits.iter().map(|(_, amount)| amount).sum(),
    );
    let parts = parts.join(", ");
    if profile.metrics[metric].role() == Role::ActiveTime && has_several_threads_in_a_run(report) {
        let mean = time(view.total(metric) / profile.runs.len() as u64);
        format!("Of its active threads' {mean}: {parts}")
    } else {
        parts
    }
}

fn has_several_threads_in_a_run(report: &Report) -> bool {
    let Report { profile, view, .. } = *report;
    let threads: FxHashSet<_> = view
        .samples
        .iter()
        .map(|sample| (sample.run, profile.threads[sample.thread].tid))
        .collect();
    threads.len() > profile.runs.len()
}

/// Names the cost that has no stack, if the shares of the entries leave it out.
fn unplaced_sentence(report: &Report) -> Option<String> {
    let Report { profile, view, .. } = *report;
    if view.shares_include_unplaced(profile, view.ranked) {
        return None;
    }
    let mut parts = Vec::new();
    for kind in Unplaced::ALL {
        let amount = view.without_stack(kind)[view.ranked];
        if amount != 0 {
            parts.push(format!(
                "{} {}",
                report.amount(view.ranked, amount),
                kind.words()
            ));
        }
    }
    let located = report.amount(view.ranked, view.located[view.ranked]);
    let unit = printable(report.ranked_metric().unit.name());
    (!parts.is_empty()).then(|| {
        format!(
            "Shares are of {located} {unit}. Besides, on no line: {}",
            parts.join(", ")
        )
    })
}

fn callee_phrases(report: &Report, entry: &RankedRow) -> Vec<String> {
    let mut rule = NamingRule::DEFAULT;
    // The cost of an entry that is not one line is spread over many functions, so smaller callees are named too.
    if entry.source_line().is_none() {
        rule.min_share /= 2.0;
    }
    report.callee_phrases(&entry.breakdown, rule)
}

/// Returns a phrase that names the waker and quotes its line, if the entry has a waker.
fn waker_phrases(report: &Report, entry: &RankedRow) -> Vec<String> {
    let Some(waker) = entry.breakdown.main_waker() else {
        return Vec::new();
    };
    let mut phrase = report.waker_phrase(waker);
    if let Some(text) = report.text(waker.line.frame) {
        phrase += &format!(": {text}");
    }
    vec![phrase]
}

/// Returns phrases for an entry's callees, its thread states and its waker.
pub fn explain_entry(report: &Report, entry: &RankedRow) -> Vec<String> {
    punctuated([
        callee_phrases(report, entry),
        state_phrases(&entry.breakdown),
        waker_phrases(report, entry),
    ])
}

/// Returns phrases for a lock wait's callees, and for the line that released the lock.
pub fn explain_lock_wait(report: &Report, wait: &RankedRow) -> Vec<String> {
    punctuated([callee_phrases(report, wait), waker_phrases(report, wait)])
}

/// Joins lists of phrases into one. A comma ends a phrase within a list, and a semicolon ends a list.
fn punctuated(lists: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut phrases: Vec<String> = Vec::new();
    for list in lists {
        for (index, phrase) in list.into_iter().enumerate() {
            if let Some(previous) = phrases.last_mut() {
                previous.push(if index == 0 { ';' } else { ',' });
            }
            phrases.push(phrase);
        }
    }
    phrases
}
