//! The dependencies that never blocked, and so left no wakeup in the log.
//!
//! If a thread has finished before its creator joins it, the join returns at once. A replay that knew only the wakeups
//! would let a faster creator run on without that thread. So every thread that finished its work is taken to be needed.

use super::{assumptions::Assumptions, model::Model};
use crate::history::{Life, Moment, Span, State};
use lineheat_model::event::MAX_SAMPLED_WAIT;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// A wakeup that comes at most this many nanoseconds before a thread's exit is part of that exit.
const EXIT_SLACK: u64 = 2_000_000;
/// A search for the end of an overlap looks at this many spans in each direction.
const MAX_SPANS_SEARCHED: usize = 1024;

/// A point that a thread cannot pass before another has reached its own.
pub struct Join {
    pub at: Moment,
    pub cause: Moment,
}

/// Whether a moment is part of its thread's exit.
pub fn is_at_exit(model: &Model, moment: Moment) -> bool {
    let exit = model.history.threads[moment.thread].exit;
    exit.is_some_and(|exit| moment.time + EXIT_SLACK >= exit)
}

/// Returns a join for each thread whose end no recorded wait depends on. `is_awaited` says which threads have such a wait.
pub fn infer(model: &Model, assumptions: Assumptions, is_awaited: &[bool]) -> Vec<Join> {
    let history = &model.history;
    let mut births = vec![Vec::new(); history.threads.len()];
    for life in &history.threads {
        if let Some(creator) = life.creator {
            births[creator].push(life.start);
        }
    }
    let mut joins = Vec::new();
    for (thread, life) in history.threads.iter().enumerate() {
        if thread == history.final_exit.thread || is_awaited[thread] {
            continue;
        }
        let Some(work) =
            needed_work(model, thread).filter(|work| work.end < history.final_exit.time)
        else {
            continue;
        };
        let joiner = joiner_of(model, thread, work.end);
        if assumptions.joins_late && only_ticks(life) && !is_joining(model, joiner, work.end) {
            continue;
        }
        let later_births =
            &births[joiner][births[joiner].partition_point(|&birth| birth <= work.end)..];
        let latest = latest_join(model, joiner, work.end, later_births.first().copied());
        let time = if assumptions.joins_late {
            latest
        } else {
            end_of_overlap(model, joiner, &work, latest)
        };
        joins.push(Join {
            at: Moment {
                thread: joiner,
                time,
            },
            cause: Moment {
                thread,
                time: work.end,
            },
        });
    }
    joins
}

fn is_join(model: &Model, span: &Span) -> bool {
    span.state
        .long_dependency()
        .is_some_and(|dependency| is_at_exit(model, dependency.cause))
}

/// Whether a thread was waiting for the end of another at `time`.
fn is_joining(model: &Model, thread: usize, time: u64) -> bool {
    let life = &model.history.threads[thread];
    life.spans
        .get(life.index_before(time))
        .is_some_and(|span| is_join(model, span))
}

/// Whether a thread did little but sleep several times, as a heartbeat does.
fn only_ticks(life: &Life) -> bool {
    let sleeps = life
        .spans
        .iter()
        .filter(|span| span.state == State::Sleeping);
    let asleep: u64 = sleeps.clone().map(Span::length).sum();
    sleeps.count() >= 3 && asleep >= (life.end - life.start) / 10 * 9
}

/// Returns the last work of a thread that the program needed. A thread that was killed has some only if it was an idle
/// worker, whose last job had come from the thread that joins it.
fn needed_work(model: &Model, thread: usize) -> Option<Range<u64>> {
    let life = &model.history.threads[thread];
    if !life.was_cut_short() {
        return Some(life.start..life.end);
    }
    let killed = life.killed_by?.time;
    let last = life.index_before(killed);
    let in_poll = life
        .polls
        .iter()
        .find(|poll| poll.spans.contains(&last) && poll.checks.is_empty());
    let idle = in_poll.map_or(last, |poll| poll.spans.start);
    if in_poll.is_none() && life.spans.get(last)?.state.long_dependency().is_none() {
        return None;
    }
    let first = life.spans[..idle]
        .iter()
        .rposition(|span| span.state.long_dependency().is_some());
    let job = &life.spans[first.map_or(0, |index| index + 1)..idle];
    let work = job.first()?.start..job.last()?.end;
    let source = first
        .and_then(|index| life.spans[index].state.dependency())
        .map(|dependency| dependency.cause.thread)
        .or(life.creator)?;
    let is_timer = |span: &Span| {
        span.state == State::Sleeping
            && span.length() > MAX_SAMPLED_WAIT
            && model
                .history
                .wait_of(span)
                .is_some_and(|wait| !wait.is_for_disk)
    };
    let is_from_joiner =
        source == joiner_of(model, thread, work.end) || model.pools.are_siblings(source, thread);
    (is_from_joiner && !job.iter().any(is_timer)).then_some(work)
}

/// Returns the nearest of a thread's creators that was still there at `time`, and that went on to finish its own work.
fn joiner_of(model: &Model, thread: usize, time: u64) -> usize {
    let history = &model.history;
    let can_join = |&ancestor: &usize| {
        let life = &history.threads[ancestor];
        !life.was_cut_short() && life.exit.is_some_and(|exit| exit > time)
    };
    history
        .lineage(thread)
        .skip(1)
        .find(can_join)
        .unwrap_or(history.final_exit.thread)
}

/// Returns the latest time at which `joiner` would have joined a thread that ended at `time`. That is when it has joined
/// another, when it starts the next thread, or when it exits.
fn latest_join(model: &Model, joiner: usize, time: u64, next_birth: Option<u64>) -> u64 {
    let life = &model.history.threads[joiner];
    let limit = next_birth
        .unwrap_or(u64::MAX)
        .min(life.exit.unwrap_or(life.end))
        .saturating_sub(1)
        .max(time);
    let mut later = life.spans[life.indices_during(&(time..limit))]
        .iter()
        .take(MAX_SPANS_SEARCHED);
    let other_join = later.find(|span| is_join(model, span));
    other_join.map_or(limit, |span| span.end.min(limit))
}

/// Returns when `thread` stopped doing what it had done during another thread's `work`. The result lies between the end
/// of that work and `limit`. In a fork and join, that is where the parallel part gives way to the serial one.
pub fn end_of_overlap(model: &Model, thread: usize, work: &Range<u64>, limit: u64) -> u64 {
    let life = &model.history.threads[thread];
    let during = life.indices_during(work).rev().take(MAX_SPANS_SEARCHED);
    let subjects = FxHashSet::from_iter(during.map(|index| model.subject_of(thread, index)));
    let after = life.indices_during(&(work.end..limit));
    let mut latest_first = after.rev().take(MAX_SPANS_SEARCHED);
    let last = latest_first.find(|&index| subjects.contains(&model.subject_of(thread, index)));
    last.map_or(work.end, |index| life.spans[index].end)
        .min(limit)
        .max(work.end)
}
