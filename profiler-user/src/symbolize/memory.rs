//! What a symbolizer keeps from one recording to the next. The modules that were used longest ago go first.

use super::{Resolved, Symbolizer, dwarf::Indexes};
use crate::locate::DebugFiles;
use indexmap::IndexMap;
use lineheat_model::profile::Module;
use rustc_hash::FxHashMap;
use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

/// Debug files are held open, and keep their disk space if they are deleted.
const MAX_OPEN: usize = 32;
const LONGEST_OPEN: Duration = Duration::from_secs(60);
const MAX_UNPACKED_BYTES: usize = 56 << 20;
/// Of the frames that were found.
const MAX_MODULES: usize = 256;
const MAX_ADDRESSES: usize = 100_000;

/// Indexes, with the files that they are of.
type Indexed = (Weak<DebugFiles>, Arc<Indexes>);

/// Both are by module id.
#[derive(Default)]
pub struct Memory {
    /// When each was used last. The latest comes last.
    used: Mutex<IndexMap<String, Instant>>,
    /// With the files that they were read from.
    indexes: Mutex<FxHashMap<String, Indexed>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unpacked_bytes(files: &DebugFiles) -> usize {
    let all = files
        .executable
        .iter()
        .chain(&files.dwarf)
        .map(|file| &**file)
        .chain(&files.supplement)
        .chain(&files.symbols_only);
    all.inspect(|file| file.release_pages())
        .map(|file| file.decompressed_bytes())
        .sum()
}

impl Memory {
    pub(super) fn indexes(&self, module: &Module, files: &Arc<DebugFiles>) -> Arc<Indexes> {
        let mut all = lock(&self.indexes);
        all.retain(|_, (files, _)| files.strong_count() != 0);
        Arc::clone(
            &all.entry(module.id.clone())
                .or_insert_with(|| (Arc::downgrade(files), Arc::default()))
                .1,
        )
    }

    pub(super) fn keep(&self, symbolizer: &Symbolizer, module: &Module, resolved: Resolved) {
        lock(&symbolizer.ahead).insert(module.id.clone(), resolved);
        let mut used = lock(&self.used);
        used.shift_remove(&module.id);
        used.insert(module.id.clone(), Instant::now());
        drop(used);
        self.trim(symbolizer);
    }

    pub(super) fn trim(&self, symbolizer: &Symbolizer) {
        let mut used = lock(&self.used);
        let mut found = lock(&symbolizer.found);
        let mut ahead = lock(&symbolizer.ahead);
        let mut open = 0;
        let mut bytes = 0;
        let mut addresses = 0;
        for (rank, (id, last_use)) in used.iter().rev().enumerate() {
            if let Some(files) = found.get(id).and_then(|slot| slot.get()) {
                let size = unpacked_bytes(files)
                    + lock(&self.indexes)
                        .get(id)
                        .map_or(0, |(_, indexes)| indexes.bytes());
                match open < MAX_OPEN
                    && bytes + size <= MAX_UNPACKED_BYTES
                    && last_use.elapsed() < LONGEST_OPEN
                {
                    true => (open, bytes) = (open + 1, bytes + size),
                    false => _ = found.remove(id),
                }
            }
            addresses += ahead.get(id).map_or(0, |resolved| resolved.frames.len());
            if rank >= MAX_MODULES || addresses > MAX_ADDRESSES {
                ahead.remove(id);
            }
        }
        lock(&self.indexes).retain(|id, _| found.contains_key(id));
        used.retain(|id, _| found.contains_key(id) || ahead.contains_key(id));
    }
}
