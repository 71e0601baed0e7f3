//! The stack of each allocation, from its copy.

use super::{
    super::{Settings, plain::PlainCode},
    kernel::{Kernel, stack_bytes},
};
use crate::{
    elf::RuntimeAddr,
    process::{Code, Mappings, Processes, Task},
    stacks::Recorder,
    unwind::{CopyEnd, Frame, Registers, StackCopy, Step, Unwinder},
};
use lineheat_model::profile::{Key, LocationId, StackId, Truncation};
use lineheat_records::heap::{CallSite, Event};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{ops::ControlFlow, rc::Rc};

/// What a return address stands for.
#[derive(Clone, Copy)]
struct Call {
    location: LocationId,
    step: Step,
    /// Whether its callers are of no interest.
    is_last: bool,
}

pub struct Sites<'a> {
    kernel: Rc<Kernel>,
    settings: &'a Settings,
    unwinder: Unwinder,
    plain: PlainCode,
    /// Room for one stack, innermost first.
    frames: Vec<LocationId>,
    /// The stack before, outermost first. Most of the next is the same.
    latest: Vec<(LocationId, StackId)>,
    /// By process and return address. It is `None` where the way on is not simple.
    calls: FxHashMap<u32, FxHashMap<u64, Option<Call>>>,
    /// By process, the return addresses that the kernel was told to copy no stack for.
    told: FxHashMap<u32, FxHashSet<u64>>,
}

impl<'a> Sites<'a> {
    pub fn new(kernel: Rc<Kernel>, settings: &'a Settings) -> Self {
        let unwinder = Unwinder::new(Box::new(|_| None));
        let (plain, frames, latest, calls, told) = Default::default();
        Self {
            kernel,
            settings,
            unwinder,
            plain,
            frames,
            latest,
            calls,
            told,
        }
    }

    /// `None` if the call came from no known code.
    pub fn of(
        &mut self,
        event: &Event,
        bytes: &[u8],
        processes: &mut Processes,
        recorder: &mut Recorder,
    ) -> Option<Key> {
        let task = Task {
            pid: event.pid,
            tid: event.tid,
        };
        let end = if event.copied == stack_bytes(self.settings) {
            CopyEnd::Limit
        } else {
            CopyEnd::Unreadable
        };
        let copy = StackCopy {
            start: event.sp,
            bytes,
            end,
            has_holes: false,
        };
        let mappings = &processes.followed(task)?.mappings;
        let walked = self.step_up(event, &copy, mappings, recorder);
        let truncation = walked
            .unwrap_or_else(|| self.walk(event, &copy, mappings, recorder))
            .err();

        let frames = self.frames.iter().rev();
        self.latest.truncate(
            frames
                .clone()
                .zip(&self.latest)
                .take_while(|(new, (old, _))| *new == old)
                .count(),
        );
        for &location in frames.skip(self.latest.len()) {
            self.latest.push((
                location,
                recorder
                    .builder
                    .stack(self.latest.last().map(|&(_, caller)| caller), location),
            ));
        }
        let needs_no_copy = !bytes.is_empty() && truncation.is_none() && self.latest.len() == 1;
        if needs_no_copy && self.told.entry(task.pid).or_default().insert(event.pc) {
            // If the map is full, stacks go on being copied.
            let _ = self.kernel.plain_sites.insert(
                &CallSite {
                    pid: task.pid.into(),
                    pc: event.pc,
                },
                &0,
            );
        }
        Some(Key {
            truncation,
            ..Key::at(
                self.latest.last()?.1,
                processes.thread_id(task, &mut recorder.builder.profile),
            )
        })
    }

    /// As `walk`, in a fraction of the time. `None` if some frame is not simple.
    fn step_up(
        &mut self,
        event: &Event,
        copy: &StackCopy,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> Option<Result<(), Truncation>> {
        let Self {
            settings,
            unwinder,
            plain,
            frames,
            calls,
            ..
        } = self;
        let calls = calls.entry(event.pid).or_default();
        let mut pc = event.pc;
        let mut pointers = (event.sp, event.fp);
        frames.clear();
        loop {
            let describe = || {
                let address = RuntimeAddr(pc.wrapping_sub(1));
                let (code, offset) = mappings
                    .at(address)
                    .map(|mapping| (&mapping.code, mapping.offset_of(address)))?;
                let step = unwinder.step(code, offset)?;
                let location = recorder.location(code, offset);
                let is_last = !settings.whole_stacks
                    && plain.holds(code, location, &recorder.builder.profile);
                Some(Call {
                    location,
                    step,
                    is_last,
                })
            };
            let call = (*calls.entry(pc).or_insert_with(describe))?;
            frames.push(call.location);
            match if call.is_last {
                Ok(None)
            } else {
                call.step.caller(pointers, copy)
            } {
                Ok(Some(caller)) => (pc, pointers) = caller,
                end => return Some(end.map(drop)),
            }
        }
    }

    fn walk(
        &mut self,
        event: &Event,
        copy: &StackCopy,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> Result<(), Truncation> {
        let Self {
            settings,
            plain,
            frames,
            ..
        } = self;
        frames.clear();
        let visit = |_: &_, code: &Code, offset| {
            let location = recorder.location(code, offset);
            frames.push(location);
            let is_last =
                !settings.whole_stacks && plain.holds(code, location, &recorder.builder.profile);
            if is_last {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        self.unwinder.walk(
            Frame::caller(Registers::new(event.pc, event.sp, Some(event.fp))),
            copy,
            mappings,
            visit,
        )
    }

    /// Call it when the process's addresses may have come to mean other code.
    pub fn forget(&mut self, pid: u32) {
        self.calls.remove(&pid);
        for pc in self.told.remove(&pid).into_iter().flatten() {
            let _ = self.kernel.plain_sites.remove(&CallSite {
                pid: pid.into(),
                pc,
            });
        }
    }
}
