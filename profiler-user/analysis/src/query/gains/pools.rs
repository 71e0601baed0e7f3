//! Finding the threads that can do each other's work.
//!
//! A *pool* is two or more threads of one process that run the same function. Its work is shared in two ways:
//!
//! - Workers that go idle at the same place are handed *jobs*, and any idle worker can take the next one.
//! - Workers that fetch their jobs without ever blocking show no job boundaries. But they run out of work together, and
//!   that marks a [`SharedPhase`]. Time that one of them saves there would be spent on the others' work.

use super::{
    activities::Activity,
    assumptions::Assumptions,
    model::{Facts, Model},
};
use crate::{
    history::{Life, Span, State},
    query::{Focus, Subject, Suffix, Tally},
};
use indexmap::IndexMap;
use lineheat_model::profile::{FunctionId, LocationId, Place, Profile, library};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// A thread's function is judged from about this many of its spans.
const SPANS_SAMPLED: usize = 16;
/// Code tells what kind of thread ran it if it took one part in this many of the thread's life.
const MIN_ROLE_FRACTION: u64 = 50;
/// A shorter stretch of work, in nanoseconds, has too few ticks to show how it was shared.
const MIN_SHARED_PHASE: u64 = 20_000_000;

/// The pools of one run. A pool goes by its index.
#[derive(Default)]
pub struct Pools {
    of_thread: Vec<Option<usize>>,
    pub members: Vec<Vec<usize>>,
    /// The most workers that each pool had at one time.
    pub sizes: Vec<usize>,
    /// The places at which two or more workers of a pool waited.
    idle_places: FxHashSet<(usize, Place)>,
}

/// The outermost code that tells one kind of thread from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Entry {
    /// The user's outermost function, or else the outermost one beyond the C library.
    Function(Option<FunctionId>),
    /// The same in a stripped binary.
    Address(LocationId),
}

/// Stretches of work of several workers, which ended at about the same time.
pub struct SharedPhase {
    pub shares: Vec<Share>,
}

/// A share is one worker's part of a [`SharedPhase`].
pub struct Share {
    pub thread: usize,
    /// The nanoseconds in which the worker worked, or was ready to.
    pub available: u64,
    /// The indices of the spans in which the worker worked or slept.
    pub own: Vec<usize>,
    /// Those of the spans whose code another worker ran too. Any other work is taken to be one job that cannot be split.
    pub movable: Vec<usize>,
}

impl Pools {
    pub fn of(model: &Model, focus: &Focus) -> Self {
        let threads = &model.history.threads;
        let mut by_entry = IndexMap::<_, Vec<usize>>::new();
        for (thread, life) in threads.iter().enumerate() {
            if let Some(entry) = entry_of(model, focus, thread) {
                by_entry.entry((life.pid, entry)).or_default().push(thread);
            }
        }
        let members = Vec::from_iter(
            by_entry
                .into_values()
                .flat_map(|threads| by_role(model, threads))
                .filter(|members| members.len() > 1),
        );
        let mut pools = Self {
            of_thread: vec![None; threads.len()],
            ..Self::default()
        };
        for (pool, workers) in members.iter().enumerate() {
            let mut first_waiter = FxHashMap::default();
            for &thread in workers {
                pools.of_thread[thread] = Some(pool);
                for wait in threads[thread].spans.iter().filter_map(|span| {
                    model
                        .history
                        .wait_of(span)
                        .filter(|wait| wait.waker.is_some())
                }) {
                    if *first_waiter.entry(wait.stack.place).or_insert(thread) != thread {
                        pools.idle_places.insert((pool, wait.stack.place));
                    }
                }
            }
            pools
                .sizes
                .push(most_at_once(workers.iter().map(|&thread| &threads[thread])));
        }
        pools.members = members;
        pools
    }

    pub fn of_thread(&self, thread: usize) -> Option<usize> {
        self.of_thread[thread]
    }

    pub fn are_siblings(&self, one: usize, other: usize) -> bool {
        self.of_thread[one].is_some() && self.of_thread[one] == self.of_thread[other]
    }

