//! Turns the events of threads into the events of the *tasks* that they run. A task is a goroutine or an async task.
//!
//! A runtime runs many tasks on a few *worker* threads. The kernel sees only the workers, which wait in one place
//! whatever their tasks wait for. [`Tasks`] stands between a source and the [sinks](crate::derive), and makes each task an
//! actor of its own. It has three kinds of input:
//!
//! | Input | From | Tells |
//! |---|---|---|
//! | The events of threads | The kernel | When and where a worker ran, and when it blocked |
//! | [`Signal`]s | Probes in the runtime | When a task stopped, who woke it, and when it went on |
//! | [`Observation`]s | The process's memory | Where a stopped task is, and why it waits |
//!
//! Probes can cost too much, or need rights that the user lacks. The process is then only *polled*: observations give
//! the lengths of waits too, and wakers are not known.
//!
//! | Module | Job |
//! |---|---|
//! | `task` | The state of one task, and the events for one of its waits |
//! | `signals` | Following tasks by signals |
//! | `polling` | Following tasks by observations alone |
//! | `threads` | Giving each event of a thread to the task that the thread was running |
//! | `roots` | The future that a thread drives itself, between the polls of other tasks |
//! | `blockers` | The long polls that kept other tasks waiting |

mod blockers;
mod executor;
mod output;
mod polling;
mod roots;
mod signals;
mod task;
#[cfg(test)]
mod tests;
mod threads;

pub use output::Output;

use executor::Executor;
use lineheat_model::{
    event::{Actor, CallStack, Event, EventKind, NodeId, TaskWait},
    profile::{StackId, ThreadId},
};
use output::{Emitter, Serials};
use rustc_hash::FxHashMap;

/// How a runtime treats its workers.
#[derive(Clone, Copy)]
pub struct Scheduling {
    /// Whether a task keeps its worker until it chooses to stop, even while it is blocked in the kernel.
    pub is_cooperative: bool,
    /// Whether a thread can drive a *root* future itself, as in `block_on`.
    pub has_roots: bool,
}

/// The tasks of one process that run the same function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Group {
    /// The group's row in the profile's table of threads.
    pub row: ThreadId,
    /// What the group's tasks are to the program.
    pub kind: GroupKind,
}

/// What a task is to its program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupKind {
    /// The program ends when this task does.
    Main,
    /// The task belongs to the runtime, as the garbage collector's do.
    Internal,
    /// The program started the task.
    Ordinary,
}

/// Names a task within its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskKey {
    /// The runtime keeps the task at this address. A later task can have the same address.
    Spawned(u64),
    /// The thread with this id drives the future itself.
    Root(u32),
}

/// All that a runtime needs to find one of its spawned tasks again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Identity {
    /// The runtime's number for the task, or 0 if that is not known.
    pub id: u64,
    /// An address that tells which function the task runs, or 0 if that is not known.
    pub entry: u64,
}

/// A task as a probe or an observation describes it.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// The task.
    pub key: TaskKey,
    /// What tells the task from an earlier one with the same key.
    pub identity: Identity,
    /// The task's group.
    pub group: Group,
}

/// What a thread's stack says that the thread is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The thread runs some task of this group.
    Task(Group),
    /// The thread is looking or waiting for work.
    Idle,
    /// The thread does anything else.
    Other,
}

/// A moment in the life of a task or a thread, at which another's path can join its own.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// Nanoseconds since the start of the run.
    pub time: u64,
    /// The task or the thread.
    pub actor: Actor,
    /// The last node on the actor's path.
    pub node: Option<NodeId>,
}

/// One hit of a probe in the runtime.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    /// Nanoseconds since the start of the run.
    pub time: u64,
    /// The thread that hit the probe.
    pub thread: Actor,
    /// The last node on that thread's path, as the kernel has it.
    pub previous: Option<NodeId>,
    /// What happened.
    pub kind: SignalKind,
}

/// The kinds of [`Signal`].
#[derive(Clone, Copy, Debug)]
pub enum SignalKind {
    /// The thread has created the task at this address.
    Create(u64),
    /// The thread is creating the task with this id, whose address is not known yet.
    Spawn(u64),
    /// The thread starts to run a task. The kernel continues the thread's path from `node`.
    Resume {
        /// The task.
        task: Description,
        /// The name of this moment in the wakeup graph.
        node: Option<NodeId>,
    },
    /// The thread stops running its task.
    Stop {
        /// The task, if the probe can tell.
        task: Option<Description>,
        /// Whether the task only gave way to others, and needs no wakeup.
        is_ready: bool,
    },
    /// The thread's task has ended.
    End,
    /// The thread wakes a task.
    Wake {
        /// The task's address, or `None` for the root future of a single-threaded runtime.
        address: Option<u64>,
        /// Where the thread is. Only a wakeup that can end a long wait has a stack.
        stack: Option<StackId>,
        /// What that stack says about the thread.
        role: Role,
        /// The thread that ended this thread's latest wait, if that wait was in the runtime's poller.
        poller_wakeup: Option<Origin>,
    },
}

/// What was found in a process's memory about one task.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// When the reading began, in nanoseconds since the start of the run.
    pub from: u64,
    /// When the reading ended. The task was in the observed state at some moment in between.
    pub until: u64,
    /// The task's state.
    pub state: Observed,
}

impl Observation {
    /// Returns an observation that only shows that a task still exists.
    pub fn unchanged(time: u64) -> Self {
        Self {
            from: time,
            until: time,
            state: Observed::Unchanged,
        }
    }
}

