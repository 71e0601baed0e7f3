//! Measures what `lineheat times` costs for each line, and to start and stop.

use super::{Bench, measure::whole_run};
use anyhow::{Context, Result, ensure};
use std::{
    io::{self, BufRead, BufReader},
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

const CALLS: u64 = 20_000;

/// The cost of one run of a line, in microseconds.
struct LineCost {
    default: f64,
    every_line: f64,
}

/// The time before a target starts, and after it has ended.
struct FixedCost {
    start: Duration,
    stop: Duration,
}

pub fn run(bench: &Bench) -> Result<()> {
    let program = bench.compile("lines")?;
    let line_costs = bench.repeat(|| {
        Ok(LineCost {
            default: microseconds_per_line(bench, &program, &[])?,
            every_line: microseconds_per_line(bench, &program, &["--every-line"])?,
        })
    })?;
    line_costs
        .figure("Cost of a line under `times`", "µs", |cost| cost.default)
        .print_beside("a probe on each line's first instruction", |cost| {
            cost.every_line
        });

    let fixed_costs = bench.repeat(|| fixed_cost(bench, &program))?;
    fixed_costs
        .figure("Start with 200 probes", "s", |cost| {
            cost.start.as_secs_f64()
        })
        .print();
    fixed_costs
        .figure("Stop with 200 probes", "s", |cost| cost.stop.as_secs_f64())
        .print();
    Ok(())
}

/// Divides the time by the target's own clock among the lines that ran. Without probes, a line
/// takes only about a nanosecond.
fn microseconds_per_line(bench: &Bench, program: &Path, flags: &[&str]) -> Result<f64> {
    whole_run(
        bench
            .lineheat()
            .args(["times", "-f", "step", "--json", "out.json"])
            .args(flags)
            .arg("--")
            .arg(program)
            .arg(CALLS.to_string()),
    )?;
    let result = bench.json("out.json")?;
    ensure!(
        result["calls"] == CALLS,
        "lineheat counted {} of {CALLS} calls",
        result["calls"]
    );
    let lines_run = result["metrics"][0]["total"]
        .as_f64()
        .context("lineheat gave no count")?;
    let nanoseconds = bench.read_number("lines.txt")?;
    Ok(nanoseconds / 1000.0 / lines_run)
}

/// Runs a target that prints a line and ends at once. The line's arrival divides lineheat's run
/// into its start and its stop.
fn fixed_cost(bench: &Bench, program: &Path) -> Result<FixedCost> {
    let launched = Instant::now();
    let mut lineheat = bench
        .lineheat()
        .args(["times", "-f", "wide", "--"])
        .arg(program)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut output = BufReader::new(lineheat.stdout.take().context("lineheat has no output")?);
    let target_has_run = output.read_line(&mut String::new())? > 0;
    let start = launched.elapsed();
    io::copy(&mut output, &mut io::sink())?;
    ensure!(
        lineheat.wait()?.success() && target_has_run,
        "lineheat times failed"
    );
    Ok(FixedCost {
        start,
        stop: launched.elapsed() - start,
    })
}
