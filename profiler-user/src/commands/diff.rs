//! `lineheat diff`.

use super::options::ReadingOptions;
use crate::{
    analysis::diff::diff,
    console,
    render::diff::{Text, write_json},
    session::{Context, OutputFile, overwriting, resolve::Wanted, saved},
    status,
};
use anyhow::{Result, anyhow, bail};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Diff {
    /// The profile of the earlier build
    before: PathBuf,

    /// The profile of the later build
    after: PathBuf,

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

    #[command(flatten)]
    reading: ReadingOptions,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("give a percentage of 0 or more, such as 10")
}

impl Diff {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let inputs = [("the profile", &*self.before), ("the profile", &*self.after)];
        overwriting::refuse(&inputs, &[("--json", self.json.as_deref())])?;
        let json = self.json.as_deref().map(OutputFile::create).transpose()?;
        let reading = self.reading.reading()?;
        let before = saved::open(context, &self.before, &reading, Wanted::Charged)?;
        let after = saved::open(context, &self.after, &reading, Wanted::Charged)?;
        let diff =
            diff((&before.0, &before.1), (&after.0, &after.1)).map_err(|fault| anyhow!("cannot compare: {fault}"))?;
        match (&diff.unlike_endings, self.fail_above) {
            (Some(fault), Some(_)) => bail!("cannot judge the change: {fault}; mend that, and record it again"),
            (Some(fault), None) => log::warn!("{fault}, so the two may not have done the same work"),
            (None, _) => {}
        }
        json.map(|file| file.sparing(&after.0)?.write(|out| write_json(out, &diff))).transpose()?;
        console::print(|out| Text { diff: &diff, screen: context.screen, context: self.context_width }.write(out))?;
        diff.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        match self.fail_above.filter(|&limit| diff.total.percent() > limit && diff.total.is_significant()) {
            Some(limit) => {
                console::message(
                    "",
                    &format!("{} grew by {:.1}%, which is above {limit}%", diff.metric, diff.total.percent()),
                );
                Ok(status::REGRESSION)
            }
            None => Ok(0),
        }
    }
}
