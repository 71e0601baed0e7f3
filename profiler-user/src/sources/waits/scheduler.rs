//! User space's side of the scheduler's BPF programs, `profiler-ebpf/src/sampler/waits.rs`.

use super::{
    accounts::{Accounts, Cause, FAULT_OR_INTERRUPT, Interval, PAGE_FAULT, Reason},
    kernel_frames::KernelFrames,
    path::Paths,
    snapshot,
};
use crate::{
    elf::RuntimeAddr,
    kernel::{
        bpf::{Map, Object},
        btf::Btf,
    },
    process::{Task, procfs},
    sources::sampling::copies,
    stacks::context::{Callers, Stack, UnwindContext},
};
use anyhow::{Context, Result};
use lineheat_model::profile::{Count, Key, Place, Run, StackId, wall::State};
use lineheat_records::{
    stacks::{Event, NO_SYSTEM_CALL, flag, kind},
    waits::{
        BLOCKED, LONG_WAIT, MAX_THREADS, PATH_BLOCKED, PATH_RUNQUEUE, RUNQUEUE, SLOTS, Slot,
        Thread, copy, state,
    },
};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const TRACEPOINTS: [(&str, &str); 5] = [
    ("wake", "sched_waking"),
    ("note_birth", "task_newtask"),
    ("note_exit", "sched_process_exit"),
    ("enter_softirq", "softirq_entry"),
    ("leave_softirq", "softirq_exit"),
];

pub struct Scheduler {
    threads: Map<u64, Thread>,
    slots: Map<u32, Slot>,
    untracked: Map<u32, u64>,
    /// By task.
    pending: FxHashMap<u64, Pending>,
    /// The threads that have not run since the start, each with its wait if that was seen.
    dormant: FxHashMap<Task, Option<(Stack, Cause)>>,
    /// The threads that have run, until the dormant ones are known.
    met: Option<FxHashSet<Task>>,
    was_refused: bool,
    kernel_frames: KernelFrames,
    command: Option<Command>,
}

/// What has come ahead of a task's next sample or wait.
#[derive(Default)]
struct Pending {
    spot: Option<Stack>,
    kernel: Vec<u64>,
    waker: Option<StackId>,
}

struct Command {
    pid: u32,
    paths: Paths,
    /// The threads' latest nodes, taken before the ring is read if the paths are to be compacted after.
    heads: Option<FxHashSet<u64>>,
    /// The exit that ended the command, or else the latest of its threads'.
    exit: Option<Event>,
    /// The latest exit of any of the target's threads. It ends the path if descendants outlast the command.
    latest_exit: Option<Event>,
}

impl Command {
    fn note_exit(&mut self, event: &Event) {
        // The thread that ends a process does so for the others too, and their paths do not matter.
        let has_ended_process =
            |exit: Event| exit.pid == event.pid && exit.system_call == libc::SYS_exit_group as u32;
        if self.pid == event.pid && !self.exit.is_some_and(has_ended_process) {
            self.exit = Some(*event);
        }
        if !self.latest_exit.is_some_and(has_ended_process) {
            self.latest_exit = Some(*event);
        }
    }

    /// The exit at which the critical path ends, unless the last work was done by a thread that is still alive.
    fn final_exit(&self, run: &Run, end: u64) -> Option<Event> {
        /// A descendant whose exit is further from the end than this, in nanoseconds, did not do the last work.
        const MAX_TEARDOWN: u64 = 100_000_000;
        match run.command_elapsed {
            None => self.exit.filter(|_| run.ending.is_some()),
            Some(_) => self
                .latest_exit
                .filter(|exit| !run.has_survivors || exit.time.abs_diff(end) < MAX_TEARDOWN),
        }
    }
}

impl Scheduler {
    pub const SIZES: [(&str, u32); 2] = [("THREADS", MAX_THREADS), ("SLOT_POOL", SLOTS)];

