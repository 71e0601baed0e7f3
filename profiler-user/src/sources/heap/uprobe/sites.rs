//! Unwinds the stack copy that comes with each allocation, to find its allocation site.
//!
//! When a return address turns out to be the allocation site by itself, the BPF program is told to
//! stop copying stacks for it.

use super::{
    super::{Settings, wrappers::WrapperFilter},
    kernel::{HeapPrograms, stack_bytes},
};
use crate::{
    elf::RuntimeAddr,
    process::{Code, Mappings, Processes, Task},
    stacks::Recorder,
    unwind::{CopyEnd, FastRule, Frame, Registers, StackCopy, Unwinder},
};
use lineheat_model::profile::{Key, LocationId, StackId, Truncation};
use lineheat_records::heap::{CallSite, Event};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{ops::ControlFlow, rc::Rc};

/// The cached facts about a return address.
#[derive(Clone, Copy)]
struct CachedFrame {
    location: LocationId,
    step: FastRule,
    /// Whether unwinding can stop at this frame.
    is_last: bool,
}

pub struct StackResolver<'a> {
    kernel: Rc<HeapPrograms>,
    settings: &'a Settings,
    pub unwinder: Unwinder,
    wrappers: WrapperFilter,
    /// The frames of the current stack, innermost first.
    frames: Vec<LocationId>,
    /// The previous stack, outermost first. The next stack usually shares most of it.
    latest: Vec<(LocationId, StackId)>,
    /// The frames by process and return address. An entry is `None` if the frame has no simple
    /// unwind rule.
    calls: FxHashMap<u32, FxHashMap<u64, Option<CachedFrame>>>,
    /// The return addresses in each process for which the BPF program copies no stack.
    stackless: FxHashMap<u32, FxHashSet<u64>>,
}

impl<'a> StackResolver<'a> {
    pub fn new(kernel: Rc<HeapPrograms>, settings: &'a Settings) -> Self {
        Self {
            kernel,
            settings,
            unwinder: Unwinder::new(Box::new(|_| None)),
            wrappers: WrapperFilter::default(),
            frames: Vec::new(),
            latest: Vec::new(),
            calls: FxHashMap::default(),
            stackless: FxHashMap::default(),
        }
    }

    /// Returns the profile's key for the event's stack, or `None` if the call came from unknown
    /// code.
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
            go: None,
        };
        let mappings = &processes.followed(task)?.mappings;
        let walked = self.walk_cached(event, &copy, mappings, recorder);
        let truncation = walked
            .unwrap_or_else(|| self.walk(event, &copy, mappings, recorder))
            .err();

        let stack = self.intern_frames(recorder);
        let needs_no_copy = !bytes.is_empty() && truncation.is_none() && self.frames.len() == 1;
        if needs_no_copy {
            self.stop_copying(task.pid, event.pc);
        }
        let stack = stack?;
        let thread = processes.thread_id(task, &mut recorder.builder.profile);
        Some(Key {
            truncation,
            ..Key::at(stack, thread)
        })
    }

    /// Adds the current stack to the profile, looking up only the frames that differ from the
    /// previous stack.
    fn intern_frames(&mut self, recorder: &mut Recorder) -> Option<StackId> {
        let outermost_first = self.frames.iter().rev();
        let shared = outermost_first
            .clone()
            .zip(&self.latest)
            .take_while(|(new, (old, _))| *new == old)
            .count();
        self.latest.truncate(shared);
        let mut stack = self.latest.last().map(|&(_, stack)| stack);
        for &location in outermost_first.skip(shared) {
            let callee = recorder.builder.stack(stack, location);
            self.latest.push((location, callee));
            stack = Some(callee);
        }
        stack
    }

    /// Tells the BPF program to copy no stack for calls that return to `pc`.
    fn stop_copying(&mut self, pid: u32, pc: u64) {
        if self.stackless.entry(pid).or_default().insert(pc) {
            // If the map is full, stacks go on being copied.
            let _ = self.kernel.stackless_sites.insert(
                &CallSite {
                    pid: pid.into(),
                    pc,
                },
                &0,
            );
        }
    }

    /// Does the work of `walk` in a fraction of the time, from cached rules. Returns `None` if some
    /// frame has no simple rule.
    fn walk_cached(
        &mut self,
        event: &Event,
        copy: &StackCopy,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> Option<Result<(), Truncation>> {
        let Self {
            settings,
            unwinder,
            wrappers,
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
                let step = unwinder.fast_rule(code, offset)?;
                let location = recorder.location(code, offset);
                let is_last = !settings.whole_stacks
                    && wrappers.can_stop_at(code, location, &recorder.builder.profile);
                Some(CachedFrame {
                    location,
                    step,
                    is_last,
                })
            };
            let call = (*calls.entry(pc).or_insert_with(describe))?;
            frames.push(call.location);
            if call.is_last {
                return Some(Ok(()));
            }
            match call.step.caller(pointers, copy) {
                Ok(Some(caller)) => (pc, pointers) = caller,
                Ok(None) => return Some(Ok(())),
                Err(truncation) => return Some(Err(truncation)),
            }
        }
    }

    /// Fills `frames` with the general unwinder. The error says why the stack is truncated.
    fn walk(
        &mut self,
        event: &Event,
        copy: &StackCopy,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> Result<(), Truncation> {
        let Self {
            settings,
            wrappers,
            frames,
            ..
        } = self;
        frames.clear();
        let visit = |_: &_, code: &Code, offset| {
            let location = recorder.location(code, offset);
            frames.push(location);
            let is_last = !settings.whole_stacks
                && wrappers.can_stop_at(code, location, &recorder.builder.profile);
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

    /// Clears the caches of a process whose addresses may now belong to other code.
    pub fn forget(&mut self, pid: u32) {
        self.calls.remove(&pid);
        for pc in self.stackless.remove(&pid).into_iter().flatten() {
            let _ = self.kernel.stackless_sites.remove(&CallSite {
                pid: pid.into(),
                pc,
            });
        }
    }
}
