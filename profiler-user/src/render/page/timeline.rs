//! When the page's values were counted, in steps of time that all runs share. Each run counts from its own start.

use super::column::Column;
use crate::render::wall::elapsed;
use lineheat_model::profile::{FIRST_STEP, Run};
use serde::Serialize;
use std::borrow::Cow;

const MAX_STEPS: u64 = 1 << 16;
/// A timeline keeps at least this many steps, even if it then has too many rows.
const MIN_STEPS: u64 = 256;

#[derive(Serialize)]
pub struct Timeline {
    /// The length of a step, in nanoseconds.
    step: u64,
    /// The number of steps.
    steps: u64,
    /// The rows of each metric.
    rows: Vec<PackedRows>,
    /// The changes in live bytes. A rise by n is stored as 2n, and a fall as 2n + 1.
    live: PackedRows,
}

/// Rows in the order of their steps, and within a step in the order of their samples.
#[derive(Default, Serialize)]
struct PackedRows {
    /// The number of rows in each step, up to the last step that has any.
    counts: Column,
    /// Each row's sample, as its distance from the sample of the previous row of the same step.
    samples: Column,
    amounts: Column,
}

/// The amount that one of the page's samples has in one step.
#[derive(Clone, Copy)]
struct Row {
    step: u32,
    sample: u32,
    amount: i64,
}

pub struct TimelineBuilder {
    step: u64,
    /// The latest time of any run, in nanoseconds.
    end: u64,
    /// The rows of each metric.
    rows: Vec<Vec<Row>>,
    live: Vec<Row>,
}

impl TimelineBuilder {
    pub fn new(runs: &[Cow<Run>], metric_count: usize) -> Self {
        let mut step = FIRST_STEP;
        let mut end = 0;
        for run in runs {
            end = end.max(elapsed(run));
            if let Some(timeline) = &run.timeline {
                step = step.max(timeline.step);
                let value_steps = timeline.rows.iter().map(|row| row.step);
                let live_steps = timeline.live.iter().map(|change| change.step);
                if let Some(last_step) = value_steps.chain(live_steps).max() {
                    end = end.max(timeline.time_of(last_step));
                }
            }
        }
        while end / step >= MAX_STEPS {
            step *= 2;
        }
        Self {
            step,
            end,
            rows: vec![Vec::new(); metric_count],
            live: Vec::new(),
        }
    }

    /// `target` gives the metric and the page's sample that one of the run's cells belongs to.
    pub fn add_values(&mut self, run: &Run, target: impl Fn(usize) -> Option<(usize, u32)>) {
        let Some(timeline) = &run.timeline else {
            return;
        };
        for row in &timeline.rows {
            if let Some((metric, sample)) = target(row.cell as usize) {
                let step = (timeline.time_of(row.step) / self.step) as u32;
                self.rows[metric].push(Row {
                    step,
                    sample,
                    amount: row.amount as i64,
                });
            }
        }
    }

    /// `target` gives the page's sample that holds the memory of one of the run's rows.
    pub fn add_live_bytes(&mut self, run: &Run, target: impl Fn(usize) -> Option<u32>) {
        let Some(timeline) = &run.timeline else {
            return;
        };
        for change in &timeline.live {
            if let Some(sample) = target(change.sample as usize) {
                let step = (timeline.time_of(change.step) / self.step) as u32;
                self.live.push(Row {
                    step,
                    sample,
                    amount: change.bytes,
                });
            }
        }
    }

    fn all_rows(&mut self) -> impl Iterator<Item = &mut Vec<Row>> {
        self.rows.iter_mut().chain([&mut self.live])
    }

    fn row_count(&self) -> usize {
        self.rows.iter().map(Vec::len).sum::<usize>() + self.live.len()
    }

    fn double_step(&mut self) {
        self.step *= 2;
        for rows in self.all_rows() {
            for row in rows.iter_mut() {
                row.step /= 2;
            }
            sort_and_merge(rows);
        }
    }

    /// Lengthens the steps until there are at most `max_rows` rows, and packs the rows.
    pub fn finish(mut self, max_rows: usize) -> Timeline {
        for rows in self.all_rows() {
            sort_and_merge(rows);
        }
        while self.row_count() > max_rows && self.end / self.step >= 2 * MIN_STEPS {
            self.double_step();
        }
        Timeline {
            step: self.step,
            steps: self.end / self.step + 1,
            rows: self
                .rows
                .iter()
                .map(|rows| pack(rows, i64::unsigned_abs))
                .collect(),
            live: pack(&self.live, |bytes| {
                (bytes.unsigned_abs() << 1) | u64::from(bytes < 0)
            }),
        }
    }
}

/// Sorts the rows, and sums those that have the same step and sample.
fn sort_and_merge(rows: &mut Vec<Row>) {
    // After the step is doubled, the rows are in sorted runs, which a stable sort only has to merge.
    rows.sort_by_key(|row| u64::from(row.step) << 32 | u64::from(row.sample));
    rows.dedup_by(|later, earlier| {
        let is_duplicate = later.step == earlier.step && later.sample == earlier.sample;
        if is_duplicate {
            earlier.amount = earlier.amount.saturating_add(later.amount);
        }
        is_duplicate
    });
}

fn pack(rows: &[Row], encode_amount: fn(i64) -> u64) -> PackedRows {
    let mut packed = PackedRows::default();
    let mut next_step = 0;
    for rows_of_step in rows.chunk_by(|one, other| one.step == other.step) {
        let step = rows_of_step[0].step;
        for _empty_step in next_step..step {
            packed.counts.push(0);
        }
        next_step = step + 1;
        packed.counts.push(rows_of_step.len() as u64);
        let mut previous_sample = 0;
        for row in rows_of_step {
            packed.samples.push(u64::from(row.sample - previous_sample));
            packed.amounts.push(encode_amount(row.amount));
            previous_sample = row.sample;
        }
    }
    packed
}
