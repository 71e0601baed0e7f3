//! The state of one process that has a runtime: its tasks, and the threads that run them.

use super::{
    Description, GroupKind, Origin, Scheduling, TaskKey,
    blockers::{Blockers, Poll},
    output::Emitter,
    polling::SharedPath,
    task::{Resumption, StandIns, Surroundings, Task, Wakeup},
};
use lineheat_model::event::{Actor, NodeId};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

/// A thread remembers this many of the tasks that it ran last. A wait that it ended is reported only when the woken
/// thread runs, and by then this thread may have gone on to other tasks.
const MAX_PAST_RUNS: usize = 64;
/// An idle CPU starts a woken thread within this many nanoseconds, even in a virtual machine on a busy host.
const MAX_IDLE_EXIT: u64 = 10_000_000;

pub struct Executor {
    pub pid: u32,
    pub scheduling: Scheduling,
    pub is_probed: bool,
    /// Whether the process has ended, or the recording has.
    pub is_closed: bool,
    pub tasks: FxHashMap<TaskKey, Task>,
    pub threads: FxHashMap<u32, Thread>,
    /// The tasks that are being created and have not run yet, by their ids.
    pub births: BTreeMap<u64, Birth>,
    /// The addresses of the tasks that have stopped and have not been observed since, oldest first.
    pub unobserved: Vec<u64>,
    /// The addresses of the stopped tasks whose observations showed no place.
    pub to_retry: Vec<u64>,
    pub blockers: Blockers,
    pub stand_ins: StandIns,
    /// The process's one path while it is polled.
    pub shared_path: SharedPath,
    pub followed_since: u64,
    /// When all tasks were last listed, or else `followed_since`.
    pub last_listing: u64,
    /// The call that ended the process.
    pub final_exit: Option<Origin>,
}

/// The creation of a task.
#[derive(Clone, Copy)]
pub struct Birth {
    pub creator: Origin,
    /// Whether the runtime created the task, as it does for a timer's function.
    pub is_internal: bool,
}

#[derive(Default)]
pub struct Thread {
    /// Whether the thread has been seen to run a task.
    pub is_worker: bool,
    /// Whether a probe has reported that the thread ran a task.
    pub has_resumed_task: bool,
    /// Whether the thread has woken the root of a single-threaded runtime on another thread, as a pool's thread does.
    pub has_woken_root: bool,
    /// Whether the thread was looking or waiting for work at its latest tick or wait.
    pub was_last_idle: bool,
    /// The task that the thread is running. It is known only while the process is probed.
    pub current: Option<TaskKey>,
    pub poll: Poll,
    /// The last node on the path of `current` when that was resumed.
    pub resumed_node: Option<NodeId>,
    /// The moments at which the thread began its latest polls, each with the thread's node from before. The oldest is first.
    pub poll_starts: VecDeque<Origin>,
    /// The thread's earlier polls, oldest first.
    pub past_runs: VecDeque<PastRun>,
    /// The node and the time of the thread's latest tick or wait, for whoever it was working.
    pub last_event: Option<(NodeId, u64)>,
    /// The end of the last event that the thread had as an actor of its own.
    pub own_until: u64,
    /// The node of that event.
    pub own_node: Option<NodeId>,
    /// The wakeup that ended the thread's latest wait in the runtime's poller, unless the thread has run a task since.
    pub poller_wakeup: Option<Wakeup>,
}

/// A poll that has ended.
pub struct PastRun {
    start: u64,
    /// The last node on the task's path at `start`.
    first_node: Option<NodeId>,
    /// The task, as of the poll's end.
    end: Origin,
    is_internal: bool,
}

impl Thread {
    pub fn is_monitor(&self) -> bool {
        self.was_last_idle && !self.has_resumed_task
    }

    pub fn note_poll_start(&mut self, start: Origin) {
        if self.poll_starts.len() == MAX_PAST_RUNS {
            self.poll_starts.pop_front();
        }
        self.poll_starts.push_back(start);
    }

    /// Returns when the thread last finished running a task.
    pub fn last_poll_end(&self) -> u64 {
        self.past_runs.back().map_or(0, |run| run.end.time)
    }
}

