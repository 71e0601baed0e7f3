//! The state of one task, and the events that each of its waits becomes.

use super::{Group, Identity, Origin, Suspension, blockers::Blockers, output::Emitter};
use lineheat_model::{
    event::{
        Actor, CallStack, Event, EventKind, Exit, MAX_SAMPLED_WAIT, NodeId, OffCpuTime, PathLink,
        READY, TaskWait, Wait, Waker,
    },
    profile::ThreadId,
};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A woken task that runs within this many nanoseconds has only waited for its worker's thread to get a CPU.
const MAX_WAKEUP_LATENCY: u64 = 100_000;
/// A timer fires up to this many nanoseconds after its deadline, even in an idle runtime.
const TIMER_RESOLUTION: u64 = 1_000_000;

pub struct Task {
    pub actor: Actor,
    pub identity: Identity,
    /// This is `None` until the task has run or was observed.
    pub group: Option<Group>,
    /// Whether the task acts for the runtime, so that the waits which it ends have no waker.
    pub is_internal: bool,
    /// The last node on the task's path.
    pub node: Option<NodeId>,
    /// This is `None` while the task runs.
    pub pause: Option<Pause>,
    /// Whether the task was woken while it still ran, and so will be ready as soon as it stops.
    pub is_woken_early: bool,
    /// The nanoseconds for which a polled root was seen to run since its pause began.
    pub ran_in_pause: u64,
    /// The stack for a wait in which the task was not observed. For a root, that is the call of `block_on`.
    pub fallback_stack: CallStack,
    /// When the task was last observed, in any state.
    pub last_observed: u64,
    /// The task's two latest sightings, latest first. The latest can be from after the wait that is being ended.
    sightings: [Option<Sighting>; 2],
}

/// The time from when a task stops until it runs again.
#[derive(Clone, Copy)]
pub struct Pause {
    pub since: u64,
    pub wakeup: Option<Wakeup>,
}

impl Pause {
    pub fn waiting(since: u64) -> Self {
        Self {
            since,
            wakeup: None,
        }
    }

    /// Returns the pause of a task that needs no wakeup.
    pub fn ready(since: u64) -> Self {
        Self {
            since,
            wakeup: Some(Wakeup::by_nobody(since)),
        }
    }
}

/// The moment at which a task became ready.
#[derive(Clone, Copy)]
pub struct Wakeup {
    pub time: u64,
    pub cause: Option<Cause>,
}

impl Wakeup {
    pub fn by_nobody(time: u64) -> Self {
        Self { time, cause: None }
    }
}

/// The task or thread that ended a wait.
#[derive(Clone, Copy)]
pub struct Cause {
    pub waker: Waker,
    /// The last node on the waker's path.
    pub node: Option<NodeId>,
    /// Whether the waker only woke the runtime's poller, as by writing to a socket, and the poller then woke the task.
    pub is_through_poller: bool,
}

impl Cause {
    /// Whether this can really have ended a wait with that reason. The runtime's timers and poller also run on threads
    /// that were woken for something else.
    fn can_end(self, reason: TaskWait) -> bool {
        match reason {
            TaskWait::Network => self.is_through_poller,
            TaskWait::Select | TaskWait::Other => true,
            TaskWait::Channel | TaskWait::Lock | TaskWait::Join => !self.is_through_poller,
            TaskWait::Sleep | TaskWait::Collector | TaskWait::Idle => false,
        }
    }
}

/// A place at which a task was found. It was there at some moment after `from`, and at some moment before `until`. These
/// are the same moment unless the task was found there repeatedly.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub from: u64,
    pub until: u64,
    pub place: Suspension,
}

/// The places that stand in for those of short waits.
///
/// Most short waits end before their task is observed. Each such wait is taken to be where the latest observed short wait
/// of its group was. Longer waits are observed more often, so each place gets about its share of the time.
///
/// The key is the group, and whether the wait had a waker.
pub type StandIns = FxHashMap<(Option<ThreadId>, bool), Suspension>;

/// The end of a pause.
#[derive(Clone, Copy)]
pub struct Resumption {
    pub time: u64,
    /// The id in the wakeup graph that the wait must get, because the kernel already links the thread's next event to it.
    pub node: Option<NodeId>,
    /// The task's time before this is no part of its path, because the node before accounts for that time.
    pub path_from: u64,
}

/// The state of the whole process that is needed to explain one task's wait.
pub struct Surroundings<'a> {
    pub blockers: &'a Blockers,
    pub stand_ins: &'a mut StandIns,
}

impl Task {
    pub fn new(actor: Actor) -> Self {
        Self {
            actor,
            identity: Identity::default(),
            group: None,
            is_internal: false,
            node: None,
            pause: None,
            is_woken_early: false,
            ran_in_pause: 0,
            fallback_stack: CallStack::UNKNOWN,
            last_observed: 0,
            sightings: [None; 2],
        }
    }

    pub fn row(&self) -> Option<ThreadId> {
        self.group.map(|group| group.row)
    }

