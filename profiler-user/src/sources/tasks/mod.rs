//! Follows the goroutines and async tasks of the target's processes.
//!
//! This module does the part that needs the kernel and the processes. The pure part, which turns what is found here into
//! events, is [`lineheat_analysis::tasks`]. Once a process with a runtime has been met, all of the sampler's events pass
//! through that on their way to the sinks.
//!
//! | Module | Job |
//! |---|---|
//! | `programs` | Finding out which runtime a program has |
//! | `process` | One process with a runtime: its groups of tasks, and the stacks of its tasks |
//! | `probing` | Placing the probes, and removing them while they cost too much |
//! | `signals` | Reading what the probes report |
//! | `observing` | Reading tasks from the process's memory |
//! | `roots` | Finding the futures that threads drive themselves |
//! | `coverage` | Saying in the profile what could not be followed |

mod coverage;
mod observing;
mod probing;
mod process;
mod programs;
mod roots;
mod signals;

pub use probing::MAP_SIZES;

use crate::{
    kernel::{bpf::Object, clock},
    locate::Finder,
    process::{Change, Mapping, Processes, Target, Task},
    stacks::{Recorder, UnwindContext},
    unwind::{Registers, StackCopy},
};
use coverage::Coverage;
use lineheat_analysis::tasks::{Output, Role, Tasks};
use lineheat_model::event::{CallStack, NodeId};
use lineheat_records::stacks::RingEvent;
use probing::Prober;
use process::FollowedProcess;
use programs::{Answer, Programs};
use rustc_hash::FxHashMap;
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// While a process has probes, its stopped tasks are observed this often. A wait of this length is then sure of its stack.
const PROBED_INTERVAL: Duration = Duration::from_millis(1);
/// While a process has no probes, its main task is observed this often.
const POLLED_INTERVAL: Duration = Duration::from_millis(2);
/// Any further process keeps its threads as actors. Each followed one takes time in every round.
const MAX_PROCESSES: usize = 256;
/// A child of a followed process is followed too if it has not execed after this many nanoseconds, as a daemon has not.
const MAX_TIME_UNTIL_EXEC: u64 = 20_000_000;

/// The part of a [`Change`] that matters here. It outlives the change, which the processes consume.
#[derive(Clone, Copy)]
pub enum Lifecycle {
    Fork { child: u32, parent: u32 },
    NewThread(Task),
    Exec(u32),
    Map(Task),
    Exit(Task),
}

impl Lifecycle {
    pub fn of(change: &Change) -> Option<Self> {
        Some(match *change {
            Change::Fork { child, parent } if child.pid == parent.pid => Self::NewThread(child),
            Change::Fork { child, parent } => Self::Fork {
                child: child.pid,
                parent: parent.pid,
            },
            Change::Exec(task, _) => Self::Exec(task.pid),
            Change::Map(task, _) => Self::Map(task),
            Change::Exit(task) => Self::Exit(task),
            Change::Rename(..) => return None,
        })
    }
}

pub struct TaskSource {
    tasks: Tasks,
    programs: Programs,
    /// This is `None` without BPF.
    prober: Option<Prober>,
    /// The live processes whose tasks are followed, by their ids.
    followed: FxHashMap<u32, FollowedProcess>,
    /// The processes whose programs have not been judged yet, each with the time from which to try.
    undecided: FxHashMap<u32, u64>,
    coverage: Coverage,
    /// Whether the processes that were there before counting started have been looked at.
    has_started: bool,
}

