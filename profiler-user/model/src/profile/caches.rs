//! The totals of a cache simulation.

/// The totals of one run under `memtrace` or `cachesim`.
#[derive(Clone, Debug, PartialEq)]
pub struct CacheTotals {
    /// The number of instructions that were executed.
    pub instructions: u64,
    /// The number of reads from memory.
    pub reads: u64,
    /// The number of writes to memory.
    pub writes: u64,
    /// The accesses that have no physical address, if physical addresses were looked up.
    pub untranslated: Option<u64>,
    /// The simulated caches, starting with the one nearest to the CPU.
    pub levels: Vec<CacheLevel>,
}

/// The totals of one simulated cache.
#[derive(Clone, Debug, PartialEq)]
pub struct CacheLevel {
    /// The cache's name, such as `L1D`.
    pub name: String,
    /// The cache's size and its number of ways, spelt as the flags take them: `32K,8`.
    pub shape: String,
    /// The number of accesses that reached this cache.
    pub accesses: u64,
    /// The number of those that missed.
    pub misses: u64,
    /// The number of modified lines that were written to the next level.
    pub write_backs: u64,
}
