//! `lineheat heap`.

use super::options::{OutputOptions, TargetOptions};
use crate::{
    collect::heap::{HeapProbes, METRICS, Settings},
    console::grouped,
    session::{Context, answer::Answer, live, overwriting},
};
use anyhow::Result;
use clap::{Args, value_parser};

/// Enough to see through a standard library that was built without optimization.
const KIB_THROUGH_WRAPPERS: u32 = 8;
const KIB_FOR_WHOLE_STACKS: u32 = 16;

#[derive(Args)]
pub struct Heap {
    #[command(flatten)]
    target: TargetOptions,

    /// Record whole call stacks, with or without frame pointers
    #[arg(short = 'g', long, help_heading = "Recording")]
    stacks: bool,

    /// The most to copy of the stack for each allocation [default: 8, or 16 with -g]
    #[arg(long, value_name = "KIB", value_parser = value_parser!(u32).range(1..=64), help_heading = "Recording")]
    stack_size: Option<u32>,

    /// Record about one allocation for every N bytes, and scale the result
    ///
    /// Every block of N bytes or more is recorded. It spares the copying and unwinding of stacks, and lineheat's
    /// memory, but each call is still probed.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Recording")]
    sample_bytes: Option<u32>,

    /// Probe a process under seccomp, though this kernel's return probes may crash it
    ///
    /// It is safe if the filter allows the system call uretprobe.
    #[arg(long, help_heading = "Recording")]
    allow_seccomp: bool,

    #[command(flatten)]
    output: OutputOptions,
}

impl Heap {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let usual_size = if self.stacks { KIB_FOR_WHOLE_STACKS } else { KIB_THROUGH_WRAPPERS };
        let settings = Settings {
            whole_stacks: self.stacks,
            stack_bytes: self.stack_size.unwrap_or(usual_size) << 10,
            sample_bytes: self.sample_bytes.unwrap_or(0),
            allows_seccomp: self.allow_seccomp,
        };
        let (outputs, mut schedule) = (self.output.outputs_of_exact(&METRICS)?, self.target.required()?);
        if let Some(bytes) = self.sample_bytes {
            schedule.title += &format!(", estimated from one sample in {} bytes", grouped(bytes.into()));
        }
        overwriting::refuse(&overwriting::inputs_of(&schedule.target), &outputs.files())?;
        let mut answer = Answer::prepare(context, &outputs)?;
        answer.summary = true;
        let probes = |target: &_, pids: &_| HeapProbes::new(&settings, target, pids);
        let recorded = live::record(context, &answer.symbolizer, &schedule, probes)?;
        answer.give(recorded.recording)?;
        Ok(recorded.status)
    }
}
