//! Why a thread spent its time: the thread states and wait reasons that all outputs show, with their words.
//!
//! A sample is labelled with its thread's state and system call. The system call alone can mislead, since `futex`
//! serves locks, joins and condition variables alike. So the library functions on the stack decide among those.

use super::{Suffix, load};
use lineheat_model::event::{FROZEN, SPINNING, STOPPED, TaskWait};
use lineheat_model::profile::{
    FunctionId, Profile,
    function::brief,
    wall::{StateLabels, ThreadState},
};
use rustc_hash::FxHashMap;

/// A function takes a lock if its name in lower case contains one of these.
const LOCK_NAME_PARTS: [&str; 4] = ["mutex", "rwlock", "lll_lock", "futex_lock"];

/// Why a thread was off-CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WaitReason<'a> {
    /// The thread was ready, and waited for a CPU.
    Runqueue,
    /// The thread was ready, but its cgroup had used up its CPU quota.
    Quota,
    /// The task was ready, and waited for one of its runtime's workers.
    Worker,
    /// The task was suspended, or its worker was idle. A task's sleep and its wait for a lock count as a thread's do.
    Task(TaskWait),
    /// The thread slept on a timer.
    Sleep,
    /// The thread waited for a lock.
    Lock,
    /// The thread waited for another thread or process to end.
    Join,
    /// The thread waited for a disk, in the named system call if that is known.
    Disk(Option<&'a str>),
    /// The thread was blocked for another reason, in the named system call if that is known.
    Other(Option<&'a str>),
}

/// A [`ThreadState`] with its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DetailedState<'a> {
    /// The thread ran user code.
    User,
    /// The thread ran a spin loop in user code.
    Spinning,
    /// The thread ran in the kernel, for the named system call if that is known.
    Kernel(Option<&'a str>),
    /// The thread was off-CPU.
    OffCpu(WaitReason<'a>),
    /// The state was not recorded.
    Unknown,
}

impl DetailedState<'_> {
    /// Drops the system call of kernel time and of disk waits, so that a summary has one entry for each.
    pub fn coarse(self) -> Self {
        match self {
            Self::Kernel(_) => Self::Kernel(None),
            Self::OffCpu(WaitReason::Disk(_)) => Self::OffCpu(WaitReason::Disk(None)),
            _ => self,
        }
    }

    /// Whether the thread was on a CPU.
    pub fn is_running(self) -> bool {
        matches!(self, Self::User | Self::Spinning | Self::Kernel(_))
    }

    /// Whether the thread was ready, and waited for a CPU.
    pub fn is_runqueue(self) -> bool {
        matches!(self, Self::OffCpu(WaitReason::Runqueue | WaitReason::Quota))
    }

    /// Whether the state is worth naming beside a line. Running user code is the normal case, and goes without saying.
    pub fn is_notable(self) -> bool {
        self != Self::User
    }

    /// Returns the words that follow a share of time, such as `waiting for a lock`. They can hold any text that the
    /// profile does.
    pub fn words(self) -> String {
        match self {
            Self::User => ThreadState::User.words().to_owned(),
            Self::Spinning => SPINNING.to_owned(),
            Self::Kernel(call) => with_call(ThreadState::Kernel.words(), "for", call),
            Self::OffCpu(reason) => reason.words(),
            Self::Unknown => "unknown".to_owned(),
        }
    }
}

impl WaitReason<'_> {
    fn words(self) -> String {
        match self {
            Self::Runqueue => ThreadState::Runqueue.words().to_owned(),
            Self::Quota => "throttled by a CPU quota".to_owned(),
            Self::Worker => "waiting for a worker".to_owned(),
            Self::Sleep | Self::Task(TaskWait::Sleep) => "asleep".to_owned(),
            Self::Lock | Self::Task(TaskWait::Lock) => "waiting for a lock".to_owned(),
            Self::Task(TaskWait::Channel) => "waiting for a channel".to_owned(),
            Self::Task(TaskWait::Network) => "waiting for the network".to_owned(),
            Self::Task(TaskWait::Join) => "waiting for a task to end".to_owned(),
            Self::Task(TaskWait::Select) => "waiting in a select".to_owned(),
            Self::Task(TaskWait::Collector) => "waiting for the garbage collector".to_owned(),
            Self::Task(TaskWait::Other) => "suspended".to_owned(),
            Self::Task(TaskWait::Idle) => "idle".to_owned(),
            Self::Join => "waiting for a thread or process to end".to_owned(),
            Self::Disk(call) => with_call("waiting for the disk", "in", call),
            Self::Other(Some(state @ (STOPPED | FROZEN))) => state.to_owned(),
            Self::Other(None) => ThreadState::Blocked.words().to_owned(),
            Self::Other(call) => with_call("blocked", "in", call),
        }
    }
}

