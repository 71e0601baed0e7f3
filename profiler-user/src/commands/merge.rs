//! `lineheat merge`.

use crate::{analysis, session::answer::OutputFile, store};
use anyhow::{Result, anyhow};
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
}

impl Merge {
    pub fn run(&self) -> Result<u8> {
        let output = OutputFile::create(&self.output)?;
        let profiles = self.profiles.iter().map(|path| store::load(path)).collect::<Result<Vec<_>>>()?;
        let merged = analysis::merge(&profiles).map_err(|fault| anyhow!("cannot merge: {fault}"))?;
        output.write(|out| store::write(out, &merged))?;
        Ok(0)
    }
}
