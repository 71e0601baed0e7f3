//! Telling a transition's self time from the time of the timed calls that ran inside it.
//!
//! Each thread keeps the sum of the self times of its finished transitions. The growth of that sum during a transition
//! is the time that other transitions have claimed already.

use lineheat_records::times::{Call, Claimed, Span};

/// Returns the nested part of the transition that `call` ends at `now`, and claims the rest of `whole` for it.
#[inline(always)]
pub fn claim(claimed: &mut Claimed, call: &Call, whole: Span, now: Span) -> Span {
    // A transition of an inlined function can overlap one of its host's. The host's claim then
    // includes time from before this transition. So the nested time is limited to the time between
    // this transition's start and the latest claim.
    let max_elapsed = claimed
        .until
        .elapsed
        .saturating_sub(call.time)
        .min(whole.elapsed);
    let max_overhead = claimed.until.overhead.saturating_sub(call.overhead);
    let nested = Span {
        elapsed: (claimed.sum.elapsed - call.claimed.elapsed).min(max_elapsed),
        overhead: (claimed.sum.overhead - call.claimed.overhead).min(max_overhead),
    };
    claimed.sum.elapsed += whole.elapsed - nested.elapsed;
    claimed.sum.overhead += whole.overhead - nested.overhead;
    claimed.until = now;
    nested
}
