//! The commands on memory traces. `memtrace` traces a command, `cachesim` replays a stored trace through other caches,
//! and `dump` prints a stored trace.

use crate::{
    console,
    files::{self, marks},
    process::{Command, Target},
    render::caches,
    session::{
        Context,
        answer::{Answer, Outputs},
        live::{self, Mode, Schedule},
        overwriting::{self, Input},
    },
    sources::memtrace::{
        Both, Content, Csv, Drafts, Header, Output, Simulator, Sink, Window,
        cache::Geometry,
        file::{Reader, Writer},
        live::{Engine, Listener, Tracer, check_pagemap, check_traceable},
    },
    status::Failure,
};
use anyhow::{Result, bail, ensure};
use std::path::Path;

/// The part of a trace that is used, counted in instructions over all threads.
#[derive(Clone, Copy)]
pub struct InstructionRange {
    /// The number of instructions to leave out at the start.
    pub skip: Option<u64>,
    /// The number of instructions to use after those.
    pub limit: Option<u64>,
}

impl InstructionRange {
    /// Returns a sink that passes on to `sink` only the events in this range.
    fn filter<S: Sink>(self, sink: S) -> Window<S> {
        Window::new(sink, self.skip.unwrap_or(0), self.limit)
    }
}

/// A cache simulation and its outputs.
pub struct Simulation<'a> {
    pub geometry: Geometry,
    pub range: InstructionRange,
    /// A file that gets the traffic that reaches memory.
    pub misses: Option<&'a Path>,
    pub outputs: Outputs,
}

/// How a command is traced.
pub struct Tracing<'a> {
    pub command: Command,
    /// A file that gets every access.
    pub trace: Option<&'a Path>,
    /// Whether physical addresses are looked up.
    pub is_physical: bool,
}

/// Runs `lineheat memtrace`. `schedule_of` applies the user's timing flags to a target.
pub fn trace(
    context: &Context,
    tracing: &Tracing,
    simulation: Simulation,
    schedule_of: impl FnOnce(Target) -> Schedule,
) -> Result<u8> {
    let Tracing {
        ref command,
        trace,
        is_physical,
    } = *tracing;
    check_traceable(&command.program)?;
    let mut schedule = schedule_of(Target::Command(command.clone()));
    simulation.refuse_overwriting(&overwriting::inputs_of(&schedule.target), trace)?;
    if is_physical {
        check_pagemap()?;
    }
    let outputs = simulation.outputs.saved_by_default();
    let answer = Answer::prepare(context, &outputs)?;
    let engine = Engine::prepare()?;

    let header = Header {
        title: schedule.title.clone(),
        content: Content::Accesses,
        page_size: is_physical.then(|| rustix::param::page_size() as u64),
    };
    let mut drafts = Drafts::default();
    let simulator = simulator(&header, simulation.geometry, simulation.misses, &mut drafts)?;
    let writer = match trace {
        Some(path) => Some(Writer::new(drafts.create(path)?, &header)?),
        None => None,
    };
    let sink = simulation.range.filter(Both(simulator, writer));
    let listener = Listener::new()?;
    // The command runs under Valgrind, but the schedule keeps the title of the user's own command.
    schedule.target = Target::Command(engine.wrap(command, listener.inherited(), is_physical));
    schedule.mode = Mode::Exact {
        attach_with: "record",
    };
    let recorded = live::record(context, &answer.symbolizer, &schedule, |_, _| {
        Ok(Tracer::new(listener, is_physical, sink, drafts))
    })?;

    // A trace that stopped early is still shown as far as it got.
    let answer_result = answer.resolve_and_write_with_screen(recorded.recording);
    if let Some(error) = recorded.extra.failure {
        return Err(error.context("the trace was stopped early"));
    }
    answer_result?;
    Ok(recorded.status)
}

/// Runs `lineheat cachesim`.
pub fn replay(context: &Context, trace: &Path, simulation: Simulation) -> Result<u8> {
    simulation.refuse_overwriting(&[("the trace", trace)], None)?;
    let reader = Reader::open(trace)?;
    ensure!(
        reader.header.content == Content::Accesses,
        "{} holds only misses, which `lineheat dump` prints; replay a file that --trace wrote",
        trace.display()
    );
    let mut answer = Answer::prepare(context, &simulation.outputs)?;
    answer.is_reread = true;
    let mut drafts = Drafts::default();
    let simulator = simulator(
        &reader.header,
        simulation.geometry,
        simulation.misses,
        &mut drafts,
    )?;
    let mut window = simulation.range.filter(simulator);
    console::show_progress();
    reader.replay(&mut window)?;
    drafts.put_in_place()?;

    let warning = window.warning();
    let mut recording = window.sink.into_recording();
    let profile = &mut recording.profile;
    if let Some(warning) = warning {
        log::warn!("{warning}");
        profile.runs[0].warnings.push(warning);
    }
    profile.is_from_elsewhere =
        !files::open_regular(trace).is_ok_and(|file| marks::was_recorded_here(&file));
    // The binaries are opened because, as in a live run, a binary's age tells whether its sources have changed since.
    for (module, binary) in profile.modules.iter().zip(recording.binaries.iter_mut()) {
        binary.elf = answer.symbolizer.finder.executable(module, binary, false);
    }
    let totals_result = match &profile.runs[0].caches {
        Some(totals) => console::print(|out| caches::write(out, context.screen, totals)),
        None => Ok(()),
    };
    answer.resolve_and_write_with_status_lines(recording)?;
    totals_result?;
    Ok(0)
}

/// Runs `lineheat dump`. `with_process` adds a column for the process id.
pub fn dump(trace: &Path, range: InstructionRange, with_process: bool) -> Result<u8> {
    let reader = Reader::open(trace)?;
    let has_range = range.skip.is_some() || range.limit.is_some();
    if has_range && reader.header.content == Content::Misses {
        bail!(Failure::usage(
            "a trace of misses has no instructions to count; choose the window when making it"
        ));
    }
    // On a terminal, or in a pager, the rows and a progress bar would garble each other.
    if std::fs::metadata("/dev/stdout").is_ok_and(|output| output.is_file()) {
        console::show_progress();
    }
    let mut window = range.filter(Csv::new(Output::stdout()?, &reader.header, with_process));
    reader.replay(&mut window)?;
    if let Some(warning) = window.warning() {
        log::warn!("{warning}");
    }
    Ok(0)
}

impl Simulation<'_> {
    /// Fails if an output would replace one of `inputs`, or another output. `trace` is the file of `--trace`.
    fn refuse_overwriting(&self, inputs: &[Input], trace: Option<&Path>) -> Result<()> {
        let [json, save] = self.outputs.files();
        overwriting::refuse(
            inputs,
            &[("--trace", trace), ("--misses", self.misses), json, save],
        )
    }
}

/// Makes the simulator for a trace with this `header`. If `misses` names a file, that is added to `drafts`.
fn simulator(
    header: &Header,
    geometry: Geometry,
    misses: Option<&Path>,
    drafts: &mut Drafts,
) -> Result<Simulator> {
    let Some(path) = misses else {
        return Ok(Simulator::new(header, geometry, None));
    };
    let output = drafts.create(path)?;
    let misses_header = Header {
        content: Content::Misses,
        ..header.clone()
    };
    let sink: Box<dyn Sink + Send> = if path.extension().is_some_and(|extension| extension == "csv")
    {
        Box::new(Csv::new(output, &misses_header, false))
    } else {
        Box::new(Writer::new(output, &misses_header)?)
    };
    Ok(Simulator::new(header, geometry, Some(sink)))
}
