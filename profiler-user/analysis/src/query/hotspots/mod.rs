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
    DetailedState, Focus, GroupBy, Query, QueryEngine, RankedRow, Subject, Tally, Unplaced,
    WaitReason, percent,
};
use indexmap::IndexMap;
use lineheat_model::profile::Role;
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
        Self {
            row,
            members,
            helpers: Vec::new(),
        }
    }

    /// Returns the entry's cost in the ranked metric.
    pub fn amount(&self) -> u64 {
        self.row.breakdown.amount
    }
}

/// All the cost of a view, divided among entries.
pub struct Hotspots<'a> {
    /// The entries, largest first.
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

    /// Returns the first entries that are worth showing, and at most `max_entries`.
    pub fn significant(&self, max_entries: usize) -> &[Entry<'a>] {
        let entries = &self.entries[..max_entries.min(self.entries.len())];
        let Some(first) = entries.first() else {
            return entries;
        };
        // In a flat profile even the first entry is small, so a tenth of its share is enough.
        let min_share = SIGNIFICANT_SHARE.min(self.share_of(first.amount()) / 10.0);
        &entries[..entries.partition_point(|entry| self.share_of(entry.amount()) >= min_share)]
    }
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
