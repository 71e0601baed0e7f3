//! The sources of events and costs.
//!
//! A [`Source`] owns no loop and prints nothing. The session waits on the descriptors of all its
//! sources and polls each, so one loop serves them all. One source in a session is its
//! [`Collector`], which decides what is measured.
//!
//! | Module | What it reads | What it gives the [`Recorder`] |
//! |---|---|---|
//! | [`sampling`], [`waits`] | perf events and the scheduler | [Events](lineheat_model::event) |
//! | `tasks` | Probes in Go's and tokio's schedulers, and the target's memory | The sampler's events, as those of tasks |
//! | [`import`] | `perf.data` and pprof files | Events from the first, and sums from the second |
//! | [`command_lines`] | `/proc` | The arguments of processes |
//! | [`heap`], [`times`], [`memtrace`] | Allocator calls, uprobes and Valgrind | Sums, because they see millions of records a second |

pub mod budget;
pub mod command_lines;
mod family;
pub mod heap;
pub mod import;
mod instructions;
pub mod memtrace;
pub mod sampling;
mod tasks;
pub mod times;
pub mod waits;

use crate::{recording::Recording, stacks::Recorder};
use anyhow::Result;
use lineheat_model::profile::Profile;
use std::{os::fd::BorrowedFd, time::Duration};

/// Something that watches a live target. It is made while a command is still held before its exec.
pub trait Source {
    /// Starts counting. `now` is a time from [`clock::now`](crate::kernel::clock::now).
    fn start(&mut self, now: u64) -> Result<()>;

    /// Returns descriptors of which one becomes readable whenever the next poll should come early.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Gives the recorder what has happened since the last poll, as far as that is final. A heap's
    /// peak, for example, is not final until the end.
    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next>;

    /// Returns a line that shows how far a slow recording has come, if there is anything to show.
    fn progress(&self) -> Option<String> {
        None
    }

    /// Returns an estimate of the CPU time that probes have taken from the target's threads so far.
    /// It is zero for a source whose cost does not grow with how often the target's code runs.
    fn overhead(&mut self) -> Duration {
        Duration::ZERO
    }
}

/// The source that defines a session's metrics, and completes its recording.
pub trait Collector: Source {
    /// Any result that is no part of the profile.
    type Extra;

    /// Returns a profile with the collector's metrics and one run, in which nothing is counted yet.
    fn empty_profile(&self) -> Profile;

    /// Returns what the collector cannot see on this machine or with these rights, with the remedy.
    fn missing_capabilities(&self) -> Option<String> {
        None
    }

    /// Stops counting, and completes the recording. The run has its elapsed time and its ending by now.
    fn finish(self, recorder: Recorder) -> Result<Collected<Self::Extra>>;
}

/// What a source wants after a poll.
pub enum Next {
    /// The next poll should come within this time, even if no descriptor becomes readable.
    PollWithin(Duration),
    /// The recording should end.
    Finish,
}

pub struct Collected<Extra> {
    pub recording: Recording,
    /// What makes the figures inexact, besides the warnings that the run already has.
    pub warnings: Vec<String>,
    pub extra: Extra,
    /// Kernel objects that are slow to release. Another thread drops them while the answer is worked out.
    pub teardown: Box<dyn Send>,
}
