//! The processes and threads that are profiled, kept up to date change by change.

use super::{
    Change, Code, CodeId, Host, Mapping, MappingRecord, Mappings, Task, code::Library,
    selection::Selection,
};
use crate::elf::FileOffset;
use bstr::ByteSlice;
use lineheat_model::profile::{self, Profile, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cell::OnceCell, collections::VecDeque, rc::Rc};

/// A thread goes on costing kernel time after its exit is reported.
const LINGER_NS: u64 = 2_000_000_000;

#[derive(Clone, Default)]
pub struct Process {
    /// Shared with the parent until either maps something.
    pub mappings: Rc<Mappings>,
    pub followed: bool,
    /// Names the address space, from one exec to the next. Never 0.
    pub image: u32,
    /// Whether some address has held two different pieces of code, or holds some that its build-id does not tell.
    pub remapped: bool,
    /// The first file that it mapped, which is its program.
    program: Option<Rc<Code>>,
    jit: Option<Rc<Code>>,
    threads: Vec<u32>,
    /// Shared with the parent until either execs.
    container: Rc<OnceCell<Option<String>>>,
}

struct Thread {
    pid: u32,
    name: String,
    id: Option<ThreadId>,
    exited: bool,
}

pub struct Processes {
    /// Holds processes that are not followed only when there is a selection.
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<u32, Thread>,
    library: Library,
    selection: Option<Selection>,
    follows_all: bool,
    /// A forked command, which is lineheat's own code until it execs.
    awaited: Option<u32>,
    /// Threads that have exited, with the time at which `tidy` first saw them.
    exits: VecDeque<(Option<u64>, u32)>,
    images: u32,
    /// Threads whose name, or whose process's `followed` or `remapped`, changed.
    pub changed: Vec<u32>,
}

impl Processes {
    pub fn new(host: Box<dyn Host>) -> Self {
        let (processes, threads, exits, changed) = Default::default();
        Self {
            processes,
            threads,
            library: Library::new(host),
            selection: None,
            follows_all: false,
            awaited: None,
            exits,
            images: 0,
            changed,
        }
    }

    /// Follows `pid` from its next exec on.
    pub fn await_exec(&mut self, pid: u32) {
        self.awaited = Some(pid);
    }

    /// Follows the processes that map a selected file, in place of descendants.
    pub(super) fn select(&mut self, selection: Selection) {
        self.selection = Some(selection);
    }

    /// Follows every process.
    pub fn follow_all(&mut self) {
        self.follows_all = true;
    }

    /// Whether a process that is found running should be adopted.
    pub fn wants(&self, pid: u32, parent: impl FnOnce() -> Option<u32>) -> bool {
        let is_followed = |pid| {
            self.processes
                .get(&pid)
                .is_some_and(|process| process.followed)
        };
        self.follows_all
            || self.selection.is_some()
            || is_followed(pid)
            || self.awaited == Some(pid)
            || parent().is_some_and(is_followed)
    }

