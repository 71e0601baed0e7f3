//! Which call of the function a hit belongs to.
//!
//! Return addresses are left alone, so that exceptions can unwind. A call that
//! ends without passing an exit is found out later, by the stack pointer.

use crate::{nesting, transitions};
use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC, helpers::generated::bpf_loop, macros::map, maps::HashMap,
};
use core::ffi::c_void;
use lineheat_records::times::{
    Call, Claimed, MAX_FUNCTIONS, RETURNED, START, Site, Span, Thread, Transition, WHOLE_CALL, role,
};

const NONE: Call = Call {
    bound: 0,
    stack_pointer: 0,
    time: 0,
    overhead: 0,
    waited: 0,
    claimed: Span::ZERO,
    run: 0,
    elapsed: 0,
    probed: 0,
    is_whole: 0,
    site: START,
    roles: 0,
    line: 0,
    depth: 0,
};

const MAX_CALLS: u32 = 1 << 20;
const RETURN_ADDRESS_BYTES: u64 = 8;

/// The calls that wait for a recursive one, by task, and by function and depth.
#[map]
static OUTER_CALLS: HashMap<[u64; 2], Call> =
    HashMap::with_max_entries(MAX_CALLS / 4, BPF_F_NO_PREALLOC);

pub struct Hit {
    pub task: u64,
    pub time: u64,
    /// The thread's, at `time`. It can be preempted again while the program runs.
    pub waited: u64,
    /// What the thread's earlier hits have cost.
    pub overhead: u64,
    /// Points into the thread's state, of which the hit's call is another part.
    pub claimed: *mut Claimed,
    pub stack_pointer: u64,
    pub site: Site,
    pub index: u32,
}

impl Hit {
    #[inline(always)]
    fn is(&self, roles: u32) -> bool {
        self.site.roles & roles != 0
    }

    #[inline(always)]
    fn key(&self, depth: u32) -> [u64; 2] {
        [
            self.task,
            u64::from(self.site.function) << 32 | u64::from(depth),
        ]
    }

    /// Whether this hit shows that `call` is no longer under way.
    #[inline(always)]
    fn outlives(&self, call: &Call) -> bool {
        let is_replaced = match self.is(role::ENTRY) {
            true => self.stack_pointer == call.bound && call.roles & role::LOOPS_TO_ENTRY == 0,
            false => call.roles & role::LEAVES != 0,
        };
        let starts_again = self.is(role::ONLY_ENTRANCE) && self.stack_pointer >= call.stack_pointer;
        call.depth != 0 && (self.stack_pointer > call.bound || is_replaced || starts_again)
    }
}

#[inline(always)]
pub fn advance(call: &mut Call, hit: &Hit) {
    let is_handed_over =
        hit.is(role::PART) && call.depth != 0 && call.roles & role::HANDS_OVER != 0;
    if is_handed_over && call.roles & role::CALLS == 0 {
        // After a jump, the same call goes on in the part's frame.
        call.bound = hit.stack_pointer;
        call.roles = role::LOOPS_TO_ENTRY;
    }
    if hit.outlives(call) {
        drop_outlived(call, hit);
    }
    let is_elsewhere = call.depth == 0
        || (call.roles & role::CALLS != 0 && hit.stack_pointer < call.stack_pointer);
    if hit.is(role::IN_CALLER) || (hit.is(role::AFTER_COPY) && is_elsewhere) {
        return;
    }
    if call.depth == 0
        || hit.is(role::ONLY_ENTRANCE)
        || (hit.is(role::ENTRANCE) && is_elsewhere)
        || (hit.is(role::ENTRY) && hit.stack_pointer != call.bound)
    {
        push(call, hit);
        call.is_whole =
            (hit.is(role::ENTRY | role::ENTRANCE) && !is_handed_over && !hit.is(role::REGION))
                .into();
    }
    end_transition(call, hit.index, hit);
    if hit.site.line != call.line || (hit.index <= call.site && !hit.is(role::IN_INLINED_LOOP)) {
        call.run = 0;
    }
    (call.site, call.roles, call.line) = (hit.index, hit.site.roles, hit.site.line);
    call.time = hit.time;
    call.overhead = hit.overhead;
    call.waited = hit.waited;
    // SAFETY: the pointer is into the current thread's own state.
    call.claimed = unsafe { (*hit.claimed).sum };
    call.stack_pointer = hit.stack_pointer;
    if hit.is(role::EXIT | role::AFTER_COPY) {
        end_call(call, hit);
        pop(call, hit);
    }
}