impl Executor {
    pub fn new(pid: u32, scheduling: Scheduling, time: u64) -> Self {
        Self {
            pid,
            scheduling,
            is_probed: false,
            is_closed: false,
            tasks: FxHashMap::default(),
            threads: FxHashMap::default(),
            births: BTreeMap::new(),
            unobserved: Vec::new(),
            to_retry: Vec::new(),
            blockers: Blockers::default(),
            stand_ins: StandIns::default(),
            shared_path: SharedPath::starting_at(time),
            followed_since: time,
            last_listing: time,
            final_exit: None,
        }
    }

    pub fn thread(&mut self, tid: u32) -> &mut Thread {
        self.threads.entry(tid).or_default()
    }

    pub fn actor_of_thread(&self, tid: u32) -> Actor {
        Actor { pid: self.pid, tid }
    }

    /// Returns the described task if it is known. A known task at the same address that is another one has ended.
    pub fn find(&mut self, described: &Description, emitter: &mut Emitter) -> Option<&mut Task> {
        let known = self.tasks.get(&described.key)?;
        let id = described.identity.id;
        if id != 0 && known.identity.id != 0 && known.identity.id != id {
            let stopped = known.pause.map_or(known.last_observed, |pause| pause.since);
            self.end_task(described.key, stopped, emitter);
        }
        let task = self.tasks.get_mut(&described.key)?;
        describe(task, described);
        Some(task)
    }

    /// Adds a task that is running, and emits its start.
    pub fn add_task(&mut self, key: TaskKey, birth: Birth, emitter: &mut Emitter) -> &mut Task {
        let mut task = Task::new(emitter.new_actor(self.pid));
        task.node = birth.creator.node;
        task.is_internal = birth.is_internal;
        task.last_observed = birth.creator.time;
        task.emit_start(birth.creator.actor, birth.creator.time, emitter);
        self.tasks.entry(key).insert_entry(task).into_mut()
    }

    pub fn end_task(&mut self, key: TaskKey, time: u64, emitter: &mut Emitter) {
        if let Some(task) = self.tasks.remove(&key) {
            task.emit_exit(time, emitter);
        }
    }

    /// Ends a task's pause while the process is probed. `node` names the task's last event, if the kernel has chosen that.
    pub fn resume(&mut self, key: TaskKey, time: u64, node: Option<NodeId>, emitter: &mut Emitter) {
        let Some(task) = self.tasks.get_mut(&key) else {
            return;
        };
        let mut path_from = 0;
        if task.node.is_none() {
            // The task is known from polling, when its process had one path.
            task.node = self.shared_path.end;
            path_from = self.shared_path.covered;
        }
        let resumption = Resumption {
            time,
            node,
            path_from,
        };
        let surroundings = Surroundings {
            blockers: &self.blockers,
            stand_ins: &mut self.stand_ins,
        };
        task.resume(resumption, surroundings, emitter);
        if !task.is_internal {
            self.shared_path.latest = task.node;
        }
    }

    /// Notes that a thread has finished running a task.
    pub fn end_poll(&mut self, tid: u32, key: TaskKey, time: u64) {
        let Some(task) = self.tasks.get(&key) else {
            return;
        };
        let thread = self.threads.entry(tid).or_default();
        if self.scheduling.is_cooperative {
            self.blockers.add(&thread.poll, task.actor, time);
        }
        if thread.past_runs.len() == MAX_PAST_RUNS {
            thread.past_runs.pop_front();
        }
        thread.past_runs.push_back(PastRun {
            start: thread.poll.start,
            first_node: thread.resumed_node.take(),
            end: task.origin_at(time),
            is_internal: task.is_internal,
        });
        thread.poll.restart(time);
    }

