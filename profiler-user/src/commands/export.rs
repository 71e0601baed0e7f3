//! `lineheat export`.

use super::options::ReadingOptions;
use crate::{
    console,
    export::{callgrind, folded, pprof},
    session::{Context, OutputFile, overwriting, resolve::Wanted, saved},
};
use anyhow::Result;
use clap::{Args, ValueEnum};
use std::path::PathBuf;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// For `go tool pprof`, Pyroscope and Parca
    Pprof,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// One stack a line, for flame graph tools
    Folded,
}

#[derive(Args)]
pub struct Export {
    /// A file that record or --save wrote
    #[arg(default_value = saved::LATEST)]
    profile: PathBuf,

    /// The format to write
    #[arg(long, value_enum)]
    format: Format,

    /// Where to write; `-` for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    reading: ReadingOptions,
}

impl Export {
    pub fn run(&self, context: &Context) -> Result<u8> {
        overwriting::refuse(&[("the profile", &self.profile)], &[("-o", Some(&self.output))])?;
        let output = OutputFile::create(&self.output)?;
        let (profile, view) = saved::open(context, &self.profile, &self.reading.reading()?, Wanted::Paths)?;
        let write = match self.format {
            Format::Pprof => pprof::write,
            Format::Callgrind => callgrind::write,
            Format::Folded => folded::write,
        };
        if profile.has_doubtful_counts() {
            console::note(
                "some counts are of optimised code, and the source's may differ; `lineheat report` marks them",
            );
        }
        output.sparing(&profile)?.write(|out| write(out, &profile, &view))?;
        Ok(0)
    }
}
