//! The `-e` grammar: SystemTap's spellings of events, and perf's.

use super::{catalogue::catalogue, tracepoint};
use crate::kernel::clock;
use lineheat_model::profile::{Accuracy, Metric, Period, Unit};
use perf_event_open_sys::bindings as abi;

/// Not 1,000, to stay out of step with the kernel's tick and programs' own timers.
const DEFAULT_HERTZ: u64 = 999;
const SECOND: u64 = 1_000_000_000;
/// The kernel would lengthen a shorter period without a word.
const SHORTEST_TIMER_NS: u64 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// As typed.
    pub name: String,
    pub kind: u32,
    pub config: u64,
    pub period: Period,
    pub modifiers: Modifiers,
    /// The program that `.process("PATH")` names.
    pub program: Option<String>,
}

/// What perf's `:u`, `:k` and `:p` ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Modifiers {
    pub excludes_kernel: bool,
    pub excludes_user: bool,
    pub min_precision: u8,
}

impl Event {
    pub fn metric(&self) -> Metric {
        let (unit, accuracy) = match self.is_weighted() {
            true => (
                "events",
                Accuracy::Weighted {
                    samples: 0,
                    events: 0,
                },
            ),
            false => ("samples", Accuracy::Sampled(self.period)),
        };
        Metric {
            accuracy,
            ..Metric::exact(&self.name, Unit::named(unit))
        }
    }

    /// Whether each sample has a period of its own.
    pub fn is_weighted(&self) -> bool {
        matches!(self.period, Period::Hertz(_))
    }

    pub fn is_tracepoint(&self) -> bool {
        self.kind == abi::PERF_TYPE_TRACEPOINT
    }

    /// Whether one of the CPU's counters counts it.
    pub fn is_hardware(&self) -> bool {
        !matches!(
            self.kind,
            abi::PERF_TYPE_SOFTWARE | abi::PERF_TYPE_TRACEPOINT | abi::PERF_TYPE_BREAKPOINT
        )
    }

    /// Its period, if it is a timer that fires wherever a thread runs.
    pub fn whole_timer(&self) -> Option<u64> {
        match self.period {
            Period::Nanoseconds(period)
                if !self.modifiers.excludes_kernel && !self.modifiers.excludes_user =>
            {
                Some(period)
            }
            _ => None,
        }
    }

    /// Whether it happens only in the kernel, and so is charged to the user code that the thread was in.
    pub fn is_in_kernel(&self) -> bool {
        let scheduling = [
            abi::PERF_COUNT_SW_CONTEXT_SWITCHES,
            abi::PERF_COUNT_SW_CPU_MIGRATIONS,
        ]
        .map(u64::from);
        self.is_tracepoint()
            || (self.kind == abi::PERF_TYPE_SOFTWARE && scheduling.contains(&self.config))
    }
}

/// As in SystemTap, an event that ends in `?` or `!` is left out unless it `is_available`, and one
/// that ends in `!` and is available ends the list.
pub fn parse_list(list: &str, is_available: impl Fn(&Event) -> bool) -> Result<Vec<Event>, String> {
    let mut events: Vec<Event> = Vec::new();
    for item in split_list(list).map(str::trim) {
        let name = item.strip_suffix(['?', '!']).map_or(item, str::trim_end);
        if name.is_empty() {
            return Err(
                "an event's name is empty; write a list such as timer.profile,page-faults"
                    .to_owned(),
            );
        }
        let event = match parse(name) {
            parsed if name == item => parsed?,
            Ok(event) if is_available(&event) => event,
            _ => continue,
        };
        if !events.contains(&event) {
            events.push(event);
        }
        if item.ends_with('!') {
            break;
        }
    }
    match events.is_empty() {
        true => Err(format!(
            "this machine has none of {list}; end the list with timer.profile"
        )),
        false => Ok(events),
    }
}

