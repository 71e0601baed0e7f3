//! The critical path: the ticks and waits on which the command's end depended.
//!
//! Every event that has a [`PathLink`] is added to the [tree of paths](super::path_tree). At the end,
//! this sink chooses the node at which the work finished, and adds the time of the path that leads
//! back from there to the profile.

use super::{
    Sink,
    intervals::{Interval, LabelCache},
    path_tree::{PathTree, Segment},
    waiters::Wakeup,
};
use lineheat_model::{
    event::{Event, EventKind, Exit, NodeId, PathLink, Wait},
    profile::{Builder, Count, Key, Place, Run, StackId, ThreadId},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The kernel usually tears a process down within this many nanoseconds. So if other descendants are
/// still alive, an exit that is further than this from the end of the run is not taken for the last work.
const MAX_TEARDOWN: u64 = 100_000_000;

#[derive(Clone, Copy)]
struct TimedExit {
    time: u64,
    pid: u32,
    exit: Exit,
}

/// A thread that was still alive when the recording ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Survivor {
    on_cpu: u64,
    path_end: NodeId,
}

pub struct CriticalPath {
    column: usize,
    tree: PathTree,
    labels: LabelCache,
    /// The results of [`Wakeup::of`], which is too slow to call for every wait.
    wakeups: FxHashMap<(ThreadId, StackId), Option<Wakeup>>,
    /// The exit that ended the command's own process.
    command_exit: Option<TimedExit>,
    /// The exit that ended the last process. It ends the path if descendants work on after the command.
    latest_exit: Option<TimedExit>,
    /// The survivor that ran longest. It ends the path if no exit does.
    busiest_survivor: Option<Survivor>,
}

impl Sink for CriticalPath {
    fn accept(&mut self, event: &Event, builder: &mut Builder) {
        match &event.kind {
            EventKind::Sample(sample) => {
                if let Some(tick) = &sample.tick {
                    let interval = Interval::of_tick(event, sample, tick);
                    self.extend(tick.link, None, &[interval], builder);
                }
            }
            EventKind::Wait(wait) => {
                let intervals = Interval::of_wait(event, wait, wait.on_path);
                let wakeup = self.wakeup_of(event, wait, builder);
                self.extend(wait.link, wakeup, &intervals, builder);
            }
            &EventKind::Exiting(exit) => {
                let exit = TimedExit {
                    time: event.time,
                    pid: event.actor.pid,
                    exit,
                };
                if exit.exit.is_command {
                    replace_exit(&mut self.command_exit, exit);
                }
                replace_exit(&mut self.latest_exit, exit);
            }
            &EventKind::Ended {
                on_cpu,
                path_end: Some(path_end),
            } => {
                let survivor = Survivor { on_cpu, path_end };
                self.busiest_survivor = self.busiest_survivor.max(Some(survivor));
            }
            _ => {}
        }
    }

    fn finish(self: Box<Self>, builder: &mut Builder) {
        let run = builder.run();
        let elapsed = run.elapsed_ns();
        let final_exit = self.final_exit(run);
        // A path that ends in a daemon needs no warning, since the session has a note about daemons.
        if final_exit.is_none() && !did_descendants_work_on(run) && elapsed != 0 {
            run.warnings.push(
                "the command had not ended, so critical_ns is the path of its busiest thread"
                    .to_owned(),
            );
        }
        let path_end = match final_exit {
            Some(exit) => exit.exit.path_end,
            None => self.busiest_survivor.map(|survivor| survivor.path_end),
        };
        let length = final_exit.map_or(elapsed, |exit| exit.time.min(elapsed));
        for segment in self.tree.path(path_end, length) {
            let key = segment.waiters.label(segment.key, builder);
            builder.add_span(key, self.column, segment.count);
        }
        // Between the exit and the end of the run, the kernel tears the process down.
        let teardown = Count {
            time: Some(elapsed),
            ..Count::of(elapsed - length)
        };
        builder.add_span(Key::of(Place::Kernel, None), self.column, teardown);
    }

    fn wants_pruning(&self) -> bool {
        self.tree.is_full()
    }

    fn prune(&mut self, live: &FxHashSet<NodeId>) {
        let mut needed = live.clone();
        for exit in self.command_exit.iter().chain(&self.latest_exit) {
            needed.extend(exit.exit.path_end);
        }
        self.tree.compact(&needed);
    }
}

impl CriticalPath {
    pub fn new(column: usize) -> Self {
        Self {
            column,
            tree: PathTree::default(),
            labels: LabelCache::default(),
            wakeups: FxHashMap::default(),
            command_exit: None,
            latest_exit: None,
            busiest_survivor: None,
        }
    }

    /// Returns the wakeup that ended a wait, if the path follows it to another thread.
    fn wakeup_of(&mut self, event: &Event, wait: &Wait, builder: &Builder) -> Option<Wakeup> {
        wait.waker?;
        let thread = event.thread?;
        let stack = wait.stack.place.stack()?;
        let known = self.wakeups.entry((thread, stack));
        *known.or_insert_with(|| Wakeup::of(&builder.profile, thread, stack))
    }

    fn extend(
        &mut self,
        link: Option<PathLink>,
        wakeup: Option<Wakeup>,
        intervals: &[Interval],
        builder: &mut Builder,
    ) {
        let Some(link) = link else {
            return;
        };
        let mut segments = intervals
            .iter()
            .filter(|interval| interval.nanoseconds != 0)
            .map(|interval| {
                let key = interval.key(&mut self.labels, builder);
                Segment::new(
                    key,
                    interval.count(),
                    interval.circumstances.state.is_running(),
                )
            });
        let first = match segments.next() {
            Some(segment) => Some(Segment { wakeup, ..segment }),
            None => wakeup.map(Segment::of_wakeup),
        };
        self.tree.add(link, first.into_iter().chain(segments));
    }

    /// Returns the exit at which the work finished, or `None` if a thread that is still alive did
    /// the last of it.
    fn final_exit(&self, run: &Run) -> Option<TimedExit> {
        if !did_descendants_work_on(run) {
            // Without an exit status, only some of the command's threads have exited.
            return self.command_exit.filter(|_| run.ending.is_some());
        }
        let is_near_end = |exit: &TimedExit| exit.time.abs_diff(run.elapsed_ns()) < MAX_TEARDOWN;
        self.latest_exit
            .filter(|exit| !run.has_survivors || is_near_end(exit))
    }
}

/// A run has a separate length for its command only if the recording went on for the descendants.
fn did_descendants_work_on(run: &Run) -> bool {
    run.command_elapsed.is_some()
}

/// Keeps the later exit, unless the known one was an `exit_group` in the same process. That call
/// kills the other threads, so the process's end did not depend on their paths.
fn replace_exit(known: &mut Option<TimedExit>, later: TimedExit) {
    let has_process_ended =
        known.is_some_and(|exit| exit.pid == later.pid && exit.exit.ends_process);
    if !has_process_ended {
        *known = Some(later);
    }
}
