//! `lineheat serve`.

use super::{
    options::{SearchOptions, WatchOptions, parse_seconds},
    sample::SamplingOptions,
};
use crate::{
    apps::serve::{self, Archive, Plan},
    network::Setup,
    session::{Context, resolve::Reading},
    status::Failure,
};
use anyhow::{Context as _, Result, bail, ensure};
use clap::{Args, ValueHint};
use std::{
    fs::File,
    io::Read,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    time::Duration,
};
use url::Url;

const TOKEN_FILE_BYTES: u64 = 4096;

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

    /// The most that the kept profiles may take together, such as 500M or 2G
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
    // As in Go, a bare port is on every interface.
    let whole = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text.to_owned()
    };
    whole
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next())
        .ok_or("give a host and a port, such as 127.0.0.1:4099")
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_uppercase();
    let digits = text.trim_end_matches(|letter: char| !letter.is_ascii_digit());
    let unit = text[digits.len()..]
        .trim()
        .trim_end_matches('B')
        .trim_end_matches('I');
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|known| *known == unit);
    let bytes = digits
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| (number * 1024f64.powi(power as i32)) as u64);
    bytes
        .filter(|&bytes| bytes != 0)
        .ok_or("give a size, such as 500M or 2G")
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    parse_seconds(text)
        .ok()
        .filter(|interval| (1..=3600).contains(&interval.as_secs()))
        .ok_or("give from 1 to 3600 seconds")
}

fn read_token(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)?
        .take(TOKEN_FILE_BYTES + 1)
        .read_to_string(&mut text)?;
    let token = text.trim_start_matches('\u{feff}').trim();
    let is_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        is_word && text.len() as u64 <= TOKEN_FILE_BYTES,
        "it must hold one word of ASCII, of at most {TOKEN_FILE_BYTES} bytes"
    );
    Ok(token.to_owned())
}

impl Serve {
    pub fn run(&self, context: &Context) -> Result<u8> {
        if !self.listen.ip().to_canonical().is_loopback() && self.token_file.is_none() {
            bail!(Failure::usage(format!(
                "other machines could reach {}; pass --token-file, or listen on 127.0.0.1",
                self.listen
            )));
        }
        let token = |path: &PathBuf| {
            read_token(path)
                .with_context(|| format!("cannot use {} as --token-file", path.display()))
        };
        // The text may hold a password, so it is not repeated.
        if self.push.as_ref().is_some_and(|url| {
            !Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
        }) {
            bail!(Failure::usage(
                "--push needs a URL, such as http://localhost:4040"
            ));
        }
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let setup = Setup {
            address: self.listen,
            token: self.token_file.as_ref().map(token).transpose()?,
            owner: rustix::process::geteuid().as_raw(),
            push: self.push.clone(),
            host,
        };
        let reading = Reading {
            search: self.search.paths(),
            ..Reading::default()
        };
        let settings = SamplingOptions::continuous(context, &reading, &self.events, true)?;
        let archive = self
            .keep
            .as_deref()
            .map(|directory| Archive::open(directory, self.keep_size))
            .transpose()?;
        let plan = Plan {
            target: self.watched.target(),
            setup,
            archive,
            interval: self.interval,
            search: reading.search,
        };
        serve::run(context, plan, &settings).map(|()| 0)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_are_read_as_people_write_them() {
        let sizes = ["500M", "2 GiB", "1.5kb", "77", "0", "G", "3 apples", "-1M"]
            .map(|text| super::parse_size(text).ok());
        assert_eq!(
            sizes,
            [
                Some(500 << 20),
                Some(2 << 30),
                Some(1536),
                Some(77),
                None,
                None,
                None,
                None
            ]
        );
    }
}
