//! The programs that cargo would have run: noting them as its runner, and making one command of them afterwards.

use crate::{kernel::inheritance, process::Command};
use anyhow::{Context, Result};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::Write,
    os::unix::ffi::OsStrExt,
    path::Path,
};

/// The name of the hidden command that is cargo's runner.
pub const RUNNER: &str = "cargo-runner";

/// One program, as cargo asked the runner to start it.
#[derive(Serialize, Deserialize)]
struct Launch {
    words: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    directory: OsString,
}

/// Appends the command `words` to the file `notes`, with the current environment and directory. This is all that the
/// runner does.
pub fn note_launch(notes: &Path, words: &[OsString]) -> Result<()> {
    let launch = Launch {
        words: words.to_vec(),
        variables: inheritance::environment(),
        directory: env::current_dir()?.into(),
    };
    let mut file = File::options().append(true).open(notes)?;
    Ok(file.write_all(&serde_json::to_vec(&launch)?)?)
}

/// Reads the commands that the runner noted, in cargo's order.
pub fn read(notes: &Path) -> Result<Vec<Command>> {
    let inherited = inheritance::environment();
    let text = fs::read(notes)?;
    let mut commands = Vec::new();
    for launch in serde_json::Deserializer::from_slice(&text).into_iter() {
        let Launch {
            words,
            mut variables,
            directory,
        } = launch?;
        // Only the variables that cargo set are needed, since the command inherits the rest.
        variables.retain(|variable| !inherited.contains(variable));
        let program = words.first().context("cargo named no program")?;
        commands.push(Command {
            program: Path::new(&directory).join(program),
            arguments: words,
            variables,
            directory: Some(directory.into()),
            discards_output: false,
            input: None,
        });
    }
    Ok(commands)
}

/// Returns one command that runs all of `commands` in turn, so that they are recorded as one run. Like cargo, it stops
/// at the first failure unless `keeps_going`. Its script is written in the directory `scratch`.
pub fn in_sequence(commands: &[Command], keeps_going: bool, scratch: &Path) -> Result<Command> {
    let on_failure = if keeps_going { "failed=$?" } else { "exit" };
    // The script holds environment variables, and a temporary file is readable by its owner alone.
    let mut script = tempfile::NamedTempFile::new_in(scratch)?;
    for command in commands {
        script.write_all(&shell_line(command))?;
        writeln!(script, " || {on_failure}")?;
    }
    writeln!(script, "exit ${{failed:-0}}")?;
    let path = scratch.join("programs.sh");
    script.persist(&path)?;
    Command::find(vec!["sh".into(), path.into()])
}

/// Spells a command for the shell, with `env` to set its directory and variables.
fn shell_line(command: &Command) -> Vec<u8> {
    let directory = command.directory.clone().unwrap_or_default();
    let mut words: Vec<OsString> = vec!["env".into(), "-C".into(), directory.into()];
    for (name, value) in &command.variables {
        words.push([name.as_os_str(), value].join(OsStr::new("=")));
    }
    words.push(command.program.clone().into());
    words.extend_from_slice(&command.arguments[1..]);

    let mut line = Vec::new();
    for word in words {
        line.extend(b" '");
        line.extend(word.as_bytes().replace("'", r"'\''"));
        line.push(b'\'');
    }
    line
}
