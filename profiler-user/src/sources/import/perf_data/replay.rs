//! Accounts for each of perf's records, in order of time.

use super::{
    CUT,
    events::{Event, Sample, words},
    file::{kind, kind_of},
    machine::{Files, Kernel, Machine},
};
use crate::{
    elf::{FileOffset, RuntimeAddr},
    kernel::perf::records::{self, Fields, Record},
    process::{Change, Code, CodeId, FileIdentity, MappingRecord, Processes, Task},
    recording::Recording,
    sources::{
        import::{Source, distinct},
        sampling::hits,
    },
    stacks::{
        Recorder,
        context::{Callers, Stack, UnwindContext},
    },
    unwind::{CopyEnd, StackCopy, Unwinder},
};
use anyhow::{Result, ensure};
use lineheat_model::{
    numbers::grouped,
    profile::{Key, Metric, Module, Place, Profile, Run, Timeline, Truncation},
};
use lineheat_records::sampler::Hits;
use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;
use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

/// In a callchain, entries from the first of these up say whose addresses follow.
const MIN_CONTEXT: u64 = -4095i64 as u64;
const KERNEL_CONTEXT: u64 = -128i64 as u64;
const USER_CONTEXT: u64 = -512i64 as u64;
/// Of a record's `misc`. On a mapping it says that it is data, and on a fork that perf made it up.
const IS_DATA_OR_MADE_UP: u32 = 1 << 13;
/// On a count of lost samples, it says that a filter dropped them.
const IS_FILTERED: u32 = 1 << 15;
/// perf's own records up to this one say nothing of samples.
const LAST_KNOWN_KIND: u32 = 84;
const BETWEEN_TIDYINGS_NS: u64 = 1_000_000_000;

pub struct Replay {
    events: Vec<Event>,
    /// By id, the index of its event.
    event_of: FxHashMap<u64, usize>,
    /// By event.
    metrics: Vec<Option<usize>>,
    machine: Machine,
    kernel: Kernel,
    processes: Processes,
    unwinder: Unwinder,
    recorder: Recorder,
    doubts: Rc<RefCell<FxHashMap<CodeId, String>>>,
    /// The times of the first sample and of the last, and that of the last tidying.
    span: Option<(u64, u64)>,
    tidied: u64,
    /// By id, for events that another samples for.
    last_counts: FxHashMap<u64, u64>,
    /// By metric: as the rings told it, and as perf counted it at the end.
    lost: Vec<[u64; 2]>,
    /// How often each thing was met that is not understood.
    passed_over: BTreeMap<String, u64>,
    was_throttled: bool,
}

