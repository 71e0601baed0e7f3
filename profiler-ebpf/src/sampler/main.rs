//! The BPF programs that run at each sample of a perf event.
//!
//! - `sample` sums samples in a map, by build-id and file offset.
//! - `sample_stack` takes its place where callers are wanted, and sends each sample with a copy of its
//!   whole stack.
//! - The programs in `waits` add the off-CPU time between the samples.
//! - The program in `tasks` reports which goroutine or async task each thread runs.
//!
//! A sample that cannot be handled here is never dropped. The program lets perf write it to the perf
//! ring, and user space resolves it from the process's mappings.

#![no_std]
#![no_main]

#[path = "../../common/family.rs"]
mod family;
mod go_threads;
mod relays;
mod ring;
mod stack;
mod tasks;
mod waits;

use aya_ebpf::{
    EbpfContext,
    bindings::{
        BPF_ANY, BPF_F_NO_PREALLOC, BPF_F_USER_BUILD_ID, BPF_F_USER_STACK, BPF_NOEXIST,
        bpf_stack_build_id_status::BPF_STACK_BUILD_ID_VALID,
    },
    helpers::{
        bpf_get_current_pid_tgid,
        generated::{bpf_get_attach_cookie, bpf_get_stack},
    },
    macros::{map, raw_tracepoint},
    maps::{Array, HashMap, PerCpuArray, PerfEventArray},
    programs::{PerfEventContext, RawTracePointContext},
};
use aya_log_ebpf::debug;
use core::ffi::c_void;
use lineheat_records::sampler::{
    BUILD_ID_SIZE, COOKIE_FORWARD, COOKIE_WALL, COOKIE_WEIGHTED, COUNT, Decision, FORWARD, HitKey,
    Hits, IGNORE, KERNEL_OFFSET,
};
use lineheat_records::stacks::{RingEvent, flag, kind};

lineheat_ebpf::object_boilerplate!();

/// The return value with which perf discards the sample.
const DONE: u32 = 0;
/// The return value with which perf writes the sample to its own ring.
const TO_RING: u32 = 1;
/// The value in `family::DESCENDANTS` for a thread that has begun to exit.
const EXITED: u8 = 1;

/// No mapping is aligned more finely than this, whatever the page size.
const PAGE_MASK: u64 = 0xfff;
const CACHED_PAGES: u32 = 1024;
/// A failed lookup costs as much as a good one, and JIT code always fails.
const SAMPLES_BETWEEN_RETRIES: u32 = 32;

/// The kernel's `struct bpf_stack_build_id`.
#[repr(C)]
struct BuildIdFrame {
    status: u32,
    build_id: [u8; BUILD_ID_SIZE],
    offset: u64,
}

/// The file and the offset that one page of one address space maps. The kernel's helper takes
/// microseconds to find those, which is why they are cached.
#[repr(C)]
struct CachedPage {
    address: u64,
    offset: u64,
    build_id: [u8; BUILD_ID_SIZE],
    image: u32,
    /// After a failed lookup, this is the number of samples to forward before the next try.
    retry_in: u32,
}

/// User space's decision for each thread, by the thread's id in the initial PID namespace.
#[map]
static DECISIONS: HashMap<u32, Decision> = HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);

#[map]
static COUNTS: HashMap<HitKey, Hits> = HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);

#[map]
static EPOCH: Array<u32> = Array::with_max_entries(1, 0);

/// A direct-mapped cache. Each CPU has its own, so that no entry is read while it is half written.
#[map]
static PAGES: PerCpuArray<CachedPage> = PerCpuArray::with_max_entries(CACHED_PAGES, 0);

/// perf stamps each record with the thread's id as lineheat's PID namespace
/// sees it, which tells user space whom a key of `DECISIONS` stands for.
#[map]
static INTRODUCTIONS: PerfEventArray<u32> = PerfEventArray::new(0);

