//! Starting a command, and holding it just before exec until the collector is ready.

use crate::{
    kernel::{self, inheritance},
    status::Failure,
};
use anyhow::{Context, Result};
use lineheat_model::profile::Ending;
use rustix::{
    fs::{Access, access},
    pipe::{PipeFlags, pipe_with},
    process::{Pid, WaitOptions, wait},
};
use std::{
    env,
    ffi::{CString, OsStr, OsString, c_char},
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
    path::{Path, PathBuf},
    ptr,
    sync::Arc,
};

#[derive(Clone)]
pub struct Command {
    /// The file to run.
    pub program: PathBuf,
    /// Starting with the program's name.
    pub arguments: Vec<OsString>,
    /// Set on top of lineheat's own environment.
    pub variables: Vec<(OsString, OsString)>,
    /// Where it runs, if not here.
    pub directory: Option<PathBuf>,
    /// Whether its standard output leads to `/dev/null`.
    pub discards_output: bool,
    /// Its standard input, if that is not lineheat's own.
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

    /// What the shell is given to run, if this is `sh -c`.
    pub fn shell_line(&self) -> Option<&OsStr> {
        match &self.arguments[..] {
            [shell, flag, line] if shell == "sh" && flag == "-c" => Some(line),
            _ => None,
        }
    }

    /// Splits `line` into words, or leaves it to `sh` if it needs more than that.
    pub fn parse(line: &str) -> Result<Self> {
        let words = match needs_shell(line) {
            true => ["sh", "-c", line].map(str::to_owned).to_vec(),
            false => shell_words::split(line)
                .context(Failure::usage("cannot split the command; check its quotes"))?,
        };
        Self::find(words.into_iter().map(OsString::from).collect())
    }
}

