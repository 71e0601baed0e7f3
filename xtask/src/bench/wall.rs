//! Measures what `--wall` costs a target with many context switches.

use super::{Bench, measure::whole_run, workloads};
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

/// A server and the profilers all start within this time.
pub const START_UP: Duration = Duration::from_secs(1);

/// A child process that is terminated when this value is dropped.
pub struct Background(Child);

impl Background {
    pub fn start(command: &mut Command) -> Result<Self> {
        Self::start_with_stderr(command, Stdio::null())
    }

    pub fn start_with_stderr(command: &mut Command, stderr: impl Into<Stdio>) -> Result<Self> {
        let child = command
            .stdout(Stdio::null())
            .stderr(stderr)
            .spawn()
            .with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self(child))
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // SAFETY: `kill` takes no pointers. The child is not reaped yet, so the pid is still its own.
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

/// One run of `switches`, in which two processes on one CPU wake each other through pipes.
struct SwitchesRun {
    microseconds_per_switch: f64,
    cpu_seconds: f64,
}

/// Compares the time that lineheat and perf add to each context switch.
pub fn context_switch(bench: &Bench) -> Result<()> {
    struct Round {
        alone: SwitchesRun,
        lineheat: SwitchesRun,
        perf: SwitchesRun,
    }
    let program = bench.compile("switches")?;
    let rounds = bench.repeat(|| {
        let alone = run_switches(bench, &mut bench.command(&program))?;
        let mut lineheat = bench.lineheat();
        lineheat.args(["--wall", "--json", "out.json", "--"]);
        let lineheat = run_switches(bench, lineheat.arg(&program))?;
        ensure_nothing_lost(bench)?;
        let perf = run_switches(bench, perf_on_switches(bench)?.arg(&program))?;
        fs::remove_file(bench.directory.join("perf.data"))?;
        Ok(Round {
            alone,
            lineheat,
            perf,
        })
    })?;
    rounds
        .figure(
            "Added to a context switch, with nothing lost",
            "µs",
            |round| round.lineheat.microseconds_per_switch - round.alone.microseconds_per_switch,
        )
        .print_beside("perf record", |round| {
            round.perf.microseconds_per_switch - round.alone.microseconds_per_switch
        });
    rounds
        .figure("The same run: CPU time, with the target's", "s", |round| {
            round.lineheat.cpu_seconds
        })
        .print_beside("perf record", |round| round.perf.cpu_seconds);
    Ok(())
}

fn run_switches(bench: &Bench, command: &mut Command) -> Result<SwitchesRun> {
    let run = whole_run(command)?;
    Ok(SwitchesRun {
        microseconds_per_switch: bench.read_number("switches.txt")?,
        cpu_seconds: run.cpu_seconds,
    })
}

/// Returns a `perf record` that takes a stack at each context switch. perf needs tracefs, which
/// the machine may not have mounted, so the command mounts it in a namespace of its own.
fn perf_on_switches(bench: &Bench) -> Result<Command> {
    const MOUNT_AND_RUN: &str = "mount -t tracefs none /sys/kernel/tracing; exec \"$@\"";
    let mut perf = bench.command("unshare");
    perf.args(["--mount", "sh", "-c", MOUNT_AND_RUN, "-"])
        .arg(workloads::perf()?)
        .args(["record", "--no-bpf-event", "-e", "sched:sched_switch"])
        .args(["--call-graph", "dwarf"]);
    Ok(perf)
}

/// A Redis server on a free loopback port.
struct Redis {
    process: Background,
    port: u16,
}

impl Redis {
    fn start(bench: &Bench) -> Result<Self> {
        // Unlike redis-server, this package starts no service. Its redis-check-rdb is the same
        // binary as the server, and acts as the server when it is called by that name.
        packages::install(&["redis-tools"])?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let process = Background::start(
            bench
                .command("redis-check-rdb")
                .arg0("redis-server")
                .args(["--bind", "127.0.0.1", "--save", ""])
                .args(["--port", &port.to_string()]),
        )?;
        thread::sleep(START_UP);
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).context("Redis did not start")?;
        Ok(Self { process, port })
    }

    fn pid(&self) -> String {
        self.process.pid()
    }

    /// Returns a command that sends the server 400,000 requests.
    fn client(&self, bench: &Bench) -> Command {
        let mut client = bench.command("redis-benchmark");
        client.args(["-q", "-t", "set,get", "-n", "200000"]).args([
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.to_string(),
        ]);
        client
    }

    /// Returns the time that the requests take while `profiler` runs.
    fn seconds_under(&self, bench: &Bench, profiler: &mut Command) -> Result<f64> {
        let _profiler = Background::start(profiler)?;
        thread::sleep(START_UP);
        Ok(whole_run(&mut self.client(bench))?.seconds)
    }
}

/// Measures how much lineheat and perf slow a busy Redis, and whether lineheat's memory grows.
pub fn redis(bench: &Bench) -> Result<()> {
    struct Round {
        alone: f64,
        lineheat: f64,
        perf: f64,
    }
    let redis = Redis::start(bench)?;
    let attach_lineheat = || {
        let mut lineheat = bench.lineheat();
        lineheat.args(["--wall", "--json", "out.json", "--save", "saved"]);
        lineheat.args(["-x", &redis.pid()]);
        lineheat
    };
    let rounds = bench.repeat(|| {
        let alone = whole_run(&mut redis.client(bench))?.seconds;
        let lineheat = redis.seconds_under(bench, &mut attach_lineheat())?;
        ensure_nothing_lost(bench)?;
        let mut perf = bench.perf()?;
        perf.args(["record", "--no-bpf-event", "--call-graph", "dwarf"]);
        let perf = redis.seconds_under(bench, perf.args(["-p", &redis.pid()]))?;
        Ok(Round {
            alone,
            lineheat,
            perf,
        })
    })?;
    let time = rounds.figure("Redis with `--wall`: 400,000 requests", "s", |round| {
        round.lineheat
    });
    time.print_beside("perf record", |round| round.perf);
    time.print_beside("alone", |round| round.alone);

    let _endless_client = Background::start(redis.client(bench).arg("-l"))?;
    let label = "Redis with `--wall` for 30 s: peak memory";
    bench.print_memory_growth(label, "for 3 s", |seconds| {
        whole_run(attach_lineheat().args(["-T", &seconds.to_string()]))
    })
}
