//! One request to one server, up to the start of the body.

use std::io::ErrorKind;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{NoProxy, Proxy, Response, Url, header, redirect};

use super::fault::Fault;
use super::reply::Reply;
use super::tls;
use crate::Config;
use crate::config::urls::ServerUrl;
use crate::text::{printable, root_cause};

const MAX_REDIRECTS: usize = 6;
/// A healthy server may take long to answer, but it connects promptly. This time leaves room for a
/// DNS lookup that falls back to a second name server.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

/// The HTTP clients, each built at its first request.
#[derive(Default)]
pub(crate) struct Transport {
    proxied: OnceLock<Result<reqwest::Client, Fault>>,
    direct: OnceLock<Result<reqwest::Client, Fault>>,
}

impl Transport {
    /// Requests `route` from `server`, follows redirects, and returns once the body can be read.
    pub(crate) async fn open(
        &self,
        config: &Config,
        server: &ServerUrl,
        route: &str,
        size_limit: Option<u64>,
    ) -> Result<Reply, Fault> {
        let mut url = server.join(route);
        if url.scheme() == "file" {
            return open_file(server, &url);
        }
        // Redirects are followed here, because reqwest would pass the custom headers to any host.
        for _ in 0..=MAX_REDIRECTS {
            let response = self.get(config, server, &url, size_limit).await?;
            match (response.status().as_u16(), size_limit) {
                (200, _) => return Ok(Reply::from_response(response)),
                (301..=303 | 307 | 308, _) => url = redirect_target(&url, &response)?,
                (404, _) => return Err(Fault::NotFound),
                (406, Some(limit)) => return Err(Fault::TooLarge(limit)),
                _ => return Err(Fault::Status(response.status())),
            }
        }
        Err(Fault::BadRedirect("too many times"))
    }

    async fn get(
        &self,
        config: &Config,
        server: &ServerUrl,
        url: &Url,
        size_limit: Option<u64>,
    ) -> Result<Response, Fault> {
        let is_own_origin = url.origin() == server.prefix().origin();
        let sends_headers = is_own_origin && server.is_private() && !config.headers.is_empty();
        // A proxy would carry a plain loopback request, headers and all, off this host.
        let use_proxy = !(sends_headers && url.scheme() == "http");
        let slot = if use_proxy {
            &self.proxied
        } else {
            &self.direct
        };
        let client = slot
            .get_or_init(|| build_client(config, use_proxy))
            .clone()?;

        let mut request = client.get(url.clone());
        if let Some(limit) = size_limit {
            request = request.header("X-DEBUGINFOD-MAXSIZE", limit);
        }
        if sends_headers {
            request = request.headers(config.headers.clone());
        }
        request.send().await.map_err(|error| {
            if is_own_origin {
                Fault::of_request(error)
            } else {
                // The server itself answered, and may still have other files.
                Fault::interrupted(&error.without_url())
            }
        })
    }
}

fn build_client(config: &Config, use_proxy: bool) -> Result<reqwest::Client, Fault> {
    let unusable = |what: &str, error: &(dyn std::error::Error + 'static)| Fault::Unreachable {
        reason: format!("bad {what}: {}", printable(root_cause(error))),
        is_transient: false,
    };
    let network = &config.network;
    let tls = tls::client_config(network).map_err(|error| unusable("TLS setup", &error))?;
    let mut builder = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .tls_backend_preconfigured(tls)
        // The configuration decides on proxies, not the process environment.
        .no_proxy();
    if use_proxy && network.no_proxy.trim() != "*" {
        let http = network.http_proxy.as_ref().map(Proxy::http);
        let https = network.https_proxy.as_ref().map(Proxy::https);
        for proxy in http.into_iter().chain(https) {
            let proxy = proxy.map_err(|error| unusable("proxy variable", &error.without_url()))?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&network.no_proxy)));
        }
    }
    builder
        .build()
        .map_err(|error| unusable("HTTP setup", &error))
}

fn redirect_target(from: &Url, response: &Response) -> Result<Url, Fault> {
    let location = response.headers().get(header::LOCATION);
    let mut target = location
        .and_then(|location| from.join(str::from_utf8(location.as_bytes()).ok()?).ok())
        .ok_or(Fault::BadRedirect("without a valid location"))?;
    if target.origin() == from.origin() && target.username().is_empty() {
        // An absolute location omits the credentials that the same server still wants.
        let _ = target.set_username(from.username());
        let _ = target.set_password(from.password());
    }
    match (from.scheme(), target.scheme()) {
        (_, "https") | ("http", "http") => Ok(target),
        (_, "http") => Err(Fault::BadRedirect("from https to plain http")),
        _ => Err(Fault::BadRedirect("to a URL that is not http or https")),
    }
}

fn open_file(server: &ServerUrl, url: &Url) -> Result<Reply, Fault> {
    if !server.prefix().to_file_path().is_ok_and(|dir| dir.is_dir()) {
        return Err(Fault::Unreachable {
            reason: "no such directory".to_owned(),
            is_transient: false,
        });
    }
    let path = url.to_file_path().map_err(|()| Fault::NotFound)?;
    Reply::from_file(&path).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Fault::NotFound,
        _ => Fault::interrupted(&error),
    })
}
