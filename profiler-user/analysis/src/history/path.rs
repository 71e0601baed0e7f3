//! The critical path through polling and spinning.
//!
//! The scheduler's path follows only wakeups, so it stays in a thread that polls or spins. This walk goes back from the
//! final exit through the [`History`], where such a thread has a cause like any other that waits.

use super::{Certainty, History, Life, Moment, Span, State};
use rustc_hash::FxHashSet;

/// A walk that has changed threads this often with no time passing is in a circle, and takes the span that it is on.
const MAX_JUMPS_AT_ONE_TIME: usize = 64;
/// A brief wait is filled with work of the other thread that is at most this many spans away.
const MAX_SPANS_SEARCHED: usize = 64;

/// A part of the path.
pub enum Piece {
    /// The thread spent the time of this span.
    Time { thread: usize, span: Span },
    /// The path comes to the thread of this tick or wait from the thread that it waited for.
    Arrival { event: usize },
}

/// The result of a walk.
#[derive(Default)]
pub struct Path {
    /// The pieces, latest first.
    pub pieces: Vec<Piece>,
    /// The nanoseconds of waiting that the walk saw through, and the scheduler's path did not.
    pub inferred: u64,
    /// The threads whose brief spins have been added to `inferred`.
    spinners: FxHashSet<usize>,
}

pub fn walk(history: &History) -> Path {
    let mut path = Path::default();
    let mut at = history.final_exit;
    let mut jumps = 0;
    while at.time != 0 {
        let next = step_back(history, at, jumps < MAX_JUMPS_AT_ONE_TIME, &mut path);
        jumps = if next.time == at.time { jumps + 1 } else { 0 };
        at = next;
    }
    path
}

/// Adds what lies just before `at` to the path, and returns where the walk goes on.
fn step_back(history: &History, at: Moment, may_jump: bool, path: &mut Path) -> Moment {
    let life = &history.threads[at.thread];
    if at.time <= life.start
        && let Some(thread) = life.creator
    {
        return Moment { thread, ..at };
    }
    let index = life.index_before(at.time);
    let mut span = match life.spans.get(index) {
        Some(&span) if span.start < at.time => Span {
            end: at.time,
            ..span
        },
        found => Span {
            start: if found.is_some() || at.time <= life.end {
                0
            } else {
                life.end
            },
            end: at.time,
            state: State::Working,
            event: None,
        },
    };
    if may_jump && let Some(wait) = wait_around(life, index) {
        if at.time <= wait.cause.time {
            path.inferred += if wait.is_inferred {
                at.time.saturating_sub(wait.start)
            } else {
                0
            };
            path.pieces
                .extend(span.event.map(|event| Piece::Arrival { event }));
            return Moment {
                thread: wait.cause.thread,
                ..at
            };
        }
        // The thread noticed its cause late, and that delay is its own.
        span.start = span.start.max(wait.cause.time);
    } else if may_jump && let Some(dependency) = span.state.dependency() {
        let other = Moment {
            thread: dependency.cause.thread,
            ..at
        };
        let window = history.window_before(at.time);
        let own_time = |thread: usize| history.threads[thread].time_in(&window, State::is_own_time);
        // Of two threads that wait for each other briefly, the busier one sets the pace.
        if own_time(other.thread) > own_time(at.thread) {
            if dependency.is_inferred && path.spinners.insert(at.thread) {
                path.inferred += life.time_in(&(0..at.time), |state| {
                    state.dependency().is_some_and(|wait| wait.is_inferred)
                });
            }
            path.pieces
                .extend(span.event.map(|event| Piece::Arrival { event }));
            return other;
        }
        if let Some(work) = nearby_work(history, other) {
            path.inferred += if dependency.is_inferred {
                span.length()
            } else {
                0
            };
            let span = Span {
                state: work.state,
                event: work.event,
                ..span
            };
            path.pieces.push(Piece::Time {
                thread: other.thread,
                span,
            });
            return Moment {
                time: span.start,
                ..at
            };
        }
    }
    path.pieces.push(Piece::Time {
        thread: at.thread,
        span,
    });
    Moment {
        time: span.start,
        ..at
    }
}

/// A poll or a long wait.
struct LongWait {
    start: u64,
    cause: Moment,
    is_inferred: bool,
}

/// Returns the wait that a thread's span is part of.
fn wait_around(life: &Life, index: usize) -> Option<LongWait> {
    let poll = life
        .polls
        .get(life.polls.partition_point(|poll| poll.spans.end <= index));
    if let Some(poll) =
        poll.filter(|poll| poll.spans.contains(&index) && poll.certainty >= Certainty::Likely)
    {
        return Some(LongWait {
            start: poll.start,
            cause: poll.cause,
            is_inferred: !poll.checks.is_empty(),
        });
    }
    let span = life.spans.get(index)?;
    let dependency = span.state.long_dependency()?;
    Some(LongWait {
        start: span.start,
        cause: dependency.cause,
        is_inferred: dependency.is_inferred,
    })
}

fn nearby_work(history: &History, near: Moment) -> Option<Span> {
    let life = &history.threads[near.thread];
    let until = life.spans.len().min(life.index_before(near.time) + 1);
    let mut earlier = life.spans[..until].iter().rev().take(MAX_SPANS_SEARCHED);
    earlier.find(|span| span.state.is_own_time()).copied()
}
