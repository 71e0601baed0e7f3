//! The clock that stamps perf records, and that BPF programs read. All times are in nanoseconds.

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use std::{fs, sync::LazyLock};

const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;

/// The amount that a time namespace adds to the monotonic clock. The kernel's timestamps do not
/// include it.
static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| read_namespace_offset().unwrap_or(0));

fn read_namespace_offset() -> Option<i64> {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace();
    let seconds: i64 = numbers.next()?.parse().ok()?;
    let nanoseconds: i64 = numbers.next()?.parse().ok()?;
    seconds
        .checked_mul(NANOSECONDS_PER_SECOND)?
        .checked_add(nanoseconds)
}

/// Returns the time that the kernel would put on a record now.
pub fn now() -> u64 {
    monotonic().saturating_add_signed(-*NAMESPACE_OFFSET)
}

/// Reads the monotonic clock. Unlike [`now`], this is safe in a signal handler, but the result
/// cannot be compared with the kernel's timestamps.
pub fn monotonic() -> u64 {
    nanoseconds(clock_gettime(ClockId::Monotonic))
}

/// Returns the length of a jiffy, which is the resolution of the coarse clock.
pub fn tick() -> u64 {
    nanoseconds(clock_getres(ClockId::MonotonicCoarse))
}

fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * NANOSECONDS_PER_SECOND as u64 + time.tv_nsec as u64
}
