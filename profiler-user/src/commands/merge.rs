//! `lineheat merge`.

use super::options::{SearchOptions, SelectionOptions};
use crate::session::{Context, OutputFile, overwriting, saved};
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
        // Without a selection the output holds all of each input, so it may take the place of one of lineheat's.
        let loses = |path: &&PathBuf| {
            selection.has_times() || selection.has_tasks() || saved::is_foreign(path)
        };
        let inputs = Vec::from_iter(
            self.profiles
                .iter()
                .filter(loses)
                .map(|path| ("the profile", &**path)),
        );
        overwriting::refuse(&inputs, &[("-o", Some(&self.output))])?;
        let output = OutputFile::create(&self.output)?;
        let merged = saved::merge(context, &self.profiles, &selection, &self.search.paths())?;
        output.sparing(&merged)?.save(&merged)?;
        Ok(0)
    }
}