/// At the commas that are outside quotes.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    list.split(move |character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    })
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
    if name.starts_with("process")
        && let Some((_, point)) = name
            .split_once(".function(")
            .or(name.split_once(".statement("))
    {
        let function = shell_words::quote(point.split('"').nth(1).unwrap_or("FUNCTION"));
        return Err(format!(
            "{name} is a probe, which -e does not take; `lineheat times -f {function}` counts its lines"
        ));
    }
    let mut base = name;
    let mut rate = None;
    let mut modifiers = None;
    let mut program = None;
    // The parts after the event's own name come in any order.
    loop {
        if let Some((rest, found)) = split_modifiers(base).filter(|_| modifiers.is_none()) {
            base = rest;
            modifiers = Some(found);
        } else if let Some((rest, path)) = base
            .strip_suffix("\")")
            .and_then(|head| head.rsplit_once(".process(\""))
        {
            base = rest;
            program = Some(path.to_owned());
        } else if let Some(rest) = base
            .strip_suffix(".process")
            .filter(|rest| rest.starts_with("perf."))
        {
            base = rest;
        } else if let Some((rest, "randomize", text)) = split_call(base)
            && number(text).is_some()
        {
            // The kernel's timers cannot be made to wander.
            base = rest;
        } else if let Some((rest, function, text)) = split_call(base).filter(|_| rate.is_none()) {
            let every = |scale: u64| {
                positive(text)
                    .map(|count| Rate::Every(count.saturating_mul(scale).min(i64::MAX as u64)))
            };
            (base, rate) = match (rest, function) {
                ("timer.profile.freq" | "timer", "hz") => {
                    ("timer.profile", Some(Rate::Hertz(positive(text)?)))
                }
                ("timer", unit) if let Some(scale) = nanoseconds_in(unit) => {
                    ("timer.profile", Some(every(scale)?))
                }
                (_, "hz") => (rest, Some(Rate::Hertz(positive(text)?))),
                (_, "sample") => (rest, Some(every(1)?)),
                _ => break,
            };
        } else {
            break;
        }
    }
    let (kind, config) = match tracepoint::parse(base) {
        Some(tracepoint) => (abi::PERF_TYPE_TRACEPOINT, tracepoint.id()?),
        None => identify(base)
            .ok_or_else(|| format!("unknown event {name}; did you mean {}?", nearest(base)))?,
    };
    let is_software = kind == abi::PERF_TYPE_SOFTWARE;
    let is_clock = is_software && config <= abi::PERF_COUNT_SW_TASK_CLOCK.into();
    let is_rare = (is_software && !is_clock) || kind == abi::PERF_TYPE_TRACEPOINT;
    // Faults, switches and tracepoints are rare enough to take every one.
    let period = match rate.unwrap_or(if is_rare {
        Rate::Every(1)
    } else {
        Rate::Hertz(DEFAULT_HERTZ)
    }) {
        Rate::Hertz(hertz) if is_clock => Period::Nanoseconds(SECOND / hertz),
        Rate::Every(nanoseconds) if is_clock => Period::Nanoseconds(nanoseconds),
        Rate::Hertz(hertz) => Period::Hertz(hertz),
        Rate::Every(events) => Period::Events(events),
    };
    if matches!(period, Period::Nanoseconds(..SHORTEST_TIMER_NS)) {
        return Err(format!(
            "event {name} is too fast; the fastest timer is timer.us({})",
            SHORTEST_TIMER_NS / 1000
        ));
    }
    let event = Event {
        name: name.to_owned(),
        kind,
        config,
        period,
        modifiers: modifiers.unwrap_or_default(),
        program,
    };
    if event.is_in_kernel() && event.modifiers.excludes_kernel {
        return Err(format!(
            "event {name} would never happen, since it is the kernel's; drop :u"
        ));
    }
    Ok(event)
}

/// Splits `base:modifiers`.
fn split_modifiers(text: &str) -> Option<(&str, Modifiers)> {
    let (base, letters) = text.rsplit_once(':')?;
    let user = letters.contains('u');
    let kernel = letters.contains('k');
    let precision = letters.matches('p').count();
    let modifiers = Modifiers {
        excludes_kernel: user && !kernel,
        excludes_user: kernel && !user,
        min_precision: precision as u8,
    };
    (!letters.is_empty() && letters.chars().all(|letter| "ukpP".contains(letter)) && precision <= 3)
        .then_some((base, modifiers))
}

/// Splits `base.function(argument)`.
fn split_call(text: &str) -> Option<(&str, &str, &str)> {
    let (head, argument) = text.strip_suffix(')')?.rsplit_once('(')?;
    let (base, function) = head.rsplit_once('.')?;
    Some((base, function, argument.trim()))
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(
        || text.parse().ok(),
        |digits| u64::from_str_radix(digits, 16).ok(),
    )
}

