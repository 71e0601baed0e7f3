//! The endpoint that pprof's tools, Parca and Pyroscope scrape.

use super::{MAX_SCRAPES, MAX_SECONDS, peers};
use base64::{Engine, prelude::BASE64_STANDARD};
use bstr::ByteSlice;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
    http::uri::Authority,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::{
    convert::Infallible,
    io::Write,
    net::IpAddr,
    os::unix::net::UnixStream,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};
use subtle::ConstantTimeEq;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, oneshot, watch},
    time::{sleep, timeout},
};

const PATH: &str = "/debug/pprof/profile";
/// As in Go.
const USUAL_SECONDS: u16 = 30;
const MAX_CONNECTIONS: u32 = 64;
const REQUEST_BYTES: usize = 8 << 10;
const TO_ASK: Duration = Duration::from_secs(5);
/// Beyond the longest scrape, for debuginfo to come and the answer to be read.
const TO_ANSWER: Duration = Duration::from_secs(120);

type Refusal = (StatusCode, String);

pub struct Scrapes {
    sampler: UnixStream,
    token: Option<String>,
    /// The user who started `serve`.
    owner: u32,
    /// A slot stays taken until its profile comes, even if the client has left.
    slots: Mutex<[Option<oneshot::Sender<Vec<u8>>>; MAX_SCRAPES]>,
}

impl Scrapes {
    pub fn new(sampler: UnixStream, token: Option<String>, owner: u32) -> Self {
        Self {
            sampler,
            token,
            owner,
            slots: Mutex::default(),
        }
    }

    pub fn answer(&self, slot: usize, body: Vec<u8>) {
        if let Some(client) = self
            .slots
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_mut(slot)
            .and_then(Option::take)
        {
            let _ = client.send(body);
        }
    }

    /// Until the sampler has ended, and every connection after it.
    pub async fn serve(self: &Arc<Self>, listener: TcpListener, mut ending: watch::Receiver<bool>) {
        let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        let accept = async {
            while let Ok(place) = Arc::clone(&connections).acquire_owned().await {
                let Ok((stream, _)) = listener.accept().await else {
                    // Descriptors may have run out.
                    sleep(TO_ASK).await;
                    continue;
                };
                let this = Arc::clone(self);
                tokio::spawn(async move {
                    this.converse(stream).await;
                    drop(place);
                });
            }
        };
        tokio::select! {
            () = accept => {}
            _ = ending.wait_for(|&has_ended| has_ended) => {}
        }
        *self.slots.lock().unwrap_or_else(PoisonError::into_inner) = Default::default();
        drop(listener);
        let _ = connections.acquire_many(MAX_CONNECTIONS).await;
    }

    async fn converse(&self, stream: TcpStream) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(TO_ASK)
            .max_buf_size(REQUEST_BYTES)
            .keep_alive(false);
        let addresses = stream
            .peer_addr()
            .ok()
            .zip(stream.local_addr().ok())
            .filter(|_| self.token.is_none());
        let user = addresses.and_then(|(client, server)| peers::owner(client, server));
        let service = service_fn(|request| self.respond(request, user));
        let connection = http.serve_connection(TokioIo::new(stream), service);
        let _ = timeout(
            Duration::from_secs(MAX_SECONDS.into()) + TO_ANSWER,
            connection,
        )
        .await;
    }

    /// `user` is the local user who asks, if that is known.
    async fn respond(
        &self,
        request: Request<Incoming>,
        user: Option<u32>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, kind, body) = match self.profile(&request, user).await {
            Ok(body) => (StatusCode::OK, "application/octet-stream", body),
            Err((status, text)) => (
                status,
                "text/plain; charset=utf-8",
                format!("{text}\n").into_bytes(),
            ),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        // With it, pprof shows the text of a refusal.
        headers.insert("x-go-pprof", HeaderValue::from_static("1"));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        Ok(response)
    }

    async fn profile(
        &self,
        request: &Request<Incoming>,
        user: Option<u32>,
    ) -> Result<Vec<u8>, Refusal> {
        self.admit(request, user)?;
        if request.uri().path() != PATH {
            return Err((StatusCode::NOT_FOUND, format!("there is only {PATH}")));
        } else if request.method() != Method::GET {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "use GET".to_owned()));
        }
        let mut query =
            url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let seconds = query
            .find(|(name, _)| name == "seconds")
            .map_or(Some(USUAL_SECONDS), |(_, value)| value.parse().ok());
        let seconds = seconds.filter(|seconds| (1..=MAX_SECONDS).contains(seconds));
        let seconds = seconds.ok_or_else(|| {
            (
                StatusCode::BAD_REQUEST,
                format!("seconds must be a whole number from 1 to {MAX_SECONDS}"),
            )
        })?;
        self.ask(seconds)?.await.map_err(|_| stopping())
    }

    fn admit(&self, request: &Request<Incoming>, user: Option<u32>) -> Result<(), Refusal> {
        let field = |name| {
            request
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        let Some(token) = &self.token else {
            if user != Some(self.owner) && user != Some(0) {
                let text = "only the user who started lineheat, and root, may ask; for others, start it with --token-file";
                return Err((StatusCode::UNAUTHORIZED, text.to_owned()));
            }
            // A web page can make a browser ask for any name that it has pointed at this address.
            let host = field(header::HOST).and_then(|host| host.parse::<Authority>().ok());
            let is_local = |name: &str| {
                name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            };
            return match host.is_none_or(|host| is_local(host.host())) {
                true => Ok(()),
                false => Err((
                    StatusCode::FORBIDDEN,
                    "ask by address or as localhost, or start it with --token-file".to_owned(),
                )),
            };
        };
        let given = field(header::AUTHORIZATION)
            .and_then(|text| text.split_once(' '))
            .and_then(|(scheme, text)| match &*scheme.to_ascii_lowercase() {
                "bearer" => Some(text.trim().as_bytes().to_vec()),
                "basic" => Some(
                    BASE64_STANDARD
                        .decode(text.trim())
                        .ok()?
                        .split_once_str(":")?
                        .1
                        .to_vec(),
                ),
                _ => None,
            });
        match given.is_some_and(|given| given.ct_eq(token.as_bytes()).into()) {
            true => Ok(()),
            false => Err((
                StatusCode::UNAUTHORIZED,
                "give the token, as a bearer token or as the password".to_owned(),
            )),
        }
    }

    fn ask(&self, seconds: u16) -> Result<oneshot::Receiver<Vec<u8>>, Refusal> {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        let busy = || {
            (
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MAX_SCRAPES} scrapes are under way; ask again later"),
            )
        };
        let slot = slots.iter().position(Option::is_none).ok_or_else(busy)?;
        let [low, high] = seconds.to_le_bytes();
        (&self.sampler)
            .write_all(&[slot as u8, low, high])
            .map_err(|_| stopping())?;
        let (client, profile) = oneshot::channel();
        slots[slot] = Some(client);
        Ok(profile)
    }
}

fn stopping() -> Refusal {
    (
        StatusCode::SERVICE_UNAVAILABLE,
        "lineheat is stopping".to_owned(),
    )
}
