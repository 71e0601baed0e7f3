//! One recording of a target.

use super::{Samples, Timeline};
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// What was profiled, for display.
    pub title: String,
    /// The collector's name, for display. What it could see is in the fields below.
    pub collector: String,
    /// When counting started, since the Unix epoch.
    pub start: Option<Duration>,
    /// From then until the recording ended.
    pub elapsed: Option<Duration>,
    /// Present if the target was a command that ended while it was recorded.
    pub ending: Option<Ending>,
    /// Whether the target's time in the kernel was counted.
    pub sees_kernel: bool,
    /// Whether stacks were followed to their entry, and not only as far as charging needs.
    pub has_callers: bool,
    /// Whether one thread stands for all threads and processes.
    pub sums_threads: bool,
    /// What makes its figures less than right.
    pub warnings: Vec<String>,
    /// The metric of each column of `samples`.
    pub metrics: Vec<usize>,
    pub samples: Samples,
    pub timeline: Option<Timeline>,
}

impl Run {
    /// `None` if the run did not measure the metric.
    pub fn column_of(&self, metric: usize) -> Option<usize> {
        self.metrics.iter().position(|&measured| measured == metric)
    }

    pub fn total(&self, metric: usize) -> u64 {
        self.column_of(metric).map_or(0, |column| self.samples.total(column))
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
