//! Measures what `serve -a` costs a busy machine, and whether the cost grows while processes come
//! and go.

use super::{
    Bench, measure,
    workloads::{self, Workload},
};
use crate::shell;
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

const BINARIES: usize = 500;
const PROCESSES: usize = 10_000;
/// This is a little longer than the ten seconds after which `serve` pushes a profile.
const WARM_UP: Duration = Duration::from_secs(11);
const STEADY: Duration = Duration::from_secs(30);
/// After this time `serve` has finished its last profile, and released what it held for it.
const CLEAN_UP: Duration = Duration::from_secs(14);
/// The build-id of the short program. Each copy has its own number in the first bytes.
const BUILD_ID: &str = "a build-id of 20 B..";

/// The resources that the processes of `serve` have used together, at one moment.
struct Usage {
    at: Instant,
    cpu_seconds: f64,
    mebibytes: f64,
    peak_mebibytes: f64,
    descriptors: f64,
}

impl Usage {
    fn of(server: &Child) -> Result<Self> {
        let mut usage = Self {
            at: Instant::now(),
            cpu_seconds: 0.0,
            mebibytes: 0.0,
            peak_mebibytes: 0.0,
            descriptors: 0.0,
        };
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", server.id()))?;
        usage.add_process(server.id())?;
        for child in children.split_whitespace() {
            usage.add_process(child.parse()?)?;
        }
        Ok(usage)
    }

    fn add_process(&mut self, pid: u32) -> Result<()> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        self.mebibytes += mebibytes_in(&status, "VmRSS:").unwrap_or(0.0);
        self.peak_mebibytes += mebibytes_in(&status, "VmHWM:").unwrap_or(0.0);
        self.descriptors += fs::read_dir(format!("/proc/{pid}/fd"))?.count() as f64;
        self.cpu_seconds += measure::cpu_seconds(pid);
        Ok(())
    }

    /// Returns the CPU time used since `earlier`, as a percentage of one core.
    fn cpu_percent_since(&self, earlier: &Self) -> f64 {
        100.0 * (self.cpu_seconds - earlier.cpu_seconds) / (self.at - earlier.at).as_secs_f64()
    }
}

/// Reads a size from the text of `/proc/PID/status`.
fn mebibytes_in(status: &str, field: &str) -> Option<f64> {
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    let kibibytes: f64 = value.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes / 1024.0)
}

/// Starts a server that accepts every push, and returns its URL.
fn start_receiver() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // A failed push is for `serve` to retry.
            let _ = accept_push(stream);
        }
    });
    Ok(url)
}

/// Answers as soon as the request begins, and discards the rest of it.
fn accept_push(mut stream: TcpStream) -> io::Result<()> {
    stream.read_exact(&mut [0])?;
    stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")?;
    io::copy(&mut stream, &mut io::sink())?;
    Ok(())
}

/// Builds a short program, and makes copies of it that differ in their build-ids.
fn make_binaries(bench: &Bench) -> Result<()> {
    fs::write(
        bench.directory.join("brief.c"),
        "int main() { for (volatile int i = 0; i < 1000000; i++); }\n",
    )?;
    let id = String::from_iter(BUILD_ID.bytes().map(|byte| format!("{byte:02x}")));
    shell::run(bench.command("cc").args([
        "-g",
        "brief.c",
        "-o",
        "brief",
        &format!("-Wl,--build-id=0x{id}"),
    ]))?;
    let mut bytes = fs::read(bench.directory.join("brief"))?;
    let id_offset = bytes
        .windows(BUILD_ID.len())
        .position(|part| part == BUILD_ID.as_bytes())
        .context("the program has no build-id")?;
    for number in 0..BINARIES {
        let copy = bench.directory.join(format!("brief-{number}"));
        bytes[id_offset..id_offset + 8].copy_from_slice(&number.to_le_bytes());
        // Copying the file first makes the new one executable.
        fs::copy(bench.directory.join("brief"), &copy)?;
        fs::write(&copy, &bytes)?;
    }
    Ok(())
}

