//! The flags of `lineheat record`, most of which `cargo lineheat` shares.

use super::{
    options::{OutputOptions, saving_by_default},
    sample::{Sample, SamplingOptions},
};
use crate::{apps::record, console::Held, session::Context};
use anyhow::Result;
use clap::{Args, builder::Resettable};

#[derive(Args)]
#[command(override_usage = "lineheat record [OPTIONS] (-c 'CMD' | -- PROG [ARG]... | -x PID)")]
pub struct Record {
    #[command(flatten)]
    pub sample: Sample,

    #[command(flatten)]
    options: RecordOptions,
}

// This group rewords flags of other groups, so it must be flattened after them.
#[derive(Args)]
#[command(mut_args = reworded)]
pub struct RecordOptions {
    /// Run the command this many times, into one profile
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Target")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,
}

/// Adapts the shared flags to `record`, which always measures wall time with stacks.
fn reworded(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "wall" | "stacks" | "stap" => flag.hide(true),
        "stack_size" => flag.requires(Resettable::Reset),
        "own" => flag.help("Focus on your own code; it is the default, unless --focus is given"),
        _ => saving_by_default(flag),
    }
}

impl Record {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let held = Held::start();
        let request = self
            .options
            .request(context, &self.sample.sampling, &self.sample.output)?;
        let schedule = self.sample.schedule(&request.settings.events)?;
        record::run(context, &request, schedule, &held)
    }
}

impl RecordOptions {
    /// Applies the defaults of `record`: it measures wall time, focuses on the user's code, and saves the profile.
    pub fn request(
        &self,
        context: &Context,
        sampling: &SamplingOptions,
        output: &OutputOptions,
    ) -> Result<record::Request> {
        let mut outputs = output.outputs()?.saved_by_default();
        outputs.reading.default_to_own();
        Ok(record::Request {
            settings: sampling
                .with_wall_time()
                .settings(context, &outputs.reading, true)?,
            outputs,
            runs: self.repeat,
        })
    }
}
