//! `lineheat diff`.

use crate::{
    analysis::diff::diff,
    console,
    profile::Period,
    render::diff::{Text, write_json},
    session::{Context, answer::OutputFile, resolve::Wanted, saved::Reading},
    status,
};
use anyhow::{Result, anyhow};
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
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,

    /// Show N lines before and after each change
    #[arg(short = 'w', long, value_name = "N", default_value_t = 2)]
    context_width: u32,

    #[command(flatten)]
    reading: Reading,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("give a percentage of 0 or more, such as 10")
}

impl Diff {
    pub fn run(&self, context: &Context) -> Result<u8> {
        let json = self.json.as_deref().map(OutputFile::create).transpose()?;
        let before = self.reading.open(context, &self.before, Wanted::Charged)?;
        let after = self.reading.open(context, &self.after, Wanted::Charged)?;
        let diff =
            diff((&before.0, &before.1), (&after.0, &after.1)).map_err(|fault| anyhow!("cannot compare: {fault}"))?;
        json.map(|file| file.write(|out| write_json(out, &diff))).transpose()?;
        console::print(|out| Text { diff: &diff, screen: context.screen, context: self.context_width }.write(out))?;
        if after
            .0
            .metrics
            .iter()
            .any(|metric| metric.name == diff.metric && matches!(metric.period, Some(Period::Hertz(_))))
        {
            log::warn!(
                "{0} was sampled by rate, so its counts follow time; record with -e '{0}.sample(N)'",
                diff.metric
            );
        }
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
