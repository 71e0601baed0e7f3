//! Reads tasks from their process's memory. This costs the process nothing, and never stops it.
//!
//! With probes, only the tasks that have just stopped are read. Without them, all tasks are listed again and again.

use super::{output, process::FollowedProcess};
use crate::{
    elf::ElfAddr,
    kernel::clock,
    runtimes::{self, Inspection, TaskHandle},
    stacks::UnwindContext,
};
use lineheat_analysis::tasks::{Observation, Observed, Suspension, Tasks};
use rustc_hash::FxHashMap;

/// Observing stopped tasks takes at most this many nanoseconds before the rings are read again.
const MAX_ROUND: u64 = 1_000_000;
/// A listing is interrupted after this many nanoseconds, so that the rings are read and the main task is observed meanwhile.
const MAX_LISTING_STEP: u64 = 5_000_000;
/// Listings take one part in this many of a CPU, so a process with many busy tasks is listed less often.
const LISTING_FRACTION: u64 = 50;

/// What is remembered from one listing of a process's tasks to the next.
#[derive(Default)]
pub struct Listings {
    /// The version that each task had when it was last inspected.
    versions: FxHashMap<TaskHandle, u64>,
    main: Option<TaskHandle>,
    unfinished: Option<Listing>,
    next_at: u64,
    /// The nanoseconds that the last listing took.
    last_cost: u64,
    /// Whether any listing has succeeded.
    pub has_succeeded: bool,
}

/// A listing that has not yet observed all of its tasks.
struct Listing {
    start: u64,
    /// The nanoseconds of work so far.
    cost: u64,
    remaining: std::vec::IntoIter<runtimes::ListedTask>,
    /// The versions from the listing before.
    known_versions: FxHashMap<TaskHandle, u64>,
}

impl Listings {
    /// One slow listing, such as the first, does not put off the next.
    fn schedule_next(&mut self, start: u64, cost: u64) {
        let usual_cost = cost.min(std::mem::replace(&mut self.last_cost, cost));
        self.next_at = start + usual_cost * LISTING_FRACTION;
    }

    pub fn start_afresh(&mut self) {
        self.versions.clear();
        self.next_at = 0;
    }
}

impl FollowedProcess {
    /// Does the reading that is due in one round.
    pub fn observe(&mut self, tasks: &mut Tasks, context: &mut UnwindContext) {
        self.observe_roots(tasks, context);
        if self.probing.is_on() {
            return self.observe_stopped(tasks, context);
        }
        if self.listings.unfinished.is_none() && clock::now() >= self.listings.next_at {
            self.start_listing();
        }
        self.continue_listing(MAX_LISTING_STEP, tasks, context);
        if let Some(main) = self.listings.main {
            // The path follows the main task, so that is watched more closely than the others.
            let seen = self.inspect(&main, context);
            let described = self.describe(&main, context);
            tasks.observe(self.pid, described, seen, output(context.recorder));
        }
    }

    fn observe_stopped(&mut self, tasks: &mut Tasks, context: &mut UnwindContext) {
        let deadline = clock::now() + MAX_ROUND;
        while clock::now() < deadline
            && let Some((address, identity)) = tasks.next_unobserved(self.pid)
        {
            let handle = TaskHandle {
                address,
                id: identity.id,
                entry: ElfAddr(identity.entry),
            };
            let seen = self.inspect(&handle, context);
            tasks.observe_stopped(self.pid, address, seen, output(context.recorder));
        }
        tasks.retry(self.pid);
    }

    /// Observes every task of the process, however long that takes.
    pub fn list_tasks(&mut self, tasks: &mut Tasks, context: &mut UnwindContext) {
        self.start_listing();
        self.continue_listing(u64::MAX, tasks, context);
    }

    fn start_listing(&mut self) {
        let start = clock::now();
        let thread_pointers = self.roots.thread_pointers();
        let listed = self.image().and_then(|image| {
            image.memory.refresh();
            self.program.runtime.list_tasks(&image, &thread_pointers)
        });
        let cost = clock::now() - start;
        let Some(remaining) = listed else {
            self.listings.unfinished = None;
            return self.listings.schedule_next(start, cost);
        };
        self.listings.has_succeeded = true;
        self.listings.unfinished = Some(Listing {
            start,
            cost,
            remaining: remaining.into_iter(),
            known_versions: std::mem::take(&mut self.listings.versions),
        });
    }

    /// Observes the tasks that the listing has not got to yet, for at most `max_time` nanoseconds.
    fn continue_listing(&mut self, max_time: u64, tasks: &mut Tasks, context: &mut UnwindContext) {
        let Some(mut listing) = self.listings.unfinished.take() else {
            return;
        };
        let resumed = clock::now();
        let from = context.recorder.since_start(listing.start);
        while clock::now() - resumed < max_time
            && let Some(task) = listing.remaining.next()
        {
            let known = listing.known_versions.get(&task.handle).copied();
            let mut seen = Observation::unchanged(from);
            let mut version = known;
            if task.is_main || task.version.is_none() || task.version != known {
                seen = self.inspect(&task.handle, context);
                version = task.version.filter(|_| seen.state != Observed::Unchanged);
            }
            let versions = &mut self.listings.versions;
            versions.extend(version.map(|version| (task.handle, version)));
            if task.is_main {
                self.listings.main = Some(task.handle);
            }
            let described = self.describe(&task.handle, context);
            tasks.observe(self.pid, described, seen, output(context.recorder));
        }
        listing.cost += clock::now() - resumed;
        if listing.remaining.len() == 0 {
            tasks.end_unlisted(self.pid, from, output(context.recorder));
            self.listings.schedule_next(listing.start, listing.cost);
        } else {
            self.listings.unfinished = Some(listing);
        }
    }

    /// Reads where one task is now. A task that cannot be read counts as unchanged.
    pub fn inspect(&mut self, handle: &TaskHandle, context: &mut UnwindContext) -> Observation {
        let from = clock::now();
        let inspection = self.image().map_or(Inspection::Unreadable, |image| {
            image.memory.refresh();
            self.program.runtime.inspect(&image, handle)
        });
        let until = clock::now();
        let state = match inspection {
            Inspection::Running => Observed::Running,
            Inspection::Ready(place) => Observed::Ready(self.suspension_of(&place, context)),
            Inspection::Waiting(place) => Observed::Waiting(self.suspension_of(&place, context)),
            Inspection::Gone => Observed::Gone,
            Inspection::Unreadable => Observed::Unchanged,
        };
        Observation {
            from: context.recorder.since_start(from),
            until: context.recorder.since_start(until),
            state,
        }
    }

    fn suspension_of(
        &mut self,
        found: &runtimes::Suspension,
        context: &mut UnwindContext,
    ) -> Suspension {
        Suspension {
            stack: self.stack_of(found, context),
            reason: found.reason,
            deadline: found
                .deadline
                .map(|time| context.recorder.since_start(time)),
        }
    }
}
