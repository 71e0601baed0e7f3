//! `lineheat times`.

use super::probes::in_path;
use crate::{
    collect::times::{self, Settings},
    console,
    elf::ElfFile,
    kernel::uprobe,
    probes::{Detail, Pattern, Placement, Plan, Subject, choose, lines},
    process::{Command, Target, find_program},
    profile::{Module, flow},
    recording::Binary,
    render::{self, Report},
    session::{
        Context,
        answer::{Answer, OutputFile},
        live,
        options::{OutputOptions, TargetOptions},
    },
};
use anyhow::{Context as _, Result};
use clap::{Args, ValueHint};
use std::{path::PathBuf, sync::mpsc};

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
        self.output.charge.metric_among(&flow::METRICS.map(|(name, _)| name))?;
        let (target, timeout) = self.target.required()?;
        let mut answer = Answer::prepare(context, &self.output)?;
        // The function's own listing takes the summary's place.
        answer.summary = self.output.summary;
        let dot = self.dot.as_deref().map(OutputFile::create).transpose()?;
        let (module, binary) = self.probed_file(context, &target)?;
        console::show_progress();
        let subject = Subject::find(&answer.symbolizer, &module, &binary)?;

        let (mut recording, status, name) = subject.with_catalog(Detail::Names, |catalog| {
            let placement = if self.every_line { Placement::EveryLine } else { Placement::Cheapest };
            let plan = Plan::new(catalog, choose(catalog, &self.function)?, placement)?;
            let (probes, elf) = (plan.probes.clone(), subject.elf.clone());
            let settings = Settings { module, binary, elf, probes, map_entries: self.map_entries };
            let (sender, transitions) = mpsc::channel();
            let (mut recording, status) = live::capture(context, &answer, (target, timeout), move |session| {
                times::record(session, &settings).map(|(captured, transitions)| (captured, sender.send(transitions)).0)
            })?;
            lines::fill(&mut recording.profile, &plan, &subject.elf, &transitions.recv()?);
            Ok((recording, status, plan.function.path.clone()))
        })?;

        let focus = answer.resolve(&mut recording)?;
        let report = Report::new(&recording.profile, &focus);
        let drawn = dot.map_or(Ok(()), |file| file.write(|out| render::flow::dot(out, &report, &name)));
        let written = answer.write(&report, &focus, Default::default());
        let has_listing = self.output.print && context.screen.is_terminal;
        console::print(|out| {
            if !has_listing {
                render::flow::listing(out, context.screen, &report, self.output.context())?;
            }
            render::flow::closing(out, &report, &name)
        })?;
        if recording.profile.samples.is_empty() {
            console::note(&format!("{name} never ran; check that the target uses {}", subject.module.path));
        }
        // The capture thread is still removing probes. At exit that would take as long, and show no progress.
        when_privileged(context, || ())?;
        drawn.and(written).map(|()| status)
    }

    /// Another user's process shows its files only to the privileged thread.
    fn probed_file(&self, context: &Context, target: &Target) -> Result<(Module, Binary)> {
        let pid = if let Target::Processes(pids) = target { pids.first().copied() } else { None };
        let name = self.binary.clone();
        let mapped = when_privileged(context, move || {
            uprobe::check_rights()?;
            pid.map_or(Ok(None), |pid| times::find_mapped(pid, name.as_deref()))
        })??;
        let remedy = "name the function's executable or library with --binary";
        match (mapped, &self.binary, target) {
            (Some(mapped), ..) => Ok(mapped),
            (None, None, Target::Command(command)) => times::open(&program_of(command), remedy),
            (None, path, _) => times::open(&in_path(path.as_deref().context(remedy)?), remedy),
        }
    }
}

/// Runs `job` on the capture thread, once that is free.
fn when_privileged<T: Send + 'static>(context: &Context, job: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, reply) = mpsc::channel();
    context.privileged.spawn(move || drop(sender.send(job())));
    reply.recv().context("the capture thread has ended")
}

/// Of a line for the shell, the first word that names a binary.
fn program_of(command: &Command) -> PathBuf {
    let line = match &command.arguments[..] {
        [shell, flag, line] if shell == "sh" && flag == "-c" => line.to_str().unwrap_or_default(),
        _ => "",
    };
    let words = line.split(|c: char| c.is_whitespace() || ";|&<>()'\"".contains(c)).filter(|word| !word.is_empty());
    // A path is more likely the user's own program than a tool that feeds it.
    let (paths, names): (Vec<&str>, Vec<&str>) = words.partition(|word| word.contains('/'));
    let mut programs = paths.into_iter().chain(names).filter_map(|word| find_program(word.as_ref()).ok());
    programs.find(|program| ElfFile::open(program).is_ok()).unwrap_or_else(|| command.program.clone())
}
