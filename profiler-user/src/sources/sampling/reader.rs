//! Turns the records of the perf rings and of the BPF ring into events.
//!
//! A stack can be unwound only with the mappings that its process had at that moment. So the records
//! of all rings are read in order of time, and changes to the processes are applied as they come.

use super::{
    Settings,
    bpf::BpfSampler,
    go_programs::GoPrograms,
    stack_ring::{self, task_of},
};
use crate::{
    elf::RuntimeAddr,
    kernel::perf::{
        SampleLayout,
        records::{self, Record},
    },
    process::{Change, Processes, Task},
    sources::{
        tasks::{Lifecycle, TaskSource},
        waits::Waits,
    },
    stacks::{Callers, Recorder, UnwindContext, completion::StackCompleter},
    unwind::{CopyEnd, Registers, StackCopy, Unwinder},
};
use lineheat_model::{
    event::{CallStack, EventKind, Sample, Tick},
    profile::{Label, Module, Place, Truncation},
};
use lineheat_records::stacks::{RingEvent, flag, kind};
use rustc_hash::FxHashMap;

pub struct Reader<'a> {
    /// The metric of each perf event, by the id that its samples carry.
    pub metric_by_id: FxHashMap<u64, usize>,
    pub processes: Processes,
    pub bpf: Option<BpfSampler>,
    pub unwinder: Unwinder,
    pub emitter: Emitter<'a>,
    /// How often the kernel throttled sampling while one of the target's threads was running.
    pub throttle_count: u64,
    /// Whether a file may have been mapped that has not been checked for being a Go program.
    pub has_new_mappings: bool,
}

/// Emits the events for samples and for the scheduler's records.
pub struct Emitter<'a> {
    pub settings: &'a Settings,
    /// The layout of each metric's perf samples.
    pub layouts: Vec<SampleLayout>,
    pub waits: Option<Waits>,
    /// This is present if waits are wanted, and are to be those of tasks where a process has any.
    pub tasks: Option<TaskSource>,
    pub completer: StackCompleter,
    /// Whether counting has started. Under `--delay`, processes are followed before that.
    pub is_counting: bool,
}

/// A sample from either kind of ring, with its stack unwound.
struct UnwoundSample {
    metric: usize,
    task: Task,
    in_kernel: bool,
    weight: u64,
    /// Where the thread was in user code. It is `None` in code that is not being profiled.
    user_stack: Option<CallStack>,
}

impl Reader<'_> {
    /// Takes in one perf record, after all the records that BPF sent before it.
    pub fn read_perf_record(&mut self, bytes: &[u8], recorder: &mut Recorder) {
        let time = records::time(bytes);
        self.read_stack_ring(time, recorder);
        let context = &mut UnwindContext {
            processes: &mut self.processes,
            unwinder: &mut self.unwinder,
            recorder,
        };
        match records::parse(bytes) {
            Some(Record::Sample(mut sample)) => {
                if let Some(&metric) = self.metric_by_id.get(&sample.event) {
                    self.emitter.read_perf_sample(metric, sample, context);
                } else if let Some(bpf) = &mut self.bpf
                    // The only other samples are introductions, whose raw data is a thread id.
                    && let Some(_raw_size) = sample.rest.u32()
                    && let Some(global_tid) = sample.rest.u32()
                {
                    bpf.introduce(sample.task, global_tid, context.processes);
                }
            }
            Some(Record::Change(change)) => {
                if let Change::Exit(task) | Change::Exec(task, _) = change
                    && let Some(bpf) = &mut self.bpf
                {
                    bpf.forget(task);
                }
                self.has_new_mappings |= matches!(change, Change::Map(..));
                self.emitter.read_change(change, time, context);
            }
            Some(Record::Switch(switch)) => {
                if let Some(Waits::Switches(switches)) = &mut self.emitter.waits {
                    switches.read_switch(&switch, context);
                }
            }
            Some(Record::Throttled(task)) => {
                // An idle CPU has no timer ticks that reset the kernel's count of samples, so it is
                // throttled at any sampling rate. Only the target's threads matter.
                if context.processes.followed(task).is_some() {
                    self.throttle_count += 1;
                }
            }
            Some(Record::Other) | None => {}
        }
        self.emitter.forward_events(context);
    }

    pub fn go_programs(&mut self) -> Option<&mut GoPrograms> {
        self.bpf.as_mut()?.go_programs.as_mut()
    }

    /// Tells the BPF sampler of the Go programs that have been mapped since the last call.
    pub fn register_go_programs(&mut self) {
        if std::mem::take(&mut self.has_new_mappings)
            && let Some(programs) = self.bpf.as_mut().and_then(|bpf| bpf.go_programs.as_mut())
        {
            programs.register_mapped(&self.processes);
        }
    }

    /// Takes in the records of the BPF ring up to the moment `until`.
    pub fn read_stack_ring(&mut self, until: u64, recorder: &mut Recorder) {
        let Some(ring) = self.bpf.as_mut().and_then(|bpf| bpf.stack_ring.as_mut()) else {
            return;
        };
        let context = &mut UnwindContext {
            processes: &mut self.processes,
            unwinder: &mut self.unwinder,
            recorder,
        };
        ring.read_until(until, |record, payload| {
            self.emitter.read_ring_record(record, payload, context);
            self.emitter.forward_events(context);
        });
    }
}

