//! The counts, times and control flow that `times` measures in the lines of chosen functions.

use super::{FileId, FunctionId, LocationId, Metric, Place, Profile, Role, Table, Unit};
use std::collections::BTreeMap;

/// The names of the metrics, at the indices [`COUNT`] and [`TIME`].
///
/// The time is self time: it includes the untimed functions that a line calls, but not the lines of timed functions.
/// So the times of all lines add up.
pub const METRICS: [&str; 2] = ["count", "time_ns"];
/// The index of the metric that counts the runs of a line.
pub const COUNT: usize = 0;
/// The index of the metric that sums the self time of a line.
pub const TIME: usize = 1;

/// Returns the metrics of a recording by `times`.
pub fn metrics() -> Vec<Metric> {
    vec![
        Metric::exact(METRICS[COUNT], Unit::named("runs")),
        Metric::exact(METRICS[TIME], Unit::Nanoseconds),
    ]
}

/// The legend for a `~` before a count.
pub const DOUBT: &str = "A count marked ~ is of optimised code, and the source's may differ; build with -g and no optimisation for that.";

/// The warning for an output that has no room for the `~`.
pub const UNMARKED_DOUBT: &str =
    "some counts are of optimised code, and the source's may differ; `lineheat report` marks them";

/// All that `times` measured besides the two metrics. Each location stands for the line of its innermost frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flow {
    /// The number of calls of all timed functions.
    pub calls: u64,
    /// The calls of each timed function.
    pub functions: Vec<Calls>,
    /// How often each line followed each other line.
    pub edges: Vec<Edge>,
    /// The locations whose optimised code may not have run as often as their source line.
    pub doubtful: Vec<LocationId>,
    /// The longest single run of each location, in nanoseconds.
    pub longest: Vec<(LocationId, u64)>,
    /// The probe cost that was taken off the self time around each location. A time no greater than this is noise.
    pub resolution: Vec<(LocationId, u64)>,
    /// The difference between each location's inclusive time and its self time.
    pub nested: Vec<Nested>,
    /// The number of runs whose end was not seen, as when an exception left the function. Such runs have no time.
    pub untimed: Vec<(LocationId, u64)>,
    /// A histogram for each location. An entry holds a duration in nanoseconds, and then the number of runs.
    pub durations: Vec<(LocationId, u64, u64)>,
}

/// The time that a line spent in timed functions, whose own lines have it as self time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nested {
    /// The calling line.
    pub location: LocationId,
    /// The time in nanoseconds.
    pub time: u64,
    /// The probe cost that was taken off `time`.
    pub resolution: u64,
}

/// The whole calls of one timed function.
#[derive(Clone, Debug, PartialEq)]
pub struct Calls {
    /// The function's name.
    pub function: String,
    /// Whether the figures are of single resumptions of a coroutine or a future, and not of whole calls.
    pub is_resumed: bool,
    /// The number and the durations of the calls.
    pub runs: LineFlow,
}

/// A step of control flow from one line to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    /// The line that ran first.
    pub from: LocationId,
    /// The line that ran next.
    pub to: LocationId,
    /// How often the step was taken.
    pub count: u64,
}

