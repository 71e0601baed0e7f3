//! `lineheat serve`: sampling without end, and serving, pushing or keeping the profiles.
//!
//! A *window* is the span of time that one profile covers, and windows can overlap. The samples are divided into
//! *slices* wherever a window opens or closes, so that each window is made of whole slices. Three parts work together:
//!
//! - The main thread samples, and decides when each slice ends (`scheduler`).
//! - A second thread symbolizes the slices, and joins them into a profile for each window (`windows`).
//! - A separate process without privileges handles the network (`crate::network`).

mod archive;
mod scheduler;
mod windows;

use crate::{
    console,
    locate::{Finder, SearchPaths},
    network::{Order, Setup, StartReply},
    process::Target,
    session::{Context, slicer::Slicer},
    sources::sampling::Settings,
    symbolize::Symbolizer,
};
use anyhow::{Context as _, Result, bail, ensure};
use archive::Archive;
use scheduler::{NewWindow, Scheduler};
use std::{
    fs::File,
    io::Read,
    net::SocketAddr,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Child, Command, Stdio},
    sync::{atomic::AtomicUsize, mpsc},
    thread,
    time::Duration,
};
use windows::{Purpose, WindowFiller};

/// The name of the hidden command that runs the network process.
pub const NETWORK_COMMAND: &str = "serve-network";
const DEFAULT_PUSH_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_KEEP_INTERVAL: Duration = Duration::from_secs(60);
const MAX_TOKEN_FILE_BYTES: u64 = 4096;
const NETWORK_GONE: &str = "the process that speaks to the network has ended";

pub struct Request<'a> {
    pub target: Target,
    pub settings: Settings,
    pub search: SearchPaths,
    /// Where to listen for scrapes.
    pub address: SocketAddr,
    pub token_file: Option<&'a Path>,
    pub push_url: Option<&'a str>,
    pub keep_directory: Option<&'a Path>,
    /// The maximum size of the kept profiles together.
    pub keep_bytes: u64,
    /// The length of pushed and kept profiles, in place of the defaults.
    pub interval: Option<Duration>,
}

/// Serves until the target ends or a signal comes.
pub fn run(context: &Context, request: &Request) -> Result<()> {
    let setup = request.network_setup()?;
    let archive = match request.keep_directory {
        Some(directory) => Some(Archive::open(directory, request.keep_bytes)?),
        None => None,
    };
    let (socket, network_end) = UnixStream::pair()?;
    let mut network_process = spawn_network_process(network_end)?;
    let finder = Finder::new(request.search.clone(), context.signals.clone());
    let filler = WindowFiller {
        symbolizer: Symbolizer::for_series(finder),
        host: setup.host.clone(),
        archive,
        network: &socket,
    };
    let backlog = AtomicUsize::new(0);
    let (sender, receiver) = mpsc::channel();
    let result = thread::scope(|scope| {
        let address = start_listening(&socket, setup)?;
        thread::Builder::new()
            .name("resolve".to_owned())
            .spawn_scoped(scope, || filler.run(receiver, &backlog))?;
        let slicer = Slicer::start(context, &request.target, &request.settings)?;
        let mut scheduler = Scheduler::new(slicer, sender, &backlog);
        console::print(|out| writeln!(out, "Listening on http://{address}"))?;
        let sampling_result = scheduler.run(&socket, request.periodic_windows());
        context.signals.recording_ended();
        // The open windows are delivered even after a failure.
        let closing_result = scheduler.close_all();
        sampling_result.and(closing_result)
    });
    // Closing the socket tells the network process to send what it has left, and to end.
    drop(socket);
    let _ = network_process.wait();
    result
}

impl Request<'_> {
    fn network_setup(&self) -> Result<Setup> {
        let read = |path: &Path| {
            read_token(path)
                .with_context(|| format!("cannot use {} as --token-file", path.display()))
        };
        Ok(Setup {
            address: self.address,
            token: self.token_file.map(read).transpose()?,
            owner: rustix::process::geteuid().as_raw(),
            push_url: self.push_url.map(str::to_owned),
            host: rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
        })
    }

    /// The windows that open at the start, and again each time that they close.
    fn periodic_windows(&self) -> Vec<NewWindow> {
        let mut windows = Vec::new();
        if self.push_url.is_some() {
            windows.push(NewWindow {
                purpose: Purpose::Push,
                length: self.interval.unwrap_or(DEFAULT_PUSH_INTERVAL),
            });
        }
        if self.keep_directory.is_some() {
            windows.push(NewWindow {
                purpose: Purpose::Keep,
                length: self.interval.unwrap_or(DEFAULT_KEEP_INTERVAL),
            });
        }
        windows
    }
}

fn read_token(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)?
        .take(MAX_TOKEN_FILE_BYTES + 1)
        .read_to_string(&mut text)?;
    // Some editors start a file with a byte order mark.
    let token = text.trim_start_matches('\u{feff}').trim();
    let is_one_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        is_one_word && text.len() as u64 <= MAX_TOKEN_FILE_BYTES,
        "it must hold one word of ASCII, of at most {MAX_TOKEN_FILE_BYTES} bytes"
    );
    Ok(token.to_owned())
}

/// Starts another lineheat, with `socket` as its standard input.
fn spawn_network_process(socket: UnixStream) -> Result<Child> {
    Command::new("/proc/self/exe")
        .arg0("lineheat")
        .args([NETWORK_COMMAND, "--as-root"])
        .stdin(OwnedFd::from(socket))
        .stdout(Stdio::null())
        // In a process group of its own it gets no Ctrl-C, and so lives to send the last profiles.
        .process_group(0)
        .spawn()
        .context("cannot start a process for the network")
}

/// Sends the network process its setup, and returns the address that it listens on.
fn start_listening(socket: &UnixStream, setup: Setup) -> Result<SocketAddr> {
    Order::Start(setup).send(socket).context(NETWORK_GONE)?;
    match StartReply::receive(socket).context(NETWORK_GONE)? {
        StartReply::Listening(address) => Ok(address),
        StartReply::Failed(fault) => bail!(fault),
    }
}