// This program does not use aya's attribute, because that discards the return value.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
fn sample(context: *mut c_void) -> u32 {
    let context = PerfEventContext::new(context.cast());
    let tid = bpf_get_current_pid_tgid() as u32;
    if tid == 0 {
        return DONE;
    }
    let address = lineheat_ebpf::program_counter(&context);
    let in_kernel = (address as i64) < 0;
    let Some(decision) = DECISIONS.get_ptr(tid) else {
        if !may_be_target() {
            return DONE;
        }
        if !has_exited() {
            introduce(&context, tid);
        }
        return TO_RING;
    };
    // SAFETY: the pointer came from the map.
    let decision = unsafe { *decision };
    if decision.action == IGNORE {
        return DONE;
    }
    // SAFETY: the context is this program's own.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    if decision.action != COUNT || cookie & COOKIE_FORWARD != 0 {
        return TO_RING;
    }
    let mut key = HitKey {
        build_id: [0; BUILD_ID_SIZE],
        thread: decision.thread,
        offset: KERNEL_OFFSET,
        event: cookie as u32,
        epoch: EPOCH.get(0).copied().unwrap_or(0),
    };
    if !in_kernel {
        let Some(page) = page_of(&context, decision.image, address & !PAGE_MASK) else {
            return TO_RING;
        };
        key.build_id = page.build_id;
        key.offset = page.offset | (address & PAGE_MASK);
    }
    let weight = if cookie & COOKIE_WEIGHTED != 0 {
        lineheat_ebpf::sample_period(&context)
    } else {
        0
    };
    count(&key, weight)
}

/// Takes the place of `sample` where callers are wanted.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
fn sample_stack(context: *mut c_void) -> u32 {
    let context = PerfEventContext::new(context.cast());
    let tid = bpf_get_current_pid_tgid() as u32;
    if tid == 0 || !may_be_target() {
        return DONE;
    }
    // SAFETY: the pointer came from the map.
    let read_action = |decision: *const Decision| unsafe { (*decision).action };
    match DECISIONS.get_ptr(tid).map(read_action) {
        Some(IGNORE) => return DONE,
        None if family::is_incomplete() && !has_exited() => introduce(&context, tid),
        _ => {}
    }
    let (Some(ids), Some(settings)) = (family::current_ids(), stack::SETTINGS.get(0)) else {
        return TO_RING;
    };
    // SAFETY: the context is this program's own.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    let address = lineheat_ebpf::program_counter(&context);
    let in_kernel = (address as i64) < 0;
    let mut event = RingEvent {
        pid: ids.tgid,
        tid: ids.pid,
        metric: cookie as u32,
        ..ring::event(kind::SAMPLE)
    };
    event.flags = if in_kernel { flag::IN_KERNEL } else { 0 };
    event.amounts[0] = lineheat_ebpf::sample_period(&context);
    event.amounts[1] = address;

    let mut thread = if cookie & COOKIE_WALL != 0 {
        waits::current(settings, event.time)
    } else {
        None
    };
    if let Some(thread) = &thread {
        event.node = waits::new_node(event.time);
        event.previous = thread.node;
        if in_kernel {
            event.system_call = stack::system_call();
            ring::send_kernel_stack(&event, |to, size| {
                // SAFETY: the helper writes no more than the size it is given.
                unsafe { bpf_get_stack(context.as_ptr(), to, size, 0) }
            });
        }
    }
    let needs_user_stack = !in_kernel || cookie & (COOKIE_WALL | COOKIE_FORWARD) != 0;
    let is_sent = if needs_user_stack {
        stack::send(&event, settings)
    } else {
        ring::send(&event)
    };
    if let Some(thread) = thread.as_mut().filter(|_| is_sent) {
        thread.node = event.node;
    }
    if is_sent { DONE } else { TO_RING }
}

