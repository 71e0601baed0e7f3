//! The memory that merging saved profiles takes.

use super::{Bench, measure::whole, row, workloads};
use anyhow::Result;
use std::fs;

const COPIES: usize = 1000;

pub fn run(bench: &Bench) -> Result<()> {
    let glibc = format!("--source-dir={}", workloads::glibc_source()?.display());
    whole(
        bench
            .lineheat()
            .args([&glibc, "--save", "saved", "--"])
            .args(workloads::python(1)?.command),
    )?;
    let kilobytes = fs::metadata(bench.directory.join("saved"))?.len() / 1000;
    let [ours, result] = bench.repeat(|| {
        let ours = whole(
            bench
                .lineheat()
                .args(["merge", "-o", "merged"])
                .args(["saved"; COPIES]),
        )?;
        // Copying the result holds it in memory once.
        let result = whole(bench.lineheat().args(["merge", "-o", "copy", "merged"]))?;
        Ok([ours, result].map(|run| run.peak_mebibytes))
    })?;
    let figure = format!("Merging {COPIES} profiles of {kilobytes} kB: peak memory");
    row(&figure, "MiB", &ours, ("copying the result", &result), 1.1);
    Ok(())
}
