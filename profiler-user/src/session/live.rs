//! Running a collector on a target: the one loop that starts, polls and stops them all.

use super::{Context, prepare::Preparer};
use crate::{
    collect::{Collected, Collector, Next, Recorder},
    console,
    kernel::clock,
    process::{Keeper, Running, Target},
    profile::Ending,
    recording::Recording,
    render::{advice, status},
    symbolize::Symbolizer,
};
use anyhow::Result;
use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant, SystemTime},
};

/// A command shorter than this has the terminal to itself.
const BEFORE_PROGRESS: Duration = Duration::from_secs(1);
const BETWEEN_RETIREMENTS: Duration = Duration::from_millis(500);

/// What is recorded, and when.
pub struct Schedule {
    pub target: Target,
    /// What the profile calls the target.
    pub title: String,
    /// Until counting starts.
    pub delay: Duration,
    /// From when counting starts.
    pub timeout: Option<Duration>,
    /// For `record` and its kin: there are no status lines, the collector's note is left to the caller, and debuginfo
    /// is prepared even on a busy machine.
    pub is_everyday: bool,
}

pub struct Recorded<Extra> {
    pub recording: Recording,
    /// What lineheat exits with: the command's status if it ended, and else 0.
    pub status: u8,
    /// What the collector could not see.
    pub note: Option<String>,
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
    let mut running = Running::prepare(&schedule.target, context.signals.clone())?;
    let preparer = Preparer::new(Arc::clone(symbolizer), schedule.is_everyday);
    let keeper = Keeper::new(matches!(schedule.target, Target::Command(_)));
    let mut collector = make(&schedule.target, &running.pids)?;
    let note = collector.note();
    note.iter().filter(|_| !schedule.is_everyday).for_each(|note| console::note(note));
    let mut recorder = Recorder::new(collector.empty_profile());
    let started = follow(&mut running, &mut collector, &mut recorder, &preparer, keeper, schedule)?;
    let elapsed = Duration::from_nanos(started.map_or(0, |started| clock::now() - started));
    let (run, ending) = (recorder.builder.run(), running.ending());
    run.start = SystemTime::UNIX_EPOCH.elapsed().ok().map(|now| now.saturating_sub(elapsed));
    (run.title, run.elapsed, run.ending) = (schedule.title.clone(), Some(elapsed), ending);

    let Collected { mut recording, mut warnings, extra, teardown } = collector.finish(recorder)?;
    context.signals.recording_ended();
    let teardown = thread::Builder::new().name("teardown".to_owned()).spawn(move || drop(teardown)).ok();
    if started.is_none() {
        warnings.push("the recording ended before --delay did, so nothing was counted; give a shorter one".to_owned());
    }
    recording.profile.runs[0].warnings.extend(warnings);
    if !schedule.is_everyday {
        let _ = console::print(|out| {
            status::counted(out, &recording.profile)?;
            writeln!(out, "Stopped {}.", status::collector())
        });
    }
    for warning in &recording.profile.runs[0].warnings {
        log::warn!("{warning}");
    }
    advice::estimates(&recording.profile).inspect(|note| console::note(note));
    Ok(Recorded { recording, status: ending.map_or(0, Ending::status), note, extra, teardown })
}

/// Releases the target and polls until the recording is over. Returns when counting started, if it did.
fn follow(
    running: &mut Running,
    collector: &mut impl Collector,
    recorder: &mut Recorder,
    preparer: &Preparer,
    mut keeper: Keeper,
    schedule: &Schedule,
) -> Result<Option<u64>> {
    let start = |collector: &mut _| {
        let now = clock::now();
        Collector::start(collector, now).map(|()| Some(now))
    };
    let mut started = if schedule.delay.is_zero() { start(collector)? } else { None };
    if !schedule.is_everyday {
        // If this cannot be written, neither can the lines after it, and they say so.
        let _ = console::print(|out| writeln!(out, "Starting {}.", status::collector()));
    } else if !matches!(schedule.target, Target::Command(_)) {
        console::message("", &format!("recording {}; Ctrl-C stops that", schedule.title));
    }
    let (released, mut bar) = (Instant::now(), None);
    running.release()?;
    let mut retired = Instant::now();
    let end = schedule.timeout.map_or(Duration::MAX, |timeout| schedule.delay.saturating_add(timeout));
    while let Next::PollWithin(longest) = collector.poll(recorder)? {
        recorder.new_modules().for_each(|(module, binary)| preparer.prepare(module.clone(), binary.clone()));
        keeper.take_over();
        if retired.elapsed() >= BETWEEN_RETIREMENTS {
            recorder.retire().into_iter().for_each(|(module, binary, hit)| preparer.retire(module, binary, hit));
            retired = Instant::now();
        }
        if let Some(progress) = (released.elapsed() >= BEFORE_PROGRESS).then(|| collector.progress()).flatten() {
            let show = || {
                console::show_progress();
                console::progress_bar("{msg} in {elapsed}", "").with_elapsed(released.elapsed())
            };
            bar.get_or_insert_with(show).set_message(progress);
        }
        if started.is_none() && released.elapsed() >= schedule.delay {
            started = start(collector)?;
            continue;
        }
        let due = if started.is_some() { end } else { schedule.delay };
        if !running.wait(&collector.sources(), longest.min(due.saturating_sub(released.elapsed())))?
            || released.elapsed() >= end
        {
            break;
        }
    }
    Ok(started)
}
