//! The stack of a thread that is blocked now, read through `/proc` without waking it.

use super::accounts::{Cause, PAGE_FAULT, Reason};
use crate::{
    collect::scene::{Callers, Scene, Spot},
    elf::RuntimeAddr,
    kernel::privileged::ProcEntry,
    process::{Task, procfs},
    profile::wall::State,
    unwind::{CopyEnd, Registers, StackCopy},
};
use lineheat_records::stacks::MOST_BYTES;
use std::{io, os::unix::fs::FileExt};

/// Most stacks fit the first.
const SIZES: [usize; 3] = [8 << 10, 128 << 10, MOST_BYTES as usize];

pub const UNREADABLE: &str = "the stacks of blocked threads could not be read, so some waits have no line; use sudo";

/// `None` if the thread is running, has ended, or woke while its stack was read.
pub fn take(task: Task, scene: &mut Scene) -> io::Result<Option<(Spot, Cause)>> {
    match read(task, scene) {
        Err(error) if error.kind() != io::ErrorKind::PermissionDenied => Ok(None),
        read => read,
    }
}

fn read(task: Task, scene: &mut Scene) -> io::Result<Option<(Spot, Cause)>> {
    let system_call = || io::read_to_string(procfs::open(task.tid, ProcEntry::Syscall)?);
    let before = system_call()?;
    let Some((reason, registers)) = parse(&before) else {
        return Ok(None);
    };
    let (memory, mut bytes) = (procfs::open(task.tid, ProcEntry::Memory)?, Vec::new());
    for size in SIZES {
        bytes.resize(size, 0);
        let length = memory.read_at(&mut bytes, registers.sp())?;
        let end = if length == size { CopyEnd::Limit } else { CopyEnd::Unreadable };
        let copy = StackCopy { start: registers.sp(), bytes: &bytes[..length], end, has_holes: false };
        if size == MOST_BYTES as usize || !scene.needs_more(task, &registers, &copy) {
            if system_call()? != before {
                break;
            }
            let spot = scene.spot(task, RuntimeAddr(registers.pc), Callers::Copied(&registers, copy));
            return Ok(spot.map(|spot| (spot, Cause { reason: Some(reason), ..Cause::of(State::Blocked) })));
        }
    }
    Ok(None)
}

/// The line has the call's number or -1, perhaps its arguments, the stack pointer and the program counter.
fn parse(line: &str) -> Option<(Reason, Registers)> {
    let mut words = line.split_whitespace();
    let number: i32 = words.next()?.parse().ok()?;
    let mut address = || u64::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
    let (pc, sp) = (address()?, address()?);
    Some((number.try_into().map_or(Reason::Other(PAGE_FAULT), Reason::SystemCall), Registers::new(pc, sp, None)))
}
