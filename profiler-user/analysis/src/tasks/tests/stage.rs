//! Plays the parts of the kernel, the probes and the observer for one process. A task is named by its address.

use crate::{
    script::{MAIN, Script, actor},
    tasks::{
        Description, Group, GroupKind, Identity, Observation, Observed, Output, Role, Scheduling,
        Signal, SignalKind, Suspension, TaskKey, Tasks,
    },
};
use lineheat_model::{
    event::{
        CallStack, Event, EventKind, Exit, OffCpuTime, Sample, TaskWait, Tick, Waker, task_id,
    },
    profile::{
        Key, Place, Profile, StackId, Thread, ThreadId, Timeline, example::MILLISECOND,
        wall::StateLabels,
    },
};
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, ops::Range};

pub const MAIN_THREAD: u32 = MAIN;
pub const WORKER: u32 = 2;
/// Each tick comes this many nanoseconds before its millisecond, and so within the step of the
/// timeline in which its time lies.
const LEAD: u64 = 1;

pub struct Stage {
    script: Script,
    tasks: Tasks,
    groups: FxHashMap<u64, Group>,
}

/// A task of a listing, with its place and its reason unless it is running.
pub type Listed<'a> = (u64, Option<(&'a str, TaskWait)>);

impl Stage {
    pub fn go(elapsed: u64, is_probed: bool) -> Self {
        let mut stage = Self::new(Script::command(elapsed), false);
        stage.set_probed(is_probed, 0);
        stage
    }

    pub fn attached_go(elapsed: u64) -> Self {
        Self::new(Script::attached(elapsed), false)
    }

    pub fn tokio(elapsed: u64) -> Self {
        let mut stage = Self::new(Script::command(elapsed), true);
        stage.set_probed(true, 0);
        stage
    }

    fn new(script: Script, is_tokio: bool) -> Self {
        let scheduling = Scheduling {
            is_cooperative: is_tokio,
            has_roots: is_tokio,
        };
        let mut tasks = Tasks::default();
        tasks.follow(MAIN, scheduling, 0);
        Self {
            script: script.with(|run| run.timeline = Some(Timeline::default())),
            tasks,
            groups: FxHashMap::default(),
        }
    }

    pub fn set_probed(&mut self, is_probed: bool, time: u64) {
        self.tasks.set_probed(MAIN, is_probed, time * MILLISECOND);
    }

    fn row(&mut self, tid: u32) -> ThreadId {
        let threads = &mut self.script.example.builder.profile.threads;
        let row = Thread {
            pid: MAIN,
            tid,
            ..Thread::default()
        };
        *self
            .script
            .rows
            .entry(tid)
            .or_insert_with(|| threads.push(row))
    }

    /// Gives a task a group of its own, if it has none yet.
    pub fn group(&mut self, task: u64, kind: GroupKind) -> Group {
        let tid = match kind {
            GroupKind::Main => MAIN,
            _ => task_id(task as u32),
        };
        let row = self.row(tid);
        *self.groups.entry(task).or_insert(Group { row, kind })
    }

    fn describe(&mut self, task: u64) -> Description {
        Description {
            key: TaskKey::Spawned(task),
            identity: Identity { id: task, entry: 0 },
            group: self.group(task, GroupKind::Ordinary),
        }
    }

    pub fn place(&mut self, function: &str, reason: TaskWait) -> Suspension {
        Suspension {
            stack: CallStack::at(Place::Stack(self.script.stack(function))),
            reason,
            deadline: None,
        }
    }

    fn accept(&mut self, tid: u32, time: u64, kind: EventKind, role: Role) {
        let event = Event {
            time,
            actor: actor(tid),
            thread: Some(self.row(tid)),
            kind,
        };
        self.tasks.accept(event, role, output(&mut self.script));
    }

    pub fn run(&mut self, tid: u32, function: &str, interval: Range<u64>) {
        self.run_as(tid, Role::Other, function, interval);
    }

