//! `annotate`: writing a saved profile's outputs again, as the recording would have.

use crate::{
    render::{Report, listing::Remarks},
    session::{
        Context,
        answer::{Answer, Outputs},
        instructions, overwriting, saved,
    },
};
use anyhow::Result;
use std::path::Path;

pub fn run(
    context: &Context,
    profile: &Path,
    outputs: &Outputs,
    shows_instructions: bool,
) -> Result<()> {
    refuse_overwriting(profile, outputs)?;
    let mut recording = saved::load(context, profile, &outputs.reading)?;
    let mut answer = Answer::prepare(context, outputs)?;
    answer.is_paged = true;
    answer.is_reread = true;
    let view = answer.resolve(&mut recording)?;
    let report = Report::new(&recording.profile, &view);
    let remarks = if shows_instructions {
        instructions::remarks(&answer.symbolizer, &recording, report.lines())
    } else {
        Remarks::default()
    };
    answer.write_with_status_lines(&report, remarks)
}

/// Fails if one output would overwrite another, or would replace the profile with something less.
fn refuse_overwriting(profile: &Path, outputs: &Outputs) -> Result<()> {
    let [json, save] = outputs.files();
    overwriting::refuse(&[], &[json, save])?;
    // A profile that is saved over itself loses nothing, unless its sources are left out or it is another tool's.
    let saving_loses_data = outputs.no_sources || saved::is_foreign(profile);
    let inputs = [("the profile", profile)];
    if saving_loses_data {
        overwriting::refuse(&inputs, &[json, save])
    } else {
        overwriting::refuse(&inputs, &[json])
    }
}
