//! The second thread of `serve`, which symbolizes slices and delivers a profile for each window that closes.

use super::archive::Archive;
use crate::{
    export::pprof,
    network::{Order, PushedProfile},
    recording::Recording,
    symbolize::Symbolizer,
};
use anyhow::Result;
use indexmap::IndexSet;
use lineheat_analysis::query::{Selection, View, slices};
use lineheat_model::profile::{Builder, Count, Key, Place, Profile, Run};
use std::{
    io,
    os::unix::net::UnixStream,
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::Receiver,
    },
};

/// A warning is not repeated until this many others have come.
const REMEMBERED_WARNINGS: usize = 256;
/// A window's slices are joined into one whenever they are this many, so that a long window takes little memory.
const MAX_SLICES: usize = 8;

/// Where a window's profile goes. No two open windows have the same purpose.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The profile answers the HTTP request that waits in this slot of the network process.
    Scrape {
        slot: usize,
    },
    Push,
    Keep,
}

/// A finished slice, with the windows that close and that open at its end.
pub struct Step {
    pub slice: Recording,
    pub closed: Vec<Purpose>,
    pub opened: Vec<Purpose>,
}

/// An open window, with its slices so far.
struct Window {
    purpose: Purpose,
    slices: Vec<Profile>,
}

impl Window {
    fn add(&mut self, slice: Profile) {
        self.slices.push(slice);
        if self.slices.len() >= MAX_SLICES {
            let joined = slices::join(self.slices.drain(..));
            self.slices.extend(joined);
        }
    }
}

pub struct WindowFiller<'a> {
    pub symbolizer: Symbolizer,
    /// This machine's name, for the labels of the profiles.
    pub host: String,
    pub archive: Option<Archive>,
    pub network: &'a UnixStream,
}

/// Returns a slice with the same totals in which every sample counts as lost. It takes next to no memory.
pub fn as_lost(slice: &Profile) -> Recording {
    let run = &slice.runs[0];
    let warning = "samples were lost while debuginfo was awaited; pass --offline, or choose a lower rate with -e";
    let empty_run = Run {
        samples: Default::default(),
        timeline: Some(Default::default()),
        warnings: vec![warning.to_owned()],
        ..run.clone()
    };
    let mut builder = Builder::new(Profile::of_run(
        empty_run,
        slice.metrics.clone(),
        slice.margin.clone(),
    ));
    for metric in 0..slice.metrics.len() {
        builder.add(
            Key::of(Place::Lost, None),
            metric,
            Count::of(run.total(metric)),
        );
    }
    Recording::without_files(builder.finish())
}

impl WindowFiller<'_> {
    /// Handles each step until the sampling thread ends, and takes it off the count in `backlog`.
    pub fn run(mut self, steps: Receiver<Step>, backlog: &AtomicUsize) {
        let mut open = Vec::new();
        let mut recent_warnings = IndexSet::new();
        for step in steps {
            for warning in self.handle(step, &mut open) {
                if recent_warnings.insert(warning.clone()) {
                    log::warn!("{warning}");
                }
            }
            let excess = recent_warnings.len().saturating_sub(REMEMBERED_WARNINGS);
            recent_warnings.drain(..excess);
            release_free_memory();
            backlog.fetch_sub(1, Relaxed);
        }
    }

    /// Adds the step's slice to the open windows, delivers the windows that close, and returns the warnings.
    fn handle(&mut self, step: Step, open: &mut Vec<Window>) -> Vec<String> {
        let Step {
            mut slice,
            closed,
            opened,
        } = step;
        let mut warnings = slice.profile.runs[0].warnings.clone();
        if !open.is_empty() {
            warnings.extend(self.symbolizer.resolve(&mut slice));
            warnings.extend(self.symbolizer.finder.take_warnings());
        }
        for window in open.iter_mut() {
            window.add(slice.profile.clone());
        }
        // The slice holds files open, and a delivery can take a while.
        drop(slice);

        for window in open.extract_if(.., |window| closed.contains(&window.purpose)) {
            if let Some(profile) = slices::join(window.slices)
                && let Err(error) = self.deliver(window.purpose, &profile)
            {
                warnings.push(format!("{error:#}"));
            }
        }
        for purpose in opened {
            open.push(Window {
                purpose,
                slices: Vec::new(),
            });
        }
        warnings
    }

    fn deliver(&mut self, purpose: Purpose, profile: &Profile) -> Result<()> {
        match purpose {
            Purpose::Keep => {
                if let Some(archive) = &mut self.archive {
                    archive.add(profile)?;
                }
            }
            Purpose::Scrape { slot } => {
                let body = self.to_pprof(profile)?.into();
                Order::Answer { slot, body }.send(self.network)?;
            }
            Purpose::Push => {
                let start = profile.runs[0].start.unwrap_or_default();
                let length = profile.runs[0].elapsed.unwrap_or_default();
                let pushed = PushedProfile {
                    from: start.as_secs(),
                    until: (start + length).as_secs(),
                    body: self.to_pprof(profile)?.into(),
                };
                Order::Push(pushed).send(self.network)?;
            }
        }
        Ok(())
    }

    fn to_pprof(&self, profile: &Profile) -> io::Result<Vec<u8>> {
        let view = View::of(profile, &Selection::default());
        let mut bytes = Vec::new();
        pprof::write(
            &mut bytes,
            profile,
            &view,
            pprof::Audience::Server { host: &self.host },
        )?;
        Ok(bytes)
    }
}

/// Returns freed memory to the kernel. Without this, glibc keeps resident the most that any slice ever took.
fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` has no preconditions, and only touches memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
