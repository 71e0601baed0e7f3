//! Accounts for each record that reaches user space.

use super::{Settings, copies, hits, kernel::KernelCounts};
use crate::{
    elf::RuntimeAddr,
    kernel::perf::{
        SampleLayout, UserStack,
        records::{self, Record, Sample},
    },
    process::{Change, Processes, Task},
    sources::waits::Waits,
    stacks::{
        Recorder,
        completion::StackCompleter,
        context::{Callers, Stack, UnwindContext},
    },
    unwind::{CopyEnd, Registers, StackCopy, Unwinder},
};
use lineheat_model::profile::{Key, Label, LabelValue, Module, Place, Truncation};
use lineheat_records::{
    sampler::Hits,
    stacks::{Event, flag, kind},
};
use rustc_hash::FxHashMap;

pub struct Reader<'a> {
    pub metric_by_id: FxHashMap<u64, usize>,
    pub processes: Processes,
    pub kernel: Option<KernelCounts>,
    pub unwinder: Unwinder,
    pub counter: Counter<'a>,
    pub throttlings: u64,
}

/// Enters samples in the recording.
pub struct Counter<'a> {
    pub settings: &'a Settings,
    /// The layout of each metric's perf samples.
    pub layouts: Vec<SampleLayout>,
    pub waits: Option<Waits>,
    pub completer: StackCompleter,
    /// When counting started.
    pub start: u64,
}

impl Reader<'_> {
    /// Takes a perf record, after all that BPF sent before it.
    pub fn read(&mut self, bytes: &[u8], recorder: &mut Recorder) {
        self.read_copies(records::time(bytes), recorder);
        let context = &mut UnwindContext {
            processes: &mut self.processes,
            unwinder: &mut self.unwinder,
            recorder,
        };
        match records::parse(bytes) {
            Some(Record::Sample(mut sample)) => {
                match (self.metric_by_id.get(&sample.event), &mut self.kernel) {
                    (Some(&metric), _) => self.counter.perf_sample(metric, sample, context),
                    (None, Some(kernel)) => {
                        if let (Some(_size), Some(global_tid)) =
                            (sample.rest.u32(), sample.rest.u32())
                        {
                            kernel.introduce(sample.task, global_tid, &mut self.processes);
                        }
                    }
                    (None, None) => {}
                }
            }
            Some(Record::Change(change)) => {
                if let (Change::Exit(task) | Change::Exec(task, _), Some(kernel)) =
                    (&change, &mut self.kernel)
                {
                    kernel.forget(*task);
                }
                self.counter
                    .waits
                    .iter_mut()
                    .for_each(|waits| waits.change(&change, records::time(bytes), context));
                let new = if let Change::Exec(task, _) = change {
                    Some(task)
                } else {
                    None
                };
                self.processes.apply(change);
                // It may be gone by the time that its samples are read.
                new.filter(|_| self.counter.settings.is_continuous)
                    .inspect(|&task| _ = self.processes.container(task));
            }
            Some(Record::Switch(switch)) => self
                .counter
                .waits
                .iter_mut()
                .for_each(|waits| waits.switch(&switch, context)),
            // An idle CPU has no ticks to reset the count, so it is throttled at any rate.
            Some(Record::Throttled(task)) => {
                self.throttlings += u64::from(self.processes.followed(task).is_some())
            }
            Some(Record::Other) | None => {}
        }
    }

    pub fn read_copies(&mut self, until: u64, recorder: &mut Recorder) {
        if let Some(copies) = self
            .kernel
            .as_mut()
            .and_then(|kernel| kernel.copies.as_mut())
        {
            let context = &mut UnwindContext {
                processes: &mut self.processes,
                unwinder: &mut self.unwinder,
                recorder,
            };
            copies.read_until(until, |event, rest| {
                self.counter.event(event, rest, context)
            });
        }
    }
}

