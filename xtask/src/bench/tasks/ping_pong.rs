//! Measures how much `record` slows a program that does nothing but switch between two tasks.

use super::{programs, record, repeat};
use crate::bench::{Bench, measure::whole_run};
use anyhow::Result;
use std::path::Path;

const WANTED_SECONDS: f64 = 5.0;

/// A run with this many messages shows how many fit into `WANTED_SECONDS`.
const TRIAL_COUNT: f64 = 2e6;

/// The programs time themselves into this file, so that lineheat's start and end do not count.
const SECONDS_FILE: &str = "seconds.txt";

pub fn run(bench: &Bench) -> Result<()> {
    print_slow_down(bench, "Go", &programs::go("ping_pong")?)?;
    print_slow_down(bench, "tokio", &programs::tokio("ping_pong")?)
}

fn print_slow_down(bench: &Bench, name: &str, program: &Path) -> Result<()> {
    struct Round {
        alone: f64,
        lineheat: f64,
    }
    let trial_seconds = seconds_alone(bench, program, &TRIAL_COUNT.to_string())?;
    let count = format!("{:.0}", TRIAL_COUNT * WANTED_SECONDS / trial_seconds);
    let rounds = repeat(|| {
        let alone = seconds_alone(bench, program, &count)?;
        record(bench, program, &[&count])?;
        let lineheat = bench.read_number(SECONDS_FILE)?;
        Ok(Round { alone, lineheat })
    })?;
    let label = format!("{name}: channel ping-pong (target: a ratio of at most 1.10)");
    rounds
        .figure(&label, "s", |round| round.lineheat)
        .print_beside("alone", |round| round.alone);
    Ok(())
}

fn seconds_alone(bench: &Bench, program: &Path, count: &str) -> Result<f64> {
    whole_run(bench.command(program).arg(count))?;
    bench.read_number(SECONDS_FILE)
}
