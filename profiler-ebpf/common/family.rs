//! Tracks which tasks belong to the target: the processes that user space names, and all their
//! descendants.
//!
//! User space cannot tell in time, since a child runs before its fork is reported. A descendant is
//! identified by the address of its `task_struct`, which is known at its birth, is the same in
//! every PID namespace, and needs no kernel types. Every object that includes this file has its own
//! family.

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

/// The mark of a new descendant. Each object defines its own further marks.
pub const NEWBORN: u8 = 0;

#[map]
static FAMILY: Array<Family> = Array::with_max_entries(1, 0);

/// The processes that user space names, by their ids in lineheat's PID namespace.
#[map]
static ANCESTORS: HashMap<u32, u8> = HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);

/// The mark of each descendant, by the address of its `task_struct`. The map is preallocated, since
/// on Linux 6.1 an insertion can otherwise fail for some milliseconds.
#[map]
pub static DESCENDANTS: HashMap<u64, u8> = HashMap::with_max_entries(1 << 15, 0);

/// Returns the address of the current thread's `task_struct`.
#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_task() }
}

/// Returns the current thread's ids in lineheat's PID namespace. Returns `None` if lineheat is in a
/// container, and the thread is in another namespace.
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

/// Whether the current thread belongs to the target.
#[inline(always)]
pub fn holds_current() -> bool {
    DESCENDANTS.get_ptr(current_task()).is_some()
        || current_ids().is_some_and(|ids| ANCESTORS.get_ptr(ids.tgid).is_some())
}

/// Whether some of the target's tasks may be missing from the family.
#[inline(always)]
#[allow(dead_code, reason = "not every object can make up for it")]
pub fn is_incomplete() -> bool {
    FAMILY
        .get(0)
        .is_some_and(|family| family.is_incomplete != 0)
}

/// Adds the children of the target's tasks. It runs at `task_newtask`, whose first argument is the
/// new task.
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

/// Removes a task. It runs at `sched_process_free`, just before another task can get the address.
/// The exit would be too early, because a task does much of its teardown afterwards.
#[raw_tracepoint]
fn release_task(context: RawTracePointContext) -> u32 {
    let _ = DESCENDANTS.remove(lineheat_ebpf::register(&context, 0));
    0
}
