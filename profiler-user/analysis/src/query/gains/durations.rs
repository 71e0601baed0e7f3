//! How long each span would take after a change, if its thread had a CPU whenever it wanted one.
//!
//! A thread's own work and sleeps are scaled. Its waiting for a CPU is dropped as far as the target itself caused it, since
//! the simulation brings that back. Brief waits were only sampled, so they cannot be replayed one by one. They stay as a
//! [`Delay`], which shrinks by the time that the other threads save in the meantime.

use super::{
    assumptions::Assumptions,
    model::Model,
    plan::{Plan, Position, Step},
    pools::SharedPhase,
};
use crate::{
    history::{Life, Moment, State},
    query::Tally,
};
use std::ops::{Range, Sub};

/// A delay depends on at most this many threads directly, and on as many that each of those waited for.
const MAX_PARTNERS: usize = 4;
/// A thread keeps pace with its partner if it waited for it for one part in this many of a window.
const MIN_PACED_FRACTION: u64 = 10;
const BISECTION_ROUNDS: usize = 40;

/// A change to a program.
#[derive(Clone, Copy)]
pub struct Change<'c> {
    /// The factor by which the time of each activity is multiplied.
    pub factors: &'c [f64],
    /// Whether the waits for a CPU that the target did not cause are dropped too.
    pub leaves_out_load: bool,
}

/// The brief waits of one thread in one window, or one wait for a lock.
pub struct Delay {
    pub thread: usize,
    spans: Vec<usize>,
    /// The time in which the partners' savings count.
    interval: Range<u64>,
    partners: Vec<usize>,
    is_for_lock: bool,
    /// A moment of the main partner that the thread cannot get ahead of.
    pub pace_setter: Option<Moment>,
}

/// Groups some of a thread's waiting spans into delays.
pub fn group_delays(
    model: &Model,
    assumptions: Assumptions,
    thread: usize,
    delayed: &[usize],
) -> Vec<Delay> {
    let history = &model.history;
    let spans = &history.threads[thread].spans;
    let is_brief = |index: usize| spans[index].state.long_dependency().is_none();
    let are_together = |&one: &usize, &next: &usize| {
        is_brief(one)
            && is_brief(next)
            && history.window_before(spans[one].end) == history.window_before(spans[next].end)
    };
    let mut delays = Vec::new();
    for group in delayed.chunk_by(are_together) {
        let last = group[group.len() - 1];
        let interval = if is_brief(last) {
            history.window_before(spans[last].end)
        } else {
            spans[last].start..spans[last].end
        };
        let length_where = |is_wanted: &dyn Fn(usize) -> bool| -> u64 {
            group
                .iter()
                .filter(|&&index| is_wanted(index))
                .map(|&index| spans[index].length())
                .sum()
        };
        let length = length_where(&|_| true);
        let is_for_lock =
            2 * length_where(&|index| model.facts[thread][index].is_lock_wait) > length;
        let direct = partners_in(
            group
                .iter()
                .map(|&index| (spans[index].state, spans[index].length())),
        );
        let mut partners = direct.clone();
        for &partner in direct.iter().filter(|_| !assumptions.keeps_lock_order) {
            let life = &history.threads[partner];
            let waits = life.spans[life.indices_during(&interval)]
                .iter()
                .map(|span| (span.state, span.overlap(&interval)));
            // A sibling in the pool works beside the thread, and not before it.
            for other in partners_in(waits) {
                if other != thread
                    && !partners.contains(&other)
                    && (is_for_lock || !model.pools.are_siblings(thread, other))
                {
                    partners.push(other);
                }
            }
        }
        let is_paced = !is_for_lock && length * MIN_PACED_FRACTION >= history.window;
        let pace_setter = direct.first().filter(|_| is_paced).map(|&thread| Moment {
            thread,
            time: spans[last].end,
        });
        delays.push(Delay {
            thread,
            spans: group.to_vec(),
            interval,
            partners,
            is_for_lock,
            pace_setter,
        });
    }
    delays
}

/// Returns the threads that were waited for most.
fn partners_in(spans: impl Iterator<Item = (State, u64)>) -> Vec<usize> {
    let waits =
        spans.filter_map(|(state, length)| Some((state.dependency()?.cause.thread, length)));
    Tally::from_iter(waits)
        .ranked()
        .into_iter()
        .take(MAX_PARTNERS)
        .map(|(thread, _)| thread)
        .collect()
}

/// What some part of a thread's life needs, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub duration: f64,
    pub cpu: f64,
    /// The time inside the thread's lock.
    pub lock: f64,
}

