//! Measures how much `record` slows a `net/http` server and an axum server under full load.

use super::{programs, repeat, report};
use crate::{
    bench::{
        Bench, RECORDING,
        measure::STDERR_FILE,
        wall::{Background, START_UP},
    },
    packages, shell,
};
use anyhow::{Context, Result, bail, ensure};
use std::{
    fs::{self, File},
    path::Path,
    process::Command,
    thread,
    time::{Duration, SystemTime},
};

const LOAD_SECONDS: u32 = 4;

/// A server writes the port that it chose to this file.
const PORT_FILE: &str = "port.txt";

pub fn run(bench: &Bench) -> Result<()> {
    packages::install(&["wrk"])?;
    let axum = programs::tokio("server")?;
    print_throughput(bench, "net/http", &programs::go("server")?)?;
    print_throughput(bench, "axum", &axum)?;
    print_planted_share(bench, &axum)
}

fn print_throughput(bench: &Bench, name: &str, program: &Path) -> Result<()> {
    struct Round {
        alone: f64,
        lineheat: f64,
        no_runtimes: f64,
        perf: f64,
    }
    let server = Server::start(bench, &mut bench.command(program))?;
    let rounds = repeat(|| {
        Ok(Round {
            alone: server.throughput(bench)?,
            lineheat: server.throughput_under_lineheat(bench, &[])?,
            no_runtimes: server.throughput_under_lineheat(bench, &["--no-runtimes"])?,
            perf: server.throughput_under_perf(bench)?,
        })
    })?;
    let print = |profiler: &str, throughput: fn(&Round) -> f64| {
        rounds
            .figure(&format!("{name} under {profiler}"), "req/s", throughput)
            .print_beside("alone", |round| round.alone);
    };
    print("`record` (target: a ratio of at least 0.95)", |round| {
        round.lineheat
    });
    print("`record --no-runtimes`", |round| round.no_runtimes);
    print("`perf record -g`", |round| round.perf);
    Ok(())
}

fn print_planted_share(bench: &Bench, axum: &Path) -> Result<()> {
    let server = Server::start(bench, bench.command(axum).arg("planted"))?;
    let rounds = repeat(|| {
        server.throughput_under_lineheat(bench, &[])?;
        // A recording of an attached process has no critical path, and is ranked by this metric.
        report::share_of_waiting_line(bench, "server.rs", "active_ns")
    })?;
    let label = "axum with a planted sleep: share of `active_ns` on its line";
    rounds.figure(label, "%", |share| *share).print();
    Ok(())
}

/// An HTTP server on a free loopback port.
struct Server {
    process: Background,
    url: String,
}

impl Server {
    fn start(bench: &Bench, command: &mut Command) -> Result<Self> {
        // An earlier server's port must not be taken for this one's.
        fs::write(bench.directory.join(PORT_FILE), "")?;
        let process = Background::start(command)?;
        thread::sleep(START_UP);
        let port = bench
            .read_number(PORT_FILE)
            .with_context(|| format!("{command:?} did not start"))?;
        let url = format!("http://127.0.0.1:{port}/");
        Ok(Self { process, url })
    }

    /// Returns the requests a second that the server answers under full load.
    fn throughput(&self, bench: &Bench) -> Result<f64> {
        let mut wrk = bench.command("wrk");
        wrk.args(["--threads=1", "--connections=64"])
            .arg(format!("--duration={LOAD_SECONDS}s"))
            .arg(&self.url);
        let output = shell::read(&mut wrk)?;
        ensure!(
            !output.contains("Socket errors") && !output.contains("Non-2xx"),
            "some requests failed:\n{output}"
        );
        let rate = output
            .lines()
            .find_map(|line| line.strip_prefix("Requests/sec:"))
            .context("wrk gave no rate")?;
        Ok(rate.trim().parse()?)
    }

    fn throughput_under_lineheat(&self, bench: &Bench, flags: &[&str]) -> Result<f64> {
        let mut lineheat = bench.lineheat();
        lineheat.args(["record", "--save", RECORDING]).args(flags);
        lineheat.args(["-x", &self.process.pid()]);
        let messages = bench.directory.join(STDERR_FILE);
        let profiler = Background::start_with_stderr(&mut lineheat, File::create(&messages)?)?;
        wait_for_recording(&messages)?;
        self.throughput_under(bench, profiler, RECORDING)
    }

    fn throughput_under_perf(&self, bench: &Bench) -> Result<f64> {
        let mut perf = bench.perf_record(&["-g", "-p", &self.process.pid()])?;
        self.throughput_under(bench, Background::start(&mut perf)?, "perf.data")
    }

    /// Fails unless the profiler writes `output`, since one that did not run would seem to be free.
    fn throughput_under(&self, bench: &Bench, profiler: Background, output: &str) -> Result<f64> {
        thread::sleep(START_UP);
        let load_start = SystemTime::now();
        let throughput = self.throughput(bench)?;
        drop(profiler);
        let written = fs::metadata(bench.directory.join(output)).and_then(|file| file.modified());
        ensure!(
            written.is_ok_and(|time| time > load_start),
            "the profiler did not write {output}"
        );
        Ok(throughput)
    }
}

/// Waits for up to half a minute until lineheat's messages say that it has attached.
fn wait_for_recording(messages: &Path) -> Result<()> {
    for _ in 0..600 {
        if fs::read_to_string(messages)?.contains("lineheat: recording ") {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(50));
    }
    bail!("lineheat did not attach; see {}", messages.display())
}
