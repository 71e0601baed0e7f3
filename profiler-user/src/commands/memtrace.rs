//! `lineheat memtrace`.

use super::{
    cachesim::SimulationOptions,
    options::{TargetOptions, saving_by_default},
};
use crate::{
    process::{Command, Target},
    session::{
        Context,
        answer::Answer,
        live::{self, Mode, Recorded, Schedule},
        overwriting,
    },
    sources::memtrace::{
        Both, Content, Drafts, Header,
        file::Writer,
        live::{Engine, Listener, Traced, Tracer, check_pagemap, check_traceable},
    },
    status::Failure,
};
use anyhow::{Context as _, Result, bail};
use clap::Args;
use std::path::PathBuf;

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
        let (title, command) = self.command()?;
        let traced = Target::Command(command.clone());
        let (geometry, outputs) = self
            .options
            .check(&overwriting::inputs_of(&traced), self.trace.as_deref())?;
        let outputs = outputs.saved_by_default();
        self.physical.then(check_pagemap).transpose()?;
        let answer = Answer::prepare(context, &outputs)?;
        let engine = Engine::prepare()?;

        let page_size = self.physical.then(|| rustix::param::page_size() as u64);
        let header = Header {
            title,
            content: Content::Accesses,
            page_size,
        };
        let mut drafts = Drafts::default();
        let simulator = self.options.simulator(&header, geometry, &mut drafts)?;
        let writer = self
            .trace
            .as_deref()
            .map(|path| Writer::new(drafts.create(path)?, &header))
            .transpose()?;
        let window = self.options.window(Both(simulator, writer));
        let listener = Listener::new()?;
        let target = Target::Command(engine.wrap(&command, listener.inherited(), self.physical));
        let schedule = Schedule {
            target,
            mode: Mode::Exact {
                attach_with: "record",
            },
            ..self.target.schedule(traced)
        };
        let tracer = |_: &_, _: &_| Ok(Tracer::new(listener, self.physical, window, drafts));
        let Recorded {
            recording,
            status,
            extra: Traced { failure },
            ..
        } = live::record(context, &answer.symbolizer, &schedule, tracer)?;
        let given = answer.give_with_screen(recording);
        failure.map_or(given.map(|()| status), |error| {
            Err(error.context("the trace was stopped early"))
        })
    }

    /// With its title.
    fn command(&self) -> Result<(String, Command)> {
        let target = self
            .target
            .named()?
            .context(Failure::usage("nothing to trace; give -c CMD or -- PROG"))?;
        let Target::Command(command) = &target else {
            bail!(Failure::usage(
                "a running process cannot be traced; start it with -c CMD or -- PROG"
            ));
        };
        check_traceable(&command.program)?;
        Ok((target.title(), command.clone()))
    }
}
