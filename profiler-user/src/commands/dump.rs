//! `lineheat dump`.

use crate::{
    console,
    session::Context,
    sources::memtrace::{Content, Csv, Output, Sink, Window, file::Reader},
    status::Failure,
};
use anyhow::{Result, bail};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Dump {
    /// A file that --trace or --misses wrote
    trace: PathBuf,

    /// Add a last column, `process`, with each access's process id
    #[arg(long)]
    process: bool,

    #[command(flatten)]
    window: WindowOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Window")]
struct WindowOptions {
    /// Leave out the first N instructions, counted over all threads
    #[arg(long, value_name = "N")]
    skip: Option<u64>,

    /// Stop after N more instructions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

impl WindowOptions {
    fn around<S: Sink>(&self, sink: S) -> Window<S> {
        Window::new(sink, self.skip.unwrap_or(0), self.limit)
    }
}

impl Dump {
    pub fn run(&self, _: &Context) -> Result<u8> {
        let reader = Reader::open(&self.trace)?;
        if reader.header.content == Content::Misses
            && self.window.skip.or(self.window.limit).is_some()
        {
            bail!(Failure::usage(
                "a trace of misses has no instructions to count; choose the window when making it"
            ));
        }
        // Rows and a bar would garble each other on a terminal, also by way of a pager.
        if std::fs::metadata("/dev/stdout").is_ok_and(|output| output.is_file()) {
            console::show_progress();
        }
        let mut window =
            self.window
                .around(Csv::new(Output::stdout()?, &reader.header, self.process));
        reader.replay(&mut window)?;
        window.warning().inspect(|warning| log::warn!("{warning}"));
        Ok(0)
    }
}
