//! The totals and the histogram of each transition, which user space reads at the end.

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST},
    macros::map,
    maps::{Array, HashMap},
};
use core::intrinsics::{AtomicOrdering::Relaxed, atomic_cxchg};
use lineheat_ebpf::add;
use lineheat_records::times::{Bar, SHORTEST_RUN, Span, Totals, Transition, bucket_of};

/// The number of attempts to raise a maximum. An attempt fails only if another CPU has just raised
/// it.
const TRIES_TO_RAISE: usize = 4;

#[map]
static TRANSITIONS: HashMap<Transition, Totals> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[map]
static BLANK_TOTALS: Array<Totals> = Array::with_max_entries(1, 0);

#[map]
static BARS: HashMap<Bar, i64> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// Adds `runs`, which may be negative, to the histogram bar for runs that took `run` nanoseconds.
#[inline(always)]
pub fn tally(transition: Transition, run: u64, runs: i64) {
    if run < SHORTEST_RUN {
        return;
    }
    let bar = Bar {
        transition,
        bucket: bucket_of(run),
    };
    let count = BARS.get_ptr_mut(bar).or_else(|| {
        let _ = BARS.insert(bar, 0, BPF_NOEXIST.into());
        BARS.get_ptr_mut(bar)
    });
    if let Some(count) = count {
        // SAFETY: the pointer is to a live map value, which other CPUs change only atomically.
        unsafe { add(count.cast(), runs as u64) };
    }
}

/// Adds one occurrence of a transition to its totals. `run` is its candidate for the maximum.
#[inline(always)]
pub fn count(transition: Transition, whole: Span, nested: Span, run: u64) {
    let totals = TRANSITIONS.get_ptr_mut(transition).or_else(|| {
        // The zeros come from a map, since the stack has no room for them.
        let _ = TRANSITIONS.insert(transition, BLANK_TOTALS.get(0)?, BPF_NOEXIST.into());
        TRANSITIONS.get_ptr_mut(transition)
    });
    let Some(totals) = totals else {
        return crate::count_loss();
    };
    // SAFETY: the pointer is to a live map value, which other CPUs change only atomically.
    unsafe {
        add(&raw mut (*totals).count, 1);
        add(&raw mut (*totals).elapsed, whole.elapsed);
        add(&raw mut (*totals).overhead, whole.overhead);
        if nested.elapsed != 0 {
            add(&raw mut (*totals).nested.elapsed, nested.elapsed);
            add(&raw mut (*totals).nested.overhead, nested.overhead);
        }
        let longest = &raw mut (*totals).longest;
        for _ in 0..TRIES_TO_RAISE {
            let known = longest.read_volatile();
            if known >= run {
                break;
            }
            atomic_cxchg::<u64, { Relaxed }, { Relaxed }>(longest, known, run);
        }
    }
}
