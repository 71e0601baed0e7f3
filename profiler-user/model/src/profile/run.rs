//! One recording of a target.

use super::{CacheTotals, Samples, Shares, Timeline};
use crate::event::EventLog;
use rustc_hash::FxHashMap;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// What was profiled, for display.
    pub title: String,
    /// The title without the arguments that could be secrets, for outputs that are made to be passed on.
    /// It is `None` for an imported run, and in older files.
    pub shareable_title: Option<String>,
    /// The collector's name, for display. What it could see is in the fields below.
    pub collector: String,
    /// When counting started, since the Unix epoch.
    pub start: Option<Duration>,
    /// From then until the recording ended.
    pub elapsed: Option<Duration>,
    /// Present if the target was a command that ended while it was recorded.
    pub ending: Option<Ending>,
    /// How long the command itself ran, if its descendants went on working after it had ended.
    pub command_elapsed: Option<Duration>,
    /// Whether descendants of the command were still alive when the recording ended.
    pub has_survivors: bool,
    /// Whether part of the target is known to be missing from every total. The warnings say which part.
    pub is_incomplete: bool,
    /// What the collector could not see for lack of rights, with the remedy.
    pub missing_capabilities: Option<String>,
    /// The totals of a cache simulation.
    pub caches: Option<CacheTotals>,
    /// Whether the target's time in the kernel was counted.
    pub sees_kernel: bool,
    /// Whether stacks were followed to their entry, and not only as far as charging needs.
    pub has_callers: bool,
    /// Whether one thread stands for all threads and processes.
    pub sums_threads: bool,
    /// For a heap that was in use before counting started: how many frees were of blocks from then.
    pub older_frees: Option<u64>,
    /// What makes its figures less than right.
    pub warnings: Vec<String>,
    /// The metric of each column of `samples`.
    pub metrics: Vec<usize>,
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

    /// `None` if the run did not measure the metric.
    pub fn column_of(&self, metric: usize) -> Option<usize> {
        self.metrics.iter().position(|&measured| measured == metric)
    }

    /// Gives some cells new values. Each one's variance and times are scaled with it.
    pub fn rescale(&mut self, new_values: &FxHashMap<usize, u64>) {
        let Samples {
            values, variances, ..
        } = &mut self.samples;
        let mut shares = FxHashMap::default();
        for row in self
            .timeline
            .iter_mut()
            .flat_map(|timeline| &mut timeline.rows)
        {
            let cell = row.cell as usize;
            if let Some(&new) = new_values.get(&cell) {
                row.amount = shares
                    .entry(cell)
                    .or_insert_with(|| Shares::new(values[cell], new))
                    .next(row.amount);
            }
        }
        for (&cell, &new) in new_values {
            let factor = new as f64 / std::mem::replace(&mut values[cell], new).max(1) as f64;
            variances
                .get_mut(cell)
                .into_iter()
                .for_each(|variance| *variance *= factor * factor);
        }
    }

    pub fn total(&self, metric: usize) -> u64 {
        self.column_of(metric)
            .map_or(0, |column| self.samples.total(column))
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(u8),
    /// By this signal.
    Killed(u8),
}

impl Ending {
    /// As a shell gives it.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => signal.saturating_add(128),
        }
    }
}
