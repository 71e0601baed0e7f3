//! `lineheat heap`: recording a target's allocations with the preloaded library or with uprobes.

use crate::{
    session::{
        Context,
        answer::{Answer, Outputs},
        live::{self, Schedule},
        overwriting,
    },
    sources::heap::{self, Choice, HeapProbes, Settings},
};
use anyhow::Result;
use lineheat_model::numbers::grouped;

pub fn run(
    context: &Context,
    mut schedule: Schedule,
    collector: Choice,
    settings: &Settings,
    outputs: &Outputs,
) -> Result<u8> {
    if settings.sample_bytes != 0 {
        let remark = format!(
            ", estimated from one sample in {} bytes",
            grouped(settings.sample_bytes.into())
        );
        schedule.title += &remark;
        schedule.shareable_title += &remark;
    }
    overwriting::refuse(&overwriting::inputs_of(&schedule.target), &outputs.files())?;
    let answer = Answer::prepare(context, outputs)?;
    let recorded = match heap::choose(collector, settings, &mut schedule.target)? {
        Some(preloaded) => live::record(context, &answer.symbolizer, &schedule, |_, pids| {
            Ok(preloaded.watching(pids))
        })?,
        None => live::record(context, &answer.symbolizer, &schedule, |target, pids| {
            HeapProbes::new(settings, target, pids)
        })?,
    };
    answer.resolve_and_write_with_screen(recorded.recording)?;
    Ok(recorded.status)
}