    /// Takes in a process as it is now, without the changes that led there.
    pub fn adopt<'a>(
        &mut self,
        pid: u32,
        threads: &[u32],
        mappings: impl Iterator<Item = MappingRecord<'a>>,
    ) {
        if !self.processes.contains_key(&pid) {
            self.start_image(
                pid,
                Process {
                    followed: self.selection.is_none(),
                    ..Process::default()
                },
            );
        }
        for &tid in threads {
            if self
                .threads
                .get(&tid)
                .is_none_or(|thread| thread.pid != pid)
            {
                self.add_thread(Task { pid, tid }, self.library.host.thread_name(tid));
            }
        }
        let task = Task {
            pid,
            tid: threads.first().copied().unwrap_or(pid),
        };
        mappings.for_each(|record| self.map(task, record));
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Fork { child, parent } => {
                self.forget_thread(child.tid);
                if child.pid != parent.pid {
                    self.processes.remove(&child.pid);
                    if let Some(process) = self.processes.get(&parent.pid) {
                        self.start_image(
                            child.pid,
                            Process {
                                jit: None,
                                threads: Vec::new(),
                                ..process.clone()
                            },
                        );
                    }
                }
                self.add_thread(
                    child,
                    self.threads
                        .get(&parent.tid)
                        .map(|thread| thread.name.clone())
                        .unwrap_or_default(),
                );
            }
            Change::Exec(task, name) => {
                let inherits = self.awaited.take_if(|pid| *pid == task.pid).is_some()
                    || self.followed(task).is_some();
                if task.pid != 0 && (inherits || self.follows_all || self.selection.is_some()) {
                    self.start_image(
                        task.pid,
                        Process {
                            followed: self.selection.is_none(),
                            ..Process::default()
                        },
                    );
                    self.add_thread(task, name.to_str_lossy().into_owned());
                }
            }
            Change::Rename(task, name) => {
                if let Some(thread) = self.threads.get_mut(&task.tid) {
                    thread.name = name.to_str_lossy().into_owned();
                    thread.id = None;
                    self.changed.push(task.tid);
                }
            }
            Change::Map(task, record) => self.map(task, record),
            Change::Exit(task) => self.exit(task),
        }
    }

    fn start_image(&mut self, pid: u32, process: Process) {
        self.images = self.images.checked_add(1).unwrap_or(1);
        let earlier = self.processes.insert(
            pid,
            Process {
                image: self.images,
                remapped: false,
                ..process
            },
        );
        for tid in earlier.into_iter().flat_map(|earlier| earlier.threads) {
            self.threads.remove(&tid);
        }
    }

    fn add_thread(&mut self, Task { pid, tid }: Task, name: String) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.threads.push(tid);
            self.threads.insert(
                tid,
                Thread {
                    pid,
                    name,
                    id: None,
                    exited: false,
                },
            );
            self.changed.push(tid);
        }
    }

    fn exit(&mut self, task: Task) {
        if let Some(thread) = self.threads.get_mut(&task.tid) {
            thread.exited = true;
            self.exits.push_back((None, task.tid));
        }
    }

    /// Forgets the threads that exited a while before `now`, in nanoseconds. Then closes the files
    /// that nothing maps and nothing has hit, unless they are `is_needed` for hits that are yet to come in.
    pub fn tidy(&mut self, now: u64, is_needed: impl Fn(&Code) -> bool) {
        self.exits
            .iter_mut()
            .rev()
            .take_while(|(at, _)| at.is_none())
            .for_each(|(at, _)| *at = Some(now));
        while let Some((_, tid)) = self
            .exits
            .pop_front_if(|(at, _)| at.is_some_and(|at| now.saturating_sub(at) > LINGER_NS))
        {
            let Some(pid) = self
                .threads
                .get(&tid)
                .filter(|thread| thread.exited)
                .map(|thread| thread.pid)
            else {
                continue;
            };
            self.forget_thread(tid);
            if self
                .processes
                .get(&pid)
                .is_some_and(|process| process.threads.is_empty())
            {
                self.processes.remove(&pid);
            }
        }
        self.library.release(is_needed);
    }

    fn forget_thread(&mut self, tid: u32) {
        if let Some(process) = self
            .threads
            .remove(&tid)
            .and_then(|thread| self.processes.get_mut(&thread.pid))
        {
            process.threads.retain(|&other| other != tid);
        }
    }

    fn map(&mut self, task: Task, record: MappingRecord) {
        let Some(process) = self
            .processes
            .get_mut(&task.pid)
            .filter(|_| !record.addresses.is_empty())
        else {
            return;
        };
        let may_be_named = self
            .selection
            .as_ref()
            .is_some_and(|selection| selection.may_name(&record));
        let file = self.library.code_of(&record).filter(|code| {
            if process.followed || may_be_named {
                self.library.open(code, task, &record.addresses);
            }
            // JIT compilers map their code twice, through a file that is no ELF file.
            let is_scratch =
                code.path.starts_with(b"/memfd:") || code.path.starts_with(b"/dev/shm/");
            !is_scratch || code.elf().is_some() || code.build_id().is_some()
        });
        let is_named = may_be_named
            && file
                .as_ref()
                .zip(self.selection.as_ref())
                .is_some_and(|(code, s)| s.names(code));
        if process.mappings.iter().next().is_none() {
            process.program = file.clone();
        }
        let is_anonymous = file.is_none();
        let (code, offset) = match file {
            Some(code) if process.followed && code.elf().is_none() && code.build_id().is_none() => {
                self.library
                    .member_of(&code, task, &record)
                    .unwrap_or((code, record.offset))
            }
            Some(code) => (code, record.offset),
            None => {
                let jit = process.jit.get_or_insert_with(|| self.library.jit_of(task));
                (Rc::clone(jit), FileOffset(record.addresses.start.0))
            }
        };
        // A program is never unloaded, so anonymous memory over its text is a copy of that on huge pages.
        let kept = process.program.as_deref().filter(|_| is_anonymous);
        let pieces = process
            .mappings
            .outside(record.addresses.clone(), kept)
            .into_iter();
        // The kernel's counts go by build-id, and would take a namesake for the other file.
        let replaced = pieces.fold(code.is_namesake.get(), |replaced, addresses| {
            let offset = addresses.start.offset_in(record.addresses.start, offset);
            Rc::make_mut(&mut process.mappings).insert(Mapping {
                addresses,
                offset,
                code: Rc::clone(&code),
            }) | replaced
        });
        if (is_named && !process.followed) || (replaced && !process.remapped) {
            self.changed.extend(&process.threads);
        }
        process.remapped |= replaced;
        if is_named && !process.followed {
            process.followed = true;
            for mapping in process.mappings.iter() {
                self.library.open(&mapping.code, task, &mapping.addresses);
            }
        }
        if let Some(selection) = self.selection.as_mut().filter(|_| process.followed) {
            selection.extend(process.mappings.iter().map(|mapping| &*mapping.code));
        }
    }

    /// The thread's process, if it is being profiled.
    pub fn followed(&self, task: Task) -> Option<&Process> {
        self.processes
            .get(&task.pid)
            .filter(|process| process.followed)
    }

    /// Whether the exit of each of the process's threads has been reported.
    pub fn has_ended(&self, pid: u32) -> bool {
        let mut threads = self
            .processes
            .get(&pid)
            .into_iter()
            .flat_map(|process| &process.threads);
        threads.all(|tid| self.threads.get(tid).is_none_or(|thread| thread.exited))
    }

    pub fn has_exited(&self, task: Task) -> bool {
        self.threads
            .get(&task.tid)
            .is_some_and(|thread| thread.exited)
    }

    /// The threads of all followed processes.
    pub fn live_tasks(&self) -> Vec<Task> {
        let tasks = self
            .threads
            .iter()
            .filter(|(_, thread)| !thread.exited)
            .map(|(&tid, thread)| Task {
                pid: thread.pid,
                tid,
            });
        tasks
            .filter(|&task| self.followed(task).is_some())
            .collect()
    }

    /// Whether it is the command, which has yet to exec.
    pub fn awaits(&self, task: Task) -> bool {
        self.awaited == Some(task.pid)
    }

    /// Whether hits in `code` are wanted: under `-d`, not all are.
    pub fn covers(&self, code: &Code) -> bool {
        self.selection
            .as_ref()
            .is_none_or(|selection| selection.covers(code))
    }

    pub fn all_code(&self) -> impl Iterator<Item = &Rc<Code>> {
        self.library.all()
    }

    /// The short id of the container that a followed process is in.
    pub fn container(&self, task: Task) -> Option<&str> {
        self.followed(task)?
            .container
            .get_or_init(|| self.library.host.container(task.pid))
            .as_deref()
    }

    /// Forgets the rows that threads and code have in `profile`, so that another can be filled. Returns the code
    /// that is mapped.
    pub fn leave(&mut self, profile: &Profile) -> FxHashSet<CodeId> {
        // A thread that no change told of has no exit to end it either.
        self.threads.retain(|tid, thread| {
            self.processes
                .get(&thread.pid)
                .is_some_and(|process| process.threads.contains(tid))
        });
        self.threads
            .values_mut()
            .for_each(|thread| thread.id = None);
        let mapped = || {
            self.processes.values().flat_map(|process| {
                process
                    .mappings
                    .iter()
                    .map(|mapping| &mapping.code)
                    .chain(&process.jit)
            })
        };
        mapped()
            .chain(self.library.all())
            .for_each(|code| code.leave(profile));
        mapped().map(|code| code.id).collect()
    }

    /// The thread's row in `profile`, which is added at the first call.
    pub fn thread_id(&mut self, task: Task, profile: &mut Profile) -> ThreadId {
        let Task { pid, tid } = task;
        if let Some(id) = self.threads.get(&tid).and_then(|thread| thread.id) {
            return id;
        }
        let name_of = |tid| {
            self.threads
                .get(&tid)
                .map_or_else(|| self.library.host.thread_name(tid), |t| t.name.clone())
        };
        let name = name_of(tid);
        let process = name_of(pid);
        let id = profile.threads.push(profile::Thread {
            pid,
            tid,
            name: name.clone(),
            process,
            process_id: None,
        });
        self.threads
            .entry(tid)
            .or_insert(Thread {
                pid,
                name,
                id: None,
                exited: false,
            })
            .id = Some(id);
        id
    }
}

#[cfg(test)]
mod tests;
