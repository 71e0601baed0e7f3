//! The kernel's generic perf events, under the names that SystemTap and perf give them.

use perf_event_open_sys::bindings as abi;

/// The names of the hardware events, indexed by `config`. SystemTap's name comes first, and perf's
/// names follow.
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
/// The names of the software events, in the same form.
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
/// SystemTap's name and perf's name for each cache, indexed by the kernel's number.
const CACHES: [[&str; 2]; 7] = [
    ["l1d", "L1-dcache"],
    ["l1i", "L1-icache"],
    ["ll", "LLC"],
    ["dtlb", "dTLB"],
    ["itlb", "iTLB"],
    ["bpu", "branch"],
    ["node", "node"],
];
/// SystemTap's name, perf's singular and perf's plural for each operation on a cache, indexed by
/// the kernel's number.
const OPERATIONS: [[&str; 3]; 3] = [
    ["read", "load", "loads"],
    ["write", "store", "stores"],
    ["prefetch", "prefetch", "prefetches"],
];

/// The `type` and `config` of `struct perf_event_attr`, which together select an event.
#[derive(Clone, Copy, Debug)]
pub struct EventCode {
    pub kind: u32,
    pub config: u64,
}

#[derive(Clone, Debug)]
pub struct NamedEvent {
    pub name: String,
    pub code: EventCode,
}

/// Lists every generic event, once for each of its names.
pub fn catalogue() -> Vec<NamedEvent> {
    let mut events = numbered_events("hw", abi::PERF_TYPE_HARDWARE, &HARDWARE);
    events.extend(numbered_events("sw", abi::PERF_TYPE_SOFTWARE, &SOFTWARE));
    events.extend(cache_events());
    events
}

fn numbered_events(systemtap_group: &str, kind: u32, table: &[&[&str]]) -> Vec<NamedEvent> {
    let mut events = Vec::new();
    for (config, names) in (0..).zip(table) {
        let code = EventCode { kind, config };
        let name = format!("perf.{systemtap_group}.{}", names[0]);
        events.push(NamedEvent { name, code });
        for &name in &names[1..] {
            events.push(NamedEvent {
                name: name.to_owned(),
                code,
            });
        }
    }
    events
}

fn cache_events() -> Vec<NamedEvent> {
    const ACCESS: u64 = 0;
    const MISS: u64 = 1;
    let mut events = Vec::new();
    for (cache, [systemtap, perf]) in (0..).zip(CACHES) {
        for (operation, [verb, singular, plural]) in (0..).zip(OPERATIONS) {
            for (name, result) in [
                (format!("perf.hw_cache.{systemtap}.{verb}.access"), ACCESS),
                (format!("perf.hw_cache.{systemtap}.{verb}.miss"), MISS),
                (format!("{perf}-{plural}"), ACCESS),
                (format!("{perf}-{singular}-misses"), MISS),
            ] {
                let code = EventCode {
                    kind: abi::PERF_TYPE_HW_CACHE,
                    config: cache | (operation << 8) | (result << 16),
                };
                events.push(NamedEvent { name, code });
            }
        }
    }
    events
}
