//! Records a live target, from holding the command before its exec to the warnings at the end.

use super::{Context, polling::PollLoop, prepare::Preparer};
use crate::{
    console,
    kernel::clock,
    process::{FileHolder, Running, Survivor, SurvivorSummary, Target, UsageMeter},
    recording::Recording,
    render::{advice, status},
    sources::{Collector, Source, command_lines::CommandLines},
    stacks::Recorder,
    symbolize::Symbolizer,
};
use anyhow::Result;
use lineheat_model::{
    event::{EventLog, MAX_EVENTS},
    numbers::grouped,
    profile::{Ending, Profile, Run},
};
use std::{
    env,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, SystemTime},
};

/// What is recorded, and when.
#[derive(Clone)]
pub struct Schedule {
    pub target: Target,
    /// The profile's name for the target.
    pub title: String,
    /// The title without the arguments that could be secrets.
    pub shareable_title: String,
    /// How long the target runs before counting starts.
    pub delay: Duration,
    /// How long counting goes on at most.
    pub timeout: Option<Duration>,
    /// The share of one CPU that probes may take from the target, in percent.
    pub max_overhead: Option<f64>,
    pub mode: Mode,
}

/// The kind of command that records.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The replacement for stap-profile-annotate. It prints status lines, and ends with its command.
    DropIn,
    /// `record`, `compare` and `cargo lineheat`. They mention missing capabilities only where those
    /// affect the answer, and they prepare debuginfo even on a busy machine.
    Record,
    /// `heap`, `times` and `memtrace`. `attach_with` is the subcommand that measures a running
    /// process.
    Exact { attach_with: &'static str },
}

pub struct Recorded<Extra> {
    pub recording: Recording,
    /// The status for lineheat to exit with: the command's if that ended, and otherwise 0.
    pub status: u8,
    pub extra: Extra,
    /// The thread that releases the collector's kernel objects.
    pub teardown: Option<JoinHandle<()>>,
}

/// Records the target to its end, and prepares debuginfo in the meantime. `make_collector` is given the
/// ids of the target's processes.
pub fn record<C: Collector>(
    context: &Context,
    symbolizer: &Arc<Symbolizer>,
    schedule: &Schedule,
    make_collector: impl FnOnce(&Target, &[u32]) -> Result<C>,
) -> Result<Recorded<C::Extra>> {
    context.signals.recording_starts();
    let working_directory = env::current_dir();
    let mut running = Running::prepare(&schedule.target, context.signals.clone())?;
    running.awaits_survivors = schedule.mode != Mode::DropIn;
    let preparer = Preparer::new(Arc::clone(symbolizer), schedule.mode == Mode::Record);
    let file_holder = FileHolder::new(matches!(schedule.target, Target::Command(_)));
    let mut collector = make_collector(&schedule.target, &running.pids)?;
    let mut recorder = Recorder::new(collector.empty_profile());
    let missing_capabilities = collector.missing_capabilities();
    if let Some(note) = &missing_capabilities
        && schedule.mode != Mode::Record
    {
        console::note(note);
    }

    let mut command_lines = CommandLines::new();
    let sources: Vec<&mut dyn Source> = vec![&mut collector, &mut command_lines];
    let poll_loop = PollLoop::new(sources, &mut recorder, &preparer, file_holder, schedule)?;
    announce_start(schedule);
    let usage_meter = UsageMeter::start(&running.pids);
    let started = poll_loop.run(&mut running)?;
    let stopped = clock::now();

    let ending = running.ending();
    let survivor_summary = running.survivor_summary();
    let run = recorder.builder.run();
    run.title.clone_from(&schedule.title);
    run.shareable_title = Some(schedule.shareable_title.clone());
    run.missing_capabilities = missing_capabilities;
    run.ending = ending;
    let start = started.unwrap_or(stopped);
    set_times(run, start, stopped, survivor_summary.as_ref());
    // The counters cannot leave out a delay, and miss the work of descendants that outlive the command.
    if schedule.delay.is_zero() && run.command_elapsed.is_none() {
        run.usage = usage_meter.finish(running.final_counters());
    }
    let collected = collector.finish(recorder)?;
    context.signals.recording_ended();
    let kernel_objects = collected.teardown;
    let teardown = thread::Builder::new()
        .name("teardown".to_owned())
        .spawn(move || drop(kernel_objects))
        .ok();
    if let Ok(path) = working_directory
        && env::current_dir().is_err()
    {
        // The command has deleted the working directory. If it made a new one at the same path, the
        // outputs belong there.
        let _ = env::set_current_dir(path);
    }

    let mut recording = collected.recording;
    let warnings = &mut recording.profile.runs[0].warnings;
    warnings.extend(collected.warnings);
    if started.is_none() {
        warnings.push(
            "the recording ended before --delay did, so nothing was counted; give a shorter one"
                .to_owned(),
        );
    }
    let survivors = survivor_summary.map(|survivor_summary| survivor_summary.survivors);
    announce_end(
        &recording.profile,
        &survivors.unwrap_or_default(),
        schedule.mode,
    );
    Ok(Recorded {
        recording,
        status: ending.map_or(0, Ending::status),
        extra: collected.extra,
        teardown,
    })
}

