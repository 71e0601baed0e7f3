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
    perf.args(["record", "--no-bpf-event", "-e", "cpu-clock", "-F", "999"])
        .args(flags)
        .arg("--");
    Ok(perf)
}

fn perf_report(bench: &Bench) -> Result<Measure> {
    whole(bench.command(workloads::perf()?).args([
        "report",
        "--stdio",
        "--sort=srcline",
        "--addr2line=llvm-addr2line",
    ]))
}

fn lineheat(bench: &Bench, flags: &[&str], workload: &Workload) -> Result<Measure> {
    after_target(
        bench
            .lineheat()
            .args(["--json", "out.json"])
            .args(flags)
            .arg("--")
            .args(&workload.command),
    )
}

/// The addr2line crate's binary, on the program's addresses in the last result.
fn floor(bench: &Bench, workload: &Workload) -> Result<Measure> {
    let result = bench.json("out.json")?;
    let rows = ["lines", "unresolved"]
        .into_iter()
        .filter_map(|list| result[list].as_array())
        .flatten();
    let rows =
        rows.filter(|row| row["module"].as_str().map(OsStr::new) == Some(&workload.command[0]));
    let addresses = rows
        .filter_map(|row| row["addresses"].as_array())
        .flatten()
        .filter_map(|address| address.as_str());
    let list = bench.directory.join("addresses");
    fs::write(&list, addresses.collect::<Vec<_>>().join("\n"))?;
    whole(
        bench
            .command(workloads::addr2line()?)
            .arg("-afiCe")
            .arg(&workload.debuginfo)
            .stdin(File::open(list)?),
    )
}

pub fn beside_peers(bench: &Bench) -> Result<()> {
    for workload in [workloads::python(10)?, workloads::ripgrep()?] {
        let [
            wait,
            memory,
            cpu,
            perf_wait,
            perf_memory,
            perf_cpu,
            floor_wait,
            screen_wait,
            screen_cpu,
        ] = bench.repeat(|| {
            let ours = lineheat(bench, &[], &workload)?;
            let record = whole(perf_record(bench, &[])?.args(&workload.command))?;
            let perf = perf_report(bench)?;
            let floor = floor(bench, &workload)?;
            let cpu = ours.own_cpu_seconds;
            let perf_cpu = record.own_cpu_seconds + perf.cpu_seconds;
            let screen = after_target(
                bench
                    .lineheat()
                    .args(["record", "--"])
                    .args(&workload.command),
            )?;
            Ok([
                ours.seconds,
                ours.peak_mebibytes,
                cpu,
                perf.seconds,
                perf.peak_mebibytes,
                perf_cpu,
                floor.seconds,
                screen.seconds,
                screen.own_cpu_seconds,
            ])
        })?;
        let name = workload.name;
        row(
            &format!("{name}: wait"),
            "s",
            &wait,
            ("perf report", &perf_wait),
            1.0 / 3.0,
        );
        row(
            &format!("{name}: wait"),
            "s",
            &wait,
            ("addr2line", &floor_wait),
            1.25,
        );
        row(
            &format!("{name} under `record`: wait"),
            "s",
            &screen_wait,
            ("addr2line", &floor_wait),
            1.0,
        );
        row(
            &format!("{name} under `record`: CPU time"),
            "s",
            &screen_cpu,
            ("perf record and report", &perf_cpu),
            None,
        );
        row(
            &format!("{name}: CPU time"),
            "s",
            &cpu,
            ("perf record and report", &perf_cpu),
            None,
        );
        row(
            &format!("{name}: peak memory"),
            "MiB",
            &memory,
            ("perf report", &perf_memory),
            2.0 / 3.0,
        );
    }
    Ok(())
}

pub fn start_up(bench: &Bench) -> Result<()> {
    let [ours, perf, cpu, perf_cpu] = bench.repeat(|| {
        let ours = whole(bench.lineheat().args(["--", "true"]))?;
        let record = whole(perf_record(bench, &[])?.arg("true"))?;
        let report = whole(
            bench
                .command(workloads::perf()?)
                .args(["report", "--stdio"]),
        )?;
        Ok([
            ours.seconds,
            record.seconds + report.seconds,
            ours.cpu_seconds,
            record.cpu_seconds + report.cpu_seconds,
        ])
    })?;
    row(
        "`true`: whole run",
        "s",
        &ours,
        ("perf record and report", &perf),
        0.5,
    );
    row(
        "`true`: CPU time",
        "s",
        &cpu,
        ("perf record and report", &perf_cpu),
        None,
    );
    Ok(())
}

