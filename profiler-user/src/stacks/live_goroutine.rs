//! Finds the goroutine of a blocked thread that is in a call to C, through `/proc`.
//!
//! The goroutine's stack does not change while the thread stays blocked, so it can be read from the
//! live process. A running thread's could be another call's by the time that it is read.

use super::UnwindContext;
use crate::{
    kernel::privileged::ProcEntry,
    process::{Code, CodeId, Task, procfs},
    runtimes::{Memory, PagedMemory, go::threads},
    unwind::{C_CALL_BYTES, Frame, GoCopies, Registers, StackCopy},
};
use lineheat_model::profile::Truncation;
use lineheat_records::{
    go_threads::{GoLayout, GoThread, StackBounds, StackPart},
    stacks::MAX_BYTES,
};
use rustc_hash::FxHashMap;
use std::ops::ControlFlow;
use zerocopy::FromZeros;

/// Reads goroutines, and keeps the layout of each program that it has met.
#[derive(Default)]
pub struct GoroutineReader {
    layouts: FxHashMap<CodeId, Option<GoLayout>>,
}

/// A goroutine's stack, and the state of its thread.
pub struct LiveGoroutine {
    thread: GoThread,
    bytes: Vec<u8>,
}

impl LiveGoroutine {
    pub fn as_copies(&self) -> GoCopies<'_> {
        GoCopies {
            thread: self.thread,
            system_bytes: &[],
            goroutine_bytes: &self.bytes,
        }
    }
}

impl GoroutineReader {
    /// Returns the goroutine whose frames come after those in `copy`, if there is one.
    pub fn read(
        &mut self,
        task: Task,
        registers: &Registers,
        copy: &StackCopy,
        context: &mut UnwindContext,
    ) -> Option<LiveGoroutine> {
        let mappings = &context.processes.followed(task)?.mappings;
        let innermost = Frame::innermost(*registers);
        let mut outermost = innermost;
        let walked = context
            .unwinder
            .walk(innermost, copy, mappings, |frame, _, _| {
                outermost = *frame;
                ControlFlow::Continue(())
            });
        if walked != Err(Truncation::Switch) {
            return None;
        }
        let layout = self.layout_of(&mappings.at(outermost.address())?.code)?;
        let memory = PagedMemory::new(procfs::open(task.tid, ProcEntry::Memory).ok()?);
        let process = GoProcess { memory, layout };
        process.read_goroutine(process.find_thread(outermost.registers.sp())?)
    }

    fn layout_of(&mut self, code: &Code) -> Option<GoLayout> {
        let read = || threads::layout(code.elf()?);
        *self.layouts.entry(code.id).or_insert_with(read)
    }
}

struct GoProcess {
    memory: PagedMemory,
    layout: GoLayout,
}

impl GoProcess {
    fn field(&self, record: u64, offset: u32) -> Option<u64> {
        self.memory.word(record.checked_add(offset.into())?)
    }

    fn system_base(&self, m: u64) -> Option<u64> {
        self.field(self.field(m, self.layout.m_g0)?, self.layout.g_sched_sp)
    }

    /// Returns the address of the `runtime.m` whose system stack has its first frame at `sp`.
    ///
    /// `/proc` does not give the thread pointer. But `asmcgocall` saves the goroutine's address in its
    /// frame, and the right word is the one that leads back to this stack.
    fn find_thread(&self, sp: u64) -> Option<u64> {
        (0..C_CALL_BYTES as u32).step_by(8).find_map(|offset| {
            let m = self.field(self.field(sp, offset)?, self.layout.g_m)?;
            (self.system_base(m)?.wrapping_sub(sp) <= C_CALL_BYTES).then_some(m)
        })
    }

    fn read_goroutine(&self, m: u64) -> Option<LiveGoroutine> {
        let layout = &self.layout;
        let goroutine = self.field(m, layout.m_curg)?;
        let stack = StackBounds {
            low: self.field(goroutine, layout.g_stack_lo)?,
            high: self.field(goroutine, layout.g_stack_hi)?,
        };
        let saved_sp = self.field(goroutine, layout.g_sched_sp)?;
        if !stack.holds(saved_sp) {
            return None;
        }
        let mut part = StackPart::between(saved_sp, stack.high);
        part.limit_to(MAX_BYTES);
        let mut bytes = vec![0; part.bytes as usize];
        self.memory.read(part.start, &mut bytes)?;
        let thread = GoThread {
            goroutine_part: part,
            goroutine_stack: stack,
            saved_sp,
            saved_pc: self.field(goroutine, layout.g_sched_pc)?,
            saved_link_register: self.field(goroutine, layout.g_sched_lr)?,
            system_base: self.system_base(m)?,
            ..GoThread::new_zeroed()
        };
        Some(LiveGoroutine { thread, bytes })
    }
}
