//! Holding each new process of a command until it has probes of its own.
//!
//! The kernel can limit a probe to one process, but not to that process's descendants. A descendant
//! comes to run the probed file in two ways: it maps the file, or it is forked by a process that
//! has mapped it. Each way has a *gate*, which is a probe at which the thread waits.
//! `sources/times/descendants.rs` is the side in user space.

use crate::{
    family::{self, current_task},
    threads,
    wait::{self, Condition},
};
use aya_ebpf::{
    bindings::{BPF_ANY, BPF_F_NO_PREALLOC, BPF_RB_FORCE_WAKEUP},
    helpers::{bpf_get_current_pid_tgid, generated::bpf_get_attach_cookie},
    macros::{map, uprobe},
    maps::{Array, HashMap, RingBuf},
    programs::ProbeContext,
};
use lineheat_records::times::{Arrival, Misses, Queue, gate};

const CLONE_VFORK: u64 = 0x4000;

/// The ring that tells user space of each thread that comes to a gate.
#[map]
static ARRIVALS: RingBuf = RingBuf::with_byte_size(1 << 17, 0);

/// The ids of the threads at gates. A thread goes on once user space has removed its id.
#[map]
static WAITING: HashMap<u32, u8> = HashMap::with_max_entries(1 << 12, 0);

#[map]
static QUEUE: Array<Queue> = Array::with_max_entries(1, 0);

/// The ids of the processes that have mapped the probed file since their latest exec.
#[map]
static MAPS_FILE: HashMap<u32, u8> = HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);

/// The ids of the processes that have probes of their own, and that a shared probe must not count again.
#[map]
static OWN_PROBES: HashMap<u32, u8> = HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);

/// The tasks of the children that inherited the probed file and have not passed a gate yet. The
/// value is 1 after a vfork.
#[map]
static UNHELD: HashMap<u64, u8> = HashMap::with_max_entries(1 << 12, 0);

/// For the task of a parent, the task of the child that it has just made.
#[map]
static NEWEST_CHILD: HashMap<u64, u64> = HashMap::with_max_entries(1 << 12, 0);

#[map]
static MISSES: Array<Misses> = Array::with_max_entries(1, 0);

/// The condition that user space has let the thread with this id go on.
struct Released(u32);

impl Condition for Released {
    #[inline(always)]
    fn holds(&self) -> bool {
        WAITING.get_ptr(self.0).is_none()
    }
}

/// The condition that the child with this task has passed a gate, or has ended.
struct ChildReleased(u64);

impl Condition for ChildReleased {
    #[inline(always)]
    fn holds(&self) -> bool {
        UNHELD.get_ptr(self.0).is_none()
    }
}

/// The program of every gate. Processes outside the target come here too, and go straight on.
#[uprobe(sleepable)]
fn hold(context: ProbeContext) -> u32 {
    // SAFETY: the context is this program's own.
    let gate = unsafe { bpf_get_attach_cookie(context.regs.cast()) };
    if !family::holds_current() {
        return 0;
    }
    let start = crate::now();
    let stack_pointer = lineheat_ebpf::register(&context, crate::SP_WORD);
    let unheld = unheld_entry().copied();
    if gate == gate::FORKED && unheld.is_none() {
        wait_for_child(stack_pointer);
    } else {
        // `note_fork` counted this child as missed, in case it never came to a gate.
        if unheld == Some(0) {
            count_miss(-1);
        }
        if !wait_for_probes(gate, stack_pointer) {
            count_miss(1);
        }
        let _ = UNHELD.remove(current_task());
    }
    // The wait counts as overhead, so that it is not attributed to a timed line that forks.
    if let Some(thread) = threads::find(current_task(), false) {
        thread.sums.overhead += crate::now() - start;
    }
    0
}

/// Holds a parent until its child has probes. Otherwise a parent that forks in a loop would fill
/// the queue.
#[inline(always)]
fn wait_for_child(stack_pointer: u64) {
    // SAFETY: the map is preallocated, and only the task itself changes its entry.
    let Some(&child) = (unsafe { NEWEST_CHILD.get(current_task()) }) else {
        return;
    };
    let _ = NEWEST_CHILD.remove(current_task());
    wait_in_queue(ChildReleased(child), stack_pointer);
}

