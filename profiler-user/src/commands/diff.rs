//! `lineheat diff`.

use super::options::{ReadingOptions, parse_percent};
use crate::{
    console,
    render::{
        Format,
        diff::{Text, write_json},
    },
    session::{Context, OutputFile, history, overwriting, pager, resolve::Wanted, saved},
    status,
};
use anyhow::{Result, anyhow, bail};
use clap::Args;
use lineheat_analysis::query::{
    View,
    diff::{self, Change, NoiseSource, Total},
};
use lineheat_model::profile::Profile;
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
    pub json: Option<PathBuf>,

    /// Exit with 3 if the total grew by more than this, and by more than noise
    ///
    /// It exits with 1 if a command crashed, or if the two ended with different statuses.
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub fail_above: Option<f64>,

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
        let [before, after] = match &self.before {
            Some(before) => [
                before.clone(),
                self.after.clone().unwrap_or_else(history::latest),
            ],
            None => saved::last_comparable(reading.metric.as_deref())?,
        };
        let inputs = [("the profile", &*before), ("the profile", &*after)];
        overwriting::refuse(&inputs, &[("--json", self.options.json.as_deref())])?;
        let json = self
            .options
            .json
            .as_deref()
            .map(OutputFile::create)
            .transpose()?;
        let sides = saved::open_pair(context, [&before, &after], &reading, Wanted::Attributed)?;
        self.options.answer(context, &sides, Total::Metric, json)
    }
}

pub fn trips(total: Change, limit: f64) -> bool {
    total.percent() > limit && total.is_significant()
}

impl DiffOptions {
    /// Compares, writes and judges. Returns the exit status.
    pub fn answer(
        &self,
        context: &Context,
        [before, after]: &[(Profile, View); 2],
        total: Total,
        json: Option<OutputFile>,
    ) -> Result<u8> {
        let diff = diff::diff((&before.0, &before.1), (&after.0, &after.1), total);
        let diff = diff.map_err(|fault| anyhow!("cannot compare: {fault}"))?;
        match (&diff.unlike_endings, self.fail_above) {
            (Some(fault), Some(_)) => {
                bail!("cannot judge the change: {fault}; mend that, and record it again")
            }
            (Some(fault), None) => {
                log::warn!("{fault}, so the two may not have done the same work")
            }
            (None, _) => {}
        }
        // The elapsed time is right whatever the samples miss.
        let is_incomplete = [before, after]
            .iter()
            .any(|(profile, view)| profile.is_incomplete(view.ranked));
        if self.fail_above.is_some() && is_incomplete && matches!(total, Total::Metric) {
            bail!(
                "cannot judge the change: a profile is incomplete, for the reason in its warning; mend that, and record it again"
            );
        }
        json.map(|file| file.sparing(&after.0)?.write(|out| write_json(out, &diff)))
            .transpose()?;
        let text = Text {
            diff: &diff,
            screen: context.screen,
            context: self.context_width,
        };
        pager::print_as(context, self.format, |out| text.write(out, self.format))?;
        diff.warnings
            .iter()
            .for_each(|warning| log::warn!("{warning}"));
        let is_single = diff.noise_from == Some(NoiseSource::Sampling);
        if is_single && self.format == Format::Quickfix {
            console::note("with one run a side, only sampling noise is known");
        }
        let (Some(limit), name, percent) = (self.fail_above, diff.metric, diff.total.percent())
        else {
            return Ok(0);
        };
        if trips(diff.total, limit) {
            let doubt = if is_single {
                "; with one run a side, that may be chance"
            } else {
                ""
            };
            console::message(
                "",
                &format!("{name} grew by {percent:.1}%, which is above {limit}%{doubt}"),
            );
            return Ok(status::REGRESSION);
        }
        if !is_single && diff.total.may_exceed(limit) {
            log::warn!(
                "the runs differ too much to rule out a rise of {limit}%; take more of them with --repeat"
            );
        }
        Ok(0)
    }
}
