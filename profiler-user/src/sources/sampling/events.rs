//! Parsing the events of `-e`, in both SystemTap's spelling and perf's.

use super::{
    catalogue::{EventCode, catalogue},
    tracepoint,
};
use crate::kernel::clock;
use lineheat_model::profile::{Accuracy, Metric, Period, Unit};
use perf_event_open_sys::bindings as abi;

/// The rate is not 1,000 Hz, so that samples stay out of step with the kernel's tick and with
/// programs' own timers.
const DEFAULT_HERTZ: u64 = 999;
const SECOND: u64 = 1_000_000_000;
/// The kernel refuses a period whose top bit is set.
const MAX_PERIOD: u64 = i64::MAX as u64;
/// The kernel would silently lengthen a shorter period.
const SHORTEST_TIMER_NS: u64 = 10_000;

/// An event to sample. `kind` and `config` are the `type` and `config` of its perf attributes.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The name as the user typed it.
    pub name: String,
    pub kind: u32,
    pub config: u64,
    pub period: Period,
    pub modifiers: Modifiers,
    /// The program that `.process("PATH")` names.
    pub program: Option<String>,
}

/// The effect of perf's modifiers `:u`, `:k` and `:p`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Modifiers {
    pub excludes_kernel: bool,
    pub excludes_user: bool,
    pub min_precision: u8,
}

impl Event {
    pub fn metric(&self) -> Metric {
        if self.is_weighted() {
            Metric {
                accuracy: Accuracy::Weighted {
                    samples: 0,
                    events: 0,
                },
                ..Metric::exact(&self.name, Unit::named("events"))
            }
        } else {
            Metric {
                accuracy: Accuracy::Sampled(self.period),
                ..Metric::exact(&self.name, Unit::named("samples"))
            }
        }
    }

    /// Whether each sample has a period of its own.
    pub fn is_weighted(&self) -> bool {
        matches!(self.period, Period::Hertz(_))
    }

    pub fn is_tracepoint(&self) -> bool {
        self.kind == abi::PERF_TYPE_TRACEPOINT
    }

    /// Whether the event needs one of the CPU's hardware counters.
    pub fn is_hardware(&self) -> bool {
        !matches!(
            self.kind,
            abi::PERF_TYPE_SOFTWARE | abi::PERF_TYPE_TRACEPOINT | abi::PERF_TYPE_BREAKPOINT
        )
    }

    /// Returns the period in nanoseconds, if the event is a timer that fires in both user and
    /// kernel code.
    pub fn unfiltered_timer_period(&self) -> Option<u64> {
        match self.period {
            Period::Nanoseconds(period)
                if !self.modifiers.excludes_kernel && !self.modifiers.excludes_user =>
            {
                Some(period)
            }
            _ => None,
        }
    }

    /// Whether the event happens only in the kernel. Such an event is attributed to the user code
    /// that entered the kernel.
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

/// Parses a list of events that are separated by commas.
///
/// As in SystemTap, a suffix makes an event optional. `a?,b` uses `a` only if it `is_available`,
/// and uses `b` in any case. `a!,b` uses `a` if it is available, and `b` otherwise.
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
        let is_optional = name != item;
        let event = match parse(name) {
            Ok(event) if !is_optional || is_available(&event) => event,
            Err(error) if !is_optional => return Err(error),
            _ => continue,
        };
        if !events.contains(&event) {
            events.push(event);
        }
        if item.ends_with('!') {
            break;
        }
    }
    if events.is_empty() {
        return Err(format!(
            "this machine has none of {list}; end the list with timer.profile"
        ));
    }
    Ok(events)
}

/// Splits at the commas that are outside double quotes.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    list.split(move |character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    })
}

/// How often the user asks for a sample.
#[derive(Clone, Copy)]
enum Rate {
    Hertz(u64),
    /// One sample for this many events. For a clock, an event is a nanosecond.
    Every(u64),
}

