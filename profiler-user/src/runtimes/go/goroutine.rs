//! Reads the record of one goroutine, `runtime.g`.

use super::types::RuntimeTypes;
use crate::runtimes::{Action, Memory};
use anyhow::{Context, Result, ensure};
use rustc_hash::FxBuildHasher;
use std::{hash::BuildHasher, ops::Range};

/// The record has about 450 bytes.
const MAX_RECORD_BYTES: usize = 1024;

/// The values of `g.atomicstatus`. Go keeps the numbers of retired statuses unused, because
/// debuggers rely on them.
mod status {
    pub const UNUSED: u32 = 0;
    pub const RUNNABLE: u32 = 1;
    pub const RUNNING: u32 = 2;
    pub const IN_SYSTEM_CALL: u32 = 3;
    pub const WAITING: u32 = 4;
    pub const DEAD: u32 = 6;
    pub const COPYING_STACK: u32 = 8;
    pub const PREEMPTED: u32 = 9;
    /// The goroutine waits, and the collector has found that nothing can wake it.
    pub const LEAKED: u32 = 10;
    /// The goroutine is kept for a future call from a thread that C code started.
    pub const SPARE: u32 = 11;
    /// The collector adds this flag to any status while it scans the goroutine's stack.
    pub const SCAN_FLAG: u32 = 0x1000;
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum State {
    Running,
    Ready,
    Waiting,
    Dead,
}

impl State {
    fn new(status: u32, has_thread: bool) -> Option<Self> {
        Some(match status & !status::SCAN_FLAG {
            status::RUNNING | status::IN_SYSTEM_CALL | status::COPYING_STACK => Self::Running,
            // A goroutine that works for the collector claims to wait, so that its stack can be scanned.
            status::WAITING if has_thread => Self::Running,
            status::WAITING | status::LEAKED => Self::Waiting,
            status::RUNNABLE | status::PREEMPTED => Self::Ready,
            status::UNUSED | status::DEAD | status::SPARE => Self::Dead,
            _ => return None,
        })
    }
}

/// A goroutine at one moment. Its addresses are those of the process.
#[derive(PartialEq, Hash)]
pub struct Goroutine {
    pub id: u64,
    pub state: State,
    /// The first instruction that the goroutine ran.
    pub entry: u64,
    pub stack: Range<u64>,
    /// The registers with which the goroutine will resume.
    pub stack_pointer: u64,
    pub program_counter: u64,
    pub link_register: u64,
    /// A counter that goes up each time that the goroutine stops running.
    stops: u8,
}

impl Goroutine {
    /// Returns a number that changes when the goroutine runs, or changes its state.
    pub fn version(&self) -> u64 {
        FxBuildHasher.hash_one(self)
    }
}

/// The offsets of the record's fields.
pub struct Layout {
    id: u16,
    status: u16,
    thread: u16,
    entry: u16,
    stack_start: u16,
    stack_end: u16,
    stack_pointer: u16,
    program_counter: u16,
    link_register: u16,
    stops: u16,
    /// The number of bytes that hold all of these fields.
    length: usize,
}

impl Layout {
    pub fn new(types: &RuntimeTypes) -> Result<Self> {
        let mut length = 0;
        let mut offset = |path: &str| {
            let offset = types
                .offset(path)
                .with_context(|| format!("its Go runtime has no field {path}"))?;
            length = length.max(offset as usize + size_of::<u64>());
            ensure!(
                length <= MAX_RECORD_BYTES,
                "its Go runtime has the field {path} in an unlikely place"
            );
            Ok(offset as u16)
        };
        Ok(Self {
            id: offset("g.goid")?,
            status: offset("g.atomicstatus")?,
            thread: offset("g.m")?,
            entry: offset("g.startpc")?,
            stack_start: offset("g.stack.lo")?,
            stack_end: offset("g.stack.hi")?,
            stack_pointer: offset("g.sched.sp")?,
            program_counter: offset("g.sched.pc")?,
            link_register: offset("g.sched.lr")?,
            stops: offset("g.trackingSeq")?,
            length,
        })
    }

    pub fn probe_action(&self) -> Action {
        Action::ChangeStatus {
            id_offset: self.id,
            entry_offset: self.entry,
        }
    }

    /// Returns `None` if there is no goroutine at `address`.
    pub fn read(&self, memory: &dyn Memory, address: u64) -> Option<Goroutine> {
        let mut record = [0; MAX_RECORD_BYTES];
        memory.read(address, &mut record[..self.length])?;
        let word = |offset: u16| {
            let bytes = record.get(offset.into()..)?.first_chunk()?;
            Some(u64::from_le_bytes(*bytes))
        };
        Some(Goroutine {
            id: word(self.id)?,
            state: State::new(word(self.status)? as u32, word(self.thread)? != 0)?,
            entry: word(self.entry)?,
            stack: word(self.stack_start)?..word(self.stack_end)?,
            stack_pointer: word(self.stack_pointer)?,
            program_counter: word(self.program_counter)?,
            link_register: word(self.link_register)?,
            stops: word(self.stops)? as u8,
        })
    }
}
