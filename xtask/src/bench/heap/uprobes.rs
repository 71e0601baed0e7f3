//! Measures the uprobe heap collector, beside bpftrace.
//!
//! The targets run on private copies of libc and the loader, so that no probe goes on the
//! system's own files and slows other processes.

use super::{ensure_complete, prepare_parsing};
use crate::{
    bench::{
        Bench,
        measure::{Measurement, whole_run},
        rounds::Rounds,
    },
    packages, shell,
};
use anyhow::{Context, Result};
use std::{fs, process::Stdio, thread, time::Duration};

const MILLION: u64 = 1_000_000;

/// The start of a command line that runs a program on the private libraries.
const PRIVATE_LOADER: [&str; 3] = ["./ld.so", "--library-path", "."];

/// The smallest script that tells which stacks allocate and which blocks are live.
const BPFTRACE_SCRIPT: &str = "
    uprobe:./libc.so.6:malloc /pid == cpid/ { @size[tid] = arg0; }
    uretprobe:./libc.so.6:malloc /pid == cpid/ { @live[retval] = @size[tid]; @bytes[ustack(8)] = sum(@size[tid]); }
    uprobe:./libc.so.6:free /pid == cpid/ { delete(@live[arg0]); }";

/// One run of `pairs`, a program that calls `malloc` and `free` in turn.
struct PairsRun {
    profiler: Measurement,
    /// The time of the calls, by the target's own clock.
    target_seconds: f64,
}

pub fn run(bench: &Bench) -> Result<()> {
    packages::install(&["bpftrace"])?;
    bench.compile("pairs")?;
    copy_libraries(bench)?;
    beside_bpftrace(bench)?;
    cost_of_stacks_in_python(bench)?;
    memory_growth(bench)
}

fn copy_libraries(bench: &Bench) -> Result<()> {
    let needed = shell::read(bench.command("ldd").arg("./pairs"))?;
    let find = |part_of_path: &str| {
        needed
            .split_whitespace()
            .find(|word| word.contains(part_of_path))
            .context("pairs is not linked to glibc")
    };
    fs::copy(find("/libc.so")?, bench.directory.join("libc.so.6"))?;
    fs::copy(find("/ld-")?, bench.directory.join("ld.so"))?;
    Ok(())
}

fn beside_bpftrace(bench: &Bench) -> Result<()> {
    struct Round {
        plain: PairsRun,
        stacks: PairsRun,
        sampled: PairsRun,
        bpftrace: PairsRun,
    }
    let rounds = bench.repeat(|| {
        Ok(Round {
            plain: pairs_under_lineheat(bench, &[], MILLION)?,
            stacks: pairs_under_lineheat(bench, &["-g"], MILLION)?,
            sampled: pairs_under_lineheat(bench, &["-g", "--sample-bytes", "65536"], MILLION)?,
            bpftrace: pairs_under_bpftrace(bench)?,
        })
    })?;
    let name = "Uprobes, a million malloc/free pairs";
    let print_time = |flags: &str, run: fn(&Round) -> &PairsRun| {
        rounds
            .figure(&format!("{name}{flags}"), "s", |round| {
                run(round).target_seconds
            })
            .print_beside("bpftrace", |round| round.bpftrace.target_seconds);
    };
    print_time("", |round| &round.plain);
    print_time(", with -g", |round| &round.stacks);
    print_time(", with -g and --sample-bytes", |round| &round.sampled);
    let label = format!("{name}, with -g: CPU time");
    rounds
        .figure(&label, "s", |round| round.stacks.profiler.cpu_seconds)
        .print_beside("bpftrace", |round| round.bpftrace.profiler.cpu_seconds);
    Ok(())
}

fn pairs_under_lineheat(bench: &Bench, flags: &[&str], pairs: u64) -> Result<PairsRun> {
    let profiler = whole_run(
        bench
            .lineheat()
            .args(["heap", "--collector", "uprobe", "--json", "out.json"])
            .args(flags)
            .arg("--")
            .args(PRIVATE_LOADER)
            .args(["./pairs", &pairs.to_string()]),
    )?;
    // Under `--sample-bytes` the total is an estimate, so it may be a little low.
    ensure_complete(bench, pairs / 10 * 9)?;
    Ok(PairsRun {
        profiler,
        target_seconds: bench.read_number("pairs.txt")?,
    })
}

