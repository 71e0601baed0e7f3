//! Builds lineheat and profiles a small bundled program. The demo needs no debuginfod server.

use crate::{command, shell};
use anyhow::Result;

pub fn run() -> Result<()> {
    let lineheat = shell::release_binary()?;
    let program = shell::fresh_dir(shell::target_dir().join("demo"))?.join("primes");
    let source = shell::root().join("xtask/programs/primes.c");
    shell::run(command!("cc", "-g", "-O2", source, "-o", &program))?;
    shell::run(command!(lineheat, "record", "--offline", "--", program))
}
