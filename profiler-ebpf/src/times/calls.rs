//! Deciding which call of the function a hit belongs to.
//!
//! Return addresses are left alone, so that exceptions and `longjmp` work. A call that ends without
//! passing an exit is noticed at a later hit, because the stack pointer has then risen above the
//! call's frame.
//!
//! This assumes that a thread or a goroutine has one stack. A function that switches stacks, as
//! stackful coroutines do, can lose edges and times.

use crate::{futures, hit::Hit, nesting, transitions};
use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC, helpers::generated::bpf_loop, macros::map, maps::HashMap,
};
use core::ffi::c_void;
use lineheat_records::times::{
    Call, CallKey, MAX_FUNCTIONS, NO_LINE, ProbeSite, RETURNED, START, Span, TimedThread,
    Transition, WHOLE_CALL, role,
};

const NO_CALL: Call = Call {
    max_stack_pointer: 0,
    stack_pointer: 0,
    time: 0,
    overhead: 0,
    runqueue_time: 0,
    claimed: Span::ZERO,
    run: 0,
    elapsed: 0,
    own_overhead: 0,
    was_seen_to_start: 0,
    state_address: 0,
    suspensions: 0,
    site: START,
    roles: 0,
    line: 0,
    depth: 0,
};

const MAX_CALLS: u32 = 1 << 20;
const RETURN_ADDRESS_BYTES: u64 = 8;

/// The calls that wait for a recursive call to return.
#[map]
static OUTER_CALLS: HashMap<CallKey, Call> =
    HashMap::with_max_entries(MAX_CALLS / 4, BPF_F_NO_PREALLOC);

impl Hit {
    /// Whether this hit shows that `call` is no longer under way.
    #[inline(always)]
    fn proves_ended(&self, call: &Call) -> bool {
        // After a tail call, or at a new entry into the same frame, another call has taken this
        // one's place.
        let is_replaced = match self.is(role::ENTRY) {
            true => {
                self.stack_pointer == call.max_stack_pointer
                    && call.roles & role::LOOPS_TO_ENTRY == 0
            }
            false => call.roles & role::LEAVES != 0,
        };
        let starts_again = self.is(role::ONLY_ENTRANCE) && self.stack_pointer >= call.stack_pointer;
        call.depth != 0
            && (self.stack_pointer > call.max_stack_pointer || is_replaced || starts_again)
    }
}

/// Handles a hit. `call` is the innermost call of the hit's function in its thread or goroutine.
#[inline(always)]
pub fn advance(call: &mut Call, hit: &Hit) {
    let is_handed_over =
        hit.is(role::PART) && call.depth != 0 && call.roles & role::HANDS_OVER != 0;
    if is_handed_over && call.roles & role::CALLS == 0 {
        // After a jump, the same call goes on in the part's frame.
        call.max_stack_pointer = hit.stack_pointer;
        call.roles = role::LOOPS_TO_ENTRY;
    }
    if hit.proves_ended(call) {
        pop_ended_calls(call, hit);
    }
    // A lower stack pointer after a call instruction means that the hit is inside the callee.
    let is_in_other_frame = call.depth == 0
        || (call.roles & role::CALLS != 0 && hit.stack_pointer < call.stack_pointer);
    // These hits serve only to show that calls have ended.
    if hit.is(role::IN_CALLER) || (hit.is(role::AFTER_COPY) && is_in_other_frame) {
        return;
    }
    // The hit starts a call, which may be a recursive one.
    if call.depth == 0
        || hit.is(role::ONLY_ENTRANCE)
        || (hit.is(role::ENTRANCE) && is_in_other_frame)
        || (hit.is(role::ENTRY) && hit.stack_pointer != call.max_stack_pointer)
    {
        push(call, hit);
        call.was_seen_to_start =
            (hit.is(role::ENTRY | role::ENTRANCE) && !is_handed_over && !hit.is(role::REGION))
                .into();
        if hit.is(role::STARTS_POLL) && futures::start_poll(call, hit) == futures::Poll::Later {
            // The next hit ends the transition that spans the suspension.
            note_position(call, hit);
            return;
        }
    }
    end_transition(call, hit.index, hit);
    let continues_run = continues_run(call, hit);
    if !continues_run {
        call.run = 0;
    }
    if !continues_run || hit.line != NO_LINE {
        call.line = hit.line;
    }
    call.site = hit.index;
    call.roles = hit.roles;
    call.time = hit.time;
    note_position(call, hit);
    if hit.is(role::EXIT | role::AFTER_COPY) {
        if call.state_address == 0 || futures::end_poll(call, hit) == futures::Outcome::Ready {
            end_call(call, hit);
        }
        pop(call, hit);
    }
}