fn pairs_under_bpftrace(bench: &Bench) -> Result<PairsRun> {
    // If bpftrace did not run the target, an earlier run's time must not be read.
    let _ = fs::remove_file(bench.directory.join("pairs.txt"));
    let target = format!("{} ./pairs {MILLION}", PRIVATE_LOADER.join(" "));
    let profiler =
        whole_run(
            bench
                .command("bpftrace")
                .args(["-e", BPFTRACE_SCRIPT, "-c", &target]),
        )?;
    Ok(PairsRun {
        profiler,
        target_seconds: bench.read_number("pairs.txt")?,
    })
}

fn cost_of_stacks_in_python(bench: &Bench) -> Result<()> {
    struct Round {
        stacks: Measurement,
        plain: Measurement,
    }
    prepare_parsing(bench)?;
    let rounds = bench.repeat(|| {
        Ok(Round {
            stacks: attach_to_python(bench, &["-g"])?,
            plain: attach_to_python(bench, &[])?,
        })
    })?;
    let label = "Attached to Python, with -g";
    rounds
        .figure(label, "s", |round| round.stacks.seconds)
        .print_beside("without", |round| round.plain.seconds);
    rounds
        .figure(&format!("{label}: lineheat's CPU time"), "s", |round| {
            round.stacks.cpu_seconds
        })
        .print_beside("without", |round| round.plain.cpu_seconds);
    Ok(())
}

/// Measures lineheat from the attach to the answer.
///
/// Python must not begin its work before the probes are in place, so it waits for a byte on its
/// standard input. A shell passes lineheat's first message, which says that the recording has
/// begun, on to that input.
fn attach_to_python(bench: &Bench, flags: &[&str]) -> Result<Measurement> {
    const WAIT_THEN_PARSE: &str = "import sys; sys.stdin.read(1); \
        sys.argv = ['', 'records.json', '4']; exec(open('parse.py').read())";
    // The shell is given the writing end of Python's input as its descriptor 0.
    const PASS_ON_FIRST_LINE: &str = r#"exec 3>&0; exec "$@" 2>&1 | { head -n 1 >&3; cat; }"#;

    let mut python = bench
        .command(PRIVATE_LOADER[0])
        .args(&PRIVATE_LOADER[1..])
        .args(["/usr/bin/python3.11", "-c", WAIT_THEN_PARSE])
        .env("PYTHONMALLOC", "malloc")
        .stdin(Stdio::piped())
        .spawn()?;
    let python_input = python.stdin.take().context("Python has no input")?;
    thread::sleep(Duration::from_millis(200));
    let mut lineheat = bench.command("sh");
    lineheat
        .args(["-c", PASS_ON_FIRST_LINE, "sh"])
        .arg(&bench.lineheat)
        .args(["heap", "--max-overhead", "0", "--json", "out.json"])
        .args(["-x", &python.id().to_string()])
        .args(flags)
        .stdin(python_input);
    let run = whole_run(&mut lineheat)?;
    python.wait()?;
    ensure_complete(bench, MILLION)?;
    Ok(run)
}

fn memory_growth(bench: &Bench) -> Result<()> {
    struct Round {
        many: Measurement,
        few: Measurement,
    }
    let rounds = Rounds::measure(1, || {
        Ok(Round {
            many: pairs_under_lineheat(bench, &[], 10 * MILLION)?.profiler,
            few: pairs_under_lineheat(bench, &[], MILLION)?.profiler,
        })
    })?;
    rounds
        .figure("Memory for ten million allocations", "MiB", |round| {
            round.many.peak_mebibytes
        })
        .print_beside("lineheat for one million", |round| round.few.peak_mebibytes);
    Ok(())
}