/// Returns whether the current thread has begun to exit. Such a thread must not be introduced, because
/// nothing would remove its decision, and its id will be reused.
#[inline(always)]
fn has_exited() -> bool {
    let mark = family::DESCENDANTS.get_ptr(family::current_task());
    // SAFETY: the pointer came from the map.
    mark.is_some_and(|mark| unsafe { *mark } == EXITED)
}

#[inline(always)]
fn may_be_target() -> bool {
    family::is_incomplete() || family::holds_current()
}

/// Asks user space for a decision about a thread, whose samples are forwarded until that has come.
#[inline(always)]
fn introduce(context: &PerfEventContext, tid: u32) {
    let undecided = Decision::uncounted(FORWARD);
    if DECISIONS.insert(tid, undecided, BPF_NOEXIST.into()).is_ok() {
        INTRODUCTIONS.output(context, tid, 0);
    }
}

/// Returns the file and the offset of the sampled page, or `None` if its file has no build-id.
#[inline(always)]
fn page_of(context: &PerfEventContext, image: u32, address: u64) -> Option<&CachedPage> {
    let slot = ((address >> 12) as u32).wrapping_add(image.wrapping_mul(0x9e37)) % CACHED_PAGES;
    // SAFETY: the pointer came from the map, and samplers do not nest on a CPU.
    let page = unsafe { &mut *PAGES.get_ptr_mut(slot)? };
    if page.address == address && page.image == image {
        if page.retry_in == 0 {
            return Some(page);
        }
        page.retry_in -= 1;
        if page.retry_in != 0 {
            return None;
        }
    }
    page.address = address;
    page.image = image;
    let mut frame = BuildIdFrame {
        status: 0,
        build_id: [0; BUILD_ID_SIZE],
        offset: 0,
    };
    // SAFETY: the helper writes no more than the size it is given.
    unsafe {
        bpf_get_stack(
            context.as_ptr(),
            (&raw mut frame).cast(),
            size_of::<BuildIdFrame>() as u32,
            (BPF_F_USER_STACK | BPF_F_USER_BUILD_ID).into(),
        );
    }
    if frame.status != BPF_STACK_BUILD_ID_VALID {
        debug!(
            context,
            "image {}: page 0x{:x} has no build-id", image, address
        );
        page.retry_in = SAMPLES_BETWEEN_RETRIES;
        return None;
    }
    page.retry_in = 0;
    page.build_id = frame.build_id;
    page.offset = frame.offset & !PAGE_MASK;
    debug!(
        context,
        "image {}: page 0x{:x} is at file offset 0x{:x}", image, address, page.offset
    );
    Some(page)
}

/// Adds one sample to the map, or leaves it to perf if the map is full.
#[inline(always)]
fn count(key: &HitKey, weight: u64) -> u32 {
    match COUNTS.get_ptr_mut(key) {
        // SAFETY: the pointer came from the map.
        Some(hits) => unsafe {
            lineheat_ebpf::add(&raw mut (*hits).samples, 1);
            if weight != 0 {
                lineheat_ebpf::add(&raw mut (*hits).weight, weight);
            }
        },
        None if COUNTS
            .insert(key, Hits { samples: 1, weight }, BPF_NOEXIST.into())
            .is_ok() => {}
        None => return TO_RING,
    }
    DONE
}

/// Runs at exit, after which the thread's id may be reused.
#[raw_tracepoint]
fn forget_thread(_: RawTracePointContext) -> u32 {
    if may_be_target() {
        let _ = family::DESCENDANTS.insert(family::current_task(), EXITED, BPF_ANY.into());
    }
    let _ = DECISIONS.remove(bpf_get_current_pid_tgid() as u32);
    0
}

/// Runs at exec, after which cached pages are wrong.
#[raw_tracepoint]
fn forget_image(context: RawTracePointContext) -> u32 {
    // A thread that execs takes over the leader's id; the second argument is its old one.
    let _ = DECISIONS.remove(lineheat_ebpf::register(&context, 1) as u32);
    let _ = DECISIONS.remove(bpf_get_current_pid_tgid() as u32);
    0
}
