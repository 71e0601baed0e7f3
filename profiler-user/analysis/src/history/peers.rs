//! Finding the writer that a task's wait for the network depended on, where the kernel did not report one.
//!
//! A write wakes a thread only if one is blocked in the runtime's poller. A busy worker finds the data by itself, and the
//! wait then has no waker. If the same task has also waited at the same place for a writer in the target, and that writer
//! was at work just when this wait ended, it is taken for the waker.

use super::{Dependency, History, Life, Moment, Span, State, reason_of};
use lineheat_model::{
    event::TaskWait,
    profile::{Place, Profile},
};
use rustc_hash::FxHashMap;

/// A busy runtime looks for network events within about this many nanoseconds.
const MAX_DELAY: u64 = 2_000_000;

pub fn find_writers(profile: &Profile, history: &mut History) {
    for thread in 0..history.threads.len() {
        let spans = &history.threads[thread].spans;
        let network_place = |span: &Span| {
            let wait = history.wait_of(span)?;
            let is_for_network = reason_of(profile, wait.reason) == Some(TaskWait::Network.name());
            is_for_network.then_some(wait.stack.place)
        };
        let mut writers = FxHashMap::<Place, usize>::default();
        for span in spans {
            if let Some(dependency) = span.state.dependency()
                && let Some(place) = network_place(span)
            {
                writers.insert(place, dependency.cause.thread);
            }
        }
        if writers.is_empty() {
            continue;
        }
        let mut found = Vec::new();
        for (index, span) in spans.iter().enumerate() {
            if span.state == State::Sleeping
                && span.length() > MAX_DELAY
                && let Some(&writer) = network_place(span).and_then(|place| writers.get(&place))
                && was_at_work(&history.threads[writer], span.end)
            {
                found.push((index, writer));
            }
        }
        for (index, writer) in found {
            let span = &mut history.threads[thread].spans[index];
            span.state = State::Waiting(Dependency {
                cause: Moment {
                    thread: writer,
                    time: span.end,
                },
                is_brief: false,
                is_spinning: false,
                is_inferred: true,
            });
        }
    }
}

/// Whether a thread ran at some moment shortly before `time`.
fn was_at_work(life: &Life, time: u64) -> bool {
    let recently = time.saturating_sub(MAX_DELAY)..time;
    life.time_in(&recently, |state| state == State::Working) != 0
}
