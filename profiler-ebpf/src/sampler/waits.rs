//! Follows each of the target's threads on and off the CPU. `records/src/waits.rs` defines the terms.
//!
//! 1. As a thread leaves its CPU, its stack is copied to the thread's slot. How long it will wait is
//!    not known yet, and at the end of the wait its stack is out of reach.
//! 2. A wakeup notes the waker, unless it comes from an interrupt that merely landed on that thread.
//! 3. When the thread has a CPU again, a long wait is sent with the stack from the slot. A short wait
//!    is only added to a sum, so most context switches cost one copy and no work in user space.

use crate::{
    family, relays, ring,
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
    stacks::{NO_SYSTEM_CALL, RingEvent, Settings, StackHeader, flag, kind},
    waits::{
        BLOCKED, LONG_WAIT, PATH_BLOCKED, PATH_RUNQUEUE, RUNQUEUE, SLOT_BYTES, SLOTS, Slot,
        ThreadRecord, copy, state,
    },
};

// These are bits of the kernel's task state.
const TASK_UNINTERRUPTIBLE: u64 = 0x2;
const TASK_STOPPED_OR_TRACED: u64 = 0xc;
const TASK_DEAD: u64 = 0x80;
const TASK_FROZEN: u64 = 0x8000;
/// No thread's kernel stack is larger than this, and no interrupt stack lies this close to one.
const KERNEL_STACK_BYTES: u64 = 16 << 10;
const NET_RX_SOFTIRQ: u64 = 3;
/// The numbers of write, writev, sendto, sendmsg, sendmmsg, sendfile, connect, shutdown and close.
const SENDING_CALLS: [u32; 9] = if AARCH64 {
    [64, 66, 206, 211, 269, 71, 203, 210, 57]
} else {
    [1, 20, 44, 46, 307, 40, 42, 48, 3]
};
const NO_WAKER: u64 = u64::MAX;
/// How many slots a thread tries before it goes without one.
const SLOT_TRIES: u64 = 4;
/// The rate at which a thread may send stacks that are too large for a slot. Copying takes about 1 ns
/// for 16 bytes, so this limits the cost to an eighth of the thread's time.
const LARGE_STACK_BYTES_PER_NS: u64 = 2;

/// The target's threads, by the address of their `task_struct`. The map is preallocated, because
/// nothing may allocate inside the scheduler. User space sets its real size.
#[map]
static THREADS: HashMap<u64, ThreadRecord> = HashMap::with_max_entries(1, 0);

#[map]
static SLOT_POOL: Array<Slot> = Array::with_max_entries(1, 0);

#[map]
static TAKEN_SLOTS: HashMap<u32, u8> = HashMap::with_max_entries(SLOTS, 0);

/// The running time of the target's threads that did not fit into `THREADS`.
#[map]
static UNTRACKED: Array<u64> = Array::with_max_entries(1, 0);

#[repr(C)]
struct Cpu {
    last_switch: u64,
    /// Whether the CPU is in the soft interrupt that receives network packets.
    is_receiving: u64,
    /// A record of all zeros for new threads to copy. BPF's stack has no room for one beside an event.
    blank: ThreadRecord,
}

#[map]
static CPUS: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn this_cpu() -> Option<&'static mut Cpu> {
    // SAFETY: the pointer came from the map, and these programs do not leave their CPU.
    CPUS.get_ptr_mut(0).map(|cpu| unsafe { &mut *cpu })
}

/// Returns the settings while waits are being counted, and otherwise `None`.
#[inline(always)]
pub fn counting() -> Option<&'static Settings> {
    SETTINGS.get(0).filter(|settings| settings.waits_since != 0)
}

#[inline(always)]
fn thread_of(task: u64) -> Option<&'static mut ThreadRecord> {
    let thread = THREADS.get_ptr_mut(task)?;
    // SAFETY: the pointer came from the map. Wakers write only their own fields, and only the thread's
    // CPU writes the others.
    Some(unsafe { &mut *thread })
}

