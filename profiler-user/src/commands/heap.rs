//! `lineheat heap`.

use super::options::{OutputOptions, TargetOptions};
use crate::{
    collect::heap::{self, Choice, HeapProbes, METRICS, Settings},
    console::grouped,
    process::Target,
    session::{Context, answer::Answer, live, overwriting},
};
use anyhow::Result;
use clap::{Args, value_parser};

#[derive(Args)]
pub struct Heap {
    #[command(flatten)]
    pub target: TargetOptions,

    /// How the calls are seen
    #[arg(long, value_enum, default_value_t = Choice::Auto, help_heading = "Recording")]
    collector: Choice,

    /// Record whole call stacks, with or without frame pointers
    #[arg(short = 'g', long, help_heading = "Recording")]
    stacks: bool,

    /// The most to read of the stack for each allocation [default: all; with uprobes 8, or 16 with -g]
    #[arg(long, value_name = "KIB", value_parser = value_parser!(u32).range(1..=64), help_heading = "Recording")]
    stack_size: Option<u32>,

    /// Record about one allocation for every N bytes, and scale the result
    ///
    /// Every block of N bytes or more is recorded. With uprobes, each call still costs its traps.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Recording")]
    sample_bytes: Option<u32>,

    #[command(flatten)]
    output: OutputOptions,
}

impl Heap {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let (outputs, mut schedule) = (self.output.outputs()?, self.target.required()?);
        outputs.reading.metric_among(&METRICS)?;
        let starts_midway = !matches!(schedule.target, Target::Command(_)) || !schedule.delay.is_zero();
        let is_partial = starts_midway || schedule.timeout.is_some();
        let settings = Settings {
            whole_stacks: self.stacks || !outputs.reading.rules.skip.is_empty(),
            shows_callers: self.stacks,
            stack_bytes: self.stack_size.map(|size| size << 10),
            sample_bytes: self.sample_bytes.unwrap_or(0),
            keeps_times: is_partial || outputs.save.is_some() || outputs.reading.selection.has_times(),
            starts_midway,
        };
        if let Some(bytes) = self.sample_bytes {
            schedule.title += &format!(", estimated from one sample in {} bytes", grouped(bytes.into()));
        }
        overwriting::refuse(&overwriting::inputs_of(&schedule.target), &outputs.files())?;
        let mut answer = Answer::prepare(context, &outputs)?;
        answer.summary = true;
        let recorded = match heap::choose(self.collector, &settings, &mut schedule.target)? {
            Some(preloaded) => {
                live::record(context, &answer.symbolizer, &schedule, |_, pids| Ok(preloaded.watching(pids)))?
            }
            None => live::record(context, &answer.symbolizer, &schedule, |target, pids| {
                HeapProbes::new(&settings, target, pids)
            })?,
        };
        answer.give(recorded.recording)?;
        Ok(recorded.status)
    }
}
