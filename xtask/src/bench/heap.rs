//! What heap profiling costs: preloaded into real programs, and through uprobes.

use super::{
    Bench,
    measure::{Measure, whole},
    row, workloads,
};
use crate::{packages, shell};
use anyhow::{Context, Result, ensure};
use std::{
    ffi::OsString,
    fs,
    process::{Command, Stdio},
};

const MILLION: u64 = 1_000_000;
/// The target, on the copies that `copy_libraries` makes, so that no probe goes on the system's.
const TARGET: [&str; 4] = ["./ld.so", "--library-path", ".", "./pairs"];

/// The least that a script needs to say which stacks allocate and which blocks are live.
const BPFTRACE: &str = "
    uprobe:./libc.so.6:malloc /pid == cpid/ { @size[tid] = arg0; }
    uretprobe:./libc.so.6:malloc /pid == cpid/ { @live[retval] = @size[tid]; @bytes[ustack(8)] = sum(@size[tid]); }
    uprobe:./libc.so.6:free /pid == cpid/ { delete(@live[arg0]); }";

const SCRIPT: &str = "for round in $(seq 100); do ls / | sort | wc -l; done";

fn words(line: &str) -> Vec<OsString> {
    line.split(' ').map(OsString::from).collect()
}

/// A list of 20,000 records, and the script that parses it.
fn prepare_python(bench: &Bench) -> Result<()> {
    let record = |id: u32| {
        let address = serde_json::json!({"street": format!("{id} Long Street of Some Town"), "zip": 10_000 + id});
        serde_json::json!({"id": id + 1000, "name": format!("record {id}"), "tags": ["red", "green"], "score": 0.5, "address": address})
    };
    fs::write(
        bench.directory.join("records.json"),
        serde_json::to_vec(&Vec::from_iter((0..20_000).map(record)))?,
    )?;
    Ok(fs::copy(
        shell::root().join("xtask/programs/parse.py"),
        bench.directory.join("parse.py"),
    )
    .map(drop)?)
}

pub fn preloaded(bench: &Bench) -> Result<()> {
    packages::install(&["heaptrack", "nlohmann-json3-dev"])?;
    prepare_python(bench)?;
    shell::run(
        bench
            .command("c++")
            .args(["-g", "-O2", "-o", "parse"])
            .arg(shell::root().join("xtask/programs/parse.cpp")),
    )?;
    let run = |prefix: &str, command: &[OsString]| {
        let words = [
            if prefix.is_empty() {
                Vec::new()
            } else {
                words(prefix)
            },
            command.to_vec(),
        ]
        .concat();
        let program = if words[0] == "lineheat" {
            bench.lineheat.as_os_str()
        } else {
            &words[0]
        };
        whole(
            bench
                .command(program)
                .args(&words[1..])
                .env("PYTHONMALLOC", "malloc"),
        )
    };
    let ours = |flags: &str, command: &[OsString]| {
        let measure = run(
            &format!("lineheat heap --collector preload {flags} --json out.json --"),
            command,
        )?;
        check_whole(bench, 1000).map(|()| measure)
    };
    for (name, command) in [
        (
            "Python",
            words("/usr/bin/python3.11 parse.py records.json 11"),
        ),
        ("C++", words("./parse records.json 6")),
        ("ripgrep", workloads::ripgrep()?.command),
    ] {
        let [
            wall,
            cpu,
            memory,
            their_wall,
            their_cpu,
            their_memory,
            sampled,
            alone,
        ] = bench.repeat(|| {
            let exact = ours("-g", &command)?;
            let theirs = run("heaptrack -o heaptrack", &command)?;
            ours("-g --sample-bytes 65536", &command)?;
            let sampled = bench.json("out.json")?["elapsed_ns"]
                .as_f64()
                .context("no elapsed time")?
                / 1e9;
            let [exact, theirs] =
                [exact, theirs].map(|one| [one.seconds, one.cpu_seconds, one.peak_mebibytes]);
            Ok([
                exact[0],
                exact[1],
                exact[2],
                theirs[0],
                theirs[1],
                theirs[2],
                sampled,
                run("", &command)?.seconds,
            ])
        })?;
        row(
            &format!("`heap -g`, {name}"),
            "s",
            &wall,
            ("heaptrack", &their_wall),
            0.5,
        );
        row(
            &format!("`heap -g`, {name}: CPU time"),
            "s",
            &cpu,
            ("heaptrack", &their_cpu),
            1.0 / 3.0,
        );
        row(
            &format!("`heap -g`, {name}: memory"),
            "MiB",
            &memory,
            ("heaptrack", &their_memory),
            1.0,
        );
        row(
            &format!("{name} under `--sample-bytes 65536`"),
            "s",
            &sampled,
            ("alone", &alone),
            1.25,
        );
    }
    let script = ["sh", "-c", SCRIPT].map(OsString::from);
    let [wall, cpu, alone, alone_cpu] = bench.repeat(|| {
        let ours = ours("-g", &script)?;
        let alone = run("", &script)?;
        Ok([
            ours.seconds,
            ours.cpu_seconds,
            alone.seconds,
            alone.cpu_seconds,
        ])
    })?;
    row(
        "`heap -g`, 300 processes",
        "s",
        &wall,
        ("alone", &alone),
        1.5,
    );
    row(
        "`heap -g`, 300 processes: CPU time",
        "s",
        &cpu,
        ("alone", &alone_cpu),
        None,
    );
    Ok(())
}

