//! Measures how well `record` follows goroutines and tokio's tasks, and what that costs.
//!
//! The programs are in `xtask/tasks`. `docs/performance.md` describes the method.

pub mod block_profile;
pub mod idlers;
pub mod ping_pong;
mod programs;
mod report;
pub mod servers;
pub mod stacks;

use super::{Bench, measure::whole_run, rounds::Rounds};
use anyhow::Result;
use std::path::Path;

/// With this many rounds, the whole group takes about five minutes.
const DEFAULT_ROUNDS: usize = 3;

fn repeat<T>(measure_round: impl FnMut() -> Result<T>) -> Result<Rounds<T>> {
    Rounds::measure(super::wanted_rounds(DEFAULT_ROUNDS), measure_round)
}

/// Runs a program under `lineheat record`, which saves the recording in the scratch directory.
fn record(bench: &Bench, program: &Path, arguments: &[&str]) -> Result<()> {
    let mut lineheat = bench.lineheat();
    whole_run(lineheat.args(["record", "--"]).arg(program).args(arguments))?;
    Ok(())
}
