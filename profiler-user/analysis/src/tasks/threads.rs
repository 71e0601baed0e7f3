//! Gives each event of a thread to whoever the thread was working for: a task, its own code, or the runtime's scheduler.

use super::{
    Group, GroupKind, Origin, Role, TaskKey,
    executor::Executor,
    output::Emitter,
    task::{Cause, Wakeup},
};
use lineheat_model::event::{
    Event, EventKind, Exit, MAX_SAMPLED_WAIT, OffCpuTime, PathLink, TaskWait, Wait,
};

/// Whoever a thread was working for.
#[derive(Clone, Copy, PartialEq)]
enum Agent {
    /// The thread ran a task of this group.
    Task(Group),
    /// The thread ran its own code, or its root future.
    Thread,
    /// The thread is a worker, and was between tasks.
    Scheduler,
}

impl Executor {
    pub fn accept(&mut self, mut event: Event, role: Role, emitter: &mut Emitter) {
        let tid = event.actor.tid;
        if matches!(role, Role::Task(_)) {
            self.thread(tid).is_worker = true;
        }
        if event.stack().is_some() {
            self.thread(tid).was_last_idle = role == Role::Idle;
        }
        match event.kind {
            EventKind::Sample(_) => self.accept_activity(event, role, emitter),
            EventKind::Wait(mut wait) => {
                self.resume_root_of_waker(&wait, emitter);
                self.name_waking_task(&event, &mut wait, role);
                event.kind = EventKind::Wait(wait);
                if role == Role::Idle && wait.own.blocked != 0 {
                    self.accept_parking(event, wait, emitter);
                } else {
                    self.accept_activity(event, role, emitter);
                }
            }
            EventKind::Exiting(exit) => self.accept_exit(event, exit, emitter),
            EventKind::Ended { .. } => {
                if self
                    .threads
                    .get(&tid)
                    .is_some_and(|thread| thread.is_worker)
                {
                    event.actor = event.actor.as_scheduler();
                }
                emitter.emit(&event);
            }
            EventKind::Started { .. } => {
                self.threads.remove(&tid);
                emitter.emit(&event);
            }
            _ => emitter.emit(&event),
        }
    }

    /// A thread that wakes another one between two tasks does so for its root, if that has been woken.
    fn resume_root_of_waker(&mut self, wait: &Wait, emitter: &mut Emitter) {
        if let Some(waker) = wait.waker.filter(|waker| waker.actor.pid == self.pid)
            && self.is_probed
            && self.thread(waker.actor.tid).current.is_none()
        {
            self.resume_woken_root(waker.actor.tid, emitter);
        }
    }

    /// Replaces a worker that ended a wait in its own process with the task that it was running. The wait gets no waker if
    /// the runtime itself ended it, or if it was brief: a task's wait for one of the runtime's own locks, or a pool's wait
    /// for the root that it has just woken.
    fn name_waking_task(&mut self, event: &Event, wait: &mut Wait, role: Role) {
        let Some(on_thread) = waking_moment(event.time, wait) else {
            return;
        };
        if on_thread.actor.pid != self.pid {
            return;
        }
        let thread = self.thread(event.actor.tid);
        let own_node = thread.own_node;
        let is_in_task = thread.current.is_some() && role != Role::Idle;
        let keeps_its_path =
            (is_in_task || thread.has_woken_root) && wait.own.blocked <= MAX_SAMPLED_WAIT;
        // A monitor such as Go's sysmon never runs a task. A pool's thread for blocking work does not either, but it works.
        let is_runtime_thread =
            !self.scheduling.has_roots && self.thread(on_thread.actor.tid).is_monitor();
        let poller_wakeup = self.thread(on_thread.actor.tid).poller_wakeup;
        // A task also wakes the poller whenever it sets an earlier timer.
        let is_foreign =
            |cause: &Cause| cause.waker.actor.pid != self.pid || !cause.waker.actor.is_task();
        let relayed = poller_wakeup
            .and_then(|wakeup| wakeup.cause)
            .filter(is_foreign);
        match (self.waker_behind(on_thread), relayed) {
            (Some(origin), _) if !keeps_its_path && !is_runtime_thread => set_waker(wait, origin),
            // A worker's poller has woken the root of this thread, for a write to the root's socket.
            (None, Some(cause))
                if self.does_root_wait_for_network(event.actor.tid, on_thread.time) =>
            {
                wait.waker = Some(cause.waker);
                wait.link = wait.link.map(|link| PathLink {
                    previous: cause.node,
                    ..link
                });
            }
            _ => {
                wait.waker = None;
                wait.on_path.blocked = wait.own.blocked;
                if let Some(link) = &mut wait.link {
                    link.previous = own_node.or(link.previous);
                }
            }
        }
    }

