//! `lineheat compare`.

use super::{
    diff::{DiffOptions, trips},
    options::TimingOptions,
    sample::SamplingOptions,
};
use crate::{
    console::{self, Held},
    process::{Command, Target},
    session::{
        Context, OutputFile,
        live::{Mode, Schedule},
        overwriting,
        resolve::{Reading, Wanted, charge},
        series::{self, Runner, Series},
    },
};
use anyhow::{Result, bail, ensure};
use clap::{Args, ValueHint};
use lineheat_analysis::query::{
    View,
    diff::{Total, diff},
};
use std::sync::Arc;

const USUAL_RUNS: u32 = 5;
/// When it is left to `compare`.
const MAX_RUNS: u32 = 20;
const SIDES: [&str; 2] = ["first", "second"];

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
        let settings = SamplingOptions::of_wall_time().settings(context, &reading, false)?;
        let schedules = [schedule(&self.before)?, schedule(&self.after)?];
        let inputs = Vec::from_iter(
            schedules
                .iter()
                .flat_map(|schedule| overwriting::inputs_of(&schedule.target)),
        );
        overwriting::refuse(&inputs, &[("--json", self.options.json.as_deref())])?;
        let json = self
            .options
            .json
            .as_deref()
            .map(OutputFile::create)
            .transpose()?;
        let total = if reading.metric.is_some() {
            Total::Metric
        } else {
            Total::ElapsedOverActive
        };

        let symbolizer = context.symbolizer(reading.search.clone());
        let held = Held::start();
        let mut sides = <[Series; 2]>::default();
        let mut runner = Runner::new(context, Arc::clone(&symbolizer), &settings, &reading);
        let mut run = 0;
        let mut runs = self.repeat.unwrap_or(USUAL_RUNS);
        while run < runs {
            run += 1;
            for ((series, schedule), side) in sides.iter_mut().zip(&schedules).zip(SIDES) {
                let recording = runner.run_again(schedule)?;
                ensure!(
                    !context.signals.was_signalled(),
                    "stopped in run {run} of {runs}, so nothing was compared"
                );
                if let Some((ending, _)) = series::failure(&recording) {
                    held.take();
                    bail!(
                        "the {side} command {ending} in run {run} of {runs}; mend it, or end it with `|| true`"
                    );
                }
                series.add(recording)?;
            }
            if run == runs
                && runs < MAX_RUNS
                && self.repeat.is_none()
                && self.is_undecided(&sides, &reading, total)
            {
                runs += USUAL_RUNS;
            }
        }
        let sides = sides.map(|series| {
            let mut recording = series.finish();
            let view = charge(&mut recording, &symbolizer, &reading, Wanted::Attributed);
            (recording.profile, view)
        });
        sides[1].0.runs[0]
            .missing_capabilities
            .as_deref()
            .inspect(|note| console::note(note));
        drop(held);
        self.options.answer(context, &sides, total, json)
    }

    fn is_undecided(&self, sides: &[Series; 2], reading: &Reading, total: Total) -> bool {
        self.options.fail_above.is_some_and(|limit| {
            let [before, after] = sides
                .each_ref()
                .map(|side| (side.profile(), View::of(side.profile(), &reading.selection)));
            let diff = diff((before.0, &before.1), (after.0, &after.1), total);
            diff.is_ok_and(|diff| !trips(diff.total, limit) && diff.total.may_exceed(limit))
        })
    }
}

/// Standard output is the diff's.
fn schedule(line: &str) -> Result<Schedule> {
    let command = Command {
        discards_output: true,
        ..Command::parse(line)?
    };
    Ok(Schedule {
        mode: Mode::Record,
        ..TimingOptions::default().schedule(Target::Command(command))
    })
}
