//! Measures how many stacks are whole in a Go program with cgo and heavy garbage collection.

use super::{programs, record, repeat, report::Report};
use crate::bench::{Bench, RECORDING};
use anyhow::Result;

/// These metrics weigh the samples by time. Unlike `timer.profile`, they keep the user stack of a
/// sample that fell in the kernel.
const SAMPLED_METRICS: [&str; 2] = ["user_ns", "kernel_ns"];

/// A cost that has no line for one of these reasons has no stack at all.
const REASONS_WITHOUT_STACK: [&str; 3] = ["kernel", "unknown", "lost"];

pub fn run(bench: &Bench) -> Result<()> {
    let program = programs::go("sqlite")?;
    let rounds = repeat(|| {
        record(bench, &program, &[])?;
        whole_share(&Report::read(bench, RECORDING, &[])?)
    })?;
    let label = "Go with SQLite: samples with whole stacks (target: 99%)";
    rounds.figure(label, "%", |share| *share).print();
    Ok(())
}

fn whole_share(report: &Report) -> Result<f64> {
    let mut total = 0.0;
    let mut not_whole = 0.0;
    for name in SAMPLED_METRICS {
        let metric = report.metric(name)?;
        total += metric.total;
        not_whole += metric.cut_stacks.values().sum::<f64>();
        for reason in REASONS_WITHOUT_STACK {
            not_whole += metric.unattributed.get(reason).unwrap_or(&0.0);
        }
    }
    Ok(100.0 * (total - not_whole) / total)
}
