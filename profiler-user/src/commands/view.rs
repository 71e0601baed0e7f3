//! The flags of `lineheat view`.

use super::options::{ProfileArgument, ReadingOptions, SharingOptions};
use crate::{
    apps::view::PageRequest,
    session::{Context, resolve::Reading},
};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct View {
    #[command(flatten)]
    profile: ProfileArgument,

    /// The profile of a later build, for a page that shows what changed
    after: Option<PathBuf>,

    /// Where the page goes [default: PROFILE.html or AFTER.diff.html, which is opened if there is a display]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    sharing: SharingOptions,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl View {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let reading = Reading {
            hides_arguments: !self.sharing.with_arguments,
            ..self.reading.reading()?
        };
        let request = PageRequest {
            context,
            profile: &self.profile.path(),
            after: self.after.as_deref(),
            output: self.output.as_deref(),
            reading: &reading,
        };
        request.run()?;
        Ok(0)
    }
}