fn parse(name: &str) -> Result<Event, String> {
    refuse_function_probe(name)?;
    let parts = EventParts::split(name)?;
    let code = match tracepoint::parse(parts.base) {
        Some(tracepoint) => EventCode {
            kind: abi::PERF_TYPE_TRACEPOINT,
            config: tracepoint.id()?,
        },
        None => identify(parts.base).ok_or_else(|| {
            format!(
                "unknown event {name}; did you mean {}?",
                nearest(parts.base)
            )
        })?,
    };
    let period = period_of(code, parts.rate);
    if matches!(period, Period::Nanoseconds(..SHORTEST_TIMER_NS)) {
        return Err(format!(
            "event {name} is too fast; the fastest timer is timer.us({})",
            SHORTEST_TIMER_NS / 1000
        ));
    }
    let event = Event {
        name: name.to_owned(),
        kind: code.kind,
        config: code.config,
        period,
        modifiers: parts.modifiers.unwrap_or_default(),
        program: parts.program.map(str::to_owned),
    };
    if event.is_in_kernel() && event.modifiers.excludes_kernel {
        return Err(format!(
            "event {name} would never happen, since it is the kernel's; drop :u"
        ));
    }
    Ok(event)
}

/// Points a user who gives one of SystemTap's `process.function` probes to the right command.
fn refuse_function_probe(name: &str) -> Result<(), String> {
    let probe = name
        .split_once(".function(")
        .or(name.split_once(".statement("));
    if name.starts_with("process")
        && let Some((_, argument)) = probe
    {
        let function = shell_words::quote(argument.split('"').nth(1).unwrap_or("FUNCTION"));
        return Err(format!(
            "{name} is a probe, which -e does not take; `lineheat times -f {function}` counts its lines"
        ));
    }
    Ok(())
}

/// An event's name, split into its base and its suffixes.
struct EventParts<'a> {
    /// The whole name, for messages.
    name: &'a str,
    base: &'a str,
    rate: Option<Rate>,
    modifiers: Option<Modifiers>,
    program: Option<&'a str>,
}

impl<'a> EventParts<'a> {
    /// Takes suffixes off the end until none is left, because they may come in any order.
    fn split(name: &'a str) -> Result<Self, String> {
        let mut parts = Self {
            name,
            base: name,
            rate: None,
            modifiers: None,
            program: None,
        };
        while parts.take_modifiers()
            || parts.take_process()
            || parts.take_randomize()
            || parts.take_rate()?
        {}
        Ok(parts)
    }

    /// Takes `:u`, `:k`, `:p` or a combination. Like each `take_` method, it returns whether the
    /// base ended in its suffix.
    fn take_modifiers(&mut self) -> bool {
        if self.modifiers.is_none()
            && let Some((rest, letters)) = self.base.rsplit_once(':')
            && let Some(modifiers) = parse_modifiers(letters)
        {
            self.base = rest;
            self.modifiers = Some(modifiers);
            return true;
        }
        false
    }

    /// Takes `.process("PATH")`, or a bare `.process`, which means the target.
    fn take_process(&mut self) -> bool {
        if let Some(head) = self.base.strip_suffix("\")")
            && let Some((rest, path)) = head.rsplit_once(".process(\"")
        {
            self.base = rest;
            self.program = Some(path);
            return true;
        }
        if let Some(rest) = self.base.strip_suffix(".process")
            && rest.starts_with("perf.")
        {
            self.base = rest;
            return true;
        }
        false
    }

    /// Takes `.randomize(N)` and ignores it, because perf's timers cannot vary their period.
    fn take_randomize(&mut self) -> bool {
        if let Some(call) = Call::at_end_of(self.base)
            && call.function == "randomize"
            && number(call.argument).is_some()
        {
            self.base = call.receiver;
            return true;
        }
        false
    }

    /// Takes `.hz(N)`, `.sample(N)`, or the unit of a timer, as in `timer.ms(N)`.
    fn take_rate(&mut self) -> Result<bool, String> {
        let Some(call) = Call::at_end_of(self.base).filter(|_| self.rate.is_none()) else {
            return Ok(false);
        };
        let rate = match call.function {
            "hz" => Rate::Hertz(self.positive(call.argument)?),
            "sample" => Rate::Every(self.positive(call.argument)?),
            unit if call.receiver == "timer"
                && let Some(scale) = nanoseconds_in(unit) =>
            {
                let count = self.positive(call.argument)?;
                Rate::Every(count.saturating_mul(scale).min(MAX_PERIOD))
            }
            _ => return Ok(false),
        };
        self.rate = Some(rate);
        // SystemTap's timers are `timer.profile` at other rates. It has no `timer.sample(N)`.
        let is_timer =
            matches!(call.receiver, "timer" | "timer.profile.freq") && call.function != "sample";
        self.base = if is_timer {
            "timer.profile"
        } else {
            call.receiver
        };
        Ok(true)
    }

