//! Sampling with no end, in slices.

use super::Context;
use crate::{
    console,
    kernel::clock,
    process::{FileHolder, Running, Target},
    recording::Recording,
    sources::{
        Collector, Next,
        sampling::{Sampler, Settings},
    },
    stacks::Recorder,
};
use anyhow::Result;
use std::{os::fd::BorrowedFd, time::Duration};

/// Threads that are started while it lives inherit a raised priority.
pub struct Slicer<'a> {
    running: Running,
    sampler: Sampler<'a>,
    recorder: Recorder,
    file_holder: FileHolder,
    title: String,
}

impl<'a> Slicer<'a> {
    pub fn start(context: &Context, target: &Target, settings: &'a Settings) -> Result<Self> {
        context.signals.recording_starts();
        let running = Running::prepare(target, context.signals.clone())?;
        let file_holder = FileHolder::new(false);
        let mut sampler = Sampler::new(settings, target, &running.pids)?;
        sampler.note().inspect(|note| console::note(note));
        let mut recorder = Recorder::new(sampler.empty_profile());
        recorder.start = clock::now();
        sampler.start(recorder.start)?;
        Ok(Self {
            running,
            recorder,
            sampler,
            file_holder,
            title: target.title(),
        })
    }

    /// Samples for at most `longest`, or until `other` is readable. Returns false once the target has ended, or a
    /// signal has come.
    pub fn step(&mut self, longest: Duration, other: BorrowedFd) -> Result<bool> {
        let Next::PollWithin(patience) = self.sampler.poll(&mut self.recorder)? else {
            return Ok(false);
        };
        self.file_holder.take_over();
        let sources = Vec::from_iter(self.sampler.sources().into_iter().chain([other]));
        self.running.wait(&sources, longest.min(patience))
    }

    /// What was counted since the last cut.
    pub fn cut(&mut self) -> Result<Recording> {
        let mut slice = self.sampler.take_slice(&mut self.recorder)?;
        let run = &mut slice.profile.runs[0];
        run.title.clone_from(&self.title);
        run.shareable_title = Some(self.title.clone());
        Ok(slice)
    }
}
