//! One recording of a target.

use super::{CacheTotals, Samples, Shares, Timeline, Usage};
use crate::event::{EventLog, TaskCoverage};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// One recording of a target, with its values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// What was profiled, for display.
    pub title: String,
    /// The title without the arguments that could be secrets, for outputs that are made to be passed on.
    /// It is `None` for an imported run, and in older files.
    pub shareable_title: Option<String>,
    /// The name of the source that recorded the run, for display. The fields below say what that
    /// source could see.
    pub collector: String,
    /// When counting started, as a time since the Unix epoch.
    pub start: Option<Duration>,
    /// The time from the start until the recording ended.
    pub elapsed: Option<Duration>,
    /// How the target ended, if it was a command that ended while it was recorded.
    pub ending: Option<Ending>,
    /// How long the command itself ran, if its descendants went on working after it had ended.
    pub command_elapsed: Option<Duration>,
    /// Whether descendants of the command were still alive when the recording ended.
    pub has_survivors: bool,
    /// Whether part of the target is known to be missing from every total. The warnings say which part.
    pub is_incomplete: bool,
    /// What the source could not see because the user's rights did not allow it, with the remedy.
    pub missing_capabilities: Option<String>,
    /// How well the target's goroutines and async tasks are known.
    pub task_coverage: TaskCoverage,
    /// What is missing about those tasks, each with its cause and its remedy.
    pub task_notes: Vec<String>,
    /// What the kernel's own counters say about the run.
    pub usage: Usage,
    /// The totals of a cache simulation.
    pub caches: Option<CacheTotals>,
    /// Whether the target's time in the kernel was counted.
    pub sees_kernel: bool,
    /// Whether stacks were unwound to the thread's entry point, and not only as far as attribution
    /// needs.
    pub has_callers: bool,
    /// Whether one thread stands for all threads and processes.
    pub sums_threads: bool,
    /// For a heap that was in use before counting started: how many frees were of blocks from then.
    pub older_frees: Option<u64>,
    /// What makes the run's figures inexact. Every reader repeats these.
    pub warnings: Vec<String>,
    /// The metric of each column of `samples`.
    pub metrics: Vec<usize>,
    /// The run's values.
    pub samples: Samples,
    /// When the values were counted, if the source kept that.
    pub timeline: Option<Timeline>,
    /// The events from which the values were derived, if they were kept.
    pub event_log: Option<EventLog>,
}

impl Run {
    /// The collector of a run that was read from perf's file.
    pub const BY_PERF_RECORD: &str = "perf.data";

    /// The collector of a run that was read from a pprof file.
    pub const BY_PPROF: &str = "pprof";

    /// Returns the length of the run in nanoseconds, or 0 if that is not known.
    pub fn elapsed_ns(&self) -> u64 {
        self.elapsed.unwrap_or_default().as_nanos() as u64
    }

    /// Marks the totals as incomplete, for a reason that every reader repeats as a warning.
    pub fn mark_incomplete(&mut self, reason: String) {
        self.is_incomplete = true;
        self.warnings.push(reason);
    }

    /// Returns the metric's column in `samples`, or `None` if the run did not measure the metric.
    pub fn column_of(&self, metric: usize) -> Option<usize> {
        self.metrics.iter().position(|&measured| measured == metric)
    }

    /// Gives some cells new values. Each cell's variance and its rows in the timeline are scaled
    /// with it.
    pub fn rescale(&mut self, new_values: &FxHashMap<usize, u64>) {
        let values = &mut self.samples.values;
        let mut shares_by_cell = FxHashMap::default();
        for row in self.timeline.iter_mut().flat_map(|time| &mut time.rows) {
            let cell = row.cell as usize;
            if let Some(&new) = new_values.get(&cell) {
                let shares = shares_by_cell
                    .entry(cell)
                    .or_insert_with(|| Shares::new(values[cell], new));
                row.amount = shares.next(row.amount);
            }
        }
        for (&cell, &new) in new_values {
            let factor = new as f64 / values[cell].max(1) as f64;
            values[cell] = new;
            if let Some(variance) = self.samples.variances.get_mut(cell) {
                *variance *= factor * factor;
            }
        }
    }

    /// Returns the sum of all values of a metric.
    pub fn total(&self, metric: usize) -> u64 {
        self.column_of(metric)
            .map_or(0, |column| self.samples.total(column))
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The command exited with this status.
    Exited(u8),
    /// This signal killed the command.
    Killed(u8),
}

impl Ending {
    /// Returns the exit status as a shell gives it.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => signal.saturating_add(128),
        }
    }
}
