//! `lineheat times`.

use super::options::{OutputOptions, TargetOptions};
use crate::{
    collect::times::{self, LineTimer, Settings},
    console,
    kernel::uprobe,
    probes::{Detail, Pattern, Placement, Plan, Role, Subject, choose},
    profile::flow,
    render::{self, Report},
    session::{
        Context, OutputFile,
        answer::Answer,
        live::{self, Recorded},
        overwriting,
    },
    status::Failure,
};
use anyhow::{Result, bail};
use clap::{Args, ValueHint};
use std::path::PathBuf;

#[derive(Args)]
pub struct Times {
    /// The function, with all its generic and inlined copies; * and ? are wildcards
    ///
    /// It may have its namespaces, as in Cpu::next, and end in :LINE to choose among overloads.
    #[arg(short, long, value_name = "FUNCTION[@FILE]")]
    function: Pattern,

    /// The executable or shared library that holds the function [default: the target's executable]
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    binary: Option<PathBuf>,

    /// Probe the first instruction of every line
    ///
    /// It is several times slower, but tells apart the times of neighbouring lines that call nothing, as when one of
    /// them takes page faults.
    #[arg(long)]
    every_line: bool,

    /// How many pairs of consecutive probes the kernel has room for
    #[arg(long, hide = true, default_value_t = 1 << 18, value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    map_entries: u32,

    #[command(flatten)]
    target: TargetOptions,

    /// Also write the control-flow graph, for Graphviz
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    dot: Option<PathBuf>,

    #[command(flatten)]
    output: OutputOptions,
}

impl Times {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let outputs = self.output.outputs_of_exact(&flow::METRICS)?;
        if outputs.reading.selection.has_tasks() {
            bail!(Failure::usage("line times are summed over all threads; drop --thread and --process"));
        }
        let schedule = self.target.required()?;
        let mut inputs = overwriting::inputs_of(&schedule.target);
        inputs.extend(self.binary.as_deref().map(|path| ("the binary", path)));
        let [json, save] = outputs.files();
        overwriting::refuse(&inputs, &[json, save, ("--dot", self.dot.as_deref())])?;
        let mut answer = Answer::prepare(context, &outputs)?;
        // The function's own listing takes the summary's place.
        answer.summary = outputs.summary;
        let dot = self.dot.as_deref().map(OutputFile::create).transpose()?;
        uprobe::check_rights()?;
        let (module, binary) = times::probed_file(&schedule.target, self.binary.as_deref())?;
        console::show_progress();
        let subject = Subject::find(&answer.symbolizer, &module, &binary)?;

        let (Recorded { mut recording, status, teardown, .. }, name, verb) =
            subject.with_catalog(Detail::Names, |catalog| {
                let placement = if self.every_line { Placement::EveryLine } else { Placement::Cheapest };
                let plan = Plan::new(catalog, choose(catalog, &self.function)?, placement)?;
                let settings =
                    Settings { subject: &subject, binary: &binary, plan: &plan, map_entries: self.map_entries };
                let verb = if plan.function.role == Role::Resumed { "resumed" } else { "called" };
                let timer = |target: &_, pids: &_| LineTimer::new(&settings, target, pids);
                Ok((live::record(context, &answer.symbolizer, &schedule, timer)?, plan.function.path.clone(), verb))
            })?;

        let view = answer.resolve(&mut recording)?;
        let report = Report::new(&recording.profile, &view);
        let draw = |file: OutputFile| file.sparing(report.profile)?.write(|out| render::flow::dot(out, &report, &name));
        let drawn = dot.map_or(Ok(()), draw);
        let written = answer.write(&report, Default::default());
        let has_listing = outputs.print && context.screen.is_terminal;
        console::print(|out| {
            if !has_listing {
                render::flow::listing(out, context.screen, &report, outputs.context)?;
            }
            render::flow::closing(out, &report, &name, verb)
        })?;
        if view.samples.is_empty() {
            console::note(&format!("{name} never ran; check that the target uses {}", subject.module.path));
        }
        // The probes are still being removed. At exit that would take as long, and show no progress.
        let _ = teardown.map(|thread| thread.join());
        drawn.and(written).map(|()| status)
    }
}
