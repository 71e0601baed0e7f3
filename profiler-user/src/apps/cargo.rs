//! Having cargo build a project with debuginfo, and finding out what it would run.
//!
//! Cargo is given lineheat as its *runner*. That runs nothing, and only notes each program with its arguments,
//! environment and directory. They are run afterwards, so that neither cargo nor the compiler is in the profile.

use crate::{kernel::inheritance, process::Command, status::Failure};
use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process,
};
use tempfile::TempDir;

pub const VERBS: [&str; 3] = ["run", "test", "bench"];
/// The name of the hidden command that is the runner.
pub const RUNNER: &str = "cargo-runner";
const PROFILES: [&str; 4] = ["dev", "release", "test", "bench"];
/// How the flags start that choose what `cargo test` builds.
const TARGET_FLAGS: [&str; 6] = [
    "--lib",
    "--bin",
    "--test",
    "--example",
    "--bench",
    "--all-targets",
];

#[derive(Serialize, Deserialize)]
struct Launch {
    words: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    directory: OsString,
}

/// The runner's whole job.
pub fn note_launch(notes: &Path, words: &[OsString]) -> Result<()> {
    let launch = Launch {
        words: words.to_vec(),
        variables: inheritance::environment(),
        directory: env::current_dir()?.into(),
    };
    Ok(File::options()
        .append(true)
        .open(notes)?
        .write_all(&serde_json::to_vec(&launch)?)?)
}

/// A call of cargo.
pub struct Call<'a> {
    verb: &'a OsStr,
    /// Those for cargo itself, and then `--` and those for the program.
    arguments: [&'a [OsString]; 2],
}

/// The fields of `cargo metadata` that say where a workspace is.
#[derive(Deserialize)]
pub struct Workspace {
    pub workspace_root: PathBuf,
    pub target_directory: PathBuf,
}

/// What cargo would run.
pub struct Built {
    pub command: Command,
    pub is_optimised: bool,
    /// It may hold the command's script.
    _scratch: TempDir,
}