/// Whether the hit is in the same run of a line as the call's latest hit.
#[inline(always)]
fn continues_run(call: &Call, hit: &Hit) -> bool {
    if hit.is(role::IN_AWAIT) {
        let may_be_same_line = hit.line == call.line || hit.line == NO_LINE || call.line == NO_LINE;
        return call.roles & role::IN_AWAIT != 0 && may_be_same_line;
    }
    // A backward jump on the same line starts a new run.
    hit.line == call.line && (hit.index > call.site || hit.is(role::IN_INLINED_LOOP))
}

/// Notes the sums and the stack pointer that the call's next transition starts from.
#[inline(always)]
fn note_position(call: &mut Call, hit: &Hit) {
    call.overhead = hit.overhead;
    call.runqueue_time = hit.runqueue_time;
    call.claimed = hit.sums().claimed.sum;
    call.stack_pointer = hit.stack_pointer;
}

/// Counts and times the transition from the call's latest site to the site `to`.
#[inline(always)]
fn end_transition(call: &mut Call, to: u32, hit: &Hit) {
    // Time spent preempted is left out, since one preemption would outweigh a million short runs.
    // It stays in after a call, because a callee such as `sleep` waits by the clock.
    let runqueue_time = if call.roles & (role::CALLS | role::MAY_LEAVE) == 0 {
        hit.runqueue_time - call.runqueue_time
    } else {
        0
    };
    let elapsed = (hit.time - call.time).saturating_sub(runqueue_time);
    let overhead = hit.overhead - call.overhead;
    call.elapsed += elapsed;
    call.own_overhead += overhead;
    let mut run = elapsed.saturating_sub(overhead);
    let transition = Transition {
        from: call.site,
        to,
    };
    if call.roles & role::CALLS != 0 {
        // The run has made a further call, so its histogram entry is replaced by one for all its
        // calls so far.
        transitions::tally(transition, call.run, -1);
        call.run += run;
        run = call.run;
    }
    transitions::tally(transition, run, 1);
    let whole = Span { elapsed, overhead };
    let mut nested = Span::ZERO;
    if call.roles & role::AWAITS_TIMED_CALL != 0 {
        nested = whole;
    } else if call.site != START {
        // A call's first transition takes no time, so it has none to claim.
        nested = nesting::claim(
            &mut hit.sums().claimed,
            call,
            whole,
            Span {
                elapsed: hit.time,
                overhead: hit.overhead,
            },
        );
    }
    transitions::count(transition, whole, nested, run);
}

/// Counts and times a whole call, if its start was seen.
#[inline(always)]
fn end_call(call: &Call, hit: &Hit) {
    if call.was_seen_to_start != 0 {
        let whole = Transition {
            from: WHOLE_CALL,
            to: hit.function,
        };
        let run = call.elapsed.saturating_sub(call.own_overhead);
        transitions::tally(whole, run, 1);
        transitions::count(
            whole,
            Span {
                elapsed: call.elapsed,
                overhead: call.own_overhead,
            },
            Span::ZERO,
            run,
        );
    }
}

