//! `lineheat view`.

use super::options::ReadingOptions;
use crate::{
    console,
    render::page,
    session::{Context, OutputFile, overwriting, resolve::Wanted, saved},
};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct View {
    /// A file that record or --save wrote
    #[arg(default_value = saved::LATEST)]
    profile: PathBuf,

    /// Where the page goes [default: PROFILE.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl View {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let path = self.output.clone().unwrap_or_else(|| self.profile.with_added_extension("html"));
        overwriting::refuse(&[("the profile", &self.profile)], &[("-o", Some(&path))])?;
        let (profile, view) = saved::open(context, &self.profile, &self.reading.reading()?, Wanted::Callers)?;
        let output = OutputFile::create(&path)?.sparing(&profile)?;
        let path = output.path().to_owned();
        output.write(|out| page::write(out, &profile, &view))?;
        console::message("", &format!("wrote {}; open it in a browser", path.display()));
        Ok(0)
    }
}
