//! Putting the function's probes on each of the target's processes, and on no other.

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

/// Before Linux 6.10 each probe of each process has its own link, which takes a tenth of a second to remove. Past this
/// many, further processes share one set of probes, or lineheat could take hours to exit.
const MAX_SINGLE_LINKS: usize = 512;

pub struct Placement<'a> {
    file: &'a ElfFile,
    points: Vec<Point>,
    processes: FxHashMap<u32, ProbedProcess>,
    /// The keys of `processes`, for the programs.
    own_probes: Map<u32, u8>,
    /// Probes of processes that have ended.
    unused: Probes,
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
        poll(
            &mut [PollFd::new(&self.pidfd, PollFlags::IN)],
            Some(&Timespec::default()),
        )
        .is_ok_and(|ready| ready != 0)
    }
}

/// Whether one link holds all of a process's probes.
pub fn has_multi_links() -> bool {
    uprobe::multi_support() == MultiSupport::Full
}

impl<'a> Placement<'a> {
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

    /// Sees to it that a descendant has probes. Those that it had before an exec stay with it.
    pub fn cover(&mut self, object: &Object, pid: u32) -> Result<()> {
        // The id may be that of an earlier process.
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

    /// Puts probes on every process that maps the file. It is the last resort, since it slows other processes too.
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
        // Removing a link takes the breakpoints out of every process without a main thread. On an older kernel, it
        // also blocks the placing of probes for a long time.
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
        // The last links are closed first, and these are the ones that still slow the target.
        others.append(self.shared.unwrap_or_default());
        for process in self.processes.into_values() {
            others.append(process.probes);
        }
        self.detaching.push(others.detach());
        self.detaching
    }
}
