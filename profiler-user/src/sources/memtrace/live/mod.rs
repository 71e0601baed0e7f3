//! Tracing a command under Valgrind.

mod channel;
mod engine;
mod pagemap;
mod process;
mod records;
mod stream;

pub use channel::Listener;
pub use engine::{Engine, check_traceable};
pub use pagemap::check_pagemap;

use super::{Both, Drafts, Simulator, Sink, Window, file::Writer};
use crate::{
    process::{Processes, live::ThisMachine},
    sources::{Collected, Collector, Next, Source},
    stacks::Recorder,
};
use anyhow::{Result, anyhow};
use channel::Channel;
use indicatif::HumanCount;
use lineheat_model::profile::{Profile, Run};
use pagemap::Frames;
use process::Process;
use std::{
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};
use stream::Stream;

/// Files are brought up to date this often, so that a kill loses little.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// Where a live trace goes: through the caches, and perhaps into a file.
pub type Sinks = Window<Both<Simulator, Writer>>;

pub struct Traced {
    /// What ended the trace early. The events before it are sound.
    pub failure: Option<anyhow::Error>,
}

pub struct Tracer {
    listener: Listener,
    is_physical: bool,
    stream: Stream,
    /// They replace earlier files once the command has started.
    drafts: Drafts,
    traced: Vec<(Channel, Process)>,
    buffer: Vec<u64>,
    /// Each names a process that was traced in part or not at all.
    untraced: Vec<String>,
    flushed: Instant,
}

impl Tracer {
    /// For a command that [`Engine::wrap`] made for `listener`.
    pub fn new(listener: Listener, is_physical: bool, mut sinks: Sinks, drafts: Drafts) -> Self {
        sinks.close();
        Self {
            listener,
            is_physical,
            stream: Stream::new(sinks),
            drafts,
            traced: Vec::new(),
            buffer: Vec::new(),
            untraced: Vec::new(),
            flushed: Instant::now(),
        }
    }

    fn accept(&mut self) {
        while let Some(accepted) = self.listener.accept() {
            match accepted {
                Ok(channel) => {
                    self.stream.failure = self
                        .stream
                        .failure
                        .take()
                        .or(self.drafts.put_in_place().err());
                    let mut tracking = Processes::new(ThisMachine::new());
                    tracking.await_exec(channel.pid);
                    let process = Process::new(
                        channel.pid,
                        tracking,
                        self.is_physical.then(|| Frames::of(channel.pid)),
                    );
                    self.traced.push((channel, process));
                }
                Err(error) => self.untraced.push(format!(
                    "a process was not traced: {error}; check `ulimit -a`"
                )),
            }
        }
    }

    /// Reads what each process has written, and lets go of those that are done.
    fn read_all(&mut self, recorder: &mut Recorder, is_last_time: bool) {
        for (mut channel, mut process) in std::mem::take(&mut self.traced) {
            match self.read(&mut channel, &mut process, recorder, is_last_time) {
                Ok(true) => self.traced.push((channel, process)),
                Ok(false) => process.end(&mut self.stream),
                Err(error) => {
                    self.untraced.push(format!(
                        "the rest of pid {} was not traced: {error}",
                        channel.pid
                    ));
                    process.end(&mut self.stream);
                }
            }
        }
    }

    /// Returns whether more may come.
    fn read(
        &mut self,
        channel: &mut Channel,
        process: &mut Process,
        recorder: &mut Recorder,
        is_last_time: bool,
    ) -> Result<bool> {
        let full = channel.full_chunks();
        for _ in 0..full.unwrap_or(0) {
            let read = process.read(
                channel.take_full(&mut self.buffer),
                &mut self.stream,
                recorder,
            );
            read.ok_or_else(|| anyhow!("it overwrote its own records; check it for stray writes"))?;
            if !is_last_time {
                channel.release();
            }
        }
        if full.is_some() && !is_last_time {
            return Ok(true);
        }
        // It may be in the middle of writing, so its last record may make no sense yet.
        let _ = process.read(
            channel.take_rest(&mut self.buffer),
            &mut self.stream,
            recorder,
        );
        Ok(false)
    }
}

impl Source for Tracer {
    fn start(&mut self, _: u64) -> Result<()> {
        self.stream.sinks.open();
        Ok(())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.traced
            .iter()
            .map(|(channel, _)| channel.as_fd())
            .chain([self.listener.as_fd()])
            .collect()
    }

    /// The simulator keeps the costs until the end, as it does for a stored trace. Only modules are added here.
    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next> {
        self.read_all(recorder, false);
        self.accept();
        if self.flushed.elapsed() >= FLUSH_INTERVAL {
            self.stream.flush();
            self.flushed = Instant::now();
        }
        Ok(if self.stream.is_wanted() {
            Next::PollWithin(FLUSH_INTERVAL)
        } else {
            Next::Finish
        })
    }

    fn progress(&self) -> Option<String> {
        Some(format!(
            "Traced {} instructions",
            HumanCount(self.stream.instructions)
        ))
    }
}

impl Collector for Tracer {
    type Extra = Traced;

    fn empty_profile(&self) -> Profile {
        super::costs::empty_profile()
    }

    fn finish(mut self, mut recorder: Recorder) -> Result<Collected<Traced>> {
        self.read_all(&mut recorder, true);
        let Self {
            stream:
                Stream {
                    mut sinks,
                    failure,
                    instructions,
                    ..
                },
            untraced,
            listener,
            ..
        } = self;
        drop(listener);
        let mut warnings = Vec::new();
        if instructions == 0 {
            warnings
                .push("the trace ended before the command's first instruction; Valgrind may say why above".to_owned());
        }
        let failure = failure.or(sinks.finish().err());
        warnings.extend(sinks.warning());
        let mut recording = sinks.sink.0.into_recording();
        let run = &mut recording.profile.runs[0];
        *run = Run {
            samples: std::mem::take(&mut run.samples),
            caches: run.caches.take(),
            ..recorder.builder.run().clone()
        };
        for reason in untraced {
            run.mark_incomplete(reason);
        }
        run.is_incomplete |= failure.is_some();
        Ok(Collected {
            recording,
            warnings,
            extra: Traced { failure },
            teardown: Box::new(()),
        })
    }
}
