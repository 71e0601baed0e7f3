//! Turning the points of a thread's life into chains of steps.

use super::{Action, Manner, Planner, Point, Position, Step};
use lineheat_model::event::MAX_SAMPLED_WAIT;

impl Planner<'_, '_> {
    /// Adds the chain of steps of a thread, or one chain for each of its jobs.
    pub(super) fn add_steps(&mut self, thread: usize, birth: Option<usize>) {
        let life = &self.model.history.threads[thread];
        let points = in_order(std::mem::take(&mut self.points[thread]));
        let pool = self
            .model
            .pools
            .of_thread(thread)
            .filter(|_| self.assumptions.reassigns_jobs);
        let job_count = points.iter().filter(|point| point.starts_job).count();
        let finished_jobs = self.new_counter();
        let mut jobs_so_far = 0;
        let mut time = life.start;
        let opening = [
            birth.map(await_one),
            pool.map(|pool| Action::TakeWorker { pool }),
        ];
        self.push_actions(thread, time, opening.into_iter().flatten());
        for point in points {
            let until = point.time.clamp(time, life.end.max(time));
            let resumed = point.resumed.map_or(until, |resumed| resumed.max(until));
            if let Some(pool) = pool.filter(|_| point.starts_job) {
                jobs_so_far += 1;
                self.push_step(thread, time, until, Action::ReturnWorker { pool });
                self.push_actions(
                    thread,
                    until,
                    [
                        Action::Post {
                            counter: finished_jobs,
                        },
                        Action::Stop,
                        point.action,
                    ],
                );
                // The last job ends with the thread's exit, which tells others that all its work is done.
                let after_others = Action::Await {
                    counter: finished_jobs,
                    count: job_count,
                    manner: Manner::Blocked,
                };
                self.push_actions(
                    thread,
                    until,
                    (jobs_so_far == job_count).then_some(after_others),
                );
                self.push_actions(thread, until, [Action::TakeWorker { pool }]);
            } else {
                self.push_step(thread, time, until, point.action);
            }
            time = resumed;
        }
        let end = life.end.max(time);
        self.push_step(
            thread,
            time,
            end,
            pool.map_or(Action::Continue, |pool| Action::ReturnWorker { pool }),
        );
        self.push_actions(thread, end, [Action::Stop]);
    }

    fn push_actions(
        &mut self,
        thread: usize,
        time: u64,
        actions: impl IntoIterator<Item = Action>,
    ) {
        for action in actions {
            self.push_step(thread, time, time, action);
        }
    }

    pub(super) fn push_step(&mut self, thread: usize, from: u64, to: u64, then: Action) {
        let life = &self.model.history.threads[thread];
        self.steps.push(Step {
            thread,
            from: Position::of(life, from),
            to: Position::of(life, to),
            then,
        });
    }
}

pub(super) fn await_one(counter: usize) -> Action {
    Action::Await {
        counter,
        count: 1,
        manner: Manner::Blocked,
    }
}

/// Sorts a thread's points. Times are not exact, so a post can seem to fall inside a wait. A wakeup is dated up to
/// [`MAX_SAMPLED_WAIT`] too early, so a post that is this close to the wait's end moves there. Any other moves to the wait's
/// start, since the wait may depend on that very post.
fn in_order(mut points: Vec<Point>) -> Vec<Point> {
    points.sort_by_key(Point::order);
    let mut wait = 0..0;
    for point in &mut points {
        if let Some(resumed) = point.resumed {
            wait = point.time..resumed;
        } else if matches!(point.action, Action::Post { .. }) && wait.contains(&point.time) {
            let is_near_end =
                wait.end - point.time <= MAX_SAMPLED_WAIT.min(point.time - wait.start);
            point.time = if is_near_end { wait.end } else { wait.start };
        }
    }
    points.sort_by_key(Point::order);
    points
}
