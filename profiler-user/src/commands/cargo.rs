//! The flags of `cargo lineheat`, which is `lineheat cargo`, and of the hidden command that cargo uses as its runner.

use super::{
    options::{OutputOptions, TimingOptions},
    record::RecordOptions,
    sample::SamplingOptions,
};
use crate::{apps::cargo, console::Held, session::Context};
use anyhow::Result;
use clap::Args;
use std::ffi::OsString;

#[derive(Args)]
#[command(
    override_usage = "cargo lineheat [OPTIONS] (run | test | bench | nextest run) [CARGO'S ARGUMENTS]"
)]
pub struct Cargo {
    /// run, test, bench or nextest run, and then all that cargo takes for it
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
        let invocation = cargo::Invocation::new(&self.words)?;
        let request = self
            .options
            .request(context, &self.sampling, &self.output)?;
        let schedule_of = |target| self.timing.schedule(target);
        cargo::run(context, &invocation, request, schedule_of, &held)
    }
}

#[derive(Args)]
pub struct Runner {
    /// The number of the user's own runner
    runner: usize,

    /// The command that cargo would run
    #[arg(last = true)]
    words: Vec<OsString>,
}

impl Runner {
    pub fn run(&self) -> Result<u8> {
        cargo::act_as_runner(self.runner, &self.words)?;
        Ok(0)
    }
}
