//! The bridge from lineheat's plain threads to the async debuginfod client.

use super::{
    SearchPaths,
    patience::{BRIEF, Watch, Worth},
};
use crate::{console, signals::Signals};
use debuginfod_client::{Artifact, Client, Config, Error, Progress};
use futures_util::{StreamExt, stream};
use rustc_hash::FxHashSet;
use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock, PoisonError},
    thread,
    time::{Duration, Instant},
};
use tokio::runtime::Runtime;

const SOURCES_AT_ONCE: usize = 32;
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
const BEFORE_TELLING: Duration = Duration::from_secs(2);

/// A source's build-id and path, and whether it is minor.
pub type WantedSource<'a> = (Vec<u8>, &'a Path, bool);

pub struct Servers {
    config: Config,
    client: Client,
    /// Started by the first request. Threads that block on it take turns to drive it.
    runtime: OnceLock<std::io::Result<Runtime>>,
    signals: Signals,
    warnings: Mutex<Vec<String>>,
    waits_for_all: bool,
    /// The ids of the minor modules.
    minor: Mutex<FxHashSet<String>>,
    /// When a major file was last seen to be on its way. Until it comes, waiting for others costs nothing.
    major_awaited: Mutex<Option<Instant>>,
}

impl Servers {
    pub fn new(paths: &SearchPaths, signals: Signals) -> Self {
        let config = if paths.offline {
            Config::from_env().offline()
        } else {
            Config::from_env()
        };
        Self {
            warnings: Mutex::new(config.warnings().to_vec()),
            client: Client::new(config.clone()),
            config,
            runtime: OnceLock::new(),
            signals,
            waits_for_all: paths.fetch_all,
            minor: Mutex::default(),
            major_awaited: Mutex::default(),
        }
    }

    pub fn exist(&self) -> bool {
        !self.config.servers().is_empty()
    }

    pub fn cache_dir(&self) -> &Path {
        self.config.cache_dir()
    }

    pub fn set_minor(&self, modules: FxHashSet<String>) {
        *self.minor.lock().unwrap_or_else(PoisonError::into_inner) = modules;
    }

    /// A debug file or executable for the `module` with that id, from the cache or a server.
    pub fn binary(
        &self,
        module: &str,
        build_id: &[u8],
        artifact: Artifact<'_>,
        label: &str,
    ) -> Option<PathBuf> {
        if !self.exist() {
            return self.cached(build_id, artifact, label);
        }
        let watch = Watch::new(console::progress_bar(
            "{msg:30!} [{bar:25}] {bytes}/{total_bytes}",
            label,
        ));
        let has_stalled = self.client.has_stalled(build_id, artifact);
        let awaited = || {
            let is_minor = self.minor.lock().is_ok_and(|minor| minor.contains(module));
            (Worth::of(is_minor, has_stalled), label.to_owned())
        };
        let fetched = self.block_on(async {
            tokio::select! {
                biased;
                path = self.fetch(build_id, artifact, label, &watch) => path,
                () = self.patience_ends(&watch, awaited) => {
                    self.record_stall(build_id, artifact);
                    None
                }
            }
        });
        fetched
            .flatten()
            .or_else(|| self.client.cached(build_id, artifact))
    }

    /// Each from the cache or a server. The hottest come first.
    pub fn sources(&self, wanted: &[WantedSource]) -> Vec<Option<PathBuf>> {
        let label = |index: usize| format!("source {}", wanted[index].1.display());
        let query = |index: usize| (&wanted[index].0[..], Artifact::Source(wanted[index].1));
        let mut found = Vec::from_iter(
            (0..wanted.len()).map(|at| self.cached(query(at).0, query(at).1, &label(at))),
        );
        let missing: Vec<usize> = (0..found.len())
            .filter(|&index| found[index].is_none())
            .collect();
        if missing.is_empty() || !self.exist() {
            return found;
        }
        let worth = |at: usize| {
            (
                at,
                Worth::of(
                    wanted[at].2,
                    self.client.has_stalled(query(at).0, query(at).1),
                ),
            )
        };
        let pending = RefCell::new(BTreeMap::from_iter(missing.iter().copied().map(worth)));
        let awaited = || {
            let pending = pending.borrow();
            let first = pending
                .keys()
                .next()
                .map(|&index| label(index))
                .unwrap_or_default();
            let others = if pending.len() > 1 {
                format!(" and {} more", pending.len() - 1)
            } else {
                String::new()
            };
            (
                pending.values().copied().max().unwrap_or(Worth::Major),
                first + &others,
            )
        };
        let watch = Watch::new(console::progress_bar(
            "{msg:30!} [{bar:25}] {pos}/{len}",
            "sources",
        ));
        let total = missing.len();
        watch.bar.set_length(total as u64);
        let fetch = async |index| {
            (
                index,
                self.fetch(query(index).0, query(index).1, &label(index), &())
                    .await,
            )
        };
        let mut fetches = stream::iter(missing)
            .map(fetch)
            .buffer_unordered(SOURCES_AT_ONCE);
        let fetch_all = async {
            while let Some((index, path)) = fetches.next().await {
                found[index] = path;
                pending.borrow_mut().remove(&index);
                watch.update((total - pending.borrow().len()) as u64, Some(total as u64));
            }
        };
        self.block_on(async {
            tokio::select! {
                biased;
                () = fetch_all => {}
                () = self.patience_ends(&watch, awaited) => {
                    pending.borrow().keys().for_each(|&index| self.record_stall(query(index).0, query(index).1));
                }
            }
        });
        found
    }

