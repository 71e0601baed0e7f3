//! Sampling on timers and counters: with BPF where allowed, else with plain perf events.

mod catalogue;
pub(super) mod copies;
pub mod events;
mod hardware;
pub mod hits;
mod kernel;
mod reader;
mod sources;
mod tracepoint;

pub use events::Event;
pub use kernel::check_bpf;
pub use sources::check;

use crate::{
    kernel::{
        clock,
        perf::{self, drain_in_order},
        priority::Priority,
        rights,
    },
    locate::Finder,
    process::{Code, Target, live},
    recording::Recording,
    unwind::Unwinder,
};
use crate::{
    sources::{
        Collected, Collector, Next,
        waits::{self, Waits},
    },
    stacks::{Recorder, context::UnwindContext},
};
use anyhow::{Context, Result};
use kernel::KernelCounts;
use lineheat_model::profile::{Profile, Run, Timeline};
use lineheat_records::stacks::WAKEUP_FRACTION;
use reader::{Counter, Reader};
use sources::Sources;
use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

/// The kernel's counts are looked at soon, so that work on debuginfo can start, and then less and less often.
const FIRST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// Between readings, while stacks are finished from the live threads.
const WHILE_FINISHING: Duration = Duration::from_millis(2);
/// Whole stacks can fill their ring in milliseconds, so their reader goes first.
const NICENESS: i32 = -10;
const LOST_CHANGES: &str =
    "processes started faster than lineheat could follow, so some of their hits are missing";

pub struct Settings {
    pub events: Vec<Event>,
    /// Whether callers are wanted.
    pub stacks: bool,
    /// The most to copy of a stack, if not the default.
    pub stack_bytes: Option<u32>,
    /// Whether all of each thread's time is wanted. It takes stacks, and a timer among the events.
    pub wall: bool,
    /// Hits that do not fit into the kernel's map come through the rings.
    pub map_entries: u32,
    /// Whether the run gets a timeline.
    pub keeps_time: bool,
    /// Whether it has no end, and is [cut](Sampler::cut) into slices. It then keeps time, tells containers apart, and
    /// has the kernel as a function that the user's code calls.
    pub is_continuous: bool,
    /// For the unwind tables in debug files. It must not wait for servers.
    pub finder: Arc<Finder>,
}

impl Settings {
    /// The event that divides running time among stacks, with its period.
    fn wall_timer(&self) -> Option<(usize, u64)> {
        self.events
            .iter()
            .enumerate()
            .filter(|_| self.wall)
            .find_map(|(at, event)| Some((at, event.whole_timer()?)))
    }
}

pub struct Sampler<'a> {
    sources: Sources,
    reader: Reader<'a>,
    note: Option<String>,
    has_lost_changes: bool,
    /// By event: how many of the samples that were lost are accounted for.
    lost: Vec<u64>,
    interval: Duration,
    last_look: Instant,
    _priority: Option<Priority>,
}

