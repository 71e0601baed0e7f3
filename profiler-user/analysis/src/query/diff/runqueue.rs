//! Run-queue normalisation, which takes other programs' load out of a comparison of wall time.
//!
//! Other load makes a run wait for a CPU, by an amount that differs from run to run. It is taken out in two steps:
//!
//! 1. Each run loses the waiting that the kernel's counters [put down to other programs](crate::query::load).
//! 2. A program with more threads than CPUs waits too, but by the same ratio to its running time in every run. So if
//!    there are several runs, the lowest ratio of any is taken to be the program's own, and the others are scaled down
//!    to it.

use super::{
    SIDES,
    measure::{Measure, Sum},
    significance::{self, SignificanceTest},
};
use crate::query::load;
use lineheat_model::profile::{
    LabelsId, Profile,
    wall::{StateLabels, ThreadState},
};

/// The significance test takes whole numbers, so it is given ratios in millionths.
const RATIO_SCALE: f64 = 1e6;
/// A higher ratio is capped, so that sums of scaled ratios cannot overflow.
const MAX_RATIO: f64 = 1e6;

/// The scaling of one side's run-queue time.
pub struct RunqueueNormalisation {
    /// For each run, the fraction of its run-queue time that counts.
    factors: Vec<f64>,
}

/// The time that the threads of one run spent on a CPU, and waiting for one.
#[derive(Clone, Copy, Default)]
struct RunTimes {
    running: u64,
    runqueue: u64,
}

impl RunTimes {
    /// The run-queue time for each unit of running time, or `None` if the threads never ran.
    fn ratio(self) -> Option<f64> {
        (self.running != 0).then(|| self.runqueue as f64 / self.running as f64)
    }
}

fn times_by_run(measure: Measure) -> Vec<RunTimes> {
    let mut runs = vec![RunTimes::default(); measure.profile.runs.len()];
    for (part, amounts) in &measure.view.parts {
        let Some(labels) = StateLabels::of(measure.profile, part.labels) else {
            continue;
        };
        let times = &mut runs[part.run as usize];
        if labels.state == ThreadState::Runqueue {
            times.runqueue += amounts[measure.index];
        } else if labels.state.is_running() {
            times.running += amounts[measure.index];
        }
    }
    runs
}

/// The mean run-queue time of a run.
pub fn mean_time(measure: Measure) -> u64 {
    let total: u64 = times_by_run(measure).iter().map(|run| run.runqueue).sum();
    total / measure.runs
}

/// Whether the sides' ratios differ by no more than runs of one side do. If one side always waits more, the waiting is
/// part of the change. With one run on a side, the two cases cannot be told apart.
fn differ_by_chance(measures: [Measure; 2], times: &[Vec<RunTimes>; 2]) -> bool {
    if measures.iter().any(|side| side.runs <= 1) {
        return false;
    }
    let sums = times.each_ref().map(|runs| {
        let mut sum = Sum::default();
        for (run, times) in (0..).zip(runs) {
            if let Some(ratio) = times.ratio() {
                sum.add(run, (ratio.min(MAX_RATIO) * RATIO_SCALE) as u64, 0.0);
            }
        }
        sum
    });
    let test = SignificanceTest::new(measures, significance::FOR_TOTAL);
    !test.change(sums.each_ref()).is_significant()
}

impl RunqueueNormalisation {
    /// Works out the scaling of both sides.
    pub fn of(measures: [Measure; 2]) -> [Self; 2] {
        let own_fractions = measures.map(|Measure { profile, .. }| {
            Vec::from_iter(
                profile
                    .runs
                    .iter()
                    .map(|run| 1.0 - load::fraction_from_others(profile, run)),
            )
        });
        let mut times = measures.map(times_by_run);
        for (run, fraction) in times
            .iter_mut()
            .flatten()
            .zip(own_fractions.iter().flatten())
        {
            run.runqueue = (run.runqueue as f64 * fraction) as u64;
        }
        let own_ratio = if differ_by_chance(measures, &times) {
            times
                .iter()
                .flatten()
                .filter_map(|run| run.ratio())
                .reduce(f64::min)
        } else {
            None
        };
        let factor = |run: RunTimes| match (own_ratio, run.ratio()) {
            (Some(own_ratio), Some(ratio)) if ratio > 0.0 => own_ratio / ratio,
            _ => 1.0,
        };
        SIDES.map(|side| {
            let runs = times[side].iter().zip(&own_fractions[side]);
            Self {
                factors: runs
                    .map(|(&run, own_fraction)| own_fraction * factor(run))
                    .collect(),
            }
        })
    }

    /// Returns the part of `amount` that counts, which is all of it unless `labels` mark it as run-queue time.
    pub fn apply(&self, profile: &Profile, run: u32, labels: Option<LabelsId>, amount: u64) -> u64 {
        let factor = self.factors[run as usize];
        let is_runqueue_time = || {
            StateLabels::of(profile, labels)
                .is_some_and(|labels| labels.state == ThreadState::Runqueue)
        };
        if factor < 1.0 && is_runqueue_time() {
            (amount as f64 * factor) as u64
        } else {
            amount
        }
    }
}
