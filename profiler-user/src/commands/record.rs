//! `lineheat record`.

use super::{options::OutputOptions, sample::Sample};
use crate::{
    collect::sampling::Settings,
    console::{self, Held},
    process::Target,
    recording::Recording,
    session::{
        Context,
        answer::{Answer, Outputs},
        live::Schedule,
        overwriting, saved,
        series::{self, Runner, Series},
    },
    status::Failure,
};
use anyhow::{Result, bail, ensure};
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
        "stack_size" | "no_sources" => flag.requires(Resettable::Reset),
        "output" => flag.help("Also write profile-BUILDID directories of annotated sources, here"),
        "print" => flag.help("Print annotated sources before the screen"),
        "summary" => flag.help("Print the tables of hottest lines and binaries before the screen"),
        "save" => flag.help("Save the profile here [default: lineheat.data, keeping the last as lineheat.data.old]"),
        "own" => flag.help("Focus on your own code; it is the default, unless --focus is given"),
        _ => flag,
    }
}

impl Record {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let held = Held::start();
        let outputs = outputs(&self.sample.output)?;
        let settings = self.sample.sampling.with_wall_time().settings(context, &outputs.reading, true)?;
        let schedule = self.sample.schedule(&settings.events)?;
        overwriting::refuse(&overwriting::inputs_of(&schedule.target), &outputs.files())?;
        let answer = Answer::prepare(context, &outputs)?;
        self.options.record(context, answer, (&settings, &outputs), schedule, &held)
    }
}

/// With the defaults of `record`.
pub fn outputs(options: &OutputOptions) -> Result<Outputs> {
    let mut outputs = options.outputs()?;
    outputs.reading.default_to_own();
    outputs.has_directories &= outputs.directory.is_some();
    outputs.keeps_last = outputs.save.is_none();
    outputs.save.get_or_insert(saved::LATEST.into());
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
        let schedule = Schedule { is_everyday: true, ..schedule };
        let mut runner = Runner::new(context, Arc::clone(&answer.symbolizer), settings, &outputs.reading);
        let recording = match self.repeat {
            1 => runner.run(&schedule)?,
            _ => self.repeat(context, &mut runner, &schedule, held)?,
        };
        let ending = recording.profile.runs.last().and_then(|run| run.ending);
        answer.give_digest(recording, held, runner.note.as_deref())?;
        Ok(ending.map_or(0, |ending| ending.status()))
    }

    fn repeat(&self, context: &Context, runner: &mut Runner, schedule: &Schedule, held: &Held) -> Result<Recording> {
        let runs_to_its_end = matches!(schedule.target, Target::Command(_)) && schedule.timeout.is_none();
        ensure!(
            runs_to_its_end,
            Failure::usage("--repeat needs a command that runs to its end; drop it, or -x and -T")
        );
        let (mut series, runs) = (Series::default(), self.repeat);
        for run in 1..=runs {
            let recording = runner.run(schedule)?;
            if context.signals.was_signalled() {
                // A part of a run would spoil the mean of whole ones.
                console::note(&format!("stopped in run {run} of {runs}"));
                return Ok(if run == 1 { recording } else { series.finish() });
            }
            if let Some((ending, status)) = series::failure(&recording) {
                held.take();
                let message = format!(
                    "the command {ending} in run {run} of {runs}, so nothing was saved; mend it, or drop --repeat"
                );
                bail!(Failure::with_status(status, message));
            }
            series.add(recording)?;
        }
        Ok(series.finish())
    }
}