impl<'a> Sampler<'a> {
    pub fn new(settings: &'a Settings, target: &Target, pids: &[u32]) -> Result<Self> {
        // BPF starts to follow forks first, so that it knows every process that user space will.
        let kernel = (sources::may_watch_everything() && rights::allow_bpf())
            .then(|| KernelCounts::load(settings, pids));
        let has_copies = matches!(&kernel, Some(Ok(kernel)) if kernel.copies.is_some());
        let mut sources = Sources::open(settings, target, pids, has_copies)?;
        let kernel = match kernel.map(|kernel| kernel?.attach(&sources, settings)) {
            Some(Err(error)) if has_copies => {
                return Err(error.context("cannot attach the BPF sampler"));
            }
            kernel => kernel,
        };
        let note = note(kernel.as_ref(), &sources, settings);
        let mut kernel = kernel.and_then(Result::ok);
        let waits = settings.wall_timer().map(|(timer, period)| {
            let command = matches!(target, Target::Command(_)).then(|| pids[0]);
            let plan = waits::Plan {
                first_metric: settings.events.len(),
                timer,
                period,
                command,
                sees_kernel: sources.sees_kernel,
            };
            Waits::new(
                plan,
                kernel.as_mut().and_then(|kernel| kernel.scheduler.take()),
            )
        });
        let finder = Arc::clone(&settings.finder);
        let debug_file_of = move |code: &Code| {
            let (module, binary) = code.describe();
            finder.debug_files(&module, &binary).dwarf
        };
        let reader = Reader {
            metric_by_id: std::mem::take(&mut sources.metric_by_id),
            processes: live::track(target, pids)?,
            kernel,
            unwinder: Unwinder::new(Box::new(debug_file_of)),
            counter: Counter {
                settings,
                layouts: std::mem::take(&mut sources.layouts),
                waits,
                completer: Default::default(),
                start: 0,
            },
            throttlings: 0,
        };
        let interval = FIRST_INTERVAL;
        let last_look = Instant::now();
        let _priority = has_copies.then(|| Priority::raise(NICENESS));
        Ok(Self {
            sources,
            reader,
            note,
            has_lost_changes: false,
            lost: vec![0; settings.events.len()],
            interval,
            last_look,
            _priority,
        })
    }

    fn copies(&self) -> Option<&copies::Copies> {
        self.reader.kernel.as_ref()?.copies.as_ref()
    }

    /// The events that lost samples since the last call, each with how many.
    fn take_lost(&mut self) -> Result<Vec<(usize, u64)>> {
        let mut all = vec![0; self.lost.len()];
        for (opened, &metric) in self
            .sources
            .samples
            .events
            .iter()
            .zip(&self.sources.metrics)
        {
            if let Some(lost) = all.get_mut(metric) {
                *lost += self.sources.samples.overflow(opened)?;
            }
        }
        let new = all
            .into_iter()
            .zip(&mut self.lost)
            .map(|(all, known)| all.saturating_sub(std::mem::replace(known, all)));
        Ok(new.enumerate().filter(|&(_, lost)| lost != 0).collect())
    }

    /// Takes what was counted since the last cut, and goes on with an empty recorder. Of all that was seen, only
    /// the processes that still run are remembered.
    pub fn cut(&mut self, recorder: &mut Recorder) -> Result<Recording> {
        self.read_rings(recorder);
        let mut full = std::mem::replace(recorder, Recorder::new(self.empty_profile()));
        let lost = self
            .take_lost()?
            .into_iter()
            .map(|(metric, lost)| hits::add_lost(&mut full.builder, metric, lost));
        let warnings = lost.collect();
        let Reader {
            processes,
            unwinder,
            counter,
            ..
        } = &mut self.reader;
        let elapsed = Duration::from_nanos(clock::now().saturating_sub(counter.start));
        counter.start = counter.start + elapsed.as_nanos() as u64;
        counter.completer = Default::default();
        let run = full.builder.run();
        run.start = SystemTime::UNIX_EPOCH
            .elapsed()
            .ok()
            .map(|now| now.saturating_sub(elapsed));
        run.elapsed = Some(elapsed);
        run.warnings = warnings;
        if std::mem::take(&mut self.has_lost_changes) {
            run.mark_incomplete(LOST_CHANGES.to_owned());
        }
        let slice = full.finish();
        let mapped = processes.leave(&slice.profile);
        unwinder.retain(|code| mapped.contains(code));
        Ok(slice)
    }

    /// Returns whether more records are waiting.
    fn read_rings(&mut self, recorder: &mut Recorder) -> bool {
        // This takes the wakeup, so that only later events cause another.
        self.copies().inspect(|copies| _ = copies.ring.head());
        let now = clock::now();
        let rings = self
            .sources
            .sideband
            .stream
            .rings
            .iter_mut()
            .chain(&mut self.sources.samples.rings);
        let is_behind = drain_in_order(rings, |record| self.reader.read(record, recorder));
        self.reader.read_copies(now, recorder);
        is_behind
            || self
                .copies()
                .is_some_and(|copies| copies.ring.is_past_wakeup(WAKEUP_FRACTION))
    }
}

