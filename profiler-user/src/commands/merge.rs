//! The flags of `lineheat merge`.

use super::options::{SearchOptions, SelectionOptions};
use crate::{apps::merge, session::Context};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Merge {
    /// Files that --save wrote
    #[arg(required = true, value_name = "PROFILE")]
    profiles: Vec<PathBuf>,

    /// Where the joined profile goes
    #[arg(short, long, value_name = "PROFILE")]
    output: PathBuf,

    #[command(flatten)]
    selection: SelectionOptions,

    #[command(flatten)]
    search: SearchOptions,
}

impl Merge {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let selection = self.selection.selection()?;
        merge::run(
            context,
            &self.profiles,
            &self.output,
            &selection,
            &self.search.paths(),
        )
    }
}