    pub fn attach(object: &mut Object, btf: &Btf) -> Result<Self> {
        let kernel_frames = KernelFrames::new();
        object.attach_to_typed_tracepoint("switch", btf.tracepoint("sched_switch")?)?;
        TRACEPOINTS.iter().try_for_each(|(program, tracepoint)| {
            object.attach_to_tracepoint(program, tracepoint)
        })?;
        Ok(Self {
            threads: object.map("THREADS")?,
            slots: object.map("SLOT_POOL")?,
            untracked: object.map("UNTRACKED")?,
            pending: FxHashMap::default(),
            dormant: FxHashMap::default(),
            met: Some(FxHashSet::default()),
            was_refused: false,
            kernel_frames,
            command: None,
        })
    }

    pub(super) fn following(self, command: Option<u32>) -> Self {
        Self {
            command: command.map(|pid| Command {
                pid,
                paths: Paths::default(),
                heads: None,
                exit: None,
                latest_exit: None,
            }),
            ..self
        }
    }

    pub(super) fn event(
        &mut self,
        event: &Event,
        rest: &[u8],
        spot: Stack,
        accounts: &mut Accounts,
        context: &mut UnwindContext,
    ) {
        let task = Task {
            pid: event.pid,
            tid: event.tid,
        };
        match event.kind {
            kind::KERNEL_STACK => {
                let addresses = rest
                    .as_chunks()
                    .0
                    .iter()
                    .map(|bytes| u64::from_ne_bytes(*bytes));
                self.pending(event).kernel =
                    addresses.take_while(|&address| address != 0).collect();
            }
            kind::WAITER => self.pending(event).spot = Some(spot),
            kind::WAKER => {
                self.pending(event).waker = if let Place::Stack(stack) = spot.place {
                    Some(stack)
                } else {
                    None
                }
            }
            kind::SAMPLE if event.node != 0 => {
                let cause = match event.flags & flag::IN_KERNEL {
                    0 => Cause::of(State::User),
                    _ => Cause {
                        reason: Some(reason(event.system_call, FAULT_OR_INTERRUPT)),
                        ..Cause::of(State::Kernel)
                    },
                };
                let kernel = std::mem::take(&mut self.pending(event).kernel);
                let spot = self.kernel_frames.above(spot, &kernel, context.recorder);
                let tick = Interval::tick(spot, cause, accounts.plan.period, event.time);
                accounts.add(task, &tick, context);
                self.extend_path(event, &[tick], accounts, context);
            }
            kind::WAIT => self.wait(event, accounts, context),
            kind::FIRST_SEEN => {
                self.met.iter_mut().for_each(|met| _ = met.insert(task));
                let wait = self.first_wait(task, event.amounts[0], accounts.start);
                accounts.add(task, &wait, context);
                self.extend_path(event, &[wait], accounts, context);
            }
            kind::EXITING => {
                if let Some(command) = &mut self.command {
                    command.note_exit(event);
                }
            }
            kind::ENDED => {
                self.pending.remove(&event.task);
                Thread::read_from_prefix(rest)
                    .into_iter()
                    .for_each(|(thread, _)| settle(&thread, event.time, accounts, context));
            }
            _ => {}
        }
    }

    fn pending(&mut self, event: &Event) -> &mut Pending {
        self.pending.entry(event.task).or_default()
    }

