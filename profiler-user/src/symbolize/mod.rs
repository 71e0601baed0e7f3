//! Gives each location in a profile its functions, files and lines.
//!
//! [`Symbolizer::resolve`] is the entry point. It groups the locations by module, has `locate` find
//! each module's debug files, and looks up all of a module's addresses in one pass.

mod address_ranges;
pub mod assembly;
mod cache;
pub mod demangle;
pub mod dwarf;
pub mod go;
mod identical_code;
mod interner;
mod module;
mod overloads;
pub mod perf_map;
mod resolve;

pub use interner::Interner;
pub use module::describe;
pub use overloads::name_overloads;

use crate::{
    locate::{DebugFiles, Finder},
    recording::Binary,
};
use cache::SeriesCache;
use dwarf::{DebugInfo, DwarfFrame};
use lineheat_model::profile::{Miss, Module};
use rustc_hash::FxHashMap;
use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    thread,
};

/// A table with a module's id as the key.
type ByModule<T> = Mutex<FxHashMap<String, T>>;

/// Resolves addresses, and keeps the debug files that it has found. Threads can share it.
///
/// A thread that holds both `resolved` and `debug_files` must lock `resolved` first.
pub struct Symbolizer {
    pub finder: Finder,
    /// The result of each module's search. A slot is empty while the search is running.
    debug_files: ByModule<Arc<OnceLock<Arc<DebugFiles>>>>,
    /// The addresses that were resolved earlier, for a retired file or for a previous recording.
    resolved: ByModule<ResolvedAddresses>,
    retired: ByModule<RetiredBinary>,
    /// The cache, if the symbolizer serves a series of recordings.
    cache: Option<SeriesCache>,
}

/// The frames at some addresses of one module.
struct ResolvedAddresses {
    frames: FxHashMap<u64, Vec<DwarfFrame>>,
    /// The reason to give for an address that has no source file.
    miss: Miss,
    warnings: Vec<String>,
}

/// A binary that the recording has released to save memory, but whose addresses are not resolved
/// yet.
struct RetiredBinary {
    binary: Binary,
    /// The addresses that were sampled, in ascending order.
    addresses: Vec<u64>,
}

impl Symbolizer {
    pub fn new(finder: Finder) -> Arc<Self> {
        Arc::new(Self::with_cache(finder, None))
    }

    /// Returns a symbolizer that keeps the results of one recording for the next, within limits.
    pub fn for_series(finder: Finder) -> Self {
        Self::with_cache(finder, Some(SeriesCache::default()))
    }

    fn with_cache(finder: Finder, cache: Option<SeriesCache>) -> Self {
        Self {
            finder,
            debug_files: Mutex::default(),
            resolved: Mutex::default(),
            retired: Mutex::default(),
            cache,
        }
    }

    /// Returns the module's debug files. The search runs once, however many threads ask, unless the
    /// files that it found have been rewritten.
    pub fn debug_files(&self, module: &Module, binary: &Binary) -> Arc<DebugFiles> {
        let slot = Arc::clone(
            lock(&self.debug_files)
                .entry(module.id.clone())
                .or_default(),
        );
        let search = || Arc::new(self.finder.debug_files(module, binary));
        let files = slot.get_or_init(search);
        if files.were_rewritten() {
            search()
        } else {
            Arc::clone(files)
        }
    }

    /// Frees the debug files in the background. A later request searches for them again.
    pub fn release(&self) {
        // The cache of a series decides for itself when to free them.
        if self.cache.is_some() {
            return;
        }
        let debug_files = std::mem::take(&mut *lock(&self.debug_files));
        // If no thread can be started, the closure and its files are dropped here.
        let _ = thread::Builder::new().spawn(move || drop(debug_files));
    }

    /// Holds a binary that the recording has released, until [`Self::resolve_retired`] is called.
    /// `addresses` must be sorted.
    pub fn retire(&self, module: &Module, binary: Binary, addresses: Vec<u64>) {
        lock(&self.retired).insert(module.id.clone(), RetiredBinary { binary, addresses });
    }

    /// If the module's binary is retired, resolves its addresses now and frees its files.
    pub fn resolve_retired(&self, module: &Module) {
        // Without this lock, `resolve` could find the module neither retired nor resolved.
        let mut resolved = lock(&self.resolved);
        let Some(retired) = lock(&self.retired).remove(&module.id) else {
            return;
        };
        let earlier = resolved.remove(&module.id);
        let all = self.resolve_addresses(module, &retired.binary, &retired.addresses, earlier);
        resolved.insert(module.id.clone(), all);
        lock(&self.debug_files).remove(&module.id);
    }

    /// Reads the user's sources that the module was built from, so that later edits do not matter.
    /// The work stops as soon as `is_wanted` returns false.
    pub fn snapshot_sources(&self, module: &Module, binary: &Binary, is_wanted: impl Fn() -> bool) {
        let files = self.debug_files(module, binary);
        let Some(elf) = &files.dwarf else {
            return;
        };
        let Ok(info) = DebugInfo::new(&files, elf) else {
            return;
        };
        let sources = info.source_files(&is_wanted);
        if is_wanted() {
            self.finder.snapshot_sources(module, binary, sources);
        }
    }

    /// Returns the `earlier` results, extended to cover the sorted `addresses`.
    fn resolve_addresses(
        &self,
        module: &Module,
        binary: &Binary,
        addresses: &[u64],
        earlier: Option<ResolvedAddresses>,
    ) -> ResolvedAddresses {
        let mut new_addresses = addresses.to_vec();
        let mut frames = FxHashMap::default();
        if let Some(earlier) = earlier {
            new_addresses.retain(|address| !earlier.frames.contains_key(address));
            if new_addresses.is_empty() {
                return earlier;
            }
            frames = earlier.frames;
        }

        let files = self.debug_files(module, binary);
        let indexes = self
            .cache
            .as_ref()
            .map(|cache| cache.indexes(module, &files));
        let lookup = module::look_up(module, &files, &new_addresses, indexes.as_deref());
        if files.were_rewritten() {
            let warning = format!(
                "{} was rewritten while it was read; run again when it is at rest",
                module.path
            );
            return ResolvedAddresses {
                frames,
                miss: Miss::UnreadableBinary,
                warnings: vec![warning],
            };
        }
        frames.extend(new_addresses.into_iter().zip(lookup.frames));
        let mut warnings = files.warnings.clone();
        warnings.extend(lookup.warnings);
        ResolvedAddresses {
            frames,
            miss: lookup.miss,
            warnings,
        }
    }
}

/// Locks a mutex, even if a thread panicked while holding it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
