//! `lineheat export`: writing a saved profile in another tool's format.

use crate::{
    console,
    export::{callgrind, firefox, folded, pprof},
    locate::Finder,
    recording::Binary,
    session::{
        Context, OutputFile, overwriting,
        resolve::{Reading, WantedSources},
        saved,
    },
};
use anyhow::Result;
use clap::ValueEnum;
use lineheat_model::profile::{Module, flow};
use std::path::Path;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// For `go tool pprof`, Pyroscope and Parca
    Pprof,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// One stack a line, for flame graph tools
    Folded,
    /// For the Firefox Profiler
    Firefox,
}

pub fn run(
    context: &Context,
    input: &Path,
    output: &Path,
    format: Format,
    reading: &Reading,
) -> Result<u8> {
    overwriting::refuse(&[("the profile", input)], &[("-o", Some(output))])?;
    let output = OutputFile::create(output)?;
    let (profile, view) = saved::open(context, input, reading, WantedSources::Paths)?;
    if profile.has_doubtful_counts() {
        console::note(flow::UNMARKED_DOUBT);
    }
    output
        .avoiding_files_of(&profile)?
        .write(|out| match format {
            Format::Pprof => {
                let finder = Finder::new(reading.search.clone(), context.signals.clone());
                let find_text_segment = |module: &Module| {
                    let elf = finder.executable(module, &Binary::default(), false)?;
                    elf.segments.text()
                };
                pprof::write(
                    out,
                    &profile,
                    &view,
                    pprof::Audience::Person(&find_text_segment),
                )
            }
            Format::Callgrind => callgrind::write(out, &profile, &view),
            Format::Folded => folded::write(out, &profile, &view),
            Format::Firefox => firefox::write(out, &profile, &view, &reading.selection),
        })?;
    Ok(0)
}
