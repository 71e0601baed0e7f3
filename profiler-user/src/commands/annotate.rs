//! `lineheat annotate`.

use super::options::OutputOptions;
use crate::{
    render::{Report, listing::Remarks},
    session::{Context, answer::Answer, instructions, overwriting, saved},
};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Annotate {
    /// A file that --save wrote
    profile: PathBuf,

    /// Show the instructions under each hit line, with their own counts
    #[arg(long, help_heading = "Output")]
    asm: bool,

    #[command(flatten)]
    output: OutputOptions,
}

impl Annotate {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let outputs = self.output.outputs()?;
        let [json, save] = outputs.files();
        overwriting::refuse(&[], &[json, save])?;
        // A profile that is saved over itself only gains, unless its sources are left out.
        overwriting::refuse(
            &[("the profile", &self.profile)],
            &[json, (save.0, save.1.filter(|_| outputs.no_sources))],
        )?;
        let mut recording = saved::load(&self.profile, &outputs.reading.selection)?;
        let answer = Answer::prepare(context, &outputs)?;
        let view = answer.resolve(&mut recording)?;
        let report = Report::new(&recording.profile, &view);
        let remarks = match self.asm {
            true => instructions::remarks(&answer.symbolizer, &recording, &report.lines),
            false => Remarks::default(),
        };
        answer.write(&report, remarks)?;
        Ok(0)
    }
}
