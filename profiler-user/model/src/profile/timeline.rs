//! When a run's values were counted, in bounded memory however long it is.

/// The finest step, in nanoseconds.
pub const FIRST_STEP: u64 = 10_000_000;
/// A timeline has room for this many rows, plus two for each cell. When it has twice as many, it is
/// shrunk to fit that room.
const SPARE_ROWS: usize = 1 << 15;

/// How each cell's value divides among steps of time. A part of a value that is in no row has no
/// known time.
#[derive(Clone, Debug, PartialEq)]
pub struct Timeline {
    /// The length of a step in nanoseconds. It doubles whenever there are too many rows.
    pub step: u64,
    /// The amounts, by step and cell.
    pub rows: Vec<TimeRow>,
    /// The changes in a heap. Their sum up to some step gives each sample's live bytes at the end
    /// of that step.
    pub live: Vec<LiveChange>,
}

/// The change in one sample's live heap bytes during one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LiveChange {
    /// The step, counted from the start of the run.
    pub step: u32,
    /// A row of the run's samples.
    pub sample: u32,
    /// The bytes that were allocated, less those that were freed.
    pub bytes: i64,
}

/// The amount that was added to one cell during one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeRow {
    /// The step, counted from the start of the run.
    pub step: u32,
    /// An index into the values of the run's samples.
    pub cell: u32,
    /// The amount, in the metric's unit.
    pub amount: u64,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            step: FIRST_STEP,
            rows: Vec::new(),
            live: Vec::new(),
        }
    }
}

impl Timeline {
    /// Notes an amount that was added to a cell. `time` is in nanoseconds since the start, and
    /// `cells` is the number of cells that the run has so far.
    pub fn add(&mut self, time: u64, cell: usize, amount: u64, cells: usize) {
        self.rows.push(TimeRow {
            step: self.step_at(time),
            cell: cell as u32,
            amount,
        });
        self.make_room(cells);
    }

    /// Notes a change in a sample's live bytes. `time` and `cells` are as for [`add`](Self::add).
    pub fn add_live(&mut self, time: u64, sample: usize, bytes: i64, cells: usize) {
        self.live.push(LiveChange {
            step: self.step_at(time),
            sample: sample as u32,
            bytes,
        });
        self.make_room(cells);
    }

    fn step_at(&self, time: u64) -> u32 {
        (time / self.step).try_into().unwrap_or(u32::MAX)
    }

    fn make_room(&mut self, cells: usize) {
        let room = SPARE_ROWS + 2 * cells;
        if self.rows.len() + self.live.len() >= 2 * room {
            self.tidy();
            while self.rows.len() + self.live.len() > room {
                self.step *= 2;
                for row in &mut self.rows {
                    row.step /= 2;
                }
                for change in &mut self.live {
                    change.step /= 2;
                }
                self.tidy();
            }
        }
    }

    /// Sorts the rows by time, and joins those of one step and cell.
    pub fn tidy(&mut self) {
        self.rows.sort_unstable_by_key(|row| (row.step, row.cell));
        self.rows.dedup_by(|later, earlier| {
            let is_same = (later.step, later.cell) == (earlier.step, earlier.cell);
            if is_same {
                earlier.amount += later.amount;
            }
            is_same
        });
        self.live
            .sort_unstable_by_key(|change| (change.step, change.sample));
        self.live.dedup_by(|later, earlier| {
            let is_same = (later.step, later.sample) == (earlier.step, earlier.sample);
            if is_same {
                earlier.bytes = earlier.bytes.saturating_add(later.bytes);
            }
            is_same
        });
    }

    /// Returns the moment that stands for a step, which is its middle.
    pub fn time_of(&self, step: u32) -> u64 {
        u64::from(step)
            .saturating_mul(self.step)
            .saturating_add(self.step / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sample each millisecond, in ten cells by turns. The second half of the run uses ten others.
    fn sampled_for(milliseconds: u64) -> (Timeline, usize) {
        let mut timeline = Timeline::default();
        let mut max_rows = 0;
        for tick in 0..milliseconds {
            timeline.add(
                tick * 1_000_000,
                (tick % 10 + tick * 2 / milliseconds * 10) as usize,
                1,
                20,
            );
            max_rows = max_rows.max(timeline.rows.len());
        }
        timeline.tidy();
        (timeline, max_rows)
    }

    #[test]
    fn a_short_run_keeps_the_finest_step() {
        let (timeline, _) = sampled_for(30_000);
        assert_eq!((timeline.step, timeline.rows.len()), (FIRST_STEP, 30_000));
    }

    #[test]
    fn a_long_run_coarsens_and_keeps_every_count_near_its_time() {
        let (timeline, max_rows) = sampled_for(500_000);
        assert!(
            max_rows <= 2 * (SPARE_ROWS + 40) && timeline.step > FIRST_STEP,
            "{max_rows} rows"
        );
        assert_eq!(
            timeline.rows.iter().map(|row| row.amount).sum::<u64>(),
            500_000
        );
        let half = 250_000_000_000;
        let mut misplaced = timeline
            .rows
            .iter()
            .filter(|row| (timeline.time_of(row.step) < half) != (row.cell < 10));
        assert!(
            misplaced.all(|row| timeline.time_of(row.step).abs_diff(half) <= timeline.step / 2)
        );
    }
}