impl Sub for Demand {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            duration: self.duration - other.duration,
            cpu: self.cpu - other.cpu,
            lock: self.lock - other.lock,
        }
    }
}

/// For each span of one thread, the sum over all earlier spans. There is one more entry for the sum of all.
struct Sums(Vec<Demand>);

impl Sums {
    fn of(demands: impl Iterator<Item = Demand>) -> Self {
        let mut sum = Demand::default();
        let mut sums = Vec::with_capacity(demands.size_hint().0 + 1);
        sums.push(sum);
        for demand in demands {
            sum = Demand {
                duration: sum.duration + demand.duration,
                cpu: sum.cpu + demand.cpu,
                lock: sum.lock + demand.lock,
            };
            sums.push(sum);
        }
        Self(sums)
    }

    fn until(&self, Position { span, fraction }: Position) -> Demand {
        let before = self.0[span];
        let part = self
            .0
            .get(span + 1)
            .map_or(Demand::default(), |&after| after - before);
        Demand {
            duration: before.duration + fraction * part.duration,
            cpu: before.cpu + fraction * part.cpu,
            lock: before.lock + fraction * part.lock,
        }
    }

    fn during(&self, life: &Life, interval: &Range<u64>) -> Demand {
        self.until(Position::of(life, interval.end))
            - self.until(Position::of(life, interval.start))
    }
}

/// The durations of all spans after a change.
pub struct Durations<'c> {
    pub change: Change<'c>,
    by_span: Vec<Vec<f64>>,
    sums: Vec<Sums>,
}

impl<'c> Durations<'c> {
    pub fn of(model: &Model, plan: &Plan, change: Change<'c>) -> Self {
        let mut by_span =
            Vec::from_iter((0..model.facts.len()).map(|thread| scale(model, thread, change)));
        for phase in &plan.shared_phases {
            share_savings(model, phase, &mut by_span);
        }
        shrink_delays(model, plan, &mut by_span);
        let sums_of = |(thread, durations): (usize, &Vec<f64>)| {
            Sums::of(
                model
                    .spans(thread)
                    .zip(durations)
                    .map(|((span, facts), &duration)| Demand {
                        duration,
                        cpu: if span.state.uses_cpu() { duration } else { 0.0 },
                        lock: if facts.holds_lock { duration } else { 0.0 },
                    }),
            )
        };
        let sums = by_span.iter().enumerate().map(sums_of).collect();
        Self {
            change,
            by_span,
            sums,
        }
    }

    pub fn of_step(&self, step: &Step) -> Demand {
        if step.from == step.to {
            return Demand::default();
        }
        let sums = &self.sums[step.thread];
        sums.until(step.to) - sums.until(step.from)
    }

    /// Returns each activity's share of the time of some steps. Waits are in no activity's share.
    pub fn by_activity(&self, model: &Model, plan: &Plan, steps: &[usize]) -> Vec<f64> {
        let mut times = vec![0.0; model.activities.len()];
        let mut total = 0.0;
        for step in steps
            .iter()
            .map(|&step| &plan.steps[step])
            .filter(|step| step.from != step.to)
        {
            total += self.of_step(step).duration;
            let spans = &model.history.threads[step.thread].spans;
            for index in (step.from.span..spans.len().min(step.to.span + 1))
                .filter(|&index| spans[index].state.is_own_time())
            {
                let from = if index == step.from.span {
                    step.from.fraction
                } else {
                    0.0
                };
                let to = if index == step.to.span {
                    step.to.fraction
                } else {
                    1.0
                };
                times[model.facts[step.thread][index].activity] +=
                    (to - from) * self.by_span[step.thread][index];
            }
        }
        times
            .iter()
            .map(|time| time / f64::max(total, 1.0))
            .collect()
    }
}

/// Returns the durations of a thread's spans, as far as they do not depend on other threads.
fn scale(model: &Model, thread: usize, change: Change) -> Vec<f64> {
    let life = &model.history.threads[thread];
    // A thread that worked without a pause until it was killed would only do more rounds if it were faster.
    let rests = |state: State| state == State::Sleeping || state.dependency().is_some();
    let is_endless = life.was_cut_short()
        && life.time_in(&(life.start..life.end), rests) < (life.end - life.start) / 50;
    let durations = model.spans(thread).map(|(span, facts)| {
        let factor = change.factors[facts.activity];
        let factor = if is_endless && factor != 0.0 {
            1.0
        } else {
            factor
        };
        let length = span.length() as f64;
        match span.state {
            State::Working | State::Sleeping => length * factor,
            State::Queued if change.leaves_out_load => 0.0,
            State::Queued => {
                // Less work is preempted less, but a wakeup takes as long as before.
                let was_preempted = model
                    .history
                    .wait_of(span)
                    .is_some_and(|wait| wait.own.blocked == 0);
                length * (1.0 - facts.saturation) * if was_preempted { factor } else { 1.0 }
            }
            State::Waiting(_) => length,
        }
    });
    durations.collect()
}

