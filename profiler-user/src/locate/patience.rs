//! How long a download is waited for, by what its file is worth.

use debuginfod_client::Progress;
use indicatif::ProgressBar;
use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

/// The coldest files are minor while they hold less than this share of the cost between them.
const MINOR_SHARE: f64 = 0.25;
/// The silence that is put up with for a minor file.
pub const BRIEF: Duration = Duration::from_millis(1500);
/// The same, if it stalled in an earlier run too.
const BRIEFER: Duration = Duration::from_millis(300);
/// A minor file that is on its way is waited for if it will be here within this time.
const LONGEST_TRANSFER: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    Slight,
    Minor,
    Major,
}

impl Worth {
    /// A file that has stalled before is expected to again.
    pub fn of(is_minor: bool, has_stalled: bool) -> Self {
        match (is_minor, has_stalled) {
            (true, true) => Self::Slight,
            (false, false) => Self::Major,
            _ => Self::Minor,
        }
    }
}

/// The minor ones among things with these costs.
pub fn minor<T>(mut costs: Vec<(T, u64)>) -> impl Iterator<Item = T> {
    costs.sort_by_key(|(_, cost)| *cost);
    let mut left = MINOR_SHARE * costs.iter().map(|(_, cost)| *cost as f64).sum::<f64>();
    costs.into_iter().map_while(move |(thing, cost)| {
        left -= cost as f64;
        (left > 0.0).then_some(thing)
    })
}

/// Follows a download, or a batch of them.
pub struct Watch {
    pub bar: ProgressBar,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
struct State {
    /// When anything last came, or else when it was asked for.
    heard: Instant,
    first_heard: Option<Instant>,
    done: u64,
    total: Option<u64>,
}

impl Watch {
    pub fn new(bar: ProgressBar) -> Self {
        Self {
            bar,
            state: Mutex::new(State {
                heard: Instant::now(),
                first_heard: None,
                done: 0,
                total: None,
            }),
        }
    }

    fn state(&self) -> State {
        *self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn silence(&self) -> Duration {
        self.state().heard.elapsed()
    }

    pub fn is_hopeless(&self, worth: Worth) -> bool {
        let State {
            heard,
            first_heard,
            done,
            total,
        } = self.state();
        let is_crawling =
            first_heard
                .map(|first| first.elapsed())
                .is_some_and(|spent| match total {
                    Some(total) if spent > BRIEF => {
                        spent.as_secs_f64() * total.saturating_sub(done) as f64
                            > LONGEST_TRANSFER.as_secs_f64() * done as f64
                    }
                    _ => spent > LONGEST_TRANSFER,
                });
        match worth {
            Worth::Major => false,
            Worth::Minor => is_crawling || heard.elapsed() > BRIEF,
            Worth::Slight => is_crawling || heard.elapsed() > BRIEFER,
        }
    }
}

impl Progress for Watch {
    fn update(&self, done: u64, total: Option<u64>) {
        self.bar.set_length(total.unwrap_or(done));
        self.bar.set_position(done);
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        *state = State {
            heard: now,
            first_heard: state.first_heard.or(Some(now)),
            done,
            total,
        };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn many_small_costs_are_not_all_minor() {
        let minor = |costs: &[u64]| {
            super::minor(costs.iter().copied().enumerate().collect()).collect::<Vec<_>>()
        };
        assert_eq!(minor(&[97, 3, 0]), [2, 1]);
        assert_eq!(minor(&[10; 10]), [0, 1]);
        assert!(minor(&[5]).is_empty());
    }
}
