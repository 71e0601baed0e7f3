//! Following each of the target's threads on and off the CPU. `records/src/waits.rs` has the terms.
//!
//! How long a wait is shows only at its end, when the thread's stack is out of reach. So the stack is
//! copied to the thread's slot as it leaves the CPU, and sent from there if the wait is.

use crate::{
    family, ring,
    stack::{self, Extent, SETTINGS},
};
use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_ANY, BPF_NOEXIST},
    helpers::generated::{bpf_get_smp_processor_id, bpf_get_task_stack, bpf_ktime_get_ns},
    macros::{btf_tracepoint, map, raw_tracepoint},
    maps::{Array, HashMap, PerCpuArray},
    programs::{BtfTracePointContext, RawTracePointContext},
};
use core::hint::black_box;
use lineheat_ebpf::{AARCH64, register};
use lineheat_records::{
    stacks::{RingEvent, NO_SYSTEM_CALL, Settings, StackHeader, flag, kind},
    waits::{
        BLOCKED, LONG_WAIT, PATH_BLOCKED, PATH_RUNQUEUE, RUNQUEUE, SLOT_BYTES, SLOTS, Slot, ThreadRecord,
        copy, state,
    },
};

// The kernel's task states.
const TASK_STOPPED_OR_TRACED: u64 = 0xc;
const TASK_DEAD: u64 = 0x80;
/// No kernel stack is larger, or lies this close to an interrupt's.
const KERNEL_STACK_BYTES: u64 = 16 << 10;
const NET_RX_SOFTIRQ: u64 = 3;
/// write, writev, sendto, sendmsg, sendmmsg, sendfile, connect, shutdown and close.
const SENDING_CALLS: [u32; 9] = if AARCH64 {
    [64, 66, 206, 211, 269, 71, 203, 210, 57]
} else {
    [1, 20, 44, 46, 307, 40, 42, 48, 3]
};
const NO_WAKER: u64 = u64::MAX;
const SLOT_TRIES: u64 = 4;
/// Copying takes about 1 ns for 16 bytes, so this keeps the sending of large stacks to an eighth of a thread's time.
const LARGE_STACK_BYTES_PER_NS: u64 = 2;

/// By the address of the task. Preallocated, since the scheduler cannot allocate.
#[map]
static THREADS: HashMap<u64, ThreadRecord> = HashMap::with_max_entries(1, 0);

#[map]
static SLOT_POOL: Array<Slot> = Array::with_max_entries(1, 0);

#[map]
static TAKEN_SLOTS: HashMap<u32, u8> = HashMap::with_max_entries(SLOTS, 0);

/// The time that threads beyond the room in `THREADS` spent on a CPU.
#[map]
static UNTRACKED: Array<u64> = Array::with_max_entries(1, 0);

#[repr(C)]
struct Cpu {
    last_switch: u64,
    is_receiving: u64,
    /// Room for a new thread, which is too large for the stack beside an event.
    blank: ThreadRecord,
}

#[map]
static CPUS: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn this_cpu() -> Option<&'static mut Cpu> {
    // SAFETY: the pointer came from the map, and these programs do not leave their CPU.
    CPUS.get_ptr_mut(0).map(|cpu| unsafe { &mut *cpu })
}

#[inline(always)]
fn counting() -> Option<&'static Settings> {
    SETTINGS.get(0).filter(|settings| settings.waits_since != 0)
}

#[inline(always)]
fn thread_of(task: u64) -> Option<&'static mut ThreadRecord> {
    // SAFETY: the pointer came from the map. Wakers write their own fields, and only the thread's CPU the others.
    THREADS
        .get_ptr_mut(task)
        .map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
fn track_thread(task: u64, state: u32, since: u64) -> Option<&'static mut ThreadRecord> {
    let blank = &this_cpu()?.blank;
    THREADS.insert(task, blank, BPF_ANY.into()).ok()?;
    let thread = thread_of(task)?;
    (thread.state, thread.since, thread.threshold) = (state, since, threshold(since));
    Some(thread)
}

#[inline(always)]
pub fn new_node(now: u64) -> u64 {
    // SAFETY: the helper has no preconditions.
    now << 12 | u64::from(unsafe { bpf_get_smp_processor_id() })
}

