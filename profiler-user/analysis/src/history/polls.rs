//! Finding the loops of sleeps that went on until another thread had finished something.
//!
//! `while (!done) usleep(10000);` is such a loop. So is a progress thread that ticks until it is told to stop, and a
//! parent that asks again and again whether its child has exited. The number of sleeps is then no cost of the loop's
//! own, since it follows from how long the other thread took.
//!
//! A loop of a fixed number of sleeps looks the same. The evidence is that another thread exited, or blocked at a new place, just
//! during the last sleep. The more sleeps there were, the less likely that is to be chance.

use super::{History, Life, Moment, Span, State, reason_of, spins};
use lineheat_model::{
    event::{MAX_SAMPLED_WAIT, TaskWait},
    profile::{Place, Profile},
};
use std::ops::Range;

/// The system calls and the waits of tasks that can end because their timeout has passed.
const TIMED_CALLS: [&str; 14] = [
    TaskWait::Sleep.name(),
    TaskWait::Select.name(),
    "nanosleep",
    "clock_nanosleep",
    "futex",
    "futex_waitv",
    "poll",
    "ppoll",
    "select",
    "pselect6",
    "epoll_wait",
    "epoll_pwait",
    "epoll_pwait2",
    "rt_sigtimedwait",
];
/// From this many sleeps on, a cause in the last one is not put down to chance.
const MIN_CERTAIN_SLEEPS: usize = 5;
/// Times that are this many nanoseconds apart can be in either order, since brief waits are reported late, as sums.
const SLACK: u64 = 2_000_000;
/// This many of a loop's last sleeps are compared with what its cause did.
const COMPARED_SLEEPS: usize = 8;
/// This many of the latest pauses during a sleep are tried as its cause.
const MAX_PAUSES_TRIED: usize = 32;

/// How strong the evidence for a poll is.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Certainty {
    /// Another thread was merely busy, or it stopped during the second of only two sleeps.
    Possible,
    /// There is a cause, but too few sleeps to rule out chance.
    Likely,
    Certain,
}

/// A loop of sleeps that stands for one wait.
pub struct Poll {
    /// The indices of the loop's spans, from its first sleep to its last.
    pub spans: Range<usize>,
    pub start: u64,
    pub end: u64,
    /// The point in another thread's life that the loop was waiting for.
    pub cause: Moment,
    /// The nanoseconds from the start to the end of each sleep. The list is empty if the cause woke the thread.
    pub checks: Vec<u64>,
    pub certainty: Certainty,
}

/// A moment at which a thread stopped working.
#[derive(Clone, Copy)]
struct Pause {
    moment: Moment,
    /// The index of the sleep or the wait that began then. It is `None` if the thread exited.
    span: Option<usize>,
}

struct Finder<'a> {
    profile: &'a Profile,
    history: &'a History<'a>,
    /// The pauses of all threads, in order of time.
    pauses: Vec<Pause>,
    /// For each thread, the times at which it woke or created another, in order.
    signals: Vec<Vec<u64>>,
}

/// Fills in the `polls` of every thread.
pub fn find(profile: &Profile, history: &mut History) {
    let finder = Finder {
        profile,
        history,
        pauses: pauses_of(history),
        signals: signals_of(history),
    };
    let polls = Vec::from_iter((0..history.threads.len()).map(|thread| finder.polls_of(thread)));
    for (life, polls) in history.threads.iter_mut().zip(polls) {
        life.polls = polls;
    }
}

fn is_blocked(span: &Span) -> bool {
    span.state == State::Sleeping || span.state.long_dependency().is_some()
}

fn pauses_of(history: &History) -> Vec<Pause> {
    let mut pauses = Vec::new();
    for (thread, life) in history.threads.iter().enumerate() {
        for (index, span) in life
            .spans
            .iter()
            .enumerate()
            .filter(|(_, span)| is_blocked(span))
        {
            pauses.push(Pause {
                moment: Moment {
                    thread,
                    time: span.start,
                },
                span: Some(index),
            });
        }
        // A flag is set before the exit begins, and `waitpid` succeeds only when it is over.
        if let Some(exit) = life.exit.filter(|_| !life.was_cut_short()) {
            pauses.extend([exit, life.end].map(|time| Pause {
                moment: Moment { thread, time },
                span: None,
            }));
        }
    }
    pauses.sort_by_key(|pause| pause.moment.time);
    pauses
}

