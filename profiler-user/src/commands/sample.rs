//! The flags of lineheat with no command name, and the sampling flags that other commands share.

use super::options::{OutputOptions, TargetOptions};
use crate::{
    apps::sample,
    console,
    kernel::privileged::Scope,
    locate::{Finder, SearchPaths},
    process::{Target, in_path},
    render::status,
    session::{Context, live::Schedule, resolve::Reading},
    sources::sampling::{self, Event, Settings, events},
    status::Failure,
};
use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use lineheat_model::profile::wall;
use std::{path::PathBuf, sync::Arc};

const DEFAULT_MAP_ENTRIES: u32 = 1 << 16;
const DEFAULT_TIMER: &str = "timer.profile";

#[derive(Args)]
pub struct Sample {
    #[command(flatten)]
    target: TargetOptions,

    /// Sample system-wide, in these binaries and the libraries they need (repeatable)
    ///
    /// Beside -c or -x it narrows nothing: every mapped binary is covered.
    #[arg(short = 'd', value_name = "BINARY", num_args = 1.., help_heading = "Target")]
    binaries: Vec<PathBuf>,

    /// Sample every process on the machine
    #[arg(short, long, conflicts_with_all = ["cmd", "pid", "program", "binaries"], help_heading = "Target")]
    all: bool,

    #[command(flatten)]
    pub sampling: SamplingOptions,

    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args, Clone)]
#[command(group = ArgGroup::new("callers").multiple(true))]
pub struct SamplingOptions {
    /// Account for all of each thread's time: in user code, in the kernel, blocked off-CPU, and in the run queue
    ///
    /// It implies -g. For a command, the margin shows the critical path: the time that its end depended on.
    #[arg(long, group = "callers", help_heading = "Sampling")]
    wall: bool,

    /// Show threads and their native frames, and not goroutines or async tasks
    #[arg(long, help_heading = "Sampling")]
    no_runtimes: bool,

    /// What to sample on, separated by commas; see EVENTS in the manual page
    #[arg(short, long, value_name = "LIST", default_value = DEFAULT_TIMER, help_heading = "Sampling")]
    events: Vec<String>,

    /// Record call stacks, with or without frame pointers
    #[arg(short = 'g', long, group = "callers", help_heading = "Sampling")]
    stacks: bool,

    /// The maximum to copy of a stack [default: all of it with BPF; without, 16 and at most 63]
    #[arg(
        long,
        value_name = "KIB",
        requires = "callers",
        help_heading = "Sampling"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=2048))]
    stack_size: Option<u32>,

    /// Accepted for compatibility with stap-profile-annotate; it has no effect
    #[arg(short, long, value_name = "PATH", help_heading = "Sampling")]
    stap: Option<PathBuf>,

    /// How many counts the kernel keeps before it passes samples on one by one
    #[arg(long, hide = true, default_value_t = DEFAULT_MAP_ENTRIES, value_parser = clap::value_parser!(u32).range(1..))]
    map_entries: u32,
}

impl SamplingOptions {
    /// The options of `--wall` alone.
    pub fn of_wall_time() -> Self {
        Self {
            wall: true,
            no_runtimes: false,
            events: vec![DEFAULT_TIMER.to_owned()],
            stacks: true,
            stack_size: None,
            stap: None,
            map_entries: DEFAULT_MAP_ENTRIES,
        }
    }

    /// The settings for `top` and `serve`, which sample without end and divide the samples into slices.
    pub fn continuous(
        context: &Context,
        reading: &Reading,
        events: &[String],
        stacks: bool,
    ) -> Result<Settings> {
        let options = Self {
            wall: false,
            events: events.to_vec(),
            stacks,
            ..Self::of_wall_time()
        };
        Ok(Settings {
            is_continuous: true,
            is_saved: false,
            map_entries: 1,
            ..options.settings(context, reading, true)?
        })
    }

