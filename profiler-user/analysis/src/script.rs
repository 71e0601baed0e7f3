//! Event logs for tests, written by hand.

use crate::derive::{Sinks, wall_metrics};
use lineheat_model::{
    event::{
        Actor, CallStack, Event, EventKind, EventLog, Exit, NodeId, OffCpuTime, PathLink, SPINNING,
        Sample, Tick, Wait, Waker,
    },
    profile::{
        Ending, Label, Place, Profile, Run, StackId, Thread, ThreadId,
        example::{Example, MILLISECOND, ticks},
        wall,
    },
};
use rustc_hash::FxHashMap;
use std::{ops::Range, time::Duration};

/// The command's main thread. Threads 1 to 9 are the command's, and each higher id is a process.
pub const MAIN: u32 = 1;
/// This id is the exception, and stands for a second thread of process 10.
pub const SECOND_THREAD_OF_10: u32 = 1_000_010;

/// Plays the part of a source. All times are in milliseconds, and a stack is a function's name or is spelled as for [`Example::stack`].
pub struct Script {
    pub example: Example,
    pub sinks: Sinks,
    pub rows: FxHashMap<u32, ThreadId>,
    /// The last node on each thread's path.
    pub path_ends: FxHashMap<u32, NodeId>,
    next_node: NodeId,
}

pub fn actor(tid: u32) -> Actor {
    let pid = match tid {
        ..10 => MAIN,
        SECOND_THREAD_OF_10 => 10,
        _ => tid,
    };
    Actor { pid, tid }
}

impl Script {
    /// A command that is recorded with BPF, and exits with 0 after `elapsed`.
    pub fn command(elapsed: u64) -> Self {
        Self::new(elapsed, true).with(|run| run.ending = Some(Ending::Exited(0)))
    }

    /// A process that is attached to, and so has active time in place of a critical path.
    pub fn attached(elapsed: u64) -> Self {
        Self::new(elapsed, false)
    }

    pub fn new(elapsed: u64, has_critical_path: bool) -> Self {
        let mut metrics = vec![ticks()];
        metrics.extend(wall_metrics(has_critical_path));
        let example = Example::of(&metrics).with(|run| {
            run.elapsed = Some(Duration::from_millis(elapsed));
            run.event_log = Some(EventLog::default());
        });
        Self {
            sinks: Sinks::for_profile(&example.builder.profile),
            example,
            rows: FxHashMap::default(),
            path_ends: FxHashMap::default(),
            next_node: NodeId::MIN,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Run)) -> Self {
        change(self.example.builder.run());
        self
    }

    pub fn emit(&mut self, tid: u32, time: u64, kind: EventKind) {
        let builder = &mut self.example.builder;
        let new_row = || {
            builder.profile.threads.push(Thread {
                pid: actor(tid).pid,
                tid,
                ..Thread::default()
            })
        };
        let event = Event {
            time: time * MILLISECOND,
            actor: actor(tid),
            thread: Some(*self.rows.entry(tid).or_insert_with(new_row)),
            kind,
        };
        self.sinks.accept(&event, builder);
    }

    pub fn stack(&mut self, function: &str) -> StackId {
        let place = if function.contains('@') {
            ""
        } else {
            "@/a.c:1"
        };
        self.example.stack(&format!("{function}{place}"))
    }

    /// Appends a node to the thread's path.
    pub fn link(&mut self, tid: u32) -> Option<PathLink> {
        let node = self.next_node;
        self.next_node = node.saturating_add(1);
        let previous = self.path_ends.insert(tid, node);
        Some(PathLink { node, previous })
    }

    /// Makes the path of `tid` go back through that of `cause`, as a wakeup or a fork does.
    pub fn inherit_path(&mut self, tid: u32, cause: u32) {
        match self.path_ends.get(&cause).copied() {
            Some(node) => self.path_ends.insert(tid, node),
            None => self.path_ends.remove(&tid),
        };
    }

    pub fn start(&mut self, tid: u32, creator: u32, time: u64) {
        self.inherit_path(tid, creator);
        let creator = actor(creator);
        self.emit(tid, time, EventKind::Started { creator });
    }

    /// Emits one tick, of a millisecond. It is in the kernel if it has a reason other than spinning.
    pub fn tick(&mut self, tid: u32, stack: StackId, time: u64, reason: Option<&str>) {
        let builder = &mut self.example.builder;
        let in_kernel = reason.is_some_and(|reason| reason != SPINNING);
        let reason = reason.map(|text| builder.labels(vec![Label::text(wall::REASON, text)]));
        let sample = Sample {
            tick: Some(Tick {
                nanoseconds: MILLISECOND,
                in_kernel,
                reason,
                link: self.link(tid),
            }),
            ..Sample::new(0, CallStack::at(Place::Stack(stack)), 0)
        };
        self.emit(tid, time, EventKind::Sample(sample));
    }

