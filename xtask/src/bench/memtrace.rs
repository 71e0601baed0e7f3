//! Measures `memtrace` on gzip: the simulation of caches beside cachegrind, and the writing of a
//! full trace beside the native run.

use super::{
    Bench,
    measure::{Measurement, whole_run},
};
use crate::{packages, shell};
use anyhow::{Context, Result};
use std::{fs, process::Command};

const GZIP: [&str; 3] = ["gzip", "--stdout", "input"];
const TRACE: &str = "gzip.trace";

struct Round {
    native: Measurement,
    simulating: Measurement,
    cachegrind: Measurement,
    tracing: Measurement,
    trace_bytes_per_access: f64,
}

pub fn run(bench: &Bench) -> Result<()> {
    packages::install(&["valgrind", "xz-utils"])?;
    shell::run(bench.command("sh").args([
        "-c",
        "xz -dc /usr/src/glibc/glibc-*.tar.xz | head -c 20000000 > input",
    ]))?;
    // The first use compiles lineheat's Valgrind tool, which is not to be measured.
    whole_run(memtrace(bench).args(["--", "true"]))?;
    let rounds = bench.repeat(|| measure_round(bench))?;
    let label = |name: &str| format!("gzip of 20 MB: {name}");
    rounds
        .figure(&label("misses per line"), "s", |round| {
            round.simulating.seconds
        })
        .print_beside("cachegrind", |round| round.cachegrind.seconds);
    rounds
        .figure(&label("misses per line, CPU time"), "s", |round| {
            round.simulating.cpu_seconds
        })
        .print_beside("cachegrind", |round| round.cachegrind.cpu_seconds);
    rounds
        .figure(&label("full trace to disk"), "s", |round| {
            round.tracing.seconds
        })
        .print_beside("native", |round| round.native.seconds);
    rounds
        .figure(&label("full trace, CPU time"), "s", |round| {
            round.tracing.cpu_seconds
        })
        .print_beside("native", |round| round.native.cpu_seconds);
    rounds
        .figure(&label("trace, for each access"), "B", |round| {
            round.trace_bytes_per_access
        })
        .print();
    Ok(())
}

fn measure_round(bench: &Bench) -> Result<Round> {
    let native = whole_run(bench.command(GZIP[0]).args(&GZIP[1..]))?;
    let simulating = whole_run(memtrace(bench).arg("--").args(GZIP))?;
    let cachegrind = whole_run(
        bench
            .command("valgrind")
            .args(["--tool=cachegrind", "--cache-sim=yes"])
            .args(GZIP),
    )?;
    let tracing = whole_run(memtrace(bench).args(["--trace", TRACE, "--"]).args(GZIP))?;
    let trace_bytes_per_access = bench.file_size(TRACE)? as f64 / count_accesses(bench)?;
    fs::remove_file(bench.directory.join(TRACE))?;
    Ok(Round {
        native,
        simulating,
        cachegrind,
        tracing,
        trace_bytes_per_access,
    })
}

fn memtrace(bench: &Bench) -> Command {
    let mut command = bench.lineheat();
    command
        .env("XDG_CACHE_HOME", bench.directory.join("cache"))
        .args(["memtrace", "--json", "out.json"]);
    command
}

/// Returns the number of reads and writes in `out.json`.
fn count_accesses(bench: &Bench) -> Result<f64> {
    let result = bench.json("out.json")?;
    let metrics = result["metrics"]
        .as_array()
        .context("the result has no metrics")?
        .iter();
    let counts = metrics.filter(|metric| metric["name"] == "reads" || metric["name"] == "writes");
    Ok(counts.filter_map(|metric| metric["total"].as_f64()).sum())
}
