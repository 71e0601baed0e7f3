//! Measures the memory that merging saved profiles takes.

use super::{
    Bench,
    measure::{Measurement, whole_run},
    workloads,
};
use anyhow::Result;

const COPIES: usize = 1000;

struct Round {
    merge: Measurement,
    /// Copying the merged profile holds it in memory once, which is the least that a merge needs.
    copy: Measurement,
}

pub fn run(bench: &Bench) -> Result<()> {
    let source_dir = format!("--source-dir={}", workloads::glibc_source()?.display());
    whole_run(
        bench
            .lineheat()
            .args([&source_dir, "--save", "saved", "--"])
            .args(workloads::python(1)?.command),
    )?;
    let kilobytes = bench.file_size("saved")? / 1000;
    let merge = |output: &str, inputs: &[&str]| {
        whole_run(bench.lineheat().args(["merge", "-o", output]).args(inputs))
    };
    let rounds = bench.repeat(|| {
        Ok(Round {
            merge: merge("merged", &["saved"; COPIES])?,
            copy: merge("copy", &["merged"])?,
        })
    })?;
    let label = format!("Merging {COPIES} profiles of {kilobytes} kB: peak memory");
    rounds
        .figure(&label, "MiB", |round| round.merge.peak_mebibytes)
        .print_beside("copying the result", |round| round.copy.peak_mebibytes);
    Ok(())
}
