//! `top`: a live ranking of the last seconds.
//!
//! Three threads form a pipeline. The main thread samples, and cuts off a slice each second. The resolver gives each
//! slice its lines and joins the recent ones into a profile. The terminal's thread draws that profile and acts on keys.

mod state;
mod terminal;

use crate::{
    console::{self, Held},
    locate::Finder,
    process::Target,
    recording::Recording,
    session::{
        Context,
        resolve::{Reading, WantedSources, attribute},
        slicer::Slicer,
    },
    sources::sampling::Settings,
    symbolize::Symbolizer,
};
use anyhow::{Result, anyhow};
use crossterm::event::Event;
use lineheat_analysis::query::{Selection, slices};
use lineheat_model::profile::Profile;
use std::{
    collections::VecDeque,
    io::{self, Read},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::mpsc::{self, Receiver, Sender, SyncSender},
    thread,
    time::{Duration, Instant},
};

/// The first slice is short, so that the screen fills quickly.
const FIRST_SLICE: Duration = Duration::from_millis(300);
const SLICE: Duration = Duration::from_secs(1);

/// A message to the terminal's thread.
enum Update {
    /// The profile of the last seconds.
    Profile(Box<Profile>),
    /// A key or a resize, or the failure to read one.
    Input(io::Result<Event>),
    /// There will be no more profiles.
    End,
}

/// `window` is the number of slices that are shown.
pub fn run(
    context: &Context,
    target: &Target,
    settings: &Settings,
    reading: &Reading,
    window: usize,
) -> Result<()> {
    // Messages would garble the screen, so they are printed after it has been restored.
    let _held = Held::start();
    let (slice_sender, slices) = mpsc::sync_channel(window);
    let (update_sender, updates) = mpsc::channel();
    // The terminal's thread closes its end when the user quits, which wakes the main thread from its poll.
    let (terminal_end, quit_signal) = UnixStream::pair()?;

    let resolver = Resolver {
        symbolizer: Symbolizer::for_series(Finder::new(
            reading.search.clone(),
            context.signals.clone(),
        )),
        // A slice need not have every selected thread, so the selection applies only to the joined profile.
        reading: Reading {
            selection: Selection::default(),
            ..reading.clone()
        },
        window,
        updates: update_sender.clone(),
    };
    // The resolver is never joined, since it may be in the middle of a download when the user quits.
    thread::Builder::new()
        .name("resolve".to_owned())
        .spawn(move || resolver.run(&slices))?;

    let mut slicer = Slicer::start(context, target, settings)?;
    let screen = context.screen;
    let reading = reading.clone();
    let input_sender = update_sender.clone();
    let terminal = thread::Builder::new()
        .name("terminal".to_owned())
        .spawn(move || {
            let _closed_on_return = terminal_end;
            terminal::show(screen, input_sender, &updates, &reading)
        })?;

    let sampling = sample(&mut slicer, &slice_sender, &quit_signal);
    // Sending fails if the user has quit already.
    let _ = update_sender.send(Update::End);
    let last_table = terminal
        .join()
        .map_err(|_| anyhow!("the terminal's thread has failed"))??;
    console::print(|out| out.write_all(&last_table))?;
    sampling
}

/// Samples until the target ends, a signal comes, or the other end of `quit_signal` is closed.
fn sample(
    slicer: &mut Slicer,
    resolver: &SyncSender<Recording>,
    mut quit_signal: &UnixStream,
) -> Result<()> {
    quit_signal.set_nonblocking(true)?;
    let mut slice_end = Instant::now() + FIRST_SLICE;
    let mut dropped_last_slice = false;
    loop {
        let timeout = slice_end.saturating_duration_since(Instant::now());
        let goes_on = slicer.step(timeout, quit_signal.as_fd())?;
        // Nothing is ever written, so a read succeeds only once the other end is closed.
        if !goes_on || quit_signal.read(&mut [0]).is_ok() {
            return Ok(());
        }
        if Instant::now() < slice_end {
            continue;
        }
        slice_end = Instant::now() + SLICE;
        let mut slice = slicer.take_slice()?;
        if dropped_last_slice {
            slice.profile.runs[0]
                .mark_incomplete("some seconds were dropped while debuginfo was read".to_owned());
        }
        // The queue holds a whole window, so a slice that does not fit would be too old by the time of its turn.
        dropped_last_slice = resolver.try_send(slice).is_err();
    }
}

struct Resolver {
    symbolizer: Symbolizer,
    reading: Reading,
    window: usize,
    updates: Sender<Update>,
}

impl Resolver {
    fn run(&self, slices: &Receiver<Recording>) {
        let mut recent = VecDeque::new();
        for mut slice in slices {
            for warning in self.symbolizer.resolve(&mut slice) {
                log::warn!("{warning}");
            }
            slice.profile.focus = self.reading.rules.clone();
            attribute(
                &mut slice,
                &self.symbolizer,
                &self.reading,
                WantedSources::Attributed,
            );
            recent.push_back(slice.profile);
            if recent.len() > self.window {
                recent.pop_front();
            }
            let update = match slices::join(recent.iter().cloned()) {
                Some(profile) => Update::Profile(Box::new(profile)),
                None => Update::End,
            };
            if self.updates.send(update).is_err() {
                return;
            }
        }
    }
}
