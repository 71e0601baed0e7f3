//! Checks the gains that `report --what-if` predicts against real ones.
//!
//! Each case in `xtask/gains` has a marked line whose time can be cut through the environment. The
//! section records the case once, asks for a prediction, and then times the cut without a profiler.
//! `docs/performance.md` describes the cases.

mod case;
pub mod delay;
mod prediction;
mod score;
mod store;
mod target;

use super::{
    Bench,
    group::{self, Group, Member},
    rounds::Spread,
};
use crate::{packages, shell};
use anyhow::{Context, Result};
use case::Case;
use prediction::Prediction;
use score::Score;
use std::{env, path::Path};
use store::{Reuse, Store};
use target::Target;

const TABLE_HEADER: &str = "\
| Case | Real program | Held out | Cores | Cut | Real gain (range) | Predicted gain | Predicted range | Share of the critical path |
|---|---|---|---|---|---|---|---|---|";

const BUILD_TOOLS: [&str; 4] = ["cmake", "g++", "make", "python3"];
const DEFAULT_PAIRS: usize = 3;

/// The real and the predicted gain of one case.
struct Outcome {
    real: Spread,
    prediction: Prediction,
}

/// Runs the cases that `BENCH_GAINS` chooses, and prints a row for each and then the totals.
pub fn run(bench: &Bench) -> Result<()> {
    let choice = env::var(Case::VARIABLE).unwrap_or_default();
    let cases = group::choose(case::read_all()?, &choice)?;
    let reuse = Reuse::wanted()?;
    build_all(&cases)?;
    let results = shell::fresh_dir(bench.directory.join("gains"))?;

    println!("\n{TABLE_HEADER}");
    let mut all = Score::default();
    let mut held_out = Score::default();
    for case in &cases {
        let outcome = run_case(bench, case, reuse, &results)
            .with_context(|| format!("the case {}", case.name()))?;
        print_row(case, &outcome);
        let Outcome { real, prediction } = outcome;
        all.add(real.median, &prediction, case.definition.cut);
        if case.group() == Group::HeldOut {
            held_out.add(real.median, &prediction, case.definition.cut);
        }
    }
    println!();
    for (label, score) in [("All cases", all), ("Held-out cases", held_out)] {
        if let Some(summary) = score.summary() {
            println!("- {label}: {summary}");
        }
    }
    eprintln!("The screens and recordings are in {}", results.display());
    Ok(())
}

/// Builds every project first, so that no build's messages interrupt the table.
fn build_all(cases: &[Case]) -> Result<()> {
    let mut needed = BUILD_TOOLS.to_vec();
    for case in cases {
        needed.extend(case.project.packages.iter().map(String::as_str));
    }
    needed.sort_unstable();
    needed.dedup();
    packages::install(&needed)?;
    for case in cases {
        case.project.build()?;
    }
    Ok(())
}

fn run_case(bench: &Bench, case: &Case, reuse: Reuse, results: &Path) -> Result<Outcome> {
    let target = Target::prepare(bench, case)?;
    let line = target.marked_line()?;
    let store = Store::open(case, reuse)?;
    let results = shell::fresh_dir(results.join(case.name()))?;
    store.copy_recording(&target, &results)?;
    let pairs = store.timings(&target, super::wanted_rounds(DEFAULT_PAIRS))?;
    Ok(Outcome {
        real: target::real_gain(&pairs),
        prediction: prediction::predict(bench, &results, &line, case.definition.cut)?,
    })
}

fn print_row(case: &Case, outcome: &Outcome) {
    let Outcome { real, prediction } = outcome;
    let definition = &case.definition;
    let yes_or_no = |is_so| if is_so { "yes" } else { "no" };
    println!(
        "| {} | {} | {} | {} | {}% | {:.1} ({:.1} to {:.1}) | {:.1} | {:.1} to {:.1} | {:.1} |",
        definition.name,
        yes_or_no(definition.is_real),
        yes_or_no(definition.group == Group::HeldOut),
        definition.cores,
        definition.cut,
        real.median,
        real.minimum,
        real.maximum,
        prediction.gain,
        prediction.low,
        prediction.high,
        prediction.critical,
    );
}
