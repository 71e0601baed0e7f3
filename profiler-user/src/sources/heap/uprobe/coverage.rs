//! Makes sure that each followed process has probes before it allocates.
//!
//! The kernel can limit a probe to a process, but not to its descendants. So a process is held at a
//! gate after a fork, before an exec and once its libraries are mapped, until it has probes for the
//! code that it is about to run. A fork takes 0.1 to 0.3 s in this way, and the parent waits too.
//!
//! A process that is made by a raw `clone` or `execveat`, as Go's are, passes no gate. It gets its
//! probes a moment late, and the run is marked incomplete.

use super::{
    kernel::HeapPrograms,
    placement::{Placement, PlannedFile},
};
use crate::{
    kernel::uprobe::Detaching,
    process::{Processes, Target, Task, procfs},
    sources::heap::programs::Program,
};
use anyhow::{Result, ensure};
use bstr::ByteSlice;
use indexmap::IndexSet;
use lineheat_model::profile::path::from_path;
use lineheat_records::heap::{Event, kind};
use rustc_hash::FxHashSet;
use std::{rc::Rc, sync::Arc};

const NO_ALLOCATOR: &str = "no malloc and free were found; a static program must keep its symbols, and one that \
                            manages its own memory, as Go does, needs its own profiler";
const TOO_LATE: &str = "a process ran for a moment before it had probes, so its first allocations may be missing; \
                        profile it on its own with -c";
const INLINED: &str =
    "calls to a #[global_allocator] that the compiler inlined are not seen; build without LTO";

pub struct Coverage {
    kernel: Rc<HeapPrograms>,
    placement: Placement,
    /// The processes that got an allocator's probes while running, and have not been at a gate
    /// since.
    probed_late: FxHashSet<u32>,
    has_found_allocator: bool,
    warnings: IndexSet<String>,
}

impl Coverage {
    /// Covers running processes, or a forked command that has yet to exec.
    pub fn start(
        kernel: Rc<HeapPrograms>,
        target: &Target,
        pids: &[u32],
        processes: &Processes,
    ) -> Result<Self> {
        let placement = Placement::new(Rc::clone(&kernel), pids)?;
        let mut coverage = Self {
            kernel,
            placement,
            probed_late: FxHashSet::default(),
            has_found_allocator: false,
            warnings: IndexSet::new(),
        };
        for &pid in pids {
            match target {
                Target::Command(command) => {
                    coverage.cover_program(pid, None, &from_path(&command.program))?
                }
                _ => coverage.cover_running(pid, processes)?,
            }
        }
        Ok(coverage)
    }

    /// Covers the process of a thread that waits at a gate, and releases the thread.
    pub fn serve(&mut self, gate: &Event, path: &[u8], processes: &Processes) {
        let files = self.mapped(gate.pid, processes);
        let mut covered = self.cover(gate.pid, &files);
        if gate.kind == kind::EXECUTING {
            let path = path.split_str("\0").next().unwrap_or_default();
            covered = covered.and(self.cover_program(gate.pid, Some(gate.tid), path));
        }
        self.warn_of(gate.pid, covered);
        // Removing the entry releases the thread. If the thread has given up already, the BPF
        // program has counted it as unserved.
        let was_waiting = self.kernel.waiting.remove(&gate.tid).unwrap_or(false);
        if was_waiting {
            self.probed_late.remove(&gate.pid);
        }
    }

    /// Covers a process that has changed, in case it passes no gate.
    pub fn catch_up(&mut self, pid: u32, processes: &Processes) {
        let files = self.mapped(pid, processes);
        if files.iter().any(|file| self.placement.misses(pid, file)) {
            self.probed_late.insert(pid);
        }
        let covered = self.cover(pid, &files);
        self.warn_of(pid, covered);
    }

    /// Warns if the process allocates without having been held since it got its probes, because its
    /// earlier calls may have been missed.
    pub fn note_allocation(&mut self, pid: u32) {
        if !self.probed_late.is_empty() && self.probed_late.remove(&pid) {
            self.warnings.insert(TOO_LATE.to_owned());
        }
    }

