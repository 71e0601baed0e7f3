//! The flags of `lineheat lsp`.

use super::options::ReadingOptions;
use crate::{apps::lsp, session::Context};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Lsp {
    /// A saved profile, or a file of perf or pprof; it need not exist yet [default: the latest recording]
    profile: Option<PathBuf>,

    /// Accepted for the editors that pass it; there is no other way to talk
    #[arg(long, hide = true)]
    stdio: bool,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl Lsp {
    pub fn run(&self, context: &Context) -> Result<u8> {
        lsp::run(context, self.profile.as_deref(), &self.reading.reading()?)
    }
}
