//! The BPF ring buffer through which the sampler sends whole stacks and the scheduler's records.

use crate::{
    kernel::{
        bpf::{Map, Object, Ring},
        btf::Btf,
    },
    process::Task,
    unwind::{CopyEnd, GoCopies, Registers, StackCopy},
};
use anyhow::{Context, Result};
use lineheat_records::{
    go_threads::StackPart,
    stacks::{RingEvent, Settings, StackHeader, WAKEUP_FRACTION, flag},
};
use std::os::fd::{AsFd, BorrowedFd};
use zerocopy::FromBytes;

/// A compiler with a stack of 600 KB fills this much in 20 ms.
const RING_BYTES_PER_CPU: u32 = 16 << 20;
const MAX_RING_BYTES: u32 = 128 << 20;

pub struct StackRing {
    ring: Ring,
    settings: Settings,
    settings_map: Map<u32, Settings>,
}

/// Returns the size to give the ring.
pub fn ring_bytes(cpu_count: usize, is_continuous: bool) -> u32 {
    let bytes = RING_BYTES_PER_CPU
        .saturating_mul(cpu_count.next_power_of_two() as u32)
        .min(MAX_RING_BYTES);
    // Continuous profiling samples at a low rate, and holds its memory for as long as it runs.
    if is_continuous { bytes / 4 } else { bytes }
}

impl StackRing {
    /// Maps the ring, and tells the BPF programs where this kernel keeps the fields that they read.
    pub fn new(object: &Object, btf: &Btf, ring_bytes: u32, max_stack_bytes: u32) -> Result<Self> {
        let thread_pointer = if cfg!(target_arch = "aarch64") {
            "task_struct.thread.uw.tp_value"
        } else {
            "task_struct.thread.fsbase"
        };
        let settings = Settings {
            mm: btf.bit_offset("task_struct.mm")? / 8,
            thread_pointer: btf.bit_offset(thread_pointer)? / 8,
            in_iowait: btf.bit_offset("task_struct.in_iowait")?,
            frozen: btf.bit_offset("task_struct.frozen").map_or(0, u64::from),
            start_stack: btf.bit_offset("mm_struct.start_stack")? / 8,
            max_bytes: max_stack_bytes.into(),
            waits_since: 0,
        };
        let ring = Ring::new(object.map_descriptor("EVENTS")?, ring_bytes as usize)
            .context("cannot map the ring")?;
        let settings_map = object.map("SETTINGS")?;
        settings_map.insert(&0, &settings)?;
        Ok(Self {
            ring,
            settings,
            settings_map,
        })
    }

    /// Makes the scheduler's programs count waits from the moment `now` on.
    pub fn start_waits(&self, now: u64) -> Result<()> {
        let settings = Settings {
            waits_since: now,
            ..self.settings
        };
        Ok(self.settings_map.insert(&0, &settings)?)
    }

    pub fn stop_waits(&self) -> Result<()> {
        Ok(self.settings_map.insert(&0, &self.settings)?)
    }

    /// Consumes a pending wakeup, so that only later records make the descriptor readable again.
    pub fn clear_wakeup(&self) {
        self.ring.head();
    }

    /// Returns whether so much is unread that the kernel would wake the reader.
    pub fn is_behind(&self) -> bool {
        self.ring.is_past_wakeup(WAKEUP_FRACTION)
    }

    /// Hands each record that is no later than `time` to `handle`, with the payload that follows it.
    pub fn read_until(&mut self, time: u64, mut handle: impl FnMut(&RingEvent, &[u8])) {
        let head = self.ring.latest();
        let mut consume = |bytes: &[u8]| {
            if let Ok((record, payload)) = RingEvent::read_from_prefix(bytes) {
                if record.time > time {
                    return false;
                }
                handle(&record, payload);
            }
            true
        };
        // Reading stops at a record that is still being written. Its writer finishes within microseconds,
        // unless it is a uprobe's program that this very thread has preempted.
        while !self.ring.read_to(head, &mut consume) {
            std::thread::yield_now();
        }
    }
}

impl AsFd for StackRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

pub fn task_of(record: &RingEvent) -> Task {
    Task {
        pid: record.pid,
        tid: record.tid,
    }
}

/// Returns the user registers and the copy of the stack in a record's payload, if it has them.
pub fn stack_of<'a>(record: &RingEvent, payload: &'a [u8]) -> Option<(Registers, StackCopy<'a>)> {
    let (header, bytes) = StackHeader::read_from_prefix(payload).ok()?;
    let registers = Registers::from_kernel(&header.registers);
    let mut bytes = bytes.get(..header.bytes as usize)?;
    let mut go = None;
    if record.flags & flag::GO_THREAD != 0 {
        let thread = header.go;
        let goroutine_bytes = split_off_part(&mut bytes, &thread.goroutine_part)?;
        let system_bytes = split_off_part(&mut bytes, &thread.system_part)?;
        go = Some(GoCopies {
            thread,
            system_bytes,
            goroutine_bytes,
        });
    }
    let copy = StackCopy {
        start: registers.sp(),
        bytes,
        end: CopyEnd::of_part(record.flags & flag::PARTIAL != 0),
        has_holes: record.flags & flag::HOLES != 0,
        go,
    };
    // The copy is empty for a thread that is late in its exit, and has no memory left.
    (!bytes.is_empty()).then_some((registers, copy))
}

/// Takes the copy of `part` off the end of `bytes`.
fn split_off_part<'a>(bytes: &mut &'a [u8], part: &StackPart) -> Option<&'a [u8]> {
    let start = bytes.len().checked_sub(part.bytes as usize)?;
    bytes.split_off(start..)
}
