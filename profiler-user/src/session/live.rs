//! Running a collector on a target: the one loop that starts, polls and stops them all.

use super::{Context, budget::Budget, prepare::Preparer};
use crate::{
    console,
    kernel::clock,
    process::{FileHolder, Outlasting, Running, Survivor, Target},
    recording::Recording,
    render::{advice, status},
    sources::{Collected, Collector, Next},
    stacks::Recorder,
    symbolize::Symbolizer,
};
use anyhow::Result;
use lineheat_model::profile::{Ending, Run};
use std::{
    env,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant, SystemTime},
};

/// A command shorter than this has the terminal to itself.
const BEFORE_PROGRESS: Duration = Duration::from_secs(1);
const BETWEEN_RETIREMENTS: Duration = Duration::from_millis(500);

/// What is recorded, and when.
#[derive(Clone)]
pub struct Schedule {
    pub target: Target,
    /// What the profile calls the target.
    pub title: String,
    /// The title without the arguments that could be secrets.
    pub shareable_title: String,
    /// Until counting starts.
    pub delay: Duration,
    /// From when counting starts.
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
    /// `record` and its kin, which tell of missing capabilities only where those bear on the answer, and prepare
    /// debuginfo even on a busy machine.
    Record,
    /// `heap`, `times` and `memtrace`, with the words of the command that would measure a running process.
    Exact { attach_with: &'static str },
}

pub struct Recorded<Extra> {
    pub recording: Recording,
    /// What lineheat exits with: the command's status if it ended, and else 0.
    pub status: u8,
    pub extra: Extra,
    /// The thread that releases the collector's kernel objects.
    pub teardown: Option<JoinHandle<()>>,
}

/// Records the target to its end, preparing debuginfo meanwhile. `make` is given the target's process ids.
pub fn record<C: Collector>(
    context: &Context,
    symbolizer: &Arc<Symbolizer>,
    schedule: &Schedule,
    make: impl FnOnce(&Target, &[u32]) -> Result<C>,
) -> Result<Recorded<C::Extra>> {
    context.signals.recording_starts();
    let working_directory = env::current_dir();
    let mut running = Running::prepare(&schedule.target, context.signals.clone())?;
    running.awaits_survivors = schedule.mode != Mode::DropIn;
    let preparer = Preparer::new(Arc::clone(symbolizer), schedule.mode == Mode::Record);
    let file_holder = FileHolder::new(matches!(schedule.target, Target::Command(_)));
    let mut collector = make(&schedule.target, &running.pids)?;
    let mut recorder = Recorder::new(collector.empty_profile());
    let missing_capabilities = collector.note();
    if let Some(note) = missing_capabilities
        .as_ref()
        .filter(|_| schedule.mode != Mode::Record)
    {
        console::note(note);
    }
    recorder.builder.run().missing_capabilities = missing_capabilities;
    let started = follow(
        &mut running,
        &mut collector,
        &mut recorder,
        &preparer,
        file_holder,
        schedule,
    )?;
    let stopped = clock::now();
    let ending = running.ending();
    let outlasting = running.outlasting();
    let run = recorder.builder.run();
    run.title.clone_from(&schedule.title);
    run.shareable_title = Some(schedule.shareable_title.clone());
    run.ending = ending;
    set_times(
        run,
        started.unwrap_or(stopped),
        stopped,
        outlasting.as_ref(),
    );

    let Collected {
        mut recording,
        warnings,
        extra,
        teardown,
    } = collector.finish(recorder)?;
    context.signals.recording_ended();
    let teardown = thread::Builder::new()
        .name("teardown".to_owned())
        .spawn(move || drop(teardown))
        .ok();
    if let (Ok(path), Err(_)) = (working_directory, env::current_dir()) {
        // The command has deleted the working directory. Outputs belong in the one that it made in its place.
        let _ = env::set_current_dir(path);
    }
    let run = &mut recording.profile.runs[0];
    run.warnings.extend(warnings);
    if started.is_none() {
        run.warnings.push(
            "the recording ended before --delay did, so nothing was counted; give a shorter one"
                .to_owned(),
        );
    }
    if schedule.mode == Mode::DropIn {
        let _ = console::print(|out| {
            status::counted(out, &recording.profile)?;
            writeln!(out, "Stopped {}.", status::collector())
        });
    }
    for warning in &recording.profile.runs[0].warnings {
        log::warn!("{warning}");
    }
    advice::estimates(&recording.profile).inspect(|note| console::note(note));
    if let Some(Outlasting { survivors, .. }) =
        outlasting.filter(|outlasting| !outlasting.survivors.is_empty())
    {
        console::note(&how_to_attach(&survivors, schedule.mode));
    }
    Ok(Recorded {
        recording,
        status: ending.map_or(0, Ending::status),
        extra,
        teardown,
    })
}

/// The time that lineheat waited to see whether descendants are idle is no part of the run.
fn set_times(run: &mut Run, started: u64, stopped: u64, outlasting: Option<&Outlasting>) {
    let since_start = |moment: u64| Duration::from_nanos(moment.saturating_sub(started));
    run.start = SystemTime::UNIX_EPOCH
        .elapsed()
        .ok()
        .map(|now| now.saturating_sub(since_start(stopped)));
    run.elapsed = Some(since_start(stopped));
    if let Some(Outlasting {
        command_end,
        end_of_work,
        survivors,
    }) = outlasting
    {
        run.elapsed = Some(since_start(end_of_work.unwrap_or(*command_end)));
        run.command_elapsed = end_of_work.map(|_| since_start(*command_end));
        run.has_survivors = !survivors.is_empty();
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

/// Releases the target and polls until the recording is over. Returns when counting started, if it did.
fn follow(
    running: &mut Running,
    collector: &mut impl Collector,
    recorder: &mut Recorder,
    preparer: &Preparer,
    mut file_holder: FileHolder,
    schedule: &Schedule,
) -> Result<Option<u64>> {
    let start = |collector: &mut _, recorder: &mut Recorder| {
        let now = clock::now();
        recorder.start = now;
        Collector::start(collector, now).map(|()| Some(now))
    };
    let mut started = if schedule.delay.is_zero() {
        start(collector, recorder)?
    } else {
        None
    };
    if schedule.mode == Mode::DropIn {
        // If this cannot be written, neither can the lines after it, and they say so.
        let _ = console::print(|out| writeln!(out, "Starting {}.", status::collector()));
    } else if !matches!(schedule.target, Target::Command(_)) {
        console::message(
            "",
            &format!("recording {}; Ctrl-C stops that", schedule.title),
        );
    }
    let released = Instant::now();
    let mut bar = None;
    let mut budget = schedule.max_overhead.map(Budget::new);
    running.release()?;
    let mut retired = Instant::now();
    let end = schedule.timeout.map_or(Duration::MAX, |timeout| {
        schedule.delay.saturating_add(timeout)
    });
    while let Next::PollWithin(longest) = collector.poll(recorder)? {
        if budget
            .as_mut()
            .is_some_and(|budget| budget.charge_and_check(released.elapsed(), collector.overhead()))
        {
            recorder.builder.run().warnings.push(format!(
                "the probes took over {}% of a CPU from the target, so they were removed after {:.1?}; \
                 --max-overhead allows more",
                schedule.max_overhead.unwrap_or_default(),
                released.elapsed()
            ));
            break;
        }
        recorder
            .new_modules()
            .for_each(|(module, binary)| preparer.prepare(module.clone(), binary.clone()));
        file_holder.take_over();
        if retired.elapsed() >= BETWEEN_RETIREMENTS {
            for retired in recorder.retire_unused_copies() {
                preparer.retire(retired);
            }
            retired = Instant::now();
        }
        if let Some(progress) = (released.elapsed() >= BEFORE_PROGRESS)
            .then(|| collector.progress())
            .flatten()
        {
            let show = || {
                console::show_progress();
                console::progress_bar("{msg} in {elapsed}", "").with_elapsed(released.elapsed())
            };
            bar.get_or_insert_with(show).set_message(progress);
        }
        if started.is_none() && released.elapsed() >= schedule.delay {
            started = start(collector, recorder)?;
            continue;
        }
        let due = if started.is_some() {
            end
        } else {
            schedule.delay
        };
        if !running.wait(
            &collector.sources(),
            longest.min(due.saturating_sub(released.elapsed())),
        )? || released.elapsed() >= end
        {
            break;
        }
    }
    Ok(started)
}
