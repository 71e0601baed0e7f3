//! Sampling on timers and counters: with BPF where that is allowed, and otherwise with plain perf
//! events.
//!
//! `perf_events` opens the events, `bpf` attaches the BPF sampler to them, `reader` turns what comes
//! out of their rings into events, and `gaps` works out what was missed. With wall time, the same
//! rings also carry the records for [`waits`](super::waits).

mod bpf;
mod catalogue;
pub mod events;
mod gaps;
mod go_programs;
mod hardware;
mod perf_events;
mod reader;
pub(super) mod stack_ring;
mod tracepoint;

pub use bpf::check_bpf;
pub use events::Event;
pub use perf_events::check;

use crate::{
    elf::ElfFile,
    kernel::{clock, perf::drain_in_order, priority::Priority, rights},
    locate::Finder,
    process::{Target, live},
    recording::Recording,
    sources::{
        Collected, Collector, Next, Source,
        tasks::TaskSource,
        waits::{Switches, Waits},
    },
    stacks::{self, Recorder, UnwindContext},
};
use anyhow::{Context, Result};
use bpf::BpfSampler;
use lineheat_analysis::derive;
use lineheat_model::{
    event::EventLog,
    profile::{Profile, Run, Timeline, wall},
};
use perf_events::PerfEvents;
use reader::{Emitter, Reader};
use stack_ring::StackRing;
use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

/// The first upkeep comes soon, so that work on debuginfo can start. Later ones come less often.
const FIRST_UPKEEP_INTERVAL: Duration = Duration::from_millis(50);
const MAX_UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// While truncated stacks are being completed from the live threads, the rings are read this often.
const COMPLETION_INTERVAL: Duration = Duration::from_millis(2);
/// Whole stacks can fill their ring in milliseconds, so their reader runs at a higher priority.
const READER_NICENESS: i32 = -10;

/// What to sample, and what to keep of it.
pub struct Settings {
    pub events: Vec<Event>,
    /// Whether callers are wanted.
    pub stacks: bool,
    /// The maximum size of a stack's copy, if the user gave one.
    pub stack_bytes: Option<u32>,
    /// Whether wall time is wanted. It needs `stacks`, and a timer among the events.
    pub wall: bool,
    /// Whether wall time is that of goroutines and async tasks, where a process has any, and not that of their threads.
    pub follows_tasks: bool,
    /// The size of the kernel's map of counts. Samples that do not fit come through the rings.
    pub map_entries: u32,
    /// Whether the run gets a timeline.
    pub keeps_time: bool,
    /// Whether the profile will be saved. It then lists the processes, and with wall time the events.
    pub is_saved: bool,
    /// Whether sampling has no end, and is taken in [slices](Sampler::take_slice). A continuous profile
    /// has a timeline, tells containers apart, and shows the kernel as a function that user code calls.
    pub is_continuous: bool,
    /// Finds the debug files that hold unwind tables. It must not wait for servers.
    pub finder: Arc<Finder>,
}

impl Settings {
    /// Returns the metric's period in nanoseconds, if it is the timer whose samples are the ticks of
    /// wall time. That is the first timer that sees both user code and the kernel.
    fn tick_period(&self, metric: usize) -> Option<u64> {
        let is_first_timer = || {
            let earlier = &self.events[..metric];
            earlier
                .iter()
                .all(|event| event.unfiltered_timer_period().is_none())
        };
        let period = self.events.get(metric)?.unfiltered_timer_period()?;
        (self.wall && is_first_timer()).then_some(period)
    }
}

pub struct Sampler<'a> {
    perf_events: PerfEvents,
    reader: Reader<'a>,
    missing_capabilities: Option<String>,
    /// Whether records of forks, execs or mappings were lost.
    has_lost_changes: bool,
    /// For each metric, the number of lost samples that have already been reported.
    reported_losses: Vec<u64>,
    /// Whether the threads that were there when counting started have yet to be looked at.
    is_starting: bool,
    upkeep_interval: Duration,
    last_upkeep: Instant,
    _priority: Option<Priority>,
}

