//! Turns the records of the scheduler's BPF programs into events.
//!
//! The programs are in `profiler-ebpf/src/sampler/waits.rs`. They send the parts of one wait as
//! separate records: the waiter's stack, the waker's stack, the kernel's stack, and last the
//! lengths. This file collects the parts, and emits one event for them all.

use super::{
    kernel_frames::KernelFrames,
    reasons::{Reason, ReasonLabels},
    snapshot::{Snapshot, Snapshots, blocked_wait},
    spin_loops::SpinLoops,
};
use crate::{
    elf::RuntimeAddr,
    kernel::{
        bpf::{Map, Object},
        btf::Btf,
    },
    process::{Task, procfs},
    sources::sampling::stack_ring::{self, task_of},
    stacks::{Callers, Recorder, UnwindContext},
};
use anyhow::{Context, Result};
use lineheat_model::{
    event::{
        CallStack, Event, EventKind, Exit, FAULT_OR_INTERRUPT, FROZEN, NodeId, OffCpuTime,
        PAGE_FAULT, PathLink, SPINNING, STOPPED, Sample, Tick, Wait, Waker,
    },
    profile::{Place, StackId},
};
use lineheat_records::{
    stacks::{RingEvent, flag, kind},
    waits::{
        BLOCKED, MAX_THREADS, PATH_BLOCKED, PATH_RUNQUEUE, RUNQUEUE, SLOTS, Slot, ThreadRecord,
        copy, state,
    },
};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// Each BPF program with the raw tracepoint that it runs at.
const TRACEPOINTS: [(&str, &str); 7] = [
    ("wake", "sched_waking"),
    ("note_birth", "task_newtask"),
    ("note_exit", "sched_process_exit"),
    ("enter_softirq", "softirq_entry"),
    ("leave_softirq", "softirq_exit"),
    ("queue_work", "workqueue_queue_work"),
    ("start_work", "workqueue_execute_start"),
];

pub struct Scheduler {
    /// The kernel's record of each live thread, by the address of its `task_struct`.
    threads: Map<u64, ThreadRecord>,
    /// The stacks of the waits that have not ended yet.
    slots: Map<u32, Slot>,
    /// The running time of the threads that found no room in `threads`.
    untracked_time: Map<u32, u64>,
    /// The command's process, if the target is a command.
    command_pid: Option<u32>,
    /// The parts of each thread's next event, by the address of its `task_struct`.
    pending: FxHashMap<u64, PendingParts>,
    /// The threads that have been blocked since before the start, each with its snapshot if one
    /// could be taken.
    dormant: FxHashMap<Task, Option<Snapshot>>,
    /// The older threads that have run since the start. It is `None` once `dormant` is filled.
    seen_running: Option<FxHashSet<Task>>,
    /// The ends of the live threads' paths, between `list_live_paths` and `prune_paths`.
    live_paths: Option<FxHashSet<NodeId>>,
    snapshots: Snapshots,
    reasons: ReasonLabels,
    kernel_frames: KernelFrames,
    spin_loops: SpinLoops,
}

/// The records that have arrived ahead of a thread's next tick or wait.
#[derive(Default)]
struct PendingParts {
    stack: Option<CallStack>,
    kernel_addresses: Vec<u64>,
    waker: Option<Waker>,
}

impl Scheduler {
    /// The maps that need room only when waits are wanted, each with its number of entries.
    pub const MAP_SIZES: [(&str, u32); 2] = [("THREADS", MAX_THREADS), ("SLOT_POOL", SLOTS)];

    pub fn attach(object: &mut Object, btf: &Btf, command_pid: Option<u32>) -> Result<Self> {
        let kernel_frames = KernelFrames::new();
        object.attach_to_typed_tracepoint("switch", btf.tracepoint("sched_switch")?)?;
        for (program, tracepoint) in TRACEPOINTS {
            object.attach_to_tracepoint(program, tracepoint)?;
        }
        Ok(Self {
            threads: object.map("THREADS")?,
            slots: object.map("SLOT_POOL")?,
            untracked_time: object.map("UNTRACKED")?,
            command_pid,
            pending: FxHashMap::default(),
            dormant: FxHashMap::default(),
            seen_running: Some(FxHashSet::default()),
            live_paths: None,
            snapshots: Snapshots::default(),
            reasons: ReasonLabels::default(),
            kernel_frames,
            spin_loops: SpinLoops::default(),
        })
    }

