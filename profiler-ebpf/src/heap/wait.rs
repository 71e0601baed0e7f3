//! Waiting for user space. A program cannot sleep at will, so it spins, and
//! offers its CPU to other threads as it does.

use crate::{now, recording};
use aya_ebpf::helpers::generated::{bpf_copy_from_user_task, bpf_get_current_task_btf, bpf_loop};
use aya_ebpf::{macros::map, maps::Array};
use core::ffi::c_void;

const MOST_LOOPS: u32 = 1 << 23;
/// Makes `MOST_LOOPS` last ten seconds or more.
const PAUSES_A_LOOP: usize = 64;
const LOOPS_A_YIELD: u64 = 16;
/// After this long without a beat, user space is taken to be stopped.
const PATIENCE_NS: u64 = 2_000_000_000;

/// User space keeps changing it.
#[map]
static BEAT: Array<u64> = Array::with_max_entries(1, 0);

/// Something that user space brings about.
pub trait Condition {
    fn holds(&self) -> bool;
}

struct Wait<C> {
    deadline: u64,
    beat: u64,
    readable: u64,
    condition: C,
}

/// Returns false if the patience ran out. `readable` is any address that the thread can read.
#[inline(always)]
pub fn until<C: Condition>(condition: C, readable: u64) -> bool {
    let mut wait = Wait { deadline: now() + PATIENCE_NS, beat: beat(), readable, condition };
    // SAFETY: the callback has the helper's signature, and `wait` outlives the loop.
    unsafe { bpf_loop(MOST_LOOPS, is_over::<C> as *mut c_void, (&raw mut wait).cast(), 0) };
    // Another thread may have made the condition false again by now.
    now() <= wait.deadline
}

#[inline(always)]
fn beat() -> u64 {
    // SAFETY: the pointer came from the map.
    BEAT.get_ptr(0).map_or(0, |beat| unsafe { beat.read_volatile() })
}

extern "C" fn is_over<C: Condition>(round: u64, wait: &mut Wait<C>) -> u64 {
    (0..PAUSES_A_LOOP).for_each(|_| _ = now());
    // This helper passes a point where even a kernel that never preempts switches threads. The thread then holds
    // its address space's lock, which the placing of a probe needs. So few threads should wait at a time.
    if round.is_multiple_of(LOOPS_A_YIELD) {
        let mut byte = 0u8;
        // SAFETY: it writes one byte.
        unsafe {
            bpf_copy_from_user_task((&raw mut byte).cast(), 1, wait.readable as _, bpf_get_current_task_btf(), 0)
        };
    }
    let beat = beat();
    if beat != wait.beat {
        (wait.beat, wait.deadline) = (beat, now() + PATIENCE_NS);
    }
    (wait.condition.holds() || recording().is_none() || now() > wait.deadline).into()
}
