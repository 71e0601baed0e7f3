//! The significance test, which decides how large a change must be to stand out from the noise.
//!
//! Noise has two sources, and the larger one counts. Sampling error is known from the samples themselves. The
//! variation between runs is estimated with Student's t-test, which needs more than one run.

use super::{
    AFTER, BEFORE, Change, SIDES,
    measure::{Measure, Sum},
};
use lineheat_model::profile::{Accuracy, Combine};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// With fewer degrees of freedom, the variance between runs is little more than a guess.
pub const ENOUGH_DEGREES_OF_FREEDOM: u64 = 4;

/// The thresholds of a test.
#[derive(Clone, Copy)]
pub struct Strictness {
    /// The number of standard deviations of sampling error that a change must exceed.
    sampling_deviations: f64,
    /// The one-sided probability that the variation between runs passes for a rise.
    false_positive_rate: f64,
    /// A cap on the critical value of t. With two or three runs, the true value would hide any change.
    max_critical_value: f64,
}

pub const FOR_TOTAL: Strictness = Strictness {
    sampling_deviations: 3.0,
    false_positive_rate: 0.0025,
    max_critical_value: 6.0,
};

/// Lines are tested more strictly than the total, because each of the many lines is a chance of a false positive.
pub const FOR_LINES: Strictness = Strictness {
    sampling_deviations: 4.0,
    false_positive_rate: 0.0005,
    max_critical_value: 8.0,
};

impl Strictness {
    /// The number of standard errors that a change must exceed, or `None` if there are no degrees of freedom.
    fn critical_value(self, degrees_of_freedom: u64) -> Option<f64> {
        let distribution = StudentsT::new(0.0, 1.0, degrees_of_freedom as f64).ok()?;
        let value = distribution.inverse_cdf(1.0 - self.false_positive_rate);
        Some(value.min(self.max_critical_value))
    }
}

/// Turns the sums of both sides into a [`Change`] with its noise.
pub struct SignificanceTest<'a> {
    measures: [Measure<'a>; 2],
    sampling_deviations: f64,
    /// The critical value of the two-sample t-test, if the runs allow that test.
    unpaired_critical_value: Option<f64>,
    /// The critical value of the paired t-test, if the two sides ran in turns often enough.
    paired_critical_value: Option<f64>,
}

/// The degrees of freedom of the pooled variance between runs.
pub fn degrees_of_freedom([before, after]: [Measure; 2]) -> u64 {
    before.runs + after.runs - 2
}

/// Whether the runs of the two sides alternated, starting with the earlier side, as they do under `compare`.
fn ran_in_turns([before, after]: [Measure; 2]) -> bool {
    let every_run_has_a_partner =
        |side: Measure| side.runs == before.runs && side.profile.runs.len() as u64 == side.runs;
    let pairs = before.profile.runs.iter().zip(&after.profile.runs);
    let starts = pairs.flat_map(|(first, second)| [first.start, second.start]);
    every_run_has_a_partner(before)
        && every_run_has_a_partner(after)
        && starts.is_sorted_by(|start, next| start.is_some() && start < next)
}

impl<'a> SignificanceTest<'a> {
    pub fn new(measures: [Measure<'a>; 2], strictness: Strictness) -> Self {
        let runs = measures[BEFORE].runs;
        // A maximum is taken from one run, so it has no variance between runs.
        let unpaired_critical_value = match measures[BEFORE].metric().combine {
            Combine::Sum => strictness.critical_value(degrees_of_freedom(measures)),
            Combine::Maximum => None,
        };
        let paired_critical_value = if ran_in_turns(measures) && runs > ENOUGH_DEGREES_OF_FREEDOM {
            strictness.critical_value(runs - 1)
        } else {
            None
        };
        Self {
            measures,
            sampling_deviations: strictness.sampling_deviations,
            unpaired_critical_value,
            paired_critical_value,
        }
    }

    /// Compares the cost of a line or a function.
    pub fn change(&self, sums: [&Sum; 2]) -> Change {
        let before = self.measures[BEFORE].mean(sums[BEFORE]);
        let after = self.measures[AFTER].mean(sums[AFTER]);
        let sampling_noise = self.sampling_deviations * (before.variance + after.variance).sqrt();
        Change {
            before: before.value,
            after: after.value,
            noise: sampling_noise.max(self.noise_between_runs(sums)),
        }
    }

    /// Compares the total cost.
    ///
    /// A total that was measured, and that samples only divide among lines, has no sampling error. Its noise comes from
    /// the runs alone, once there are enough of them.
    pub fn total(&self, sums: [&Sum; 2]) -> Change {
        let mut change = self.change(sums);
        let is_measured = self.measures[BEFORE].metric().accuracy == Accuracy::Apportioned;
        if is_measured && degrees_of_freedom(self.measures) >= ENOUGH_DEGREES_OF_FREEDOM {
            change.noise = self.noise_between_runs(sums);
        }
        change
    }

    fn noise_between_runs(&self, sums: [&Sum; 2]) -> f64 {
        let Some(critical_value) = self.unpaired_critical_value else {
            return 0.0;
        };
        if sums.iter().all(|sum| sum.value == 0) {
            return 0.0;
        }
        let unpaired = critical_value * self.unpaired_standard_error(sums);
        // Pairing cancels a drift in the machine's speed, but halves the degrees of freedom. Either test can be sharper.
        match self.paired_critical_value {
            Some(critical_value) => unpaired.min(critical_value * self.paired_standard_error(sums)),
            None => unpaired,
        }
    }

    /// The standard error of the difference of the means, from the pooled variance of both sides.
    fn unpaired_standard_error(&self, sums: [&Sum; 2]) -> f64 {
        let runs = self.measures.map(|side| side.runs as f64);
        let squares = SIDES.map(|side| {
            let period = self.measures[side].period() as f64;
            let values: Vec<f64> = sums[side]
                .by_run
                .iter()
                .map(|part| part.value as f64 * period)
                .collect();
            squared_deviations(&values, runs[side])
        });
        let variance =
            (squares[BEFORE] + squares[AFTER]) / degrees_of_freedom(self.measures) as f64;
        (variance / runs[BEFORE] + variance / runs[AFTER]).sqrt()
    }

    /// The standard error of the mean difference between each later run and the earlier run just before it.
    fn paired_standard_error(&self, sums: [&Sum; 2]) -> f64 {
        let mut differences = vec![0.0; self.measures[BEFORE].runs as usize];
        for (side, sign) in [(BEFORE, -1.0), (AFTER, 1.0)] {
            let period = self.measures[side].period() as f64;
            for part in &sums[side].by_run {
                differences[part.run as usize] += sign * part.value as f64 * period;
            }
        }
        let pairs = differences.len() as f64;
        let variance = squared_deviations(&differences, pairs) / (pairs - 1.0);
        (variance / pairs).sqrt()
    }
}

/// The sum of squared deviations from the mean of `count` values. The values that are not listed are zero.
fn squared_deviations(values: &[f64], count: f64) -> f64 {
    let mean = values.iter().sum::<f64>() / count;
    let of_listed: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    let zeros = count - values.len() as f64;
    of_listed + zeros * mean * mean
}