impl<'a> Sampler<'a> {
    pub fn new(settings: &'a Settings, target: &Target, pids: &[u32]) -> Result<Self> {
        let command_pid = matches!(target, Target::Command(_)).then(|| pids[0]);
        // BPF starts to follow forks first, so that it knows every process that user space will know.
        let may_use_bpf = perf_events::may_watch_everything() && rights::allow_bpf();
        let loaded = may_use_bpf.then(|| BpfSampler::load(settings, pids, command_pid));
        let bpf_copies_stacks = matches!(&loaded, Some(Ok(bpf)) if bpf.stack_ring.is_some());
        let mut perf_events = PerfEvents::open(settings, target, pids, bpf_copies_stacks)?;
        let attached = match loaded.map(|bpf| bpf?.attach(&perf_events, settings)) {
            // The perf events were opened without stacks, so they cannot take over.
            Some(Err(error)) if bpf_copies_stacks => {
                return Err(error.context("cannot attach the BPF sampler"));
            }
            attached => attached,
        };
        let missing_capabilities =
            gaps::missing_capabilities(attached.as_ref(), &perf_events, settings);
        let mut bpf = attached.and_then(Result::ok);
        let waits = match bpf.as_mut().and_then(|bpf| bpf.scheduler.take()) {
            Some(scheduler) => Some(Waits::Scheduler(Box::new(scheduler))),
            None if settings.wall => Some(Waits::Switches(Switches::default())),
            None => None,
        };
        let mut processes = live::track(target, pids)?;
        if settings.is_saved && !target.is_system_wide() {
            processes.keep_history();
        }
        let follows_tasks = settings.wall && settings.follows_tasks && !target.is_system_wide();
        let tasks = follows_tasks.then(|| {
            let object = bpf.as_ref().and_then(BpfSampler::object_with_stacks);
            TaskSource::new(&settings.finder, object, target, pids, &processes)
        });
        let mut reader = Reader {
            metric_by_id: std::mem::take(&mut perf_events.metric_by_id),
            processes,
            bpf,
            unwinder: stacks::unwinder(&settings.finder),
            emitter: Emitter {
                settings,
                layouts: std::mem::take(&mut perf_events.layouts),
                waits,
                tasks,
                completer: Default::default(),
                is_counting: false,
            },
            throttle_count: 0,
            has_new_mappings: true,
        };
        reader.register_go_programs();
        // The command's program is registered before it runs, so that its first stacks are whole too.
        if let Target::Command(command) = target
            && let Some(programs) = reader.go_programs()
            && let Ok(program) = ElfFile::open(&command.program)
        {
            programs.register(&program);
        }
        Ok(Self {
            perf_events,
            reader,
            missing_capabilities,
            has_lost_changes: false,
            reported_losses: vec![0; settings.events.len()],
            is_starting: false,
            upkeep_interval: FIRST_UPKEEP_INTERVAL,
            last_upkeep: Instant::now(),
            _priority: bpf_copies_stacks.then(|| Priority::raise(READER_NICENESS)),
        })
    }

    /// Takes what was counted since the last slice, and goes on with an empty recorder. Only the
    /// processes that still run are remembered.
    pub fn take_slice(&mut self, recorder: &mut Recorder) -> Result<Recording> {
        self.read_rings(recorder);
        self.report_losses(recorder)?;
        let mut full = std::mem::replace(recorder, Recorder::new(self.empty_profile()));
        recorder.start = clock::now();
        let elapsed = Duration::from_nanos(recorder.start.saturating_sub(full.start));
        let run = full.builder.run();
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().ok();
        run.start = since_epoch.map(|now| now.saturating_sub(elapsed));
        run.elapsed = Some(elapsed);
        let slice = full.finish();
        // The completer remembers stacks by their ids in the old profile.
        self.reader.emitter.completer = Default::default();
        let mapped = self.reader.processes.detach_from(&slice.profile);
        self.reader.unwinder.retain(|code| mapped.contains(code));
        Ok(slice)
    }

    fn stack_ring(&self) -> Option<&StackRing> {
        self.reader.bpf.as_ref()?.stack_ring.as_ref()
    }

