//! Metrics: how their values were measured, what they stand for, and the words that outputs use for them.
//!
//! A saved profile stores a metric's name and not its [`Role`]. The table in this module is the one place that turns
//! a name into a role, so no output compares names.

use super::{
    Profile, flow, heap,
    wall::{self, ThreadState},
};

/// One kind of value that a profile counts, such as timer samples or allocated bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    /// The name that `--metric` takes and JSON shows.
    pub name: String,
    /// The unit of the values.
    pub unit: Unit,
    /// How the values were measured.
    pub accuracy: Accuracy,
    /// How the values of several runs make one figure.
    pub combine: Combine,
    /// Which frame of a stack a value is attributed to.
    pub attribution: Attribution,
}

impl Metric {
    /// Returns a metric that is counted in full, summed over runs, and attributed to the innermost frame.
    pub fn exact(name: &str, unit: Unit) -> Self {
        Self {
            name: name.to_owned(),
            unit,
            accuracy: Accuracy::Exact,
            combine: Combine::Sum,
            attribution: Attribution::Leaf,
        }
    }

    /// Whether the metric comes from sampling an event, so that the margin shows it as hits.
    pub fn is_sampled(&self) -> bool {
        matches!(
            self.accuracy,
            Accuracy::Sampled(_) | Accuracy::Weighted { .. }
        )
    }

    /// Returns what the metric stands for.
    pub fn role(&self) -> Role {
        match self.accuracy {
            Accuracy::Sampled(Period::Nanoseconds(_)) => Role::TimerSamples,
            // perf's event `instructions` shares its name with a count of the cache simulation.
            _ if self.is_sampled() => Role::EventSamples,
            _ => self.known().map_or(Role::Other, |(_, known)| known.role),
        }
    }

    /// Returns the words that outputs use for the metric.
    pub fn words(&self) -> MetricWords {
        let name = &self.name;
        if self.is_sampled() {
            return MetricWords {
                heading: name.clone(),
                phrase: format!("{} of {name}", self.unit.name()),
                precedence: Some(0),
            };
        }
        match self.known() {
            Some((position, known)) => MetricWords {
                heading: known.heading.to_owned(),
                phrase: known.phrase.to_owned(),
                precedence: known.is_shown_by_default.then_some(position),
            },
            None => MetricWords {
                heading: name.clone(),
                phrase: format!("of {name}"),
                precedence: Some(KNOWN_METRICS.len()),
            },
        }
    }

    /// Returns the metric's entry in [`KNOWN_METRICS`], after its position there.
    fn known(&self) -> Option<(usize, &'static KnownMetric)> {
        KNOWN_METRICS
            .iter()
            .enumerate()
            .find(|(_, known)| known.name == self.name)
    }
}

impl Profile {
    /// Returns the index of the first metric that has `role`.
    pub fn metric_with_role(&self, role: Role) -> Option<usize> {
        self.metrics.iter().position(|metric| metric.role() == role)
    }

    /// Returns the index of the metric that rankings go by.
    pub fn ranked_metric(&self) -> usize {
        self.ranked.or(self.margin.first().copied()).unwrap_or(0)
    }
}

/// What a metric stands for. Code that treats some metric specially asks for its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Samples of a CPU-time clock.
    TimerSamples,
    /// Samples of any other event, such as page faults.
    EventSamples,
    /// The time that threads spent in one state.
    StateTime(ThreadState),
    /// The time of all threads in all states.
    WallTime,
    /// The wall time on which the command's end depended.
    CriticalPath,
    /// The wall time of the threads that were not idle.
    ActiveTime,
    /// The number of heap allocations.
    Allocations,
    /// The bytes of all heap allocations.
    AllocatedBytes,
    /// The bytes that were live when the heap was largest.
    PeakBytes,
    /// The bytes that were never freed.
    LeakedBytes,
    /// The number of allocations that were freed before the next one was made.
    TemporaryAllocations,
    /// The bytes that the program mapped itself.
    MappedBytes,
    /// The self time of the lines of timed functions.
    LineTime,
    /// How often the lines of timed functions ran.
    LineCount,
    /// Accesses, misses or instructions, as counted by a cache simulation.
    CacheSimulation,
    /// A metric that lineheat does not record, such as one of an imported pprof file.
    Other,
}

impl Role {
    /// Whether the metric is wall time or a part of it, so that its samples have thread states.
    pub fn is_wall_time(self) -> bool {
        matches!(
            self,
            Self::StateTime(_) | Self::WallTime | Self::CriticalPath | Self::ActiveTime
        )
    }
}

/// How outputs speak of a metric.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricWords {
    /// The heading of a column, such as "At peak".
    pub heading: String,
    /// The words that follow an amount, such as "live at the peak".
    pub phrase: String,
    /// The metric's rank among the columns that are shown beside another metric, lowest first. It is `None` for a
    /// metric that is shown only on request.
    pub precedence: Option<usize>,
}

struct KnownMetric {
    name: &'static str,
    role: Role,
    heading: &'static str,
    phrase: &'static str,
    is_shown_by_default: bool,
}

impl KnownMetric {
    const fn shown(
        name: &'static str,
        role: Role,
        heading: &'static str,
        phrase: &'static str,
    ) -> Self {
        Self {
            name,
            role,
            heading,
            phrase,
            is_shown_by_default: true,
        }
    }

    const fn on_request(
        name: &'static str,
        role: Role,
        heading: &'static str,
        phrase: &'static str,
    ) -> Self {
        Self {
            is_shown_by_default: false,
            ..Self::shown(name, role, heading, phrase)
        }
    }

