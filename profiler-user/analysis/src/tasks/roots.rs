//! Follows a *root*, which is the future that a thread drives itself, such as the body of `#[tokio::main]`.
//!
//! A root is no task to its runtime, and no probe marks its polls. It keeps its thread's actor, and is observed all the time.
//! There are two cases:
//!
//! - A thread that runs no tasks parks exactly while its root waits. So each such wait of the thread becomes the root's.
//! - The thread of a single-threaded runtime also runs tasks. A probe reports when its root is woken. The root is taken
//!   to have stopped once the thread runs a task or parks, and to run again at the first sign of that after a wakeup.

use super::{
    Description, TaskKey,
    executor::{Executor, describe},
    output::Emitter,
    task::{Cause, Pause, Task, Wakeup},
};
use lineheat_model::event::{CallStack, Event, MAX_SAMPLED_WAIT, OffCpuTime, TaskWait, Wait};
use std::ops::Range;

/// A root is found within this many nanoseconds of its first wait, so that wait is taken to reach back this far at most.
const MAX_DISCOVERY_DELAY: u64 = 20_000_000;

impl Executor {
    /// Adds the root of a thread when it is first observed.
    pub fn add_root(&mut self, tid: u32, described: &Description, time: u64) {
        let mut root = Task::new(self.actor_of_thread(tid));
        describe(&mut root, described);
        root.last_observed = time;
        let thread = self.thread(tid);
        root.node = thread.own_node;
        if thread.has_resumed_task {
            let earliest = time.saturating_sub(MAX_DISCOVERY_DELAY);
            root.pause = Some(Pause::waiting(thread.own_until.max(earliest)));
        }
        self.tasks.insert(described.key, root);
    }

    /// Starts a pause of the thread's root, if that is running.
    pub fn suspend_root(&mut self, tid: u32, time: u64) {
        let since = time.max(self.thread(tid).own_until);
        let key = TaskKey::Root(tid);
        if let Some(root) = self.tasks.get_mut(&key)
            && root.pause.is_none()
        {
            root.pause = Some(Pause::waiting(since));
            self.end_poll(tid, key, since);
        }
    }

    /// Takes in a wakeup of the root of a single-threaded runtime, from the thread `waker`.
    pub fn wake_root(&mut self, waker: u32, wakeup: Wakeup, emitter: &mut Emitter) {
        let Some(tid) = self.owner_of_root(waker) else {
            return;
        };
        self.thread(waker).has_woken_root |= waker != tid;
        let thread = self.thread(tid);
        let is_between_tasks = thread.current.is_none();
        let poll_start = thread.poll.start;
        let last_poll_end = thread.last_poll_end();
        if self
            .root_woken_at(tid)
            .is_some_and(|time| time < last_poll_end)
        {
            // The root must have run since its last wakeup, to ask for this one.
            self.resume_woken_root(tid, emitter);
            self.suspend_root(tid, last_poll_end);
            self.thread(tid).poll.start = poll_start;
        }
        if self.tasks[&TaskKey::Root(tid)].pause.is_some() {
            self.wake(TaskKey::Root(tid), wakeup);
        }
        // The runtime polls its root straight after it has fired timers or read events.
        if tid == waker && is_between_tasks {
            self.resume_woken_root(tid, emitter);
        }
    }

    /// Returns the thread whose root `waker` wakes. That cannot be told if several other threads have roots.
    fn owner_of_root(&self, waker: u32) -> Option<u32> {
        let mut owners = self.threads.iter().filter_map(|(&tid, thread)| {
            let has_root = self.tasks.contains_key(&TaskKey::Root(tid));
            (thread.is_worker && has_root).then_some(tid)
        });
        if owners.clone().any(|tid| tid == waker) {
            return Some(waker);
        }
        owners.next().filter(|_| owners.next().is_none())
    }

