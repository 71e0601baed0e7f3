//! The entries of the screen: the few places that most of the cost went to.
//!
//! An entry starts as one row of a table. Rows that say little by themselves are then grouped: the lines of one loop or
//! function by `lines`, and the processes of a build or a script by `processes`.

mod lines;
mod locks;
mod processes;
#[cfg(test)]
mod tests;

pub use lines::LineGroup;
pub use locks::hidden_lock_waits;
pub use processes::{Helper, StepGroup};

use super::{
    DetailedState, Focus, GroupBy, Query, QueryEngine, RankedRow, Subject, Suffix, Tally, Unplaced,
    WaitReason, evidence, gains::ranking::Forecast, percent, steps,
};
use indexmap::IndexMap;
use lineheat_model::profile::{Profile, Role, ThreadId};
use processes::Processes;
use std::cmp::Reverse;

/// An entry with this share in percent is always worth showing.
const SIGNIFICANT_SHARE: f64 = 2.0;
/// A row is taken for a mere join if this much of its time, in percent, was spent waiting for a thread or process.
const JOIN_SHARE: f64 = 90.0;

/// One entry of the screen.
pub struct Entry<'a> {
    /// The entry's cost. The subject and the frame are those of the costliest row in it.
    pub row: RankedRow<'a>,
    /// The rows that the entry stands for.
    pub members: Members,
    /// The other threads and processes that did some of the entry's work, largest part first.
    pub helpers: Vec<(Helper, u64)>,
    /// The subjects of the rows that the entry stands for.
    pub subjects: Vec<Subject<'a>>,
    /// What removing the entry would gain. Entries have this only if their shares would mislead.
    pub forecast: Option<Forecast<'a>>,
}

/// The rows that an [`Entry`] stands for.
pub enum Members {
    /// The entry is a single row.
    One,
    /// The entry is several lines of one function.
    Lines(LineGroup),
    /// The entry is one or more runs of a program.
    Steps(StepGroup),
}

impl<'a> Entry<'a> {
    fn new(row: RankedRow<'a>, members: Members) -> Self {
        let subjects = match &members {
            Members::Steps(group) => group
                .steps
                .iter()
                .map(|&step| Subject::Process(step))
                .collect(),
            _ => vec![row.subject],
        };
        Self {
            row,
            members,
            helpers: Vec::new(),
            subjects,
            forecast: None,
        }
    }

    /// Returns an entry for code that has none of the ranked metric. `row` names the first of the `subjects`.
    pub(super) fn off_the_path(
        profile: &Profile,
        row: RankedRow<'a>,
        subjects: Vec<Subject<'a>>,
    ) -> Self {
        let members = match row.subject {
            Subject::Process(step) => Members::Steps(StepGroup {
                label: steps::label(&profile.processes[step]),
                steps: vec![step],
                costliest: None,
            }),
            _ => Members::One,
        };
        Self {
            subjects,
            ..Self::new(row, members)
        }
    }

    /// Returns the entry's cost in the ranked metric.
    pub fn amount(&self) -> u64 {
        self.row.breakdown.amount
    }
}

/// All the cost of a view, divided among entries.
pub struct Hotspots<'a> {
    /// The entries, largest first. Without wakers those that work come before those that wait, and a
    /// [prediction](super::gains::ranking) can order them by their gains.
    pub entries: Vec<Entry<'a>>,
    /// The steps of a script whose entries are lines, largest first. The list is empty unless several are large.
    pub steps: Vec<Entry<'a>>,
    /// The amount that shares are of.
    pub whole: u64,
}

impl<'a> Hotspots<'a> {
    /// Ranks the hotspots by the view's ranked metric, under `focus`.
    pub fn of(engine: &QueryEngine<'a>, focus: &Focus) -> Self {
        let QueryEngine { profile, view, .. } = *engine;
        // Without callers, a library's cost cannot reach the user's lines, and is best left on its own.
        let group_by = if profile.has_callers() {
            GroupBy::Hotspot
        } else {
            GroupBy::Line
        };
        let query = Query {
            focus,
            ..Query::new(view, group_by)
        };
        let processes = Processes::of(engine, focus);
        let mut table = engine.run_on(query, |sample| {
            !processes.is_shown_as_step(Some(sample.thread))
                || focus.holds_any(profile, sample.frames)
        });
        table.rows.extend(rows_without_stack(engine, &processes));
        table.rows.retain(|row| row.breakdown.amount != 0);

        let mut entries = lines::group(engine, table.rows, table.whole);
        entries.extend(processes.entries_of_other_programs());
        // With no critical path to follow, a join only repeats the time of the thread that it waits for.
        if profile.metrics[view.ranked].role() == Role::ActiveTime {
            entries.retain(|entry| {
                percent(
                    entry.row.breakdown.time_waiting(WaitReason::Join),
                    entry.amount(),
                ) < JOIN_SHARE
            });
        }
        entries.sort_by_key(|entry| Reverse(entry.amount()));
        if profile.metrics[view.ranked].role() == Role::ActiveTime && has_unexplained_waits(engine)
        {
            let large = entries.partition_point(|entry| {
                percent(entry.amount(), table.whole) >= 2.0 * SIGNIFICANT_SHARE
            });
            entries[..large].sort_by_key(|entry| 2 * working_time(entry) < entry.amount());
        }
        processes.add_helpers(&mut entries);
        Self {
            steps: processes.steps_beside_lines(),
            entries,
            whole: table.whole,
        }
    }

