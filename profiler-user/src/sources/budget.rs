//! A limit on the CPU time that probes may take from a target.

use std::time::Duration;

/// A token bucket that fills at the allowed rate, and that the probes' overhead empties.
pub struct Budget {
    /// The allowed share of one CPU, where 1 is all of it.
    share: f64,
    /// The overhead that can be saved up for a burst.
    max_seconds: f64,
    seconds_left: f64,
    /// This and `overhead` are the totals at the last check.
    elapsed: Duration,
    overhead: Duration,
}

impl Budget {
    /// The share is averaged over about `window`. So a short burst is allowed, and a long quiet time cannot be saved up
    /// for a long slowdown.
    pub fn new(percent: f64, window: Duration) -> Self {
        let share = percent / 100.0;
        let max_seconds = share * window.as_secs_f64();
        Self {
            share,
            max_seconds,
            seconds_left: max_seconds,
            elapsed: Duration::ZERO,
            overhead: Duration::ZERO,
        }
    }

    /// Takes in the latest times, and returns whether the budget is exceeded. Both times are totals
    /// since the probes were placed.
    pub fn charge_and_check(&mut self, elapsed: Duration, overhead: Duration) -> bool {
        let earned = self.share * elapsed.saturating_sub(self.elapsed).as_secs_f64();
        let spent = overhead.saturating_sub(self.overhead).as_secs_f64();
        self.seconds_left = (self.seconds_left + earned - spent).min(self.max_seconds);
        self.elapsed = elapsed;
        self.overhead = overhead;
        self.seconds_left < 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls every 50 ms for a minute, with a budget of 10%. Returns the millisecond at which that is exceeded.
    fn exceeded_at(overhead_ms: impl Fn(u64) -> u64) -> Option<u64> {
        let mut budget = Budget::new(10.0, Duration::from_secs(2));
        (50..60_000).step_by(50).find(|&now| {
            budget.charge_and_check(
                Duration::from_millis(now),
                Duration::from_millis(overhead_ms(now)),
            )
        })
    }

    #[test]
    fn light_overhead_and_short_bursts_are_allowed() {
        assert_eq!(exceeded_at(|now| now * 9 / 100), None);
        assert_eq!(exceeded_at(|now| now / 5000 * 150), None);
    }

    #[test]
    fn heavy_overhead_is_ended_as_soon_after_a_quiet_time_as_at_the_start() {
        assert_eq!(exceeded_at(|now| now), Some(250));
        assert_eq!(exceeded_at(|now| now.saturating_sub(30_000)), Some(30_250));
    }
}
