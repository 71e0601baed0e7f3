//! The stack of a thread that is blocked now, read through `/proc` without waking it.

use super::accounts::{Cause, PAGE_FAULT, Reason};
use crate::{
    collect::{
        live_stacks::{Blocked, Memory},
        scene::{Callers, Scene, Spot},
    },
    elf::RuntimeAddr,
    process::Task,
    profile::wall::State,
    unwind::StackCopy,
};
use std::io;

pub const UNREADABLE: &str = "the stacks of blocked threads could not be read, so some waits have no line; use sudo";

/// `None` if the thread is running, has ended, or woke while its stack was read.
pub fn take(task: Task, scene: &mut Scene) -> io::Result<Option<(Spot, Cause)>> {
    match read(task, scene) {
        Err(error) if error.kind() != io::ErrorKind::PermissionDenied => Ok(None),
        read => read,
    }
}

fn read(task: Task, scene: &mut Scene) -> io::Result<Option<(Spot, Cause)>> {
    let Some(blocked) = Blocked::of(task)? else {
        return Ok(None);
    };
    let (registers, reason) =
        (blocked.registers(), blocked.system_call.map_or(Reason::Other(PAGE_FAULT), Reason::SystemCall));
    let unwind = |copy: StackCopy| ((copy.bytes.len(), copy.end), scene.cut_of(task, &registers, &copy));
    let mut bytes = Vec::new();
    let ((length, end), _) = Memory::of(task)?.read_stack(registers.sp(), &mut bytes, unwind)?;
    if Blocked::of(task)? != Some(blocked) {
        return Ok(None);
    }
    let copy = StackCopy { start: registers.sp(), bytes: &bytes[..length], end, has_holes: false };
    let spot = scene.spot(task, RuntimeAddr(registers.pc), Callers::Copied(&registers, copy));
    Ok(spot.map(|spot| (spot, Cause { reason: Some(reason), ..Cause::of(State::Blocked) })))
}
