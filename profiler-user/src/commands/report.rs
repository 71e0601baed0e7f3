//! `lineheat report`.

use super::options::ReadingOptions;
use crate::{
    console,
    render::{self, advice, ranking},
    session::{Context, resolve::Wanted, saved},
};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Report {
    /// A file that --save wrote
    profile: PathBuf,

    /// What to rank
    #[arg(long, value_enum, default_value = "line")]
    by: ranking::By,

    /// How many rows to show; 0 for all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,

    /// Rank by total cost and show that, with all that is inlined or called
    #[arg(long)]
    total: bool,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl Report {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let wanted = match self.by {
            ranking::By::Line if self.total => Wanted::Callers,
            ranking::By::Line => Wanted::Charged,
            _ => Wanted::Paths,
        };
        let (profile, view) = saved::open(context, &self.profile, &self.reading.reading()?, wanted)?;
        let report = render::Report::new(&profile, &view);
        let options = ranking::Options {
            by: self.by,
            top: if self.top == 0 { usize::MAX } else { self.top },
            by_total: self.total,
        };
        console::print(|out| ranking::write(out, context.screen, &report, &options))?;
        advice::stale_sources(&report).iter().for_each(|warning| log::warn!("{warning}"));
        advice::cut_stacks(&profile, &view).inspect(|note| console::note(note));
        Ok(0)
    }
}
