//! Reads the registers and the stack of a live thread through `/proc`, without stopping it.

use crate::{
    kernel::privileged::ProcEntry,
    process::{Task, procfs},
    unwind::{CopyEnd, Registers, StackCopy},
};
use lineheat_model::profile::Truncation;
use lineheat_records::stacks::MAX_BYTES;
use std::{fs::File, io, os::unix::fs::FileExt};

/// The sizes that are tried in turn for a stack's copy. Most stacks fit the first.
const COPY_SIZES: [usize; 4] = [8 << 10, 64 << 10, 768 << 10, MAX_BYTES as usize];

/// What `/proc/TID/syscall` says about a thread that is not running.
#[derive(PartialEq)]
pub struct BlockedThread {
    /// This is `None` for a thread that is blocked outside any system call.
    pub system_call: Option<u32>,
    program_counter: u64,
    pub stack_pointer: u64,
}

impl BlockedThread {
    /// Returns `None` if the thread is running.
    pub fn of(task: Task) -> io::Result<Option<Self>> {
        let line = io::read_to_string(procfs::open(task.tid, ProcEntry::Syscall)?)?;
        Ok(Self::parse(&line))
    }

    /// The line has the system call's number and its arguments, or -1. It ends with the stack
    /// pointer and the program counter.
    fn parse(line: &str) -> Option<Self> {
        let parse_hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let mut words = line.split_whitespace();
        let system_call = words.next()?.parse().ok();
        let program_counter = parse_hex(words.next_back()?)?;
        let stack_pointer = parse_hex(words.next_back()?)?;
        Some(Self {
            system_call,
            program_counter,
            stack_pointer,
        })
    }

    pub fn registers(&self) -> Registers {
        Registers::new(self.program_counter, self.stack_pointer, None)
    }
}

/// The memory of a thread's process.
pub struct ThreadMemory(File);

impl ThreadMemory {
    pub fn open(task: Task) -> io::Result<Self> {
        procfs::open(task.tid, ProcEntry::Memory).map(Self)
    }

    /// Copies a stack into `buffer`, from the address `start` up.
    ///
    /// The stack's size is not known. So `unwind` is given ever larger copies, until it reports that
    /// the size of the copy is not what truncates the stack. The last copy is returned.
    pub fn read_stack<'a>(
        &self,
        start: u64,
        buffer: &'a mut Vec<u8>,
        mut unwind: impl FnMut(&StackCopy) -> Option<Truncation>,
    ) -> io::Result<StackCopy<'a>> {
        let mut length = 0;
        let mut end = CopyEnd::Limit;
        for size in COPY_SIZES {
            buffer.resize(buffer.len().max(size), 0);
            let address = start.saturating_add(length as u64);
            length += match self.0.read_at(&mut buffer[length..size], address) {
                Err(error) if length == 0 => return Err(error),
                read => read.unwrap_or(0),
            };
            end = CopyEnd::of_fixed_size_copy(length == size);
            let copy = StackCopy {
                start,
                bytes: &buffer[..length],
                end,
                has_holes: false,
                go: None,
            };
            if unwind(&copy) != Some(Truncation::CopySize) {
                break;
            }
        }
        Ok(StackCopy {
            start,
            bytes: &buffer[..length],
            end,
            has_holes: false,
            go: None,
        })
    }
}
