//! Follows a wakeup through a kernel thread.
//!
//! A write to a pseudo-terminal does not wake the reader. It queues a work item, and the kernel thread that runs the
//! item does. So each item that a target's thread queues is noted, and that thread counts as the waker.

use crate::{family, waits};
use aya_ebpf::{
    bindings::BPF_ANY,
    macros::{map, raw_tracepoint},
    maps::LruHashMap,
    programs::RawTracePointContext,
};
use lineheat_ebpf::register;
use lineheat_records::waits::{PATH_BLOCKED, PATH_RUNQUEUE};

/// The thread that queued a work item, and the end of its path at that moment.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Origin {
    pub pid: u32,
    pub tid: u32,
    pub node: u64,
    /// The blocked time and run-queue time on the path that had not been sent yet.
    pub unsent: [u64; 2],
}

/// The origin of each queued item by the item's address, and of each running item by the address of its kernel thread's
/// `task_struct`. The oldest entries make room, since an item can be cancelled.
#[map]
static ORIGINS: LruHashMap<u64, Origin> = LruHashMap::with_max_entries(1 << 12, 0);

/// Returns the origin of the work item that the current kernel thread is running.
#[inline(always)]
pub fn origin_of_current_work() -> Option<Origin> {
    origin_at(family::current_task())
}

#[inline(always)]
fn origin_at(address: u64) -> Option<Origin> {
    // SAFETY: the pointer came from the map.
    ORIGINS.get_ptr(address).map(|origin| unsafe { *origin })
}

/// Runs at `workqueue_queue_work`, whose third argument is the item.
#[raw_tracepoint]
fn queue_work(context: RawTracePointContext) -> u32 {
    if let Some(sender) = waits::current_sender(&context) {
        let origin = Origin {
            pid: sender.pid,
            tid: sender.tid,
            node: sender.node,
            unsent: [sender.unsent[PATH_BLOCKED], sender.unsent[PATH_RUNQUEUE]],
        };
        let _ = ORIGINS.insert(register(&context, 2), origin, BPF_ANY.into());
    }
    0
}

/// Runs at `workqueue_execute_start`, whose argument is the item.
#[raw_tracepoint]
fn start_work(context: RawTracePointContext) -> u32 {
    let item = register(&context, 0);
    if let Some(origin) = origin_at(item) {
        let _ = ORIGINS.remove(item);
        let _ = ORIGINS.insert(family::current_task(), origin, BPF_ANY.into());
    } else {
        let _ = ORIGINS.remove(family::current_task());
    }
    0
}
