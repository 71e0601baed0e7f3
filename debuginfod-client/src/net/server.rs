//! A server and whether it is still worth asking in this run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::SetOnce;

use super::fault::Fault;
use super::transport::Transport;
use crate::Config;
use crate::config::urls::ServerUrl;

const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
/// This is a real route with a build ID that no file has, so a working server answers 404.
const CHECK_ROUTE: &str = "buildid/0000000000000000000000000000000000000000/debuginfo";

pub(crate) struct Server {
    pub(crate) url: ServerUrl,
    /// The fault for which the server is no longer asked.
    dropped_for: SetOnce<Fault>,
    /// Whether the caller has been warned that the server was dropped.
    is_reported: AtomicBool,
    has_delivered: AtomicBool,
}

impl Server {
    pub(crate) fn new(url: ServerUrl) -> Self {
        Self {
            url,
            dropped_for: SetOnce::new(),
            is_reported: false.into(),
            has_delivered: false.into(),
        }
    }

    pub(crate) fn note_delivery(&self) {
        self.has_delivered.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_delivered(&self) -> bool {
        self.has_delivered.load(Ordering::Relaxed)
    }

    /// Tests the server, and returns its response time or its fault. The wait is limited to
    /// `patience`, and to three seconds.
    pub(crate) async fn check(
        &self,
        config: &Config,
        transport: &Transport,
        patience: Duration,
    ) -> Result<Duration, String> {
        let start = Instant::now();
        let patience = patience.min(CHECK_TIMEOUT);
        let opening = transport.open(config, &self.url, CHECK_ROUTE, None);
        match tokio::time::timeout(patience, opening).await {
            Ok(Err(Fault::NotFound)) => Ok(start.elapsed()),
            Ok(Err(fault)) => Err(fault.to_string()),
            Ok(Ok(_)) => Err("claims to have any file, so it is not a debuginfod server".into()),
            Err(_) => Err(format!("no answer within {} s", patience.as_secs())),
        }
    }

    /// Ends the requests in flight and refuses later ones. The first reason stays.
    pub(crate) fn drop_for_the_run(&self, fault: &Fault) {
        let _ = self.dropped_for.set(fault.clone());
    }

    /// Completes once the server is dropped, with the reason.
    pub(crate) async fn dropped(&self) -> Fault {
        self.dropped_for.wait().await.clone()
    }

    /// Returns a warning at the first call after the server was dropped.
    pub(crate) fn take_warning(&self) -> Option<String> {
        let fault = self.dropped_for.get()?;
        if self.is_reported.swap(true, Ordering::Relaxed) {
            return None;
        }
        Some(format!(
            "not asking debuginfod server {} again in this run: {fault}",
            self.url
        ))
    }
}
