//! The flags of `lineheat times`.

use super::options::{BudgetOptions, OutputOptions, TargetOptions, saving_by_default};
use crate::{
    apps::times,
    probes::{Pattern, Placement},
    session::{Context, live::Mode},
    status::Failure,
};
use anyhow::{Result, bail};
use clap::{Args, ValueHint};
use lineheat_model::profile::flow;
use lineheat_records::times::MAX_FUNCTIONS;
use std::path::PathBuf;

/// The default of `--max-overhead` with `-x`, in percent of one CPU.
const MAX_OVERHEAD_WHEN_ATTACHED: f64 = 10.0;

#[derive(Args)]
#[command(mut_args = saving_by_default)]
pub struct Times {
    /// The function, with all its generic and inlined copies; * and ? are wildcards
    ///
    /// It may have its namespaces, as in Cpu::next, and end in :LINE to choose among overloads. Repeat the flag for
    /// up to 16 functions of one binary.
    #[arg(short, long, required = true, value_name = "FUNCTION[@FILE]")]
    function: Vec<Pattern>,

    /// The executable or shared library that holds the function [default: the target's executable]
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    binary: Option<PathBuf>,

    /// Probe the first instruction of every line
    ///
    /// It is several times slower, but tells apart the times of neighbouring lines that call nothing, as when one of
    /// them takes page faults.
    #[arg(long)]
    every_line: bool,

    /// Probe every process that runs the binary, and count only the command's
    ///
    /// A command that starts many processes then waits for no probes, and none of them is missed. Unrelated processes
    /// are slowed too.
    #[arg(long, conflicts_with = "pid")]
    share_probes: bool,

    /// How many pairs of consecutive probes the kernel has room for
    #[arg(long, hide = true, default_value_t = 1 << 18, value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    map_entries: u32,

    #[command(flatten)]
    pub target: TargetOptions,

    #[command(flatten)]
    budget: BudgetOptions,

    /// Also write the control-flow graph, for Graphviz
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    dot: Option<PathBuf>,

    #[command(flatten)]
    output: OutputOptions,
}

impl Times {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let outputs = self
            .output
            .outputs_of_exact(&flow::METRICS)?
            .saved_by_default();
        if outputs.reading.selection.has_tasks() {
            bail!(Failure::usage(
                "line times are summed over all threads; drop --thread and --process"
            ));
        }
        if self.function.len() > MAX_FUNCTIONS {
            bail!(Failure::usage(format!(
                "one run can time {MAX_FUNCTIONS} functions; pass -f less often"
            )));
        }
        let mut schedule = self.target.required()?;
        schedule.mode = Mode::Exact {
            attach_with: "times -f FUNCTION",
        };
        schedule.max_overhead = self
            .budget
            .max_overhead(&schedule.target, MAX_OVERHEAD_WHEN_ATTACHED);
        let request = times::Request {
            schedule,
            functions: &self.function,
            binary: self.binary.as_deref(),
            placement: if self.every_line {
                Placement::EveryLine
            } else {
                Placement::Cheapest
            },
            shares_probes: self.share_probes,
            map_entries: self.map_entries,
            dot: self.dot.as_deref(),
            outputs,
        };
        times::run(context, &request)
    }
}
