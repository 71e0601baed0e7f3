//! Reading a thread's stack from its live memory, and finishing with that a stack that perf copied only in part.
//!
//! The thread has run on since its sample. So the last frames of the copy have to stand where they
//! stood. Even then they may be dead, or those of a later call, so the callers above them are checked too.

use crate::stacks::Recorder;
use crate::{
    kernel::privileged::ProcEntry,
    process::{Mappings, Task, procfs},
    unwind::{CopyEnd, Frame, Registers, StackCopy, Unwinder},
};
use lineheat_model::profile::{LocationId, StackId, Truncation};
use lineheat_records::stacks::MAX_BYTES;
use rustc_hash::FxHashMap;
use std::{
    collections::hash_map::Entry, fs::File, io, ops::ControlFlow, os::unix::fs::FileExt,
    time::Instant,
};

/// Most stacks fit the first.
const SIZES: [usize; 4] = [8 << 10, 64 << 10, 768 << 10, MAX_BYTES as usize];
/// With this many return addresses unchanged, the callers are trusted at first sight. So are those of a
/// thread that is blocked below the end of the copy.
pub const CHECKED_CALLS: usize = 3;

/// A thread that is not running.
#[derive(PartialEq)]
pub struct Blocked {
    pub system_call: Option<u32>,
    pc: u64,
    sp: u64,
}

impl Blocked {
    /// `None` if it is running.
    pub fn of(task: Task) -> io::Result<Option<Self>> {
        let line = io::read_to_string(procfs::open(task.tid, ProcEntry::Syscall)?)?;
        // It has the call's number or -1, perhaps its arguments, the stack pointer and the program counter.
        let mut words = line.split_whitespace();
        let system_call = words.next().and_then(|number| number.parse().ok());
        let mut address = || u64::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
        Ok(address().zip(address()).map(|(pc, sp)| Self {
            system_call,
            pc,
            sp,
        }))
    }

    pub fn registers(&self) -> Registers {
        Registers::new(self.pc, self.sp, None)
    }
}

pub struct Memory(File);

impl Memory {
    pub fn of(task: Task) -> io::Result<Self> {
        procfs::open(task.tid, ProcEntry::Memory).map(Self)
    }

    /// Gives `unwind` ever larger copies from `start` on, for as long as their size is what cuts the stack.
    pub fn read_stack<T>(
        &self,
        start: u64,
        bytes: &mut Vec<u8>,
        mut unwind: impl FnMut(StackCopy) -> (T, Option<Truncation>),
    ) -> io::Result<(T, Option<Truncation>)> {
        let mut sizes = SIZES.into_iter();
        let mut length = 0;
        loop {
            let size = sizes.next().unwrap_or(length);
            bytes.resize(bytes.len().max(size), 0);
            length += match self.0.read_at(
                &mut bytes[length..size],
                start.saturating_add(length as u64),
            ) {
                Err(error) if length == 0 => return Err(error),
                read => read.unwrap_or(0),
            };
            let end = if length == size {
                CopyEnd::Limit
            } else {
                CopyEnd::Unreadable
            };
            let result = unwind(StackCopy {
                start,
                bytes: &bytes[..length],
                end,
                has_holes: false,
            });
            if result.1 != Some(Truncation::CopySize) || sizes.len() == 0 {
                return Ok(result);
            }
        }
    }
}

#[derive(Default)]
pub struct StackCompleter {
    /// The callers that were found above each end of a copy, or `None` once two have differed.
    known: FxHashMap<(Task, u64, Option<StackId>), Option<StackId>>,
    bytes: Vec<u8>,
    /// When a stack last wanted finishing. The sooner the next is read, the likelier it is to stand.
    pub last_needed: Option<Instant>,
}

/// The outermost frames that a copy gave.
pub struct End<'a> {
    pub task: Task,
    pub innermost: Frame,
    /// The stack pointer of the outermost.
    pub top: u64,
    pub locations: &'a [LocationId],
}

impl StackCompleter {
    /// The callers above the `end`, innermost first, if they can be trusted.
    pub fn callers(
        &mut self,
        End {
            task,
            innermost,
            top,
            locations,
        }: End,
        (unwinder, mappings): (&mut Unwinder, &Mappings),
        recorder: &mut Recorder,
    ) -> Option<Vec<LocationId>> {
        self.last_needed = Some(Instant::now());
        let unwind = |copy: StackCopy| {
            let mut found = Vec::new();
            let mut returns = Vec::new();
            let visit = |frame: &Frame, code: &_, offset| {
                found.push(recorder.location(code, offset));
                returns.push(frame.has_called.then_some(frame.registers.pc));
                let stands = locations
                    .get(found.len() - 1)
                    .is_none_or(|copied| Some(copied) == found.last());
                if stands {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            };
            let truncation = unwinder.walk(innermost, &copy, mappings, visit).err();
            ((found, returns), truncation)
        };
        let start = innermost.registers.sp();
        let ((found, returns), truncation) = Memory::of(task)
            .ok()?
            .read_stack(start, &mut self.bytes, unwind)
            .ok()?;
        let callers = found
            .strip_prefix(locations)
            .filter(|_| truncation.is_none())?
            .to_vec();
        let mut calls = returns
            .array_windows()
            .filter_map(|&[callee, caller]| caller.zip(callee));
        let blocked_at = Blocked::of(task).ok()?.map(|blocked| blocked.sp);
        let stack = recorder.stack(&callers);
        let key = (task, start, recorder.stack(locations));
        let was_checked = self.known.get(&key) == Some(&stack);
        if blocked_at.is_some_and(|sp| sp > top)
            || !(was_checked
                || calls
                    .all(|(caller, callee)| unwinder.could_have_called(caller, callee, mappings)))
        {
            return None;
        }
        let is_trusted = match self.known.entry(key) {
            Entry::Vacant(entry) => {
                entry.insert(stack);
                locations.len() > CHECKED_CALLS || blocked_at.is_some_and(|sp| sp <= start)
            }
            Entry::Occupied(mut entry) => {
                entry.insert(entry.get().filter(|&earlier| Some(earlier) == stack));
                entry.get().is_some() && locations.len() > 1
            }
        };
        is_trusted.then_some(callers)
    }
}
