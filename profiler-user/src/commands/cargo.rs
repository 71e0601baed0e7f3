//! `cargo lineheat`, which is `lineheat cargo`.

use super::{
    options::{OutputOptions, TimingOptions},
    record::{self, RecordOptions},
    sample::SamplingOptions,
};
use crate::{
    console::{self, Held},
    process::Target,
    session::{Context, answer::Answer, cargo, live::Schedule, overwriting},
};
use anyhow::Result;
use clap::Args;
use std::{ffi::OsString, path::PathBuf};

#[derive(Args)]
#[command(override_usage = "cargo lineheat [OPTIONS] (run | test | bench) [CARGO'S ARGUMENTS]")]
pub struct Cargo {
    /// run, test or bench, and then all that cargo takes for it
    #[arg(trailing_var_arg = true, value_name = "CARGO'S ARGUMENTS")]
    words: Vec<OsString>,

    #[command(flatten)]
    timing: TimingOptions,

    #[command(flatten)]
    sampling: SamplingOptions,

    #[command(flatten)]
    output: OutputOptions,

    #[command(flatten)]
    options: RecordOptions,
}

impl Cargo {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let held = Held::start();
        let (call, mut outputs) = (cargo::Call::new(&self.words)?, record::outputs(&self.output)?);
        outputs.reading.project = Some(call.workspace()?);
        let settings = self.sampling.with_wall_time().settings(context, &outputs.reading, true)?;
        overwriting::refuse(&[], &outputs.files())?;
        let answer = Answer::prepare(context, &outputs)?;
        let built = call.build()?;
        if !built.is_optimised {
            console::note("this is a debug build, whose time goes elsewhere than an optimised one's; add --release");
        }
        // It is not `cargo run` that was profiled.
        let title =
            format!("cargo lineheat {}", shell_words::join(self.words.iter().map(|word| word.to_string_lossy())));
        let schedule = Schedule { title, ..self.timing.schedule(Target::Command(built.command.clone())) };
        overwriting::refuse(&overwriting::inputs_of(&schedule.target), &outputs.files())?;
        self.options.record(context, answer, (&settings, &outputs), schedule, &held)
    }
}

#[derive(Args)]
pub struct Runner {
    notes: PathBuf,

    #[arg(last = true)]
    words: Vec<OsString>,
}

impl Runner {
    pub fn run(&self) -> Result<u8> {
        cargo::note_launch(&self.notes, &self.words).map(|()| 0)
    }
}
