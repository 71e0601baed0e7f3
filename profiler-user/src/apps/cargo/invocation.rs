//! Running cargo with the user's arguments, and with the settings that profiling needs.

use super::launches::{self, RUNNER};
use crate::{
    process::Command,
    status::{self, Failure},
};
use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use serde::Deserialize;
use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process,
};
use tempfile::TempDir;

/// The subcommands of cargo that run programs.
const SUBCOMMANDS: [&str; 3] = ["run", "test", "bench"];
const BUILT_IN_PROFILES: [&str; 4] = ["dev", "release", "test", "bench"];
/// The prefixes of the flags that choose what `cargo test` builds.
const TARGET_FLAGS: [&str; 6] = [
    "--lib",
    "--bin",
    "--test",
    "--example",
    "--bench",
    "--all-targets",
];

/// The user's command line for cargo.
pub struct Invocation<'a> {
    subcommand: &'a OsStr,
    /// All that follows the subcommand.
    arguments: &'a [OsString],
}

/// The fields of `cargo metadata` that say where a workspace is.
#[derive(Deserialize)]
pub struct Workspace {
    pub workspace_root: PathBuf,
    pub target_directory: PathBuf,
}

/// The result of a build.
pub struct Built {
    /// The command that runs all that cargo would have run.
    pub command: Command,
    pub is_optimised: bool,
    /// The directory may hold the command's script, so it must outlive the run.
    _scratch: TempDir,
}

