//! The flags of `lineheat heap`.

use super::options::{BudgetOptions, OutputOptions, TargetOptions, saving_by_default};
use crate::{
    apps::heap,
    process::Target,
    session::{Context, live::Mode},
    sources::heap::{Choice, METRICS, Settings},
};
use anyhow::Result;
use clap::{Args, value_parser};

/// The default of `--max-overhead` with `-x`, in percent of one CPU. It is higher than for `times`, because the figures
/// are only right if every allocation is seen.
const MAX_OVERHEAD_WHEN_ATTACHED: f64 = 50.0;

#[derive(Args)]
#[command(mut_args = saving_by_default)]
pub struct Heap {
    #[command(flatten)]
    pub target: TargetOptions,

    #[command(flatten)]
    budget: BudgetOptions,

    /// How calls of the allocator are intercepted
    #[arg(long, value_enum, default_value_t = Choice::Auto, help_heading = "Recording")]
    collector: Choice,

    /// Record whole call stacks, with or without frame pointers
    #[arg(short = 'g', long, help_heading = "Recording")]
    stacks: bool,

    /// The maximum to read of the stack for each allocation [default: all; with uprobes 8, or 16 with -g]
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
            // `--skip` moves cost to callers, so it needs them even without `-g`.
            whole_stacks: self.stacks || !outputs.reading.rules.skip.is_empty(),
            shows_callers: self.stacks,
            stack_bytes: self.stack_size.map(|size| size << 10),
            sample_bytes: self.sample_bytes.unwrap_or(0),
            starts_midway,
        };
        heap::run(context, schedule, self.collector, &settings, &outputs)
    }
}
