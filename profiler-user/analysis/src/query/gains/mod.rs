//! Predicting how much sooner a command would end if some of its code took less time.
//!
//! A run is *replayed*: its threads do their recorded work again in a simulation, on the recorded number of CPUs, with
//! some of that work made shorter. The gain is the difference from a replay in which nothing is shorter.
//!
//! | Module | Step |
//! |---|---|
//! | `model` | Reads the run's history, and notes each span's code (`activities`), `pools` and `locks` |
//! | `plan` | Cuts the threads' lives into steps at the points where they depend on each other. `joins` adds the dependencies that never blocked |
//! | `durations` | Works out how long each step takes after the change. `workers` does so for a task's wait for a worker |
//! | `simulation` | Runs the steps |
//!
//! An *activity* is the code that a span of time is attributed to, and is the unit that a change makes faster.
//!
//! A recording leaves some things open, such as whether two threads could have shared their work. So each change is
//! replayed under three sets of [`Assumptions`], and the range of the prediction covers them all.

mod activities;
mod assumptions;
mod durations;
mod joins;
mod locks;
mod model;
mod plan;
mod pools;
pub mod ranking;
mod simulation;
#[cfg(test)]
mod tests;
pub mod what_if;
mod workers;

use super::{Focus, QueryEngine, Site, Subject, Tally};
use activities::{Activity, Attribution};
use assumptions::Assumptions;
use durations::{Change, Durations};
use lineheat_model::{
    event::TaskCoverage,
    profile::{Profile, Role, Run},
};
use model::Model;
use plan::Plan;
use rustc_hash::FxHashSet;

/// A replay of the unchanged run must end within this fraction of the recorded time, or within [`MISMATCH_ALLOWANCE`].
const MAX_MISMATCH: f64 = 0.10;
const MISMATCH_ALLOWANCE: f64 = 5e6;
/// A range is widened by this fraction of the elapsed time, and by [`RELATIVE_MARGIN`] of the gain. They stand for what no
/// replay sees, such as caches and the speed of a core whose sibling is busy.
const FIXED_MARGIN: f64 = 0.015;
const RELATIVE_MARGIN: f64 = 0.04;

/// How much sooner a command would end. Each figure is a fraction of its elapsed time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gain {
    /// The best estimate.
    pub estimate: f64,
    /// The lower end of the range that should hold the true gain.
    pub low: f64,
    /// The upper end of that range.
    pub high: f64,
    /// The distance between the gains under the different assumptions. It leaves out the noise of sampling.
    pub doubt: f64,
}

/// Code that would be on the critical path after a change.
#[derive(Clone, Copy)]
pub struct Limit<'a> {
    /// The line, the function, or the step of a build.
    pub subject: Subject<'a>,
    /// A frame that names the subject's function.
    pub site: Option<Site>,
    /// The time on that path, as a fraction of the elapsed time before the change.
    pub fraction: f64,
}

/// The effect of one change.
struct Prediction<'a> {
    /// How much sooner the command would end.
    pub gain: Gain,
    /// The code that would limit the run then, costliest first.
    pub limits: Vec<Limit<'a>>,
}

/// Why a profile cannot be replayed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// No run has its events.
    NoEventLog,
    /// The target was not a command that ran to its end.
    NoEnd,
    /// The run was recorded without BPF, and so has no wakers.
    NoWakers,
    /// The log was coarsened or truncated, the kernel lost events, or the final exit is not among them.
    MissingEvents,
    /// The program schedules its own tasks, and their wakeups were not all recorded.
    UnknownTasks,
    /// The recorded waits form circles, so that no replay of the unchanged run ends.
    Deadlock,
    /// The replay of the unchanged run took this many times as long as the run did.
    Mismatch(f64),
}

/// Predicts gains for one profile.
struct Predictor<'a> {
    replays: Vec<Replay<'a>>,
}