#[inline(always)]
fn track_thread(task: u64, state: u32, since: u64) -> Option<&'static mut ThreadRecord> {
    let blank = &this_cpu()?.blank;
    THREADS.insert(task, blank, BPF_ANY.into()).ok()?;
    let thread = thread_of(task)?;
    thread.state = state;
    thread.since = since;
    thread.threshold = threshold(since);
    Some(thread)
}

/// Returns a node id. The time and the CPU's number together make it unique.
#[inline(always)]
pub fn new_node(now: u64) -> u64 {
    // SAFETY: the helper has no preconditions.
    now << 12 | u64::from(unsafe { bpf_get_smp_processor_id() })
}

/// Returns the sum of short waits at which the next one is sent. It is pseudo-random, with a mean of
/// `LONG_WAIT`, so that sampling does not fall in step with the program.
#[inline(always)]
fn threshold(now: u64) -> u64 {
    LONG_WAIT / 2 + (now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % LONG_WAIT
}

#[inline(always)]
fn may_be_target(settings: &Settings) -> bool {
    family::holds_current() || (family::is_incomplete() && stack::has_memory(settings))
}

/// Returns the record of the current thread, if that thread is the target's.
#[inline(always)]
pub fn current(settings: &Settings, now: u64) -> Option<&'static mut ThreadRecord> {
    let thread = match thread_of(family::current_task()) {
        Some(thread) => thread,
        None if settings.waits_since != 0 && may_be_target(settings) => {
            track_older_thread(settings.waits_since, now)?
        }
        None => return None,
    };
    // The ids are read each time, because an exec can change them. Late in an exit they are gone.
    if let Some(ids) = family::current_ids().filter(|ids| ids.pid != 0 && thread.is_exiting == 0) {
        thread.pid = ids.tgid;
        thread.tid = ids.pid;
    }
    Some(thread)
}

