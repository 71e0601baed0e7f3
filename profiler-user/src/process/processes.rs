//! The processes and threads that are being profiled, kept up to date change by change.
//!
//! A process is *followed* if its costs are wanted. That is a descendant of the target, any process
//! in a system-wide recording, or under `-d` a process that maps a selected file.

mod history;
mod mapping;
#[cfg(test)]
mod tests;

use super::{
    Change, Code, Host, Mapping, MappingRecord, Mappings, Task, code::CodeCache,
    selection::Selection,
};
use bstr::ByteSlice;
use lineheat_model::profile::{ProcessId, ThreadId};
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, collections::VecDeque, rc::Rc};

/// A thread is remembered for this long after its exit is reported, because it goes on using CPU time
/// in the kernel.
const LINGER_NS: u64 = 2_000_000_000;

/// One process, from one exec to the next.
#[derive(Clone, Default)]
pub struct LiveProcess {
    /// The mappings are shared with the parent until either process maps something.
    pub mappings: Rc<Mappings>,
    pub followed: bool,
    /// A number that names this address space. It is never 0.
    pub image: u32,
    /// Whether an address has held two different pieces of code, or holds code that its build-id does
    /// not identify. The BPF sampler cannot count such a process by itself.
    pub remapped: bool,
    /// The first file that the process mapped, which is its program.
    program: Option<Rc<Code>>,
    /// Stands for all the code that the process generates at run time.
    jit: Option<Rc<Code>>,
    threads: Vec<u32>,
    /// The id of the process's container, which is shared with the parent until either process execs.
    container: Rc<OnceCell<Option<String>>>,
    /// The process's row in the profile, once it has one.
    row: Option<ProcessId>,
}

impl LiveProcess {
    /// Returns the first executable mapping of the process's program.
    pub fn program_mapping(&self) -> Option<&Mapping> {
        let program = self.program.as_ref()?;
        let mut mappings = self.mappings.iter();
        mappings.find(|mapping| mapping.code.id == program.id)
    }

    pub fn threads(&self) -> &[u32] {
        &self.threads
    }
}

struct LiveThread {
    pid: u32,
    name: String,
    /// The thread's row in the profile, once it has one under its present name.
    row: Option<ThreadId>,
    has_exited: bool,
}

impl LiveThread {
    fn new(pid: u32, name: String) -> Self {
        Self {
            pid,
            name,
            row: None,
            has_exited: false,
        }
    }
}

struct ReportedExit {
    tid: u32,
    /// The time of the first call of `tidy` after the exit.
    noticed_at: Option<u64>,
}

pub struct Processes {
    /// The processes by id. Under `-d` it also holds those that are not followed, since they may yet be.
    processes: FxHashMap<u32, LiveProcess>,
    threads: FxHashMap<u32, LiveThread>,
    code_cache: CodeCache,
    selection: Option<Selection>,
    follows_all: bool,
    keeps_history: bool,
    /// The command's process, while it still runs lineheat's own code and has yet to exec.
    awaited: Option<u32>,
    /// The threads that have exited and are still remembered, oldest first.
    exits: VecDeque<ReportedExit>,
    latest_image: u32,
    /// The threads that are new or renamed, or whose process's `followed` or `remapped` has changed.
    /// The BPF sampler takes this list to update its decisions.
    pub changed: Vec<u32>,
}

impl Processes {
    pub fn new(host: Box<dyn Host>) -> Self {
        Self {
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            code_cache: CodeCache::new(host),
            selection: None,
            follows_all: false,
            keeps_history: false,
            awaited: None,
            exits: VecDeque::new(),
            latest_image: 0,
            changed: Vec::new(),
        }
    }

    /// Follows `pid` from its next exec on.
    pub fn await_exec(&mut self, pid: u32) {
        self.awaited = Some(pid);
    }

    /// Follows the processes that map a selected file, instead of a target's descendants.
    pub(super) fn select(&mut self, selection: Selection) {
        self.selection = Some(selection);
    }

    /// Follows every process.
    pub fn follow_all(&mut self) {
        self.follows_all = true;
    }

    /// Returns whether a process that is found running should be adopted.
    pub fn wants(&self, pid: u32, parent: impl FnOnce() -> Option<u32>) -> bool {
        let is_followed = |pid| self.followed(Task { pid, tid: pid }).is_some();
        self.tracks_every_process()
            || is_followed(pid)
            || self.awaited == Some(pid)
            || parent().is_some_and(is_followed)
    }

    fn tracks_every_process(&self) -> bool {
        self.follows_all || self.selection.is_some()
    }