pub fn scale(bench: &Bench) -> Result<()> {
    let short = workloads::python(3)?;
    let long = workloads::python(30)?;
    let [long, short] = bench.repeat(|| {
        Ok(
            [lineheat(bench, &[], &long)?, lineheat(bench, &[], &short)?]
                .map(|run| run.peak_mebibytes),
        )
    })?;
    row(
        "py for 30 s: peak memory",
        "MiB",
        &long,
        ("py for 3 s", &short),
        1.1,
    );

    let gaps = bench.compile("gaps")?;
    for flags in [&["--save", "saved"][..], &["-g", "--save", "saved"]] {
        let memory = |seconds| {
            whole(
                bench
                    .lineheat()
                    .args(flags)
                    .arg("--")
                    .arg(&gaps)
                    .args([seconds, "vdso"]),
            )
        };
        let [long, short] =
            bench.repeat(|| Ok([memory("30")?, memory("3")?].map(|run| run.peak_mebibytes)))?;
        let figure = format!(
            "One loop for 30 s, with `{}`: peak memory",
            flags[..flags.len() - 1].join(" ")
        );
        row(&figure, "MiB", &long, ("for 3 s", &short), 1.1);
    }

    let big = workloads::big()?;
    let rg = workloads::ripgrep()?;
    let [wait, memory, rg_wait, rg_memory] = bench.repeat(|| {
        let big = lineheat(bench, &[], &big)?;
        let rg = lineheat(bench, &[], &rg)?;
        Ok([
            big.seconds,
            big.peak_mebibytes,
            rg.seconds,
            rg.peak_mebibytes,
        ])
    })?;
    row("big: wait", "s", &wait, ("rg", &rg_wait), 3.0);
    row("big: peak memory", "MiB", &memory, ("rg", &rg_memory), 3.0);
    Ok(())
}

pub fn stacks(bench: &Bench) -> Result<()> {
    const PERF_STACKS: [&str; 2] = ["--call-graph", "dwarf"];
    let workload = workloads::python(10)?;
    let mebibytes = |name: &str| {
        fs::metadata(bench.directory.join(name)).map(|file| file.len() as f64 / f64::from(1 << 20))
    };
    let [wait, size, cpu, perf_wait, perf_size, perf_cpu] = bench.repeat(|| {
        let ours = lineheat(bench, &["-g", "--save", "saved"], &workload)?;
        let record = whole(perf_record(bench, &PERF_STACKS)?.args(&workload.command))?;
        // By function and without inlined frames: perf's quickest report of stacks.
        let report = whole(bench.command(workloads::perf()?).args([
            "report",
            "--stdio",
            "--no-inline",
            "--no-children",
        ]))?;
        let cpu = ours.own_cpu_seconds;
        let perf_cpu = record.own_cpu_seconds + report.cpu_seconds;
        Ok([
            ours.seconds,
            mebibytes("saved")?,
            cpu,
            report.seconds,
            mebibytes("perf.data")?,
            perf_cpu,
        ])
    })?;
    row(
        "py with `-g`: wait",
        "s",
        &wait,
        ("perf report", &perf_wait),
        0.2,
    );
    row(
        "py with `-g`: CPU time",
        "s",
        &cpu,
        ("perf record and report", &perf_cpu),
        None,
    );
    row(
        "py with `-g`: saved file",
        "MiB",
        &size,
        ("perf.data", &perf_size),
        0.05,
    );
    drag::compare(bench, "with `-g`", &["-g"], &PERF_STACKS, &[])
}

pub fn wall(bench: &Bench) -> Result<()> {
    let workload = workloads::python(10)?;
    let [wait, cpu, stacks_wait, stacks_cpu] = bench.repeat(|| {
        let [wall, stacks] =
            ["--wall", "-g"].map(|flag| lineheat(bench, &[flag, "--save", "saved"], &workload));
        let wall = wall?;
        let stacks = stacks?;
        Ok([
            wall.seconds,
            wall.own_cpu_seconds,
            stacks.seconds,
            stacks.own_cpu_seconds,
        ])
    })?;
    row(
        "py with `--wall`: wait",
        "s",
        &wait,
        ("with `-g`", &stacks_wait),
        1.5,
    );
    row(
        "py with `--wall`: CPU time",
        "s",
        &cpu,
        ("with `-g`", &stacks_cpu),
        None,
    );
    Ok(())
}
