//! A first look at lineheat, for any user and with no server.

use crate::{command, shell};
use anyhow::Result;

pub fn run() -> Result<()> {
    let lineheat = shell::release_binary()?;
    let program = shell::fresh_dir(shell::target_dir().join("demo"))?.join("primes");
    shell::run(command!(
        "cc",
        "-g",
        "-O2",
        shell::root().join("xtask/programs/primes.c"),
        "-o",
        &program
    ))?;
    shell::run(command!(lineheat, "record", "--offline", "--", program))
}
