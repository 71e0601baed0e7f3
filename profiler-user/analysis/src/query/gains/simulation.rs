//! Running the steps of a plan.
//!
//! The running steps share the CPUs evenly, as they do over time under the kernel's scheduler. If together they want
//! more CPUs than there are, all slow down in proportion. The steps of the threads that use one lock slow down likewise
//! if they want to hold it for more of the time than there is.

use super::{
    durations::{Demand, Durations},
    locks::MAX_LOCKS,
    model::Model,
    plan::{Action, Manner, Plan},
};
use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

/// The recorded times are not exact, so steps can await each other in a circle. A replay is given up if it has had to
/// break more circles than this.
const MAX_CIRCLES: usize = 64;
/// The lane of the steps that need no CPU, and so pass in real time.
const SLEEPING: usize = 0;
/// The lane of the running steps that use no lock. Each lock has one of the later lanes.
const RUNNING: usize = 1;

/// The result of a replay.
pub struct Outcome {
    /// The nanoseconds until the run ended.
    pub length: f64,
    /// The steps of the critical path, latest first.
    pub path: Vec<usize>,
}

/// Steps that all advance at the same rate.
#[derive(Default)]
struct Lane {
    /// The progress that a step would have made if it had been here since time 0.
    clock: f64,
    /// Each step with the reading of the clock at which it is done. The bits of a positive float sort as its value does.
    queue: BinaryHeap<Reverse<(u64, Timer)>>,
    /// The CPUs that the steps would use at full speed.
    cpus: f64,
    /// The fraction of the time for which the steps would hold the lane's lock at full speed.
    lock: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    StepIsDone(usize),
    /// The thread that awaits at the end of this step makes its next check.
    PollWakes(usize),
}

/// A step that has ended, and awaits a counter.
#[derive(Clone, Copy)]
struct Awaiting {
    step: usize,
    count: usize,
    manner: Manner,
    since: f64,
}

#[derive(Clone, Default)]
struct Counter {
    posts: usize,
    awaiting: Option<Awaiting>,
}

struct Workers {
    free: usize,
    queue: VecDeque<usize>,
}

struct Simulation<'s> {
    model: &'s Model<'s>,
    plan: &'s Plan,
    durations: &'s Durations<'s>,
    lanes: Vec<Lane>,
    counters: Vec<Counter>,
    pools: Vec<Workers>,
    /// The number of threads that await a counter and keep their CPUs meanwhile.
    spinning: usize,
    /// The steps that can begin now.
    ready: Vec<usize>,
    /// For each step, the one whose end let it begin.
    predecessors: Vec<Option<usize>>,
    final_step: Option<usize>,
}

/// Returns `None` if the run does not reach its end.
pub fn run(model: &Model, plan: &Plan, durations: &Durations) -> Option<Outcome> {
    let starts_chain =
        |&step: &usize| step == 0 || matches!(plan.steps[step - 1].then, Action::Stop);
    let mut simulation = Simulation {
        model,
        plan,
        durations,
        lanes: Vec::from_iter((0..RUNNING + 1 + model.locks.len()).map(|_| Lane::default())),
        counters: vec![Counter::default(); plan.counters],
        pools: Vec::from_iter(model.pools.sizes.iter().map(|&free| Workers {
            free,
            queue: VecDeque::new(),
        })),
        spinning: 0,
        ready: (0..plan.steps.len()).filter(starts_chain).collect(),
        predecessors: vec![None; plan.steps.len()],
        final_step: None,
    };
    let mut circles = 0;
    while simulation.final_step.is_none() {
        if let Some(step) = simulation.ready.pop() {
            simulation.begin(step);
        } else if !simulation.advance() {
            circles += 1;
            if circles > MAX_CIRCLES {
                return None;
            }
            simulation.break_circle()?;
        }
    }
    let teardown = model.elapsed - model.history.final_exit.time as f64;
    Some(Outcome {
        length: simulation.now() + teardown,
        path: std::iter::successors(simulation.final_step, |&step| simulation.predecessors[step])
            .collect(),
    })
}

