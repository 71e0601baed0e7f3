//! The document that `--json` writes. Fields may be added, but never renamed or removed.

use super::{Report, full_label};
use bstr::ByteSlice;
use lineheat_analysis::query::{
    Breakdown, DetailedState, GroupBy, Query, Row, Subject, Unplaced, WaitReason,
};
use lineheat_model::profile::{
    Accuracy, Ending, Flow, Miss, Origin, Profile, Role, Run, Truncation,
    flow::{LineFlow, SourceLine},
};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use std::{
    borrow::Cow,
    collections::BTreeMap,
    io::{self, Write},
    num::NonZeroU64,
};

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    /// The collector of the first run.
    collector: &'a str,
    /// The sum over the runs, if each has one.
    elapsed_ns: Option<u128>,
    /// Whether part of the target is missing from some run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    incomplete: bool,
    runs: Vec<RunFacts<'a>>,
    metrics: Vec<MetricTotals<'a>>,
    lines: Vec<Line<'a>>,
    /// The rows that make up `no_debuginfo` and `no_line`.
    unresolved: Vec<Line<'a>>,
    #[serde(flatten)]
    flow: Option<ControlFlow<'a>>,
}

#[derive(Serialize)]
struct RunFacts<'a> {
    title: &'a str,
    collector: &'a str,
    elapsed_ns: Option<u128>,
    status: Option<u8>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    incomplete: bool,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct ControlFlow<'a> {
    calls: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    functions: Vec<Calls<'a>>,
    edges: Vec<Edge<'a>>,
}

#[derive(Serialize)]
struct Calls<'a> {
    function: &'a str,
    calls: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    resumed: bool,
    time_ns: u64,
    #[serde(flatten)]
    timing: Timing,
}

#[derive(Serialize)]
struct Edge<'a> {
    from: u32,
    to: u32,
    count: u64,
    /// The files of the two lines, if the timed functions have lines in several files.
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<[Cow<'a, str>; 2]>,
}

#[derive(Serialize)]
struct Timing {
    /// Present where a line called timed functions, whose time is not in the line's own `time_ns`.
    #[serde(skip_serializing_if = "Option::is_none")]
    inclusive_time_ns: Option<u64>,
    max_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    median_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    p99_ns: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    in_pieces: bool,
    below_resolution: bool,
    untimed: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    count_in_doubt: bool,
}

impl From<&LineFlow> for Timing {
    fn from(flow: &LineFlow) -> Self {
        Self {
            inclusive_time_ns: flow.has_nested_time.then_some(flow.time),
            max_ns: flow.longest(),
            median_ns: flow.percentile(50),
            p99_ns: flow.percentile(99),
            in_pieces: flow.is_in_pieces(),
            below_resolution: flow.is_below_resolution(),
            untimed: flow.untimed,
            count_in_doubt: flow.is_doubtful,
        }
    }
}

#[derive(Serialize)]
struct MetricTotals<'a> {
    name: &'a str,
    unit: &'a str,
    total: u64,
    /// How many samples the events were estimated from.
    #[serde(skip_serializing_if = "Option::is_none")]
    samples: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    incomplete: bool,
    unattributed: Unattributed,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "cut_stacks")]
    truncated_stacks: Option<TruncatedStacks>,
}

#[derive(Serialize)]
struct Unattributed {
    kernel: u64,
    unknown: u64,
    no_debuginfo: u64,
    no_line: u64,
    lost: u64,
}

#[derive(Serialize)]
struct TruncatedStacks {
    copy_size: u64,
    unwind: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    unreadable: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    switch: Option<NonZeroU64>,
}

#[derive(Serialize)]
struct Line<'a> {
    build_id: &'a str,
    module: Cow<'a, str>,
    file: Option<Cow<'a, str>>,
    line: Option<u32>,
    function: String,
    source: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    addresses: Vec<String>,
    values: ByMetric<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    totals: Option<ByMetric<'a>>,
    #[serde(flatten)]
    timing: Option<Timing>,
    #[serde(flatten)]
    waits: Option<Waits<'a>>,
}

#[derive(Serialize)]
pub(super) struct Waits<'a> {
    /// The time in each system call or fault, under the name that was recorded.
    reasons: BTreeMap<&'a str, u64>,
    /// The time in each thread state, under the words that the other outputs use for it.
    states: BTreeMap<String, u64>,
    disk_ns: u64,
    woken_by: Vec<Waker<'a>>,
}