    /// Removes the probes of a process that has ended, or has lost the main thread that its probes
    /// were tied to.
    pub fn forget(&mut self, pid: u32, processes: &Processes) {
        let was_late = self.probed_late.remove(&pid)
            || self
                .mapped(pid, processes)
                .iter()
                .any(|file| self.placement.misses(pid, file));
        if was_late {
            self.warnings.insert(TOO_LATE.to_owned());
        }
        self.placement.forget(pid);
    }

    pub fn detach(&mut self) -> Detaching {
        self.placement.detach()
    }

    /// Returns the reasons why allocations may be missing. `unserved` is the number of threads that
    /// left a gate without an answer.
    pub fn finish(mut self, unserved: u64) -> Vec<String> {
        if unserved != 0 {
            self.warnings.insert(TOO_LATE.to_owned());
        }
        if !self.has_found_allocator {
            self.warnings
                .insert(format!("the target has no allocator: {NO_ALLOCATOR}"));
        }
        self.warnings.into_iter().collect()
    }

    /// Keeps an error as a warning, unless the process has ended meanwhile. `forget` warns about
    /// such a process.
    fn warn_of(&mut self, pid: u32, covered: Result<()>) {
        if let Err(error) = covered
            && !procfs::live_threads(pid).is_empty()
        {
            self.warnings.insert(error.to_string());
        }
    }

    fn cover_running(&mut self, pid: u32, processes: &Processes) -> Result<()> {
        ensure!(
            procfs::live_threads(pid).contains(&pid),
            "cannot attach to pid {pid}: the kernel ties probes to its main thread, which has ended; start it with -c"
        );
        let files = self.mapped(pid, processes);
        ensure!(
            files.iter().any(leads_to_allocator),
            "pid {pid} has no allocator: {NO_ALLOCATOR}"
        );
        self.cover(pid, &files)
    }

    /// Places probes on the program that a process is about to exec, and on its loader.
    fn cover_program(&mut self, pid: u32, tid: Option<u32>, path: &[u8]) -> Result<()> {
        // If the program cannot be read, the exec will most likely fail.
        let Some(Program { executable, loader }) = Program::at(tid, path) else {
            return Ok(());
        };
        let is_dynamic = loader.is_some();
        let files = loader
            .into_iter()
            .chain([executable])
            .filter_map(|elf| self.placement.plan(Arc::new(elf)));
        let files: Vec<PlannedFile> = files.collect();
        ensure!(
            is_dynamic || files.iter().any(leads_to_allocator),
            "{} has no allocator: {NO_ALLOCATOR}",
            path.as_bstr()
        );
        self.cover(pid, &files)
    }

    fn cover(&mut self, pid: u32, files: &[PlannedFile]) -> Result<()> {
        self.has_found_allocator |= files.iter().any(|file| file.plan.has_allocator());
        if files.iter().any(|file| file.plan.is_rust_allocator) {
            self.warnings.insert(INLINED.to_owned());
        }
        for file in files {
            self.placement.place(pid, file)?;
        }
        Ok(())
    }

    /// Returns the plan for each file that the process has mapped.
    fn mapped(&mut self, pid: u32, processes: &Processes) -> Vec<PlannedFile> {
        let process = processes.followed(Task { pid, tid: pid });
        let files = process
            .iter()
            .flat_map(|process| process.mappings.iter())
            .filter_map(|mapping| mapping.code.elf());
        files
            .filter_map(|elf| self.placement.plan(Arc::clone(elf)))
            .collect()
    }
}

/// Whether the file has an allocator or is a loader. A loader may yet map an allocator, and its
/// gate comes before any allocation.
fn leads_to_allocator(file: &PlannedFile) -> bool {
    file.plan.has_allocator() || !file.plan.loader_gates.is_empty()
}