    /// Takes in a wait in which the runtime had parked the thread.
    fn accept_parking(&mut self, mut event: Event, mut wait: Wait, emitter: &mut Emitter) {
        let tid = event.actor.tid;
        let start = event
            .time
            .saturating_sub(wait.own.runqueue + wait.own.blocked);
        let is_in_poller = emitter
            .name_of(wait.reason)
            .is_some_and(|call| call.starts_with("epoll"));
        let previous = wait.link.and_then(|link| link.previous);
        self.thread(tid).poller_wakeup = wait.waker.filter(|_| is_in_poller).map(|waker| Wakeup {
            time: event.time,
            cause: Some(Cause {
                waker,
                node: previous,
                is_through_poller: true,
            }),
        });

        let mut reason = TaskWait::Idle;
        if self.thread(tid).is_worker {
            // Not every way in which a task can leave its thread has a probe.
            self.stop_task_of(tid, start, false);
            if self.is_probed {
                self.park_around_root(tid, start..event.time, wait.stack, emitter);
            }
        } else if self.park_as_root(&event, &wait, emitter) {
            return;
        } else if self.scheduling.has_roots
            && (tid == self.pid || self.tasks.contains_key(&TaskKey::Root(tid)))
        {
            reason = TaskWait::Other;
        }
        wait.reason = Some(emitter.reason(reason.name()));
        event.kind = EventKind::Wait(wait);
        let agent = if self.thread(tid).is_worker {
            event.actor = event.actor.as_scheduler();
            Agent::Scheduler
        } else {
            Agent::Thread
        };
        self.emit_on_path(event, tid, agent, reason != TaskWait::Idle, emitter);
    }

    /// Takes in a tick, or a wait that is the doing of the code on the thread.
    fn accept_activity(&mut self, mut event: Event, role: Role, emitter: &mut Emitter) {
        let tid = event.actor.tid;
        let agent = self.hand_to_agent(&mut event, role, emitter);
        let is_root_of_worker = agent == Agent::Thread && self.thread(tid).is_worker;
        if matches!(agent, Agent::Task(_)) || is_root_of_worker {
            self.mark_worker_as_held(&mut event, tid, emitter);
        }
        self.emit_on_path(event, tid, agent, role != Role::Idle, emitter);
    }

    /// Gives a thread's event the actor and the row of whoever the thread was working for.
    fn hand_to_agent(&mut self, event: &mut Event, role: Role, emitter: &mut Emitter) -> Agent {
        let tid = event.actor.tid;
        let current = self.thread(tid).current;
        if let Some(task) = current.and_then(|key| self.tasks.get(&key))
            && let Some(group) = task.group
        {
            event.actor = task.actor;
            event.thread = Some(group.row);
            return Agent::Task(group);
        }
        let agent = match role {
            Role::Task(group) => Agent::Task(group),
            _ if !self.thread(tid).is_worker => return Agent::Thread,
            Role::Other if self.is_root_running(tid, emitter) => return Agent::Thread,
            Role::Other | Role::Idle => Agent::Scheduler,
        };
        if let Agent::Task(group) = agent {
            event.thread = Some(group.row);
        }
        // Until the probes tell which task runs, the thread stands for that task.
        if agent == Agent::Scheduler || self.thread(tid).has_resumed_task {
            event.actor = event.actor.as_scheduler();
        }
        agent
    }