    /// Reads all rings in order of time. Returns whether more records are already waiting.
    fn read_rings(&mut self, recorder: &mut Recorder) -> bool {
        if let Some(ring) = self.stack_ring() {
            ring.clear_wakeup();
        }
        let now = clock::now();
        let sideband_rings = self.perf_events.sideband.stream.rings.iter_mut();
        let rings = sideband_rings.chain(&mut self.perf_events.samples.rings);
        let are_perf_rings_behind = drain_in_order(rings, |record| {
            self.reader.read_perf_record(record, recorder)
        });
        self.reader.register_go_programs();
        self.reader.read_stack_ring(now, recorder);
        are_perf_rings_behind || self.stack_ring().is_some_and(StackRing::is_behind)
    }

    /// Lets the source of waits do what is due after a reading of the rings. Returns how soon it
    /// wants the next reading, if that matters.
    fn poll_waits(&mut self, recorder: &mut Recorder) -> Option<Duration> {
        let waits = self.reader.emitter.waits.as_mut()?;
        let context = &mut UnwindContext {
            processes: &mut self.reader.processes,
            unwinder: &mut self.reader.unwinder,
            recorder,
        };
        if std::mem::take(&mut self.is_starting) {
            waits.find_older_threads(context);
        }
        let Some(tasks) = &mut self.reader.emitter.tasks else {
            return waits.after_reading([], context);
        };
        let object = self.reader.bpf.as_ref();
        let wanted_by_tasks = tasks.poll(object.and_then(BpfSampler::object_with_stacks), context);
        let wanted_by_waits = waits.after_reading(tasks.live_nodes(), context);
        wanted_by_tasks.into_iter().chain(wanted_by_waits).min()
    }

    /// Does the work that is too slow for every poll: catching up after lost records, taking final
    /// counts from the kernel, and forgetting the threads that have exited.
    fn do_upkeep(&mut self, now: u64, recorder: &mut Recorder) -> Result<()> {
        let processes = &mut self.reader.processes;
        if self.perf_events.sideband.has_new_losses() {
            self.has_lost_changes = true;
            live::catch_up(processes);
            self.reader.has_new_mappings = true;
        }
        let mut awaiting_counts = Default::default();
        if let Some(bpf) = &mut self.reader.bpf {
            awaiting_counts = bpf.drain_final_counts(now, processes, recorder)?;
        }
        processes.tidy(now, |code| {
            bpf::padded_build_id(code).is_some_and(|id| awaiting_counts.contains(&id))
        });
        if let Some(bpf) = &mut self.reader.bpf
            && let Some(programs) = &mut bpf.go_programs
        {
            programs.tidy(processes);
        }
        self.reader.unwinder.release_unused_files();
        self.upkeep_interval = (self.upkeep_interval * 3 / 2).min(MAX_UPKEEP_INTERVAL);
        self.last_upkeep = Instant::now();
        Ok(())
    }

    /// Enters the samples and the process changes that were lost since the last call.
    fn report_losses(&mut self, recorder: &mut Recorder) -> Result<()> {
        for (metric, reported) in self.reported_losses.iter_mut().enumerate() {
            let mut lost = 0;
            for opened in self.perf_events.opened_for(metric) {
                lost += self.perf_events.samples.lost_records(opened)?;
            }
            if lost > *reported {
                gaps::add_lost_samples(metric, lost - *reported, recorder);
                *reported = lost;
            }
        }
        if std::mem::take(&mut self.has_lost_changes) {
            let run = recorder.builder.run();
            run.mark_incomplete(gaps::LOST_CHANGES.to_owned());
        }
        Ok(())
    }
}