impl Counter<'_> {
    fn event(&mut self, event: &Event, rest: &[u8], context: &mut UnwindContext) {
        let task = Task {
            pid: event.pid,
            tid: event.tid,
        };
        let has_stack = matches!(event.kind, kind::SAMPLE | kind::WAITER | kind::WAKER);
        let spot = match copies::stack_of(event, rest).filter(|_| has_stack) {
            Some((registers, copy)) => {
                // A precise event gives an address from before the interrupt.
                let is_in_user_code =
                    event.kind == kind::SAMPLE && event.flags & flag::IN_KERNEL == 0;
                let address = if is_in_user_code {
                    event.amounts[1]
                } else {
                    registers.pc
                };
                context.spot(
                    task,
                    RuntimeAddr(address),
                    Callers::Copied(&registers, copy),
                )
            }
            None => Some(Stack::UNKNOWN),
        };
        if event.kind == kind::SAMPLE {
            let metric = event.metric as usize;
            let weight = event.amounts[0];
            self.count(
                metric,
                (task, event.time),
                event.flags & flag::IN_KERNEL != 0,
                spot,
                weight,
                context,
            );
        }
        self.waits
            .iter_mut()
            .for_each(|waits| waits.event(event, rest, spot, context));
    }

    fn perf_sample(&mut self, metric: usize, sample: Sample, context: &mut UnwindContext) {
        let event = &self.settings.events[metric];
        let task = sample.task;
        let layout = &self.layouts[metric];
        let data = layout.parse_data(sample.rest).unwrap_or_default();
        let weight = data.period.unwrap_or(0);
        let has_fields = layout.sample_regs_user != 0;
        let registers = data.user_registers.map(Registers::from_perf);
        let callers = match registers.as_ref().zip(data.user_stack) {
            _ if !self.settings.stacks => Callers::Unwanted,
            Some((registers, UserStack { bytes, is_full })) => {
                let end = if is_full {
                    CopyEnd::Limit
                } else {
                    CopyEnd::Unreadable
                };
                let copy = StackCopy {
                    start: registers.sp(),
                    bytes,
                    end,
                    has_holes: false,
                };
                match self.settings.stack_bytes {
                    Some(_) if is_full => Callers::Copied(registers, copy),
                    _ => Callers::Begun(registers, copy, &mut self.completer),
                }
            }
            // With BPF, a sample comes this way only if there was no room for its stack.
            None if !has_fields || registers.is_some() => Callers::Missing(Truncation::CopySize),
            None => Callers::Missing(Truncation::Unwind),
        };
        let waits = self
            .waits
            .as_mut()
            .filter(|waits| waits.takes_perf_samples_of(metric));
        let spot = match registers {
            _ if sample.in_user_code => context.spot(task, sample.address, callers),
            Some(registers)
                if event.is_in_kernel() || waits.is_some() || self.settings.is_continuous =>
            {
                context.spot(task, RuntimeAddr(registers.pc), callers)
            }
            _ => Some(Stack::of(Place::Kernel)),
        };
        if let Some((waits, spot)) = waits.zip(spot) {
            waits.perf_tick(task, sample.time, spot, !sample.in_user_code, context);
        }
        self.count(
            metric,
            (task, sample.time),
            !sample.in_user_code,
            spot,
            weight,
            context,
        );
    }

    /// `spot` is where the thread was in user code, unless that is none of the target's.
    fn count(
        &self,
        metric: usize,
        (task, time): (Task, u64),
        in_kernel: bool,
        spot: Option<Stack>,
        weight: u64,
        context: &mut UnwindContext,
    ) {
        let stays_in_kernel = in_kernel && !self.settings.events[metric].is_in_kernel();
        let spot = match spot {
            _ if !stays_in_kernel => spot,
            _ if self.settings.is_continuous => {
                spot.map(|spot| under_kernel(spot, context.recorder))
            }
            _ => Some(Stack::of(Place::Kernel)),
        };
        if let Some((Stack { place, truncation }, thread)) =
            spot.and_then(|spot| Some((spot, context.thread(task)?)))
        {
            let container = self
                .settings
                .is_continuous
                .then(|| context.processes.container(task))
                .flatten();
            let label = |id: &str| Label {
                name: "container".to_owned(),
                value: LabelValue::Text(id.to_owned()),
            };
            let labels = container.map(|id| context.recorder.builder.labels(vec![label(id)]));
            let key = Key {
                truncation,
                labels,
                ..Key::of(place, Some(thread))
            };
            let time = time.saturating_sub(self.start);
            hits::add(
                &mut context.recorder.builder,
                key,
                metric,
                Hits { samples: 1, weight },
                Some(time),
            );
        }
    }
}

/// The kernel, as called from a spot of the user's if there is one.
fn under_kernel(spot: Stack, recorder: &mut Recorder) -> Stack {
    let kernel = recorder.stand_in(Module::KERNEL);
    let caller = if let Place::Stack(stack) = spot.place {
        Some(stack)
    } else {
        None
    };
    Stack {
        place: Place::Stack(recorder.builder.stack(caller, kernel)),
        ..spot
    }
}
