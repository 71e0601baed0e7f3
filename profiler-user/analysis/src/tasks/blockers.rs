//! The long polls of a cooperative runtime. While one lasts, its worker runs no other task and fires no timer.

use lineheat_model::{
    event::{Actor, Waker},
    profile::StackId,
};
use std::{collections::VecDeque, ops::Range};

/// A poll blocks the executor if its task ran or was blocked for this many nanoseconds. A shorter one may have no tick.
const MIN_BLOCKING_TIME: u64 = 2_000_000;
/// A poll remembers this many of its ticks and waits.
const MAX_PARTS: usize = 1024;
/// This many of the latest long polls are remembered.
const MAX_LONG_POLLS: usize = 64;

/// A poll that is going on.
#[derive(Default)]
pub struct Poll {
    pub start: u64,
    /// The stack and the length of each of the poll's ticks and waits.
    parts: Vec<(StackId, u64)>,
}

impl Poll {
    pub fn restart(&mut self, time: u64) {
        self.start = time;
        self.parts.clear();
    }

    pub fn add(&mut self, stack: StackId, nanoseconds: u64) {
        if self.parts.len() < MAX_PARTS {
            self.parts.push((stack, nanoseconds));
        }
    }

    /// Returns the stack at the middle of the poll's time, if the poll was long.
    fn typical_stack(&self) -> Option<StackId> {
        let whole: u64 = self.parts.iter().map(|&(_, length)| length).sum();
        let mut passed = 0;
        let mut parts = self.parts.iter().filter(|_| whole >= MIN_BLOCKING_TIME);
        let middle = parts.find(|&&(_, length)| {
            passed += length;
            2 * passed >= whole
        });
        middle.map(|&(stack, _)| stack)
    }
}

struct LongPoll {
    interval: Range<u64>,
    blocker: Waker,
}

/// The latest long polls of one process, oldest first.
#[derive(Default)]
pub struct Blockers(VecDeque<LongPoll>);

impl Blockers {
    /// Takes in a poll of `task` that ended at `end`.
    pub fn add(&mut self, poll: &Poll, task: Actor, end: u64) {
        let Some(stack) = poll.typical_stack() else {
            return;
        };
        if self.0.len() == MAX_LONG_POLLS {
            self.0.pop_front();
        }
        self.0.push_back(LongPoll {
            interval: poll.start..end,
            blocker: Waker {
                actor: task,
                stack: Some(stack),
            },
        });
    }

    /// Returns the task that blocked the executor longest during an interval, if long polls took half of that interval.
    pub fn during(&self, interval: &Range<u64>) -> Option<Waker> {
        let overlap = |poll: &LongPoll| {
            let end = poll.interval.end.min(interval.end);
            end.saturating_sub(poll.interval.start.max(interval.start))
        };
        // Of the time before the oldest remembered poll nothing is known any more.
        let mut start = interval.start;
        if self.0.len() == MAX_LONG_POLLS {
            start = start.max(self.0.front()?.interval.start);
        }
        let blocked: u64 = self.0.iter().map(overlap).sum();
        if blocked == 0 || 2 * blocked < interval.end.saturating_sub(start) {
            return None;
        }
        Some(self.0.iter().max_by_key(|poll| overlap(poll))?.blocker)
    }
}
