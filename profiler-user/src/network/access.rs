//! Deciding who may scrape a profile.

use super::{peers, scrapes::Refusal};
use base64::{Engine, prelude::BASE64_STANDARD};
use bstr::ByteSlice;
use hyper::{
    HeaderMap, StatusCode,
    header::{self, HeaderName},
    http::uri::Authority,
};
use std::net::IpAddr;
use subtle::ConstantTimeEq;
use tokio::net::TcpStream;

const ROOT: u32 = 0;

/// The clients that are answered.
pub enum Access {
    /// Any client that gives this token.
    Token(String),
    /// The processes of this user, and of root, on this machine.
    LocalUser(u32),
}

impl Access {
    /// Looks up the local user at the other end of a connection, if access depends on that.
    pub fn client_user(&self, stream: &TcpStream) -> Option<u32> {
        match self {
            Self::Token(_) => None,
            Self::LocalUser(_) => peers::owner(stream.peer_addr().ok()?, stream.local_addr().ok()?),
        }
    }

    /// Refuses a request unless its client may scrape. `client_user` is the result of [`Self::client_user`].
    pub fn check(&self, headers: &HeaderMap, client_user: Option<u32>) -> Result<(), Refusal> {
        match self {
            Self::Token(token) => check_token(headers, token),
            Self::LocalUser(owner) => {
                if client_user != Some(*owner) && client_user != Some(ROOT) {
                    return Err(Refusal::new(
                        StatusCode::UNAUTHORIZED,
                        "only the user who started lineheat, and root, may ask; for others, start it with --token-file",
                    ));
                }
                check_host(headers)
            }
        }
    }
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Refuses a request by host name, as a defence against DNS rebinding. A web page can point a name of its own at this
/// address, and so make the user's browser ask.
fn check_host(headers: &HeaderMap) -> Result<(), Refusal> {
    let authority =
        header_text(headers, header::HOST).and_then(|text| text.parse::<Authority>().ok());
    let Some(authority) = authority else {
        return Ok(());
    };
    let host = authority.host();
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if host == "localhost" || is_address {
        return Ok(());
    }
    Err(Refusal::new(
        StatusCode::FORBIDDEN,
        "ask by address or as localhost, or start it with --token-file",
    ))
}

fn check_token(headers: &HeaderMap, token: &str) -> Result<(), Refusal> {
    // The comparison takes constant time, so that its duration does not reveal the token.
    if given_token(headers).is_some_and(|given| given.ct_eq(token.as_bytes()).into()) {
        return Ok(());
    }
    Err(Refusal::new(
        StatusCode::UNAUTHORIZED,
        "give the token, as a bearer token or as the password",
    ))
}

/// The request's bearer token, or its password in basic authentication.
fn given_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) = header_text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    let credentials = credentials.trim();
    if scheme.eq_ignore_ascii_case("bearer") {
        Some(credentials.into())
    } else if scheme.eq_ignore_ascii_case("basic") {
        let decoded = BASE64_STANDARD.decode(credentials).ok()?;
        let (_user, password) = decoded.split_once_str(":")?;
        Some(password.to_vec())
    } else {
        None
    }
}