    /// The same options with `--wall`.
    pub fn with_wall_time(&self) -> Self {
        Self {
            wall: true,
            ..self.clone()
        }
    }

    /// Checks the flags, and turns them into the sampler's settings. `is_saved` says whether the profile will be saved, in
    /// which case it needs a timeline for later selections.
    pub fn settings(
        &self,
        context: &Context,
        reading: &Reading,
        is_saved: bool,
    ) -> Result<Settings> {
        let events = self.parse_events()?;
        let mut metrics: Vec<&str> = events.iter().map(|event| event.name.as_str()).collect();
        if self.wall {
            metrics.extend(wall::METRICS);
            metrics.extend([wall::CRITICAL, wall::ACTIVE]);
        }
        reading.metric_among(&metrics)?;
        if self.stap.is_some() {
            console::note("--stap has no effect: lineheat does not use SystemTap");
        }
        // The sampler looks for unwind tables while it records, and must never wait for a download.
        let offline = SearchPaths {
            offline: true,
            ..reading.search.clone()
        };
        Ok(Settings {
            events,
            stacks: self.stacks || self.wall,
            stack_bytes: self.stack_size.map(|size| size << 10),
            wall: self.wall,
            follows_tasks: !self.no_runtimes,
            map_entries: self.map_entries,
            keeps_time: is_saved || reading.selection.has_times(),
            is_saved,
            is_continuous: false,
            finder: Arc::new(Finder::new(offline, context.signals.clone())),
        })
    }

    fn parse_events(&self) -> Result<Vec<Event>> {
        let parse = |list: &str| {
            events::parse_list(list, |event| sampling::check(event).is_ok()).map_err(Failure::usage)
        };
        let mut events = parse(&self.events.join(","))?;
        // Wall time needs timer samples, to divide the time on a CPU among lines.
        if self.wall
            && !events
                .iter()
                .any(|event| event.unfiltered_timer_period().is_some())
        {
            events.extend(parse(DEFAULT_TIMER)?);
        }
        Ok(events)
    }
}

impl Sample {
    /// The processes that may be profiled. Without a command or a process, sampling is system-wide.
    pub fn scope(&self) -> Scope {
        if self.target.is_given() {
            self.target.scope()
        } else {
            Scope::Everything
        }
    }

    pub fn run(&self, context: &Context) -> Result<u8> {
        let outputs = self.output.outputs()?;
        let settings = self
            .sampling
            .settings(context, &outputs.reading, outputs.save.is_some())?;
        let schedule = self.schedule(&settings.events)?;
        sample::run(context, &schedule, &settings, &outputs)
    }

    pub fn schedule(&self, events: &[Event]) -> Result<Schedule> {
        Ok(self.target.schedule(self.choose_target(events)?))
    }

    /// A command or a process wins over binaries, which `-d` or an event's `.process("BINARY")` can name.
    fn choose_target(&self, events: &[Event]) -> Result<Target> {
        let named_by_events: Vec<PathBuf> = events
            .iter()
            .filter_map(|event| event.program.as_ref().map(PathBuf::from))
            .collect();
        if let Some(target) = self.target.named()? {
            if !named_by_events.is_empty() {
                console::note(
                    ".process() narrows nothing beside a target; all of its processes are sampled",
                );
            }
            return Ok(target);
        }
        if self.all {
            return Ok(Target::Everything);
        }
        let binaries = self.binaries.iter().chain(&named_by_events);
        let binaries: Vec<PathBuf> = binaries.map(|binary| in_path(binary)).collect();
        if !binaries.is_empty() {
            return Ok(Target::Binaries(binaries));
        }
        // stap-profile-annotate samples the whole machine by default.
        if status::is_invoked_as_stap() {
            return Ok(Target::Everything);
        }
        bail!(Failure::usage(
            "nothing to profile; give -c CMD, -- PROG, -x PID or -d BINARY, or see --help"
        ))
    }
}
