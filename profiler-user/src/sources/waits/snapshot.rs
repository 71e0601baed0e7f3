//! The stack of a thread that is blocked now, read through `/proc` without waking it.

use super::accounts::{Cause, PAGE_FAULT, Reason};
use crate::{
    elf::RuntimeAddr,
    process::Task,
    stacks::{
        completion::{Blocked, Memory},
        context::{Callers, Stack, UnwindContext},
    },
    unwind::StackCopy,
};
use lineheat_model::profile::wall::State;
use std::io;

pub const UNREADABLE: &str =
    "the stacks of blocked threads could not be read, so some waits have no line; use sudo";

/// `None` if the thread is running, has ended, or woke while its stack was read.
pub fn take(task: Task, context: &mut UnwindContext) -> io::Result<Option<(Stack, Cause)>> {
    match read(task, context) {
        Err(error) if error.kind() != io::ErrorKind::PermissionDenied => Ok(None),
        read => read,
    }
}

fn read(task: Task, context: &mut UnwindContext) -> io::Result<Option<(Stack, Cause)>> {
    let Some(blocked) = Blocked::of(task)? else {
        return Ok(None);
    };
    let registers = blocked.registers();
    let reason = blocked
        .system_call
        .map_or(Reason::Other(PAGE_FAULT), Reason::SystemCall);
    let unwind = |copy: StackCopy| {
        (
            (copy.bytes.len(), copy.end),
            context.truncation_of(task, &registers, &copy),
        )
    };
    let mut bytes = Vec::new();
    let ((length, end), _) = Memory::of(task)?.read_stack(registers.sp(), &mut bytes, unwind)?;
    if Blocked::of(task)? != Some(blocked) {
        return Ok(None);
    }
    let copy = StackCopy {
        start: registers.sp(),
        bytes: &bytes[..length],
        end,
        has_holes: false,
    };
    let spot = context.spot(
        task,
        RuntimeAddr(registers.pc),
        Callers::Copied(&registers, copy),
    );
    Ok(spot.map(|spot| {
        (
            spot,
            Cause {
                reason: Some(reason),
                ..Cause::of(State::Blocked)
            },
        )
    }))
}