impl Replay {
    pub fn new(events: Vec<Event>, machine: Machine, source: &Source) -> Result<Self> {
        let mut all = Vec::<Metric>::new();
        let mut add = |metric: Metric| {
            let name = distinct(&metric.name, |name| {
                all.iter().any(|other| other.name == name)
            });
            all.push(Metric { name, ..metric });
            all.len() - 1
        };
        let metrics = Vec::from_iter(
            events
                .iter()
                .map(|event| (!event.is_dummy()).then(|| add(event.metric()))),
        );
        ensure!(
            !all.is_empty(),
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
        let lost = vec![[0; 2]; all.len()];
        let margin = (0..all.len()).collect();
        let profile = Profile::of_run(run, all, margin);
        let doubts = Rc::default();
        let files = Files {
            source: source.clone(),
            asks_servers: sampled().any(Event::copies_stacks),
            has_this_kernel: machine.has_this_kernel(),
            doubts: Rc::clone(&doubts),
        };
        let mut processes = Processes::new(Box::new(files));
        let finder = Arc::clone(&source.finder);
        processes.follow_all();
        let debug_file_of = move |code: &Code| {
            let (module, binary) = code.describe();
            finder.debug_files(&module, &binary).dwarf
        };
        Ok(Self {
            event_of: events
                .iter()
                .enumerate()
                .flat_map(|(index, event)| event.ids.iter().map(move |&id| (id, index)))
                .collect(),
            events,
            metrics,
            machine,
            kernel: Kernel::default(),
            processes,
            unwinder: Unwinder::new(Box::new(debug_file_of)),
            recorder: Recorder::new(profile),
            doubts,
            span: None,
            tidied: 0,
            last_counts: FxHashMap::default(),
            lost,
            passed_over: BTreeMap::new(),
            was_throttled: false,
        })
    }

    /// The index of the event that wrote one of the kernel's records.
    fn event_of(&self, record: &[u8]) -> Option<usize> {
        let first = &self.events[0];
        let body = &record[8..];
        let id = if kind_of(record) == abi::PERF_RECORD_SAMPLE {
            first.id_of_sample(body)
        } else {
            first.id_of_other(body)
        };
        id.filter(|&id| id != 0 && self.events.len() > 1)
            .map_or(Some(0), |id| self.event_of.get(&id).copied())
    }

    pub fn time_of(&self, record: &[u8]) -> Option<u64> {
        let event = self
            .event_of(record)
            .filter(|_| kind_of(record) < kind::ATTRIBUTES)?;
        self.events[event].time_of(&record[8..], kind_of(record) == abi::PERF_RECORD_SAMPLE)
    }

    fn pass_over(&mut self, what: impl Into<String>) {
        *self.passed_over.entry(what.into()).or_default() += 1;
    }

    pub fn apply(&mut self, record: &[u8]) {
        let misc = u32::from(u16::from_le_bytes([record[4], record[5]]));
        let mut body = Fields(&record[8..]);
        let mode = misc & abi::PERF_RECORD_MISC_CPUMODE_MASK;
        let understood = match kind_of(record) {
            abi::PERF_RECORD_SAMPLE => self
                .event_of(record)
                .and_then(|event| self.sample(event, mode, body.0)),
            abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 | abi::PERF_RECORD_FORK
                if misc & IS_DATA_OR_MADE_UP != 0 && mode != abi::PERF_RECORD_MISC_KERNEL =>
            {
                Some(())
            }
            abi::PERF_RECORD_MMAP => plain_mapping(body).map(|change| self.change(change, mode)),
            abi::PERF_RECORD_MMAP2
            | abi::PERF_RECORD_COMM
            | abi::PERF_RECORD_FORK
            | abi::PERF_RECORD_EXIT => match records::parse(record) {
                Some(Record::Change(change)) => {
                    self.change(change, mode);
                    Some(())
                }
                _ => None,
            },
            abi::PERF_RECORD_LOST => body
                .u64()
                .zip(body.u64())
                .map(|(id, lost)| self.lose(self.event_of.get(&id).copied(), 0, lost)),
            abi::PERF_RECORD_LOST_SAMPLES if misc & IS_FILTERED == 0 => body
                .u64()
                .map(|lost| self.lose(self.event_of(record), 1, lost)),
            abi::PERF_RECORD_THROTTLE => {
                self.was_throttled = true;
                Some(())
            }
            kind::AUXTRACE => return self.pass_over("blocks of a processor trace"),
            ..=abi::PERF_RECORD_AUX_OUTPUT_HW_ID | kind::ATTRIBUTES..=LAST_KNOWN_KIND => Some(()),
            other => return self.pass_over(format!("records of type {other}")),
        };
        if understood.is_none() {
            self.pass_over("malformed records");
        }
    }

    fn lose(&mut self, event: Option<usize>, way: usize, lost: u64) {
        let sum = &mut self.lost[event.and_then(|event| self.metrics[event]).unwrap_or(0)][way];
        *sum = sum.saturating_add(lost);
    }

    /// Takes in a thread of which no record has told.
    fn meet(&mut self, task: Task) {
        self.processes
            .adopt(task.pid, &[task.tid], std::iter::empty());
    }

    fn change(&mut self, mut change: Change, mode: u32) {
        match &mut change {
            Change::Map(_, record) if mode == abi::PERF_RECORD_MISC_KERNEL => {
                return self.kernel.map(record, &self.machine);
            }
            Change::Map(task, record) => {
                if let (FileIdentity::Inode { .. }, Some(id)) =
                    (&record.identity, self.machine.build_ids.get(record.path))
                {
                    record.identity = FileIdentity::BuildId(id.clone());
                }
                self.meet(*task);
            }
            Change::Rename(task, _) => self.meet(*task),
            _ => {}
        }
        self.processes.apply(change);
        self.processes.changed.clear();
    }

    fn sample(&mut self, event: usize, mode: u32, body: &[u8]) -> Option<()> {
        let sample = self.events[event].sample(body)?;
        let task = sample.task.unwrap_or(Task { pid: 0, tid: 0 });
        self.meet(task);
        let Stack { place, truncation } = self.spot(event, mode, task, &sample);
        let recorder = &mut self.recorder;
        let unknown = (place == Place::Unknown).then(|| recorder.stand_in(Module::UNKNOWN));
        let place = recorder
            .stack(unknown.as_slice())
            .map_or(place, Place::Stack);
        let thread = self
            .processes
            .thread_id(task, &mut self.recorder.builder.profile);
        let (first, last) = self.span.get_or_insert((sample.time, sample.time));
        *last = sample.time.max(*last);
        let key = Key {
            truncation,
            ..Key::of(place, Some(thread))
        };
        let time = sample.time.saturating_sub(*first);
        let of_group = sample.counts.iter().map(|&(id, count)| {
            (
                self.event_of.get(&id).copied().unwrap_or(event),
                count.saturating_sub(self.last_counts.insert(id, count).unwrap_or(0)),
            )
        });
        for (event, weight) in of_group
            .filter(|&(_, weight)| weight != 0)
            .chain(sample.counts.is_empty().then_some((event, sample.period)))
        {
            // One that is this large is damaged, and would overflow sums.
            let hits = Hits {
                samples: 1,
                weight: weight.min(1 << 40),
            };
            self.metrics[event].inspect(|&metric| {
                hits::add(&mut self.recorder.builder, key, metric, hits, Some(time))
            });
        }
        if sample.time.saturating_sub(self.tidied) > BETWEEN_TIDYINGS_NS {
            self.tidied = sample.time;
            self.processes.tidy(sample.time, |_| false);
        }
        Some(())
    }

    fn spot(&mut self, event: usize, mode: u32, task: Task, sample: &Sample) -> Stack {
        let is_in_kernel = mode == abi::PERF_RECORD_MISC_KERNEL;
        if !is_in_kernel && mode != abi::PERF_RECORD_MISC_USER {
            self.pass_over("samples of a guest or a hypervisor, which count as unknown");
            return Stack::UNKNOWN;
        }
        let user = self.user_spot(
            event,
            task,
            (!is_in_kernel).then_some(sample.address),
            sample,
        );
        if !is_in_kernel {
            return user;
        }
        let callers = Vec::from_iter(
            in_context(sample.callchain, KERNEL_CONTEXT)
                .skip(1)
                .map(|address| address.wrapping_sub(1)),
        );
        let mut stack = if let Place::Stack(user) = user.place {
            Some(user)
        } else {
            None
        };
        for address in callers.into_iter().rev().chain([sample.address]) {
            let location = self.kernel.location(address, &mut self.recorder);
            stack = Some(self.recorder.builder.stack(stack, location));
        }
        Stack {
            place: stack.map_or(Place::Unknown, Place::Stack),
            ..user
        }
    }

    /// `address` is the sample's, if it fell in user code.
    fn user_spot(
        &mut self,
        event: usize,
        task: Task,
        address: Option<u64>,
        sample: &Sample,
    ) -> Stack {
        let event = &self.events[event];
        let architecture = self.machine.architecture();
        let Self {
            processes,
            unwinder,
            recorder,
            ..
        } = self;
        if let Some((architecture, (registers, bytes, is_full))) = architecture.zip(sample.copy) {
            let registers = architecture.registers_from_perf(event.register_mask, words(registers));
            let end = if is_full {
                CopyEnd::Limit
            } else {
                CopyEnd::Unreadable
            };
            let callers = Callers::Copied(
                &registers,
                StackCopy {
                    start: registers.sp(),
                    bytes,
                    end,
                    has_holes: false,
                },
            );
            let spot = UnwindContext {
                processes,
                unwinder,
                recorder,
            }
            .spot(task, RuntimeAddr(address.unwrap_or(registers.pc)), callers);
            return spot.unwrap_or(Stack::UNKNOWN);
        }
        let mut chain = in_context(sample.callchain, USER_CONTEXT);
        let innermost = address.or(chain.next());
        // Some runtimes end a stack with 0. A caller's place is inside its call.
        let addresses = innermost
            .into_iter()
            .chain(
                chain
                    .take_while(|&address| address != 0)
                    .map(|address| address - 1),
            )
            .map(RuntimeAddr);
        let mappings = processes.followed(task).map(|process| &process.mappings);
        let mut locations = Vec::new();
        let mut is_cut = event.copies_stacks();
        for address in addresses {
            let Some(mapping) = mappings.and_then(|mappings| mappings.at(address)) else {
                is_cut = true;
                break;
            };
            locations.push(recorder.location(&mapping.code, mapping.offset_of(address)));
        }
        let spot = recorder.stack(&locations).map(|stack| Stack {
            place: Place::Stack(stack),
            truncation: is_cut.then_some(Truncation::Unwind),
        });
        if address.is_some() && event.copies_stacks() {
            self.pass_over("DWARF stacks of this kind of machine; record with frame pointers");
        }
        spot.unwrap_or(Stack::UNKNOWN)
    }

    pub fn finish(mut self, is_cut: bool) -> Result<Recording> {
        ensure!(self.span.is_some() || !is_cut, CUT);
        let mut warnings = Vec::from_iter(is_cut.then(|| {
            "the file is cut short, so its last samples and its build-ids may be missing".to_owned()
        }));
        for (metric, lost) in self
            .lost
            .iter()
            .map(|[told, counted]| *told.max(counted))
            .enumerate()
            .filter(|&(_, lost)| lost != 0)
        {
            hits::add_lost(
                &mut self.recorder.builder,
                metric,
                lost.min(u32::MAX.into()),
            );
            let name = &self.recorder.builder.profile.metrics[metric].name;
            warnings.push(format!(
                "perf lost {} samples of {name}; record with a lower -F, or a larger -m",
                grouped(lost)
            ));
        }
        warnings.extend(self.was_throttled.then(|| {
            "the kernel throttled sampling, so counts may be too low; record with a lower -F"
                .to_owned()
        }));
        warnings.extend(
            self.events
                .iter()
                .any(Event::has_branches)
                .then(|| "its branch records are not used".to_owned()),
        );
        warnings.extend(
            self.passed_over
                .iter()
                .map(|(what, &count)| format!("not understood: {what} ({})", grouped(count))),
        );
        let hit = self
            .processes
            .all_code()
            .filter(|code| code.module.get().is_some());
        let mut doubts =
            Vec::from_iter(hit.filter_map(|code| self.doubts.borrow_mut().remove(&code.id)));
        doubts.sort();
        self.kernel
            .name_locations(&mut self.recorder.builder.profile);
        let run = self.recorder.builder.run();
        run.is_incomplete = is_cut || self.was_throttled;
        run.elapsed = self
            .span
            .map(|(first, last)| Duration::from_nanos(last - first));
        run.warnings = [warnings, doubts].concat();
        Ok(self.recorder.finish())
    }
}

fn in_context(callchain: &[u8], context: u64) -> impl Iterator<Item = u64> {
    words(callchain)
        .skip_while(move |&entry| entry != context)
        .skip(1)
        .take_while(|&entry| entry < MIN_CONTEXT)
}

/// The older form, which does not say which file of that name it is.
fn plain_mapping(mut body: Fields<'_>) -> Option<Change<'_>> {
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