fn nanoseconds_in(unit: &str) -> Option<u64> {
    match unit {
        "s" | "sec" => Some(SECOND),
        "ms" | "msec" => Some(1_000_000),
        "us" | "usec" => Some(1_000),
        "ns" | "nsec" => Some(1),
        "jiffies" => Some(clock::tick()),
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
    let raw = || {
        Some((
            abi::PERF_TYPE_RAW,
            u64::from_str_radix(base.strip_prefix('r')?, 16).ok()?,
        ))
    };
    catalogue()
        .into_iter()
        .find(|(name, ..)| name == base)
        .map(|(_, kind, config)| (kind, config))
        .or_else(raw)
}

fn nearest(unknown: &str) -> String {
    let forms = [
        "timer.profile",
        "timer.hz(N)",
        "timer.ms(N)",
        "timer.us(N)",
        "perf.type(N).config(M)",
    ];
    let names = forms
        .map(str::to_owned)
        .into_iter()
        .chain(catalogue().into_iter().map(|(name, ..)| name));
    names
        .min_by_key(|name| {
            strsim::damerau_levenshtein(&name.to_lowercase(), &unknown.to_lowercase())
        })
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
            (
                "timer.profile.freq.hz(250)",
                1,
                0,
                Period::Nanoseconds(4_000_000),
            ),
            ("timer.hz(100)", 1, 0, Period::Nanoseconds(10_000_000)),
            ("timer.ms(3)", 1, 0, Period::Nanoseconds(3_000_000)),
            ("timer.us(50)", 1, 0, Period::Nanoseconds(50_000)),
            (
                "perf.hw.branch_misses.sample(5000)",
                0,
                5,
                Period::Events(5000),
            ),
            ("cycles", 0, 0, Period::Hertz(999)),
            ("page-faults", 1, 2, Period::Events(1)),
            ("perf.sw.page_faults_maj.hz(20)", 1, 6, Period::Hertz(20)),
            (
                "perf.hw_cache.ll.write.miss",
                3,
                0x1_01_02,
                Period::Hertz(999),
            ),
            ("L1-dcache-load-misses", 3, 0x1_00_00, Period::Hertz(999)),
            (
                "perf.type(4).config(0x1c2).sample(7)",
                4,
                0x1c2,
                Period::Events(7),
            ),
            (
                "timer.jiffies(2).randomize(1)",
                1,
                0,
                Period::Nanoseconds(2 * clock::tick()),
            ),
            ("perf.hw.cpu_cycles.process", 0, 0, Period::Hertz(999)),
            ("r01c2", 4, 0x1c2, Period::Hertz(999)),
        ] {
            let event = parse(name).unwrap();
            assert_eq!(
                (&*event.name, event.kind, event.config, event.period),
                (name, kind, config, period)
            );
        }
        let event = parse(r#"perf.hw.instructions.process("/a,b:u").sample(9)"#).unwrap();
        assert_eq!(
            (event.program.as_deref(), event.period),
            (Some("/a,b:u"), Period::Events(9))
        );
    }

    #[test]
    fn modifiers_go_before_or_after_the_rate() {
        let expected = Modifiers {
            excludes_kernel: true,
            excludes_user: false,
            min_precision: 2,
        };
        for name in ["cycles:upp", "cycles:ppu.sample(9)", "cycles.sample(9):upp"] {
            assert_eq!(parse(name).unwrap().modifiers, expected, "{name}");
        }
        assert_eq!(parse("cycles:ukP").unwrap().modifiers, Modifiers::default());
    }

    #[test]
    fn optional_events_are_left_out_where_they_are_missing() {
        for (list, expected) in [
            ("cycles?, faults ?, nonsense?, cs", "faults cs"),
            ("cycles !, faults!, cs", "faults"),
            ("cs, cs", "cs"),
            (
                r#"perf.sw.cpu_clock.process("a,b"),cs"#,
                r#"perf.sw.cpu_clock.process("a,b") cs"#,
            ),
        ] {
            let events = parse_list(list, |event| !event.is_hardware()).unwrap();
            assert_eq!(
                Vec::from_iter(events.into_iter().map(|event| event.name)).join(" "),
                expected
            );
        }
    }

    #[test]
    fn mistakes_are_explained() {
        for (list, advice) in [
            (
                "perf.hw.brnach_misses.hz(5)",
                "did you mean perf.hw.branch_misses?",
            ),
            ("timer.hz(0)", "above 0"),
            ("timer.us(1)", "too fast"),
            ("cycles,,faults", "empty"),
            ("cycles?", "has none of"),
            ("cs:u", "drop :u"),
            (
                r#"process("a").function("main").return"#,
                "lineheat times -f main",
            ),
        ] {
            assert!(
                parse_list(list, |_| false).unwrap_err().contains(advice),
                "{list}"
            );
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
            let events = parse_list(&format!("timer.profile{space},{space}{name}"), |_| true).unwrap();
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
