//! The client, which looks in the cache first and then asks the servers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::join_all;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::cache::{self, Entry};
use crate::net::race::Race;
use crate::net::server::Server;
use crate::net::transport::Transport;
use crate::progress::Logged;
use crate::query::Query;
use crate::{Artifact, Config, Error, Progress};

/// Fetches files by build ID.
///
/// Clones are cheap. They share connections and the knowledge of which servers are down.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    config: Config,
    servers: Vec<Server>,
    transport: Transport,
    cache_maintained: OnceCell<()>,
}

impl Client {
    /// Makes a client, without any I/O.
    pub fn new(config: Config) -> Client {
        Client(Arc::new(Shared {
            servers: config.urls.iter().cloned().map(Server::new).collect(),
            config,
            transport: Transport::default(),
            cache_maintained: OnceCell::new(),
        }))
    }

    /// Looks in the cache only. An entry that fails the checks counts as absent.
    pub fn cached(&self, build_id: &[u8], artifact: Artifact<'_>) -> Option<PathBuf> {
        let query = Query::new(build_id, artifact).ok()?;
        Entry::new(self.0.config.cache_dir(), &query).find(&query)
    }

    /// Returns the path of the file in the cache, downloading it if need be.
    ///
    /// Dropping the future cancels the requests and leaves no partial file.
    pub async fn fetch(
        &self,
        build_id: &[u8],
        artifact: Artifact<'_>,
        progress: &dyn Progress,
    ) -> Result<PathBuf, Error> {
        let Shared {
            config,
            servers,
            transport,
            ..
        } = &*self.0;
        let query = &Query::new(build_id, artifact)?;
        let entry = Entry::new(config.cache_dir(), query);
        if let Some(path) = entry.find(query) {
            return Ok(path);
        }
        if servers.is_empty() {
            return Err(Error::NoServers);
        }
        if entry.is_recent_miss(config.fingerprint()) {
            return Err(Error::NotFound);
        }
        self.maintain_cache_once().await;

        let logged = Logged::new(progress, query);
        let progress = if config.log_progress {
            &logged
        } else {
            progress
        };
        let race = Race {
            config,
            transport,
            query,
            entry: &entry,
            progress,
        };
        let outcome = race.run(servers).await;
        if let Err(Error::NotFound) = outcome {
            // An unrecorded miss only costs another request.
            let _ = entry.record_miss(config.fingerprint());
        }
        let download = outcome?;
        spawn_blocking(move || entry.publish(download.staged, download.modified))
            .await
            .unwrap_or_else(|error| Err(io::Error::other(error)))
            .map_err(|cause| Error::CacheWrite {
                dir: config.cache_dir().to_owned(),
                cause,
            })
    }

    /// Notes in the cache that the caller gave up waiting for the file.
    pub fn record_stall(&self, build_id: &[u8], artifact: Artifact<'_>) {
        if let Ok(query) = Query::new(build_id, artifact) {
            // An unrecorded stall only costs another wait.
            let _ = Entry::new(self.0.config.cache_dir(), &query)
                .record_stall(self.0.config.fingerprint());
        }
    }

    /// Whether a stall was recorded for the file and these servers within the miss period.
    ///
    /// [`fetch`](Self::fetch) asks all the same. How long to wait is up to the caller.
    pub fn has_stalled(&self, build_id: &[u8], artifact: Artifact<'_>) -> bool {
        let config = &self.0.config;
        Query::new(build_id, artifact).is_ok_and(|query| {
            Entry::new(config.cache_dir(), &query).is_recent_stall(config.fingerprint())
        })
    }

    /// Asks all servers at once whether they work, for at most three seconds.
    ///
    /// Gives each server, as [`Config::servers`] does, with its response time or
    /// its fault. Touches neither the cache nor the set of dropped servers.
    pub async fn check_servers(&self) -> Vec<(String, Result<Duration, String>)> {
        let Shared {
            config,
            servers,
            transport,
            ..
        } = &*self.0;
        let checks = servers
            .iter()
            .map(|server| server.check(config, transport, Duration::MAX));
        config
            .servers()
            .into_iter()
            .zip(join_all(checks).await)
            .collect()
    }

    /// Returns a warning for each server that was dropped since the last call. A dropped server is
    /// not asked again by this client.
    pub fn take_warnings(&self) -> Vec<String> {
        self.0
            .servers
            .iter()
            .filter_map(Server::take_warning)
            .collect()
    }

    /// Sets the cache up and sweeps it. This runs before the first download, so that the sweep
    /// cannot remove that download.
    async fn maintain_cache_once(&self) {
        let maintain = || async {
            let root = self.0.config.cache_dir().to_owned();
            // An unwritable cache is reported when there is something to store.
            let _ = spawn_blocking(move || cache::maintain(&root)).await;
        };
        self.0.cache_maintained.get_or_init(maintain).await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("Client")
            .field(&self.0.config)
            .finish()
    }
}
