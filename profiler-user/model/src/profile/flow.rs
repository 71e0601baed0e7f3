//! Exact control flow through the functions that were timed.

use super::{FileId, FunctionId, LocationId, Metric, Place, Profile, Sample, Table, Unit};
use std::collections::BTreeMap;

/// The names of the metrics, at the indices [`COUNT`] and [`TIME`] when they are recorded.
///
/// The time is self time: it includes what a line calls, but not the lines of timed functions. So it adds up.
pub const METRICS: [&str; 2] = ["count", "time_ns"];
pub const COUNT: usize = 0;
pub const TIME: usize = 1;

pub fn metrics() -> Vec<Metric> {
    vec![
        Metric::exact(METRICS[COUNT], Unit::named("runs")),
        Metric::exact(METRICS[TIME], Unit::Nanoseconds),
    ]
}

/// What a `~` before a count means.
pub const DOUBT: &str = "A count marked ~ is of optimised code, and the source's may differ; build with -g and no optimisation for that.";

/// For an output that cannot mark them.
pub const UNMARKED_DOUBT: &str =
    "some counts are of optimised code, and the source's may differ; `lineheat report` marks them";

/// A location stands for the line of its first frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flow {
    /// Of all functions.
    pub calls: u64,
    pub functions: Vec<Calls>,
    pub edges: Vec<Edge>,
    /// Where the code that was counted may not have run as often as the source's line.
    pub doubtful: Vec<LocationId>,
    /// The longest single run of each location, in nanoseconds.
    pub longest: Vec<(LocationId, u64)>,
    /// The probe cost that was taken off the self time around each location. A time no greater than this is noise.
    pub resolution: Vec<(LocationId, u64)>,
    /// What each location's inclusive time has beyond its self time.
    pub nested: Vec<Nested>,
    /// Runs whose end was not seen, as when an exception left the function. They have no time.
    pub untimed: Vec<(LocationId, u64)>,
    /// A histogram: so many nanoseconds were taken by so many runs.
    pub durations: Vec<(LocationId, u64, u64)>,
}

/// The time that a line spent in timed functions, which their own lines have as self time. It is in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nested {
    pub location: LocationId,
    pub time: u64,
    /// The probe cost that was taken off `time`.
    pub resolution: u64,
}

/// The whole calls of one function.
#[derive(Clone, Debug, PartialEq)]
pub struct Calls {
    pub function: String,
    /// Whether it is a coroutine's body, which is resumed and not called.
    pub is_resumed: bool,
    pub runs: LineFlow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    pub from: LocationId,
    pub to: LocationId,
    pub count: u64,
}

impl Flow {
    /// Whether `profile` has every location named here.
    pub fn fits(&self, profile: &Profile) -> bool {
        let ends = self.edges.iter().flat_map(|edge| [edge.from, edge.to]);
        let listed = self
            .longest
            .iter()
            .chain(&self.resolution)
            .chain(&self.untimed);
        let ends = ends
            .chain(self.durations.iter().map(|&(location, ..)| location))
            .chain(self.doubtful.iter().copied());
        let ends = ends.chain(self.nested.iter().map(|nested| nested.location));
        ends.chain(listed.map(|&(location, _)| location))
            .all(|id| profile.locations.holds(id))
    }

    /// Adds another profile's flow. `locations` says what its ids are here.
    pub fn add(&mut self, other: &Self, locations: &Table<LocationId, LocationId>) {
        self.calls = self.calls.saturating_add(other.calls);
        for calls in &other.functions {
            match self
                .functions
                .iter_mut()
                .find(|known| known.function == calls.function)
            {
                Some(known) => known.runs.add(&calls.runs),
                None => self.functions.push(calls.clone()),
            }
        }
        self.doubtful
            .extend(other.doubtful.iter().map(|&location| locations[location]));
        self.edges.extend(other.edges.iter().map(|edge| Edge {
            from: locations[edge.from],
            to: locations[edge.to],
            ..*edge
        }));
        let moved = |&(location, amount): &(LocationId, u64)| (locations[location], amount);
        self.longest.extend(other.longest.iter().map(moved));
        self.resolution.extend(other.resolution.iter().map(moved));
        self.nested.extend(other.nested.iter().map(|nested| Nested {
            location: locations[nested.location],
            ..*nested
        }));
        self.untimed.extend(other.untimed.iter().map(moved));
        self.durations.extend(
            other
                .durations
                .iter()
                .map(|&(location, length, runs)| (locations[location], length, runs)),
        );
    }
}

pub type SourceLine = (FileId, u32);

/// All that a flow says of one line, or of a function's calls. Times are in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LineFlow {
    /// That of a line.
    pub function: Option<FunctionId>,
    pub count: u64,
    pub is_doubtful: bool,
    /// Inclusive time, with the timed functions that were called.
    pub time: u64,
    /// Whether some of `time` is the self time of other lines.
    pub has_nested_time: bool,
    pub untimed: u64,
    pub successors: BTreeMap<SourceLine, u64>,
    /// A `time` no greater than this is noise.
    pub bound: u64,
    /// Of one piece of a run.
    pub longest_piece: u64,
    /// Runs by their length.
    pub durations: BTreeMap<u64, u64>,
}

