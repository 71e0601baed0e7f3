//! The `-e` grammar: SystemTap's spellings of events, and perf's.

use super::tracepoint;
use crate::profile::{Accuracy, Metric, Period, Unit};
use perf_event_open_sys::bindings as abi;

/// Not 1,000, to stay out of step with the kernel's tick and programs' own timers.
const DEFAULT_HERTZ: u64 = 999;
const SECOND: u64 = 1_000_000_000;
/// The kernel would lengthen a shorter period without a word.
const SHORTEST_TIMER_NS: u64 = 10_000;

/// In the order of the kernel's numbers. SystemTap's name comes first, then perf's.
const HARDWARE: [&[&str]; 10] = [
    &["cpu_cycles", "cycles", "cpu-cycles"],
    &["instructions", "instructions"],
    &["cache_references", "cache-references"],
    &["cache_misses", "cache-misses"],
    &["branch_instructions", "branches", "branch-instructions"],
    &["branch_misses", "branch-misses"],
    &["bus_cycles", "bus-cycles"],
    &["stalled_cycles_frontend", "stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled_cycles_backend", "stalled-cycles-backend", "idle-cycles-backend"],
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
const OPERATIONS: [[&str; 3]; 3] =
    [["read", "load", "loads"], ["write", "store", "stores"], ["prefetch", "prefetch", "prefetches"]];

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// As typed.
    pub name: String,
    pub kind: u32,
    pub config: u64,
    pub period: Period,
}

impl Event {
    pub fn metric(&self) -> Metric {
        let (unit, accuracy) = match self.is_weighted() {
            true => ("events", Accuracy::Weighted { samples: 0, events: 0 }),
            false => ("samples", Accuracy::Sampled(self.period)),
        };
        Metric { accuracy, ..Metric::exact(&self.name, Unit::named(unit)) }
    }

    /// Whether each sample has a period of its own.
    pub fn is_weighted(&self) -> bool {
        matches!(self.period, Period::Hertz(_))
    }

    pub fn is_tracepoint(&self) -> bool {
        self.kind == abi::PERF_TYPE_TRACEPOINT
    }

    /// Whether it happens only in the kernel, and so is charged to the user code that the thread was in.
    pub fn is_in_kernel(&self) -> bool {
        let scheduling = [abi::PERF_COUNT_SW_CONTEXT_SWITCHES, abi::PERF_COUNT_SW_CPU_MIGRATIONS].map(u64::from);
        self.is_tracepoint() || (self.kind == abi::PERF_TYPE_SOFTWARE && scheduling.contains(&self.config))
    }
}

/// Every named event with its kind and config.
fn catalogue() -> Vec<(String, u32, u64)> {
    let mut all = Vec::new();
    for (prefix, kind, table) in
        [("hw", abi::PERF_TYPE_HARDWARE, &HARDWARE[..]), ("sw", abi::PERF_TYPE_SOFTWARE, &SOFTWARE)]
    {
        for (config, names) in (0..).zip(table) {
            all.push((format!("perf.{prefix}.{}", names[0]), kind, config));
            all.extend(names[1..].iter().map(|&name| (name.to_owned(), kind, config)));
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
            all.extend(names.map(|(name, miss)| (name, abi::PERF_TYPE_HW_CACHE, cache | operation << 8 | miss << 16)));
        }
    }
    all
}

pub fn parse_list(list: &str) -> Result<Vec<Event>, String> {
    let mut events: Vec<Event> = Vec::new();
    for name in list.split(',').map(str::trim) {
        if name.is_empty() {
            return Err("an event's name is empty; write a list such as timer.profile,page-faults".to_owned());
        }
        if events.iter().any(|event| event.name == name) {
            return Err(format!("event {name} is given twice; give it once"));
        }
        events.push(parse(name)?);
    }
    Ok(events)
}

#[derive(Clone, Copy)]
enum Rate {
    Hertz(u64),
    Every(u64),
}

fn parse(name: &str) -> Result<Event, String> {
    let positive = |text: &str| {
        let number = number(text).filter(|number| (1..=i64::MAX as u64).contains(number));
        number.ok_or_else(|| format!("event {name} needs a whole number above 0, not '{text}'"))
    };
    let (base, rate) = match split_call(name) {
        Some(("timer.profile.freq" | "timer", "hz", text)) => ("timer.profile", Some(Rate::Hertz(positive(text)?))),
        Some(("timer", unit, text)) if let Some(scale) = nanoseconds_in(unit) => {
            ("timer.profile", Some(Rate::Every(positive(text)?.saturating_mul(scale).min(i64::MAX as u64))))
        }
        Some((base, "hz", text)) => (base, Some(Rate::Hertz(positive(text)?))),
        Some((base, "sample", text)) => (base, Some(Rate::Every(positive(text)?))),
        _ => (name, None),
    };
    let (kind, config) = match tracepoint::parse(base) {
        Some(tracepoint) => (abi::PERF_TYPE_TRACEPOINT, tracepoint.id()?),
        None => identify(base).ok_or_else(|| format!("unknown event {name}; did you mean {}?", nearest(base)))?,
    };
    let is_software = kind == abi::PERF_TYPE_SOFTWARE;
    let is_clock = is_software && config <= abi::PERF_COUNT_SW_TASK_CLOCK.into();
    let is_rare = (is_software && !is_clock) || kind == abi::PERF_TYPE_TRACEPOINT;
    // Faults, switches and tracepoints are rare enough to take every one.
    let period = match rate.unwrap_or(if is_rare { Rate::Every(1) } else { Rate::Hertz(DEFAULT_HERTZ) }) {
        Rate::Hertz(hertz) if is_clock => Period::Nanoseconds(SECOND / hertz),
        Rate::Every(nanoseconds) if is_clock => Period::Nanoseconds(nanoseconds),
        Rate::Hertz(hertz) => Period::Hertz(hertz),
        Rate::Every(events) => Period::Events(events),
    };
    if matches!(period, Period::Nanoseconds(..SHORTEST_TIMER_NS)) {
        return Err(format!("event {name} is too fast; the fastest timer is timer.us({})", SHORTEST_TIMER_NS / 1000));
    }
    Ok(Event { name: name.to_owned(), kind, config, period })
}

