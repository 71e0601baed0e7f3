//! How the cost of each line changed between two profiles.
//!
//! A comparison has two *sides*, and every array of two in this module holds the earlier side and then the later one.
//! The steps are:
//!
//! 1. `measure` finds the metric on both sides, and puts it on one scale: the mean of a run.
//! 2. `runqueue` discounts the run-queue time that other programs' load caused.
//! 3. `side` sums each profile's costs by line.
//! 4. `paths`, `align` and `functions` match the files, lines and functions of the two builds.
//! 5. `significance` works out how large a change must be to stand out from the noise.
//! 6. `edits` finds the edited lines, and sums their inclusive costs.

mod align;
mod calls;
mod edits;
mod endings;
mod files;
mod functions;
mod measure;
mod paths;
mod runqueue;
mod side;
mod significance;
#[cfg(test)]
mod tests;

pub use align::{Alignment, align};
pub use calls::{CallChange, CallLine, calls};
pub use edits::{Edit, EditedFunction, EditedLine};
pub use files::{FileChange, LineChange};
pub use functions::FunctionLabel;

use super::{View, percent};
use bstr::BStr;
use functions::MatchedFunctions;
use lineheat_model::profile::{Accuracy, Combine, Profile, Role, Unit, flow};
use measure::{Measure, Sum};
use runqueue::RunqueueNormalisation;
use side::{SideCosts, UnresolvedCosts};
use significance::SignificanceTest;
use std::{cmp::Reverse, collections::BTreeMap};

/// The index of the earlier side in an array of two.
pub const BEFORE: usize = 0;
/// The index of the later side in an array of two.
pub const AFTER: usize = 1;
const SIDES: [usize; 2] = [BEFORE, AFTER];
/// The word for each side in messages.
const SIDE_NAMES: [&str; 2] = ["earlier", "later"];

/// One side of a comparison.
#[derive(Clone, Copy)]
pub struct DiffInput<'a> {
    /// The profile.
    pub profile: &'a Profile,
    /// The samples of the profile that are compared.
    pub view: &'a View,
}

/// A cost on both sides. Each figure is the mean of that side's runs.
#[derive(Clone, Copy)]
pub struct Change {
    /// The cost in the earlier profile.
    pub before: u64,
    /// The cost in the later profile.
    pub after: u64,
    /// The largest difference that chance would explain.
    pub noise: f64,
}

impl Change {
    /// The absolute difference.
    pub fn size(self) -> u64 {
        self.before.abs_diff(self.after)
    }

    /// Whether either side has any cost.
    pub fn has_cost(self) -> bool {
        self.before != 0 || self.after != 0
    }

    /// Whether the difference is larger than the noise.
    pub fn is_significant(self) -> bool {
        self.size() as f64 > self.noise
    }

    /// The absolute difference, or 0 if that is within the noise.
    pub fn significant_size(self) -> u64 {
        if self.is_significant() {
            self.size()
        } else {
            0
        }
    }

    /// Whether the cost grew by more than `percent`, and by more than the noise.
    pub fn exceeds(self, percent: f64) -> bool {
        self.percent() > percent && self.is_significant()
    }

    /// Whether the cost may well have grown by more than `percent`. Half the noise covers about nine cases in ten.
    pub fn may_exceed(self, percent: f64) -> bool {
        self.after as f64 + self.noise / 2.0 > self.before as f64 * (1.0 + percent / 100.0)
    }

    /// The signed difference in percent of the earlier cost. It is infinite for a new cost.
    pub fn percent(self) -> f64 {
        if self.size() == 0 {
            0.0
        } else {
            100.0 * (self.after as f64 - self.before as f64) / self.before as f64
        }
    }
}

/// The change in the cost of a function that has no source lines.
pub struct UnresolvedChange<'a> {
    /// The file name of the function's module.
    pub module: &'a BStr,
    /// The function, which is `[unknown]` for code without a symbol.
    pub function: FunctionLabel,
    /// The function's self cost.
    pub change: Change,
}