    fn positive(&self, text: &str) -> Result<u64, String> {
        match number(text) {
            Some(number @ 1..=MAX_PERIOD) => Ok(number),
            _ => Err(format!(
                "event {} needs a whole number above 0, not '{text}'",
                self.name
            )),
        }
    }
}

/// Turns the user's `rate`, or else the event's default rate, into a period.
fn period_of(code: EventCode, rate: Option<Rate>) -> Period {
    let clocks = [abi::PERF_COUNT_SW_CPU_CLOCK, abi::PERF_COUNT_SW_TASK_CLOCK].map(u64::from);
    let is_software = code.kind == abi::PERF_TYPE_SOFTWARE;
    let is_clock = is_software && clocks.contains(&code.config);
    // Faults, switches and tracepoints are rare enough to sample every one.
    let is_rare = (is_software && !is_clock) || code.kind == abi::PERF_TYPE_TRACEPOINT;
    let default = if is_rare {
        Rate::Every(1)
    } else {
        Rate::Hertz(DEFAULT_HERTZ)
    };
    match rate.unwrap_or(default) {
        Rate::Hertz(hertz) if is_clock => Period::Nanoseconds(SECOND / hertz),
        Rate::Every(nanoseconds) if is_clock => Period::Nanoseconds(nanoseconds),
        Rate::Hertz(hertz) => Period::Hertz(hertz),
        Rate::Every(events) => Period::Events(events),
    }
}

/// Parses the letters after an event's colon. `P` asks for the best precision, which is the default
/// anyway.
fn parse_modifiers(letters: &str) -> Option<Modifiers> {
    let is_known = |letter| "ukpP".contains(letter);
    let precision = letters.matches('p').count();
    if letters.is_empty() || !letters.chars().all(is_known) || precision > 3 {
        return None;
    }
    let user = letters.contains('u');
    let kernel = letters.contains('k');
    Some(Modifiers {
        excludes_kernel: user && !kernel,
        excludes_user: kernel && !user,
        min_precision: precision as u8,
    })
}

/// The parts of `receiver.function(argument)`.
struct Call<'a> {
    receiver: &'a str,
    function: &'a str,
    argument: &'a str,
}

impl<'a> Call<'a> {
    fn at_end_of(text: &'a str) -> Option<Self> {
        let (head, argument) = text.strip_suffix(')')?.rsplit_once('(')?;
        let (receiver, function) = head.rsplit_once('.')?;
        Some(Self {
            receiver,
            function,
            argument: argument.trim(),
        })
    }
}

/// Parses a decimal number, or a hexadecimal one that starts with `0x`.
fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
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

/// Looks up the base of any event but a tracepoint.
fn identify(base: &str) -> Option<EventCode> {
    if base == "timer.profile" || base == "timer.profile.tick" {
        return Some(EventCode {
            kind: abi::PERF_TYPE_SOFTWARE,
            config: abi::PERF_COUNT_SW_CPU_CLOCK.into(),
        });
    }
    if let Some(event) = catalogue().iter().find(|event| event.name == base) {
        return Some(event.code);
    }
    parse_type_and_config(base).or_else(|| parse_raw(base))
}

/// Parses SystemTap's `perf.type(N).config(M)`.
fn parse_type_and_config(base: &str) -> Option<EventCode> {
    let config = Call::at_end_of(base).filter(|call| call.function == "config")?;
    let kind = Call::at_end_of(config.receiver)
        .filter(|call| call.receiver == "perf" && call.function == "type")?;
    Some(EventCode {
        kind: number(kind.argument)?.try_into().ok()?,
        config: number(config.argument)?,
    })
}

/// Parses perf's raw form, such as `r01c2`.
fn parse_raw(base: &str) -> Option<EventCode> {
    let config = u64::from_str_radix(base.strip_prefix('r')?, 16).ok()?;
    Some(EventCode {
        kind: abi::PERF_TYPE_RAW,
        config,
    })
}

/// Returns the known name that is most like `unknown`.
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
        .chain(catalogue().into_iter().map(|event| event.name));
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
            named in prop::sample::select(catalogue()),
            period in 10_000..1u64 << 40,
            space in " {0,2}",
        ) {
            let name = format!("{}.sample({period})", named.name);
            let events = parse_list(&format!("timer.profile{space},{space}{name}"), |_| true).unwrap();
            prop_assert_eq!((&events[1].name, events[1].kind, events[1].config), (&name, named.code.kind, named.code.config));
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