#[derive(Serialize)]
struct Waker<'a> {
    file: Option<Cow<'a, str>>,
    line: Option<u32>,
    ns: u64,
}

impl<'a> Waits<'a> {
    pub fn of(profile: &'a Profile, breakdown: &Breakdown<'a>) -> Self {
        let woken_by = breakdown.wakers.iter().map(|&(waker, ns)| Waker {
            file: waker
                .frame
                .file
                .map(|file| profile.files[file].path.to_str_lossy()),
            line: waker.frame.source_line().map(|(_, line)| line),
            ns,
        });
        Self {
            reasons: breakdown.system_calls.iter().copied().collect(),
            states: breakdown
                .states
                .iter()
                .map(|&(state, ns)| (state.words(), ns))
                .collect(),
            disk_ns: breakdown
                .time_in(|state| matches!(state, DetailedState::OffCpu(WaitReason::Disk(_)))),
            woken_by: woken_by.collect(),
        }
    }
}

/// A value for each of a profile's metrics, which is written as an object keyed by their names.
pub(super) struct ByMetric<'a> {
    pub profile: &'a Profile,
    pub values: &'a [u64],
}

impl Serialize for ByMetric<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let names = self.profile.metrics.iter().map(|metric| &metric.name);
        serializer.collect_map(names.zip(self.values))
    }
}

type Flows = BTreeMap<SourceLine, LineFlow>;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let profile = report.profile;
    let flows = profile.flow_by_line();
    let (lines, unresolved) = lines(report, &flows)
        .into_iter()
        .partition(|line| line.line.is_some());
    let runs: Vec<RunFacts> = profile.runs.iter().map(run_facts).collect();
    let document = Document {
        schema: 1,
        collector: runs[0].collector,
        elapsed_ns: runs.iter().map(|run| run.elapsed_ns).sum(),
        incomplete: runs.iter().any(|run| run.incomplete),
        runs,
        metrics: all_metric_totals(report),
        lines,
        unresolved,
        flow: profile
            .flow
            .as_ref()
            .map(|flow| control_flow(profile, flow, &flows)),
    };
    serde_json::to_writer(&mut *out, &document)?;
    writeln!(out)
}

/// Returns the fields that every document of `report --format json` has.
pub(super) fn heading(report: &Report) -> serde_json::Value {
    serde_json::json!({
        "schema": 1,
        "title": report.profile.title(),
        "metric": report.ranked_metric().name,
        "metrics": all_metric_totals(report),
        "warnings": Vec::from_iter(report.profile.warnings()),
    })
}

fn run_facts(run: &Run) -> RunFacts<'_> {
    RunFacts {
        title: &run.title,
        collector: &run.collector,
        elapsed_ns: run.elapsed.map(|elapsed| elapsed.as_nanos()),
        status: run.ending.map(Ending::status),
        incomplete: run.is_incomplete,
        warnings: &run.warnings,
    }
}

/// Leaves out the rows of modules such as `[kernel]`, whose cost the document has under `unattributed`.
fn rows_in_user_code<'a>(report: &'a Report) -> impl Iterator<Item = &'a Row> {
    let modules = &report.profile.modules;
    report
        .lines()
        .rows
        .iter()
        .filter(|row| modules[row.module].stands_for().is_none())
}

fn all_metric_totals<'a>(report: &'a Report) -> Vec<MetricTotals<'a>> {
    (0..report.profile.metrics.len())
        .map(|index| metric_totals(report, index))
        .collect()
}

