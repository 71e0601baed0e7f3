//! Keeping probes on the allocators of each followed process, and of no other.
//!
//! The kernel can limit a probe to a process, but not to its descendants. So a
//! process is held at a gate after a fork, before an exec and once its libraries
//! are mapped, until it has probes of its own for what it is about to run.

use super::{allocators::Plan, kernel::Kernel, programs::Program};
use crate::{
    capture::{
        tracking::{Processes, Task, procfs},
        uprobe::{self, Moment, Probes, Scope},
    },
    elf::ElfFile,
    profile::path::from_path,
};
use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;
use indexmap::IndexSet;
use lineheat_records::heap::{Event, kind};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    os::unix::fs::MetadataExt,
    path::Path,
    rc::Rc,
    sync::{Arc, Weak},
    thread,
};

const NO_ALLOCATOR: &str = "no malloc and free were found; a static program must keep its symbols, and one that \
                            manages its own memory, as Go does, needs its own profiler";
const TOO_LATE: &str = "a process ran for a moment before it had probes, so its first allocations may be missing; \
                        attach to it with -x, or start it with -c";

/// A file's device, inode and time of change.
type FileKey = (u64, u64, i64, i64);

pub struct Coverage<'a> {
    kernel: &'a Kernel,
    plans: FxHashMap<FileKey, Rc<Plan>>,
    /// The gates that are on every process that maps a file, while a followed one does.
    shared_gates: FxHashMap<FileKey, Weak<Probes>>,
    probes: FxHashMap<u32, FxHashMap<FileKey, Vec<Arc<Probes>>>>,
    /// Processes that got an allocator's probes on the run, and have not been at a gate since.
    unheld: FxHashSet<u32>,
    has_found_allocator: bool,
    warnings: IndexSet<String>,
}

