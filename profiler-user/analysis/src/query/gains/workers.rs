//! How a change shortens the time for which tasks wait for a worker.
//!
//! The simulation knows CPUs, and not a runtime's workers. So a task's wait for a worker stays in the replay. It shrinks in
//! the same proportion as the work that held the workers during that wait.

use super::model::Model;
use crate::history::{Span, State, reason_of};
use lineheat_model::{
    event::{EventKind, READY},
    profile::{LabelsId, wall},
};

/// A span in which a task held a worker.
pub struct Holding {
    pid: u32,
    end: u64,
    length: f64,
    activity: usize,
}

/// Returns the holdings of all tasks, by process and then by time.
pub fn holdings(model: &Model) -> Vec<Holding> {
    let mut holdings = Vec::new();
    for (thread, life) in model.history.threads.iter().enumerate() {
        for (span, facts) in model.spans(thread) {
            let labels = labels_of(model, span).map(|id| &model.profile.labels[id]);
            if labels.is_some_and(|labels| labels.iter().any(|label| label.name == wall::WORKER)) {
                holdings.push(Holding {
                    pid: life.pid,
                    end: span.end,
                    length: span.length() as f64,
                    activity: facts.activity,
                });
            }
        }
    }
    holdings.sort_by_key(|holding| (holding.pid, holding.end));
    holdings
}

fn labels_of(model: &Model, span: &Span) -> Option<LabelsId> {
    match model.history.events[span.event?].kind {
        EventKind::Sample(sample) => sample.tick?.reason,
        EventKind::Wait(wait) => wait.reason,
        _ => None,
    }
}

/// Whether a span is a task's wait for a worker.
pub fn is_wait_for_worker(model: &Model, span: &Span) -> bool {
    span.state == State::Queued && reason_of(model.profile, labels_of(model, span)) == Some(READY)
}

/// The time for which workers are held, before and after a change.
pub struct WorkerLoad<'m> {
    holdings: &'m [Holding],
    /// For each holding, the recorded time of all earlier ones. There is one more entry for the time of all.
    recorded_before: Vec<f64>,
    /// The same after the change.
    changed_before: Vec<f64>,
}

impl<'m> WorkerLoad<'m> {
    /// `factors` has one factor for each of the model's activities.
    pub fn new(holdings: &'m [Holding], factors: &[f64]) -> Self {
        let mut recorded_before = vec![0.0];
        let mut changed_before = vec![0.0];
        for (index, holding) in holdings.iter().enumerate() {
            recorded_before.push(recorded_before[index] + holding.length);
            changed_before.push(changed_before[index] + holding.length * factors[holding.activity]);
        }
        Self {
            holdings,
            recorded_before,
            changed_before,
        }
    }

    /// Returns the length after the change of a wait for one of the workers of the process `pid`.
    pub fn wait_after_change(&self, pid: u32, wait: &Span) -> f64 {
        let count_until = |time: u64| {
            self.holdings
                .partition_point(|holding| (holding.pid, holding.end) <= (pid, time))
        };
        let first = count_until(wait.start);
        let past_last = count_until(wait.end);
        let recorded = self.recorded_before[past_last] - self.recorded_before[first];
        let changed = self.changed_before[past_last] - self.changed_before[first];
        let length = wait.length() as f64;
        // The part of the wait in which no task held a worker stays as it is.
        length - length.min(recorded) * (1.0 - changed / recorded.max(1.0))
    }
}
