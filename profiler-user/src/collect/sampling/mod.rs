//! Sampling on timers and counters: with BPF where allowed, else with plain perf events.

pub mod events;
mod hits;
mod kernel;
mod reader;
mod sources;

pub use events::Event;
pub use kernel::check_bpf;
pub use sources::check;

use super::{Collected, Collector, Next, Recorder};
use crate::{
    kernel::{clock, perf::drain_in_order, rights},
    process::{Target, live},
    profile::{Profile, Run, Timeline},
    unwind::Unwinder,
};
use anyhow::{Context, Result};
use kernel::KernelCounts;
use reader::Reader;
use sources::Sources;
use std::{
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

/// The kernel's counts are looked at soon, so that work on debuginfo can start, and then less and less often.
const FIRST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// With time kept, nearly every sample takes an entry of the map until it is drained.
const LONGEST_TIMED_INTERVAL: Duration = Duration::from_millis(250);

pub struct Settings {
    pub events: Vec<Event>,
    /// How much of the stack to copy for each sample, if callers are wanted.
    pub stack_bytes: Option<u32>,
    /// Hits that do not fit into the kernel's map come through the rings.
    pub map_entries: u32,
    /// Whether the run gets a timeline.
    pub keeps_time: bool,
}

pub struct Sampler<'a> {
    sources: Sources,
    reader: Reader<'a>,
    note: Option<String>,
    has_lost_changes: bool,
    interval: Duration,
    last_look: Instant,
}

impl<'a> Sampler<'a> {
    pub fn new(settings: &'a Settings, target: &Target, pids: &[u32]) -> Result<Self> {
        // BPF starts to follow forks first, so that it knows every process that user space will.
        let kernel =
            (sources::may_watch_everything() && rights::allow_bpf()).then(|| KernelCounts::load(settings, pids));
        let mut sources = Sources::open(settings, target, pids)?;
        let kernel = kernel.map(|kernel| kernel?.attach(&sources, settings));
        let note = match &kernel {
            Some(Ok(_)) => None,
            Some(Err(error)) => {
                Some(format!("the kernel refused BPF ({}), so plain perf events are used", error.root_cause()))
            }
            None if sources.system_wide => {
                Some(format!("plain perf events are used; for BPF, {}", rights::bpf_remedy()))
            }
            None => Some(format!(
                "plain perf events are used, which miss kernel time and very short processes; for BPF, {}",
                rights::bpf_remedy()
            )),
        };
        let reader = Reader {
            settings,
            metric_by_id: std::mem::take(&mut sources.metric_by_id),
            processes: live::track(target, pids)?,
            kernel: kernel.and_then(Result::ok),
            unwinder: settings.stack_bytes.map(|_| Unwinder::default()),
            frames: Vec::new(),
            was_throttled: false,
            start: 0,
        };
        Ok(Self { sources, reader, note, has_lost_changes: false, interval: FIRST_INTERVAL, last_look: Instant::now() })
    }

    /// Returns whether more records are waiting.
    fn read_rings(&mut self, recorder: &mut Recorder) -> bool {
        let rings = self.sources.sideband.stream.rings.iter_mut().chain(&mut self.sources.samples.rings);
        drain_in_order(rings, |record| self.reader.read(record, recorder))
    }
}

impl Collector for Sampler<'_> {
    type Extra = ();

    fn empty_profile(&self) -> Profile {
        let Reader { settings, kernel, unwinder, .. } = &self.reader;
        let run = Run {
            collector: if kernel.is_some() { "bpf" } else { "perf" }.to_owned(),
            sees_kernel: self.sources.sees_kernel,
            has_callers: unwinder.is_some(),
            timeline: settings.keeps_time.then(Timeline::default),
            ..Run::default()
        };
        Profile::of_run(run, settings.events.iter().map(Event::metric).collect(), (0..settings.events.len()).collect())
    }

    fn note(&self) -> Option<String> {
        self.note.clone()
    }

    fn start(&mut self, now: u64) -> Result<()> {
        self.reader.start = now;
        self.reader.kernel.iter_mut().try_for_each(|kernel| kernel.start(now))?;
        self.sources.samples.set_enabled(true).context("cannot start sampling")
    }

    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        self.sources.sideband.stream.rings.iter().chain(&self.sources.samples.rings).map(AsFd::as_fd).collect()
    }

    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next> {
        let now = clock::now();
        let is_behind = self.read_rings(recorder);
        let Reader { processes, kernel, settings, .. } = &mut self.reader;
        if self.last_look.elapsed() >= self.interval {
            if self.sources.sideband.lost_more() {
                self.has_lost_changes = true;
                live::catch_up(processes);
            }
            let pending = kernel.as_ref().map(|kernel| kernel.drain(Some(now), processes, recorder)).transpose()?;
            let pending = pending.unwrap_or_default();
            processes.tidy(now, |code| kernel::padded_id(code).is_some_and(|id| pending.contains(&id)));
            let longest = if settings.keeps_time { LONGEST_TIMED_INTERVAL } else { LONGEST_INTERVAL };
            (self.interval, self.last_look) = ((self.interval * 3 / 2).min(longest), Instant::now());
        }
        let changed = std::mem::take(&mut processes.changed);
        if let Some(kernel) = kernel {
            kernel.decide(&changed, processes, recorder);
        }
        Ok(Next::PollWithin(if is_behind {
            Duration::ZERO
        } else {
            self.interval.saturating_sub(self.last_look.elapsed())
        }))
    }

    fn finish(mut self, mut recorder: Recorder) -> Result<Collected<()>> {
        self.sources.samples.set_enabled(false).context("cannot stop sampling")?;
        self.read_rings(&mut recorder);
        let Self { mut sources, reader: Reader { processes, kernel, was_throttled, .. }, has_lost_changes, .. } = self;
        if let Some(kernel) = &kernel {
            kernel.drain(None, &processes, &mut recorder)?;
        }
        let mut lost = vec![0; recorder.builder.profile.metrics.len()];
        for (opened, &metric) in sources.samples.events.iter().zip(&sources.metrics) {
            lost[metric] += sources.samples.overflow(opened)?;
        }
        let warnings = [
            was_throttled
                .then_some("the kernel throttled sampling, so counts are too low; choose a lower rate with -e"),
            (has_lost_changes || sources.sideband.lost_more())
                .then_some("processes started faster than lineheat could follow, so some of their hits are missing"),
        ];
        let mut warnings: Vec<String> = warnings.into_iter().flatten().map(str::to_owned).collect();
        let losses = lost.into_iter().enumerate().filter(|&(_, lost)| lost != 0);
        warnings.extend(losses.map(|(metric, lost)| hits::add_lost(&mut recorder.builder, metric, lost)));
        if sources.may_miss_threads {
            warnings.push(format!(
                "threads kept starting while lineheat attached, and some may be missed; {}",
                rights::bpf_remedy()
            ));
        }
        Ok(Collected { recording: recorder.finish(), warnings, extra: (), teardown: Box::new((sources, kernel)) })
    }
}