    /// Like [`run`](Self::run), with stacks that show the task's group.
    pub fn run_task(&mut self, tid: u32, task: u64, function: &str, interval: Range<u64>) {
        let role = Role::Task(self.group(task, GroupKind::Ordinary));
        self.run_as(tid, role, function, interval);
    }

    fn run_as(&mut self, tid: u32, role: Role, function: &str, interval: Range<u64>) {
        let stack = CallStack::at(Place::Stack(self.script.stack(function)));
        for time in interval {
            let mut sample = Sample::new(0, stack, 0);
            sample.tick = Some(Tick {
                nanoseconds: MILLISECOND,
                in_kernel: false,
                reason: None,
                link: self.script.link(tid),
            });
            let end = (time + 1) * MILLISECOND - LEAD;
            self.accept(tid, end, EventKind::Sample(sample), role);
        }
    }

    /// Blocks a thread in a system call.
    pub fn block(&mut self, tid: u32, function: &str, interval: Range<u64>) {
        self.block_as(tid, Role::Other, function, interval);
    }

    pub fn idle(&mut self, tid: u32, interval: Range<u64>) {
        self.block_as(tid, Role::Idle, "park", interval);
    }

    /// Parks a thread until the thread `waker` wakes it.
    pub fn idle_until_woken(&mut self, tid: u32, waker: u32, interval: Range<u64>) {
        let length = OffCpuTime::blocked((interval.end - interval.start) * MILLISECOND);
        let mut wait = self.script.wait("park", length);
        wait.on_path = OffCpuTime::default();
        wait.waker = Some(Waker {
            actor: actor(waker),
            stack: None,
        });
        self.script.inherit_path(tid, waker);
        wait.link = self.script.link(tid);
        let end = interval.end * MILLISECOND;
        self.accept(tid, end, EventKind::Wait(wait), Role::Idle);
    }

    fn block_as(&mut self, tid: u32, role: Role, function: &str, interval: Range<u64>) {
        let length = OffCpuTime::blocked((interval.end - interval.start) * MILLISECOND);
        let mut wait = self.script.wait(function, length);
        wait.link = self.script.link(tid);
        self.accept(tid, interval.end * MILLISECOND, EventKind::Wait(wait), role);
    }

    fn signal(&mut self, tid: u32, time: u64, kind: SignalKind) {
        let signal = Signal {
            time: time * MILLISECOND,
            thread: actor(tid),
            previous: self.script.path_ends.get(&tid).copied(),
            kind,
        };
        self.tasks.signal(signal, output(&mut self.script));
    }

    pub fn create(&mut self, tid: u32, task: u64, time: u64) {
        self.signal(tid, time, SignalKind::Create(task));
    }

    pub fn resume(&mut self, tid: u32, task: u64, time: u64) {
        let task = self.describe(task);
        self.signal(tid, time, SignalKind::Resume { task, node: None });
    }

    pub fn stop(&mut self, tid: u32, task: u64, time: u64) {
        let task = Some(self.describe(task));
        let is_ready = false;
        self.signal(tid, time, SignalKind::Stop { task, is_ready });
    }

    /// Stops a task, and observes it at once.
    pub fn park(&mut self, tid: u32, task: u64, time: u64, function: &str, reason: TaskWait) {
        self.stop(tid, task, time);
        let place = self.place(function, reason);
        self.observe_stopped(task, time, Observed::Waiting(place));
    }

    pub fn end(&mut self, tid: u32, time: u64) {
        self.signal(tid, time, SignalKind::End);
    }

    pub fn wake(&mut self, tid: u32, task: u64, time: u64, function: &str) {
        let stack = self.script.stack(function);
        self.signal(tid, time, wake(Some(task), Some(stack)));
    }

    pub fn wake_root(&mut self, tid: u32, time: u64) {
        self.signal(tid, time, wake(None, None));
    }

    pub fn observe_stopped(&mut self, task: u64, time: u64, state: Observed) {
        let seen = observation(time, state);
        self.tasks
            .observe_stopped(MAIN, task, seen, output(&mut self.script));
    }