impl Simulation<'_> {
    fn now(&self) -> f64 {
        self.lanes[SLEEPING].clock
    }

    fn lane_of(&self, step: usize, demand: Demand) -> usize {
        match self.model.lock_of_thread[self.plan.steps[step].thread] {
            Some(lock)
                if demand.lock >= 1.0
                    && (self.model.locks[lock].was_contended
                        || self.plan.assumptions.trusts_uncontended_locks) =>
            {
                RUNNING + 1 + lock
            }
            _ if demand.cpu >= 1.0 => RUNNING,
            _ => SLEEPING,
        }
    }

    fn begin(&mut self, step: usize) {
        let demand = self.durations.of_step(&self.plan.steps[step]);
        if demand.duration < 1.0 {
            return self.end(step);
        }
        let lane = self.lane_of(step, demand);
        let lane = &mut self.lanes[lane];
        lane.cpus += demand.cpu / demand.duration;
        lane.lock += demand.lock / demand.duration;
        lane.set(demand.duration, Timer::StepIsDone(step));
    }

    /// Lets time pass until the next timer. Returns false if there is none.
    fn advance(&mut self) -> bool {
        let by_lock = |lane: usize| match lane.checked_sub(RUNNING + 1) {
            Some(lock) => f64::min(
                1.0,
                self.model.locks[lock].capacity / self.lanes[lane].lock.max(f64::EPSILON),
            ),
            None => 1.0,
        };
        let running = RUNNING..self.lanes.len();
        let wanted_cpus = self.spinning as f64
            + running
                .map(|lane| self.lanes[lane].cpus * by_lock(lane))
                .sum::<f64>();
        let by_cpus = f64::min(1.0, self.model.cpus / wanted_cpus.max(f64::EPSILON));
        let mut rates = [1.0; RUNNING + 1 + MAX_LOCKS];
        for (lane, rate) in rates
            .iter_mut()
            .enumerate()
            .take(self.lanes.len())
            .skip(RUNNING)
        {
            *rate = by_lock(lane) * by_cpus;
        }
        let waits = self
            .lanes
            .iter()
            .enumerate()
            .filter_map(|(index, lane)| Some((index, lane.until_next()? / rates[index])));
        let Some((first, wait)) = waits.min_by(|one, other| one.1.total_cmp(&other.1)) else {
            return false;
        };
        for (lane, rate) in self.lanes.iter_mut().zip(rates) {
            lane.clock += wait * rate;
        }
        match self.lanes[first].queue.pop() {
            Some(Reverse((_, Timer::StepIsDone(step)))) => {
                let demand = self.durations.of_step(&self.plan.steps[step]);
                self.lanes[first].cpus -= demand.cpu / demand.duration;
                self.lanes[first].lock -= demand.lock / demand.duration;
                self.end(step);
            }
            Some(Reverse((_, Timer::PollWakes(step)))) => self.ready.push(step + 1),
            None => {}
        }
        true
    }

    /// Takes the action at the end of a step.
    fn end(&mut self, step: usize) {
        let goes_on = match self.plan.steps[step].then {
            Action::Continue => true,
            Action::Post { counter } => {
                let counter = &mut self.counters[counter];
                counter.posts += 1;
                if let Some(awaiting) = counter
                    .awaiting
                    .take_if(|awaiting| awaiting.count <= counter.posts)
                {
                    self.wake(awaiting, step);
                }
                true
            }
            Action::Await {
                counter,
                count,
                manner,
            } => {
                let has_to_wait = self.counters[counter].posts < count;
                if has_to_wait {
                    self.counters[counter].awaiting = Some(Awaiting {
                        step,
                        count,
                        manner,
                        since: self.now(),
                    });
                    self.spinning += usize::from(manner == Manner::Spinning);
                }
                !has_to_wait
            }
            Action::StopAfter { counter } => self.counters[counter].posts == 0,
            Action::TakeWorker { pool } => self.pools[pool].take(step),
            Action::ReturnWorker { pool } => {
                if let Some(job) = self.pools[pool].give_back() {
                    self.go_on(job, step);
                }
                true
            }
            Action::Stop => false,
            Action::Finish => {
                self.final_step = Some(step);
                false
            }
        };
        if goes_on {
            self.go_on(step, step);
        }
    }

    /// Lets the step after `step` begin, because `cause` has ended.
    fn go_on(&mut self, step: usize, cause: usize) {
        self.predecessors[step + 1] = Some(cause);
        self.ready.push(step + 1);
    }

    fn wake(&mut self, awaiting: Awaiting, cause: usize) {
        self.spinning -= usize::from(awaiting.manner == Manner::Spinning);
        let Manner::Polling(poll) = awaiting.manner else {
            return self.go_on(awaiting.step, cause);
        };
        let thread = self.plan.steps[awaiting.step].thread;
        let poll = &self.model.history.threads[thread].polls[poll];
        let factor =
            self.durations.change.factors[self.model.facts[thread][poll.spans.start].activity];
        let waited = self.now() - awaiting.since;
        let next_check = poll.checks.get(
            poll.checks
                .partition_point(|&check| (check as f64) < waited),
        );
        let delay = next_check.map_or(0.0, |&check| (check as f64 - waited) * factor);
        self.predecessors[awaiting.step + 1] = Some(cause);
        self.lanes[SLEEPING].set(delay, Timer::PollWakes(awaiting.step));
    }

    /// Lets one blocked chain go on: a job that waits for a worker, or else the one that came first in the recording.
    /// Returns `None` if no chain is blocked.
    fn break_circle(&mut self) -> Option<()> {
        if let Some(job) = self
            .pools
            .iter_mut()
            .find_map(|pool| pool.queue.pop_front())
        {
            self.go_on(job, job);
            return Some(());
        }
        let recorded_time = |awaiting: Awaiting| {
            let next = &self.plan.steps[awaiting.step + 1];
            self.model.history.threads[next.thread]
                .spans
                .get(next.from.span)
                .map_or(u64::MAX, |span| span.end)
        };
        let blocked = self
            .counters
            .iter()
            .enumerate()
            .filter_map(|(index, counter)| Some((recorded_time(counter.awaiting?), index)));
        let (_, earliest) = blocked.min()?;
        let awaiting = self.counters[earliest].awaiting.take()?;
        self.wake(awaiting, awaiting.step);
        Some(())
    }
}

impl Lane {
    fn set(&mut self, progress: f64, timer: Timer) {
        self.queue
            .push(Reverse(((self.clock + progress).to_bits(), timer)));
    }

    /// Returns the progress that is left until the first timer.
    fn until_next(&self) -> Option<f64> {
        let &Reverse((reading, _)) = self.queue.peek()?;
        Some((f64::from_bits(reading) - self.clock).max(0.0))
    }
}

impl Workers {
    /// Returns whether the job got a worker at once. If not, it is queued.
    fn take(&mut self, job: usize) -> bool {
        if self.free == 0 {
            self.queue.push_back(job);
            return false;
        }
        self.free -= 1;
        true
    }

    /// Returns the queued job that gets the worker, if there is one.
    fn give_back(&mut self) -> Option<usize> {
        let job = self.queue.pop_front();
        self.free += usize::from(job.is_none());
        job
    }
}
