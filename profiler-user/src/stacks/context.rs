//! The target's processes together with the recording: all that it takes to turn a copy of a stack into a place.

use crate::stacks::{
    Recorder,
    completion::{CHECKED_CALLS, End, StackCompleter},
};
use crate::{
    elf::RuntimeAddr,
    process::{Processes, Task},
    unwind::{Frame, Registers, StackCopy, Unwinder},
};
use lineheat_model::profile::{LocationId, Place, ThreadId, Truncation};
use std::{collections::VecDeque, ops::ControlFlow};

pub struct UnwindContext<'a> {
    pub processes: &'a mut Processes,
    pub unwinder: &'a mut Unwinder,
    pub recorder: &'a mut Recorder,
}

/// Where a thread was, and why its stack may be incomplete.
#[derive(Clone, Copy)]
pub struct Stack {
    pub place: Place,
    pub truncation: Option<Truncation>,
}

impl Stack {
    pub const UNKNOWN: Self = Self::of(Place::Unknown);

    pub const fn of(place: Place) -> Self {
        Self {
            place,
            truncation: None,
        }
    }
}

/// What is known of a thread's callers.
pub enum Callers<'a> {
    Unwanted,
    Missing(Truncation),
    Copied(&'a Registers, StackCopy<'a>),
    /// The same, of a thread that may still have the rest of its stack.
    Begun(&'a Registers, StackCopy<'a>, &'a mut StackCompleter),
}

impl UnwindContext<'_> {
    /// `None` for a thread or for code that is not the target's.
    pub fn spot(&mut self, task: Task, address: RuntimeAddr, callers: Callers) -> Option<Stack> {
        let Self {
            processes,
            unwinder,
            recorder,
        } = self;
        let process = processes.followed(task)?;
        let Some(mapping) = process.mappings.at(address) else {
            return Some(Stack::UNKNOWN);
        };
        if mapping.code.module.get().is_none() && !processes.covers(&mapping.code) {
            return None;
        }
        let leaf = recorder.location(&mapping.code, mapping.offset_of(address));
        let mut frames: Vec<LocationId> = Vec::new();
        let mut walk = |registers: &Registers, copy, mut last: Option<&mut VecDeque<Frame>>| {
            frames.reserve(64);
            let visit = |frame: &Frame, code: &_, offset| {
                frames.push(recorder.location(code, offset));
                if let Some(last) = &mut last {
                    last.truncate(CHECKED_CALLS);
                    last.push_front(*frame);
                }
                ControlFlow::Continue(())
            };
            unwinder
                .walk(
                    Frame::innermost(*registers),
                    &copy,
                    &process.mappings,
                    visit,
                )
                .err()
        };
        let truncation = match callers {
            Callers::Unwanted => None,
            Callers::Missing(truncation) => Some(truncation),
            Callers::Copied(registers, copy) => walk(registers, copy, None),
            Callers::Begun(registers, copy, completer) => {
                let mut last = VecDeque::new();
                let truncation = walk(registers, copy, Some(&mut last));
                let ends = last.back().zip(last.front()).filter(|_| {
                    matches!(
                        truncation,
                        Some(Truncation::CopySize | Truncation::Unreadable)
                    )
                });
                let locations = &frames[frames.len() - last.len()..];
                let end = ends.map(|(&innermost, outermost)| End {
                    task,
                    innermost,
                    top: outermost.registers.sp(),
                    locations,
                });
                let found = end.and_then(|end| {
                    completer.callers(end, (unwinder, &process.mappings), recorder)
                });
                frames.extend(found.iter().flatten());
                truncation.filter(|_| found.is_none())
            }
        };
        // A precise event's address can differ from the one in the registers.
        let callers = recorder.stack(frames.get(1..).unwrap_or_default());
        Some(Stack {
            place: Place::Stack(recorder.builder.stack(callers, leaf)),
            truncation,
        })
    }

    /// Why unwinding this copy would stop short. It adds nothing to the recording.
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

    /// `None` for a thread that is not followed.
    pub fn thread(&mut self, task: Task) -> Option<ThreadId> {
        self.processes.followed(task)?;
        Some(
            self.processes
                .thread_id(task, &mut self.recorder.builder.profile),
        )
    }
}