impl<'a> Coverage<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        Self {
            kernel,
            plans: FxHashMap::default(),
            shared_gates: FxHashMap::default(),
            probes: FxHashMap::default(),
            unheld: FxHashSet::default(),
            has_found_allocator: false,
            warnings: IndexSet::new(),
        }
    }

    /// Covers a forked command that has yet to exec `program`.
    pub fn start_with_command(&mut self, pid: u32, program: &Path) -> Result<()> {
        check_return_probes(pid)?;
        self.cover_program(pid, None, &from_path(program))
    }

    pub fn start_with_process(&mut self, pid: u32, processes: &Processes) -> Result<()> {
        check_return_probes(pid)?;
        ensure!(
            procfs::live_threads(pid).contains(&pid),
            "cannot attach to pid {pid}: its main thread has ended, and the kernel ties probes to that; start it with -c"
        );
        self.cover_mappings(pid, processes)?;
        // One that has only just started is still in its loader, whose gate comes before any allocation.
        let is_ready = |(_, plan): &(_, Rc<Plan>)| plan.has_allocator() || !plan.loader_gates.is_empty();
        ensure!(self.mapped(pid, processes).iter().any(is_ready), "pid {pid} has no allocator: {NO_ALLOCATOR}");
        Ok(())
    }

    /// Covers the process of a thread that waits at a gate, and lets the thread go on.
    pub fn serve(&mut self, gate: &Event, path: &[u8], processes: &Processes) {
        log::debug!("thread {} waits at gate {}", gate.tid, gate.kind);
        let mut covered = self.cover_mappings(gate.pid, processes).map(drop);
        if gate.kind == kind::EXECUTING {
            covered = covered.and(self.cover_program(gate.pid, Some(gate.tid), path));
        }
        self.warnings.extend(covered.err().map(|error| error.to_string()));
        match self.kernel.waiting.remove(&gate.tid) {
            Ok(true) => self.unheld.remove(&gate.pid),
            _ => self.warnings.insert(TOO_LATE.to_owned()),
        };
    }

    /// Covers a process that has changed, in case it passes no gate.
    pub fn catch_up(&mut self, pid: u32, processes: &Processes) {
        match self.cover_mappings(pid, processes) {
            Ok(is_new) => self.unheld.extend(is_new.then_some(pid)),
            Err(_) if procfs::live_threads(pid).is_empty() => {}
            Err(error) => self.warnings.extend([error.to_string()]),
        }
    }

    pub fn note_allocation(&mut self, pid: u32) {
        if !self.unheld.is_empty() && self.unheld.remove(&pid) {
            self.warnings.insert(TOO_LATE.to_owned());
        }
    }

    /// Removes the probes of a process that has ended, or lost the main thread that they were tied to.
    pub fn forget(&mut self, pid: u32, processes: &Processes) {
        let probes = self.probes.remove(&pid).unwrap_or_default();
        if self.mapped(pid, processes).iter().any(|((key, _), plan)| plan.has_allocator() && !probes.contains_key(key))
        {
            self.warnings.insert(TOO_LATE.to_owned());
        }
        self.unheld.remove(&pid);
        let _ = self.kernel.followed.remove(&pid);
        // The kernel takes its time over each.
        let _ = thread::Builder::new().name("detach".to_owned()).spawn(move || drop(probes));
    }

    /// Returns the warnings, and the probes that are still in place.
    pub fn finish(mut self) -> (Vec<String>, Vec<Arc<Probes>>) {
        if !self.has_found_allocator {
            self.warnings.insert(format!("the target has no allocator: {NO_ALLOCATOR}"));
        }
        let probes = self.probes.into_values().flat_map(FxHashMap::into_values).flatten();
        (self.warnings.into_iter().collect(), probes.collect())
    }

    fn cover_program(&mut self, pid: u32, tid: Option<u32>, path: &[u8]) -> Result<()> {
        // If it cannot be read, the exec will most likely fail.
        let Some(Program { executable, loader }) = Program::at(tid, path) else {
            return Ok(());
        };
        for elf in loader.iter().chain([&executable]) {
            let Some((key, plan)) = self.plan(elf) else {
                continue;
            };
            if loader.is_none() && !plan.has_allocator() && plan.loader_gates.is_empty() {
                let path = path.split_str("\0").next().unwrap_or_default();
                bail!("{} has no allocator: {NO_ALLOCATOR}", path.as_bstr());
            }
            self.cover(pid, elf, key, &plan)?;
        }
        Ok(())
    }

    /// Returns whether an allocator got probes.
    fn cover_mappings(&mut self, pid: u32, processes: &Processes) -> Result<bool> {
        let mut is_new = false;
        for ((key, elf), plan) in self.mapped(pid, processes) {
            is_new |= self.cover(pid, &elf, key, &plan)? && plan.has_allocator();
        }
        Ok(is_new)
    }

    fn mapped(&mut self, pid: u32, processes: &Processes) -> Vec<((FileKey, Arc<ElfFile>), Rc<Plan>)> {
        let mappings =
            processes.followed(Task { pid, tid: pid }).into_iter().flat_map(|process| process.mappings.iter());
        let files = mappings.filter_map(|mapping| mapping.code.elf());
        files.filter_map(|elf| self.plan(elf).map(|(key, plan)| ((key, Arc::clone(elf)), plan))).collect()
    }

    fn plan(&mut self, elf: &ElfFile) -> Option<(FileKey, Rc<Plan>)> {
        let file = elf.file().filter(|_| !elf.was_rewritten())?.metadata().ok()?;
        let key = (file.dev(), file.ino(), file.mtime(), file.mtime_nsec());
        Some((key, Rc::clone(self.plans.entry(key).or_insert_with(|| Rc::new(Plan::of(elf))))))
    }

    /// Returns whether the file was new to the process.
    fn cover(&mut self, pid: u32, elf: &ElfFile, key: FileKey, plan: &Plan) -> Result<bool> {
        let Self { kernel, probes, shared_gates, .. } = self;
        if !probes.contains_key(&pid) {
            kernel.followed.insert(&pid, &0)?;
        }
        let files = probes.entry(pid).or_default();
        if files.contains_key(&key) {
            return Ok(false);
        }
        let attach = |program, points: &[_], moment, scope| {
            uprobe::attach(&kernel.object, program, elf, points, moment, scope).map(Arc::new)
        };
        // Before Linux 6.12, a probe cannot be put on one more process while a thread waits in it.
        let (own, shared): (&[_], _) = match kernel_version() >= [6, 12, 0] {
            true => (&plan.loader_gates, plan.child_gates.clone()),
            false => (&[], [&plan.child_gates[..], &plan.loader_gates].concat()),
        };
        let gates = match shared_gates.get(&key).and_then(Weak::upgrade) {
            Some(gates) => gates,
            None => attach("hold", &shared, Moment::Entry, Scope::Everything)?,
        };
        shared_gates.insert(key, Arc::downgrade(&gates));
        let process = Scope::Processes(&[pid]);
        // Returns before entries, so that no call is seen to start and never to end.
        let returns = attach("leave", &plan.returns, Moment::Return, process)?;
        let entries = attach("enter", &plan.entries, Moment::Entry, process)?;
        files.insert(key, vec![entries, returns, gates, attach("hold", own, Moment::Entry, process)?]);
        if plan.has_allocator() {
            log::info!("pid {pid}: {} probes are on an allocator", plan.entries.len() + plan.returns.len());
        }
        self.has_found_allocator |= plan.has_allocator();
        Ok(true)
    }
}

fn kernel_version() -> [u32; 3] {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|character: char| !character.is_ascii_digit());
    [(); 3].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
}

/// Some kernels make the target return through a system call that its seccomp filter may forbid.
fn check_return_probes(pid: u32) -> Result<()> {
    const FILTERED: u32 = 2;
    let is_at_risk =
        cfg!(target_arch = "x86_64") && matches!(kernel_version(), [6, 11, _] | [6, 12, ..14] | [6, 13, ..3]);
    ensure!(
        !is_at_risk || procfs::status_field(pid, "Seccomp") != Some(FILTERED),
        "cannot probe pid {pid}: on this kernel, return probes crash a process under seccomp; use Linux 6.12.14 or later"
    );
    Ok(())
}