impl Emitter<'_> {
    fn forward_events(&mut self, context: &mut UnwindContext) {
        if let Some(tasks) = &mut self.tasks {
            tasks.forward_events(context);
        }
    }

    fn read_change(&mut self, change: Change, time: u64, context: &mut UnwindContext) {
        if self.is_counting
            && let Some(waits) = &mut self.waits
        {
            if let Waits::Switches(switches) = waits {
                switches.read_change(&change, time, context);
            }
            if let Change::Fork { child, parent } = change
                && context.is_target(parent)
            {
                context.emit_start(child, parent, time);
            }
        }
        let execed = match change {
            Change::Exec(task, _) => Some(task),
            _ => None,
        };
        self.forward_events(context);
        let lifecycle = Lifecycle::of(&change);
        let time = self.is_counting.then_some(time);
        context.apply(change, time);
        if let Some((tasks, lifecycle)) = self.tasks.as_mut().zip(lifecycle) {
            tasks.note_change(lifecycle, time, context);
        }
        if let Some(task) = execed.filter(|_| self.settings.is_continuous) {
            // The container is looked up now, because the process may be gone by the time that its
            // samples are read.
            context.processes.container(task);
        }
    }

    fn read_ring_record(
        &mut self,
        record: &RingEvent,
        payload: &[u8],
        context: &mut UnwindContext,
    ) {
        let user_stack = unwind_ring_record(record, payload, context);
        if let Some(tasks) = &mut self.tasks {
            if record.kind == kind::TASK {
                let stack = user_stack.unwrap_or(CallStack::UNKNOWN);
                return tasks.read_signal(record, stack, context);
            }
            if matches!(record.kind, kind::SAMPLE | kind::WAITER)
                && let Some((registers, copy)) = stack_ring::stack_of(record, payload)
            {
                tasks.note_stack(task_of(record), &registers, &copy, context);
            }
        }
        if record.kind != kind::SAMPLE {
            if let Some(Waits::Scheduler(scheduler)) = &mut self.waits {
                let stack = user_stack.unwrap_or(CallStack::UNKNOWN);
                scheduler.read_record(record, payload, stack, context);
            }
            return;
        }
        let unwound = UnwoundSample {
            metric: record.metric as usize,
            task: task_of(record),
            in_kernel: record.flags & flag::IN_KERNEL != 0,
            weight: record.amounts[0],
            user_stack,
        };
        // The BPF program gives a node only to the ticks of the threads whose waits it follows.
        if record.node != 0
            && let Some(period) = self.settings.tick_period(unwound.metric)
            && let Some(Waits::Scheduler(scheduler)) = &mut self.waits
        {
            scheduler.emit_tick(record, unwound.to_tick_sample(), period, context);
        } else {
            self.emit_hit(&unwound, record.time, context);
        }
    }

    fn read_perf_sample(
        &mut self,
        metric: usize,
        sample: records::Sample,
        context: &mut UnwindContext,
    ) {
        let event = &self.settings.events[metric];
        let task = sample.task;
        let layout = &self.layouts[metric];
        let data = layout.parse_data(sample.rest).unwrap_or_default();
        let has_stack_fields = layout.sample_regs_user != 0;
        let registers = data.user_registers.map(Registers::from_perf);
        let callers = match registers.as_ref().zip(data.user_stack) {
            _ if !self.settings.stacks => Callers::Unwanted,
            Some((registers, stack)) => {
                let copy = StackCopy {
                    start: registers.sp(),
                    bytes: stack.bytes,
                    end: CopyEnd::of_fixed_size_copy(stack.is_full),
                    has_holes: false,
                    go: None,
                };
                if let Some(tasks) = &mut self.tasks {
                    tasks.note_stack(task, registers, &copy, context);
                }
                let is_at_users_limit = stack.is_full && self.settings.stack_bytes.is_some();
                if is_at_users_limit {
                    Callers::Copied(registers, copy)
                } else {
                    Callers::ToComplete(registers, copy, &mut self.completer)
                }
            }
            // With BPF, a sample comes through perf only if the BPF ring had no room for its stack.
            None if !has_stack_fields || registers.is_some() => {
                Callers::Missing(Truncation::CopySize)
            }
            None => Callers::Missing(Truncation::Unwind),
        };
        // With BPF, the scheduler's programs make the ticks, and a sample that comes here is none.
        let tick_period = self
            .settings
            .tick_period(metric)
            .filter(|_| matches!(self.waits, Some(Waits::Switches(_))));
        let wants_user_stack_under_kernel =
            event.is_in_kernel() || tick_period.is_some() || self.settings.is_continuous;
        let user_stack = match registers {
            _ if sample.in_user_code => context.unwind(task, sample.address, callers),
            Some(registers) if wants_user_stack_under_kernel => {
                context.unwind(task, RuntimeAddr(registers.pc), callers)
            }
            _ => Some(CallStack::at(Place::Kernel)),
        };
        let unwound = UnwoundSample {
            metric,
            task,
            in_kernel: !sample.in_user_code,
            weight: data.period.unwrap_or(0),
            user_stack,
        };
        match tick_period.filter(|_| user_stack.is_some()) {
            Some(period) => {
                let mut tick_sample = unwound.to_tick_sample();
                tick_sample.tick = Some(Tick {
                    nanoseconds: period,
                    in_kernel: unwound.in_kernel,
                    reason: None,
                    link: None,
                });
                context.emit(task, sample.time, EventKind::Sample(tick_sample));
            }
            None => self.emit_hit(&unwound, sample.time, context),
        }
    }

    /// Emits a sample that stands for no running time.
    fn emit_hit(&self, unwound: &UnwoundSample, time: u64, context: &mut UnwindContext) {
        let Some(stack) = self.stack_of_hit(unwound, context.recorder) else {
            return;
        };
        let mut sample = Sample::new(unwound.metric, stack, unwound.weight);
        if self.settings.is_continuous
            && let Some(container) = context.processes.container(unwound.task)
        {
            let labels = vec![Label::text("container", container)];
            sample.labels = Some(context.recorder.builder.labels(labels));
        }
        context.emit(unwound.task, time, EventKind::Sample(sample));
    }

    /// Returns the stack that a sample is counted at, or `None` if the sample is not counted.
    fn stack_of_hit(&self, unwound: &UnwoundSample, recorder: &mut Recorder) -> Option<CallStack> {
        // An event such as a page fault always fires in the kernel, on behalf of the user's line.
        let is_caused_by_user_code = self.settings.events[unwound.metric].is_in_kernel();
        if !unwound.in_kernel || is_caused_by_user_code {
            return unwound.user_stack;
        }
        if !self.settings.is_continuous {
            return Some(CallStack::at(Place::Kernel));
        }
        // Continuous profiles show the kernel as one function that the user's code calls.
        let user_stack = unwound.user_stack?;
        let kernel = recorder.placeholder_location(Module::KERNEL);
        let stack = recorder.builder.stack(user_stack.place.stack(), kernel);
        Some(CallStack {
            place: Place::Stack(stack),
            ..user_stack
        })
    }
}

