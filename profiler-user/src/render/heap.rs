//! The sections that a heap's summary has after its hottest lines: the callers, and the lines that keep growing.

use super::{Report, paint, table::Cell};
use lineheat_analysis::query::{Site, heap};
use lineheat_model::{
    numbers::grouped,
    profile::{Accuracy, Attribution, Metric, Profile, Role, library},
};

const MAX_ROWS: usize = 5;
/// The summary looks past the program's own allocation helpers if they hide this share, in percent.
const MIN_HIDDEN_SHARE: f64 = 20.0;
/// A shorter time shows no trend.
const MIN_GROWTH_SPAN_NS: u64 = 1_000_000_000;

pub struct Section {
    pub title: String,
    pub rows: Vec<Vec<Cell>>,
    pub remark: Option<String>,
}

/// Whether a metric counts leaks, but was recorded for only a part of the heap's life. Its blocks are then only known
/// to be still live.
pub fn counts_still_live(profile: &Profile, metric: &Metric) -> bool {
    metric.role() == Role::LeakedBytes && profile.has_partial_heap()
}

/// Returns a metric's name with its total, such as `leaked_bytes: 1.0 MiB`.
pub fn total(report: &Report, metric: usize) -> String {
    let profile = report.profile;
    let mut name = report.metric_name(metric);
    if counts_still_live(profile, &profile.metrics[metric]) {
        name = format!("still live ({name})");
    }
    let mark = if profile.is_incomplete(metric) {
        profile.incomplete_mark()
    } else {
        ""
    };
    format!(
        "{name}: {}{mark}",
        report.amount(metric, report.view.total(metric))
    )
}

/// Returns the sections of the full summary. There are none unless the ranked metric is of a heap.
pub fn sections(report: &Report) -> Vec<Section> {
    let mut sections = Vec::new();
    if is_heap(report) {
        sections.extend(callers_past_allocators(report).or_else(|| direct_callers(report)));
        sections.extend(growth(report));
    }
    sections
}

/// Returns the sections of the screen, on which the hot call path stands for the direct callers.
pub fn sections_on_screen(report: &Report) -> Vec<Section> {
    let mut sections = Vec::new();
    if is_heap(report) {
        sections.extend(callers_past_allocators(report));
        sections.extend(growth(report));
    }
    sections
}

fn is_heap(report: &Report) -> bool {
    report.ranked_metric().attribution == Attribution::AllocationSite
}

fn amount_cells(report: &Report, amount: u64) -> Vec<Cell> {
    vec![
        Cell::heat(report.share(amount)),
        Cell::number(report.amount(report.view.ranked, amount)).styled(paint::DIM),
    ]
}

fn line_cells(report: &Report, site: Site) -> [Cell; 2] {
    [
        Cell::place(report.place(site.module, site.frame)),
        super::summary::text_or_function(report, site.frame),
    ]
}

fn callers_past_allocators(report: &Report) -> Option<Section> {
    let ranking = heap::past_allocators(&report.engine);
    if report.share(ranking.moved) < MIN_HIDDEN_SHARE {
        return None;
    }
    let mut rows = Vec::new();
    for line in ranking.lines.iter().take(MAX_ROWS) {
        let mut row = amount_cells(report, line.amount);
        row.extend(line_cells(report, line.site));
        rows.push(row);
    }
    let metric = report.metric_name(report.view.ranked);
    let flags = library::ALLOCATING
        .map(|pattern| format!("--skip '{pattern}'"))
        .join(" ");
    Some(Section {
        title: format!("Callers by {metric}, past the functions named as allocators"),
        rows,
        remark: Some(format!("{flags} attributes to these lines in every output")),
    })
}

fn direct_callers(report: &Report) -> Option<Section> {
    if !report.profile.has_callers() {
        return None;
    }
    let mut rows = Vec::new();
    for call in heap::allocation_calls(&report.engine).iter().take(MAX_ROWS) {
        let mut row = amount_cells(report, call.amount);
        row.push(Cell::text(format!(
            "{} from",
            report.place_of(call.allocation_site)
        )));
        row.extend(line_cells(report, call.caller));
        rows.push(row);
    }
    let title = format!("Callers by {}", report.metric_name(report.view.ranked));
    (!rows.is_empty()).then_some(Section {
        title,
        rows,
        remark: None,
    })
}

/// A heap that was seen whole has its leaks instead of this section.
fn growth(report: &Report) -> Option<Section> {
    let Report { profile, view, .. } = *report;
    let still_live = profile
        .metrics
        .iter()
        .position(|metric| counts_still_live(profile, metric))?;
    let remark = older_frees_remark(profile, still_live);
    let span = view.span.end.saturating_sub(view.span.start);
    if span < MIN_GROWTH_SPAN_NS {
        let title = "Too short to show growth".to_owned();
        return remark.is_some().then_some(Section {
            title,
            rows: Vec::new(),
            remark,
        });
    }
    let half_span_seconds = span as f64 / 2e9;
    let mut rows = Vec::new();
    for line in heap::growing_lines(&report.engine).iter().take(MAX_ROWS) {
        let rate = report.amount(still_live, (line.amount as f64 / half_span_seconds) as u64);
        let mut row = vec![Cell::number(format!("+{rate}/s"))];
        row.extend(line_cells(report, line.site));
        rows.push(row);
    }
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

fn older_frees_remark(profile: &Profile, still_live: usize) -> Option<String> {
    let older_frees = profile
        .runs
        .iter()
        .filter_map(|run| run.older_frees)
        .fold(0, u64::saturating_add);
    // When allocations are sampled, most frees are of unknown blocks anyway.
    if older_frees == 0 || profile.metrics[still_live].accuracy != Accuracy::Exact {
        return None;
    }
    Some(format!(
        "{} frees were of blocks from before the recording, so what is still live may only replace them",
        grouped(older_frees)
    ))
}

/// Returns a note if the target most likely allocates in a way that lineheat does not see.
pub fn unseen_allocations(profile: &Profile) -> Option<String> {
    /// Every program maps a little memory.
    const USUAL_MAPPED_BYTES: u64 = 1 << 20;

    let total = |role| -> Option<u64> {
        let metric = profile.metric_with_role(role)?;
        Some(profile.runs.iter().map(|run| run.total(metric)).sum())
    };
    let allocated = total(Role::AllocatedBytes)?;
    let mapped = total(Role::MappedBytes)?;
    if mapped > allocated.max(USUAL_MAPPED_BYTES) {
        let caveat = "if it has an allocator of its own, the blocks of that are not counted";
        Some(format!(
            "the target mapped more memory than it allocated; {caveat}"
        ))
    } else if allocated == 0 && profile.warnings().is_empty() {
        Some("the target made no call to an allocator that lineheat knows".to_owned())
    } else {
        None
    }
}