    pub fn observe_root(
        &mut self,
        time: u64,
        function: &str,
        reason: TaskWait,
        deadline: Option<u64>,
    ) {
        let mut place = self.place(function, reason);
        place.deadline = deadline.map(|time| time * MILLISECOND);
        let root = Description {
            key: TaskKey::Root(MAIN),
            identity: Identity::default(),
            group: self.group(0, GroupKind::Main),
        };
        let seen = observation(time, Observed::Waiting(place));
        self.tasks
            .observe(MAIN, root, seen, output(&mut self.script));
    }

    pub fn list(&mut self, time: u64, listed: &[Listed]) {
        for &(task, wait) in listed {
            let state = match wait {
                Some((function, reason)) => Observed::Waiting(self.place(function, reason)),
                None => Observed::Running,
            };
            let described = self.describe(task);
            let seen = observation(time, state);
            self.tasks
                .observe(MAIN, described, seen, output(&mut self.script));
        }
        self.tasks
            .end_unlisted(MAIN, time * MILLISECOND, output(&mut self.script));
    }

    /// Ends the process from the thread `tid`. `on_cpu` is the running time of all its threads.
    pub fn exit(mut self, tid: u32, time: u64, on_cpu: u64) -> Outcome {
        let exit = Exit {
            is_command: true,
            ends_process: true,
            path_end: self.script.path_ends.get(&tid).copied(),
        };
        self.accept(
            tid,
            time * MILLISECOND,
            EventKind::Exiting(exit),
            Role::Other,
        );
        let ended = EventKind::Ended {
            on_cpu: on_cpu * MILLISECOND,
            path_end: None,
        };
        self.accept(tid, time * MILLISECOND, ended, Role::Other);
        self.close(time)
    }

    pub fn close(mut self, time: u64) -> Outcome {
        self.tasks
            .close(MAIN, time * MILLISECOND, output(&mut self.script));
        Outcome(self.script.finish())
    }
}

fn output(script: &mut Script) -> Output<'_> {
    Output {
        sinks: &mut script.sinks,
        builder: &mut script.example.builder,
    }
}

fn wake(address: Option<u64>, stack: Option<StackId>) -> SignalKind {
    SignalKind::Wake {
        address,
        stack,
        role: Role::Other,
        poller_wakeup: None,
    }
}

fn observation(time: u64, state: Observed) -> Observation {
    Observation {
        state,
        ..Observation::unchanged(time * MILLISECOND)
    }
}

/// A finished profile. Each method lists a metric's milliseconds by some name, as in `nap 80, start 10`.
pub struct Outcome(Profile);

impl Outcome {
    /// Time without a stack is listed under `?`.
    pub fn by_function(&self, metric: &str) -> String {
        self.list(metric, |key| {
            Some(key.place.stack().map_or("?", |stack| self.function(stack)))
        })
    }

    pub fn by_reason(&self, metric: &str) -> String {
        self.list(metric, |key| StateLabels::of(&self.0, key.labels)?.reason)
    }

    pub fn by_waker(&self, metric: &str) -> String {
        self.list(metric, |key| {
            Some(self.function(StateLabels::of(&self.0, key.labels)?.waker?))
        })
    }

    fn function(&self, stack: StackId) -> &str {
        let location = &self.0.locations[self.0.stacks[stack].location];
        self.0.function_name(location.frames[0].function)
    }

    fn list<'a>(&'a self, metric: &str, name_of: impl Fn(Key) -> Option<&'a str>) -> String {
        let column = self.0.metric_named(metric).unwrap();
        let mut sums = BTreeMap::<&str, u64>::new();
        for sample in self.0.runs[0].samples.iter() {
            if let Some(name) = name_of(sample.key) {
                *sums.entry(name).or_default() += sample.values[column];
            }
        }
        let rounded = sums
            .into_iter()
            .map(|(name, sum)| (name, (sum + MILLISECOND / 2) / MILLISECOND));
        let shown = rounded.filter(|&(_, sum)| sum != 0);
        Vec::from_iter(shown.map(|(name, sum)| format!("{name} {sum}"))).join(", ")
    }
}
