//! `lineheat export`.

use super::options::{ProfileArgument, ReadingOptions, SharingOptions};
use crate::{
    console,
    export::{callgrind, firefox, folded, pprof},
    locate::Finder,
    recording::Binary,
    session::{
        Context, OutputFile, overwriting,
        resolve::{Reading, Wanted},
        saved,
    },
};
use anyhow::Result;
use clap::{Args, ValueEnum};
use lineheat_model::profile::flow;
use std::path::PathBuf;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// For `go tool pprof`, Pyroscope and Parca
    Pprof,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// One stack a line, for flame graph tools
    Folded,
    /// For the Firefox Profiler
    Firefox,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    profile: ProfileArgument,

    /// The format to write
    #[arg(long, value_enum)]
    format: Format,

    /// Where to write; `-` for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    sharing: SharingOptions,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl Export {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let path = self.profile.path();
        overwriting::refuse(&[("the profile", &path)], &[("-o", Some(&self.output))])?;
        let output = OutputFile::create(&self.output)?;
        let reading = Reading {
            hides_arguments: !self.sharing.with_arguments,
            ..self.reading.reading()?
        };
        let (profile, view) = saved::open(context, &path, &reading, Wanted::Paths)?;
        if profile.has_doubtful_counts() {
            console::note(flow::UNMARKED_DOUBT);
        }
        output.sparing(&profile)?.write(|out| match self.format {
            Format::Pprof => {
                let finder = Finder::new(reading.search.clone(), context.signals.clone());
                let text_of = |module: &_| {
                    finder
                        .executable(module, &Binary::default(), false)?
                        .segments
                        .text()
                };
                pprof::write(out, &profile, &view, pprof::Reader::Person(&text_of))
            }
            Format::Callgrind => callgrind::write(out, &profile, &view),
            Format::Folded => folded::write(out, &profile, &view),
            Format::Firefox => firefox::write(out, &profile, &view, &reading.selection),
        })?;
        Ok(0)
    }
}
