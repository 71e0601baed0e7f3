//! The state of the target's threads, and the tracepoints that keep it up to date. A thread is
//! known by the address of its `task_struct`.

use crate::{
    calls,
    family::{self, current_task},
    gates, wait,
};
use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    macros::{map, raw_tracepoint},
    maps::{Array, HashMap},
    programs::RawTracePointContext,
};
use lineheat_records::times::{MAX_FUNCTIONS, TimedThread};

const CLONE_THREAD: u64 = 0x10000;
const TASK_RUNNING: u32 = 0;

#[map]
static THREADS: HashMap<u64, TimedThread> = HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);

/// The zeroed state for a new thread. It is in a map because it is too large for the BPF stack.
#[map]
static BLANK: Array<TimedThread> = Array::with_max_entries(1, 0);

/// Returns a thread's state. `task` must be the current task, or one that is not running.
#[inline(always)]
pub fn find(task: u64, add_if_new: bool) -> Option<&'static mut TimedThread> {
    let mut found = THREADS.get_ptr_mut(task);
    if found.is_none() && add_if_new {
        add(task, BLANK.get(0)?);
        found = THREADS.get_ptr_mut(task);
    }
    // SAFETY: the pointer came from the map, and no other task uses this entry.
    found.map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
fn add(task: u64, state: &TimedThread) {
    if THREADS.insert(task, state, 0).is_err() {
        crate::count_loss();
    }
}

/// Runs at `task_newtask`, whose arguments are the new task and the flags of its `clone`.
#[raw_tracepoint]
fn note_fork(context: RawTracePointContext) -> u32 {
    if lineheat_ebpf::register(&context, 1) & CLONE_THREAD != 0 || !family::holds_current() {
        return 0;
    }
    let child = lineheat_ebpf::register(&context, 0);
    gates::note_fork(child, lineheat_ebpf::register(&context, 1));
    if let Some(parent) = find(current_task(), false) {
        // A forked process continues its parent's innermost calls. The outer ones are not copied.
        add(child, parent);
        let Some(child) = find(child, false) else {
            return 0;
        };
        #[allow(
            clippy::needless_range_loop,
            reason = "the verifier of Linux 6.1 cannot end a loop over pointers"
        )]
        for function in 0..MAX_FUNCTIONS {
            child.innermost[function].depth = (child.innermost[function].depth != 0).into();
        }
    }
    0
}

/// Adds up the time that a preempted thread waits for a CPU. It runs at `sched_switch`, whose
/// arguments are whether the kernel preempts, the task that stops, the task that starts, and the
/// state of the task that stops.
#[raw_tracepoint]
fn note_preemption(context: RawTracePointContext) -> u32 {
    let argument = |index| lineheat_ebpf::register(&context, index);
    if (argument(0) as u8 != 0 || argument(3) as u32 == TASK_RUNNING)
        && let Some(stopping) = find(argument(1), false)
    {
        stopping.preempted_at = crate::now();
    }
    if let Some(starting) = find(argument(2), false).filter(|thread| thread.preempted_at != 0) {
        starting.sums.runqueue_time += crate::now() - starting.preempted_at;
        starting.preempted_at = 0;
    }
    0
}

/// Runs at `sched_process_exec`, whose second argument is the thread's id before the exec.
#[raw_tracepoint]
fn forget_calls(context: RawTracePointContext) -> u32 {
    gates::note_exec(lineheat_ebpf::register(&context, 1) as u32);
    let task = current_task();
    if let Some(thread) = find(task, false) {
        calls::abandon_all(thread, task);
    }
    0
}

/// Runs at `sched_process_exit`. After that, the task's address may be reused for another task.
#[raw_tracepoint]
fn forget_thread(_: RawTracePointContext) -> u32 {
    wait::note_exit();
    gates::note_end_of_program();
    let task = current_task();
    if let Some(thread) = find(task, false) {
        calls::abandon_all(thread, task);
        let _ = THREADS.remove(task);
    }
    0
}
