//! Giving each descendant of a command its probes before it runs the probed file.
//!
//! A *gate* is a probe at which a thread waits until user space lets it go on. A descendant has no probes of its own
//! yet, so gates are on every process that maps their file. Each is passed once at a program's start or at a fork, and
//! a process outside the family pays no more than that one trap. `profiler-ebpf/src/times/gates.rs` is the other side.

use super::{
    executable::identity_of,
    gate_points,
    placement::{self, Placement},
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
/// A process spins at its gate until it is served, so lineheat goes first.
const NICENESS: i32 = -20;
/// How many threads may wait at gates at a time, on a machine with fewer CPUs than this.
///
/// A waiting thread that loses its CPU holds its address space's lock, and the placing of each probe takes that lock of
/// every process that maps the file. So the time to serve all grows with the cube of their number: sixty would stall
/// the target for minutes. Threads beyond the limit go on without probes, and the run is marked as incomplete.
const MAX_WAITING: usize = 6;

/// A file's device and inode.
type FileId = (u64, u64);

/// The gates that a descendant passes before it runs the probed file.
pub struct StartGates {
    in_file: Option<Point>,
    in_loader: Option<(ElfFile, Point)>,
}

impl StartGates {
    /// `None` if descendants cannot be held. `is_alone` says that the command is not expected to start any.
    pub fn find(command: &Command, file: &ElfFile, is_alone: bool) -> Option<Self> {
        // From Linux 6.12 on, whoever removes a single link waits for all threads at gates, and holds a lock meanwhile
        // that the placing of a single link needs. Such a kernel has multi links, unless they were turned off.
        let can_place_meanwhile = placement::has_multi_links() || kernel::version() < [6, 12, 0];
        if !can_place_meanwhile || !Heartbeat::is_supported() || !tasks::has_own_proc() {
            return None;
        }
        let in_file = gate_points::at_start(file);
        // Most processes on the machine share the loader, so it gets a gate only where the file's own will not do.
        let needs_loader = in_file.is_none() || (!is_alone && gate_points::runs_before_start(file));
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

pub struct Descendants {
    file: Option<FileId>,
    arrivals: Ring,
    /// The threads at a gate. Each goes on once it is removed.
    waiting: Map<u32, u8>,
    /// The processes whose children inherit the probed file.
    maps_file: Map<u32, u8>,
    gates: Probes,
    /// For each file that was met, whether its code can fork.
    can_fork: FxHashMap<FileId, bool>,
    /// The files that have their gates after `fork`, or need none.
    with_fork_gates: FxHashSet<FileId>,
    /// Why some processes got no probes.
    failures: IndexSet<String>,
    _heartbeat: Heartbeat,
    _priority: Priority,
}

impl Descendants {
    pub fn follow(object: &Object, file: &ElfFile, start: StartGates) -> Result<Self> {
        let ring = object.map_descriptor("ARRIVALS")?;
        let arrivals =
            Ring::new(ring, RING_BYTES as usize).context("cannot map the ring of new processes")?;
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        object.map("QUEUE")?.insert(
            &0u32,
            &Queue {
                length: 0,
                max_length: MAX_WAITING.max(cpus) as u64,
            },
        )?;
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
            file: identity_of(file),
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

    /// The descriptor is readable when a thread has come to a gate.
    pub fn source(&self) -> BorrowedFd<'_> {
        self.arrivals.as_fd()
    }

    /// Covers the processes of the threads that wait, and lets those threads go on.
    pub fn serve(&mut self, object: &Object, placement: &mut Placement) {
        let mut arrivals = Vec::new();
        let head = self.arrivals.head();
        self.arrivals.read_to(head, |record| {
            arrivals.extend(Arrival::read_from_bytes(record));
            true
        });
        for arrival in arrivals {
            // A process that was killed at its gate has missed nothing.
            if let Err(error) = self.cover(object, placement, arrival)
                && !procfs::live_threads(arrival.pid).is_empty()
            {
                self.failures
                    .insert(format!("a process was not counted: {error}"));
            }
            let _ = self.waiting.remove(&arrival.tid);
        }
    }

    fn cover(
        &mut self,
        object: &Object,
        placement: &mut Placement,
        arrival: Arrival,
    ) -> Result<()> {
        if arrival.gate == gate::FORKED {
            self.maps_file.insert(&arrival.pid, &0)?;
            return placement.cover(object, arrival.pid);
        }
        let files = mapped_files(arrival.pid)?;
        if arrival.gate == gate::LOADED && !files.iter().any(|file| identity_of(file) == self.file)
        {
            return Ok(());
        }
        self.maps_file.insert(&arrival.pid, &0)?;
        placement.cover(object, arrival.pid)?;
        self.place_fork_gates(object, &files)
    }

    /// Puts gates in the C library among `files`, if any of them can fork.
    fn place_fork_gates(&mut self, object: &Object, files: &[Arc<ElfFile>]) -> Result<()> {
        let identified = || {
            files
                .iter()
                .filter_map(|file| Some((identity_of(file)?, file)))
        };
        if !identified().any(|(id, file)| {
            *self
                .can_fork
                .entry(id)
                .or_insert_with(|| gate_points::can_fork(file))
        }) {
            return Ok(());
        }
        for (id, file) in identified() {
            if self.with_fork_gates.insert(id) {
                // A single link goes by the address space, so the parent's probes count a child of `vfork` already.
                let points = gate_points::after_forks(file, placement::has_multi_links());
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

    pub fn forget(&mut self, pid: u32) {
        let _ = self.maps_file.remove(&pid);
    }

    /// Lets all threads go on. Returns the gates, and why some processes got no probes.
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
