//! Measures the time to answer, which runs from the target's exit to the profiler's, along with
//! the profiler's CPU time and memory.

use super::{
    Bench,
    measure::{Measurement, after_target, whole_run},
    overhead::{self, Setup},
    workloads::{self, Workload},
};
use anyhow::Result;
use std::{
    ffi::OsStr,
    fs::{self, File},
};

/// The two commands that perf needs for one answer.
struct PerfRun {
    record: Measurement,
    report: Measurement,
}

impl PerfRun {
    /// Returns the CPU time of both commands, without the target's.
    fn own_cpu_seconds(&self) -> f64 {
        self.record.own_cpu_seconds + self.report.cpu_seconds
    }
}

fn run_perf(
    bench: &Bench,
    record_flags: &[&str],
    report_flags: &[&str],
    target: &[impl AsRef<OsStr>],
) -> Result<PerfRun> {
    let record = whole_run(bench.perf_record(record_flags)?.args(target))?;
    let report = whole_run(bench.perf()?.args(["report", "--stdio"]).args(report_flags))?;
    Ok(PerfRun { record, report })
}

/// Runs lineheat without a subcommand, and leaves its result in `out.json`.
fn run_lineheat(bench: &Bench, flags: &[&str], workload: &Workload) -> Result<Measurement> {
    after_target(
        bench
            .lineheat()
            .args(["--json", "out.json"])
            .args(flags)
            .arg("--")
            .args(&workload.command),
    )
}

fn run_record(bench: &Bench, workload: &Workload) -> Result<Measurement> {
    after_target(
        bench
            .lineheat()
            .args(["record", "--"])
            .args(&workload.command),
    )
}

/// Runs the addr2line crate's binary on the addresses of the main program in `out.json`. This
/// shows the cost of symbolization alone.
fn run_addr2line(bench: &Bench, workload: &Workload) -> Result<Measurement> {
    let result = bench.json("out.json")?;
    let program = workload.command[0].as_os_str();
    let mut addresses = Vec::new();
    for list in ["lines", "unresolved"] {
        for row in result[list].as_array().into_iter().flatten() {
            if row["module"].as_str().map(OsStr::new) != Some(program) {
                continue;
            }
            let of_row = row["addresses"].as_array().into_iter().flatten();
            addresses.extend(of_row.filter_map(|address| address.as_str()));
        }
    }
    let input = bench.directory.join("addresses");
    fs::write(&input, addresses.join("\n"))?;
    whole_run(
        bench
            .command(workloads::addr2line()?)
            .arg("-afiCe")
            .arg(&workload.debuginfo)
            .stdin(File::open(input)?),
    )
}

/// Compares plain sampling and `record` with perf and addr2line.
pub fn beside_peers(bench: &Bench) -> Result<()> {
    struct Round {
        plain: Measurement,
        perf: PerfRun,
        addr2line: Measurement,
        record: Measurement,
    }
    const BY_LINE: [&str; 2] = ["--sort=srcline", "--addr2line=llvm-addr2line"];

    for workload in [workloads::python(10)?, workloads::ripgrep()?] {
        let rounds = bench.repeat(|| {
            Ok(Round {
                plain: run_lineheat(bench, &[], &workload)?,
                perf: run_perf(bench, &[], &BY_LINE, &workload.command)?,
                addr2line: run_addr2line(bench, &workload)?,
                record: run_record(bench, &workload)?,
            })
        })?;
        let print_rows = |subject: &str, lineheat: fn(&Round) -> &Measurement| {
            let label = format!("{subject}: time to answer");
            let time = rounds.figure(&label, "s", |round| lineheat(round).seconds);
            time.print_beside("perf report", |round| round.perf.report.seconds);
            time.print_beside("addr2line", |round| round.addr2line.seconds);

            let label = format!("{subject}: CPU time");
            let cpu = rounds.figure(&label, "s", |round| lineheat(round).own_cpu_seconds);
            cpu.print_beside("perf record and report", |round| {
                round.perf.own_cpu_seconds()
            });

            let label = format!("{subject}: peak memory");
            let memory = rounds.figure(&label, "MiB", |round| lineheat(round).peak_mebibytes);
            memory.print_beside("perf report", |round| round.perf.report.peak_mebibytes);
        };
        let name = workload.name;
        print_rows(&format!("{name} under `record`"), |round| &round.record);
        print_rows(name, |round| &round.plain);
    }
    Ok(())
}

/// Measures the fixed cost of a run, by profiling `true`.
pub fn start_up(bench: &Bench) -> Result<()> {
    struct Round {
        lineheat: Measurement,
        perf: PerfRun,
    }
    let rounds = bench.repeat(|| {
        Ok(Round {
            lineheat: whole_run(bench.lineheat().args(["--", "true"]))?,
            perf: run_perf(bench, &[], &[], &["true"])?,
        })
    })?;
    rounds
        .figure("`true`: whole run", "s", |round| round.lineheat.seconds)
        .print_beside("perf record and report", |round| {
            round.perf.record.seconds + round.perf.report.seconds
        });
    rounds
        .figure("`true`: CPU time", "s", |round| round.lineheat.cpu_seconds)
        .print_beside("perf record and report", |round| {
            round.perf.record.cpu_seconds + round.perf.report.cpu_seconds
        });
    Ok(())
}

