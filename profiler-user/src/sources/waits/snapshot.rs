//! The stack of a thread that is blocked now, read through `/proc` without waking the thread.

use super::reasons::{Reason, ReasonLabels};
use crate::process::procfs;
use crate::{
    elf::RuntimeAddr,
    process::Task,
    stacks::{
        Callers, UnwindContext,
        live::{BlockedThread, ThreadMemory},
        live_goroutine::{GoroutineReader, LiveGoroutine},
    },
    unwind::StackCopy,
};
use lineheat_model::{
    event::{CallStack, OffCpuTime, Wait},
    profile::LabelsId,
};
use std::io;

/// Where and why a thread was seen blocked.
#[derive(Clone, Copy)]
pub struct Snapshot {
    stack: CallStack,
    reason: LabelsId,
}

/// Returns a wait in which a thread was blocked for so many nanoseconds, at the place of the
/// snapshot if there is one.
pub fn blocked_wait(snapshot: Option<Snapshot>, nanoseconds: u64) -> Wait {
    let stack = snapshot.map_or(CallStack::UNKNOWN, |snapshot| snapshot.stack);
    Wait {
        reason: snapshot.map(|snapshot| snapshot.reason),
        ..Wait::measured(stack, OffCpuTime::blocked(nanoseconds))
    }
}

/// The user may not trace the thread.
pub struct Refused;

/// Takes snapshots, and remembers whether any was refused.
#[derive(Default)]
pub struct Snapshots {
    reasons: ReasonLabels,
    goroutines: GoroutineReader,
    was_refused: bool,
}

impl Snapshots {
    /// Returns `None` if the thread is running, has ended, or woke while its stack was being read.
    pub fn take(
        &mut self,
        task: Task,
        context: &mut UnwindContext,
    ) -> Result<Option<Snapshot>, Refused> {
        match self.read(task, context) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.was_refused = true;
                Err(Refused)
            }
            result => Ok(result.unwrap_or(None)),
        }
    }

    /// Returns a warning for the user if any snapshot was refused.
    pub fn warning(&self) -> Option<String> {
        const WARNING: &str =
            "the stacks of blocked threads could not be read, so some waits have no line; use sudo";
        self.was_refused.then(|| WARNING.to_owned())
    }

    fn read(&mut self, task: Task, context: &mut UnwindContext) -> io::Result<Option<Snapshot>> {
        let Some(blocked) = BlockedThread::of(task)? else {
            return Ok(None);
        };
        let registers = blocked.registers();
        let mut buffer = Vec::new();
        let truncation_of = |copy: &StackCopy| context.truncation_of(task, &registers, copy);
        let memory = ThreadMemory::open(task)?;
        let mut copy = memory.read_stack(registers.sp(), &mut buffer, truncation_of)?;
        let goroutine = self.goroutines.read(task, &registers, &copy, context);
        copy.go = goroutine.as_ref().map(LiveGoroutine::as_copies);
        let is_still_in_same_wait = BlockedThread::of(task)?.as_ref() == Some(&blocked);
        if !is_still_in_same_wait {
            return Ok(None);
        }
        let callers = Callers::Copied(&registers, copy);
        let Some(stack) = context.unwind(task, RuntimeAddr(registers.pc), callers) else {
            return Ok(None);
        };
        let reason = blocked.system_call.map_or_else(
            || Reason::Other(procfs::why_blocked(task.tid)),
            Reason::SystemCall,
        );
        let reason = self.reasons.id_of(reason, &mut context.recorder.builder);
        Ok(Some(Snapshot { stack, reason }))
    }
}
