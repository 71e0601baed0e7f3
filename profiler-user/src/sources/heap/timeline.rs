//! Live bytes over time, in a fixed number of points however long the run.

/// Each gives up to three points, and the two ends make it 1,000 at most.
const MAX_SPANS: usize = 332;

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
        if later.lowest.1 < self.lowest.1 {
            self.lowest = later.lowest;
        }
        if later.highest.1 > self.highest.1 {
            self.highest = later.highest;
        }
        self.last = later.last;
    }
}

pub struct Timeline {
    pub start: u64,
    /// A span holds the points whose times agree but for this many bits.
    shift: u32,
    spans: Vec<Span>,
    open: Option<Span>,
    /// Since the start.
    pub now: u64,
}

impl Timeline {
    pub fn new(start: u64) -> Self {
        Self {
            start,
            shift: 0,
            spans: Vec::new(),
            open: None,
            now: 0,
        }
    }

    /// Sets the time of the amounts that follow.
    pub fn advance(&mut self, time: u64) {
        // Threads read the clock before they enter the ring, so times can be slightly out of order.
        self.now = self.now.max(time.saturating_sub(self.start));
        self.open
            .take_if(|open| open.last.0 >> self.shift != self.now >> self.shift)
            .inspect(|&span| self.add(span));
    }

    #[inline]
    pub fn note(&mut self, bytes: u64) {
        let point = (self.now, bytes);
        let span = Span {
            lowest: point,
            highest: point,
            last: point,
        };
        self.open.get_or_insert(span).join(&span);
    }

    fn add(&mut self, span: Span) {
        match self.spans.last_mut() {
            Some(last) if last.last.0 >> self.shift == span.last.0 >> self.shift => {
                last.join(&span)
            }
            _ => self.spans.push(span),
        }
        while self.spans.len() > MAX_SPANS {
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
    pub fn points(mut self, end: u64) -> Vec<Point> {
        self.advance(end);
        self.open.take().inspect(|&span| self.add(span));
        let mut points = vec![(0, 0)];
        for &Span {
            lowest,
            highest,
            last,
        } in &self.spans
        {
            points.extend([lowest.min(highest), lowest.max(highest), last]);
        }
        points.push((self.now, self.spans.last().map_or(0, |span| span.last.1)));
        points.dedup();
        points
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_run_keeps_its_spikes_and_its_end() {
        let mut timeline = super::Timeline::new(1000);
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
