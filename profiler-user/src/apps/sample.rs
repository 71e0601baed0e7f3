//! lineheat with no command name: sampling a target and annotating its sources, as stap-profile-annotate does.

use crate::{
    console,
    render::advice,
    session::{
        Context,
        answer::{Answer, Outputs},
        live::{self, Schedule},
        overwriting,
    },
    sources::sampling::{Sampler, Settings},
};
use anyhow::Result;

pub fn run(
    context: &Context,
    schedule: &Schedule,
    settings: &Settings,
    outputs: &Outputs,
) -> Result<u8> {
    overwriting::refuse(&overwriting::inputs_of(&schedule.target), &outputs.files())?;
    let answer = Answer::prepare(context, outputs)?;
    let recorded = live::record(context, &answer.symbolizer, schedule, |target, pids| {
        Sampler::new(settings, target, pids)
    })?;
    let unseen_time = advice::unseen_time(&recorded.recording.profile);
    answer.resolve_and_write_with_status_lines(recorded.recording)?;
    if let Some(note) = unseen_time
        && !schedule.target.is_system_wide()
    {
        console::note(&note);
    }
    Ok(recorded.status)
}
