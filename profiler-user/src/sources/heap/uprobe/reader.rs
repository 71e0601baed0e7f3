//! Reads the events from the BPF ring, and enters them in the ledger.
//!
//! Forks, execs and mappings come from perf's sideband records. They are merged with the events by
//! time, so each event is resolved against its process as it was then.

use super::{coverage::Coverage, sites::StackResolver};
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

pub struct EventReader<'a> {
    pub sideband: Sideband,
    /// The sideband records that are not applied yet, oldest first.
    changes: VecDeque<Vec<u8>>,
    has_lost_changes: bool,
    processes: Processes,
    /// The processes that are new, or have mapped code, since their probes were checked.
    changed: FxHashSet<u32>,
    /// The processes that have outlived their main thread.
    leaderless: FxHashSet<u32>,
    pub coverage: Coverage,
    sites: StackResolver<'a>,
    /// The ledger, which is absent until counting starts.
    pub ledger: Option<Ledger>,
}

impl<'a> EventReader<'a> {
    pub fn new(
        sideband: Sideband,
        processes: Processes,
        coverage: Coverage,
        sites: StackResolver<'a>,
    ) -> Self {
        Self {
            sideband,
            changes: VecDeque::new(),
            has_lost_changes: false,
            processes,
            changed: FxHashSet::default(),
            leaderless: FxHashSet::default(),
            coverage,
            sites,
            ledger: None,
        }
    }

    /// Handles all events so far. Returns whether some remain, because a thread is still writing
    /// one.
    pub fn catch_up(&mut self, ring: &mut Ring, recorder: &mut Recorder) -> bool {
        // Heap events and changes come through separate rings. Read the changes, note the heap
        // ring's head, and read changes again. Every event before the head then has its mappings,
        // and no event after it is older than the changes of the first reading.
        self.read_changes();
        let settled = self.changes.back().map(|record| records::time(record));
        let head = ring.head();
        self.read_changes();
        if self.sideband.has_new_losses() {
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
        self.sites.unwinder.release_unused_files();
        !is_whole
    }

    /// Whether sideband records are waiting to be applied. No wakeup may come for them.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Returns the reasons why allocations may be missing. `unserved` is the number of threads that
    /// left a gate without an answer.
    pub fn finish(self, unserved: u64) -> Vec<String> {
        let mut warnings = self.coverage.finish(unserved);
        let lost = "processes started faster than lineheat could follow, so some allocations may be missing or misplaced";
        if self.has_lost_changes {
            warnings.push(lost.to_owned());
        }
        warnings
    }

    fn cover_changed(&mut self) {
        for pid in self.changed.drain() {
            self.coverage.catch_up(pid, &self.processes);
        }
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
            if let Some(ledger) = &mut self.ledger {
                ledger.end_heap(pid, &mut recorder.builder);
            }
            // Probes survive an exec, unless the main thread that they were tied to had ended.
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
        let event = &ledger::HeapEvent {
            heap: pid,
            tid,
            address,
            size,
        };
        let mut ledger = self
            .ledger
            .as_mut()
            .filter(|ledger| ledger.has_started(time));
        if let Some(ledger) = &mut ledger {
            ledger.advance(time, &mut recorder.builder);
        }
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
                let site = self.sites.of(record, bytes, &mut self.processes, recorder);
                let account = ledger.account(event, site);
                ledger.allocate(event, account);
            }
            (kind::MMAPPED, Some(ledger)) if !is_internal_mmap(record, &self.processes) => {
                let site = self.sites.of(record, bytes, &mut self.processes, recorder);
                let account = ledger.account(event, site);
                ledger.map(event, account);
            }
            (kind::SKIPPED, Some(ledger)) => ledger.skip(event),
            (kind::FREEING, Some(ledger)) => ledger.free(event),
            (kind::RESIZING, Some(ledger)) => ledger.start_resize(event),
            _ => {}
        }
    }
}

/// Whether the C library or an allocator made the call for itself, as for a thread's stack.
fn is_internal_mmap(&Event { pid, tid, pc, .. }: &Event, processes: &Processes) -> bool {
    let mapping = processes
        .followed(Task { pid, tid })
        .and_then(|process| process.mappings.at(RuntimeAddr(pc)));
    mapping.is_some_and(|mapping| {
        library::is_c_library(&mapping.code.path) || library::is_allocator(&mapping.code.path)
    })
}