fn signals_of(history: &History) -> Vec<Vec<u64>> {
    let mut signals = vec![Vec::new(); history.threads.len()];
    for life in &history.threads {
        if let Some(creator) = life.creator {
            signals[creator].push(life.start);
        }
        for dependency in life.spans.iter().filter_map(|span| span.state.dependency()) {
            if !dependency.is_inferred {
                signals[dependency.cause.thread].push(dependency.cause.time);
            }
        }
    }
    for times in &mut signals {
        times.sort_unstable();
    }
    signals
}

impl Finder<'_> {
    fn place_of(&self, span: &Span) -> Option<Place> {
        Some(self.history.wait_of(span)?.stack.place)
    }

    fn is_timeout(&self, span: &Span) -> bool {
        span.state == State::Sleeping
            && self.history.wait_of(span).is_some_and(|wait| {
                !wait.is_for_disk
                    && reason_of(self.profile, wait.reason)
                        .is_some_and(|call| TIMED_CALLS.contains(&call))
            })
    }

    fn polls_of(&self, thread: usize) -> Vec<Poll> {
        let life = &self.history.threads[thread];
        let mut polls = Vec::new();
        let mut next = 0;
        while let Some(first) =
            (next..life.spans.len()).find(|&index| self.is_timeout(&life.spans[index]))
        {
            let mut sleeps = vec![first];
            let mut last = first;
            while self.is_timeout(&life.spans[last])
                && let Some(following) = self.next_round(thread, last)
            {
                sleeps.push(following);
                last = following;
            }
            polls.extend(self.as_poll(thread, &sleeps));
            next = last + 1;
        }
        polls
    }

    /// Returns the next sleep of the same loop. In between, a polling thread does little and wakes no other.
    fn next_round(&self, thread: usize, sleep: usize) -> Option<usize> {
        let spans = &self.history.threads[thread].spans;
        let mut worked = 0;
        for (index, span) in spans.iter().enumerate().skip(sleep + 1) {
            if is_blocked(span) && self.place_of(span) == self.place_of(&spans[sleep]) {
                let signals = &self.signals[thread];
                let next_signal =
                    signals.get(signals.partition_point(|&time| time < spans[sleep].end));
                return next_signal
                    .is_none_or(|&time| time > span.start)
                    .then_some(index);
            }
            if span.state != State::Queued {
                worked += span.length();
            }
            if worked > spans[sleep].length() {
                break;
            }
        }
        None
    }

    /// `sleeps` are the indices of the spans of one loop.
    fn as_poll(&self, thread: usize, sleeps: &[usize]) -> Option<Poll> {
        let spans = &self.history.threads[thread].spans;
        let &[first, .., last] = sleeps else {
            return None;
        };
        let start = spans[first].start;
        let poll = |cause, certainty, checks| Poll {
            spans: first..last + 1,
            start,
            end: spans[last].end,
            cause,
            checks,
            certainty,
        };
        if let Some(dependency) = spans[last].state.dependency() {
            return Some(poll(dependency.cause, Certainty::Certain, Vec::new()));
        }
        // A thread looks only once it has a CPU again.
        let until_check = |&index: &usize| {
            let queued = spans
                .get(index + 1)
                .filter(|next| next.state == State::Queued);
            Span {
                end: queued.unwrap_or(&spans[index]).end,
                ..spans[index]
            }
        };
        let compared = Vec::from_iter(sleeps.iter().rev().take(COMPARED_SLEEPS).map(until_check));
        let checks = Vec::from_iter(sleeps.iter().map(|&index| spans[index].end - start));
        if let Some(pause) = self.find_cause(thread, &compared) {
            let certainty = match sleeps.len() {
                MIN_CERTAIN_SLEEPS.. => Certainty::Certain,
                2 if !self.waits_for(pause, thread) => Certainty::Possible,
                _ => Certainty::Likely,
            };
            let cause = Moment {
                time: pause.moment.time.min(spans[last].end),
                ..pause.moment
            };
            return Some(poll(cause, certainty, checks));
        }
        if sleeps.len() < MIN_CERTAIN_SLEEPS {
            return None;
        }
        let last_sleep = spans[last].start..spans[last].end;
        let cause = Moment {
            thread: spins::busiest(self.history, &self.history.neighbours(thread), &last_sleep)?,
            time: last_sleep.start.midpoint(last_sleep.end),
        };
        Some(poll(cause, Certainty::Possible, checks))
    }

    /// Returns the pause that a loop's last sleep found. `sleeps` are the loop's last ones, latest first.
    fn find_cause(&self, thread: usize, sleeps: &[Span]) -> Option<Pause> {
        let last = sleeps.first()?;
        let from = self
            .pauses
            .partition_point(|pause| pause.moment.time + SLACK < last.start);
        let until = self
            .pauses
            .partition_point(|pause| pause.moment.time <= last.end + SLACK);
        let latest_first = self.pauses[from..until].iter().rev().take(MAX_PAUSES_TRIED);
        latest_first.copied().find(|&pause| {
            let other = &self.history.threads[pause.moment.thread];
            pause.moment.thread != thread
                && other.start < last.start
                && match pause.span {
                    Some(index) => self.blocks_at_new_place(other, index, thread, sleeps),
                    None => !self.exit_follows_loop(pause.moment.thread, thread, last),
                }
                && !self.sleeps_alike(other, pause.moment.time, sleeps)
                && !self.was_just_woken_by_alike(other, pause.moment.time, sleeps)
        })
    }

    /// Whether the exit of `other` came from the end of the loop of `thread`, and so was not its cause.
    fn exit_follows_loop(&self, other: usize, thread: usize, last_sleep: &Span) -> bool {
        let life = &self.history.threads[other];
        let since_then = &life.spans[life.indices_during(&(last_sleep.start..life.end))];
        let mut waits = since_then
            .iter()
            .filter_map(|span| span.state.long_dependency());
        other == self.history.final_exit.thread || waits.any(|wait| wait.cause.thread == thread)
    }

    /// Whether the last check of `thread` was the first to find `other` at the place where it blocked in span `index`.
    fn blocks_at_new_place(
        &self,
        other: &Life,
        index: usize,
        thread: usize,
        sleeps: &[Span],
    ) -> bool {
        let place = self.place_of(&other.spans[index]);
        // A task's wait can be over before its place is read, and may then be at any place.
        if place == Some(Place::Unknown) {
            return false;
        }
        let block_start = other.spans[index].start;
        let is_there_at = |time: u64| {
            let span = other.spans.get(other.index_before(time));
            span.is_some_and(|span| is_blocked(span) && self.place_of(span) == place)
        };
        // A check that is about as late as the start of that span may have come before it.
        let mut earlier_checks = sleeps[1..]
            .iter()
            .map(|sleep| sleep.end)
            .filter(|&time| time.abs_diff(block_start) > SLACK);
        let previous_block = other.spans[..index]
            .iter()
            .rev()
            .take(COMPARED_SLEEPS)
            .find(|span| is_blocked(span));
        let continues_loop = previous_block
            .is_some_and(|span| self.place_of(span) == place && self.is_timeout(span));
        // A wait that the polling thread ended did last until the check, even if its end is timed a little earlier.
        let block = &other.spans[index];
        let is_ended_by_check = block.end + SLACK >= sleeps[0].end
            && block
                .state
                .dependency()
                .is_some_and(|wait| wait.cause.thread == thread);
        !continues_loop
            && (is_ended_by_check || is_there_at(sleeps[0].end.max(block_start + 1)))
            && !earlier_checks.any(is_there_at)
    }

    /// Whether `other` slept at the same place or in the same rhythm until `time`. Two such threads do like work side by
    /// side, and end together for that reason.
    fn sleeps_alike(&self, other: &Life, time: u64, sleeps: &[Span]) -> bool {
        let last = &sleeps[0];
        let interval = sleeps[sleeps.len() - 1].start..time;
        let mut in_rhythm = 0;
        for span in other.spans[other.indices_during(&interval)]
            .iter()
            .filter(|span| self.is_timeout(span))
        {
            if self.place_of(span) == self.place_of(last) {
                return true;
            }
            let is_as_long = span.length().abs_diff(last.length()) * 4 < last.length();
            in_rhythm += usize::from(is_as_long && last.length() > MAX_SAMPLED_WAIT);
        }
        in_rhythm >= 3
    }

    /// Whether `other` paused at `time` only after a thread that [sleeps alike](Self::sleeps_alike) had woken it. A thread
    /// that joins such workers one after another does so.
    fn was_just_woken_by_alike(&self, other: &Life, time: u64, sleeps: &[Span]) -> bool {
        let recent =
            &other.spans[other.indices_during(&(sleeps[0].start.saturating_sub(SLACK)..time))];
        let mut wakeups = recent
            .iter()
            .filter(|span| span.end <= time)
            .filter_map(|span| span.state.dependency());
        wakeups.any(|wakeup| {
            self.sleeps_alike(
                &self.history.threads[wakeup.cause.thread],
                wakeup.cause.time,
                sleeps,
            )
        })
    }

    fn waits_for(&self, pause: Pause, thread: usize) -> bool {
        let span = pause
            .span
            .map(|index| self.history.threads[pause.moment.thread].spans[index]);
        span.and_then(|span| span.state.dependency())
            .is_some_and(|dependency| dependency.cause.thread == thread)
    }
}