impl UnwoundSample {
    /// Returns the sample for a tick, which the caller completes. A tick keeps the user's stack even
    /// in the kernel, and is emitted even where it counts as no hit.
    fn to_tick_sample(&self) -> Sample {
        let stack = self.user_stack.unwrap_or(CallStack::UNKNOWN);
        let mut sample = Sample::new(self.metric, stack, self.weight);
        if self.user_stack.is_none() && !self.in_kernel {
            sample.column = None;
        }
        sample
    }
}

/// Unwinds the stack that follows a record of the BPF ring. Returns `None` in code that is not being
/// profiled.
fn unwind_ring_record(
    record: &RingEvent,
    payload: &[u8],
    context: &mut UnwindContext,
) -> Option<CallStack> {
    let has_stack = matches!(
        record.kind,
        kind::SAMPLE | kind::WAITER | kind::WAKER | kind::TASK
    );
    let Some((registers, copy)) = stack_ring::stack_of(record, payload).filter(|_| has_stack)
    else {
        return Some(CallStack::UNKNOWN);
    };
    // A precise event gives an address from before the interrupt, which the registers do not have.
    let is_sample_in_user_code = record.kind == kind::SAMPLE && record.flags & flag::IN_KERNEL == 0;
    let address = if is_sample_in_user_code {
        record.amounts[1]
    } else {
        registers.pc
    };
    let callers = Callers::Copied(&registers, copy);
    context.unwind(task_of(record), RuntimeAddr(address), callers)
}