    const fn of_state(
        state: ThreadState,
        heading: &'static str,
        is_shown_by_default: bool,
    ) -> Self {
        Self {
            name: wall::METRICS[state as usize],
            role: Role::StateTime(state),
            heading,
            phrase: state.words(),
            is_shown_by_default,
        }
    }
}

/// The metrics that lineheat records without sampling an event. Within each kind of recording, the most useful come
/// first.
#[rustfmt::skip]
static KNOWN_METRICS: [KnownMetric; 22] = [
    KnownMetric::on_request(wall::CRITICAL, Role::CriticalPath, "Critical path", "on the critical path"),
    KnownMetric::on_request(wall::ACTIVE, Role::ActiveTime, "Active", "in the threads that were active"),
    KnownMetric::on_request(wall::METRICS[wall::WALL], Role::WallTime, "Wall time", "in all threads together"),
    KnownMetric::of_state(ThreadState::User, "User", true),
    KnownMetric::of_state(ThreadState::Blocked, "Blocked", true),
    KnownMetric::of_state(ThreadState::Kernel, "Kernel", true),
    KnownMetric::of_state(ThreadState::Runqueue, "Run queue", false),
    KnownMetric::shown("allocations", Role::Allocations, "Allocations", "allocations"),
    KnownMetric::shown(heap::ALLOCATED, Role::AllocatedBytes, "Allocated", "allocated"),
    KnownMetric::shown("peak_bytes", Role::PeakBytes, "At peak", "live at the peak"),
    KnownMetric::shown(heap::LEAKED, Role::LeakedBytes, "Leaked", "leaked"),
    KnownMetric::on_request("temporary", Role::TemporaryAllocations, "Temporary", "temporary allocations"),
    KnownMetric::on_request(heap::MAPPED, Role::MappedBytes, "Mapped", "mapped"),
    KnownMetric::shown(flow::METRICS[flow::TIME], Role::LineTime, "Time", "in the function's lines"),
    KnownMetric::shown(flow::METRICS[flow::COUNT], Role::LineCount, "Runs", "runs of lines"),
    KnownMetric::shown("l1d_misses", Role::CacheSimulation, "L1d misses", "misses in the first-level data cache"),
    KnownMetric::shown("ll_misses", Role::CacheSimulation, "LL misses", "misses in the last-level cache"),
    KnownMetric::shown("reads", Role::CacheSimulation, "Reads", "reads"),
    KnownMetric::shown("writes", Role::CacheSimulation, "Writes", "writes"),
    KnownMetric::on_request("l2_misses", Role::CacheSimulation, "L2 misses", "misses in the second-level cache"),
    KnownMetric::on_request("l1i_misses", Role::CacheSimulation, "L1i misses", "misses in the instruction cache"),
    KnownMetric::on_request("instructions", Role::CacheSimulation, "Instructions", "instructions"),
];

/// The unit of a metric's values.
#[derive(Clone, Debug, PartialEq)]
pub enum Unit {
    /// Bytes of memory.
    Bytes,
    /// Nanoseconds of time.
    Nanoseconds,
    /// A count of the things that the plural noun names.
    Count(String),
}

impl Unit {
    /// Returns the unit whose [name](Self::name) is `name`.
    pub fn named(name: &str) -> Self {
        match name {
            "bytes" => Self::Bytes,
            "nanoseconds" => Self::Nanoseconds,
            noun => Self::Count(noun.to_owned()),
        }
    }

    /// Returns the unit as JSON and saved profiles spell it.
    pub fn name(&self) -> &str {
        match self {
            Self::Bytes => "bytes",
            Self::Nanoseconds => "nanoseconds",
            Self::Count(noun) => noun,
        }
    }
}

/// How a metric's values were measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accuracy {
    /// Everything was counted.
    Exact,
    /// A value is a number of samples, which all stand for the same period.
    Sampled(Period),
    /// A value is a number of events: the sum of its samples' periods, which varied.
    Weighted {
        /// The number of samples in the whole profile.
        samples: u64,
        /// The number of events that all those samples stand for.
        events: u64,
    },
    /// The total is measured, and samples divide it among the stacks.
    Apportioned,
    /// A value is scaled up from a sample of the allocations.
    Estimated {
        /// The mean number of bytes between two sampled allocations.
        sample_bytes: u64,
    },
}

impl Accuracy {
    /// Whether each value is stored with its variance. Other values are exact, or are Poisson counts.
    pub fn has_variances(self) -> bool {
        matches!(
            self,
            Self::Weighted { .. } | Self::Apportioned | Self::Estimated { .. }
        )
    }
}

/// The sampling period, which is the amount that one sample stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    /// This much CPU time.
    Nanoseconds(u64),
    /// This many events.
    Events(u64),
    /// The kernel varied the period to take this many samples a second.
    Hertz(u64),
}

/// How the values of several runs make one figure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combine {
    /// The runs add up.
    Sum,
    /// The run with the highest total stands for all, as for a peak.
    Maximum,
}

/// Which frame of a stack a value is attributed to, before any focus is applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attribution {
    /// The innermost frame.
    Leaf,
    /// The innermost frame that is not a [wrapper](super::library) of the allocator.
    AllocationSite,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sampled_event_does_not_take_the_role_of_a_count_with_its_name() {
        let simulated = Metric::exact("instructions", Unit::named("count"));
        let sampled = Metric {
            accuracy: Accuracy::Sampled(Period::Events(1000)),
            ..simulated.clone()
        };
        assert_eq!(simulated.role(), Role::CacheSimulation);
        assert_eq!(sampled.role(), Role::EventSamples);
    }
}