/// The result of a comparison.
pub struct Diff<'a> {
    /// The name of the metric that `total` is of.
    pub metric: &'a str,
    /// The unit of every figure.
    pub unit: &'a str,
    /// The number of runs that each side is the mean of.
    pub runs: [u64; 2],
    /// How the noise was estimated. It is `None` for figures that have no noise.
    pub noise_from: Option<NoiseSource>,
    /// The mean run-queue time of a run that was put down to other load, and is left out of every figure.
    pub discounted: [u64; 2],
    /// How the commands ended, if that suggests that they did not do the same work.
    pub ending_mismatch: Option<String>,
    /// Other reasons to doubt the figures.
    pub warnings: Vec<String>,
    /// The change in the whole cost.
    pub total: Change,
    /// The edits of the source files, with the one that changed the most cost first.
    pub edits: Vec<Edit>,
    /// The source files, with the file of the largest change first.
    pub files: Vec<FileChange<'a>>,
    /// The costs that have no source line, largest change first.
    pub unresolved: Vec<UnresolvedChange<'a>>,
}

/// A line or a function in a ranking of changes.
#[derive(Clone, Copy)]
pub enum RankedChange<'a> {
    /// A source line, with its file.
    Line(&'a FileChange<'a>, &'a LineChange<'a>),
    /// A function that has no source lines.
    Unresolved(&'a UnresolvedChange<'a>),
}

impl RankedChange<'_> {
    /// The cost on both sides.
    pub fn change(self) -> Change {
        match self {
            Self::Line(_, line) => line.change,
            Self::Unresolved(function) => function.change,
        }
    }
}

impl Diff<'_> {
    /// The lines that have cost on either side, largest change first.
    pub fn ranked_lines(&self) -> Vec<(&FileChange<'_>, &LineChange<'_>)> {
        let mut lines = Vec::new();
        for file in &self.files {
            for line in file.lines.iter().filter(|line| line.change.has_cost()) {
                lines.push((file, line));
            }
        }
        lines.sort_by_key(|(_, line)| Reverse(line.change.size()));
        lines
    }

    /// The `count` largest changes, of lines and of functions without lines alike.
    pub fn largest(&self, count: usize) -> Vec<RankedChange<'_>> {
        let mut changes = Vec::new();
        for (file, line) in self.ranked_lines().into_iter().take(count) {
            changes.push(RankedChange::Line(file, line));
        }
        changes.extend(
            self.unresolved
                .iter()
                .take(count)
                .map(RankedChange::Unresolved),
        );
        changes.retain(|ranked| ranked.change().size() != 0);
        changes.sort_by_key(|ranked| Reverse(ranked.change().size()));
        changes.truncate(count);
        changes
    }

    /// Whether the discounted run-queue time is worth a mention, which it is from 1% of the earlier total.
    pub fn has_notable_discount(&self) -> bool {
        let larger = self.discounted[BEFORE].max(self.discounted[AFTER]);
        percent(larger, self.total.before) >= 1.0
    }
}

/// How the noise of a comparison was estimated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoiseSource {
    /// From sampling error alone. With one run on each side, nothing is known of how runs differ.
    Sampling,
    /// From the variance between runs, of which there are too few for a good estimate.
    FewRuns,
    /// From the variance between enough runs.
    Runs,
}

/// The quantity that [`Diff::total`] compares.
#[derive(Clone, Copy, PartialEq)]
pub enum Total {
    /// The total of the compared metric.
    Metric,
    /// The elapsed time if the metric is the time of active threads, which would miss a command that only sleeps.
    /// For any other metric it is the same as `Metric`.
    PreferElapsed,
}

