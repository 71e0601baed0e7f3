//! Reports each call to an allocator through one ring, in an order that keeps
//! every block's life whole: frees before they happen, allocations after.
//!
//! The uprobe programs are sleepable, so that they can read any page of the
//! target, and wait for user space without keeping a CPU to themselves.

#![no_std]
#![no_main]

#[path = "../../common/family.rs"]
mod family;
mod gates;
mod machine;
mod ring;
mod wait;

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST},
    helpers::{
        bpf_get_current_pid_tgid,
        generated::{bpf_get_attach_cookie, bpf_get_prandom_u32, bpf_ktime_get_ns},
    },
    macros::{map, uprobe, uretprobe},
    maps::{Array, HashMap},
    programs::{ProbeContext, RetProbeContext},
};
use lineheat_records::heap::{CallSite, Event, Settings, kind, role};
use machine::{RETURN_ADDRESS_BYTES, Registers};

lineheat_ebpf::object_boilerplate!();

/// A call further down the stack than this is not inside the pending one,
/// which a `longjmp` must have left.
const DEEPEST_NESTING: u64 = 32 << 10;

/// A thread's outermost call to the allocator, and what it has learnt.
#[repr(C)]
struct Thread {
    /// The stack pointer that the call will return with; 0 outside a call.
    returns_with: u64,
    role: u64,
    size: u64,
    /// The first argument.
    pointer: u64,
    /// The first address that could not be read, when the stack was last copied.
    stack_end: u64,
    /// Not 0 if its latest allocation is in the sample.
    was_sampled: u64,
}

#[map]
static SETTINGS: Array<Settings> = Array::with_max_entries(1, 0);

/// By the thread's id in the initial PID namespace. Preallocated, since on
/// Linux 6.1 an insertion can otherwise fail for some milliseconds.
#[map]
static THREADS: HashMap<u32, Thread> = HashMap::with_max_entries(1 << 15, 0);

/// Calls that user space needs no stack for.
#[map]
static PLAIN_SITES: HashMap<CallSite, u8> = HashMap::with_max_entries(1 << 14, BPF_F_NO_PREALLOC);

#[uprobe(sleepable)]
fn enter(context: ProbeContext) -> u32 {
    let Some(settings) = recording() else {
        return 0;
    };
    // SAFETY: the context is this program's own.
    let cookie = unsafe { bpf_get_attach_cookie(context.regs.cast()) };
    if cookie & role::SHARED != 0 && !family::holds_current() {
        return 0;
    }
    let role = cookie & !role::SHARED;
    let [first, second, third] = machine::arguments(&context);
    let size = match role {
        role::CALLOC => product(first, second),
        role::REALLOCARRAY => product(second, third),
        role::MEMALIGN | role::REALLOC => second,
        role::POSIX_MEMALIGN => third,
        _ => first,
    };
    let sp = machine::stack_pointer(&context);
    let returns_with = sp + RETURN_ADDRESS_BYTES;
    let Some(thread) = this_thread() else {
        match role {
            role::FREE => ring::lose_free(),
            role::NEW_EXIT => {}
            _ => ring::lose_allocation(size),
        }
        return 0;
    };
    // An exception may have left a pending `new`, so that yields to any other call.
    let is_nested = thread.role != role::NEW && thread.returns_with.wrapping_sub(returns_with) < DEEPEST_NESTING;
    if is_nested {
        return 0;
    }
    if role == role::NEW_EXIT {
        if thread.returns_with == returns_with {
            finish(settings, thread, Registers::at_return_instruction(&context));
        }
        return 0;
    }
    if role != role::FREE {
        (thread.returns_with, thread.role, thread.size, thread.pointer) = (returns_with, role, size, first);
    }
    if first != 0 && (role == role::FREE || resizes(role)) {
        let kind = if role == role::FREE { kind::FREEING } else { kind::RESIZING };
        let sent = event(kind).is_some_and(|event| ring::send(&Event { address: first, sp, ..event }, None));
        if !sent {
            ring::lose_free();
        }
    }
    0
}

/// The kernel has put the true return address back by now, so the stack can be unwound.
#[uretprobe(sleepable)]
fn leave(context: RetProbeContext) -> u32 {
    let registers = Registers::after_return(&context);
    if let Some(settings) = recording()
        && let Some(thread) = known_thread().filter(|thread| thread.returns_with == registers.sp)
    {
        finish(settings, thread, registers);
    }
    0
}

#[inline(always)]
fn finish(settings: &Settings, thread: &mut Thread, Registers { pc, sp, fp, result }: Registers) {
    thread.returns_with = 0;
    let address = match thread.role {
        role::POSIX_MEMALIGN if result as u32 == 0 => machine::read_word(thread.pointer),
        role::POSIX_MEMALIGN => 0,
        _ => result,
    };
    let is_sampled = address != 0 && is_in_sample(thread.size, settings.sample_bytes);
    // User space must learn how a resize ended, and when a sampled block ceases to be the thread's latest.
    if !(is_sampled || resizes(thread.role) || (address != 0 && thread.was_sampled != 0)) {
        return;
    }
    if address != 0 {
        thread.was_sampled = is_sampled.into();
    }
    let sent = event(if is_sampled { kind::ALLOCATED } else { kind::PASSED_OVER }).is_some_and(|event| {
        let needs_stack = is_sampled && PLAIN_SITES.get_ptr(CallSite { pid: event.pid.into(), pc }).is_none();
        let stack = ring::Memory { start: sp, bytes: settings.stack_bytes, end: &mut thread.stack_end };
        ring::send(&Event { address, size: thread.size, pc, sp, fp, ..event }, needs_stack.then_some(stack))
    });
    if !sent && is_sampled {
        ring::lose_allocation(thread.size);
    }
}

#[inline(always)]
fn resizes(role: u64) -> bool {
    role == role::REALLOC || role == role::REALLOCARRAY
}

#[inline(always)]
fn is_in_sample(size: u64, sample_bytes: u64) -> bool {
    // SAFETY: the helper has no preconditions.
    size >= sample_bytes || (u64::from(unsafe { bpf_get_prandom_u32() }) * sample_bytes) >> 32 < size.max(1)
}

/// A call whose product overflows fails, and then it matters only that the size is not 0.
#[inline(always)]
fn product(count: u64, size: u64) -> u64 {
    if count != 0 && size != 0 { count.wrapping_mul(size).max(1) } else { 0 }
}

#[inline(always)]
fn recording() -> Option<&'static Settings> {
    SETTINGS.get(0).filter(|settings| settings.is_recording != 0)
}

#[inline(always)]
fn known_thread() -> Option<&'static mut Thread> {
    // SAFETY: the pointer came from the map, and no other thread uses this entry.
    THREADS.get_ptr_mut(bpf_get_current_pid_tgid() as u32).map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
fn this_thread() -> Option<&'static mut Thread> {
    known_thread().or_else(|| {
        let new = Thread { returns_with: 0, role: 0, size: 0, pointer: 0, stack_end: 0, was_sampled: 0 };
        THREADS.insert(bpf_get_current_pid_tgid() as u32, new, BPF_NOEXIST.into()).ok()?;
        known_thread()
    })
}

/// A blank event of this thread, unless that lives in another PID namespace than a contained lineheat.
#[inline(always)]
fn event(kind: u32) -> Option<Event> {
    let ids = family::current_ids()?;
    Some(Event { kind, copied: 0, pid: ids.tgid, tid: ids.pid, time: now(), address: 0, size: 0, pc: 0, sp: 0, fp: 0 })
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}
