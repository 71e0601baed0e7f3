//! Measures how much time sampling takes from the target.

use super::{
    Bench,
    measure::{STDERR_FILE, whole_run},
};
use anyhow::{Context, Result, ensure};
use aya::programs::{
    PerfEvent,
    perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent},
};
use std::{env::consts::ARCH, fs, process::Stdio, thread, time::Duration};

/// One way of sampling, as lineheat and perf each spell it.
#[derive(Default)]
pub struct Setup<'a> {
    pub label: &'a str,
    pub lineheat_flags: &'a [&'a str],
    pub perf_flags: &'a [&'a str],
    pub target_arguments: &'a [&'a str],
}

/// Compares the overhead of plain sampling with perf's.
pub fn sampling(bench: &Bench) -> Result<()> {
    let setups = [
        Setup {
            label: "at 1 kHz",
            ..Setup::default()
        },
        Setup {
            label: "at 1 kHz, with `--save`",
            lineheat_flags: &["--save", "saved"],
            ..Setup::default()
        },
        Setup {
            label: "at 10 kHz",
            lineheat_flags: &["-e", "timer.hz(9999)"],
            perf_flags: &["-F", "9999"],
            ..Setup::default()
        },
        Setup {
            label: "at 1 kHz, in `clock_gettime`",
            target_arguments: &["vdso"],
            ..Setup::default()
        },
    ];
    for setup in &setups {
        compare_with_perf(bench, setup)?;
    }
    Ok(())
}

/// Runs the program `gaps` under both profilers. The program spins on every core, and writes to
/// `gaps.txt` the percentage of its time that it lost to interruptions.
pub fn compare_with_perf(bench: &Bench, setup: &Setup) -> Result<()> {
    struct Round {
        lineheat_percent: f64,
        perf_percent: f64,
        samples: u64,
        skipped_ticks: u64,
    }
    const SECONDS: &str = "4";

    let gaps = bench.compile("gaps")?;
    let label = setup.label;
    let rounds = bench.repeat(|| {
        whole_run(
            bench
                .lineheat()
                .args(setup.lineheat_flags)
                .args(["-v", "--json", "out.json", "--"])
                .arg(&gaps)
                .arg(SECONDS)
                .args(setup.target_arguments),
        )?;
        let metric = &bench.json("out.json")?["metrics"][0];
        ensure!(
            metric["unattributed"]["lost"] == 0,
            "lineheat lost samples {label}"
        );
        let samples = metric["total"].as_u64().context("lineheat gave no total")?;
        let skipped_ticks = skipped_ticks(bench)?;
        let lineheat_percent = bench.read_number("gaps.txt")?;

        whole_run(
            bench
                .perf_record(setup.perf_flags)?
                .arg(&gaps)
                .arg(SECONDS)
                .args(setup.target_arguments),
        )?;
        Ok(Round {
            lineheat_percent,
            perf_percent: bench.read_number("gaps.txt")?,
            samples,
            skipped_ticks,
        })
    })?;
    let samples: u64 = rounds.results().iter().map(|round| round.samples).sum();
    let skipped: u64 = rounds
        .results()
        .iter()
        .map(|round| round.skipped_ticks)
        .sum();
    let label = format!("Overhead {label} ({samples} samples, none lost, {skipped} ticks skipped)");
    rounds
        .figure(&label, "%", |round| round.lineheat_percent)
        .print_beside("perf record", |round| round.perf_percent);
    Ok(())
}

/// Sums the numbers in the last run's messages that say "the kernel skipped N ...".
fn skipped_ticks(bench: &Bench) -> Result<u64> {
    let messages = fs::read_to_string(bench.directory.join(STDERR_FILE))?;
    let counts = messages
        .split("the kernel skipped ")
        .skip(1)
        .filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok());
    Ok(counts.sum())
}

/// Compares the run time of lineheat's BPF sampler with that of a minimal one.
pub fn time_in_bpf(bench: &Bench) -> Result<()> {
    struct Round {
        sampler: f64,
        baseline: f64,
    }
    // The kernel times BPF programs for as long as this descriptor is open.
    let _statistics = aya::sys::enable_stats(aya::sys::Stats::RunTime)?;
    let mut target = bench.command(bench.compile("counters")?).spawn()?;
    let rounds = bench.repeat(|| {
        Ok(Round {
            sampler: sampler_microseconds(bench, target.id())?,
            baseline: baseline_microseconds()?,
        })
    });
    // The target is ended even if a round failed.
    target.kill()?;
    target.wait()?;
    rounds?
        .figure("Time in BPF for each sample", "µs", |round| round.sampler)
        .print_beside("counting addresses", |round| round.baseline);
    Ok(())
}

fn sampler_microseconds(bench: &Bench, target: u32) -> Result<f64> {
    let mut lineheat = bench
        .lineheat()
        .args(["-T", "3", "-x", &target.to_string()])
        .stdout(Stdio::null())
        .spawn()?;
    let microseconds = mean_program_microseconds(lineheat.id());
    lineheat.wait()?;
    microseconds
}

/// Measures a BPF program that only counts the sampled addresses.
fn baseline_microseconds() -> Result<f64> {
    let mut object = aya::Ebpf::load_file(format!("profiler-user/bpf/{ARCH}/baseline.o"))?;
    let program: &mut PerfEvent = object
        .program_mut("count_address")
        .context("baseline.o has no program count_address")?
        .try_into()?;
    program.load()?;
    for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
        let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
        let scope = PerfEventScope::AllProcessesOneCpu { cpu };
        program.attach(clock, scope, SamplePolicy::Frequency(999), false)?;
    }
    mean_program_microseconds(std::process::id())
}

/// Waits for almost three seconds, and returns the mean run time of the perf event program that
/// the process has open.
fn mean_program_microseconds(pid: u32) -> Result<f64> {
    // 7 is `BPF_PROG_TYPE_PERF_EVENT`.
    const PERF_EVENT_PROGRAM: &str = "prog_type:\t7\n";

    thread::sleep(Duration::from_millis(2800));
    let fdinfo = fs::read_dir(format!("/proc/{pid}/fdinfo"))?
        .flatten()
        .flat_map(|fd| fs::read_to_string(fd.path()))
        .find(|fdinfo| fdinfo.contains(PERF_EVENT_PROGRAM))
        .context("no sampler is loaded")?;
    let field = |name: &str| {
        fdinfo
            .lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok())
            .with_context(|| format!("the sampler's statistics have no {name}"))
    };
    Ok(field("run_time_ns:")? / field("run_cnt:")? / 1000.0)
}
