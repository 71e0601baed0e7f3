//! What a whole cache simulation came to.

#[derive(Clone, Debug, PartialEq)]
pub struct CacheTotals {
    pub instructions: u64,
    pub reads: u64,
    pub writes: u64,
    /// The accesses that have no physical address, if physical addresses were looked up.
    pub untranslated: Option<u64>,
    /// The first level comes first.
    pub levels: Vec<CacheLevel>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CacheLevel {
    /// Such as `L1D`.
    pub name: String,
    /// The size and the ways, spelt as the flags take them: `32K,8`.
    pub shape: String,
    pub accesses: u64,
    pub misses: u64,
    pub write_backs: u64,
}
