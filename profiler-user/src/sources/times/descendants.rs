//! Giving each descendant of a command its probes before it runs the probed file.
//!
//! A *gate* is a probe at which a thread waits until user space lets it go on. A new descendant has
//! no probes of its own yet, so gates are on every process that maps their file. A gate is passed
//! once at a program's start or at a fork, so a process outside the target pays only for that one
//! trap. `profiler-ebpf/src/times/gates.rs` is the kernel's side.
//!
//! A descendant waits for between some tens of milliseconds and a second, depending on the number
//! of probes. A process that cannot wait is missed, and the run is marked incomplete. That happens
//! in these cases:
//!
//! - More processes start at once than may wait (see [`MAX_WAITING`]).
//! - The process comes from a raw `clone`, or from a `fork` in a library that was loaded later. No
//!   gate is there.
//! - A thread other than the main one calls exec. The kernel ties probes to the main thread, which
//!   this replaces.
//!
//! Gates need a kernel with BTF, and a `/proc` of lineheat's own PID namespace. Without those, the
//! probes are shared.

use super::{
    attachment::{self, Attachment},
    executable::{Inode, inode_of},
    gate_points,
};
use crate::{
    elf::ElfFile,
    kernel::{
        self,
        bpf::{Heartbeat, Map, Object, Ring},
        priority::Priority,
        tasks,
        uprobe::{self, Point, ProbeScope, Probes},
    },
    process::{Command, Target, live, procfs},
};
use anyhow::{Context, Result};
use indexmap::IndexSet;
use lineheat_records::times::{Arrival, Queue, gate};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    sync::Arc,
    thread,
};
use zerocopy::FromBytes;

pub const RING_BYTES: u32 = 1 << 17;
const PROGRAM: &str = "hold";
/// A process spins at its gate until lineheat serves it, so lineheat must get the CPU first.
const NICENESS: i32 = -20;
/// The number of threads that may wait at gates at one time. A machine with more CPUs allows one
/// for each CPU.
///
/// A waiting thread that loses its CPU holds the lock of its address space. Placing a probe takes
/// that lock in every process that maps the file. So the time to serve all waiting threads grows
/// with the cube of their number, and sixty would stall the target for minutes. Threads beyond the
/// limit go on without probes.
const MAX_WAITING: usize = 6;

/// The gates that a descendant passes before it runs the probed file.
pub struct StartGates {
    in_file: Option<Point>,
    in_loader: Option<(ElfFile, Point)>,
}

impl StartGates {
    /// Returns `None` if descendants cannot be held. `is_childless` says that the command is not
    /// expected to start any.
    pub fn find(command: &Command, file: &ElfFile, is_childless: bool) -> Option<Self> {
        // From Linux 6.12 on, removing a single link waits for all threads at gates, while holding
        // a lock that placing a single link needs. That would deadlock. Such a kernel has multi
        // links, unless they were turned off.
        let can_place_meanwhile = attachment::has_multi_links() || kernel::version() < [6, 12, 0];
        if !can_place_meanwhile || !Heartbeat::is_supported() || !tasks::has_own_proc() {
            return None;
        }
        let in_file = gate_points::at_start(file);
        // Most processes on the machine share the loader, so it gets a gate only if the file's own
        // gate is missing or comes too late.
        let needs_loader =
            in_file.is_none() || (!is_childless && gate_points::runs_before_start(file));
        let in_loader = if needs_loader {
            Self::find_in_loader(command, file)
        } else {
            None
        };
        (in_file.is_some() || in_loader.is_some()).then_some(Self { in_file, in_loader })
    }

    fn find_in_loader(command: &Command, file: &ElfFile) -> Option<(ElfFile, Point)> {
        let loader_of_program = |path: &Path| gate_points::loader_of(&ElfFile::open(path).ok()?);
        // A library names no loader, and neither does a script.
        let loader = gate_points::loader_of(file)
            .or_else(|| loader_of_program(&command.program))
            .or_else(|| loader_of_program("/proc/self/exe".as_ref()))?;
        let point = gate_points::in_loader(&loader)?;
        Some((loader, point))
    }
}

/// The gates, and the means to serve the threads that wait at them.
pub struct Descendants {
    /// The probed file.
    file: Option<Inode>,
    arrivals: Ring,
    /// The ids of the threads at gates. A thread goes on once its id is removed.
    waiting: Map<u32, u8>,
    /// The processes whose children inherit the probed file.
    maps_file: Map<u32, u8>,
    gates: Probes,
    /// Whether each file that was seen so far has code that can fork.
    can_fork: FxHashMap<Inode, bool>,
    /// The files that have their gates after `fork`, or need none.
    with_fork_gates: FxHashSet<Inode>,
    /// The reasons why some processes got no probes.
    failures: IndexSet<String>,
    _heartbeat: Heartbeat,
    _priority: Priority,
}

