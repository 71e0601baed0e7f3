//! Turns perf's records into events. The records must come in order of time.

use super::{
    TRUNCATED_BEFORE_SAMPLES,
    events::{Event, Sample},
    file::{kind, kind_of},
    machine::{Kernel, Machine, RecordedBinaries},
    stacks::SampledThread,
};
use crate::{
    elf::{FileOffset, RuntimeAddr},
    kernel::perf::records::{self, Fields, Record},
    process::{Change, CodeId, FileIdentity, MappingRecord, Processes, Task},
    recording::Recording,
    sources::import::{Source, distinct},
    stacks::{self, Recorder, UnwindContext},
    unwind::Unwinder,
};
use anyhow::{Result, ensure};
use lineheat_model::{
    event::{self, CallStack, EventKind},
    numbers::grouped,
    profile::{Metric, Module, Place, Profile, Run, Timeline},
};
use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;
use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

/// A bit of a record's `misc` field. On a mapping it says that the mapping is of data, and on a fork
/// that perf made the record up.
const IS_DATA_OR_MADE_UP: u32 = 1 << 13;
/// A bit of the `misc` field of a count of lost samples, which says that a filter dropped them.
const IS_FILTERED: u32 = 1 << 15;
/// perf's own types of record up to this one say nothing about samples, and can be skipped silently.
const LAST_KNOWN_KIND: u32 = 84;
/// Exited threads are forgotten once in this many nanoseconds of the recording.
const TIDYING_INTERVAL_NS: u64 = 1_000_000_000;
/// A larger weight can only come from a damaged file, and would overflow the sums.
const MAX_WEIGHT: u64 = 1 << 40;

pub struct Replay {
    events: Vec<Event>,
    /// The index in `events` for each id that records carry.
    event_by_id: FxHashMap<u64, usize>,
    /// The metric of each event. An event that takes no samples has none.
    metric_by_event: Vec<Option<usize>>,
    machine: Machine,
    kernel: Kernel,
    processes: Processes,
    unwinder: Unwinder,
    recorder: Recorder,
    /// A warning for each file that was found by its path alone, and may not be the one that ran.
    warnings: Rc<RefCell<FxHashMap<CodeId, String>>>,
    /// The time of the latest sample. The run starts at the first sample.
    latest_sample: Option<u64>,
    last_tidied: u64,
    /// The latest counter value of each event in a group that only the leader samples for, by id.
    last_counts: FxHashMap<u64, u64>,
    losses_by_metric: Vec<Losses>,
    /// How often each thing was met that lineheat does not understand.
    skipped: BTreeMap<String, u64>,
    was_throttled: bool,
}

/// perf reports lost samples in two ways, which cover the same losses.
#[derive(Clone, Copy, Default)]
struct Losses {
    /// The sum of the kernel's records in the rings.
    in_rings: u64,
    /// The totals that perf read at the end.
    at_end: u64,
}

