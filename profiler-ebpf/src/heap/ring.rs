//! The ring of events to user space, and the counts of lost events.
//!
//! A thread that finds the ring nearly full waits for room, so a slow reader slows the target down
//! and loses nothing. If lineheat is stopped for two seconds, threads stop waiting, and the events
//! that do not fit are counted as lost.

use crate::wait::{self, Condition};
use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    helpers::generated::bpf_copy_from_user,
    macros::map,
    maps::{Array, RingBuf},
};
use lineheat_records::heap::{Event, Losses, WAKEUP_FRACTION, kind};

/// No mapping is aligned more finely than this, whatever the page size.
const PAGE_MASK: u64 = 0xfff;
const MAX_TRIES: u32 = 3;

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 24, 0);

#[map]
static LOSSES: Array<Losses> = Array::with_max_entries(1, 0);

/// A part of the target's memory, to be copied as far as it is readable.
pub struct Memory<'a> {
    pub start: u64,
    pub bytes: u32,
    /// The address at which reading last failed. It is remembered because a failure is slow.
    pub end: &'a mut u64,
}

impl Memory<'_> {
    #[inline(always)]
    fn readable_bytes(&self) -> u64 {
        // If the end lies below the start, it belongs to another stack, and the subtraction wraps
        // so that it has no effect.
        self.end
            .wrapping_sub(self.start + 1)
            .min(u64::from(self.bytes) - 1)
            + 1
    }
}

/// Sends an event, followed by a copy of `memory`. Returns whether there was room.
#[inline(always)]
pub fn send(event: &Event, mut memory: Option<Memory>) -> bool {
    let size = EVENTS.query(BPF_RB_RING_SIZE.into());
    // SAFETY: the pointer came from the map, and a stale flag costs one wait at most.
    let Some(losses) = LOSSES.get_ptr_mut(0).map(|losses| unsafe { &mut *losses }) else {
        return false;
    };
    // Many threads can pass the test for room at once, and then some of them find none.
    for _ in 0..MAX_TRIES {
        let filled = EVENTS.query(BPF_RB_AVAIL_DATA.into());
        if losses.is_stalled != 0 && filled < size / 2 {
            losses.is_stalled = 0;
        }
        if filled > size / 4 * 3 && losses.is_stalled == 0 && !wait::until(RingHasRoom, event.sp) {
            losses.is_stalled = 1;
        }
        // The verifier has to know the size of a record, so there are a few fixed sizes.
        let is_written = match memory
            .as_mut()
            .map(|memory| (memory.readable_bytes(), memory))
        {
            None => write::<0>(event, None),
            Some((..=0x1000, memory)) => write::<0x1000>(event, Some(memory)),
            Some((..=0x2000, memory)) => write::<0x2000>(event, Some(memory)),
            Some((..=0x4000, memory)) => write::<0x4000>(event, Some(memory)),
            Some((_, memory)) => write::<0x10000>(event, Some(memory)),
        };
        if is_written || losses.is_stalled != 0 {
            return is_written;
        }
    }
    false
}

/// Writes one record with `ROOM` bytes for the copy. Returns whether the ring had room.
#[inline(always)]
fn write<const ROOM: usize>(event: &Event, memory: Option<&mut Memory>) -> bool {
    #[repr(C)]
    struct Record<const ROOM: usize>(Event, [u8; ROOM]);
    let Some(mut entry) = EVENTS.reserve::<Record<ROOM>>(0) else {
        return false;
    };
    let record = entry.as_mut_ptr();
    // SAFETY: the entry is this program's own until it is submitted.
    unsafe {
        (*record).0 = *event;
        if let Some(memory) = memory {
            (*record).0.copied = copy(memory, &raw mut (*record).1);
        }
    }
    // Waking the reader costs more than an event. So only a gate wakes it, or a record that takes
    // the ring past a multiple of the mark. Every multiple counts, because several threads may pass
    // the first one together.
    let mark = EVENTS.query(BPF_RB_RING_SIZE.into()) / WAKEUP_FRACTION;
    let filled = EVENTS.query(BPF_RB_AVAIL_DATA.into());
    let wakes = event.kind >= kind::FORKED
        || (filled >= mark
            && filled & mark.wrapping_sub(1)
                < (size_of::<Record<ROOM>>() + size_of::<u64>()) as u64);
    entry.submit(
        if wakes {
            BPF_RB_FORCE_WAKEUP
        } else {
            BPF_RB_NO_WAKEUP
        }
        .into(),
    );
    true
}

/// Copies the memory, one page less after each failure. Returns the number of bytes copied.
///
/// # Safety
/// `to` must be valid for writing.
#[inline(always)]
unsafe fn copy<const ROOM: usize>(memory: &mut Memory, to: *mut [u8; ROOM]) -> u32 {
    let start = memory.start;
    let mut limit = memory.start + memory.readable_bytes();
    for _ in 0..=ROOM as u64 / PAGE_MASK {
        // The count is hidden from the optimizer, so that the verifier sees the test on the very
        // value that is passed.
        let count = core::hint::black_box(limit.wrapping_sub(start));
        if count > ROOM as u64 {
            break;
        }
        // SAFETY: `count` is at most `ROOM`, which is the size of `to`.
        if unsafe { bpf_copy_from_user(to.cast(), count as u32, start as _) } == 0 {
            return count as u32;
        }
        limit = (limit - 1) & !PAGE_MASK;
        *memory.end = limit;
    }
    0
}

#[inline(always)]
pub fn count_lost_allocation(size: u64) {
    if let Some(losses) = LOSSES.get_ptr_mut(0) {
        // SAFETY: the pointer came from the map.
        unsafe {
            lineheat_ebpf::add(&raw mut (*losses).allocations, 1);
            lineheat_ebpf::add(&raw mut (*losses).bytes, size);
        }
    }
}

#[inline(always)]
pub fn count_lost_free() {
    if let Some(losses) = LOSSES.get_ptr_mut(0) {
        // SAFETY: the pointer came from the map.
        unsafe { lineheat_ebpf::add(&raw mut (*losses).frees, 1) };
    }
}

/// Counts a call whose end was not seen.
#[inline(always)]
pub fn count_unfinished_call() {
    // SAFETY: the pointer came from the map.
    LOSSES
        .get_ptr_mut(0)
        .inspect(|&losses| unsafe { lineheat_ebpf::add(&raw mut (*losses).unfinished, 1) });
}

/// Counts a thread that left a gate without an answer.
#[inline(always)]
pub fn count_unserved_gate() {
    if let Some(losses) = LOSSES.get_ptr_mut(0) {
        // SAFETY: the pointer came from the map.
        unsafe { lineheat_ebpf::add(&raw mut (*losses).unserved, 1) };
    }
}

struct RingHasRoom;

impl Condition for RingHasRoom {
    #[inline(always)]
    fn holds(&self) -> bool {
        EVENTS.query(BPF_RB_AVAIL_DATA.into()) < EVENTS.query(BPF_RB_RING_SIZE.into()) / 2
            || crate::recording().is_none()
    }
}
