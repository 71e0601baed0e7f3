//! Polls `/proc` for the command's descendants that run without the library.

use super::has_variables;
use crate::kernel::tasks::{self, Stat};
use bstr::{BString, ByteSlice};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    fs,
    time::{Duration, Instant},
};

const SCAN_INTERVAL: Duration = Duration::from_millis(10);
/// On a machine with many processes, the pause grows to this multiple of the time that a scan
/// takes, which bounds its CPU use.
const PAUSE_PER_TIME_SPENT: u32 = 20;

/// The command or one of its descendants.
#[derive(Default)]
struct Member {
    /// The process's auxiliary vector, whose randomized addresses tell one exec from the next.
    auxv: Vec<u8>,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    New,
    /// One scan found no library. A second must agree, since the first may have come in the middle
    /// of the exec.
    Suspected,
    /// The process needs no further check until it execs again.
    Settled,
}

pub struct Polling {
    library_name: BString,
    /// lineheat's own auxiliary vector. A child that still has the same one has not called exec.
    own_auxv: Vec<u8>,
    members: FxHashMap<u32, Member>,
    /// The unrelated processes, which need no second check.
    outsiders: FxHashSet<u32>,
    next_scan: Instant,
}

impl Polling {
    pub fn new(pids: &[u32], library_name: &[u8]) -> Self {
        let mut outsiders = FxHashSet::from_iter(tasks::processes());
        outsiders.retain(|pid| !pids.contains(pid));
        Self {
            library_name: library_name.into(),
            own_auxv: fs::read("/proc/self/auxv").unwrap_or_default(),
            members: FxHashMap::default(),
            outsiders,
            next_scan: Instant::now(),
        }
    }

    /// Scans the processes if a scan is due. Returns the names of the programs that are newly found
    /// without the library.
    pub fn scan(&mut self) -> Vec<BString> {
        let start = Instant::now();
        if start < self.next_scan || !tasks::has_own_proc() {
            return Vec::new();
        }
        self.update_members();
        let mut names = Vec::new();
        for (&pid, member) in &mut self.members {
            let auxv = fs::read(format!("/proc/{pid}/auxv")).unwrap_or_default();
            if !auxv.is_empty()
                && auxv != self.own_auxv
                && member.is_newly_unseen(pid, auxv, &self.library_name)
            {
                names.extend(Stat::of(pid).map(|stat| BString::from(stat.name)));
            }
        }
        self.next_scan = start + SCAN_INTERVAL.max(start.elapsed() * PAUSE_PER_TIME_SPENT);
        names
    }

    fn update_members(&mut self) {
        let alive = tasks::processes();
        self.members
            .retain(|pid, _| alive.binary_search(pid).is_ok());
        self.outsiders
            .retain(|pid| alive.binary_search(pid).is_ok());
        let is_new = |pid: &u32| !self.members.contains_key(pid) && !self.outsiders.contains(pid);
        let mut new = Vec::from_iter(
            alive
                .into_iter()
                .filter(is_new)
                .filter_map(|pid| Some((pid, Stat::of(pid)?))),
        );
        // Parents come first, also after the ids have wrapped around.
        new.sort_by_key(|(_, stat)| stat.start_time);
        for (pid, stat) in new {
            // lineheat is a subreaper, so the command's orphans become its children.
            if stat.parent == std::process::id() || self.members.contains_key(&stat.parent) {
                self.members.insert(pid, Member::default());
            } else {
                self.outsiders.insert(pid);
            }
        }
    }
}

impl Member {
    fn is_newly_unseen(&mut self, pid: u32, auxv: Vec<u8>, library_name: &[u8]) -> bool {
        if auxv != self.auxv {
            *self = Self {
                auxv,
                state: State::New,
            };
        }
        if self.state == State::Settled {
            return false;
        }
        let is_unseen = is_without_library(pid, library_name);
        let was_suspected = self.state == State::Suspected;
        self.state = if is_unseen && !was_suspected {
            State::Suspected
        } else {
            State::Settled
        };
        is_unseen && was_suspected
    }
}

/// Whether the process runs without the library. Missing variables are not proof, because a program
/// that sets its title overwrites its environment. So the mappings are checked too.
fn is_without_library(pid: u32, library_name: &[u8]) -> bool {
    // The list is empty once the process has exited, and has no vDSO early in an exec.
    let is_missing =
        |maps: Vec<u8>| maps.contains_str("[vdso]") && !maps.contains_str(library_name);
    has_variables(pid) == Some(false) && fs::read(format!("/proc/{pid}/maps")).is_ok_and(is_missing)
}