fn metric_totals<'a>(report: &'a Report, index: usize) -> MetricTotals<'a> {
    let Report { profile, view, .. } = *report;
    let metric = &profile.metrics[index];
    let mut unattributed = Unattributed {
        kernel: view.unplaced(profile, Unplaced::Kernel)[index],
        unknown: view.unplaced(profile, Unplaced::Unknown)[index],
        no_debuginfo: 0,
        no_line: 0,
        lost: view.unplaced(profile, Unplaced::Lost)[index],
    };
    for row in rows_in_user_code(report) {
        if row.frame.file.is_none() {
            unattributed.no_debuginfo += row.cost.self_cost[index];
        } else if row.frame.source_line().is_none() {
            unattributed.no_line += row.cost.self_cost[index];
        }
    }
    MetricTotals {
        name: &metric.name,
        unit: metric.unit.name(),
        total: view.total(index),
        samples: match metric.accuracy {
            Accuracy::Weighted { samples, .. } => Some(samples),
            _ => None,
        },
        estimated: metric.accuracy.has_variances(),
        incomplete: profile.is_incomplete(index),
        unattributed,
        truncated_stacks: profile.has_callers().then(|| TruncatedStacks {
            copy_size: view.truncated(Truncation::CopySize, index),
            unwind: view.truncated(Truncation::Unwind, index),
            unreadable: NonZeroU64::new(view.truncated(Truncation::Unreadable, index)),
            switch: NonZeroU64::new(view.truncated(Truncation::Switch, index)),
        }),
    }
}

fn control_flow<'a>(profile: &'a Profile, flow: &'a Flow, flows: &Flows) -> ControlFlow<'a> {
    let functions = flow.functions.iter().map(|calls| Calls {
        function: &calls.function,
        calls: calls.runs.count,
        resumed: calls.is_resumed,
        time_ns: calls.runs.time,
        timing: Timing::from(&calls.runs),
    });
    ControlFlow {
        calls: flow.calls,
        functions: functions.collect(),
        edges: edges(profile, flows),
    }
}

fn edges<'a>(profile: &'a Profile, flows: &Flows) -> Vec<Edge<'a>> {
    let mut files = flows.keys().map(|&(file, _)| file);
    let first_file = files.next();
    let has_several_files = files.any(|file| Some(file) != first_file);
    let path = |file| profile.files[file].path.to_str_lossy();
    let mut edges = Vec::new();
    for (&(from_file, from), flow) in flows {
        for (&(to_file, to), &count) in &flow.successors {
            let files = has_several_files.then(|| [path(from_file), path(to_file)]);
            edges.push(Edge {
                from,
                to,
                count,
                files,
            });
        }
    }
    edges
}

/// Returns the division of each row's wall time, if the profile has wall time.
fn wall_time_breakdowns<'a>(report: &Report<'a>) -> Option<FxHashMap<Subject<'a>, Breakdown<'a>>> {
    let metric = report.profile.metric_with_role(Role::WallTime)?;
    let table = report.engine.run(Query {
        metric,
        ..Query::new(report.view, GroupBy::Frame)
    });
    Some(
        table
            .rows
            .into_iter()
            .map(|row| (row.subject, row.breakdown))
            .collect(),
    )
}

fn lines<'a>(report: &'a Report, flows: &Flows) -> Vec<Line<'a>> {
    let profile = report.profile;
    let has_callers = profile.has_callers();
    let mut breakdowns = wall_time_breakdowns(report);
    let mut lines = Vec::new();
    for row in rows_in_user_code(report).filter(|row| row.cost.has_self_cost() || has_callers) {
        let module = &profile.modules[row.module];
        let file = row.frame.file.map(|file| &profile.files[file]);
        let source_line = row.frame.source_line();
        let waits = breakdowns.as_mut().map(|breakdowns| {
            let breakdown = breakdowns.remove(&Subject::Frame(row.module, row.frame));
            Waits::of(profile, &breakdown.unwrap_or_default())
        });
        lines.push(Line {
            build_id: &module.id,
            module: module.path.to_str_lossy(),
            file: file.map(|file| file.path.to_str_lossy()),
            line: source_line.map(|(_, line)| line),
            function: full_label(profile, row.frame.function),
            source: file.map_or(Origin::Missing, |file| file.origin).name(),
            reason: row.miss(profile).map(miss_name),
            addresses: row
                .addresses(profile)
                .iter()
                .map(|address| format!("{:#x}", address.0))
                .collect(),
            values: ByMetric {
                profile,
                values: &row.cost.self_cost.values,
            },
            totals: has_callers.then_some(ByMetric {
                profile,
                values: &row.cost.inclusive.values,
            }),
            timing: source_line
                .and_then(|line| flows.get(&line))
                .map(Timing::from),
            waits,
        });
    }
    lines
}

fn miss_name(miss: Miss) -> &'static str {
    match miss {
        Miss::NoDebuginfo => "no_debuginfo",
        Miss::DamagedDebuginfo => "damaged_debuginfo",
        Miss::UnreadableBinary => "unreadable_binary",
    }
}
