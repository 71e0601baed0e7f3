//! Tracing a command under Valgrind.
//!
//! `engine` starts the command with lineheat's tool. Each process then connects through a
//! `channel`, and writes `records` to it. `process` turns those into events, `pagemap` adds
//! physical addresses, and `stream` numbers the events and passes them to the sinks.
//!
//! Valgrind sets the limits of a trace:
//!
//! - It runs one thread of a process at a time, and processes are interleaved in chunks of some
//!   thousand accesses. So sharing between cores is not realistic.
//! - It hides AVX-512 and the vDSO, and lays out memory in its own way, so libraries may choose
//!   other code.
//! - It does not see the kernel's accesses, such as the copy in `read`.
//! - It keeps some descriptors of its own, and refuses to change the hard limit on open files.
//! - It cannot attach to a running process, or start a 32-bit, setuid or setgid program.
//!
//! A process that outlives the trace runs on under Valgrind, and so slowly, until its next exec.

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
use pagemap::PageFrames;
use process::TracedProcess;
use std::{
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};
use stream::Stream;

/// Output files are flushed this often, so that little is lost if lineheat is killed.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// The sinks of a live trace: the simulator, and perhaps a trace file.
pub type Sinks = Window<Both<Simulator, Writer>>;

/// The outcome of a trace, besides its profile.
pub struct Traced {
    /// The error that ended the trace early. The events before it are valid.
    pub failure: Option<anyhow::Error>,
}

/// The source for `lineheat memtrace`.
pub struct Tracer {
    listener: Listener,
    is_physical: bool,
    stream: Stream,
    /// The output files. They replace earlier files only once the command has started.
    drafts: Drafts,
    traced: Vec<(Channel, TracedProcess)>,
    buffer: Vec<u64>,
    /// A warning for each process that was traced only in part, or not at all.
    untraced: Vec<String>,
    last_flush: Instant,
}

impl Tracer {
    /// `listener` is the one that was given to [`Engine::wrap`].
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
            last_flush: Instant::now(),
        }
    }

    /// Starts to trace the processes that have announced themselves.
    fn accept(&mut self) {
        while let Some(accepted) = self.listener.accept() {
            match accepted {
                Ok(channel) => {
                    if let Err(error) = self.drafts.put_in_place() {
                        self.stream.failure.get_or_insert(error);
                    }
                    let mut tracking = Processes::new(ThisMachine::new());
                    tracking.await_exec(channel.pid);
                    let process = TracedProcess::new(
                        channel.pid,
                        tracking,
                        self.is_physical.then(|| PageFrames::of(channel.pid)),
                    );
                    self.traced.push((channel, process));
                }
                Err(error) => self.untraced.push(format!(
                    "a process was not traced: {error}; check `ulimit -a`"
                )),
            }
        }
    }

    /// Reads the records of every process, and drops the processes that have finished.
    fn read_all(&mut self, recorder: &mut Recorder, is_final: bool) {
        for (mut channel, mut process) in std::mem::take(&mut self.traced) {
            match self.read(&mut channel, &mut process, recorder, is_final) {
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

    /// Reads the records of one process, and returns whether more may come. The final read includes
    /// the chunk that is not full yet.
    fn read(
        &mut self,
        channel: &mut Channel,
        process: &mut TracedProcess,
        recorder: &mut Recorder,
        is_final: bool,
    ) -> Result<bool> {
        let full = channel.full_chunks();
        for _ in 0..full.unwrap_or(0) {
            let read = process.read(
                channel.take_full(&mut self.buffer),
                &mut self.stream,
                recorder,
            );
            read.ok_or_else(|| anyhow!("it overwrote its own records; check it for stray writes"))?;
            if !is_final {
                channel.release();
            }
        }
        if full.is_some() && !is_final {
            return Ok(true);
        }
        // The process may be in the middle of writing, so an invalid last record is no error.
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
        if self.last_flush.elapsed() >= FLUSH_INTERVAL {
            self.stream.flush();
            self.last_flush = Instant::now();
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
        drop(self.listener);
        let Stream {
            mut sinks,
            failure,
            instructions,
            ..
        } = self.stream;
        let mut warnings = Vec::new();
        if instructions == 0 {
            let warning = "the trace ended before the command's first instruction; \
                           Valgrind may say why above";
            warnings.push(warning.to_owned());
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
        for reason in self.untraced {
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
