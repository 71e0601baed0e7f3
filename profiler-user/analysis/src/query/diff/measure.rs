//! Putting two profiles on one scale: the mean cost of a run, in a unit that both share, with its variance.

use super::DiffInput;
use crate::query::{AttributedSample, View};
use lineheat_model::profile::{Accuracy, Combine, Metric, Period, Profile, Run};

/// A sum of values over all runs.
#[derive(Default)]
pub struct Sum {
    pub value: u64,
    /// The sum of the values' stored variances.
    pub variance: f64,
    /// Each run's part of `value`. A run that added nothing is left out.
    pub by_run: Vec<RunPart>,
}

pub struct RunPart {
    /// The run's index in its profile.
    pub run: u32,
    pub value: u64,
}

impl Sum {
    /// Adds a value. All the values of one run must be added before those of the next.
    pub fn add(&mut self, run: u32, value: u64, variance: f64) {
        self.value += value;
        self.variance += variance;
        match self.by_run.last_mut() {
            Some(last) if last.run == run => last.value += value,
            _ => self.by_run.push(RunPart { run, value }),
        }
    }
}

/// The mean of a run, in the unit that both sides share.
pub struct Mean {
    pub value: u64,
    /// The variance that sampling gives the mean.
    pub variance: f64,
}

/// The compared metric on one side.
#[derive(Clone, Copy)]
pub struct Measure<'a> {
    pub profile: &'a Profile,
    pub view: &'a View,
    /// The metric's index in `profile`.
    pub index: usize,
    /// The number of runs that a sum of the metric is over. It is at least 1.
    pub runs: u64,
}

impl<'a> Measure<'a> {
    /// Returns the metric that the earlier view is ranked by, and its counterpart in the later profile. The error is a
    /// message with the cause and its fix.
    pub fn pair([before, after]: [DiffInput<'a>; 2]) -> Result<[Self; 2], String> {
        let wanted = &before.profile.metrics[before.view.ranked];
        let name = &wanted.name;
        match find_counterpart(wanted, &after.profile.metrics) {
            Some(index) => Ok([Self::of(before, before.view.ranked), Self::of(after, index)]),
            None if after.profile.metric_named(name).is_some() => Err(format!(
                "{name} was measured in different ways; record both alike"
            )),
            None => Err(format!(
                "only the first has {name}; record both alike, or choose with --metric"
            )),
        }
    }

    fn of(DiffInput { profile, view }: DiffInput<'a>, index: usize) -> Self {
        let mut measure = Self {
            profile,
            view,
            index,
            runs: 1,
        };
        // A maximum is the value of one run, so it is not divided among the runs.
        if measure.metric().combine == Combine::Sum {
            measure.runs = measure.each_run().count().max(1) as u64;
        }
        measure
    }

    pub fn metric(self) -> &'a Metric {
        &self.profile.metrics[self.index]
    }

    pub fn unit(self) -> &'a str {
        shared_unit(self.metric())
    }

    /// The runs that measured the metric.
    pub fn each_run(self) -> impl Iterator<Item = &'a Run> {
        self.profile
            .runs
            .iter()
            .filter(move |run| run.column_of(self.index).is_some())
    }

    /// Whether the total includes the cost in the kernel.
    pub fn sees_kernel(self) -> bool {
        // A measured total covers time in the kernel, even where samples do not.
        self.metric().accuracy == Accuracy::Apportioned
            || self.each_run().all(|run| run.sees_kernel)
    }

    /// The amount of the shared unit that a stored value of 1 stands for.
    pub fn period(self) -> u64 {
        match self.metric().accuracy {
            Accuracy::Sampled(Period::Nanoseconds(period) | Period::Events(period)) => period,
            _ => 1,
        }
    }

    /// The stored variance of a sample's value, or 0 if the metric stores none.
    pub fn variance_of(self, sample: &AttributedSample) -> f64 {
        sample.variances.get(self.index).copied().unwrap_or(0.0)
    }

    pub fn mean(self, sum: &Sum) -> Mean {
        let variance = match self.metric().accuracy {
            // A count of samples is a Poisson variable, whose variance is its mean.
            Accuracy::Sampled(_) => sum.value as f64,
            _ => sum.variance,
        };
        let total = sum.value.saturating_mul(self.period());
        let scale = self.period() as f64 / self.runs as f64;
        Mean {
            // Adding half the divisor rounds to the nearest whole number.
            value: total.saturating_add(self.runs / 2) / self.runs,
            variance: variance * scale.powi(2),
        }
    }
}

/// Finds the metric with the same name and unit as `wanted`, or else one that samples the same event at another rate.
fn find_counterpart(wanted: &Metric, metrics: &[Metric]) -> Option<usize> {
    let is_same =
        |other: &Metric| other.name == wanted.name && shared_unit(other) == shared_unit(wanted);
    if let Some(index) = metrics.iter().position(is_same) {
        return Some(index);
    }
    let event = sampled_event(wanted)?;
    metrics
        .iter()
        .position(|other| sampled_event(other) == Some(event))
}

/// The unit of a metric's values once they are multiplied by the sampling period.
fn shared_unit(metric: &Metric) -> &str {
    match metric.accuracy {
        Accuracy::Sampled(Period::Nanoseconds(_)) => "nanoseconds",
        Accuracy::Sampled(Period::Events(_)) => "events",
        _ => metric.unit.name(),
    }
}

/// The event that a metric samples, without its rate: `cycles` for both `cycles.sample(N)` and `cycles.hz(N)`. All
/// timers count as one event.
fn sampled_event(metric: &Metric) -> Option<&str> {
    match metric.accuracy {
        Accuracy::Sampled(Period::Nanoseconds(_)) => Some("timer"),
        Accuracy::Sampled(Period::Events(_)) | Accuracy::Weighted { .. } => {
            let name = &metric.name;
            let rate_start = name.find(".sample(").or_else(|| name.find(".hz("));
            Some(&name[..rate_start.unwrap_or(name.len())])
        }
        _ => None,
    }
}
