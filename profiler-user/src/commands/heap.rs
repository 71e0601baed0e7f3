//! `lineheat heap`.

use super::options::{BudgetOptions, OutputOptions, TargetOptions, saving_by_default};
use crate::{
    process::Target,
    session::{
        Context,
        answer::Answer,
        live::{self, Mode},
        overwriting,
    },
    sources::heap::{self, Choice, HeapProbes, METRICS, Settings},
};
use anyhow::Result;
use clap::{Args, value_parser};
use lineheat_model::numbers::grouped;

/// In percent of one CPU. Every allocation must be seen for the figures to be right, so it is more than `times` allows.
const MAX_OVERHEAD_WHEN_ATTACHED: f64 = 50.0;

#[derive(Args)]
#[command(mut_args = saving_by_default)]
pub struct Heap {
    #[command(flatten)]
    pub target: TargetOptions,

    #[command(flatten)]
    budget: BudgetOptions,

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
        let outputs = self.output.outputs()?.saved_by_default();
        let mut schedule = self.target.required()?;
        schedule.mode = Mode::Exact {
            attach_with: "heap",
        };
        schedule.max_overhead = self
            .budget
            .max_overhead(&schedule.target, MAX_OVERHEAD_WHEN_ATTACHED);
        outputs.reading.metric_among(&METRICS)?;
        let starts_midway =
            !matches!(schedule.target, Target::Command(_)) || !schedule.delay.is_zero();
        let settings = Settings {
            whole_stacks: self.stacks || !outputs.reading.rules.skip.is_empty(),
            shows_callers: self.stacks,
            stack_bytes: self.stack_size.map(|size| size << 10),
            sample_bytes: self.sample_bytes.unwrap_or(0),
            starts_midway,
        };
        if let Some(bytes) = self.sample_bytes {
            let remark = format!(
                ", estimated from one sample in {} bytes",
                grouped(bytes.into())
            );
            schedule.title += &remark;
            schedule.shareable_title += &remark;
        }
        overwriting::refuse(&overwriting::inputs_of(&schedule.target), &outputs.files())?;
        let answer = Answer::prepare(context, &outputs)?;
        let recorded = match heap::choose(self.collector, &settings, &mut schedule.target)? {
            Some(preloaded) => live::record(context, &answer.symbolizer, &schedule, |_, pids| {
                Ok(preloaded.watching(pids))
            })?,
            None => live::record(context, &answer.symbolizer, &schedule, |target, pids| {
                HeapProbes::new(&settings, target, pids)
            })?,
        };
        answer.give_with_screen(recorded.recording)?;
        Ok(recorded.status)
    }
}
