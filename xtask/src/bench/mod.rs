//! Measures lineheat and its peers side by side, and prints ratios with their spread.
//! `docs/performance.md` describes the method.

mod answer;
mod drag;
mod fetch;
mod heap;
mod hints;
mod import;
mod measure;
mod memtrace;
mod serve;
mod store;
mod times;
mod viewer;
mod wall;
mod workloads;

use crate::{packages, shell};
use anyhow::{Result, ensure};
use std::{env, fs, path::PathBuf, process::Command};

type Section = (&'static str, fn(&Bench) -> Result<()>);

const SECTIONS: &[Section] = &[
    ("answer", answer::beside_peers),
    ("start", answer::start_up),
    ("scale", answer::scale),
    ("drag", drag::slow_down),
    ("bpf", drag::time_in_bpf),
    ("viewer", viewer::large_profiles),
    ("fetch", fetch::sources),
    ("stacks", answer::stacks),
    ("switch", wall::switch),
    ("server", wall::server),
    ("wall", answer::wall),
    ("store", store::run),
    ("import", import::run),
    ("serve", serve::run),
    ("hints", hints::run),
    ("times", times::run),
    ("heap", heap::preloaded),
    ("attach", heap::uprobes),
    ("memtrace", memtrace::run),
];

pub struct Bench {
    pub lineheat: PathBuf,
    /// Scratch space, and the working directory of every command.
    pub directory: PathBuf,
    /// How often each figure is measured: `BENCH_ROUNDS`, or 5.
    pub rounds: usize,
}

impl Bench {
    /// A command that asks no debuginfod server and has a cache of its own.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.directory)
            .env("DEBUGINFOD_URLS", "")
            .env("DEBUGINFOD_CACHE_PATH", self.directory.join("cache"));
        command
            .env("PERF_BUILDID_DIR", self.directory.join("perf-cache"))
            .env_remove("SUDO_UID");
        command
    }

    pub fn lineheat(&self) -> Command {
        self.command(&self.lineheat)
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

    pub fn json(&self, name: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_slice(&fs::read(
            self.directory.join(name),
        )?)?)
    }

    /// Calls `measure` once a round, and gathers each of its figures. Peers
    /// take turns within a round, so that drift hits them alike.
    pub fn repeat<const N: usize>(
        &self,
        mut measure: impl FnMut() -> Result<[f64; N]>,
    ) -> Result<[Vec<f64>; N]> {
        let rounds = (0..self.rounds)
            .map(|_| measure())
            .collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|figure| {
            rounds.iter().map(|round| round[figure]).collect()
        }))
    }
}

/// Prints one row. `at_most` is the target for `ours` over the peer's figure, if there is one.
pub fn row(
    figure: &str,
    unit: &str,
    ours: &[f64],
    (peer, theirs): (&str, &[f64]),
    at_most: impl Into<Option<f64>>,
) {
    let sorted = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values
    };
    let median = |values: &[f64]| sorted(values.to_vec())[values.len() / 2];
    let ratios = sorted(
        ours.iter()
            .zip(theirs)
            .map(|(ours, theirs)| ours / theirs)
            .collect(),
    );
    let ratio = median(&ratios);
    let least = ratios[0];
    let most = ratios[ratios.len() - 1];
    let target = at_most.into().map_or("none".to_owned(), |at_most| {
        format!(
            "{}, {}",
            three_digits(at_most),
            if ratio <= at_most {
                "met"
            } else {
                "**missed**"
            }
        )
    });
    let [ours, theirs, ratio, least, most] =
        [median(ours), median(theirs), ratio, least, most].map(three_digits);
    println!(
        "| {figure} | {ours} {unit} | {theirs} {unit}, {peer} | {ratio} ({least} to {most}) | {target} |"
    );
}

fn three_digits(value: f64) -> String {
    format!(
        "{value:.*}",
        if value == 0.0 {
            0
        } else {
            (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize
        }
    )
}

pub fn run(wanted: &[&str]) -> Result<()> {
    let names: Vec<&str> = SECTIONS.iter().map(|(name, _)| *name).collect();
    ensure!(
        wanted.iter().all(|name| names.contains(name)),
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
        lineheat: shell::release_binary()?,
        directory: shell::fresh_dir(shell::target_dir().join("bench"))?,
        rounds: env::var("BENCH_ROUNDS")
            .ok()
            .and_then(|rounds| rounds.parse().ok())
            .unwrap_or(5)
            .max(1),
    };
    println!("| Figure | lineheat | Beside | Ratio (range) | Target |\n|---|---|---|---|---|");
    SECTIONS
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.contains(name))
        .try_for_each(|(_, section)| section(&bench))
}
