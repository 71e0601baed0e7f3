//! Waits without BPF. perf's records give the moments at which a thread left a CPU and came back, but no
//! stack. So the threads that are blocked are looked at often, which finds all but the shortest waits.

use super::{
    accounts::{Accounts, Cause, Interval},
    snapshot,
};
use crate::{
    kernel::{clock, perf::records::Switch},
    process::{Change, Task, procfs},
    stacks::context::{Stack, UnwindContext},
};
use lineheat_model::profile::{Place, wall::State};
use rustc_hash::FxHashMap;
use std::time::Duration;

const BETWEEN_LOOKS: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Switches {
    threads: FxHashMap<u32, Thread>,
    /// The threads that have blocked since the last look.
    unseen: Vec<u32>,
    was_refused: bool,
}

struct Thread {
    task: Task,
    /// `User` stands for both ways of running.
    state: State,
    since: u64,
    ran: u64,
    /// Where it was seen blocked, and when.
    seen: Option<(Stack, Cause, u64)>,
}

impl Thread {
    fn new(task: Task, state: State, since: u64) -> Self {
        Self {
            task,
            state,
            since,
            ran: 0,
            seen: None,
        }
    }

    /// Accounts for the time until `now`, which is lost unless the thread was in the state that its next record implies.
    fn advance(
        &mut self,
        now: u64,
        was_running: bool,
        accounts: &mut Accounts,
        context: &mut UnwindContext,
    ) {
        let length = now.saturating_sub(self.since);
        let cause = Cause::of(self.state);
        self.since = self.since.max(now);
        // What was seen after this wait belongs to a later one, which is looked at again.
        let seen = self.seen.take().filter(|&(.., time)| time <= now);
        let (spot, cause) = match (self.state.is_running(), was_running) {
            (true, true) => return self.ran += length,
            (false, false) => {
                seen.map_or((Stack::UNKNOWN, cause), |(spot, cause, _)| (spot, cause))
            }
            // It was ready to run at the start, and only now got a CPU.
            (true, false) if self.ran == 0 => (Stack::UNKNOWN, Cause::of(State::Runqueue)),
            _ => (Stack::of(Place::Lost), Cause::of(State::Blocked)),
        };
        accounts.add(
            self.task,
            &Interval::measured(spot, cause, length, now),
            context,
        );
    }
}

impl Switches {
    pub fn switch(
        &mut self,
        switch: &Switch,
        accounts: &mut Accounts,
        context: &mut UnwindContext,
    ) {
        let Switch {
            task,
            time,
            is_out,
            is_preempted,
        } = *switch;
        if context.processes.followed(task).is_none() && !context.processes.awaits(task)
            || context.processes.has_exited(task)
        {
            return;
        }
        let earlier = if is_out { State::User } else { State::Blocked };
        let thread = self
            .threads
            .entry(task.tid)
            .or_insert_with(|| Thread::new(task, earlier, accounts.start));
        thread.advance(time, is_out, accounts, context);
        thread.state = match (is_out, is_preempted) {
            (false, _) => State::User,
            (true, true) => State::Runqueue,
            (true, false) => State::Blocked,
        };
        self.unseen
            .extend((thread.state == State::Blocked).then_some(task.tid));
    }

    pub fn change(
        &mut self,
        change: &Change,
        time: u64,
        accounts: &mut Accounts,
        context: &mut UnwindContext,
    ) {
        match *change {
            Change::Fork { child, parent } if context.processes.followed(parent).is_some() => {
                self.threads
                    .insert(child.tid, Thread::new(child, State::Runqueue, time));
            }
            Change::Exit(task) => {
                if let Some(mut thread) = self.threads.remove(&task.tid) {
                    thread.advance(time, true, accounts, context);
                    accounts.end_thread(task, thread.ran, time, context);
                }
            }
            _ => {}
        }
    }

    /// `earlier` are the threads that were there at the `start`. Returns when to look again.
    pub fn poll(&mut self, earlier: &[Task], start: u64, context: &mut UnwindContext) -> Duration {
        for &task in earlier {
            if self.threads.contains_key(&task.tid) {
                continue;
            }
            let seen = self.look(task, context);
            let is_running = seen.is_none() && procfs::is_runnable(task.tid);
            let state = if is_running {
                State::User
            } else {
                State::Blocked
            };
            self.threads.insert(
                task.tid,
                Thread {
                    seen,
                    ..Thread::new(task, state, start)
                },
            );
        }
        let mut unseen = std::mem::take(&mut self.unseen);
        unseen.sort_unstable();
        unseen.dedup();
        for tid in unseen {
            if let Some(task) = self
                .threads
                .get(&tid)
                .filter(|thread| thread.state == State::Blocked)
                .map(|thread| thread.task)
            {
                let seen = self.look(task, context);
                self.threads
                    .entry(tid)
                    .and_modify(|thread| thread.seen = seen);
            }
        }
        BETWEEN_LOOKS
    }

    fn look(&mut self, task: Task, context: &mut UnwindContext) -> Option<(Stack, Cause, u64)> {
        let taken = snapshot::take(task, context);
        self.was_refused |= taken.is_err();
        taken
            .ok()
            .flatten()
            .map(|(spot, cause)| (spot, cause, clock::now()))
    }

    pub fn finish(
        self,
        end: u64,
        accounts: &mut Accounts,
        context: &mut UnwindContext,
    ) -> Vec<String> {
        for mut thread in self.threads.into_values() {
            thread.advance(end, thread.state.is_running(), accounts, context);
            accounts.end_thread(thread.task, thread.ran, end, context);
        }
        Vec::from_iter(self.was_refused.then(|| snapshot::UNREADABLE.to_owned()))
    }
}
