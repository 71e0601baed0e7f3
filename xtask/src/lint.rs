//! Runs linters and type checkers on the sources that are not Rust.

use crate::{
    command, packages,
    shell::{self, read},
    test,
};
use anyhow::Result;
use std::process::Command;

pub fn run() -> Result<()> {
    packages::install(&[
        "clang-tidy-19",
        "cppcheck",
        "golang-go",
        "mypy",
        "pkgconf",
        "pyflakes3",
        "shellcheck",
        "valgrind",
    ])?;
    test::install_browser()?;
    shell::run(command!("npm", "run", "--silent", "check"))?;
    check_files(
        &mut command!("shellcheck"),
        &["*.sh", ".ci/run", "profiler-user/valgrind/check"],
    )?;
    check_files(&mut command!("pyflakes3"), &["*.py"])?;
    check_files(
        command!("mypy", "--strict", "--cache-dir=/dev/null"),
        &["xtask/*.py"],
    )?;
    // Each Go file is a program of its own, so `go vet` must see them one at a time. The drivers
    // in xtask/fixes import the projects that they drive, so they are vetted when those are built.
    // The same holds for the benchmark's driver of SQLite.
    check_files(
        command!("sh", "-ec", "for file; do go vet \"$file\"; done", "sh"),
        &[
            "*.go",
            ":!xtask/fixes",
            ":!xtask/tasks/sqlite.go",
            ":!tests/programs/*_cgo.go",
        ],
    )?;
    // Each of these programs has its calls to C in a second file.
    for files in [
        "tests/programs/goroutines*.go",
        "tests/programs/switches*.go",
    ] {
        check_files(command!("go", "vet"), &[files])?;
    }
    // `gofmt` succeeds even if it finds a difference, so its output is checked.
    check_files(
        command!("sh", "-c", "! gofmt -d \"$@\" 2>&1 | grep .", "sh"),
        &["xtask/tasks/*.go"],
    )?;
    // The tests' C and C++ programs are left out, since they leak and misbehave on purpose.
    check_files(
        command!(
            "cppcheck",
            "--quiet",
            "--error-exitcode=1",
            "--inline-suppr"
        ),
        &["xtask/*.c", "xtask/*.cpp"],
    )?;
    shell::run(&mut command!("profiler-user/valgrind/check"))
}

/// Runs `checker` on the tracked files that match any of `patterns`.
fn check_files(checker: &mut Command, patterns: &[&str]) -> Result<()> {
    let files = read(command!("git", "ls-files").args(patterns))?;
    shell::run(checker.args(files.lines()))
}
