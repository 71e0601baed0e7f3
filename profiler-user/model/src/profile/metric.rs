//! What a metric's values mean.

#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    pub name: String,
    pub unit: Unit,
    pub accuracy: Accuracy,
    pub combine: Combine,
    pub attribution: Attribution,
}

impl Metric {
    /// Counted in full, summed over runs, and charged where it fell.
    pub fn exact(name: &str, unit: Unit) -> Self {
        Self {
            name: name.to_owned(),
            unit,
            accuracy: Accuracy::Exact,
            combine: Combine::Sum,
            attribution: Attribution::Leaf,
        }
    }

    /// Whether the margin shows it as hits.
    pub fn is_sampled(&self) -> bool {
        matches!(
            self.accuracy,
            Accuracy::Sampled(_) | Accuracy::Weighted { .. }
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unit {
    Bytes,
    Nanoseconds,
    /// Of what the plural noun says.
    Count(String),
}

impl Unit {
    pub fn named(name: &str) -> Self {
        [Self::Bytes, Self::Nanoseconds]
            .into_iter()
            .find(|unit| unit.name() == name)
            .unwrap_or(Self::Count(name.into()))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Bytes => "bytes",
            Self::Nanoseconds => "nanoseconds",
            Self::Count(noun) => noun,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accuracy {
    Exact,
    /// A value is a number of samples, which all stand for the same period.
    Sampled(Period),
    /// A value is a number of events: the sum of its samples' periods, which varied.
    /// In all, `samples` stood for `events`.
    Weighted {
        samples: u64,
        events: u64,
    },
    /// The total is measured, and samples divide it.
    Apportioned,
    /// A value is scaled up from about one allocation in every `sample_bytes`.
    Estimated {
        sample_bytes: u64,
    },
}

impl Accuracy {
    /// Whether each value comes with its variance. The others have none, or are Poisson counts.
    pub fn has_variances(self) -> bool {
        matches!(
            self,
            Self::Weighted { .. } | Self::Apportioned | Self::Estimated { .. }
        )
    }
}

/// What one sample stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    /// Of CPU time.
    Nanoseconds(u64),
    Events(u64),
    /// The kernel varied the period to take this many samples a second.
    Hertz(u64),
}

/// How several runs make one figure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combine {
    Sum,
    /// The run with the highest total stands for all, as for a peak.
    Maximum,
}

/// Which frame of a stack pays, before any focus.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attribution {
    Leaf,
    /// The innermost frame that is no [wrapper](super::library) of the allocator.
    AllocationSite,
}
