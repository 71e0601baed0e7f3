//! Runs a case's command: under lineheat for a recording, and alone for the real gain.

use super::case::{self, Case, Definition};
use crate::bench::{Bench, RECORDING, measure, rounds::Spread};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::{
    fs, mem,
    path::{Path, PathBuf},
    process::Command,
};

/// The file that keeps `record`'s screen.
pub const SCREEN: &str = "screen.txt";

/// A built case, whose command is ready to run.
pub struct Target<'a> {
    bench: &'a Bench,
    definition: &'a Definition,
    directory: PathBuf,
    /// The CPUs that the command may use, as `taskset` takes them.
    cpus: String,
}

/// The elapsed times of a run as it was recorded, and of the next run, with the line cut.
#[derive(Deserialize, Serialize)]
pub struct Pair {
    baseline_seconds: f64,
    cut_seconds: f64,
}

/// A line of a source file.
pub struct Line {
    pub file: PathBuf,
    pub number: usize,
}

impl<'a> Target<'a> {
    pub fn prepare(bench: &'a Bench, case: &'a Case) -> Result<Self> {
        Ok(Self {
            bench,
            definition: &case.definition,
            directory: fs::canonicalize(case.project.build()?)?,
            cpus: first_cpus(case.definition.cores)?,
        })
    }

    pub fn marked_line(&self) -> Result<Line> {
        let file = self.directory.join(&self.definition.file);
        let source = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let number = case::marked_line(&String::from_utf8_lossy(&source), &self.definition.marker)?;
        Ok(Line { file, number })
    }

    /// Runs `lineheat record`, and leaves the recording and the screen in `results`.
    pub fn record(&self, results: &Path) -> Result<()> {
        self.run(self.bench.lineheat().args(["record", "--", "taskset"]), 0)?;
        // The builds and the results are both in the tools directory, so a rename works.
        let screen = self.directory.join(measure::STDERR_FILE);
        fs::rename(screen, results.join(SCREEN))?;
        fs::rename(self.directory.join(RECORDING), results.join(RECORDING))?;
        Ok(())
    }

    /// Times the command without a profiler, first as it is and then with the line cut.
    pub fn time_pair(&self) -> Result<Pair> {
        Ok(Pair {
            baseline_seconds: self.run(&mut self.bench.command("taskset"), 0)?,
            cut_seconds: self.run(&mut self.bench.command("taskset"), self.definition.cut)?,
        })
    }

    /// Completes a command line that ends in `taskset`, runs it, and returns its elapsed seconds.
    fn run(&self, taskset: &mut Command, cut: u8) -> Result<f64> {
        taskset
            .args(["--cpu-list", &self.cpus])
            .args(&self.definition.command)
            .current_dir(&self.directory)
            .env("GAINS_MARKER", &self.definition.marker)
            .env("GAINS_DELAY_MS", self.definition.delay_ms.to_string())
            .env("GAINS_CUT", cut.to_string());
        let stderr = self.directory.join(measure::STDERR_FILE);
        let run = measure::whole_run(taskset);
        let run = run.with_context(|| format!("see {}", stderr.display()))?;
        Ok(run.seconds)
    }
}

/// Returns the spread of the pairs' gains, in percent of their baselines.
pub fn real_gain(pairs: &[Pair]) -> Spread {
    let gain = |pair: &Pair| 100.0 * (1.0 - pair.cut_seconds / pair.baseline_seconds);
    Spread::of(&pairs.iter().map(gain).collect::<Vec<_>>())
}

/// Lists the first `count` CPUs that this process may use.
fn first_cpus(count: usize) -> Result<String> {
    // SAFETY: all zeros is a valid `cpu_set_t`.
    let mut allowed: libc::cpu_set_t = unsafe { mem::zeroed() };
    // SAFETY: the pointer is to a live set of the given size.
    unsafe { libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed) };
    let cpus: Vec<String> = (0..libc::CPU_SETSIZE as usize)
        // SAFETY: every number below `CPU_SETSIZE` is within the set.
        .filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &allowed) })
        .take(count)
        .map(|cpu| cpu.to_string())
        .collect();
    ensure!(cpus.len() == count, "the command needs {count} CPUs");
    Ok(cpus.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_real_gain_is_taken_within_each_pair() {
        let pair = |baseline_seconds, cut_seconds| Pair {
            baseline_seconds,
            cut_seconds,
        };
        let gain = real_gain(&[pair(1.0, 0.5), pair(4.0, 3.0), pair(2.0, 2.5)]);
        assert_eq!(
            [gain.minimum, gain.median, gain.maximum],
            [-25.0, 25.0, 50.0]
        );
    }
}
