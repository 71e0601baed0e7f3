//! `lineheat memtrace`.

use super::cachesim::SimulationOptions;
use crate::{
    collect::{
        Captured, Session,
        memtrace::{
            Both, Content, Header, Output,
            file::Writer,
            live::{Ending, Engine, Listener, Pagemaps, check_traceable, trace},
        },
    },
    console,
    process::{Command, Target},
    session::{Context, answer::Answer, live, options::TargetOptions},
    status::Failure,
};
use anyhow::{Context as _, Result, bail};
use clap::Args;
use std::{path::PathBuf, sync::mpsc};

#[derive(Args)]
#[command(mut_arg("pid", |flag| flag.hide(true)))]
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
        let geometry = self.options.check(self.trace.as_deref())?;
        let (title, command) = self.command()?;
        let pagemaps = self.physical.then(|| start_pagemaps(context)).transpose()?;
        let answer = Answer::prepare(context, &self.options.output)?;
        let engine = Engine::prepare()?;

        let page_size = self.physical.then(|| rustix::param::page_size() as u64);
        let header = Header { title, content: Content::Accesses, page_size };
        let simulator = self.options.simulator(&header, geometry)?;
        let writer = self.trace.as_deref().map(|path| Writer::new(Output::create(path)?, &header)).transpose()?;
        let mut window = self.options.window.around(Both(simulator, writer));
        let listener = Listener::new()?;
        let target = Target::Command(engine.wrap(&command, listener.inherited(), self.physical));
        let (sender, receiver) = mpsc::channel();
        let capture = move |session: &Session| {
            let Ending { status, warnings, failure } = trace(session, listener, pagemaps, &mut window)?;
            window.warn_if_empty();
            let (recording, totals) = window.sink.0.into_results();
            let _ = sender.send((totals, failure));
            Ok(Captured { recording, status, warnings, teardown: Box::new(()) })
        };
        let (recording, status) = live::capture(context, &answer, (target, self.target.timeout), capture)?;

        let (totals, failure) = receiver.recv().context("the trace ended without totals")?;
        console::print(|out| totals.write(out, context.screen))?;
        let given = answer.give(recording);
        failure.map_or(given.map(|()| status), |error| Err(error.context("the trace was stopped early")))
    }

    /// With its title.
    fn command(&self) -> Result<(String, Command)> {
        let target = self.target.named()?.context(Failure::usage("nothing to trace; give -c CMD or -- PROG"))?;
        let Target::Command(command) = &target else {
            bail!(Failure::usage("a running process cannot be traced; start it with -c CMD or -- PROG"));
        };
        check_traceable(&command.program)?;
        Ok((target.title(), command.clone()))
    }
}

fn start_pagemaps(context: &Context) -> Result<Pagemaps> {
    let (sender, receiver) = mpsc::channel();
    context.privileged.spawn(move || drop(sender.send(Pagemaps::start())));
    receiver.recv().context("the check of pagemap ended without a result")?
}
