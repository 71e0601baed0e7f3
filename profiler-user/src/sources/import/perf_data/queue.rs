//! Puts the records of a `perf.data` file in order of time.
//!
//! perf writes its file in rounds, and reads each CPU's ring once in a round. So once a round has
//! ended, no record can come that is older than the latest of the round before.

use super::{MAX_WAITING_BYTES, replay::Replay};

struct TimedRecord {
    time: u64,
    bytes: Vec<u8>,
}

impl TimedRecord {
    fn memory_size(&self) -> usize {
        size_of::<Self>() + self.bytes.capacity()
    }
}

#[derive(Default)]
pub struct Queue {
    /// The records for which an older one may still come.
    waiting: Vec<TimedRecord>,
    waiting_bytes: usize,
    latest_time: u64,
    latest_time_of_last_round: u64,
}

impl Queue {
    pub fn push(&mut self, bytes: Vec<u8>, replay: &mut Replay) {
        // perf makes up records for the processes that were already there. Those have no real time,
        // and belong before all others.
        let time = replay.time_of(&bytes);
        let Some(time) = time.filter(|&time| time != 0 && time != u64::MAX) else {
            return replay.apply(&bytes);
        };
        let record = TimedRecord { time, bytes };
        self.latest_time = self.latest_time.max(time);
        self.waiting_bytes += record.memory_size();
        self.waiting.push(record);
        // A file may have no rounds at all. Its older half is then taken to be complete.
        if self.waiting_bytes > MAX_WAITING_BYTES {
            self.waiting.sort_by_key(|record| record.time);
            let median_time = self.waiting[self.waiting.len() / 2].time;
            self.release_until(median_time, replay);
        }
    }

    pub fn finish_round(&mut self, replay: &mut Replay) {
        self.release_until(self.latest_time_of_last_round, replay);
        self.latest_time_of_last_round = self.latest_time;
    }

    /// Applies the records that are no later than `time`, in order.
    pub fn release_until(&mut self, time: u64, replay: &mut Replay) {
        self.waiting.sort_by_key(|record| record.time);
        let count = self.waiting.partition_point(|record| record.time <= time);
        for record in self.waiting.drain(..count) {
            self.waiting_bytes -= record.memory_size();
            replay.apply(&record.bytes);
        }
    }
}
