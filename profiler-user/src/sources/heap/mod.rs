//! Heap profiling: attributes allocations, leaks and the peak to their allocation sites.
//!
//! Two collectors report the same calls to the `ledger`, which computes the metrics. `preload` puts
//! a library into a command, needs no privileges, and costs 0.1 to 0.2 µs for an allocation with
//! its free. `uprobe` also works on running processes, static programs and linked-in allocators,
//! but needs privileges and costs 2 to 4 µs. `choice` picks one.
//!
//! Both collectors find the allocation site by unwinding. A tail call leaves no frame, so when
//! `return malloc(n);` is compiled to a jump, the allocation is attributed to the caller's line.

mod choice;
mod definitions;
mod ledger;
mod preload;
mod programs;
mod timeline;
mod uprobe;
mod wrappers;

pub use choice::{Choice, choose};
pub use ledger::METRICS;
pub use uprobe::HeapProbes;

use ledger::{ALLOCATED_BYTES, ALLOCATIONS};
use lineheat_model::profile::{
    Builder, Count, Key, Place, Profile, Run, Timeline, lost_allocations,
};

/// The options that both collectors share.
pub struct Settings {
    /// Whether stacks are unwound to their end, and not only to the allocation site.
    pub whole_stacks: bool,
    /// Whether the callers of the allocation site are shown too.
    pub shows_callers: bool,
    /// The maximum number of stack bytes to read, if the user has set one.
    pub stack_bytes: Option<u32>,
    /// The mean distance between sampled bytes, or 0 to record every allocation.
    pub sample_bytes: u32,
    /// Whether the target has blocks from before counting starts.
    pub starts_midway: bool,
}

impl Settings {
    fn empty_profile(&self, collector: &str) -> Profile {
        let run = Run {
            collector: collector.to_owned(),
            has_callers: self.shows_callers,
            timeline: Some(Timeline::default()),
            ..Run::default()
        };
        Profile::of_run(
            run,
            ledger::metrics(self.sample_bytes),
            vec![ALLOCATED_BYTES],
        )
    }
}

/// The calls that never reached the ledger.
struct LostCalls {
    allocations: u64,
    bytes: u64,
    frees: u64,
}

/// Adds the lost calls to the profile, which makes the run incomplete. Returns the warnings about
/// them.
fn add_losses(builder: &mut Builder, lost: LostCalls) -> Vec<String> {
    let LostCalls {
        allocations,
        bytes,
        frees,
    } = lost;
    let key = Key::of(Place::Lost, None);
    builder.add(key, ALLOCATIONS, Count::of(allocations));
    builder.add(key, ALLOCATED_BYTES, Count::of(bytes));
    builder.run().is_incomplete |= allocations != 0 || frees != 0;
    let mut warnings = Vec::new();
    if allocations != 0 {
        warnings.push(lost_allocations(
            allocations,
            builder.run().total(ALLOCATIONS),
        ));
    }
    if frees != 0 {
        warnings.push(format!(
            "{frees} frees were lost, so leaked_bytes and peak_bytes may be too high"
        ));
    }
    warnings
}
