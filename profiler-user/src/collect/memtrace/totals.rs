//! What a whole simulation came to.

use super::cache::Geometry;

pub struct Totals {
    pub geometry: Geometry,
    pub instructions: u64,
    pub reads: u64,
    pub writes: u64,
    pub misses: [u64; 4],
    pub write_backs: [u64; 4],
    /// Accesses that lack a physical address, if those were looked up.
    pub untranslated: Option<u64>,
}
