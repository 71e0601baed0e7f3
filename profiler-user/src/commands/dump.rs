//! The flags of `lineheat dump`.

use crate::apps::memtrace::{self, InstructionRange};
use anyhow::Result;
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

impl Dump {
    pub fn run(&self) -> Result<u8> {
        let WindowOptions { skip, limit } = self.window;
        memtrace::dump(&self.trace, InstructionRange { skip, limit }, self.process)
    }
}
