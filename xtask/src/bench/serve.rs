//! What `serve -a` costs a busy machine, and whether that grows while processes come and go.

use super::{Bench, row, workloads};
use crate::shell;
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

const BINARIES: usize = 500;
const PROCESSES: usize = 10_000;
const WARM_UP: Duration = Duration::from_secs(11);
const STEADY: Duration = Duration::from_secs(30);
/// It is replaced in each copy of the program.
const BUILD_ID: &str = "a build-id of 20 B..";

/// Of lineheat's processes together.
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
        for pid in children
            .split_whitespace()
            .chain([&*server.id().to_string()])
        {
            let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
            let mebibytes = |name| {
                status
                    .lines()
                    .find_map(|line| {
                        line.strip_prefix(name)?
                            .split_whitespace()
                            .next()?
                            .parse::<f64>()
                            .ok()
                    })
                    .unwrap_or(0.0)
                    / 1024.0
            };
            usage.mebibytes += mebibytes("VmRSS:");
            usage.peak_mebibytes += mebibytes("VmHWM:");
            usage.descriptors += fs::read_dir(format!("/proc/{pid}/fd"))?.count() as f64;
            usage.cpu_seconds += super::measure::cpu_seconds(pid.parse()?);
        }
        Ok(usage)
    }

    fn percent_since(&self, earlier: &Self) -> f64 {
        100.0 * (self.cpu_seconds - earlier.cpu_seconds) / (self.at - earlier.at).as_secs_f64()
    }
}

/// Takes every push. Returns its URL.
fn receiver() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0]).and_then(|_| {
                stream
                    .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            });
            let _ = stream.read_to_end(&mut Vec::new());
        }
    });
    Ok(url)
}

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
    let at = bytes
        .windows(BUILD_ID.len())
        .position(|part| part == BUILD_ID.as_bytes())
        .context("it has no build-id")?;
    for number in 0..BINARIES {
        let copy = bench.directory.join(format!("brief-{number}"));
        bytes[at..at + 8].copy_from_slice(&number.to_le_bytes());
        fs::copy(bench.directory.join("brief"), &copy).and_then(|_| fs::write(&copy, &bytes))?;
    }
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    make_binaries(bench)?;
    let url = receiver()?;
    let python = workloads::python((WARM_UP + STEADY).as_secs() as u32)?.command;
    let churn = |count: usize| {
        (0..count).try_for_each(|number| {
            bench
                .command(bench.directory.join(format!("brief-{}", number % BINARIES)))
                .status()
                .map(drop)
        })
    };
    let figures = bench.repeat(|| {
        let arguments = [
            "serve",
            "-a",
            "--listen",
            "127.0.0.1:0",
            "--keep",
            "kept",
            "--push",
            &url,
        ];
        let mut server = bench
            .lineheat()
            .args(arguments)
            .stdout(Stdio::piped())
            .spawn()?;
        ensure!(
            BufReader::new(server.stdout.take().context("it has no output")?)
                .lines()
                .next()
                .is_some(),
            "serve did not start"
        );
        let load = (0..thread::available_parallelism()?.get()).map(|_| {
            bench
                .command(&python[0])
                .args(&python[1..])
                .stdout(Stdio::null())
                .spawn()
        });
        let load = load.collect::<Result<Vec<_>, _>>()?;
        let after = |time| (thread::sleep(time), Usage::of(&server)).1;
        let warm = after(WARM_UP)?;
        let steady = after(STEADY)?;
        load.into_iter()
            .try_for_each(|mut python| python.kill().and_then(|()| python.wait()).map(drop))?;
        // Each figure is taken once the last slice has been cut and tidied.
        churn(PROCESSES / 5)?;
        let early = after(WARM_UP + Duration::from_secs(3))?;
        let busy = churn(PROCESSES * 4 / 5).map(|()| after(Duration::ZERO))??;
        let late = after(WARM_UP + Duration::from_secs(3))?;
        shell::run(bench.command("kill").arg(server.id().to_string()))?;
        server.wait()?;
        Ok([
            steady.percent_since(&warm),
            busy.percent_since(&early),
            late.peak_mebibytes,
            late.mebibytes,
            early.mebibytes,
            late.descriptors,
            early.descriptors,
        ])
    })?;
    let [
        cpu,
        churning,
        peak,
        late,
        early,
        late_descriptors,
        early_descriptors,
    ] = &figures;
    let aim = |aim| vec![aim; cpu.len()];
    row(
        "`serve -a`, every core busy: CPU time",
        "% of a core",
        cpu,
        ("the aim", &aim(0.5)),
        1.0,
    );
    row(
        "`serve -a`, one process after another: CPU time",
        "% of a core",
        churning,
        ("the aim", &aim(0.5)),
        None,
    );
    row(
        "`serve -a`: peak memory",
        "MiB",
        peak,
        ("the aim", &aim(150.0)),
        1.0,
    );
    row(
        "`serve -a` after 10,000 processes: memory",
        "MiB",
        late,
        ("after 2,000", early),
        1.1,
    );
    row(
        "`serve -a` after 10,000 processes: descriptors",
        "open",
        late_descriptors,
        ("after 2,000", early_descriptors),
        1.1,
    );
    Ok(())
}