    pub fn origin_at(&self, time: u64) -> Origin {
        Origin {
            time,
            actor: self.actor,
            node: self.node,
        }
    }

    pub fn add_sighting(&mut self, sighting: Sighting) {
        self.sightings = [Some(sighting), self.sightings[0]];
    }

    /// Adds a sighting of a task that is observed all the time. Successive sightings at one place count as one, so that a
    /// wait keeps its place even if its end is reported many observations later.
    pub fn add_or_repeat_sighting(&mut self, sighting: Sighting) {
        match &mut self.sightings[0] {
            Some(latest) if latest.place == sighting.place => latest.from = sighting.from,
            _ => self.add_sighting(sighting),
        }
    }

    pub fn was_ever_sighted(&self) -> bool {
        self.sightings[0].is_some()
    }

    /// Returns where the task was found during an interval.
    pub fn place_during(&self, interval: &Range<u64>) -> Option<Suspension> {
        let mut sightings = self.sightings.iter().flatten();
        let is_within =
            |seen: &&Sighting| interval.start <= seen.from && seen.until <= interval.end;
        sightings.find(is_within).map(|seen| seen.place)
    }

    /// Ends the task's pause, and emits its wait. It is followed by a wait for a worker, if the task was ready for long.
    pub fn resume(&mut self, at: Resumption, around: Surroundings, emitter: &mut Emitter) {
        let pause = self.pause.take().unwrap_or(Pause::ready(at.time));
        self.is_woken_early = false;
        let end = at.time.max(pause.since);
        let wakeup = pause.wakeup.unwrap_or(Wakeup::by_nobody(end));
        let mut woken = wakeup.time.clamp(pause.since, end);
        let sighted = self.place_during(&(pause.since..end));
        let mut place = sighted;
        if (1..=MAX_SAMPLED_WAIT).contains(&(woken - pause.since)) {
            let kind = (self.row(), wakeup.cause.is_some());
            around.stand_ins.extend(sighted.map(|place| (kind, place)));
            place = around.stand_ins.get(&kind).copied();
        }
        if let Some(deadline) = sighted.and_then(|place| place.deadline) {
            // A blocked executor fires its timers late, and the task has been ready since its deadline.
            let due = deadline.saturating_add(TIMER_RESOLUTION).max(pause.since);
            if due < woken && around.blockers.during(&(due..woken)).is_some() {
                woken = due;
            }
        }

        let reason = place.map_or(TaskWait::Other, |place| place.reason);
        let stack = place.map_or(self.fallback_stack, |place| place.stack);
        let mut wait = Wait::measured(stack, OffCpuTime::blocked(woken - pause.since));
        wait.may_be_sampled = sighted.is_none();
        if woken > pause.since {
            wait.reason = Some(emitter.reason(reason.name()));
            wait.on_path.blocked = woken.saturating_sub(pause.since.max(at.path_from));
            if let Some(cause) = wakeup.cause.filter(|cause| cause.can_end(reason)) {
                wait.waker = Some(cause.waker);
                wait.on_path.blocked = 0;
                self.node = cause.node;
            }
        }
        let ready = end - woken;
        if ready <= MAX_WAKEUP_LATENCY || reason == TaskWait::Idle {
            wait.own.runqueue = ready;
            wait.on_path.runqueue = ready;
            return self.emit_wait(wait, end, at.node, emitter);
        }
        if woken > pause.since {
            self.emit_wait(wait, woken, None, emitter);
        }
        let for_worker = Wait {
            reason: Some(emitter.reason(READY)),
            waker: around.blockers.during(&(woken..end)),
            on_path: OffCpuTime::runqueue(end.saturating_sub(woken.max(at.path_from))),
            may_be_sampled: sighted.is_none(),
            ..Wait::measured(stack, OffCpuTime::runqueue(ready))
        };
        self.emit_wait(for_worker, end, at.node, emitter);
    }

    /// Emits a wait that ends at `end` as the next event on the task's path.
    pub fn emit_wait(
        &mut self,
        mut wait: Wait,
        end: u64,
        node: Option<NodeId>,
        emitter: &mut Emitter,
    ) {
        let node = node.unwrap_or_else(|| emitter.new_node());
        wait.link = Some(PathLink {
            node,
            previous: self.node.replace(node),
        });
        self.emit(end, EventKind::Wait(wait), emitter);
    }

    pub fn emit_start(&self, creator: Actor, time: u64, emitter: &mut Emitter) {
        self.emit(time, EventKind::Started { creator }, emitter);
    }

    pub fn emit_exit(&self, time: u64, emitter: &mut Emitter) {
        let exit = Exit {
            is_command: false,
            ends_process: false,
            path_end: None,
        };
        self.emit(time, EventKind::Exiting(exit), emitter);
    }

    fn emit(&self, time: u64, kind: EventKind, emitter: &mut Emitter) {
        emitter.emit(&Event {
            time,
            actor: self.actor,
            thread: self.row(),
            kind,
        });
    }
}
