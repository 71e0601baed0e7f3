//! Measures how much later the screen comes because gains are predicted for it.

use super::case;
use crate::bench::{Bench, measure};
use anyhow::{Context, Result};

/// This many copies of its input keep pigz busy for about ten seconds on two cores.
const COPIES: usize = 40;

/// Records pigz, and times the screen of that profile with and without predictions.
pub fn run(bench: &Bench) -> Result<()> {
    let cases = case::read_all()?;
    let pigz = cases
        .iter()
        .find(|case| case.definition.name == "pigz-compressor");
    let directory = pigz
        .context("there is no case pigz-compressor")?
        .project
        .build()?;
    let input = directory.join("input");
    let mut record = bench.lineheat();
    record
        .args(["record", "--"])
        .arg(directory.join("pigz"))
        .args(["-p2", "-c"]);
    measure::whole_run(record.args([&input; COPIES]))?;

    // Only a screen that is ranked by the critical path has predictions.
    let screen = |metric: &str| {
        measure::whole_run(
            bench
                .lineheat()
                .args(["report", "--summary", "--metric", metric]),
        )
    };
    let rounds =
        bench.repeat(|| Ok([screen("critical_ns")?.seconds, screen("wall_ns")?.seconds]))?;
    rounds
        .figure(
            "The screen of ten seconds of pigz, with gains",
            "ms",
            |[with, _]| 1000.0 * with,
        )
        .print_beside("without them", |[_, without]| 1000.0 * without);
    Ok(())
}