/// Moves work among a phase's workers, so that all save the same time, as far as their work can be moved.
fn share_savings(model: &Model, phase: &SharedPhase, by_span: &mut [Vec<f64>]) {
    struct Load {
        recorded: f64,
        fixed: f64,
        movable: f64,
    }
    let loads = Vec::from_iter(phase.shares.iter().map(|share| {
        let spans = &model.history.threads[share.thread].spans;
        let durations = &by_span[share.thread];
        let own = share
            .spans
            .clone()
            .filter(|&index| spans[index].state.is_own_time());
        let movable: f64 = share.movable.iter().map(|&index| durations[index]).sum();
        Load {
            recorded: own.clone().map(|index| spans[index].length() as f64).sum(),
            fixed: own.map(|index| durations[index]).sum::<f64>() - movable,
            movable,
        }
    }));
    let movable_after = |load: &Load, saving: f64| {
        if load.movable > 0.0 {
            (load.recorded - saving - load.fixed).max(0.0)
        } else {
            0.0
        }
    };
    let all_movable: f64 = loads.iter().map(|load| load.movable).sum();
    let mut savings = 0.0..loads.iter().map(|load| load.recorded).fold(0.0, f64::max);
    for _ in 0..BISECTION_ROUNDS {
        let middle = savings.start.midpoint(savings.end);
        if loads
            .iter()
            .map(|load| movable_after(load, middle))
            .sum::<f64>()
            > all_movable
        {
            savings.start = middle;
        } else {
            savings.end = middle;
        }
    }
    for (share, load) in phase
        .shares
        .iter()
        .zip(&loads)
        .filter(|(_, load)| load.movable > 0.0)
    {
        let factor = movable_after(load, savings.start) / load.movable;
        for &index in &share.movable {
            by_span[share.thread][index] *= factor;
        }
    }
}

/// Shortens each delay by what its partners saved during it.
fn shrink_delays(model: &Model, plan: &Plan, by_span: &mut [Vec<f64>]) {
    if plan.delays.is_empty() {
        return;
    }
    let threads = &model.history.threads;
    let savings = Vec::from_iter(by_span.iter().enumerate().map(|(thread, durations)| {
        Sums::of(
            model
                .spans(thread)
                .zip(durations)
                .map(|((span, facts), duration)| {
                    let saved = if span.state.is_own_time() {
                        span.length() as f64 - duration
                    } else {
                        0.0
                    };
                    Demand {
                        duration: saved,
                        cpu: 0.0,
                        lock: if facts.holds_lock { saved } else { 0.0 },
                    }
                }),
        )
    }));
    // Ticks fall unevenly into windows, so a saving that one delay cannot use is kept for the thread's next one.
    let mut unused = vec![0.0; threads.len()];
    for delay in &plan.delays {
        let thread = delay.thread;
        let saved_by = |thread: usize| savings[thread].during(&threads[thread], &delay.interval);
        let knows_section = delay.is_for_lock && model.lock_of_thread[thread].is_some();
        let length: f64 = delay
            .spans
            .iter()
            .map(|&index| by_span[thread][index])
            .sum();
        let saved: f64 = if knows_section {
            delay
                .partners
                .iter()
                .map(|&partner| saved_by(partner).lock)
                .sum()
        } else if delay.is_for_lock && plan.assumptions.keeps_lock_order {
            -saved_by(thread).duration.min(length)
        } else {
            delay
                .partners
                .iter()
                .map(|&partner| saved_by(partner).duration)
                .sum()
        };
        let rest = length - saved - unused[thread];
        unused[thread] = (-rest).clamp(0.0, model.history.window as f64 / 2.0);
        for &index in &delay.spans {
            // While all CPUs are busy, the time of a blocked thread is that of the others, which the simulation has.
            let is_blocked = !threads[thread].spans[index].state.uses_cpu();
            let unsaturated = if is_blocked {
                1.0 - model.facts[thread][index].saturation
            } else {
                1.0
            };
            by_span[thread][index] *= rest.max(0.0) / length.max(1.0) * unsaturated;
        }
    }
}
