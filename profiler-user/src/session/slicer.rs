//! Sampling with no end, for `top` and `serve`. What was counted is taken out now and then, as a
//! recording of its own, called a slice.

use super::Context;
use crate::{
    console,
    kernel::clock,
    process::{FileHolder, Running, Target},
    recording::Recording,
    sources::{
        Collector, Next, Source,
        sampling::{Sampler, Settings},
    },
    stacks::Recorder,
};
use anyhow::Result;
use std::{os::fd::BorrowedFd, time::Duration};

/// Samples a target. The sampler raises this thread's priority, which threads that are started in
/// the meantime inherit.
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
        if let Some(note) = sampler.missing_capabilities() {
            console::note(&note);
        }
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

    /// Samples for at most `max_wait`, or until `other` is readable. Returns false once the target
    /// has ended, or a signal has come.
    pub fn step(&mut self, max_wait: Duration, other: BorrowedFd) -> Result<bool> {
        let Next::PollWithin(next_poll) = self.sampler.poll(&mut self.recorder)? else {
            return Ok(false);
        };
        self.file_holder.take_over();
        let mut descriptors = self.sampler.descriptors();
        descriptors.push(other);
        self.running.wait(&descriptors, max_wait.min(next_poll))
    }

    /// Returns what was counted since the last slice.
    pub fn take_slice(&mut self) -> Result<Recording> {
        let mut slice = self.sampler.take_slice(&mut self.recorder)?;
        let run = &mut slice.profile.runs[0];
        run.title.clone_from(&self.title);
        run.shareable_title = Some(self.title.clone());
        Ok(slice)
    }
}