/// Starts to track the current thread, which is older than the recording. The thread has been running
/// since this CPU's last context switch.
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
    let is_preemption = register(&context, 0) & 1 != 0;
    // A preempted task is runnable, whatever state it had set for itself.
    let state_mask = if is_preemption { 0 } else { 0xffff };
    let task_state = register(&context, 3) & state_mask;
    match current(settings, now) {
        Some(thread) => leave_cpu(thread, &mut event, task_state, settings),
        None if family::holds_current() => {
            if let Some(sum) = UNTRACKED.get_ptr_mut(0) {
                let ran = now - cpu.last_switch.max(settings.waits_since);
                // SAFETY: the pointer came from the map.
                unsafe { lineheat_ebpf::add(sum, ran) };
            }
        }
        None => {}
    }
    cpu.last_switch = now;
    // From here on, the record is about the task that gets the CPU.
    event.task = register(&context, 2);
    if let Some(thread) = thread_of(event.task)
        && end_wait(thread, &mut event)
    {
        if thread.state == state::BLOCKED {
            ring::send_kernel_stack(&event, |to, size| {
                // SAFETY: the helper writes no more than the size it is given, and the task is not
                // running yet.
                unsafe { bpf_get_task_stack(register(&context, 2) as _, to, size, 0) }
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

/// Starts a wait of the current thread, and copies its stack.
#[inline(always)]
fn leave_cpu(
    thread: &mut ThreadRecord,
    event: &mut RingEvent,
    task_state: u64,
    settings: &Settings,
) {
    let now = event.time;
    event.pid = thread.pid;
    event.tid = thread.tid;
    thread.on_cpu += now.saturating_sub(thread.since);
    // A wakeup from before the thread last ran belongs to an earlier wait.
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
        thread.flags = wait_flags(event.task, task_state, settings);
    }

    let mut extent = Extent::of_current(settings);
    let goes_to_slot = extent.bytes <= SLOT_BYTES as u64 || now < thread.next_whole_stack_at;
    if let Some(slot) = slot_of(thread, event.task).filter(|_| goes_to_slot) {
        extent.limit_to(SLOT_BYTES as u32);
        // SAFETY: the slot is this thread's own, and has the room.
        let flags = unsafe { extent.copy::<SLOT_BYTES>(&raw mut (*slot).stack) };
        // SAFETY: the slot is this thread's own.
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

/// Returns the flags that say why a task blocks.
#[inline(always)]
fn wait_flags(task: u64, task_state: u64, settings: &Settings) -> u32 {
    let has_bit = |bit: u64| stack::kernel_word(task + bit / 8) >> (bit % 8) & 1 != 0;
    if task_state & TASK_STOPPED_OR_TRACED != 0 {
        return flag::STOPPED;
    }
    // io_uring counts any wait for a completion as I/O wait, but only a wait for a disk cannot be interrupted.
    if task_state & TASK_UNINTERRUPTIBLE != 0 && has_bit(settings.in_iowait.into()) {
        return flag::DISK;
    }
    // The first version of cgroups has a task state for this, and the second has a bit.
    if task_state & TASK_FROZEN != 0 || (settings.frozen != 0 && has_bit(settings.frozen)) {
        return flag::FROZEN;
    }
    0
}

// The functions below that are never inlined keep the frame of `switch` small. Linux 6.1 allows 512 bytes
// for that frame and those that copy a stack together.

/// Sends the record of a thread that has left its CPU for the last time, and frees its entries.
#[inline(never)]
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

/// Ends a thread's wait. Returns whether the wait is to be sent, and if so fills in `event`.
#[inline(never)]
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
        // The thread's path now goes back through its waker.
        thread.node = thread.waker_node;
        event.flags = thread.flags | flag::HAS_WAKER;
        thread.unsent[PATH_BLOCKED] = thread.waker_unsent[0];
        thread.unsent[PATH_RUNQUEUE] = thread.waker_unsent[1];
    }
    let blocked = ready_at - thread.since;
    let runqueue = now.saturating_sub(ready_at);
    // A thread that has never run has no stack of its own to stand for the wait.
    let threshold = if thread.state == state::NEWBORN {
        u64::MAX
    } else {
        thread.threshold
    };
    // This sets one amount of the event to the time that is due to be sent, and returns it.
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
    let any_amount = due(BLOCKED, blocked)
        | due(RUNQUEUE, runqueue)
        | due(PATH_BLOCKED, if has_waker { 0 } else { blocked })
        | due(PATH_RUNQUEUE, runqueue);
    if any_amount == 0 {
        return false;
    }
    event.kind = kind::WAIT;
    event.pid = thread.pid;
    event.tid = thread.tid;
    event.system_call = thread.system_call;
    event.node = new_node(now);
    event.previous = thread.node;
    true
}

/// Sends the stack in the thread's slot, and then the wait. If the ring is full, the thread's own time
/// counts as lost, and the time on its path goes with its next wait.
#[inline(never)]
fn send_wait(thread: &mut ThreadRecord, event: &RingEvent) {
    let mut has_stack = thread.copy == copy::SENT;
    if let Some(slot) = SLOT_POOL
        .get_ptr_mut(thread.slot.wrapping_sub(1))
        .filter(|_| thread.copy == copy::IN_SLOT)
    {
        // SAFETY: the pointer came from the map, and the slot is this thread's own.
        let slot = unsafe { &mut *slot };
        slot.event.kind = kind::WAITER;
        slot.event.pid = event.pid;
        slot.event.tid = event.tid;
        slot.event.task = event.task;
        slot.event.time = event.time;
        let bytes = black_box(slot.stack.bytes as usize);
        has_stack = bytes <= SLOT_BYTES
            && ring::send_bytes(
                slot,
                size_of::<RingEvent>() + size_of::<StackHeader>() + bytes,
            );
    }
    if has_stack && ring::send(event) {
        thread.node = event.node;
        thread.threshold = threshold(event.time);
    } else {
        thread.lost[BLOCKED] += event.amounts[BLOCKED];
        thread.lost[RUNQUEUE] += event.amounts[RUNQUEUE];
        thread.unsent[PATH_BLOCKED] += event.amounts[PATH_BLOCKED];
        thread.unsent[PATH_RUNQUEUE] += event.amounts[PATH_RUNQUEUE];
    }
}

/// Runs at `sched_waking`, in the context of the waker. The argument is the task that is being woken.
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
    let is_cause = |waker: &&mut ThreadRecord| {
        thread.flags & flag::DISK == 0 && is_real_waker(&context, waker)
    };
    let waker = if task == family::current_task() {
        None
    } else {
        current(settings, event.time).filter(is_cause)
    };
    thread.woken_at = event.time;
    thread.waker_node = NO_WAKER;
    thread.waker_pid = 0;
    thread.waker_tid = 0;
    if let Some(waker) = waker {
        thread.waker_node = waker.node;
        if waker.pid != thread.pid || is_in_interrupt(&context) {
            thread.waker_pid = waker.pid;
            thread.waker_tid = waker.tid;
        }
        thread.waker_unsent = [waker.unsent[PATH_BLOCKED], waker.unsent[PATH_RUNQUEUE]];
        if will_send_wait(thread, event.time) {
            event.pid = waker.pid;
            event.tid = waker.tid;
            stack::send(&event, settings);
        }
    } else if thread.flags & flag::DISK == 0
        && !is_in_interrupt(&context)
        && let Some(origin) = relays::origin_of_current_work()
        && origin.tid != thread.tid
    {
        thread.waker_node = origin.node;
        thread.waker_pid = origin.pid;
        thread.waker_tid = origin.tid;
        thread.waker_unsent = origin.unsent;
        if will_send_wait(thread, event.time) {
            event.pid = origin.pid;
            event.tid = origin.tid;
            ring::send(&event);
        }
    }
    0
}

/// Returns whether a wait that ends `now` is going to be sent. Only then is its waker needed.
#[inline(always)]
fn will_send_wait(thread: &ThreadRecord, now: u64) -> bool {
    let blocked = now.saturating_sub(thread.since);
    thread.state == state::BLOCKED
        && (blocked >= LONG_WAIT || thread.unsent[BLOCKED] + blocked >= thread.threshold)
}

/// Returns whether the program runs on an interrupt's stack, and not on the current thread's.
#[inline(always)]
fn is_in_interrupt(context: &RawTracePointContext) -> bool {
    // The user registers lie at the top of the thread's kernel stack, and the context on the present one.
    let depth = black_box(stack::user_registers().wrapping_sub(context.as_ptr() as u64));
    depth >= KERNEL_STACK_BYTES
}

/// Returns the current thread's record if it is the target's, and is itself in a system call that sends data.
#[inline(always)]
pub fn current_sender(context: &RawTracePointContext) -> Option<&'static mut ThreadRecord> {
    let thread = thread_of(family::current_task())?;
    (SENDING_CALLS.contains(&stack::system_call()) && !is_in_interrupt(context)).then_some(thread)
}

/// Returns whether the current thread itself caused the wakeup.
///
/// An interrupt runs in whichever thread it lands on, and that thread is then not the cause. An
/// interrupt of user code is recognised because the thread is in no system call. Any other interrupt
/// is recognised because it runs on a kernel stack of its own.
#[inline(always)]
fn is_real_waker(context: &RawTracePointContext, waker: &ThreadRecord) -> bool {
    let system_call = stack::system_call();
    if !is_in_interrupt(context) {
        return system_call != NO_SYSTEM_CALL || waker.is_exiting != 0;
    }
    // A packet that is sent over loopback is received at once, in a soft interrupt of the sender.
    this_cpu().is_some_and(|cpu| cpu.is_receiving != 0) && SENDING_CALLS.contains(&system_call)
}

#[raw_tracepoint]
fn enter_softirq(context: RawTracePointContext) -> u32 {
    if let Some(cpu) = this_cpu() {
        cpu.is_receiving = (register(&context, 0) as u32 == NET_RX_SOFTIRQ as u32).into();
    }
    0
}

#[raw_tracepoint]
fn leave_softirq(_: RawTracePointContext) -> u32 {
    if let Some(cpu) = this_cpu() {
        cpu.is_receiving = 0;
    }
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
        child.unsent[PATH_BLOCKED] = parent.unsent[PATH_BLOCKED];
        child.unsent[PATH_RUNQUEUE] = parent.unsent[PATH_RUNQUEUE];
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
