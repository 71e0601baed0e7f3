//! Opens the perf events that take samples, as widely as this user may.
//!
//! One event for each CPU is best, because events that threads inherit miss very short processes. A
//! user who may not watch a whole CPU gets events on the target's threads instead. Each new process
//! then inherits an event with a fresh timer, so one that lives for about one period is undercounted.

use super::{Event, Settings, hardware::Cores};
use crate::{
    kernel::{
        perf::{self, Attributes, EventScope, OpenEvent, PerfEvent, SampleLayout, Stream},
        privileged, rights,
    },
    process::{Sideband, Target, procfs},
    unwind,
};
use anyhow::{Error, Result, anyhow, bail};
use lineheat_model::profile::Period;
use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;
use std::io;

const RING_BYTES: usize = 512 << 10;
const RING_BYTES_WITH_STACKS: usize = 4 << 20;
/// The limit for the rings of all CPUs together, though no ring is made smaller than [`RING_BYTES`].
const ALL_RINGS_BYTES: usize = 128 << 20;
/// How much of a stack perf is asked to copy, unless the user says otherwise.
const STACK_BYTES: u32 = 16 << 10;
/// A perf record holds at most 64 KiB.
const MAX_STACK_BYTES: u32 = 63 << 10;
/// How often attaching starts over because the target started a thread in the meantime.
const ATTACH_TRIES: usize = 5;

pub struct PerfEvents {
    /// The events that report forks, execs, mappings and exits.
    pub sideband: Sideband,
    pub samples: Stream,
    /// The metric of each of `samples.events`. The events that report context switches come last,
    /// and have no entry here.
    metrics: Vec<usize>,
    /// The metric of each event, by the id that its samples carry.
    pub metric_by_id: FxHashMap<u64, usize>,
    /// The layout of each metric's samples.
    pub layouts: Vec<SampleLayout>,
    /// Whether the events watch whole CPUs, and not single threads.
    pub system_wide: bool,
    /// Whether the user may take samples in the kernel.
    pub sees_kernel: bool,
    /// Whether some threads may have started unseen while the events were opened.
    pub may_miss_threads: bool,
}

impl PerfEvents {
    /// Opens the events. Changes to processes are reported from now on, but the sampling events are
    /// left disabled. If `bpf_copies_stacks`, perf is asked for neither stacks nor context switches.
    pub fn open(
        settings: &Settings,
        target: &Target,
        pids: &[u32],
        bpf_copies_stacks: bool,
    ) -> Result<Self> {
        let cpus = perf::online_cpus();
        let threads = || {
            if target.is_system_wide() {
                return EventScope::Everything;
            }
            let threads = pids.iter().flat_map(|&pid| threads_of(pid, target));
            EventScope::Threads(threads.collect())
        };
        let open_in =
            |scope: &EventScope| Self::open_in(scope, &threads, settings, &cpus, bpf_copies_stacks);
        if may_watch_everything() {
            return open_in(&EventScope::Everything);
        }
        if target.is_system_wide() {
            bail!(
                "cannot sample system-wide: permission denied; {}",
                rights::bpf_remedy()
            );
        }
        // A thread that starts while the events are being opened may or may not inherit them. So
        // attaching starts over until the list of threads stays the same.
        for _ in 1..ATTACH_TRIES {
            let scope = threads();
            let opened_events = open_in(&scope)?;
            if scope == threads() {
                return Ok(opened_events);
            }
        }
        Ok(Self {
            may_miss_threads: true,
            ..open_in(&threads())?
        })
    }

    /// Opens the events in `scope`. An event that BPF cannot filter is opened on the `target` alone, so
    /// that other processes do not crowd the rings.
    fn open_in(
        scope: &EventScope,
        target: &dyn Fn() -> EventScope,
        settings: &Settings,
        cpus: &[u32],
        bpf_copies_stacks: bool,
    ) -> Result<Self> {
        let needs_copy =
            |event: &Event| settings.stacks && (!bpf_copies_stacks || event.is_tracepoint());
        let mut sideband = Sideband::new(cpus).map_err(explain_rings)?;
        sideband.watch(scope).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => {
                anyhow!("cannot attach: {error}; use sudo, or run as the target's user")
            }
            _ => explain_rings(error),
        })?;
        let affordable = (ALL_RINGS_BYTES / cpus.len().next_power_of_two()).max(RING_BYTES);
        let size = if settings.events.iter().any(needs_copy) {
            RING_BYTES_WITH_STACKS.min(affordable)
        } else {
            RING_BYTES
        };
        let sees_kernel = sees_kernel();
        let mut opened_events = Self {
            sideband,
            sees_kernel,
            samples: Stream::new(cpus, size, |size| size / 4).map_err(explain_rings)?,
            metrics: Vec::new(),
            may_miss_threads: false,
            metric_by_id: FxHashMap::default(),
            layouts: Vec::new(),
            system_wide: *scope == EventScope::Everything,
        };
        let cores = Cores::of_this_machine();
        for (metric, event) in settings.events.iter().enumerate() {
            if (event.is_in_kernel() || event.modifiers.excludes_user) && !sees_kernel {
                bail!(
                    "cannot sample {}, which happens in the kernel: permission denied; {}",
                    event.name,
                    rights::bpf_remedy()
                );
            }
            let stack_bytes = needs_copy(event).then(|| {
                settings
                    .stack_bytes
                    .unwrap_or(STACK_BYTES)
                    .min(MAX_STACK_BYTES)
            });
            let attributes = attributes(event, stack_bytes, sees_kernel);
            opened_events.layouts.push(SampleLayout::of(&attributes));
            // The privileged helper refuses to copy the stacks of processes that are not the target's.
            let is_for_target_only =
                event.is_tracepoint() || (stack_bytes.is_some() && privileged::has_helper());
            let scope = if is_for_target_only { &target() } else { scope };
            let variants = |cpu| cores.variants(event, attributes, Some(cpu));
            for opened in opened_events
                .samples
                .add_best(variants, scope)
                .map_err(|error| explain_event(event, error))?
            {
                opened_events.metrics.push(metric);
                opened_events
                    .metric_by_id
                    .insert(opened.event.id()?, metric);
            }
        }
        if settings.wall && !bpf_copies_stacks {
            let mut switches = perf::dummy();
            switches.set_context_switch(1);
            let samples = &mut opened_events.samples;
            samples.add(switches, &target()).map_err(explain_rings)?;
        }
        Ok(opened_events)
    }

    /// Returns the events that sample one metric.
    pub fn opened_for(&self, metric: usize) -> impl Iterator<Item = &OpenEvent> {
        self.samples
            .events
            .iter()
            .zip(&self.metrics)
            .filter(move |(_, of)| **of == metric)
            .map(|(opened, _)| opened)
    }
}