    /// Returns an amount of the ranked metric as a percentage.
    pub fn share_of(&self, amount: u64) -> f64 {
        percent(amount, self.whole)
    }

    /// Returns an entry's share in percent, or its gain if that is larger.
    pub fn importance(&self, entry: &Entry) -> f64 {
        let gain = entry
            .forecast
            .as_ref()
            .map_or(0.0, |forecast| 100.0 * forecast.gain.estimate);
        self.share_of(entry.amount()).max(gain)
    }

    /// Returns the first entries that are worth showing, and at most `max_entries`.
    pub fn significant(&self, max_entries: usize) -> &[Entry<'a>] {
        let entries = &self.entries[..max_entries.min(self.entries.len())];
        let Some(first) = entries.first() else {
            return entries;
        };
        // In a flat profile even the first entry is small, so a tenth of its share is enough.
        let min_share = SIGNIFICANT_SHARE.min(self.importance(first) / 10.0);
        let last = entries
            .iter()
            .rposition(|entry| self.importance(entry) >= min_share);
        &entries[..last.map_or(0, |index| index + 1)]
    }
}

/// Tells which entry's subject a stack's cost goes to.
pub(super) struct Subjects<'e, 'a> {
    engine: &'e QueryEngine<'a>,
    focus: &'e Focus,
    processes: Processes<'e, 'a>,
}

impl<'e, 'a> Subjects<'e, 'a> {
    pub fn new(engine: &'e QueryEngine<'a>, focus: &'e Focus) -> Self {
        Self {
            engine,
            focus,
            processes: Processes::of(engine, focus),
        }
    }

    pub fn of(&self, frames: Option<Suffix>, thread: ThreadId, is_truncated: bool) -> Subject<'a> {
        let attributed =
            frames.and_then(|frames| self.focus.attribute(self.engine.profile, frames));
        let is_in_focus =
            attributed.is_some_and(|attributed| self.focus.holds_site(attributed.site));
        if !is_in_focus && let Some(step) = self.processes.shown_step(thread) {
            return Subject::Process(step);
        }
        match frames.zip(attributed) {
            Some((frames, attributed)) => self.engine.hotspot_subject(
                self.focus,
                frames,
                thread,
                is_truncated,
                attributed.site,
            ),
            None => Subject::Unplaced(Unplaced::Unknown),
        }
    }
}

/// Whether several threads were recorded without their wakers, and kept a CPU busy for most of the run. A blocked thread
/// was then most likely waiting for one that worked.
fn has_unexplained_waits(engine: &QueryEngine) -> bool {
    let profile = engine.profile;
    let first_tid = profile.threads.iter().next().map(|thread| thread.tid);
    let elapsed = profile.total_elapsed_ns();
    profile
        .runs
        .iter()
        .all(|run| run.missing_capabilities.is_some())
        && profile
            .threads
            .iter()
            .any(|thread| Some(thread.tid) != first_tid)
        && evidence::cpu_time(engine) >= elapsed / 2
}

/// Returns the part of an entry that was not spent blocked, unless for a disk.
fn working_time(entry: &Entry) -> u64 {
    let is_blocked = |state: DetailedState| matches!(state, DetailedState::OffCpu(reason) if !state.is_runqueue() && !matches!(reason, WaitReason::Disk(_)));
    entry.amount() - entry.row.breakdown.time_in(is_blocked)
}

/// Returns a row for each reason that time has no stack. Waiting for a CPU is left out, since it is no place to look
/// at, and the screen's heading has its share.
fn rows_without_stack<'a>(engine: &QueryEngine<'a>, processes: &Processes) -> Vec<RankedRow<'a>> {
    let mut rows = IndexMap::<Unplaced, RankedRow>::new();
    for (sample, row) in engine.stackless_rows(engine.view.ranked) {
        let is_queued = engine
            .state_without_stack(sample.labels)
            .is_some_and(DetailedState::is_runqueue);
        if !is_queued && !processes.is_shown_as_step(sample.thread) {
            let empty = || RankedRow::empty(engine.profile, row.subject);
            rows.entry(sample.kind).or_insert_with(empty).absorb(&row);
        }
    }
    rows.into_values().collect()
}

/// Sums some entries by their source files, or by their modules where they have none. The largest sum comes first.
pub fn by_file_or_module<'a>(entries: &[Entry<'a>]) -> Vec<(Subject<'a>, u64)> {
    let mut sums = Tally::default();
    for entry in entries {
        let subject = match (entry.row.source_line(), entry.row.subject) {
            (Some((file, _)), _) => Subject::File(file),
            (None, Subject::Function(module, _) | Subject::Module(module)) => {
                Subject::Module(module)
            }
            _ => continue,
        };
        sums.add(subject, entry.amount());
    }
    sums.ranked()
}
