//! What `lineheat times` costs for each line, and to start and stop.

use super::{Bench, measure::whole, row};
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
    time::Instant,
};

const CALLS: u64 = 20_000;

pub fn run(bench: &Bench) -> Result<()> {
    let program = bench.compile("lines")?;
    let [ours, first] = bench.repeat(|| {
        Ok([
            microseconds_a_line(bench, &program, &[])?,
            microseconds_a_line(bench, &program, &["--every-line"])?,
        ])
    })?;
    row(
        "Cost of a line under `times`",
        "µs",
        &ours,
        ("a probe on each line's first instruction", &first),
        0.5,
    );

    let [start, stop] = bench.repeat(|| start_and_stop(bench, &program))?;
    let limit = vec![1.0; bench.rounds];
    row(
        "Start with 200 probes",
        "s",
        &start,
        ("the limit", &limit),
        1.0,
    );
    row(
        "Stop with 200 probes",
        "s",
        &stop,
        ("the limit", &limit),
        1.0,
    );
    Ok(())
}

/// By the target's own clock. The lines themselves take about a nanosecond.
fn microseconds_a_line(bench: &Bench, program: &Path, flags: &[&str]) -> Result<f64> {
    let mut lineheat = bench.lineheat();
    whole(
        lineheat
            .args(["times", "-f", "step", "--json", "out.json"])
            .args(flags)
            .arg("--")
            .arg(program)
            .arg(CALLS.to_string()),
    )?;
    let json = bench.json("out.json")?;
    ensure!(
        json["calls"] == CALLS,
        "lineheat counted {} of {CALLS} calls",
        json["calls"]
    );
    let lines = json["metrics"][0]["total"]
        .as_f64()
        .context("lineheat gave no count")?;
    Ok(fs::read_to_string(bench.directory.join("lines.txt"))?.parse::<f64>()? / 1000.0 / lines)
}

/// In seconds, around a target that prints a line and ends at once.
fn start_and_stop(bench: &Bench, program: &Path) -> Result<[f64; 2]> {
    let launched = Instant::now();
    let mut lineheat = bench.lineheat();
    let mut lineheat = lineheat
        .args(["times", "-f", "wide", "--"])
        .arg(program)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut lines =
        BufReader::new(lineheat.stdout.take().context("lineheat has no output")?).lines();
    let first_line = lines.next().transpose()?;
    let start = launched.elapsed();
    lines.try_for_each(|line| line.map(drop))?;
    ensure!(
        lineheat.wait()?.success() && first_line.is_some(),
        "lineheat times failed"
    );
    Ok([start, launched.elapsed() - start].map(|time| time.as_secs_f64()))
}
