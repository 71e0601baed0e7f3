//! `lineheat view`.

use crate::{
    console,
    render::page,
    session::{Context, answer::OutputFile, resolve::Wanted, saved::Reading},
};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct View {
    /// A file that --save wrote
    profile: PathBuf,

    /// Where the page goes [default: PROFILE.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    reading: Reading,
}

impl View {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let path = self.output.clone().unwrap_or_else(|| self.profile.with_added_extension("html"));
        let (profile, focus) = self.reading.open(context, &self.profile, Wanted::All)?;
        OutputFile::create(&path)?.write(|out| page::write(out, &profile, &focus))?;
        console::message("", &format!("wrote {}; open it in a browser", path.display()));
        Ok(0)
    }
}
