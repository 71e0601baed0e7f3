//! The program of the probes in Go's and tokio's schedulers. It only reports each hit, in order with the samples and waits
//! of the same thread. `records/src/tasks.rs` describes the records.

use crate::{
    ring,
    stack::{self, user_word},
    waits,
};
use aya_ebpf::{
    EbpfContext,
    bindings::BPF_ANY,
    helpers::generated::bpf_get_attach_cookie,
    macros::{map, uprobe},
    maps::{HashMap, LruHashMap},
    programs::ProbeContext,
};
use lineheat_ebpf::{AARCH64, program_counter, register};
use lineheat_records::{
    stacks::{RingEvent, kind},
    tasks::{
        ADDRESS, Cookie, ENTRY, ID, STACK_POINTER, Throttle, WAKER_IDS, WAKER_NODE, WOKEN_AT,
        signal,
    },
    waits::{LONG_WAIT, PATH_BLOCKED, PATH_RUNQUEUE, ThreadRecord},
};

// These are indices among the words of `struct pt_regs`.
const STACK_POINTER_WORD: usize = if AARCH64 { 31 } else { 19 };
/// C and Rust pass their first argument in x0 or rdi.
const FIRST_ARGUMENT: usize = if AARCH64 { 0 } else { 14 };
/// Go passes its first three arguments in x0 to x2, or in rax, rbx and rcx.
const GO_ARGUMENTS: [usize; 3] = if AARCH64 { [0, 1, 2] } else { [10, 5, 11] };

// These are the statuses of a goroutine. They have had these values since Go 1.0.
const RUNNABLE: u32 = 1;
const RUNNING: u32 = 2;
const IN_SYSTEM_CALL: u32 = 3;
const WAITING: u32 = 4;
const DEAD: u32 = 6;

/// A process may send one signal in this many nanoseconds, on average. User space can read them several times as fast.
const SIGNAL_INTERVAL: u64 = 10_000;
/// A process may send this many signals more in a burst.
const MAX_BURST: u64 = 8192;

/// When each task was last resumed, by its address. User space sets the real size. Two processes can share an address,
/// which at worst costs a waker its stack.
#[map]
static RESUMED_AT: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1, 0);

/// The throttle of each process that has probes, by its id. User space adds and removes the entries.
#[map]
static THROTTLES: HashMap<u32, Throttle> = HashMap::with_max_entries(1, 0);

#[uprobe]
fn signal_task(context: ProbeContext) -> u32 {
    let _ = report(&context);
    0
}

#[inline(always)]
fn report(context: &ProbeContext) -> Option<()> {
    let settings = waits::counting()?;
    let mut event = ring::event(kind::TASK);
    let thread = waits::current(settings, event.time)?;
    // SAFETY: the pointer came from the map. If two CPUs race for it, the count of signals is only a little off.
    let throttle = unsafe { &mut *THROTTLES.get_ptr_mut(thread.pid)? };
    throttle.paid_until = throttle.paid_until.max(event.time) + SIGNAL_INTERVAL;
    if throttle.has_dropped != 0 || throttle.paid_until > event.time + MAX_BURST * SIGNAL_INTERVAL {
        throttle.has_dropped = 1;
        return None;
    }
    // SAFETY: the context is this program's own.
    let cookie = Cookie(unsafe { bpf_get_attach_cookie(context.as_ptr()) });
    let signal = decode(context, cookie, &mut event)?;
    event.metric = signal | cookie.flags();
    event.pid = thread.pid;
    event.tid = thread.tid;
    event.previous = thread.node;
    let address = event.amounts[ADDRESS];
    if signal == signal::RESUME {
        event.node = waits::new_node(event.time);
        let _ = RESUMED_AT.insert(address, event.time, BPF_ANY.into());
    }
    let is_wakeup = signal == signal::WAKE || signal == signal::WAKE_ROOT;
    if is_wakeup {
        add_threads_own_waker(thread, &mut event);
    }
    let is_sent = if is_wakeup && may_have_waited_long(address, event.time) {
        stack::send(&event, settings)
    } else {
        ring::send(&event)
    };
    if !is_sent {
        throttle.has_dropped = 1;
    } else if signal == signal::RESUME {
        // The thread's path is now the task's, on which the worker's earlier waits do not lie.
        thread.node = event.node;
        thread.unsent[PATH_BLOCKED] = 0;
        thread.unsent[PATH_RUNQUEUE] = 0;
    }
    Some(())
}

/// Fills in the event's amounts, and returns its signal. Returns `None` for a change of status that is no signal.
#[inline(always)]
fn decode(context: &ProbeContext, cookie: Cookie, event: &mut RingEvent) -> Option<u32> {
    let here = program_counter(context);
    let mut signal = cookie.signal();
    let mut task = register(context, FIRST_ARGUMENT);
    if signal == signal::SPAWN {
        let counter = here.wrapping_add_signed(cookie.distance_to_counter().into());
        event.amounts[ID] = user_word(counter).wrapping_sub(1);
        return Some(signal);
    }
    if signal == signal::CHANGE_STATUS {
        task = register(context, GO_ARGUMENTS[0]);
        let old = register(context, GO_ARGUMENTS[1]) as u32;
        let new = register(context, GO_ARGUMENTS[2]) as u32;
        signal = signal_of_change(old, new)?;
    }
    event.amounts[ADDRESS] = task;
    event.amounts[STACK_POINTER] = register(context, STACK_POINTER_WORD);
    event.amounts[ENTRY] = here;
    if cookie.id_offset() != 0 {
        event.amounts[ID] = user_word(task + u64::from(cookie.id_offset()));
    }
    if cookie.entry_offset() != 0 {
        event.amounts[ENTRY] = user_word(task + u64::from(cookie.entry_offset()));
    }
    Some(signal)
}

#[inline(always)]
fn signal_of_change(old: u32, new: u32) -> Option<u32> {
    match (old, new) {
        (_, RUNNING) => Some(signal::RESUME),
        (RUNNING, WAITING) => Some(signal::PARK),
        (RUNNING | IN_SYSTEM_CALL, RUNNABLE) => Some(signal::YIELD),
        (RUNNING, DEAD) => Some(signal::END),
        (WAITING, RUNNABLE) => Some(signal::WAKE),
        (DEAD, RUNNABLE) => Some(signal::CREATE),
        _ => None,
    }
}

/// A worker that wakes a task may just have been woken in the runtime's poller, by a write to that task's socket.
#[inline(always)]
fn add_threads_own_waker(thread: &ThreadRecord, event: &mut RingEvent) {
    let has_waker = thread.woken_at != 0 && thread.waker_tid != 0;
    event.system_call = thread.system_call;
    event.amounts[WAKER_IDS] = u64::from(thread.waker_pid) << 32 | u64::from(thread.waker_tid);
    event.amounts[WAKER_NODE] = thread.waker_node;
    event.amounts[WOKEN_AT] = if has_waker { thread.woken_at } else { 0 };
}

/// Copying the waker's stack costs more than the rest of a hit, and says little about a short wait.
#[inline(always)]
fn may_have_waited_long(task: u64, now: u64) -> bool {
    // SAFETY: the pointer came from the map.
    let resumed_at = RESUMED_AT.get_ptr(task).map(|time| unsafe { *time });
    resumed_at.is_none_or(|time| now.wrapping_sub(time) >= LONG_WAIT / 2)
}
