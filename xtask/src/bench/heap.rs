//! What heap profiling costs a target that does nothing but allocate.

use super::{
    Bench,
    measure::{Measure, whole},
    row,
};
use crate::{packages, shell};
use anyhow::{Context, Result, ensure};
use std::{fs, process::Command};

const MILLION: u64 = 1_000_000;
/// The target, on the copies that `copy_libraries` makes, so that no probe goes on the system's.
const TARGET: [&str; 4] = ["./ld.so", "--library-path", ".", "./pairs"];

/// The least that a script needs to say which stacks allocate and which blocks are live.
const BPFTRACE: &str = "
    uprobe:./libc.so.6:malloc /pid == cpid/ { @size[tid] = arg0; }
    uretprobe:./libc.so.6:malloc /pid == cpid/ { @live[retval] = @size[tid]; @bytes[ustack(8)] = sum(@size[tid]); }
    uprobe:./libc.so.6:free /pid == cpid/ { delete(@live[arg0]); }";

pub fn run(bench: &Bench) -> Result<()> {
    packages::install(&["bpftrace", "heaptrack"])?;
    bench.compile("pairs")?;
    copy_libraries(bench)?;
    let in_target = || Ok::<f64, anyhow::Error>(fs::read_to_string(bench.directory.join("pairs.txt"))?.parse()?);
    let seconds = |command: &mut Command| {
        let _ = fs::remove_file(bench.directory.join("pairs.txt"));
        whole(command).and_then(|run| Ok((in_target()?, run.cpu_seconds)))
    };
    let [ours, with_stacks, sampled, bpftrace, heaptrack, cpu, bpftrace_cpu, heaptrack_cpu] = bench.repeat(|| {
        let script = format!("{} {MILLION}", TARGET.join(" "));
        let ours = |flags| profile(bench, flags, MILLION).and_then(|run| Ok((in_target()?, run.cpu_seconds)));
        let (plain, with_stacks, sampled) = (ours(&[])?, ours(&["-g"])?, ours(&["-g", "--sample-bytes", "65536"])?);
        let bpftrace = seconds(bench.command("bpftrace").args(["-e", BPFTRACE, "-c", &script]))?;
        let heaptrack =
            seconds(bench.command("heaptrack").args(["-o", "heaptrack"]).args(TARGET).arg(MILLION.to_string()))?;
        Ok([plain.0, with_stacks.0, sampled.0, bpftrace.0, heaptrack.0, with_stacks.1, bpftrace.1, heaptrack.1])
    })?;
    for (flags, ours) in [("", &ours), (", with -g", &with_stacks), (", with -g and --sample-bytes", &sampled)] {
        row(&format!("A million malloc/free pairs{flags}"), "s", ours, ("bpftrace", &bpftrace), 0.25);
    }
    row("A million malloc/free pairs, with -g", "s", &with_stacks, ("heaptrack", &heaptrack), 1.0);
    for peer in [("bpftrace", &bpftrace_cpu[..]), ("heaptrack", &heaptrack_cpu)] {
        row("A million malloc/free pairs, with -g: CPU time", "s", &cpu, peer, None);
    }

    let [many, few] = [profile(bench, &[], 10 * MILLION)?, profile(bench, &[], MILLION)?].map(|run| run.peak_mebibytes);
    row("Memory for ten million allocations", "MiB", &[many], ("lineheat for one million", &[few]), 1.05);
    Ok(())
}

/// Fails if anything was lost.
fn profile(bench: &Bench, flags: &[&str], pairs: u64) -> Result<Measure> {
    let mut lineheat = bench.lineheat();
    lineheat.args(["heap", "--json", "out.json"]).args(flags).arg("--").args(TARGET).arg(pairs.to_string());
    let measure = whole(&mut lineheat)?;
    let allocations = &bench.json("out.json")?["metrics"][0];
    let is_whole = allocations["total"].as_u64().is_some_and(|total| total > pairs / 10 * 9);
    ensure!(is_whole && allocations["unattributed"]["lost"] == 0, "lineheat missed allocations: {allocations}");
    Ok(measure)
}

fn copy_libraries(bench: &Bench) -> Result<()> {
    let needed = shell::read(bench.command("ldd").arg("./pairs"))?;
    for (part, copy) in [("/libc.so", "libc.so.6"), ("/ld-", "ld.so")] {
        let path = needed.split_whitespace().find(|word| word.contains(part)).context("pairs needs no glibc")?;
        fs::copy(path, bench.directory.join(copy))?;
    }
    Ok(())
}
