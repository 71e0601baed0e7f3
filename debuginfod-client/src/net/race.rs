//! Asking all servers at once, and keeping the first valid answer.
//!
//! The first server to send body bytes takes the *turn*, a lock that lets it download and report
//! progress. The others keep their replies open, and one takes over if that server fails or stalls.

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
    /// The cache cannot be written, so no other server can help.
    Disk(io::Error),
}

impl<T: Into<Fault>> From<T> for Failure {
    fn from(fault: T) -> Self {
        Self::Server(fault.into())
    }
}

/// One request for one file, to all servers.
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
        Err(combine_faults(servers, faults))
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
            // A server that has delivered before may only be slow to extract this file.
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
        // A wait for the reply that exceeds `DEBUGINFOD_MAXTIME` counts as silence too. Otherwise a
        // dead server would not be dropped, and each file would wait for it again.
        let patience = idle_timeout.min(max_time);
        let opening = self
            .transport
            .open(self.config, &server.url, &route, size_limit);
        let reply = timeout(patience, opening)
            .await
            .map_err(|_| Fault::Silent(patience))??;
        if reply.is_html && !verify::may_be_html(self.query.artifact) {
            return Err(Defect::Html.into());
        }
        let signature = self.required_signature(server, &reply)?;
        let download = tokio::time::timeout_at(start + max_time, self.receive(reply, turn))
            .await
            .map_err(|_| Fault::OutOfTime(max_time))??;
        if let Some(signature) = signature {
            self.config.keys.verify(&download.staged.file, &signature)?;
        }
        Ok(download)
    }

    /// Returns the reply's signature if the server needs one. This fails before the download if the
    /// file could never be verified.
    fn required_signature(
        &self,
        server: &Server,
        reply: &Reply,
    ) -> Result<Option<Signature>, Refusal> {
        if !server.url.needs_signatures {
            return Ok(None);
        }
        let signature = Signature::parse(reply.signature.as_deref())?;
        if self.config.keys.is_empty() {
            return Err(Refusal::NoKeys);
        }
        Ok(Some(signature))
    }

    /// Downloads and checks the body. The download waits for the `turn`, and gives the turn up
    /// while it is stalled.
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

/// Turns the fault of every server, each with the server's index, into one error. A 404 never hides
/// a failure of another server.
fn combine_faults(servers: &[Server], mut faults: Vec<(usize, Fault)>) -> Error {
    faults.sort_by_key(|&(index, _)| index);
    let mut error = Error::NotFound;
    for (_, fault) in &faults {
        match *fault {
            Fault::NotFound => {}
            Fault::TooLarge(limit) => error = Error::TooLarge { limit },
            _ => {
                let describe = |(index, fault): &(usize, Fault)| {
                    (servers[*index].url.to_string(), fault.to_string())
                };
                return Error::ServersFailed {
                    faults: faults.iter().map(describe).collect(),
                };
            }
        }
    }
    error
}
