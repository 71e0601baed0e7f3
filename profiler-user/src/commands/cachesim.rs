//! The flags of `lineheat cachesim`, most of which `memtrace` shares.

use super::options::OutputOptions;
use crate::{
    apps::memtrace::{self, InstructionRange, Simulation},
    session::Context,
    sources::memtrace::{
        METRICS,
        cache::{CacheShape, Geometry},
    },
    status::Failure,
};
use anyhow::Result;
use clap::{Arg, Args};
use std::{num::ParseIntError, path::PathBuf};

#[derive(Args)]
pub struct Cachesim {
    /// A file that --trace wrote
    trace: PathBuf,

    #[command(flatten)]
    options: SimulationOptions,
}

impl Cachesim {
    pub fn run(&self, context: &Context) -> Result<u8> {
        memtrace::replay(context, &self.trace, self.options.simulation()?)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Caches", mut_arg("skip", accept_counts))]
pub struct SimulationOptions {
    /// The first-level instruction cache, such as 32K,8 [default: this CPU's]
    #[arg(long, value_name = "SIZE,WAYS")]
    l1i: Option<CacheShape>,

    /// The first-level data cache [default: this CPU's]
    #[arg(long, value_name = "SIZE,WAYS")]
    l1d: Option<CacheShape>,

    /// The second-level cache [default: this CPU's]
    #[arg(long, value_name = "SIZE,WAYS")]
    l2: Option<CacheShape>,

    /// The last-level cache [default: this CPU's]
    #[arg(long, value_name = "SIZE,WAYS")]
    ll: Option<CacheShape>,

    /// The size of a cache line, at every level
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = parse_line_size)]
    line_size: u64,

    /// Write what reaches memory: line fills and write-backs, with their issue time
    ///
    /// The file is a trace that `lineheat dump` prints, or CSV if its name ends in .csv.
    #[arg(long, value_name = "FILE")]
    misses: Option<PathBuf>,

    /// Stop after N instructions more than --skip leaves out
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Window")]
    limit: Option<u64>,

    #[command(flatten)]
    output: OutputOptions,
}

/// Lets `--skip` take a number of instructions as well as a pattern of functions.
fn accept_counts(skip: Arg) -> Arg {
    skip.value_name("N|PATTERN")
        .value_parser(parse_count_or_pattern)
        .help("Leave out the first N instructions, or attribute the cost of matching functions to their callers")
        .help_heading("Window")
}

/// No function's name starts with a digit, so a value that does must be a number.
fn parse_count_or_pattern(text: &str) -> Result<String, ParseIntError> {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        text.parse::<u64>()?;
    }
    Ok(text.to_owned())
}

fn parse_line_size(text: &str) -> Result<u64, &'static str> {
    match text.parse::<u64>() {
        Ok(size @ 8..=4096) if size.is_power_of_two() => Ok(size),
        _ => Err("give a power of two from 8 to 4096, such as 64"),
    }
}

impl SimulationOptions {
    pub fn simulation(&self) -> Result<Simulation<'_>> {
        let mut outputs = self.output.outputs_of_exact(&METRICS)?;
        // Of the values of `--skip`, the last number is the count of instructions, and only the patterns stay rules.
        let skip_values = &mut outputs.reading.rules.skip;
        let skip = skip_values
            .iter()
            .rev()
            .find_map(|value| value.parse().ok());
        skip_values.retain(|value| value.parse::<u64>().is_err());
        let geometry = Geometry::new([self.l1i, self.l1d, self.l2, self.ll], self.line_size)
            .map_err(|error| Failure::usage(error.to_string()))?;
        Ok(Simulation {
            geometry,
            range: InstructionRange {
                skip,
                limit: self.limit,
            },
            misses: self.misses.as_deref(),
            outputs,
        })
    }
}
