//! The programs that cargo would have run: noting each as cargo's runner, and reading the notes.
//!
//! lineheat and its runner share a private scratch directory. It holds a link to lineheat, the
//! runner's [`Instructions`], and the runner's notes.

use super::runners::Runner;
use crate::{
    kernel::inheritance,
    process::{Command, find_program},
    status::Failure,
};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::Write,
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process,
};

/// The name of the hidden command that is cargo's runner.
pub const RUNNER: &str = "cargo-runner";
/// The link through which cargo starts the runner, which tells the runner where the directory is.
const LINK: &str = "lineheat";
const INSTRUCTIONS: &str = "instructions.json";
const NOTES: &str = "launches.json";
/// This file exists once a doctest has run.
const DOCTEST_MARK: &str = "doctests";
/// The file name that rustdoc gives to every doctest. Cargo's own tests have a hash in theirs.
const DOCTEST_PROGRAM: &str = "rust_out";

/// The facts that the runner needs in order to undo lineheat's changes to cargo's settings.
#[derive(Serialize, Deserialize)]
pub struct Instructions {
    /// The user's own runners.
    pub runners: Vec<Runner>,
    /// The variables that lineheat set for cargo, each with the user's own value if there is one.
    pub original_variables: HashMap<String, Option<OsString>>,
    pub may_run_doctests: bool,
}

/// The command line of the runner, up to the number of the user's own runner.
pub fn runner_line(scratch: &Path) -> String {
    format!("{} {RUNNER} --as-root", scratch.join(LINK).display())
}

impl Instructions {
    /// Prepares the directory `scratch` for the runner.
    pub fn write(&self, scratch: &Path) -> Result<()> {
        symlink(env::current_exe()?, scratch.join(LINK))?;
        fs::write(scratch.join(INSTRUCTIONS), serde_json::to_vec(self)?)?;
        fs::write(scratch.join(NOTES), "")?;
        Ok(())
    }
}

/// One program, as cargo would have started it.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    /// The program that cargo built.
    pub built: OsString,
    /// The whole command, which starts with the user's runner if there is one.
    pub words: Vec<OsString>,
    /// The whole environment.
    pub variables: Vec<(OsString, OsString)>,
    pub directory: OsString,
}

impl Launch {
    /// The launch that cargo is asking this process for, behind the user's runner of this number.
    fn of(words: &[OsString], runner: usize, instructions: &Instructions) -> Result<Self> {
        let built = words.first().context("cargo named no program")?.clone();
        let runner = instructions.runners.get(runner).context("no such runner")?;
        let mut variables = Vec::new();
        for (name, value) in inheritance::environment() {
            let original = instructions
                .original_variables
                .get(&*name.to_string_lossy());
            if let Some(value) = original.cloned().unwrap_or(Some(value)) {
                variables.push((name, value));
            }
        }
        Ok(Self {
            built,
            words: [runner, words].concat(),
            variables,
            directory: env::current_dir()?.into(),
        })
    }

    /// Finds the file to run. Cargo looks for a runner in the `PATH` that the runner will have.
    pub fn program(&self) -> Result<PathBuf> {
        let name = &self.words[0];
        let directory = Path::new(&self.directory);
        let mut candidates = Vec::new();
        if name.as_encoded_bytes().contains(&b'/') {
            candidates.push(directory.join(name));
        } else if let Some((_, path)) = self.variables.iter().find(|(name, _)| name == "PATH") {
            candidates.extend(env::split_paths(path).map(|entry| directory.join(entry).join(name)));
        } else {
            candidates.push(name.into());
        }
        let mut found = candidates.iter().map(|path| find_program(path.as_ref()));
        found.find_map(Result::ok).with_context(|| {
            Failure::not_found(format!(
                "cannot run {}: no such executable file; check `runner` in cargo's configuration",
                name.display()
            ))
        })
    }

    pub fn into_command(self) -> Result<Command> {
        Ok(Command {
            program: self.program()?,
            arguments: self.words,
            variables: self.variables,
            directory: Some(self.directory.into()),
            discards_output: false,
            input: None,
        })
    }

    /// Replaces this process by the program, and returns only on failure.
    fn exec(self) -> Result<()> {
        inheritance::restore();
        let error = process::Command::new(&self.words[0])
            .args(&self.words[1..])
            .env_clear()
            .envs(self.variables)
            .exec();
        Err(error).with_context(|| format!("cannot run {}", self.words[0].display()))
    }
}

/// Does the work of cargo's runner for the command `words`, which is to note it for later.
///
/// A doctest is run at once instead. rustdoc deletes it when the runner returns, and only rustdoc
/// knows whether it is meant to fail.
pub fn act_as_runner(runner: usize, words: &[OsString]) -> Result<()> {
    let link = PathBuf::from(env::args_os().next().unwrap_or_default());
    let text = fs::read(link.with_file_name(INSTRUCTIONS))
        .context("only `cargo lineheat` can start this command")?;
    let instructions: Instructions = serde_json::from_slice(&text)?;
    let launch = Launch::of(words, runner, &instructions)?;
    let file_name = Path::new(&launch.built).file_name();
    if instructions.may_run_doctests && file_name == Some(OsStr::new(DOCTEST_PROGRAM)) {
        fs::write(link.with_file_name(DOCTEST_MARK), "")?;
        return launch.exec();
    }
    let notes = link.with_file_name(NOTES);
    let mut file = File::options().append(true).open(notes)?;
    Ok(file.write_all(&serde_json::to_vec(&launch)?)?)
}

/// Reads the launches that the runner noted, in cargo's order.
pub fn read(scratch: &Path) -> Result<Vec<Launch>> {
    let text = fs::read(scratch.join(NOTES))?;
    let launches = serde_json::Deserializer::from_slice(&text).into_iter();
    Ok(launches.collect::<Result<_, _>>()?)
}

pub fn has_run_doctests(scratch: &Path) -> bool {
    scratch.join(DOCTEST_MARK).exists()
}