/// The choices for a [`Predictor`].
#[derive(Clone, Copy)]
struct Options {
    /// At most this many of the profile's runs are replayed.
    pub max_runs: usize,
    /// Whether the waits for a CPU that the target did not cause are left out, as if the machine had been idle.
    pub leaves_out_load: bool,
}

/// A replay holds the model of one run and the variants in which that run can be simulated.
struct Replay<'a> {
    model: Model<'a>,
    /// The variants whose unchanged replay ends at all. The first one gives the estimate.
    variants: Vec<Variant>,
    /// By how much the first variant misses the recorded time, as a fraction of it.
    mismatch: f64,
}

/// A run under one set of assumptions.
struct Variant {
    plan: Plan,
    /// The nanoseconds that the replay takes if nothing is changed.
    baseline: f64,
    leaves_out_load: bool,
}

impl<'a> Predictor<'a> {
    /// Costs are attributed under `focus`, as on the screen.
    pub fn new(
        engine: &QueryEngine<'a>,
        focus: &Focus,
        options: Options,
    ) -> Result<Self, Obstacle> {
        let profile = engine.profile;
        let runs = Vec::from_iter(
            profile
                .runs
                .iter()
                .filter(|run| run.event_log.is_some())
                .take(options.max_runs),
        );
        let mut obstacle = Obstacle::NoEventLog;
        let mut attribution = None;
        let mut replays = Vec::new();
        for run in runs {
            let replay = check_replayable(profile, run).and_then(|()| {
                let attribution =
                    attribution.get_or_insert_with(|| Attribution::new(engine, focus));
                let model = Model::of(attribution, run).ok_or(Obstacle::MissingEvents)?;
                if run.task_coverage == TaskCoverage::NoTasks && model.has_much_go() {
                    return Err(Obstacle::UnknownTasks);
                }
                Replay::new(model, options)
            });
            match replay {
                Ok(replay) => replays.push(replay),
                Err(found) => obstacle = found,
            }
        }
        if replays.is_empty() {
            Err(obstacle)
        } else {
            Ok(Self { replays })
        }
    }

