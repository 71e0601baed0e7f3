//! Parsing the records in perf rings.
//!
//! Samples, switches and throttlings must come from an event that was made with
//! [`attributes`](super::attributes). The records of forks, execs, mappings and exits have the same
//! layout for every event.

pub use super::fields::Fields;

use super::SampleLayout;
use crate::{
    elf::{FileOffset, RuntimeAddr},
    kernel::changes::{Change, FileIdentity, MappingRecord, Task},
};
use perf_event_open_sys::bindings as abi;

/// The size of `struct perf_event_header`: a 32-bit type, 16 bits of flags called `misc`, and a
/// 16-bit size.
const HEADER_SIZE: usize = 8;

pub enum Record<'a> {
    Sample(Sample<'a>),
    Change(Change<'a>),
    Switch(Switch),
    /// The kernel paused an event that fired too often, while this thread was running.
    Throttled(Task),
    Other,
}

/// A context switch: a thread came onto a CPU, or left it.
pub struct Switch {
    pub task: Task,
    pub time: u64,
    pub is_out: bool,
    /// Whether the thread was still runnable when it left the CPU.
    pub is_preempted: bool,
}

/// The fields that every sample of lineheat's events has.
pub struct Sample<'a> {
    /// The id of the event.
    pub event: u64,
    pub task: Task,
    pub in_user_code: bool,
    pub address: RuntimeAddr,
    pub time: u64,
    /// The fields after the time. The event's [`SampleLayout::parse_data`] reads them.
    pub rest: Fields<'a>,
}

/// Returns the size of the record that `bytes` start with, including its header.
pub fn size(bytes: &[u8]) -> Option<usize> {
    const SIZE_OFFSET: usize = 6;
    let size = Fields(bytes.get(SIZE_OFFSET..)?).u16()?;
    Some(usize::from(size).max(HEADER_SIZE))
}

/// Returns a record's timestamp, or 0 if the record is too short to have one.
pub fn time(record: &[u8]) -> u64 {
    let is_sample = Fields(record).u32() == Some(abi::PERF_RECORD_SAMPLE);
    let time = if is_sample {
        let body = record.get(HEADER_SIZE..).unwrap_or_default();
        SampleLayout::COMMON.sample_time(body)
    } else {
        SampleLayout::COMMON.trailer_time(record)
    };
    time.unwrap_or(0)
}

/// Parses a whole record, including its header. Returns `None` if the record is malformed.
pub fn parse(record: &[u8]) -> Option<Record<'_>> {
    let mut fields = Fields(record);
    let kind = fields.u32()?;
    let misc = u32::from(fields.u16()?);
    let _size = fields.u16()?;
    Some(match kind {
        abi::PERF_RECORD_SAMPLE => Record::Sample(parse_sample(misc, fields)?),
        abi::PERF_RECORD_MMAP2 => Record::Change(parse_mapping(misc, fields)?),
        abi::PERF_RECORD_COMM => Record::Change(parse_comm(misc, fields)?),
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            Record::Change(parse_fork_or_exit(kind, fields)?)
        }
        abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE => Record::Switch(Switch {
            task: SampleLayout::COMMON.trailer_task(record)?,
            time: time(record),
            is_out: misc & abi::PERF_RECORD_MISC_SWITCH_OUT != 0,
            is_preempted: misc & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
        }),
        abi::PERF_RECORD_THROTTLE => Record::Throttled(SampleLayout::COMMON.trailer_task(record)?),
        _ => Record::Other,
    })
}

fn parse_sample(misc: u32, mut fields: Fields<'_>) -> Option<Sample<'_>> {
    let head = SampleLayout::COMMON.parse_head(&mut fields)?;
    Some(Sample {
        event: head.event_id,
        task: head.task?,
        in_user_code: misc & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_USER,
        address: RuntimeAddr(head.address),
        time: head.time,
        rest: fields,
    })
}

fn parse_mapping(misc: u32, mut fields: Fields<'_>) -> Option<Change<'_>> {
    /// The size of the union that holds either a build-id or a device and an inode.
    const IDENTITY_BYTES: usize = 24;
    let task = fields.task()?;
    let start = fields.u64()?;
    let size = fields.u64()?;
    let offset = FileOffset(fields.u64()?);
    let identity = parse_file_identity(misc, Fields(fields.bytes(IDENTITY_BYTES)?))?;
    let _protection = fields.u32()?;
    let _flags = fields.u32()?;
    let mapping = MappingRecord {
        addresses: RuntimeAddr(start)..RuntimeAddr(start.checked_add(size)?),
        offset,
        identity,
        path: fields.text(),
    };
    Some(Change::Map(task, mapping))
}

fn parse_file_identity(misc: u32, mut fields: Fields) -> Option<FileIdentity> {
    if misc & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
        let [length, _reserved @ ..] = fields.array::<4>()?;
        let build_id = fields.bytes(length.into())?;
        return Some(FileIdentity::BuildId(build_id.to_vec()));
    }
    let _device = fields.u64()?;
    Some(FileIdentity::Inode {
        number: fields.u64()?,
        generation: fields.u64()?,
    })
}

/// Parses a change of a thread's name, which an exec causes too.
fn parse_comm(misc: u32, mut fields: Fields<'_>) -> Option<Change<'_>> {
    let task = fields.task()?;
    let name = fields.text();
    if misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0 {
        Some(Change::Exec(task, name))
    } else {
        Some(Change::Rename(task, name))
    }
}

fn parse_fork_or_exit(kind: u32, mut fields: Fields<'_>) -> Option<Change<'_>> {
    let pid = fields.u32()?;
    let parent_pid = fields.u32()?;
    let tid = fields.u32()?;
    let parent_tid = fields.u32()?;
    let task = Task { pid, tid };
    if kind == abi::PERF_RECORD_EXIT {
        return Some(Change::Exit(task));
    }
    let parent = Task {
        pid: parent_pid,
        tid: parent_tid,
    };
    Some(Change::Fork {
        child: task,
        parent,
    })
}
