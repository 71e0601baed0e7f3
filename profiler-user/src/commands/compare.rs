//! The flags of `lineheat compare`.

use super::{diff::DiffOptions, options::TimingOptions, sample::SamplingOptions};
use crate::{
    apps::compare,
    process::{Command, Target},
    session::{
        Context,
        live::{Mode, Schedule},
    },
};
use anyhow::Result;
use clap::{Args, ValueHint};

#[derive(Args)]
pub struct Compare {
    /// The command as it was, quoted as for -c
    #[arg(value_name = "CMD_BEFORE", value_hint = ValueHint::CommandString)]
    before: String,

    /// The command as it is now
    #[arg(value_name = "CMD_AFTER", value_hint = ValueHint::CommandString)]
    after: String,

    /// Run each this many times [default: 5, and up to 20 while --fail-above is undecided]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: Option<u32>,

    #[command(flatten)]
    options: DiffOptions,
}

impl Compare {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let mut reading = self.options.reading.reading()?;
        reading.default_to_own();
        let request = compare::Request {
            settings: SamplingOptions::of_wall_time().settings(context, &reading, false)?,
            schedules: [schedule(&self.before)?, schedule(&self.after)?],
            runs: self.repeat,
            reading,
            options: self.options.options(),
        };
        compare::run(context, &request)
    }
}

fn schedule(line: &str) -> Result<Schedule> {
    let command = Command {
        // Standard output is kept for the diff.
        discards_output: true,
        ..Command::parse(line)?
    };
    Ok(Schedule {
        mode: Mode::Record,
        ..TimingOptions::default().schedule(Target::Command(command))
    })
}
