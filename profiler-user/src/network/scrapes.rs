//! The HTTP endpoint that pprof's tools, Parca and Pyroscope scrape. It works like Go's `net/http/pprof`.

use super::{MAX_SCRAPES, ScrapeRequest, Shutdown, access::Access, messages::MAX_SECONDS};
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::{
    convert::Infallible,
    os::unix::net::UnixStream,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, oneshot},
    time::{sleep, timeout},
};

const PATH: &str = "/debug/pprof/profile";
/// The length of a scrape that does not give one. It is the same as in Go.
const DEFAULT_SECONDS: u16 = 30;
const MAX_CONNECTIONS: u32 = 64;
const MAX_REQUEST_BYTES: usize = 8 << 10;
/// How long a client may take to send its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a connection may last: the longest scrape, and two minutes to download debuginfo and send the answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(MAX_SECONDS as u64 + 120);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(5);

/// An HTTP error, with the text that explains it.
pub struct Refusal {
    status: StatusCode,
    text: String,
}

impl Refusal {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self {
            status,
            text: text.into(),
        }
    }

    fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "lineheat is stopping")
    }
}

/// For each scrape under way, the channel to the connection that waits for its profile.
type Slots = [Option<oneshot::Sender<Vec<u8>>>; MAX_SCRAPES];

/// The HTTP server.
pub struct Scrapes {
    sampler: UnixStream,
    access: Access,
    /// A slot stays taken until its profile comes, even if the client has left.
    slots: Mutex<Slots>,
}

impl Scrapes {
    pub fn new(sampler: UnixStream, access: Access) -> Self {
        Self {
            sampler,
            access,
            slots: Mutex::default(),
        }
    }

    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Hands a finished profile to the client that waits in `slot`, and frees the slot.
    pub fn answer(&self, slot: usize, body: Vec<u8>) {
        if let Some(client) = self.slots().get_mut(slot).and_then(Option::take) {
            // The client may have left.
            let _ = client.send(body);
        }
    }

    /// Accepts connections until the shutdown, and then waits for the open ones to end.
    pub async fn serve(self: &Arc<Self>, listener: TcpListener, mut shutdown: Shutdown) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        tokio::select! {
            () = self.accept(&listener, &permits) => {}
            () = shutdown.wait() => {}
        }
        // No more profiles will come. Dropping the channels makes each waiting connection answer with a refusal.
        *self.slots() = Slots::default();
        drop(listener);
        let _ = permits.acquire_many(MAX_CONNECTIONS).await;
    }

    /// Starts a task for each connection, which holds one of the `permits` until it ends.
    async fn accept(self: &Arc<Self>, listener: &TcpListener, permits: &Arc<Semaphore>) {
        while let Ok(permit) = Arc::clone(permits).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // File descriptors may have run out, in which case an immediate retry would spin.
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            let server = Arc::clone(self);
            tokio::spawn(async move {
                server.handle_connection(stream).await;
                drop(permit);
            });
        }
    }

    async fn handle_connection(&self, stream: TcpStream) {
        let client_user = self.access.client_user(&stream);
        let service = service_fn(|request| self.respond(request, client_user));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .max_buf_size(MAX_REQUEST_BYTES)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        let _ = timeout(CONNECTION_TIMEOUT, connection).await;
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        client_user: Option<u32>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        Ok(match self.scrape(&request, client_user).await {
            Ok(profile) => response(StatusCode::OK, "application/octet-stream", profile),
            Err(Refusal { status, text }) => response(
                status,
                "text/plain; charset=utf-8",
                format!("{text}\n").into_bytes(),
            ),
        })
    }

    /// Checks the request, and waits for its profile.
    async fn scrape(
        &self,
        request: &Request<Incoming>,
        client_user: Option<u32>,
    ) -> Result<Vec<u8>, Refusal> {
        self.access.check(request.headers(), client_user)?;
        if request.uri().path() != PATH {
            return Err(Refusal::new(
                StatusCode::NOT_FOUND,
                format!("there is only {PATH}"),
            ));
        }
        if request.method() != Method::GET {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "use GET"));
        }
        let seconds = requested_seconds(request.uri().query().unwrap_or_default())?;
        let profile = self.ask_sampler(seconds)?;
        profile.await.map_err(|_| Refusal::stopping())
    }

    /// Takes a free slot, and returns the channel on which the profile will come.
    fn ask_sampler(&self, seconds: u16) -> Result<oneshot::Receiver<Vec<u8>>, Refusal> {
        let mut slots = self.slots();
        let Some(slot) = slots.iter().position(Option::is_none) else {
            return Err(Refusal::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MAX_SCRAPES} scrapes are under way; ask again later"),
            ));
        };
        let request = ScrapeRequest { slot, seconds };
        request
            .send(&self.sampler)
            .map_err(|_| Refusal::stopping())?;
        let (sender, receiver) = oneshot::channel();
        slots[slot] = Some(sender);
        Ok(receiver)
    }
}

fn requested_seconds(query: &str) -> Result<u16, Refusal> {
    let mut parameters = url::form_urlencoded::parse(query.as_bytes());
    let Some((_, value)) = parameters.find(|(name, _)| name == "seconds") else {
        return Ok(DEFAULT_SECONDS);
    };
    match value.parse() {
        Ok(seconds @ 1..=MAX_SECONDS) => Ok(seconds),
        _ => Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            format!("seconds must be a whole number from 1 to {MAX_SECONDS}"),
        )),
    }
}

fn response(
    status: StatusCode,
    content_type: &'static str,
    body: Vec<u8>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    // pprof shows the text of a refusal only if this header is present.
    headers.insert("x-go-pprof", HeaderValue::from_static("1"));
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
