//! Waiting for user space. A program cannot sleep at will, so it spins, and
//! offers its CPU to other threads as it does.

use crate::{now, recording};
use aya_ebpf::helpers::generated::{bpf_copy_from_user_task, bpf_get_current_task_btf, bpf_loop};
use core::ffi::c_void;

const MOST_LOOPS: u32 = 1 << 23;
/// Makes `MOST_LOOPS` last longer than any patience.
const PAUSES_A_LOOP: usize = 16;

/// Something that user space brings about.
pub trait Condition {
    /// After this long, user space is taken to be stopped.
    const PATIENCE_SECONDS: u64;

    fn holds(&self) -> bool;
}

struct Wait<C> {
    deadline: u64,
    readable: u64,
    condition: C,
}

/// Returns false if the patience ran out. `readable` is any address that the thread can read.
#[inline(always)]
pub fn until<C: Condition>(condition: C, readable: u64) -> bool {
    let mut wait = Wait { deadline: now() + C::PATIENCE_SECONDS * 1_000_000_000, readable, condition };
    // SAFETY: the callback has the helper's signature, and `wait` outlives the loop.
    unsafe { bpf_loop(MOST_LOOPS, is_over::<C> as *mut c_void, (&raw mut wait).cast(), 0) };
    // Another thread may have made the condition false again by now.
    now() <= wait.deadline
}

extern "C" fn is_over<C: Condition>(_round: u64, wait: &Wait<C>) -> u64 {
    for _ in 0..PAUSES_A_LOOP {
        let mut byte = 0u8;
        // This helper passes a point where even a kernel that never preempts switches threads.
        // SAFETY: it writes one byte.
        unsafe {
            bpf_copy_from_user_task((&raw mut byte).cast(), 1, wait.readable as _, bpf_get_current_task_btf(), 0)
        };
    }
    (wait.condition.holds() || recording().is_none() || now() > wait.deadline).into()
}
