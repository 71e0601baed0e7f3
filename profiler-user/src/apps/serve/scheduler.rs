//! The sampling thread of `serve`, which opens and closes windows and ends a slice at each of those moments.

use super::{
    NETWORK_GONE,
    windows::{self, Purpose, Step},
};
use crate::{
    network::{MAX_SCRAPES, ScrapeRequest},
    session::slicer::Slicer,
};
use anyhow::{Context, Result};
use std::{
    mem,
    os::{fd::AsFd, unix::net::UnixStream},
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::Sender,
    },
    time::{Duration, Instant},
};

/// The files that a slice has samples in are held open until it ends, so a slice ends after this long at the latest.
const MAX_SLICE_LENGTH: Duration = Duration::from_secs(10);
/// Once this many slices wait to be symbolized, the samples of further slices count as lost. This bounds the memory.
const MAX_BACKLOG: usize = 2 * MAX_SCRAPES + 4;

/// A window that is about to open.
pub struct NewWindow {
    pub purpose: Purpose,
    pub length: Duration,
}

struct OpenWindow {
    purpose: Purpose,
    length: Duration,
    end: Instant,
}

impl OpenWindow {
    /// Returns the window that follows this one, which closed at `now`. A scrape has no successor.
    fn successor(&self, now: Instant) -> Option<Self> {
        if let Purpose::Scrape { .. } = self.purpose {
            return None;
        }
        // The successor keeps to the period, unless a long delay would leave it less than half its length.
        let end = (self.end + self.length).max(now + self.length / 2);
        Some(Self { end, ..*self })
    }
}

pub struct Scheduler<'a> {
    slicer: Slicer<'a>,
    sender: Sender<Step>,
    /// The number of slices that have been sent and not yet symbolized.
    backlog: &'a AtomicUsize,
    open: Vec<OpenWindow>,
}

impl<'a> Scheduler<'a> {
    pub fn new(slicer: Slicer<'a>, sender: Sender<Step>, backlog: &'a AtomicUsize) -> Self {
        Self {
            slicer,
            sender,
            backlog,
            open: Vec::new(),
        }
    }

    /// Samples until the target ends or a signal comes. `pending` has the windows to start with.
    pub fn run(&mut self, network: &UnixStream, mut pending: Vec<NewWindow>) -> Result<()> {
        let mut slice_start = Instant::now();
        loop {
            let now = Instant::now();
            let window_ends = self.open.iter().map(|window| window.end);
            let slice_end = window_ends.fold(slice_start + MAX_SLICE_LENGTH, Instant::min);
            if now >= slice_end || !pending.is_empty() {
                self.advance_windows(now, mem::take(&mut pending))?;
                slice_start = now;
                continue;
            }
            let is_running = self.slicer.step(slice_end - now, network.as_fd())?;
            if !is_running {
                return Ok(());
            }
            if let Some(request) = ScrapeRequest::try_receive(network)
                .ok()
                .context(NETWORK_GONE)?
            {
                let purpose = Purpose::Scrape { slot: request.slot };
                // The network process is not trusted, so it cannot be allowed to pile up windows in one slot.
                if self.open.iter().all(|window| window.purpose != purpose) {
                    let length = Duration::from_secs(request.seconds.into());
                    pending.push(NewWindow { purpose, length });
                }
            }
        }
    }

    /// Ends the last slice, and with it every open window.
    pub fn close_all(&mut self) -> Result<()> {
        let closed = mem::take(&mut self.open);
        self.end_slice(&closed, Vec::new())
    }

    /// Closes the windows that are due at `now`, and opens their successors and the `pending` ones.
    fn advance_windows(&mut self, now: Instant, pending: Vec<NewWindow>) -> Result<()> {
        let closed: Vec<OpenWindow> = self
            .open
            .extract_if(.., |window| window.end <= now)
            .collect();
        let mut opened: Vec<OpenWindow> = closed
            .iter()
            .filter_map(|window| window.successor(now))
            .collect();
        for NewWindow { purpose, length } in pending {
            opened.push(OpenWindow {
                purpose,
                length,
                end: now + length,
            });
        }
        self.end_slice(&closed, opened)
    }

    fn end_slice(&mut self, closed: &[OpenWindow], opened: Vec<OpenWindow>) -> Result<()> {
        let mut slice = self.slicer.take_slice()?;
        if self.backlog.fetch_add(1, Relaxed) >= MAX_BACKLOG {
            slice = windows::as_lost(&slice.profile);
        }
        let step = Step {
            slice,
            closed: closed.iter().map(|window| window.purpose).collect(),
            opened: opened.iter().map(|window| window.purpose).collect(),
        };
        self.open.extend(opened);
        self.sender
            .send(step)
            .ok()
            .context("the thread that resolves samples has ended")
    }
}