    /// Whether a span is a worker's wait for a job that came from outside its pool.
    pub fn is_wait_for_job(&self, model: &Model, thread: usize, span: &Span) -> bool {
        let is_from_outside = span
            .state
            .dependency()
            .is_some_and(|dependency| !self.are_siblings(thread, dependency.cause.thread));
        let place = self.of_thread[thread].zip(model.history.wait_of(span));
        is_from_outside
            && place
                .is_some_and(|(pool, wait)| self.idle_places.contains(&(pool, wait.stack.place)))
    }
}

/// Divides threads that start in the same function. That can be a mere trampoline, so if some of them run the same code, the
/// others are no part of their pool.
fn by_role(model: &Model, threads: Vec<usize>) -> Vec<Vec<usize>> {
    let mut groups = IndexMap::<usize, Vec<usize>>::new();
    let mut group_of_activity = FxHashMap::default();
    for &thread in &threads {
        let life = &model.history.threads[thread];
        let mut times = Tally::default();
        for (span, facts) in model
            .spans(thread)
            .filter(|(_, facts)| model.activities[facts.activity].frames.is_some())
        {
            if span.state != State::Queued {
                times.add(
                    role_of(model, &model.activities[facts.activity], span),
                    span.length(),
                );
            }
        }
        let mut main = times.ranked();
        main.retain(|&(_, time)| time * MIN_ROLE_FRACTION >= life.end - life.start);
        let group = main
            .iter()
            .find_map(|(role, _)| group_of_activity.get(role).copied())
            .unwrap_or(thread);
        for (role, _) in main {
            group_of_activity.entry(role).or_insert(group);
        }
        groups.entry(group).or_default().push(thread);
    }
    // Two workers can have had one kind of job each.
    if groups.len() == threads.len() {
        vec![threads]
    } else {
        groups.into_values().collect()
    }
}

/// Code that shows what a thread is for. Different threads wait in the same helper, so a wait goes by its whole stack.
#[derive(PartialEq, Eq, Hash)]
enum Role<'a> {
    Works(Subject<'a>),
    Waits(Option<Place>),
}

fn role_of<'a>(model: &Model, activity: &Activity<'a>, span: &Span) -> Role<'a> {
    if span.state.is_own_time() {
        Role::Works(activity.subject)
    } else {
        Role::Waits(model.history.wait_of(span).map(|wait| wait.stack.place))
    }
}

fn entry_of(model: &Model, focus: &Focus, thread: usize) -> Option<Entry> {
    let with_frames =
        |(span, facts): (_, &Facts)| Some((span, model.activities[facts.activity].frames?));
    let spans: Vec<(&Span, Suffix)> = model.spans(thread).filter_map(with_frames).collect();
    let mut entries = Tally::default();
    for &(span, frames) in spans.iter().step_by(spans.len() / SPANS_SAMPLED + 1) {
        if let Some(entry) = entry_in(model.profile, focus, frames) {
            // A worker of a library's pool has the user's code on its stack only while it works, so waits only break ties.
            entries.add(
                entry,
                if span.state.is_own_time() {
                    span.length()
                } else {
                    1
                },
            );
        }
    }
    entries.ranked().first().map(|&(entry, _)| entry)
}

fn entry_in(profile: &Profile, focus: &Focus, frames: Suffix) -> Option<Entry> {
    let own = frames
        .sites(profile)
        .filter(|&site| focus.holds_site(site))
        .last();
    if let Some(site) = own {
        return Some(Entry::Function(site.frame.function));
    }
    let locations = Vec::from_iter(profile.walk(frames.stack));
    let is_runtime = |location: &&LocationId| {
        library::is_runtime(&profile.modules[profile.locations[**location].module])
    };
    let outermost = locations
        .iter()
        .rev()
        .find(|location| !is_runtime(location))?;
    let location = &profile.locations[*outermost];
    Some(
        match profile.named_function(location.module, *location.frames.last()?) {
            Some(function) => Entry::Function(Some(function)),
            None => Entry::Address(*outermost),
        },
    )
}

fn most_at_once<'l>(lives: impl Iterator<Item = &'l Life>) -> usize {
    let mut changes = Vec::from_iter(lives.flat_map(|life| [(life.start, 1), (life.end + 1, -1)]));
    changes.sort_unstable();
    let mut alive = 0isize;
    let mut most = 1;
    for (_, change) in changes {
        alive += change;
        most = most.max(alive);
    }
    most as usize
}

