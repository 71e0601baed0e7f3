//! The flags of `lineheat memtrace`.

use super::{
    cachesim::SimulationOptions,
    options::{TargetOptions, saving_by_default},
};
use crate::{
    apps::memtrace::{self, Tracing},
    process::{Command, Target},
    session::Context,
    status::Failure,
};
use anyhow::{Result, bail};
use clap::Args;
use std::path::PathBuf;

// `-x` is hidden and not removed, so that its use can be answered with an explanation.
#[derive(Args)]
#[command(mut_args = saving_by_default, mut_arg("pid", |flag| flag.hide(true)), mut_arg("tree", |flag| flag.hide(true)))]
pub struct Memtrace {
    /// Write every access to a file, for cachesim and dump
    #[arg(long, value_name = "FILE", help_heading = "Tracing")]
    trace: Option<PathBuf>,

    /// Look up physical addresses, and index the caches by them; needs root or sudo
    #[arg(long, help_heading = "Tracing")]
    physical: bool,

    #[command(flatten)]
    target: TargetOptions,

    #[command(flatten)]
    options: SimulationOptions,
}

impl Memtrace {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let tracing = Tracing {
            command: self.command()?,
            trace: self.trace.as_deref(),
            is_physical: self.physical,
        };
        let schedule_of = |target| self.target.schedule(target);
        memtrace::trace(context, &tracing, self.options.simulation()?, schedule_of)
    }

    fn command(&self) -> Result<Command> {
        match self.target.named()? {
            Some(Target::Command(command)) => Ok(command),
            Some(_) => bail!(Failure::usage(
                "a running process cannot be traced; start it with -c CMD or -- PROG"
            )),
            None => bail!(Failure::usage("nothing to trace; give -c CMD or -- PROG")),
        }
    }
}
