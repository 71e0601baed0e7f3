//! `--json`. Fields may be added, but never renamed or removed.

use super::Report;
use bstr::ByteSlice;
use lineheat_analysis::query::{Causes, Row, causes_by};
use lineheat_model::profile::{
    Accuracy, Ending, Miss, Origin, Place, Profile, Truncation,
    flow::{self, LineFlow, SourceLine},
    wall,
};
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
    /// That of the first run.
    collector: &'a str,
    /// The sum over the runs, if each has one.
    elapsed_ns: Option<u128>,
    /// Whether part of the target is missing from some run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    incomplete: bool,
    runs: Vec<Run<'a>>,
    metrics: Vec<MetricTotals<'a>>,
    lines: Vec<Line<'a>>,
    /// What `no_debuginfo` and `no_line` are made of.
    unresolved: Vec<Line<'a>>,
    #[serde(flatten)]
    flow: Option<ControlFlow<'a>>,
}

#[derive(Serialize)]
struct Run<'a> {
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
    time_ns: u64,
    #[serde(flatten)]
    timing: Timing,
}

#[derive(Serialize)]
struct Edge<'a> {
    from: u32,
    to: u32,
    count: u64,
    /// Only where the function has lines in several files.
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
    cut_stacks: Option<CutStacks>,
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
struct CutStacks {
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
    function: &'a str,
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
    reasons: BTreeMap<&'a str, u64>,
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
    pub fn of(profile: &'a Profile, causes: &Causes<'a>) -> Self {
        let woken_by = causes.wakers.iter().map(|&((_, frame), ns)| Waker {
            file: frame
                .file
                .map(|file| profile.files[file].path.to_str_lossy()),
            line: frame.source_line().map(|(_, line)| line),
            ns,
        });
        Self {
            reasons: causes.reasons.iter().copied().collect(),
            disk_ns: causes.disk,
            woken_by: woken_by.collect(),
        }
    }
}

pub(super) struct ByMetric<'a>(pub &'a Profile, pub &'a [u64]);

impl Serialize for ByMetric<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.metrics.iter().map(|metric| &metric.name).zip(self.1))
    }
}

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let profile = report.profile;
    let has_callers = report.profile.has_callers();
    let rows = report
        .lines
        .rows
        .iter()
        .filter(|row| (row.cost.has_own() || has_callers) && reason_of(profile, row).is_none());
    let flows = profile.flow_by_line();
    let flow = profile.flow.as_ref().map(|flow| {
        let functions = flow
            .functions
            .iter()
            .map(|flow::Calls { function, runs, .. }| Calls {
                function,
                calls: runs.count,
                time_ns: runs.time,
                timing: runs.into(),
            });
        ControlFlow {
            calls: flow.calls,
            functions: functions.collect(),
            edges: edges(profile, &flows),
        }
    });
    let view = report.view;
    let wall = profile.metric_named(wall::METRICS[wall::WALL]);
    let causes = wall.map(|wall| {
        causes_by(profile, (view, &view.focus), wall, |_, site| {
            (site.module, site.frame)
        })
    });
    let waits = |row: &Row| {
        Some(Waits::of(
            profile,
            causes
                .as_ref()?
                .get(&(row.module, row.frame))
                .unwrap_or(&Causes::default()),
        ))
    };
    let (lines, unresolved) = rows
        .map(|row| Line {
            waits: waits(row),
            ..line(profile, row, has_callers, &flows)
        })
        .partition(|line| line.line.is_some());
    let metrics = (0..profile.metrics.len())
        .map(|index| totals(report, index))
        .collect();
    let runs = profile.runs.iter().map(|run| Run {
        title: &run.title,
        collector: &run.collector,
        elapsed_ns: run.elapsed.map(|elapsed| elapsed.as_nanos()),
        status: run.ending.map(Ending::status),
        incomplete: run.is_incomplete,
        warnings: &run.warnings,
    });
    let runs: Vec<Run> = runs.collect();
    let collector = runs[0].collector;
    let elapsed_ns = runs.iter().map(|run| run.elapsed_ns).sum();
    let incomplete = runs.iter().any(|run| run.incomplete);
    let document = Document {
        schema: 1,
        collector,
        elapsed_ns,
        incomplete,
        runs,
        metrics,
        lines,
        unresolved,
        flow,
    };
    serde_json::to_writer(&mut *out, &document)?;
    writeln!(out)
}