/// What the rights or the kernel do not allow.
fn note(
    kernel: Option<&Result<KernelCounts>>,
    sources: &Sources,
    settings: &Settings,
) -> Option<String> {
    let wall = if settings.wall {
        ", with no critical path, no wakers and no lines for short waits"
    } else {
        ""
    };
    Some(match kernel {
        Some(Ok(kernel)) => {
            format!(
                "stacks are copied only in part{wall}, since BPF cannot copy them: {:#}",
                kernel.lack.as_ref()?
            )
        }
        Some(Err(error)) => {
            format!(
                "the kernel refused BPF ({}), so plain perf events are used{wall}",
                error.root_cause()
            )
        }
        None if sources.system_wide => format!(
            "plain perf events are used{wall}; for BPF, {}",
            rights::bpf_remedy()
        ),
        None if settings.wall => {
            format!(
                "plain perf events are used{wall} or kernel time; for BPF, {}",
                rights::bpf_remedy()
            )
        }
        None => format!(
            "plain perf events are used, which miss kernel time and very short processes; for BPF, {}",
            rights::bpf_remedy()
        ),
    })
}

impl Collector for Sampler<'_> {
    type Extra = ();

    fn empty_profile(&self) -> Profile {
        let Counter {
            settings, waits, ..
        } = &self.reader.counter;
        let run = Run {
            collector: if self.reader.kernel.is_some() {
                "bpf"
            } else {
                "perf"
            }
            .to_owned(),
            sees_kernel: self.sources.sees_kernel,
            has_callers: settings.stacks,
            timeline: (settings.keeps_time || settings.is_continuous).then(Timeline::default),
            ..Run::default()
        };
        let mut metrics: Vec<_> = settings.events.iter().map(Event::metric).collect();
        let Some(waits) = waits else {
            return Profile::of_run(run, metrics, (0..settings.events.len()).collect());
        };
        metrics.extend(waits.metrics());
        let (margin, ranked) = waits.margin_and_ranked();
        Profile {
            ranked: Some(ranked),
            ..Profile::of_run(run, metrics, vec![margin])
        }
    }

    fn note(&self) -> Option<String> {
        self.note.clone()
    }

    fn start(&mut self, now: u64) -> Result<()> {
        self.reader.counter.start = now;
        if let Some(waits) = &mut self.reader.counter.waits {
            waits.start(now);
            self.copies()
                .map(|copies| copies.count_waits_since(now))
                .transpose()?;
        }
        self.sources
            .samples
            .set_enabled(true)
            .context("cannot start sampling")
    }

    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        let rings = self
            .sources
            .sideband
            .stream
            .rings
            .iter()
            .chain(&self.sources.samples.rings);
        rings
            .map(AsFd::as_fd)
            .chain(self.copies().map(|copies| copies.ring.as_fd()))
            .collect()
    }

    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next> {
        let now = clock::now();
        self.reader
            .counter
            .waits
            .iter_mut()
            .for_each(Waits::before_reading);
        let is_behind = self.read_rings(recorder);
        let Reader {
            processes,
            kernel,
            unwinder,
            counter,
            ..
        } = &mut self.reader;
        let patience = counter.waits.as_mut().and_then(|waits| {
            waits.poll(&mut UnwindContext {
                processes,
                unwinder,
                recorder,
            })
        });
        let is_finishing = counter
            .completer
            .last_needed
            .is_some_and(|at| at.elapsed() < LONGEST_INTERVAL);
        let patience = patience.or(is_finishing.then_some(WHILE_FINISHING));
        if self.last_look.elapsed() >= self.interval {
            if self.sources.sideband.lost_more() {
                self.has_lost_changes = true;
                live::catch_up(processes);
            }
            let pending = kernel
                .as_mut()
                .map(|kernel| kernel.drain(Some(now), processes, recorder))
                .transpose()?;
            let pending = pending.unwrap_or_default();
            processes.tidy(now, |code| {
                kernel::padded_id(code).is_some_and(|id| pending.contains(&id))
            });
            self.interval = (self.interval * 3 / 2).min(LONGEST_INTERVAL);
            self.last_look = Instant::now();
        }
        let changed = std::mem::take(&mut processes.changed);
        if let Some(kernel) = kernel {
            kernel.decide(&changed, processes, recorder);
        }
        let next_look = self.interval.saturating_sub(self.last_look.elapsed());
        Ok(Next::PollWithin(if is_behind {
            Duration::ZERO
        } else {
            patience.unwrap_or(next_look).min(next_look)
        }))
    }

    fn finish(mut self, mut recorder: Recorder) -> Result<Collected<()>> {
        self.copies()
            .map(|copies| copies.count_waits_since(0))
            .transpose()?;
        self.sources
            .samples
            .set_enabled(false)
            .context("cannot stop sampling")?;
        self.read_rings(&mut recorder);
        let lost = self.take_lost()?;
        let has_lost_changes = self.has_lost_changes || self.sources.sideband.lost_more();
        let Self {
            sources, reader, ..
        } = self;
        let Reader {
            mut processes,
            mut kernel,
            mut unwinder,
            counter,
            throttlings,
            ..
        } = reader;
        if let Some(kernel) = &mut kernel {
            kernel.drain(None, &processes, &mut recorder)?;
        }
        // Each lasts until the next tick. An event with a frequency starts at a period of 1, which may cause one.
        let at_start = sources.samples.events.len() as u64
            * u64::from(counter.settings.events.iter().any(Event::is_weighted));
        let throttled = Duration::from_nanos(throttlings.saturating_sub(at_start) * clock::tick());
        let was_throttled = throttled > recorder.builder.run().elapsed.unwrap_or_default() / 100;
        let mut gaps = Vec::new();
        if was_throttled {
            gaps.push(
                "the kernel throttled sampling, so counts are too low; choose a lower rate with -e"
                    .to_owned(),
            );
        }
        if has_lost_changes {
            gaps.push(LOST_CHANGES.to_owned());
        }
        if perf::online_cpus()
            .iter()
            .any(|cpu| !sources.samples.cpus.contains(cpu))
        {
            gaps.push(
                "a CPU came online during the recording, and was not sampled; record again"
                    .to_owned(),
            );
        }
        let mut warnings = Vec::new();
        warnings.extend(
            lost.into_iter()
                .map(|(metric, lost)| hits::add_lost(&mut recorder.builder, metric, lost)),
        );
        for (metric, event) in counter
            .settings
            .events
            .iter()
            .enumerate()
            .filter(|(_, event)| event.is_hardware())
        {
            let share = hardware::share_counted(sources.opened_for(metric), !sources.system_wide)?;
            warnings.extend(hits::scale_up(&mut recorder.builder, metric, share));
            let mut lacking = sources.samples.cpus.clone();
            lacking.retain(|&cpu| sources.opened_for(metric).all(|opened| opened.cpu != cpu));
            if !lacking.is_empty() {
                let name = &event.name;
                let count = lacking.len();
                gaps.push(format!(
                    "{count} CPUs have no counter for {name}; keep the target off them with taskset"
                ));
            }
        }
        if sources.may_miss_threads {
            gaps.push(format!(
                "threads kept starting while lineheat attached, and some may be missed; {}",
                rights::bpf_remedy()
            ));
        }
        for reason in gaps {
            recorder.builder.run().mark_incomplete(reason);
        }
        if let Some(waits) = counter.waits {
            let context = &mut UnwindContext {
                processes: &mut processes,
                unwinder: &mut unwinder,
                recorder: &mut recorder,
            };
            warnings.extend(waits.finish(context)?);
        }
        Ok(Collected {
            recording: recorder.finish(),
            warnings,
            extra: (),
            teardown: Box::new((sources, kernel)),
        })
    }
}
