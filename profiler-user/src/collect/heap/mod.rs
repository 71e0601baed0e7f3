//! Heap profiling. A source of [`Event`](ledger::Event)s, today `uprobe`, feeds the `ledger`.

mod ledger;
mod timeline;
mod uprobe;

pub use ledger::METRICS;
pub use uprobe::HeapProbes;

pub struct Settings {
    pub whole_stacks: bool,
    /// The most that is copied of a stack.
    pub stack_bytes: u32,
    /// The mean distance between sampled bytes; 0 takes every allocation.
    pub sample_bytes: u32,
    pub allows_seccomp: bool,
}