impl TaskSource {
    /// Reads the programs of the target now, so that their tasks are followed from the start. `object` is the BPF sampler,
    /// if that follows the scheduler.
    pub fn new(
        finder: &Arc<Finder>,
        object: Option<&Object>,
        target: &Target,
        pids: &[u32],
        processes: &Processes,
    ) -> Self {
        let mut programs = Programs::new(finder);
        for pid in live_pids(processes) {
            if let Some(mapping) = program_of(pid, processes) {
                programs.judge(&mapping.code, true);
            }
        }
        let mut prober = object.and_then(Prober::new);
        if let Target::Command(command) = target {
            let program = programs.read_file(&command.program);
            if let Some(program) = program
                && let Some(object) = object
                && let Some(prober) = &mut prober
            {
                prober.place_before_exec(object, &program, pids[0]);
            }
        }
        Self {
            tasks: Tasks::default(),
            programs,
            prober,
            followed: FxHashMap::default(),
            undecided: FxHashMap::default(),
            coverage: Coverage::new(pids),
            has_started: false,
        }
    }

    /// Takes in a change that the processes have just taken in. `time` is `None` before counting has started.
    pub fn note_change(
        &mut self,
        change: Lifecycle,
        time: Option<u64>,
        context: &mut UnwindContext,
    ) {
        let Some(time) = time else {
            // Nothing would notice if probes cost too much before counting starts.
            if let Some(prober) = &mut self.prober {
                prober.drop_early_probes();
            }
            return;
        };
        match change {
            Lifecycle::Exec(pid) => self.forget(pid, time, context.recorder),
            Lifecycle::Fork { child, parent } => {
                self.forget(child, time, context.recorder);
                if self.followed.contains_key(&parent) {
                    self.undecided.insert(child, time + MAX_TIME_UNTIL_EXEC);
                }
            }
            Lifecycle::NewThread(task) => {
                if let Some(process) = self.followed.get_mut(&task.pid) {
                    process.roots.add_thread(task.tid);
                }
            }
            Lifecycle::Exit(task) if context.processes.has_ended(task.pid) => {
                self.close(task.pid, time, context.recorder);
            }
            Lifecycle::Exit(task) => {
                if let Some(process) = self.followed.get_mut(&task.pid) {
                    process.roots.remove_thread(task.tid);
                }
            }
            Lifecycle::Map(task) => {
                // The first file that a process maps is its program.
                let process = context.processes.followed(task);
                if process.is_some_and(|process| process.mappings.iter().nth(1).is_none()) {
                    self.consider(task.pid, time, context);
                }
            }
        }
    }

    /// Starts to follow a process if its program has a runtime. If that is not known yet, it is asked again later.
    fn consider(&mut self, pid: u32, time: u64, context: &mut UnwindContext) {
        let Some(mapping) = program_of(pid, context.processes).cloned() else {
            return;
        };
        if self.followed.contains_key(&pid) || context.processes.has_ended(pid) {
            return;
        }
        match self.programs.judge(&mapping.code, false) {
            Answer::Pending => {
                self.undecided.insert(pid, 0);
            }
            Answer::NoRuntime => {}
            Answer::NotUnderstood(why) => {
                context.recorder.divert_events();
                self.coverage.add_missing(pid, &mapping.code.path, &why);
            }
            Answer::Runtime(_) if self.followed.len() >= MAX_PROCESSES => {}
            Answer::Runtime(program) => {
                let Some(mut process) = FollowedProcess::new(pid, program, &mapping, time, context)
                else {
                    return;
                };
                context.recorder.divert_events();
                let since_start = context.recorder.since_start(time);
                let scheduling = process.program.runtime.scheduling();
                self.tasks.follow(pid, scheduling, since_start);
                if let Some(prober) = &mut self.prober
                    && prober.adopt_early_probes(&mut process, time)
                {
                    self.tasks.set_probed(pid, true, since_start);
                }
                self.followed.insert(pid, process);
            }
        }
    }

    fn close(&mut self, pid: u32, time: u64, recorder: &mut Recorder) {
        self.undecided.remove(&pid);
        let Some(mut process) = self.followed.remove(&pid) else {
            return;
        };
        self.tasks
            .close(pid, recorder.since_start(time), output(recorder));
        if let Some(prober) = &mut self.prober {
            prober.remove(&mut process, time);
        }
        self.coverage.add_followed(&process, time);
    }

