//! Records the live bytes over time, in a bounded number of points however long the run is.
//!
//! Time is divided into buckets, whose width doubles whenever there are too many. Each bucket keeps
//! its lowest, highest and last point, so no spike is lost.

/// Each bucket gives up to three points, so with the two ends there are at most 1,000.
const MAX_BUCKETS: usize = 332;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Point {
    /// Nanoseconds since the start.
    time: u64,
    bytes: u64,
}

#[derive(Clone, Copy)]
struct Bucket {
    lowest: Point,
    highest: Point,
    last: Point,
}

impl Bucket {
    fn join(&mut self, later: &Self) {
        if later.lowest.bytes < self.lowest.bytes {
            self.lowest = later.lowest;
        }
        if later.highest.bytes > self.highest.bytes {
            self.highest = later.highest;
        }
        self.last = later.last;
    }
}

pub struct LiveBytesHistory {
    pub start: u64,
    /// The width of a bucket is `1 << shift` nanoseconds.
    shift: u32,
    buckets: Vec<Bucket>,
    /// The bucket that is being filled.
    open: Option<Bucket>,
    /// The current time, in nanoseconds since the start.
    pub now: u64,
}

impl LiveBytesHistory {
    pub fn new(start: u64) -> Self {
        Self {
            start,
            shift: 0,
            buckets: Vec::new(),
            open: None,
            now: 0,
        }
    }

    /// Sets the time of the amounts that follow.
    pub fn advance(&mut self, time: u64) {
        // Threads read the clock before they enter the ring, so times can be slightly out of order.
        self.now = self.now.max(time.saturating_sub(self.start));
        let has_passed = |open: &mut Bucket| open.last.time >> self.shift != self.now >> self.shift;
        if let Some(bucket) = self.open.take_if(has_passed) {
            self.add(bucket);
        }
    }

    /// Records the number of bytes that are live now.
    #[inline]
    pub fn note(&mut self, bytes: u64) {
        let point = Point {
            time: self.now,
            bytes,
        };
        let bucket = Bucket {
            lowest: point,
            highest: point,
            last: point,
        };
        self.open.get_or_insert(bucket).join(&bucket);
    }

    fn add(&mut self, bucket: Bucket) {
        match self.buckets.last_mut() {
            Some(last) if last.last.time >> self.shift == bucket.last.time >> self.shift => {
                last.join(&bucket)
            }
            _ => self.buckets.push(bucket),
        }
        while self.buckets.len() > MAX_BUCKETS {
            self.shift += 1;
            self.buckets.dedup_by(|later, earlier| {
                let is_same = later.last.time >> self.shift == earlier.last.time >> self.shift;
                if is_same {
                    earlier.join(later);
                }
                is_same
            });
        }
    }

    /// Returns pairs of a time and the live bytes, from zero bytes at the start to the latest
    /// amount at `end`.
    pub fn points(mut self, end: u64) -> Vec<(u64, u64)> {
        self.advance(end);
        if let Some(bucket) = self.open.take() {
            self.add(bucket);
        }
        let mut points = vec![Point { time: 0, bytes: 0 }];
        for bucket in &self.buckets {
            let earlier = bucket.lowest.min(bucket.highest);
            let later = bucket.lowest.max(bucket.highest);
            points.extend([earlier, later, bucket.last]);
        }
        let bytes = self.buckets.last().map_or(0, |bucket| bucket.last.bytes);
        points.push(Point {
            time: self.now,
            bytes,
        });
        points.dedup();
        points
            .iter()
            .map(|point| (point.time, point.bytes))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_run_keeps_its_spikes_and_its_end() {
        let mut timeline = super::LiveBytesHistory::new(1000);
        for step in 1..=100_000 {
            timeline.advance(1000 + step * 10);
            timeline.note(if step % 9001 == 0 {
                1_000_000 + step
            } else {
                step % 500
            });
        }
        let points = timeline.points(2_000_000);
        assert!((300..=1000).contains(&points.len()) && points.is_sorted_by_key(|&(time, _)| time));
        assert_eq!(
            points
                .iter()
                .filter(|&&(time, bytes)| bytes == 1_000_000 + time / 10)
                .count(),
            11
        );
        assert_eq!(points.last(), Some(&(1_999_000, 0)));
    }
}
