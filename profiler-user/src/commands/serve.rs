//! The flags of `lineheat serve`.

use super::{
    options::{SearchOptions, WatchOptions, parse_seconds},
    sample::SamplingOptions,
};
use crate::{
    apps::serve::{self, Request},
    session::{Context, resolve::Reading},
    status::Failure,
};
use anyhow::{Result, bail};
use clap::{Args, ValueHint};
use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};
use url::Url;

#[derive(Args)]
pub struct Serve {
    /// Where to answer GET /debug/pprof/profile?seconds=N; any address but loopback needs --token-file
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:4099", value_parser = parse_address)]
    listen: SocketAddr,

    /// Answer the requests that have this file's text as their bearer token, or as their password
    ///
    /// Without it, only the user who started lineheat and root are answered.
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Send a profile to this Pyroscope server every ten seconds
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url)]
    push: Option<String>,

    /// Save a profile of each minute here, and delete the oldest
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    keep: Option<PathBuf>,

    /// The maximum size of the kept profiles together, such as 500M or 2G
    #[arg(long, value_name = "SIZE", default_value = "1G", requires = "keep", value_parser = parse_size)]
    keep_size: u64,

    /// How long each pushed or kept profile is, in place of ten seconds and a minute
    #[arg(long, value_name = "SECONDS", value_parser = parse_interval)]
    interval: Option<Duration>,

    /// What to sample on, separated by commas
    #[arg(short, long, value_name = "LIST", default_value = "timer.hz(19)")]
    events: Vec<String>,

    #[command(flatten)]
    pub watched: WatchOptions,

    #[command(flatten)]
    search: SearchOptions,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    // As in Go, a bare port means every interface.
    let host_and_port = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text.to_owned()
    };
    let first_address = host_and_port
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    first_address.ok_or("give a host and a port, such as 127.0.0.1:4099")
}

/// Parses a number of bytes with an optional unit. `K`, `KB` and `KiB` all mean 1,024, in either case.
fn parse_size(text: &str) -> Result<u64, &'static str> {
    const ADVICE: &str = "give a size, such as 500M or 2G";
    let text = text.to_ascii_uppercase();
    let digits = text.trim_end_matches(|letter: char| !letter.is_ascii_digit());
    let unit = text[digits.len()..]
        .trim()
        .trim_end_matches('B')
        .trim_end_matches('I');
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|known| *known == unit)
        .ok_or(ADVICE)?;
    let number: f64 = digits.parse().map_err(|_| ADVICE)?;
    match (number * 1024f64.powi(power as i32)) as u64 {
        0 => Err(ADVICE),
        bytes => Ok(bytes),
    }
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    parse_seconds(text)
        .ok()
        .filter(|interval| (1..=3600).contains(&interval.as_secs()))
        .ok_or("give from 1 to 3600 seconds")
}

fn is_http_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

impl Serve {
    pub fn run(&self, context: &Context) -> Result<u8> {
        if !self.listen.ip().to_canonical().is_loopback() && self.token_file.is_none() {
            bail!(Failure::usage(format!(
                "other machines could reach {}; pass --token-file, or listen on 127.0.0.1",
                self.listen
            )));
        }
        if self.push.as_deref().is_some_and(|url| !is_http_url(url)) {
            // The text may hold a password, so the message does not repeat it.
            bail!(Failure::usage(
                "--push needs a URL, such as http://localhost:4040"
            ));
        }
        let reading = Reading {
            search: self.search.paths(),
            ..Reading::default()
        };
        let request = Request {
            target: self.watched.target(),
            settings: SamplingOptions::continuous(context, &reading, &self.events, true)?,
            search: reading.search,
            address: self.listen,
            token_file: self.token_file.as_deref(),
            push_url: self.push.as_deref(),
            keep_directory: self.keep.as_deref(),
            keep_bytes: self.keep_size,
            interval: self.interval,
        };
        serve::run(context, &request)?;
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, bytes) in [
            ("500M", 500 << 20),
            ("2 GiB", 2 << 30),
            ("1.5kb", 1536),
            ("77", 77),
        ] {
            assert_eq!(parse_size(text), Ok(bytes));
        }
        for text in ["0", "G", "3 apples", "-1M"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