    /// Emits a tick in user code at the end of each millisecond from `start` to `end`.
    pub fn run(&mut self, tid: u32, function: &str, start: u64, end: u64) {
        let stack = self.stack(function);
        for time in start + 1..=end {
            self.tick(tid, stack, time, None);
        }
    }

    pub fn wait(&mut self, function: &str, own: OffCpuTime) -> Wait {
        let stack = CallStack::at(Place::Stack(self.stack(function)));
        Wait {
            on_path: own,
            may_be_sampled: true,
            ..Wait::measured(stack, own)
        }
    }

    pub fn emit_wait(&mut self, tid: u32, end: u64, mut wait: Wait) {
        wait.link = self.link(tid);
        self.emit(tid, end, EventKind::Wait(wait));
    }

    /// Emits a wait that no thread of the target ends, such as a sleep.
    pub fn sleep(&mut self, tid: u32, function: &str, start: u64, end: u64) {
        let wait = self.wait(function, OffCpuTime::blocked((end - start) * MILLISECOND));
        self.emit_wait(tid, end, wait);
    }

    /// Emits a wait that the thread `waker` ends, from a function called `wake`.
    pub fn wait_for(&mut self, tid: u32, function: &str, start: u64, end: u64, waker: u32) {
        let mut wait = self.wait(function, OffCpuTime::blocked((end - start) * MILLISECOND));
        wait.on_path = OffCpuTime::default();
        wait.waker = Some(Waker {
            actor: actor(waker),
            stack: Some(self.stack("wake")),
        });
        self.inherit_path(tid, waker);
        self.emit_wait(tid, end, wait);
    }

    /// Emits a wait in a system call. It ends by a timeout, unless it has a `waker`.
    pub fn block(
        &mut self,
        tid: u32,
        function: &str,
        call: &str,
        interval: Range<u64>,
        waker: Option<u32>,
    ) {
        let mut wait = self.wait(
            function,
            OffCpuTime::blocked((interval.end - interval.start) * MILLISECOND),
        );
        wait.reason = Some(
            self.example
                .builder
                .labels(vec![Label::text(wall::REASON, call)]),
        );
        if let Some(waker) = waker {
            wait.on_path = OffCpuTime::default();
            wait.waker = Some(Waker {
                actor: actor(waker),
                stack: None,
            });
            self.inherit_path(tid, waker);
        }
        self.emit_wait(tid, interval.end, wait);
    }

    /// Emits one sleep after another, each of `period`.
    pub fn naps(&mut self, tid: u32, function: &str, interval: Range<u64>, period: u64) {
        for start in interval.step_by(period as usize) {
            self.block(tid, function, "nanosleep", start..start + period, None);
        }
    }

    /// Emits a tick in a spin loop at the end of each millisecond from `start` to `end`.
    pub fn spin(&mut self, tid: u32, function: &str, start: u64, end: u64) {
        let stack = self.stack(function);
        for time in start + 1..=end {
            self.tick(tid, stack, time, Some(SPINNING));
        }
    }

    /// Emits a wait for a CPU.
    pub fn queue(&mut self, tid: u32, function: &str, start: u64, end: u64) {
        let wait = self.wait(function, OffCpuTime::runqueue((end - start) * MILLISECOND));
        self.emit_wait(tid, end, wait);
    }

    /// Emits the exit of a thread. That of a process's main thread is an `exit_group`.
    pub fn exit(&mut self, tid: u32, time: u64, on_cpu: u64) {
        let exit = Exit {
            is_command: actor(tid).pid == MAIN,
            ends_process: actor(tid).pid == tid,
            path_end: self.path_ends.get(&tid).copied(),
        };
        self.emit(tid, time, EventKind::Exiting(exit));
        let ended = EventKind::Ended {
            on_cpu: on_cpu * MILLISECOND,
            path_end: None,
        };
        self.emit(tid, time, ended);
    }

    /// Emits the end of a thread that outlives the recording.
    pub fn survive(&mut self, tid: u32, time: u64, on_cpu: u64) {
        let ended = EventKind::Ended {
            on_cpu: on_cpu * MILLISECOND,
            path_end: self.path_ends.get(&tid).copied(),
        };
        self.emit(tid, time, ended);
    }

    pub fn finish(mut self) -> Profile {
        self.sinks.finish(&mut self.example.builder);
        self.example.finish()
    }
}
