//! The flags of `lineheat export`.

use super::options::{ProfileArgument, ReadingOptions, SharingOptions};
use crate::{
    apps::export::{self, Format},
    session::{Context, resolve::Reading},
};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    profile: ProfileArgument,

    /// The format to write
    #[arg(long, value_enum)]
    format: Format,

    /// Where to write; `-` for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    sharing: SharingOptions,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl Export {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let reading = Reading {
            hides_arguments: !self.sharing.with_arguments,
            ..self.reading.reading()?
        };
        export::run(
            context,
            &self.profile.path(),
            &self.output,
            self.format,
            &reading,
        )
    }
}
