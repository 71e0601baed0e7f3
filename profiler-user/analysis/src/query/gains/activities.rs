//! The code that a span's time is attributed to. A change makes some of these *activities* faster.

use crate::{
    history::{History, Span},
    query::{
        Attributor, Focus, QueryEngine, Site, Subject, Suffix, Unplaced, hotspots::Subjects,
        on_behalf,
    },
};
use lineheat_model::profile::{Attribution as Rule, ProcessId, StackId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// This many of the latest waits before a span are tried as the one that the span worked for.
const MAX_WAITS_TRIED: usize = 16;

/// An activity is one call stack in one process.
pub struct Activity<'a> {
    /// The frames, without the kernel's and without those that `--skip` passes over.
    pub frames: Option<Suffix>,
    /// The frames of the user's line that waited for this work, if the work has none of the user's code.
    pub waiter: Option<Suffix>,
    /// The frame that takes the cost.
    pub site: Option<Site>,
    /// The row of the screen that the cost goes to.
    pub subject: Subject<'a>,
}

/// The rules by which the screen attributes a profile's costs.
pub struct Attribution<'e, 'a> {
    pub engine: &'e QueryEngine<'a>,
    pub focus: &'e Focus,
    subjects: Subjects<'e, 'a>,
    skipper: Option<Attributor>,
    /// The stacks that are known to have waited for a library's thread or a child process.
    waiters: FxHashSet<StackId>,
}

impl<'e, 'a> Attribution<'e, 'a> {
    pub fn new(engine: &'e QueryEngine<'a>, focus: &'e Focus) -> Self {
        let profile = engine.profile;
        let skip = &profile.focus.skip;
        let samples = engine.view.samples.iter();
        Self {
            engine,
            focus,
            subjects: Subjects::new(engine, focus),
            skipper: (!skip.is_empty()).then(|| Attributor::of(profile, Rule::Leaf, skip)),
            waiters: samples
                .filter_map(|sample| on_behalf::joined_waiter(profile, sample))
                .collect(),
        }
    }

    fn frames_of(&self, stack: StackId) -> Suffix {
        let profile = self.engine.profile;
        let stack = profile.without_kernel_frames(stack);
        let skipped = self
            .skipper
            .as_ref()
            .and_then(|skipper| skipper.find(profile, stack));
        skipped.unwrap_or(Suffix::whole(stack))
    }

    fn activity(&self, key: Key, thread: Option<ThreadId>) -> Activity<'a> {
        let profile = self.engine.profile;
        let frames = key.stack.map(|stack| self.frames_of(stack));
        let has_own_code = frames.is_some_and(|frames| self.focus.holds_any(profile, frames));
        let waiter = key
            .waiter
            .filter(|_| !has_own_code && !key.is_truncated)
            .map(|stack| self.frames_of(stack));
        let attributed = waiter.or(frames);
        let subject = thread.map(|thread| self.subjects.of(attributed, thread, key.is_truncated));
        Activity {
            frames,
            waiter,
            site: attributed
                .and_then(|frames| self.focus.attribute(profile, frames))
                .map(|frame| frame.site),
            subject: subject.unwrap_or(Subject::Unplaced(Unplaced::Unknown)),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    stack: Option<StackId>,
    is_truncated: bool,
    waiter: Option<StackId>,
    process: Option<ProcessId>,
}

/// A wait of one of the user's lines for a library's thread or a child process.
struct Delegation {
    thread: usize,
    interval: Range<u64>,
    stack: StackId,
}

/// Numbers the activities of one run.
pub struct Numbering<'r, 'a> {
    attribution: &'r Attribution<'r, 'a>,
    history: &'r History<'a>,
    /// The delegations in the order of their starts.
    delegations: Vec<Delegation>,
    indices: FxHashMap<Key, usize>,
    pub activities: Vec<Activity<'a>>,
}

impl<'r, 'a> Numbering<'r, 'a> {
    pub fn new(attribution: &'r Attribution<'r, 'a>, history: &'r History<'a>) -> Self {
        let mut delegations = Vec::new();
        for (thread, life) in history.threads.iter().enumerate() {
            for span in &life.spans {
                if let Some(stack) = history
                    .wait_of(span)
                    .and_then(|wait| wait.stack.place.stack())
                    && attribution.waiters.contains(&stack)
                {
                    delegations.push(Delegation {
                        thread,
                        interval: span.start..span.end,
                        stack,
                    });
                }
            }
        }
        delegations.sort_by_key(|delegation| delegation.interval.start);
        Self {
            attribution,
            history,
            delegations,
            indices: FxHashMap::default(),
            activities: Vec::new(),
        }
    }

    /// Returns the index of the activity of a thread's span.
    pub fn index_of(&mut self, thread: usize, span: &Span) -> usize {
        let event = span.event.map(|index| &self.history.events[index]);
        let stack = event.and_then(|event| event.stack());
        let row = event
            .and_then(|event| event.thread)
            .or(self.history.threads[thread].row);
        let key = Key {
            stack: stack.and_then(|stack| stack.place.stack()),
            is_truncated: stack.is_some_and(|stack| stack.truncation.is_some()),
            waiter: self.waiter_of(thread, span),
            process: row.and_then(|row| self.attribution.engine.profile.threads[row].process_id),
        };
        *self.indices.entry(key).or_insert_with(|| {
            self.activities.push(self.attribution.activity(key, row));
            self.activities.len() - 1
        })
    }

    /// Returns the stack of the line that was waiting during a span, in the span's process or in an ancestor of it.
    fn waiter_of(&self, thread: usize, span: &Span) -> Option<StackId> {
        let threads = &self.history.threads;
        let time = span.start.midpoint(span.end);
        let begun = self
            .delegations
            .partition_point(|delegation| delegation.interval.start <= time);
        let mut latest = self.delegations[..begun].iter().rev().take(MAX_WAITS_TRIED);
        let found = latest.find(|delegation| {
            let mut lineage = self.history.lineage(thread);
            delegation.thread != thread
                && delegation.interval.contains(&time)
                && lineage.any(|ancestor| threads[ancestor].pid == threads[delegation.thread].pid)
        });
        found.map(|delegation| delegation.stack)
    }
}
