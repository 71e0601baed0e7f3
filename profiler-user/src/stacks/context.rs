//! Everything that a source needs to turn a record into an event: the target's processes, the
//! unwinder and the recorder.

use super::{
    Recorder,
    completion::{CHECKED_CALLS, OutermostFrames, StackCompleter},
};
use crate::{
    elf::RuntimeAddr,
    process::{Change, Mappings, Processes, Task},
    unwind::{Frame, Registers, StackCopy, Unwinder},
};
use lineheat_model::{
    event::{Actor, CallStack, Event, EventKind},
    profile::{LocationId, Place, Truncation},
};
use std::{collections::VecDeque, ops::ControlFlow};

/// Most stacks have fewer frames than this, so their list is allocated once.
const TYPICAL_DEPTH: usize = 64;

pub struct UnwindContext<'a> {
    pub processes: &'a mut Processes,
    pub unwinder: &'a mut Unwinder,
    pub recorder: &'a mut Recorder,
}

/// What a record says about a thread's callers.
pub enum Callers<'a> {
    /// Only the innermost frame is being recorded.
    Unwanted,
    /// Callers are wanted, but the record has none, for this reason.
    Missing(Truncation),
    /// The record has the thread's registers, and a copy of its stack.
    Copied(&'a Registers, StackCopy<'a>),
    /// The same, and if the copy is too short, the live thread may still have the rest.
    ToComplete(&'a Registers, StackCopy<'a>, &'a mut StackCompleter),
}

impl From<Task> for Actor {
    fn from(task: Task) -> Self {
        Self {
            pid: task.pid,
            tid: task.tid,
        }
    }
}

impl UnwindContext<'_> {
    /// Returns whether the thread is being profiled, or is the command's and has yet to exec.
    pub fn is_target(&self, task: Task) -> bool {
        self.processes.followed(task).is_some() || self.processes.awaits(task)
    }

    /// Emits an event of a thread, if that is the target's. `time` is on the source's own clock.
    pub fn emit(&mut self, task: Task, time: u64, kind: EventKind) {
        if self.is_target(task) {
            self.emit_for_any_task(task, time, kind);
        }
    }

    /// Emits an event whether or not the thread is known to be the target's.
    pub fn emit_for_any_task(&mut self, task: Task, time: u64, kind: EventKind) {
        let profile = &mut self.recorder.builder.profile;
        let is_followed = self.processes.followed(task).is_some();
        let thread = is_followed.then(|| self.processes.thread_id(task, profile));
        self.recorder.emit(&Event {
            time: self.recorder.since_start(time),
            actor: task.into(),
            thread,
            kind,
        });
    }

    /// Emits the creation of a thread. The event has no row of the profile, because most new threads
    /// exec or rename themselves at once, and a row under the creator's name would stay empty.
    pub fn emit_start(&mut self, child: Task, creator: Task, time: u64) {
        self.recorder.emit(&Event {
            time: self.recorder.since_start(time),
            actor: child.into(),
            thread: None,
            kind: EventKind::Started {
                creator: creator.into(),
            },
        });
    }

    /// Applies a change to the processes, and to their rows in the profile. `time` is on the source's
    /// own clock, and is `None` before the run has started.
    pub fn apply(&mut self, change: Change, time: Option<u64>) {
        let time = time.map(|time| self.recorder.since_start(time));
        let profile = &mut self.recorder.builder.profile;
        self.processes.apply_with_history(change, time, profile);
    }

    /// Returns the stack of a thread that was at `address`, or `None` if the thread or the code at
    /// that address is not being profiled.
    pub fn unwind(
        &mut self,
        task: Task,
        address: RuntimeAddr,
        callers: Callers,
    ) -> Option<CallStack> {
        let mappings = &self.processes.followed(task)?.mappings;
        let Some(mapping) = mappings.at(address) else {
            return Some(CallStack::UNKNOWN);
        };
        if mapping.code.module.get().is_none() && !self.processes.covers(&mapping.code) {
            return None;
        }
        let leaf = self
            .recorder
            .location(&mapping.code, mapping.offset_of(address));
        let mut walk = StackWalk {
            unwinder: self.unwinder,
            mappings,
            recorder: self.recorder,
            locations: Vec::new(),
        };
        let truncation = match callers {
            Callers::Unwanted => None,
            Callers::Missing(truncation) => Some(truncation),
            Callers::Copied(registers, copy) => walk.unwind(registers, &copy, |_| {}),
            Callers::ToComplete(registers, copy, completer) => {
                walk.unwind_and_complete(task, registers, &copy, completer)
            }
        };
        // The leaf replaces the first frame, because a precise event's address can differ from the
        // one in the registers.
        let locations = walk.locations;
        let callers = self.recorder.stack(locations.get(1..).unwrap_or_default());
        Some(CallStack {
            place: Place::Stack(self.recorder.builder.stack(callers, leaf)),
            truncation,
        })
    }

    /// Returns why unwinding this copy would stop short. It adds nothing to the profile.
    pub fn truncation_of(
        &mut self,
        task: Task,
        registers: &Registers,
        copy: &StackCopy,
    ) -> Option<Truncation> {
        let frame = Frame::innermost(*registers);
        let mappings = &self.processes.followed(task)?.mappings;
        self.unwinder
            .walk(frame, copy, mappings, |_, _, _| ControlFlow::Continue(()))
            .err()
    }
}

/// The unwinding of one stack.
struct StackWalk<'a> {
    unwinder: &'a mut Unwinder,
    mappings: &'a Mappings,
    recorder: &'a mut Recorder,
    /// The frames so far, innermost first.
    locations: Vec<LocationId>,
}

impl StackWalk<'_> {
    /// Unwinds a copy, and shows each frame to `inspect`. Returns why the stack is truncated, if it is.
    fn unwind(
        &mut self,
        registers: &Registers,
        copy: &StackCopy,
        mut inspect: impl FnMut(&Frame),
    ) -> Option<Truncation> {
        self.locations.reserve(TYPICAL_DEPTH);
        let visit = |frame: &Frame, code: &_, offset| {
            self.locations.push(self.recorder.location(code, offset));
            inspect(frame);
            ControlFlow::Continue(())
        };
        let innermost = Frame::innermost(*registers);
        self.unwinder
            .walk(innermost, copy, self.mappings, visit)
            .err()
    }

    /// Unwinds a copy, and goes on in the live thread's memory if the copy is too short.
    fn unwind_and_complete(
        &mut self,
        task: Task,
        registers: &Registers,
        copy: &StackCopy,
        completer: &mut StackCompleter,
    ) -> Option<Truncation> {
        // These are the last frames that were unwound, with the outermost at the front.
        let mut last_frames = VecDeque::new();
        let truncation = self.unwind(registers, copy, |frame| {
            last_frames.truncate(CHECKED_CALLS);
            last_frames.push_front(*frame);
        })?;
        let is_copy_too_short = matches!(truncation, Truncation::CopySize | Truncation::Unreadable);
        if is_copy_too_short
            && let Some(&innermost) = last_frames.back()
            && let Some(outermost) = last_frames.front()
        {
            let copied = OutermostFrames {
                task,
                innermost,
                top: outermost.registers.sp(),
                locations: &self.locations[self.locations.len() - last_frames.len()..],
            };
            let callers = completer.callers(&copied, self.unwinder, self.mappings, self.recorder);
            if let Some(callers) = callers {
                self.locations.extend(callers);
                return None;
            }
        }
        Some(truncation)
    }
}
