//! The warnings of a run that lost part of what it counted.

use crate::numbers::grouped;

/// Returns the warning for `lost` of `all` samples of an event.
pub fn lost_samples(event: &str, lost: u64, all: u64) -> String {
    format!(
        "{} of {} samples of {event} were lost; choose a lower rate with -e",
        grouped(lost),
        grouped(all)
    )
}

/// Returns the warning for `lost` of `all` allocations.
pub fn lost_allocations(lost: u64, all: u64) -> String {
    format!(
        "{} of {} allocations were lost while lineheat could not keep up; leave it a CPU, or use --sample-bytes",
        grouped(lost),
        grouped(all)
    )
}
