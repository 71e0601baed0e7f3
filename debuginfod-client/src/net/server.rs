//! A server and whether it is still worth asking in this run.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::SetOnce;

use super::fault::Fault;
use crate::config::urls::ServerUrl;

pub(crate) struct Server {
    pub(crate) url: ServerUrl,
    dropped_for: SetOnce<Fault>,
    is_reported: AtomicBool,
}

impl Server {
    pub(crate) fn new(url: ServerUrl) -> Self {
        Self { url, dropped_for: SetOnce::new(), is_reported: AtomicBool::new(false) }
    }

    /// Ends the requests in flight and refuses later ones. The first reason stays.
    pub(crate) fn drop_for_the_run(&self, fault: &Fault) {
        let _ = self.dropped_for.set(fault.clone());
    }

    /// Completes once the server is dropped, with the reason.
    pub(crate) async fn dropped(&self) -> Fault {
        self.dropped_for.wait().await.clone()
    }

    /// Tells of a drop once.
    pub(crate) fn take_warning(&self) -> Option<String> {
        let fault = self.dropped_for.get()?;
        let is_news = !self.is_reported.swap(true, Ordering::Relaxed);
        is_news.then(|| format!("not asking debuginfod server {} again in this run: {fault}", self.url))
    }
}
