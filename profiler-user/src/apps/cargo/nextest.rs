//! `cargo lineheat nextest run`.
//!
//! nextest asks each program for its tests, and acts on their results, so the programs cannot be
//! noted and run later. nextest itself is recorded instead. The tests are built beforehand, and
//! nextest is told to reuse that build, so that it starts no build of its own.

use super::{
    build::{Build, Built},
    invocation::Invocation,
    project,
};
use crate::{
    process::{Command, find_program},
    status::Failure,
};
use anyhow::{Context, Result, ensure};
use std::{
    env,
    ffi::OsString,
    fs::File,
    path::{Path, PathBuf},
    process,
};

/// The flags that nextest hands to cargo, and refuses when it reuses a build.
const BUILD_FLAGS: &[&str] = &[
    "--all",
    "--all-features",
    "--all-targets",
    "--bench",
    "--benches",
    "--bin",
    "--bins",
    "--build-jobs",
    "--cargo-message-format",
    "--cargo-profile",
    "--cargo-quiet",
    "--cargo-verbose",
    "--example",
    "--examples",
    "--exclude",
    "--features",
    "--frozen",
    "--future-incompat-report",
    "--ignore-rust-version",
    "--lib",
    "--locked",
    "--manifest-path",
    "--no-default-features",
    "--offline",
    "--package",
    "--release",
    "--target",
    "--target-dir",
    "--test",
    "--tests",
    "--timings",
    "--unit-graph",
    "--workspace",
    "-Z",
];
/// The flags that matter both to the build and to the run.
const SHARED_FLAGS: [&str; 3] = ["--cargo-metadata", "--color", "--config"];

/// Whether the user's own flags name a build that exists already.
pub fn reuses_build(invocation: &Invocation) -> bool {
    invocation.has_flag("--archive-file") || invocation.has_flag("--binaries-metadata")
}

/// Builds the tests, and returns the command with which nextest runs them.
pub fn build(build: &Build) -> Result<Built> {
    let invocation = build.invocation;
    check_installed()?;
    let mut words: Vec<OsString> = vec![program(), "nextest".into(), "run".into()];
    if reuses_build(invocation) {
        words.extend(invocation.words_where(|_| true));
    } else {
        words.push("--binaries-metadata".into());
        words.push(build_tests(build)?.into());
        if !invocation.has_flag("--cargo-metadata") {
            words.push("--cargo-metadata".into());
            words.push(describe_workspace(build)?.into());
        }
        words.extend(invocation.words_where(|flag| !BUILD_FLAGS.contains(&flag)));
    }
    words.extend_from_slice(invocation.rest);
    Ok(Built {
        command: Command::find(words)?,
        doctest_status: 0,
    })
}

/// The program that takes `nextest run`. If cargo started lineheat, the environment is that of a
/// subcommand already, and cargo's own start can be left out of the profile.
fn program() -> OsString {
    if env::var_os("CARGO").is_some()
        && let Ok(nextest) = find_program("cargo-nextest".as_ref())
    {
        return nextest.into();
    }
    project::cargo_program()
}

fn check_installed() -> Result<()> {
    let version = project::cargo().args(["nextest", "--version"]).output();
    ensure!(
        version.is_ok_and(|output| output.status.success()),
        Failure::not_found(
            "cannot run nextest; install it with `cargo install --locked cargo-nextest`".to_owned()
        )
    );
    Ok(())
}

/// Builds the test programs, and returns the file that lists them.
fn build_tests(build: &Build) -> Result<PathBuf> {
    let is_for_build = |flag: &str| BUILD_FLAGS.contains(&flag) || SHARED_FLAGS.contains(&flag);
    let mut list = project::cargo();
    list.args(["nextest", "list"]);
    list.args(["--list-type=binaries-only", "--message-format=json"]);
    // Cargo's messages as JSON would go to standard output, and spoil the list.
    list.args(
        build
            .invocation
            .words_where(|flag| is_for_build(flag) && flag != "--cargo-message-format"),
    );
    build.debuginfo_overrides()?.apply(&mut list);
    let file = build.scratch.path().join("binaries.json");
    save_output(build.invocation, &mut list, &file)?;
    Ok(file)
}

/// Returns a file with the output of `cargo metadata`, as nextest would ask for it.
fn describe_workspace(build: &Build) -> Result<PathBuf> {
    let mut metadata = project::metadata_command(build.invocation);
    metadata.args(["--all-features", "--quiet"]);
    // Without a filter, cargo would download the dependencies of every other platform.
    for target in build.project.targets.iter().chain([&build.project.host]) {
        metadata.arg("--filter-platform").arg(target);
    }
    let file = build.scratch.path().join("workspace.json");
    save_output(build.invocation, &mut metadata, &file)?;
    Ok(file)
}

fn save_output(invocation: &Invocation, cargo: &mut process::Command, file: &Path) -> Result<()> {
    let output = File::create(file).with_context(|| format!("cannot write {}", file.display()))?;
    let exit = cargo.stdout(output).status().context("cannot run cargo")?;
    ensure!(exit.success(), project::cargo_failure(invocation, exit));
    Ok(())
}
