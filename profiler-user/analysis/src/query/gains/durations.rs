//! How long each span would take after a change, if its thread had a CPU whenever it wanted one.
//!
//! A thread's own work and sleeps are scaled. Its waiting for a CPU is dropped as far as the target itself caused it, since
//! the simulation brings that back. Brief waits were only sampled, so they cannot be replayed one by one. They stay as a
//! [`Delay`], which shrinks by the time that the other threads save in the meantime.

use super::{
    model::Model,
    plan::{Plan, Position, Step},
    pools::{Share, SharedPhase},
    workers::{self, WorkerLoad},
};
use crate::{
    history::{Life, Moment, State},
    query::Tally,
};
use lineheat_model::event::MAX_SAMPLED_WAIT;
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
pub fn group_delays(model: &Model, thread: usize, delayed: &[usize]) -> Vec<Delay> {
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
        for &partner in &direct {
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

/// A demand is the time that some part of a thread's life needs, in nanoseconds.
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
        let worker_load = WorkerLoad::new(&model.holdings, change.factors);
        let threads = 0..model.facts.len();
        let mut by_span =
            Vec::from_iter(threads.map(|thread| scale(model, thread, change, &worker_load)));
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
fn scale(model: &Model, thread: usize, change: Change, worker_load: &WorkerLoad) -> Vec<f64> {
    let is_endless = model.is_endless[thread];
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
            State::Queued if workers::is_wait_for_worker(model, span) => {
                worker_load.wait_after_change(model.history.threads[thread].pid, span)
            }
            State::Queued => {
                let follows_wakeup = model
                    .history
                    .wait_of(span)
                    .is_some_and(|wait| wait.own.blocked != 0);
                let while_cpu_was_free = length * (1.0 - facts.saturation);
                // A wakeup takes some time even on an idle machine. Less work is preempted less.
                match (change.leaves_out_load, follows_wakeup) {
                    (true, true) if span.length() <= MAX_SAMPLED_WAIT => while_cpu_was_free,
                    (true, _) => 0.0,
                    (false, true) => while_cpu_was_free,
                    (false, false) => while_cpu_was_free * factor,
                }
            }
            State::Waiting(_) => length,
        }
    });
    durations.collect()
}

/// Moves work from a phase's slowest workers to those that now have time, as far as it can be moved. No worker is given more
/// than it had time for in the recording.
fn share_savings(model: &Model, phase: &SharedPhase, by_span: &mut [Vec<f64>]) {
    let loads = Vec::from_iter(
        phase
            .shares
            .iter()
            .map(|share| Load::of(model, share, &by_span[share.thread])),
    );
    let all_movable: f64 = loads.iter().map(|load| load.movable).sum();
    let mut levels = 0.0..loads.iter().map(|load| load.available).fold(0.0, f64::max);
    for _ in 0..BISECTION_ROUNDS {
        let middle = levels.start.midpoint(levels.end);
        if loads
            .iter()
            .map(|load| load.room_below(middle))
            .sum::<f64>()
            < all_movable
        {
            levels.start = middle;
        } else {
            levels.end = middle;
        }
    }
    for (share, load) in phase.shares.iter().zip(&loads) {
        let spans = &model.history.threads[share.thread].spans;
        let durations = &mut by_span[share.thread];
        let work = load.room_below(levels.end);
        if load.movable > 0.0 {
            for &index in &share.movable {
                durations[index] *= work / load.movable;
            }
        } else {
            for &index in &share.own {
                durations[index] += work * spans[index].length() as f64 / load.recorded;
            }
        }
    }
}

/// A load is one worker's time in a shared phase, in nanoseconds.
struct Load {
    recorded: f64,
    available: f64,
    /// The time after the change that cannot be moved to another worker.
    fixed: f64,
    movable: f64,
}

impl Load {
    fn of(model: &Model, share: &Share, durations: &[f64]) -> Self {
        let spans = &model.history.threads[share.thread].spans;
        let sum =
            |indices: &[usize]| -> f64 { indices.iter().map(|&index| durations[index]).sum() };
        Self {
            recorded: share
                .own
                .iter()
                .map(|&index| spans[index].length() as f64)
                .sum(),
            available: share.available as f64,
            fixed: sum(&share.own) - sum(&share.movable),
            movable: sum(&share.movable),
        }
    }

    /// Returns the movable work that the worker can do if it is to be done after `level` nanoseconds.
    fn room_below(&self, level: f64) -> f64 {
        (level.min(self.available) - self.fixed).max(0.0)
    }
}

/// Shortens each delay by what its partners saved during it. For a lock whose critical section is known, only their savings
/// inside it count. If the section is not known and the lock's order is kept, the delay grows by the thread's own saving,
/// since a faster thread only reaches the lock sooner.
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