/// Asks user space for probes, and waits for them. Returns whether user space answered.
#[inline(always)]
fn wait_for_probes(gate: u64, stack_pointer: u64) -> bool {
    let Some(ids) = family::current_ids() else {
        return false;
    };
    let can_wait = WAITING.insert(ids.pid, 0, BPF_ANY.into()).is_ok();
    // A process that cannot wait still gets its probes, though late.
    let arrival = Arrival {
        gate,
        pid: ids.tgid,
        tid: ids.pid,
    };
    let is_sent = ARRIVALS
        .output::<Arrival>(arrival, BPF_RB_FORCE_WAKEUP.into())
        .is_ok();
    let is_served = can_wait && is_sent && wait_in_queue(Released(ids.pid), stack_pointer);
    let _ = WAITING.remove(ids.pid);
    is_served
}

/// Waits for a condition, unless too many threads are waiting already. Returns whether the
/// condition came true.
#[inline(always)]
fn wait_in_queue(condition: impl Condition, stack_pointer: u64) -> bool {
    let Some(queue) = QUEUE.get_ptr_mut(0) else {
        return false;
    };
    // SAFETY: the pointer is to a live map value, which other CPUs change only atomically. If
    // several threads pass the test at once, the queue just gets a little too long.
    unsafe {
        if (*queue).length >= (*queue).max_length {
            return false;
        }
        lineheat_ebpf::add(&raw mut (*queue).length, 1);
        let has_held = wait::until(condition, stack_pointer);
        lineheat_ebpf::add(&raw mut (*queue).length, 1u64.wrapping_neg());
        has_held
    }
}

/// Runs in the parent of a new process. `flags` are those of its `clone`.
#[inline(always)]
pub fn note_fork(child: u64, flags: u64) {
    if let Some(misses) = MISSES.get_ptr_mut(0) {
        // SAFETY: the pointer is to a live map value, which other CPUs change only atomically.
        unsafe { lineheat_ebpf::add(&raw mut (*misses).children, 1) };
    }
    if !maps_file() {
        return;
    }
    let is_vfork = flags & CLONE_VFORK != 0;
    if UNHELD
        .insert(child, u8::from(is_vfork), BPF_ANY.into())
        .is_err()
        || !is_vfork
    {
        // The child counts as missed until it reaches a gate.
        count_miss(1);
    }
    let _ = NEWEST_CHILD.insert(current_task(), child, BPF_ANY.into());
}

/// Runs after an exec. `old_thread` is the id that the thread had before, in the initial PID
/// namespace.
#[inline(always)]
pub fn note_exec(old_thread: u32) {
    note_end_of_program();
    let Some(ids) = family::current_ids() else {
        return;
    };
    let _ = MAPS_FILE.remove(ids.tgid);
    // The kernel ties a process's probes to its main thread, which an exec by another thread replaces.
    if old_thread != bpf_get_current_pid_tgid() as u32 && OWN_PROBES.get_ptr(ids.tgid).is_some() {
        count_miss(1);
    }
}

/// Runs when the current task execs or exits.
#[inline(always)]
pub fn note_end_of_program() {
    // This runs for every task on the machine. The lookup comes first because it takes no lock,
    // while a removal does.
    if NEWEST_CHILD.get_ptr(current_task()).is_some() {
        let _ = NEWEST_CHILD.remove(current_task());
    }
    let Some(&is_vfork) = unheld_entry() else {
        return;
    };
    let _ = UNHELD.remove(current_task());
    if let Some(misses) = MISSES.get_ptr_mut(0) {
        // SAFETY: the pointer is to a live map value, which other CPUs change only atomically.
        unsafe { lineheat_ebpf::add(&raw mut (*misses).spawns, is_vfork.into()) };
    }
}

/// Whether a hit of a probe that is on every process should be counted for the current process.
#[inline(always)]
pub fn counts_shared_hit() -> bool {
    family::holds_current()
        && family::current_ids().is_none_or(|ids| OWN_PROBES.get_ptr(ids.tgid).is_none())
}

#[inline(always)]
fn unheld_entry() -> Option<&'static u8> {
    // SAFETY: the map is preallocated, and only the task itself removes its entry.
    unsafe { UNHELD.get(current_task()) }
}

/// Whether the current process has mapped the probed file.
#[inline(always)]
fn maps_file() -> bool {
    family::current_ids().is_some_and(|ids| MAPS_FILE.get_ptr(ids.tgid).is_some())
}

#[inline(always)]
fn count_miss(change: i64) {
    if let Some(misses) = MISSES.get_ptr_mut(0) {
        // SAFETY: the pointer is to a live map value, which other CPUs change only atomically.
        unsafe { lineheat_ebpf::add(&raw mut (*misses).processes, change as u64) };
    }
}
