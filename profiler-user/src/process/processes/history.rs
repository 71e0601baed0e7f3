//! The rows that threads and processes have in a profile.
//!
//! A thread gets its row with its first cost. A process gets one at its fork, and another at each
//! exec, but only where the source has asked for that with [`Processes::keep_history`].

use super::{LiveThread, Processes};
use crate::process::{Change, CodeId, Task};
use bstr::ByteSlice;
use lineheat_model::profile::{Process, ProcessId, Profile, Thread, ThreadId};
use rustc_hash::FxHashSet;

impl Processes {
    /// Gives processes rows in the profile from now on, each with its parent, start and end.
    pub fn keep_history(&mut self) {
        self.keeps_history = true;
    }

    /// Applies a change, and enters it in the profile's table of processes. `time` is in nanoseconds
    /// since the start of the run, and is `None` before that.
    pub fn apply_with_history(&mut self, change: Change, time: Option<u64>, profile: &mut Profile) {
        if !self.keeps_history {
            return self.apply(change);
        }
        match change {
            Change::Fork { child, parent } if child.pid != parent.pid => {
                let parent_row = self.process_id(parent, profile);
                self.apply(change);
                self.add_process_row(child, parent_row, time, profile);
            }
            Change::Exec(task, _) => {
                let earlier_row = self.process_id(task, profile);
                self.apply(change);
                if let Some(row) = earlier_row {
                    profile.processes[row].end = time;
                }
                self.add_process_row(task, earlier_row, time, profile);
            }
            Change::Rename(task, name) if task.tid == task.pid => {
                self.apply(change);
                if let Some(row) = self.followed(task).and_then(|process| process.row) {
                    profile.processes[row].name = name.to_str_lossy().into_owned();
                }
            }
            Change::Exit(task) => {
                self.apply(change);
                if self.has_ended(task.pid)
                    && let Some(row) = self.process_id(task, profile)
                {
                    profile.processes[row].end = time;
                }
            }
            _ => self.apply(change),
        }
    }

    /// Returns the row of the thread's process. A process that is older than the recording gets its
    /// row at the first call.
    fn process_id(&mut self, task: Task, profile: &mut Profile) -> Option<ProcessId> {
        let known = self.followed(task).filter(|_| self.keeps_history)?.row;
        known.or_else(|| self.add_process_row(task, None, None, profile))
    }

    /// Returns `None` if the process is not followed.
    fn add_process_row(
        &mut self,
        task: Task,
        parent: Option<ProcessId>,
        start: Option<u64>,
        profile: &mut Profile,
    ) -> Option<ProcessId> {
        self.followed(task)?;
        let row = profile.processes.push(Process {
            pid: task.pid,
            parent,
            name: self.thread_name(task.pid),
            arguments: Vec::new(),
            start,
            end: None,
        });
        self.processes.get_mut(&task.pid)?.row = Some(row);
        Some(row)
    }

    /// Returns the thread's row in `profile`, and adds that row at the first call.
    pub fn thread_id(&mut self, task: Task, profile: &mut Profile) -> ThreadId {
        if let Some(row) = self.threads.get(&task.tid).and_then(|thread| thread.row) {
            return row;
        }
        let name = self.thread_name(task.tid);
        let process_id = self.process_id(task, profile);
        let row = profile.threads.push(Thread {
            pid: task.pid,
            tid: task.tid,
            name: name.clone(),
            process: self.thread_name(task.pid),
            process_id,
        });
        let thread = self.threads.entry(task.tid);
        let thread = thread.or_insert_with(|| LiveThread::new(task.pid, name));
        thread.row = Some(row);
        row
    }

    fn thread_name(&self, tid: u32) -> String {
        match self.threads.get(&tid) {
            Some(thread) => thread.name.clone(),
            None => self.code_cache.host.thread_name(tid),
        }
    }

    /// Forgets the rows that threads, processes and code have in `profile`, so that another profile
    /// can be filled. Returns the code that is still mapped.
    pub fn detach_from(&mut self, profile: &Profile) -> FxHashSet<CodeId> {
        // A thread whose start was never reported will have no exit to remove it either.
        self.threads.retain(|tid, thread| {
            let process = self.processes.get(&thread.pid);
            process.is_some_and(|process| process.threads.contains(tid))
        });
        for thread in self.threads.values_mut() {
            thread.row = None;
        }
        let mut mapped = FxHashSet::default();
        for process in self.processes.values_mut() {
            process.row = None;
            let mapped_code = process.mappings.iter().map(|mapping| &mapping.code);
            for code in mapped_code.chain(&process.jit) {
                code.detach_from(profile);
                mapped.insert(code.id);
            }
        }
        for code in self.code_cache.all() {
            code.detach_from(profile);
        }
        mapped
    }
}
