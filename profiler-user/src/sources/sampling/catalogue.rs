//! The kernel's generic events, by SystemTap's names and by perf's.

use perf_event_open_sys::bindings as abi;

/// In the order of the kernel's numbers. SystemTap's name comes first, then perf's.
const HARDWARE: [&[&str]; 10] = [
    &["cpu_cycles", "cycles", "cpu-cycles"],
    &["instructions", "instructions"],
    &["cache_references", "cache-references"],
    &["cache_misses", "cache-misses"],
    &["branch_instructions", "branches", "branch-instructions"],
    &["branch_misses", "branch-misses"],
    &["bus_cycles", "bus-cycles"],
    &[
        "stalled_cycles_frontend",
        "stalled-cycles-frontend",
        "idle-cycles-frontend",
    ],
    &[
        "stalled_cycles_backend",
        "stalled-cycles-backend",
        "idle-cycles-backend",
    ],
    &["ref_cpu_cycles", "ref-cycles"],
];
const SOFTWARE: [&[&str]; 9] = [
    &["cpu_clock", "cpu-clock"],
    &["task_clock", "task-clock"],
    &["page_faults", "page-faults", "faults"],
    &["context_switches", "context-switches", "cs"],
    &["cpu_migrations", "cpu-migrations", "migrations"],
    &["page_faults_min", "minor-faults"],
    &["page_faults_maj", "major-faults"],
    &["alignment_faults", "alignment-faults"],
    &["emulation_faults", "emulation-faults"],
];
const CACHES: [[&str; 2]; 7] = [
    ["l1d", "L1-dcache"],
    ["l1i", "L1-icache"],
    ["ll", "LLC"],
    ["dtlb", "dTLB"],
    ["itlb", "iTLB"],
    ["bpu", "branch"],
    ["node", "node"],
];
const OPERATIONS: [[&str; 3]; 3] = [
    ["read", "load", "loads"],
    ["write", "store", "stores"],
    ["prefetch", "prefetch", "prefetches"],
];

/// Every named event with its kind and config.
pub fn catalogue() -> Vec<(String, u32, u64)> {
    let mut all = Vec::new();
    for (prefix, kind, table) in [
        ("hw", abi::PERF_TYPE_HARDWARE, &HARDWARE[..]),
        ("sw", abi::PERF_TYPE_SOFTWARE, &SOFTWARE),
    ] {
        for (config, names) in (0..).zip(table) {
            all.push((format!("perf.{prefix}.{}", names[0]), kind, config));
            all.extend(
                names[1..]
                    .iter()
                    .map(|&name| (name.to_owned(), kind, config)),
            );
        }
    }
    for (cache, [stap, perf]) in (0..).zip(CACHES) {
        for (operation, [verb, one, many]) in (0..).zip(OPERATIONS) {
            let names = [
                (format!("perf.hw_cache.{stap}.{verb}.access"), 0),
                (format!("perf.hw_cache.{stap}.{verb}.miss"), 1),
                (format!("{perf}-{many}"), 0),
                (format!("{perf}-{one}-misses"), 1),
            ];
            all.extend(names.map(|(name, miss)| {
                (
                    name,
                    abi::PERF_TYPE_HW_CACHE,
                    cache | operation << 8 | miss << 16,
                )
            }));
        }
    }
    all
}
