//! The records in perf rings, for events made from [`attributes`](super::attributes).

use crate::{
    elf::{FileOffset, RuntimeAddr},
    kernel::changes::{Change, FileIdentity, MappingRecord, Task},
};
use bstr::ByteSlice;
use perf_event_open_sys::bindings as abi;

const HEADER_SIZE: usize = 8;

pub enum Record<'a> {
    Sample(Sample<'a>),
    Change(Change<'a>),
    Switch(Switch),
    /// With the thread that was running.
    Throttled(Task),
    Other,
}

/// A thread has come onto a CPU, or left it.
pub struct Switch {
    pub task: Task,
    pub time: u64,
    pub is_out: bool,
    /// Whether it left while it could have run on.
    pub is_preempted: bool,
}

pub struct Sample<'a> {
    /// The id of the event.
    pub event: u64,
    pub task: Task,
    pub in_user_code: bool,
    pub address: RuntimeAddr,
    pub time: u64,
    /// The fields that follow the time, as the event asked for them.
    pub rest: Fields<'a>,
}

/// The size of the record that `bytes` start with.
pub fn size(bytes: &[u8]) -> Option<usize> {
    Some(usize::from(u16::from_ne_bytes(*bytes.get(6..)?.first_chunk()?)).max(HEADER_SIZE))
}

pub fn time(record: &[u8]) -> u64 {
    // A sample starts with id, address, thread and time. The others end with time and id.
    let is_sample = Fields(record).u32() == Some(abi::PERF_RECORD_SAMPLE);
    let at = if is_sample {
        HEADER_SIZE + 24
    } else {
        record.len().saturating_sub(16)
    };
    record
        .get(at..)
        .and_then(|rest| Fields(rest).u64())
        .unwrap_or(0)
}

pub fn parse(record: &[u8]) -> Option<Record<'_>> {
    let mut fields = Fields(record);
    let kind = fields.u32()?;
    let misc = u32::from(u16::from_ne_bytes(fields.array()?));
    fields.bytes(2)?;
    Some(match kind {
        abi::PERF_RECORD_SAMPLE => {
            let event = fields.u64()?;
            let address = RuntimeAddr(fields.u64()?);
            let task = fields.task()?;
            let time = fields.u64()?;
            let in_user_code =
                misc & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_USER;
            Record::Sample(Sample {
                event,
                task,
                in_user_code,
                address,
                time,
                rest: fields,
            })
        }
        abi::PERF_RECORD_MMAP2 => {
            let task = fields.task()?;
            let start = fields.u64()?;
            let size = fields.u64()?;
            let offset = FileOffset(fields.u64()?);
            let mut file = Fields(fields.bytes(24)?);
            let identity = if misc & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
                let [length, ..] = file.array::<4>()?;
                FileIdentity::BuildId(file.bytes(length.into())?.to_vec())
            } else {
                file.bytes(8)?;
                FileIdentity::Inode {
                    number: file.u64()?,
                    generation: file.u64()?,
                }
            };
            let _protection_and_flags = fields.bytes(8)?;
            let addresses = RuntimeAddr(start)..RuntimeAddr(start.checked_add(size)?);
            Record::Change(Change::Map(
                task,
                MappingRecord {
                    addresses,
                    offset,
                    identity,
                    path: fields.text(),
                },
            ))
        }
        abi::PERF_RECORD_COMM => {
            let task = fields.task()?;
            let name = fields.text();
            Record::Change(match misc & abi::PERF_RECORD_MISC_COMM_EXEC {
                0 => Change::Rename(task, name),
                _ => Change::Exec(task, name),
            })
        }
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            let pid = fields.u32()?;
            let parent_pid = fields.u32()?;
            let tid = fields.u32()?;
            let parent_tid = fields.u32()?;
            Record::Change(match kind {
                abi::PERF_RECORD_EXIT => Change::Exit(Task { pid, tid }),
                _ => Change::Fork {
                    child: Task { pid, tid },
                    parent: Task {
                        pid: parent_pid,
                        tid: parent_tid,
                    },
                },
            })
        }
        abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE => {
            let task = current_task(record)?;
            let is_out = misc & abi::PERF_RECORD_MISC_SWITCH_OUT != 0;
            let is_preempted = misc & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
            Record::Switch(Switch {
                task,
                time: time(record),
                is_out,
                is_preempted,
            })
        }
        abi::PERF_RECORD_THROTTLE => Record::Throttled(current_task(record)?),
        _ => Record::Other,
    })
}

/// A record other than a sample ends with the thread, the time and the event's id.
fn current_task(record: &[u8]) -> Option<Task> {
    Fields(record.get(record.len().checked_sub(24)?..)?).task()
}

/// Reads fields one after the other.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    pub fn task(&mut self) -> Option<Task> {
        Some(Task {
            pid: self.u32()?,
            tid: self.u32()?,
        })
    }

    /// Up to the first null.
    pub fn text(self) -> &'a [u8] {
        self.0
            .split_once_str(b"\0")
            .map_or(self.0, |(text, _)| text)
    }

    /// Passes over `PERF_SAMPLE_CALLCHAIN`.
    pub fn skip_callchain(&mut self) -> Option<()> {
        let entries = usize::try_from(self.u64()?).ok()?;
        self.bytes(entries.checked_mul(8)?).map(drop)
    }

    /// `PERF_SAMPLE_REGS_USER` with `N` registers. Inside is `None` unless the
    /// thread runs 64-bit user code.
    pub fn user_registers<const N: usize>(&mut self) -> Option<Option<[u64; N]>> {
        let abi = self.u64()?;
        let mut registers = [0; N];
        for register in registers
            .iter_mut()
            .filter(|_| abi != u64::from(abi::PERF_SAMPLE_REGS_ABI_NONE))
        {
            *register = self.u64()?;
        }
        Some((abi == u64::from(abi::PERF_SAMPLE_REGS_ABI_64)).then_some(registers))
    }

    /// `PERF_SAMPLE_STACK_USER`: the bytes from the stack pointer up, and whether
    /// they fill all the room there was.
    pub fn user_stack(&mut self) -> Option<(&'a [u8], bool)> {
        let room = usize::try_from(self.u64()?).ok()?;
        let bytes = self.bytes(room)?;
        let used = usize::try_from(self.u64()?).ok()?;
        Some((bytes.get(..used)?, used == room))
    }
}