/// The usage of one `serve` at each stage of a round.
struct Round {
    busy_start: Usage,
    busy_end: Usage,
    /// The usage once a fifth of the short processes have run and been cleaned up.
    early: Usage,
    /// The usage as the last short process ends.
    last_process_end: Usage,
    /// The usage once all the short processes have been cleaned up.
    late: Usage,
}

pub fn run(bench: &Bench) -> Result<()> {
    make_binaries(bench)?;
    let receiver_url = start_receiver()?;
    let python = workloads::python((WARM_UP + STEADY).as_secs() as u32)?;
    let rounds = bench.repeat(|| measure_round(bench, &receiver_url, &python))?;
    rounds
        .figure(
            "`serve -a`, every core busy: CPU time",
            "% of a core",
            |round| round.busy_end.cpu_percent_since(&round.busy_start),
        )
        .print();
    rounds
        .figure(
            "`serve -a`, one process after another: CPU time",
            "% of a core",
            |round| round.last_process_end.cpu_percent_since(&round.early),
        )
        .print();
    rounds
        .figure("`serve -a`: peak memory", "MiB", |round| {
            round.late.peak_mebibytes
        })
        .print();
    let label = "`serve -a` after 10,000 processes";
    rounds
        .figure(&format!("{label}: memory"), "MiB", |round| {
            round.late.mebibytes
        })
        .print_beside("after 2,000", |round| round.early.mebibytes);
    rounds
        .figure(&format!("{label}: descriptors"), "open", |round| {
            round.late.descriptors
        })
        .print_beside("after 2,000", |round| round.early.descriptors);
    Ok(())
}

fn measure_round(bench: &Bench, receiver_url: &str, python: &Workload) -> Result<Round> {
    let mut server = start_serve(bench, receiver_url)?;

    let busy_processes = start_on_every_core(bench, python)?;
    thread::sleep(WARM_UP);
    let busy_start = Usage::of(&server)?;
    thread::sleep(STEADY);
    let busy_end = Usage::of(&server)?;
    for mut process in busy_processes {
        process.kill()?;
        process.wait()?;
    }

    run_short_processes(bench, PROCESSES / 5)?;
    thread::sleep(CLEAN_UP);
    let early = Usage::of(&server)?;
    run_short_processes(bench, PROCESSES * 4 / 5)?;
    let last_process_end = Usage::of(&server)?;
    thread::sleep(CLEAN_UP);
    let late = Usage::of(&server)?;

    shell::run(bench.command("kill").arg(server.id().to_string()))?;
    server.wait()?;
    Ok(Round {
        busy_start,
        busy_end,
        early,
        last_process_end,
        late,
    })
}

/// Starts `serve -a`, and waits for its first line of output.
fn start_serve(bench: &Bench, receiver_url: &str) -> Result<Child> {
    let mut server = bench
        .lineheat()
        .args(["serve", "-a", "--listen", "127.0.0.1:0"])
        .args(["--keep", "kept", "--push", receiver_url])
        .stdout(Stdio::piped())
        .spawn()?;
    let output = server.stdout.take().context("serve has no output")?;
    let first_line = BufReader::new(output).lines().next();
    ensure!(first_line.is_some(), "serve did not start");
    Ok(server)
}

fn start_on_every_core(bench: &Bench, workload: &Workload) -> Result<Vec<Child>> {
    let mut processes = Vec::new();
    for _ in 0..thread::available_parallelism()?.get() {
        let mut command = bench.command(&workload.command[0]);
        command.args(&workload.command[1..]).stdout(Stdio::null());
        processes.push(command.spawn()?);
    }
    Ok(processes)
}

fn run_short_processes(bench: &Bench, count: usize) -> Result<()> {
    for number in 0..count {
        let program = bench.directory.join(format!("brief-{}", number % BINARIES));
        bench.command(program).status()?;
    }
    Ok(())
}