    /// Whether a thread's root was waiting for the network when it was last observed before `time`.
    pub fn does_root_wait_for_network(&self, tid: u32, time: u64) -> bool {
        let root = self.tasks.get(&TaskKey::Root(tid));
        let place = root.and_then(|root| root.place_during(&(0..time)));
        place.is_some_and(|place| place.reason == TaskWait::Network)
    }

    fn root_woken_at(&self, tid: u32) -> Option<u64> {
        Some(self.tasks.get(&TaskKey::Root(tid))?.pause?.wakeup?.time)
    }

    /// Resumes a thread's root if that has been woken, as of the first moment since then at which the thread was free.
    pub fn resume_woken_root(&mut self, tid: u32, emitter: &mut Emitter) {
        if let Some(woken) = self.root_woken_at(tid) {
            let time = woken.max(self.thread(tid).last_poll_end());
            self.resume_root(tid, time, emitter);
        }
    }

    /// Ends the pause of a thread's root, if it has one.
    pub fn resume_root(&mut self, tid: u32, time: u64, emitter: &mut Emitter) {
        let key = TaskKey::Root(tid);
        if self.tasks.get(&key).is_none_or(|root| root.pause.is_none()) {
            return;
        }
        self.resume(key, time, None, emitter);
        let thread = self.thread(tid);
        thread.own_until = time;
        if thread.current.is_none() {
            thread.poll.restart(time);
        }
    }

    /// Follows a root through a wait in which its worker thread was parked at `stack`.
    pub fn park_around_root(
        &mut self,
        tid: u32,
        parked: Range<u64>,
        stack: CallStack,
        emitter: &mut Emitter,
    ) {
        if let Some(root) = self.tasks.get_mut(&TaskKey::Root(tid)) {
            root.fallback_stack = stack;
        }
        match self.root_woken_at(tid) {
            Some(woken) if woken > parked.start => self.resume_root(tid, parked.end, emitter),
            _ => {
                self.resume_woken_root(tid, emitter);
                self.suspend_root(tid, parked.start);
            }
        }
    }

    /// Emits a wait in which a thread that runs no tasks was parked, as a wait of its root. Returns false, and emits
    /// nothing, if it is not known where the root was.
    pub fn park_as_root(&mut self, event: &Event, wait: &Wait, emitter: &mut Emitter) -> bool {
        let tid = event.actor.tid;
        let key = TaskKey::Root(tid);
        let woken = event.time.saturating_sub(wait.own.runqueue);
        let since = woken.saturating_sub(wait.own.blocked);
        let Some(root) = self.tasks.get_mut(&key) else {
            return false;
        };
        let has_stand_in = wait.own.blocked <= MAX_SAMPLED_WAIT
            && self
                .stand_ins
                .contains_key(&(root.row(), wait.waker.is_some()));
        let place = root.place_during(&(since..woken));
        if place.is_none() && !has_stand_in {
            return false;
        }
        let previous = wait.link.and_then(|link| link.previous);
        let cause = wait.waker.map(|waker| Cause {
            waker,
            node: previous,
            is_through_poller: place.is_some_and(|place| place.reason == TaskWait::Network),
        });
        root.pause = Some(Pause {
            since,
            wakeup: Some(Wakeup { time: woken, cause }),
        });
        if self.is_probed {
            self.resume(key, woken, None, emitter);
        } else {
            self.end_polled_wait(key, woken, true, emitter);
        }

        // The thread itself then waited for a CPU.
        let Some(root) = self.tasks.get_mut(&key) else {
            return true;
        };
        let stack = place.map_or(wait.stack, |place| place.stack);
        let mut queued = Wait::measured(stack, OffCpuTime::runqueue(wait.own.runqueue));
        queued.on_path.runqueue = wait.on_path.runqueue;
        queued.may_be_sampled = wait.may_be_sampled;
        root.emit_wait(queued, event.time, wait.link.map(|link| link.node), emitter);
        self.thread(tid).own_until = event.time;
        true
    }
}
