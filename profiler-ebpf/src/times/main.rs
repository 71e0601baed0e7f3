//! The BPF programs of `lineheat times`. They count and time each transition that a call takes from
//! one probe to the next.
//!
//! `pass_site` runs at every hit. `calls` finds the call that the hit belongs to, `nesting`
//! separates self time from inclusive time, and `transitions` adds up the results. `threads` keeps
//! each thread's state, and `gates` holds new processes until they have probes.

#![no_std]
#![no_main]
// `core` offers no compare-and-swap on the BPF target, though the target has it.
#![feature(core_intrinsics)]
#![allow(internal_features)]

mod calls;
#[path = "../../common/family.rs"]
mod family;
mod gates;
mod nesting;
#[path = "../../common/overhead.rs"]
mod overhead;
mod threads;
mod transitions;
#[path = "../../common/wait.rs"]
mod wait;

use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_attach_cookie, bpf_ktime_get_ns},
    macros::{map, uprobe},
    maps::Array,
    programs::ProbeContext,
};
use calls::Hit;
use lineheat_records::times::{MAX_FUNCTIONS, ProbeSite, SHARED, Status};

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
    let site = *SITES.get(index)?;
    // The trap counts against the overhead budget even before counting starts.
    overhead::add(site.cost.into());
    STATUS.get(0).filter(|status| status.is_live != 0)?;
    let task = family::current_task();
    let thread = threads::find(task, true)?;
    let hit = Hit {
        task,
        runqueue_time: thread.runqueue_time,
        time: now(),
        overhead: thread.overhead,
        claimed: &raw mut thread.claimed,
        stack_pointer: lineheat_ebpf::register(context, SP_WORD),
        site,
        index,
    };
    calls::advance(
        &mut thread.innermost[site.function as usize % MAX_FUNCTIONS],
        &hit,
    );
    thread.overhead += u64::from(site.cost);
    Some(())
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
