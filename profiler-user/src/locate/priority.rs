//! Decides how long to wait for a download.
//!
//! A slow server should not delay a profile for the sake of a file that holds little of its cost.

use super::lock;
use debuginfod_client::Progress;
use indicatif::ProgressBar;
use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

/// The cheapest files count as cold as long as their total stays below this share of the cost.
const COLD_SHARE: f64 = 0.25;
/// A download of low priority is given up when no data arrives for this long.
pub const LOW_PRIORITY_TIMEOUT: Duration = Duration::from_millis(1500);
const LOWEST_PRIORITY_TIMEOUT: Duration = Duration::from_millis(300);
/// A download of low priority is also given up when it is expected to need more time than this.
const MAX_REMAINING_TIME: Duration = Duration::from_secs(15);
/// The speed of a download is measured for this long before it is trusted.
const MIN_TIME_TO_ESTIMATE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Lowest,
    Low,
    /// The download is waited for until it ends.
    High,
}

impl Priority {
    /// A download that stalled in an earlier run is likely to stall again, so it ranks lower.
    pub fn of(is_cold: bool, has_stalled: bool) -> Self {
        match (is_cold, has_stalled) {
            (true, true) => Self::Lowest,
            (false, false) => Self::High,
            _ => Self::Low,
        }
    }
}

/// Returns the cheapest items, which together hold less than [`COLD_SHARE`] of the cost.
pub fn coldest<T>(mut costs: Vec<(T, u64)>) -> Vec<T> {
    costs.sort_by_key(|(_, cost)| *cost);
    let total: f64 = costs.iter().map(|(_, cost)| *cost as f64).sum();
    let mut budget = COLD_SHARE * total;
    let mut cold = Vec::new();
    for (item, cost) in costs {
        budget -= cost as f64;
        if budget <= 0.0 {
            break;
        }
        cold.push(item);
    }
    cold
}

/// Tracks the progress of a download, or of a batch of downloads.
pub struct DownloadMonitor {
    pub bar: ProgressBar,
    transfer: Mutex<Transfer>,
}

struct Transfer {
    /// The time of the latest progress, or of the request if there has been none.
    last_progress: Instant,
    first_progress: Option<Instant>,
    /// The amount received, in bytes for one download and in files for a batch.
    done: u64,
    total: Option<u64>,
}

impl DownloadMonitor {
    pub fn new(bar: ProgressBar) -> Self {
        let transfer = Transfer {
            last_progress: Instant::now(),
            first_progress: None,
            done: 0,
            total: None,
        };
        Self {
            bar,
            transfer: Mutex::new(transfer),
        }
    }

    /// Returns the time since any data arrived.
    pub fn idle_time(&self) -> Duration {
        lock(&self.transfer).last_progress.elapsed()
    }

    /// Whether the download is too slow for a file of this priority.
    pub fn should_give_up(&self, priority: Priority) -> bool {
        let timeout = match priority {
            Priority::High => return false,
            Priority::Low => LOW_PRIORITY_TIMEOUT,
            Priority::Lowest => LOWEST_PRIORITY_TIMEOUT,
        };
        self.idle_time() > timeout || lock(&self.transfer).is_too_slow()
    }
}

impl Transfer {
    fn is_too_slow(&self) -> bool {
        let Some(first_progress) = self.first_progress else {
            return false;
        };
        let elapsed = first_progress.elapsed();
        match self.total {
            Some(total) if elapsed > MIN_TIME_TO_ESTIMATE => {
                // The remaining time is `elapsed * remaining / done`, and `done` may be 0.
                let remaining = total.saturating_sub(self.done) as f64;
                elapsed.as_secs_f64() * remaining
                    > MAX_REMAINING_TIME.as_secs_f64() * self.done as f64
            }
            _ => elapsed > MAX_REMAINING_TIME,
        }
    }
}

impl Progress for DownloadMonitor {
    fn update(&self, done: u64, total: Option<u64>) {
        self.bar.set_length(total.unwrap_or(done));
        self.bar.set_position(done);
        let now = Instant::now();
        let mut transfer = lock(&self.transfer);
        transfer.first_progress.get_or_insert(now);
        transfer.last_progress = now;
        transfer.done = done;
        transfer.total = total;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn many_small_costs_are_not_all_cold() {
        let cold_indices =
            |costs: &[u64]| super::coldest(costs.iter().copied().enumerate().collect());
        assert_eq!(cold_indices(&[97, 3, 0]), [2, 1]);
        assert_eq!(cold_indices(&[10; 10]), [0, 1]);
        assert!(cold_indices(&[5]).is_empty());
    }
}
