//! How a profile stores wall time: the names of its metrics, and the labels of its samples.

use super::{LabelValue, LabelsId, Profile, StackId};
use crate::event::{READY, TaskWait};

/// The state of a thread at one moment. The variants are in the order of [`METRICS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadState {
    /// On a CPU, in user code.
    User,
    /// On a CPU, in the kernel.
    Kernel,
    /// Off-CPU, and waiting for something other than a CPU.
    Blocked,
    /// Off-CPU, and ready to run.
    Runqueue,
}

impl ThreadState {
    /// Every state, in the order of [`METRICS`].
    pub const ALL: [Self; 4] = [Self::User, Self::Kernel, Self::Blocked, Self::Runqueue];

    /// Returns the value of the [`STATE`] label.
    pub fn name(self) -> &'static str {
        METRICS[self as usize].trim_end_matches("_ns")
    }

    /// Returns the words that follow a share of time in this state.
    pub const fn words(self) -> &'static str {
        match self {
            Self::User => "in user code",
            Self::Kernel => "in the kernel",
            Self::Blocked => "blocked off-CPU",
            Self::Runqueue => "waiting for a CPU",
        }
    }

    /// Whether the thread is on a CPU.
    pub fn is_running(self) -> bool {
        matches!(self, Self::User | Self::Kernel)
    }
}

/// The name of the metric of each [`ThreadState`], and then the name of their sum.
pub const METRICS: [&str; 5] = [
    "user_ns",
    "kernel_ns",
    "blocked_ns",
    "runqueue_ns",
    "wall_ns",
];
/// The index of the sum in [`METRICS`].
pub const WALL: usize = 4;
/// The name of the wall time on which a command's end depended.
pub const CRITICAL: &str = "critical_ns";
/// The name of the wall time of the threads that were not idle. A profile has it if it has no critical path.
pub const ACTIVE: &str = "active_ns";

/// The label whose text is the [name](ThreadState::name) of the thread's state.
pub const STATE: &str = "state";
/// The label whose text says why the thread was in the kernel or blocked. It is usually a system call's name.
pub const REASON: &str = "reason";
/// The label whose text is `disk` if the kernel reported that the thread waited for a disk.
pub const DEVICE: &str = "device";
/// The label whose text is `held` if a task kept one of its runtime's workers from other tasks.
pub const WORKER: &str = "worker";
/// The label that holds the stack at which another thread ended the wait.
pub const WAKER: &str = "waker";
/// The label that holds the stack at which another thread waited for this part of the critical path. A sample has
/// several if that thread was waited for in its turn, with the outermost waiter first.
pub const WAITER: &str = "waiter";

/// The labels of one sample of wall time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateLabels<'a> {
    /// The value of [`STATE`].
    pub state: ThreadState,
    /// The value of [`REASON`].
    pub reason: Option<&'a str>,
    /// Whether the sample has a [`DEVICE`] label.
    pub is_for_disk: bool,
    /// Whether the sample has a [`WORKER`] label.
    pub holds_worker: bool,
    /// The value of [`WAKER`].
    pub waker: Option<StackId>,
}

impl<'a> StateLabels<'a> {
    /// Reads a sample's labels. Returns `None` for a sample that is not of wall time.
    pub fn of(profile: &'a Profile, labels: Option<LabelsId>) -> Option<Self> {
        let mut state = None;
        let mut reason = None;
        let mut is_for_disk = false;
        let mut holds_worker = false;
        let mut waker = None;
        for label in &profile.labels[labels?] {
            match (label.name.as_str(), &label.value) {
                (STATE, LabelValue::Text(name)) => {
                    state = ThreadState::ALL
                        .into_iter()
                        .find(|state| state.name() == name);
                }
                (REASON, LabelValue::Text(text)) => reason = Some(text.as_str()),
                (DEVICE, LabelValue::Text(_)) => is_for_disk = true,
                (WORKER, LabelValue::Text(_)) => holds_worker = true,
                (WAKER, LabelValue::Stack(stack)) => waker = Some(*stack),
                _ => {}
            }
        }
        Some(Self {
            state: state?,
            reason,
            is_for_disk,
            holds_worker,
            waker,
        })
    }

    /// Returns why a task was suspended, if the sample is of that or of an idle worker.
    pub fn task_wait(&self) -> Option<TaskWait> {
        TaskWait::named(self.reason?)
    }

    /// Whether a task was ready, and waited for one of its runtime's workers.
    pub fn is_waiting_for_worker(&self) -> bool {
        self.reason == Some(READY)
    }

    /// Whether a thread was ready, and waited for the kernel to give it a CPU.
    pub fn is_waiting_for_cpu(&self) -> bool {
        self.state == ThreadState::Runqueue && !self.is_waiting_for_worker()
    }
}
