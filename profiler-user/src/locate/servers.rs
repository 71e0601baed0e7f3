//! The bridge from lineheat's plain threads to the async debuginfod client.

use crate::{console, signals::Signals};
use debuginfod_client::{Artifact, Client, Config, Error, Progress};
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use std::{
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
    time::Duration,
};
use tokio::runtime::Runtime;

const SOURCES_AT_ONCE: usize = 32;
const SIGNAL_POLL: Duration = Duration::from_millis(50);

pub struct Servers {
    config: Config,
    client: Client,
    /// Started by the first request. Threads that block on it take turns to drive it.
    runtime: OnceLock<std::io::Result<Runtime>>,
    signals: Signals,
    warnings: Mutex<Vec<String>>,
}

impl Servers {
    pub fn new(offline: bool, signals: Signals) -> Self {
        let config = if offline { Config::from_env().offline() } else { Config::from_env() };
        Self {
            warnings: Mutex::new(config.warnings().to_vec()),
            client: Client::new(config.clone()),
            config,
            runtime: OnceLock::new(),
            signals,
        }
    }

    pub fn exist(&self) -> bool {
        !self.config.servers().is_empty()
    }

    pub fn cache_dir(&self) -> &Path {
        self.config.cache_dir()
    }

    /// A debug file or executable, from the cache or a server.
    pub fn binary(&self, build_id: &[u8], artifact: Artifact<'_>, label: &str) -> Option<PathBuf> {
        if !self.exist() {
            return self.cached(build_id, artifact, label);
        }
        let bar = Bar(console::progress_bar("{msg:30!} [{bar:25}] {bytes}/{total_bytes}", label));
        self.block_on(self.fetch(build_id, artifact, label, &bar))?
    }

    /// Sources by build-id and path, each from the cache or a server.
    pub fn sources(&self, wanted: &[(Vec<u8>, &Path)]) -> Vec<Option<PathBuf>> {
        let label = |path: &Path| format!("source {}", path.display());
        let mut found: Vec<_> =
            wanted.iter().map(|(id, path)| self.cached(id, Artifact::Source(path), &label(path))).collect();
        let missing: Vec<usize> = (0..found.len()).filter(|&index| found[index].is_none()).collect();
        if missing.is_empty() || !self.exist() {
            return found;
        }
        let bar = console::progress_bar("{msg:30!} [{bar:25}] {pos}/{len}", "sources");
        bar.set_length(missing.len() as u64);
        let mut fetches = stream::iter(missing)
            .map(async |index| {
                let (id, path) = &wanted[index];
                (index, self.fetch(id, Artifact::Source(path), &label(path), &()).await)
            })
            .buffer_unordered(SOURCES_AT_ONCE);
        self.block_on(async {
            while let Some((index, path)) = fetches.next().await {
                found[index] = path;
                bar.inc(1);
            }
        });
        found
    }

    pub fn check(&self) -> Vec<(String, Result<Duration, String>)> {
        self.block_on(self.client.check_servers()).unwrap_or_default()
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
        log::info!("{label}: {} the debuginfod cache", if found.is_some() { "found in" } else { "not in" });
        found
    }

    async fn fetch(&self, id: &[u8], artifact: Artifact<'_>, label: &str, progress: &dyn Progress) -> Option<PathBuf> {
        let fetched = self.client.fetch(id, artifact, progress).await;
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
        let runtime = self.runtime.get_or_init(|| tokio::runtime::Builder::new_current_thread().enable_all().build());
        let runtime = runtime.as_ref().map_err(|error| self.warn(error.to_string(), "from debuginfod")).ok()?;
        let abandoned = async {
            while !self.signals.abandoned() {
                tokio::time::sleep(SIGNAL_POLL).await;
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

struct Bar(ProgressBar);

impl Progress for Bar {
    fn update(&self, received: u64, total: Option<u64>) {
        self.0.set_length(total.unwrap_or(received));
        self.0.set_position(received);
    }
}
