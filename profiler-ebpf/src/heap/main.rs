//! The BPF programs of the heap profiler's uprobe collector.
//!
//! `enter` runs at the start of each allocator function, and remembers the call. `leave` runs just
//! before the function returns, and reports the block. All events go through one ring. A free is
//! reported before it happens and an allocation afterwards, so the events of one address are in
//! order even when two threads use it in turn.
//!
//! When one allocator function calls another, only the outer call counts. A call from a signal
//! handler or a coroutine counts too, and is told apart by its distance on the stack.
//!
//! The uprobe programs are sleepable, so that they can read any page of the target, and can yield
//! the CPU while they wait for user space.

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

/// A call that starts within this many stack bytes of the pending call is the allocator's own. The
/// frame of a signal handler is larger.
const MAX_NESTING_BYTES: u64 = 1 << 10;
/// The same limit for `mmap`, which an allocator calls from deeper in its own code.
const MAX_MMAP_NESTING_BYTES: u64 = 32 << 10;

/// The estimated cost of a hit on an emulated instruction, including this program's work. An
/// allocation and its free are three hits, and were measured at 2 to 4 µs.
const EMULATED_HIT_NS: u64 = 1_000;
/// The cost of a hit that needs a single step. The step takes a second trap, which is most
/// expensive in a virtual machine.
const STEPPED_HIT_NS: u64 = 10_000;

/// A call to the allocator that has yet to return.
#[repr(C)]
#[derive(Clone, Copy)]
struct PendingCall {
    /// The stack pointer after the call returns, or 0 if no call is pending.
    sp: u64,
    pc: u64,
    fp: u64,
    /// Identifies the probe that saw the call start. One instruction can have both a process's own
    /// probe and a shared one.
    entry: u64,
    role: u64,
    size: u64,
    /// The first argument.
    pointer: u64,
}

impl PendingCall {
    /// Gives up on a call whose exit was not seen, as after a `longjmp` or a jump through a
    /// pointer. The call counts as lost, except for `mmap`, and for `new`, which allocates nothing
    /// when it throws.
    #[inline(always)]
    fn abandon(&mut self) {
        if core::mem::take(&mut self.sp) != 0 && self.role != role::NEW && self.role != MMAP {
            ring::count_unfinished_call();
        }
    }
}

/// The state of one thread of the target.
#[repr(C)]
struct ThreadState {
    /// The innermost pending call.
    call: PendingCall,
    /// The pending call that a signal handler or a coroutine has interrupted.
    interrupted: PendingCall,
    /// The first address that could not be read, when the stack was last copied.
    stack_end: u64,
    /// Not 0 if the thread's latest allocation is in the sample.
    was_sampled: u64,
}

#[map]
static SETTINGS: Array<Settings> = Array::with_max_entries(1, 0);

/// The threads, by their id in the initial PID namespace. The map is preallocated, since on Linux
/// 6.1 an insertion can otherwise fail for some milliseconds.
#[map]
static THREADS: HashMap<u32, ThreadState> = HashMap::with_max_entries(1 << 15, 0);

/// The call sites that are allocation sites by themselves, so that user space needs no copy of the
/// stack.
#[map]
static PLAIN_SITES: HashMap<CallSite, u8> = HashMap::with_max_entries(1 << 14, BPF_F_NO_PREALLOC);

/// Counts the hit's overhead, and returns the probe's cookie. Returns `None` when an unrelated
/// process hits a shared probe.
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

/// Runs at the start of an allocator function. It remembers an allocating call, and reports a free
/// or the start of a resize.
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
        if !begin(&PendingCall {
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
    // One freeing function may call another, and then user space ignores the second event.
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
            ring::count_lost_free();
        }
    }
    0
}

/// Makes `call` the thread's pending call. Returns false if the call does not count, because the
/// allocator made it itself.
#[inline(always)]
fn begin(call: &PendingCall) -> bool {
    let Some(thread) = thread_or_new() else {
        if call.role != MMAP {
            ring::count_lost_allocation(call.size);
        }
        return false;
    };
    let depth = thread.call.sp.wrapping_sub(call.sp);
    // Decides whether the pending call has ended without being seen. At the same depth it has,
    // unless this is its tail call, which has the same return address and another entry. Further
    // down it has if its return address was overwritten.
    let is_over = match depth {
        0 => thread.call.pc != call.pc || thread.call.entry == call.entry,
        1..MAX_MMAP_NESTING_BYTES => !machine::still_returns_to(thread.call.sp, thread.call.pc),
        _ => false,
    };
    if call.role == MMAP && depth < MAX_MMAP_NESTING_BYTES && !is_over {
        return false;
    }
    if depth < MAX_NESTING_BYTES || is_over {
        // An exception may have left a pending `new`, so any other call replaces a `new`.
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

/// Runs on a way out of an allocator function, and reports the call that ends there.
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

/// Reports a call that has ended with `result`.
#[inline(always)]
fn finish(
    settings: &Settings,
    thread: &mut ThreadState,
    &PendingCall {
        sp,
        pc,
        fp,
        role,
        size,
        pointer,
        ..
    }: &PendingCall,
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
        // User space must learn how a resize ended, and when a sampled block ceases to be the
        // thread's latest.
        _ if resizes(role) || (address != 0 && thread.was_sampled != 0) => kind::SKIPPED,
        _ => return,
    };
    if address != 0 && role != MMAP {
        thread.was_sampled = (kind == kind::ALLOCATED).into();
    }
    let sent = event(kind).is_some_and(|event| {
        let needs_stack = kind != kind::SKIPPED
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
        ring::count_lost_allocation(size);
    }
}

#[inline(always)]
fn resizes(role: u64) -> bool {
    allocators::resizes(role) || role == RUST_REALLOC
}

/// Decides whether to record a block, with a probability of `size / sample_bytes`.
#[inline(always)]
fn is_in_sample(size: u64, sample_bytes: u64) -> bool {
    // SAFETY: the helper has no preconditions.
    size >= sample_bytes
        || (u64::from(unsafe { bpf_get_prandom_u32() }) * sample_bytes) >> 32 < size.max(1)
}

/// Returns the settings, or `None` while the probes are switched off.
#[inline(always)]
fn recording() -> Option<&'static Settings> {
    SETTINGS
        .get(0)
        .filter(|settings| settings.is_recording != 0)
}

/// Returns the current thread's state, if it has any.
#[inline(always)]
fn known_thread() -> Option<&'static mut ThreadState> {
    // SAFETY: the pointer came from the map, and no other thread uses this entry.
    THREADS
        .get_ptr_mut(bpf_get_current_pid_tgid() as u32)
        .map(|thread| unsafe { &mut *thread })
}

/// Returns the current thread's state, and creates it if necessary. Returns `None` if the map is
/// full.
#[inline(always)]
fn thread_or_new() -> Option<&'static mut ThreadState> {
    known_thread().or_else(|| {
        let call = PendingCall {
            sp: 0,
            pc: 0,
            fp: 0,
            entry: 0,
            role: 0,
            size: 0,
            pointer: 0,
        };
        let new = ThreadState {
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

/// Returns a blank event of this thread. Returns `None` if lineheat is in a container, and the
/// thread is in another PID namespace.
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