    /// Takes in a process as it is now, without the changes that led there.
    pub fn adopt<'a>(
        &mut self,
        pid: u32,
        threads: &[u32],
        mappings: impl Iterator<Item = MappingRecord<'a>>,
    ) {
        if !self.processes.contains_key(&pid) {
            self.start_empty_image(pid);
        }
        for &tid in threads {
            let known = self.threads.get(&tid);
            if known.is_none_or(|thread| thread.pid != pid) {
                self.add_thread(Task { pid, tid }, self.code_cache.host.thread_name(tid));
            }
        }
        let task = Task {
            pid,
            tid: threads.first().copied().unwrap_or(pid),
        };
        for record in mappings {
            self.map(task, record);
        }
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Fork { child, parent } => self.fork(child, parent),
            Change::Exec(task, name) => self.exec(task, name),
            Change::Rename(task, name) => {
                if let Some(thread) = self.threads.get_mut(&task.tid) {
                    thread.name = name.to_str_lossy().into_owned();
                    thread.row = None;
                    self.changed.push(task.tid);
                }
            }
            Change::Map(task, record) => self.map(task, record),
            Change::Exit(task) => {
                if let Some(thread) = self.threads.get_mut(&task.tid) {
                    thread.has_exited = true;
                    self.exits.push_back(ReportedExit {
                        tid: task.tid,
                        noticed_at: None,
                    });
                }
            }
        }
    }

    fn fork(&mut self, child: Task, parent: Task) {
        // The kernel reuses ids, so an earlier thread or process may still be remembered under these.
        self.forget_thread(child.tid);
        if child.pid != parent.pid {
            self.processes.remove(&child.pid);
            if let Some(process) = self.processes.get(&parent.pid) {
                let copy = LiveProcess {
                    jit: None,
                    threads: Vec::new(),
                    row: None,
                    ..process.clone()
                };
                self.start_image(child.pid, copy);
            }
        }
        let name = self.threads.get(&parent.tid).map(|thread| &thread.name);
        self.add_thread(child, name.cloned().unwrap_or_default());
    }

    fn exec(&mut self, task: Task, name: &[u8]) {
        let is_command = self.awaited.take_if(|pid| *pid == task.pid).is_some();
        let is_tracked = is_command || self.followed(task).is_some() || self.tracks_every_process();
        // The pid is 0 for a process outside lineheat's PID namespace.
        if is_tracked && task.pid != 0 {
            self.start_empty_image(task.pid);
            self.add_thread(task, name.to_str_lossy().into_owned());
        }
    }

    fn start_empty_image(&mut self, pid: u32) {
        let process = LiveProcess {
            followed: self.selection.is_none(),
            ..LiveProcess::default()
        };
        self.start_image(pid, process);
    }

    /// Gives `pid` a new address space, and forgets the threads that it had in the old one.
    fn start_image(&mut self, pid: u32, mut process: LiveProcess) {
        self.latest_image = self.latest_image.checked_add(1).unwrap_or(1);
        process.image = self.latest_image;
        process.remapped = false;
        if let Some(earlier) = self.processes.insert(pid, process) {
            for tid in earlier.threads {
                self.threads.remove(&tid);
            }
        }
    }

    fn add_thread(&mut self, task: Task, name: String) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.threads.push(task.tid);
            self.threads
                .insert(task.tid, LiveThread::new(task.pid, name));
            self.changed.push(task.tid);
        }
    }

    /// Forgets the threads that exited a while before `now`, which is in nanoseconds. Then it closes
    /// the files that nothing maps and nothing has hit, unless `is_needed` says that hits in them are
    /// still to come.
    pub fn tidy(&mut self, now: u64, is_needed: impl Fn(&Code) -> bool) {
        let newest_first = self.exits.iter_mut().rev();
        for exit in newest_first.take_while(|exit| exit.noticed_at.is_none()) {
            exit.noticed_at = Some(now);
        }
        let has_lingered = |exit: &mut ReportedExit| {
            exit.noticed_at
                .is_some_and(|at| now.saturating_sub(at) > LINGER_NS)
        };
        while let Some(exit) = self.exits.pop_front_if(has_lingered) {
            // The id may belong to a new thread by now.
            let Some(thread) = self.threads.get(&exit.tid).filter(|old| old.has_exited) else {
                continue;
            };
            let pid = thread.pid;
            self.forget_thread(exit.tid);
            let process = self.processes.get(&pid);
            if process.is_some_and(|process| process.threads.is_empty()) {
                self.processes.remove(&pid);
            }
        }
        self.code_cache.evict_unmapped(is_needed);
    }

    fn forget_thread(&mut self, tid: u32) {
        if let Some(thread) = self.threads.remove(&tid)
            && let Some(process) = self.processes.get_mut(&thread.pid)
        {
            process.threads.retain(|&other| other != tid);
        }
    }

    /// Returns the thread's process, if that is followed.
    pub fn followed(&self, task: Task) -> Option<&LiveProcess> {
        self.processes
            .get(&task.pid)
            .filter(|process| process.followed)
    }

    /// Returns whether the exit of each of the process's threads has been reported.
    pub fn has_ended(&self, pid: u32) -> bool {
        let is_gone = |tid| self.threads.get(tid).is_none_or(|thread| thread.has_exited);
        self.processes
            .get(&pid)
            .is_none_or(|process| process.threads.iter().all(is_gone))
    }

    pub fn has_exited(&self, task: Task) -> bool {
        self.threads
            .get(&task.tid)
            .is_some_and(|thread| thread.has_exited)
    }

    /// Returns the threads of all followed processes, without those that have exited.
    pub fn live_tasks(&self) -> Vec<Task> {
        let mut tasks = Vec::new();
        for (&tid, thread) in &self.threads {
            let task = Task {
                pid: thread.pid,
                tid,
            };
            if !thread.has_exited && self.followed(task).is_some() {
                tasks.push(task);
            }
        }
        tasks
    }

    /// Returns whether the thread is the command's, and has yet to exec.
    pub fn awaits(&self, task: Task) -> bool {
        self.awaited == Some(task.pid)
    }

    /// Returns whether hits in `code` are wanted. Under `-d`, only the selected files and their
    /// libraries are.
    pub fn covers(&self, code: &Code) -> bool {
        self.selection
            .as_ref()
            .is_none_or(|selection| selection.covers(code))
    }

    pub fn all_code(&self) -> impl Iterator<Item = &Rc<Code>> {
        self.code_cache.all()
    }

    /// Returns the short id of the container that a followed process is in.
    pub fn container(&self, task: Task) -> Option<&str> {
        self.followed(task)?
            .container
            .get_or_init(|| self.code_cache.host.container(task.pid))
            .as_deref()
    }
}
