//! The records that the BPF programs of `lineheat times` share with user space.
//!
//! A *site* is a probed instruction, and a *hit* is one firing of its probe. A *transition* is two
//! sites that one call hit in a row. A *run* is one execution of a source line. All times are in
//! nanoseconds.

/// The `from` of a call's first transition.
pub const START: u32 = u32::MAX;
/// The `to` of a transition that ended in the caller, after a tail call.
pub const RETURNED: u32 = u32::MAX - 1;
/// The `from` under which whole calls are counted. The `to` is then the index of their function.
pub const WHOLE_CALL: u32 = u32::MAX - 2;
/// The first of the pseudo-sites that stand for a suspended future. See [`suspended_site`].
const FIRST_SUSPENDED: u32 = u32::MAX - 0x1ff;
/// The `line` of a site whose block has no line.
pub const NO_LINE: u32 = u32::MAX;
/// The maximum number of functions that one recording can time.
pub const MAX_FUNCTIONS: usize = 16;

/// The values of a Rust future's state that do not stand for an `.await`. User space checks them
/// against the debuginfo.
pub mod future_state {
    /// The future has not been polled yet.
    pub const UNRESUMED: u8 = 0;
    /// The future has completed.
    pub const RETURNED: u8 = 1;
}

/// Returns the pseudo-site at which a future waits while it is suspended in `state`. A transition
/// to it counts a suspension, and a transition from it has the time until the next poll.
#[inline(always)]
pub fn suspended_site(state: u8) -> u32 {
    FIRST_SUSPENDED + u32::from(state)
}

/// The inverse of [`suspended_site`]. Returns `None` for any other site.
pub fn suspended_state(site: u32) -> Option<u8> {
    site.checked_sub(FIRST_SUSPENDED)?.try_into().ok()
}

/// A flag in the cookie of a probe that is on every process. The low half of a cookie is the site's
/// index.
pub const SHARED: u64 = 1 << 32;

/// The cookies of the gates, where a thread waits until its process has probes.
pub mod gate {
    /// The probed file is about to run its first code.
    pub const STARTING: u64 = 0;
    /// The dynamic loader may have mapped the probed file.
    pub const LOADED: u64 = 1;
    /// A fork has just returned. The child waits here for its probes, and the parent waits for the
    /// child.
    pub const FORKED: u64 = 2;
}

record! {
    /// A thread that waits at a gate. The ids are those of lineheat's PID namespace.
    Arrival, 16 {
        /// One of the [`gate`] constants.
        gate: u64,
        pid: u32,
        tid: u32,
    }
}

record! {
    /// The number of threads that wait at all gates together.
    Queue, 16 {
        length: u64,
        /// The limit, which user space sets. A thread that finds the queue this long does not wait.
        max_length: u64,
    }
}

record! {
    /// Counts of the processes that may have run the probed file without probes.
    Misses, 24 {
        /// The processes that had the file mapped, and got no probes or lost them.
        processes: u64,
        /// The children that shared their parent's memory, as those of `posix_spawn` do, and passed
        /// no gate.
        spawns: u64,
        /// All processes that the target has started. If there are no gates, every one of them is
        /// missed.
        children: u64,
    }
}

record! {
    /// A length of time on the clock.
    Span, 16 {
        elapsed: u64,
        /// The part of `elapsed` that probes took.
        overhead: u64,
    }
}

impl Span {
    pub const ZERO: Self = Self {
        elapsed: 0,
        overhead: 0,
    };
}

record! {
    /// The time of one thread or goroutine that its finished transitions have taken as their self time.
    Claimed, 32 {
        /// The sum of those self times.
        sum: Span,
        /// The clock and the thread's `overhead` when the latest transition ended.
        until: Span,
    }
}

