//! `top`: one thread samples, one resolves each second's slice, and one has the terminal.

mod terminal;

use crate::session::{
    Context,
    resolve::{Reading, Wanted, charge},
    slicer::Slicer,
};
use crate::{
    console::{self, Held},
    locate::Finder,
    process::Target,
    recording::Recording,
    sources::sampling::Settings,
    symbolize::Symbolizer,
};
use anyhow::{Result, anyhow};
use lineheat_analysis::query::slices;
use lineheat_model::profile::Profile;
use std::{
    collections::VecDeque,
    io::Read,
    os::{fd::AsFd, unix::net::UnixStream},
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

const FIRST_SLICE: Duration = Duration::from_millis(300);
const SLICE: Duration = Duration::from_secs(1);

/// `window` is in slices.
pub fn run(
    context: &Context,
    target: &Target,
    settings: &Settings,
    reading: &Reading,
    window: usize,
) -> Result<()> {
    let _held = Held::start();
    let (to_resolver, slices) = mpsc::sync_channel(window);
    let (to_terminal, updates) = mpsc::channel();
    let (quit, quitting) = UnixStream::pair()?;
    let symbolizer =
        Symbolizer::for_series(Finder::new(reading.search.clone(), context.signals.clone()));
    let reading = Arc::new(reading.clone());
    let for_resolver = Arc::clone(&reading);
    let screen = context.screen;
    let ending = to_terminal.clone();
    // It is not waited for, since it may be in the middle of a download.
    thread::Builder::new()
        .name("resolve".to_owned())
        .spawn(move || resolve(&slices, &to_terminal, (&symbolizer, &for_resolver), window))?;
    let mut slicer = Slicer::start(context, target, settings)?;
    let terminal = thread::Builder::new()
        .name("terminal".to_owned())
        .spawn(move || {
            let _closed_at_the_end = quit;
            terminal::show(screen, &updates, &reading)
        })?;
    let sampled = sample(&mut slicer, &to_resolver, &quitting);
    let _ = ending.send(None);
    let last_table = terminal
        .join()
        .map_err(|_| anyhow!("the terminal's thread has failed"))??;
    console::print(|out| out.write_all(&last_table)).and(sampled)
}

/// Until the target ends, a signal comes, or `quitting` is closed.
fn sample(
    slicer: &mut Slicer,
    resolver: &SyncSender<Recording>,
    mut quitting: &UnixStream,
) -> Result<()> {
    quitting.set_nonblocking(true)?;
    let mut due = Instant::now() + FIRST_SLICE;
    let mut has_gap = false;
    while slicer.step(
        due.saturating_duration_since(Instant::now()),
        quitting.as_fd(),
    )? && quitting.read(&mut [0]).is_err()
    {
        if Instant::now() >= due {
            due = Instant::now() + SLICE;
            let mut slice = slicer.cut()?;
            if has_gap {
                slice.profile.runs[0].mark_incomplete(
                    "some seconds were dropped while debuginfo was read".to_owned(),
                );
            }
            // A slice that finds no room would be out of the window before its turn.
            has_gap = resolver.try_send(slice).is_err();
        }
    }
    Ok(())
}

fn resolve(
    slices: &Receiver<Recording>,
    terminal: &Sender<Option<Profile>>,
    (symbolizer, reading): (&Symbolizer, &Reading),
    window: usize,
) {
    // Each slice has only some of the threads, and its lack of one is no news.
    let reading = Reading {
        selection: Default::default(),
        ..reading.clone()
    };
    let mut recent = VecDeque::new();
    for mut slice in slices {
        let warnings = symbolizer.resolve(&mut slice);
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        slice.profile.focus = reading.rules.clone();
        charge(&mut slice, symbolizer, &reading, Wanted::Attributed);
        recent.push_back(slice.profile);
        recent.drain(..recent.len().saturating_sub(window));
        if terminal.send(slices::join(recent.iter().cloned())).is_err() {
            return;
        }
    }
}
