//! Which tasks belong to the target: the processes that user space names, and all that descend from them.
//!
//! User space cannot answer this in time, since a child runs before its fork is reported. A descendant
//! goes by the address of its `task_struct`, which is known at its birth, means the same in every PID
//! namespace, and needs no kernel types. Every object that includes this file has its own family.

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_F_NO_PREALLOC, bpf_pidns_info},
    helpers::{
        bpf_get_current_pid_tgid,
        generated::{bpf_get_current_task, bpf_get_ns_current_pid_tgid},
    },
    macros::{map, raw_tracepoint},
    maps::{Array, HashMap},
    programs::RawTracePointContext,
};
use lineheat_records::family::Family;

/// A descendant's first mark. Each object gives the later ones its own meaning.
pub const NEWBORN: u8 = 0;

#[map]
static FAMILY: Array<Family> = Array::with_max_entries(1, 0);

/// Process ids, as lineheat's PID namespace numbers them.
#[map]
static ANCESTORS: HashMap<u32, u8> = HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);

/// Each with its mark. Preallocated, since on Linux 6.1 an insertion can otherwise fail for some milliseconds.
#[map]
pub static DESCENDANTS: HashMap<u64, u8> = HashMap::with_max_entries(1 << 15, 0);

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_task() }
}

/// The current thread's ids, unless it lives in another PID namespace than a contained lineheat.
#[inline(always)]
pub fn current_ids() -> Option<bpf_pidns_info> {
    let global = bpf_get_current_pid_tgid();
    let mut ids = bpf_pidns_info {
        pid: global as u32,
        tgid: (global >> 32) as u32,
    };
    let Family {
        namespace_device: device,
        namespace_inode: inode,
        ..
    } = *FAMILY.get(0)?;
    // SAFETY: the helper writes no more than the size it is given.
    (inode == 0
        || unsafe {
            bpf_get_ns_current_pid_tgid(device, inode, &mut ids, size_of_val(&ids) as u32)
        } == 0)
        .then_some(ids)
}

#[inline(always)]
pub fn holds_current() -> bool {
    DESCENDANTS.get_ptr(current_task()).is_some()
        || current_ids().is_some_and(|ids| ANCESTORS.get_ptr(ids.tgid).is_some())
}

/// Whether a task that is not held may belong to the target all the same.
#[inline(always)]
#[allow(dead_code, reason = "not every object can make up for it")]
pub fn is_incomplete() -> bool {
    FAMILY
        .get(0)
        .is_some_and(|family| family.is_incomplete != 0)
}

/// Runs at `task_newtask`, whose first argument is the new task.
#[raw_tracepoint]
fn adopt_task(context: RawTracePointContext) -> u32 {
    if holds_current()
        && DESCENDANTS
            .insert(
                lineheat_ebpf::register(&context, 0),
                NEWBORN,
                BPF_ANY.into(),
            )
            .is_err()
        && let Some(family) = FAMILY.get_ptr_mut(0)
    {
        // SAFETY: the pointer came from the map.
        unsafe { (*family).is_incomplete = 1 };
    }
    0
}

/// Runs at `sched_process_free`, just before the address can be another task's. Exit comes too early:
/// a task does much of its teardown after that.
#[raw_tracepoint]
fn release_task(context: RawTracePointContext) -> u32 {
    let _ = DESCENDANTS.remove(lineheat_ebpf::register(&context, 0));
    0
}
