//! The notes under `record`'s screen. Only the notes that bear on its entries are shown.

use super::Circumstances;
use crate::{
    console::{NOTE, WARNING, printable},
    locate::Finder,
    render::{
        Report,
        advice::{self, StaleSource},
        gains,
        paint::Screen,
    },
};
use indexmap::IndexSet;
use lineheat_analysis::query::{
    Focus, RankedRow, Site, Subject, Tally, WaitReason, costs_by,
    gains::{Obstacle, ranking::Verdict},
    hotspots::{Entry, Members},
    own_code, percent,
};
use lineheat_model::profile::{ModuleId, Profile, SourceFile, Table};

/// A problem gets a note if it concerns this share of the ranked metric, in percent.
const SIGNIFICANT_SHARE: f64 = 10.0;
/// An entry mostly waited for a CPU if that took more than this share of it, in percent.
const MOSTLY_QUEUED_SHARE: f64 = 60.0;
/// With fewer samples, a share can be off by more than ten points.
const MIN_SAMPLES: f64 = 100.0;

#[derive(PartialEq, Eq, Hash)]
pub struct Note {
    /// The prefix that tells a warning from a note.
    kind: &'static str,
    text: String,
}

/// Returns the messages of the run and the notes about the entries, each once. Warnings come first.
///
/// `obstacle` is why no gains were predicted, if they should have been.
pub fn of(
    report: &Report,
    entries: &[Entry],
    obstacle: Option<Obstacle>,
    circumstances: Circumstances,
) -> Vec<Note> {
    let is_led_by_step = entries
        .first()
        .is_some_and(|entry| matches!(entry.members, Members::Steps(_)));
    let names_cpu_taker = entries
        .iter()
        .flat_map(|entry| &entry.forecast)
        .any(|forecast| matches!(forecast.verdict, Verdict::TakesCpu));
    let entries: Vec<&RankedRow> = entries.iter().map(|entry| &entry.row).collect();
    let mut notes = IndexSet::new();
    for (kind, text) in circumstances.messages {
        notes.insert(Note { kind, text });
    }
    for entry in &entries {
        if let Some(file) = file_of(report, entry)
            && let Some(stale) = StaleSource::of(report.profile, file)
        {
            notes.insert(Note {
                kind: stale.kind(),
                text: stale.message,
            });
        }
    }
    let mut advice = Vec::new();
    advice.extend(advice::through_cargo(report.profile));
    advice.extend(missing_capabilities(report));
    advice.extend(task_notes(report.profile));
    // The steps of a build or a script are a whole answer without any source lines.
    if !is_led_by_step {
        let has_no_other_advice = advice.is_empty();
        advice.extend(missing_lines(
            report,
            &entries,
            circumstances.finder,
            has_no_other_advice,
        ));
    }
    advice.extend(truncated_stacks(report, &entries));
    advice.extend(
        entries
            .first()
            .filter(|_| !names_cpu_taker)
            .and_then(|entry| waited_for_cpu(entry)),
    );
    advice.extend(obstacle.map(|obstacle| {
        format!(
            "a line's gain can differ from its share, and cannot be predicted here: {}",
            gains::spell_obstacle(obstacle)
        )
    }));
    advice.extend(few_samples(report));
    for text in advice {
        notes.insert(Note { kind: NOTE, text });
    }
    notes.sort_by_key(|note| note.kind != WARNING);
    notes.into_iter().collect()
}

/// Says why the entries have no lines or no source, if they have none.
fn missing_lines(
    report: &Report,
    entries: &[&RankedRow],
    finder: &Finder,
    has_no_other_advice: bool,
) -> Option<String> {
    let found_no_own_code =
        report.profile.focus.own && report.view.focus.is_empty() && !entries.is_empty();
    missing_debuginfo(report, finder)
        .or_else(|| missing_source(report, entries, finder))
        .or_else(|| {
            // Any other advice explains why no own code was found, so this note is the last resort.
            let note = "none of this code was taken for yours; --focus DIR chooses some";
            (found_no_own_code && has_no_other_advice).then(|| note.to_owned())
        })
}

