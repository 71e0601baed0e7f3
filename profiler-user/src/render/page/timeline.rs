//! When the page's values were counted, in steps that all runs share. Each run's time counts from its own start.

use super::column::Column;
use lineheat_model::profile::{FIRST_STEP, Run};
use serde::Serialize;
use std::borrow::Cow;

const MAX_STEPS: u64 = 1 << 16;
/// However many the rows, a timeline is not made coarser than this.
const FEWEST_STEPS: u64 = 256;

#[derive(Serialize)]
pub struct Timeline {
    /// In nanoseconds.
    step: u64,
    steps: u64,
    /// By metric.
    rows: Vec<Rows>,
    /// Changes in live bytes. A rise by n is 2n, and a fall 2n + 1.
    live: Rows,
}

/// In order of step and sample.
#[derive(Default, Serialize)]
struct Rows {
    /// How many there are in each step, up to the last that has any.
    counts: Column,
    /// Each is counted from the last one in its step.
    samples: Column,
    amounts: Column,
}

#[derive(Clone, Copy)]
struct Row {
    step: u32,
    sample: u32,
    amount: i64,
}

pub struct Builder {
    step: u64,
    end: u64,
    /// For each metric, and last for live bytes.
    rows: Vec<Vec<Row>>,
}

impl Builder {
    pub fn new(runs: &[Cow<Run>], metrics: usize) -> Self {
        let timelines = runs.iter().filter_map(|run| run.timeline.as_ref());
        let times = timelines.clone().flat_map(|timeline| {
            let steps = timeline
                .rows
                .iter()
                .map(|row| row.step)
                .chain(timeline.live.iter().map(|change| change.step));
            steps.max().map(|step| timeline.time_of(step))
        });
        let end = times
            .chain(
                runs.iter()
                    .filter_map(|run| Some(run.elapsed?.as_nanos() as u64)),
            )
            .max()
            .unwrap_or(0);
        let mut step = timelines
            .map(|timeline| timeline.step)
            .fold(FIRST_STEP, u64::max);
        while end / step >= MAX_STEPS {
            step *= 2;
        }
        Self {
            step,
            end,
            rows: vec![Vec::new(); metrics + 1],
        }
    }

    /// `of_cell` gives the metric and the page's sample for one of the run's values, and `of_row` the sample that holds
    /// a row's memory.
    pub fn add(
        &mut self,
        run: &Run,
        of_cell: impl Fn(usize) -> Option<(usize, u32)>,
        of_row: impl Fn(usize) -> Option<u32>,
    ) {
        let Some(timeline) = &run.timeline else {
            return;
        };
        let common = self.step;
        let live = self.rows.len() - 1;
        let row = |step, sample, amount| Row {
            step: (timeline.time_of(step) / common) as u32,
            sample,
            amount,
        };
        for timed in &timeline.rows {
            if let Some((metric, sample)) = of_cell(timed.cell as usize) {
                self.rows[metric].push(row(timed.step, sample, timed.amount as i64));
            }
        }
        for change in &timeline.live {
            self.rows[live].extend(
                of_row(change.sample as usize).map(|sample| row(change.step, sample, change.bytes)),
            );
        }
    }

    pub fn finish(self, max_rows: usize) -> Timeline {
        let Self {
            mut step,
            end,
            mut rows,
        } = self;
        rows.iter_mut().for_each(tidy);
        while rows.iter().map(Vec::len).sum::<usize>() > max_rows && end / step >= 2 * FEWEST_STEPS
        {
            step *= 2;
            rows.iter_mut().flatten().for_each(|row| row.step /= 2);
            rows.iter_mut().for_each(tidy);
        }
        let live = columns(&rows.pop().unwrap_or_default(), |bytes| {
            (bytes.unsigned_abs() << 1) | u64::from(bytes < 0)
        });
        Timeline {
            step,
            steps: end / step + 1,
            rows: rows
                .iter()
                .map(|rows| columns(rows, i64::unsigned_abs))
                .collect(),
            live,
        }
    }
}

fn tidy(rows: &mut Vec<Row>) {
    // After a halving they are sorted runs, which this sort only merges.
    rows.sort_by_key(|row| u64::from(row.step) << 32 | u64::from(row.sample));
    rows.dedup_by(|later, earlier| {
        let is_same = (later.step, later.sample) == (earlier.step, earlier.sample);
        earlier.amount = earlier
            .amount
            .saturating_add(if is_same { later.amount } else { 0 });
        is_same
    });
}

fn columns(rows: &[Row], spell: fn(i64) -> u64) -> Rows {
    let mut columns = Rows::default();
    let mut next = 0;
    for of_step in rows.chunk_by(|one, other| one.step == other.step) {
        (std::mem::replace(&mut next, of_step[0].step + 1)..of_step[0].step)
            .for_each(|_| columns.counts.push(0));
        columns.counts.push(of_step.len() as u64);
        let mut last = 0;
        for row in of_step {
            columns
                .samples
                .push((row.sample - std::mem::replace(&mut last, row.sample)).into());
            columns.amounts.push(spell(row.amount));
        }
    }
    columns
}