impl Descendants {
    /// Places the gates at the start of programs. The gates after `fork` are placed once they are
    /// needed.
    pub fn follow(object: &Object, file: &ElfFile, start: StartGates) -> Result<Self> {
        let ring = object.map_descriptor("ARRIVALS")?;
        let arrivals =
            Ring::new(ring, RING_BYTES as usize).context("cannot map the ring of new processes")?;
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        let queue = Queue {
            length: 0,
            max_length: MAX_WAITING.max(cpus) as u64,
        };
        object.map("QUEUE")?.insert(&0u32, &queue)?;
        let mut gates = uprobe::attach(
            object,
            PROGRAM,
            file,
            start.in_file.as_slice(),
            ProbeScope::Everything,
        )?;
        if let Some((loader, point)) = start.in_loader {
            gates.append(uprobe::attach(
                object,
                PROGRAM,
                &loader,
                &[point],
                ProbeScope::Everything,
            )?);
        }
        let priority = Priority::raise(NICENESS);
        Ok(Self {
            file: inode_of(file),
            arrivals,
            waiting: object.map("WAITING")?,
            maps_file: object.map("MAPS_FILE")?,
            gates,
            can_fork: FxHashMap::default(),
            with_fork_gates: FxHashSet::default(),
            failures: IndexSet::new(),
            _heartbeat: Heartbeat::start(object)?,
            _priority: priority,
        })
    }

    /// Returns a descriptor that is readable when a thread has come to a gate.
    pub fn source(&self) -> BorrowedFd<'_> {
        self.arrivals.as_fd()
    }

    /// Gives probes to the processes of the waiting threads, and lets those threads go on.
    pub fn serve(&mut self, object: &Object, attachment: &mut Attachment) {
        let mut arrivals = Vec::new();
        let head = self.arrivals.head();
        self.arrivals.read_to(head, |record| {
            arrivals.extend(Arrival::read_from_bytes(record));
            true
        });
        for arrival in arrivals {
            // A process that was killed at its gate has missed nothing.
            if let Err(error) = self.ensure_probes(object, attachment, arrival)
                && !procfs::live_threads(arrival.pid).is_empty()
            {
                self.failures
                    .insert(format!("a process was not counted: {error}"));
            }
            let _ = self.waiting.remove(&arrival.tid);
        }
    }

    fn ensure_probes(
        &mut self,
        object: &Object,
        attachment: &mut Attachment,
        arrival: Arrival,
    ) -> Result<()> {
        if arrival.gate == gate::FORKED {
            self.maps_file.insert(&arrival.pid, &0)?;
            return attachment.ensure_probes(object, arrival.pid);
        }
        let files = mapped_files(arrival.pid)?;
        if arrival.gate == gate::LOADED && !files.iter().any(|file| inode_of(file) == self.file) {
            return Ok(());
        }
        self.maps_file.insert(&arrival.pid, &0)?;
        attachment.ensure_probes(object, arrival.pid)?;
        self.place_fork_gates(object, &files)
    }

    /// Puts gates in the C library among `files`, if any of them can fork.
    fn place_fork_gates(&mut self, object: &Object, files: &[Arc<ElfFile>]) -> Result<()> {
        let identified = || {
            files
                .iter()
                .filter_map(|file| Some((inode_of(file)?, file)))
        };
        let any_can_fork = identified().any(|(inode, file)| {
            *self
                .can_fork
                .entry(inode)
                .or_insert_with(|| gate_points::can_fork(file))
        });
        if !any_can_fork {
            return Ok(());
        }
        for (id, file) in identified() {
            if self.with_fork_gates.insert(id) {
                // A single link applies to an address space, so with those the parent's probes
                // already count a child of `vfork`.
                let points = gate_points::after_forks(file, attachment::has_multi_links());
                self.gates.append(uprobe::attach(
                    object,
                    PROGRAM,
                    file,
                    &points,
                    ProbeScope::Everything,
                )?);
            }
        }
        Ok(())
    }

    /// Forgets a process that has ended.
    pub fn forget(&mut self, pid: u32) {
        let _ = self.maps_file.remove(&pid);
    }

    /// Lets all threads go on. Returns the gates, and the reasons why some processes got no probes.
    pub fn finish(self) -> (Probes, Vec<String>) {
        (self.gates, self.failures.into_iter().collect())
    }
}

fn mapped_files(pid: u32) -> Result<Vec<Arc<ElfFile>>> {
    let processes = live::track(&Target::Processes(vec![pid]), &[pid])?;
    Ok(processes
        .all_code()
        .filter_map(|code| code.elf().cloned())
        .collect())
}
