//! The BPF programs of `lineheat times`. They count and time each transition that a call takes from
//! one probe to the next.
//!
//! `pass_site` runs at every hit. `calls` finds the call that the hit belongs to, `nesting`
//! separates self time from inclusive time, and `transitions` adds up the results. `threads` keeps
//! each thread's state, and `gates` holds new processes until they have probes. `goroutines` and
//! `futures` keep the calls that can move from one thread to another.

#![no_std]
#![no_main]
// `core` offers no compare-and-swap on the BPF target, though the target has it.
#![feature(core_intrinsics)]
#![allow(internal_features)]

mod calls;
#[path = "../../common/family.rs"]
mod family;
mod futures;
mod gates;
mod goroutines;
mod hit;
mod nesting;
#[path = "../../common/overhead.rs"]
mod overhead;
mod threads;
mod transitions;
#[path = "../../common/wait.rs"]
mod wait;

use aya_ebpf::{
    EbpfContext,
    helpers::{
        bpf_get_current_pid_tgid, bpf_probe_read_user,
        generated::{bpf_get_attach_cookie, bpf_ktime_get_ns},
    },
    macros::{map, uprobe},
    maps::Array,
    programs::ProbeContext,
};
use hit::Hit;
use lineheat_records::times::{MAX_FUNCTIONS, ProbeSite, SHARED, Status, role};

lineheat_ebpf::object_boilerplate!();

/// Index of the stack pointer among the words of `struct pt_regs`.
const SP_WORD: usize = if lineheat_ebpf::AARCH64 { 31 } else { 19 };

/// The sites by their index. User space sets the size of this map.
#[map]
static SITES: Array<ProbeSite> = Array::with_max_entries(1, 0);

#[map]
static STATUS: Array<Status> = Array::with_max_entries(1, 0);

#[uprobe]
fn pass_site(context: ProbeContext) -> u32 {
    let _ = pass(&context);
    0
}

#[inline(always)]
fn pass(context: &ProbeContext) -> Option<()> {
    // SAFETY: the context is this program's own.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    if cookie & SHARED != 0 && !gates::counts_shared_hit() {
        return None;
    }
    let index = cookie as u32;
    let site = SITES.get(index)?;
    // The trap counts against the overhead budget even before counting starts.
    overhead::add(site.cost.into());
    STATUS.get(0).filter(|status| status.is_live != 0)?;
    let task = family::current_task();
    let thread = threads::find(task, true)?;
    let mut hit = Hit::new(task, site, index, &raw mut thread.sums);
    hit.stack_pointer = lineheat_ebpf::register(context, SP_WORD);
    let mut call = &mut thread.innermost[site.function as usize % MAX_FUNCTIONS];
    if hit.is(role::IN_GOROUTINE) {
        call = goroutines::enter(context, &mut hit, thread.sums.runqueue_time)?;
    }
    if hit.is(role::STARTS_POLL) {
        hit.state_address = futures::state_address(context, site);
    }
    hit.runqueue_time = hit.sums().runqueue_time;
    hit.overhead = hit.sums().overhead;
    hit.time = now();
    calls::advance(call, &hit);
    hit.sums().overhead += u64::from(site.cost);
    if hit.is(role::IN_GOROUTINE) && call.depth == 0 {
        goroutines::leave(&hit);
    }
    Some(())
}

/// Returns the id of the current process in the initial PID namespace.
#[inline(always)]
fn current_process() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}

/// Reads the target's memory. A failure is recorded, so that user space marks the run as incomplete.
#[inline(always)]
fn read_target<T>(address: u64) -> Option<T> {
    // SAFETY: the helper checks the address, and the callers read only integers.
    let value = unsafe { bpf_probe_read_user(address as *const T) }.ok();
    if value.is_none()
        && let Some(status) = STATUS.get_ptr_mut(0)
    {
        // SAFETY: the pointer is to a live map value, which other CPUs change only atomically.
        unsafe { lineheat_ebpf::add(&raw mut (*status).unreadable, 1) };
    }
    value
}

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// Records that a map was full, so that user space marks the run as incomplete.
#[inline(always)]
fn count_loss() {
    if let Some(status) = STATUS.get_ptr_mut(0) {
        // SAFETY: the pointer is to a live map value, which other CPUs change only atomically.
        unsafe { lineheat_ebpf::add(&raw mut (*status).lost, 1) };
    }
}
