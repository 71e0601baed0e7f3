//! Records of `lineheat times`.

/// The `from` of a call's first transition.
pub const START: u32 = u32::MAX;
/// The `to` of a transition that ended in the caller, after a tail call.
pub const RETURNED: u32 = u32::MAX - 1;
/// The `from` under which whole calls are counted. The `to` is their function.
pub const WHOLE_CALL: u32 = u32::MAX - 2;
/// That can be timed in one run.
pub const MAX_FUNCTIONS: usize = 16;

/// Set in the cookie of a probe that is on other processes too. The low half of a cookie is the site's index.
pub const SHARED: u64 = 1 << 32;

/// The cookies of the gates, where a thread waits until its process has probes.
pub mod gate {
    /// The probed file is about to run its first code.
    pub const STARTING: u64 = 0;
    /// The dynamic loader may have mapped the probed file.
    pub const LOADED: u64 = 1;
    /// This is a new process. Its parent passes the same gate, but waits only for the child.
    pub const FORKED: u64 = 2;
}

record! {
    /// A thread that waits at a gate. The ids are as lineheat's PID namespace numbers them.
    Arrival, 16 {
        gate: u64,
        pid: u32,
        tid: u32,
    }
}

record! {
    /// The threads at all gates together.
    Queue, 16 {
        length: u64,
        /// Set by user space. A thread that finds the queue this long does not wait.
        max_length: u64,
    }
}

record! {
    /// Processes that had the probed file and no probes.
    Misses, 24 {
        processes: u64,
        /// Children that shared their parent's memory, as those of `posix_spawn` do, and passed no gate.
        spawns: u64,
        /// All processes that the target has started. Each is missed if there are no gates.
        children: u64,
    }
}

record! {
    /// Time on the clock, in nanoseconds.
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
    /// The time of one thread that its finished transitions have as their self time.
    Claimed, 32 {
        sum: Span,
        /// The clock and the thread's `overhead` when the latest transition ended.
        until: Span,
    }
}

/// What can be said of a site and of the block of code that it stands for.
pub mod role {
    /// The function starts here, and has not moved the stack pointer yet.
    pub const ENTRY: u32 = 1;
    /// The function returns.
    pub const EXIT: u32 = 1 << 1;
    /// The block ends in a call, or in something else that can take long.
    pub const CALLS: u32 = 1 << 2;
    /// The block can jump to another function.
    pub const MAY_LEAVE: u32 = 1 << 3;
    /// It does so every time.
    pub const LEAVES: u32 = 1 << 4;
    /// The block can jump to the function's start, which is then no new call.
    pub const LOOPS_TO_ENTRY: u32 = 1 << 5;
    /// An inlined copy can start here.
    pub const ENTRANCE: u32 = 1 << 6;
    /// Nothing in that copy leads here.
    pub const ONLY_ENTRANCE: u32 = 1 << 7;
    /// Code that follows an inlined copy, and that may also run without it.
    pub const AFTER_COPY: u32 = 1 << 8;
    /// Where a call of the function returns to.
    pub const IN_CALLER: u32 = 1 << 9;
    /// In a loop of inlined code, whose rounds are all one run of the line.
    pub const IN_INLINED_LOOP: u32 = 1 << 10;
    /// A part that the compiler split off the function starts here.
    pub const PART: u32 = 1 << 11;
    /// The block ends by going on in such a part.
    pub const HANDS_OVER: u32 = 1 << 12;
    /// Other threads run this for a call, which it is no part of.
    pub const REGION: u32 = 1 << 13;
}

record! {
    /// A probe. Its index is in its cookie, and rises with the address.
    Site, 16 {
        /// A set of [`role`]s.
        roles: u32,
        /// The same for sites whose blocks end on the same line.
        line: u32,
        /// What a hit takes from the thread, in nanoseconds.
        cost: u32,
        function: u32,
    }
}

record! {
    /// Two sites that one call passed in a row.
    Transition, 8 {
        from: u32,
        to: u32,
    }
}

record! {
    /// All passes of one transition. Times are in nanoseconds.
    Totals, 48 {
        count: u64,
        /// Without the time spent preempted, unless the transition has a call.
        elapsed: u64,
        /// The part of `elapsed` that probes took, those in recursive calls too.
        overhead: u64,
        /// Without overhead. After a call, it includes earlier calls in the same run of the line.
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

/// Shorter runs are not counted in a histogram, since a probe's own cost varies by more.
pub const SHORTEST_RUN: u64 = 256;
/// Each power of two has this many buckets, so a bucket's middle is within 1/16 of all that is in it.
const BUCKETS: u32 = 8;

/// For a run of at least [`SHORTEST_RUN`] nanoseconds.
#[inline(always)]
pub fn bucket_of(run: u64) -> u32 {
    let shift = ((run / BUCKETS as u64) | 1).ilog2();
    shift * BUCKETS + (run >> shift) as u32 % BUCKETS
}

/// In nanoseconds.
pub fn middle_of(bucket: u32) -> u64 {
    (u64::from(BUCKETS + bucket % BUCKETS) * 2 + 1) << (bucket / BUCKETS) >> 1
}

record! {
    /// A call that is under way, as of the last site it passed.
    Call, 104 {
        /// The call is over once the stack pointer is above this.
        bound: u64,
        stack_pointer: u64,
        time: u64,
        /// The thread's `overhead` and `waited` at `time`.
        overhead: u64,
        waited: u64,
        /// The thread's claimed sum at `time`.
        claimed: Span,
        /// What the calls in this run of the line have taken.
        run: u64,
        /// The sums of its transitions, as in [`Totals`].
        elapsed: u64,
        probed: u64,
        /// 1 if it was seen to start.
        is_whole: u64,
        site: u32,
        roles: u32,
        line: u32,
        /// Counted from 1; 0 if there is no call.
        depth: u32,
    }
}

record! {
    Thread, 1720 {
        /// By function. One can be inlined in another, so their calls do not nest on one stack.
        innermost: [Call; MAX_FUNCTIONS],
        /// What all its hits have cost.
        overhead: u64,
        /// For a CPU, after it was preempted.
        waited: u64,
        /// 0 unless it is waiting now.
        preempted_at: u64,
        claimed: Claimed,
    }
}

record! {
    Status, 16 {
        /// Set only while every probe is in place.
        is_live: u64,
        /// Hits and threads that found a map full.
        lost: u64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buckets_middle_is_within_a_sixteenth_of_its_runs() {
        for run in (8..60)
            .flat_map(|power| (0..64).map(move |part| ((64 + part) << (power - 6)) + part % 2))
        {
            assert!(middle_of(bucket_of(run)).abs_diff(run) <= run / 16, "{run}");
        }
    }
}
