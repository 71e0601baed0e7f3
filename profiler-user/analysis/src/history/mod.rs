//! This module works out what each thread of a run did at each moment, and which other thread it waited for.
//!
//! The event log has samples and waits. This module lays them out as [`Span`]s that cover each thread's life with no
//! gap. It also finds the waits that the scheduler does not see, because no thread ends them with a wakeup:
//!
//! | Module | Finds |
//! |---|---|
//! | `peers` | The writer that a task on a socket was waiting for |
//! | `spins` | The thread that a spinning thread was waiting for |
//! | `polls` | The loops of sleeps that went on until another thread had finished something |
//!
//! A *tick* is a sample of running time. A *brief* wait is one of at most
//! [`MAX_SAMPLED_WAIT`](lineheat_model::event::MAX_SAMPLED_WAIT), which the kernel may have summed from many. Every span has a
//! length, the spans of a thread are in order, and their times and indices are valid, whatever the log held.
//!
//! The critical path and the predicted gains both start from here. No function names are needed, so a history can be
//! read before the profile is symbolized.

pub mod exits;
pub mod path;
mod peers;
mod polls;
mod reader;
mod spins;

pub use polls::{Certainty, Poll};

use lineheat_model::{
    event::{Event, EventKind, Wait},
    profile::{LabelValue, LabelsId, Profile, Run, ThreadId, wall},
};
use std::ops::Range;

/// Only this many other threads are considered when a thread's partner is looked for.
const MAX_NEIGHBOURS: usize = 16;
/// A chain of threads in which each creates the next would otherwise make searches quadratic.
const MAX_LINEAGE: usize = 64;

/// The lives of all threads of one run. A thread goes by its index in `threads`.
pub struct History<'a> {
    /// The events that the spans refer to.
    pub events: &'a [Event],
    pub threads: Vec<Life>,
    /// The exit at which the run's work was finished.
    pub final_exit: Moment,
    /// The nanoseconds, usually 16 million, over which ticks and brief waits have to be summed to be trusted. Within that time, only the
    /// proportions of a thread's spans are known, and not their order.
    pub window: u64,
}

/// A point in the life of one thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub thread: usize,
    /// Nanoseconds since the start of the run.
    pub time: u64,
}

/// A life is the history of one thread, from its creation to its end.
#[derive(Default)]
pub struct Life {
    pub pid: u32,
    /// The thread's latest row in the profile.
    pub row: Option<ThreadId>,
    /// The thread that created this one. It always has a lower index.
    pub creator: Option<usize>,
    pub start: u64,
    /// When the thread began to exit. It is `None` if the thread outlived the run.
    pub exit: Option<u64>,
    pub end: u64,
    /// The exit of another thread that ended this thread's process, and so killed this one.
    pub killed_by: Option<Moment>,
    pub spans: Vec<Span>,
    pub polls: Vec<Poll>,
}

/// Some time that a thread spent in one state.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub state: State,
    /// The index of the tick or the wait that tells where the thread was.
    pub event: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// The thread ran.
    Working,
    /// The thread was ready, and waited for a CPU.
    Queued,
    /// The thread was blocked, and no thread of the target woke it. It waited for a timer, a device or another program.
    Sleeping,
    /// The thread waited for another thread of the target.
    Waiting(Dependency),
}

/// A wait for another thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dependency {
    /// The point that the other thread had to reach.
    pub cause: Moment,
    /// Whether the span may stand for many short waits that were spread over the time before it.
    pub is_brief: bool,
    /// Whether the thread kept its CPU while it waited.
    pub is_spinning: bool,
    /// Whether the cause was worked out here, and is not the waker that the scheduler reported.
    pub is_inferred: bool,
}

impl<'a> History<'a> {
    /// Returns `None` if the run's log lacks some waits, or if the run has no final exit.
    pub fn of(profile: &Profile, run: &'a Run) -> Option<Self> {
        let log = run.event_log.as_ref().filter(|log| log.has_every_wait())?;
        let mut history = reader::read(profile, run, &log.events)?;
        peers::find_writers(profile, &mut history);
        spins::find_partners(&mut history);
        polls::find(profile, &mut history);
        Some(history)
    }

