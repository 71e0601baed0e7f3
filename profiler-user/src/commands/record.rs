//! `lineheat record`.

use super::{
    options::{OutputOptions, saving_by_default},
    sample::Sample,
};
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
use clap::{Args, builder::Resettable};
use std::sync::Arc;

#[derive(Args)]
#[command(override_usage = "lineheat record [OPTIONS] (-c 'CMD' | -- PROG [ARG]... | -x PID)")]
pub struct Record {
    #[command(flatten)]
    pub sample: Sample,

    #[command(flatten)]
    options: RecordOptions,
}

/// It must come after the flags that it rewords.
#[derive(Args)]
#[command(mut_args = reworded)]
pub struct RecordOptions {
    /// Run the command this many times, into one profile
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Target")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,
}

fn reworded(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "wall" | "stacks" | "stap" => flag.hide(true),
        "stack_size" => flag.requires(Resettable::Reset),
        "own" => flag.help("Focus on your own code; it is the default, unless --focus is given"),
        _ => saving_by_default(flag),
    }
}

impl Record {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let held = Held::start();
        let outputs = outputs(&self.sample.output)?;
        let settings =
            self.sample
                .sampling
                .with_wall_time()
                .settings(context, &outputs.reading, true)?;
        let schedule = self.sample.schedule(&settings.events)?;
        overwriting::refuse(&overwriting::inputs_of(&schedule.target), &outputs.files())?;
        let answer = Answer::prepare(context, &outputs)?;
        self.options
            .record(context, answer, (&settings, &outputs), schedule, &held)
    }
}

/// With the defaults of `record`.
pub fn outputs(options: &OutputOptions) -> Result<Outputs> {
    let mut outputs = options.outputs()?.saved_by_default();
    outputs.reading.default_to_own();
    Ok(outputs)
}

impl RecordOptions {
    /// Returns the exit status.
    pub fn record(
        &self,
        context: &Context,
        answer: Answer,
        (settings, outputs): (&Settings, &Outputs),
        schedule: Schedule,
        held: &Held,
    ) -> Result<u8> {
        let schedule = Schedule {
            mode: Mode::Record,
            ..schedule
        };
        let mut runner = Runner::new(
            context,
            Arc::clone(&answer.symbolizer),
            settings,
            &outputs.reading,
        );
        let (recording, status) = match self.repeat {
            1 => with_status(runner.run(&schedule)?),
            _ => self.repeat(context, &mut runner, &schedule)?,
        };
        answer.give_hotspots(recording, held)?;
        Ok(status)
    }

    /// Returns the runs that went well, or the first run if that did not, and the exit status.
    fn repeat(
        &self,
        context: &Context,
        runner: &mut Runner,
        schedule: &Schedule,
    ) -> Result<(Recording, u8)> {
        let runs_to_its_end =
            matches!(schedule.target, Target::Command(_)) && schedule.timeout.is_none();
        ensure!(
            runs_to_its_end,
            Failure::usage("--repeat needs a command that runs to its end; drop it, or -x and -T")
        );
        let mut series = Series::default();
        let runs = self.repeat;
        for run in 1..=runs {
            let recording = match runner.run_again(schedule) {
                Ok(recording) => recording,
                Err(error) if run == 1 => return Err(error),
                Err(error) => {
                    log::warn!(
                        "run {run} of {runs} failed, so the profile has only the runs before it: {error:#}"
                    );
                    return Ok((series.finish(), status::FAILURE));
                }
            };
            // A part of a run would spoil the mean of whole ones.
            if context.signals.was_signalled() {
                console::note(&format!("stopped in run {run} of {runs}"));
                return Ok(with_status(if run == 1 {
                    recording
                } else {
                    series.finish()
                }));
            }
            if let Some((ending, status)) = series::failure(&recording) {
                let kept = if run == 1 {
                    "that run"
                } else {
                    "the runs before it"
                };
                log::warn!(
                    "the command {ending} in run {run} of {runs}, so the profile has only {kept}"
                );
                return Ok((if run == 1 { recording } else { series.finish() }, status));
            }
            series.add(recording)?;
        }
        Ok((series.finish(), 0))
    }
}

fn with_status(recording: Recording) -> (Recording, u8) {
    let ending = recording.profile.runs.last().and_then(|run| run.ending);
    (recording, ending.map_or(0, |ending| ending.status()))
}
