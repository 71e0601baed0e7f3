//! Attaching the probes to each of the target's processes, and releasing them when a process ends.
//!
//! A probe that is limited to one process costs other processes nothing. A *shared* probe is on
//! every process that maps the file, and the BPF program ignores the hits outside the target.
//! Shared probes miss no process, but they slow unrelated ones. They are used with
//! `--share-probes`, when descendants cannot be held at gates, and beyond [`MAX_SINGLE_LINKS`].
//!
//! From Linux 6.10 on, one *multi link* holds all probes of a process. Before that, each probe is a
//! *single link*, and the kernel removes those one by one. The result is therefore printed first,
//! while the probes are still being removed.

use super::PROGRAM;
use crate::{
    elf::ElfFile,
    kernel::{
        bpf::{Map, MultiSupport, Object},
        uprobe::{self, Detaching, Point, ProbeScope, Probes},
    },
    process::procfs,
};
use anyhow::{Context, Result};
use lineheat_records::times::SHARED;
use rustc_hash::FxHashMap;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, pidfd_open},
};
use std::os::fd::OwnedFd;

/// Removing a single link takes a tenth of a second. Beyond this many, further processes share one
/// set of probes, or lineheat could take hours to exit.
const MAX_SINGLE_LINKS: usize = 512;

/// The probes of all the target's processes.
pub struct Attachment<'a> {
    file: &'a ElfFile,
    points: Vec<Point>,
    processes: FxHashMap<u32, ProbedProcess>,
    /// A copy of the keys of `processes`, which the BPF programs can read.
    own_probes: Map<u32, u8>,
    /// The probes of processes that have ended, until they can be removed.
    unused: Probes,
    /// The removals that are under way in the background.
    detaching: Vec<Detaching>,
    /// The probes that are on every process that maps the file.
    shared: Option<Probes>,
    /// Whether the kernel has dropped the probes of a process that outlived its main thread.
    pub has_lost_process: bool,
}

struct ProbedProcess {
    pidfd: OwnedFd,
    probes: Probes,
    /// Whether the latest sweep found other threads alive after the main thread's exit.
    is_leaderless: bool,
}

impl ProbedProcess {
    fn has_ended(&self) -> bool {
        let mut descriptors = [PollFd::new(&self.pidfd, PollFlags::IN)];
        let no_wait = Timespec::default();
        poll(&mut descriptors, Some(&no_wait)).is_ok_and(|ready| ready != 0)
    }
}

/// Whether one link holds all of a process's probes.
pub fn has_multi_links() -> bool {
    uprobe::multi_support() == MultiSupport::Full
}

impl<'a> Attachment<'a> {
    pub fn new(object: &Object, file: &'a ElfFile, points: Vec<Point>) -> Result<Self> {
        Ok(Self {
            file,
            points,
            processes: FxHashMap::default(),
            own_probes: object.map("OWN_PROBES")?,
            unused: Probes::default(),
            detaching: Vec::new(),
            shared: None,
            has_lost_process: false,
        })
    }

    /// Gives a process its own probes.
    pub fn attach(&mut self, object: &Object, pid: u32) -> Result<()> {
        let id =
            Pid::from_raw(pid as i32).with_context(|| format!("cannot attach to pid {pid}"))?;
        let pidfd = pidfd_open(id, PidfdFlags::empty())
            .with_context(|| format!("cannot attach to pid {pid}"))?;
        let probes = uprobe::attach(
            object,
            PROGRAM,
            self.file,
            &self.points,
            ProbeScope::Processes(&[pid]),
        )?;
        self.processes.insert(
            pid,
            ProbedProcess {
                pidfd,
                probes,
                is_leaderless: false,
            },
        );
        Ok(self.own_probes.insert(&pid, &0)?)
    }

    /// Gives a descendant probes, unless it has some. A process keeps its probes across an exec.
    pub fn ensure_probes(&mut self, object: &Object, pid: u32) -> Result<()> {
        // The pid may have been reused since an earlier process got probes.
        if self
            .processes
            .get(&pid)
            .is_some_and(ProbedProcess::has_ended)
        {
            self.forget(pid);
        }
        if self.processes.contains_key(&pid) || self.is_shared() {
            return Ok(());
        }
        let links = self.unused.links() + (self.processes.len() + 1) * self.points.len();
        if !has_multi_links() && links > MAX_SINGLE_LINKS {
            return self.share(object);
        }
        self.attach(object, pid)
    }

    /// Puts probes on every process that maps the file.
    pub fn share(&mut self, object: &Object) -> Result<()> {
        log::info!("the probes go on every process that maps the file");
        let points = Vec::from_iter(self.points.iter().map(|&point| Point {
            cookie: point.cookie | SHARED,
            ..point
        }));
        self.shared = Some(uprobe::attach(
            object,
            PROGRAM,
            self.file,
            &points,
            ProbeScope::Everything,
        )?);
        Ok(())
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// Releases the probes of the processes that have ended, and returns their ids.
    pub fn sweep(&mut self) -> Vec<u32> {
        let mut ended = Vec::new();
        for (&pid, process) in &mut self.processes {
            if process.has_ended() {
                ended.push(pid);
                continue;
            }
            let threads = procfs::live_threads(pid);
            let is_leaderless = !threads.is_empty() && !threads.contains(&pid);
            // A process that is just exiting can look leaderless once.
            self.has_lost_process |= is_leaderless && process.is_leaderless && !has_multi_links();
            process.is_leaderless = is_leaderless;
        }
        for &pid in &ended {
            self.forget(pid);
        }
        // Removing a link also takes the breakpoints out of every process whose main thread has
        // exited. Removing single links would block the placing of new probes for a long time.
        let can_remove =
            has_multi_links() && !self.processes.values().any(|process| process.is_leaderless);
        if can_remove && self.unused.links() != 0 {
            self.detaching.retain(|detaching| !detaching.is_finished());
            self.detaching
                .push(std::mem::take(&mut self.unused).detach());
        }
        ended
    }

    fn forget(&mut self, pid: u32) {
        let _ = self.own_probes.remove(&pid);
        if let Some(process) = self.processes.remove(&pid) {
            self.unused.append(process.probes);
        }
    }

    /// Starts to remove all probes, together with `others`.
    pub fn detach(mut self, mut others: Probes) -> Vec<Detaching> {
        others.append(self.unused);
        // The links at the end of the list are closed first. So the links that still slow the
        // target go last in the list.
        others.append(self.shared.unwrap_or_default());
        for process in self.processes.into_values() {
            others.append(process.probes);
        }
        self.detaching.push(others.detach());
        self.detaching
    }
}
