//! `lineheat record`: recording a target once or several times, and showing on one screen where its time went.

use crate::{
    console::{self, Held},
    process::Target,
    recording::Recording,
    session::{
        Context,
        answer::{Answer, Outputs},
        live::{Mode, Schedule},
        overwriting,
        series::{self, Runner, Series},
    },
    sources::sampling::Settings,
    status::{self, Failure},
};
use anyhow::{Result, ensure};
use std::sync::Arc;

/// How to record a target, whichever target that is.
pub struct Request {
    pub settings: Settings,
    pub outputs: Outputs,
    /// How many times the command runs.
    pub runs: u32,
}

/// The recording to show, and the status that lineheat exits with.
struct Outcome {
    recording: Recording,
    status: u8,
}

impl Outcome {
    /// Takes the status of the command's last run, or 0 if the command did not end.
    fn with_last_status(recording: Recording) -> Self {
        let ending = recording.profile.runs.last().and_then(|run| run.ending);
        let status = ending.map_or(0, |ending| ending.status());
        Self { recording, status }
    }
}

/// Records the target and shows the result. `held` has the warnings so far, which are shown under the result.
pub fn run(context: &Context, request: &Request, schedule: Schedule, held: &Held) -> Result<u8> {
    overwriting::refuse(
        &overwriting::inputs_of(&schedule.target),
        &request.outputs.files(),
    )?;
    let answer = Answer::prepare(context, &request.outputs)?;
    run_prepared(context, request, schedule, answer, held)
}

/// The part of [`run`] that follows the checks of the outputs.
pub(super) fn run_prepared(
    context: &Context,
    request: &Request,
    mut schedule: Schedule,
    answer: Answer,
    held: &Held,
) -> Result<u8> {
    schedule.mode = Mode::Record;
    let symbolizer = Arc::clone(&answer.symbolizer);
    let mut runner = Runner::new(
        context,
        symbolizer,
        &request.settings,
        &request.outputs.reading,
    );
    let outcome = if request.runs == 1 {
        Outcome::with_last_status(runner.run(&schedule)?)
    } else {
        repeat(context, &mut runner, &schedule, request.runs)?
    };
    answer.write_for_record(outcome.recording, held)?;
    Ok(outcome.status)
}

/// Runs the command `runs` times, and stops at the first run that fails or is interrupted.
///
/// Such a run is left out, because a part of a run would spoil the mean of whole ones. If it is the first run, it is all
/// that there is to show, and is kept.
fn repeat(
    context: &Context,
    runner: &mut Runner,
    schedule: &Schedule,
    runs: u32,
) -> Result<Outcome> {
    let runs_to_its_end =
        matches!(schedule.target, Target::Command(_)) && schedule.timeout.is_none();
    ensure!(
        runs_to_its_end,
        Failure::usage("--repeat needs a command that runs to its end; drop it, or -x and -T")
    );
    let mut series = Series::default();
    for run in 1..=runs {
        let is_first = run == 1;
        let recording = match runner.run_again(schedule) {
            Ok(recording) => recording,
            Err(error) if is_first => return Err(error),
            Err(error) => {
                log::warn!(
                    "run {run} of {runs} failed, so the profile has only the runs before it: {error:#}"
                );
                return Ok(Outcome {
                    recording: series.finish(),
                    status: status::FAILURE,
                });
            }
        };
        if context.signals.was_signalled() {
            console::note(&format!("stopped in run {run} of {runs}"));
            let recording = if is_first { recording } else { series.finish() };
            return Ok(Outcome::with_last_status(recording));
        }
        if let Some((ending, status)) = series::failure(&recording) {
            let kept = if is_first {
                "that run"
            } else {
                "the runs before it"
            };
            log::warn!(
                "the command {ending} in run {run} of {runs}, so the profile has only {kept}"
            );
            let recording = if is_first { recording } else { series.finish() };
            return Ok(Outcome { recording, status });
        }
        series.add(recording)?;
    }
    Ok(Outcome {
        recording: series.finish(),
        status: 0,
    })
}
