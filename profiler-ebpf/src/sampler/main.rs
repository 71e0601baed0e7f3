//! Counts samples by build-id and file offset.
//!
//! A sample that cannot be counted here is never dropped: the program lets perf
//! write it to the ring, where user space resolves it from mappings. Where callers are wanted,
//! each sample is sent with a copy of its whole stack. `waits` adds the time between samples.

#![no_std]
#![no_main]

#[path = "../../common/family.rs"]
mod family;
mod ring;
mod stack;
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

const DONE: u32 = 0;
const TO_RING: u32 = 1;
/// A mark in the family.
const EXITED: u8 = 1;

/// No mapping is aligned more finely than this, whatever the page size.
const PAGE_MASK: u64 = 0xfff;
const CACHED_PAGES: u32 = 1024;
/// A failed lookup costs as much as a good one, and JIT code always fails.
const SAMPLES_BETWEEN_RETRIES: u32 = 32;

/// `struct bpf_stack_build_id`.
#[repr(C)]
struct BuildIdFrame {
    status: u32,
    build_id: [u8; BUILD_ID_SIZE],
    offset: u64,
}

#[repr(C)]
struct CachedPage {
    address: u64,
    offset: u64,
    build_id: [u8; BUILD_ID_SIZE],
    image: u32,
    /// Not 0 after a failed lookup: the samples to forward before another try.
    retry_in: u32,
}

/// By the thread's id in the initial PID namespace.
#[map]
static DECISIONS: HashMap<u32, Decision> = HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);

#[map]
static COUNTS: HashMap<HitKey, Hits> = HashMap::with_max_entries(1 << 16, BPF_F_NO_PREALLOC);

#[map]
static EPOCH: Array<u32> = Array::with_max_entries(1, 0);

/// Direct-mapped, and per CPU so that no entry is read while half written.
#[map]
static PAGES: PerCpuArray<CachedPage> = PerCpuArray::with_max_entries(CACHED_PAGES, 0);

/// perf stamps each record with the thread's id as lineheat's PID namespace
/// sees it, which tells user space whom a key of `DECISIONS` stands for.
#[map]
static INTRODUCTIONS: PerfEventArray<u32> = PerfEventArray::new(0);

// Without aya's attribute, which discards the return value.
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
    count(
        &key,
        if cookie & COOKIE_WEIGHTED != 0 {
            lineheat_ebpf::sample_period(&context)
        } else {
            0
        },
    )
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
    match DECISIONS
        .get_ptr(tid)
        .map(|decision| unsafe { (*decision).action })
    {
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
    (event.flags, event.amounts[0], event.amounts[1]) = (
        if in_kernel { flag::IN_KERNEL } else { 0 },
        lineheat_ebpf::sample_period(&context),
        address,
    );

    let mut thread = if cookie & COOKIE_WALL != 0 {
        waits::current(settings, event.time)
    } else {
        None
    };
    if let Some(thread) = &thread {
        (event.node, event.previous) = (waits::new_node(event.time), thread.node);
        if in_kernel {
            event.system_call = stack::system_call();
            // SAFETY: the helper writes no more than the size it is given.
            ring::send_kernel_stack(&event, |to, size| unsafe {
                bpf_get_stack(context.as_ptr(), to, size, 0)
            });
        }
    }
    let is_sent = match in_kernel && cookie & (COOKIE_WALL | COOKIE_FORWARD) == 0 {
        true => ring::send(&event),
        false => stack::send(&event, settings),
    };
    if let Some(thread) = thread.as_mut().filter(|_| is_sent) {
        thread.node = event.node;
    }
    if is_sent { DONE } else { TO_RING }
}

/// Nothing would forget a thread that is past its exit, and its id will be reused.
#[inline(always)]
fn has_exited() -> bool {
    // SAFETY: the pointer came from the map.
    family::DESCENDANTS
        .get_ptr(family::current_task())
        .is_some_and(|mark| unsafe { *mark } == EXITED)
}

#[inline(always)]
fn may_be_target() -> bool {
    family::is_incomplete() || family::holds_current()
}

#[inline(always)]
fn introduce(context: &PerfEventContext, tid: u32) {
    let undecided = Decision {
        action: FORWARD,
        image: 0,
        thread: 0,
    };
    if DECISIONS.insert(tid, undecided, BPF_NOEXIST.into()).is_ok() {
        INTRODUCTIONS.output(context, tid, 0);
    }
}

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
