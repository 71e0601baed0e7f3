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
#[path = "../../common/overhead.rs"]
mod overhead;
mod ring;
#[path = "../../common/wait.rs"]
mod wait;

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST},
    helpers::{
        bpf_get_current_pid_tgid,
        generated::{bpf_get_attach_cookie, bpf_get_prandom_u32, bpf_ktime_get_ns},
    },
    macros::{map, uprobe},
    maps::{Array, HashMap},
    programs::ProbeContext,
};
use lineheat_records::{
    allocators::{self, role},
    heap::{CallSite, Event, Exit, MMAP, RUST_REALLOC, SHARED, STEPPED, Settings, kind},
};
use machine::RETURN_ADDRESS_BYTES;

lineheat_ebpf::object_boilerplate!();

/// A call further down the stack than this is not the pending one's own. The frame of a signal is larger.
const DEEPEST_NESTING: u64 = 1 << 10;
/// An allocator goes deeper for its `mmap`.
const DEEPEST_MMAP: u64 = 32 << 10;

/// What a hit takes from a thread, with the program's own work. An allocation and its free are three hits, and were
/// measured at 2 to 4 µs.
const EMULATED_HIT_NS: u64 = 1_000;
/// A single step takes a second trap, which is dearest in a virtual machine.
const STEPPED_HIT_NS: u64 = 10_000;

/// A call to the allocator that has yet to return.
#[repr(C)]
#[derive(Clone, Copy)]
struct Call {
    /// The stack pointer that it will return with; 0 for none.
    sp: u64,
    pc: u64,
    fp: u64,
    /// The probe that saw it start. One instruction can have both a process's own and a shared one.
    entry: u64,
    role: u64,
    size: u64,
    /// The first argument.
    pointer: u64,
}

impl Call {
    /// Its exit was not seen, as after a `longjmp` or a jump through a pointer. One that throws allocates nothing.
    #[inline(always)]
    fn abandon(&mut self) {
        if core::mem::take(&mut self.sp) != 0 && self.role != role::NEW && self.role != MMAP {
            ring::lose_end();
        }
    }
}

