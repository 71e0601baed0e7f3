//! How busy the machine is, so that lineheat's background work can keep out of the target's way.

use std::fs;

/// Returns the number of runnable threads on the whole machine, including the calling one.
pub fn runnable_threads() -> Option<usize> {
    // The fourth field is `RUNNABLE/ALL`.
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split([' ', '/']).nth(3)?.parse().ok()
}