    pub(super) fn follows_command(&self) -> bool {
        self.command_pid.is_some()
    }

    /// Emits a sample of the wall-time timer as a tick, with the kernel's frames and its place on
    /// its thread's path.
    pub fn emit_tick(
        &mut self,
        record: &RingEvent,
        mut sample: Sample,
        period: u64,
        context: &mut UnwindContext,
    ) {
        let addresses = std::mem::take(&mut self.pending(record).kernel_addresses);
        if let Some(stack) = self.with_kernel_frames(sample.stack, &addresses, context.recorder) {
            sample.stack.place = Place::Stack(stack);
        }
        let in_kernel = record.flags & flag::IN_KERNEL != 0;
        let reason = if in_kernel {
            Some(Reason::system_call_or(
                record.system_call,
                FAULT_OR_INTERRUPT,
            ))
        } else {
            let is_spinning = self.spin_loops.hold(sample.stack, context.recorder);
            is_spinning.then_some(Reason::Other(SPINNING))
        };
        let builder = &mut context.recorder.builder;
        sample.tick = Some(Tick {
            nanoseconds: period,
            in_kernel,
            reason: reason.map(|reason| self.reasons.id_of(reason, builder)),
            link: link_of(record),
        });
        self.emit_on_path(record, EventKind::Sample(sample), context);
    }

    /// Takes in any record but a sample. `payload` follows the record in the ring, and `stack` is
    /// that payload unwound, for the kinds of record that carry a stack.
    pub fn read_record(
        &mut self,
        record: &RingEvent,
        payload: &[u8],
        stack: CallStack,
        context: &mut UnwindContext,
    ) {
        match record.kind {
            kind::KERNEL_STACK => {
                let (words, _) = payload.as_chunks();
                let addresses = words.iter().map(|&word| u64::from_ne_bytes(word));
                self.pending(record).kernel_addresses =
                    addresses.take_while(|&address| address != 0).collect();
            }
            kind::WAITER => self.pending(record).stack = Some(stack),
            kind::WAKER => {
                self.pending(record).waker = Some(Waker {
                    actor: task_of(record).into(),
                    stack: stack.place.stack(),
                });
            }
            kind::WAIT => self.emit_wait(record, context),
            kind::FIRST_SEEN => self.emit_first_wait(record, context),
            kind::EXITING => {
                let exit = Exit {
                    is_command: self.command_pid == Some(record.pid),
                    ends_process: record.system_call == libc::SYS_exit_group as u32,
                    path_end: NodeId::new(record.previous),
                };
                // A command can end before user space has followed its exec, so no exit is filtered.
                context.emit_for_any_task(task_of(record), record.time, EventKind::Exiting(exit));
            }
            kind::ENDED => {
                self.pending.remove(&record.task);
                if let Ok((thread, _)) = ThreadRecord::read_from_prefix(payload) {
                    emit_thread_end(&thread, record.time, None, context);
                }
            }
            _ => {}
        }
    }

    fn pending(&mut self, record: &RingEvent) -> &mut PendingParts {
        self.pending.entry(record.task).or_default()
    }

    /// Returns `None` if there is no user stack, or no kernel frame to put on it.
    fn with_kernel_frames(
        &mut self,
        stack: CallStack,
        addresses: &[u64],
        recorder: &mut Recorder,
    ) -> Option<StackId> {
        let user_stack = stack.place.stack().filter(|_| !addresses.is_empty())?;
        Some(
            self.kernel_frames
                .on_top_of(user_stack, addresses, recorder),
        )
    }