/// Varies, so that it does not fall in step with the program.
#[inline(always)]
fn threshold(now: u64) -> u64 {
    LONG_WAIT / 2 + (now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % LONG_WAIT
}

#[inline(always)]
fn may_be_target(settings: &Settings) -> bool {
    family::holds_current() || (family::is_incomplete() && stack::has_memory(settings))
}

/// The current thread, if it is the target's.
#[inline(always)]
pub fn current(settings: &Settings, now: u64) -> Option<&'static mut ThreadRecord> {
    let thread = match thread_of(family::current_task()) {
        Some(thread) => thread,
        None if settings.waits_since != 0 && may_be_target(settings) => {
            track_older_thread(settings.waits_since, now)?
        }
        None => return None,
    };
    // An exec can change them, and late in an exit they are gone.
    if let Some(ids) = family::current_ids().filter(|ids| ids.pid != 0 && thread.is_exiting == 0) {
        (thread.pid, thread.tid) = (ids.tgid, ids.pid);
    }
    Some(thread)
}

/// Enters a thread that is older than the recording. It has run since this CPU's last switch.
#[inline(never)]
fn track_older_thread(start: u64, now: u64) -> Option<&'static mut ThreadRecord> {
    let ids = family::current_ids()?;
    let since = this_cpu()?.last_switch.max(start);
    let thread = track_thread(family::current_task(), state::RUNNING, since)?;
    let mut event = RingEvent {
        pid: ids.tgid,
        tid: ids.pid,
        node: new_node(now - 1),
        ..ring::event(kind::FIRST_SEEN)
    };
    event.amounts[0] = since - start;
    if ring::send(&event) {
        thread.node = event.node;
    }
    Some(thread)
}

/// Runs at `sched_switch`, whose arguments are: whether it is a preemption, the two tasks, and the first one's state.
#[btf_tracepoint(function = "sched_switch")]
fn switch(context: BtfTracePointContext) -> u32 {
    let (Some(settings), Some(cpu)) = (counting(), this_cpu()) else {
        return 0;
    };
    let mut event = ring::event(kind::WAITER);
    let now = event.time;
    let task_state = register(&context, 3)
        & if register(&context, 0) & 1 != 0 {
            0
        } else {
            0xffff
        };
    match current(settings, now) {
        Some(thread) => leave_cpu(thread, &mut event, task_state, settings),
        None if family::holds_current() => {
            // SAFETY: the pointer came from the map.
            UNTRACKED.get_ptr_mut(0).inspect(|&sum| unsafe {
                lineheat_ebpf::add(sum, now - cpu.last_switch.max(settings.waits_since))
            });
        }
        None => {}
    }
    cpu.last_switch = now;
    event.task = register(&context, 2);
    if let Some(thread) = thread_of(event.task)
        && end_wait(thread, &mut event)
    {
        if thread.state == state::BLOCKED {
            // SAFETY: the helper writes no more than the size it is given. The task is not running yet.
            ring::send_kernel_stack(&event, |to, size| unsafe {
                bpf_get_task_stack(register(&context, 2) as _, to, size, 0)
            });
        }
        send_wait(thread, &event);
    }
    if let Some(thread) = thread_of(event.task) {
        thread.state = state::RUNNING;
        thread.since = now;
    }
    0
}

#[inline(always)]
fn leave_cpu(thread: &mut ThreadRecord, event: &mut RingEvent, task_state: u64, settings: &Settings) {
    let now = event.time;
    event.pid = thread.pid;
    event.tid = thread.tid;
    thread.on_cpu += now.saturating_sub(thread.since);
    // A wakeup from before the thread last ran is spent.
    if thread.woken_at < thread.since {
        thread.woken_at = 0;
    }
    thread.since = now;
    if task_state & TASK_DEAD != 0 {
        return end_thread(thread, event);
    }
    thread.state = if task_state == 0 {
        state::PREEMPTED
    } else {
        state::BLOCKED
    };
    thread.system_call = stack::system_call();
    thread.flags = 0;
    if task_state != 0 {
        let bit = u64::from(settings.in_iowait);
        let is_for_disk = stack::kernel_word(event.task + bit / 8) >> (bit % 8) & 1 != 0;
        let is_stopped = task_state & TASK_STOPPED_OR_TRACED != 0;
        thread.flags =
            if is_for_disk { flag::DISK } else { 0 } | if is_stopped { flag::STOPPED } else { 0 };
    }

    let extent = Extent::of_current(settings);
    let fits = extent.bytes <= SLOT_BYTES as u64 || now < thread.next_whole_stack_at;
    if let Some(slot) = slot_of(thread, event.task).filter(|_| fits) {
        // SAFETY: the slot is this thread's own, and has the room.
        let flags = unsafe {
            extent
                .at_most(SLOT_BYTES as u64)
                .copy::<SLOT_BYTES>(&raw mut (*slot).stack)
        };
        // SAFETY: as above.
        unsafe { (*slot).event.flags = flags };
        thread.copy = copy::IN_SLOT;
    } else {
        thread.next_whole_stack_at = now + extent.bytes / LARGE_STACK_BYTES_PER_NS;
        thread.copy = if stack::send_extent(event, &extent) {
            copy::SENT
        } else {
            copy::NOWHERE
        };
    }
}

