//! The locks that threads waited for, away from the critical path.

use super::Entry;
use crate::query::{
    DetailedState, GroupBy, Query, QueryEngine, RankedRow, Subject, WaitReason, percent,
};
use lineheat_model::profile::{Role, wall::ThreadState};

/// A lock is worth showing if threads waited for it for this much of the elapsed time, in percent.
const SIGNIFICANT_LOCK_SHARE: f64 = 10.0;
const MAX_LOCKS: usize = 2;

/// Returns the significant lock waits that the `shown` hotspots do not already explain.
///
/// The critical path follows the holder of a lock, so it hides the threads that wait for the lock. The rows are of the
/// blocked time of all threads, and hold only the waits for locks.
pub fn hidden_lock_waits<'a>(engine: &QueryEngine<'a>, shown: &[Entry<'a>]) -> Vec<RankedRow<'a>> {
    let profile = engine.profile;
    let Some(blocked) = profile.metric_with_role(Role::StateTime(ThreadState::Blocked)) else {
        return Vec::new();
    };
    let query = Query {
        metric: blocked,
        ..Query::new(engine.view, GroupBy::Hotspot)
    };
    let table = engine.run_on(query, |sample| {
        sample.amounts[blocked] != 0
            && engine.state_of(sample) == Some(DetailedState::OffCpu(WaitReason::Lock))
    });
    let elapsed = profile.total_elapsed_ns();
    let is_already_shown = |lock: &RankedRow<'a>| {
        shown.iter().any(|Entry { row, .. }| {
            row.subject == lock.subject
                && row.breakdown.time_waiting(WaitReason::Lock) >= lock.breakdown.amount / 2
        })
    };
    table
        .rows
        .into_iter()
        .filter(|lock| matches!(lock.subject, Subject::Line(_) | Subject::Function(..)))
        .filter(|lock| percent(lock.breakdown.amount, elapsed) >= SIGNIFICANT_LOCK_SHARE)
        .filter(|lock| !is_already_shown(lock))
        .take(MAX_LOCKS)
        .collect()
}
