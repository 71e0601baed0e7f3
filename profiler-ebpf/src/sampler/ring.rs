//! The ring to user space. Nothing here may wait, so what finds no room is not sent.

use crate::family;
use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    helpers::generated::{bpf_ktime_get_ns, bpf_ringbuf_output},
    macros::map,
    maps::RingBuf,
};
use core::{ffi::c_void, ptr};
use lineheat_records::stacks::{RingEvent, KERNEL_FRAMES, NO_SYSTEM_CALL, WAKEUP_FRACTION, kind};

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

/// Of the current task, at this moment.
#[inline(always)]
pub fn event(kind: u32) -> RingEvent {
    // SAFETY: the helper has no preconditions.
    let task = family::current_task();
    let time = unsafe { bpf_ktime_get_ns() };
    let system_call = NO_SYSTEM_CALL;
    RingEvent {
        kind,
        flags: 0,
        pid: 0,
        tid: 0,
        task,
        time,
        metric: 0,
        system_call,
        node: 0,
        previous: 0,
        amounts: [0; 4],
    }
}

/// The flags for a record of `size` that is about to be reserved. Waking the reader costs more than an
/// event, so it happens only as the ring passes a mark. There are many, since two CPUs can pass one together unawares.
#[inline(always)]
pub fn wakeup(size: usize) -> u64 {
    let mark = EVENTS.query(BPF_RB_RING_SIZE.into()) / WAKEUP_FRACTION;
    // The mark is a power of two, and each record has a header.
    let wakes =
        (EVENTS.query(BPF_RB_AVAIL_DATA.into()) & mark.wrapping_sub(1)) + size as u64 + 8 >= mark;
    if wakes {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    }
    .into()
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

/// `fill` is given room for the frames' addresses, and its size. It must zero what it does not use.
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
