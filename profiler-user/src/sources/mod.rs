//! The collectors. Each measures one kind of cost, and adds it to a [`Recorder`].
//!
//! A collector owns no loop and prints nothing. The session waits on its
//! descriptors and polls it, so one loop serves them all.

mod family;
pub mod heap;
pub mod import;
mod instructions;
pub mod memtrace;
pub mod sampling;
pub mod times;
pub mod waits;

use crate::stacks::Recorder;

use crate::recording::Recording;
use anyhow::Result;
use lineheat_model::profile::Profile;
use std::{os::fd::BorrowedFd, time::Duration};

/// It is made while a command is still held before its exec, and follows the target from then on.
pub trait Collector {
    /// What it finds out that no profile holds.
    type Extra;

    /// A profile with its metrics and one run, and nothing counted yet.
    fn empty_profile(&self) -> Profile;

    /// What the user should know before the target starts.
    fn note(&self) -> Option<String> {
        None
    }

    /// Counts what happens from `now` on, by [`clock::now`](crate::kernel::clock::now).
    fn start(&mut self, now: u64) -> Result<()>;

    /// One of these is readable whenever the next poll should come early.
    fn sources(&self) -> Vec<BorrowedFd<'_>>;

    /// Adds what it has counted since the last poll, as far as that is final. A peak, say, is not until the end.
    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next>;

    /// What a long wait has achieved so far, if there is anything to show.
    fn progress(&self) -> Option<String> {
        None
    }

    /// An estimate of the CPU time that probes have taken from the target's threads so far. It is zero for a
    /// collector whose cost does not grow with how often the target's code runs.
    fn overhead(&mut self) -> Duration {
        Duration::ZERO
    }

    /// Stops counting, and adds the rest. The run has its elapsed time and its ending by now.
    fn finish(self, recorder: Recorder) -> Result<Collected<Self::Extra>>;
}

pub enum Next {
    PollWithin(Duration),
    /// The collector wants no more.
    Finish,
}

pub struct Collected<Extra> {
    pub recording: Recording,
    /// What makes the figures less than right.
    pub warnings: Vec<String>,
    pub extra: Extra,
    /// Kernel objects that are slow to release. They are dropped while the answer is worked out.
    pub teardown: Box<dyn Send>,
}
