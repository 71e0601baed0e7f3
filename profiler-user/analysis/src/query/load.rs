//! Telling how much of the target's waiting for a CPU was caused by other programs.
//!
//! A target with more runnable threads than CPUs waits even on an idle machine, and that waiting is its own. The rest
//! is put down to other programs, but only as far as the kernel's counters show that others used the target's CPUs.

use super::{View, percent};
use lineheat_model::profile::{
    LabelsId, Profile, Role, Run, Thread, Throttling,
    wall::{StateLabels, ThreadState},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Other programs are not blamed if they used less CPU time than this percentage of the elapsed time. The kernel counts
/// busy time in coarse ticks, and lineheat itself uses some.
const MIN_OTHER_CPU_SHARE: f64 = 10.0;
/// The screen leaves other load out once it makes up this percentage of the ranked metric.
const SIGNIFICANT_SHARE: f64 = 10.0;

/// The nanoseconds that the target's threads spent on a CPU and waiting for one, in some interval.
#[derive(Clone, Copy, Default)]
struct Demand {
    running: f64,
    queued: f64,
    /// The number of threads that did either.
    threads: u32,
}

impl Demand {
    /// Returns the mean number of threads that wanted a CPU during an interval of `length` nanoseconds.
    fn runnable_threads(self, length: f64) -> f64 {
        // Samples fall unevenly into short intervals, which must not make one thread count as more.
        ((self.running + self.queued) / length).min(f64::from(self.threads))
    }

    /// Returns the waiting that the same threads would have done with `cpus` CPUs to themselves.
    fn queued_when_alone(self, length: f64, cpus: f64) -> f64 {
        let threads_per_cpu = self.runnable_threads(length) / cpus;
        (self.running * (threads_per_cpu - 1.0)).clamp(0.0, self.queued)
    }
}

/// Returns the CPU quota that caused most of a profile's waiting for a CPU, if one did.
pub fn binding_quota(profile: &Profile) -> Option<Throttling> {
    let is_throttled = |run: &Run| is_mostly_throttled(profile, run);
    profile
        .runs
        .first()?
        .usage
        .throttling
        .filter(|_| profile.runs.iter().all(is_throttled))
}

/// Throttled time is summed over CPUs and run-queue time over threads, so the first can be the smaller even where it is
/// the whole cause. It is therefore also compared with the elapsed time.
fn is_mostly_throttled(profile: &Profile, run: &Run) -> bool {
    let metric = profile.metric_with_role(Role::StateTime(ThreadState::Runqueue));
    let queued = metric.map_or(0, |metric| run.total(metric));
    run.usage
        .throttling
        .is_some_and(|throttling| throttling.time >= queued.min(run.elapsed_ns()) / 2)
}

/// Returns the fraction of a run's run-queue time that other programs caused. It is 0 where that cannot be told.
pub fn fraction_from_others(profile: &Profile, run: &Run) -> f64 {
    estimate_fraction(profile, run).unwrap_or(0.0)
}

fn estimate_fraction(profile: &Profile, run: &Run) -> Option<f64> {
    if is_mostly_throttled(profile, run) {
        return None;
    }
    let cpus = f64::from(run.usage.cpus?.max(1));
    let column_of = |state| run.column_of(profile.metric_with_role(Role::StateTime(state))?);
    let running_columns = [
        column_of(ThreadState::User)?,
        column_of(ThreadState::Kernel)?,
    ];
    let queued_column = column_of(ThreadState::Runqueue)?;
    let running: u64 = running_columns
        .iter()
        .map(|&column| run.samples.total(column))
        .sum();
    let used_by_others = run.usage.busy_time?.saturating_sub(running);
    if percent(used_by_others, run.elapsed_ns()) < MIN_OTHER_CPU_SHARE {
        return None;
    }

    // A program can have a serial phase and a crowded one, so each step of the timeline is judged by itself.
    let timeline = run.timeline.as_ref()?;
    let mut demand_by_step = FxHashMap::<u32, Demand>::default();
    let mut threads_by_step = FxHashSet::default();
    for row in &timeline.rows {
        let column = row.cell as usize % run.metrics.len();
        if column != queued_column && !running_columns.contains(&column) {
            continue;
        }
        let key = run.samples.keys[row.cell as usize / run.metrics.len()];
        if StateLabels::of(profile, key.labels).is_some_and(|labels| labels.is_waiting_for_worker())
        {
            continue;
        }
        let demand = demand_by_step.entry(row.step).or_default();
        if column == queued_column {
            demand.queued += row.amount as f64;
        } else {
            demand.running += row.amount as f64;
        }
        let thread = key.thread.map(|thread| &profile.threads[thread]);
        if threads_by_step.insert((row.step, thread.map(|thread| thread.tid))) {
            // The tasks of one group can be on every CPU at once.
            let is_group = thread.is_some_and(Thread::is_task_group);
            demand.threads += if is_group { cpus as u32 } else { 1 };
        }
    }
    let step = timeline.step as f64;
    let mut queued = 0.0;
    let mut own = 0.0;
    let mut max_threads = 1.0f64;
    for demand in demand_by_step.values() {
        queued += demand.queued;
        own += demand.queued_when_alone(step, cpus);
        max_threads = max_threads.max(demand.runnable_threads(step));
    }
    // While another program runs, it can at most hold up every thread of the target.
    let from_others = (queued - own).min(used_by_others as f64 * max_threads);
    (queued > 0.0).then(|| from_others / queued)
}

/// A view from which the waiting that other programs caused has been taken out.
pub struct DiscountedView {
    /// The view, in which only the ranked metric has changed.
    pub view: View,
    /// The nanoseconds that were taken out, in all runs together.
    pub discounted: u64,
}

impl DiscountedView {
    /// Returns `None` if other load is too small a part of the ranked metric to change the answer, or if that metric is
    /// neither critical nor active time.
    pub fn of(profile: &Profile, view: &View) -> Option<Self> {
        let metric = view.ranked;
        if !matches!(
            profile.metrics[metric].role(),
            Role::CriticalPath | Role::ActiveTime
        ) {
            return None;
        }
        let fractions: Vec<f64> = profile
            .runs
            .iter()
            .map(|run| fraction_from_others(profile, run))
            .collect();
        let discount = |run: u32, labels: Option<LabelsId>, amount: u64| {
            let is_queued =
                StateLabels::of(profile, labels).is_some_and(|labels| labels.is_waiting_for_cpu());
            if is_queued {
                (amount as f64 * fractions[run as usize]) as u64
            } else {
                0
            }
        };
        let parts = view.parts.iter();
        let discounted = parts
            .map(|(part, amounts)| discount(part.run, part.labels, amounts[metric]))
            .sum();
        if percent(discounted, view.total(metric)) < SIGNIFICANT_SHARE {
            return None;
        }
        Some(Self {
            view: view.reduced(metric, discount),
            discounted,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{derive::wall_metrics, query::Selection};
    use lineheat_model::profile::{
        Count, Id, Key, Label, Place, ThreadId, Usage,
        example::{Example, MILLISECOND},
        wall,
    };
    use std::time::Duration;

    /// Returns a run of one second on two CPUs. The times are milliseconds, spread evenly over the run and its threads.
    fn run(threads: u32, running: u64, queued: u64, used_by_others: u64) -> Profile {
        let mut example = Example::of(&wall_metrics(false)).with(|run| {
            run.elapsed = Some(Duration::from_secs(1));
            run.usage = Usage {
                cpus: Some(2),
                busy_time: Some((running + used_by_others) * MILLISECOND),
                ..Usage::default()
            };
        });
        for tid in 2..=threads {
            example = example.thread((1, "app"), (tid, "worker"));
        }
        let active = wall::METRICS.len();
        example.builder.profile.ranked = Some(active);
        let work = Place::Stack(example.stack("work@/a.c:1"));
        for (state, place, amount) in [
            (ThreadState::User, work, running),
            (ThreadState::Runqueue, Place::Unknown, queued),
        ] {
            let labels = Some(
                example
                    .builder
                    .labels(vec![Label::text(wall::STATE, state.name())]),
            );
            for (step, thread) in
                (0..100).flat_map(|step| (0..threads).map(move |thread| (step, thread)))
            {
                let key = Key {
                    labels,
                    ..Key::of(place, Some(ThreadId::new(thread as usize)))
                };
                let count = Count {
                    time: Some(step * 10 * MILLISECOND),
                    ..Count::of(amount * MILLISECOND / 100 / u64::from(threads))
                };
                example.builder.add(key, state as usize, count);
                example.builder.add(key, active, count);
            }
        }
        example.finish()
    }

    fn percent_from_others(profile: &Profile) -> f64 {
        (100.0 * fraction_from_others(profile, &profile.runs[0])).round()
    }

    #[test]
    fn one_thread_never_waits_for_itself() {
        assert_eq!(percent_from_others(&run(1, 250, 750, 1750)), 100.0);
    }

    #[test]
    fn threads_beyond_the_cpus_wait_for_each_other() {
        assert_eq!(percent_from_others(&run(4, 2000, 2000, 0)), 0.0);
        // Alone, four threads on two CPUs would wait for as long as they run.
        assert_eq!(percent_from_others(&run(4, 1000, 3000, 1000)), 67.0);
    }

    #[test]
    fn nobody_is_blamed_on_an_idle_machine() {
        // A CPU quota makes a single thread wait like this.
        assert_eq!(percent_from_others(&run(1, 250, 750, 20)), 0.0);
    }

    #[test]
    fn a_discounted_view_still_adds_up() {
        let profile = run(1, 250, 750, 1750);
        let view = View::of(&profile, &Selection::default());
        let DiscountedView { view, discounted } = DiscountedView::of(&profile, &view).unwrap();
        let in_parts: u64 = view
            .parts
            .values()
            .map(|amounts| amounts[view.ranked])
            .sum();
        assert_eq!(discounted, 750 * MILLISECOND);
        assert_eq!([view.total(view.ranked), in_parts], [250 * MILLISECOND; 2]);
    }
}
