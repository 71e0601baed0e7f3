//! How large a change must be before it counts: by what sampling explains, and by how runs differ from each other.

use super::{
    Change,
    measure::{Measure, Sum},
};
use lineheat_model::profile::{Accuracy, Combine};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// With fewer degrees of freedom, the variance between runs is little more than a guess.
pub const ENOUGH_FREEDOM: u64 = 4;

#[derive(Clone, Copy)]
pub struct Strictness {
    /// Standard deviations of sampling noise.
    deviations: f64,
    /// The chance that the variation between runs passes for a rise.
    chance: f64,
    /// In standard errors. With two or three runs, `chance` would hide any change.
    max_errors: f64,
}

pub const FOR_TOTAL: Strictness = Strictness {
    deviations: 3.0,
    chance: 0.0025,
    max_errors: 6.0,
};
/// There are many lines, so chance gets many tries at those.
pub const FOR_LINES: Strictness = Strictness {
    deviations: 4.0,
    chance: 0.0005,
    max_errors: 8.0,
};

pub struct SignificanceTest<'a> {
    measures: [Measure<'a>; 2],
    deviations: f64,
    /// In standard errors, for Student's test of two groups of runs.
    unpaired: Option<f64>,
    /// The same for the test of pairs, if the two sides ran in turns.
    paired: Option<f64>,
}

/// The degrees of freedom of the variance between runs.
pub fn freedom([before, after]: [Measure; 2]) -> u64 {
    before.runs + after.runs - 2
}

fn took_turns([before, after]: [Measure; 2]) -> bool {
    let is_whole =
        |side: Measure| side.runs == before.runs && side.profile.runs.len() as u64 == side.runs;
    let starts = before
        .profile
        .runs
        .iter()
        .zip(&after.profile.runs)
        .flat_map(|(one, other)| [one.start, other.start]);
    is_whole(before)
        && is_whole(after)
        && starts.is_sorted_by(|one, next| one.is_some() && one < next)
}

impl<'a> SignificanceTest<'a> {
    pub fn new(
        measures: [Measure<'a>; 2],
        Strictness {
            deviations,
            chance,
            max_errors,
        }: Strictness,
    ) -> Self {
        let errors = |freedom: u64| {
            let distribution = StudentsT::new(0.0, 1.0, freedom as f64).ok()?;
            Some(distribution.inverse_cdf(1.0 - chance).min(max_errors))
        };
        let has_pairs = took_turns(measures) && measures[0].runs > ENOUGH_FREEDOM;
        let unpaired =
            errors(freedom(measures)).filter(|_| measures[0].metric().combine == Combine::Sum);
        Self {
            measures,
            deviations,
            unpaired,
            paired: errors(measures[0].runs - 1).filter(|_| has_pairs),
        }
    }

    pub fn change(&self, sums: [&Sum; 2]) -> Change {
        let [(before, a), (after, b)] = [0, 1].map(|side| self.measures[side].mean(sums[side]));
        Change {
            before,
            after,
            noise: (self.deviations * (a + b).sqrt()).max(self.between_runs(sums)),
        }
    }

    /// Samples only divide a total that was measured, so where runs tell its noise, they alone do.
    pub fn total(&self, sums: [&Sum; 2]) -> Change {
        let is_measured = self.measures[0].metric().accuracy == Accuracy::Apportioned;
        match is_measured && freedom(self.measures) >= ENOUGH_FREEDOM {
            true => Change {
                noise: self.between_runs(sums),
                ..self.change(sums)
            },
            false => self.change(sums),
        }
    }

    fn between_runs(&self, sums: [&Sum; 2]) -> f64 {
        let Some(unpaired) = self
            .unpaired
            .filter(|_| sums.iter().any(|sum| sum.value != 0))
        else {
            return 0.0;
        };
        let runs = self.measures.map(|side| side.runs as f64);
        let values = |side: usize| {
            let period = self.measures[side].period() as f64;
            sums[side]
                .by_run
                .iter()
                .map(move |&(run, value)| (run as usize, value as f64 * period))
        };
        let squares = [0, 1].map(|side| {
            squares(
                &Vec::from_iter(values(side).map(|(_, value)| value)),
                runs[side],
            )
        });
        let variance = (squares[0] + squares[1]) / freedom(self.measures) as f64;
        let noise = unpaired * (variance / runs[0] + variance / runs[1]).sqrt();
        // Drift drops out of a pair's difference. Without drift, pairs only halve what is known of the variance.
        self.paired.map_or(noise, |paired| {
            let mut differences = vec![0.0; runs[0] as usize];
            values(0).for_each(|(run, value)| differences[run] -= value);
            values(1).for_each(|(run, value)| differences[run] += value);
            noise.min(
                paired * (self::squares(&differences, runs[0]) / (runs[0] - 1.0) / runs[0]).sqrt(),
            )
        })
    }
}

/// The sum of squared deviations from the mean of `count` values. Those that are not given are 0.
fn squares(values: &[f64], count: f64) -> f64 {
    let mean = values.iter().sum::<f64>() / count;
    values
        .iter()
        .map(|value| (value - mean).powi(2))
        .sum::<f64>()
        + (count - values.len() as f64) * mean * mean
}
