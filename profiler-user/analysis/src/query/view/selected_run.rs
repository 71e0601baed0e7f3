//! Cutting a run down to its [`Selection`].
//!
//! A *cell* is an index into a run's values, which are stored row after row with a column for each metric.

use super::Selection;
use lineheat_model::profile::{Combine, Key, LiveChange, Profile, Run, Samples, TimeRow, Timeline};
use std::borrow::Cow;

impl Selection {
    /// Returns the selected part of one of the profile's runs. Cost with no known thread is outside any choice of
    /// threads, and cost with no known time is outside any choice of times.
    pub fn apply<'a>(&self, profile: &Profile, run: &'a Run) -> Cow<'a, Run> {
        if !self.has_times() && !self.has_tasks() {
            return Cow::Borrowed(run);
        }
        let values = self.values_in_time(profile, run);
        let columns = run.metrics.len();
        let mut samples = Samples::default();
        let mut new_rows = vec![None; run.samples.keys.len()];
        for (row, &key) in run.samples.keys.iter().enumerate() {
            let cells = row * columns..(row + 1) * columns;
            if !self.holds_key(profile, key)
                || values[cells.clone()].iter().all(|&value| value == 0)
            {
                continue;
            }
            new_rows[row] = Some(samples.keys.len() as u32);
            samples.keys.push(key);
            for cell in cells {
                samples.values.push(values[cell]);
                if let Some(variance) = run.samples.variances.get(cell) {
                    let kept_share = values[cell] as f64 / run.samples.values[cell].max(1) as f64;
                    samples.variances.push(variance * kept_share);
                }
            }
        }
        let timeline = run
            .timeline
            .as_ref()
            .map(|timeline| self.select_timeline(timeline, &new_rows, columns as u32));
        Cow::Owned(Run {
            samples,
            timeline,
            // A part of a log would not give the selected values again.
            event_log: None,
            ..run.clone()
        })
    }

    fn holds_key(&self, profile: &Profile, key: Key) -> bool {
        !self.has_tasks()
            || key
                .thread
                .is_some_and(|thread| self.holds_thread(&profile.threads[thread]))
    }

    /// Returns the value of each cell within the selected time.
    fn values_in_time(&self, profile: &Profile, run: &Run) -> Vec<u64> {
        if !self.has_times() {
            return run.samples.values.clone();
        }
        let mut values = vec![0; run.samples.values.len()];
        let Some(timeline) = &run.timeline else {
            return values;
        };
        for row in &timeline.rows {
            if self.holds_time(timeline.time_of(row.step)) {
                values[row.cell as usize] += row.amount;
            }
        }
        if let Some(column) = self.missed_peak(profile, run) {
            let live_bytes = self.live_bytes_at_highest(timeline, run.samples.keys.len());
            for (row, bytes) in live_bytes.into_iter().enumerate() {
                values[row * run.metrics.len() + column] = bytes.max(0) as u64;
            }
        }
        values
    }

    /// `new_rows` gives the new index of each sample that is kept. Changes in live bytes are kept for all of the time,
    /// since the bytes that are live in the selected time were allocated before it too.
    fn select_timeline(
        &self,
        timeline: &Timeline,
        new_rows: &[Option<u32>],
        columns: u32,
    ) -> Timeline {
        let mut rows = Vec::new();
        for row in &timeline.rows {
            if self.holds_time(timeline.time_of(row.step))
                && let Some(new_row) = new_rows[(row.cell / columns) as usize]
            {
                rows.push(TimeRow {
                    cell: new_row * columns + row.cell % columns,
                    ..*row
                });
            }
        }
        let mut live = Vec::new();
        for change in &timeline.live {
            if let Some(&Some(sample)) = new_rows.get(change.sample as usize) {
                live.push(LiveChange { sample, ..*change });
            }
        }
        Timeline {
            step: timeline.step,
            rows,
            live,
        }
    }

    /// Returns the column of a heap's peak, if the peak lies outside the selected time.
    pub(super) fn missed_peak(&self, profile: &Profile, run: &Run) -> Option<usize> {
        let timeline = run.timeline.as_ref()?;
        let is_peak = |&metric: &usize| profile.metrics[metric].combine == Combine::Maximum;
        let column = run.metrics.iter().position(is_peak)?;
        let peak = timeline
            .rows
            .iter()
            .find(|row| row.cell as usize % run.metrics.len() == column)?;
        (!self.holds_time(timeline.time_of(peak.step))).then_some(column)
    }

    /// Returns each sample's live bytes at the moment when their sum is highest. Only the start of the selected time
    /// and the end of each selected step are known, so the moment is one of those.
    fn live_bytes_at_highest(&self, timeline: &Timeline, sample_count: usize) -> Vec<i64> {
        let mut sum = 0;
        let mut changes_so_far = 0;
        let mut highest_sum = 0;
        let mut changes_until_highest = 0;
        for changes in timeline.live.chunk_by(|one, other| one.step == other.step) {
            sum += changes.iter().map(|change| change.bytes).sum::<i64>();
            changes_so_far += changes.len();
            let time = timeline.time_of(changes[0].step);
            if self.starts_after(time) || (self.holds_time(time) && sum > highest_sum) {
                highest_sum = sum;
                changes_until_highest = changes_so_far;
            }
        }
        let mut live_bytes = vec![0; sample_count];
        for change in &timeline.live[..changes_until_highest] {
            live_bytes[change.sample as usize] += change.bytes;
        }
        live_bytes
    }
}