fn with_call(state: &str, preposition: &str, call: Option<&str>) -> String {
    match call {
        Some("page fault") => format!("{state} {preposition} page faults"),
        Some(call) => format!("{state} {preposition} {call}"),
        None => state.to_owned(),
    }
}

/// Gives each sample of wall time its [`DetailedState`].
pub(super) struct StateClassifier<'a> {
    profile: &'a Profile,
    /// The functions that explain a wait in `futex` beneath them.
    futex_users: FxHashMap<FunctionId, WaitReason<'static>>,
    /// Whether a CPU quota caused most of the waiting for a CPU.
    is_throttled: bool,
}

impl<'a> StateClassifier<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut futex_users = FxHashMap::default();
        let has_labels = profile.labels.iter().next().is_some();
        if has_labels {
            for (id, function) in profile.functions.entries() {
                // Template arguments can name a mutex too, so the brief name decides. It is slow to make, and the
                // full name rules out most functions first.
                if reason_by_name(&function.name).is_some()
                    && let Some(reason) = reason_by_name(&brief(&function.name))
                {
                    futex_users.insert(id, reason);
                }
            }
        }
        Self {
            profile,
            futex_users,
            is_throttled: load::binding_quota(profile).is_some(),
        }
    }

    /// `frames` is the sample's stack, if it has one.
    pub fn classify(&self, labels: StateLabels<'a>, frames: Option<Suffix>) -> DetailedState<'a> {
        match labels.state {
            ThreadState::User if labels.reason == Some(SPINNING) => DetailedState::Spinning,
            ThreadState::User => DetailedState::User,
            ThreadState::Kernel => DetailedState::Kernel(labels.reason),
            ThreadState::Runqueue if labels.is_waiting_for_worker() => {
                DetailedState::OffCpu(WaitReason::Worker)
            }
            ThreadState::Runqueue if self.is_throttled => DetailedState::OffCpu(WaitReason::Quota),
            ThreadState::Runqueue => DetailedState::OffCpu(WaitReason::Runqueue),
            ThreadState::Blocked if labels.is_for_disk => {
                DetailedState::OffCpu(WaitReason::Disk(labels.reason))
            }
            ThreadState::Blocked => DetailedState::OffCpu(self.why_blocked(labels.reason, frames)),
        }
    }

    /// Returns why a thread was blocked in a system call, other than for a disk.
    pub fn why_blocked(&self, call: Option<&'a str>, frames: Option<Suffix>) -> WaitReason<'a> {
        let known = match call {
            Some("nanosleep" | "clock_nanosleep") => Some(WaitReason::Sleep),
            Some("flock") => Some(WaitReason::Lock),
            Some("wait4" | "waitid") => Some(WaitReason::Join),
            Some("futex") => frames.and_then(|frames| self.why_in_futex(frames)),
            Some(name) => TaskWait::named(name).map(|wait| match wait {
                TaskWait::Sleep => WaitReason::Sleep,
                TaskWait::Lock => WaitReason::Lock,
                _ => WaitReason::Task(wait),
            }),
            None => None,
        };
        known.unwrap_or(WaitReason::Other(call))
    }

    /// Looks only at the library frames beneath the user's code, since the user's `test_mutex` need not take a lock.
    /// The focus plays no part, so a wait has the same reason however it is attributed.
    fn why_in_futex(&self, frames: Suffix) -> Option<WaitReason<'a>> {
        for site in frames.sites(self.profile) {
            let file = site.frame.file.map(|file| &self.profile.files[file]);
            if file.is_some_and(|file| file.is_own == Some(true)) {
                return None;
            }
            if let Some(function) = site.frame.function
                && let Some(&reason) = self.futex_users.get(&function)
            {
                return Some(reason);
            }
        }
        None
    }
}

fn reason_by_name(name: &str) -> Option<WaitReason<'static>> {
    let name = name.to_ascii_lowercase();
    if LOCK_NAME_PARTS.iter().any(|part| name.contains(part)) {
        Some(WaitReason::Lock)
    } else if name.ends_with("::join") || (name.contains("pthread_") && name.contains("join")) {
        Some(WaitReason::Join)
    } else {
        None
    }
}
