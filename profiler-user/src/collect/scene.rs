//! The target's processes together with the recording: all that it takes to turn a copy of a stack into a place.

use super::Recorder;
use crate::{
    elf::RuntimeAddr,
    process::{Processes, Task},
    profile::{Cut, LocationId, Place, ThreadId},
    unwind::{Frame, Registers, StackCopy, Unwinder},
};
use std::ops::ControlFlow;

pub struct Scene<'a> {
    pub processes: &'a mut Processes,
    pub unwinder: &'a mut Unwinder,
    pub recorder: &'a mut Recorder,
}

/// Where a thread was, and why its stack may be incomplete.
#[derive(Clone, Copy)]
pub struct Spot {
    pub place: Place,
    pub cut: Option<Cut>,
}

impl Spot {
    pub const UNKNOWN: Self = Self::of(Place::Unknown);

    pub const fn of(place: Place) -> Self {
        Self { place, cut: None }
    }
}

/// What is known of a thread's callers.
pub enum Callers<'a> {
    Unwanted,
    Missing(Cut),
    Copied(&'a Registers, StackCopy<'a>),
}

impl Scene<'_> {
    /// `None` for a thread or for code that is not the target's.
    pub fn spot(&mut self, task: Task, address: RuntimeAddr, callers: Callers) -> Option<Spot> {
        let Self { processes, unwinder, recorder } = self;
        let process = processes.followed(task)?;
        let Some(mapping) = process.mappings.at(address) else {
            return Some(Spot::UNKNOWN);
        };
        if mapping.code.module.get().is_none() && !processes.covers(&mapping.code) {
            return None;
        }
        let leaf = recorder.location(&mapping.code, mapping.offset_of(address));
        let mut frames: Vec<LocationId> = Vec::new();
        let cut = match callers {
            Callers::Unwanted => None,
            Callers::Missing(cut) => Some(cut),
            Callers::Copied(&registers, copy) => {
                frames.reserve(64);
                let visit = |code: &_, offset| {
                    frames.push(recorder.location(code, offset));
                    ControlFlow::Continue(())
                };
                unwinder.walk(Frame { registers, has_called: false }, &copy, &process.mappings, visit).err()
            }
        };
        // A precise event's address can differ from the one in the registers.
        let callers = recorder.stack(frames.get(1..).unwrap_or_default());
        Some(Spot { place: Place::Stack(recorder.builder.stack(callers, leaf)), cut })
    }

    /// Whether unwinding would stop for want of more than this copy. It adds nothing to the recording.
    pub fn needs_more(&mut self, task: Task, registers: &Registers, copy: &StackCopy) -> bool {
        self.processes.followed(task).is_some_and(|process| {
            let frame = Frame { registers: *registers, has_called: false };
            self.unwinder.walk(frame, copy, &process.mappings, |_, _| ControlFlow::Continue(())) == Err(Cut::CopySize)
        })
    }

    /// `None` for a thread that is not followed.
    pub fn thread(&mut self, task: Task) -> Option<ThreadId> {
        self.processes.followed(task)?;
        Some(self.processes.thread_id(task, &mut self.recorder.builder.profile))
    }
}
