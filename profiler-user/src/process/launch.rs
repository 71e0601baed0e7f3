//! Starting a command, and holding it just before exec until the collector is ready.

mod command;

pub use command::{Command, find_program, in_path};

use super::quota::Quotas;
use super::usage::{FinalCounters, IoCounters};
use crate::{kernel::inheritance, status::Failure};
use anyhow::{Context, Result};
use lineheat_model::profile::Ending;
use rustix::{
    pipe::{PipeFlags, pipe_with},
    process::{Pid, WaitId, WaitIdOptions, WaitOptions, WaitStatus, wait, waitid, waitpid},
    thread::sched_getaffinity,
};
use std::{
    convert::Infallible,
    ffi::{CString, NulError, OsStr, c_char},
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::PathBuf,
    ptr,
    sync::Arc,
};

/// A forked command. If it is dropped before its release, it never runs.
pub struct Child {
    pub pid: Pid,
    /// How the command ended, once it has been reaped.
    pub ending: Option<Ending>,
    pub final_counters: FinalCounters,
    program: PathBuf,
    /// The pipe on which the child waits. A byte lets it exec, and closing the pipe makes it exit.
    gate: Option<File>,
    /// The pipe on which the child reports an `errno`. A successful exec closes it.
    exec_error: File,
}

impl Child {
    pub fn fork(command: &Command) -> Result<Self> {
        let exec = PreparedExec::of(command)?;
        let (gate_reader, gate_writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let (error_reader, error_writer) = pipe_with(PipeFlags::CLOEXEC)?;

        // SAFETY: the child makes only async-signal-safe calls, and ends in exec or `_exit`.
        let forked = unsafe { libc::fork() };
        if forked == 0 {
            drop(gate_writer);
            let Err(error) = exec.run_in_child(&gate_reader);
            let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
            let _ = rustix::io::write(&error_writer, &errno.to_ne_bytes());
            // SAFETY: `_exit` has no preconditions. Unlike `exit`, it does not run the parent's
            // exit handlers.
            unsafe { libc::_exit(127) };
        }
        let pid = Pid::from_raw(forked.max(0))
            .ok_or_else(io::Error::last_os_error)
            .context("cannot start a process")?;
        Ok(Self {
            pid,
            ending: None,
            final_counters: FinalCounters::default(),
            program: command.program.clone(),
            gate: Some(gate_writer.into()),
            exec_error: error_reader.into(),
        })
    }

    /// Lets the command exec, and returns once it has.
    pub fn release(&mut self) -> Result<()> {
        if let Some(mut gate) = self.gate.take() {
            // The write fails only if the child is gone, and then its error or its status says why.
            let _ = gate.write_all(&[1]);
        }
        let mut errno = [0; 4];
        if self.exec_error.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        let program = self.program.display();
        let error = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
        let failure = match error.kind() {
            // The program itself was found before the fork.
            io::ErrorKind::NotFound => {
                Failure::not_found(format!("cannot run {program}: its interpreter is missing"))
            }
            _ => Failure::not_executable(format!("cannot run {program}: {error}")),
        };
        Err(failure.into())
    }

    /// Reaps every child of lineheat's that has exited, including the command's orphans.
    pub fn reap(&mut self) {
        if self.ending.is_none() && self.has_exited() {
            self.reap_with_counters();
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == self.pid && self.ending.is_none() {
                self.ending = ending_of(status);
            }
        }
    }

    fn has_exited(&self) -> bool {
        let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(waitid(WaitId::Pid(self.pid), without_reaping), Ok(Some(_)))
    }

    /// Only root may read the I/O counters of a process that has exited. But reaping adds them to the parent's own,
    /// so their growth during that one call is the command's.
    fn reap_with_counters(&mut self) {
        self.final_counters.affinity = sched_getaffinity(Some(self.pid)).ok();
        self.final_counters.quotas = Quotas::of(self.pid.as_raw_pid() as u32);
        let before = IoCounters::of("self");
        if let Ok(Some((_, status))) = waitpid(Some(self.pid), WaitOptions::NOHANG) {
            self.ending = ending_of(status);
            let after = IoCounters::of("self");
            self.final_counters.io = after.zip(before).map(|(after, before)| after.since(before));
        }
    }
}

fn ending_of(status: WaitStatus) -> Option<Ending> {
    match status.exit_status() {
        Some(code) => Some(Ending::Exited(code as u8)),
        None => Some(Ending::Killed(status.terminating_signal()? as u8)),
    }
}

/// Everything that the child needs for its exec. It is prepared before the fork, because the child
/// of a threaded process must not allocate.
struct PreparedExec {
    program: CString,
    arguments: CStringArray,
    environment: CStringArray,
    directory: Option<CString>,
    input: Option<Arc<OwnedFd>>,
    output: Option<File>,
}

impl PreparedExec {
    fn of(command: &Command) -> Result<Self> {
        let mut variables = inheritance::environment();
        variables.retain(|(name, _)| command.variables.iter().all(|(set, _)| set != name));
        variables.extend(command.variables.iter().cloned());
        let assignments = variables
            .into_iter()
            .map(|(name, value)| [name, value].join(OsStr::new("=")));
        let output = if command.discards_output {
            let null = File::options().read(true).write(true).open("/dev/null");
            Some(null.context("cannot open /dev/null")?)
        } else {
            None
        };
        Ok(Self {
            program: c_string(&command.program)?,
            arguments: CStringArray::new(&command.arguments)?,
            environment: CStringArray::new(assignments)?,
            directory: command.directory.as_ref().map(c_string).transpose()?,
            input: command.input.clone(),
            output,
        })
    }

