//! Live bytes over time, in a fixed number of points however long the run.

/// Each gives up to three points, and the two ends make it 1,000 at most.
const MOST_SPANS: usize = 332;

/// Nanoseconds since the start, and bytes.
type Point = (u64, u64);

#[derive(Clone, Copy)]
struct Span {
    lowest: Point,
    highest: Point,
    last: Point,
}

impl Span {
    fn join(&mut self, later: &Self) {
        self.lowest = if later.lowest.1 < self.lowest.1 { later.lowest } else { self.lowest };
        self.highest = if later.highest.1 > self.highest.1 { later.highest } else { self.highest };
        self.last = later.last;
    }
}

pub struct Timeline {
    pub start: u64,
    /// A span holds the points whose times agree but for this many bits.
    shift: u32,
    spans: Vec<Span>,
}

impl Timeline {
    pub fn new(start: u64) -> Self {
        Self { start, shift: 0, spans: Vec::new() }
    }

    pub fn note(&mut self, time: u64, bytes: u64) {
        let point = (self.since_start(time), bytes);
        let span = Span { lowest: point, highest: point, last: point };
        match self.spans.last_mut() {
            Some(last) if last.last.0 >> self.shift == point.0 >> self.shift => last.join(&span),
            _ => self.spans.push(span),
        }
        while self.spans.len() > MOST_SPANS {
            self.shift += 1;
            self.spans.dedup_by(|later, earlier| {
                let is_same = later.last.0 >> self.shift == earlier.last.0 >> self.shift;
                if is_same {
                    earlier.join(later);
                }
                is_same
            });
        }
    }

    /// From nothing at the start, to the latest amount at `end`.
    pub fn points(self, end: u64) -> Vec<Point> {
        let mut points = vec![(0, 0)];
        for &Span { lowest, highest, last } in &self.spans {
            points.extend([lowest.min(highest), lowest.max(highest), last]);
        }
        points.push((self.since_start(end), self.spans.last().map_or(0, |span| span.last.1)));
        points.dedup();
        points
    }

    /// Threads read the clock before they enter the ring, so times can be slightly out of order.
    fn since_start(&self, time: u64) -> u64 {
        time.saturating_sub(self.start).max(self.spans.last().map_or(0, |span| span.last.0))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_run_keeps_its_spikes_and_its_end() {
        let mut timeline = super::Timeline::new(1000);
        for step in 1..=100_000 {
            timeline.note(1000 + step * 10, if step % 9001 == 0 { 1_000_000 + step } else { step % 500 });
        }
        let points = timeline.points(2_000_000);
        assert!((300..=1000).contains(&points.len()) && points.is_sorted_by_key(|&(time, _)| time));
        assert_eq!(points.iter().filter(|&&(time, bytes)| bytes == 1_000_000 + time / 10).count(), 11);
        assert_eq!(points.last(), Some(&(1_999_000, 0)));
    }
}
