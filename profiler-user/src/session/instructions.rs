//! `--asm`: the instructions to show under each hit line.

use crate::{
    console::printable,
    recording::Recording,
    render::listing::{Remark, Remarks},
    symbolize::{
        Symbolizer,
        assembly::{CountedInstruction, Hit},
    },
};
use lineheat_analysis::query::{Lines, Row};
use lineheat_model::profile::Profile;

pub fn remarks(symbolizer: &Symbolizer, recording: &Recording, lines: &Lines) -> Remarks {
    let profile = &recording.profile;
    let mut remarks = Remarks::default();
    for &(module, _) in lines
        .modules
        .iter()
        .filter(|(_, coverage)| coverage.with_text != 0)
    {
        let rows = lines.rows.iter().filter(|row| row.module == module);
        let hits: Vec<Hit> = rows.flat_map(|row| hits_of(profile, row)).collect();
        let Some(assembly) = symbolizer.assembly(recording, module, &hits, true) else {
            log::warn!(
                "cannot show the instructions of {}: this build is not here; pass its directory with --debug-dir",
                profile.modules[module].path
            );
            continue;
        };
        for (line, instructions) in assembly {
            let remark = |CountedInstruction { count, text, .. }| Remark {
                count,
                text: printable(text),
            };
            remarks
                .entry(line)
                .or_default()
                .extend(instructions.into_iter().map(remark));
        }
    }
    remarks
}

fn hits_of<'a>(profile: &'a Profile, row: &'a Row) -> impl Iterator<Item = Hit> + 'a {
    row.margins_by_location
        .iter()
        .filter_map(move |(&id, &count)| {
            let location = &profile.locations[id];
            let depth = location
                .frames
                .iter()
                .position(|&frame| frame == row.frame)?;
            Some(Hit {
                line: row.frame.source_line()?,
                address: location.address?.0,
                depth,
                count,
            })
        })
}
