//! Making one command of several programs, so that they are recorded as one run.
//!
//! The command is a shell script. lineheat does not start the programs itself, because its own code
//! would then be in the profile.

use super::launches::Launch;
use crate::{
    console::printable,
    process::{Command, find_program},
};
use anyhow::{Context, Result};
use bstr::ByteSlice;
use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, path::Path};

/// Returns the command that runs `launches` in turn. Like cargo, it stops at the first failure
/// unless it `keeps_going`. Its script is written in the private directory `scratch`.
pub fn command(launches: &[Launch], keeps_going: bool, scratch: &Path) -> Result<Command> {
    let stop = if keeps_going { "" } else { "exit $status" };
    let mut script = format!(
        r#"status=0
failed() {{ status=$?; printf 'lineheat: %s failed with status %s\n' "$1" $status >&2; {stop}
}}
"#
    )
    .into_bytes();
    for launch in launches {
        script.extend(shell_command(launch)?);
        script.extend(b" || failed ");
        script.extend(quoted(printable(launch.built.as_bytes())));
        script.push(b'\n');
    }
    script.extend(b"exit $status\n");
    let path = scratch.join("programs.sh");
    fs::write(&path, script).with_context(|| format!("cannot write {}", path.display()))?;
    Command::find(vec!["sh".into(), path.into()])
}

/// Spells a launch as `V0='value' env -i -C DIRECTORY -S "-- 'NAME'=${V0}" PROGRAM ARGUMENTS`.
///
/// A shell adds variables, and drops those with names such as `a-b`, so `env` builds the whole
/// environment anew. The values reach it through variables, since any user can read its arguments.
fn shell_command(launch: &Launch) -> Result<Vec<u8>> {
    let mut words = Vec::new();
    let mut assignments = b"--".to_vec();
    for (index, (name, value)) in launch.variables.iter().enumerate() {
        words.push([format!("V{index}=").into_bytes(), quoted(value)].concat());
        // These are the only escapes within the single quotes of `env -S`.
        let name = name.as_bytes().replace(r"\", r"\\").replace("'", r"\'");
        assignments.extend(b" '");
        assignments.extend(name);
        assignments.extend(format!("'=${{V{index}}}").bytes());
    }
    words.push(b"env -i -C".to_vec());
    words.push(quoted(&launch.directory));
    words.push(b"-S".to_vec());
    words.push(quoted(OsStr::from_bytes(&assignments)));

    // A missing runner is reported now, before any program has run.
    launch.program()?;
    if launch.words[0].as_bytes().contains(&b'=') {
        // `env` would take this path for an assignment. `nice -n0` runs it and changes nothing.
        words.push(quoted(find_program("nice".as_ref())?));
        words.push(b"-n0".to_vec());
    }
    words.extend(launch.words.iter().map(quoted));
    Ok(words.join(&b' '))
}

/// Quotes a word for the shell. The crate shell-words does that only for UTF-8.
fn quoted(word: impl AsRef<OsStr>) -> Vec<u8> {
    let escaped = word.as_ref().as_bytes().replace("'", r"'\''");
    [b"'", &escaped[..], b"'"].concat()
}