/// Truncated stacks matter if they may hide the user's code in a large entry.
fn truncated_stacks(report: &Report, entries: &[&RankedRow]) -> Option<String> {
    let hides_own_code = |entry: &&RankedRow| {
        let is_truncated = matches!(
            entry.subject,
            Subject::OutsideFocus {
                is_truncated: true,
                ..
            }
        );
        is_truncated && is_significant(report, entry.breakdown.amount)
    };
    if entries.iter().any(hides_own_code) {
        advice::truncated_stacks(report.profile, report.view)
    } else {
        None
    }
}

/// Returns an amount as a percentage of all of the ranked metric, with a stack or without.
fn share_of_total(report: &Report, amount: u64) -> f64 {
    percent(amount, report.view.total(report.view.ranked))
}

fn is_significant(report: &Report, amount: u64) -> bool {
    share_of_total(report, amount) >= SIGNIFICANT_SHARE
}

fn file_of<'a>(report: &Report<'a>, entry: &RankedRow) -> Option<&'a SourceFile> {
    let (file, _) = entry.source_line()?;
    Some(&report.profile.files[file])
}

/// Returns what is missing about the tasks of the first run that has any such gap. Later runs would only repeat it.
fn task_notes(profile: &Profile) -> Vec<String> {
    let mut notes = profile.runs.iter().map(|run| &run.task_notes);
    notes
        .find(|notes| !notes.is_empty())
        .cloned()
        .unwrap_or_default()
}

/// Missing capabilities matter if there are threads, whose wakeups were not seen, or if much time has no stack.
fn missing_capabilities(report: &Report) -> Option<String> {
    let Report { profile, view, .. } = *report;
    let has_threads = profile
        .threads
        .iter()
        .any(|thread| thread.tid != thread.pid);
    let without_stack = view.kernel[view.ranked] + view.unknown[view.ranked];
    if !has_threads && !is_significant(report, without_stack) {
        return None;
    }
    profile
        .runs
        .iter()
        .find_map(|run| run.missing_capabilities.clone())
}

/// Names an own file of the entries whose source was not found. Without a focus, the first entry's file counts too.
fn missing_source(report: &Report, entries: &[&RankedRow], finder: &Finder) -> Option<String> {
    let mut files: Vec<&SourceFile> = entries
        .iter()
        .filter_map(|entry| file_of(report, entry))
        .collect();
    files.retain(|file| file.is_own == Some(true));
    if report.view.focus.is_empty()
        && let Some(first) = entries.iter().find(|entry| entry.source_line().is_some())
        && is_significant(report, first.cost.self_cost[report.view.ranked])
    {
        files.extend(file_of(report, first));
    }
    let file = files.into_iter().find(|file| file.text.is_none())?;
    Some(format!(
        "the source {} {}",
        file.path,
        finder.source_fault(&file.path)
    ))
}

/// Names a binary whose missing debuginfo hides much of the cost.
///
/// The user's binary is judged by its inclusive cost, since its lines would take over the cost of the libraries that
/// they call. Any other binary is judged by the cost that stays in it.
fn missing_debuginfo(report: &Report, finder: &Finder) -> Option<String> {
    let Report { profile, view, .. } = *report;
    let has_lines = modules_with_lines(profile);
    let is_rust_test = profile
        .functions
        .iter()
        .any(|function| function.name.starts_with("test::test_main"));
    let module_without_lines = |site: Site| {
        let is_in_harness =
            is_rust_test && is_of_rust_test_harness(profile.function_name(site.frame.function));
        (!has_lines[site.module] && site.frame.file.is_none() && !is_in_harness)
            .then_some(site.module)
    };
    let is_own = |module: ModuleId| own_code::may_be_own_binary(&profile.modules[module]);
    let mut candidates = Vec::new();
    // Inclusive costs take a walk of every stack, which most profiles can do without.
    if has_lines
        .entries()
        .any(|(module, &has)| !has && is_own(module))
    {
        let own_module = |_: &_, site| module_without_lines(site).filter(|&module| is_own(module));
        for (module, cost) in costs_by(profile, view, &Focus::default(), own_module) {
            candidates.push((module, cost.inclusive[view.ranked]));
        }
    }
    let mut self_costs = Tally::default();
    for sample in &view.samples {
        if let Some(module) = view
            .sites(profile, sample)
            .next()
            .and_then(module_without_lines)
        {
            self_costs.add(module, sample.amounts[view.ranked]);
        }
    }
    candidates.extend(self_costs.ranked());
    candidates.retain(|&(_, amount)| is_significant(report, amount));
    let noun = if report.is_by_wall_time() {
        "time"
    } else {
        "cost"
    };
    candidates.into_iter().find_map(|(module, amount)| {
        let share = format!("{:.0}% of the {noun}", share_of_total(report, amount));
        advice::missing_debuginfo(profile, finder, module, &share)
    })
}

