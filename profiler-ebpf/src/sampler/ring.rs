//! The ring buffer to user space. A BPF program cannot wait, so a record that finds no room is not sent.

use crate::family;
use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    helpers::generated::{bpf_ktime_get_ns, bpf_ringbuf_output},
    macros::map,
    maps::RingBuf,
};
use core::{ffi::c_void, ptr};
use lineheat_records::stacks::{KERNEL_FRAMES, NO_SYSTEM_CALL, RingEvent, WAKEUP_FRACTION, kind};

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

/// Returns a record of the current task at this moment, with its other fields empty.
#[inline(always)]
pub fn event(kind: u32) -> RingEvent {
    let task = family::current_task();
    // SAFETY: the helper has no preconditions.
    let time = unsafe { bpf_ktime_get_ns() };
    RingEvent {
        kind,
        flags: 0,
        pid: 0,
        tid: 0,
        task,
        time,
        metric: 0,
        system_call: NO_SYSTEM_CALL,
        node: 0,
        previous: 0,
        amounts: [0; 4],
    }
}

/// Returns the flags with which to submit a record of `size` bytes that is about to be reserved.
///
/// Waking the reader costs more than sending a record, so it is done only when the unread data passes
/// a mark. The ring has many marks, because two CPUs can pass one together without either noticing.
#[inline(always)]
pub fn wakeup(size: usize) -> u64 {
    const RECORD_HEADER_BYTES: u64 = 8;
    let mark_distance = EVENTS.query(BPF_RB_RING_SIZE.into()) / WAKEUP_FRACTION;
    // The distance is a power of two, so this mask takes the remainder.
    let past_last_mark = EVENTS.query(BPF_RB_AVAIL_DATA.into()) & mark_distance.wrapping_sub(1);
    if past_last_mark + size as u64 + RECORD_HEADER_BYTES >= mark_distance {
        BPF_RB_FORCE_WAKEUP.into()
    } else {
        BPF_RB_NO_WAKEUP.into()
    }
}

/// Sends the first `size` bytes of `record`, and returns whether there was room.
#[inline(always)]
pub fn send_bytes<T>(record: &T, size: usize) -> bool {
    let ring = ptr::from_ref(&EVENTS).cast_mut().cast();
    let record = ptr::from_ref(record).cast_mut().cast();
    // SAFETY: the helper only reads the record, and the verifier holds it to the record's size.
    unsafe { bpf_ringbuf_output(ring, record, size as u64, wakeup(size)) == 0 }
}

#[inline(always)]
pub fn send(event: &RingEvent) -> bool {
    send_bytes(event, size_of::<RingEvent>())
}

/// Sends the kernel's frames for the record `of`. `fill` is given a buffer for the addresses and its
/// size, and must set the part that it does not use to zero.
#[inline(always)]
pub fn send_kernel_stack(of: &RingEvent, fill: impl FnOnce(*mut c_void, u32) -> i64) {
    #[repr(C)]
    struct Record(RingEvent, [u64; KERNEL_FRAMES]);
    let flags = wakeup(size_of::<Record>());
    if let Some(mut entry) = EVENTS.reserve::<Record>(0) {
        let record = entry.as_mut_ptr();
        // SAFETY: the entry is this program's own until it is submitted.
        unsafe {
            (*record).0 = *of;
            (*record).0.kind = kind::KERNEL_STACK;
            fill((&raw mut (*record).1).cast(), (8 * KERNEL_FRAMES) as u32);
        }
        entry.submit(flags);
    }
}
