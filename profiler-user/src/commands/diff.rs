//! The flags of `lineheat diff`, most of which `compare` shares.

use super::options::{ReadingOptions, parse_percent};
use crate::{
    apps::diff,
    render::Format,
    session::{Context, history},
};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Diff {
    /// The profile of the earlier build [default: the last two recordings that can be compared]
    before: Option<PathBuf>,

    /// The profile of the later build [default: the latest recording]
    after: Option<PathBuf>,

    #[command(flatten)]
    options: DiffOptions,
}

#[derive(Args)]
pub struct DiffOptions {
    /// Also write every line's change as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Exit with 3 if the total grew by more than this, and by more than noise
    ///
    /// It exits with 1 if a command crashed, or if the two ended with different statuses.
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,

    /// Show N lines before and after each change
    #[arg(short = 'w', long, value_name = "N", default_value_t = 2)]
    context_width: u32,

    /// The format to write
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    #[command(flatten)]
    pub reading: ReadingOptions,
}

impl Diff {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let reading = self.options.reading.reading()?;
        let options = self.options.options();
        let Some(before) = &self.before else {
            return diff::run(context, None, &reading, &options);
        };
        let after = self.after.clone().unwrap_or_else(history::latest);
        diff::run(context, Some([before, &after]), &reading, &options)
    }
}

impl DiffOptions {
    pub fn options(&self) -> diff::Options<'_> {
        diff::Options {
            format: self.format,
            context_width: self.context_width,
            json: self.json.as_deref(),
            fail_above: self.fail_above,
        }
    }
}
