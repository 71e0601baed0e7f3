//! What a heap's summary says beyond its top lines.

use super::{Report, paint, table::Cell};
use crate::console::printable;
use lineheat_analysis::query::{Site, Tally, heap, percent};
use lineheat_model::{
    numbers::grouped,
    profile::{Accuracy, Attribution, Frame, Metric, ModuleId, Profile, heap as names, library},
};
use std::hash::Hash;

const ROWS: usize = 5;
/// In percent. With less in its wrappers, the top lines say enough.
const WORTH_SKIPPING: f64 = 20.0;
/// A shorter time shows no trend.
const SHORTEST_SPAN_NS: u64 = 1_000_000_000;

pub struct Section {
    pub title: String,
    pub rows: Vec<Vec<Cell>>,
    pub remark: Option<String>,
}

/// Whether the heap was seen for only a part of its life, so that what is left need not be a leak.
pub fn is_partial(profile: &Profile) -> bool {
    profile.runs.iter().any(|run| {
        let ended_early = run.has_survivors || (run.elapsed.is_some() && run.ending.is_none());
        run.older_frees.is_some() || ended_early
    })
}

pub fn title(profile: &Profile, metric: &Metric) -> String {
    match metric.name == names::LEAKED && is_partial(profile) {
        true => format!("still live ({})", names::LEAKED),
        false => printable(&metric.name),
    }
}

pub fn sections(report: &Report) -> impl Iterator<Item = Section> {
    let is_heap =
        report.profile.metrics[report.view.ranked].attribution == Attribution::AllocationSite;
    is_heap
        .then(|| [callers(report), growth(report)])
        .into_iter()
        .flatten()
        .flatten()
}

/// The cells that name a line.
fn describe(report: &Report, module: ModuleId, frame: Frame) -> [Cell; 2] {
    let function = || Cell::text(format!("in {}", report.function(frame))).styled(paint::DIM);
    [
        Cell::place(report.place(module, frame)),
        report.text(frame).map_or_else(function, Cell::prose),
    ]
}

fn largest<K: Hash + Eq>(
    amounts: impl Iterator<Item = (K, u64)>,
) -> impl Iterator<Item = (K, u64)> {
    Tally::from_iter(amounts).ranked().into_iter().take(ROWS)
}

fn callers(report: &Report) -> Option<Section> {
    let Report { profile, view, .. } = *report;
    let handed = heap::handed(profile, view);
    let name = printable(&profile.metrics[view.ranked].name);
    let share = |amount| percent(amount, report.whole(view.ranked));
    let start = |amount| {
        [
            Cell::heat(share(amount)),
            Cell::number(report.amount(view.ranked, amount)).styled(paint::DIM),
        ]
    };
    let key = |site: Site| (site.module, site.frame);
    if share(
        handed
            .iter()
            .filter(|one| one.requester.is_some())
            .map(|one| one.amount)
            .sum(),
    ) >= WORTH_SKIPPING
    {
        let lines = largest(
            handed
                .iter()
                .map(|one| (key(one.requester.unwrap_or(one.payer)), one.amount)),
        );
        let row = |((module, frame), amount)| {
            start(amount)
                .into_iter()
                .chain(describe(report, module, frame))
                .collect()
        };
        let flags = library::ALLOCATING
            .map(|pattern| format!("--skip '{pattern}'"))
            .join(" ");
        return Some(Section {
            title: format!("Callers by {name}, past the functions named as allocators"),
            rows: lines.map(row).collect(),
            remark: Some(format!("{flags} charges these everywhere")),
        });
    }
    let pairs = handed
        .iter()
        .filter(|_| profile.has_callers())
        .filter_map(|one| Some(((one.payer.line(), key(one.caller?)), one.amount)));
    let row = |(((module, frame), (caller_module, caller)), amount)| {
        let callee = Cell::text(format!("{} from", report.place(module, frame)));
        start(amount)
            .into_iter()
            .chain([callee])
            .chain(describe(report, caller_module, caller))
            .collect()
    };
    let rows = Vec::from_iter(largest(pairs).map(row));
    (!rows.is_empty()).then(|| Section {
        title: format!("Callers by {name}"),
        rows,
        remark: None,
    })
}

fn growth(report: &Report) -> Option<Section> {
    let Report { profile, view, .. } = *report;
    let leaked = profile
        .metric_named(names::LEAKED)
        .filter(|_| is_partial(profile))?;
    let older: u64 = profile
        .runs
        .iter()
        .filter_map(|run| run.older_frees)
        .fold(0, u64::saturating_add);
    // With a sample, most blocks are unknown anyway.
    let remark = (older != 0 && profile.metrics[leaked].accuracy == Accuracy::Exact).then(|| {
        format!(
            "{} frees were of blocks from before the recording, so what is still live may only replace them",
            grouped(older)
        )
    });
    let span = view.span.end.saturating_sub(view.span.start);
    if span < SHORTEST_SPAN_NS {
        return remark.map(|remark| Section {
            title: "Too short to show growth".to_owned(),
            rows: Vec::new(),
            remark: Some(remark),
        });
    }
    let row = |((module, frame), gain): ((ModuleId, Frame), u64)| {
        let rate = report.amount(leaked, (gain as f64 * 2e9 / span as f64) as u64);
        [Cell::number(format!("+{rate}/s"))]
            .into_iter()
            .chain(describe(report, module, frame))
            .collect()
    };
    let growing = heap::growing(profile, view, |site| (site.module, site.frame));
    let rows = Vec::from_iter(growing.into_iter().take(ROWS).map(row));
    let title = if rows.is_empty() {
        "No line keeps growing"
    } else {
        "Lines that keep growing"
    };
    Some(Section {
        title: title.to_owned(),
        rows,
        remark,
    })
}

/// Says so if the heap is most likely elsewhere.
pub fn unseen(report: &Report) -> Option<String> {
    const FEWEST_BYTES: u64 = 1 << 20;
    let total = |name| {
        report.profile.metric_named(name).map(|metric| {
            report
                .profile
                .runs
                .iter()
                .map(|run| run.total(metric))
                .sum::<u64>()
        })
    };
    let allocated = total(names::ALLOCATED)?;
    let mapped = total(names::MAPPED)?;
    let caveat = "if it has an allocator of its own, the blocks of that are not counted";
    match allocated {
        _ if mapped > allocated.max(FEWEST_BYTES) => Some(format!(
            "the target mapped more memory than it allocated; {caveat}"
        )),
        0 if report.profile.warnings().is_empty() => {
            Some("the target made no call to an allocator that lineheat knows".to_owned())
        }
        _ => None,
    }
}
