//! Lets lineheat's ordinary threads download files through the async debuginfod client.

use super::{
    SearchPaths, lock,
    priority::{DownloadMonitor, LOW_PRIORITY_TIMEOUT, Priority},
};
use crate::{console, signals::Signals};
use debuginfod_client::{Artifact, Client, Config, Error, Progress};
use futures_util::{StreamExt, stream};
use rustc_hash::FxHashSet;
use std::{
    cell::RefCell,
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
    thread,
    time::{Duration, Instant},
};
use tokio::runtime::{self, Runtime};

const MAX_CONCURRENT_SOURCES: usize = 32;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The user is told of a download from which no data has arrived for this long.
const IDLE_TIME_BEFORE_NOTE: Duration = Duration::from_secs(2);

/// The debuginfod servers and their cache.
pub struct Servers {
    config: Config,
    client: Client,
    /// The runtime, which the first request starts. Threads that block on it take turns to drive
    /// it.
    runtime: OnceLock<io::Result<Runtime>>,
    signals: Signals,
    warnings: Mutex<Vec<String>>,
    waits_for_all: bool,
    /// The ids of the modules that hold little of the cost.
    cold_modules: Mutex<FxHashSet<String>>,
    /// The latest time at which some thread was waiting for a download of high priority.
    last_high_priority_wait: Mutex<Option<Instant>>,
}

/// A source file to ask the servers for.
pub struct SourceRequest<'a> {
    pub build_id: Vec<u8>,
    pub path: &'a Path,
    /// Whether the file holds little of the cost.
    pub is_cold: bool,
}

/// A description of the downloads that a thread is still waiting for.
struct Pending {
    priority: Priority,
    label: String,
}

