//! Helpers for the end-to-end tests: a sandbox to run commands in, and assertions on their results.
//!
//! A test must pass however busy the machine is. There are three ways to get that:
//!
//! - A test of arithmetic or layout opens a profile from `tests/recorded`, and asserts exact values.
//! - A test of names or attribution records a program, and asserts on counts, on ranks or on shares of CPU time.
//! - A test that measures wall time, or that loads the CPUs on purpose, calls [`alone`].

mod corruption;
mod exclusive;
mod go;
mod json;
mod outcome;
mod process;
mod sandbox;
mod server;

pub use corruption::{Random, corruption_rounds};
pub use exclusive::{alone, single_uprobes};
pub use go::go_builds;
pub use json::{Json, assert_share, is_in_file, is_on_line, number};
pub use outcome::Outcome;
pub use process::{Running, wait_until};
pub use sandbox::Sandbox;
pub use server::Debuginfod;

use std::path::{Path, PathBuf};

/// The user and group id of `nobody`, who stands for an ordinary user.
pub const USER: u32 = 65534;
/// A prefix that runs a command as [`USER`].
pub const AS_USER: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";
/// Go's pprof, which keeps its files in the sandbox.
pub const PPROF: &str = "HOME=$PWD go tool pprof";
/// Samples at five times the default rate, so that a recording that `-T` ends has enough samples even if its
/// target got little of a CPU.
pub const HIGH_RATE: &str = "-e 'timer.hz(4999)'";

/// Returns the path of a file under `tests/`.
pub fn tests_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests")
        .join(relative)
}