#[inline(always)]
fn end_thread(thread: &mut ThreadRecord, event: &RingEvent) {
    #[repr(C)]
    struct Record(RingEvent, ThreadRecord);
    let flags = ring::wakeup(size_of::<Record>());
    if let Some(mut entry) = ring::EVENTS.reserve::<Record>(0) {
        let record = entry.as_mut_ptr();
        // SAFETY: the entry is this program's own until it is submitted.
        unsafe {
            (*record).0 = *event;
            (*record).0.kind = kind::ENDED;
            (*record).1 = *thread;
        }
        entry.submit(flags);
    }
    let _ = TAKEN_SLOTS.remove(thread.slot.wrapping_sub(1));
    let _ = THREADS.remove(event.task);
}

/// A thread takes a slot at its first wait, if it finds one, and keeps it for life.
#[inline(always)]
fn slot_of(thread: &mut ThreadRecord, task: u64) -> Option<*mut Slot> {
    if thread.slot == 0 {
        let first = task.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let mut indices = (0..SLOT_TRIES).map(|tried| ((first + tried) % u64::from(SLOTS)) as u32);
        thread.slot =
            indices.find(|&index| TAKEN_SLOTS.insert(index, 0, BPF_NOEXIST.into()).is_ok())? + 1;
    }
    SLOT_POOL.get_ptr_mut(thread.slot - 1)
}

/// Puts the amounts that are due into `event`, and returns whether there are any.
#[inline(always)]
fn end_wait(thread: &mut ThreadRecord, event: &mut RingEvent) -> bool {
    let now = event.time;
    let mut ready_at = thread.since;
    event.flags = thread.flags;
    let mut has_waker = false;
    if thread.state == state::BLOCKED {
        // A wakeup can come just before the thread has left its CPU.
        ready_at = if thread.woken_at == 0 {
            now
        } else {
            thread.woken_at.max(thread.since).min(now)
        };
        has_waker = thread.woken_at != 0 && thread.waker_node != NO_WAKER;
    }
    if has_waker {
        thread.node = thread.waker_node;
        event.flags = thread.flags | flag::HAS_WAKER;
        [thread.unsent[PATH_BLOCKED], thread.unsent[PATH_RUNQUEUE]] = thread.waker_unsent;
    }
    let blocked = ready_at - thread.since;
    let runqueue = now.saturating_sub(ready_at);
    // A thread that has never run has no stack of its own to stand for the wait.
    let threshold = if thread.state == state::NEWBORN {
        u64::MAX
    } else {
        thread.threshold
    };
    let mut due = |index: usize, wait: u64| {
        let sum = &mut thread.unsent[index];
        event.amounts[index] = match wait {
            LONG_WAIT.. if threshold != u64::MAX => wait,
            1.. if *sum + wait >= threshold => core::mem::take(sum) + wait,
            _ => {
                *sum += wait;
                0
            }
        };
        black_box(event.amounts[index])
    };
    due(BLOCKED, blocked)
        | due(RUNQUEUE, runqueue)
        | due(PATH_BLOCKED, if has_waker { 0 } else { blocked })
        | due(PATH_RUNQUEUE, runqueue)
        != 0
        && {
            event.kind = kind::WAIT;
            event.pid = thread.pid;
            event.tid = thread.tid;
            event.system_call = thread.system_call;
            (event.node, event.previous) = (new_node(now), thread.node);
            true
        }
}