/// The state of a task in an [`Observation`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Observed {
    /// The task was on a thread.
    Running,
    /// The task waited for a worker.
    Ready(Suspension),
    /// The task waited for anything else.
    Waiting(Suspension),
    /// The task has not run since it was last observed.
    Unchanged,
    /// The task has ended.
    Gone,
}

/// Where and why a task is off its thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suspension {
    /// The task's logical stack.
    pub stack: CallStack,
    /// What the task waits for.
    pub reason: TaskWait,
    /// When the task's timer is due, in nanoseconds since the start of the run.
    pub deadline: Option<u64>,
}

/// The tasks of all the processes of one run.
#[derive(Default)]
pub struct Tasks {
    /// The processes that have a runtime, by their ids.
    executors: FxHashMap<u32, Executor>,
    serials: Serials,
}

impl Tasks {
    /// Starts to follow the tasks of a process, by polling. `time` is when their waits start to count.
    pub fn follow(&mut self, pid: u32, scheduling: Scheduling, time: u64) {
        self.executors
            .insert(pid, Executor::new(pid, scheduling, time));
    }

    /// Tells that from now on a process sends a signal at every switch, or that it no longer does.
    pub fn set_probed(&mut self, pid: u32, is_probed: bool, time: u64) {
        if let Some(executor) = self.executors.get_mut(&pid) {
            executor.set_probed(is_probed, time);
        }
    }

    /// Takes in an event of a thread, and hands it on as that of whoever the thread was working for. `role` is what the
    /// event's stack says about the thread.
    pub fn accept(&mut self, mut event: Event, role: Role, output: Output) {
        self.name_task_behind(&mut event);
        let emitter = &mut Emitter::new(output, &mut self.serials);
        match self.executors.get_mut(&event.actor.pid) {
            Some(executor) => executor.accept(event, role, emitter),
            None => emitter.emit(&event),
        }
    }

    /// Replaces a worker that created a thread, or that woke a thread of another process, with the task that it was running.
    fn name_task_behind(&self, event: &mut Event) {
        match &mut event.kind {
            EventKind::Started { creator } => {
                let on_thread = Origin {
                    time: event.time,
                    actor: *creator,
                    node: None,
                };
                if let Some(executor) = self.executors.get(&creator.pid)
                    && let Some(origin) = executor.origin_behind(on_thread)
                {
                    *creator = origin.actor;
                }
            }
            EventKind::Wait(wait) => {
                if let Some(on_thread) = threads::waking_moment(event.time, wait)
                    && on_thread.actor.pid != event.actor.pid
                    && let Some(executor) = self.executors.get(&on_thread.actor.pid)
                    && let Some(origin) = executor.waker_behind(on_thread)
                {
                    threads::set_waker(wait, origin);
                }
            }
            _ => {}
        }
    }

    /// Takes in a hit of a probe.
    pub fn signal(&mut self, mut signal: Signal, output: Output) {
        if let SignalKind::Wake { poller_wakeup, .. } = &mut signal.kind
            && let Some(on_thread) = *poller_wakeup
            && let Some(executor) = self.executors.get(&on_thread.actor.pid)
        {
            let origin = executor.origin_behind(on_thread);
            *poller_wakeup = origin.map(|origin| Origin {
                time: on_thread.time,
                ..origin
            });
        }
        if let Some(executor) = self.executors.get_mut(&signal.thread.pid) {
            executor.signal(&signal, &mut Emitter::new(output, &mut self.serials));
        }
    }

    /// Takes in an observation of a task that may not be known yet.
    pub fn observe(&mut self, pid: u32, task: Description, seen: Observation, output: Output) {
        if let Some(executor) = self.executors.get_mut(&pid) {
            executor.observe(task, seen, &mut Emitter::new(output, &mut self.serials));
        }
    }

    /// Ends the spawned tasks that were not observed since `time`, when a listing of all tasks began.
    pub fn end_unlisted(&mut self, pid: u32, time: u64, output: Output) {
        if let Some(executor) = self.executors.get_mut(&pid) {
            executor.end_unlisted(time, &mut Emitter::new(output, &mut self.serials));
        }
    }

    /// Returns the address of the next task that signals have shown to be stopped, and that has not been observed since.
    /// Answer with [`observe_stopped`](Self::observe_stopped).
    pub fn next_unobserved(&mut self, pid: u32) -> Option<(u64, Identity)> {
        self.executors.get_mut(&pid)?.next_unobserved()
    }

    /// Takes in an observation of a task from [`next_unobserved`](Self::next_unobserved). If the
    /// observation shows no place, the task is offered again after [`retry`](Self::retry).
    pub fn observe_stopped(&mut self, pid: u32, address: u64, seen: Observation, output: Output) {
        if let Some(executor) = self.executors.get_mut(&pid) {
            let emitter = &mut Emitter::new(output, &mut self.serials);
            executor.observe_stopped(address, seen, emitter);
        }
    }

    /// Makes [`next_unobserved`](Self::next_unobserved) offer again the tasks whose observations showed no place.
    pub fn retry(&mut self, pid: u32) {
        if let Some(executor) = self.executors.get_mut(&pid) {
            executor.retry();
        }
    }

    /// Ends the waits of a process that has ended, or that outlives the recording. Its threads' last events may follow.
    pub fn close(&mut self, pid: u32, time: u64, output: Output) {
        if let Some(executor) = self.executors.get_mut(&pid) {
            executor.close(time, &mut Emitter::new(output, &mut self.serials));
        }
    }

    /// Forgets a closed process, whose id now stands for another program.
    pub fn forget(&mut self, pid: u32) {
        self.executors.remove(&pid);
    }

    /// Returns the nodes of the wakeup graph that later events can name, besides those that the kernel holds.
    pub fn live_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.executors.values().flat_map(Executor::live_nodes)
    }
}