/// Flags that describe a site, and the basic block that the site counts.
pub mod role {
    /// The function starts here, and has not moved the stack pointer yet.
    pub const ENTRY: u32 = 1;
    /// The function returns.
    pub const EXIT: u32 = 1 << 1;
    /// The block ends in a call, or in something else that can take long.
    pub const CALLS: u32 = 1 << 2;
    /// The block can jump to another function.
    pub const MAY_LEAVE: u32 = 1 << 3;
    /// The block always jumps to another function.
    pub const LEAVES: u32 = 1 << 4;
    /// The block can jump to the function's entry. Such a jump does not start a new call.
    pub const LOOPS_TO_ENTRY: u32 = 1 << 5;
    /// An inlined copy can start here.
    pub const ENTRANCE: u32 = 1 << 6;
    /// An inlined copy starts here, and nothing within the copy leads here. So every hit starts a
    /// call.
    pub const ONLY_ENTRANCE: u32 = 1 << 7;
    /// The block follows an inlined copy. It may also run when the copy did not.
    pub const AFTER_COPY: u32 = 1 << 8;
    /// The site is in a caller, at the instruction that a call of the function returns to.
    pub const IN_CALLER: u32 = 1 << 9;
    /// The block is in a loop of inlined code, whose iterations are all one run of the line.
    pub const IN_INLINED_LOOP: u32 = 1 << 10;
    /// A part that the compiler split off the function starts here.
    pub const PART: u32 = 1 << 11;
    /// The block ends by calling or jumping to such a part.
    pub const HANDS_OVER: u32 = 1 << 12;
    /// The block is in an OpenMP region or in outlined code. Entering that code is not a call of
    /// the function.
    pub const REGION: u32 = 1 << 13;
    /// The site is in Go code, whose calls belong to the goroutine and not to the thread.
    pub const IN_GOROUTINE: u32 = 1 << 14;
    /// A poll of an async function starts here, with the future's address in an argument register.
    pub const STARTS_POLL: u32 = 1 << 15;
    /// The block can be on the way into or out of a suspension, which does not end the run of the
    /// line with the `.await`.
    pub const IN_AWAIT: u32 = 1 << 16;
    /// Only a [`Call`](super::Call) has this role. Its future was suspended because another timed
    /// future was, whose line has the wait as self time.
    pub const AWAITS_TIMED_CALL: u32 = 1 << 17;
}

record! {
    /// A probed instruction. Its index is in the probe's cookie. Within one function's code,
    /// indices rise with the address.
    ProbeSite, 24 {
        /// A set of [`role`]s.
        roles: u32,
        /// A number that is the same for all sites whose blocks end on the same line.
        line: u32,
        /// The calibrated cost of one hit.
        cost: u32,
        /// The index of the timed function, below [`MAX_FUNCTIONS`].
        function: u32,
        /// With [`role::STARTS_POLL`], the index of the argument that points to the future: 0 or 1.
        future_argument: u32,
        /// With [`role::STARTS_POLL`], the offset of the state within the future.
        state_offset: u32,
    }
}

impl ProbeSite {
    /// A site of the first function, with no roles and no cost.
    pub const PLAIN: Self = Self {
        roles: 0,
        line: 0,
        cost: 0,
        function: 0,
        future_argument: 0,
        state_offset: 0,
    };
}

record! {
    /// Two sites that one call passed in a row.
    Transition, 8 {
        from: u32,
        to: u32,
    }
}

record! {
    /// The sums over all occurrences of one transition.
    Totals, 48 {
        count: u64,
        /// The time on the clock. Time spent preempted is left out, unless the transition makes a
        /// call.
        elapsed: u64,
        /// The part of `elapsed` that probes took, including the probes in recursive calls.
        overhead: u64,
        /// The longest time, without overhead. After a call, it includes the earlier calls in the
        /// same run of the line.
        longest: u64,
        /// The parts of `elapsed` and `overhead` that belong to timed calls inside the transition.
        nested: Span,
    }
}

record! {
    /// One bar of a transition's histogram. It counts the runs of a line that ended in this transition.
    Bar, 12 {
        transition: Transition,
        bucket: u32,
    }
}

/// Shorter runs are left out of the histograms, since a probe's own cost varies by more than this.
pub const SHORTEST_RUN: u64 = 256;
/// The number of buckets for each power of two. A bucket's middle is then within 1/16 of every run
/// in it.
const BUCKETS: u32 = 8;

/// Returns the histogram bucket for a run of at least [`SHORTEST_RUN`] nanoseconds.
#[inline(always)]
pub fn bucket_of(run: u64) -> u32 {
    let shift = ((run / BUCKETS as u64) | 1).ilog2();
    shift * BUCKETS + (run >> shift) as u32 % BUCKETS
}

/// Returns the duration in the middle of a bucket.
pub fn middle_of(bucket: u32) -> u64 {
    (u64::from(BUCKETS + bucket % BUCKETS) * 2 + 1) << (bucket / BUCKETS) >> 1
}