    /// Returns the wait that a span is part of, if it is part of one.
    pub fn wait_of(&self, span: &Span) -> Option<&'a Wait> {
        match &self.events[span.event?].kind {
            EventKind::Wait(wait) => Some(wait),
            _ => None,
        }
    }

    /// Returns a thread, its creator, that one's creator, and so on up to a limit.
    pub fn lineage(&self, thread: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(thread), |&thread| self.threads[thread].creator)
            .take(MAX_LINEAGE)
    }

    /// Returns some other threads that lived at the same time as `thread`, with those of its own process first.
    fn neighbours(&self, thread: usize) -> Vec<usize> {
        let life = &self.threads[thread];
        let reach = 4 * MAX_NEIGHBOURS;
        let nearby = thread.saturating_sub(reach)..self.threads.len().min(thread + reach);
        let overlaps = |other: &Life| other.start < life.end && life.start < other.end;
        let mut neighbours = Vec::from_iter(
            nearby.filter(|&other| other != thread && overlaps(&self.threads[other])),
        );
        neighbours
            .sort_by_key(|&other| (self.threads[other].pid != life.pid, other.abs_diff(thread)));
        neighbours.truncate(MAX_NEIGHBOURS);
        neighbours
    }

    /// Returns the [window](Self::window) that holds the nanosecond before `time`.
    pub fn window_before(&self, time: u64) -> Range<u64> {
        let start = time.saturating_sub(1) / self.window * self.window;
        start..start.saturating_add(self.window)
    }
}

impl Life {
    /// Whether the thread was still at its task when its process, or the recording, ended.
    pub fn was_cut_short(&self) -> bool {
        self.exit.is_none() || self.killed_by.is_some()
    }

    /// Returns the index of the span that holds the nanosecond before `time`. It is past the last one after the end.
    pub fn index_before(&self, time: u64) -> usize {
        self.spans.partition_point(|span| span.end < time)
    }

    /// Returns the indices of the spans that overlap an interval.
    pub fn indices_during(&self, interval: &Range<u64>) -> Range<usize> {
        let first = self
            .spans
            .partition_point(|span| span.end <= interval.start);
        first..first.max(self.spans.partition_point(|span| span.start < interval.end))
    }

    /// Returns how much of an interval the thread spent in the states that pass `is_wanted`.
    pub fn time_in(&self, interval: &Range<u64>, is_wanted: impl Fn(State) -> bool) -> u64 {
        let spans = self.spans[self.indices_during(interval)].iter();
        spans
            .filter(|span| is_wanted(span.state))
            .map(|span| span.overlap(interval))
            .sum()
    }
}

impl Span {
    pub fn length(&self) -> u64 {
        self.end - self.start
    }

    pub fn overlap(&self, interval: &Range<u64>) -> u64 {
        self.end
            .min(interval.end)
            .saturating_sub(self.start.max(interval.start))
    }
}

impl State {
    pub fn dependency(self) -> Option<Dependency> {
        match self {
            Self::Waiting(dependency) => Some(dependency),
            _ => None,
        }
    }

    /// Returns the dependency of a single wait whose start and end are known.
    pub fn long_dependency(self) -> Option<Dependency> {
        self.dependency().filter(|dependency| !dependency.is_brief)
    }

    /// Whether the thread's own code decided how long this took.
    pub fn is_own_time(self) -> bool {
        matches!(self, Self::Working | Self::Sleeping)
    }

    pub fn uses_cpu(self) -> bool {
        self == Self::Working
            || self
                .dependency()
                .is_some_and(|dependency| dependency.is_spinning)
    }
}

/// Returns the text of an event's reason, such as the name of a system call.
pub fn reason_of(profile: &Profile, labels: Option<LabelsId>) -> Option<&str> {
    profile.labels[labels?]
        .iter()
        .find_map(|label| match &label.value {
            LabelValue::Text(text) if label.name == wall::REASON => Some(text.as_str()),
            _ => None,
        })
}
