//! `lineheat times`: counting and timing each line of some functions, with uprobes.

use crate::{
    console,
    kernel::uprobe,
    probes::{Catalog, Detail, Pattern, Placement, Plan, ProbedBinary, choose},
    render::{self, Report},
    session::{
        Context, OutputFile,
        answer::{Answer, Outputs},
        live::{self, Schedule},
        overwriting,
    },
    sources::times::{self, LineTimer, Settings},
};
use anyhow::Result;
use lineheat_model::profile::{Module, Profile};
use std::path::Path;

pub struct Request<'a> {
    pub schedule: Schedule,
    pub functions: &'a [Pattern],
    /// The file that holds the functions, if that is not the target's executable.
    pub binary: Option<&'a Path>,
    pub placement: Placement,
    /// Whether the probes are placed in every process that runs the binary.
    pub shares_probes: bool,
    /// How many pairs of consecutive probes the kernel has room for.
    pub map_entries: u32,
    /// A file that gets the control-flow graph.
    pub dot: Option<&'a Path>,
    pub outputs: Outputs,
}

pub fn run(context: &Context, request: &Request) -> Result<u8> {
    let Request {
        schedule, outputs, ..
    } = request;
    refuse_overwriting(request)?;
    let answer = Answer::prepare(context, outputs)?;
    let dot = request.dot.map(OutputFile::create).transpose()?;
    uprobe::check_rights()?;
    let (module, binary) = times::probed_file(&schedule.target, request.binary)?;
    console::show_progress();
    let subject = ProbedBinary::find(&answer.symbolizer, &module, &binary)?;

    let mut recorded = subject.with_catalog(Detail::Names, |catalog| {
        let plans = plans(catalog, request)?;
        let settings = Settings {
            subject: &subject,
            binary: &binary,
            plans: &plans,
            map_entries: request.map_entries,
            shares_probes: request.shares_probes,
        };
        live::record(context, &answer.symbolizer, schedule, |target, pids| {
            LineTimer::new(&settings, target, pids)
        })
    })?;

    // A failure of one output is reported only at the end, so that the recording still reaches the other.
    let view = answer.resolve(&mut recorded.recording)?;
    let report = Report::new(&recorded.recording.profile, &view);
    let graph_result = dot.map_or(Ok(()), |file| write_graph(file, &report));
    let answer_result = answer.write_with_screen(&report, None);
    note_functions_that_never_ran(report.profile, &subject.module);
    // The probes are still being removed. Leaving that to the exit would take as long, and show no progress.
    if let Some(teardown) = recorded.teardown {
        let _ = teardown.join();
    }
    graph_result?;
    answer_result?;
    Ok(recorded.status)
}

fn refuse_overwriting(request: &Request) -> Result<()> {
    let mut inputs = overwriting::inputs_of(&request.schedule.target);
    if let Some(binary) = request.binary {
        inputs.push(("the binary", binary));
    }
    let [json, save] = request.outputs.files();
    overwriting::refuse(&inputs, &[json, save, ("--dot", request.dot)])
}

/// Plans the probes of each function once, even if several patterns name it.
fn plans<'a>(catalog: &'a Catalog, request: &Request) -> Result<Vec<Plan<'a>>> {
    let mut plans = Vec::<Plan>::new();
    for pattern in request.functions {
        let function = choose(catalog, pattern)?;
        if !plans.iter().any(|plan| plan.function.includes(function)) {
            plans.push(Plan::new(catalog, function, request.placement)?);
        }
    }
    Ok(plans)
}

fn write_graph(file: OutputFile, report: &Report) -> Result<()> {
    file.avoiding_files_of(report.profile)?
        .write(|out| render::flow::dot(out, report))
}

fn note_functions_that_never_ran(profile: &Profile, module: &Module) {
    for calls in profile.flow.iter().flat_map(|flow| &flow.functions) {
        // A function can have lines that ran and yet no complete call, as when it never returned.
        let has_lines = profile
            .functions
            .iter()
            .any(|function| function.is_timed_as(&calls.function));
        if calls.runs.count == 0 && !has_lines {
            console::note(&format!(
                "{} never ran; check that the target uses {}",
                calls.function, module.path
            ));
        }
    }
}
