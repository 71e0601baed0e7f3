//! Reading a large `perf.data` with DWARF stacks, beside perf itself.

use super::{Bench, measure::whole, row, workloads};
use anyhow::Result;
use std::fs;

pub fn run(bench: &Bench) -> Result<()> {
    let program = workloads::perf()?;
    let perf = |arguments: &str| {
        let mut perf = bench.command(&program);
        perf.env("HOME", &bench.directory)
            .args(arguments.split(' '));
        perf
    };
    whole(
        perf("record -F 4000 -m 2048 --call-graph dwarf -o large.data")
            .args(workloads::python(15)?.command),
    )?;
    let megabytes = fs::metadata(bench.directory.join("large.data"))?.len() / 1_000_000;
    let by_line = "report -i large.data --stdio --sort srcline --addr2line=llvm-addr2line -g none --no-inline";
    let figures = bench.repeat(|| {
        let ours = whole(bench.lineheat().args(["report", "large.data"]))?;
        let [with_totals, without] =
            ["--children", "--no-children"].map(|totals| whole(perf(by_line).arg(totals)));
        let [a, b, c] = [ours, with_totals?, without?];
        Ok([
            a.seconds,
            b.seconds,
            c.seconds,
            a.cpu_seconds,
            b.cpu_seconds,
            c.cpu_seconds,
            a.peak_mebibytes,
            b.peak_mebibytes,
            c.peak_mebibytes,
        ])
    })?;
    let kinds = [
        ("time", "s", Some(0.1)),
        ("CPU time", "s", None),
        ("peak memory", "MiB", Some(1.0 / 3.0)),
    ];
    for ((kind, unit, target), [ours, with_totals, without]) in
        kinds.into_iter().zip(figures.as_chunks().0)
    {
        let figure = format!("`report` on a perf.data of {megabytes} MB: {kind}");
        row(&figure, unit, ours, ("perf report", with_totals), target);
        row(
            &figure,
            unit,
            ours,
            ("perf report --no-children", without),
            target,
        );
    }
    Ok(fs::remove_file(bench.directory.join("large.data"))?)
}
