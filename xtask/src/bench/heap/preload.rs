//! Measures the preloaded heap collector on real programs, beside heaptrack.

use super::{ensure_complete, prepare_parsing};
use crate::{
    bench::{
        Bench,
        measure::{Measurement, whole_run},
        workloads,
    },
    packages, shell,
};
use anyhow::{Context, Result};
use std::{ffi::OsString, process::Command};

pub fn run(bench: &Bench) -> Result<()> {
    packages::install(&["heaptrack", "nlohmann-json3-dev"])?;
    prepare_parsing(bench)?;
    shell::run(
        bench
            .command("c++")
            .args(["-g", "-O2", "-o", "parse"])
            .arg(shell::root().join("xtask/programs/parse.cpp")),
    )?;
    let python = ["/usr/bin/python3.11", "parse.py", "records.json", "11"].map(OsString::from);
    beside_heaptrack(bench, "Python", &python)?;
    let cpp = ["./parse", "records.json", "6"].map(OsString::from);
    beside_heaptrack(bench, "C++", &cpp)?;
    beside_heaptrack(bench, "ripgrep", &workloads::ripgrep()?.command)?;
    many_processes(bench)
}

fn beside_heaptrack(bench: &Bench, name: &str, target: &[OsString]) -> Result<()> {
    struct Round {
        exact: Measurement,
        heaptrack: Measurement,
        sampled_seconds: f64,
        alone: Measurement,
    }
    let rounds = bench.repeat(|| {
        Ok(Round {
            exact: under_lineheat(bench, &["-g"], target)?,
            heaptrack: under_heaptrack(bench, target)?,
            sampled_seconds: target_seconds_when_sampled(bench, target)?,
            alone: alone(bench, target)?,
        })
    })?;
    let label = format!("`heap -g`, {name}");
    rounds
        .figure(&label, "s", |round| round.exact.seconds)
        .print_beside("heaptrack", |round| round.heaptrack.seconds);
    rounds
        .figure(&format!("{label}: CPU time"), "s", |round| {
            round.exact.cpu_seconds
        })
        .print_beside("heaptrack", |round| round.heaptrack.cpu_seconds);
    rounds
        .figure(&format!("{label}: memory"), "MiB", |round| {
            round.exact.peak_mebibytes
        })
        .print_beside("heaptrack", |round| round.heaptrack.peak_mebibytes);
    let label = format!("{name} under `--sample-bytes 65536`");
    rounds
        .figure(&label, "s", |round| round.sampled_seconds)
        .print_beside("alone", |round| round.alone.seconds);
    Ok(())
}

/// Measures the cost of starting the preloaded library in many short processes.
fn many_processes(bench: &Bench) -> Result<()> {
    struct Round {
        profiled: Measurement,
        alone: Measurement,
    }
    const SCRIPT: &str = "for round in $(seq 100); do ls / | sort | wc -l; done";

    let target = ["sh", "-c", SCRIPT].map(OsString::from);
    let rounds = bench.repeat(|| {
        Ok(Round {
            profiled: under_lineheat(bench, &["-g"], &target)?,
            alone: alone(bench, &target)?,
        })
    })?;
    let label = "`heap -g`, 300 processes";
    rounds
        .figure(label, "s", |round| round.profiled.seconds)
        .print_beside("alone", |round| round.alone.seconds);
    rounds
        .figure(&format!("{label}: CPU time"), "s", |round| {
            round.profiled.cpu_seconds
        })
        .print_beside("alone", |round| round.alone.cpu_seconds);
    Ok(())
}

fn under_lineheat(bench: &Bench, flags: &[&str], target: &[OsString]) -> Result<Measurement> {
    let run = measure(
        bench
            .lineheat()
            .args(["heap", "--collector", "preload"])
            .args(flags)
            .args(["--json", "out.json", "--"])
            .args(target),
    )?;
    ensure_complete(bench, 1000)?;
    Ok(run)
}

/// Returns the target's own elapsed time under `--sample-bytes`, without lineheat's answer.
fn target_seconds_when_sampled(bench: &Bench, target: &[OsString]) -> Result<f64> {
    under_lineheat(bench, &["-g", "--sample-bytes", "65536"], target)?;
    let nanoseconds = bench.json("out.json")?["elapsed_ns"]
        .as_f64()
        .context("lineheat gave no elapsed time")?;
    Ok(nanoseconds / 1e9)
}

fn under_heaptrack(bench: &Bench, target: &[OsString]) -> Result<Measurement> {
    measure(
        bench
            .command("heaptrack")
            .args(["-o", "heaptrack"])
            .args(target),
    )
}

fn alone(bench: &Bench, target: &[OsString]) -> Result<Measurement> {
    measure(bench.command(&target[0]).args(&target[1..]))
}

fn measure(command: &mut Command) -> Result<Measurement> {
    // Python otherwise takes small objects from its own pool, which no profiler sees.
    whole_run(command.env("PYTHONMALLOC", "malloc"))
}