    /// Completes when what is `awaited`, with its worth and its label, is no longer worth the wait.
    async fn patience_ends(&self, watch: &Watch, awaited: impl Fn() -> (Worth, String)) {
        let mut has_told = false;
        loop {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            // While the target runs, nobody waits.
            if self.signals.is_recording() {
                continue;
            }
            let (worth, label) = awaited();
            let mut major_awaited = self
                .major_awaited
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            if worth == Worth::Major || self.waits_for_all {
                *major_awaited = Some(Instant::now());
            } else if major_awaited.is_some_and(|seen| seen.elapsed() < 3 * BETWEEN_LOOKS) {
                continue;
            } else if watch.is_hopeless(worth) {
                let warning = format!(
                    "went on without {label}, as debuginfod is slow to send it; --fetch-all waits"
                );
                return self
                    .warnings
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(warning);
            }
            if watch.silence() >= BEFORE_TELLING && !std::mem::replace(&mut has_told, true) {
                let way_out = if self.signals.can_abandon() {
                    "Ctrl-C goes on without it"
                } else {
                    "--offline does without"
                };
                console::note(&format!(
                    "waiting for debuginfod to send {label}; {way_out}"
                ));
            }
        }
    }

    /// The first record stands, so that a file gets its full wait again now and then.
    fn record_stall(&self, build_id: &[u8], artifact: Artifact<'_>) {
        if !self.client.has_stalled(build_id, artifact) {
            self.client.record_stall(build_id, artifact);
        }
    }

    pub fn check(&self) -> Vec<(String, Result<Duration, String>)> {
        self.block_on(self.client.check_servers())
            .unwrap_or_default()
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let mut warnings = self.client.take_warnings();
        if let Ok(mut own) = self.warnings.lock() {
            warnings.append(&mut own);
        }
        warnings
    }

    fn cached(&self, build_id: &[u8], artifact: Artifact<'_>, label: &str) -> Option<PathBuf> {
        let found = self.client.cached(build_id, artifact);
        log::info!(
            "{label}: {} the debuginfod cache",
            if found.is_some() {
                "found in"
            } else {
                "not in"
            }
        );
        found
    }

    async fn fetch(
        &self,
        id: &[u8],
        artifact: Artifact<'_>,
        label: &str,
        progress: &dyn Progress,
    ) -> Option<PathBuf> {
        let asked = Instant::now();
        let fetched = self.client.fetch(id, artifact, progress).await;
        if matches!(fetched, Err(Error::ServersFailed { .. })) && asked.elapsed() > BRIEF {
            self.record_stall(id, artifact);
        }
        match &fetched {
            Ok(path) => log::info!("{label}: debuginfod gave {}", path.display()),
            Err(error @ (Error::NotFound | Error::NoServers)) => log::info!("{label}: {error}"),
            Err(error) => self.warn(error.to_string(), label),
        }
        fetched.ok()
    }

    /// Warns of each fault once, however many files it hits.
    fn warn(&self, fault: String, label: &str) {
        log::info!("{label}: {fault}");
        if let Ok(mut warnings) = self.warnings.lock()
            && !warnings.iter().any(|warning| warning.ends_with(&fault))
        {
            warnings.push(format!("cannot fetch {label}: {fault}"));
        }
    }

    /// Runs `work` to its end, or until the user abandons downloads.
    fn block_on<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let runtime = self.runtime.get_or_init(|| {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
        });
        let runtime = runtime
            .as_ref()
            .map_err(|error| self.warn(error.to_string(), "from debuginfod"))
            .ok()?;
        // The runtime would panic for want of a thread to look up names on.
        let spare = thread::Builder::new()
            .spawn(|| {})
            .map(|thread| thread.join());
        let _ = spare
            .map_err(|error| {
                self.warn(
                    format!("no thread can be started: {error}"),
                    "from debuginfod",
                )
            })
            .ok()?;
        let abandoned = async {
            while !self.signals.abandoned() {
                tokio::time::sleep(BETWEEN_LOOKS).await;
            }
            self.warn("downloads were abandoned".to_owned(), "everything");
        };
        // The work comes first, so that what is cached is still used.
        runtime.block_on(async {
            tokio::select! {
                biased;
                done = work => Some(done),
                () = abandoned => None,
            }
        })
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // A plain drop would wait for name lookups that may never end.
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
