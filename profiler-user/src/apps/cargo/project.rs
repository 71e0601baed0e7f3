//! The user's cargo project: where it is, how it is configured, and starting cargo in it.

use super::{config::Config, invocation::Invocation, rustc};
use crate::{
    kernel::inheritance,
    status::{self, Failure},
};
use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use serde::Deserialize;
use std::{
    env,
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::{Command, ExitStatus},
};

/// The flags of a build that `cargo metadata` takes too.
const METADATA_FLAGS: [&str; 6] = [
    "--config",
    "--frozen",
    "--locked",
    "--manifest-path",
    "--offline",
    "-Z",
];

pub struct Project {
    pub workspace_root: PathBuf,
    pub target_directory: PathBuf,
    pub config: Config,
    /// This machine's target triple.
    pub host: String,
    /// The targets that the programs are built for, as triples or as paths of specifications.
    pub targets: Vec<String>,
}

/// The fields of `cargo metadata` that say where a workspace is.
#[derive(Deserialize)]
struct Metadata {
    workspace_root: PathBuf,
    target_directory: PathBuf,
}

impl Project {
    pub fn find(invocation: &Invocation) -> Result<Self> {
        let output = metadata_command(invocation)
            .args(["--no-deps", "--color=never"])
            .output()
            .context(Failure::not_found(
                "cannot run cargo; install it, or put it in PATH".to_owned(),
            ))?;
        if !output.status.success() {
            bail!(unusable_project(&output.stderr.to_str_lossy()));
        }
        let metadata: Metadata =
            serde_json::from_slice(&output.stdout).context("cannot read `cargo metadata`")?;

        let mut config = Config::read(
            env::current_dir().context("cannot find the working directory")?,
            inheritance::environment().into_iter().collect(),
            &invocation.values_of("--config"),
        )?;
        config.add_profiles_of(&metadata.workspace_root.join("Cargo.toml"))?;
        let host = rustc::host_triple(&config)?;
        Ok(Self {
            workspace_root: metadata.workspace_root,
            target_directory: metadata.target_directory,
            targets: targets(invocation, &config, &host),
            host,
            config,
        })
    }
}

/// Explains a failure of `cargo metadata`, which wrote `message`.
fn unusable_project(message: &str) -> String {
    let lines = message
        .lines()
        .skip_while(|line| !line.starts_with("error"));
    let words: Vec<&str> = lines.flat_map(str::split_whitespace).collect();
    let text = words.join(" ");
    let cause = text.trim_start_matches("error: ");
    if cause.starts_with("could not find `Cargo.toml`") {
        format!("this is no cargo project: {cause}; go to one, or use `lineheat record`")
    } else {
        format!("cargo cannot read the project: {cause}; make `cargo metadata` work first")
    }
}

fn targets(invocation: &Invocation, config: &Config, host: &str) -> Vec<String> {
    const KEY: [&str; 2] = ["build", "target"];
    let mut targets = Vec::new();
    for value in invocation.values_of("--target") {
        targets.push(value.to_string_lossy().into_owned());
    }
    if targets.is_empty() {
        targets = match config.get(&KEY) {
            Some(target) if target.value.is_str() => vec![target.text()],
            Some(_) => config.list(&KEY),
            None => vec![host.to_owned()],
        };
    }
    for target in &mut targets {
        if target == "host-tuple" {
            host.clone_into(target);
        }
    }
    targets
}

/// The name under which the configuration knows a target.
pub fn triple_of(target: &str) -> &str {
    match target.strip_suffix(".json") {
        Some(path) => path.rsplit('/').next().unwrap_or(path),
        None => target,
    }
}

/// Returns a command for `program` with the user's whole environment. If lineheat has file
/// capabilities, its own environment lacks variables such as `LD_LIBRARY_PATH`.
pub fn tool(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.envs(inheritance::environment());
    command
}

/// The cargo that started `cargo lineheat`, or else the one in `PATH`.
pub fn cargo_program() -> OsString {
    env::var_os("CARGO").unwrap_or("cargo".into())
}

pub fn cargo() -> Command {
    tool(cargo_program())
}

/// Returns a `cargo metadata` command that sees the project as the user's command would.
pub fn metadata_command(invocation: &Invocation) -> Command {
    let mut metadata = cargo();
    metadata.args(["metadata", "--format-version=1"]);
    metadata.args(invocation.words_where(|flag| METADATA_FLAGS.contains(&flag)));
    // `cargo metadata` does not take this flag.
    if let Some(directory) = invocation.values_of("--target-dir").pop() {
        metadata.env("CARGO_TARGET_DIR", directory);
    }
    metadata
}

/// The error for a run of cargo that failed before any recording. Cargo has said why.
pub fn cargo_failure(invocation: &Invocation, exit: ExitStatus) -> Failure {
    let name = invocation.subcommand.name();
    Failure::with_status(
        exit.code().map_or(status::FAILURE, |code| code as u8),
        format!("`cargo {name}` failed, so nothing was recorded"),
    )
}