    /// Predicts the effect of multiplying the time of each activity by its `factor`. The gain is the mean of the runs.
    fn predict(&self, factor: impl Fn(&Activity<'a>) -> f64) -> Prediction<'a> {
        let runs = self.replays.len() as f64;
        let mut gain = Gain::default();
        let mut limits = Vec::new();
        for (index, replay) in self.replays.iter().enumerate() {
            let prediction =
                replay.predict(&Vec::from_iter(replay.model.activities.iter().map(&factor)));
            gain.estimate += prediction.gain.estimate / runs;
            gain.low += prediction.gain.low / runs;
            gain.high += prediction.gain.high / runs;
            gain.doubt += prediction.gain.doubt / runs;
            if index == 0 {
                limits = prediction.limits;
            }
        }
        Prediction { gain, limits }
    }

    fn predict_removal(&self, subjects: &[Subject<'a>]) -> Prediction<'a> {
        let subjects = FxHashSet::from_iter(subjects);
        self.predict(|activity| {
            if subjects.contains(&activity.subject) {
                0.0
            } else {
                1.0
            }
        })
    }
}

fn check_replayable(profile: &Profile, run: &Run) -> Result<(), Obstacle> {
    let has_path = profile
        .metric_with_role(Role::CriticalPath)
        .is_some_and(|metric| run.column_of(metric).is_some());
    let has_every_wait = run
        .event_log
        .as_ref()
        .is_some_and(|log| log.has_every_wait());
    if run.ending.is_none() {
        Err(Obstacle::NoEnd)
    } else if !has_path {
        Err(Obstacle::NoWakers)
    } else if run.task_coverage > TaskCoverage::Probed {
        Err(Obstacle::UnknownTasks)
    } else if !has_every_wait || run.is_incomplete {
        Err(Obstacle::MissingEvents)
    } else {
        Ok(())
    }
}

impl<'a> Replay<'a> {
    fn new(model: Model<'a>, options: Options) -> Result<Self, Obstacle> {
        let factors = vec![1.0; model.activities.len()];
        let baseline = |plan: &Plan, leaves_out_load| {
            let durations = Durations::of(
                &model,
                plan,
                Change {
                    factors: &factors,
                    leaves_out_load,
                },
            );
            Some(simulation::run(&model, plan, &durations)?.length)
        };
        let plans = Assumptions::ALL.map(|assumptions| Plan::of(&model, assumptions));
        let mut variants = Vec::from_iter(plans.into_iter().filter_map(|plan| {
            Some(Variant {
                baseline: baseline(&plan, false)?,
                leaves_out_load: false,
                plan,
            })
        }));
        let recorded = model.elapsed.max(1.0);
        let fits = |variant: &Variant| {
            (variant.baseline - recorded).abs() <= MISMATCH_ALLOWANCE.max(MAX_MISMATCH * recorded)
        };
        let Some(fitting) = variants.iter().position(fits) else {
            return Err(variants.first().map_or(Obstacle::Deadlock, |variant| {
                Obstacle::Mismatch(variant.baseline / recorded)
            }));
        };
        variants.swap(0, fitting);
        let mismatch = (variants[0].baseline / recorded - 1.0).abs();
        for variant in &mut variants {
            variant.leaves_out_load =
                options.leaves_out_load || !variant.plan.assumptions.keeps_queueing;
            if variant.leaves_out_load {
                variant.baseline = baseline(&variant.plan, true).unwrap_or(variant.baseline);
            }
        }
        Ok(Self {
            model,
            variants,
            mismatch,
        })
    }

    /// `factors` has one factor for each of the model's activities.
    fn predict(&self, factors: &[f64]) -> Prediction<'a> {
        let model = &self.model;
        let mut gains = Vec::new();
        let mut has_failure = false;
        let mut limits = Vec::new();
        for variant in &self.variants {
            let change = Change {
                factors,
                leaves_out_load: variant.leaves_out_load,
            };
            let durations = Durations::of(model, &variant.plan, change);
            let Some(outcome) = simulation::run(model, &variant.plan, &durations) else {
                has_failure = true;
                continue;
            };
            let baseline = variant.baseline.max(1.0);
            if gains.is_empty() {
                limits = self.limits(
                    &durations.by_activity(model, &variant.plan, &outcome.path),
                    outcome.length / baseline,
                );
            }
            gains.push((1.0 - outcome.length / baseline).max(0.0));
        }
        let estimate = gains.first().copied().unwrap_or(0.0);
        // A replay that cannot end says nothing, so the range becomes as wide as can be.
        if has_failure {
            gains.extend([0.0, 1.0]);
        }
        let lowest = gains.iter().copied().fold(estimate, f64::min);
        let highest = gains.iter().copied().fold(estimate, f64::max);
        let margin = FIXED_MARGIN
            + self.mismatch / 2.0
            + model.poll_rounding()
            + estimate * (RELATIVE_MARGIN + model.relative_noise(factors));
        let gain = Gain {
            estimate,
            low: (lowest - margin).max(0.0),
            high: (highest + margin).min(1.0),
            doubt: highest - lowest,
        };
        Prediction { gain, limits }
    }

    /// Sums the activities' `shares` of a critical path by their subjects. `length` is the path's, as a fraction of the run.
    fn limits(&self, shares: &[f64], length: f64) -> Vec<Limit<'a>> {
        const PARTS: f64 = 1e9;
        let activities = &self.model.activities;
        let on_path = activities
            .iter()
            .zip(shares)
            .filter(|(_, share)| **share > 0.0);
        let sums = Tally::from_iter(
            on_path.map(|(activity, share)| (activity.subject, (share * PARTS) as u64)),
        );
        let sites = self.model.site_of_subjects();
        let to_limit = |(subject, parts)| Limit {
            subject,
            site: sites.get(&subject).copied(),
            fraction: parts as f64 / PARTS * length,
        };
        sums.ranked().into_iter().map(to_limit).collect()
    }
}
