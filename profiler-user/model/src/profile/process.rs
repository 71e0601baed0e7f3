//! The threads and processes that were profiled.

use super::ProcessId;
use crate::event::is_task_id;
use bstr::BString;

/// One thread under one name. A thread that is renamed, or that execs, gets another row.
///
/// A row can also stand for all the tasks of a process that run one function, and is then named after that function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Thread {
    /// The process id, in lineheat's PID namespace.
    pub pid: u32,
    /// The thread id, in the same namespace. A group of tasks has a [made-up one](crate::event::task_id).
    pub tid: u32,
    /// The kernel's name for the thread, which has at most 15 bytes.
    pub name: String,
    /// The name of the process's main thread.
    pub process: String,
    /// The process's own row. It is `None` if the source does not follow processes.
    pub process_id: Option<ProcessId>,
}

impl Thread {
    /// Whether the row stands for a group of tasks.
    pub fn is_task_group(&self) -> bool {
        is_task_id(self.tid)
    }
}

/// One process while it ran one program. An exec ends a row and starts another with the same pid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    /// The process id, in lineheat's PID namespace.
    pub pid: u32,
    /// The row that forked or execed this one. It is `None` if that row was not profiled.
    pub parent: Option<ProcessId>,
    /// The kernel's name for the process.
    pub name: String,
    /// The command line. It is empty if the process ended before lineheat could read it.
    pub arguments: Vec<BString>,
    /// Nanoseconds from the start of the run to the fork or exec. It is `None` for an older process.
    pub start: Option<u64>,
    /// Nanoseconds from the start of the run to the exit or next exec. It is `None` if neither was seen.
    pub end: Option<u64>,
}
