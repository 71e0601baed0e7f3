//! `cargo lineheat`, which is `lineheat cargo`.

use super::{
    options::{OutputOptions, TimingOptions},
    record::{self, RecordOptions},
    sample::SamplingOptions,
};
use crate::{
    apps::cargo,
    console::{self, Held},
    process::{Target, title},
    session::{Context, answer::Answer, history, live::Schedule, overwriting},
};
use anyhow::{Context as _, Result};
use clap::Args;
use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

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
        let call = cargo::Call::new(&self.words)?;
        let mut outputs = record::outputs(&self.output)?;
        let workspace = call.workspace()?;
        if outputs.keeps_history {
            let latest =
                history::prepare_for_cargo(&workspace.workspace_root, &workspace.target_directory);
            outputs.save = Some(latest.with_context(|| {
                format!(
                    "cannot write in {}; save elsewhere with --save FILE",
                    workspace.target_directory.display()
                )
            })?);
        }
        outputs.reading.project = Some(workspace.workspace_root);
        let settings = self
            .sampling
            .with_wall_time()
            .settings(context, &outputs.reading, true)?;
        overwriting::refuse(&[], &outputs.files())?;
        let answer = Answer::prepare(context, &outputs)?;
        let built = call.build()?;
        if !built.is_optimised {
            console::note(
                "this is a debug build, whose time goes elsewhere than an optimised one's; add --release",
            );
        }
        // It is not `cargo run` that was profiled.
        let line = shell_words::join(self.words.iter().map(|word| word.to_string_lossy()));
        let schedule = Schedule {
            title: format!("cargo lineheat {line}"),
            shareable_title: format!("cargo lineheat {}", title::shareable(&line, Path::new("."))),
            ..self.timing.schedule(Target::Command(built.command.clone()))
        };
        overwriting::refuse(&overwriting::inputs_of(&schedule.target), &outputs.files())?;
        self.options
            .record(context, answer, (&settings, &outputs), schedule, &held)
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
