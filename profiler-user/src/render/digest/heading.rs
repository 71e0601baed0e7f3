//! The first rows of the screen: what ran, how its time or its count divides, and the evidence that points to a fix.

use crate::{
    console::printable,
    render::{
        Report, amount, caches, heap,
        paint::{self, Screen},
        rows_of,
        screen::ScreenKind,
        summary, table,
        wall::{MIN_STATE_SHARE, duration, elapsed, time},
    },
};
use lineheat_analysis::query::{
    Unplaced,
    evidence::{self, CpuUse, Evidence},
    load, percent,
};
use lineheat_model::{
    numbers::grouped,
    profile::{Role, Transfers},
};
use rustc_hash::FxHashSet;

/// The CPU time is mentioned if it exceeds this share of the elapsed time, in percent.
const PARALLEL_CPU_SHARE: f64 = 110.0;
const MAX_WAIT_REASONS: usize = 4;

/// `discounted` is the waiting for a CPU that other programs caused, which the report's view leaves out.
pub fn rows(screen: Screen, report: &Report, discounted: u64) -> Vec<String> {
    if ScreenKind::of(report) == ScreenKind::Counts {
        return rows_of_counts(screen, report);
    }
    let evidence = Evidence::of(&report.engine);
    let mut rows = title(screen, report, &duration_of_runs(report, discounted != 0));
    let mut sentences = Vec::from_iter(other_load_sentence(report, discounted));
    // Under other load, the number of cores in use says little about the target.
    let cpu_use = evidence
        .as_ref()
        .and_then(|evidence| evidence.cpu_use.as_ref())
        .filter(|_| discounted == 0 && load::binding_quota(report.profile).is_none());
    sentences.push(division_of_time(report, cpu_use));
    sentences.extend(quota_sentence(report));
    sentences.extend(
        evidence
            .iter()
            .flat_map(|evidence| evidence_sentences(report, evidence)),
    );
    for sentence in sentences.iter().filter(|sentence| !sentence.is_empty()) {
        rows.extend(screen.wrap(sentence));
    }
    rows
}

/// Returns the name of what ran, followed by `duration`.
pub fn title(screen: Screen, report: &Report, duration: &str) -> Vec<String> {
    let profile = report.profile;
    let width = screen.width.unwrap_or(usize::MAX);
    let name = printable(profile.title_without_mark()).replace('\t', " ");
    // The mark of an incomplete run goes with the duration, so that it stays when a long title is shortened.
    let ending = format!("{} {duration}", profile.incomplete_mark());
    let ending = ending.trim();
    let beside_ending = width.saturating_sub(paint::width(ending) + 1);
    let name = table::elide_middle(&name, beside_ending.max(width / 3).max(2));
    screen.wrap(format!("{} {ending}", screen.paint(paint::BOLD, name)).trim_end())
}

/// Returns the heading of a heap or a cache simulation. It ends with the total that the entries divide.
fn rows_of_counts(screen: Screen, report: &Report) -> Vec<String> {
    let profile = report.profile;
    // The time of a cache simulation says nothing about the program.
    let is_simulated = profile.runs.iter().any(|run| run.caches.is_some());
    let duration = if is_simulated {
        String::new()
    } else {
        duration_of_runs(report, false)
    };
    let mut rows = title(screen, report, &duration);
    for totals in profile.runs.iter().filter_map(|run| run.caches.as_ref()) {
        rows.extend(rows_of(|out| caches::write(out, screen, totals)));
    }
    let without_table = (0..profile.metrics.len()).filter(|&metric| {
        metric != report.view.ranked && !summary::has_table_on_screen(report, metric)
    });
    let totals = Vec::from_iter(without_table.map(|metric| heap::total(report, metric)));
    if !totals.is_empty() {
        rows.extend(screen.wrap(&totals.join("; ")));
    }
    if let Some(sentence) = unplaced_sentence(report) {
        rows.extend(screen.wrap(&sentence));
    }
    rows.push(String::new());
    rows.push(screen.paint(paint::BOLD, heap::total(report, report.view.ranked)));
    rows
}

