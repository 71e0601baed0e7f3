//! Asks all servers at once and keeps the first sound answer.
//!
//! The first server to send body bytes takes the turn to download. The others
//! keep their replies open, and take over if it fails or stalls.

use std::io::{self, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::fault::Fault;
use super::reply::Reply;
use super::server::Server;
use super::transport::Transport;
use crate::cache::{Entry, Staged};
use crate::ima::{Refusal, Signature};
use crate::query::Query;
use crate::text::log;
use crate::verify::{self, Defect};
use crate::{Config, Error, Progress};

/// How long a download may stall before the next server starts beside it.
const STALL: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A complete and checked file, not yet visible in the cache.
pub(crate) struct Download {
    pub(crate) staged: Staged,
    pub(crate) modified: Option<SystemTime>,
}

enum Failure {
    Server(Fault),
    /// No other server can help with this one.
    Disk(io::Error),
}

impl<T: Into<Fault>> From<T> for Failure {
    fn from(fault: T) -> Self {
        Self::Server(fault.into())
    }
}

pub(crate) struct Race<'a> {
    pub(crate) config: &'a Config,
    pub(crate) transport: &'a Transport,
    pub(crate) query: &'a Query<'a>,
    pub(crate) entry: &'a Entry,
    pub(crate) progress: &'a dyn Progress,
}

impl Race<'_> {
    pub(crate) async fn run(&self, servers: &[Server]) -> Result<Download, Error> {
        let turn = Mutex::new(());
        let mut running = FuturesUnordered::new();
        for (index, server) in servers.iter().enumerate() {
            let turn = &turn;
            running.push(async move {
                tokio::select! {
                    biased;
                    fault = server.dropped() => (index, Err(fault.into())),
                    outcome = self.ask_with_retries(server, turn) => (index, outcome),
                }
            });
        }
        let mut faults = Vec::new();
        while let Some((index, outcome)) = running.next().await {
            match outcome {
                Ok(download) => return Ok(download),
                Err(Failure::Server(fault)) => faults.push((index, fault)),
                Err(Failure::Disk(cause)) => {
                    return Err(Error::CacheWrite {
                        dir: PathBuf::from(self.config.cache_dir()),
                        cause,
                    });
                }
            }
        }
        Err(verdict(servers, faults))
    }

    async fn ask_with_retries(
        &self,
        server: &Server,
        turn: &Mutex<()>,
    ) -> Result<Download, Failure> {
        let mut retries_left = self.config.retry_limit;
        loop {
            self.log(server, "asking");
            let fault = match self.ask(server, turn).await {
                Err(Failure::Server(fault)) => fault,
                Err(failure) => return Err(failure),
                Ok(download) => {
                    self.log(server, "delivered");
                    server.note_delivery();
                    return Ok(download);
                }
            };
            self.log(server, &fault);
            if retries_left == 0 || !fault.is_worth_a_retry() {
                if self.is_down(server, &fault).await {
                    server.drop_for_the_run(&fault);
                }
                return Err(fault.into());
            }
            retries_left -= 1;
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Whether the fault lies with the server as a whole, and not with one file.
    async fn is_down(&self, server: &Server, fault: &Fault) -> bool {
        match *fault {
            Fault::Silent(_) if server.has_delivered() => false,
            Fault::Silent(patience) => server
                .check(self.config, self.transport, patience)
                .await
                .is_err(),
            _ => matches!(fault, Fault::Unreachable { .. }),
        }
    }

    async fn ask(&self, server: &Server, turn: &Mutex<()>) -> Result<Download, Failure> {
        let Config {
            idle_timeout,
            max_time,
            ..
        } = *self.config;
        let start = tokio::time::Instant::now();
        let route = self.query.route();
        let size_limit = self.config.size_limit(self.query.artifact);
        // No reply within MAXTIME is silence too, or each file would wait for it anew.
        let patience = idle_timeout.min(max_time);
        let reply = timeout(
            patience,
            self.transport
                .open(self.config, &server.url, &route, size_limit),
        )
        .await
        .map_err(|_| Fault::Silent(patience))??;
        if reply.is_html && !verify::may_be_html(self.query.artifact) {
            return Err(Defect::Html.into());
        }
        // What can be refused without the file is refused before it is downloaded.
        let signature = server
            .url
            .needs_signatures
            .then(|| Signature::parse(reply.signature.as_deref()))
            .transpose()?;
        if signature.is_some() && self.config.keys.is_empty() {
            return Err(Refusal::NoKeys.into());
        }
        let download = tokio::time::timeout_at(start + max_time, self.receive(reply, turn))
            .await
            .map_err(|_| Fault::OutOfTime(max_time))??;
        signature
            .map(|signature| self.config.keys.verify(&download.staged.file, &signature))
            .transpose()?;
        Ok(download)
    }

    async fn receive(&self, mut reply: Reply, turn: &Mutex<()>) -> Result<Download, Failure> {
        self.check_size(reply.length.unwrap_or(0))?;
        let mut next = self.next_chunk(&mut reply).await?;
        let mut my_turn = Some(turn.lock().await);
        let mut staged = self.entry.stage().map_err(Failure::Disk)?;
        let mut received = 0;
        while let Some(chunk) = next {
            received += chunk.len() as u64;
            self.check_size(received)?;
            staged.file.write_all(&chunk).map_err(Failure::Disk)?;
            my_turn = my_turn.or_else(|| turn.try_lock().ok());
            if my_turn.is_some() {
                self.progress.update(received, reply.length);
            }
            let mut pending = pin!(self.next_chunk(&mut reply));
            next = match timeout(STALL, &mut pending).await {
                Ok(chunk) => chunk?,
                Err(_) => {
                    my_turn = None;
                    pending.await?
                }
            };
        }
        if let Some(length) = reply.length.filter(|&length| length != received) {
            return Err(Fault::Interrupted(format!("got {received} bytes of {length}")).into());
        }
        verify::check(&staged.file, self.query)?;
        Ok(Download {
            staged,
            modified: reply.modified,
        })
    }

    async fn next_chunk(&self, reply: &mut Reply) -> Result<Option<Vec<u8>>, Fault> {
        let patience = self.config.idle_timeout;
        timeout(patience, reply.chunk())
            .await
            .map_err(|_| Fault::Silent(patience))?
    }

    fn check_size(&self, size: u64) -> Result<(), Fault> {
        match self.config.size_limit(self.query.artifact) {
            Some(limit) if size > limit => Err(Fault::TooLarge(limit)),
            _ => Ok(()),
        }
    }

    fn log(&self, server: &Server, event: impl std::fmt::Display) {
        if self.config.log_requests {
            log(format_args!(
                "{}/{}: {event}",
                server.url,
                self.query.route()
            ));
        }
    }
}

/// Sums up the faults, each with its server's index. A 404 never masks a failure.
fn verdict(servers: &[Server], mut faults: Vec<(usize, Fault)>) -> Error {
    faults.sort_by_key(|&(index, _)| index);
    let mut error = Error::NotFound;
    for (_, fault) in &faults {
        match *fault {
            Fault::NotFound => {}
            Fault::TooLarge(limit) => error = Error::TooLarge { limit },
            _ => {
                let named = servers.iter().zip(&faults);
                let faults =
                    named.map(|(server, (_, fault))| (server.url.to_string(), fault.to_string()));
                return Error::ServersFailed {
                    faults: faults.collect(),
                };
            }
        }
    }
    error
}
