//! Accounts for each event, with the processes as they were at its time.

use super::{coverage::Coverage, ring::Ring, sites::Sites};
use crate::{
    collect::heap::ledger::Ledger,
    kernel::{
        perf::{
            drain_in_order,
            records::{self, Record},
        },
        uprobe::Probes,
    },
    process::{Change, Processes, Sideband, Task},
    recording::Recording,
};
use lineheat_records::heap::{Event, kind};
use rustc_hash::FxHashSet;
use std::{collections::VecDeque, sync::Arc};

pub struct Reader<'a> {
    pub sideband: Sideband,
    /// Its records that are not applied yet, oldest first.
    changes: VecDeque<Vec<u8>>,
    has_lost_changes: bool,
    processes: Processes,
    /// Processes that are new, or have mapped code, since their probes were checked.
    changed: FxHashSet<u32>,
    /// Processes that have outlived their main thread.
    leaderless: FxHashSet<u32>,
    coverage: Coverage<'a>,
    sites: Sites<'a>,
    ledger: Ledger,
}

impl<'a> Reader<'a> {
    pub fn new(
        sideband: Sideband,
        processes: Processes,
        coverage: Coverage<'a>,
        sites: Sites<'a>,
        ledger: Ledger,
    ) -> Self {
        let (changes, changed, leaderless) = Default::default();
        Self { sideband, changes, has_lost_changes: false, processes, changed, leaderless, coverage, sites, ledger }
    }

    /// Handles what has happened so far. Returns whether some of it has to wait for another call.
    pub fn catch_up(&mut self, ring: &mut Ring) -> bool {
        // No event after `head` comes before the first batch, and none before it needs more than the second.
        self.read_changes();
        let (settled, head) = (self.changes.back().map(|record| records::time(record)), ring.head());
        self.read_changes();
        if self.sideband.lost_more() {
            self.has_lost_changes = true;
            self.apply_changes(u64::MAX);
            self.processes.reread();
        }
        let is_whole = ring.read_to(head, |event, bytes| {
            self.apply_changes(event.time);
            self.event(event, bytes);
        });
        if let Some(time) = settled.filter(|_| is_whole) {
            self.apply_changes(time);
        }
        self.processes.changed.clear();
        for pid in self.changed.drain() {
            self.coverage.catch_up(pid, &self.processes);
        }
        !is_whole
    }

    /// Whether changes are waiting that no later record need announce.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Returns the recording, its warnings, and the probes that are still in place.
    pub fn finish(self, time: u64) -> (Recording, Vec<String>, Vec<Arc<Probes>>) {
        let mut recorder = self.sites.recorder;
        self.ledger.close(time, &mut recorder.builder);
        let (mut warnings, probes) = self.coverage.finish();
        let lost =
            "processes started faster than lineheat could follow, so some allocations may be missing or misplaced";
        warnings.extend(self.has_lost_changes.then(|| lost.to_owned()));
        (recorder.finish(), warnings, probes)
    }

    fn read_changes(&mut self) {
        drain_in_order(self.sideband.stream.rings.iter_mut(), |record| self.changes.push_back(record.to_vec()));
    }

    fn apply_changes(&mut self, until: u64) {
        while let Some(record) = self.changes.pop_front_if(|record| records::time(record) <= until) {
            if let Some(Record::Change(change)) = records::parse(&record) {
                self.change(change);
            }
        }
    }

    fn change(&mut self, change: Change) {
        let (Change::Fork { child: task, .. }
        | Change::Exec(task, _)
        | Change::Rename(task, _)
        | Change::Map(task, _)
        | Change::Exit(task)) = change;
        let (is_exec, is_exit) = (matches!(change, Change::Exec(..)), matches!(change, Change::Exit(_)));
        let is_new_code = match change {
            Change::Fork { child, parent } => child.pid != parent.pid,
            _ => matches!(change, Change::Map(..)),
        };
        self.processes.apply(change);
        let Task { pid, tid } = task;
        let Some(process) = self.processes.followed(task) else {
            return;
        };
        let has_ended = is_exit && self.processes.has_ended(pid);
        if is_new_code {
            self.changed.insert(pid);
        }
        if has_ended || is_exec || (is_new_code && process.remapped) {
            self.sites.forget(pid);
        }
        if has_ended || is_exec {
            self.ledger.end_process(pid);
            if self.leaderless.remove(&pid) || has_ended {
                self.changed.remove(&pid);
                self.coverage.forget(pid, &self.processes);
            }
        } else if is_exit && tid == pid {
            self.leaderless.insert(pid);
        }
    }

    fn event(&mut self, event: &Event, bytes: &[u8]) {
        match event.kind {
            kind::ALLOCATED => {
                self.coverage.note_allocation(event.pid);
                self.ledger.allocate(event, self.sites.of(event, bytes, &mut self.processes));
            }
            kind::PASSED_OVER => self.ledger.end_call(event),
            kind::FREEING => self.ledger.free(event),
            kind::RESIZING => self.ledger.start_resize(event),
            _ => self.coverage.serve(event, bytes, &self.processes),
        }
    }
}
