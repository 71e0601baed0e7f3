//! Reads the arguments of each process in the profile from `/proc`, while that process is alive.
//!
//! The kernel's records give only a process's name, which does not tell one run of a compiler from
//! another. Another source adds the rows of the processes, and this one fills in their arguments.

use super::{Next, Source};
use crate::{kernel::tasks, stacks::Recorder};
use anyhow::Result;
use bstr::{BString, ByteSlice};
use lineheat_model::profile::{Id, Process, ProcessId};
use std::{
    fs::{self, File},
    io::Read,
    os::fd::BorrowedFd,
    time::Duration,
};

/// A longer command line is truncated.
const MAX_BYTES_PER_PROCESS: u64 = 32 << 10;
/// Once the command lines of a run take this much memory, later processes get none.
const MAX_BYTES_PER_RUN: usize = 16 << 20;
/// The kernel reports an exec before it has set up the new arguments, so a first try can be too early.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);
const MAX_TRIES: u32 = 20;

pub struct CommandLines {
    /// Whether `/proc` numbers processes as lineheat's PID namespace does.
    is_proc_usable: bool,
    /// How many rows of the profile's process table have been seen.
    seen_rows: usize,
    unread: Vec<UnreadProcess>,
    stored_bytes: usize,
}

struct UnreadProcess {
    row: ProcessId,
    tries: u32,
}

impl CommandLines {
    pub fn new() -> Self {
        Self {
            is_proc_usable: tasks::has_own_proc(),
            seen_rows: 0,
            unread: Vec::new(),
            stored_bytes: 0,
        }
    }
}

impl Source for CommandLines {
    fn start(&mut self, _now: u64) -> Result<()> {
        Ok(())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn poll(&mut self, recorder: &mut Recorder) -> Result<Next> {
        let processes = &mut recorder.builder.profile.processes;
        if self.is_proc_usable && self.stored_bytes < MAX_BYTES_PER_RUN {
            let new_rows = (self.seen_rows..processes.len()).map(ProcessId::new);
            self.unread
                .extend(new_rows.map(|row| UnreadProcess { row, tries: 0 }));
            self.seen_rows = processes.len();
        }
        self.unread.retain_mut(|unread| {
            let process = &mut processes[unread.row];
            if process.end.is_some() {
                return false;
            }
            let Some(arguments) = read_arguments(process) else {
                unread.tries += 1;
                return unread.tries < MAX_TRIES;
            };
            for argument in &arguments {
                self.stored_bytes += size_of::<BString>() + argument.len();
            }
            process.arguments = arguments;
            false
        });
        Ok(Next::PollWithin(if self.unread.is_empty() {
            Duration::MAX
        } else {
            RETRY_INTERVAL
        }))
    }
}

/// Returns `None` if the arguments are not there yet, or belong to a later exec than the row's.
fn read_arguments(process: &Process) -> Option<Vec<BString>> {
    let pid = process.pid;
    let mut line = Vec::new();
    let file = File::open(format!("/proc/{pid}/cmdline")).ok()?;
    file.take(MAX_BYTES_PER_PROCESS)
        .read_to_end(&mut line)
        .ok()?;
    // An exec changes the name before the arguments. So if the name is still the row's after the
    // arguments were read, those are the row's too.
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    let is_same_program = name.strip_suffix(b"\n")?.to_str_lossy() == process.name;
    if line.is_empty() || !is_same_program {
        return None;
    }
    let line = line.strip_suffix(b"\0").unwrap_or(&line);
    Some(line.split_str("\0").map(BString::from).collect())
}
