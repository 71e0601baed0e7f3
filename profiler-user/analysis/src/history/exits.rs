//! Choosing the exit at which a run's work was finished.

use lineheat_model::{
    event::{Actor, Exit},
    profile::Run,
};

/// The kernel usually tears a process down within this many nanoseconds. So if other descendants are
/// still alive, an exit that is further than this from the end of the run is not taken for the last work.
const MAX_TEARDOWN: u64 = 100_000_000;

#[derive(Clone, Copy)]
pub struct TimedExit {
    pub time: u64,
    pub actor: Actor,
    pub exit: Exit,
}

/// The exits so far that can turn out to be the final one.
#[derive(Default)]
pub struct Exits {
    /// The exit that ended the command's own process.
    of_command: Option<TimedExit>,
    /// The exit that ended the last process. It is the final one if descendants work on after the command.
    latest: Option<TimedExit>,
}

impl Exits {
    pub fn add(&mut self, exit: TimedExit) {
        if exit.actor.is_task() && !exit.exit.ends_process {
            return;
        }
        if exit.exit.is_command {
            replace_exit(&mut self.of_command, exit);
        }
        replace_exit(&mut self.latest, exit);
    }

    pub fn candidates(&self) -> impl Iterator<Item = &TimedExit> {
        self.of_command.iter().chain(&self.latest)
    }

    /// Returns `None` if a thread that is still alive did the last of the work.
    pub fn final_exit(&self, run: &Run) -> Option<TimedExit> {
        if !did_descendants_work_on(run) {
            // Without an exit status, only some of the command's threads have exited.
            return self.of_command.filter(|_| run.ending.is_some());
        }
        let is_near_end = |exit: &TimedExit| exit.time.abs_diff(run.elapsed_ns()) < MAX_TEARDOWN;
        self.latest
            .filter(|exit| !run.has_survivors || is_near_end(exit))
    }
}

/// A run has a separate length for its command only if the recording went on for the descendants.
pub fn did_descendants_work_on(run: &Run) -> bool {
    run.command_elapsed.is_some()
}

/// Keeps the later exit, unless the known one was an `exit_group` in the same process. That call
/// kills the other threads, so the process's end did not depend on their paths.
fn replace_exit(known: &mut Option<TimedExit>, later: TimedExit) {
    let has_process_ended =
        known.is_some_and(|exit| exit.actor.pid == later.actor.pid && exit.exit.ends_process);
    if !has_process_ended {
        *known = Some(later);
    }
}
