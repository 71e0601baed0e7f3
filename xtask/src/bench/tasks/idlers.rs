//! Measures whether the one line that delays a program stands out among 10,000 idle tasks.

use super::{programs, record, repeat, report};
use crate::bench::Bench;
use anyhow::Result;
use std::path::Path;

pub fn run(bench: &Bench) -> Result<()> {
    print_share(bench, "Go", "idlers.go", &programs::go("idlers")?, &[])?;
    let program = programs::tokio("idlers")?;
    for runtime in ["multi-thread", "current-thread"] {
        let name = format!("tokio, {runtime}");
        print_share(bench, &name, "idlers.rs", &program, &[runtime])?;
    }
    Ok(())
}

fn print_share(
    bench: &Bench,
    name: &str,
    source: &str,
    program: &Path,
    arguments: &[&str],
) -> Result<()> {
    let rounds = repeat(|| {
        record(bench, program, arguments)?;
        report::share_of_waiting_line(bench, source, "critical_ns")
    })?;
    let label =
        format!("{name}: elapsed time on the line that waited, among idle tasks (target: 95%)");
    rounds.figure(&label, "%", |share| *share).print();
    Ok(())
}
