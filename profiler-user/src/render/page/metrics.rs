//! What the page knows of each metric, and its words for it.

use crate::{
    console::printable,
    render::{heap::is_partial, wall::duration},
};
use lineheat_model::profile::{
    self as model, Accuracy, Attribution, Combine, Period, Profile, flow, heap,
};
use serde::Serialize;

/// A name, its heading, what follows its amount, and whether it stands beside others unasked. The most telling of a
/// kind come first.
const WORDS: [(&str, &str, &str, bool); 22] = [
    (
        "critical_ns",
        "Critical path",
        "on the critical path",
        false,
    ),
    (
        "active_ns",
        "Active",
        "in the threads that were active",
        false,
    ),
    ("wall_ns", "Wall time", "in all threads together", false),
    ("user_ns", "User", "in user code", true),
    ("blocked_ns", "Blocked", "blocked", true),
    ("kernel_ns", "Kernel", "in the kernel", true),
    ("runqueue_ns", "Run queue", "waiting for a CPU", false),
    ("allocations", "Allocations", "allocations", true),
    ("allocated_bytes", "Allocated", "allocated", true),
    ("peak_bytes", "At peak", "live at the peak", true),
    ("leaked_bytes", "Leaked", "leaked", true),
    ("temporary", "Temporary", "temporary allocations", false),
    ("mapped_bytes", "Mapped", "mapped", false),
    ("time_ns", "Time", "in the function's lines", true),
    ("count", "Runs", "runs of lines", true),
    (
        "l1d_misses",
        "L1d misses",
        "misses in the first-level data cache",
        true,
    ),
    (
        "ll_misses",
        "LL misses",
        "misses in the last-level cache",
        true,
    ),
    ("reads", "Reads", "reads", true),
    ("writes", "Writes", "writes", true),
    (
        "l2_misses",
        "L2 misses",
        "misses in the second-level cache",
        false,
    ),
    (
        "l1i_misses",
        "L1i misses",
        "misses in the instruction cache",
        false,
    ),
    ("instructions", "Instructions", "instructions", false),
];

#[derive(Serialize)]
pub struct Metric<'a> {
    name: &'a str,
    unit: &'a str,
    heading: String,
    phrase: String,
    /// Its place among the metrics that stand beside others unasked.
    precedence: Option<usize>,
    /// The first run that measured it.
    family: Option<usize>,
    /// What follows the title, if its runs know how long they took.
    took: Option<String>,
    is_estimate: bool,
    /// Whether shares are also of what has no stack.
    is_wall_time: bool,
    is_peak: bool,
    is_heap: bool,
    /// Whether it is one of `times`.
    is_flow: bool,
    has_callers: bool,
    /// Whether `-g` would record them.
    can_have_callers: bool,
    has_threads: bool,
    has_times: bool,
}

fn words(profile: &Profile, metric: &model::Metric) -> (String, String, Option<usize>) {
    let is_timer = |metric: &&model::Metric| {
        matches!(metric.accuracy, Accuracy::Sampled(Period::Nanoseconds(_)))
    };
    let name = printable(&metric.name);
    let unit = printable(metric.unit.name());
    let is_all = profile
        .modules
        .iter()
        .any(|module| module.stands_for().is_some());
    let place = if is_all { "" } else { " in user code" };
    match WORDS.iter().position(|(known, ..)| *known == metric.name) {
        _ if is_timer(&metric) && profile.metrics.iter().filter(is_timer).count() == 1 => {
            // Beside wall time they would only repeat its user time.
            let has_wall_time = profile
                .metrics
                .iter()
                .any(|metric| metric.accuracy == Accuracy::Apportioned);
            (
                "Samples".to_owned(),
                format!("samples{place}"),
                (!has_wall_time).then_some(0),
            )
        }
        _ if metric.is_sampled() => (name.clone(), format!("{unit} of {name}{place}"), Some(0)),
        Some(index) if metric.name == heap::LEAKED && is_partial(profile) => (
            "Still live".to_owned(),
            "still live at the end".to_owned(),
            Some(index),
        ),
        Some(index) => (
            WORDS[index].1.to_owned(),
            WORDS[index].2.to_owned(),
            WORDS[index].3.then_some(index),
        ),
        None => (name.clone(), format!("of {name}"), Some(WORDS.len())),
    }
}

pub fn of(profile: &Profile) -> Vec<Metric<'_>> {
    let metrics = profile.metrics.iter().enumerate().map(|(index, metric)| {
        let runs = Vec::from_iter(
            profile
                .runs
                .iter()
                .filter(|run| run.column_of(index).is_some()),
        );
        let (heading, phrase, precedence) = words(profile, metric);
        let is_wall_time = metric.accuracy == Accuracy::Apportioned;
        let is_heap = metric.attribution == Attribution::AllocationSite;
        Metric {
            name: &metric.name,
            unit: metric.unit.name(),
            heading,
            phrase,
            precedence,
            family: profile
                .runs
                .iter()
                .position(|run| run.column_of(index).is_some()),
            took: (!runs.is_empty() && runs.iter().all(|run| run.elapsed.is_some()))
                .then(|| duration(&runs)),
            is_estimate: metric.accuracy.has_variances(),
            is_wall_time,
            is_peak: metric.combine == Combine::Maximum,
            is_heap,
            is_flow: profile.flow.is_some() && flow::METRICS.contains(&metric.name.as_str()),
            has_callers: runs.iter().all(|run| run.has_callers),
            can_have_callers: metric.is_sampled() || is_wall_time || is_heap,
            has_threads: runs.iter().all(|run| !run.sums_threads),
            has_times: runs.iter().all(|run| run.timeline.is_some()),
        }
    });
    metrics.collect()
}

/// For a comparison in `unit`, which may have turned samples into time.
pub fn heading(profile: &Profile, metric: usize, unit: &str) -> String {
    match &profile.metrics[metric] {
        metric if metric.is_sampled() && unit == "nanoseconds" => "CPU time".to_owned(),
        metric => words(profile, metric).0,
    }
}