    fn emit_wait(&mut self, record: &RingEvent, context: &mut UnwindContext) {
        let parts = std::mem::take(self.pending(record));
        let stack = parts.stack.unwrap_or(CallStack::UNKNOWN);
        let reason = if record.flags & flag::STOPPED != 0 {
            Reason::Other(STOPPED)
        } else if record.flags & flag::FROZEN != 0 {
            Reason::Other(FROZEN)
        } else {
            Reason::system_call_or(record.system_call, PAGE_FAULT)
        };
        let amounts = record.amounts;
        let was_blocked = amounts[BLOCKED] != 0 || amounts[PATH_BLOCKED] != 0;
        let recorder = &mut *context.recorder;
        let wait = Wait {
            stack,
            kernel_stack: self.with_kernel_frames(stack, &parts.kernel_addresses, recorder),
            reason: was_blocked.then(|| self.reasons.id_of(reason, &mut recorder.builder)),
            is_for_disk: record.flags & flag::DISK != 0,
            waker: parts.waker.filter(|_| record.flags & flag::HAS_WAKER != 0),
            own: OffCpuTime {
                blocked: amounts[BLOCKED],
                runqueue: amounts[RUNQUEUE],
            },
            on_path: OffCpuTime {
                blocked: amounts[PATH_BLOCKED],
                runqueue: amounts[PATH_RUNQUEUE],
            },
            may_be_sampled: true,
            link: link_of(record),
        };
        self.emit_on_path(record, EventKind::Wait(wait), context);
    }

    /// Emits the wait of an older thread, from the start of the run until the thread first ran.
    fn emit_first_wait(&mut self, record: &RingEvent, context: &mut UnwindContext) {
        let task = task_of(record);
        if let Some(seen_running) = &mut self.seen_running {
            seen_running.insert(task);
        }
        let length = record.amounts[0];
        let snapshot = self.dormant.remove(&task).flatten();
        // The wait is the first node of a path, and a node of length zero would be dropped.
        let mut wait = blocked_wait(snapshot, length.max(1));
        wait.on_path = wait.own;
        wait.link = link_of(record);
        let end_of_wait = RingEvent {
            time: context.recorder.start + length,
            ..*record
        };
        self.emit_on_path(&end_of_wait, EventKind::Wait(wait), context);
    }

    /// Emits a tick or a wait. If user space does not know the thread as the target's, the time is
    /// not counted, but the event's link is still emitted, because later events may lead back to it.
    fn emit_on_path(&self, record: &RingEvent, kind: EventKind, context: &mut UnwindContext) {
        let task = task_of(record);
        if context.is_target(task) {
            context.emit(task, record.time, kind);
        } else if self.follows_command() {
            let link_only = Wait {
                link: link_of(record),
                ..Wait::measured(CallStack::UNKNOWN, OffCpuTime::default())
            };
            context.emit_for_any_task(task, record.time, EventKind::Wait(link_only));
        }
    }

    /// Takes snapshots of those of `tasks` that have not run since the start. The BPF programs learn
    /// of a thread only when it runs, so these would otherwise have no time at all.
    pub(super) fn find_dormant_threads(&mut self, tasks: &[Task], context: &mut UnwindContext) {
        let seen_running = self.seen_running.take().unwrap_or_default();
        if tasks.is_empty() {
            return;
        }
        let mut known_to_kernel = FxHashSet::default();
        // If the map cannot be read, more snapshots are taken than are needed, which does no harm.
        let _ = self.threads.for_each(|_, thread| {
            known_to_kernel.insert(thread.tid);
        });
        for &task in tasks {
            if seen_running.contains(&task) || known_to_kernel.contains(&task.tid) {
                continue;
            }
            let snapshot = self.snapshots.take(task, context);
            let is_running = matches!(snapshot, Ok(None)) && procfs::is_runnable(task.tid);
            if !is_running {
                self.dormant.insert(task, snapshot.unwrap_or(None));
            }
        }
    }

    /// Reads the ends of the live threads' paths from the kernel, if the sinks want pruning.
    ///
    /// Call it before reading the ring, and `prune_paths` after. In that order, every node that the
    /// kernel can still name is either in this list or among the events that were just read.
    pub fn list_live_paths(&mut self, recorder: &Recorder) {
        if !recorder.sinks.want_pruning() {
            return;
        }
        let mut live = FxHashSet::default();
        let listed = self.threads.for_each(|_, thread| {
            live.extend(NodeId::new(thread.node));
            live.extend(NodeId::new(thread.waker_node));
        });
        self.live_paths = listed.is_ok().then_some(live);
    }

    pub(super) fn prune_paths(
        &mut self,
        other_paths: impl IntoIterator<Item = NodeId>,
        recorder: &mut Recorder,
    ) {
        if let Some(mut live) = self.live_paths.take() {
            live.extend(other_paths);
            recorder.sinks.prune(&live);
        }
    }

