//! Finding the threads that waited for each part of the critical path.
//!
//! Where a line waits for a library's thread or for a child process, the path leaves the waiting thread. Read
//! backwards, the path passes a wakeup of that thread, goes through the threads that did the work, and returns to the
//! thread where it handed the work out. Every segment in between was done on the waiter's behalf.
//!
//! Waits nest. If A waits for B, which waits for C, then C's segments have the waiters A and B, and A is the *outermost*.

use crate::query::own_code::may_be_own_binary;
use lineheat_model::profile::{
    Builder, Key, Label, LabelValue, ProcessId, Profile, StackId, ThreadId, wall,
};
use std::iter;

/// Only this many waiters are kept, the outermost ones. The threads of a pool wake each other in every order, and
/// longer lists would keep the segments of a long run from being summed.
const MAX_WAITERS: usize = 3;

/// A place at which a thread waited for another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Waiter {
    stack: StackId,
    process: Option<ProcessId>,
}

/// The waiters of a segment, outermost first.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Waiters([Option<Waiter>; MAX_WAITERS]);

impl Waiters {
    fn iter(self) -> impl Iterator<Item = Waiter> {
        self.0.into_iter().flatten()
    }

    /// Adds an inner waiter, unless it is known already or the list is full.
    fn push(&mut self, waiter: Waiter) {
        let is_its_slot = |slot: &&mut Option<Waiter>| slot.is_none_or(|known| known == waiter);
        if let Some(slot) = self.0.iter_mut().find(is_its_slot) {
            *slot = Some(waiter);
        }
    }

    /// Returns `key` with a label for each waiter that the key's thread worked for. A thread works for its own process
    /// and for that process's ancestors, and not for a sibling such as the next stage of a pipeline.
    pub fn label(self, key: Key, builder: &mut Builder) -> Key {
        let profile = &builder.profile;
        let Some(thread) = key.thread else {
            return key;
        };
        let Some(known_labels) = key.labels else {
            return key;
        };
        let process = profile.threads[thread].process_id;
        let mut waiter_labels = Vec::new();
        for waiter in self.iter() {
            let mut lineage = iter::successors(process, |&id| profile.processes[id].parent);
            if waiter.process == process || lineage.any(|id| Some(id) == waiter.process) {
                waiter_labels.push(Label {
                    name: wall::WAITER.to_owned(),
                    value: LabelValue::Stack(waiter.stack),
                });
            }
        }
        if waiter_labels.is_empty() {
            return key;
        }
        let labels = [profile.labels[known_labels].clone(), waiter_labels].concat();
        Key {
            labels: Some(builder.labels(labels)),
            ..key
        }
    }
}

/// The end of a wait that another thread of the target ended.
#[derive(Clone, Copy)]
pub struct Wakeup {
    /// The thread that waited.
    pub thread: ThreadId,
    waiter: Waiter,
}

impl Wakeup {
    /// Returns `None` if the wait cannot be in the user's code. The waits of shells and build tools would otherwise
    /// fill the short list of waiters.
    pub fn of(profile: &Profile, thread: ThreadId, stack: StackId) -> Option<Self> {
        let mut modules = profile
            .walk(stack)
            .map(|location| profile.locations[location].module);
        let mut last_module = None;
        // A stack has many frames in a row in one module, and judging a module's path is slow.
        let may_be_own = modules.any(|module| {
            last_module.replace(module) != Some(module)
                && may_be_own_binary(&profile.modules[module])
        });
        may_be_own.then(|| Self {
            thread,
            waiter: Waiter {
                stack,
                process: profile.threads[thread].process_id,
            },
        })
    }
}

/// The waits that are still open at one point of a walk backwards along a path, outermost first.
#[derive(Clone, Default)]
pub struct OpenWaits(Vec<Wakeup>);

impl OpenWaits {
    /// Steps back onto a segment of `thread`. If that thread has an open wait, the walk is now before the wait's start.
    /// This function therefore closes that wait, and the waits that are nested in it.
    pub fn reach(&mut self, thread: Option<ThreadId>) {
        if let Some(position) = self.0.iter().position(|wait| Some(wait.thread) == thread) {
            self.0.truncate(position);
        }
    }

    /// Steps back over a wakeup, into the time that the woken thread waited for.
    pub fn pass(&mut self, wakeup: Wakeup) {
        let is_known = self.0.iter().any(|wait| wait.waiter == wakeup.waiter);
        if !is_known && self.0.len() < MAX_WAITERS {
            self.0.push(wakeup);
        }
    }

    /// Returns the open waiters, followed by the `inner` ones that an earlier walk found.
    pub fn around(&self, inner: Waiters) -> Waiters {
        let mut waiters = Waiters::default();
        for waiter in self.0.iter().map(|wait| wait.waiter).chain(inner.iter()) {
            waiters.push(waiter);
        }
        waiters
    }

    /// Returns the wakeups of the open waits in order of time, which is innermost first.
    pub fn wakeups(&self) -> impl Iterator<Item = Wakeup> {
        self.0.iter().rev().copied()
    }
}
