//! Cutting the threads' lives into steps, under one set of assumptions.
//!
//! Threads depend on each other through *counters*. One thread posts to a counter when it passes some point of its
//! recorded life, and another awaits the counter where it once waited. What lies between two such points is a [`Step`].

mod chains;
mod waits;

use super::{
    assumptions::Assumptions,
    durations::{self, Delay},
    joins,
    model::Model,
    pools::{self, SharedPhase},
};
use crate::history::{Life, Moment, State};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A thread that holds a lock gets a new step after this many windows, so that its phases are not averaged together.
const WINDOWS_PER_LOCK_STEP: u64 = 8;

/// A part of one thread's recorded life, and what the thread does at its end.
pub struct Step {
    pub thread: usize,
    pub from: Position,
    pub to: Position,
    pub then: Action,
}

/// A moment in a thread's life, as a place among its spans.
#[derive(Clone, Copy, PartialEq)]
pub struct Position {
    pub span: usize,
    /// How much of that span has passed, from 0 to 1.
    pub fraction: f64,
}

impl Position {
    pub fn of(life: &Life, time: u64) -> Self {
        let span = life.index_before(time);
        let fraction = life.spans.get(span).map_or(0.0, |span| {
            time.saturating_sub(span.start) as f64 / span.length() as f64
        });
        Self { span, fraction }
    }
}

#[derive(Clone, Copy)]
pub enum Action {
    /// The thread goes on to the next step.
    Continue,
    Post {
        counter: usize,
    },
    /// The thread goes on once the counter has been posted to `count` times.
    Await {
        counter: usize,
        count: usize,
        manner: Manner,
    },
    /// The thread ends here if the counter has been posted to.
    StopAfter {
        counter: usize,
    },
    /// The job goes on once a worker of the pool is free.
    TakeWorker {
        pool: usize,
    },
    ReturnWorker {
        pool: usize,
    },
    /// The chain of steps ends.
    Stop,
    /// The run ends.
    Finish,
}

/// How a thread waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Blocked,
    Spinning,
    /// The thread looks only at the checks of the poll that has this index in its life.
    Polling(usize),
}

pub struct Plan {
    pub assumptions: Assumptions,
    /// Chains of steps, one after another. Each ends with [`Action::Stop`], and all of them begin at time 0.
    pub steps: Vec<Step>,
    pub counters: usize,
    pub delays: Vec<Delay>,
    pub shared_phases: Vec<SharedPhase>,
}

/// A place at which a step ends.
#[derive(Clone, Copy)]
struct Point {
    time: u64,
    action: Action,
    /// If the thread waited here, this is when it went on. The time in between is not replayed.
    resumed: Option<u64>,
    /// Whether the rest is a job that any worker of the thread's pool can take.
    starts_job: bool,
}

/// A thread's need for a moment of another thread, before it has a counter.
struct Need {
    point: Point,
    cause: Moment,
    manner: Manner,
    /// The kind of thread that can stand in for the cause.
    stand_ins: Option<StandIns>,
}

/// Threads whose wakeups are all alike to the thread that waits for them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum StandIns {
    Workers(usize),
    ChildProcesses,
}

struct Planner<'m, 'a> {
    model: &'m Model<'a>,
    assumptions: Assumptions,
    /// For each thread, the indices between its first and its last work in each [`SharedPhase`], in order.
    shared_spans: Vec<Vec<Range<usize>>>,
    points: Vec<Vec<Point>>,
    needs: Vec<Vec<Need>>,
    /// Whether some thread waited for each thread's end.
    is_awaited: Vec<bool>,
    steps: Vec<Step>,
    counters: usize,
}

impl Point {
    fn new(time: u64, action: Action) -> Self {
        Self {
            time,
            action,
            resumed: None,
            starts_job: false,
        }
    }

    fn wait(start: u64, resumed: u64) -> Self {
        Self {
            resumed: Some(resumed.max(start)),
            ..Self::new(start, Action::Continue)
        }
    }

    /// Orders the points of one moment. A thread posts before it awaits, or two threads could await each other.
    fn order(&self) -> (u64, u8) {
        let rank = match self.action {
            Action::Post { .. } => 0,
            Action::Finish => 2,
            _ if self.resumed.is_some() => 3,
            _ => 1,
        };
        (self.time, rank)
    }
}

