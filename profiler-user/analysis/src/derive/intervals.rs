//! Ticks and waits as intervals of one thread's time, which wall time and the critical path both sum.

use crate::history::{Span, State};
use lineheat_model::{
    event::{CallStack, Event, EventKind, MAX_SAMPLED_WAIT, OffCpuTime, Sample, Tick, Wait},
    profile::{
        Accuracy, Builder, Count, Key, Label, LabelValue, LabelsId, Metric, Place, Profile,
        StackId, ThreadId, Unit,
        wall::{self, ThreadState},
    },
};
use rustc_hash::FxHashMap;

/// Returns the metrics of wall time. The last one is what rankings go by: the critical path if the
/// source can follow one, and otherwise the time of the threads that were not idle.
pub fn wall_metrics(has_critical_path: bool) -> Vec<Metric> {
    let ranked = if has_critical_path {
        wall::CRITICAL
    } else {
        wall::ACTIVE
    };
    let names = wall::METRICS.into_iter().chain([ranked]);
    // The scheduler measures the totals, but samples divide them among the stacks.
    let metric = |name| Metric {
        accuracy: Accuracy::Apportioned,
        ..Metric::exact(name, Unit::Nanoseconds)
    };
    names.map(metric).collect()
}

/// Where the [`wall_metrics`] are among the columns of a run.
#[derive(Clone, Copy)]
pub struct WallColumns {
    /// The column of each state, in the order of [`ThreadState::ALL`].
    by_state: [usize; 4],
    /// The column of the sum of all states.
    pub wall: usize,
    /// The column of active time, if the run has that in place of a critical path.
    pub active: Option<usize>,
}

impl WallColumns {
    /// Returns `None` if the profile does not measure wall time.
    pub fn of(profile: &Profile) -> Option<Self> {
        let column = |index: usize| profile.metric_named(wall::METRICS[index]);
        let mut by_state = [0; 4];
        for state in ThreadState::ALL {
            by_state[state as usize] = column(state as usize)?;
        }
        Some(Self {
            by_state,
            wall: column(wall::WALL)?,
            active: profile.metric_named(wall::ACTIVE),
        })
    }

    pub fn of_state(self, state: ThreadState) -> usize {
        self.by_state[state as usize]
    }
}

/// What a thread was doing during an interval, and why. It becomes the labels of the interval's [`Key`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Circumstances {
    pub state: ThreadState,
    reason: Option<LabelsId>,
    pub is_for_disk: bool,
    waker: Option<StackId>,
}

impl Circumstances {
    /// Returns circumstances of which only the state is known.
    pub fn of(state: ThreadState) -> Self {
        Self {
            state,
            reason: None,
            is_for_disk: false,
            waker: None,
        }
    }

    fn to_labels(self, profile: &Profile) -> Vec<Label> {
        let mut labels = vec![Label::text(wall::STATE, self.state.name())];
        if let Some(reason) = self.reason {
            labels.extend_from_slice(&profile.labels[reason]);
        }
        if self.is_for_disk {
            labels.push(Label::text(wall::DEVICE, "disk"));
        }
        if let Some(stack) = self.waker {
            labels.push(Label {
                name: wall::WAKER.to_owned(),
                value: LabelValue::Stack(stack),
            });
        }
        labels
    }
}

/// Some time that one thread spent in one state.
#[derive(Clone, Copy)]
pub struct Interval {
    pub thread: Option<ThreadId>,
    stack: CallStack,
    pub circumstances: Circumstances,
    pub nanoseconds: u64,
    /// Whether the length is what a sample stands for, and so is an estimate.
    is_sampled: bool,
    /// Nanoseconds from the start of the run to the end of the interval.
    end: u64,
}

impl Interval {
    /// Returns the running time that a tick stands for.
    pub fn of_tick(event: &Event, sample: &Sample, tick: &Tick) -> Self {
        let mut stack = sample.stack;
        if tick.in_kernel && stack.place == Place::Unknown {
            stack.place = Place::Kernel;
        }
        let state = if tick.in_kernel {
            ThreadState::Kernel
        } else {
            ThreadState::User
        };
        Self {
            thread: event.thread,
            stack,
            circumstances: Circumstances {
                reason: tick.reason,
                ..Circumstances::of(state)
            },
            nanoseconds: tick.nanoseconds,
            is_sampled: true,
            end: event.time,
        }
    }

