//! Deciding which call of the function a hit belongs to.
//!
//! Return addresses are left alone, so that exceptions and `longjmp` work. A call that ends without
//! passing an exit is noticed at a later hit, because the stack pointer has then risen above the
//! call's frame.
//!
//! This assumes that a thread has one stack. A function that switches stacks, as goroutines and
//! stackful coroutines do, can lose edges and times.

use crate::{nesting, transitions};
use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC, helpers::generated::bpf_loop, macros::map, maps::HashMap,
};
use core::ffi::c_void;
use lineheat_records::times::{
    Call, Claimed, MAX_FUNCTIONS, ProbeSite, RETURNED, START, Span, TimedThread, Transition,
    WHOLE_CALL, role,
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
    site: START,
    roles: 0,
    line: 0,
    depth: 0,
};

const MAX_CALLS: u32 = 1 << 20;
const RETURN_ADDRESS_BYTES: u64 = 8;

/// The calls that wait for a recursive call to return. The key is the task, and then the function
/// and the depth.
#[map]
static OUTER_CALLS: HashMap<[u64; 2], Call> =
    HashMap::with_max_entries(MAX_CALLS / 4, BPF_F_NO_PREALLOC);

/// One firing of a probe.
pub struct Hit {
    pub task: u64,
    pub time: u64,
    /// The thread's run-queue time at `time`. It is a copy, since the thread can be preempted again
    /// while this program runs.
    pub runqueue_time: u64,
    /// The cost of the thread's earlier hits.
    pub overhead: u64,
    /// A pointer into the thread's state. It cannot be a reference, since the hit's call is
    /// borrowed from that state too.
    pub claimed: *mut Claimed,
    pub stack_pointer: u64,
    pub site: ProbeSite,
    /// The index of `site`.
    pub index: u32,
}

impl Hit {
    /// Whether the site has any of `roles`.
    #[inline(always)]
    fn is(&self, roles: u32) -> bool {
        self.site.roles & roles != 0
    }

    /// Returns the key in `OUTER_CALLS` for a call of this hit's function.
    #[inline(always)]
    fn key(&self, depth: u32) -> [u64; 2] {
        [
            self.task,
            u64::from(self.site.function) << 32 | u64::from(depth),
        ]
    }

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

/// Handles a hit. `call` is the thread's innermost call of the hit's function.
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
    }
    end_transition(call, hit.index, hit);
    // A new run starts on another line, or after a backward jump on the same line.
    if hit.site.line != call.line || (hit.index <= call.site && !hit.is(role::IN_INLINED_LOOP)) {
        call.run = 0;
    }
    (call.site, call.roles, call.line) = (hit.index, hit.site.roles, hit.site.line);
    call.time = hit.time;
    call.overhead = hit.overhead;
    call.runqueue_time = hit.runqueue_time;
    // SAFETY: the pointer is into the current thread's own state.
    call.claimed = unsafe { (*hit.claimed).sum };
    call.stack_pointer = hit.stack_pointer;
    if hit.is(role::EXIT | role::AFTER_COPY) {
        end_call(call, hit);
        pop(call, hit);
    }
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
    // A call's first transition takes no time.
    if call.site != START {
        // SAFETY: the pointer is into the current thread's own state, and nothing else refers to that field.
        let claimed = unsafe { &mut *hit.claimed };
        nested = nesting::claim(
            claimed,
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
            to: hit.site.function,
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
            // SAFETY: the pointer came from the map, and only this task uses the entry.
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
            roles: 0,
            line: 0,
            cost: 0,
            function: function as u32,
        };
        let claimed = &raw mut thread.claimed;
        let hit = Hit {
            task: *task,
            time: 0,
            runqueue_time: 0,
            overhead: 0,
            claimed,
            stack_pointer: u64::MAX,
            site,
            index: 0,
        };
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