/// Starts a call, and saves the current one if there is one.
#[inline(always)]
fn push(call: &mut Call, hit: &Hit) {
    // The call is passed by reference, since a copy would not fit on the small BPF stack.
    let outer: &Call = call;
    if outer.depth != 0 && OUTER_CALLS.insert(hit.key(outer.depth), outer, 0).is_err() {
        crate::count_loss();
    }
    // The frame is not known for an inlined call, or for one that started before the probes were
    // placed.
    let max_stack_pointer = match (hit.is(role::ENTRY), call.depth) {
        (true, _) => hit.stack_pointer,
        (false, 0) => u64::MAX,
        (false, _) => call.stack_pointer - 1,
    };
    *call = Call {
        max_stack_pointer,
        time: hit.time,
        overhead: hit.overhead,
        depth: call.depth + 1,
        ..NO_CALL
    };
}

/// Ends the current call, and restores the one that was waiting for it.
#[inline(always)]
fn pop(call: &mut Call, hit: &Hit) {
    call.depth -= 1;
    if call.depth == 0 {
        return;
    }
    let key = hit.key(call.depth);
    match OUTER_CALLS.get_ptr(key) {
        Some(outer) => {
            // SAFETY: the pointer came from the map, and only this thread or goroutine uses the entry.
            *call = unsafe { *outer };
            let _ = OUTER_CALLS.remove(key);
        }
        // The map had no room for the outer call. With a limit of 0, the next hit finds that call
        // ended.
        None => call.max_stack_pointer = 0,
    }
}

/// Ends all calls of a thread that execs or exits, and frees their entries in `OUTER_CALLS`.
#[inline(always)]
pub fn abandon_all(thread: &mut TimedThread, task: u64) {
    let mut state = (thread, task);
    // SAFETY: `state` has the type that the callback casts to, and outlives the loop.
    unsafe {
        bpf_loop(
            MAX_FUNCTIONS as u32,
            abandon as *mut c_void,
            (&raw mut state).cast(),
            0,
        )
    };
}

/// The body of the loop in `abandon_all`.
extern "C" fn abandon(function: u64, state: *mut c_void) -> u64 {
    // SAFETY: `abandon_all` passes a pointer to this pair, which outlives the loop.
    let (thread, task) = unsafe { &mut *state.cast::<(&mut TimedThread, u64)>() };
    let call = &mut thread.innermost[function as usize % MAX_FUNCTIONS];
    if call.depth != 0 {
        let site = ProbeSite {
            function: function as u32,
            ..ProbeSite::PLAIN
        };
        let mut hit = Hit::new(*task, &site, 0, &raw mut thread.sums);
        hit.stack_pointer = u64::MAX;
        pop_ended_calls(call, &hit);
        call.depth = 0;
    }
    0
}

/// Pops every call that `hit` proves to have ended.
#[inline(always)]
fn pop_ended_calls(call: &mut Call, hit: &Hit) {
    let mut state = (call, hit);
    // SAFETY: `state` has the type that the callback casts to, and outlives the loop.
    unsafe {
        bpf_loop(
            MAX_CALLS,
            pop_if_ended as *mut c_void,
            (&raw mut state).cast(),
            0,
        )
    };
}

/// The body of the loop in `pop_ended_calls`. It returns 1 to end the loop.
extern "C" fn pop_if_ended(_round: u64, state: *mut c_void) -> u64 {
    // SAFETY: `pop_ended_calls` passes a pointer to this pair, which outlives the loop.
    let (call, hit) = unsafe { &mut *state.cast::<(&mut Call, &Hit)>() };
    if !hit.proves_ended(call) {
        return 1;
    }
    // The stack pointer is just above the return address, so a tail call has returned to the
    // caller.
    if call.roles & role::MAY_LEAVE != 0
        && hit.stack_pointer == call.max_stack_pointer + RETURN_ADDRESS_BYTES
    {
        end_transition(call, RETURNED, hit);
        end_call(call, hit);
    }
    pop(call, hit);
    0
}