/// From the attach to the answer, for a Python that waits to be told to start.
fn attached_to_python(bench: &Bench, flags: &[&str]) -> Result<Measure> {
    let script = "import sys; sys.stdin.read(1); sys.argv = ['', 'records.json', '4']; exec(open('parse.py').read())";
    let mut python = bench.command(TARGET[0]);
    python
        .args(&TARGET[1..3])
        .args(["/usr/bin/python3.11", "-c", script])
        .env("PYTHONMALLOC", "malloc");
    let mut python = python.stdin(Stdio::piped()).spawn()?;
    std::thread::sleep(std::time::Duration::from_millis(200));
    // The message that says that the recording has begun starts it.
    let line = r#"exec "$@" 2>&1 | { head -n 1 >&3; cat; }"#;
    let mut lineheat = bench.command("sh");
    lineheat
        .args(["-c", &format!("exec 3>&0; {line}"), "sh"])
        .arg(&bench.lineheat);
    lineheat
        .args([
            "heap",
            "--max-overhead",
            "0",
            "--json",
            "out.json",
            "-x",
            &python.id().to_string(),
        ])
        .args(flags);
    let measure = whole(lineheat.stdin(python.stdin.take().context("Python has no input")?))?;
    python.wait()?;
    check_whole(bench, MILLION).map(|()| measure)
}

pub fn uprobes(bench: &Bench) -> Result<()> {
    packages::install(&["bpftrace"])?;
    bench.compile("pairs")?;
    copy_libraries(bench)?;
    let in_target = || {
        Ok::<f64, anyhow::Error>(fs::read_to_string(bench.directory.join("pairs.txt"))?.parse()?)
    };
    let seconds = |command: &mut Command| {
        let _ = fs::remove_file(bench.directory.join("pairs.txt"));
        whole(command).and_then(|run| Ok((in_target()?, run.cpu_seconds)))
    };
    let [ours, with_stacks, sampled, bpftrace, cpu, bpftrace_cpu] = bench.repeat(|| {
        let script = format!("{} {MILLION}", TARGET.join(" "));
        let ours = |flags| {
            profile(bench, flags, MILLION).and_then(|run| Ok((in_target()?, run.cpu_seconds)))
        };
        let plain = ours(&[])?;
        let with_stacks = ours(&["-g"])?;
        let sampled = ours(&["-g", "--sample-bytes", "65536"])?;
        let bpftrace = seconds(
            bench
                .command("bpftrace")
                .args(["-e", BPFTRACE, "-c", &script]),
        )?;
        Ok([
            plain.0,
            with_stacks.0,
            sampled.0,
            bpftrace.0,
            with_stacks.1,
            bpftrace.1,
        ])
    })?;
    let name = "Uprobes, a million malloc/free pairs";
    for (flags, ours) in [
        ("", &ours),
        (", with -g", &with_stacks),
        (", with -g and --sample-bytes", &sampled),
    ] {
        row(
            &format!("{name}{flags}"),
            "s",
            ours,
            ("bpftrace", &bpftrace),
            0.25,
        );
    }
    row(
        &format!("{name}, with -g: CPU time"),
        "s",
        &cpu,
        ("bpftrace", &bpftrace_cpu),
        None,
    );

    prepare_python(bench)?;
    let [with_stacks, plain, own_cpu, plain_cpu] = bench.repeat(|| {
        let with_stacks = attached_to_python(bench, &["-g"])?;
        let plain = attached_to_python(bench, &[])?;
        Ok([
            with_stacks.seconds,
            plain.seconds,
            with_stacks.cpu_seconds,
            plain.cpu_seconds,
        ])
    })?;
    row(
        "Attached to Python, with -g",
        "s",
        &with_stacks,
        ("without", &plain),
        1.5,
    );
    row(
        "Attached to Python, with -g: lineheat's CPU time",
        "s",
        &own_cpu,
        ("without", &plain_cpu),
        None,
    );

    let [many, few] = [
        profile(bench, &[], 10 * MILLION)?,
        profile(bench, &[], MILLION)?,
    ]
    .map(|run| run.peak_mebibytes);
    row(
        "Memory for ten million allocations",
        "MiB",
        &[many],
        ("lineheat for one million", &[few]),
        1.05,
    );
    Ok(())
}

fn profile(bench: &Bench, flags: &[&str], pairs: u64) -> Result<Measure> {
    let mut lineheat = bench.lineheat();
    lineheat
        .args(["heap", "--collector", "uprobe", "--json", "out.json"])
        .args(flags);
    let measure = whole(lineheat.arg("--").args(TARGET).arg(pairs.to_string()))?;
    check_whole(bench, pairs / 10 * 9).map(|()| measure)
}

/// Fails if anything was lost.
fn check_whole(bench: &Bench, fewest: u64) -> Result<()> {
    let allocations = &bench.json("out.json")?["metrics"][0];
    let is_whole = allocations["total"]
        .as_u64()
        .is_some_and(|total| total > fewest);
    ensure!(
        is_whole && allocations["unattributed"]["lost"] == 0,
        "lineheat missed allocations: {allocations}"
    );
    Ok(())
}

fn copy_libraries(bench: &Bench) -> Result<()> {
    let needed = shell::read(bench.command("ldd").arg("./pairs"))?;
    for (part, copy) in [("/libc.so", "libc.so.6"), ("/ld-", "ld.so")] {
        let path = needed
            .split_whitespace()
            .find(|word| word.contains(part))
            .context("pairs needs no glibc")?;
        fs::copy(path, bench.directory.join(copy))?;
    }
    Ok(())
}
