//! `lineheat annotate`.

use super::options::{OutputOptions, ProfileArgument, parse_percent};
use crate::{
    render::{
        Report,
        listing::{Filter, Remarks},
    },
    session::{Context, answer::Answer, instructions, overwriting, saved},
};
use anyhow::Result;
use clap::Args;

const FILTERED_CONTEXT: u32 = 3;

#[derive(Args)]
pub struct Annotate {
    #[command(flatten)]
    profile: ProfileArgument,

    /// Show the instructions under each hit line, with their own counts
    #[arg(long, help_heading = "Output")]
    asm: bool,

    /// Show only the lines with at least this share, and 3 around each unless -w is given
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, help_heading = "Output")]
    threshold: Option<f64>,

    /// Show only the lines of these functions, in the same way; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN", help_heading = "Output")]
    function: Vec<String>,

    #[command(flatten)]
    output: OutputOptions,
}

impl Annotate {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let profile = self.profile.path();
        let mut outputs = self.output.outputs()?;
        outputs.filter = Filter {
            threshold: self.threshold.unwrap_or(0.0),
            functions: self.function.clone(),
        };
        if !outputs.filter.is_empty() && !self.output.has_context() {
            outputs.context = Some(FILTERED_CONTEXT);
        }
        let [json, save] = outputs.files();
        overwriting::refuse(&[], &[json, save])?;
        // A profile that is saved over itself only gains, unless its sources are left out or it is another tool's.
        let loses = outputs.no_sources || saved::is_foreign(&profile);
        overwriting::refuse(
            &[("the profile", &profile)],
            &[json, (save.0, save.1.filter(|_| loses))],
        )?;
        let mut recording = saved::load(context, &profile, &outputs.reading)?;
        let mut answer = Answer::prepare(context, &outputs)?;
        answer.is_paged = true;
        answer.is_reread = true;
        let view = answer.resolve(&mut recording)?;
        let report = Report::new(&recording.profile, &view);
        let remarks = match self.asm {
            true => instructions::remarks(&answer.symbolizer, &recording, &report.lines),
            false => Remarks::default(),
        };
        answer.write_with_status_lines(&report, remarks)?;
        Ok(0)
    }
}
