//! Keeps the events of a run in an [`EventLog`] of bounded size.
//!
//! A log that fills up is reduced until it is half empty. So a run of any length takes the same memory, and the
//! amortized cost of an event is constant. There are three stages:
//!
//! 1. The log is *thinned*: a thread's consecutive ticks become one. The threads can still be followed through it.
//! 2. If waits fill it, it is *coarsened*: its samples lose their stacks, and alike events that are close in time become one.
//! 3. If that is not enough, it is truncated.

use super::Sink;
use lineheat_model::{
    event::{CallStack, Event, EventKind, EventLog, MAX_EVENTS, NodeId, OffCpuTime},
    profile::{Builder, FIRST_STEP},
};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// Thinning sums ticks to at least this many nanoseconds.
const FIRST_THINNED_TICK: u64 = 2_000_000;
/// Longer ticks than this would say too little about the order of a thread's work.
const MAX_THINNED_TICK: u64 = 2_048_000_000;

#[derive(Default)]
pub struct LogWriter {
    log: EventLog,
}

impl Sink for LogWriter {
    fn accept(&mut self, event: &Event, _: &mut Builder) {
        if self.log.truncated_at.is_none() && self.log.events.len() >= MAX_EVENTS {
            self.make_room();
        }
        if self.log.truncated_at.is_none() {
            self.log.events.push(*event);
        }
    }

    fn finish(mut self: Box<Self>, builder: &mut Builder) {
        match (self.log.step, self.log.thinned_to) {
            (Some(step), _) => coarsen(&mut self.log.events, step),
            (None, Some(length)) => thin(&mut self.log.events, length),
            (None, None) => renumber_nodes(&mut self.log.events),
        }
        self.log.events.shrink_to_fit();
        builder.run().event_log = Some(self.log);
    }
}

impl LogWriter {
    fn make_room(&mut self) {
        if self.log.step.is_some() || !self.thin_to_half() {
            self.log.thinned_to = None;
            self.coarsen_to_half();
        }
    }

    /// Doubles the length of a tick until the log is half empty. Returns false if that no longer helps.
    fn thin_to_half(&mut self) -> bool {
        let log = &mut self.log;
        let mut length = log.thinned_to.unwrap_or(FIRST_THINNED_TICK);
        while length <= MAX_THINNED_TICK {
            log.thinned_to = Some(length);
            thin(&mut log.events, length);
            if log.events.len() <= MAX_EVENTS / 2 {
                return true;
            }
            // A wait parts a thread's ticks, so a log with many waits cannot be thinned enough.
            let waits = log
                .events
                .iter()
                .filter(|event| matches!(event.kind, EventKind::Wait(_)));
            if waits.count() > MAX_EVENTS / 2 {
                break;
            }
            length *= 2;
        }
        false
    }

    /// Doubles the time step until the log is half empty. If even one step for the whole run is not
    /// enough, the run has too many distinct threads and waiting stacks, and the log ends here.
    fn coarsen_to_half(&mut self) {
        let log = &mut self.log;
        let latest_time = log.events.iter().map(|event| event.time).max();
        let latest_time = latest_time.unwrap_or(0);
        let mut step = log.step.unwrap_or(FIRST_STEP);
        loop {
            log.step = Some(step);
            coarsen(&mut log.events, step);
            if log.events.len() <= MAX_EVENTS / 2 {
                return;
            }
            if step > latest_time {
                log.truncated_at = Some(latest_time);
                return;
            }
            step = step.saturating_mul(2);
        }
    }
}

/// Sums each thread's consecutive ticks until they stand for about `length` nanoseconds. The sum has the time and the stack
/// of its last tick, so the result is as if the timer had been slower.
fn thin(events: &mut Vec<Event>, length: u64) {
    let mut is_kept = vec![true; events.len()];
    // For each thread, this has the index of its latest event, if that is a tick that is too short.
    let mut short_ticks: FxHashMap<u32, usize> = FxHashMap::default();
    for index in 0..events.len() {
        let mut event = without_links(events[index]);
        let earlier = short_ticks.remove(&event.actor.tid);
        if event.tick_length().is_some()
            && let Some(earlier) = earlier
        {
            is_kept[earlier] = !try_add(&mut event, &events[earlier]);
        }
        // A timer's period need not divide the length, so a tick that is nearly long enough is left as it is.
        if event
            .tick_length()
            .is_some_and(|nanoseconds| nanoseconds < length / 8 * 7)
        {
            short_ticks.insert(event.actor.tid, index);
        }
        events[index] = event;
    }
    let mut is_kept = is_kept.into_iter();
    events.retain(|_| is_kept.next() == Some(true));
}

