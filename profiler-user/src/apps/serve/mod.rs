//! `serve`: one thread samples and cuts slices, and another resolves them and fills the windows that are open.
//! A process of its own speaks to the network.

mod archive;
mod windows;

pub use archive::Archive;

use crate::session::{Context, slicer::Slicer};
use crate::{
    console,
    locate::{Finder, SearchPaths},
    network::{MAX_SCRAPES, MAX_SECONDS, Order, Report, Setup},
    process::Target,
    sources::sampling::Settings,
    symbolize::Symbolizer,
};
use anyhow::{Context as _, Result, bail};
use rustix::net::{RecvFlags, recv};
use std::{
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, Stdio},
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Sender},
    },
    thread,
    time::{Duration, Instant},
};
use windows::{Purpose, Step, Windows};

/// The hidden command that runs the network's side.
pub const NETWORK_SIDE: &str = "serve-network";
const PUSHED: Duration = Duration::from_secs(10);
const KEPT: Duration = Duration::from_secs(60);
/// Files that were hit are held until the slice ends.
const LONGEST_SLICE: Duration = Duration::from_secs(10);
/// Beyond this many slices that wait to be resolved, samples count as lost.
const MAX_WAITING: usize = 2 * MAX_SCRAPES + 4;
const NETWORK_GONE: &str = "the process that speaks to the network has ended";

pub struct Plan {
    pub target: Target,
    pub setup: Setup,
    pub archive: Option<Archive>,
    /// In place of the usual lengths of pushed and kept profiles.
    pub interval: Option<Duration>,
    pub search: SearchPaths,
}

pub fn run(
    context: &Context,
    Plan {
        target,
        setup,
        archive,
        interval,
        search,
    }: Plan,
    settings: &Settings,
) -> Result<()> {
    let (socket, theirs) = UnixStream::pair()?;
    let mut command = Command::new("/proc/self/exe");
    // In a group of its own, it hears no Ctrl-C, and ends only once it has been sent all.
    command
        .arg0("lineheat")
        .args([NETWORK_SIDE, "--as-root"])
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .process_group(0);
    let mut network = { command }
        .spawn()
        .context("cannot start a process for the network")?;
    let regular = [
        (Purpose::Push, PUSHED, setup.push.is_some()),
        (Purpose::Keep, KEPT, archive.is_some()),
    ];
    let regular = regular
        .into_iter()
        .filter(|&(.., is_wanted)| is_wanted)
        .map(|(purpose, usual, _)| (purpose, interval.unwrap_or(usual)));
    let windows = Windows {
        symbolizer: Symbolizer::for_series(Finder::new(search, context.signals.clone())),
        host: setup.host.clone(),
        archive,
        network: &socket,
    };
    let waiting = AtomicUsize::new(0);
    let (sender, steps) = mpsc::channel();
    let served = thread::scope(|scope| {
        Order::Start(setup).send(&socket).context(NETWORK_GONE)?;
        let address = match Report::receive(&socket).context(NETWORK_GONE)? {
            Report::Listening(address) => address,
            Report::Failed(fault) => bail!(fault),
        };
        thread::Builder::new()
            .name("resolve".to_owned())
            .spawn_scoped(scope, || windows.fill(steps, &waiting))?;
        let mut cutter = Cutter {
            slicer: Slicer::start(context, &target, settings)?,
            sender,
            waiting: &waiting,
            open: Vec::new(),
        };
        console::print(|out| writeln!(out, "Listening on http://{address}"))?;
        let followed = cutter.follow(&socket, regular.collect());
        context.signals.recording_ended();
        followed.and(cutter.cut(Vec::new(), |_| true))
    });
    drop(socket);
    let _ = network.wait();
    served
}

/// A stretch of time whose slices make one profile.
struct Window {
    purpose: Purpose,
    length: Duration,
    end: Instant,
}

struct Cutter<'a> {
    slicer: Slicer<'a>,
    sender: Sender<Step>,
    waiting: &'a AtomicUsize,
    open: Vec<Window>,
}

impl Cutter<'_> {
    /// Until the target ends or a signal comes. `new` has the windows to start with, each with its length.
    fn follow(&mut self, network: &UnixStream, mut new: Vec<(Purpose, Duration)>) -> Result<()> {
        let mut last_cut = Instant::now();
        loop {
            let now = Instant::now();
            let due = self
                .open
                .iter()
                .map(|window| window.end)
                .fold(last_cut + LONGEST_SLICE, Instant::min);
            if now >= due || !new.is_empty() {
                let ended = self.open.iter().filter(|window| {
                    window.end <= now && !matches!(window.purpose, Purpose::Scrape(_))
                });
                let again = ended.map(|window| Window {
                    end: (window.end + window.length).max(now + window.length / 2),
                    ..*window
                });
                let opened = again
                    .chain(new.drain(..).map(|(purpose, length)| Window {
                        purpose,
                        length,
                        end: now + length,
                    }))
                    .collect();
                self.cut(opened, |window| window.end <= now)?;
                last_cut = now;
            } else if !self.slicer.step(due - now, network.as_fd())? {
                return Ok(());
            } else if let Some((slot, seconds)) = scrape_from(network)? {
                let is_free = self
                    .open
                    .iter()
                    .all(|window| window.purpose != Purpose::Scrape(slot));
                new.extend(is_free.then(|| {
                    (
                        Purpose::Scrape(slot),
                        Duration::from_secs(seconds.clamp(1, MAX_SECONDS).into()),
                    )
                }));
            }
        }
    }

    fn cut(&mut self, opened: Vec<Window>, has_ended: impl Fn(&Window) -> bool) -> Result<()> {
        let closed = self
            .open
            .extract_if(.., |window| has_ended(window))
            .map(|window| window.purpose)
            .collect();
        let mut slice = self.slicer.cut()?;
        if self.waiting.fetch_add(1, Relaxed) >= MAX_WAITING {
            slice = windows::as_lost(&slice);
        }
        let step = Step {
            slice,
            closed,
            opened: opened.iter().map(|window| window.purpose).collect(),
        };
        self.open.extend(opened);
        self.sender
            .send(step)
            .ok()
            .context("the thread that resolves samples has ended")
    }
}

/// The network's side is not trusted, so all that it can say is the number of a free slot and a length.
fn scrape_from(network: &UnixStream) -> Result<Option<(usize, u16)>> {
    let mut message = [0; 3];
    match (recv(network, &mut message, RecvFlags::DONTWAIT), message) {
        (Ok((3, _)), [slot, low, high]) if usize::from(slot) < MAX_SCRAPES => {
            Ok(Some((slot.into(), u16::from_le_bytes([low, high]))))
        }
        (Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR), _) => Ok(None),
        _ => bail!(NETWORK_GONE),
    }
}
