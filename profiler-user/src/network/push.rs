//! Sending profiles to Pyroscope's ingest API. While that is down they wait, and the oldest are dropped.

use super::Pushed;
use anyhow::{Context, Result, anyhow};
use reqwest::{Client, StatusCode, header::CONTENT_TYPE, redirect::Policy};
use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use url::Url;

const MAX_PROFILES: usize = 360;
const MAX_BYTES: usize = 16 << 20;
const TO_SEND: Duration = Duration::from_secs(20);
const BETWEEN_TRIES: Duration = Duration::from_secs(3);

pub struct Pusher {
    client: Client,
    url: Url,
    queue: Mutex<Queue>,
    added: Notify,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Pushed>,
    /// The one that is on its way.
    sending: Option<Pushed>,
    dropped: u64,
}

impl Queue {
    fn add(&mut self, profile: Pushed) {
        self.waiting.push_back(profile);
        let mut bytes: usize = self.waiting.iter().map(|profile| profile.body.len()).sum();
        while bytes > MAX_BYTES || self.waiting.len() > MAX_PROFILES {
            bytes -= self
                .waiting
                .pop_front()
                .map_or(0, |oldest| oldest.body.len());
            self.count_drop("the receiver has been down too long");
        }
    }

    fn count_drop(&mut self, cause: &str) {
        self.dropped += 1;
        if self.dropped.is_power_of_two() {
            log::warn!("profiles dropped so far: {}; {cause}", self.dropped);
        }
    }
}

/// The endpoint, with the application's name and labels unless the URL has its own.
fn endpoint(url: &str, host: &str) -> Result<Url> {
    let mut url = Url::parse(url)?;
    url.set_path(&format!(
        "{}/ingest",
        url.path().trim_end_matches('/').trim_end_matches("/ingest")
    ));
    if url.query_pairs().all(|(key, _)| key != "name") {
        url.query_pairs_mut().append_pair(
            "name",
            &format!(
                "lineheat{{host={}}}",
                host.replace(['{', '}', ',', '='], "_")
            ),
        );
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
        let client = Client::builder().timeout(TO_SEND).redirect(Policy::none());
        // Plain HTTP must work on a machine that has no certificates.
        let client = if url.scheme() == "http" {
            client.tls_certs_only([])
        } else {
            client
        };
        let client = client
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

    pub fn add(&self, profile: Pushed) {
        self.queue().add(profile);
        self.added.notify_one();
    }

    fn next(&self) -> Option<Pushed> {
        let queue = &mut *self.queue();
        queue.sending = queue.sending.take().or_else(|| queue.waiting.pop_front());
        queue.sending.clone()
    }

    /// Until the sampler has ended, and all is sent or the receiver has failed once more.
    pub async fn run(&self, mut ending: watch::Receiver<bool>) {
        let mut is_down = false;
        loop {
            let has_ended = *ending.borrow();
            let sent = match self.next() {
                Some(profile) => Some(self.send(profile).await),
                None => None,
            };
            match &sent {
                Some(Ok(())) => {
                    self.queue().sending = None;
                    is_down = false;
                    continue;
                }
                Some(Err(error)) if !std::mem::replace(&mut is_down, true) => {
                    log::warn!(
                        "cannot push to {}: {error:#}; profiles wait until it is back",
                        self.url.origin().ascii_serialization()
                    );
                }
                _ => {}
            }
            if has_ended {
                return;
            }
            tokio::select! {
                () = self.added.notified(), if sent.is_none() => {}
                () = sleep(BETWEEN_TRIES), if sent.is_some() => {}
                _ = ending.wait_for(|&has_ended| has_ended) => {}
            }
        }
    }

    /// It fails if another try may help.
    async fn send(&self, Pushed { from, until, body }: Pushed) -> Result<()> {
        let mut url = self.url.clone();
        url.query_pairs_mut()
            .extend_pairs([("from", from.to_string()), ("until", until.to_string())]);
        let request = self
            .client
            .post(url)
            .header(CONTENT_TYPE, "application/octet-stream")
            .body(Vec::from(body));
        match request
            .send()
            .await
            .map_err(reqwest::Error::without_url)?
            .status()
        {
            status if status.is_success() => {}
            status
                if status.is_server_error()
                    || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS]
                        .contains(&status) =>
            {
                return Err(anyhow!("it answers {status}"));
            }
            status => self.queue().count_drop(&format!(
                "the receiver answers {status}, so check the URL of --push"
            )),
        }
        Ok(())
    }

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
        for (size, kept) in [(10, MAX_PROFILES), (1 << 20, MAX_BYTES >> 20)] {
            let mut queue = Queue::default();
            (0..400).for_each(|from| {
                queue.add(Pushed {
                    from,
                    until: from,
                    body: vec![0; size].into(),
                })
            });
            assert_eq!(
                (queue.waiting.len(), queue.dropped, queue.waiting[0].from),
                (kept, 400 - kept as u64, 400 - kept as u64)
            );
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