    /// Sets up the forked child, waits at the `gate`, and execs. This returns only on failure.
    fn run_in_child(&self, gate: &OwnedFd) -> io::Result<Infallible> {
        inheritance::restore();
        if let Some(output) = &self.output {
            // SAFETY: nothing in this process uses the descriptor that is replaced.
            unsafe { libc::dup2(output.as_raw_fd(), libc::STDOUT_FILENO) };
        }
        if let Some(input) = &self.input {
            // SAFETY: nothing in this process uses the descriptor that is replaced.
            unsafe { libc::dup2(input.as_raw_fd(), libc::STDIN_FILENO) };
        }
        let changed_directory = self
            .directory
            .as_deref()
            .map_or(Ok(()), rustix::process::chdir);
        // The child must stay alive while the collector attaches to it, so a failure waits too.
        wait_at_gate(gate)?;
        changed_directory?;
        // SAFETY: the path is a C string and both arrays are null-terminated lists of C strings,
        // all of which `self` keeps alive.
        unsafe {
            libc::execvpe(
                self.program.as_ptr(),
                self.arguments.pointers.as_ptr(),
                self.environment.pointers.as_ptr(),
            )
        };
        Err(io::Error::last_os_error())
    }
}

/// A null-terminated array of C strings, as exec takes it.
struct CStringArray {
    pointers: Vec<*const c_char>,
    /// This owns the memory that `pointers` point to.
    _strings: Vec<CString>,
}

impl CStringArray {
    fn new(texts: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Self, NulError> {
        let strings = texts
            .into_iter()
            .map(c_string)
            .collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<_> = strings.iter().map(|string| string.as_ptr()).collect();
        pointers.push(ptr::null());
        Ok(Self {
            pointers,
            _strings: strings,
        })
    }
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, NulError> {
    CString::new(text.as_ref().as_bytes())
}

/// Waits for the parent's byte. Fails if the parent closes the gate instead.
fn wait_at_gate(gate: &OwnedFd) -> io::Result<()> {
    match rustix::io::retry_on_intr(|| rustix::io::read(gate, &mut [0]))? {
        0 => Err(io::Error::from_raw_os_error(libc::ECANCELED)),
        _ => Ok(()),
    }
}
