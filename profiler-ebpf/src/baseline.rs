//! A minimal sampler, which only counts addresses. The benchmark compares the real sampler with it.
//! lineheat itself never loads it.

#![no_std]
#![no_main]

use aya_ebpf::{
    macros::{map, perf_event},
    maps::HashMap,
    programs::PerfEventContext,
};

lineheat_ebpf::object_boilerplate!();

#[map]
static COUNTS: HashMap<u64, u64> = HashMap::with_max_entries(1 << 16, 0);

#[perf_event]
fn count_address(context: PerfEventContext) -> u32 {
    let address = lineheat_ebpf::program_counter(&context);
    match COUNTS.get_ptr_mut(address) {
        // SAFETY: the pointer came from the map.
        Some(count) => unsafe { lineheat_ebpf::add(count, 1) },
        None => drop(COUNTS.insert(address, 1, 0)),
    }
    0
}