impl Replay {
    pub fn new(events: Vec<Event>, machine: Machine, source: &Source) -> Result<Self> {
        let mut metrics: Vec<Metric> = Vec::new();
        let mut metric_by_event = Vec::new();
        let mut event_by_id = FxHashMap::default();
        for (index, event) in events.iter().enumerate() {
            event_by_id.extend(event.ids.iter().map(|&id| (id, index)));
            if event.is_dummy() {
                metric_by_event.push(None);
                continue;
            }
            let mut metric = event.metric();
            let is_taken = |name: &str| metrics.iter().any(|other| other.name == name);
            metric.name = distinct(&metric.name, is_taken);
            metric_by_event.push(Some(metrics.len()));
            metrics.push(metric);
        }
        ensure!(
            !metrics.is_empty(),
            "it has no event that takes samples; make it with `perf record`"
        );
        let sampled = || events.iter().filter(|event| !event.is_dummy());
        let run = Run {
            title: machine
                .command
                .clone()
                .unwrap_or_else(|| source.name.clone()),
            collector: Run::BY_PERF_RECORD.to_owned(),
            sees_kernel: sampled().any(Event::sees_kernel),
            has_callers: sampled().any(Event::has_callers),
            timeline: Some(Timeline::default()),
            ..Run::default()
        };
        let losses_by_metric = vec![Losses::default(); metrics.len()];
        let margin = (0..metrics.len()).collect();
        let profile = Profile::of_run(run, metrics, margin);
        let warnings = Rc::default();
        let files = RecordedBinaries {
            source: source.clone(),
            asks_servers: sampled().any(Event::copies_stacks),
            has_this_kernel: machine.has_this_kernel(),
            warnings: Rc::clone(&warnings),
        };
        let mut processes = Processes::new(Box::new(files));
        processes.follow_all();
        processes.keep_history();
        Ok(Self {
            events,
            event_by_id,
            metric_by_event,
            machine,
            kernel: Kernel::default(),
            processes,
            unwinder: stacks::unwinder(&source.finder),
            recorder: Recorder::new(profile),
            warnings,
            latest_sample: None,
            last_tidied: 0,
            last_counts: FxHashMap::default(),
            losses_by_metric,
            skipped: BTreeMap::new(),
            was_throttled: false,
        })
    }

    /// Returns the index of the event that wrote one of the kernel's records.
    fn event_of(&self, record: &[u8]) -> Option<usize> {
        let first = &self.events[0];
        let body = &record[8..];
        let id = if kind_of(record) == abi::PERF_RECORD_SAMPLE {
            first.id_of_sample(body)
        } else {
            first.id_of_trailer(body)
        };
        match id {
            Some(id @ 1..) if self.events.len() > 1 => self.event_by_id.get(&id).copied(),
            // A record that perf made up has no id, and a file with one event needs none.
            _ => Some(0),
        }
    }

    /// Returns the time of one of the kernel's records. perf's own records have none.
    pub fn time_of(&self, record: &[u8]) -> Option<u64> {
        let event = self
            .event_of(record)
            .filter(|_| kind_of(record) < kind::ATTRIBUTES)?;
        self.events[event].time_of(&record[8..], kind_of(record) == abi::PERF_RECORD_SAMPLE)
    }

    fn skip(&mut self, what: impl Into<String>) {
        *self.skipped.entry(what.into()).or_default() += 1;
    }

    pub fn apply(&mut self, record: &[u8]) {
        if self.try_apply(record).is_none() {
            self.skip("malformed records");
        }
    }

    /// Returns `None` if the record is malformed.
    fn try_apply(&mut self, record: &[u8]) -> Option<()> {
        let misc = u32::from(u16::from_le_bytes([record[4], record[5]]));
        let mode = misc & abi::PERF_RECORD_MISC_CPUMODE_MASK;
        let is_kernel_mode = mode == abi::PERF_RECORD_MISC_KERNEL;
        let mut body = Fields(&record[8..]);
        match kind_of(record) {
            abi::PERF_RECORD_SAMPLE => {
                let event = self.event_of(record)?;
                let sample = self.events[event].sample(body.0)?;
                self.read_sample(event, mode, &sample);
            }
            abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 | abi::PERF_RECORD_FORK
                if misc & IS_DATA_OR_MADE_UP != 0 && !is_kernel_mode => {}
            abi::PERF_RECORD_MMAP => {
                self.read_change(parse_old_mapping(body)?, is_kernel_mode, None);
            }
            abi::PERF_RECORD_MMAP2
            | abi::PERF_RECORD_COMM
            | abi::PERF_RECORD_FORK
            | abi::PERF_RECORD_EXIT => {
                let Record::Change(change) = records::parse(record)? else {
                    return None;
                };
                self.read_change(change, is_kernel_mode, self.time_of(record));
            }
            abi::PERF_RECORD_LOST => {
                let id = body.u64()?;
                let losses = self.losses_of(self.event_by_id.get(&id).copied());
                losses.in_rings = losses.in_rings.saturating_add(body.u64()?);
            }
            abi::PERF_RECORD_LOST_SAMPLES if misc & IS_FILTERED == 0 => {
                let losses = self.losses_of(self.event_of(record));
                losses.at_end = losses.at_end.saturating_add(body.u64()?);
            }
            abi::PERF_RECORD_THROTTLE => self.was_throttled = true,
            kind::AUXTRACE => self.skip("blocks of a processor trace"),
            ..=abi::PERF_RECORD_AUX_OUTPUT_HW_ID | kind::ATTRIBUTES..=LAST_KNOWN_KIND => {}
            other => self.skip(format!("records of type {other}")),
        }
        Some(())
    }

