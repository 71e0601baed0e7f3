//! Waits without BPF.
//!
//! perf's context-switch records give the moments at which a thread left a CPU and came back, but no
//! stack. So lineheat often takes a [snapshot](super::snapshot) of each thread that has blocked, which
//! finds the stacks of all but the shortest waits.

use super::snapshot::{Snapshot, Snapshots, blocked_wait};
use crate::{
    kernel::{clock, perf::records::Switch},
    process::{Change, Task, procfs},
    stacks::UnwindContext,
};
use lineheat_model::{
    event::{CallStack, EventKind, OffCpuTime, Wait},
    profile::Place,
};
use rustc_hash::FxHashMap;
use std::time::Duration;

const SNAPSHOT_INTERVAL: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Switches {
    /// The target's live threads, by thread id.
    threads: FxHashMap<u32, TrackedThread>,
    /// The ids of the threads that have blocked since the last snapshots were taken.
    newly_blocked: Vec<u32>,
    snapshots: Snapshots,
}

#[derive(Clone, Copy, PartialEq)]
enum SchedulerState {
    OnCpu,
    OnRunQueue,
    Blocked,
}

struct TrackedThread {
    task: Task,
    state: SchedulerState,
    /// When the thread entered its state.
    since: u64,
    /// The thread's running time up to `since`.
    on_cpu: u64,
    last_seen: Option<TimedSnapshot>,
}

#[derive(Clone, Copy)]
struct TimedSnapshot {
    snapshot: Snapshot,
    time: u64,
}

impl TrackedThread {
    fn new(task: Task, state: SchedulerState, since: u64) -> Self {
        Self {
            task,
            state,
            since,
            on_cpu: 0,
            last_seen: None,
        }
    }

    /// Accounts for the time from `since` to `now`. `was_on_cpu` is what the record at `now` implies
    /// about that time. If it contradicts the thread's state, a record was lost, and so is the time.
    fn advance(&mut self, now: u64, was_on_cpu: bool, context: &mut UnwindContext) {
        let length = now.saturating_sub(self.since);
        self.since = self.since.max(now);
        // A snapshot from after `now` is of a later wait, which will get a snapshot of its own.
        let seen = self.last_seen.take().filter(|seen| seen.time <= now);
        let on_run_queue = Wait::measured(CallStack::UNKNOWN, OffCpuTime::runqueue(length));
        let wait = match (self.state, was_on_cpu) {
            (SchedulerState::OnCpu, true) => {
                self.on_cpu += length;
                return;
            }
            (SchedulerState::Blocked, false) => {
                blocked_wait(seen.map(|seen| seen.snapshot), length)
            }
            (SchedulerState::OnRunQueue, false) => on_run_queue,
            // The thread was runnable when counting started, and has only now got a CPU.
            (SchedulerState::OnCpu, false) if self.on_cpu == 0 => on_run_queue,
            _ => Wait::measured(CallStack::at(Place::Lost), OffCpuTime::blocked(length)),
        };
        context.emit(self.task, now, EventKind::Wait(wait));
    }

    fn end(mut self, now: u64, was_on_cpu: bool, context: &mut UnwindContext) {
        self.advance(now, was_on_cpu, context);
        let ended = EventKind::Ended {
            on_cpu: self.on_cpu,
            path_end: None,
        };
        context.emit(self.task, now, ended);
    }
}

impl Switches {
    pub fn read_switch(&mut self, switch: &Switch, context: &mut UnwindContext) {
        let task = switch.task;
        if !context.is_target(task) || context.processes.has_exited(task) {
            return;
        }
        let state_before = if switch.is_out {
            SchedulerState::OnCpu
        } else {
            SchedulerState::Blocked
        };
        let start = context.recorder.start;
        let thread = self
            .threads
            .entry(task.tid)
            .or_insert_with(|| TrackedThread::new(task, state_before, start));
        thread.advance(switch.time, switch.is_out, context);
        thread.state = if !switch.is_out {
            SchedulerState::OnCpu
        } else if switch.is_preempted {
            SchedulerState::OnRunQueue
        } else {
            self.newly_blocked.push(task.tid);
            SchedulerState::Blocked
        };
    }

    /// Follows the start and the exit of threads. Call it before the processes take in the change.
    pub fn read_change(&mut self, change: &Change, time: u64, context: &mut UnwindContext) {
        match *change {
            Change::Fork { child, parent } if context.processes.followed(parent).is_some() => {
                let thread = TrackedThread::new(child, SchedulerState::OnRunQueue, time);
                self.threads.insert(child.tid, thread);
            }
            Change::Exit(task) => {
                if let Some(thread) = self.threads.remove(&task.tid) {
                    thread.end(time, true, context);
                }
            }
            _ => {}
        }
    }

    /// Starts to track those of `tasks` that no record has told of, from the start of the run.
    pub(super) fn add_older_threads(&mut self, tasks: &[Task], context: &mut UnwindContext) {
        for &task in tasks {
            if self.threads.contains_key(&task.tid) {
                continue;
            }
            let last_seen = take_timed(&mut self.snapshots, task, context);
            let state = if last_seen.is_none() && procfs::is_runnable(task.tid) {
                SchedulerState::OnCpu
            } else {
                SchedulerState::Blocked
            };
            let thread = TrackedThread {
                last_seen,
                ..TrackedThread::new(task, state, context.recorder.start)
            };
            self.threads.insert(task.tid, thread);
        }
    }

    /// Takes a snapshot of each thread that has blocked since the last call, and still is. Returns
    /// how soon the next call should be.
    pub(super) fn look_at_blocked_threads(&mut self, context: &mut UnwindContext) -> Duration {
        self.newly_blocked.sort_unstable();
        self.newly_blocked.dedup();
        for tid in self.newly_blocked.drain(..) {
            if let Some(thread) = self.threads.get_mut(&tid)
                && thread.state == SchedulerState::Blocked
            {
                thread.last_seen = take_timed(&mut self.snapshots, thread.task, context);
            }
        }
        SNAPSHOT_INTERVAL
    }

    pub(super) fn finish(self, end: u64, context: &mut UnwindContext) -> Snapshots {
        for thread in self.threads.into_values() {
            let is_on_cpu = thread.state == SchedulerState::OnCpu;
            thread.end(end, is_on_cpu, context);
        }
        self.snapshots
    }
}

fn take_timed(
    snapshots: &mut Snapshots,
    task: Task,
    context: &mut UnwindContext,
) -> Option<TimedSnapshot> {
    let snapshot = snapshots.take(task, context).ok()??;
    Some(TimedSnapshot {
        snapshot,
        time: clock::now(),
    })
}
