//! Wall time: every moment of every thread, as running user code, running in the kernel, blocked, or
//! ready and waiting for a CPU.
//!
//! The scheduler tells exactly how long each thread ran and waited. A *tick* is a sample of the timer,
//! and the ticks divide a thread's running time among its stacks. A wait has the stack at which the
//! thread left its CPU.
//!
//! With BPF, `scheduler` reads all that from the sampler's ring, and `path` follows the wakeups to find
//! what a command's end depended on. Without it, `switches` reads perf's records. Both enter what they
//! find in `accounts`, and both use `snapshot` for a wait whose start they did not see.

mod accounts;
mod kernel_frames;
mod path;
mod scheduler;
mod snapshot;
mod switches;

pub use scheduler::Scheduler;

use crate::stacks::context::{Stack, UnwindContext};
use crate::{
    kernel::perf::records::Switch,
    process::{Change, Task},
};
use accounts::{Accounts, Cause, Interval};
use anyhow::Result;
use lineheat_model::profile::{
    Accuracy, Count, Metric, Unit,
    wall::{self, State},
};
use lineheat_records::stacks::Event;
use std::time::Duration;
use switches::Switches;

#[derive(Clone, Copy)]
pub struct Plan {
    /// The index in the profile of the first of [`Waits::metrics`].
    pub first_metric: usize,
    /// The metric whose samples are ticks, and their period in nanoseconds.
    pub timer: usize,
    pub period: u64,
    /// The command's process, if the target is one.
    pub command: Option<u32>,
    /// Whether ticks fall in the kernel too.
    pub sees_kernel: bool,
}

impl Plan {
    /// That of critical or of active time, whichever there is.
    fn last_metric(self) -> usize {
        self.first_metric + wall::METRICS.len()
    }
}

/// The part of a stretch of time that lies within the run's `elapsed` nanoseconds. lineheat watches a command's
/// descendants for a moment longer than the run, to see that they are idle.
fn within_run(count: Count, elapsed: u64) -> Count {
    match count.time {
        Some(end) if end > elapsed => Count {
            amount: count.amount.saturating_sub(end - elapsed),
            time: Some(elapsed),
            ..count
        },
        _ => count,
    }
}

enum Source {
    Scheduler(Box<Scheduler>),
    Switches(Switches),
}

pub struct Waits {
    accounts: Accounts,
    source: Source,
    /// Whether the threads that were there at the start have yet to be looked at.
    is_starting: bool,
}

impl Waits {
    pub fn new(plan: Plan, scheduler: Option<Scheduler>) -> Self {
        let source = match scheduler {
            Some(scheduler) => Source::Scheduler(Box::new(scheduler.following(plan.command))),
            None => Source::Switches(Switches::default()),
        };
        Self {
            accounts: Accounts::new(plan),
            source,
            is_starting: false,
        }
    }

    fn has_path(&self) -> bool {
        matches!(self.source, Source::Scheduler(_)) && self.accounts.plan.command.is_some()
    }

    pub fn metrics(&self) -> impl Iterator<Item = Metric> + use<> {
        let names = wall::METRICS.into_iter().chain([if self.has_path() {
            wall::CRITICAL
        } else {
            wall::ACTIVE
        }]);
        names.map(|name| Metric {
            accuracy: Accuracy::Apportioned,
            ..Metric::exact(name, Unit::Nanoseconds)
        })
    }

    pub fn margin_and_ranked(&self) -> (usize, usize) {
        let plan = self.accounts.plan;
        (
            if self.has_path() {
                plan.last_metric()
            } else {
                plan.first_metric + wall::WALL
            },
            plan.last_metric(),
        )
    }

    pub fn start(&mut self, now: u64) {
        self.accounts.start = now;
        self.is_starting = true;
    }

    /// `spot` is where the event's stack is, unless that is none of the target's.
    pub fn event(
        &mut self,
        event: &Event,
        rest: &[u8],
        spot: Option<Stack>,
        context: &mut UnwindContext,
    ) {
        if let Source::Scheduler(scheduler) = &mut self.source {
            scheduler.event(
                event,
                rest,
                spot.unwrap_or(Stack::UNKNOWN),
                &mut self.accounts,
                context,
            );
        }
    }

    pub fn takes_perf_samples_of(&self, metric: usize) -> bool {
        matches!(self.source, Source::Switches(_)) && metric == self.accounts.plan.timer
    }

    pub fn perf_tick(
        &mut self,
        task: Task,
        time: u64,
        spot: Stack,
        in_kernel: bool,
        context: &mut UnwindContext,
    ) {
        let cause = Cause::of(if in_kernel {
            State::Kernel
        } else {
            State::User
        });
        self.accounts.add(
            task,
            &Interval::tick(spot, cause, self.accounts.plan.period, time),
            context,
        );
    }

    pub fn switch(&mut self, switch: &Switch, context: &mut UnwindContext) {
        if let Source::Switches(switches) = &mut self.source {
            switches.switch(switch, &mut self.accounts, context);
        }
    }

    /// Call it before the change is applied.
    pub fn change(&mut self, change: &Change, time: u64, context: &mut UnwindContext) {
        if let (Source::Switches(switches), 1..) = (&mut self.source, self.accounts.start) {
            switches.change(change, time, &mut self.accounts, context);
        }
    }

    /// Call it before each reading of the rings, and `poll` after.
    pub fn before_reading(&mut self) {
        if let Source::Scheduler(scheduler) = &mut self.source {
            scheduler.before_reading();
        }
    }

    /// Returns how soon it wants the next call, if it minds.
    pub fn poll(&mut self, context: &mut UnwindContext) -> Option<Duration> {
        let earlier = if std::mem::take(&mut self.is_starting) {
            context.processes.live_tasks()
        } else {
            Vec::new()
        };
        match &mut self.source {
            Source::Scheduler(scheduler) => {
                scheduler.poll(&earlier, context);
                None
            }
            Source::Switches(switches) => {
                Some(switches.poll(&earlier, self.accounts.start, context))
            }
        }
    }

    /// Call it once the rings are read to their end. Returns warnings.
    pub fn finish(mut self, context: &mut UnwindContext) -> Result<Vec<String>> {
        let has_path = self.has_path();
        let run = context.recorder.builder.run();
        let end = self.accounts.start + run.elapsed.map_or(0, |elapsed| elapsed.as_nanos() as u64);
        let mut warnings = match self.source {
            _ if self.accounts.start == 0 => return Ok(Vec::new()),
            Source::Scheduler(scheduler) => scheduler.finish(end, &mut self.accounts, context)?,
            Source::Switches(switches) => switches.finish(end, &mut self.accounts, context),
        };
        warnings.extend(
            self.accounts
                .close(!has_path, &mut context.recorder.builder),
        );
        Ok(warnings)
    }
}