impl LineFlow {
    fn add(&mut self, other: &Self) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.count, other.count);
        add(&mut self.time, other.time);
        add(&mut self.untimed, other.untimed);
        add(&mut self.bound, other.bound);
        other
            .durations
            .iter()
            .for_each(|(&length, &runs)| add(self.durations.entry(length).or_default(), runs));
        self.longest_piece = self.longest_piece.max(other.longest_piece);
        self.is_doubtful |= other.is_doubtful;
    }

    /// Over the runs that were timed, if any was.
    fn per_run(&self, total: u64) -> Option<u64> {
        total
            .checked_div(self.count.saturating_sub(self.untimed))
            .or((total != 0).then_some(total))
    }

    pub fn average(&self) -> Option<u64> {
        self.per_run(self.time)
    }

    /// A run in several pieces can be longer than the longest piece that was seen.
    pub fn longest(&self) -> u64 {
        self.longest_piece.max(self.average().unwrap_or(0))
    }

    /// The time that `percent` of the runs did not exceed. `None` unless every timed run is in the histogram.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let timed = u128::from(self.count.saturating_sub(self.untimed));
        let rank = (timed * u128::from(percent)).div_ceil(100);
        let mut seen = 0;
        let (&length, _) = self.durations.iter().find(|&(_, &runs)| {
            seen += u128::from(runs);
            seen >= rank
        })?;
        // The middle of the last bucket may lie beyond all that is in it.
        (self
            .durations
            .values()
            .map(|&runs| u128::from(runs))
            .sum::<u128>()
            == timed)
            .then(|| length.min(self.longest()))
    }

    /// Whether the histogram lacks some of the time, as when a run is several calls. It then tells only the longest
    /// piece of each run, so its figures are lower bounds.
    pub fn is_in_pieces(&self) -> bool {
        let told: u128 = self
            .durations
            .iter()
            .map(|(&length, &runs)| u128::from(length) * u128::from(runs))
            .sum();
        // A bucket's middle may be a sixteenth off.
        !self.durations.is_empty()
            && told < u128::from((self.time - self.time / 16).saturating_sub(self.bound))
    }

    /// The least average that could be told from the probes' own cost.
    pub fn resolution(&self) -> u64 {
        self.per_run(self.bound).unwrap_or(0)
    }

    pub fn is_below_resolution(&self) -> bool {
        self.time <= self.bound
    }
}

impl Profile {
    /// A ranking by the runs of lines becomes one by their time.
    pub fn rank_lines_by_time(&mut self) {
        if self.flow.is_some()
            && self.ranked.or(self.margin.first().copied()) == self.metric_named(METRICS[COUNT])
        {
            self.ranked = self.metric_named(METRICS[TIME]).or(self.ranked);
        }
    }

    /// Whether any line's count is in doubt.
    pub fn has_doubtful_counts(&self) -> bool {
        self.flow
            .as_ref()
            .is_some_and(|flow| !flow.doubtful.is_empty())
    }

    /// Empty if the profile has no flow.
    pub fn flow_by_line(&self) -> BTreeMap<SourceLine, LineFlow> {
        let mut lines = BTreeMap::<SourceLine, LineFlow>::new();
        let Some(flow) = &self.flow else {
            return lines;
        };
        let line_of = |location: LocationId| self.locations[location].frames.first()?.source_line();
        let mut update = |location, change: &dyn Fn(&mut LineFlow)| {
            line_of(location)
                .into_iter()
                .for_each(|line| change(lines.entry(line).or_default()));
        };
        let metrics = METRICS.map(|name| self.metric_named(name));
        for run in &self.runs {
            let columns = metrics.map(|metric| run.column_of(metric?));
            for Sample { key, values, .. } in run.samples.iter() {
                let [count, time] = columns.map(|column| column.map_or(0, |column| values[column]));
                if let (Place::Stack(stack), 1..) = (key.place, count) {
                    let location = self.stacks[stack].location;
                    update(location, &|line| {
                        line.function = self.locations[location].frames[0].function;
                        (line.count, line.time) = (line.count + count, line.time + time)
                    });
                }
            }
        }
        for &location in &flow.doubtful {
            update(location, &|line| line.is_doubtful = true);
        }
        for &(location, time) in &flow.longest {
            update(location, &|line| {
                line.longest_piece = line.longest_piece.max(time)
            });
        }
        for &(location, time) in &flow.resolution {
            update(location, &|line| {
                line.bound = line.bound.saturating_add(time)
            });
        }
        for nested in &flow.nested {
            update(nested.location, &|line| {
                line.time = line.time.saturating_add(nested.time);
                line.has_nested_time |= nested.time != 0;
                line.bound = line.bound.saturating_add(nested.resolution);
            });
        }
        for &(location, runs) in &flow.untimed {
            update(location, &|line| {
                line.untimed = line.untimed.saturating_add(runs)
            });
        }
        for &(location, length, runs) in &flow.durations {
            update(location, &|line| {
                let known = line.durations.entry(length).or_default();
                *known = known.saturating_add(runs);
            });
        }
        for (edge, to) in flow
            .edges
            .iter()
            .filter_map(|edge| Some((edge, line_of(edge.to)?)))
        {
            update(edge.from, &|line| {
                let count = line.successors.entry(to).or_default();
                *count = count.saturating_add(edge.count);
            });
        }
        lines
    }
}