/// Adds without overflow, since a damaged file may hold any number.
fn accumulate(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

impl Flow {
    /// Whether `profile` has every location that the flow names.
    pub fn fits(&self, profile: &Profile) -> bool {
        let holds = |location| profile.locations.holds(location);
        let mut amounts = self
            .longest
            .iter()
            .chain(&self.resolution)
            .chain(&self.untimed);
        amounts.all(|&(location, _)| holds(location))
            && self
                .edges
                .iter()
                .all(|edge| holds(edge.from) && holds(edge.to))
            && self.durations.iter().all(|&(location, ..)| holds(location))
            && self.doubtful.iter().all(|&location| holds(location))
            && self.nested.iter().all(|nested| holds(nested.location))
    }

    /// Adds another profile's flow. `locations` maps that profile's ids to those of this one.
    pub fn add(&mut self, other: &Self, locations: &Table<LocationId, LocationId>) {
        accumulate(&mut self.calls, other.calls);
        for calls in &other.functions {
            let known = self
                .functions
                .iter_mut()
                .find(|known| known.function == calls.function);
            match known {
                Some(known) => known.runs.add(&calls.runs),
                None => self.functions.push(calls.clone()),
            }
        }
        for &location in &other.doubtful {
            self.doubtful.push(locations[location]);
        }
        for edge in &other.edges {
            self.edges.push(Edge {
                from: locations[edge.from],
                to: locations[edge.to],
                count: edge.count,
            });
        }
        for nested in &other.nested {
            self.nested.push(Nested {
                location: locations[nested.location],
                ..*nested
            });
        }
        for &(location, duration, runs) in &other.durations {
            self.durations.push((locations[location], duration, runs));
        }
        let remap = |&(location, amount): &(LocationId, u64)| (locations[location], amount);
        self.longest.extend(other.longest.iter().map(remap));
        self.resolution.extend(other.resolution.iter().map(remap));
        self.untimed.extend(other.untimed.iter().map(remap));
    }
}

/// A file, and the number of a line in it.
pub type SourceLine = (FileId, u32);

/// The measurements of one line, or of the calls of one function. Times are in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LineFlow {
    /// The function that the line is in.
    pub function: Option<FunctionId>,
    /// The number of runs.
    pub count: u64,
    /// Whether optimisation may have made `count` differ from the source's count.
    pub is_doubtful: bool,
    /// The inclusive time of all runs.
    pub time: u64,
    /// Whether some of `time` is the self time of other lines.
    pub has_nested_time: bool,
    /// The number of runs whose end was not seen.
    pub untimed: u64,
    /// How often each other line ran next.
    pub successors: BTreeMap<SourceLine, u64>,
    /// The probe cost that was taken off `time`. A `time` no greater than this is noise.
    pub bound: u64,
    /// The longest time between two probes of the line. One run can consist of several such pieces.
    pub longest_piece: u64,
    /// A histogram that maps a duration to the number of runs.
    pub durations: BTreeMap<u64, u64>,
}

impl LineFlow {
    fn add(&mut self, other: &Self) {
        accumulate(&mut self.count, other.count);
        accumulate(&mut self.time, other.time);
        accumulate(&mut self.untimed, other.untimed);
        accumulate(&mut self.bound, other.bound);
        for (&duration, &runs) in &other.durations {
            accumulate(self.durations.entry(duration).or_default(), runs);
        }
        self.longest_piece = self.longest_piece.max(other.longest_piece);
        self.is_doubtful |= other.is_doubtful;
    }

    /// Returns the number of runs that were seen to end.
    pub fn timed_runs(&self) -> u64 {
        self.count.saturating_sub(self.untimed)
    }

    /// Divides `total` among the timed runs. Returns `None` if there is neither a run nor any time.
    fn per_run(&self, total: u64) -> Option<u64> {
        match self.timed_runs() {
            0 if total == 0 => None,
            0 => Some(total),
            runs => Some(total / runs),
        }
    }

    /// Returns the mean time of a run.
    pub fn average(&self) -> Option<u64> {
        self.per_run(self.time)
    }

    /// Returns the time of the longest run. It is at least the mean, which can exceed the longest piece.
    pub fn longest(&self) -> u64 {
        self.longest_piece.max(self.average().unwrap_or(0))
    }

    /// Returns the time that `percent` of the runs did not exceed, if every timed run is in the histogram.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let timed = u128::from(self.timed_runs());
        let in_histogram: u128 = self.durations.values().map(|&runs| u128::from(runs)).sum();
        if in_histogram != timed {
            return None;
        }
        let rank = (timed * u128::from(percent)).div_ceil(100);
        let mut seen = 0;
        for (&duration, &runs) in &self.durations {
            seen += u128::from(runs);
            if seen >= rank {
                // A duration is the middle of a bucket, which may lie beyond every run in the last bucket.
                return Some(duration.min(self.longest()));
            }
        }
        None
    }

    /// Whether the histogram is missing some of the time, as when a run consists of several calls. The histogram then
    /// has only the longest piece of each run, so its figures are lower bounds.
    pub fn is_in_pieces(&self) -> bool {
        let in_histogram: u128 = self
            .durations
            .iter()
            .map(|(&duration, &runs)| u128::from(duration) * u128::from(runs))
            .sum();
        // The middle of a bucket may be a sixteenth away from a run's real duration.
        let minimum = (self.time - self.time / 16).saturating_sub(self.bound);
        !self.durations.is_empty() && in_histogram < u128::from(minimum)
    }

    /// Returns the smallest mean that could be told from the probes' own cost.
    pub fn resolution(&self) -> u64 {
        self.per_run(self.bound).unwrap_or(0)
    }

    /// Whether the time is too short to tell from the probes' own cost.
    pub fn is_below_resolution(&self) -> bool {
        self.time <= self.bound
    }
}