fn threads_of(pid: u32, target: &Target) -> Vec<u32> {
    if matches!(target, Target::Command(_)) {
        vec![pid]
    } else {
        procfs::live_threads(pid)
    }
}

pub fn may_watch_everything() -> bool {
    PerfEvent::open(perf::dummy(), None, perf::online_cpus().first().copied()).is_ok()
}

fn sees_kernel() -> bool {
    let mut attributes = perf::dummy();
    attributes.set_exclude_kernel(0);
    PerfEvent::open(attributes, Some(0), None).is_ok()
}

/// Checks that this machine can sample `event` in one of this user's programs.
pub fn check(event: &Event) -> Result<()> {
    let variants = Cores::of_this_machine().variants(event, attributes(event, None, false), None);
    PerfEvent::open_best(&variants, Some(0), None)
        .map(drop)
        .map_err(|error| explain_event(event, error))
}

fn attributes(event: &Event, stack_bytes: Option<u32>, sees_kernel: bool) -> Attributes {
    let mut attributes = perf::attributes(event.kind, event.config);
    let (Period::Nanoseconds(rate) | Period::Events(rate) | Period::Hertz(rate)) = event.period;
    attributes.sample_period = rate;
    // The period is asked for only where it varies. With a fixed period, asking for it would make the
    // kernel sample every occurrence of a software event.
    if event.is_weighted() {
        attributes.set_freq(1);
        attributes.sample_type |= u64::from(abi::PERF_SAMPLE_PERIOD);
    }
    attributes.set_exclude_kernel(u64::from(!sees_kernel || event.modifiers.excludes_kernel));
    attributes.set_exclude_user(u64::from(event.modifiers.excludes_user));
    // The kernel attaches a BPF program that reads stacks to a precise event only if that event has a
    // callchain.
    if event.is_hardware() {
        attributes.sample_type |= u64::from(abi::PERF_SAMPLE_CALLCHAIN);
        attributes.sample_max_stack = 1;
    }
    // Some PMUs refuse `exclude_idle`, and their counters stop on an idle CPU anyway.
    attributes.set_exclude_idle(u64::from(event.kind == abi::PERF_TYPE_SOFTWARE));
    if stack_bytes.is_some() || event.is_in_kernel() {
        attributes.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER);
        attributes.sample_regs_user = unwind::PERF_REGISTER_MASK;
    }
    if let Some(bytes) = stack_bytes {
        attributes.sample_type |= u64::from(abi::PERF_SAMPLE_STACK_USER);
        attributes.sample_stack_user = bytes;
    }
    attributes
}

/// Adds the likely remedy to an error from opening events or mapping their rings.
fn explain_rings(error: io::Error) -> Error {
    let remedy = match error.raw_os_error() {
        None => "the limit on locked memory is too low; raise it with `ulimit -l`, or use sudo"
            .to_owned(),
        Some(libc::EINVAL | libc::E2BIG) => "lineheat needs Linux 6.1 or later".to_owned(),
        Some(libc::EMFILE) => "raise the limit with `ulimit -Hn`, or use sudo".to_owned(),
        Some(libc::ESRCH) => "the target has ended".to_owned(),
        Some(_) => rights::perf_remedy(),
    };
    anyhow!("cannot open perf events: {error}; {remedy}")
}

/// Adds the likely remedy to an error from opening one sampling event.
fn explain_event(event: &Event, error: io::Error) -> Error {
    let name = &event.name;
    let fastest = rights::kernel_setting("perf_event_max_sample_rate")
        .and_then(|rate| u64::try_from(rate).ok());
    match (error.raw_os_error(), event.period, fastest) {
        (Some(libc::EINVAL), Period::Hertz(hertz), Some(fastest)) if hertz > fastest => {
            anyhow!(
                "cannot sample {name}: kernel.perf_event_max_sample_rate is {fastest}; use .hz({fastest}) or less"
            )
        }
        (Some(libc::EOPNOTSUPP | libc::EINVAL), ..) if event.modifiers.min_precision != 0 => {
            anyhow!(
                "cannot sample {name}: this CPU is not that precise; drop :p, and the best that it has is used"
            )
        }
        (Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL), ..) => anyhow!(
            "cannot sample {name}: this CPU has no such counter, or a virtual machine hides it; use -e timer.profile"
        ),
        _ => explain_rings(error),
    }
}
