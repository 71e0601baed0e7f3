//! Tracing gzip: misses per line beside cachegrind, and a full trace beside the native run.

use super::{Bench, measure::whole, row};
use crate::{packages, shell};
use anyhow::{Context, Result};
use std::{fs, process::Command};

const GZIP: [&str; 3] = ["gzip", "--stdout", "input"];
const TRACE: &str = "gzip.trace";

pub fn run(bench: &Bench) -> Result<()> {
    packages::install(&["valgrind", "xz-utils"])?;
    shell::run(bench.command("sh").args([
        "-c",
        "xz -dc /usr/src/glibc/glibc-*.tar.xz | head -c 20000000 > input",
    ]))?;
    // The first use compiles the tool.
    whole(memtrace(bench).args(["--", "true"]))?;
    let [native, misses, cachegrind, trace, bytes, cpu @ ..] = bench.repeat(|| {
        let native = whole(bench.command(GZIP[0]).args(&GZIP[1..]))?;
        let misses = whole(memtrace(bench).arg("--").args(GZIP))?;
        let cachegrind = whole(
            bench
                .command("valgrind")
                .args(["--tool=cachegrind", "--cache-sim=yes"])
                .args(GZIP),
        )?;
        let trace = whole(memtrace(bench).args(["--trace", TRACE, "--"]).args(GZIP))?;
        let bytes = fs::metadata(bench.directory.join(TRACE))?.len() as f64 / accesses(bench)?;
        fs::remove_file(bench.directory.join(TRACE))?;
        let [a, b, c, d] = [&native, &misses, &cachegrind, &trace].map(|run| run.cpu_seconds);
        Ok([
            native.seconds,
            misses.seconds,
            cachegrind.seconds,
            trace.seconds,
            bytes,
            a,
            b,
            c,
            d,
        ])
    })?;
    let [native_cpu, misses_cpu, cachegrind_cpu, trace_cpu] = cpu;
    row(
        "gzip of 20 MB: misses per line",
        "s",
        &misses,
        ("cachegrind", &cachegrind),
        1.0,
    );
    row(
        "gzip of 20 MB: misses per line, CPU time",
        "s",
        &misses_cpu,
        ("cachegrind", &cachegrind_cpu),
        None,
    );
    row(
        "gzip of 20 MB: full trace to disk",
        "s",
        &trace,
        ("native", &native),
        20.0,
    );
    row(
        "gzip of 20 MB: full trace, CPU time",
        "s",
        &trace_cpu,
        ("native", &native_cpu),
        None,
    );
    row(
        "gzip of 20 MB: trace, for each access",
        "B",
        &bytes,
        ("the budget", &vec![3.0; bench.rounds]),
        1.0,
    );
    Ok(())
}

fn memtrace(bench: &Bench) -> Command {
    let mut command = bench.lineheat();
    command
        .env("XDG_CACHE_HOME", bench.directory.join("cache"))
        .args(["memtrace", "--json", "out.json"]);
    command
}

/// In the last result.
fn accesses(bench: &Bench) -> Result<f64> {
    let result = bench.json("out.json")?;
    let metrics = result["metrics"]
        .as_array()
        .context("the result has no metrics")?
        .iter();
    let counts = metrics.filter(|metric| metric["name"] == "reads" || metric["name"] == "writes");
    Ok(counts.filter_map(|metric| metric["total"].as_f64()).sum())
}
