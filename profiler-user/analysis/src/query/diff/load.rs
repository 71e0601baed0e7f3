//! Taking other programs' load out of a comparison of wall time.
//!
//! Load makes a run wait for a CPU. So does a program with more threads than CPUs, but by the same proportion of its
//! running time in every run. The least proportion that any run had is therefore taken for the program's own.

use super::{
    measure::{Measure, Sum},
    noise::SignificanceTest,
};
use crate::query::View;
use lineheat_model::profile::{
    LabelsId, Profile,
    wall::{Activity, State},
};

/// Waits for a CPU are compared in these parts of the running time.
const PARTS: f64 = 1e6;

/// By run: how much of its waiting for a CPU counts.
pub struct RunqueueNormalisation(Vec<f64>);

/// By run: the time that it ran, and the time that it waited for a CPU.
fn times(measure: Measure, view: &View) -> Vec<[u64; 2]> {
    let mut runs = vec![[0; 2]; measure.profile.runs.len()];
    for (part, amounts) in &view.parts {
        match Activity::of(measure.profile, part.labels).map(|activity| activity.state) {
            Some(State::Runqueue) => runs[part.run as usize][1] += amounts[measure.index],
            Some(state) if state.is_running() => {
                runs[part.run as usize][0] += amounts[measure.index]
            }
            _ => {}
        }
    }
    runs
}

/// The mean time that a run waited for a CPU.
pub fn queued(measure: Measure, view: &View) -> u64 {
    times(measure, view)
        .iter()
        .map(|[_, queued]| queued)
        .sum::<u64>()
        / measure.runs
}

impl RunqueueNormalisation {
    /// Nothing is levelled without several runs a side, or if one side keeps waiting more than the other.
    pub fn of(measures: [Measure; 2], views: [&View; 2], judge: &SignificanceTest) -> [Self; 2] {
        let proportions = [0, 1].map(|side| {
            let runs = times(measures[side], views[side]).into_iter();
            Vec::from_iter(runs.map(|[ran, queued]| (ran != 0).then(|| queued as f64 / ran as f64)))
        });
        let sums = proportions.each_ref().map(|runs| {
            let mut sum = Sum::default();
            (0..).zip(runs).for_each(|(run, one)| {
                one.iter()
                    .for_each(|one| sum.add(run, (one.min(PARTS) * PARTS) as u64, 0.0))
            });
            sum
        });
        let is_chance = measures.iter().all(|side| side.runs > 1)
            && !judge.change(sums.each_ref()).is_significant();
        let least = proportions
            .iter()
            .flatten()
            .flatten()
            .copied()
            .reduce(f64::min)
            .filter(|_| is_chance);
        let factor = |own: Option<f64>| {
            own.zip(least)
                .filter(|(own, _)| *own > 0.0)
                .map_or(1.0, |(own, least)| least / own)
        };
        proportions.map(|runs| Self(runs.into_iter().map(factor).collect()))
    }

    /// What counts of `amount`.
    pub fn apply(&self, profile: &Profile, run: u32, labels: Option<LabelsId>, amount: u64) -> u64 {
        let factor = self.0[run as usize];
        let is_queued = || {
            Activity::of(profile, labels).is_some_and(|activity| activity.state == State::Runqueue)
        };
        if factor < 1.0 && is_queued() {
            (amount as f64 * factor) as u64
        } else {
            amount
        }
    }
}
