//! `lineheat annotate`.

use crate::{
    console::printable,
    recording::Recording,
    render::{
        Report,
        listing::{Remark, Remarks},
    },
    session::{Context, answer::Answer, options::OutputOptions},
    store,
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
        let mut recording = Recording::without_files(store::load(&self.profile)?);
        let answer = Answer::prepare(context, &self.output)?;
        let focus = answer.resolve(&mut recording)?;
        let report = Report::new(&recording.profile, &focus);
        let mut remarks = Remarks::default();
        if self.asm {
            for (line, instructions) in answer.symbolizer.assembly(&recording, &report.lines) {
                let remark = |(count, text)| Remark { count, text: printable(text) };
                remarks.entry(line).or_default().extend(instructions.into_iter().map(remark));
            }
        }
        answer.write(&report, &focus, remarks)?;
        Ok(0)
    }
}