/// The lines of a profile's flow, while they are being summed.
struct FlowByLine<'a> {
    profile: &'a Profile,
    /// Gives the file under which a file's lines are summed.
    summed_under: &'a dyn Fn(FileId) -> FileId,
    lines: BTreeMap<SourceLine, LineFlow>,
}

impl FlowByLine<'_> {
    fn line_of(&self, location: LocationId) -> Option<SourceLine> {
        let (file, line) = self.profile.locations[location]
            .frames
            .first()?
            .source_line()?;
        Some(((self.summed_under)(file), line))
    }

    fn update(&mut self, location: LocationId, change: impl FnOnce(&mut LineFlow)) {
        if let Some(line) = self.line_of(location) {
            change(self.lines.entry(line).or_default());
        }
    }

    fn add_counts_and_times(&mut self) {
        let profile = self.profile;
        for run in &profile.runs {
            let column_of = |role| run.column_of(profile.metric_with_role(role)?);
            let count_column = column_of(Role::LineCount);
            let time_column = column_of(Role::LineTime);
            for sample in run.samples.iter() {
                let count = count_column.map_or(0, |column| sample.values[column]);
                let time = time_column.map_or(0, |column| sample.values[column]);
                if let Place::Stack(stack) = sample.key.place
                    && count != 0
                {
                    let location = profile.stacks[stack].location;
                    self.update(location, |line| {
                        line.function = profile.locations[location].frames[0].function;
                        line.count += count;
                        line.time += time;
                    });
                }
            }
        }
    }

    fn add_flow(&mut self, flow: &Flow) {
        for &location in &flow.doubtful {
            self.update(location, |line| line.is_doubtful = true);
        }
        for &(location, time) in &flow.longest {
            self.update(location, |line| {
                line.longest_piece = line.longest_piece.max(time)
            });
        }
        for &(location, time) in &flow.resolution {
            self.update(location, |line| accumulate(&mut line.bound, time));
        }
        for nested in &flow.nested {
            self.update(nested.location, |line| {
                accumulate(&mut line.time, nested.time);
                accumulate(&mut line.bound, nested.resolution);
                line.has_nested_time |= nested.time != 0;
            });
        }
        for &(location, runs) in &flow.untimed {
            self.update(location, |line| accumulate(&mut line.untimed, runs));
        }
        for &(location, duration, runs) in &flow.durations {
            self.update(location, |line| {
                accumulate(line.durations.entry(duration).or_default(), runs)
            });
        }
        for edge in &flow.edges {
            if let Some(next) = self.line_of(edge.to) {
                self.update(edge.from, |line| {
                    accumulate(line.successors.entry(next).or_default(), edge.count)
                });
            }
        }
    }
}

impl Profile {
    /// Ranks by the time of lines, if the profile was ranked by their counts.
    pub fn rank_lines_by_time(&mut self) {
        if self.flow.is_some()
            && self.metric_with_role(Role::LineCount) == Some(self.ranked_metric())
            && let Some(time) = self.metric_with_role(Role::LineTime)
        {
            self.ranked = Some(time);
        }
    }

    /// Whether any line's count is in doubt.
    pub fn has_doubtful_counts(&self) -> bool {
        self.flow
            .as_ref()
            .is_some_and(|flow| !flow.doubtful.is_empty())
    }

    /// Returns the measurements of each timed line. There are none if the profile has no flow.
    pub fn flow_by_line(&self) -> BTreeMap<SourceLine, LineFlow> {
        self.flow_by_line_under(&|file| file)
    }

    /// Like [`flow_by_line`](Self::flow_by_line), but sums each file's lines under the file that `summed_under` gives.
    pub fn flow_by_line_under(
        &self,
        summed_under: &dyn Fn(FileId) -> FileId,
    ) -> BTreeMap<SourceLine, LineFlow> {
        let mut sums = FlowByLine {
            profile: self,
            summed_under,
            lines: BTreeMap::new(),
        };
        if let Some(flow) = &self.flow {
            sums.add_counts_and_times();
            sums.add_flow(flow);
        }
        sums.lines
    }
}
