//! How long the answer takes, and how much memory.

use super::{
    Bench, drag,
    measure::{Measure, after_target, whole},
    row,
    workloads::{self, Workload},
};
use anyhow::Result;
use std::{
    ffi::OsStr,
    fs::{self, File},
    process::Command,
};

pub fn perf_record(bench: &Bench, flags: &[&str]) -> Result<Command> {
    let mut perf = bench.command(workloads::perf()?);
    perf.args(["record", "--no-bpf-event", "-e", "cpu-clock", "-F", "999"]).args(flags).arg("--");
    Ok(perf)
}

fn perf_report(bench: &Bench) -> Result<Measure> {
    whole(bench.command(workloads::perf()?).args(["report", "--stdio", "--sort=srcline", "--addr2line=llvm-addr2line"]))
}

fn lineheat(bench: &Bench, flags: &[&str], workload: &Workload) -> Result<Measure> {
    after_target(bench.lineheat().args(["--json", "out.json"]).args(flags).arg("--").args(&workload.command))
}

/// The addr2line crate's binary, on the program's addresses in the last result.
fn floor(bench: &Bench, workload: &Workload) -> Result<Measure> {
    let result = bench.json("out.json")?;
    let rows = ["lines", "unresolved"].into_iter().filter_map(|list| result[list].as_array()).flatten();
    let rows = rows.filter(|row| row["module"].as_str().map(OsStr::new) == Some(&workload.command[0]));
    let addresses = rows.filter_map(|row| row["addresses"].as_array()).flatten().filter_map(|address| address.as_str());
    let list = bench.directory.join("addresses");
    fs::write(&list, addresses.collect::<Vec<_>>().join("\n"))?;
    whole(bench.command(workloads::addr2line()?).arg("-afiCe").arg(&workload.debuginfo).stdin(File::open(list)?))
}

pub fn beside_peers(bench: &Bench) -> Result<()> {
    for workload in [workloads::python(10)?, workloads::ripgrep()?] {
        let [wait, memory, perf_wait, perf_memory, floor_wait] = bench.repeat(|| {
            let ours = lineheat(bench, &[], &workload)?;
            whole(perf_record(bench, &[])?.args(&workload.command))?;
            let perf = perf_report(bench)?;
            Ok([ours.seconds, ours.peak_mebibytes, perf.seconds, perf.peak_mebibytes, floor(bench, &workload)?.seconds])
        })?;
        let name = workload.name;
        row(&format!("{name}: wait"), "s", &wait, ("perf report", &perf_wait), 1.0 / 3.0);
        row(&format!("{name}: wait"), "s", &wait, ("addr2line", &floor_wait), 1.25);
        row(&format!("{name}: peak memory"), "MiB", &memory, ("perf report", &perf_memory), 2.0 / 3.0);
    }
    Ok(())
}

pub fn start_up(bench: &Bench) -> Result<()> {
    let [ours, perf] = bench.repeat(|| {
        let ours = whole(bench.lineheat().args(["--", "true"]))?.seconds;
        let record = whole(perf_record(bench, &[])?.arg("true"))?.seconds;
        Ok([ours, record + whole(bench.command(workloads::perf()?).args(["report", "--stdio"]))?.seconds])
    })?;
    row("`true`: whole run", "s", &ours, ("perf record and report", &perf), 0.5);
    Ok(())
}

pub fn scale(bench: &Bench) -> Result<()> {
    let (short, long) = (workloads::python(3)?, workloads::python(30)?);
    let [long, short] = bench
        .repeat(|| Ok([lineheat(bench, &[], &long)?, lineheat(bench, &[], &short)?].map(|run| run.peak_mebibytes)))?;
    row("py for 30 s: peak memory", "MiB", &long, ("py for 3 s", &short), 1.1);

    let (big, rg) = (workloads::big()?, workloads::ripgrep()?);
    let [wait, memory, rg_wait, rg_memory] = bench.repeat(|| {
        let (big, rg) = (lineheat(bench, &[], &big)?, lineheat(bench, &[], &rg)?);
        Ok([big.seconds, big.peak_mebibytes, rg.seconds, rg.peak_mebibytes])
    })?;
    row("big: wait", "s", &wait, ("rg", &rg_wait), 3.0);
    row("big: peak memory", "MiB", &memory, ("rg", &rg_memory), 3.0);
    Ok(())
}

pub fn stacks(bench: &Bench) -> Result<()> {
    const PERF_STACKS: [&str; 2] = ["--call-graph", "dwarf"];
    let workload = workloads::python(10)?;
    let mebibytes =
        |name: &str| fs::metadata(bench.directory.join(name)).map(|file| file.len() as f64 / f64::from(1 << 20));
    let [wait, size, perf_wait, perf_size] = bench.repeat(|| {
        let ours = lineheat(bench, &["-g", "--save", "saved"], &workload)?.seconds;
        whole(perf_record(bench, &PERF_STACKS)?.args(&workload.command))?;
        // By function and without inlined frames: perf's quickest report of stacks.
        let report =
            whole(bench.command(workloads::perf()?).args(["report", "--stdio", "--no-inline", "--no-children"]))?;
        Ok([ours, mebibytes("saved")?, report.seconds, mebibytes("perf.data")?])
    })?;
    row("py with `-g`: wait", "s", &wait, ("perf report", &perf_wait), 0.2);
    row("py with `-g`: saved file", "MiB", &size, ("perf.data", &perf_size), 0.05);
    drag::compare(bench, "with `-g`", &["-g"], &PERF_STACKS)
}
