//! A command to run: parsing its line, and finding its program as a shell would.

use crate::{kernel, status::Failure};
use anyhow::{Context, Result};
use rustix::fs::{Access, access};
use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
};

#[derive(Clone)]
pub struct Command {
    /// The file to run.
    pub program: PathBuf,
    /// The arguments, starting with the program's name.
    pub arguments: Vec<OsString>,
    /// The variables to set on top of lineheat's own environment.
    pub variables: Vec<(OsString, OsString)>,
    /// The working directory, if it differs from lineheat's.
    pub directory: Option<PathBuf>,
    /// Whether standard output goes to `/dev/null`.
    pub discards_output: bool,
    /// The standard input, if it differs from lineheat's.
    pub input: Option<Arc<OwnedFd>>,
}

impl Command {
    /// Finds the program as a shell would, and fails as one would.
    pub fn find(arguments: Vec<OsString>) -> Result<Self> {
        let name = arguments.first().context(Failure::usage(
            "the command is empty; give one, as in -c './app'",
        ))?;
        Ok(Self {
            program: find_program(name)?,
            arguments,
            variables: Vec::new(),
            directory: None,
            discards_output: false,
            input: None,
        })
    }

    /// Returns the line that the shell runs, if this command is `sh -c LINE`.
    pub fn shell_line(&self) -> Option<&OsStr> {
        match &self.arguments[..] {
            [shell, flag, line] if shell == "sh" && flag == "-c" => Some(line),
            _ => None,
        }
    }

    /// Splits `line` into words, or passes it to `sh -c` if it uses any feature of a shell besides
    /// quoting.
    pub fn parse(line: &str) -> Result<Self> {
        let words = if needs_shell(line) {
            ["sh", "-c", line].map(str::to_owned).to_vec()
        } else {
            shell_words::split(line)
                .context(Failure::usage("cannot split the command; check its quotes"))?
        };
        Self::find(words.into_iter().map(OsString::from).collect())
    }
}

fn needs_shell(line: &str) -> bool {
    let first_word = line.split_whitespace().next().unwrap_or_default();
    is_assignment(first_word) || first_word == "exec" || has_shell_syntax(line)
}

fn is_assignment(word: &str) -> bool {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
    word.split_once('=').is_some_and(|(name, _)| is_name(name))
}

/// Whether `line` has an operator, a glob or an expansion that no quote or backslash protects.
fn has_shell_syntax(line: &str) -> bool {
    let mut quote = None;
    let mut characters = line.trim().chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => drop(characters.next()),
            (_, '$' | '`') => return true,
            (None, '|' | '&' | ';' | '<' | '>' | '(' | ')' | '*' | '?' | '[' | '~' | '\n') => {
                return true;
            }
            _ => {}
        }
    }
    false
}

/// Finds an executable file by its path, or by its name in `PATH`. The error has the exit status
/// that a shell would give.
pub fn find_program(name: &OsStr) -> Result<PathBuf> {
    let is_path = name.as_encoded_bytes().contains(&b'/');
    let candidates = if is_path {
        vec![name.into()]
    } else {
        files_in_path(name)
    };
    let mut first_error = None;
    for candidate in candidates {
        match check_executable(&candidate) {
            Ok(()) => return Ok(candidate),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    let name = name.display();
    if let Some(error) = first_error
        && error.kind() != io::ErrorKind::NotFound
    {
        let message = format!("cannot run {name}: {error}; name an executable file");
        return Err(Failure::not_executable(message).into());
    }
    let reason = if is_path {
        "no such file; check the path".to_owned()
    } else if kernel::has_path_of_sudo() {
        format!(
            "not found in PATH, which sudo replaces; give its path, as in \"$(command -v {name})\""
        )
    } else {
        format!("not found in PATH; give its path, as in ./{name}")
    };
    Err(Failure::not_found(format!("cannot run {name}: {reason}")).into())
}

fn files_in_path(name: &OsStr) -> Vec<PathBuf> {
    let directories = env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
    // An empty entry means the working directory. The leading `.` keeps a slash in that path, so
    // that exec does not search again.
    env::split_paths(&directories)
        .map(|directory| Path::new(".").join(directory).join(name))
        .filter(|path| path.is_file())
        .collect()
}

fn check_executable(path: &Path) -> io::Result<()> {
    access(path, Access::EXEC_OK)?;
    if path.is_dir() {
        return Err(io::Error::from_raw_os_error(libc::EISDIR));
    }
    Ok(())
}

/// Returns the program of this name in `PATH` if `binary` does not exist, and otherwise `binary`
/// itself.
pub fn in_path(binary: &Path) -> PathBuf {
    if !binary.exists()
        && let Ok(program) = find_program(binary.as_os_str())
    {
        return program;
    }
    binary.to_owned()
}

#[cfg(test)]
mod tests {
    use super::needs_shell;

    #[test]
    fn only_operators_call_for_a_shell() {
        for line in [
            "a | b", "a > f", "a; b", "a \"$X\"", "X=1 a", "a *.c", "a ~/f", "a\nb",
        ] {
            assert!(needs_shell(line), "{line}");
        }
        for line in [
            "a b",
            "a 'x | $y'",
            "a \"x; y\"",
            r"a \;",
            "a --x=1",
            "./x=1",
            "a\n",
        ] {
            assert!(!needs_shell(line), "{line}");
        }
    }
}
