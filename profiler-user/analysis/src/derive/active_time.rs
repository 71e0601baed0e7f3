//! Active time, which ranks a run that has no critical path. It is wall time without the time spent waiting for work.
//!
//! A thread is judged as a whole: it is idle if it hardly ever ran. A task that serves requests hardly runs either, and
//! its slow waits are what the user looks for. So a task's waits are judged one by one, within the group of tasks that
//! run the same function.

use lineheat_model::{
    event::TaskWait,
    profile::{Builder, Key, Place, Profile, ThreadId, TimeRow, wall::StateLabels},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// These facts about threads and tasks decide which time is active. The sums of time do not show them.
#[derive(Default)]
pub struct Activity {
    /// The rows of the threads and the groups of tasks that hardly ran.
    pub idle_rows: FxHashSet<ThreadId>,
    /// The groups in which a task ended.
    pub groups_with_exits: FxHashSet<ThreadId>,
    /// For each place of blocked time, when the first wait there ended.
    pub first_wait_end: FxHashMap<Key, u64>,
}

/// The places at which the tasks of one group were suspended.
#[derive(Default)]
struct Suspensions {
    /// The number of frames at the outermost place that can be a wait for work.
    outermost_depth: Option<usize>,
    places: FxHashSet<Place>,
}

/// Whether work can arrive through such a wait.
fn may_wait_for_work(wait: TaskWait) -> bool {
    matches!(
        wait,
        TaskWait::Network | TaskWait::Channel | TaskWait::Select | TaskWait::Other
    )
}

fn depth_of(profile: &Profile, key: &Key) -> Option<usize> {
    Some(profile.walk(key.place.stack()?).count())
}

impl Activity {
    /// Copies the active part of the wall time in the column `from` to the column `to`, with its timeline. If nothing was
    /// active, nothing is left out.
    pub fn copy_active_time(&self, from: usize, to: usize, builder: &mut Builder) {
        let mut is_active_row = self.active_rows(&builder.profile);
        let run = builder.run();
        let samples = &mut run.samples;
        let mut rows = samples.keys.iter().zip(&is_active_row);
        if !rows.any(|(key, &is_active)| is_active && key.thread.is_some()) {
            is_active_row.fill(true);
        }
        let column_count = samples.columns();
        for row in (0..is_active_row.len()).filter(|&row| is_active_row[row]) {
            let first_cell = row * column_count;
            samples.values[first_cell + to] = samples.values[first_cell + from];
            samples.variances[first_cell + to] = samples.variances[first_cell + from];
        }
        let Some(timeline) = &mut run.timeline else {
            return;
        };
        let mut copies = Vec::new();
        for time_row in &timeline.rows {
            let row = time_row.cell as usize / column_count;
            if time_row.cell as usize % column_count == from && is_active_row[row] {
                copies.push(TimeRow {
                    cell: (row * column_count + to) as u32,
                    ..*time_row
                });
            }
        }
        timeline.rows.extend(copies);
    }

    /// Returns whether each row of the run's samples is active.
    fn active_rows(&self, profile: &Profile) -> Vec<bool> {
        let keys = &profile.runs[0].samples.keys;
        let task_wait = |key: &Key| StateLabels::of(profile, key.labels)?.task_wait();
        let mut groups = FxHashMap::<ThreadId, Suspensions>::default();
        for key in keys {
            if let Some(row) = key.thread
                && let Some(wait) = task_wait(key).filter(|&wait| wait != TaskWait::Idle)
                && let Some(depth) = depth_of(profile, key)
            {
                let group = groups.entry(row).or_default();
                group.places.insert(key.place);
                if may_wait_for_work(wait)
                    && group.outermost_depth.is_none_or(|least| depth < least)
                {
                    group.outermost_depth = Some(depth);
                }
            }
        }
        let is_active = |key: &Key| {
            let Some(row) = key.thread else {
                return true;
            };
            let group = groups.get(&row);
            match task_wait(key) {
                Some(wait) => group.is_some_and(|group| self.is_cost(profile, key, wait, group)),
                None => !self.is_idle(row, group),
            }
        };
        keys.iter().map(is_active).collect()
    }

    /// Whether a thread or a group hardly ran. A group must also have stayed in one loop around one wait, as a ticker does.
    fn is_idle(&self, row: ThreadId, group: Option<&Suspensions>) -> bool {
        self.idle_rows.contains(&row)
            && !self.groups_with_exits.contains(&row)
            && group.is_none_or(|group| group.places.len() <= 1)
    }

    /// Whether the time that tasks were suspended at `key` held up some work.
    fn is_cost(&self, profile: &Profile, key: &Key, wait: TaskWait, group: &Suspensions) -> bool {
        let run = &profile.runs[0];
        let Some(row) = key.thread else {
            return false;
        };
        let thread = &profile.threads[row];
        // A command ends when its main task does, so that task never waits for work.
        let is_main_of_command = thread.tid == thread.pid && run.ending.is_some();
        let has_ended = self
            .first_wait_end
            .get(key)
            .is_some_and(|&end| end < run.elapsed_ns());
        let waits_for_work = may_wait_for_work(wait)
            && depth_of(profile, key).is_none_or(|depth| Some(depth) == group.outermost_depth);
        match wait {
            // A join only repeats the time of the tasks that it waits for.
            TaskWait::Idle | TaskWait::Join => false,
            TaskWait::Lock => true,
            _ if is_main_of_command && wait.is_external() => true,
            _ => has_ended && !waits_for_work && !self.is_idle(row, Some(group)),
        }
    }
}