fn needs_shell(line: &str) -> bool {
    let first_word = line.split_whitespace().next().unwrap_or_default();
    let assigns = first_word
        .split_once('=')
        .is_some_and(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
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
    assigns || first_word == "exec"
}

pub fn find_program(name: &OsStr) -> Result<PathBuf> {
    let is_path = name.as_encoded_bytes().contains(&b'/');
    let candidates: Vec<PathBuf> = match is_path {
        true => vec![name.into()],
        false => {
            let search = env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
            let candidates = env::split_paths(&search)
                .map(|directory| Path::new(".").join(directory).join(name));
            candidates.filter(|path| path.is_file()).collect()
        }
    };
    let fault = |path: &PathBuf| match access(path, Access::EXEC_OK) {
        Ok(()) => path
            .is_dir()
            .then(|| io::Error::from_raw_os_error(libc::EISDIR)),
        Err(error) => Some(error.into()),
    };
    if let Some(program) = candidates.iter().find(|path| fault(path).is_none()) {
        return Ok(program.clone());
    }
    let name = name.display();
    Err(match candidates.first().and_then(fault).filter(|error| error.kind() != io::ErrorKind::NotFound) {
        Some(error) => Failure::not_executable(format!("cannot run {name}: {error}; name an executable file")),
        None if is_path => Failure::not_found(format!("cannot run {name}: no such file; check the path")),
        None if kernel::has_path_of_sudo() => Failure::not_found(format!(
            "cannot run {name}: not found in PATH, which sudo replaces; give its path, as in \"$(command -v {name})\""
        )),
        None => Failure::not_found(format!("cannot run {name}: not found in PATH; give its path, as in ./{name}")),
    }
    .into())
}

/// A bare name that is no file here may be a program's.
pub fn in_path(binary: &Path) -> PathBuf {
    (!binary.exists())
        .then(|| find_program(binary.as_os_str()).ok())
        .flatten()
        .unwrap_or_else(|| binary.to_owned())
}

/// A forked command. If it is dropped before its release, it never runs.
pub struct Child {
    pub pid: Pid,
    /// How the command ended, once it has been reaped.
    pub ending: Option<Ending>,
    program: PathBuf,
    gate: Option<File>,
    exec_error: File,
}

impl Child {
    pub fn fork(command: &Command) -> Result<Self> {
        let c_string = |text: OsString| CString::new(text.into_vec());
        let program = c_string(command.program.clone().into())?;
        let arguments = command
            .arguments
            .iter()
            .cloned()
            .map(c_string)
            .collect::<Result<Vec<_>, _>>()?;
        let inherited = inheritance::environment().into_iter();
        let inherited =
            inherited.filter(|(name, _)| command.variables.iter().all(|(set, _)| set != name));
        let variables = inherited.chain(command.variables.iter().cloned());
        let variables =
            variables.map(|(name, value)| c_string([name, value].join(OsStr::new("="))));
        let variables = variables.collect::<Result<Vec<_>, _>>()?;
        let argv = pointers(&arguments);
        let envp = pointers(&variables);
        let directory = command
            .directory
            .clone()
            .map(|path| c_string(path.into()))
            .transpose()?;
        let null = command
            .discards_output
            .then(|| File::options().read(true).write(true).open("/dev/null"));
        let null = null.transpose().context("cannot open /dev/null")?;
        let (gate_out, gate_in) = pipe_with(PipeFlags::CLOEXEC)?;
        let (error_out, error_in) = pipe_with(PipeFlags::CLOEXEC)?;

        // SAFETY: the child makes only async-signal-safe calls, and ends in exec or _exit.
        let forked = unsafe { libc::fork() };
        if forked == 0 {
            inheritance::restore();
            drop(gate_in);
            if let Some(null) = &null {
                // SAFETY: nothing in this process uses the descriptor that is replaced.
                unsafe { libc::dup2(null.as_raw_fd(), libc::STDOUT_FILENO) };
            }
            if let Some(input) = &command.input {
                // SAFETY: nothing in this process uses the descriptor that is replaced.
                unsafe { libc::dup2(input.as_raw_fd(), libc::STDIN_FILENO) };
            }
            let moved = directory.as_deref().map_or(Ok(()), rustix::process::chdir);
            let error = wait_at_gate(&gate_out)
                .and(moved.map_err(Into::into))
                .err()
                .unwrap_or_else(|| {
                    // SAFETY: the strings and the null-terminated lists of them are alive.
                    unsafe { libc::execvpe(program.as_ptr(), argv.as_ptr(), envp.as_ptr()) };
                    io::Error::last_os_error()
                });
            let _ = rustix::io::write(
                &error_in,
                &error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes(),
            );
            // SAFETY: it ends the process without running the parent's exit handlers.
            unsafe { libc::_exit(127) };
        }
        let pid = Pid::from_raw(forked.max(0))
            .ok_or_else(io::Error::last_os_error)
            .context("cannot start a process")?;
        Ok(Self {
            pid,
            ending: None,
            program: command.program.clone(),
            gate: Some(gate_in.into()),
            exec_error: error_out.into(),
        })
    }

    /// Lets the command exec, and returns once it has.
    pub fn release(&mut self) -> Result<()> {
        // If the child is gone, its error or its status says why.
        let _ = self.gate.take().map(|mut gate| gate.write_all(&[1]));
        let mut errno = [0; 4];
        if self.exec_error.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        let program = self.program.display();
        let error = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
        Err(match error.kind() {
            io::ErrorKind::NotFound => {
                Failure::not_found(format!("cannot run {program}: its interpreter is missing"))
            }
            _ => Failure::not_executable(format!("cannot run {program}: {error}")),
        }
        .into())
    }

    /// Reaps every child of lineheat's that has exited, among which are the command's orphans.
    pub fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == self.pid && self.ending.is_none() {
                let exited = status
                    .exit_status()
                    .map(|status| Ending::Exited(status as u8));
                self.ending = exited.or(status
                    .terminating_signal()
                    .map(|signal| Ending::Killed(signal as u8)));
            }
        }
    }
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings
        .iter()
        .map(|string| string.as_ptr())
        .chain([ptr::null()])
        .collect()
}

fn wait_at_gate(gate: &OwnedFd) -> io::Result<()> {
    match rustix::io::retry_on_intr(|| rustix::io::read(gate, &mut [0]))? {
        0 => Err(io::Error::from_raw_os_error(libc::ECANCELED)),
        _ => Ok(()),
    }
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