impl SourceRequest<'_> {
    fn artifact(&self) -> Artifact<'_> {
        Artifact::Source(self.path)
    }

    fn label(&self) -> String {
        format!("source {}", self.path.display())
    }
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
            cold_modules: Mutex::default(),
            last_high_priority_wait: Mutex::default(),
        }
    }

    /// Whether there is any server to ask.
    pub fn are_configured(&self) -> bool {
        !self.config.servers().is_empty()
    }

    pub fn cache_dir(&self) -> &Path {
        self.config.cache_dir()
    }

    pub fn set_cold_modules(&self, module_ids: FxHashSet<String>) {
        *lock(&self.cold_modules) = module_ids;
    }

    /// Returns the path of a debug file or an executable, from the cache or a server.
    /// `label` names the file in messages.
    pub fn binary(
        &self,
        module_id: &str,
        build_id: &[u8],
        artifact: Artifact<'_>,
        label: &str,
    ) -> Option<PathBuf> {
        if !self.are_configured() {
            return self.cached(build_id, artifact, label);
        }
        let bar = console::progress_bar("{msg:30!} [{bar:25}] {bytes}/{total_bytes}", label);
        let monitor = DownloadMonitor::new(bar);
        let has_stalled = self.client.has_stalled(build_id, artifact);
        // A download may start during the recording, before the cost of its module is known.
        let pending = || Pending {
            priority: Priority::of(lock(&self.cold_modules).contains(module_id), has_stalled),
            label: label.to_owned(),
        };
        let fetched = self.block_on(async {
            tokio::select! {
                biased;
                path = self.fetch(build_id, artifact, label, &monitor) => path,
                () = self.until_too_slow(&monitor, pending) => {
                    self.record_stall(build_id, artifact);
                    None
                }
            }
        });
        fetched
            .flatten()
            .or_else(|| self.client.cached(build_id, artifact))
    }

    /// Returns the path of each source, from the cache or a server. Earlier requests go out first.
    pub fn sources(&self, requests: &[SourceRequest]) -> Vec<Option<PathBuf>> {
        let mut paths: Vec<Option<PathBuf>> = requests
            .iter()
            .map(|request| self.cached(&request.build_id, request.artifact(), &request.label()))
            .collect();
        if self.are_configured() && paths.contains(&None) {
            self.download_missing_sources(requests, &mut paths);
        }
        paths
    }

    /// Fills in the empty entries of `paths`, which has one entry for each request.
    fn download_missing_sources(&self, requests: &[SourceRequest], paths: &mut [Option<PathBuf>]) {
        let mut priorities = BTreeMap::new();
        for (index, request) in requests.iter().enumerate() {
            if paths[index].is_none() {
                let has_stalled = self
                    .client
                    .has_stalled(&request.build_id, request.artifact());
                priorities.insert(index, Priority::of(request.is_cold, has_stalled));
            }
        }
        let missing: Vec<usize> = priorities.keys().copied().collect();
        let unfinished = RefCell::new(priorities);

        let total = missing.len() as u64;
        let bar = console::progress_bar("{msg:30!} [{bar:25}] {pos}/{len}", "sources");
        let monitor = DownloadMonitor::new(bar);
        monitor.bar.set_length(total);

        let download = async |index: usize| {
            let request = &requests[index];
            let label = request.label();
            let path = self
                .fetch(&request.build_id, request.artifact(), &label, &())
                .await;
            (index, path)
        };
        let mut downloads = stream::iter(missing)
            .map(download)
            .buffer_unordered(MAX_CONCURRENT_SOURCES);
        let download_all = async {
            while let Some((index, path)) = downloads.next().await {
                paths[index] = path;
                unfinished.borrow_mut().remove(&index);
                monitor.update(total - unfinished.borrow().len() as u64, Some(total));
            }
        };
        let pending = || pending_sources(requests, &unfinished.borrow());
        self.block_on(async {
            tokio::select! {
                biased;
                () = download_all => {}
                () = self.until_too_slow(&monitor, pending) => {
                    for &index in unfinished.borrow().keys() {
                        let request = &requests[index];
                        self.record_stall(&request.build_id, request.artifact());
                    }
                }
            }
        });
    }

    /// Completes, with a warning, once the pending downloads are too slow for their priority.
    async fn until_too_slow(&self, monitor: &DownloadMonitor, pending: impl Fn() -> Pending) {
        let mut has_told_user = false;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            // A download delays nobody while the target is still running.
            if self.signals.is_recording() {
                continue;
            }
            let Pending { priority, label } = pending();
            if priority == Priority::High || self.waits_for_all {
                *lock(&self.last_high_priority_wait) = Some(Instant::now());
            } else if self.is_waiting_for_high_priority() {
                // The user has to wait in any case, so this download costs no extra time.
                continue;
            } else if monitor.should_give_up(priority) {
                lock(&self.warnings).push(format!(
                    "went on without {label}, as debuginfod is slow to send it; --fetch-all waits"
                ));
                return;
            }
            if !has_told_user && monitor.idle_time() >= IDLE_TIME_BEFORE_NOTE {
                has_told_user = true;
                self.note_waiting_for(&label);
            }
        }
    }

    fn is_waiting_for_high_priority(&self) -> bool {
        lock(&self.last_high_priority_wait).is_some_and(|time| time.elapsed() < 3 * POLL_INTERVAL)
    }

    fn note_waiting_for(&self, label: &str) {
        let how_to_skip = if self.signals.can_abandon() {
            "Ctrl-C goes on without it"
        } else {
            "--offline does without"
        };
        console::note(&format!(
            "waiting for debuginfod to send {label}; {how_to_skip}"
        ));
    }

    /// Records that a download stalled. An existing record is not renewed, so that it expires and
    /// the file gets its full wait again now and then.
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
        warnings.append(&mut lock(&self.warnings));
        warnings
    }

    fn cached(&self, build_id: &[u8], artifact: Artifact<'_>, label: &str) -> Option<PathBuf> {
        let path = self.client.cached(build_id, artifact);
        match path {
            Some(_) => log::info!("{label}: found in the debuginfod cache"),
            None => log::info!("{label}: not in the debuginfod cache"),
        }
        path
    }

    async fn fetch(
        &self,
        build_id: &[u8],
        artifact: Artifact<'_>,
        label: &str,
        progress: &dyn Progress,
    ) -> Option<PathBuf> {
        let start = Instant::now();
        let fetched = self.client.fetch(build_id, artifact, progress).await;
        let has_failed = matches!(fetched, Err(Error::ServersFailed { .. }));
        if has_failed && start.elapsed() > LOW_PRIORITY_TIMEOUT {
            self.record_stall(build_id, artifact);
        }
        match &fetched {
            Ok(path) => log::info!("{label}: debuginfod gave {}", path.display()),
            Err(error @ (Error::NotFound | Error::NoServers)) => log::info!("{label}: {error}"),
            Err(error) => self.warn(&error.to_string(), label),
        }
        fetched.ok()
    }

    /// Warns of each error once, however many files it affects.
    fn warn(&self, error: &str, label: &str) {
        log::info!("{label}: {error}");
        let mut warnings = lock(&self.warnings);
        if !warnings.iter().any(|warning| warning.ends_with(error)) {
            warnings.push(format!("cannot fetch {label}: {error}"));
        }
    }

    /// Runs `work` to its end, or until the user abandons downloads.
    fn block_on<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let runtime = match self.runtime() {
            Ok(runtime) => runtime,
            Err(error) => {
                self.warn(&error, "from debuginfod");
                return None;
            }
        };
        let abandoned = async {
            while !self.signals.abandoned() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            self.warn("downloads were abandoned", "everything");
        };
        // The work is polled first, so that cached files are still used after a Ctrl-C.
        runtime.block_on(async {
            tokio::select! {
                biased;
                result = work => Some(result),
                () = abandoned => None,
            }
        })
    }

    /// Returns the runtime, or the reason why it cannot be used now.
    fn runtime(&self) -> Result<&Runtime, String> {
        let start = || runtime::Builder::new_current_thread().enable_all().build();
        let runtime = self.runtime.get_or_init(start);
        let runtime = runtime.as_ref().map_err(|error| error.to_string())?;
        // tokio panics if it cannot start a thread for a DNS lookup, so try starting one first.
        let trial = thread::Builder::new()
            .spawn(|| {})
            .map_err(|error| format!("no thread can be started: {error}"))?;
        let _ = trial.join();
        Ok(runtime)
    }
}

/// Describes the `unfinished` requests, which are given by index and priority.
fn pending_sources(requests: &[SourceRequest], unfinished: &BTreeMap<usize, Priority>) -> Pending {
    let mut label = match unfinished.first_key_value() {
        Some((&first, _)) => requests[first].label(),
        None => String::new(),
    };
    if unfinished.len() > 1 {
        label += &format!(" and {} more", unfinished.len() - 1);
    }
    Pending {
        priority: unfinished.values().copied().max().unwrap_or(Priority::High),
        label,
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // A plain drop would wait for DNS lookups that may never end.
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
