//! The calls of Rust's async functions, which last from a future's first poll to its completion.
//!
//! Each poll is an ordinary call on its thread. If the future's state shows at the end of a poll
//! that it is suspended, the call's sums are put aside, and the next poll takes them up on whichever
//! thread it runs.
//!
//! A future is known by the address of its state. Its own address would not do, since the future
//! that it awaits can start at the same place. A future that is dropped while suspended leaves its
//! entry behind. No later future reads that entry, since it writes its own before it is resumed.

use crate::{hit::Hit, transitions};
use aya_ebpf::{bindings::BPF_F_NO_PREALLOC, macros::map, maps::HashMap, programs::ProbeContext};
use lineheat_records::times::{
    Call, CallKey, ProbeSite, Span, SuspendedCall, Transition, future_state, role, suspended_site,
};

/// The indices of the first two argument registers among the words of `struct pt_regs`.
const ARGUMENT_WORDS: [usize; 2] = if lineheat_ebpf::AARCH64 {
    [0, 1]
} else {
    [14, 13]
};

/// User space sets the size of this map.
#[map]
static SUSPENDED_CALLS: HashMap<CallKey, SuspendedCall> =
    HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// Which of a future's polls has started.
#[derive(PartialEq)]
pub enum Poll {
    First,
    Later,
}

/// How a poll has ended.
#[derive(PartialEq)]
pub enum Outcome {
    Ready,
    Pending,
}

/// Returns the address of the state of the future whose poll starts at `site`.
#[inline(always)]
pub fn state_address(context: &ProbeContext, site: &ProbeSite) -> u64 {
    // The verifier allows only constant offsets into the context, so both registers are read.
    let first = lineheat_ebpf::register(context, ARGUMENT_WORDS[0]);
    let second = lineheat_ebpf::register(context, ARGUMENT_WORDS[1]);
    let future = if site.future_argument == 0 {
        first
    } else {
        second
    };
    future.wrapping_add(site.state_offset.into())
}

/// Ties a call that has just been pushed to its future. Unless this is the first poll, the call
/// then stands where the future was suspended.
#[inline(always)]
pub fn start_poll(call: &mut Call, hit: &Hit) -> Poll {
    call.state_address = hit.state_address;
    call.suspensions = hit.sums().suspensions;
    let Some(state) = crate::read_target(call.state_address) else {
        call.was_seen_to_start = 0;
        return Poll::First;
    };
    if state == future_state::UNRESUMED {
        return Poll::First;
    }
    call.site = suspended_site(state);
    call.roles = role::CALLS;
    call.was_seen_to_start = 0;
    let key = key_of(call, hit);
    // A future that was suspended before the recording started has no entry.
    if let Some(suspended) = SUSPENDED_CALLS.get_ptr(key) {
        // SAFETY: the pointer came from the map, and only the thread that polls a future uses its entry.
        let suspended = unsafe { &*suspended };
        call.time = suspended.time;
        call.run = suspended.run;
        call.elapsed = suspended.elapsed;
        call.own_overhead = suspended.own_overhead;
        call.was_seen_to_start = suspended.was_seen_to_start;
        call.roles = suspended.roles;
        call.line = suspended.line;
        let _ = SUSPENDED_CALLS.remove(key);
    }
    Poll::Later
}

/// Puts the call aside if its future is suspended. This runs before the poll returns, so no other
/// thread can be polling the future yet.
#[inline(always)]
pub fn end_poll(call: &Call, hit: &Hit) -> Outcome {
    let Some(state) = crate::read_target(call.state_address) else {
        return Outcome::Pending;
    };
    if state == future_state::RETURNED {
        return Outcome::Ready;
    }
    // A suspension is timed like a call that the line with the `.await` makes.
    let mut roles = role::CALLS | role::IN_AWAIT;
    if hit.sums().suspensions != call.suspensions {
        roles |= role::AWAITS_TIMED_CALL;
    }
    hit.sums().suspensions += 1;
    let suspended = SuspendedCall {
        time: call.time,
        run: if hit.is(role::IN_AWAIT) { call.run } else { 0 },
        elapsed: call.elapsed,
        own_overhead: call.own_overhead,
        was_seen_to_start: call.was_seen_to_start,
        roles,
        line: call.line,
    };
    if SUSPENDED_CALLS
        .insert(key_of(call, hit), suspended, 0)
        .is_err()
    {
        crate::count_loss();
    }
    let suspension = Transition {
        from: hit.index,
        to: suspended_site(state),
    };
    transitions::count(suspension, Span::ZERO, Span::ZERO, 0);
    Outcome::Pending
}

#[inline(always)]
fn key_of(call: &Call, hit: &Hit) -> CallKey {
    CallKey {
        owner: call.state_address,
        process: crate::current_process(),
        function: hit.function,
        depth: 0,
    }
}
