//! Heap profiling. One of two collectors, `preload` and `uprobe`, feeds the `ledger`.

mod choice;
mod definitions;
mod ledger;
mod plain;
mod preload;
mod programs;
mod timeline;
mod uprobe;

pub use choice::{Choice, choose};
pub use ledger::METRICS;
pub use uprobe::HeapProbes;

use ledger::{ALLOCATED_BYTES, ALLOCATIONS};
use lineheat_model::profile::{
    Builder, Count, Key, Place, Profile, Run, Timeline, lost_allocations,
};

pub struct Settings {
    pub whole_stacks: bool,
    /// Whether the callers of the line that pays are shown too.
    pub shows_callers: bool,
    /// The most of a stack that is read, if the user has set that.
    pub stack_bytes: Option<u32>,
    /// The mean distance between sampled bytes; 0 takes every allocation.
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

/// Enters the calls that never reached the ledger, which make the run incomplete. Returns the warnings about them.
fn add_losses(builder: &mut Builder, [allocations, bytes, frees]: [u64; 3]) -> Vec<String> {
    builder.add(
        Key::of(Place::Lost, None),
        ALLOCATIONS,
        Count::of(allocations),
    );
    builder.add(
        Key::of(Place::Lost, None),
        ALLOCATED_BYTES,
        Count::of(bytes),
    );
    builder.run().is_incomplete |= allocations != 0 || frees != 0;
    let warnings = [
        (allocations != 0).then(|| lost_allocations(allocations, builder.run().total(ALLOCATIONS))),
        (frees != 0).then(|| {
            format!("{frees} frees were lost, so leaked_bytes and peak_bytes may be too high")
        }),
    ];
    warnings.into_iter().flatten().collect()
}