fn cargo() -> process::Command {
    process::Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

fn output_of(cargo: &mut process::Command) -> Result<process::Output> {
    cargo.output().context(Failure::not_found(
        "cannot run cargo; install it, or put it in PATH".to_owned(),
    ))
}

impl<'a> Invocation<'a> {
    pub fn new(words: &'a [OsString]) -> Result<Self> {
        let invocation = match words {
            [subcommand, arguments @ ..] if SUBCOMMANDS.iter().any(|known| subcommand == known) => {
                Self {
                    subcommand,
                    arguments,
                }
            }
            _ => bail!(Failure::usage(
                "say what cargo is to do, after lineheat's own flags: run, test or bench"
            )),
        };
        ensure!(
            !invocation.has_flag("--doc"),
            Failure::usage("doctests are deleted as they run, and cannot be profiled; drop --doc")
        );
        Ok(invocation)
    }

    /// The subcommand and its arguments, quoted for a shell.
    pub fn command_line(&self) -> String {
        let arguments = self.arguments.iter().map(OsString::as_os_str);
        let words = std::iter::once(self.subcommand).chain(arguments);
        shell_words::join(words.map(OsStr::to_string_lossy))
    }

    /// The arguments that are for cargo itself. Those after `--` are for the program.
    fn cargo_arguments(&self) -> &'a [OsString] {
        let end = self.arguments.iter().position(|word| word == "--");
        &self.arguments[..end.unwrap_or(self.arguments.len())]
    }

    /// Whether one of cargo's arguments starts with `prefix`.
    fn has_flag(&self, prefix: &str) -> bool {
        self.cargo_arguments()
            .iter()
            .any(|word| word.as_bytes().starts_with_str(prefix))
    }

    /// Each value that cargo is given for `flag`, as `--flag VALUE` or as `--flag=VALUE`.
    fn values_of(&self, flag: &str) -> Vec<&'a OsStr> {
        let joined_prefix = format!("{flag}=");
        let mut values = Vec::new();
        let mut words = self.cargo_arguments().iter();
        while let Some(word) = words.next() {
            if word == flag {
                values.extend(words.next().map(OsString::as_os_str));
            } else if let Some(value) = word.as_bytes().strip_prefix(joined_prefix.as_bytes()) {
                values.push(OsStr::from_bytes(value));
            }
        }
        values
    }

    /// Asks cargo where the workspace and its target directory are.
    pub fn workspace(&self) -> Result<Workspace> {
        let mut metadata = cargo();
        metadata.args([
            "metadata",
            "--no-deps",
            "--format-version=1",
            "--color=never",
            "--quiet",
        ]);
        for flag in ["--manifest-path", "--config"] {
            for value in self.values_of(flag) {
                metadata.arg(flag).arg(value);
            }
        }
        let output = output_of(&mut metadata)?;
        if !output.status.success() {
            let first_line = output
                .stderr
                .lines()
                .next()
                .unwrap_or_default()
                .to_str_lossy();
            bail!(
                "this is no cargo project: {}; go to one, or use `lineheat record`",
                first_line.trim_start_matches("error: ")
            );
        }
        let mut workspace: Workspace =
            serde_json::from_slice(&output.stdout).context("cannot read `cargo metadata`")?;
        // `cargo metadata` does not take this flag.
        if let Some(directory) = self.values_of("--target-dir").pop() {
            workspace.target_directory = directory.into();
        }
        Ok(workspace)
    }

    /// The values for `--config` that keep debuginfo, and that make lineheat a runner which writes to `notes`.
    fn config_overrides(&self, notes: &Path) -> Result<Vec<String>> {
        // JSON's strings and arrays are valid TOML too.
        let quoted = |name: &OsStr| serde_json::Value::from(name.to_string_lossy());
        let runner =
            serde_json::to_string(&(env::current_exe()?, RUNNER, "--as-root", notes, "--"))?;

        // A runner that the user set for one target would win over a runner for all, so the likely targets are named too.
        let version = output_of(cargo().arg("-vV"))?.stdout;
        let hosts = version
            .lines()
            .filter_map(|line| line.strip_prefix(b"host: "));
        let mut targets: Vec<&OsStr> = hosts.map(OsStr::from_bytes).collect();
        targets.extend(self.values_of("--target"));
        targets.push(OsStr::new("cfg(all())"));

        let mut overrides = Vec::new();
        for target in targets {
            overrides.push(format!("target.{}.runner={runner}", quoted(target)));
        }
        for profile in BUILT_IN_PROFILES
            .map(OsStr::new)
            .into_iter()
            .chain(self.values_of("--profile"))
        {
            let profile = quoted(profile);
            overrides.push(format!("profile.{profile}.debug=true"));
            overrides.push(format!("profile.{profile}.strip=false"));
        }
        Ok(overrides)
    }

    /// Runs cargo, which builds the programs and hands each to the runner.
    fn run_cargo(&self, notes: &Path) -> Result<()> {
        let mut cargo = cargo();
        cargo.arg(self.subcommand);
        for setting in self.config_overrides(notes)? {
            cargo.arg("--config").arg(setting);
        }
        // By default `cargo test` includes doctests. Those cannot be profiled, because rustdoc deletes
        // each one as soon as its runner returns.
        if self.subcommand == "test" && !TARGET_FLAGS.iter().any(|flag| self.has_flag(flag)) {
            cargo.arg("--tests");
        }
        let exit = cargo
            .args(self.arguments)
            .status()
            .context("cannot run cargo")?;
        if !exit.success() {
            bail!(Failure::with_status(
                exit.code().map_or(status::FAILURE, |code| code as u8),
                format!(
                    "`cargo {}` failed, so nothing was recorded",
                    self.subcommand.display()
                )
            ));
        }
        Ok(())
    }

    /// Builds the programs, and returns the command that runs them.
    pub fn build(&self) -> Result<Built> {
        let scratch = tempfile::Builder::new()
            .prefix("lineheat-")
            .tempdir()
            .context("cannot make a temporary directory")?;
        // The notes will hold the environment, and a temporary file is readable by its owner alone.
        let notes = tempfile::NamedTempFile::new_in(&scratch)?;
        self.run_cargo(notes.path())?;
        let mut commands = launches::read(notes.path())?;
        ensure!(
            !commands.is_empty(),
            "`cargo {}` ran no program, so nothing was recorded; check its arguments",
            self.subcommand.display()
        );
        let is_optimised = self.subcommand == "bench"
            || self.has_flag("--profile")
            || !commands.iter().all(is_in_debug_directory);
        let command = if commands.len() == 1 {
            commands.remove(0)
        } else {
            launches::in_sequence(&commands, self.has_flag("--no-fail-fast"), scratch.path())?
        };
        Ok(Built {
            command,
            is_optimised,
            _scratch: scratch,
        })
    }
}

/// Whether the program's path is like `target/debug/app` or `target/debug/deps/app-HASH`.
fn is_in_debug_directory(command: &Command) -> bool {
    let mut two_directories_above = command.program.iter().rev().skip(1).take(2);
    two_directories_above.any(|name| name == "debug")
}