/// Strips each event of its details, sums the events that are then alike and fall in one step, and
/// sorts the result by time.
fn coarsen(events: &mut Vec<Event>, step: u64) {
    // The map is keyed by a hash, because a copy of each event would double the log's memory. Two
    // different events with one hash are merely left apart.
    let mut index_by_hash: FxHashMap<u64, u32> = FxHashMap::default();
    let mut kept = 0;
    for index in 0..events.len() {
        let event = without_details(events[index]);
        let key = merge_key(event, step);
        let hash = FxBuildHasher.hash_one(key);
        let earlier = index_by_hash.get(&hash).map(|&earlier| earlier as usize);
        let was_added = earlier.is_some_and(|earlier| {
            merge_key(events[earlier], step) == key && try_add(&mut events[earlier], &event)
        });
        if !was_added {
            index_by_hash.insert(hash, kept as u32);
            events[kept] = event;
            kept += 1;
        }
    }
    events.truncate(kept);
    // A thread's end can have the same time as its last wait, and must stay after that wait.
    let is_end = |event: &Event| matches!(event.kind, EventKind::Ended { .. });
    events.sort_unstable_by_key(|event| (event.time, is_end(event)));
}

/// Removes what a coarsened log does not keep: the stacks of samples, and all that describes paths.
fn without_details(mut event: Event) -> Event {
    if let EventKind::Sample(sample) | EventKind::Counts(sample) = &mut event.kind {
        sample.stack = CallStack::UNKNOWN;
    }
    without_links(event)
}

fn without_links(mut event: Event) -> Event {
    match &mut event.kind {
        EventKind::Sample(sample) | EventKind::Counts(sample) => {
            if let Some(tick) = &mut sample.tick {
                tick.link = None;
            }
        }
        EventKind::Wait(wait) => {
            wait.link = None;
            wait.on_path = OffCpuTime::default();
        }
        EventKind::Exiting(exit) => exit.path_end = None,
        EventKind::Ended { path_end, .. } => *path_end = None,
        EventKind::Started { .. }
        | EventKind::LostSamples { .. }
        | EventKind::LostRunningTime(_) => {}
    }
    event
}

/// Returns the event with its amounts set to zero and its time replaced by the number of its step.
/// Two events can be summed if this is the same for both.
fn merge_key(mut event: Event, step: u64) -> Event {
    event.time /= step;
    match &mut event.kind {
        EventKind::Sample(sample) | EventKind::Counts(sample) => {
            sample.count = 0;
            sample.weight = 0;
            if let Some(tick) = &mut sample.tick {
                tick.nanoseconds = 0;
            }
        }
        EventKind::Wait(wait) => wait.own = OffCpuTime::default(),
        _ => {}
    }
    event
}

/// Adds the amounts of `event` to `sum`. Returns false for a kind of event that cannot be summed.
fn try_add(sum: &mut Event, event: &Event) -> bool {
    match (&mut sum.kind, &event.kind) {
        (EventKind::Sample(sum), EventKind::Sample(sample))
        | (EventKind::Counts(sum), EventKind::Counts(sample)) => {
            sum.count += sample.count;
            sum.weight = sum.weight.saturating_add(sample.weight);
            if let (Some(sum), Some(tick)) = (&mut sum.tick, &sample.tick) {
                sum.nanoseconds += tick.nanoseconds;
            }
        }
        (EventKind::Wait(sum), EventKind::Wait(wait)) => {
            sum.own.blocked += wait.own.blocked;
            sum.own.runqueue += wait.own.runqueue;
        }
        _ => return false,
    }
    sum.time = sum.time.max(event.time);
    true
}

/// Numbers the nodes of the wakeup graph from 1, in the order of their first mention. A source's own
/// ids are large and irregular, and would make up much of the saved file.
fn renumber_nodes(events: &mut [Event]) {
    let mut numbers: FxHashMap<NodeId, NodeId> = FxHashMap::default();
    let mut number_of = |id: NodeId| {
        let next = NodeId::MIN.saturating_add(numbers.len() as u64);
        *numbers.entry(id).or_insert(next)
    };
    for event in events {
        let link = match &mut event.kind {
            EventKind::Sample(sample) => sample.tick.as_mut().and_then(|tick| tick.link.as_mut()),
            EventKind::Wait(wait) => wait.link.as_mut(),
            EventKind::Exiting(exit) => {
                exit.path_end = exit.path_end.map(&mut number_of);
                None
            }
            EventKind::Ended { path_end, .. } => {
                *path_end = path_end.map(&mut number_of);
                None
            }
            _ => None,
        };
        if let Some(link) = link {
            link.previous = link.previous.map(&mut number_of);
            link.node = number_of(link.node);
        }
    }
}
