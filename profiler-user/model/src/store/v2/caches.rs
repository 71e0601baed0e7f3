//! The totals of a run's cache simulation.

use crate::profile as model;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct CacheTotals {
    instructions: u64,
    reads: u64,
    writes: u64,
    untranslated: Option<u64>,
    levels: Vec<CacheLevel>,
}

#[derive(Serialize, Deserialize)]
struct CacheLevel {
    name: String,
    shape: String,
    accesses: u64,
    misses: u64,
    write_backs: u64,
}

impl From<model::CacheTotals> for CacheTotals {
    fn from(
        model::CacheTotals {
            instructions,
            reads,
            writes,
            untranslated,
            levels,
        }: model::CacheTotals,
    ) -> Self {
        Self {
            instructions,
            reads,
            writes,
            untranslated,
            levels: levels.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<CacheTotals> for model::CacheTotals {
    fn from(
        CacheTotals {
            instructions,
            reads,
            writes,
            untranslated,
            levels,
        }: CacheTotals,
    ) -> Self {
        Self {
            instructions,
            reads,
            writes,
            untranslated,
            levels: levels.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<model::CacheLevel> for CacheLevel {
    fn from(
        model::CacheLevel {
            name,
            shape,
            accesses,
            misses,
            write_backs,
        }: model::CacheLevel,
    ) -> Self {
        Self {
            name,
            shape,
            accesses,
            misses,
            write_backs,
        }
    }
}

impl From<CacheLevel> for model::CacheLevel {
    fn from(
        CacheLevel {
            name,
            shape,
            accesses,
            misses,
            write_backs,
        }: CacheLevel,
    ) -> Self {
        Self {
            name,
            shape,
            accesses,
            misses,
            write_backs,
        }
    }
}
