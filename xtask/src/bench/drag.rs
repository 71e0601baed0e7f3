//! What sampling costs the target.

use super::{
    Bench,
    answer::perf_record,
    measure::{MESSAGES, whole},
    row,
};
use anyhow::{Context, Result, ensure};
use aya::programs::{
    PerfEvent,
    perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent},
};
use std::{env::consts::ARCH, fs, process::Stdio, thread, time::Duration};

pub fn slow_down(bench: &Bench) -> Result<()> {
    compare(bench, "at 1 kHz", &[], &[], &[])?;
    compare(
        bench,
        "at 1 kHz, with `--save`",
        &["--save", "saved"],
        &[],
        &[],
    )?;
    compare(
        bench,
        "at 10 kHz",
        &["-e", "timer.hz(9999)"],
        &["-F", "9999"],
        &[],
    )?;
    compare(bench, "at 1 kHz, in `clock_gettime`", &[], &[], &["vdso"])
}

/// `manner` goes to the target.
pub fn compare(
    bench: &Bench,
    label: &str,
    flags: &[&str],
    perf_flags: &[&str],
    manner: &[&str],
) -> Result<()> {
    let gaps = bench.compile("gaps")?;
    let read = |name: &str| fs::read_to_string(bench.directory.join(name));
    let taken = || Ok::<f64, anyhow::Error>(read("gaps.txt")?.parse()?);
    let mut samples = 0;
    let mut skipped = 0;
    let [ours, perf] = bench.repeat(|| {
        whole(
            bench
                .lineheat()
                .args(flags)
                .args(["-v", "--json", "out.json", "--"])
                .arg(&gaps)
                .arg("4")
                .args(manner),
        )?;
        let counted = &bench.json("out.json")?["metrics"][0];
        ensure!(
            counted["unattributed"]["lost"] == 0,
            "lineheat lost samples {label}"
        );
        samples += counted["total"]
            .as_u64()
            .context("lineheat gave no total")?;
        let count = |rest: &str| rest.split(' ').next()?.parse::<u64>().ok();
        skipped += read(MESSAGES)?
            .split("the kernel skipped ")
            .skip(1)
            .filter_map(count)
            .sum::<u64>();
        let ours = taken()?;
        whole(
            perf_record(bench, perf_flags)?
                .arg(&gaps)
                .arg("4")
                .args(manner),
        )?;
        Ok([ours, taken()?])
    })?;
    let figure = format!(
        "Time taken from the target {label} ({samples} samples, none lost, {skipped} ticks skipped)"
    );
    row(&figure, "%", &ours, ("perf record", &perf), 1.0);
    Ok(())
}

pub fn time_in_bpf(bench: &Bench) -> Result<()> {
    // The kernel times BPF programs for as long as this is open.
    let _statistics = aya::sys::enable_stats(aya::sys::Stats::RunTime)?;
    let mut target = bench.command(bench.compile("counters")?).spawn()?;
    let figures = bench.repeat(|| Ok([sampler(bench, target.id())?, baseline()?]));
    target.kill()?;
    target.wait()?;
    let [ours, baseline] = figures?;
    row(
        "Time in BPF for each sample",
        "µs",
        &ours,
        ("counting addresses", &baseline),
        1.5,
    );
    Ok(())
}

fn sampler(bench: &Bench, target: u32) -> Result<f64> {
    let mut lineheat = bench
        .lineheat()
        .args(["-T", "3", "-x", &target.to_string()])
        .stdout(Stdio::null())
        .spawn()?;
    let time = microseconds_a_run(lineheat.id());
    lineheat.wait()?;
    time
}

fn baseline() -> Result<f64> {
    let mut object = aya::Ebpf::load_file(format!("profiler-user/bpf/{ARCH}/baseline.o"))?;
    let program: &mut PerfEvent = object
        .program_mut("count_address")
        .context("no such program")?
        .try_into()?;
    program.load()?;
    for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
        let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
        let scope = PerfEventScope::AllProcessesOneCpu { cpu };
        program.attach(clock, scope, SamplePolicy::Frequency(999), false)?;
    }
    microseconds_a_run(std::process::id())
}

/// The mean time of the perf event program that `pid` holds, over its first seconds.
fn microseconds_a_run(pid: u32) -> Result<f64> {
    thread::sleep(Duration::from_millis(2800));
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))?
        .flatten()
        .flat_map(|fd| fs::read_to_string(fd.path()));
    let program = descriptors
        .find(|facts| facts.contains("prog_type:\t7\n"))
        .context("no sampler is loaded")?;
    let field = |name: &str| {
        program
            .lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok())
    };
    field("run_time_ns:")
        .zip(field("run_cnt:"))
        .map(|(time, count)| time / count / 1000.0)
        .context("no statistics")
}
