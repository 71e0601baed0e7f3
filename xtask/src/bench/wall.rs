//! What `--wall` costs a target that switches often.

use super::{Bench, measure::whole, row, workloads};
use crate::packages;
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

/// It outlasts a profiler's start.
const SETTLING: Duration = Duration::from_secs(1);

/// Ends when it is dropped.
struct Background(Child);

impl Background {
    fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        child
            .map(Self)
            .with_context(|| format!("cannot start {command:?}"))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // SAFETY: the call takes plain numbers, and the child is not reaped yet.
        unsafe { libc::kill(self.0.id() as i32, libc::SIGTERM) };
        let _ = self.0.wait();
    }
}

fn ensure_nothing_lost(bench: &Bench) -> Result<()> {
    let result = bench.json("out.json")?;
    let metrics = result["metrics"]
        .as_array()
        .context("lineheat gave no metrics")?;
    ensure!(
        metrics
            .iter()
            .all(|metric| metric["unattributed"]["lost"] == 0),
        "lineheat lost time"
    );
    Ok(())
}

pub fn switch(bench: &Bench) -> Result<()> {
    let program = bench.compile("switches")?;
    let cost = |command: &mut Command| -> Result<[f64; 2]> {
        let cpu = whole(command)?.cpu_seconds;
        Ok([
            fs::read_to_string(bench.directory.join("switches.txt"))?.parse()?,
            cpu,
        ])
    };
    let [added, cpu, perf_added, perf_cpu] = bench.repeat(|| {
        let [alone, _] = cost(&mut bench.command(&program))?;
        let [ours, cpu] = cost(
            bench
                .lineheat()
                .args(["--wall", "--json", "out.json", "--"])
                .arg(&program),
        )?;
        ensure_nothing_lost(bench)?;
        // perf needs tracefs, which the machine may not have mounted.
        let mut perf = bench.command("unshare");
        perf.args([
            "--mount",
            "sh",
            "-c",
            "mount -t tracefs none /sys/kernel/tracing; exec \"$@\"",
            "-",
        ]);
        perf.arg(workloads::perf()?).args([
            "record",
            "--no-bpf-event",
            "-e",
            "sched:sched_switch",
            "--call-graph",
            "dwarf",
        ]);
        let [perf, perf_cpu] = cost(perf.arg(&program))?;
        fs::remove_file(bench.directory.join("perf.data"))?;
        Ok([ours - alone, cpu, perf - alone, perf_cpu])
    })?;
    row(
        "Added to a context switch, with nothing lost",
        "µs",
        &added,
        ("perf record", &perf_added),
        1.0 / 3.0,
    );
    row(
        "The same run: CPU time, with the target's",
        "s",
        &cpu,
        ("perf record", &perf_cpu),
        None,
    );
    Ok(())
}

pub fn server(bench: &Bench) -> Result<()> {
    // This package has the server too, under another name, and starts no service.
    packages::install(&["redis-tools"])?;
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
        .local_addr()?
        .port();
    let mut redis = bench.command("redis-check-rdb");
    redis.arg0("redis-server").args([
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--port",
        &port.to_string(),
    ]);
    let redis = Background::start(&mut redis)?;
    thread::sleep(SETTLING);
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).context("Redis did not start")?;
    let load = || {
        let mut load = bench.command("redis-benchmark");
        load.args([
            "-q",
            "-t",
            "set,get",
            "-n",
            "200000",
            "-h",
            "127.0.0.1",
            "-p",
            &port.to_string(),
        ]);
        load
    };
    let pid = redis.0.id().to_string();
    let lineheat = || {
        let mut lineheat = bench.lineheat();
        lineheat.args([
            "--wall", "--json", "out.json", "--save", "saved", "-x", &pid,
        ]);
        lineheat
    };

    let under = |profiler: &mut Command| {
        let _profiler = Background::start(profiler)?;
        thread::sleep(SETTLING);
        whole(&mut load()).map(|measure| measure.seconds)
    };
    let [alone, ours, perf] = bench.repeat(|| {
        let alone = whole(&mut load())?.seconds;
        let ours = under(&mut lineheat())?;
        ensure_nothing_lost(bench)?;
        let mut perf = bench.command(workloads::perf()?);
        Ok([
            alone,
            ours,
            under(perf.args([
                "record",
                "--no-bpf-event",
                "--call-graph",
                "dwarf",
                "-p",
                &pid,
            ]))?,
        ])
    })?;
    row(
        "Redis with `--wall`: 400,000 requests",
        "s",
        &ours,
        ("perf record", &perf),
        1.0,
    );
    row(
        "Redis with `--wall`: 400,000 requests",
        "s",
        &ours,
        ("alone", &alone),
        None,
    );

    let _load = Background::start(load().arg("-l"))?;
    let memory =
        |seconds| whole(lineheat().args(["-T", seconds])).map(|measure| measure.peak_mebibytes);
    let [long, short] = bench.repeat(|| Ok([memory("30")?, memory("3")?]))?;
    row(
        "Redis with `--wall` for 30 s: peak memory",
        "MiB",
        &long,
        ("for 3 s", &short),
        1.1,
    );
    Ok(())
}
