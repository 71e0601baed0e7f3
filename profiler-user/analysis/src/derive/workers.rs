//! Attributes a task's wait for a worker to the tasks that held the workers meanwhile.
//!
//! A program that starts a thousand goroutines on two CPUs has a critical path that is nearly all waiting for a worker.
//! The line that waited cannot shorten that. The code that ran in the meantime can, so it takes the time.

use super::path_tree::Segment;
use lineheat_model::profile::{Count, Key, Profile, Role, Shares, wall::StateLabels};
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, ops::Range};

/// Some time for which the tasks at one stack held workers.
#[derive(Clone, Copy)]
struct Holding {
    key: Key,
    nanoseconds: u64,
    /// The variance of the key's whole time, divided by that time.
    variance_per_nanosecond: f64,
}

/// This records which code held the workers of each process, over time.
struct Holdings {
    /// The length of a step, in nanoseconds.
    step: u64,
    /// The holdings by process id and step.
    by_step: BTreeMap<(u32, u64), Vec<Holding>>,
}

/// Returns the path with its waits for workers replaced, as far as the workers were held then. The total stays the same.
pub fn replace_waits_for_workers(path: Vec<Segment>, profile: &Profile) -> Vec<Segment> {
    let waits_for_worker = |segment: &Segment| {
        StateLabels::of(profile, segment.key.labels)
            .is_some_and(|labels| labels.is_waiting_for_worker())
    };
    if !path.iter().any(waits_for_worker) {
        return path;
    }
    let Some(holdings) = Holdings::of(profile) else {
        return path;
    };
    let mut replaced = Vec::with_capacity(path.len());
    for segment in path {
        match segment.key.thread.filter(|_| waits_for_worker(&segment)) {
            Some(thread) => holdings.divide(segment, profile.threads[thread].pid, &mut replaced),
            None => replaced.push(segment),
        }
    }
    replaced
}

impl Holdings {
    /// A run without a timeline is taken as one step.
    fn of(profile: &Profile) -> Option<Self> {
        let run = &profile.runs[0];
        let column = run.column_of(profile.metric_with_role(Role::WallTime)?)?;
        let mut by_cell = FxHashMap::default();
        for (row, sample) in run.samples.iter().enumerate() {
            let labels = StateLabels::of(profile, sample.key.labels);
            if let Some(thread) = sample.key.thread
                && labels.is_some_and(|labels| labels.holds_worker)
            {
                let nanoseconds = sample.values[column];
                let holding = Holding {
                    key: sample.key,
                    nanoseconds,
                    variance_per_nanosecond: sample.variances[column] / nanoseconds.max(1) as f64,
                };
                let cell = row * sample.values.len() + column;
                by_cell.insert(cell, (profile.threads[thread].pid, holding));
            }
        }
        let mut by_step = BTreeMap::<_, Vec<Holding>>::new();
        let Some(timeline) = &run.timeline else {
            for &(pid, holding) in by_cell.values() {
                by_step.entry((pid, 0)).or_default().push(holding);
            }
            let step = run.elapsed_ns().max(1);
            return Some(Self { step, by_step });
        };
        for row in &timeline.rows {
            if let Some(&(pid, holding)) = by_cell.get(&(row.cell as usize)) {
                let part = Holding {
                    nanoseconds: row.amount,
                    ..holding
                };
                by_step
                    .entry((pid, row.step.into()))
                    .or_default()
                    .push(part);
            }
        }
        Some(Self {
            step: timeline.step,
            by_step,
        })
    }

    /// Adds the segments that stand for one wait to `path`.
    fn divide(&self, wait: Segment, pid: u32, path: &mut Vec<Segment>) {
        let end = wait.count.time.unwrap_or(0);
        let interval = end.saturating_sub(wait.count.amount)..end;
        let mut unexplained = wait.count.amount;
        let steps = (pid, interval.start / self.step)..=(pid, interval.end / self.step);
        for (&(_, step), holdings) in self.by_step.range(steps) {
            let part = self.part_in_step(&interval, step);
            let held: u64 = holdings.iter().map(|holding| holding.nanoseconds).sum();
            let explained = held.min(part.end - part.start);
            unexplained -= explained;
            let mut shares = Shares::new(held, explained);
            for holding in holdings {
                let amount = shares.next(holding.nanoseconds);
                let count = Count {
                    amount,
                    variance: amount as f64 * holding.variance_per_nanosecond,
                    time: Some(part.end),
                };
                path.push(Segment {
                    key: holding.key,
                    count,
                    ..wait
                });
            }
        }
        let count = Count {
            amount: unexplained,
            ..wait.count
        };
        path.push(Segment { count, ..wait });
    }

    /// Returns the part of an interval that lies in a step which it reaches.
    fn part_in_step(&self, interval: &Range<u64>, step: u64) -> Range<u64> {
        let start = step.saturating_mul(self.step);
        interval.start.max(start)..interval.end.min(start.saturating_add(self.step))
    }
}
