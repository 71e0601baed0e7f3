//! Download progress, for the caller and for `DEBUGINFOD_PROGRESS`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::query::Query;
use crate::text::log;

/// Observes one download. `()` ignores it.
pub trait Progress: Send + Sync {
    /// Reports the decoded bytes so far, and the total if the server announced one.
    ///
    /// The count starts over on a retry or when another server takes over.
    fn update(&self, received: u64, total: Option<u64>);
}

impl Progress for () {
    fn update(&self, _received: u64, _total: Option<u64>) {}
}

/// Passes updates on to the caller. It also prints one update a second, and the last one, to
/// stderr.
pub(crate) struct Logged<'a> {
    inner: &'a dyn Progress,
    query: &'a Query<'a>,
    start: Instant,
    /// The number of seconds after `start` at which the next line is due.
    next_second: AtomicU64,
}

impl<'a> Logged<'a> {
    pub(crate) fn new(inner: &'a dyn Progress, query: &'a Query<'a>) -> Self {
        Self {
            inner,
            query,
            start: Instant::now(),
            next_second: AtomicU64::new(0),
        }
    }
}

impl Progress for Logged<'_> {
    fn update(&self, received: u64, total: Option<u64>) {
        self.inner.update(received, total);
        let second = self.start.elapsed().as_secs();
        let is_due = self.next_second.swap(second + 1, Ordering::Relaxed) <= second;
        if is_due || total == Some(received) {
            let of_total = total
                .map(|total| format!(" of {total}"))
                .unwrap_or_default();
            log(format_args!(
                "{}: {received}{of_total} bytes",
                self.query.route()
            ));
        }
    }
}