/// Compares the metric that the earlier view is ranked by. The error is a message with the cause and its fix.
pub fn diff(inputs: [DiffInput<'_>; 2], total: Total) -> Result<Diff<'_>, String> {
    let measures = Measure::pair(inputs)?;
    let total_test = SignificanceTest::new(measures, significance::FOR_TOTAL);
    let line_test = SignificanceTest::new(measures, significance::FOR_LINES);
    let normalisations = RunqueueNormalisation::of(measures);
    let functions = MatchedFunctions::of(inputs.map(|input| input.profile));
    let with_kernel = measures.iter().all(|measure| measure.sees_kernel());
    let mut costs = SIDES.map(|side| {
        SideCosts::of(
            measures[side],
            &normalisations[side],
            functions.ids(side),
            with_kernel,
        )
    });

    let mut metric = measures[AFTER].metric().name.as_str();
    if total == Total::PreferElapsed && measures[AFTER].metric().role() == Role::ActiveTime {
        for side in SIDES {
            costs[side].use_elapsed_as_total(measures[side]);
        }
        metric = "elapsed_ns";
    }
    let discounted = SIDES.map(|side| costs[side].discounted / measures[side].runs);
    let [before, after] = costs;
    let total = total_test.total([&before.total, &after.total]);
    let files = files::compare_all([before.files, after.files], &line_test);
    Ok(Diff {
        metric,
        unit: measures[AFTER].unit(),
        runs: measures.map(|measure| measure.runs),
        noise_from: noise_source(measures),
        discounted,
        ending_mismatch: endings::mismatch(measures),
        warnings: warnings(measures, total, with_kernel, discounted),
        total,
        edits: edits::find(&files, measures, &normalisations, &line_test),
        files,
        unresolved: compare_unresolved(
            [before.unresolved, after.unresolved],
            &functions,
            &line_test,
        ),
    })
}

fn compare_unresolved<'a>(
    costs: [UnresolvedCosts<'a>; 2],
    functions: &MatchedFunctions,
    test: &SignificanceTest,
) -> Vec<UnresolvedChange<'a>> {
    let mut sums_by_function = BTreeMap::<_, [Sum; 2]>::new();
    for (side, sums) in costs.into_iter().enumerate() {
        for (key, sum) in sums {
            sums_by_function.entry(key).or_default()[side] = sum;
        }
    }
    let mut changes = Vec::new();
    for (key, sums) in sums_by_function {
        changes.push(UnresolvedChange {
            module: key.module,
            function: match key.function {
                Some(function) => functions.label(function),
                None => FunctionLabel::plain("[unknown]"),
            },
            change: test.change(sums.each_ref()),
        });
    }
    // Equal changes go by name, so that their order does not depend on the order of a profile's tables.
    changes.sort_by_cached_key(|entry| {
        (
            Reverse(entry.change.size()),
            entry.module,
            entry.function.full.clone(),
        )
    });
    changes
}

fn noise_source(measures: [Measure; 2]) -> Option<NoiseSource> {
    // Even an exactly measured time differs from run to run.
    let varies = |side: &Measure| {
        side.metric().accuracy != Accuracy::Exact || side.metric().unit == Unit::Nanoseconds
    };
    match significance::degrees_of_freedom(measures) {
        0 => measures.iter().any(varies).then_some(NoiseSource::Sampling),
        _ if measures[BEFORE].metric().combine == Combine::Maximum => None,
        1..significance::ENOUGH_DEGREES_OF_FREEDOM => Some(NoiseSource::FewRuns),
        _ => Some(NoiseSource::Runs),
    }
}

fn warnings(
    measures: [Measure; 2],
    total: Change,
    with_kernel: bool,
    discounted: [u64; 2],
) -> Vec<String> {
    let mut warnings = Vec::new();
    let has_kernel_cost = measures
        .iter()
        .any(|side| side.view.kernel[side.index] != 0);
    if !with_kernel && has_kernel_cost {
        warnings
            .push("not every run could see the kernel, so only user code is compared".to_owned());
    }
    for (measure, side) in measures.iter().zip(SIDE_NAMES) {
        if measure.profile.is_incomplete(measure.index) {
            warnings.push(format!(
                "the {side} profile is incomplete, so part of the change may be what it missed"
            ));
        }
    }
    let compares_counts = measures[AFTER].metric().role() == Role::LineCount;
    if compares_counts
        && measures
            .iter()
            .any(|side| side.profile.has_doubtful_counts())
    {
        warnings.push(flow::UNMARKED_DOUBT.to_owned());
    }
    if is_mostly_runqueue_time(total, measures, discounted) {
        warnings.push(
            "most of the change is in waiting for a CPU, which other programs' load can cause"
                .to_owned(),
        );
    }
    warnings
}

/// Whether the run-queue time that was not discounted explains more than half of a significant change in the total.
fn is_mostly_runqueue_time(total: Change, measures: [Measure; 2], discounted: [u64; 2]) -> bool {
    let [before, after] =
        SIDES.map(|side| runqueue::mean_time(measures[side]).saturating_sub(discounted[side]));
    let is_same_direction = (after > before) == (total.after > total.before);
    total.is_significant()
        && is_same_direction
        && percent(before.abs_diff(after), total.size()) > 50.0
}