    /// Like [`Self::origin_behind`], for the moment at which a thread woke another one.
    ///
    /// The wakeup's time is inexact. It is late by the time that an idle CPU takes to start the woken thread, and
    /// early by the shorter waits that are reported with this one. So the waker may seem to be in another poll, or in
    /// none. The waker's node is exact, and corrects that time.
    pub fn waker_behind(&self, mut on_thread: Origin) -> Option<Origin> {
        let tid = on_thread.actor.tid;
        let thread = self.threads.get(&tid).filter(|_| self.is_probed);
        let Some(thread) = thread.filter(|_| on_thread.node.is_some()) else {
            return self.origin_behind(on_thread);
        };
        if let Some((node, time)) = thread.last_event
            && on_thread.node == Some(node)
        {
            on_thread.time = on_thread.time.max(time);
        }
        let mut starts = thread.poll_starts.iter().rev();
        if let Some(next_poll) = starts.find(|start| start.node == on_thread.node) {
            on_thread.time = on_thread.time.min(next_poll.time.saturating_sub(1));
        }
        // The kernel gives a root's polls no nodes, so on a root's thread the last node can be that of any earlier task.
        if self.tasks.contains_key(&TaskKey::Root(tid)) {
            return self.origin_behind(on_thread);
        }
        let is_its_poll = |run: &&PastRun| {
            [run.first_node, run.end.node].contains(&on_thread.node)
                && (run.end.time..run.end.time + MAX_IDLE_EXIT).contains(&on_thread.time)
        };
        match thread.past_runs.iter().rev().find(is_its_poll) {
            Some(run) => (!run.is_internal).then_some(Origin {
                node: on_thread.node,
                ..run.end
            }),
            None => self.origin_behind(on_thread),
        }
    }

    /// Returns who was acting on a thread at the moment `on_thread`: a task, or else the thread itself. Returns `None` if
    /// that was the runtime, between tasks or in one of its own.
    pub fn origin_behind(&self, on_thread: Origin) -> Option<Origin> {
        let Origin { time, actor, .. } = on_thread;
        if let Some(exit) = self.final_exit.filter(|exit| exit.time <= time) {
            return Some(exit);
        }
        if !self.is_probed {
            let node = self.shared_path.end.or(on_thread.node);
            return Some(Origin { node, ..on_thread });
        }
        let root = TaskKey::Root(actor.tid);
        // A task that was already running when the probes were placed counts as its thread.
        let Some(thread) = self
            .threads
            .get(&actor.tid)
            .filter(|thread| thread.has_resumed_task)
        else {
            return Some(
                self.tasks
                    .get(&root)
                    .map_or(on_thread, |root| root.origin_at(time)),
            );
        };
        if time < thread.poll.start {
            let mut past_runs = thread.past_runs.iter().rev();
            let run = past_runs.find(|run| (run.start..run.end.time).contains(&time))?;
            return (!run.is_internal).then_some(Origin { time, ..run.end });
        }
        let task = self.tasks.get(&thread.current.unwrap_or(root))?;
        (task.pause.is_none() && !task.is_internal).then(|| task.origin_at(time))
    }

    /// Emits the waits that are still going on at `time`, and forgets the tasks.
    pub fn close(&mut self, time: u64, emitter: &mut Emitter) {
        if std::mem::replace(&mut self.is_closed, true) {
            return;
        }
        let mut keys = Vec::from_iter(self.tasks.keys().copied());
        keys.sort_unstable_by_key(|key| self.tasks[key].actor.tid);
        for key in keys {
            let task = &self.tasks[&key];
            // Without an id, a task that has ended looks like one that waits.
            let may_have_ended = task.identity.id == 0 && matches!(key, TaskKey::Spawned(_));
            if task.pause.is_none() || task.group.is_none() || may_have_ended {
                continue;
            }
            if self.is_probed {
                self.resume(key, time, None, emitter);
            } else {
                self.end_polled_wait(key, time, false, emitter);
            }
        }
        self.tasks = FxHashMap::default();
        self.births.clear();
        self.unobserved = Vec::new();
        for thread in self.threads.values_mut() {
            thread.current = None;
        }
    }

    pub fn live_nodes(&self) -> Vec<NodeId> {
        let mut nodes = Vec::from_iter(self.shared_path.end);
        nodes.extend(self.shared_path.latest);
        nodes.extend(self.final_exit.and_then(|exit| exit.node));
        for task in self.tasks.values() {
            nodes.extend(task.node);
            nodes.extend(task.pause.and_then(|pause| pause.wakeup?.cause?.node));
        }
        for thread in self.threads.values() {
            nodes.extend(thread.own_node);
            nodes.extend(thread.poller_wakeup.and_then(|wakeup| wakeup.cause?.node));
        }
        nodes.extend(self.births.values().filter_map(|birth| birth.creator.node));
        nodes
    }
}

/// Gives a task what a probe or an observation knows about it.
pub fn describe(task: &mut Task, described: &Description) {
    task.identity = described.identity;
    task.group = Some(described.group);
    match described.group.kind {
        GroupKind::Internal => task.is_internal = true,
        GroupKind::Main => task.is_internal = false,
        GroupKind::Ordinary => {}
    }
}
