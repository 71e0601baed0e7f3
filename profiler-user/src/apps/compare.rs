//! `lineheat compare`: running two commands in turns, and showing how each line's time changed.
//!
//! Taking turns exposes both commands to the same drift in the machine's speed, which the paired test then cancels.

use super::diff::{Options, Output};
use crate::{
    console::{self, Held},
    session::{
        Context,
        live::Schedule,
        overwriting,
        resolve::{Reading, WantedSources, attribute},
        series::{self, Runner, Series},
    },
    sources::sampling::Settings,
};
use anyhow::{Result, bail, ensure};
use lineheat_analysis::query::{
    View,
    diff::{AFTER, BEFORE, DiffInput, Total, diff},
};
use std::sync::Arc;

/// Without `--repeat`, each command runs this many times, and as many again while `--fail-above` is undecided.
const RUNS_IN_A_BATCH: u32 = 5;
/// Without `--repeat`, no more batches are added once each command has run this many times.
const MAX_RUNS: u32 = 20;
const SIDE_NAMES: [&str; 2] = ["first", "second"];

pub struct Request<'a> {
    /// The command as it was, and the command as it is now.
    pub schedules: [Schedule; 2],
    /// How many times each command runs, if the user chose that.
    pub runs: Option<u32>,
    pub settings: Settings,
    pub reading: Reading,
    pub options: Options<'a>,
}

pub fn run(context: &Context, request: &Request) -> Result<u8> {
    let reading = &request.reading;
    let targets = request.schedules.iter().map(|schedule| &schedule.target);
    let inputs = Vec::from_iter(targets.flat_map(overwriting::inputs_of));
    let output = Output::prepare(&request.options, &inputs)?;

    let symbolizer = context.symbolizer(reading.search.clone());
    let held = Held::start();
    let mut runner = Runner::new(context, Arc::clone(&symbolizer), &request.settings, reading);
    let sides = request
        .run_in_turns(context, &mut runner, &held)?
        .map(|series| {
            let mut recording = series.finish();
            let view = attribute(
                &mut recording,
                &symbolizer,
                reading,
                WantedSources::Attributed,
            );
            (recording.profile, view)
        });
    let (later_profile, _) = &sides[AFTER];
    if let Some(note) = &later_profile.runs[0].missing_capabilities {
        console::note(note);
    }
    drop(held);
    output.write(context, &sides, request.total())
}

impl Request<'_> {
    fn total(&self) -> Total {
        if self.reading.metric.is_some() {
            Total::Metric
        } else {
            Total::PreferElapsed
        }
    }

    /// Returns the runs of each command. It fails if any run does, or is interrupted.
    fn run_in_turns(
        &self,
        context: &Context,
        runner: &mut Runner,
        held: &Held,
    ) -> Result<[Series; 2]> {
        let mut sides = <[Series; 2]>::default();
        let mut run = 0;
        let mut runs = self.runs.unwrap_or(RUNS_IN_A_BATCH);
        while run < runs {
            run += 1;
            for side in [BEFORE, AFTER] {
                let recording = runner.run_again(&self.schedules[side])?;
                ensure!(
                    !context.signals.was_signalled(),
                    "stopped in run {run} of {runs}, so nothing was compared"
                );
                if let Some((ending, _)) = series::failure(&recording) {
                    // The held warnings are about profiles that will not be shown, so they are discarded.
                    held.take();
                    bail!(
                        "the {} command {ending} in run {run} of {runs}; fix it, or end it with `|| true`",
                        SIDE_NAMES[side]
                    );
                }
                sides[side].add(recording)?;
            }
            let may_add_batch = self.runs.is_none() && runs < MAX_RUNS;
            if run == runs && may_add_batch && self.is_gate_undecided(&sides) {
                runs += RUNS_IN_A_BATCH;
            }
        }
        Ok(sides)
    }

    /// Whether the runs so far neither show nor rule out a growth above `--fail-above`.
    fn is_gate_undecided(&self, sides: &[Series; 2]) -> bool {
        let Some(limit) = self.options.fail_above else {
            return false;
        };
        let views = sides
            .each_ref()
            .map(|side| View::of(side.profile(), &self.reading.selection));
        let inputs = [BEFORE, AFTER].map(|side| DiffInput {
            profile: sides[side].profile(),
            view: &views[side],
        });
        diff(inputs, self.total())
            .is_ok_and(|diff| !diff.total.exceeds(limit) && diff.total.may_exceed(limit))
    }
}
