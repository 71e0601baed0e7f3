//! Emits the events from which wall time is derived: each thread's waits, its start and its end.
//!
//! There are two ways to learn of them. With BPF, [`scheduler`] reads them from programs at the
//! scheduler's tracepoints, with wakers and the kernel's frames. Without BPF, [`switches`] makes them
//! from perf's context-switch records. Both use [`snapshot`] for a wait whose start they did not see.
//!
//! Running time comes from *ticks*, which are the samples of one timer. The sampler emits those, and
//! asks [`Waits`] for what makes a sample a tick.

mod kernel_frames;
mod reasons;
mod scheduler;
mod snapshot;
mod spin_loops;
mod switches;

pub use scheduler::Scheduler;
pub use switches::Switches;

use crate::stacks::UnwindContext;
use anyhow::Result;
use lineheat_model::event::NodeId;
use std::time::Duration;

/// The source of waits in one recording.
pub enum Waits {
    Scheduler(Box<Scheduler>),
    Switches(Switches),
}

impl Waits {
    /// Returns whether the events will hold a path from the start of a command to its end.
    pub fn has_critical_path(&self) -> bool {
        matches!(self, Self::Scheduler(scheduler) if scheduler.follows_command())
    }

    /// Looks at the threads that were already there when counting started. Call it once, after the
    /// first reading of the rings.
    pub fn find_older_threads(&mut self, context: &mut UnwindContext) {
        let tasks = context.processes.live_tasks();
        match self {
            Self::Scheduler(scheduler) => scheduler.find_dormant_threads(&tasks, context),
            Self::Switches(switches) => switches.add_older_threads(&tasks, context),
        }
    }

    /// Does the work that is due after each reading of the rings. Returns how soon the next
    /// reading should be, if that matters. `other_paths` are the ends of the paths that the kernel does not know of.
    pub fn after_reading(
        &mut self,
        other_paths: impl IntoIterator<Item = NodeId>,
        context: &mut UnwindContext,
    ) -> Option<Duration> {
        match self {
            Self::Scheduler(scheduler) => {
                scheduler.prune_paths(other_paths, context.recorder);
                None
            }
            Self::Switches(switches) => Some(switches.look_at_blocked_threads(context)),
        }
    }

    /// Ends the threads that are still alive. The rings must have been read to their ends.
    pub fn finish(self, context: &mut UnwindContext) -> Result<()> {
        let recorder = &mut context.recorder;
        let end = recorder.start + recorder.builder.run().elapsed_ns();
        let snapshots = match self {
            Self::Scheduler(scheduler) => scheduler.finish(end, context)?,
            Self::Switches(switches) => switches.finish(end, context),
        };
        let warnings = &mut context.recorder.builder.run().warnings;
        warnings.extend(snapshots.warning());
        Ok(())
    }
}
