//! `lineheat times`.

use super::options::{BudgetOptions, OutputOptions, TargetOptions, saving_by_default};
use crate::{
    console,
    kernel::uprobe,
    probes::{Catalog, Detail, Pattern, Placement, Plan, Subject, choose},
    render::{self, Report},
    session::{
        Context, OutputFile,
        answer::Answer,
        live::{self, Mode, Recorded},
        overwriting,
    },
    sources::times::{self, LineTimer, Settings},
    status::Failure,
};
use anyhow::{Result, bail};
use clap::{Args, ValueHint};
use lineheat_model::profile::flow;
use lineheat_records::times::MAX_FUNCTIONS;
use std::path::PathBuf;

/// In percent of one CPU.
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
        let mut inputs = overwriting::inputs_of(&schedule.target);
        inputs.extend(self.binary.as_deref().map(|path| ("the binary", path)));
        let [json, save] = outputs.files();
        overwriting::refuse(&inputs, &[json, save, ("--dot", self.dot.as_deref())])?;
        let answer = Answer::prepare(context, &outputs)?;
        let dot = self.dot.as_deref().map(OutputFile::create).transpose()?;
        uprobe::check_rights()?;
        let (module, binary) = times::probed_file(&schedule.target, self.binary.as_deref())?;
        console::show_progress();
        let subject = Subject::find(&answer.symbolizer, &module, &binary)?;

        let Recorded {
            mut recording,
            status,
            teardown,
            ..
        } = subject.with_catalog(Detail::Names, |catalog| {
            let plans = self.plans(catalog)?;
            let settings = Settings {
                subject: &subject,
                binary: &binary,
                plans: &plans,
                map_entries: self.map_entries,
                shares_probes: self.share_probes,
            };
            live::record(context, &answer.symbolizer, &schedule, |target, pids| {
                LineTimer::new(&settings, target, pids)
            })
        })?;

        let view = answer.resolve(&mut recording)?;
        let report = Report::new(&recording.profile, &view);
        let draw = |file: OutputFile| {
            file.sparing(report.profile)?
                .write(|out| render::flow::dot(out, &report))
        };
        let drawn = dot.map_or(Ok(()), draw);
        let written = answer.write_with_screen(&report, None);
        let idle = |calls: &&flow::Calls| {
            calls.runs.count == 0
                && !report
                    .profile
                    .functions
                    .iter()
                    .any(|ran| ran.is_timed_as(&calls.function))
        };
        for calls in report
            .profile
            .flow
            .iter()
            .flat_map(|flow| &flow.functions)
            .filter(idle)
        {
            console::note(&format!(
                "{} never ran; check that the target uses {}",
                calls.function, subject.module.path
            ));
        }
        // The probes are still being removed. At exit that would take as long, and show no progress.
        let _ = teardown.map(|thread| thread.join());
        drawn.and(written).map(|()| status)
    }

    fn plans<'a>(&self, catalog: &'a Catalog) -> Result<Vec<Plan<'a>>> {
        let placement = if self.every_line {
            Placement::EveryLine
        } else {
            Placement::Cheapest
        };
        let mut plans = Vec::<Plan>::new();
        for pattern in &self.function {
            let function = choose(catalog, pattern)?;
            if !plans.iter().any(|plan| plan.function.includes(function)) {
                plans.push(Plan::new(catalog, function, placement)?);
            }
        }
        Ok(plans)
    }
}
