//! Limits what a symbolizer keeps from one recording of a series to the next.
//!
//! The symbolizer holds the open debug files and the resolved addresses. The cache tracks when each
//! module was used, and evicts the least recently used modules from both tables.

use super::{ByModule, ResolvedAddresses, Symbolizer, dwarf::UnitIndexes, lock};
use crate::locate::DebugFiles;
use indexmap::IndexMap;
use lineheat_model::profile::Module;
use std::{
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

/// An open debug file keeps its disk space after it is deleted, so few stay open, and not for long.
const MAX_OPEN_MODULES: usize = 32;
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);
/// The memory that the decompressed sections and the indexes of the open modules may take.
const MAX_OPEN_BYTES: usize = 56 << 20;
/// The number of modules, and of addresses in all of them, whose frames are kept.
const MAX_RESOLVED_MODULES: usize = 256;
const MAX_RESOLVED_ADDRESSES: usize = 100_000;

#[derive(Default)]
pub struct SeriesCache {
    /// The time of each module's last use, by module id, with the most recent last.
    last_use: Mutex<IndexMap<String, Instant>>,
    indexes: ByModule<CachedIndexes>,
}

struct CachedIndexes {
    /// The files that the indexes were read from. The indexes are not valid for any others.
    files: Weak<DebugFiles>,
    indexes: Arc<UnitIndexes>,
}

impl SeriesCache {
    /// Returns the module's indexes, which start empty.
    pub fn indexes(&self, module: &Module, files: &Arc<DebugFiles>) -> Arc<UnitIndexes> {
        let mut all = lock(&self.indexes);
        all.retain(|_, cached| cached.files.strong_count() != 0);
        let cached = all
            .entry(module.id.clone())
            .or_insert_with(|| CachedIndexes {
                files: Arc::downgrade(files),
                indexes: Arc::default(),
            });
        Arc::clone(&cached.indexes)
    }

    /// Keeps a module's resolved addresses, and marks the module as the most recently used.
    pub fn insert(&self, symbolizer: &Symbolizer, module: &Module, resolved: ResolvedAddresses) {
        lock(&symbolizer.resolved).insert(module.id.clone(), resolved);
        {
            let mut last_use = lock(&self.last_use);
            last_use.shift_remove(&module.id);
            last_use.insert(module.id.clone(), Instant::now());
        }
        self.evict(symbolizer);
    }

    /// Drops the files and the frames that exceed the limits.
    pub fn evict(&self, symbolizer: &Symbolizer) {
        let mut last_use = lock(&self.last_use);
        let mut resolved = lock(&symbolizer.resolved);
        let mut debug_files = lock(&symbolizer.debug_files);

        let mut open_modules = 0;
        let mut open_bytes = 0;
        for (id, time) in last_use.iter().rev() {
            let Some(files) = debug_files.get(id).and_then(|slot| slot.get()) else {
                continue;
            };
            let bytes = self.shrink_and_measure(id, files);
            let fits = open_modules < MAX_OPEN_MODULES && open_bytes + bytes <= MAX_OPEN_BYTES;
            if fits && time.elapsed() < MAX_IDLE_TIME {
                open_modules += 1;
                open_bytes += bytes;
            } else {
                debug_files.remove(id);
            }
        }

        let mut addresses = 0;
        for (rank, id) in last_use.keys().rev().enumerate() {
            addresses += resolved.get(id).map_or(0, |resolved| resolved.frames.len());
            if rank >= MAX_RESOLVED_MODULES || addresses > MAX_RESOLVED_ADDRESSES {
                resolved.remove(id);
            }
        }

        lock(&self.indexes).retain(|id, _| debug_files.contains_key(id));
        last_use.retain(|id, _| debug_files.contains_key(id) || resolved.contains_key(id));
    }

    /// Releases the mapped pages of a module's files, and returns the memory that it still takes.
    fn shrink_and_measure(&self, module_id: &str, files: &DebugFiles) -> usize {
        let mut bytes = 0;
        for file in files
            .main_files()
            .chain(&files.supplement)
            .chain(&files.symbols_only)
        {
            file.release_pages();
            bytes += file.decompressed_bytes();
        }
        if let Some(cached) = lock(&self.indexes).get(module_id) {
            bytes += cached.indexes.bytes();
        }
        bytes
    }
}
