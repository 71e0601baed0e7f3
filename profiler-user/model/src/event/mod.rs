//! The events that a source emits while it watches a target, and the log that keeps them.
//!
//! An event says what one thread did: it was sampled, it waited, it started or it ended. Where one
//! event for each occurrence would cost too much, a source may sum alike ones into a single event.
//! The `derive` module of `lineheat-analysis` turns events into the values of a profile, so the same
//! arithmetic serves a live recording, a `perf.data` file and a saved log. The ids in an event refer
//! to the tables of the profile that is being built.
//!
//! A *task* is a goroutine or an async task. It is an [`Actor`] of its own, and all that is said of
//! threads here holds for tasks too.
//!
//! # The wakeup graph
//!
//! A thread that comes back from a wait depends on two earlier events. Both can be found in the log:
//!
//! - The thread's own previous event is the last earlier one with the same [`Actor`].
//! - The waking thread is the [`Wait::waker`]. Its last event before the wakeup is the wait's
//!   [`PathLink::previous`].
//!
//! A thread's *path* is the chain that follows the cause wherever there is one, and the thread's
//! own events otherwise. The critical path is the path of the command's exit.

mod log;
mod task;

pub use log::{EventLog, MAX_EVENTS};
pub use task::{READY, TaskCoverage, TaskWait, is_task_id, task_id};

use crate::profile::{LabelsId, Place, StackId, ThreadId, Truncation};
use std::num::NonZeroU64;

/// The largest sum of short waits that a source reports as one, in nanoseconds. The sum is sent once it
/// passes a threshold of up to 1.5 ms, and its last wait adds under 1 ms. A single wait below this length
/// looks the same, so it is treated as an estimate although it was measured.
pub const MAX_SAMPLED_WAIT: u64 = 2_500_000;

/// The reason for being in the kernel, when the thread touched a page that was not mapped.
pub const PAGE_FAULT: &str = "page fault";
/// The reason for being in the kernel, when the thread's CPU is serving an interrupt.
pub const INTERRUPT: &str = "interrupt";
/// The reason for being in the kernel outside any system call. The names of the kernel's frames,
/// where they are known, later tell which of the two it was.
pub const FAULT_OR_INTERRUPT: &str = "page fault or interrupt";
/// The reason for being blocked, when a signal or a debugger stopped the thread.
pub const STOPPED: &str = "stopped";
/// The reason for being blocked, when the thread's cgroup was frozen.
pub const FROZEN: &str = "frozen";
/// The reason for a tick in user code, when the thread was in a spin loop.
pub const SPINNING: &str = "spinning";

/// Something that one thread did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    /// Nanoseconds since the start of the run. For an event that has a length, this is its end.
    pub time: u64,
    /// The thread that acted.
    pub actor: Actor,
    /// The actor's entry in the profile's table of threads. The process that lineheat launches has
    /// no entry until it has executed the user's command.
    pub thread: Option<ThreadId>,
    /// What happened.
    pub kind: EventKind,
}

impl Event {
    /// Returns where the thread was, if this is a sample or a wait.
    pub fn stack(&self) -> Option<CallStack> {
        match self.kind {
            EventKind::Sample(sample) | EventKind::Counts(sample) => Some(sample.stack),
            EventKind::Wait(wait) => Some(wait.stack),
            _ => None,
        }
    }

    /// Returns the nanoseconds of CPU time that the event stands for, if it is a sample of the clock.
    pub fn tick_length(&self) -> Option<u64> {
        match self.kind {
            EventKind::Sample(sample) => Some(sample.tick?.nanoseconds),
            _ => None,
        }
    }

    /// Returns an event that belongs to no thread and no moment.
    pub fn of_whole_run(kind: EventKind) -> Self {
        Self {
            time: 0,
            actor: Actor::NONE,
            thread: None,
            kind,
        }
    }
}

/// A thread, by its ids in lineheat's PID namespace. After an [`EventKind::Ended`], the same ids
/// stand for another thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Actor {
    /// The id of the thread's process.
    pub pid: u32,
    /// The id of the thread, or a value that stands for [a task](Self::task) or [a scheduler](Self::as_scheduler).
    pub tid: u32,
}

impl Actor {
    /// The actor of an event whose thread is not known.
    pub const NONE: Self = Self { pid: 0, tid: 0 };
}

/// The kinds of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    /// A timer or a counter interrupted the thread.
    Sample(Sample),
    /// The kernel summed these samples itself, so their times are not known.
    Counts(Sample),
    /// The thread is back on a CPU, after some off-CPU time.
    Wait(Wait),
    /// The thread was created.
    Started {
        /// The thread that called `fork` or `clone`.
        creator: Actor,
    },
    /// The thread has begun to exit.
    Exiting(Exit),
    /// The thread is gone, or it is alive at the end of the recording. When wall time is measured,
    /// this is the last event of every thread.
    Ended {
        /// All the nanoseconds that the thread spent on a CPU, as the scheduler measured them.
        on_cpu: u64,
        /// The last node on the path of a thread that outlived the recording.
        path_end: Option<NodeId>,
    },
    /// Samples were taken, but found no room in a ring buffer.
    LostSamples {
        /// The index of the metric in `Run::metrics`.
        column: u32,
        /// How many samples were lost.
        count: u64,
    },
    /// Threads ran for this many nanoseconds while the BPF table of threads was too full to
    /// hold them.
    LostRunningTime(u64),
}

