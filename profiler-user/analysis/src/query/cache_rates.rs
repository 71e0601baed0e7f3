//! The rates that follow from the totals of a cache simulation.

use super::percent;
use lineheat_model::profile::{CacheLevel, CacheTotals};

/// How many of a trace's data accesses were given a physical address.
pub struct Translation {
    /// The number of accesses that have a physical address.
    pub translated: u64,
    /// The number of accesses that have none.
    pub untranslated: u64,
    /// `translated` as a percentage of all data accesses.
    pub percent: f64,
}

impl Translation {
    /// Returns `None` for a trace in which physical addresses were not looked up.
    pub fn of(totals: &CacheTotals) -> Option<Self> {
        let untranslated = totals.untranslated?;
        let accesses = totals.reads.saturating_add(totals.writes);
        let translated = accesses.saturating_sub(untranslated);
        Some(Self {
            translated,
            untranslated,
            percent: percent(translated, accesses),
        })
    }
}

/// The percentage of a cache level's accesses that missed.
pub fn miss_rate(level: &CacheLevel) -> f64 {
    percent(level.misses, level.accesses)
}