    /// Emits the events of the threads that are still alive at `end`, and names the kernel's frames.
    pub(super) fn finish(mut self, end: u64, context: &mut UnwindContext) -> Result<Snapshots> {
        let mut survivors = Vec::new();
        self.threads
            .for_each(|&address, thread| survivors.push((address, *thread)))
            .context("cannot read the threads from the kernel")?;
        for (address, thread) in survivors {
            self.end_survivor(address, thread, end, context);
        }
        for (task, snapshot) in self.dormant {
            let wait = blocked_wait(snapshot, end - context.recorder.start);
            context.emit(task, end, EventKind::Wait(wait));
            let ended = EventKind::Ended {
                on_cpu: 0,
                path_end: None,
            };
            context.emit(task, end, ended);
        }
        if let Some(nanoseconds @ 1..) = self.untracked_time.get(&0)? {
            let lost = EventKind::LostRunningTime(nanoseconds);
            context.recorder.emit(&Event::of_whole_run(lost));
        }
        let profile = &mut context.recorder.builder.profile;
        self.kernel_frames.name_frames(profile);
        Ok(self.snapshots)
    }

    /// Closes the interval that a live thread is in at `end`, by making up the record that the kernel
    /// would have sent if the interval had ended then.
    fn end_survivor(
        &mut self,
        address: u64,
        mut thread: ThreadRecord,
        end: u64,
        context: &mut UnwindContext,
    ) {
        let length = end.saturating_sub(thread.since);
        let mut record = RingEvent {
            pid: thread.pid,
            tid: thread.tid,
            task: address,
            time: end,
            flags: thread.flags,
            system_call: thread.system_call,
            // The address is unique among the live threads, so it can name their last nodes.
            node: address,
            previous: thread.node,
            ..RingEvent::new_zeroed()
        };
        match thread.state {
            state::RUNNING => thread.on_cpu += length,
            state::BLOCKED => {
                record.amounts[BLOCKED] = length;
                record.amounts[PATH_BLOCKED] = length;
            }
            _ => {
                record.amounts[RUNQUEUE] = length;
                record.amounts[PATH_RUNQUEUE] = length;
            }
        }
        if thread.state != state::RUNNING && thread.copy == copy::IN_SLOT {
            self.pending(&record).stack = self.unwind_slot(&thread, context);
        }
        self.emit_wait(&record, context);
        emit_thread_end(&thread, end, NodeId::new(address), context);
    }

    /// Unwinds the stack that the kernel copied when the thread's present wait began.
    fn unwind_slot(&self, thread: &ThreadRecord, context: &mut UnwindContext) -> Option<CallStack> {
        let slot = self.slots.get(&thread.slot.checked_sub(1)?).ok()??;
        let payload = &slot.as_bytes()[size_of::<RingEvent>()..];
        let (registers, copy) = stack_ring::stack_of(&slot.event, payload)?;
        let callers = Callers::Copied(&registers, copy);
        context.unwind(task_of_thread(thread), RuntimeAddr(registers.pc), callers)
    }
}

fn task_of_thread(thread: &ThreadRecord) -> Task {
    Task {
        pid: thread.pid,
        tid: thread.tid,
    }
}

fn link_of(record: &RingEvent) -> Option<PathLink> {
    Some(PathLink {
        node: NodeId::new(record.node)?,
        previous: NodeId::new(record.previous),
    })
}

/// Emits the off-CPU time that the kernel still held for a thread, and then the thread's end.
fn emit_thread_end(
    thread: &ThreadRecord,
    end: u64,
    path_end: Option<NodeId>,
    context: &mut UnwindContext,
) {
    let task = task_of_thread(thread);
    let short_waits = OffCpuTime {
        blocked: thread.unsent[BLOCKED],
        runqueue: thread.unsent[RUNQUEUE],
    };
    let lost_waits = OffCpuTime {
        blocked: thread.lost[BLOCKED],
        runqueue: thread.lost[RUNQUEUE],
    };
    for (place, time) in [(Place::Unknown, short_waits), (Place::Lost, lost_waits)] {
        if time != OffCpuTime::default() {
            let wait = Wait::measured(CallStack::at(place), time);
            context.emit(task, end, EventKind::Wait(wait));
        }
    }
    let ended = EventKind::Ended {
        on_cpu: thread.on_cpu,
        path_end,
    };
    context.emit(task, end, ended);
}