impl Source for Sampler<'_> {
    fn start(&mut self, now: u64) -> Result<()> {
        self.reader.emitter.is_counting = true;
        self.is_starting = true;
        if let Some(ring) = self.stack_ring()
            && self.reader.emitter.waits.is_some()
        {
            ring.start_waits(now)?;
        }
        let samples = &self.perf_events.samples;
        samples.set_enabled(true).context("cannot start sampling")
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let sideband_rings = self.perf_events.sideband.stream.rings.iter();
        let perf_rings = sideband_rings.chain(&self.perf_events.samples.rings);
        let stack_ring = self.stack_ring().map(AsFd::as_fd);
        perf_rings.map(AsFd::as_fd).chain(stack_ring).collect()
    }

    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next> {
        let now = clock::now();
        if let Some(Waits::Scheduler(scheduler)) = &mut self.reader.emitter.waits {
            scheduler.list_live_paths(recorder);
        }
        let is_behind = self.read_rings(recorder);
        let wanted_by_waits = self.poll_waits(recorder);
        if self.last_upkeep.elapsed() >= self.upkeep_interval {
            self.do_upkeep(now, recorder)?;
        }
        let processes = &mut self.reader.processes;
        let changed = std::mem::take(&mut processes.changed);
        if let Some(bpf) = &mut self.reader.bpf {
            bpf.decide(&changed, processes, recorder);
        }
        if is_behind {
            return Ok(Next::PollWithin(Duration::ZERO));
        }
        let last_completion = self.reader.emitter.completer.last_needed;
        let is_completing = last_completion.is_some_and(|at| at.elapsed() < MAX_UPKEEP_INTERVAL);
        let wanted = wanted_by_waits.or(is_completing.then_some(COMPLETION_INTERVAL));
        let until_upkeep = self
            .upkeep_interval
            .saturating_sub(self.last_upkeep.elapsed());
        Ok(Next::PollWithin(
            wanted.map_or(until_upkeep, |wanted| wanted.min(until_upkeep)),
        ))
    }
}

impl Collector for Sampler<'_> {
    type Extra = ();

    fn empty_profile(&self) -> Profile {
        let settings = self.reader.emitter.settings;
        let collector = if self.reader.bpf.is_some() {
            "bpf"
        } else {
            "perf"
        };
        // The critical path needs the log to see through polling and spinning.
        let has_critical_path = self
            .reader
            .emitter
            .waits
            .as_ref()
            .is_some_and(Waits::has_critical_path);
        let keeps_events =
            (settings.is_saved && settings.wall) || (has_critical_path && !settings.is_continuous);
        let run = Run {
            collector: collector.to_owned(),
            sees_kernel: self.perf_events.sees_kernel,
            has_callers: settings.stacks,
            timeline: (settings.keeps_time || settings.is_continuous).then(Timeline::default),
            event_log: keeps_events.then(EventLog::default),
            ..Run::default()
        };
        let mut metrics: Vec<_> = settings.events.iter().map(Event::metric).collect();
        let Some(waits) = &self.reader.emitter.waits else {
            return Profile::of_run(run, metrics, (0..settings.events.len()).collect());
        };
        metrics.extend(derive::wall_metrics(waits.has_critical_path()));
        let ranked = metrics.len() - 1;
        let margin = if waits.has_critical_path() {
            ranked
        } else {
            settings.events.len() + wall::WALL
        };
        Profile {
            ranked: Some(ranked),
            ..Profile::of_run(run, metrics, vec![margin])
        }
    }

    fn missing_capabilities(&self) -> Option<String> {
        self.missing_capabilities.clone()
    }

    fn finish(mut self, mut recorder: Recorder) -> Result<Collected<()>> {
        if let Some(ring) = self.stack_ring() {
            ring.stop_waits()?;
        }
        let samples = &self.perf_events.samples;
        samples.set_enabled(false).context("cannot stop sampling")?;
        self.read_rings(&mut recorder);
        if let Some(bpf) = &self.reader.bpf {
            bpf.drain_all_counts(&self.reader.processes, &mut recorder)?;
        }
        self.has_lost_changes |= self.perf_events.sideband.has_new_losses();
        self.report_losses(&mut recorder)?;

        let perf_events = self.perf_events;
        let mut reader = self.reader;
        let settings = reader.emitter.settings;
        let builder = &mut recorder.builder;
        gaps::check_throttling(reader.throttle_count, &perf_events, settings, builder.run());
        gaps::check_coverage(&perf_events, builder.run());
        for (metric, event) in settings.events.iter().enumerate() {
            if event.is_hardware() {
                gaps::check_hardware_counter(metric, &perf_events, builder)?;
            }
        }
        let context = &mut UnwindContext {
            processes: &mut reader.processes,
            unwinder: &mut reader.unwinder,
            recorder: &mut recorder,
        };
        if let Some(waits) = reader.emitter.waits
            && reader.emitter.is_counting
        {
            waits.finish(context)?;
        }
        let probes = reader.emitter.tasks.map(|tasks| tasks.finish(context));
        Ok(Collected {
            recording: recorder.finish(),
            warnings: Vec::new(),
            extra: (),
            teardown: Box::new((probes, perf_events, reader.bpf)),
        })
    }
}
