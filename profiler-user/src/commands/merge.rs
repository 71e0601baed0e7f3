//! `lineheat merge`.

use super::options::SelectionOptions;
use crate::{
    session::{OutputFile, saved},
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
        let output = OutputFile::create(&self.output)?;
        let merged = saved::merge(&self.profiles, &self.selection.selection()?)?;
        output.write(|out| store::write(out, &merged))?;
        Ok(0)
    }
}
