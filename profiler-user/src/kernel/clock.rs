//! The clock that stamps perf records, and that BPF programs read.

use rustix::time::{ClockId, clock_gettime};
use std::{fs, sync::LazyLock};

/// What a time namespace adds to the monotonic clock. The kernel's own stamps go without it.
static OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let numbers = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"))
        .unwrap_or_default()
        .split_whitespace();
    numbers
        .zip([1_000_000_000, 1])
        .filter_map(|(number, scale)| number.parse::<i64>().ok()?.checked_mul(scale))
        .sum()
});

/// In nanoseconds.
pub fn now() -> u64 {
    monotonic().saturating_add_signed(-*OFFSET)
}

/// Good only for differences, but safe in a signal handler.
pub fn monotonic() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The length of a jiffy, in nanoseconds.
pub fn tick() -> u64 {
    let tick = rustix::time::clock_getres(rustix::time::ClockId::MonotonicCoarse);
    tick.tv_sec as u64 * 1_000_000_000 + tick.tv_nsec as u64
}
