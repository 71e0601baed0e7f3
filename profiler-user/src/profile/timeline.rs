//! When a run's values were counted, in bounded memory however long it is.

/// The finest step, in nanoseconds.
pub const FIRST_STEP: u64 = 10_000_000;
/// With two for each cell, the rows that are left after tidying. Twice as many bring on the next.
const SPARE_ROWS: usize = 1 << 15;

/// How each cell's value divides among steps of time. What no row holds has no known time.
#[derive(Clone, Debug, PartialEq)]
pub struct Timeline {
    /// In nanoseconds. It doubles whenever the rows grow too many.
    pub step: u64,
    pub rows: Vec<TimeRow>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeRow {
    /// Counted from the start of the run.
    pub step: u32,
    pub cell: u32,
    pub amount: u64,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { step: FIRST_STEP, rows: Vec::new() }
    }
}

impl Timeline {
    /// `time` is in nanoseconds since the start. The run has `cells` so far.
    pub fn add(&mut self, time: u64, cell: usize, amount: u64, cells: usize) {
        let step = (time / self.step).try_into().unwrap_or(u32::MAX);
        self.rows.push(TimeRow { step, cell: cell as u32, amount });
        let room = SPARE_ROWS + 2 * cells;
        if self.rows.len() >= 2 * room {
            self.tidy();
            while self.rows.len() > room {
                self.step *= 2;
                self.rows.iter_mut().for_each(|row| row.step /= 2);
                self.tidy();
            }
        }
    }

    /// Sorts the rows by time, and joins those of one step and cell.
    pub fn tidy(&mut self) {
        self.rows.sort_unstable_by_key(|row| (row.step, row.cell));
        self.rows.dedup_by(|later, earlier| {
            let is_same = (later.step, later.cell) == (earlier.step, earlier.cell);
            earlier.amount += if is_same { later.amount } else { 0 };
            is_same
        });
    }

    /// The moment that stands for a row: the middle of its step.
    pub fn time_of(&self, row: &TimeRow) -> u64 {
        u64::from(row.step).saturating_mul(self.step).saturating_add(self.step / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sample each millisecond, in ten cells by turns. The second half of the run uses ten others.
    fn sampled_for(milliseconds: u64) -> (Timeline, usize) {
        let (mut timeline, mut most) = (Timeline::default(), 0);
        for tick in 0..milliseconds {
            timeline.add(tick * 1_000_000, (tick % 10 + tick * 2 / milliseconds * 10) as usize, 1, 20);
            most = most.max(timeline.rows.len());
        }
        timeline.tidy();
        (timeline, most)
    }

    #[test]
    fn a_short_run_keeps_the_finest_step() {
        let (timeline, _) = sampled_for(30_000);
        assert_eq!((timeline.step, timeline.rows.len()), (FIRST_STEP, 30_000));
    }

    #[test]
    fn a_long_run_coarsens_and_keeps_every_count_near_its_time() {
        let (timeline, most) = sampled_for(500_000);
        assert!(most <= 2 * (SPARE_ROWS + 40) && timeline.step > FIRST_STEP, "{most} rows");
        assert_eq!(timeline.rows.iter().map(|row| row.amount).sum::<u64>(), 500_000);
        let half = 250_000_000_000;
        let mut misplaced = timeline.rows.iter().filter(|row| (timeline.time_of(row) < half) != (row.cell < 10));
        assert!(misplaced.all(|row| timeline.time_of(row).abs_diff(half) <= timeline.step / 2));
    }
}
