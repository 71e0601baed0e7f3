//! Sums the time that probes have taken from the target, which user space compares with a budget.

use aya_ebpf::{macros::map, maps::PerCpuArray};

/// The time in nanoseconds. Each CPU has its own counter, so that threads do not contend for one
/// cache line.
#[map]
static OVERHEAD: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
pub fn add(nanoseconds: u64) {
    if let Some(counter) = OVERHEAD.get_ptr_mut(0) {
        // SAFETY: the pointer came from the map.
        unsafe { lineheat_ebpf::add(counter, nanoseconds) };
    }
}
