//! The ring through which the BPF sampler sends whole stacks, and the scheduler's events.

use crate::{
    kernel::{
        bpf::{Map, Object, Ring},
        btf::Btf,
    },
    unwind::{CopyEnd, Registers, StackCopy},
};
use anyhow::{Context, Result};
use lineheat_records::stacks::{Event, Settings, Stack, flag};
use zerocopy::FromBytes;

/// A compiler's stack of 600 KB fills this much in 20 ms.
const RING_BYTES_A_CPU: u32 = 16 << 20;
const MAX_RING_BYTES: u32 = 128 << 20;

pub struct Copies {
    pub ring: Ring,
    settings: Settings,
    map: Map<u32, Settings>,
}

pub fn ring_bytes(cpus: usize, is_continuous: bool) -> u32 {
    let bytes = RING_BYTES_A_CPU
        .saturating_mul(cpus.next_power_of_two() as u32)
        .min(MAX_RING_BYTES);
    // What runs all the time does so at a low rate, and its memory is missed.
    if is_continuous { bytes / 4 } else { bytes }
}

impl Copies {
    pub fn new(object: &Object, btf: &Btf, ring_bytes: u32, max_bytes: u32) -> Result<Self> {
        let thread_pointer = if cfg!(target_arch = "aarch64") {
            "uw.tp_value"
        } else {
            "fsbase"
        };
        let settings = Settings {
            mm: btf.bit_offset("task_struct.mm")? / 8,
            thread_pointer: btf.bit_offset(&format!("task_struct.thread.{thread_pointer}"))? / 8,
            in_iowait: btf.bit_offset("task_struct.in_iowait")?,
            start_stack: btf.bit_offset("mm_struct.start_stack")? / 8,
            max_bytes: max_bytes.into(),
            waits_since: 0,
        };
        let ring = Ring::new(object.map_descriptor("EVENTS")?, ring_bytes as usize)
            .context("cannot map the ring")?;
        let copies = Self {
            ring,
            settings,
            map: object.map("SETTINGS")?,
        };
        copies.count_waits_since(0).map(|()| copies)
    }

    /// 0 stops the counting.
    pub fn count_waits_since(&self, waits_since: u64) -> Result<()> {
        Ok(self.map.insert(
            &0,
            &Settings {
                waits_since,
                ..self.settings
            },
        )?)
    }

    /// Hands over each event that is no later than `time`, with what follows it.
    pub fn read_until(&mut self, time: u64, mut handle: impl FnMut(&Event, &[u8])) {
        let head = self.ring.latest();
        let mut read = |record: &[u8]| match Event::read_from_prefix(record) {
            Ok((event, _)) if event.time > time => false,
            parsed => {
                parsed
                    .into_iter()
                    .for_each(|(event, rest)| handle(&event, rest));
                true
            }
        };
        // A writer cannot be preempted, so it finishes within microseconds.
        while !self.ring.read_to(head, &mut read) {
            std::hint::spin_loop();
        }
    }
}

/// The registers and the copy that follow an event, if any do.
pub fn stack_of<'a>(event: &Event, rest: &'a [u8]) -> Option<(Registers, StackCopy<'a>)> {
    let (stack, bytes) = Stack::read_from_prefix(rest).ok()?;
    let registers = Registers::from_kernel(&stack.registers);
    let bytes = bytes.get(..stack.bytes as usize)?;
    let end = if event.flags & flag::PARTIAL != 0 {
        CopyEnd::Limit
    } else {
        CopyEnd::StackTop
    };
    let copy = StackCopy {
        start: registers.sp(),
        bytes,
        end,
        has_holes: event.flags & flag::HOLES != 0,
    };
    // A thread late in its exit has no memory.
    (!bytes.is_empty()).then_some((registers, copy))
}