    /// Whether a worker that is neither idle nor in a task is running its root.
    fn is_root_running(&mut self, tid: u32, emitter: &mut Emitter) -> bool {
        if self.is_probed {
            self.resume_woken_root(tid, emitter);
        }
        let root = self.tasks.get(&TaskKey::Root(tid));
        root.is_some_and(|root| root.pause.is_none() || !self.is_probed)
    }

    fn mark_worker_as_held(&mut self, event: &mut Event, tid: u32, emitter: &mut Emitter) {
        let stack = event.stack().and_then(|stack| stack.place.stack());
        let length = match &mut event.kind {
            EventKind::Sample(sample) => {
                let Some(tick) = &mut sample.tick else {
                    return;
                };
                tick.reason = Some(emitter.holding_worker(tick.reason));
                tick.nanoseconds
            }
            EventKind::Wait(wait) if self.scheduling.is_cooperative || wait.own.blocked == 0 => {
                wait.reason = Some(emitter.holding_worker(wait.reason));
                wait.own.blocked
            }
            _ => return,
        };
        if let Some(stack) = stack.filter(|_| self.is_probed && self.scheduling.is_cooperative) {
            self.thread(tid).poll.add(stack, length);
        }
        // A polled root looks suspended even while it runs, so its wait is shortened by what it is seen to do.
        if !self.is_probed
            && event.actor.tid == tid
            && let Some(root) = self.tasks.get_mut(&TaskKey::Root(tid))
            && root.row() == event.thread
        {
            root.ran_in_pause += length;
        }
    }

    /// Links a tick or a wait of the thread `tid` into its path, and emits it. `is_work` is false for an idle thread.
    fn emit_on_path(
        &mut self,
        mut event: Event,
        tid: u32,
        agent: Agent,
        is_work: bool,
        emitter: &mut Emitter,
    ) {
        if !self.is_probed && self.final_exit.is_none() {
            let kind = match agent {
                Agent::Task(group) => group.kind,
                Agent::Thread if tid == self.pid => GroupKind::Main,
                Agent::Thread | Agent::Scheduler => GroupKind::Ordinary,
            };
            self.link_into_shared_path(&mut event, kind, is_work);
        }
        let has_waker = matches!(event.kind, EventKind::Wait(wait) if wait.waker.is_some());
        let time = event.time;
        if let Some(link) = link_of(&mut event) {
            self.thread(tid).last_event = Some((link.node, time));
            if self.is_probed && agent != Agent::Scheduler {
                self.link_to_task(link, tid, agent, has_waker);
            }
            if self.is_probed && agent != Agent::Scheduler && is_work {
                // If the probes are removed, the shared path goes on from the latest work.
                self.shared_path.latest = Some(link.node);
            }
            if agent == Agent::Thread {
                let is_probed = self.is_probed;
                let thread = self.thread(tid);
                // A root that answers at once ends a wait too short to be reported. The kernel does not know of the root,
                // and would continue this thread's path from the task that the root's thread ran last.
                if is_probed && thread.has_woken_root && !has_waker {
                    link.previous = thread.own_node.or(link.previous);
                }
                thread.own_node = Some(link.node);
                thread.own_until = time;
            }
        }
        emitter.emit(&event);
    }

    /// Appends an event to the path of the task or the root that a thread runs. The kernel's own link would leave that path
    /// at every brief wait for one of the runtime's locks.
    fn link_to_task(&mut self, link: &mut PathLink, tid: u32, agent: Agent, has_waker: bool) {
        let root = (agent == Agent::Thread).then_some(TaskKey::Root(tid));
        let thread = self.threads.entry(tid).or_default();
        if let Some(key) = thread.current.or(root)
            && let Some(task) = self.tasks.get_mut(&key)
            && let Some(previous) = task.node.replace(link.node)
            && !has_waker
            && (thread.has_resumed_task || task.was_ever_sighted())
        {
            link.previous = Some(previous);
        }
    }

