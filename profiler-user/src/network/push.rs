//! Sending profiles to Pyroscope's ingest API. While the server is down the profiles wait in a queue, and when the
//! queue is full the oldest are dropped.

use super::{PushedProfile, Shutdown};
use anyhow::{Context, Result, bail};
use reqwest::{Client, StatusCode, header::CONTENT_TYPE, redirect::Policy};
use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};
use tokio::{sync::Notify, time::sleep};
use url::Url;

const MAX_QUEUED_PROFILES: usize = 360;
const MAX_QUEUED_BYTES: usize = 16 << 20;
const SEND_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_secs(3);

pub struct Pusher {
    client: Client,
    url: Url,
    queue: Mutex<Queue>,
    /// Wakes the sending task when a profile is added.
    added: Notify,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<PushedProfile>,
    /// The profile that is being sent. It stays here until the server has taken or refused it.
    sending: Option<PushedProfile>,
    dropped: u64,
}

impl Queue {
    fn add(&mut self, profile: PushedProfile) {
        self.waiting.push_back(profile);
        let mut bytes: usize = self.waiting.iter().map(|profile| profile.body.len()).sum();
        while bytes > MAX_QUEUED_BYTES || self.waiting.len() > MAX_QUEUED_PROFILES {
            if let Some(oldest) = self.waiting.pop_front() {
                bytes -= oldest.body.len();
            }
            self.count_drop("the receiver has been down too long");
        }
    }

    /// Warns at the first drop, the second, the fourth and so on, so that a long outage does not flood the log.
    fn count_drop(&mut self, cause: &str) {
        self.dropped += 1;
        if self.dropped.is_power_of_two() {
            log::warn!("profiles dropped so far: {}; {cause}", self.dropped);
        }
    }
}

/// Returns the URL to post to. It gets an application name with a `host` label, unless `url` has a name of its own.
fn endpoint(url: &str, host: &str) -> Result<Url> {
    let mut url = Url::parse(url)?;
    let base_path = url.path().trim_end_matches('/').trim_end_matches("/ingest");
    url.set_path(&format!("{base_path}/ingest"));
    if url.query_pairs().all(|(key, _)| key != "name") {
        // These characters are the syntax of Pyroscope's labels.
        let host = host.replace(['{', '}', ',', '='], "_");
        url.query_pairs_mut()
            .append_pair("name", &format!("lineheat{{host={host}}}"));
    }
    url.query_pairs_mut()
        .extend_pairs([("format", "pprof"), ("spyName", "lineheat")]);
    Ok(url)
}

impl Pusher {
    pub fn new(url: &str, host: &str) -> Result<Self> {
        #[allow(deprecated, reason = "the debuginfod client has ring anyway")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let url = endpoint(url, host)?;
        let mut builder = Client::builder()
            .timeout(SEND_TIMEOUT)
            .redirect(Policy::none());
        if url.scheme() == "http" {
            // Plain HTTP must work on a machine that has no certificates.
            builder = builder.tls_certs_only([]);
        }
        let client = builder
            .build()
            .context("cannot set up --push; install the system's certificates")?;
        Ok(Self {
            client,
            url,
            queue: Mutex::default(),
            added: Notify::new(),
        })
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, profile: PushedProfile) {
        self.queue().add(profile);
        self.added.notify_one();
    }

    /// Returns the profile whose last try failed, or else the oldest that waits.
    fn next_to_send(&self) -> Option<PushedProfile> {
        let mut queue = self.queue();
        if queue.sending.is_none() {
            queue.sending = queue.waiting.pop_front();
        }
        queue.sending.clone()
    }

    /// Sends profiles as they come. After the shutdown it returns once all are sent, or at the first failure.
    pub async fn run(&self, mut shutdown: Shutdown) {
        let mut is_down = false;
        loop {
            // The shutdown is checked before the queue, so that a profile added just before the shutdown is not missed.
            let is_last_try = shutdown.has_begun();
            let Some(profile) = self.next_to_send() else {
                if is_last_try {
                    return;
                }
                tokio::select! {
                    () = self.added.notified() => {}
                    () = shutdown.wait() => {}
                }
                continue;
            };
            let Err(error) = self.send(profile).await else {
                self.queue().sending = None;
                is_down = false;
                continue;
            };
            if !is_down {
                is_down = true;
                let server = self.url.origin().ascii_serialization();
                log::warn!("cannot push to {server}: {error:#}; profiles wait until it is back");
            }
            if is_last_try {
                return;
            }
            tokio::select! {
                () = sleep(RETRY_DELAY) => {}
                () = shutdown.wait() => {}
            }
        }
    }

    /// Sends one profile, and fails only if another try may help. A profile that is refused for good counts as dropped.
    async fn send(&self, profile: PushedProfile) -> Result<()> {
        let mut url = self.url.clone();
        url.query_pairs_mut()
            .append_pair("from", &profile.from.to_string())
            .append_pair("until", &profile.until.to_string());
        let request = self
            .client
            .post(url)
            .header(CONTENT_TYPE, "application/octet-stream")
            .body(Vec::from(profile.body));
        // The URL may hold a password, so it is taken out of the error.
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        let is_temporary = status.is_server_error()
            || status == StatusCode::REQUEST_TIMEOUT
            || status == StatusCode::TOO_MANY_REQUESTS;
        if is_temporary {
            bail!("it answers {status}");
        }
        if !status.is_success() {
            let cause = format!("the receiver answers {status}, so check the URL of --push");
            self.queue().count_drop(&cause);
        }
        Ok(())
    }

    /// Warns of the profiles that were dropped or are still queued, when the process ends.
    pub fn report_losses(&self) {
        let queue = self.queue();
        let lost = queue.dropped + queue.waiting.len() as u64 + u64::from(queue.sending.is_some());
        if lost != 0 {
            log::warn!("profiles that were dropped, and never pushed: {lost}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_profiles_are_dropped_and_counted() {
        for (size, kept) in [(10, MAX_QUEUED_PROFILES), (1 << 20, MAX_QUEUED_BYTES >> 20)] {
            let mut queue = Queue::default();
            for from in 0..400 {
                queue.add(PushedProfile {
                    from,
                    until: from,
                    body: vec![0; size].into(),
                });
            }
            let dropped = 400 - kept as u64;
            assert_eq!(queue.waiting.len(), kept);
            assert_eq!(queue.dropped, dropped);
            assert_eq!(queue.waiting[0].from, dropped);
        }
    }

    #[test]
    fn a_url_may_name_the_endpoint_or_the_application() {
        let url = |text| endpoint(text, "a,b").unwrap().to_string();
        assert_eq!(
            url("http://h:1"),
            "http://h:1/ingest?name=lineheat%7Bhost%3Da_b%7D&format=pprof&spyName=lineheat"
        );
        assert_eq!(
            url("http://h/p/ingest/?name=app"),
            "http://h/p/ingest?name=app&format=pprof&spyName=lineheat"
        );
    }
}