/// Splits `base.function(argument)`.
fn split_call(text: &str) -> Option<(&str, &str, &str)> {
    let (head, argument) = text.strip_suffix(')')?.rsplit_once('(')?;
    let (base, function) = head.rsplit_once('.')?;
    Some((base, function, argument.trim()))
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

fn nanoseconds_in(unit: &str) -> Option<u64> {
    match unit {
        "s" | "sec" => Some(SECOND),
        "ms" | "msec" => Some(1_000_000),
        "us" | "usec" => Some(1_000),
        "ns" | "nsec" => Some(1),
        _ => None,
    }
}

fn identify(base: &str) -> Option<(u32, u64)> {
    if base == "timer.profile" || base == "timer.profile.tick" {
        return Some((abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK.into()));
    }
    if let Some((head, "config", config)) = split_call(base)
        && let Some(("perf", "type", kind)) = split_call(head)
    {
        return Some((number(kind)?.try_into().ok()?, number(config)?));
    }
    let raw = || Some((abi::PERF_TYPE_RAW, u64::from_str_radix(base.strip_prefix('r')?, 16).ok()?));
    catalogue().into_iter().find(|(name, ..)| name == base).map(|(_, kind, config)| (kind, config)).or_else(raw)
}

fn nearest(unknown: &str) -> String {
    let forms = ["timer.profile", "timer.hz(N)", "timer.ms(N)", "timer.us(N)", "perf.type(N).config(M)"];
    let names = forms.map(str::to_owned).into_iter().chain(catalogue().into_iter().map(|(name, ..)| name));
    names
        .min_by_key(|name| strsim::damerau_levenshtein(&name.to_lowercase(), &unknown.to_lowercase()))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn each_form_means_what_it_says() {
        for (name, kind, config, period) in [
            ("timer.profile", 1, 0, Period::Nanoseconds(1_001_001)),
            ("timer.profile.freq.hz(250)", 1, 0, Period::Nanoseconds(4_000_000)),
            ("timer.hz(100)", 1, 0, Period::Nanoseconds(10_000_000)),
            ("timer.ms(3)", 1, 0, Period::Nanoseconds(3_000_000)),
            ("timer.us(50)", 1, 0, Period::Nanoseconds(50_000)),
            ("perf.hw.branch_misses.sample(5000)", 0, 5, Period::Events(5000)),
            ("cycles", 0, 0, Period::Hertz(999)),
            ("page-faults", 1, 2, Period::Events(1)),
            ("perf.sw.page_faults_maj.hz(20)", 1, 6, Period::Hertz(20)),
            ("perf.hw_cache.ll.write.miss", 3, 0x1_01_02, Period::Hertz(999)),
            ("L1-dcache-load-misses", 3, 0x1_00_00, Period::Hertz(999)),
            ("perf.type(4).config(0x1c2).sample(7)", 4, 0x1c2, Period::Events(7)),
            ("r01c2", 4, 0x1c2, Period::Hertz(999)),
        ] {
            assert_eq!(parse(name), Ok(Event { name: name.to_owned(), kind, config, period }));
        }
    }

    #[test]
    fn mistakes_are_explained() {
        for (list, advice) in [
            ("perf.hw.brnach_misses.hz(5)", "did you mean perf.hw.branch_misses?"),
            ("timer.hz(0)", "above 0"),
            ("timer.us(1)", "too fast"),
            ("cycles,,faults", "empty"),
            ("cycles, cycles", "twice"),
        ] {
            assert!(parse_list(list).unwrap_err().contains(advice), "{list}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_named_event_takes_a_period(
            (base, kind, config) in prop::sample::select(catalogue()),
            period in 10_000..1u64 << 40,
            space in " {0,2}",
        ) {
            let name = format!("{base}.sample({period})");
            let events = parse_list(&format!("timer.profile{space},{space}{name}")).unwrap();
            prop_assert_eq!((&events[1].name, events[1].kind, events[1].config), (&name, kind, config));
            prop_assert!([Period::Events(period), Period::Nanoseconds(period)].contains(&events[1].period));
        }

        #[test]
        fn whatever_is_accepted_has_a_usable_period(
            name in r"(timer|cs|perf\.type\(1\))(\.(hz|ms|us|s|sample|config)\((0|7|0x|-1|9{19})\)){0,2}",
        ) {
            if let Ok(Event { period: Period::Nanoseconds(n) | Period::Events(n) | Period::Hertz(n), .. }) = parse(&name) {
                prop_assert!((1..=i64::MAX as u64).contains(&n));
            }
        }
    }
}