    fn wait(&mut self, event: &Event, accounts: &mut Accounts, context: &mut UnwindContext) {
        let Pending {
            spot,
            kernel,
            waker,
        } = std::mem::take(self.pending(event));
        let spot = spot.unwrap_or(Stack::UNKNOWN);
        let task = Task {
            pid: event.pid,
            tid: event.tid,
        };
        let in_kernel = self.kernel_frames.above(spot, &kernel, context.recorder);
        let blocked = Cause {
            reason: Some(match event.flags & flag::STOPPED {
                0 => reason(event.system_call, PAGE_FAULT),
                _ => Reason::Other("stopped"),
            }),
            is_for_disk: event.flags & flag::DISK != 0,
            waker: waker.filter(|_| event.flags & flag::HAS_WAKER != 0),
            ..Cause::of(State::Blocked)
        };
        let stretches = |blocked_index: usize, runqueue_index: usize| {
            let asleep = event.amounts[blocked_index];
            let ready = event.amounts[runqueue_index];
            [
                (
                    in_kernel,
                    blocked,
                    asleep,
                    event.time - ready.min(event.time),
                ),
                (spot, Cause::of(State::Runqueue), ready, event.time),
            ]
            // No sum of short waits is this long.
            .map(|(spot, cause, nanoseconds, end)| Interval {
                spot,
                cause,
                nanoseconds,
                is_measured: nanoseconds > 5 * LONG_WAIT / 2,
                end,
            })
        };
        stretches(BLOCKED, RUNQUEUE)
            .iter()
            .for_each(|stretch| accounts.add(task, stretch, context));
        self.extend_path(
            event,
            &stretches(PATH_BLOCKED, PATH_RUNQUEUE),
            accounts,
            context,
        );
    }

    fn extend_path(
        &mut self,
        event: &Event,
        stretches: &[Interval],
        accounts: &mut Accounts,
        context: &mut UnwindContext,
    ) {
        if let Some(Command { paths, .. }) = &mut self.command {
            let task = Task {
                pid: event.pid,
                tid: event.tid,
            };
            let parts = stretches
                .iter()
                .filter_map(|stretch| accounts.entry(task, stretch, context));
            paths.add(
                event.node,
                event.previous,
                parts,
                stretches
                    .iter()
                    .any(|stretch| stretch.cause.state.is_running()),
            );
        }
    }

    /// From the `start` until the thread first ran.
    fn first_wait(&mut self, task: Task, length: u64, start: u64) -> Interval {
        let (spot, cause) = self
            .dormant
            .remove(&task)
            .flatten()
            .unwrap_or((Stack::UNKNOWN, Cause::of(State::Blocked)));
        // A path needs a first node, however short.
        Interval::measured(spot, cause, length.max(1), start + length)
    }

    pub(super) fn before_reading(&mut self) {
        if let Some(command) = self
            .command
            .as_mut()
            .filter(|command| command.paths.is_full())
        {
            let exits = command.exit.iter().chain(&command.latest_exit);
            let heads = command
                .heads
                .insert(exits.map(|exit| exit.previous).collect());
            let _ = self
                .threads
                .for_each(|_, thread| heads.extend([thread.node, thread.waker_node]));
        }
    }

    /// `earlier` are the threads that were there at the start, at the first call after it.
    pub(super) fn poll(&mut self, earlier: &[Task], context: &mut UnwindContext) {
        if let Some(met) = self.met.take_if(|_| !earlier.is_empty()) {
            let mut known = FxHashSet::default();
            let _ = self
                .threads
                .for_each(|_, thread| _ = known.insert(thread.tid));
            for &task in earlier
                .iter()
                .filter(|task| !met.contains(task) && !known.contains(&task.tid))
            {
                let taken = snapshot::take(task, context);
                self.was_refused |= taken.is_err();
                if matches!(taken, Ok(Some(_)) | Err(_)) || !procfs::is_runnable(task.tid) {
                    self.dormant.insert(task, taken.ok().flatten());
                }
            }
        }
        if let Some(Command {
            paths,
            heads: heads @ Some(_),
            ..
        }) = &mut self.command
        {
            paths.compact(&heads.take().unwrap_or_default());
        }
    }