fn announce_start(schedule: &Schedule) {
    if schedule.mode == Mode::DropIn {
        // If this line cannot be written, neither can the final outputs, which report the error.
        let _ = console::print(|out| writeln!(out, "Starting {}.", status::collector()));
    } else if !matches!(schedule.target, Target::Command(_)) {
        let message = format!("recording {}; Ctrl-C stops that", schedule.title);
        console::message("", &message);
    }
}

/// Prints the run's warnings, and the notes on how it was recorded.
fn announce_end(profile: &Profile, survivors: &[Survivor], mode: Mode) {
    if mode == Mode::DropIn {
        let _ = console::print(|out| {
            status::counted(out, profile)?;
            writeln!(out, "Stopped {}.", status::collector())
        });
    }
    let run = &profile.runs[0];
    for warning in &run.warnings {
        log::warn!("{warning}");
    }
    if let Some(note) = advice::estimates(profile) {
        console::note(&note);
    }
    if let Some(note) = run.event_log.as_ref().and_then(coarsening_note) {
        console::note(&note);
    }
    if !survivors.is_empty() {
        console::note(&how_to_attach(survivors, mode));
    }
}

/// Says what an event log lost to its size limit, if it reached that.
fn coarsening_note(log: &EventLog) -> Option<String> {
    let limit = grouped(MAX_EVENTS as u64);
    let step = Duration::from_nanos(log.step?);
    let loss = match log.truncated_at.map(Duration::from_nanos) {
        Some(end) => format!("ends after {end:.1?}"),
        None => format!("was coarsened to steps of {step:?}"),
    };
    Some(format!(
        "the event log passed {limit} events and {loss}; totals stay exact, but gains cannot be predicted"
    ))
}

/// Sets the run's start and its length. The time that lineheat waited to see whether the command's
/// descendants are idle is no part of the run.
fn set_times(
    run: &mut Run,
    started: u64,
    stopped: u64,
    survivor_summary: Option<&SurvivorSummary>,
) {
    let since_start = |moment: u64| Duration::from_nanos(moment.saturating_sub(started));
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().ok();
    run.start = since_epoch.map(|now| now.saturating_sub(since_start(stopped)));
    let Some(survivor_summary) = survivor_summary else {
        run.elapsed = Some(since_start(stopped));
        return;
    };
    let command_elapsed = since_start(survivor_summary.command_end);
    run.has_survivors = !survivor_summary.survivors.is_empty();
    run.elapsed = Some(command_elapsed);
    if let Some(end_of_work) = survivor_summary.end_of_work {
        run.elapsed = Some(since_start(end_of_work));
        run.command_elapsed = Some(command_elapsed);
    }
}

fn how_to_attach(survivors: &[Survivor], mode: Mode) -> String {
    let command = match mode {
        Mode::Exact { attach_with } => attach_with,
        Mode::DropIn | Mode::Record => "record",
    };
    let tree = if survivors.len() > 1 { " --tree" } else { "" };
    format!(
        "{} still runs; attach with `lineheat {command} -x {}{tree}`",
        Survivor::list(survivors),
        survivors[0].pid
    )
}
