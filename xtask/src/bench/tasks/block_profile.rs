//! Compares lineheat's blocked time by line with Go's own block profile of the same run.

use super::{programs, record, repeat, report::Report};
use crate::bench::{Bench, RECORDING, measure::STDERR_FILE};
use anyhow::{Result, ensure};
use std::{fs, path::Path};

/// A line is compared if it has this share of the block profile.
const MINIMUM_SHARE: f64 = 0.05;

/// These flags move each wait to the innermost frame outside the packages `runtime` and `sync`.
const SKIP_RUNTIME: [&str; 3] = ["--no-focus", "--skip=runtime.*", "--skip=sync.*"];

/// The words in `record`'s note that it removed its probes.
const POLLED_NOTE: &str = "tasks were polled";

struct Round {
    /// The largest difference on a compared line, as a percentage of Go's figure.
    largest_error: f64,
    was_polled: bool,
}

pub fn run(bench: &Bench) -> Result<()> {
    let program = programs::go("uploads")?;
    print_error(bench, &program, "20ms")?;
    print_error(bench, &program, "10us")
}

/// A shorter `delay` makes the program switch between goroutines more often.
fn print_error(bench: &Bench, program: &Path, delay: &str) -> Result<()> {
    let rounds = repeat(|| {
        record(bench, program, &[delay])?;
        let messages = fs::read_to_string(bench.directory.join(STDERR_FILE))?;
        Ok(Round {
            largest_error: largest_error(bench)?,
            was_polled: messages.contains(POLLED_NOTE),
        })
    })?;
    let results = rounds.results();
    let polled = results.iter().filter(|round| round.was_polled).count();
    let label = format!(
        "Uploads with delays of {delay}, polled in {polled} of {} rounds: \
         largest difference from Go's block profile (target: 10%)",
        results.len()
    );
    rounds
        .figure(&label, "%", |round| round.largest_error)
        .print();
    Ok(())
}

/// Also writes each compared line to standard error, to show which line differs.
fn largest_error(bench: &Bench) -> Result<f64> {
    let go_report = read_report(bench, "block.pprof", "delay")?;
    let minimum = MINIMUM_SHARE * go_report.metric("delay")?.total;
    let mut go_lines = go_report.by_line("delay");
    go_lines.retain(|_, delay| *delay >= minimum);
    ensure!(!go_lines.is_empty(), "the block profile has no large line");

    let our_lines = read_report(bench, RECORDING, "blocked_ns")?.by_line("blocked_ns");
    let mut largest: f64 = 0.0;
    for (line, delay) in go_lines {
        let blocked = our_lines.get(&line).copied().unwrap_or_default();
        let error = 100.0 * (blocked - delay) / delay;
        eprintln!("{error:+6.1}% of {:4.1} s at {line}", delay / 1e9);
        largest = largest.max(error.abs());
    }
    Ok(largest)
}

fn read_report(bench: &Bench, profile: &str, metric: &str) -> Result<Report> {
    let flags = [&SKIP_RUNTIME[..], &["--metric", metric]].concat();
    Report::read(bench, profile, &flags)
}
