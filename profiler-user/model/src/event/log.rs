//! The events of one run, as they are saved with its profile.

use super::{Event, EventKind};
use crate::profile::{LabelsId, Place, StackId, ThreadId};

/// A log never holds more events than this.
pub const MAX_EVENTS: usize = 1 << 16;

/// The events of one run, in the order in which they were read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventLog {
    /// The events.
    pub events: Vec<Event>,
    /// The running time that a tick stands for, if the log outgrew [`MAX_EVENTS`] and was thinned.
    ///
    /// In a thinned log, a thread's consecutive ticks are summed at the stack of the last one, and no
    /// event has a [`PathLink`](super::PathLink). All other events are kept as they were.
    pub thinned_to: Option<u64>,
    /// The time resolution in nanoseconds, if thinning was not enough and the log was coarsened.
    ///
    /// In a coarsened log, the events of one thread that are alike and fall in one step are summed
    /// into one. Samples have no stacks, since the run's timeline has those, and no event has a
    /// [`PathLink`](super::PathLink). Waits keep their stacks, reasons and wakers.
    pub step: Option<u64>,
    /// The time from which events are missing, if there were too many threads for any step.
    pub truncated_at: Option<u64>,
}

impl EventLog {
    /// Returns whether the target started any thread or process.
    pub fn has_several_threads(&self) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event.kind, EventKind::Started { .. }))
    }

    /// Returns whether the log has every event just as the source emitted it.
    pub fn is_exact(&self) -> bool {
        self.thinned_to.is_none() && self.has_every_wait()
    }

    /// Returns whether the log has each wait by itself, so that the threads can be followed through it.
    pub fn has_every_wait(&self) -> bool {
        self.step.is_none() && self.truncated_at.is_none()
    }
}

impl Event {
    /// Replaces each id of a profile's table in this event with what the functions return for it.
    pub fn map_ids(
        &mut self,
        mut map_thread: impl FnMut(ThreadId) -> ThreadId,
        mut map_stack: impl FnMut(StackId) -> StackId,
        mut map_labels: impl FnMut(LabelsId) -> LabelsId,
    ) {
        self.thread = self.thread.map(&mut map_thread);
        match &mut self.kind {
            EventKind::Sample(sample) | EventKind::Counts(sample) => {
                if let Place::Stack(stack) = &mut sample.stack.place {
                    *stack = map_stack(*stack);
                }
                sample.labels = sample.labels.map(&mut map_labels);
                if let Some(tick) = &mut sample.tick {
                    tick.reason = tick.reason.map(&mut map_labels);
                }
            }
            EventKind::Wait(wait) => {
                if let Place::Stack(stack) = &mut wait.stack.place {
                    *stack = map_stack(*stack);
                }
                wait.kernel_stack = wait.kernel_stack.map(&mut map_stack);
                wait.reason = wait.reason.map(&mut map_labels);
                if let Some(waker) = &mut wait.waker {
                    waker.stack = waker.stack.map(&mut map_stack);
                }
            }
            EventKind::Started { .. }
            | EventKind::Exiting(_)
            | EventKind::Ended { .. }
            | EventKind::LostSamples { .. }
            | EventKind::LostRunningTime(_) => {}
        }
    }
}
