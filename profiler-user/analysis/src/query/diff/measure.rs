//! Putting two profiles on one scale: the mean cost of a run, in a unit that both share, with its variance.

use indexmap::IndexSet;
use lineheat_model::profile::{Accuracy, Combine, Ending, Metric, Period, Profile, Run};

/// A sum of values, and of their stored variances.
#[derive(Clone, Default)]
pub struct Sum {
    pub value: u64,
    pub variance: f64,
    /// The parts of `value`, by the index of their run. A run that has none is left out.
    pub by_run: Vec<(u32, u64)>,
}

impl Sum {
    /// Runs must come in order.
    pub fn add(&mut self, run: u32, value: u64, variance: f64) {
        self.value = self.value + value;
        self.variance = self.variance + variance;
        match self.by_run.last_mut() {
            Some((last, part)) if *last == run => *part += value,
            _ => self.by_run.push((run, value)),
        }
    }
}

/// One profile's side of the comparison.
#[derive(Clone, Copy)]
pub struct Measure<'a> {
    pub profile: &'a Profile,
    pub index: usize,
    /// How many runs its sums are over.
    pub runs: u64,
}

impl<'a> Measure<'a> {
    /// The metric at `index` of `before`, and its counterpart in `after`. Fails with the cause and its remedy.
    pub fn pair(
        before: &'a Profile,
        index: usize,
        after: &'a Profile,
    ) -> Result<[Self; 2], String> {
        let wanted = &before.metrics[index];
        let named = |other: &Metric| other.name == wanted.name && unit(other) == unit(wanted);
        // One event may be sampled at two rates, as in `cycles.sample(N)` or `timer.hz(N)`.
        let is_alike = |other: &Metric| event(other).is_some() && event(other) == event(wanted);
        let found = after
            .metrics
            .iter()
            .position(named)
            .or_else(|| after.metrics.iter().position(is_alike));
        let found = found.ok_or_else(|| match after.metric_named(&wanted.name) {
            Some(_) => format!(
                "{} was measured in different ways; record both with this lineheat",
                wanted.name
            ),
            None => format!(
                "only the first has {}; record both alike, or choose with --metric",
                wanted.name
            ),
        })?;
        Ok([Self::of(before, index), Self::of(after, found)])
    }

    fn of(profile: &'a Profile, index: usize) -> Self {
        let measure = Self {
            profile,
            index,
            runs: 1,
        };
        match measure.metric().combine {
            Combine::Sum => Self {
                runs: measure.each_run().count().max(1) as u64,
                ..measure
            },
            Combine::Maximum => measure,
        }
    }

    pub fn metric(self) -> &'a Metric {
        &self.profile.metrics[self.index]
    }

    pub fn unit(self) -> &'a str {
        unit(self.metric())
    }

    fn each_run(self) -> impl Iterator<Item = &'a Run> {
        self.profile
            .runs
            .iter()
            .filter(move |run| run.column_of(self.index).is_some())
    }

    pub fn sees_kernel(self) -> bool {
        // A measured total covers time in the kernel, even where samples do not.
        self.metric().accuracy == Accuracy::Apportioned
            || self.each_run().all(|run| run.sees_kernel)
    }

    /// What a value of 1 is in the shared unit.
    pub fn period(self) -> u64 {
        match self.metric().accuracy {
            Accuracy::Sampled(Period::Nanoseconds(period) | Period::Events(period)) => period,
            _ => 1,
        }
    }

    /// The mean of a run, and the variance that sampling gives that mean.
    pub fn mean(
        self,
        &Sum {
            value, variance, ..
        }: &Sum,
    ) -> (u64, f64) {
        // A count of samples is a Poisson variable, whose variance is its mean.
        let variance = if matches!(self.metric().accuracy, Accuracy::Sampled(_)) {
            value as f64
        } else {
            variance
        };
        let mean = value
            .saturating_mul(self.period())
            .saturating_add(self.runs / 2)
            / self.runs;
        (
            mean,
            variance * (self.period() as f64 / self.runs as f64).powi(2),
        )
    }
}

fn unit(metric: &Metric) -> &str {
    match metric.accuracy {
        Accuracy::Sampled(Period::Nanoseconds(_)) => "nanoseconds",
        Accuracy::Sampled(Period::Events(_)) => "events",
        _ => metric.unit.name(),
    }
}

/// What a metric samples, whatever its rate. All timers sample the same.
fn event(metric: &Metric) -> Option<&str> {
    match metric.accuracy {
        Accuracy::Sampled(Period::Nanoseconds(_)) => Some("timer"),
        Accuracy::Sampled(Period::Events(_)) | Accuracy::Weighted { .. } => {
            metric.name.split(".sample(").next()?.split(".hz(").next()
        }
        _ => None,
    }
}

/// Why the two may not have done the same work, if the way their commands ended suggests that.
pub fn unlike_endings(measures: [Measure; 2]) -> Option<String> {
    const SIDES: [&str; 2] = ["earlier", "later"];
    let endings = measures.map(|measure| {
        measure
            .each_run()
            .filter_map(|run| run.ending)
            .collect::<Vec<_>>()
    });
    for (side, endings) in SIDES.into_iter().zip(&endings) {
        if let Some(signal) = endings.iter().find_map(|&ending| crash(ending)) {
            return Some(format!("the {side} command was killed by signal {signal}"));
        }
    }
    // A command that was asked to stop has no status of its own.
    let status = |ending: &Ending| Some(ending.status()).filter(|_| signal_of(*ending).is_none());
    let statuses =
        endings.map(|endings| endings.iter().filter_map(status).collect::<IndexSet<u8>>());
    let [before, after] = statuses
        .each_ref()
        .map(|all| Vec::from_iter(all.iter().map(u8::to_string)).join(" or "));
    (statuses.iter().all(|all| !all.is_empty()) && statuses[0] != statuses[1])
        .then(|| format!("the earlier command exited with {before} and the later with {after}"))
}

/// The numbers of SIGHUP, SIGINT and SIGTERM.
const STOP_REQUESTS: [i32; 3] = [1, 2, 15];

/// Linux numbers these signals alike on x86-64 and aarch64.
const CRASHES: [(i32, &str); 10] = [
    (4, "SIGILL"),
    (5, "SIGTRAP"),
    (6, "SIGABRT"),
    (7, "SIGBUS"),
    (8, "SIGFPE"),
    (9, "SIGKILL"),
    (11, "SIGSEGV"),
    (24, "SIGXCPU"),
    (25, "SIGXFSZ"),
    (31, "SIGSYS"),
];

/// A shell passes on its child's signal as a status.
fn signal_of(ending: Ending) -> Option<i32> {
    match ending {
        Ending::Killed(signal) => Some(signal.into()),
        Ending::Exited(status @ 129..=159) => Some(i32::from(status) - 128),
        Ending::Exited(_) => None,
    }
}

/// The name of the signal, unless it is a request to stop.
fn crash(ending: Ending) -> Option<String> {
    let signal = signal_of(ending).filter(|signal| !STOP_REQUESTS.contains(signal))?;
    let name = CRASHES
        .iter()
        .find(|(number, _)| *number == signal)
        .map(|(_, name)| format!(" ({name})"));
    Some(format!("{signal}{}", name.unwrap_or_default()))
}
