//! `lineheat diff`: comparing two saved profiles. `compare` shares the output and the `--fail-above` gate.

mod history;

use crate::{
    console,
    render::{
        Format,
        diff::{Text, write_json},
    },
    session::{
        Context, OutputFile,
        overwriting::{self, Input},
        pager,
        resolve::{Reading, WantedSources},
        saved,
    },
    status,
};
use anyhow::{Result, anyhow, bail};
use lineheat_analysis::query::{
    View,
    diff::{self, AFTER, Diff, DiffInput, NoiseSource, Total},
};
use lineheat_model::profile::Profile;
use std::path::Path;

/// How a comparison is written and judged.
pub struct Options<'a> {
    pub format: Format,
    /// The number of source lines to show before and after each change.
    pub context_width: u32,
    /// A file that gets the comparison as JSON too.
    pub json: Option<&'a Path>,
    /// The growth of the total, in percent, above which lineheat exits with [`status::REGRESSION`].
    pub fail_above: Option<f64>,
}

/// Compares the earlier of `paths` with the later, or without them the last two recordings that can be compared.
pub fn run(
    context: &Context,
    paths: Option<[&Path; 2]>,
    reading: &Reading,
    options: &Options,
) -> Result<u8> {
    let prepare =
        |paths: [&Path; 2]| Output::prepare(options, &paths.map(|path| ("the profile", path)));
    let output;
    let sides;
    if let Some(paths) = paths {
        output = prepare(paths)?;
        sides = saved::open_pair(context, paths, reading, WantedSources::Attributed)?;
    } else {
        let [before, after] = history::last_comparable(reading.metric.as_deref())?;
        output = prepare([&before.path, &after.path])?;
        let recordings = [
            saved::accept(before.recording, &before.path, reading)?,
            saved::accept(after.recording, &after.path, reading)?,
        ];
        sides = saved::resolve_pair(context, recordings, reading, WantedSources::Attributed)?;
    }
    output.write(context, &sides, Total::Metric)
}

/// The output of a comparison, which is known to be writable.
pub struct Output<'a> {
    options: &'a Options<'a>,
    json: Option<OutputFile>,
}

impl<'a> Output<'a> {
    /// Fails now, before any slow work, if the JSON file cannot be written or would replace one of `inputs`.
    pub fn prepare(options: &'a Options<'a>, inputs: &[Input]) -> Result<Self> {
        overwriting::refuse(inputs, &[("--json", options.json)])?;
        let json = options.json.map(OutputFile::create).transpose()?;
        Ok(Self { options, json })
    }

    /// Compares the sides, writes the result, and returns the exit status.
    pub fn write(
        self,
        context: &Context,
        sides: &[(Profile, View); 2],
        total: Total,
    ) -> Result<u8> {
        let Self { options, json } = self;
        let inputs = sides
            .each_ref()
            .map(|(profile, view)| DiffInput { profile, view });
        let diff = diff::diff(inputs, total).map_err(|fault| anyhow!("cannot compare: {fault}"))?;
        if options.fail_above.is_some() {
            check_can_judge(&diff, inputs, total)?;
        }
        if let Some(mismatch) = &diff.ending_mismatch {
            log::warn!("{mismatch}, so the two may not have done the same work");
        }

        if let Some(file) = json {
            file.avoiding_files_of(inputs[AFTER].profile)?
                .write(|out| write_json(out, &diff))?;
        }
        let text = Text {
            diff: &diff,
            screen: context.screen,
            context: options.context_width,
        };
        pager::print_as(context, options.format, |out| {
            text.write(out, options.format)
        })?;
        for warning in &diff.warnings {
            log::warn!("{warning}");
        }
        // The other formats say this themselves.
        if has_one_run_a_side(&diff) && options.format == Format::Quickfix {
            console::note("with one run a side, only sampling noise is known");
        }
        Ok(options.fail_above.map_or(0, |limit| judge(&diff, limit)))
    }
}

fn has_one_run_a_side(diff: &Diff) -> bool {
    diff.noise_from == Some(NoiseSource::Sampling)
}

/// Fails if the totals are not of the same work, since `--fail-above` could then pass a change that it should not.
fn check_can_judge(diff: &Diff, inputs: [DiffInput; 2], total: Total) -> Result<()> {
    if let Some(mismatch) = &diff.ending_mismatch {
        bail!("cannot judge the change: {mismatch}; fix that, and record it again");
    }
    let is_incomplete = inputs
        .iter()
        .any(|input| input.profile.is_incomplete(input.view.ranked));
    // The elapsed time is right whatever the samples miss.
    if is_incomplete && total == Total::Metric {
        bail!(
            "cannot judge the change: a profile is incomplete, for the reason in its warning; fix that, and record it again"
        );
    }
    Ok(())
}

/// Applies `--fail-above`, explains the outcome if it is not a clear pass, and returns the exit status.
fn judge(diff: &Diff, limit: f64) -> u8 {
    if diff.total.exceeds(limit) {
        let metric = diff.metric;
        let percent = diff.total.percent();
        let mut message = format!("{metric} grew by {percent:.1}%, which is above {limit}%");
        if has_one_run_a_side(diff) {
            message += "; with one run a side, that may be chance";
        }
        console::message("", &message);
        return status::REGRESSION;
    }
    if !has_one_run_a_side(diff) && diff.total.may_exceed(limit) {
        log::warn!(
            "the runs differ too much to rule out a rise of {limit}%; take more of them with --repeat"
        );
    }
    0
}
