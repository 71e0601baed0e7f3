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
    fn from(source: model::CacheTotals) -> Self {
        Self {
            instructions: source.instructions,
            reads: source.reads,
            writes: source.writes,
            untranslated: source.untranslated,
            levels: source.levels.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<CacheTotals> for model::CacheTotals {
    fn from(source: CacheTotals) -> Self {
        Self {
            instructions: source.instructions,
            reads: source.reads,
            writes: source.writes,
            untranslated: source.untranslated,
            levels: source.levels.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<model::CacheLevel> for CacheLevel {
    fn from(source: model::CacheLevel) -> Self {
        Self {
            name: source.name,
            shape: source.shape,
            accesses: source.accesses,
            misses: source.misses,
            write_backs: source.write_backs,
        }
    }
}

impl From<CacheLevel> for model::CacheLevel {
    fn from(source: CacheLevel) -> Self {
        Self {
            name: source.name,
            shape: source.shape,
            accesses: source.accesses,
            misses: source.misses,
            write_backs: source.write_backs,
        }
    }
}
