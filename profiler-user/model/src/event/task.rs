//! What events say about tasks, which are goroutines and the futures that an async runtime polls.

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
