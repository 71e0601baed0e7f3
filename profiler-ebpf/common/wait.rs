//! Makes a thread wait for user space. A BPF program cannot sleep at will, so it spins, and
//! regularly offers its CPU to other threads.
//!
//! No thread waits for a lineheat that cannot answer. Once the heartbeat's thread has exited, or
//! one wait has seen no beat for two seconds, every wait fails at once until the next beat.

use crate::{family, now};
use aya_ebpf::{
    helpers::generated::{bpf_copy_from_user_task, bpf_get_current_task_btf, bpf_loop},
    macros::map,
    maps::Array,
};
use core::ffi::c_void;
use lineheat_records::gates::Heartbeat;

/// The kernel's limit on the iterations of `bpf_loop`.
const MAX_LOOPS: u32 = 1 << 23;
/// Each iteration reads the clock this many times, so that `MAX_LOOPS` last ten seconds or more.
const PAUSES_PER_LOOP: usize = 64;
const LOOPS_PER_YIELD: u64 = 16;
/// After this long without a beat, user space is taken to be stopped.
const HEARTBEAT_TIMEOUT_NS: u64 = 2_000_000_000;

#[map]
static HEARTBEAT: Array<Heartbeat> = Array::with_max_entries(1, 0);

/// A condition that user space will make true.
pub trait Condition {
    fn holds(&self) -> bool;
}

/// The state that the iterations of one wait share.
struct Wait<C> {
    deadline: u64,
    beats: u64,
    readable: u64,
    /// Not 0 once the condition has held. Another thread may make the condition false again before
    /// the loop returns.
    has_held: u64,
    condition: C,
}

/// Waits, and returns whether the condition came to hold. `readable` is any address that the thread
/// can read.
#[inline(always)]
pub fn until<C: Condition>(condition: C, readable: u64) -> bool {
    let mut wait = Wait {
        deadline: now() + HEARTBEAT_TIMEOUT_NS,
        beats: 0,
        readable,
        has_held: 0,
        condition,
    };
    // SAFETY: the callback has the helper's signature, and `wait` outlives the loop.
    unsafe {
        bpf_loop(
            MAX_LOOPS,
            is_over::<C> as *mut c_void,
            (&raw mut wait).cast(),
            0,
        )
    };
    wait.has_held != 0
}

/// Stops all waits if the exiting thread is the heartbeat's. It must be called at
/// `sched_process_exit`, which a killed lineheat passes before the kernel starts to remove its
/// probes.
#[inline(always)]
pub fn note_exit() {
    let Some(heartbeat) = HEARTBEAT.get_ptr_mut(0) else {
        return;
    };
    // SAFETY: the pointer came from the map, and the only other writer of `thread` is the exiting
    // thread.
    unsafe {
        if family::current_ids().is_some_and(|ids| ids.pid == (*heartbeat).thread) {
            (*heartbeat).is_stopped = 1;
        }
    }
}

/// One iteration of a wait. Returns 1 to end the loop.
extern "C" fn is_over<C: Condition>(round: u64, wait: &mut Wait<C>) -> u64 {
    if wait.condition.holds() {
        wait.has_held = 1;
        return 1;
    }
    if has_heartbeat_stopped(wait) {
        return 1;
    }
    for _ in 0..PAUSES_PER_LOOP {
        now();
    }
    // This helper passes a point where even a kernel without preemption switches threads. The
    // thread then holds its address space's lock, which placing a probe needs. So few threads
    // should wait at a time.
    if round.is_multiple_of(LOOPS_PER_YIELD) {
        let mut byte = 0u8;
        // SAFETY: the helper writes one byte.
        unsafe {
            bpf_copy_from_user_task(
                (&raw mut byte).cast(),
                1,
                wait.readable as _,
                bpf_get_current_task_btf(),
                0,
            )
        };
    }
    0
}

#[inline(always)]
fn has_heartbeat_stopped<C>(wait: &mut Wait<C>) -> bool {
    let Some(heartbeat) = HEARTBEAT.get_ptr_mut(0) else {
        return true;
    };
    // The time is read first, so that a thread that is preempted here does not miss the beats in
    // between.
    let time = now();
    // SAFETY: the pointer came from the map, and any value that a racing writer leaves in these
    // integers is valid.
    unsafe {
        let beats = (&raw const (*heartbeat).beats).read_volatile();
        if beats != wait.beats {
            wait.beats = beats;
            wait.deadline = time + HEARTBEAT_TIMEOUT_NS;
        } else if time > wait.deadline {
            (*heartbeat).is_stopped = 1;
        }
        (&raw const (*heartbeat).is_stopped).read_volatile() != 0
    }
}