#[inline(always)]
fn end_transition(call: &mut Call, to: u32, hit: &Hit) {
    // One preemption would outweigh a million short runs. What is called may go by the clock, though.
    let waited = if call.roles & (role::CALLS | role::MAY_LEAVE) == 0 {
        hit.waited - call.waited
    } else {
        0
    };
    let elapsed = (hit.time - call.time).saturating_sub(waited);
    let overhead = hit.overhead - call.overhead;
    call.elapsed = call.elapsed + elapsed;
    call.probed = call.probed + overhead;
    let mut run = elapsed.saturating_sub(overhead);
    let transition = Transition {
        from: call.site,
        to,
    };
    if call.roles & role::CALLS != 0 {
        // The run did not end with its last call after all.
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

#[inline(always)]
fn end_call(call: &Call, hit: &Hit) {
    if call.is_whole != 0 {
        let whole = Transition {
            from: WHOLE_CALL,
            to: hit.site.function,
        };
        let run = call.elapsed.saturating_sub(call.probed);
        transitions::tally(whole, run, 1);
        transitions::count(
            whole,
            Span {
                elapsed: call.elapsed,
                overhead: call.probed,
            },
            Span::ZERO,
            run,
        );
    }
}

#[inline(always)]
fn push(call: &mut Call, hit: &Hit) {
    // By reference, since a copy would take room on the small stack.
    let outer: &Call = call;
    if outer.depth != 0 && OUTER_CALLS.insert(hit.key(outer.depth), outer, 0).is_err() {
        crate::count_loss();
    }
    // A call that is inlined, or was under way before the probes, has no known frame.
    let bound = match (hit.is(role::ENTRY), call.depth) {
        (true, _) => hit.stack_pointer,
        (false, 0) => u64::MAX,
        (false, _) => call.stack_pointer - 1,
    };
    *call = Call {
        bound,
        time: hit.time,
        overhead: hit.overhead,
        depth: call.depth + 1,
        ..NONE
    };
}

#[inline(always)]
fn pop(call: &mut Call, hit: &Hit) {
    call.depth -= 1;
    if call.depth == 0 {
        return;
    }
    let key = hit.key(call.depth);
    match OUTER_CALLS.get_ptr(key) {
        Some(outer) => {
            // SAFETY: the pointer came from the map.
            *call = unsafe { *outer };
            let _ = OUTER_CALLS.remove(key);
        }
        // There was no room for it, so the next hit passes it over.
        None => call.bound = 0,
    }
}

#[inline(always)]
pub fn abandon_all(thread: &mut Thread, task: u64) {
    let mut state = (thread, task);
    // SAFETY: the callback is given the state that it expects.
    unsafe {
        bpf_loop(
            MAX_FUNCTIONS as u32,
            abandon as *mut c_void,
            (&raw mut state).cast(),
            0,
        )
    };
}

extern "C" fn abandon(function: u64, state: *mut c_void) -> u64 {
    // SAFETY: this is what `abandon_all` passes.
    let (thread, task) = unsafe { &mut *state.cast::<(&mut Thread, u64)>() };
    let call = &mut thread.innermost[function as usize % MAX_FUNCTIONS];
    if call.depth != 0 {
        let site = Site {
            roles: 0,
            line: 0,
            cost: 0,
            function: function as u32,
        };
        let claimed = &raw mut thread.claimed;
        let hit = Hit {
            task: *task,
            time: 0,
            waited: 0,
            overhead: 0,
            claimed,
            stack_pointer: u64::MAX,
            site,
            index: 0,
        };
        drop_outlived(call, &hit);
        call.depth = 0;
    }
    0
}

#[inline(always)]
fn drop_outlived(call: &mut Call, hit: &Hit) {
    let mut state = (call, hit);
    // SAFETY: the callback is given the state that it expects.
    unsafe {
        bpf_loop(
            MAX_CALLS,
            drop_if_outlived as *mut c_void,
            (&raw mut state).cast(),
            0,
        )
    };
}

/// Returns 1 to end the loop.
extern "C" fn drop_if_outlived(_round: u64, state: *mut c_void) -> u64 {
    // SAFETY: this is what `drop_outlived` passes.
    let (call, hit) = unsafe { &mut *state.cast::<(&mut Call, &Hit)>() };
    if !hit.outlives(call) {
        return 1;
    }
    if call.roles & role::MAY_LEAVE != 0 && hit.stack_pointer == call.bound + RETURN_ADDRESS_BYTES {
        end_transition(call, RETURNED, hit);
        end_call(call, hit);
    }
    pop(call, hit);
    0
}
