//! The monotonic clock.

/// Nanoseconds on the clock that stamps records, which is also `bpf_ktime_get_ns`'s.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