fn other_load_sentence(report: &Report, discounted: u64) -> Option<String> {
    if discounted == 0 {
        return None;
    }
    let who = if is_sum_over_threads(report, report.view.ranked) {
        "its threads wait for a CPU for a total of"
    } else {
        "it wait for a CPU for"
    };
    let mean = time(discounted / report.profile.runs.len() as u64);
    Some(format!(
        "Other programs made {who} {mean}, which the figures below leave out"
    ))
}

fn quota_sentence(report: &Report) -> Option<String> {
    let quota = load::binding_quota(report.profile)?;
    let elapsed = report.profile.runs[0].elapsed_ns();
    (percent(quota.time, elapsed) >= MIN_STATE_SHARE).then(|| {
        format!(
            "Its cgroup has a CPU quota of {} cores, and used it up",
            quota.cores()
        )
    })
}

fn evidence_sentences(report: &Report, evidence: &Evidence) -> Vec<String> {
    let describe = |transfers: Transfers, noun: &str| {
        let mean = (transfers.bytes as f64 / transfers.calls as f64).round() as u64;
        let size = if mean == 1 {
            "1 byte".to_owned()
        } else {
            format!("{mean} bytes")
        };
        let total = amount(transfers.bytes, "bytes");
        format!(
            "It made {} {noun} of {size} on average, {total} in all",
            grouped(transfers.calls)
        )
    };
    let mut sentences = Vec::new();
    sentences.extend(
        evidence
            .small_writes
            .map(|writes| describe(writes, "writes")),
    );
    sentences.extend(evidence.small_reads.map(|reads| describe(reads, "reads")));
    if let Some(share) = evidence.unoptimised_share {
        sentences.push(format!(
            "It spent {share:.0}% of the time in code that was built without optimisation"
        ));
    }
    if let Some(blocker) = &evidence.blocker {
        sentences.push(format!(
            "{} blocked the executor, and kept other tasks waiting for a total of {}",
            report.place_of(blocker.line),
            time(blocker.delay)
        ));
    }
    sentences
}

/// Returns the words that follow the title, such as `took 1.20 s`. They are empty if the duration is not known.
fn duration_of_runs(report: &Report, has_other_load: bool) -> String {
    let profile = report.profile;
    if profile.runs.iter().any(|run| run.elapsed.is_none()) {
        return String::new();
    }
    let mut text = duration(&Vec::from_iter(&profile.runs));
    let cpu_time = evidence::cpu_time(&report.engine);
    let is_parallel =
        percent(cpu_time, profile.runs.iter().map(elapsed).sum()) > PARALLEL_CPU_SHARE;
    if is_parallel || has_other_load {
        text += &format!(
            ", and used {} of CPU time",
            time(cpu_time / profile.runs.len() as u64)
        );
    }
    text
}

/// Returns the text under the title, such as `62% in user code, 8% in the kernel, 30% blocked in read`.
fn division_of_time(report: &Report, cpu_use: Option<&CpuUse>) -> String {
    let Report { profile, view, .. } = *report;
    let metric = profile
        .metric_with_role(Role::CriticalPath)
        .or(profile.metric_with_role(Role::ActiveTime));
    let mut sentences = Vec::new();
    if let Some(metric) = metric
        && view.total(metric) != 0
    {
        let mut sentence = states_sentence(report, metric);
        if let Some(CpuUse { busy, available }) = cpu_use {
            sentence += &format!("; used {busy:.1} of {available} cores");
        }
        sentences.push(sentence);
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
    if is_sum_over_threads(report, metric) {
        let mean = time(view.total(metric) / profile.runs.len() as u64);
        format!("Of its active threads' {mean}: {parts}")
    } else {
        parts
    }
}

/// Whether a metric adds up the time of threads that ran side by side, so that it can exceed the elapsed time.
fn is_sum_over_threads(report: &Report, metric: usize) -> bool {
    let Report { profile, view, .. } = *report;
    if profile.metrics[metric].role() != Role::ActiveTime {
        return false;
    }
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