    /// Returns the blocked part and the run-queue part of a wait. `lengths` is either the wait's
    /// own time, or its time on the path.
    pub fn of_wait(event: &Event, wait: &Wait, lengths: OffCpuTime) -> [Self; 2] {
        let is_sampled = |length| wait.may_be_sampled && length <= MAX_SAMPLED_WAIT;
        let blocked = Self {
            thread: event.thread,
            stack: CallStack {
                place: wait.kernel_stack.map_or(wait.stack.place, Place::Stack),
                ..wait.stack
            },
            circumstances: Circumstances {
                state: ThreadState::Blocked,
                reason: wait.reason,
                is_for_disk: wait.is_for_disk,
                waker: wait.waker.and_then(|waker| waker.stack),
            },
            nanoseconds: lengths.blocked,
            is_sampled: is_sampled(lengths.blocked),
            end: event.time.saturating_sub(lengths.runqueue),
        };
        let was_blocked = wait.own.blocked != 0 || wait.on_path.blocked != 0;
        let mut while_queued = Circumstances::of(ThreadState::Runqueue);
        if !was_blocked {
            while_queued.reason = wait.reason;
            while_queued.waker = blocked
                .circumstances
                .waker
                .filter(|_| wait.reason.is_some());
        }
        let on_run_queue = Self {
            thread: event.thread,
            stack: wait.stack,
            circumstances: while_queued,
            nanoseconds: lengths.runqueue,
            is_sampled: is_sampled(lengths.runqueue),
            end: event.time,
        };
        [blocked, on_run_queue]
    }

    /// Returns the interval of a span of a thread's history. `thread` is that thread's row.
    pub fn of_span(span: &Span, thread: Option<ThreadId>, events: &[Event]) -> Self {
        let event = span.event.map(|index| &events[index]);
        let of_event = event.and_then(|event| match &event.kind {
            EventKind::Sample(sample) => Some(Self::of_tick(event, sample, sample.tick.as_ref()?)),
            EventKind::Wait(wait) => {
                Some(Self::of_wait(event, wait, wait.own)[usize::from(span.state == State::Queued)])
            }
            _ => None,
        });
        let unknown = Self {
            thread,
            stack: CallStack::UNKNOWN,
            circumstances: Circumstances::of(if span.state == State::Queued {
                ThreadState::Runqueue
            } else {
                ThreadState::User
            }),
            nanoseconds: 0,
            is_sampled: false,
            end: 0,
        };
        Self {
            nanoseconds: span.length(),
            end: span.end,
            ..of_event.unwrap_or(unknown)
        }
    }

    /// Returns the stack, thread and labels under which the profile sums this interval.
    pub fn key(&self, labels: &mut LabelCache, builder: &mut Builder) -> Key {
        Key {
            place: self.stack.place,
            thread: self.thread,
            truncation: self.stack.truncation,
            labels: Some(labels.id_of(self.circumstances, builder)),
        }
    }

    /// Returns the interval's length, with its variance and its end.
    pub fn count(&self) -> Count {
        // The number of samples is about Poisson, so each adds the square of its weight to the variance.
        let variance = if self.is_sampled {
            (self.nanoseconds as f64).powi(2)
        } else {
            0.0
        };
        Count {
            amount: self.nanoseconds,
            variance,
            time: Some(self.end),
        }
    }
}

/// Remembers the labels of each set of circumstances, because making labels allocates.
#[derive(Default)]
pub struct LabelCache(FxHashMap<Circumstances, LabelsId>);

impl LabelCache {
    pub fn id_of(&mut self, circumstances: Circumstances, builder: &mut Builder) -> LabelsId {
        *self.0.entry(circumstances).or_insert_with(|| {
            let labels = circumstances.to_labels(&builder.profile);
            builder.labels(labels)
        })
    }
}

/// Shortens an interval's count to the part that lies before `end`. Its variance stays as it is.
///
/// An interval can reach past the end of the run, because lineheat watches a command's descendants
/// for a moment longer to see whether they are idle.
pub fn clip(count: Count, end: u64) -> Count {
    match count.time {
        Some(time) if time > end => Count {
            amount: count.amount.saturating_sub(time - end),
            time: Some(end),
            ..count
        },
        _ => count,
    }
}
