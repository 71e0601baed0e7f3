//! Finds executables, debug files and sources, first on this machine and then on debuginfod
//! servers.

mod debug_files;
mod elf_search;
mod moved;
mod priority;
mod rust_src;
mod servers;
mod snapshots;
mod source_dirs;
mod source_search;
mod sources;
mod trust;

pub use debug_files::DebugFiles;
pub use elf_search::perf_cache_path;

use crate::{recording::Binary, signals::Signals};
use bstr::BString;
use lineheat_model::profile::{Module, path};
use rustc_hash::FxHashMap;
use std::{
    path::{Path, PathBuf},
    str::FromStr,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

/// The command-line options that control the search.
#[derive(Clone, Default)]
pub struct SearchPaths {
    pub debug_dirs: Vec<PathBuf>,
    pub source_dirs: Vec<PathBuf>,
    pub path_maps: Vec<PathMap>,
    /// A directory that holds a copy of the profiled machine's files.
    pub sysroot: Option<PathBuf>,
    pub offline: bool,
    /// Whether to wait for every download, even a slow one of low priority.
    pub fetch_all: bool,
}

/// Finds the files that are needed to symbolize a profile and show its sources.
pub struct Finder {
    paths: SearchPaths,
    servers: servers::Servers,
    snapshots: snapshots::Snapshots,
    project_indexes: moved::ProjectIndexes,
    /// The reason why each source that exists could not be read, by its recorded path.
    read_errors: Mutex<FxHashMap<BString, String>>,
}

impl Finder {
    pub fn new(paths: SearchPaths, signals: Signals) -> Self {
        Self {
            servers: servers::Servers::new(&paths, signals),
            paths,
            snapshots: Default::default(),
            project_indexes: Default::default(),
            read_errors: Default::default(),
        }
    }

    pub fn has_sysroot(&self) -> bool {
        self.paths.sysroot.is_some()
    }

    /// Returns the paths at which lineheat may find a file that the profiled process calls `path`.
    /// The one under `--sysroot` comes first.
    pub fn local_paths_of(
        &self,
        binary: &Binary,
        path: &[u8],
    ) -> impl Iterator<Item = PathBuf> + use<> {
        let mut paths = Vec::new();
        if let Some(sysroot) = &self.paths.sysroot
            && let Ok(relative) = path::as_path(path).strip_prefix("/")
        {
            paths.push(sysroot.join(relative));
        }
        paths.extend(binary.local_paths_of(path));
        paths.into_iter()
    }

    /// Records the cost of each module, which decides how long its downloads are waited for.
    pub fn set_module_costs(&self, costs: Vec<(&Module, u64)>) {
        let cold_modules = priority::coldest(costs);
        let ids = cold_modules
            .iter()
            .map(|module| module.id.clone())
            .collect();
        self.servers.set_cold_modules(ids);
    }

    /// Returns how the user can turn on debuginfod, or `None` if it is in use already.
    fn server_advice(&self) -> Option<&'static str> {
        match (self.paths.offline, self.servers.are_configured()) {
            (true, _) => Some("drop --offline"),
            (false, false) => Some("set DEBUGINFOD_URLS"),
            (false, true) => None,
        }
    }

    /// Returns the problems with servers and their settings that arose since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        self.servers.take_warnings()
    }

    /// Returns each server's URL, with its response time or its error.
    pub fn check_servers(&self) -> Vec<(String, Result<Duration, String>)> {
        self.servers.check()
    }

    pub fn cache_dir(&self) -> &Path {
        self.servers.cache_dir()
    }
}

/// Locks a mutex, even if a thread panicked while holding it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A rule from `--path-map FROM=TO`, which replaces the start of a source path.
#[derive(Clone)]
pub struct PathMap {
    from: BString,
    to: BString,
}

impl PathMap {
    fn apply(&self, path: &[u8]) -> Option<BString> {
        let rest = path::strip_prefix(path, &self.from)?;
        if rest.is_empty() {
            Some(self.to.clone())
        } else {
            Some(path::join(&self.to, rest))
        }
    }
}

impl FromStr for PathMap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (from, to) = text
            .split_once('=')
            .ok_or("write it as FROM=TO, such as /build/app=/home/me/app")?;
        Ok(Self {
            from: path::normalize(from.as_bytes()),
            to: to.into(),
        })
    }
}
