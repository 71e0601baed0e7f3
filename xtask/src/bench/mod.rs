//! Measures lineheat and its peers side by side, and prints ratios with their spread.
//! `docs/performance.md` describes the method.

mod answer;
mod fetch;
mod fixes;
mod gains;
mod group;
mod heap;
mod hints;
mod import;
mod measure;
mod memtrace;
mod overhead;
mod recipe;
mod rounds;
mod serve;
mod store;
mod tasks;
mod times;
mod viewer;
mod wall;
mod workloads;

use crate::{packages, shell};
use anyhow::{Context, Result, ensure};
use measure::Measurement;
use rounds::Rounds;
use std::{env, ffi::OsStr, fs, path::PathBuf, process::Command};

const DEFAULT_ROUNDS: usize = 5;

/// The file that `record` saves in its working directory.
const RECORDING: &str = "lineheat.data";

/// A section's name on the command line, and the function that measures it and prints its rows.
type Section = (&'static str, fn(&Bench) -> Result<()>);

const SECTIONS: &[Section] = &[
    ("answer", answer::beside_peers),
    ("start", answer::start_up),
    ("scale", answer::scale),
    ("overhead", overhead::sampling),
    ("bpf", overhead::time_in_bpf),
    ("viewer", viewer::large_profiles),
    ("fetch", fetch::sources),
    ("stacks", answer::stacks),
    ("switch", wall::context_switch),
    ("server", wall::redis),
    ("wall", answer::wall),
    ("store", store::run),
    ("import", import::run),
    ("serve", serve::run),
    ("hints", hints::run),
    ("times", times::run),
    ("heap", heap::preload::run),
    ("attach", heap::uprobes::run),
    ("memtrace", memtrace::run),
    ("replay", gains::delay::run),
    ("tasks/idlers", tasks::idlers::run),
    ("tasks/stacks", tasks::stacks::run),
    ("tasks/servers", tasks::servers::run),
    ("tasks/ping-pong", tasks::ping_pong::run),
    ("tasks/block-profile", tasks::block_profile::run),
];

/// These sections print tables of their own, so they come after all the rows of the shared one.
const SECTIONS_WITH_TABLES: &[Section] = &[("fixes", fixes::run), ("gains", gains::run)];

/// The settings and helpers that all sections share.
pub struct Bench {
    /// The path of the binary to measure.
    pub lineheat: PathBuf,
    /// The scratch directory, in which every command runs.
    pub directory: PathBuf,
    /// The number of times that each figure is measured.
    pub rounds: usize,
}

impl Bench {
    /// Returns a command that asks no debuginfod server, and keeps its caches in the scratch
    /// directory.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.directory)
            .env("DEBUGINFOD_URLS", "")
            .env("DEBUGINFOD_CACHE_PATH", self.directory.join("cache"))
            .env("PERF_BUILDID_DIR", self.directory.join("perf-cache"))
            .env_remove("SUDO_UID");
        command
    }

    pub fn lineheat(&self) -> Command {
        self.command(&self.lineheat)
    }

    pub fn perf(&self) -> Result<Command> {
        Ok(self.command(workloads::perf()?))
    }

    /// Returns a `perf record` at lineheat's default rate, to which the caller adds the target.
    pub fn perf_record(&self, flags: &[&str]) -> Result<Command> {
        let mut perf = self.perf()?;
        perf.args(["record", "--no-bpf-event", "-e", "cpu-clock", "-F", "999"])
            .args(flags)
            .arg("--");
        Ok(perf)
    }

    /// Builds one of `xtask/programs`, and returns its path.
    pub fn compile(&self, name: &str) -> Result<PathBuf> {
        let source = shell::root().join(format!("xtask/programs/{name}.c"));
        let program = self.directory.join(name);
        shell::run(
            self.command("cc")
                .args(["-g", "-O2", "-pthread", "-o"])
                .args([&program, &source]),
        )?;
        Ok(program)
    }

    /// Parses a JSON file in the scratch directory.
    pub fn json(&self, name: &str) -> Result<serde_json::Value> {
        let bytes = fs::read(self.directory.join(name))?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    /// Reads the number that a target measured by itself and left in the scratch directory.
    pub fn read_number(&self, name: &str) -> Result<f64> {
        Ok(fs::read_to_string(self.directory.join(name))?.parse()?)
    }

    /// Returns the size in bytes of a file in the scratch directory.
    pub fn file_size(&self, name: &str) -> Result<u64> {
        Ok(fs::metadata(self.directory.join(name))?.len())
    }

    /// Calls `measure_round` once for each round. A round runs both lineheat and its peers, so
    /// that drift in the machine's speed affects them alike.
    pub fn repeat<T>(&self, measure_round: impl FnMut() -> Result<T>) -> Result<Rounds<T>> {
        Rounds::measure(self.rounds, measure_round)
    }

    /// Prints the peak memory of a recording of 30 seconds, beside that of one of 3 seconds.
    pub fn print_memory_growth(
        &self,
        label: &str,
        short_label: &str,
        record_for_seconds: impl Fn(u32) -> Result<Measurement>,
    ) -> Result<()> {
        struct Round {
            long: Measurement,
            short: Measurement,
        }
        let rounds = self.repeat(|| {
            Ok(Round {
                long: record_for_seconds(30)?,
                short: record_for_seconds(3)?,
            })
        })?;
        rounds
            .figure(label, "MiB", |round| round.long.peak_mebibytes)
            .print_beside(short_label, |round| round.short.peak_mebibytes);
        Ok(())
    }
}

/// Runs the sections that are named in `wanted`, or all of them if it is empty.
pub fn run(wanted: &[&str]) -> Result<()> {
    let sections = [SECTIONS, SECTIONS_WITH_TABLES].concat();
    let names: Vec<&str> = sections.iter().map(|(name, _)| *name).collect();
    ensure!(
        wanted
            .iter()
            .all(|word| names.iter().any(|name| selects(word, name))),
        "the sections are: {}",
        names.join(", ")
    );
    ensure!(
        shell::is_root(),
        "the benchmark loads BPF programs; run it as root"
    );
    packages::install(&[
        "debuginfod",
        "glibc-source",
        "libc6-dbg",
        "linux-perf",
        "llvm",
        "python3.11-dbg",
    ])?;
    let bench = Bench {
        lineheat: wanted_binary()?,
        directory: shell::fresh_dir(shell::target_dir().join("bench"))?,
        rounds: wanted_rounds(DEFAULT_ROUNDS),
    };
    let is_wanted = |name| wanted.is_empty() || wanted.iter().any(|word| selects(word, name));
    if SECTIONS.iter().any(|(name, _)| is_wanted(*name)) {
        println!("{}", rounds::TABLE_HEADER);
    }
    for (name, run_section) in sections {
        if is_wanted(name) {
            run_section(&bench)?;
        }
    }
    Ok(())
}

/// Whether `word` names the section or its group, as `tasks` does for `tasks/idlers`.
fn selects(word: &str, section: &str) -> bool {
    word == section || section.split('/').next() == Some(word)
}

/// Returns the binary that `BENCH_LINEHEAT` names, or else builds the release binary.
fn wanted_binary() -> Result<PathBuf> {
    let Some(path) = env::var_os("BENCH_LINEHEAT") else {
        return shell::release_binary();
    };
    fs::canonicalize(&path)
        .with_context(|| format!("cannot find {}, which BENCH_LINEHEAT names", path.display()))
}

fn wanted_rounds(default: usize) -> usize {
    let setting = env::var("BENCH_ROUNDS").unwrap_or_default();
    setting.parse().unwrap_or(default).max(1)
}
