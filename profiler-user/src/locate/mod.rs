//! Finding debug files and sources: on this machine first, then on servers.

mod debug_files;
mod patience;
mod rust_src;
mod servers;
mod snapshots;
mod source_dirs;
mod sources;
mod trust;

pub use debug_files::{DebugFiles, kept_by_perf};

use crate::{recording::Binary, signals::Signals};
use bstr::BString;
use lineheat_model::profile::{Module, path};
use std::{path::PathBuf, str::FromStr};

#[derive(Clone, Default)]
pub struct SearchPaths {
    pub debug_dirs: Vec<PathBuf>,
    pub source_dirs: Vec<PathBuf>,
    pub path_maps: Vec<PathMap>,
    /// Where the files of the machine that was profiled lie.
    pub sysroot: Option<PathBuf>,
    pub offline: bool,
    /// Whether to wait for every download, however little its file is worth.
    pub fetch_all: bool,
}

pub struct Finder {
    paths: SearchPaths,
    servers: servers::Servers,
    snapshots: snapshots::Snapshots,
}

impl Finder {
    pub fn new(paths: SearchPaths, signals: Signals) -> Self {
        Self {
            servers: servers::Servers::new(&paths, signals),
            paths,
            snapshots: Default::default(),
        }
    }

    pub fn has_sysroot(&self) -> bool {
        self.paths.sysroot.is_some()
    }

    /// Where an absolute path of the profiled machine may be found from here.
    pub fn views_of(&self, binary: &Binary, path: &[u8]) -> impl Iterator<Item = PathBuf> + use<> {
        let inside = self
            .paths
            .sysroot
            .as_ref()
            .zip(path::as_path(path).strip_prefix("/").ok());
        inside
            .map(|(root, path)| root.join(path))
            .into_iter()
            .chain(binary.views_of(path))
    }

    /// Tells what each module costs, which decides how long its files are waited for.
    pub fn weigh(&self, modules: Vec<(&Module, u64)>) {
        self.servers.set_minor(
            patience::minor(modules)
                .map(|module| module.id.clone())
                .collect(),
        );
    }

    /// What to tell a user who lacks something that a server might have had.
    fn server_advice(&self) -> Option<&'static str> {
        match (self.paths.offline, self.servers.exist()) {
            (true, _) => Some("drop --offline"),
            (false, false) => Some("set DEBUGINFOD_URLS"),
            (false, true) => None,
        }
    }

    /// What went wrong with servers and their settings since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        self.servers.take_warnings()
    }

    /// Each server with its time to answer, or its fault.
    pub fn check_servers(&self) -> Vec<(String, Result<std::time::Duration, String>)> {
        self.servers.check()
    }

    pub fn cache_dir(&self) -> &std::path::Path {
        self.servers.cache_dir()
    }
}

/// `--path-map FROM=TO`.
#[derive(Clone)]
pub struct PathMap {
    from: BString,
    to: BString,
}

impl PathMap {
    fn apply(&self, path: &[u8]) -> Option<BString> {
        path::strip_prefix(path, &self.from).map(|rest| {
            if rest.is_empty() {
                self.to.clone()
            } else {
                path::join(&self.to, rest)
            }
        })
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
