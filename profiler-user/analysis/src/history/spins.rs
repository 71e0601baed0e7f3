//! Finding the thread that a spinning thread was waiting for.
//!
//! No wakeup ends a spin, so the *partner* is taken to be the thread that worked most in the meantime. A thread that
//! spins while no other works is waiting for the clock or for a device, and its spinning is its own time.

use super::{Dependency, History, Moment, Span, State};
use std::ops::Range;

/// This many spinning ticks in a row are one long wait. Fewer can be brief waits that ticks hit by chance.
const MIN_TICKS_OF_LONG_SPIN: usize = 8;
/// A partner has worked for at least one part in this many of the time that is looked at.
const MIN_WORKING_FRACTION: u64 = 10;
/// A sleep that ends within this many nanoseconds of a long spin's end can be what the spin waited for.
const MAX_LAG: u64 = 3_000_000;

/// Gives every spinning span its cause, and joins the spans of each long spin.
pub fn find_partners(history: &mut History) {
    for thread in 0..history.threads.len() {
        if history.threads[thread].spans.iter().any(is_spinning) {
            history.threads[thread].spans = with_partners(history, thread);
        }
    }
}

fn is_spinning(span: &Span) -> bool {
    span.state
        .dependency()
        .is_some_and(|dependency| dependency.is_spinning)
}

fn with_partners(history: &History, thread: usize) -> Vec<Span> {
    let neighbours = history.neighbours(thread);
    let spans = &history.threads[thread].spans;
    let is_part_of_spin = |span: &Span| is_spinning(span) || span.state == State::Queued;
    let mut result = Vec::with_capacity(spans.len());
    let mut window = 0..0;
    let mut partner_in_window = None;
    for run in spans.chunk_by(|one, next| is_part_of_spin(one) && is_part_of_spin(next)) {
        if let Some(long_spin) = as_long_spin(history, &neighbours, run) {
            result.push(long_spin);
            continue;
        }
        for &span in run {
            if !is_spinning(&span) {
                result.push(span);
                continue;
            }
            if window != history.window_before(span.end) {
                window = history.window_before(span.end);
                partner_in_window = busiest(history, &neighbours, &window);
            }
            let state = partner_in_window.map_or(State::Working, |partner| {
                spin_until(partner, span.end, true)
            });
            result.push(Span { state, ..span });
        }
    }
    result
}

/// Returns one span for all of `run`, if that is a long spin with a partner.
fn as_long_spin(history: &History, neighbours: &[usize], run: &[Span]) -> Option<Span> {
    if run.iter().filter(|span| is_spinning(span)).count() < MIN_TICKS_OF_LONG_SPIN {
        return None;
    }
    let start = run.first()?.start;
    // A thread that spins with `sched_yield` sees the change only once it has a CPU again.
    let end = run.last()?.end;
    let has_slept_until_then = |&other: &usize| {
        let life = &history.threads[other];
        let near_end = end.saturating_sub(MAX_LAG)..end + MAX_LAG;
        let mut spans = life.spans[life.indices_during(&near_end)].iter();
        spans.any(|span| span.state == State::Sleeping && near_end.contains(&span.end))
    };
    let last_window = start.max(end.saturating_sub(history.window))..end;
    let partner = busiest(history, neighbours, &last_window)
        .or_else(|| neighbours.iter().copied().find(has_slept_until_then))?;
    Some(Span {
        start,
        end,
        state: spin_until(partner, end, false),
        event: run.iter().find(|span| is_spinning(span))?.event,
    })
}

fn spin_until(thread: usize, time: u64, is_brief: bool) -> State {
    State::Waiting(Dependency {
        cause: Moment { thread, time },
        is_brief,
        is_spinning: true,
        is_inferred: true,
    })
}

/// Returns the one of `threads` that worked most during an interval, if any worked enough. A tie goes to the first.
pub fn busiest(history: &History, threads: &[usize], interval: &Range<u64>) -> Option<usize> {
    let work_of =
        |thread: usize| history.threads[thread].time_in(interval, |state| state == State::Working);
    let thread = threads
        .iter()
        .copied()
        .rev()
        .max_by_key(|&thread| work_of(thread))?;
    (work_of(thread) * MIN_WORKING_FRACTION >= interval.end - interval.start).then_some(thread)
}