#[inline(always)]
fn send_wait(thread: &mut ThreadRecord, event: &RingEvent) {
    let mut has_stack = thread.copy == copy::SENT;
    if let Some(slot) = SLOT_POOL
        .get_ptr_mut(thread.slot.wrapping_sub(1))
        .filter(|_| thread.copy == copy::IN_SLOT)
    {
        // SAFETY: the pointer came from the map, and the slot is this thread's own.
        let slot = unsafe { &mut *slot };
        let RingEvent {
            pid,
            tid,
            task,
            time,
            ..
        } = *event;
        slot.event.kind = kind::WAITER;
        slot.event.pid = pid;
        slot.event.tid = tid;
        slot.event.task = task;
        slot.event.time = time;
        let bytes = black_box(slot.stack.bytes as usize);
        has_stack = bytes <= SLOT_BYTES
            && ring::send_bytes(slot, size_of::<RingEvent>() + size_of::<StackHeader>() + bytes);
    }
    if has_stack && ring::send(event) {
        thread.node = event.node;
        thread.threshold = threshold(event.time);
    } else {
        thread.lost = [
            thread.lost[0] + event.amounts[BLOCKED],
            thread.lost[1] + event.amounts[RUNQUEUE],
        ];
        thread.unsent[PATH_BLOCKED] += event.amounts[PATH_BLOCKED];
        thread.unsent[PATH_RUNQUEUE] += event.amounts[PATH_RUNQUEUE];
    }
}

/// Runs at `sched_waking`, in whatever wakes the task that is its argument.
#[raw_tracepoint]
fn wake(context: RawTracePointContext) -> u32 {
    let task = register(&context, 0);
    let (Some(settings), Some(thread)) = (counting(), thread_of(task)) else {
        return 0;
    };
    let mut event = RingEvent {
        task,
        ..ring::event(kind::WAKER)
    };
    let is_cause =
        |waker: &&mut ThreadRecord| thread.flags & flag::DISK == 0 && is_real_waker(&context, waker);
    let waker = if task == family::current_task() {
        None
    } else {
        current(settings, event.time).filter(is_cause)
    };
    thread.woken_at = event.time;
    thread.waker_node = NO_WAKER;
    if let Some(waker) = waker {
        thread.waker_node = waker.node;
        thread.waker_unsent = [waker.unsent[PATH_BLOCKED], waker.unsent[PATH_RUNQUEUE]];
        let blocked = event.time.saturating_sub(thread.since);
        if thread.state == state::BLOCKED
            && (blocked >= LONG_WAIT || thread.unsent[BLOCKED] + blocked >= thread.threshold)
        {
            event.pid = waker.pid;
            event.tid = waker.tid;
            stack::send(&event, settings);
        }
    }
    0
}

/// An interrupt runs in whichever thread it lands on, and that thread is then no waker. One that
/// interrupts user code leaves no system call's number, and any other runs on a stack of its own.
#[inline(always)]
fn is_real_waker(context: &RawTracePointContext, waker: &ThreadRecord) -> bool {
    let system_call = stack::system_call();
    if black_box(stack::user_registers().wrapping_sub(context.as_ptr() as u64)) < KERNEL_STACK_BYTES
    {
        return system_call != NO_SYSTEM_CALL || waker.is_exiting != 0;
    }
    // What is sent over loopback is received at once, in a soft interrupt of the sender.
    this_cpu().is_some_and(|cpu| cpu.is_receiving != 0) && SENDING_CALLS.contains(&system_call)
}

#[raw_tracepoint]
fn enter_softirq(context: RawTracePointContext) -> u32 {
    this_cpu().into_iter().for_each(|cpu| {
        cpu.is_receiving = (register(&context, 0) as u32 == NET_RX_SOFTIRQ as u32).into()
    });
    0
}

#[raw_tracepoint]
fn leave_softirq(_: RawTracePointContext) -> u32 {
    this_cpu().into_iter().for_each(|cpu| cpu.is_receiving = 0);
    0
}

/// Runs at `task_newtask`. The new thread's path goes back through its creator.
#[raw_tracepoint]
fn note_birth(context: RawTracePointContext) -> u32 {
    // SAFETY: the helper has no preconditions.
    let now = unsafe { bpf_ktime_get_ns() };
    if let Some(parent) = counting().and_then(|settings| current(settings, now))
        && let Some(child) = track_thread(register(&context, 0), state::NEWBORN, now)
    {
        child.node = parent.node;
        (child.unsent[PATH_BLOCKED], child.unsent[PATH_RUNQUEUE]) =
            (parent.unsent[PATH_BLOCKED], parent.unsent[PATH_RUNQUEUE]);
    }
    0
}

/// Runs at `sched_process_exit`.
#[raw_tracepoint]
fn note_exit(_: RawTracePointContext) -> u32 {
    let mut event = ring::event(kind::EXITING);
    if let Some(thread) = counting().and_then(|settings| current(settings, event.time)) {
        thread.is_exiting = 1;
        event.pid = thread.pid;
        event.tid = thread.tid;
        event.previous = thread.node;
        event.system_call = stack::system_call();
        ring::send(&event);
    }
    0
}
