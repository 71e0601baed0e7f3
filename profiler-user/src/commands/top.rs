//! The flags of `lineheat top`.

use super::{
    options::{ReadingOptions, WatchOptions},
    sample::SamplingOptions,
};
use crate::{apps::top, session::Context, status::Failure};
use anyhow::{Result, bail};
use clap::Args;
use std::io::{self, IsTerminal};

#[derive(Args)]
pub struct Top {
    /// How many of the last seconds are shown, and saved
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=300))]
    window: u16,

    /// What to sample on, separated by commas; the key m goes from one to the next
    #[arg(
        short,
        long,
        value_name = "LIST",
        default_value = "timer.profile,page-faults"
    )]
    events: Vec<String>,

    /// Record call stacks; --own, --focus and --skip imply it
    #[arg(short = 'g', long)]
    stacks: bool,

    #[command(flatten)]
    pub watched: WatchOptions,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl Top {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let reading = self.reading.reading()?;
        if reading.selection.has_times() {
            bail!(Failure::usage(
                "top shows the last seconds; drop --from and --to, and use --window"
            ));
        }
        let stacks = self.stacks || reading.rules.has_files() || !reading.rules.skip.is_empty();
        let settings = SamplingOptions::continuous(context, &reading, &self.events, stacks)?;
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            bail!(Failure::usage(
                "top needs a terminal; without one, use `lineheat record -T SECONDS`"
            ));
        }
        top::run(
            context,
            &self.watched.target(),
            &settings,
            &reading,
            self.window.into(),
        )?;
        Ok(0)
    }
}