/// The harness of Rust's tests has no lines, whatever debuginfo the user's own code was built with.
fn is_of_rust_test_harness(function: &str) -> bool {
    function.trim_start_matches('<').starts_with("test::") || matches!(function, "main" | "_start")
}

/// Returns whether each module has any source lines.
fn modules_with_lines(profile: &Profile) -> Table<ModuleId, bool> {
    let mut has_lines = profile.modules.map(|_| false);
    for file in profile.files.iter() {
        // A Rust program without debuginfo still has the standard library's lines, which do not count.
        let is_in_own_binary = own_code::may_be_own_binary(&profile.modules[file.module]);
        has_lines[file.module] |= !is_in_own_binary || own_code::may_be_own_file(profile, file);
    }
    has_lines
}

/// The scheduler takes a CPU away at a system call more readily than elsewhere, so a cheap line can come out on top.
fn waited_for_cpu(first_entry: &RankedRow) -> Option<String> {
    let queued = first_entry.breakdown.time_waiting(WaitReason::Runqueue);
    if percent(queued, first_entry.breakdown.amount) <= MOSTLY_QUEUED_SHARE {
        return None;
    }
    let note = "the first entry mostly waited for a CPU, which need not be its own fault; --metric user_ns ranks by work";
    Some(note.to_owned())
}

fn few_samples(report: &Report) -> Option<String> {
    if effective_samples(report) >= MIN_SAMPLES {
        return None;
    }
    let ran_to_its_end = report.profile.runs.iter().all(|run| run.ending.is_some());
    let fix = if ran_to_its_end {
        "give it more work, or add up runs with --repeat"
    } else {
        "record for longer"
    };
    Some(format!(
        "there are few samples, so the shares are rough; {fix}"
    ))
}

/// Returns the number of equal samples that would make the ranked metric as precise as it is.
fn effective_samples(report: &Report) -> f64 {
    let view = report.view;
    let mut total = view.total(view.ranked) as f64;
    if report.is_by_wall_time() {
        // A wait for a CPU is measured exactly, but chance picks the line that it falls on. So it adds no precision.
        let states = report.engine.time_by_state(view.ranked);
        let queued = states.iter().find(|(state, _)| state.is_runqueue());
        total -= queued.map_or(0, |&(_, amount)| amount) as f64;
    }
    if total == 0.0 || !report.ranked_metric().accuracy.has_variances() {
        return total;
    }
    total * total / (view.other_variances[view.ranked] + view.kernel_variances[view.ranked])
}

/// Wraps as many notes as fit in `max_rows` rows. A last row counts the others.
pub fn rows(screen: Screen, notes: Vec<Note>, max_rows: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for (index, note) in notes.iter().enumerate() {
        let wrapped = screen.wrap(&format!("lineheat: {}{}", note.kind, printable(&note.text)));
        let remaining = notes.len() - index;
        let rows_for_count = usize::from(remaining > 1);
        if index != 0 && rows.len() + wrapped.len() + rows_for_count > max_rows {
            rows.push(format!("lineheat: and {remaining} more; -v shows all"));
            break;
        }
        rows.extend(wrapped.into_iter().take(max_rows - 1));
    }
    rows
}
