//! The command with no name: sample a target, and annotate its sources.

use super::options::{OutputOptions, TargetOptions};
use crate::{
    console,
    kernel::privileged::Scope,
    locate::{Finder, SearchPaths},
    process::{Target, in_path},
    render::{advice, status},
    session::{
        Context,
        answer::Answer,
        live::{self, Schedule},
        overwriting,
        resolve::Reading,
    },
    sources::sampling::{self, Event, Sampler, Settings, events},
    status::Failure,
};
use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use lineheat_model::profile::wall;
use std::{path::PathBuf, sync::Arc};

const MAP_ENTRIES: u32 = 1 << 16;
const TIMER: &str = "timer.profile";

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
    /// Account for all of each thread's time: in user code, in the kernel, blocked, and waiting for a CPU
    ///
    /// It implies -g. For a command, the margin shows the time that its end depended on.
    #[arg(long, group = "callers", help_heading = "Sampling")]
    wall: bool,

    /// What to sample on, separated by commas; see EVENTS in the manual page
    #[arg(short, long, value_name = "LIST", default_value = TIMER, help_heading = "Sampling")]
    events: Vec<String>,

    /// Record call stacks, with or without frame pointers
    #[arg(short = 'g', long, group = "callers", help_heading = "Sampling")]
    stacks: bool,

    /// The most to copy of a stack [default: all of it with BPF; without, 16 and at most 63]
    #[arg(
        long,
        value_name = "KIB",
        requires = "callers",
        help_heading = "Sampling"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=2048))]
    stack_size: Option<u32>,

    /// Accepted for stap-profile-annotate's sake; it has no effect
    #[arg(short, long, value_name = "PATH", help_heading = "Sampling")]
    stap: Option<PathBuf>,

    /// How many counts the kernel keeps before it passes samples on one by one
    #[arg(long, hide = true, default_value_t = MAP_ENTRIES, value_parser = clap::value_parser!(u32).range(1..))]
    map_entries: u32,
}

impl SamplingOptions {
    pub fn of_wall_time() -> Self {
        let events = vec![TIMER.to_owned()];
        Self {
            wall: true,
            events,
            stacks: true,
            stack_size: None,
            stap: None,
            map_entries: MAP_ENTRIES,
        }
    }

    /// For sampling with no end.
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

    pub fn with_wall_time(&self) -> Self {
        Self {
            wall: true,
            ..self.clone()
        }
    }

    pub fn settings(
        &self,
        context: &Context,
        reading: &Reading,
        is_saved: bool,
    ) -> Result<Settings> {
        let parse = |list: &str| {
            events::parse_list(list, |event| sampling::check(event).is_ok()).map_err(Failure::usage)
        };
        let mut events = parse(&self.events.join(","))?;
        if self.wall && !events.iter().any(|event| event.whole_timer().is_some()) {
            events.extend(parse(TIMER)?);
        }
        let of_wall = wall::METRICS
            .into_iter()
            .chain([wall::CRITICAL, wall::ACTIVE])
            .filter(|_| self.wall);
        reading.metric_among(&Vec::from_iter(
            events
                .iter()
                .map(|event| event.name.as_str())
                .chain(of_wall),
        ))?;
        if self.stap.is_some() {
            console::note("--stap has no effect: lineheat does not use SystemTap");
        }
        let offline = SearchPaths {
            offline: true,
            ..reading.search.clone()
        };
        Ok(Settings {
            events,
            stacks: self.stacks || self.wall,
            stack_bytes: self.stack_size.map(|size| size << 10),
            wall: self.wall,
            map_entries: self.map_entries,
            keeps_time: is_saved || reading.selection.has_times(),
            is_saved,
            is_continuous: false,
            finder: Arc::new(Finder::new(offline, context.signals.clone())),
        })
    }
}

impl Sample {
    /// Without a command or a process, sampling is system-wide or refused.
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
        overwriting::refuse(&overwriting::inputs_of(&schedule.target), &outputs.files())?;
        let answer = Answer::prepare(context, &outputs)?;
        let sampler = |target: &_, pids: &_| Sampler::new(&settings, target, pids);
        let recorded = live::record(context, &answer.symbolizer, &schedule, sampler)?;
        let unseen = advice::unseen_time(&recorded.recording.profile)
            .filter(|_| !schedule.target.is_system_wide());
        answer.give_with_status_lines(recorded.recording)?;
        unseen.inspect(|note| console::note(note));
        Ok(recorded.status)
    }

    pub fn schedule(&self, events: &[Event]) -> Result<Schedule> {
        let programs: Vec<PathBuf> = events
            .iter()
            .filter_map(|event| event.program.as_ref().map(PathBuf::from))
            .collect();
        let binaries: Vec<PathBuf> = self
            .binaries
            .iter()
            .chain(&programs)
            .map(|binary| in_path(binary))
            .collect();
        Ok(self.target.schedule(match self.target.named()? {
            Some(target) => {
                if !programs.is_empty() {
                    console::note(".process() narrows nothing beside a target; all of its processes are sampled");
                }
                target
            }
            None if !self.all && !binaries.is_empty() => Target::Binaries(binaries),
            None if self.all || status::has_name_of_stap() => Target::Everything,
            None => {
                bail!(Failure::usage("nothing to profile; give -c CMD, -- PROG, -x PID or -d BINARY, or see --help"))
            }
        }))
    }
}
