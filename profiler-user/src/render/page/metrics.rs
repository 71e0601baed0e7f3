//! The facts and the words that the page has about each metric.

use crate::{
    console::printable,
    render::{heap::counts_still_live, wall::duration},
};
use lineheat_model::profile::{
    Accuracy, Attribution, Combine, Metric, MetricWords, Profile, Role, Run, wall::ThreadState,
};
use serde::Serialize;

#[derive(Serialize)]
pub struct MetricData<'a> {
    name: &'a str,
    /// The metric's role, if the script treats that role specially.
    role: Option<&'static str>,
    unit: &'a str,
    heading: String,
    phrase: String,
    precedence: Option<usize>,
    /// The index of the first run that measured the metric. The metrics of one kind of recording share it.
    family: Option<usize>,
    /// The words that follow the title, if the metric's runs know how long they took.
    took: Option<String>,
    is_estimate: bool,
    /// Whether samples have thread states, and shares are also of the time that has no stack.
    is_wall_time: bool,
    is_peak: bool,
    is_heap: bool,
    /// Whether `times` recorded the metric.
    is_flow: bool,
    has_callers: bool,
    /// Whether `-g` would record callers.
    can_have_callers: bool,
    has_threads: bool,
    has_times: bool,
}

pub fn of(profile: &Profile) -> Vec<MetricData<'_>> {
    (0..profile.metrics.len())
        .map(|index| describe(profile, index))
        .collect()
}

fn describe(profile: &Profile, index: usize) -> MetricData<'_> {
    let metric = &profile.metrics[index];
    let measures_metric = |run: &Run| run.column_of(index).is_some();
    let runs: Vec<&Run> = profile
        .runs
        .iter()
        .filter(|run| measures_metric(run))
        .collect();
    let knows_duration = !runs.is_empty() && runs.iter().all(|run| run.elapsed.is_some());
    let words = words(profile, metric);
    let is_wall_time = metric.accuracy == Accuracy::Apportioned;
    let is_heap = metric.attribution == Attribution::AllocationSite;
    MetricData {
        name: &metric.name,
        role: role_name(metric.role()),
        unit: metric.unit.name(),
        heading: printable(words.heading),
        phrase: printable(words.phrase),
        precedence: words.precedence,
        family: profile.runs.iter().position(measures_metric),
        took: knows_duration.then(|| duration(&runs)),
        is_estimate: metric.accuracy.has_variances(),
        is_wall_time,
        is_peak: metric.combine == Combine::Maximum,
        is_heap,
        is_flow: profile.flow.is_some()
            && matches!(metric.role(), Role::LineCount | Role::LineTime),
        has_callers: runs.iter().all(|run| run.has_callers),
        can_have_callers: metric.is_sampled() || is_wall_time || is_heap,
        has_threads: runs.iter().all(|run| !run.sums_threads),
        has_times: runs.iter().all(|run| run.timeline.is_some()),
    }
}

/// These are the values of `Role` in `viewer/data.d.ts`.
fn role_name(role: Role) -> Option<&'static str> {
    match role {
        Role::CriticalPath => Some("critical path"),
        Role::WallTime => Some("wall time"),
        Role::StateTime(ThreadState::User) => Some("user time"),
        Role::StateTime(ThreadState::Kernel) => Some("kernel time"),
        Role::StateTime(ThreadState::Blocked) => Some("blocked time"),
        Role::Allocations => Some("allocations"),
        Role::LineTime => Some("line time"),
        Role::LineCount => Some("line count"),
        _ => None,
    }
}

/// Adapts a metric's own words to the rest of the profile.
fn words(profile: &Profile, metric: &Metric) -> MetricWords {
    let mut words = metric.words();
    let is_timer = |metric: &Metric| metric.role() == Role::TimerSamples;
    if is_timer(metric)
        && profile
            .metrics
            .iter()
            .filter(|other| is_timer(other))
            .count()
            == 1
    {
        words.heading = "Samples".to_owned();
        words.phrase = "samples".to_owned();
        // Beside wall time, the samples would only repeat its user time.
        if profile.metric_with_role(Role::WallTime).is_some() {
            words.precedence = None;
        }
    }
    let kernel_has_rows = profile
        .modules
        .iter()
        .any(|module| module.stands_for().is_some());
    if metric.is_sampled() && !kernel_has_rows {
        words.phrase += " in user code";
    }
    if counts_still_live(profile, metric) {
        words.heading = "Still live".to_owned();
        words.phrase = "still live at the end".to_owned();
    }
    words
}

/// Returns a metric's heading in a comparison whose amounts are in `unit`. A comparison may turn samples into time.
pub fn heading(profile: &Profile, metric: usize, unit: &str) -> String {
    let metric = &profile.metrics[metric];
    if metric.is_sampled() && unit == "nanoseconds" {
        "CPU time".to_owned()
    } else {
        printable(words(profile, metric).heading)
    }
}