    fn link_into_shared_path(&mut self, event: &mut Event, kind: GroupKind, is_work: bool) {
        let time = event.time;
        let path = &mut self.shared_path;
        if !std::mem::replace(&mut path.has_start, true) && path.end.is_none() {
            // The process's path starts where that of the thread with its first event had got to.
            path.end = link_of(event).and_then(|link| link.previous);
        }
        let may_join = is_work && path.is_open_to(kind);
        let is_on_path = match &mut event.kind {
            EventKind::Sample(sample) => {
                let length = sample.tick.map_or(0, |tick| tick.nanoseconds);
                let has_room = time.saturating_sub(path.covered) >= length / 2;
                if may_join && has_room {
                    path.covered += length;
                }
                may_join && has_room
            }
            EventKind::Wait(wait) => {
                let is_for_other_process =
                    wait.waker.is_some_and(|waker| waker.actor.pid != self.pid);
                if may_join && is_for_other_process {
                    // The kernel's link leads into that process, whose path covers all the time so far.
                    path.end = wait.link.map(|link| link.node);
                    path.covered = path.covered.max(time);
                    return;
                }
                wait.on_path = OffCpuTime::default();
                if may_join {
                    wait.on_path.blocked = path.claim(wait.own.blocked, time);
                    wait.on_path.runqueue = path.claim(wait.own.runqueue, time);
                }
                may_join
            }
            _ => false,
        };
        if let Some(link) = link_of(event) {
            *link = path.link(link.node, is_on_path);
        }
    }

    fn accept_exit(&mut self, mut event: Event, mut exit: Exit, emitter: &mut Emitter) {
        let tid = event.actor.tid;
        if !exit.ends_process || self.final_exit.is_some() {
            if self.thread(tid).has_resumed_task && !self.tasks.contains_key(&TaskKey::Root(tid)) {
                event.actor = event.actor.as_scheduler();
            }
            if !self.is_probed && self.final_exit.is_none() {
                exit.path_end = self.shared_path.end.or(exit.path_end);
            }
            event.kind = EventKind::Exiting(exit);
            return emitter.emit(&event);
        }
        if self.is_probed && self.thread(tid).current.is_none() {
            self.resume_woken_root(tid, emitter);
            self.resume_root(tid, event.time, emitter);
        }
        self.hand_to_agent(&mut event, Role::Other, emitter);
        let key = self.thread(tid).current.unwrap_or(TaskKey::Root(tid));
        exit.path_end = self
            .tasks
            .get(&key)
            .and_then(|task| task.node)
            .or(exit.path_end);
        self.close(event.time, emitter);
        if !self.is_probed {
            exit.path_end = self.shared_path.end.or(exit.path_end);
        }
        self.final_exit = Some(Origin {
            time: event.time,
            actor: event.actor,
            node: exit.path_end,
        });
        event.kind = EventKind::Exiting(exit);
        emitter.emit(&event);
    }
}

/// Returns the moment in the life of the waking thread at which a wait was ended. The wait's event came at `end`.
pub fn waking_moment(end: u64, wait: &Wait) -> Option<Origin> {
    Some(Origin {
        time: end.saturating_sub(wait.own.runqueue),
        actor: wait.waker?.actor,
        node: wait.link.and_then(|link| link.previous),
    })
}

/// Replaces the waker of a wait, and makes the wait's path go back through it.
pub fn set_waker(wait: &mut Wait, origin: Origin) {
    if let Some(waker) = &mut wait.waker {
        waker.actor = origin.actor;
    }
    if let Some(link) = &mut wait.link {
        link.previous = origin.node.or(link.previous);
    }
}

fn link_of(event: &mut Event) -> Option<&mut PathLink> {
    match &mut event.kind {
        EventKind::Sample(sample) => sample.tick.as_mut()?.link.as_mut(),
        EventKind::Wait(wait) => wait.link.as_mut(),
        _ => None,
    }
}