impl Plan {
    pub fn of(model: &Model, assumptions: Assumptions) -> Self {
        let history = &model.history;
        let thread_count = history.threads.len();
        let shared_phases = pools::shared_phases(model, assumptions);
        let mut shared_spans = vec![Vec::new(); thread_count];
        for share in shared_phases.iter().flat_map(|phase| &phase.shares) {
            if let [first, .., last] = share.own[..] {
                shared_spans[share.thread].push(first..last);
            }
        }
        let mut planner = Planner {
            shared_spans,
            model,
            assumptions,
            points: vec![Vec::new(); thread_count],
            needs: Vec::from_iter((0..thread_count).map(|_| Vec::new())),
            is_awaited: vec![false; thread_count],
            steps: Vec::new(),
            counters: 0,
        };
        let mut delays = Vec::new();
        for thread in 0..thread_count {
            let delayed = planner.add_waits(thread);
            delays.extend(durations::group_delays(model, thread, &delayed));
        }
        for delay in &delays {
            if let Some(cause) = delay
                .pace_setter
                .filter(|cause| planner.stand_ins(delay.thread, cause.thread).is_none())
            {
                planner.need(
                    Moment {
                        thread: delay.thread,
                        ..cause
                    },
                    cause,
                    None,
                );
            }
        }
        for join in joins::infer(model, assumptions, &planner.is_awaited) {
            planner.need(
                join.at,
                join.cause,
                planner.stand_ins(join.at.thread, join.cause.thread),
            );
        }
        let Moment { thread, time } = history.final_exit;
        planner.points[thread].push(Point::new(time, Action::Finish));
        let births =
            Vec::from_iter((0..thread_count).map(|thread| planner.add_birth_and_death(thread)));
        for thread in 0..thread_count {
            planner.give_counters(thread);
        }
        for (thread, birth) in births.into_iter().enumerate() {
            planner.add_steps(thread, birth);
        }
        Self {
            assumptions,
            steps: planner.steps,
            counters: planner.counters,
            delays,
            shared_phases,
        }
    }
}

impl Planner<'_, '_> {
    fn new_counter(&mut self) -> usize {
        self.counters += 1;
        self.counters - 1
    }

    /// Returns a new counter that is posted to at `moment`.
    fn post_at(&mut self, moment: Moment) -> usize {
        let counter = self.new_counter();
        self.points[moment.thread].push(Point::new(moment.time, Action::Post { counter }));
        counter
    }

    /// Keeps a thread from passing `at` before `cause`, although it did not wait there.
    fn need(&mut self, at: Moment, cause: Moment, stand_ins: Option<StandIns>) {
        let point = Point::new(at.time, Action::Continue);
        self.needs[at.thread].push(Need {
            point,
            cause,
            manner: Manner::Blocked,
            stand_ins,
        });
    }

    /// A thread that collects results or starts the next child cares how many others have finished, and not which.
    fn stand_ins(&self, waiter: usize, cause: usize) -> Option<StandIns> {
        let Model { history, pools, .. } = self.model;
        if !self.assumptions.reassigns_jobs || pools.of_thread(waiter).is_some() {
            return None;
        }
        let is_other_process = history.threads[cause].pid != history.threads[waiter].pid;
        if is_other_process {
            return history
                .lineage(cause)
                .any(|ancestor| ancestor == waiter)
                .then_some(StandIns::ChildProcesses);
        }
        pools.of_thread(cause).map(StandIns::Workers)
    }

    /// Returns the counter of the thread's creation. Also adds the points at which it looks whether it has been killed,
    /// and those that keep the steps of a lock's holder short.
    fn add_birth_and_death(&mut self, thread: usize) -> Option<usize> {
        let history = &self.model.history;
        let life = &history.threads[thread];
        let killer = life
            .killed_by
            .filter(|&killer| killer != history.final_exit);
        let regular = match (killer, self.model.lock_of_thread[thread]) {
            (Some(killer), _) => Some((
                history.window,
                Action::StopAfter {
                    counter: self.post_at(killer),
                },
            )),
            (None, Some(lock)) if !self.model.locks[lock].was_contended => {
                Some((history.window, Action::Continue))
            }
            (None, Some(_)) => Some((history.window * WINDOWS_PER_LOCK_STEP, Action::Continue)),
            (None, None) => None,
        };
        if let Some((interval, action)) = regular {
            let mut last = life.start;
            for span in life
                .spans
                .iter()
                .filter(|span| span.state == State::Working)
            {
                if span.end - last >= interval {
                    self.points[thread].push(Point::new(span.end, action));
                    last = span.end;
                }
            }
        }
        Some(self.post_at(Moment {
            thread: life.creator?,
            time: life.start,
        }))
    }

    /// Turns a thread's needs into points. Needs that have the same stand-ins share a counter.
    fn give_counters(&mut self, thread: usize) {
        let mut needs = std::mem::take(&mut self.needs[thread]);
        needs.sort_by_key(|need| need.point.order());
        let mut shared = FxHashMap::default();
        for need in needs {
            let own = (self.new_counter(), 0);
            let mut alone = own;
            let (counter, count) = match need.stand_ins {
                Some(stand_ins) => shared.entry(stand_ins).or_insert(own),
                None => &mut alone,
            };
            *count += 1;
            self.points[need.cause.thread].push(Point::new(
                need.cause.time,
                Action::Post { counter: *counter },
            ));
            let action = Action::Await {
                counter: *counter,
                count: *count,
                manner: need.manner,
            };
            self.points[thread].push(Point {
                action,
                ..need.point
            });
        }
    }
}
