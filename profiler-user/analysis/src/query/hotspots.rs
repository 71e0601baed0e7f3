//! Choosing the few rows that `record`'s screen shows: the hotspots, and the locks that other threads waited for.

use super::{
    DetailedState, GroupBy, Query, QueryEngine, RankedRow, Subject, Table, WaitReason, percent,
};
use lineheat_model::profile::{Role, wall::ThreadState};

/// A row with this share in percent is always worth showing.
const SIGNIFICANT_SHARE: f64 = 2.0;
/// A row is taken for a mere join if this much of its time, in percent, was spent waiting for a thread or process.
const JOIN_SHARE: f64 = 90.0;
/// A lock is worth showing if threads waited for it for this much of the elapsed time, in percent.
const SIGNIFICANT_LOCK_SHARE: f64 = 10.0;
const MAX_LOCKS: usize = 2;

/// Ranks the hotspots by the view's ranked metric.
pub fn table<'a>(engine: &QueryEngine<'a>) -> Table<'a> {
    let mut table = engine.run(Query::new(engine.view, GroupBy::Hotspot));
    // With no critical path to follow, a join only repeats the time of the thread that it waits for.
    if engine.profile.metrics[table.metric].role() == Role::ActiveTime {
        table.rows.retain(|row| {
            let joining = row.breakdown.time_waiting(WaitReason::Join);
            percent(joining, row.breakdown.amount) < JOIN_SHARE
        });
    }
    table
}

/// Returns the first rows that are worth showing, and at most `max_rows`.
pub fn significant<'t, 'a>(table: &'t Table<'a>, max_rows: usize) -> &'t [RankedRow<'a>] {
    let rows = table.top(max_rows);
    let Some(first) = rows.first() else {
        return rows;
    };
    // In a flat profile even the first row is small, so a tenth of its share is enough.
    let min_share = SIGNIFICANT_SHARE.min(table.share(first) / 10.0);
    &rows[..rows.partition_point(|row| table.share(row) >= min_share)]
}

/// Returns the significant lock waits that the `shown` hotspots do not already explain.
///
/// The critical path follows the holder of a lock, so it hides the threads that wait for the lock. The rows are of the
/// blocked time of all threads, and hold only the waits for locks.
pub fn hidden_lock_waits<'a>(
    engine: &QueryEngine<'a>,
    shown: &[RankedRow<'a>],
) -> Vec<RankedRow<'a>> {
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
    let elapsed = profile
        .runs
        .iter()
        .map(|run| run.elapsed.unwrap_or_default().as_nanos() as u64)
        .sum();
    let is_already_shown = |lock: &RankedRow<'a>| {
        shown.iter().any(|row| {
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