    /// Accounts for the threads that are still there at the `end`, and enters the critical path.
    pub(super) fn finish(
        mut self,
        end: u64,
        accounts: &mut Accounts,
        context: &mut UnwindContext,
    ) -> Result<Vec<String>> {
        let mut threads = Vec::new();
        self.threads
            .for_each(|&task, thread| threads.push((task, *thread)))
            .context("cannot read the threads from the kernel")?;
        let mut busiest = None;
        for (task, mut thread) in threads {
            let open = end.saturating_sub(thread.since);
            let mut event = Event {
                pid: thread.pid,
                tid: thread.tid,
                task,
                time: end,
                ..Event::new_zeroed()
            };
            (event.flags, event.system_call, event.node, event.previous) =
                (thread.flags, thread.system_call, task, thread.node);
            match thread.state {
                state::RUNNING => thread.ran += open,
                state::BLOCKED => {
                    (event.amounts[BLOCKED], event.amounts[PATH_BLOCKED]) = (open, open)
                }
                _ => (event.amounts[RUNQUEUE], event.amounts[PATH_RUNQUEUE]) = (open, open),
            }
            if thread.state != state::RUNNING && thread.copy == copy::IN_SLOT {
                self.pending(&event).spot = self.spot_in_slot(&thread, context);
            }
            self.wait(&event, accounts, context);
            settle(&thread, end, accounts, context);
            busiest = busiest.max(Some((thread.ran, task)));
        }
        for task in Vec::from_iter(self.dormant.keys().copied()) {
            accounts.add(
                task,
                &self.first_wait(task, end - accounts.start, accounts.start),
                context,
            );
            accounts.end_thread(task, 0, end, context);
        }
        let builder = &mut context.recorder.builder;
        accounts.lose(self.untracked.get(&0)?.unwrap_or(0), builder);

        let mut warnings =
            Vec::from_iter(self.was_refused.then(|| snapshot::UNREADABLE.to_owned()));
        if let Some(command) = self.command {
            let exit = command
                .final_exit(builder.run(), end)
                .map(|exit| (exit.previous, exit.time.min(end)));
            if exit.is_none() && builder.run().command_elapsed.is_none() {
                warnings.push(
                    "the command had not ended, so critical_ns is the path of its busiest thread"
                        .to_owned(),
                );
            }
            let (last, time) = exit.unwrap_or((busiest.map_or(0, |(_, task)| task), end));
            // After its exit, the kernel takes a process apart.
            let teardown = Count {
                time: Some(end - accounts.start),
                ..Count::of(end - time)
            };
            for (key, count) in command
                .paths
                .critical(last, time - accounts.start)
                .into_iter()
                .chain([(Key::of(Place::Kernel, None), teardown)])
            {
                builder.add_span(key, accounts.plan.last_metric(), count);
            }
        }
        self.kernel_frames.finish(builder);
        Ok(warnings)
    }

    fn spot_in_slot(&self, thread: &Thread, context: &mut UnwindContext) -> Option<Stack> {
        let slot = self.slots.get(&thread.slot.checked_sub(1)?).ok()??;
        let (registers, copy) =
            copies::stack_of(&slot.event, &slot.as_bytes()[size_of::<Event>()..])?;
        context.spot(
            Task {
                pid: thread.pid,
                tid: thread.tid,
            },
            RuntimeAddr(registers.pc),
            Callers::Copied(&registers, copy),
        )
    }
}

fn reason(system_call: u32, otherwise: &'static str) -> Reason {
    if system_call == NO_SYSTEM_CALL {
        Reason::Other(otherwise)
    } else {
        Reason::SystemCall(system_call)
    }
}

/// Enters what the kernel still held of a thread.
fn settle(thread: &Thread, end: u64, accounts: &mut Accounts, context: &mut UnwindContext) {
    let task = Task {
        pid: thread.pid,
        tid: thread.tid,
    };
    for (index, state) in [(BLOCKED, State::Blocked), (RUNQUEUE, State::Runqueue)] {
        for (place, nanoseconds) in [
            (Place::Unknown, thread.sums[index]),
            (Place::Lost, thread.lost[index]),
        ] {
            accounts.add(
                task,
                &Interval::measured(Stack::of(place), Cause::of(state), nanoseconds, end),
                context,
            );
        }
    }
    accounts.end_thread(task, thread.ran, end, context);
}
