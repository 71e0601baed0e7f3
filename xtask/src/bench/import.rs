//! Measures the reading of a large `perf.data` with DWARF stacks, beside perf itself.

use super::{
    Bench,
    measure::{Measurement, whole_run},
    workloads,
};
use anyhow::Result;
use std::{fs, process::Command};

const RECORD: &str = "record -F 4000 -m 2048 --call-graph dwarf -o large.data";
const REPORT_BY_LINE: &str =
    "report -i large.data --stdio --sort srcline --addr2line=llvm-addr2line -g none --no-inline";

struct Round {
    lineheat: Measurement,
    perf_inclusive: Measurement,
    perf_self_only: Measurement,
}

pub fn run(bench: &Bench) -> Result<()> {
    whole_run(perf(bench, RECORD)?.args(workloads::python(15)?.command))?;
    let megabytes = bench.file_size("large.data")? / 1_000_000;
    let rounds = bench.repeat(|| {
        Ok(Round {
            lineheat: whole_run(bench.lineheat().args(["report", "large.data"]))?,
            perf_inclusive: whole_run(perf(bench, REPORT_BY_LINE)?.arg("--children"))?,
            perf_self_only: whole_run(perf(bench, REPORT_BY_LINE)?.arg("--no-children"))?,
        })
    })?;
    let print_rows = |name: &str, unit: &'static str, of: fn(&Measurement) -> f64| {
        let label = format!("`report` on a perf.data of {megabytes} MB: {name}");
        let figure = rounds.figure(&label, unit, |round| of(&round.lineheat));
        figure.print_beside("perf report", |round| of(&round.perf_inclusive));
        figure.print_beside("perf report --no-children", |round| {
            of(&round.perf_self_only)
        });
    };
    print_rows("time", "s", |run| run.seconds);
    print_rows("CPU time", "s", |run| run.cpu_seconds);
    print_rows("peak memory", "MiB", |run| run.peak_mebibytes);
    fs::remove_file(bench.directory.join("large.data"))?;
    Ok(())
}

fn perf(bench: &Bench, arguments: &str) -> Result<Command> {
    let mut perf = bench.perf()?;
    perf.env("HOME", &bench.directory)
        .args(arguments.split(' '));
    Ok(perf)
}
