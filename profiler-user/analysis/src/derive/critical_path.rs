//! The critical path: the ticks and waits on which the command's end depended.
//!
//! Every event that has a [`PathLink`] is added to the [tree of paths](super::path_tree). At the end,
//! this sink chooses the node at which the work finished, and adds the time of the path that leads
//! back from there to the profile.
//!
//! Where a task on the path waited for a worker, that time goes to [what kept the workers busy](workers).
//!
//! A [`PathLink`] records only a wakeup. Where threads polled or spun instead, the path is taken from the event log.

use super::{
    Sink,
    intervals::{Interval, LabelCache},
    path_tree::{PathTree, Segment},
    waiters::Wakeup,
    workers,
};
use crate::history::{
    History,
    exits::{Exits, TimedExit, did_descendants_work_on},
    path::{self, Piece},
};
use lineheat_model::{
    event::{Event, EventKind, NodeId, PathLink, Wait},
    profile::{Builder, Count, Key, Place, Profile, StackId, ThreadId},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The scheduler's path is exact wherever threads wake each other. So it is replaced only if it has taken at least one part
/// in this many of the run for work, when that was polling or spinning.
const MIN_INFERRED_FRACTION: u64 = 50;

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
    exits: Exits,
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
                self.exits.add(TimedExit {
                    time: event.time,
                    actor: event.actor,
                    exit,
                });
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

    fn finish(mut self: Box<Self>, builder: &mut Builder) {
        let run = builder.run();
        let elapsed = run.elapsed_ns();
        let final_exit = self.exits.final_exit(run);
        // A path that ends in a daemon needs no warning, since the session has a note about daemons.
        if final_exit.is_none() && !did_descendants_work_on(run) && elapsed != 0 {
            run.warnings.push(
                "the command had not ended, so critical_ns is the path of its busiest thread"
                    .to_owned(),
            );
        }
        let mut path_end = match final_exit {
            Some(exit) => exit.exit.path_end,
            None => self.busiest_survivor.map(|survivor| survivor.path_end),
        };
        if let Some(end) = self.follow_hidden_waits(builder) {
            path_end = Some(end);
        }
        let length = final_exit.map_or(elapsed, |exit| exit.time.min(elapsed));
        let path = self.tree.path(path_end, length);
        for segment in workers::replace_waits_for_workers(path, &builder.profile) {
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
        for exit in self.exits.candidates() {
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
            exits: Exits::default(),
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

    /// Replaces the tree with the path that sees through polling and spinning, and returns that path's end. Returns
    /// `None` if the run had too little of either, or if its log cannot tell.
    fn follow_hidden_waits(&mut self, builder: &mut Builder) -> Option<NodeId> {
        let parts = hidden_wait_path(&builder.profile)?;
        self.tree = PathTree::default();
        let mut previous = None;
        for (number, part) in (1..).zip(parts) {
            let link = NodeId::new(number).map(|node| PathLink { node, previous });
            match part {
                PathPart::Time(interval) => self.extend(link, None, &[interval], builder),
                PathPart::Wakeup(wakeup) => self.extend(link, Some(wakeup), &[], builder),
            }
            previous = NodeId::new(number);
        }
        previous
    }
}

enum PathPart {
    Time(Interval),
    Wakeup(Wakeup),
}

/// Returns the parts of the path in order of time, if it differs enough from the scheduler's.
fn hidden_wait_path(profile: &Profile) -> Option<Vec<PathPart>> {
    let run = &profile.runs[0];
    if !run.event_log.as_ref()?.has_several_threads() {
        return None;
    }
    let history = History::of(profile, run)?;
    let path = path::walk(&history);
    if path.inferred < run.elapsed_ns() / MIN_INFERRED_FRACTION {
        return None;
    }
    let to_part = |piece: &Piece| match *piece {
        Piece::Time { thread, span } => Some(PathPart::Time(Interval::of_span(
            &span,
            history.threads[thread].row,
            history.events,
        ))),
        Piece::Arrival { event } => {
            let event = &history.events[event];
            Wakeup::of(profile, event.thread?, event.stack()?.place.stack()?).map(PathPart::Wakeup)
        }
    };
    Some(path.pieces.iter().rev().filter_map(to_part).collect())
}