record! {
    /// The state of a call in progress, as of its latest hit.
    Call, 120 {
        /// The call is over once the stack pointer is above this.
        max_stack_pointer: u64,
        /// The stack pointer at the latest hit.
        stack_pointer: u64,
        /// The clock at the latest hit.
        time: u64,
        /// The thread's `overhead` at the latest hit.
        overhead: u64,
        /// The thread's `runqueue_time` at the latest hit.
        runqueue_time: u64,
        /// The thread's claimed sum at the latest hit.
        claimed: Span,
        /// The time of the calls that the current run of the line has made so far.
        run: u64,
        /// The sum of the elapsed times of the call's transitions.
        elapsed: u64,
        /// The part of `elapsed` that probes took.
        own_overhead: u64,
        /// 1 if the call's first hit was at an entry. Only such a call counts under [`WHOLE_CALL`].
        was_seen_to_start: u64,
        /// The address of the state of the future that is being polled, or 0 for an ordinary call.
        state_address: u64,
        /// The thread's `suspensions` when that poll started.
        suspensions: u64,
        /// The index of the latest site. `roles` and `line` are copied from that site.
        site: u32,
        roles: u32,
        line: u32,
        /// The depth of recursion, counted from 1. It is 0 if no call is in progress.
        depth: u32,
    }
}

record! {
    /// The part of a [`Call`] of an async function that lasts from one poll to the next.
    SuspendedCall, 48 {
        time: u64,
        run: u64,
        elapsed: u64,
        own_overhead: u64,
        was_seen_to_start: u64,
        roles: u32,
        line: u32,
    }
}

record! {
    /// Identifies a call in the maps.
    CallKey, 24 {
        /// The address of what the call belongs to: a thread's `task_struct`, a goroutine's `g` or
        /// a future's state.
        owner: u64,
        /// The process whose memory holds `owner`, or 0 for the kernel.
        process: u32,
        function: u32,
        /// The depth of recursion of a call that waits for an inner one, and otherwise 0.
        depth: u64,
    }
}

record! {
    /// The running sums of one thread or goroutine. A transition's figures are their growth.
    Sums, 56 {
        /// The cost of all hits so far.
        overhead: u64,
        /// The time spent waiting for a CPU after being preempted by the kernel.
        runqueue_time: u64,
        /// The number of polls of timed async functions that ended in a suspension.
        suspensions: u64,
        claimed: Claimed,
    }
}

record! {
    /// The state of a goroutine that is in a call of a timed function.
    TimedGoroutine, 80 {
        sums: Sums,
        /// The thread that ran the goroutine's latest hit.
        thread: u64,
        /// The `runqueue_time` of `thread` at the goroutine's latest hit.
        thread_runqueue_time: u64,
        /// The number of timed functions that the goroutine is in.
        open_functions: u64,
    }
}

record! {
    /// The state of one of the target's threads.
    TimedThread, 1984 {
        /// The innermost call of each timed function. One function can be inlined in another, so
        /// their calls do not nest on one stack.
        innermost: [Call; MAX_FUNCTIONS],
        sums: Sums,
        /// The clock when the thread was preempted, or 0 if it is not waiting for a CPU.
        preempted_at: u64,
    }
}

record! {
    /// The switch that turns counting on, and the number of losses.
    Status, 24 {
        /// 1 while every probe is in place. Hits at other times are ignored.
        is_live: u64,
        /// The number of hits and threads that found a map full.
        lost: u64,
        /// The number of hits at which the memory of a goroutine or a future was paged out.
        unreadable: u64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_suspended_sites_have_a_state() {
        for state in [0, 3, u8::MAX] {
            assert_eq!(suspended_state(suspended_site(state)), Some(state));
        }
        for site in [0, 1000, WHOLE_CALL, RETURNED, START] {
            assert_eq!(suspended_state(site), None);
        }
    }

    #[test]
    fn a_buckets_middle_is_within_a_sixteenth_of_its_runs() {
        for run in (8..60)
            .flat_map(|power| (0..64).map(move |part| ((64 + part) << (power - 6)) + part % 2))
        {
            assert!(middle_of(bucket_of(run)).abs_diff(run) <= run / 16, "{run}");
        }
    }
}
