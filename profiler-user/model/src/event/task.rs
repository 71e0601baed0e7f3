//! What events say about tasks, which are goroutines and the futures that an async runtime polls.

use super::Actor;

/// The reason of a wait in which a task was ready, and waited for a worker. Such a wait has only run-queue time. Its
/// waker, if it has one, is the task that blocked the executor meanwhile.
pub const READY: &str = "task ready";

/// The kernel's thread ids have at most 22 bits, so the high bits of [`Actor::tid`] are free to mark other actors.
const TASK_BIT: u32 = 1 << 31;
const SCHEDULER_BIT: u32 = 1 << 30;

impl Actor {
    /// Returns the task with this number. lineheat numbers the tasks of a run itself.
    pub fn task(pid: u32, number: u32) -> Self {
        Self {
            pid,
            tid: task_id(number),
        }
    }

    /// Returns the actor for what this worker thread does between tasks.
    pub fn as_scheduler(self) -> Self {
        Self {
            tid: self.tid | SCHEDULER_BIT,
            ..self
        }
    }

    /// Whether this is a task, and not a thread.
    pub fn is_task(self) -> bool {
        is_task_id(self.tid)
    }

    /// Whether this is a worker thread between tasks.
    pub fn is_scheduler(self) -> bool {
        !self.is_task() && self.tid & SCHEDULER_BIT != 0
    }
}

/// Returns the value that stands in place of a thread id for the task, or the group of tasks, with this number.
pub fn task_id(number: u32) -> u32 {
    TASK_BIT | number
}

/// Whether a value in place of a thread id comes from [`task_id`].
pub fn is_task_id(tid: u32) -> bool {
    tid & TASK_BIT != 0
}

/// How well a run knows its target's tasks. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskCoverage {
    /// No runtime was found, or none was looked for.
    #[default]
    NoTasks,
    /// Probes reported every switch and every wakeup, for nearly all of the run.
    Probed,
    /// For some of the run the tasks were only polled, so some wakers are not known.
    Polled,
    /// A runtime was not understood, so only its threads are known.
    Missing,
}

/// Why a task was off its thread, or why its worker was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskWait {
    /// The task waited for a timer.
    Sleep,
    /// The task waited to send or receive on a channel, or for a notification or a condition variable.
    Channel,
    /// The task waited for a mutex, a read-write lock or a semaphore.
    Lock,
    /// The task waited for a socket or a pipe, through the runtime's poller.
    Network,
    /// The task waited for other tasks to end.
    Join,
    /// The task waited for several things of different kinds, as in a `select`.
    Select,
    /// The task waited for the garbage collector.
    Collector,
    /// The task waited for something that is not known.
    Other,
    /// One of the runtime's own tasks or threads waited for work. This time is no cost.
    Idle,
}

impl TaskWait {
    const ALL: [Self; 9] = [
        Self::Sleep,
        Self::Channel,
        Self::Lock,
        Self::Network,
        Self::Join,
        Self::Select,
        Self::Collector,
        Self::Other,
        Self::Idle,
    ];

    /// Returns the value of the [reason label](crate::profile::wall::REASON). No system call has such a name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sleep => "task sleep",
            Self::Channel => "task channel",
            Self::Lock => "task mutex",
            Self::Network => "task network",
            Self::Join => "task join",
            Self::Select => "task select",
            Self::Collector => "task gc",
            Self::Other => "task suspended",
            Self::Idle => "idle",
        }
    }

    /// Returns the wait that has this [name](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|wait| wait.name() == name)
    }

    /// Whether a timer or a device ends such a wait, and no other task does.
    pub fn is_external(self) -> bool {
        matches!(self, Self::Sleep | Self::Network)
    }
}
