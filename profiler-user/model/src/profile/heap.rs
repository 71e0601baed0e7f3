//! The parts of a heap profile that belong to no line: its size over time, and the sizes of its blocks.

use super::{Profile, Run};

/// The name of the metric that counts the bytes of all allocations.
pub const ALLOCATED: &str = "allocated_bytes";
/// The name of the metric that counts the bytes that were never freed.
pub const LEAKED: &str = "leaked_bytes";
/// The name of the metric that counts the bytes that the program mapped itself.
pub const MAPPED: &str = "mapped_bytes";

/// The history of a whole heap, over all threads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeapHistory {
    /// Pairs of nanoseconds since the start and the bytes then live, in order of time.
    pub live_bytes: Vec<(u64, u64)>,
    /// A histogram of sizes. Index `n` counts the allocations of more than half of 2^n bytes and at most 2^n.
    pub sizes: Vec<u64>,
}

impl HeapHistory {
    /// Appends the history of another run, as if that run came after this one.
    pub fn add(&mut self, other: &Self) {
        let end = self.live_bytes.last().map_or(0, |&(time, _)| time);
        for &(time, bytes) in &other.live_bytes {
            self.live_bytes.push((time.saturating_add(end), bytes));
        }
        if self.sizes.len() < other.sizes.len() {
            self.sizes.resize(other.sizes.len(), 0);
        }
        for (sum, &count) in self.sizes.iter_mut().zip(&other.sizes) {
            *sum = sum.saturating_add(count);
        }
    }
}

impl Profile {
    /// Whether some run saw only a part of the heap's life. A block that is live at the end then need not be a leak.
    pub fn has_partial_heap(&self) -> bool {
        let started_late = |run: &Run| run.older_frees.is_some();
        let ended_early =
            |run: &Run| run.has_survivors || (run.elapsed.is_some() && run.ending.is_none());
        self.runs
            .iter()
            .any(|run| started_late(run) || ended_early(run))
    }
}