fn cargo() -> process::Command {
    process::Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

fn ask(cargo: &mut process::Command) -> Result<process::Output> {
    cargo.output().context(Failure::not_found(
        "cannot run cargo; install it, or put it in PATH".to_owned(),
    ))
}

impl<'a> Call<'a> {
    pub fn new(words: &'a [OsString]) -> Result<Self> {
        let Some((verb, rest)) = words
            .split_first()
            .filter(|(verb, _)| VERBS.iter().any(|known| *verb == known))
        else {
            bail!(Failure::usage(
                "say what cargo is to do, after lineheat's own flags: run, test or bench"
            ));
        };
        let arguments = rest.split_at(
            rest.iter()
                .position(|word| word == "--")
                .unwrap_or(rest.len()),
        );
        let call = Self {
            verb,
            arguments: arguments.into(),
        };
        ensure!(
            !call.has("--doc"),
            Failure::usage("doctests are deleted as they run, and cannot be profiled; drop --doc")
        );
        Ok(call)
    }

    fn has(&self, flag: &str) -> bool {
        self.arguments[0]
            .iter()
            .any(|word| word.as_bytes().starts_with_str(flag))
    }

    /// Each value of a flag, as `--flag VALUE` or `--flag=VALUE`.
    fn values(&self, flag: &'a str) -> impl Iterator<Item = &'a OsStr> {
        let words = self.arguments[0];
        let joined = words.iter().filter_map(move |word| {
            word.as_bytes()
                .strip_prefix(flag.as_bytes())?
                .strip_prefix(b"=")
        });
        words
            .windows(2)
            .filter(move |pair| pair[0] == flag)
            .map(|pair| &*pair[1])
            .chain(joined.map(OsStr::from_bytes))
    }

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
            metadata.args(
                self.values(flag)
                    .flat_map(|value| [OsStr::new(flag), value]),
            );
        }
        let found = ask(&mut metadata)?;
        let fault = found
            .stderr
            .lines()
            .next()
            .unwrap_or_default()
            .to_str_lossy();
        ensure!(
            found.status.success(),
            "this is no cargo project: {}; go to one, or use `lineheat record`",
            fault.trim_start_matches("error: ")
        );
        let mut workspace: Workspace =
            serde_json::from_slice(&found.stdout).context("cannot read `cargo metadata`")?;
        if let Some(named) = self.values("--target-dir").last() {
            workspace.target_directory = named.into();
        }
        Ok(workspace)
    }

    fn settings(&self, notes: &Path) -> Result<Vec<String>> {
        // JSON's strings and arrays are TOML's too.
        let runner =
            serde_json::to_string(&(env::current_exe()?, RUNNER, "--as-root", notes, "--"))?;
        let version = ask(cargo().arg("-vV"))?.stdout;
        let host = version
            .lines()
            .filter_map(|line| line.strip_prefix(b"host: "))
            .map(OsStr::from_bytes);
        // A runner that the user set for one target would win over one for all.
        let targets = host
            .chain(self.values("--target"))
            .chain([OsStr::new("cfg(all())")]);
        let quoted = |name: &OsStr| serde_json::Value::from(name.to_string_lossy());
        let runners = targets.map(|target| format!("target.{}.runner={runner}", quoted(target)));
        let profiles = PROFILES
            .map(OsStr::new)
            .into_iter()
            .chain(self.values("--profile"))
            .map(quoted);
        let debuginfo = profiles.flat_map(|name| {
            [
                format!("profile.{name}.debug=true"),
                format!("profile.{name}.strip=false"),
            ]
        });
        Ok(runners.chain(debuginfo).collect())
    }

    pub fn build(&self) -> Result<Built> {
        let scratch = tempfile::Builder::new()
            .prefix("lineheat-")
            .tempdir()
            .context("cannot make a temporary directory")?;
        // It will hold the environment.
        let notes = tempfile::NamedTempFile::new_in(&scratch)?;
        let settings = self
            .settings(notes.path())?
            .into_iter()
            .flat_map(|setting| ["--config".to_owned(), setting]);
        let without_doctests =
            self.verb == "test" && !TARGET_FLAGS.iter().any(|flag| self.has(flag));
        let mut cargo = cargo();
        cargo
            .arg(self.verb)
            .args(settings)
            .args(without_doctests.then_some("--tests"))
            .args(self.arguments.concat());
        let status = cargo.status().context("cannot run cargo")?;
        let verb = self.verb.display();
        if !status.success() {
            let status = status
                .code()
                .map_or(crate::status::FAILURE, |code| code as u8);
            bail!(Failure::with_status(
                status,
                format!("`cargo {verb}` failed, so nothing was recorded")
            ));
        }
        let launches = serde_json::Deserializer::from_slice(&fs::read(&notes)?)
            .into_iter()
            .collect::<Result<Vec<Launch>, _>>()?;
        let own = inheritance::environment();
        let commands = launches.into_iter().map(
            |Launch {
                 words,
                 mut variables,
                 directory,
             }| {
                variables.retain(|variable| !own.contains(variable));
                let program =
                    Path::new(&directory).join(words.first().context("cargo named no program")?);
                Ok(Command {
                    program,
                    arguments: words,
                    variables,
                    directory: Some(directory.into()),
                    discards_output: false,
                    input: None,
                })
            },
        );
        let mut commands = commands.collect::<Result<Vec<_>>>()?;
        ensure!(
            !commands.is_empty(),
            "`cargo {verb}` ran no program, so nothing was recorded; check its arguments"
        );
        let is_optimised = self.verb == "bench"
            || self.has("--profile")
            || !commands.iter().all(is_in_debug_directory);
        let command = if commands.len() == 1 {
            commands.remove(0)
        } else {
            self.in_turn(&commands, scratch.path())?
        };
        Ok(Built {
            command,
            is_optimised,
            _scratch: scratch,
        })
    }

    /// One command that runs them all as cargo would, so that they are one run.
    fn in_turn(&self, commands: &[Command], scratch: &Path) -> Result<Command> {
        let quoted =
            |word: &OsStr| [b" '", &word.as_bytes().replace("'", r"'\''")[..], b"'"].concat();
        let mut script = tempfile::NamedTempFile::new_in(scratch)?;
        let path = scratch.join("programs.sh");
        for Command {
            program,
            arguments,
            variables,
            directory,
            ..
        } in commands
        {
            let variables = variables
                .iter()
                .map(|(name, value)| [&**name, value].join(OsStr::new("=")));
            let start = [
                "env".into(),
                "-C".into(),
                directory.clone().unwrap_or_default().into(),
            ];
            let words = start
                .into_iter()
                .chain(variables)
                .chain([program.into()])
                .chain(arguments[1..].iter().cloned());
            script.write_all(&Vec::from_iter(
                words.flat_map(|word: OsString| quoted(&word)),
            ))?;
            writeln!(
                script,
                " || {}",
                if self.has("--no-fail-fast") {
                    "failed=$?"
                } else {
                    "exit"
                }
            )?;
        }
        writeln!(script, "exit ${{failed:-0}}")?;
        script.persist(&path)?;
        Command::find(vec!["sh".into(), path.into()])
    }
}

/// As in `target/debug/app` and `target/debug/deps/app-HASH`.
fn is_in_debug_directory(command: &Command) -> bool {
    command
        .program
        .iter()
        .rev()
        .skip(1)
        .take(2)
        .any(|name| name == "debug")
}