    /// The losses of an event that is not known, or that takes no samples, go to the first metric.
    fn losses_of(&mut self, event: Option<usize>) -> &mut Losses {
        let metric = event.and_then(|event| self.metric_by_event[event]);
        &mut self.losses_by_metric[metric.unwrap_or(0)]
    }

    fn context(&mut self) -> UnwindContext<'_> {
        UnwindContext {
            processes: &mut self.processes,
            unwinder: &mut self.unwinder,
            recorder: &mut self.recorder,
        }
    }

    /// Follows a thread even if no record has told of its start.
    fn adopt(&mut self, task: Task) {
        self.processes
            .adopt(task.pid, &[task.tid], std::iter::empty());
    }

    fn read_change(&mut self, mut change: Change, is_kernel_mode: bool, time: Option<u64>) {
        match &mut change {
            Change::Map(_, record) if is_kernel_mode => {
                return self.kernel.map(record, &self.machine);
            }
            Change::Map(task, record) => {
                // Older versions of perf list build-ids by path, apart from the mappings.
                if let FileIdentity::Inode { .. } = record.identity
                    && let Some(id) = self.machine.build_ids.get(record.path)
                {
                    record.identity = FileIdentity::BuildId(id.clone());
                }
                self.adopt(*task);
            }
            Change::Rename(task, _) => self.adopt(*task),
            _ => {}
        }
        let time = time.filter(|_| self.latest_sample.is_some());
        self.context().apply(change, time);
        // Only the BPF sampler takes this list, which would otherwise grow.
        self.processes.changed.clear();
    }

    fn read_sample(&mut self, event: usize, mode: u32, sample: &Sample) {
        let task = sample.task.unwrap_or(Task { pid: 0, tid: 0 });
        self.adopt(task);
        if self.latest_sample.is_none() {
            self.recorder.start = sample.time;
        }
        self.latest_sample = self.latest_sample.max(Some(sample.time));
        let mut stack = self.stack_of(event, mode, task, sample);
        if stack.place == Place::Unknown {
            // perf gives unknown code a share of its own, and an import's shares should match perf's.
            let location = self.recorder.placeholder_location(Module::UNKNOWN);
            stack.place = Place::Stack(self.recorder.builder.stack(None, location));
        }
        let mut emit = |event: usize, weight: u64| {
            if let Some(metric) = self.metric_by_event[event] {
                let weighted = event::Sample::new(metric, stack, weight.min(MAX_WEIGHT));
                let mut context = UnwindContext {
                    processes: &mut self.processes,
                    unwinder: &mut self.unwinder,
                    recorder: &mut self.recorder,
                };
                context.emit(task, sample.time, EventKind::Sample(weighted));
            }
        };
        if sample.counts.is_empty() {
            emit(event, sample.period);
        }
        // A group's leader samples for all its members. Each gets what it has counted since last time.
        for &(id, count) in &sample.counts {
            let earlier = self.last_counts.insert(id, count).unwrap_or(0);
            if count > earlier {
                let member = self.event_by_id.get(&id).copied().unwrap_or(event);
                emit(member, count - earlier);
            }
        }
        if sample.time.saturating_sub(self.last_tidied) > TIDYING_INTERVAL_NS {
            self.last_tidied = sample.time;
            self.processes.tidy(sample.time, |_| false);
            self.unwinder.release_unused_files();
        }
    }

    fn stack_of(&mut self, event: usize, mode: u32, task: Task, sample: &Sample) -> CallStack {
        let in_kernel = mode == abi::PERF_RECORD_MISC_KERNEL;
        if !in_kernel && mode != abi::PERF_RECORD_MISC_USER {
            self.skip("samples of a guest or a hypervisor, which count as unknown");
            return CallStack::UNKNOWN;
        }
        let thread = SampledThread {
            event: &self.events[event],
            sample,
            task,
            in_kernel,
        };
        let context = &mut UnwindContext {
            processes: &mut self.processes,
            unwinder: &mut self.unwinder,
            recorder: &mut self.recorder,
        };
        let unwound = thread.unwind_copy(&self.machine, context);
        let user_stack = unwound.unwrap_or_else(|| thread.follow_callchain(context));
        let stack = thread.with_kernel_frames(user_stack, &mut self.kernel, &mut self.recorder);
        if unwound.is_none() && !in_kernel && thread.event.copies_stacks() {
            self.skip("DWARF stacks of this kind of machine; record with frame pointers");
        }
        stack
    }

    /// `is_truncated` says whether the file ended in the middle of its records.
    pub fn finish(mut self, is_truncated: bool) -> Result<Recording> {
        ensure!(
            self.latest_sample.is_some() || !is_truncated,
            TRUNCATED_BEFORE_SAMPLES
        );
        let mut warnings = Vec::new();
        if is_truncated {
            warnings.push(
                "the file is cut short, so its last samples and its build-ids may be missing"
                    .to_owned(),
            );
        }
        warnings.extend(self.emit_losses());
        if self.was_throttled {
            warnings.push(
                "the kernel throttled sampling, so counts may be too low; record with a lower -F"
                    .to_owned(),
            );
        }
        if self.events.iter().any(Event::has_branches) {
            warnings.push("its branch records are not used".to_owned());
        }
        for (what, &count) in &self.skipped {
            warnings.push(format!("not understood: {what} ({})", grouped(count)));
        }
        warnings.extend(self.doubts_about_sampled_files());
        self.kernel
            .name_locations(&mut self.recorder.builder.profile);
        let elapsed = self.latest_sample.map(|at| self.recorder.since_start(at));
        let run = self.recorder.builder.run();
        run.is_incomplete = is_truncated || self.was_throttled;
        run.elapsed = elapsed.map(Duration::from_nanos);
        run.warnings = warnings;
        Ok(self.recorder.finish())
    }

    /// Emits the samples that perf lost. Returns the warnings.
    fn emit_losses(&mut self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (metric, losses) in self.losses_by_metric.iter().enumerate() {
            let lost = losses.in_rings.max(losses.at_end);
            if lost == 0 {
                continue;
            }
            let kind = EventKind::LostSamples {
                column: metric as u32,
                // A larger count can only come from a damaged file, and would overflow the sums.
                count: lost.min(u32::MAX.into()),
            };
            self.recorder.emit(&event::Event::of_whole_run(kind));
            let name = &self.recorder.builder.profile.metrics[metric].name;
            warnings.push(format!(
                "perf lost {} samples of {name}; record with a lower -F, or a larger -m",
                grouped(lost)
            ));
        }
        warnings
    }

    fn doubts_about_sampled_files(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for code in self.processes.all_code() {
            if code.module.get().is_some() {
                warnings.extend(self.warnings.borrow_mut().remove(&code.id));
            }
        }
        warnings.sort();
        warnings
    }
}

/// Parses a `PERF_RECORD_MMAP`. Unlike `MMAP2`, it gives only a path, with no inode or build-id.
fn parse_old_mapping(mut body: Fields<'_>) -> Option<Change<'_>> {
    let task = body.task()?;
    let start = body.u64()?;
    let size = body.u64()?;
    let offset = FileOffset(body.u64()?);
    let addresses = RuntimeAddr(start)..RuntimeAddr(start.saturating_add(size));
    let identity = FileIdentity::Inode {
        number: 0,
        generation: 0,
    };
    Some(Change::Map(
        task,
        MappingRecord {
            addresses,
            offset,
            identity,
            path: body.text(),
        },
    ))
}
