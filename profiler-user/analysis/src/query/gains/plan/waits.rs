//! Deciding how each of a thread's recorded waits is replayed: as a need for another thread, as a poll, or as a delay.

use super::{Action, Manner, Need, Planner, Point, StandIns, chains::await_one};
use crate::{
    history::{Dependency, Moment, Poll, State, reason_of},
    query::gains::{assumptions::Backpressure, joins},
};
use lineheat_model::event::TaskWait;

/// A wait for a lock that takes one part in this many of the run is kept as a dependency under any assumptions.
const LONG_LOCK_WAIT_FRACTION: f64 = 20.0;

impl Planner<'_, '_> {
    /// Adds the points of a thread's waits and sleeps. Returns the spans of the waits that stay in their steps, as delays.
    pub(super) fn add_waits(&mut self, thread: usize) -> Vec<usize> {
        let model = self.model;
        let life = &model.history.threads[thread];
        let min_certainty = self.assumptions.min_poll_certainty;
        let mut polls = life
            .polls
            .iter()
            .enumerate()
            .filter(|(_, poll)| poll.certainty >= min_certainty)
            .peekable();
        let mut delayed = Vec::new();
        let mut busy_since = life.start;
        let mut index = 0;
        while let Some(span) = life.spans.get(index) {
            if let Some((number, poll)) = polls.next_if(|(_, poll)| poll.spans.start == index) {
                self.add_poll(thread, number, poll);
                index = poll.spans.end;
                busy_since = poll.end;
                continue;
            }
            match span.state {
                State::Sleeping => self.points[thread]
                    .extend([span.start, span.end].map(|time| Point::new(time, Action::Continue))),
                State::Waiting(dependency) if dependency.is_brief => delayed.push(index),
                State::Waiting(dependency) if model.facts[thread][index].is_lock_wait => {
                    if self.assumptions.keeps_lock_order
                        || span.length() as f64 * LONG_LOCK_WAIT_FRACTION >= model.elapsed
                    {
                        self.push_wait(thread, Point::wait(span.start, span.end), dependency, None);
                    } else {
                        delayed.push(index);
                    }
                }
                State::Waiting(dependency) => {
                    self.add_wait(thread, index, dependency, busy_since);
                    busy_since = span.end;
                }
                State::Working | State::Queued => {}
            }
            index += 1;
        }
        delayed
    }

    fn push_wait(
        &mut self,
        thread: usize,
        point: Point,
        dependency: Dependency,
        stand_ins: Option<StandIns>,
    ) {
        let manner = if dependency.is_spinning {
            Manner::Spinning
        } else {
            Manner::Blocked
        };
        self.needs[thread].push(Need {
            point,
            cause: dependency.cause,
            manner,
            stand_ins,
        });
    }

    /// Adds the long wait for another thread that is in span `index`. The waiter had been busy since `busy_since`.
    fn add_wait(&mut self, thread: usize, index: usize, dependency: Dependency, busy_since: u64) {
        let model = self.model;
        let span = &model.history.threads[thread].spans[index];
        let cause = dependency.cause;
        let is_for_job =
            self.assumptions.reassigns_jobs && model.pools.is_wait_for_job(model, thread, span);
        // The work of a shared phase is spread evenly already.
        let shared = &self.shared_spans[thread];
        let is_shared = shared
            .get(shared.partition_point(|spans| spans.end <= index))
            .is_some_and(|spans| spans.contains(&index));
        let starts_job = is_for_job && !is_shared;
        let stand_ins = self
            .stand_ins(thread, cause.thread)
            .filter(|_| !dependency.is_spinning);
        let point = Point {
            starts_job,
            ..Point::wait(span.start, cause.time.min(span.end))
        };
        self.push_wait(thread, point, dependency, stand_ins);
        if joins::is_at_exit(model, cause) {
            self.is_awaited[cause.thread] |= !model.history.threads[thread].was_cut_short();
            return;
        }
        // The waker found this thread waiting. If no buffer lies between them, a faster waker would have had to wait for
        // it in turn. That reverse dependency is the backpressure.
        let call = model
            .history
            .wait_of(span)
            .and_then(|wait| reason_of(model.profile, wait.reason));
        let has_no_buffer = dependency.is_spinning
            || call == Some("futex")
            || call == Some(TaskWait::Channel.name());
        if is_for_job || stand_ins.is_some() || !has_no_buffer || cause.time <= span.start {
            return;
        }
        // The reverse dependency must come before the wakeup, so it is one nanosecond earlier.
        let before_wakeup = cause.time - 1;
        let time = match self.assumptions.backpressure {
            Backpressure::None => return,
            Backpressure::AtWakeup => before_wakeup,
            Backpressure::AfterOverlap => joins::end_of_overlap(
                model,
                cause.thread,
                &(busy_since..span.start),
                before_wakeup,
            ),
        };
        self.need(
            Moment { time, ..cause },
            Moment {
                thread,
                time: span.start,
            },
            None,
        );
    }

    /// Adds a poll as one wait. Its work between the sleeps becomes a chain of its own, which stops at the poll's cause.
    fn add_poll(&mut self, thread: usize, number: usize, poll: &Poll) {
        let model = self.model;
        let life = &model.history.threads[thread];
        self.is_awaited[poll.cause.thread] |=
            joins::is_at_exit(model, poll.cause) && !life.was_cut_short();
        self.needs[thread].push(Need {
            point: Point::wait(poll.start, poll.end),
            cause: poll.cause,
            manner: if poll.checks.is_empty() {
                Manner::Blocked
            } else {
                Manner::Polling(number)
            },
            stand_ins: None,
        });
        let worked = life.time_in(&(poll.start..poll.end), |state| state == State::Working);
        if worked * 100 < poll.end - poll.start {
            return;
        }
        let begun = self.post_at(Moment {
            thread,
            time: poll.start,
        });
        let stop = Action::StopAfter {
            counter: self.post_at(poll.cause),
        };
        self.push_step(thread, poll.start, poll.start, await_one(begun));
        let mut time = poll.start;
        for span in life.spans[poll.spans.clone()]
            .iter()
            .filter(|span| span.state == State::Sleeping)
        {
            self.push_step(thread, time, span.start, Action::Continue);
            self.push_step(thread, span.start, span.end, stop);
            time = span.end;
        }
        self.push_step(thread, time, time, Action::Stop);
    }
}