/// What `report`'s documents start with.
pub(super) fn heading(report: &Report) -> serde_json::Value {
    let Report { profile, view, .. } = *report;
    serde_json::json!({
        "schema": 1,
        "title": profile.title(),
        "metric": profile.metrics[view.ranked].name,
        "metrics": Vec::from_iter((0..profile.metrics.len()).map(|index| totals(report, index))),
        "warnings": Vec::from_iter(profile.warnings()),
    })
}

fn reason_of(profile: &Profile, row: &Row) -> Option<Place> {
    profile.modules[row.module].stands_for()
}

fn totals<'a>(report: &'a Report, index: usize) -> MetricTotals<'a> {
    let profile = report.profile;
    let view = report.view;
    let metric = &report.profile.metrics[index];
    let without_line = |has_file: bool| {
        let rows = report
            .lines
            .rows
            .iter()
            .filter(|row| reason_of(profile, row).is_none());
        let rows = rows.filter(|row| {
            row.frame.source_line().is_none() && row.frame.file.is_some() == has_file
        });
        rows.map(|row| row.cost.own[index]).sum()
    };
    let cut = |cut| -> u64 {
        view.samples
            .iter()
            .filter(|sample| sample.truncation == Some(cut))
            .map(|sample| sample.amounts[index])
            .sum()
    };
    MetricTotals {
        name: &metric.name,
        unit: metric.unit.name(),
        total: view.total(index),
        samples: if let Accuracy::Weighted { samples, .. } = metric.accuracy {
            Some(samples)
        } else {
            None
        },
        estimated: metric.accuracy.has_variances(),
        incomplete: profile.is_incomplete(index),
        unattributed: Unattributed {
            kernel: view.kernel[index] + view.standing_for(profile, Place::Kernel)[index],
            unknown: view.unknown[index] + view.standing_for(profile, Place::Unknown)[index],
            no_debuginfo: without_line(false),
            no_line: without_line(true),
            lost: view.lost[index],
        },
        cut_stacks: profile.has_callers().then(|| CutStacks {
            copy_size: cut(Truncation::CopySize),
            unwind: cut(Truncation::Unwind),
            unreadable: NonZeroU64::new(cut(Truncation::Unreadable)),
            switch: NonZeroU64::new(cut(Truncation::Switch)),
        }),
    }
}

fn edges<'a>(profile: &'a Profile, flows: &BTreeMap<SourceLine, LineFlow>) -> Vec<Edge<'a>> {
    let is_one_file =
        flows.keys().next().map(|line| line.0) == flows.keys().next_back().map(|line| line.0);
    let edge = |from: &SourceLine, to: &SourceLine, count| Edge {
        from: from.1,
        to: to.1,
        count,
        files: (!is_one_file)
            .then(|| [from.0, to.0].map(|file| profile.files[file].path.to_str_lossy())),
    };
    flows
        .iter()
        .flat_map(|(from, flow)| {
            flow.successors
                .iter()
                .map(move |(to, &count)| edge(from, to, count))
        })
        .collect()
}

fn line<'a>(
    profile: &'a Profile,
    row: &'a Row,
    has_callers: bool,
    flows: &BTreeMap<SourceLine, LineFlow>,
) -> Line<'a> {
    let module = &profile.modules[row.module];
    let file = row.frame.file.map(|file| &profile.files[file]);
    Line {
        build_id: &module.id,
        module: module.path.to_str_lossy(),
        file: file.map(|file| file.path.to_str_lossy()),
        line: row.frame.source_line().map(|(_, line)| line),
        function: profile.function_name(row.frame.function),
        source: file.map_or(Origin::Missing, |file| file.origin).name(),
        reason: row.miss(profile).map(|miss| match miss {
            Miss::NoDebuginfo => "no_debuginfo",
            Miss::DamagedDebuginfo => "damaged_debuginfo",
            Miss::UnreadableBinary => "unreadable_binary",
        }),
        addresses: row
            .addresses(profile)
            .iter()
            .map(|address| format!("{:#x}", address.0))
            .collect(),
        values: ByMetric(profile, &row.cost.own.values),
        totals: has_callers.then_some(ByMetric(profile, &row.cost.total.values)),
        timing: row
            .frame
            .source_line()
            .and_then(|line| flows.get(&line))
            .map(Into::into),
        waits: None,
    }
}