/// A stretch in which one worker did not have to wait for work.
struct Stretch {
    thread: usize,
    spans: Range<usize>,
    start: u64,
    end: u64,
}

/// Finds the phases whose workers ended as close together as the assumptions ask for.
pub fn shared_phases(model: &Model, assumptions: Assumptions) -> Vec<SharedPhase> {
    let mut phases = Vec::new();
    for workers in &model.pools.members {
        let mut stretches = Vec::from_iter(
            workers
                .iter()
                .flat_map(|&thread| stretches_of(model, assumptions, thread)),
        );
        stretches.sort_by_key(|stretch| stretch.end);
        let mut rest = &stretches[..];
        while let Some(first) = rest.first() {
            let ends_with_first = |other: &&Stretch| {
                let overlap = first.end.saturating_sub(first.start.max(other.start));
                (other.end - first.end) as f64 <= assumptions.max_imbalance * overlap as f64
            };
            let (together, later) = rest.split_at(rest.iter().take_while(ends_with_first).count());
            if together.len() > 1 {
                phases.push(phase_of(model, assumptions, together));
            }
            rest = later;
        }
    }
    phases
}

/// Whether a span is so short a wait for a job that the worker only just ran dry, and would have taken more work.
fn is_gap_between_jobs(
    model: &Model,
    assumptions: Assumptions,
    thread: usize,
    span: &Span,
) -> bool {
    assumptions.reassigns_jobs
        && span.length() < model.history.window
        && model.pools.is_wait_for_job(model, thread, span)
}

fn stretches_of(model: &Model, assumptions: Assumptions, thread: usize) -> Vec<Stretch> {
    let life = &model.history.threads[thread];
    let mut stretches = Vec::new();
    let mut first = 0;
    let is_idle = |index: usize| {
        life.spans[index].state.long_dependency().is_some()
            && !model.facts[thread][index].is_lock_wait
            && !is_gap_between_jobs(model, assumptions, thread, &life.spans[index])
    };
    // A worker that was killed in the middle of its work had not run out of it.
    let end_of_life = (!life.was_cut_short()).then_some(life.spans.len());
    for past_last in (0..life.spans.len())
        .filter(|&index| is_idle(index))
        .chain(end_of_life)
    {
        if first < past_last {
            let start = life.spans[first].start;
            let end = life.spans[past_last - 1].end;
            if end - start >= MIN_SHARED_PHASE {
                stretches.push(Stretch {
                    thread,
                    spans: first..past_last,
                    start,
                    end,
                });
            }
        }
        first = past_last + 1;
    }
    stretches
}

fn phase_of(model: &Model, assumptions: Assumptions, stretches: &[Stretch]) -> SharedPhase {
    let own_spans = |stretch: &Stretch| {
        let spans = &model.history.threads[stretch.thread].spans;
        Vec::from_iter(
            stretch
                .spans
                .clone()
                .filter(|&index| spans[index].state.is_own_time()),
        )
    };
    let mut first_worker = FxHashMap::<Subject, usize>::default();
    let mut common = FxHashSet::default();
    for stretch in stretches {
        for index in own_spans(stretch) {
            let subject = model.subject_of(stretch.thread, index);
            if *first_worker.entry(subject).or_insert(stretch.thread) != stretch.thread
                && !matches!(subject, Subject::Unplaced(_))
            {
                common.insert(subject);
            }
        }
    }
    let share_of = |stretch: &Stretch| {
        let own = own_spans(stretch);
        let mut movable = own.clone();
        if !(common.is_empty() && assumptions.splits_any_work) {
            movable.retain(|&index| common.contains(&model.subject_of(stretch.thread, index)));
        }
        let spans = &model.history.threads[stretch.thread].spans[stretch.spans.clone()];
        let is_available = |span: &&Span| {
            span.state.is_own_time()
                || span.state == State::Queued
                || is_gap_between_jobs(model, assumptions, stretch.thread, span)
        };
        Share {
            available: spans.iter().filter(is_available).map(Span::length).sum(),
            thread: stretch.thread,
            own,
            movable,
        }
    };
    SharedPhase {
        shares: stretches.iter().map(share_of).collect(),
    }
}
