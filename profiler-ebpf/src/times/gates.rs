//! Holding each new process of a command's family until it has probes of its own.
//!
//! The kernel can limit a probe to one process, but not to that process's descendants. A descendant comes to run the
//! probed file in two ways: it maps the file, or it is forked by a process that has. There is a gate on each way.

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
use lineheat_records::times::{Arrival, Misses, gate};

const CLONE_VFORK: u64 = 0x4000;

#[map]
static ARRIVALS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

/// The threads at a gate. Each goes on once user space has removed it.
#[map]
static WAITING: HashMap<u32, u8> = HashMap::with_max_entries(1 << 12, 0);

/// The ids of the processes that have mapped the probed file since their latest exec.
#[map]
static MAPS_FILE: HashMap<u32, u8> = HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);

/// The ids of the processes that have probes of their own, and that a shared probe must not count again.
#[map]
static OWN_PROBES: HashMap<u32, u8> = HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);

/// By task, the children that inherited the probed file and have yet to reach a gate. The value is 1 after a vfork.
#[map]
static UNHELD: HashMap<u64, u8> = HashMap::with_max_entries(1 << 12, 0);

#[map]
static MISSES: Array<Misses> = Array::with_max_entries(1, 0);

struct Released(u32);

impl Condition for Released {
    #[inline(always)]
    fn holds(&self) -> bool {
        WAITING.get_ptr(self.0).is_none()
    }
}

/// Processes outside the family come here too, and go straight on.
#[uprobe(sleepable)]
fn hold(context: ProbeContext) -> u32 {
    // SAFETY: the context is this program's own.
    let gate = unsafe { bpf_get_attach_cookie(context.regs.cast()) };
    if !family::holds_current() {
        return 0;
    }
    let is_new_child = take_unheld().is_some();
    // A parent waits too. Or it would fill every CPU with children that wait.
    let is_parent = gate == gate::FORKED && !is_new_child;
    if is_parent && !maps_file() {
        return 0;
    }
    let start = crate::now();
    let is_served = wait_for_probes(gate, lineheat_ebpf::register(&context, crate::SP_WORD));
    if !is_served && !is_parent {
        count_miss(1);
    }
    // A timed line that forks must not be given the time at the gate.
    if let Some(thread) = threads::find(current_task(), false) {
        thread.overhead += crate::now() - start;
    }
    0
}

/// Returns whether user space answered.
#[inline(always)]
fn wait_for_probes(gate: u64, stack_pointer: u64) -> bool {
    let Some(ids) = family::current_ids() else {
        return false;
    };
    if WAITING.insert(ids.pid, 0, BPF_ANY.into()).is_err() {
        return false;
    }
    let arrival = Arrival { gate, pid: ids.tgid, tid: ids.pid };
    let is_sent = ARRIVALS.output::<Arrival>(arrival, BPF_RB_FORCE_WAKEUP.into()).is_ok();
    let is_served = is_sent && wait::until(Released(ids.pid), stack_pointer);
    let _ = WAITING.remove(ids.pid);
    is_served
}

/// Call it in the parent of a new process, with the flags of its `clone`.
#[inline(always)]
pub fn note_fork(child: u64, flags: u64) {
    if let Some(misses) = MISSES.get_ptr_mut(0) {
        // SAFETY: the pointer came from the map.
        unsafe { lineheat_ebpf::add(&raw mut (*misses).children, 1) };
    }
    if !maps_file() {
        return;
    }
    let is_vfork = flags & CLONE_VFORK != 0;
    if UNHELD.insert(child, u8::from(is_vfork), BPF_ANY.into()).is_err() || !is_vfork {
        // The child counts as missed until it reaches a gate.
        count_miss(1);
    }
}

/// `old_thread` is the id that the thread had before its exec, in the initial PID namespace.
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

/// Call it when the current task execs or exits.
#[inline(always)]
pub fn note_end_of_program() {
    let Some(&is_vfork) = unheld_entry() else {
        return;
    };
    let _ = UNHELD.remove(current_task());
    if let Some(misses) = MISSES.get_ptr_mut(0) {
        // SAFETY: the pointer came from the map.
        unsafe { lineheat_ebpf::add(&raw mut (*misses).spawns, is_vfork.into()) };
    }
}

/// Whether a probe that is on every process counts for the current one.
#[inline(always)]
pub fn counts_shared_hit() -> bool {
    family::holds_current() && family::current_ids().is_none_or(|ids| OWN_PROBES.get_ptr(ids.tgid).is_none())
}

#[inline(always)]
fn unheld_entry() -> Option<&'static u8> {
    // SAFETY: the map is preallocated, and only the task itself removes its entry.
    unsafe { UNHELD.get(current_task()) }
}

/// Takes the current task out of `UNHELD`, and takes back its miss.
#[inline(always)]
fn take_unheld() -> Option<()> {
    if *unheld_entry()? == 0 {
        count_miss(-1);
    }
    UNHELD.remove(current_task()).ok()
}

#[inline(always)]
fn maps_file() -> bool {
    family::current_ids().is_some_and(|ids| MAPS_FILE.get_ptr(ids.tgid).is_some())
}

#[inline(always)]
fn count_miss(change: i64) {
    if let Some(misses) = MISSES.get_ptr_mut(0) {
        // SAFETY: the pointer came from the map.
        unsafe { lineheat_ebpf::add(&raw mut (*misses).processes, change as u64) };
    }
}
