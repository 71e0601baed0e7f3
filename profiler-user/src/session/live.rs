//! Running a capture on the one thread that keeps privilege.

use super::{Context, answer::Answer, prepare::Preparer};
use crate::{
    collect::{Captured, Session},
    console,
    process::Target,
    profile::Module,
    recording::{Binary, Recording},
    render::status,
};
use anyhow::{Context as _, Result};
use std::{
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

type Job = Box<dyn FnOnce() + Send>;

/// A thread that was started before the others gave up their privilege.
pub struct Privileged(mpsc::Sender<Job>);

impl Privileged {
    pub fn start() -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let work = move || queue.into_iter().for_each(|job| job());
        thread::Builder::new().name("capture".to_owned()).spawn(work).context("cannot start a thread")?;
        Ok(Self(jobs))
    }

    /// `job` must not use rayon, whose threads would inherit the privilege.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        let _ = self.0.send(Box::new(job));
    }
}

enum Notice {
    Hit(Module, Binary),
    Ended(Result<(Box<Recording>, u8, Vec<String>)>),
}

/// Runs `capture` to its end, preparing debuginfo meanwhile. Returns the
/// recording, and the exit status that the target gives lineheat.
pub fn capture(
    context: &Context,
    answer: &Answer,
    (target, timeout): (Target, Option<Duration>),
    capture: impl FnOnce(&Session) -> Result<Captured> + Send + 'static,
) -> Result<(Recording, u8)> {
    let (notices, inbox) = mpsc::channel();
    let hits = notices.clone();
    let session = Session {
        target,
        timeout,
        signals: context.signals.clone(),
        user: context.user.clone(),
        // If this cannot be written, neither can the lines after it, and they say so.
        announce: Box::new(|| drop(console::print(|out| writeln!(out, "Starting {}.", status::collector())))),
        on_hit: Arc::new(move |module, binary| drop(hits.send(Notice::Hit(module.clone(), binary.clone())))),
    };
    context.signals.recording_starts();
    context.privileged.spawn(move || match capture(&session) {
        Ok(Captured { recording, status, warnings, teardown }) => {
            let _ = notices.send(Notice::Ended(Ok((Box::new(recording), status, warnings))));
            drop(teardown);
        }
        Err(error) => drop(notices.send(Notice::Ended(Err(error)))),
    });
    let preparer = Preparer::new(Arc::clone(&answer.symbolizer));
    let (recording, status, warnings) = loop {
        match inbox.recv().context("the capture ended without a result")? {
            Notice::Hit(module, binary) => preparer.prepare(module, binary),
            Notice::Ended(result) => break result?,
        }
    };
    context.signals.recording_ended();
    let _ = console::print(|out| {
        status::counted(out, &recording.profile)?;
        writeln!(out, "Stopped {}.", status::collector())
    });
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Ok((*recording, status))
}
