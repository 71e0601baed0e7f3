//! Builds the programs in `xtask/tasks`. Go's and cargo's own caches keep a second build short.

use crate::{
    command, packages,
    shell::{self, run},
};
use anyhow::{Context, Result};
use std::{fs, path::PathBuf, process::Command};

/// The comment that marks the line on which a program is known to wait.
const MARK: &str = "// waiting line";

pub fn sources() -> PathBuf {
    shell::root().join("xtask/tasks")
}

fn builds() -> PathBuf {
    shell::tools_dir().join("tasks")
}

/// Vets and builds `NAME.go` with Debian's Go, and returns the program's path.
pub fn go(name: &str) -> Result<PathBuf> {
    packages::install(&["golang-go", "golang-github-mattn-go-sqlite3-dev"])?;
    let source = sources().join(format!("{name}.go"));
    let program = builds().join("go").join(name);
    run(go_tool("vet").arg(&source))?;
    run(go_tool("build").arg("-o").args([&program, &source]))?;
    Ok(program)
}

/// Returns a `go` command that finds libraries among Debian's packages, and uses Debian's SQLite.
fn go_tool(subcommand: &str) -> Command {
    let mut go = Command::new("go");
    go.args([subcommand, "-tags=libsqlite3"])
        .env("GO111MODULE", "off")
        .env("GOPATH", "/usr/share/gocode")
        .env("CGO_ENABLED", "1");
    go
}

/// Builds `NAME.rs` in release mode with debuginfo, and returns the program's path.
pub fn tokio(name: &str) -> Result<PathBuf> {
    let target = builds().join("tokio");
    run(
        command!("cargo", "build", "--quiet", "--release", "--locked")
            .args(["--bin", name, "--target-dir"])
            .arg(&target)
            .current_dir(sources()),
    )?;
    Ok(target.join("release").join(name))
}

/// Returns the number of the marked line in one of the sources.
pub fn waiting_line(file_name: &str) -> Result<usize> {
    let text = fs::read_to_string(sources().join(file_name))?;
    let index = text
        .lines()
        .position(|line| line.ends_with(MARK))
        .with_context(|| format!("{file_name} has no line that ends with {MARK}"))?;
    Ok(index + 1)
}
