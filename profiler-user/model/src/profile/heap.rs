//! What a heap profile knows beyond its lines.

/// The metrics that are told apart on screen.
pub const ALLOCATED: &str = "allocated_bytes";
pub const LEAKED: &str = "leaked_bytes";
pub const MAPPED: &str = "mapped_bytes";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeapHistory {
    /// Nanoseconds since the start, in order, each with the bytes then live.
    pub live_bytes: Vec<(u64, u64)>,
    /// At index `n`, the allocations of more than half of 2^n bytes and at most 2^n.
    pub sizes: Vec<u64>,
}

impl HeapHistory {
    /// Adds another run, as if it came after this one.
    pub fn add(&mut self, other: &Self) {
        let end = self.live_bytes.last().map_or(0, |&(time, _)| time);
        self.live_bytes.extend(
            other
                .live_bytes
                .iter()
                .map(|&(time, bytes)| (time.saturating_add(end), bytes)),
        );
        self.sizes
            .resize(self.sizes.len().max(other.sizes.len()), 0);
        self.sizes
            .iter_mut()
            .zip(&other.sizes)
            .for_each(|(sum, &count)| *sum = sum.saturating_add(count));
    }
}
