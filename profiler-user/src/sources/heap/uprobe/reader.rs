//! Accounts for each event, with the processes as they were at its time.

use super::{coverage::Coverage, sites::Sites};
use crate::{
    elf::RuntimeAddr,
    kernel::{
        bpf::Ring,
        clock,
        perf::{
            drain_in_order,
            records::{self, Record},
        },
    },
    process::{Change, Processes, Sideband, Task, live},
    sources::heap::ledger::{self, Ledger},
    stacks::Recorder,
};
use lineheat_model::profile::library;
use lineheat_records::heap::{Event, kind};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use zerocopy::FromBytes;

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
    pub coverage: Coverage,
    sites: Sites<'a>,
    /// Absent until counting starts.
    pub ledger: Option<Ledger>,
}

impl<'a> Reader<'a> {
    pub fn new(
        sideband: Sideband,
        processes: Processes,
        coverage: Coverage,
        sites: Sites<'a>,
    ) -> Self {
        let (changes, changed, leaderless) = Default::default();
        Self {
            sideband,
            changes,
            has_lost_changes: false,
            processes,
            changed,
            leaderless,
            coverage,
            sites,
            ledger: None,
        }
    }

    /// Handles what has happened so far. Returns whether some of it has to wait for another call.
    pub fn catch_up(&mut self, ring: &mut Ring, recorder: &mut Recorder) -> bool {
        // Heap events and changes come through separate rings. Read the changes, note the heap ring's head,
        // and read changes again. Every event before the head then has its mappings, and no event after
        // it is older than the changes of the first reading.
        self.read_changes();
        let settled = self.changes.back().map(|record| records::time(record));
        let head = ring.head();
        self.read_changes();
        if self.sideband.lost_more() {
            self.has_lost_changes = true;
            self.apply_changes(u64::MAX, recorder);
            live::catch_up(&mut self.processes);
        }
        let is_whole = ring.read_to(head, |record| {
            if let Ok((event, rest)) = Event::read_from_prefix(record) {
                self.apply_changes(event.time, recorder);
                self.event(
                    &event,
                    rest.get(..event.copied as usize).unwrap_or_default(),
                    recorder,
                );
            }
            true
        });
        if let Some(time) = settled.filter(|_| is_whole) {
            self.apply_changes(time, recorder);
        }
        self.processes.changed.clear();
        self.cover_changed();
        self.processes.tidy(clock::now(), |_| false);
        !is_whole
    }

    /// Whether changes are waiting that no later record need announce.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Returns the reasons why allocations may be missing. `unserved` threads left a gate without an answer.
    pub fn finish(self, unserved: u64) -> Vec<String> {
        let mut warnings = self.coverage.finish(unserved);
        let lost = "processes started faster than lineheat could follow, so some allocations may be missing or misplaced";
        warnings.extend(self.has_lost_changes.then(|| lost.to_owned()));
        warnings
    }

    fn cover_changed(&mut self) {
        self.changed
            .drain()
            .for_each(|pid| self.coverage.catch_up(pid, &self.processes));
    }

    fn read_changes(&mut self) {
        drain_in_order(self.sideband.stream.rings.iter_mut(), |record| {
            self.changes.push_back(record.to_vec())
        });
    }

    fn apply_changes(&mut self, until: u64, recorder: &mut Recorder) {
        while let Some(record) = self
            .changes
            .pop_front_if(|record| records::time(record) <= until)
        {
            if let Some(Record::Change(change)) = records::parse(&record) {
                self.change(change, recorder);
            }
        }
    }

    fn change(&mut self, change: Change, recorder: &mut Recorder) {
        let (Change::Fork { child: task, .. }
        | Change::Exec(task, _)
        | Change::Rename(task, _)
        | Change::Map(task, _)
        | Change::Exit(task)) = change;
        let is_exec = matches!(change, Change::Exec(..));
        let is_exit = matches!(change, Change::Exit(_));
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
            self.ledger
                .iter_mut()
                .for_each(|ledger| ledger.end_heap(pid, &mut recorder.builder));
            if self.leaderless.remove(&pid) || has_ended {
                self.changed.remove(&pid);
                self.coverage.forget(pid, &self.processes);
            }
        } else if is_exit && tid == pid {
            self.leaderless.insert(pid);
        }
    }

    fn event(&mut self, record: &Event, bytes: &[u8], recorder: &mut Recorder) {
        let &Event {
            kind,
            pid,
            tid,
            time,
            address,
            size,
            ..
        } = record;
        let event = &ledger::Event {
            heap: pid,
            tid,
            address,
            size,
        };
        let mut ledger = self
            .ledger
            .as_mut()
            .filter(|ledger| ledger.has_started(time));
        ledger
            .iter_mut()
            .for_each(|ledger| ledger.advance(time, &mut recorder.builder));
        match (kind, ledger) {
            (kind::FORKED, _) => {
                self.cover_changed();
                self.coverage.serve(record, bytes, &self.processes);
            }
            (kind::EXECUTING | kind::LOADED, _) => {
                self.coverage.serve(record, bytes, &self.processes)
            }
            (kind::ALLOCATED, Some(ledger)) => {
                self.coverage.note_allocation(pid);
                let account = ledger.account(
                    event,
                    self.sites.of(record, bytes, &mut self.processes, recorder),
                );
                ledger.allocate(event, account);
            }
            (kind::MMAPPED, Some(ledger)) if !is_runtimes(record, &self.processes) => {
                let account = ledger.account(
                    event,
                    self.sites.of(record, bytes, &mut self.processes, recorder),
                );
                ledger.map(event, account);
            }
            (kind::PASSED_OVER, Some(ledger)) => ledger.pass_over(event),
            (kind::FREEING, Some(ledger)) => ledger.free(event),
            (kind::RESIZING, Some(ledger)) => ledger.start_resize(event),
            _ => {}
        }
    }
}

/// Whether the C library or an allocator made the call for itself, as for a thread's stack.
fn is_runtimes(&Event { pid, tid, pc, .. }: &Event, processes: &Processes) -> bool {
    let mapping = processes
        .followed(Task { pid, tid })
        .and_then(|process| process.mappings.at(RuntimeAddr(pc)));
    mapping.is_some_and(|mapping| {
        library::is_c_library(&mapping.code.path) || library::is_allocator(&mapping.code.path)
    })
}
