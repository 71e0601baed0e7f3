//! The main job: sample a target, and annotate its sources.

use super::options::{OutputOptions, TargetOptions};
use crate::{
    collect::sampling::{Sampler, Settings, events},
    console,
    process::{Target, in_path},
    session::{Context, answer::Answer, live},
    status::Failure,
};
use anyhow::{Result, bail};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Record {
    #[command(flatten)]
    target: TargetOptions,

    /// Sample system-wide, in these binaries and the libraries they need (repeatable)
    ///
    /// Beside -c or -x it narrows nothing: every mapped binary is covered.
    #[arg(short = 'd', value_name = "BINARY", num_args = 1.., help_heading = "Target")]
    binaries: Vec<PathBuf>,

    /// What to sample on, separated by commas; see EVENTS in the manual page
    #[arg(short, long, value_name = "LIST", default_value = "timer.profile", help_heading = "Sampling")]
    events: Vec<String>,

    /// Record call stacks, with or without frame pointers
    #[arg(short = 'g', long, help_heading = "Sampling")]
    stacks: bool,

    /// How much of the stack to copy for each sample
    #[arg(long, value_name = "KIB", default_value_t = 16, requires = "stacks", help_heading = "Sampling")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=63))]
    stack_size: u32,

    /// Accepted for stap-profile-annotate's sake; it has no effect
    #[arg(short, long, value_name = "PATH", help_heading = "Sampling")]
    stap: Option<PathBuf>,

    /// How many counts the kernel keeps before it passes samples on one by one
    #[arg(long, hide = true, default_value_t = 1 << 16, value_parser = clap::value_parser!(u32).range(1..))]
    map_entries: u32,

    #[command(flatten)]
    output: OutputOptions,
}

impl Record {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let outputs = self.output.outputs()?;
        let settings = Settings {
            events: events::parse_list(&self.events.join(",")).map_err(Failure::usage)?,
            stack_bytes: self.stacks.then_some(self.stack_size << 10),
            map_entries: self.map_entries,
            keeps_time: outputs.save.is_some() || outputs.reading.selection.has_times(),
        };
        outputs.reading.metric_among(&settings.events.iter().map(|event| event.name.as_str()).collect::<Vec<_>>())?;
        let target = match self.target.named()? {
            Some(target) => target,
            None if !self.binaries.is_empty() => {
                Target::Binaries(self.binaries.iter().map(|binary| in_path(binary)).collect())
            }
            None => {
                bail!(Failure::usage("nothing to profile; give -c CMD, -- PROG, -x PID or -d BINARY, or see --help"))
            }
        };
        if self.stap.is_some() {
            console::note("--stap has no effect: lineheat does not use SystemTap");
        }
        let answer = Answer::prepare(context, &outputs)?;
        let sampler = |target: &_, pids: &_| Sampler::new(&settings, target, pids);
        let recorded = live::record(context, &answer.symbolizer, &self.target.schedule(target), sampler)?;
        answer.give(recorded.recording)?;
        Ok(recorded.status)
    }
}