/// Measures how the costs grow with the length of a run, and with the size of the debuginfo.
pub fn scale(bench: &Bench) -> Result<()> {
    memory_of_long_runs(bench)?;
    large_debuginfo(bench)
}

fn memory_of_long_runs(bench: &Bench) -> Result<()> {
    let label = "py for 30 s: peak memory";
    bench.print_memory_growth(label, "py for 3 s", |seconds| {
        run_lineheat(bench, &[], &workloads::python(seconds)?)
    })?;

    let one_loop = bench.compile("gaps")?;
    for flags in ["--save", "-g --save"] {
        let label = format!("One loop for 30 s, with `{flags}`: peak memory");
        bench.print_memory_growth(&label, "for 3 s", |seconds| {
            whole_run(
                bench
                    .lineheat()
                    .args(flags.split(' '))
                    .args(["saved", "--"])
                    .arg(&one_loop)
                    .args([&seconds.to_string(), "vdso"]),
            )
        })?;
    }
    Ok(())
}

fn large_debuginfo(bench: &Bench) -> Result<()> {
    struct Round {
        big: Measurement,
        ripgrep: Measurement,
    }
    let big = workloads::big()?;
    let ripgrep = workloads::ripgrep()?;
    let rounds = bench.repeat(|| {
        Ok(Round {
            big: run_lineheat(bench, &[], &big)?,
            ripgrep: run_lineheat(bench, &[], &ripgrep)?,
        })
    })?;
    rounds
        .figure("big: time to answer", "s", |round| round.big.seconds)
        .print_beside("rg", |round| round.ripgrep.seconds);
    rounds
        .figure("big: peak memory", "MiB", |round| round.big.peak_mebibytes)
        .print_beside("rg", |round| round.ripgrep.peak_mebibytes);
    Ok(())
}

/// Compares `-g` with perf's DWARF stacks.
pub fn stacks(bench: &Bench) -> Result<()> {
    struct Round {
        lineheat: Measurement,
        perf: PerfRun,
        saved_mebibytes: f64,
        perf_data_mebibytes: f64,
    }
    const DWARF_STACKS: [&str; 2] = ["--call-graph", "dwarf"];
    // A report by function and without inlined frames is perf's quickest report of stacks.
    const BY_FUNCTION: [&str; 2] = ["--no-inline", "--no-children"];
    const MEBIBYTE: f64 = (1 << 20) as f64;

    let workload = workloads::python(10)?;
    let rounds = bench.repeat(|| {
        Ok(Round {
            lineheat: run_lineheat(bench, &["-g", "--save", "saved"], &workload)?,
            perf: run_perf(bench, &DWARF_STACKS, &BY_FUNCTION, &workload.command)?,
            saved_mebibytes: bench.file_size("saved")? as f64 / MEBIBYTE,
            perf_data_mebibytes: bench.file_size("perf.data")? as f64 / MEBIBYTE,
        })
    })?;
    rounds
        .figure("py with `-g`: time to answer", "s", |round| {
            round.lineheat.seconds
        })
        .print_beside("perf report", |round| round.perf.report.seconds);
    rounds
        .figure("py with `-g`: CPU time", "s", |round| {
            round.lineheat.own_cpu_seconds
        })
        .print_beside("perf record and report", |round| {
            round.perf.own_cpu_seconds()
        });
    rounds
        .figure("py with `-g`: saved file", "MiB", |round| {
            round.saved_mebibytes
        })
        .print_beside("perf.data", |round| round.perf_data_mebibytes);

    let setup = Setup {
        label: "with `-g`",
        lineheat_flags: &["-g"],
        perf_flags: &DWARF_STACKS,
        ..Setup::default()
    };
    overhead::compare_with_perf(bench, &setup)
}

/// Compares `--wall` with `-g`.
pub fn wall(bench: &Bench) -> Result<()> {
    struct Round {
        wall: Measurement,
        stacks: Measurement,
    }
    let workload = workloads::python(10)?;
    let rounds = bench.repeat(|| {
        Ok(Round {
            wall: run_lineheat(bench, &["--wall", "--save", "saved"], &workload)?,
            stacks: run_lineheat(bench, &["-g", "--save", "saved"], &workload)?,
        })
    })?;
    rounds
        .figure("py with `--wall`: time to answer", "s", |round| {
            round.wall.seconds
        })
        .print_beside("with `-g`", |round| round.stacks.seconds);
    rounds
        .figure("py with `--wall`: CPU time", "s", |round| {
            round.wall.own_cpu_seconds
        })
        .print_beside("with `-g`", |round| round.stacks.own_cpu_seconds);
    Ok(())
}
