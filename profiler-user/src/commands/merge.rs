//! `lineheat merge`.

use super::options::SelectionOptions;
use crate::{
    session::{OutputFile, overwriting, saved},
    store,
};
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
}

impl Merge {
    pub fn run(&self) -> Result<u8> {
        let selection = self.selection.selection()?;
        // Without a selection the output holds all of each input, so it may take the place of one.
        if selection.has_times() || selection.has_tasks() {
            let inputs = Vec::from_iter(self.profiles.iter().map(|path| ("the profile", &**path)));
            overwriting::refuse(&inputs, &[("-o", Some(&self.output))])?;
        }
        let output = OutputFile::create(&self.output)?;
        let merged = saved::merge(&self.profiles, &selection)?;
        output.sparing(&merged)?.write(|out| store::write(out, &merged))?;
        Ok(0)
    }
}