    fn forget(&mut self, pid: u32, time: u64, recorder: &mut Recorder) {
        self.close(pid, time, recorder);
        self.tasks.forget(pid);
        self.coverage.forget(pid);
    }

    /// Takes in a hit of a probe. `stack` is the one that follows the record, if any does.
    pub fn read_signal(
        &mut self,
        record: &RingEvent,
        stack: CallStack,
        context: &mut UnwindContext,
    ) {
        if let Some(process) = self.followed.get_mut(&record.pid)
            && let Some(signal) = process.read_signal(record, stack, context)
        {
            self.tasks.signal(signal, output(context.recorder));
        }
    }

    /// Takes in a copy of a thread's stack, in which the thread's root future may be found.
    pub fn note_stack(
        &mut self,
        task: Task,
        registers: &Registers,
        copy: &StackCopy,
        context: &mut UnwindContext,
    ) {
        if let Some(process) = self.followed.get_mut(&task.pid) {
            process.search_copy_for_root(task, registers, copy, context);
        }
    }

    /// Hands on the events that the recorder has diverted. Call it after each record, so that they stay in order with
    /// the signals.
    pub fn forward_events(&mut self, context: &mut UnwindContext) {
        while let Some(event) = context.recorder.next_diverted() {
            self.coverage.count(&event);
            let mut role = Role::Other;
            if let Some(process) = self.followed.get_mut(&event.actor.pid) {
                process.count_running_time(&event);
                if let Some(stack) = event.stack() {
                    role = process.role_at(stack, context);
                }
            }
            self.tasks.accept(event, role, output(context.recorder));
        }
    }

    /// Does the work that is due after each reading of the rings. Returns how soon the next reading should be, if that
    /// matters.
    pub fn poll(
        &mut self,
        object: Option<&Object>,
        context: &mut UnwindContext,
    ) -> Option<Duration> {
        self.forward_events(context);
        let now = clock::now();
        if !std::mem::replace(&mut self.has_started, true) {
            for pid in live_pids(context.processes) {
                self.consider(pid, context.recorder.start, context);
            }
        }
        let due = Vec::from_iter(self.undecided.extract_if(|_, &mut from| from <= now));
        for (pid, _) in due {
            self.consider(pid, now, context);
        }

        let mut interval = (!self.undecided.is_empty()).then_some(POLLED_INTERVAL);
        for process in self.followed.values_mut() {
            if let Some(object) = object
                && let Some(prober) = &mut self.prober
            {
                prober.regulate(object, process, &mut self.tasks, context);
            }
            process.observe(&mut self.tasks, context);
            if process.probing.is_on() {
                interval = Some(PROBED_INTERVAL);
            }
            interval.get_or_insert(POLLED_INTERVAL);
        }
        interval
    }

    /// Returns the nodes of the wakeup graph that the tasks' later events can name.
    pub fn live_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.tasks.live_nodes()
    }

    /// Ends the waits that are still going on. The threads' last events must have been emitted. Returns the probes, which
    /// take a while to release.
    pub fn finish(mut self, context: &mut UnwindContext) -> impl Send + use<> {
        self.forward_events(context);
        let recorder = &mut *context.recorder;
        let end = recorder.start + recorder.builder.run().elapsed_ns();
        for pid in Vec::from_iter(self.followed.keys().copied()) {
            self.close(pid, end, recorder);
        }
        self.coverage.write(&mut recorder.builder.profile);
        self.prober
    }
}

fn live_pids(processes: &Processes) -> BTreeSet<u32> {
    processes.live_tasks().iter().map(|task| task.pid).collect()
}

fn program_of(pid: u32, processes: &Processes) -> Option<&Mapping> {
    processes
        .followed(Task { pid, tid: pid })?
        .program_mapping()
}

fn output(recorder: &mut Recorder) -> Output<'_> {
    Output {
        sinks: &mut recorder.sinks,
        builder: &mut recorder.builder,
    }
}