/// Where a thread was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallStack {
    /// The stack, or the reason for having none.
    pub place: Place,
    /// Why the stack stops short of the thread's entry point, if it does.
    pub truncation: Option<Truncation>,
}

impl CallStack {
    /// The stack of a thread that was in no known code.
    pub const UNKNOWN: Self = Self::at(Place::Unknown);

    /// Returns a stack that is not truncated.
    pub const fn at(place: Place) -> Self {
        Self {
            place,
            truncation: None,
        }
    }
}

/// One sample, or several that are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    /// The index of the sampled metric in `Run::metrics`. It is `None` for a sample in a module
    /// that the user left out, which still counts as running time.
    pub column: Option<u32>,
    /// Where the thread was.
    pub stack: CallStack,
    /// Further circumstances, such as the thread's container.
    pub labels: Option<LabelsId>,
    /// How many samples this is.
    pub count: u64,
    /// The sum of the samples' periods. It matters only for a metric whose period varies.
    pub weight: u64,
    /// The running time that the sample stands for, if wall time is being measured with this timer.
    pub tick: Option<Tick>,
}

impl Sample {
    /// Returns a single sample with no labels, which stands for no running time.
    pub fn new(column: usize, stack: CallStack, weight: u64) -> Self {
        Self {
            column: Some(column as u32),
            stack,
            labels: None,
            count: 1,
            weight,
            tick: None,
        }
    }
}

/// The part of a timer's sample that accounts for wall time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tick {
    /// The timer's period.
    pub nanoseconds: u64,
    /// Whether the thread was running in the kernel, and not in user code.
    pub in_kernel: bool,
    /// The labels that say why the thread was in the kernel, or that it was [spinning](SPINNING).
    pub reason: Option<LabelsId>,
    /// The tick's place in the wakeup graph, if the source follows wakeups.
    pub link: Option<PathLink>,
}

/// An interval of off-CPU time. The thread was first blocked, and then on the run queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    /// Where the thread left its CPU, in user code.
    pub stack: CallStack,
    /// The same stack with the kernel's frames on top, which tell where the thread was blocked.
    pub kernel_stack: Option<StackId>,
    /// The labels that say why the thread was blocked. In a wait with no blocked time, they and the
    /// waker are about the time on the run queue.
    pub reason: Option<LabelsId>,
    /// Whether the kernel counted the blocked time as a wait for disk I/O.
    pub is_for_disk: bool,
    /// The thread of the target that ended the wait, if one did.
    pub waker: Option<Waker>,
    /// The thread's own off-CPU time.
    pub own: OffCpuTime,
    /// The part of `own` that lies on the thread's path. If the wait has a waker, the path runs
    /// through the waker's events until the wakeup, so the blocked time is not on it.
    pub on_path: OffCpuTime,
    /// Whether the source sums waits of under a millisecond and reports them at the stack of one.
    /// If so, a short length in `own` or `on_path` may be such a sum.
    pub may_be_sampled: bool,
    /// The wait's place in the wakeup graph, if the source follows wakeups.
    pub link: Option<PathLink>,
}

impl Wait {
    /// Returns a wait of measured length, of which nothing is known but its stack.
    pub fn measured(stack: CallStack, own: OffCpuTime) -> Self {
        Self {
            stack,
            kernel_stack: None,
            reason: None,
            is_for_disk: false,
            waker: None,
            own,
            on_path: OffCpuTime::default(),
            may_be_sampled: false,
            link: None,
        }
    }
}

/// The two parts of off-CPU time, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct OffCpuTime {
    /// The time until the thread was woken.
    pub blocked: u64,
    /// The time in which the thread was ready to run, and waited for a CPU.
    pub runqueue: u64,
}

impl OffCpuTime {
    /// Returns blocked time alone.
    pub fn blocked(blocked: u64) -> Self {
        Self {
            blocked,
            runqueue: 0,
        }
    }

    /// Returns run-queue time alone.
    pub fn runqueue(runqueue: u64) -> Self {
        Self {
            blocked: 0,
            runqueue,
        }
    }
}

/// The thread that ended another thread's wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waker {
    /// The waking thread.
    pub actor: Actor,
    /// Where the waking thread was, for example in the call that released a lock.
    pub stack: Option<StackId>,
}

/// The start of a thread's exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Exit {
    /// Whether the thread belongs to the command's own process, and not to a descendant.
    pub is_command: bool,
    /// Whether the thread called `exit_group`, which makes the process's other threads exit too.
    pub ends_process: bool,
    /// The last node on the thread's path.
    pub path_end: Option<NodeId>,
}

/// Names an event in the wakeup graph. It is unique within a run.
pub type NodeId = NonZeroU64;

/// An event's place on its thread's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PathLink {
    /// The name of this event.
    pub node: NodeId,
    /// The event before this one on the path. It is `None` where a path starts.
    pub previous: Option<NodeId>,
}