#[repr(C)]
struct Thread {
    call: Call,
    /// The one that a signal or a coroutine has interrupted.
    interrupted: Call,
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

/// Counts the hit's overhead, and returns the probe's cookie unless the probe is to do nothing.
#[inline(always)]
fn cookie(context: &ProbeContext) -> Option<u64> {
    // SAFETY: the context is this program's own.
    let cookie = unsafe { bpf_get_attach_cookie(context.regs.cast()) };
    if cookie & SHARED != 0 && !family::holds_current() {
        return None;
    }
    overhead::add(if cookie & STEPPED == 0 {
        EMULATED_HIT_NS
    } else {
        STEPPED_HIT_NS
    });
    Some(cookie & !STEPPED)
}

#[uprobe(sleepable)]
fn enter(context: ProbeContext) -> u32 {
    let Some(cookie) = recording().and_then(|_| cookie(&context)) else {
        return 0;
    };
    let role = cookie & !SHARED;
    let arguments = [
        machine::argument(&context, 0),
        machine::argument(&context, 1),
        machine::argument(&context, 2),
    ];
    let pointer = arguments[0];
    let fourth = machine::argument(&context, 3);
    let sp = machine::stack_pointer(&context);
    let size = match role {
        RUST_REALLOC => fourth,
        MMAP if !allocators::maps_memory(arguments[2], fourth) => return 0,
        MMAP => arguments[1],
        _ => allocators::size(role, arguments),
    };
    if role != role::FREE {
        let pc = machine::return_address(&context);
        let fp = machine::frame_pointer(&context);
        let entry = lineheat_ebpf::program_counter(&context) ^ cookie << 48;
        if !begin(&Call {
            sp: sp + RETURN_ADDRESS_BYTES,
            pc,
            fp,
            entry,
            role,
            size,
            pointer,
        }) {
            return 0;
        }
    }
    // One function that frees may call another. User space passes over the second call.
    if pointer != 0 && (role == role::FREE || resizes(role)) {
        let kind = if role == role::FREE {
            kind::FREEING
        } else {
            kind::RESIZING
        };
        let sent = event(kind).is_some_and(|event| {
            ring::send(
                &Event {
                    address: pointer,
                    sp,
                    ..event
                },
                None,
            )
        });
        if !sent {
            ring::lose_free();
        }
    }
    0
}

/// Returns whether the call counts, as it does unless it is the allocator's own.
#[inline(always)]
fn begin(call: &Call) -> bool {
    let Some(thread) = this_thread() else {
        if call.role != MMAP {
            ring::lose_allocation(call.size);
        }
        return false;
    };
    let depth = thread.call.sp.wrapping_sub(call.sp);
    // Only a tail call starts where the pending one did.
    let is_over = match depth {
        0 => thread.call.pc != call.pc || thread.call.entry == call.entry,
        1..DEEPEST_MMAP => !machine::still_returns_to(thread.call.sp, thread.call.pc),
        _ => false,
    };
    if call.role == MMAP && depth < DEEPEST_MMAP && !is_over {
        return false;
    }
    if depth < DEEPEST_NESTING || is_over {
        // An exception may have left a pending `new`, so that yields to any other call.
        if !is_over && thread.call.role != role::NEW {
            return false;
        }
        thread.call.abandon();
    }
    if thread.call.sp != 0 || thread.interrupted.sp == call.sp {
        thread.interrupted.abandon();
        thread.interrupted = thread.call;
    }
    thread.call = *call;
    true
}

#[uprobe(sleepable)]
fn leave(context: ProbeContext) -> u32 {
    let Some((settings, exit)) =
        recording().and_then(|settings| Some((settings, Exit::of(cookie(&context)?))))
    else {
        return 0;
    };
    let is_leaving = exit
        .condition
        .is_none_or(|condition| machine::holds(&context, condition));
    let Some(thread) = is_leaving.then(known_thread).flatten() else {
        return 0;
    };
    let sp = machine::stack_pointer(&context) + u64::from(exit.stack_bytes);
    if thread.call.sp != sp {
        if thread.interrupted.sp != sp {
            return 0;
        }
        core::mem::swap(&mut thread.call, &mut thread.interrupted);
    }
    let call = thread.call;
    thread.call = thread.interrupted;
    thread.interrupted.sp = 0;
    finish(
        settings,
        thread,
        &call,
        machine::value(&context, exit.result),
    );
    0
}

#[inline(always)]
fn finish(
    settings: &Settings,
    thread: &mut Thread,
    &Call {
        sp,
        pc,
        fp,
        role,
        size,
        pointer,
        ..
    }: &Call,
    result: u64,
) {
    let address = match role {
        role::POSIX_MEMALIGN if result as u32 == 0 => machine::read_word(pointer),
        role::POSIX_MEMALIGN => 0,
        MMAP if result as u32 == u32::MAX => return,
        _ => result,
    };
    let kind = match role {
        MMAP => kind::MMAPPED,
        _ if address != 0 && is_in_sample(size, settings.sample_bytes) => kind::ALLOCATED,
        // User space must learn how a resize ended, and when a sampled block ceases to be the thread's latest.
        _ if resizes(role) || (address != 0 && thread.was_sampled != 0) => kind::PASSED_OVER,
        _ => return,
    };
    if address != 0 && role != MMAP {
        thread.was_sampled = (kind == kind::ALLOCATED).into();
    }
    let sent = event(kind).is_some_and(|event| {
        let needs_stack = kind != kind::PASSED_OVER
            && PLAIN_SITES
                .get_ptr(CallSite {
                    pid: event.pid.into(),
                    pc,
                })
                .is_none();
        let stack = ring::Memory {
            start: sp,
            bytes: settings.stack_bytes,
            end: &mut thread.stack_end,
        };
        ring::send(
            &Event {
                address,
                size,
                pc,
                sp,
                fp,
                ..event
            },
            needs_stack.then_some(stack),
        )
    });
    if !sent && kind == kind::ALLOCATED {
        ring::lose_allocation(size);
    }
}

#[inline(always)]
fn resizes(role: u64) -> bool {
    allocators::resizes(role) || role == RUST_REALLOC
}

#[inline(always)]
fn is_in_sample(size: u64, sample_bytes: u64) -> bool {
    // SAFETY: the helper has no preconditions.
    size >= sample_bytes
        || (u64::from(unsafe { bpf_get_prandom_u32() }) * sample_bytes) >> 32 < size.max(1)
}

#[inline(always)]
fn recording() -> Option<&'static Settings> {
    SETTINGS
        .get(0)
        .filter(|settings| settings.is_recording != 0)
}

#[inline(always)]
fn known_thread() -> Option<&'static mut Thread> {
    // SAFETY: the pointer came from the map, and no other thread uses this entry.
    THREADS
        .get_ptr_mut(bpf_get_current_pid_tgid() as u32)
        .map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
fn this_thread() -> Option<&'static mut Thread> {
    known_thread().or_else(|| {
        let call = Call {
            sp: 0,
            pc: 0,
            fp: 0,
            entry: 0,
            role: 0,
            size: 0,
            pointer: 0,
        };
        let new = Thread {
            call,
            interrupted: call,
            stack_end: 0,
            was_sampled: 0,
        };
        THREADS
            .insert(bpf_get_current_pid_tgid() as u32, new, BPF_NOEXIST.into())
            .ok()?;
        known_thread()
    })
}

/// A blank event of this thread, unless that lives in another PID namespace than a contained lineheat.
#[inline(always)]
fn event(kind: u32) -> Option<Event> {
    let ids = family::current_ids()?;
    Some(Event {
        kind,
        copied: 0,
        pid: ids.tgid,
        tid: ids.pid,
        time: now(),
        address: 0,
        size: 0,
        pc: 0,
        sp: 0,
        fp: 0,
    })
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}
