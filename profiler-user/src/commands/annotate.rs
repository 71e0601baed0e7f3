//! The flags of `lineheat annotate`.

use super::options::{OutputOptions, ProfileArgument, parse_percent};
use crate::{apps::annotate, render::listing::Filter, session::Context};
use anyhow::Result;
use clap::Args;

/// With a filter and without `-w`, this many lines are shown around each line that passes.
const FILTERED_CONTEXT: u32 = 3;

#[derive(Args)]
pub struct Annotate {
    #[command(flatten)]
    profile: ProfileArgument,

    /// Show the instructions under each hit line, with their own counts
    #[arg(long, help_heading = "Output")]
    asm: bool,

    /// Show only the lines with at least this share, and 3 around each unless -w is given
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, help_heading = "Output")]
    threshold: Option<f64>,

    /// Show only the lines of these functions, in the same way; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN", help_heading = "Output")]
    function: Vec<String>,

    #[command(flatten)]
    output: OutputOptions,
}

impl Annotate {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let mut outputs = self.output.outputs()?;
        outputs.filter = Filter {
            threshold: self.threshold.unwrap_or(0.0),
            functions: self.function.clone(),
        };
        if !outputs.filter.is_empty() && !self.output.has_context() {
            outputs.context = Some(FILTERED_CONTEXT);
        }
        annotate::run(context, &self.profile.path(), &outputs, self.asm)?;
        Ok(0)
    }
}
