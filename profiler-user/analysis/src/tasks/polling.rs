//! Follows tasks by observations alone.
//!
//! A task's state is taken to change midway between two observations that differ. Short waits are then sampled, as
//! running time is.
//!
//! Wakers are not known, so the process has one [`SharedPath`] in place of a path for each task. While the main task
//! runs, sleeps or waits for the network, the path is the main task's. While it waits for other tasks, the path is
//! filled with whatever they do.

use super::{
    Description, Group, GroupKind, Observation, Observed, Origin, TaskKey,
    executor::{Birth, Executor, describe},
    output::Emitter,
    task::{Pause, Sighting},
};
use lineheat_model::event::{NodeId, OffCpuTime, PathLink, READY, Wait};

/// The one path of a polled process.
pub struct SharedPath {
    /// The path's last node.
    pub end: Option<NodeId>,
    /// Whether `end` has been taken over from the thread that started the process.
    pub has_start: bool,
    /// The moment up to which the path accounts for the run's time.
    pub covered: u64,
    /// The node of the latest work while the process was probed.
    pub latest: Option<NodeId>,
    /// Whether the main task depended on no other task when it was last observed.
    is_main_independent: bool,
}

impl SharedPath {
    pub fn starting_at(time: u64) -> Self {
        Self {
            end: None,
            has_start: false,
            covered: time,
            latest: None,
            is_main_independent: false,
        }
    }

    /// Whether the time of a task in this group can be on the path now.
    pub fn is_open_to(&self, kind: GroupKind) -> bool {
        kind == GroupKind::Main || !self.is_main_independent
    }

    /// Returns how much of `wanted` nanoseconds the path has room for up to `now`, and counts that as covered. Concurrent
    /// tasks therefore share the path, and it never gets longer than the run.
    pub fn claim(&mut self, wanted: u64, now: u64) -> u64 {
        let granted = wanted.min(now.saturating_sub(self.covered));
        self.covered += granted;
        granted
    }

    /// Returns the link of an event that follows the path's end. If `is_on_path`, the event becomes the new end.
    pub fn link(&mut self, node: NodeId, is_on_path: bool) -> PathLink {
        let previous = self.end;
        if is_on_path {
            self.end = Some(node);
        }
        PathLink { node, previous }
    }
}

impl Executor {
    pub fn set_probed(&mut self, is_probed: bool, time: u64) {
        if std::mem::replace(&mut self.is_probed, is_probed) == is_probed {
            return;
        }
        if is_probed {
            for task in self.tasks.values_mut() {
                task.node = None;
            }
            return;
        }
        // The shared path goes on from the last event that the probes reported. But a main task that sleeps has a path of its own.
        self.shared_path.end = self.shared_path.latest.or(self.shared_path.end);
        self.shared_path.covered = time;
        self.last_listing = time;
        for task in self.tasks.values_mut() {
            task.last_observed = time;
            if task
                .group
                .is_some_and(|group| group.kind == GroupKind::Main)
                && let Some(pause) = task.pause
                && let Some(place) = task.place_during(&(pause.since..u64::MAX))
                && place.reason.is_external()
            {
                self.shared_path = SharedPath {
                    end: task.node,
                    has_start: true,
                    covered: pause.since,
                    latest: None,
                    is_main_independent: true,
                };
            }
        }
        for thread in self.threads.values_mut() {
            thread.current = None;
        }
        self.unobserved.clear();
        self.births.clear();
    }

    pub fn observe(&mut self, described: Description, seen: Observation, emitter: &mut Emitter) {
        if self.is_closed {
            return;
        }
        let key = described.key;
        if described.group.kind == GroupKind::Main {
            self.observe_main(seen.state);
        }
        match key {
            TaskKey::Root(tid) => self.observe_root(tid, &described, seen, emitter),
            TaskKey::Spawned(_) if self.is_probed => {}
            TaskKey::Spawned(_) if seen.state == Observed::Gone => {}
            TaskKey::Spawned(_) => {
                self.end_if_replaced(&described, seen.from, emitter);
                if self.find(&described, emitter).is_none() {
                    self.add_observed(&described, emitter);
                }
                self.poll_task(key, seen, emitter);
            }
        }
    }

    fn observe_main(&mut self, state: Observed) {
        let path = &mut self.shared_path;
        match state {
            Observed::Running => path.is_main_independent = true,
            Observed::Waiting(place) => path.is_main_independent = place.reason.is_external(),
            Observed::Ready(_) | Observed::Gone => path.is_main_independent = false,
            Observed::Unchanged => {}
        }
    }

    fn observe_root(
        &mut self,
        tid: u32,
        described: &Description,
        seen: Observation,
        emitter: &mut Emitter,
    ) {
        if !self.tasks.contains_key(&described.key) {
            self.add_root(tid, described, seen.from);
        }
        // A root is polled only on a worker without probes. Otherwise its waits come from the probes or from its thread's waits.
        if !self.is_probed && self.thread(tid).is_worker {
            self.poll_task(described.key, seen, emitter);
        } else if let Observed::Waiting(place) = seen.state
            && let Some(root) = self.tasks.get_mut(&described.key)
        {
            root.last_observed = seen.until;
            root.add_or_repeat_sighting(Sighting {
                from: seen.from,
                until: seen.until,
                place,
            });
        }
    }

    /// Ends a known task if a new task has reused its address by `now`.
    fn end_if_replaced(&mut self, described: &Description, now: u64, emitter: &mut Emitter) {
        let known = self.tasks.get(&described.key);
        if known.is_some_and(|task| ![0, described.identity.id].contains(&task.identity.id)) {
            self.end_polled_task(described.key, now, emitter);
        }
    }

    fn add_observed(&mut self, described: &Description, emitter: &mut Emitter) {
        let creator = Origin {
            time: self.last_listing,
            actor: self.actor_of_thread(self.pid),
            node: None,
        };
        let birth = Birth {
            creator,
            is_internal: false,
        };
        describe(self.add_task(described.key, birth, emitter), described);
    }

    /// Compares a task with its last observation, and emits its wait if that has ended.
    fn poll_task(&mut self, key: TaskKey, seen: Observation, emitter: &mut Emitter) {
        let Some(task) = self.tasks.get_mut(&key) else {
            return;
        };
        // A task that was there from the start has been in its first state since then.
        let changed_at = if task.last_observed == self.followed_since {
            task.last_observed
        } else {
            task.last_observed.midpoint(seen.from)
        };
        task.last_observed = seen.until;
        let (place, pause) = match seen.state {
            Observed::Unchanged => return,
            Observed::Running | Observed::Gone => {
                return self.end_polled_wait(key, changed_at, true, emitter);
            }
            Observed::Ready(place) => (place, Pause::ready(changed_at)),
            Observed::Waiting(place) => (place, Pause::waiting(changed_at)),
        };
        let is_same_wait = task.pause.is_some_and(|known| {
            let known_place = task.place_during(&(known.since..u64::MAX));
            known.wakeup.is_some() == pause.wakeup.is_some()
                && known_place.is_none_or(|known| known == place)
        });
        if !is_same_wait {
            self.end_polled_wait(key, changed_at, true, emitter);
        }
        if let Some(task) = self.tasks.get_mut(&key) {
            task.pause.get_or_insert(pause);
            task.add_sighting(Sighting {
                from: seen.from,
                until: seen.from,
                place,
            });
        }
    }

    /// Emits the wait of a polled task, up to `time`. `has_ended` is false if the recording or the process ended first.
    pub fn end_polled_wait(
        &mut self,
        key: TaskKey,
        time: u64,
        has_ended: bool,
        emitter: &mut Emitter,
    ) {
        let Some(task) = self.tasks.get_mut(&key) else {
            return;
        };
        let Some(pause) = task.pause.take() else {
            return;
        };
        let stand_in = self.stand_ins.get(&(task.row(), false)).copied();
        let sighted = task.place_during(&(pause.since..u64::MAX));
        let Some(place) = sighted.or(stand_in) else {
            return;
        };
        let woken = pause.wakeup.map_or(time, |wakeup| wakeup.time.min(time));
        let ran = std::mem::take(&mut task.ran_in_pause);
        let blocked = woken.saturating_sub(pause.since + ran);
        let ready = time.saturating_sub(woken.max(pause.since));
        let path = &mut self.shared_path;
        let is_on_path = match task.group {
            Some(Group {
                kind: GroupKind::Main,
                ..
            }) => true,
            _ => has_ended && place.reason.is_external() && !path.is_main_independent,
        };
        let parts = [
            (OffCpuTime::blocked(blocked), place.reason.name(), woken),
            (OffCpuTime::runqueue(ready), READY, time),
        ];
        for (own, reason, end) in parts {
            if own == OffCpuTime::default() {
                continue;
            }
            let mut wait = Wait::measured(place.stack, own);
            wait.reason = Some(emitter.reason(reason));
            wait.may_be_sampled = true;
            task.node = path.end;
            if is_on_path {
                wait.on_path.blocked = path.claim(own.blocked, end);
                wait.on_path.runqueue = path.claim(own.runqueue, end);
            }
            task.emit_wait(wait, end, None, emitter);
            if is_on_path {
                path.end = task.node;
            }
        }
        task.node = path.end;
    }

    fn end_polled_task(&mut self, key: TaskKey, now: u64, emitter: &mut Emitter) {
        let ended_at = self.tasks[&key].last_observed.midpoint(now);
        self.end_polled_wait(key, ended_at, true, emitter);
        self.end_task(key, ended_at, emitter);
    }

    pub fn end_unlisted(&mut self, time: u64, emitter: &mut Emitter) {
        let mut unlisted = Vec::new();
        for (&key, task) in &self.tasks {
            if matches!(key, TaskKey::Spawned(_)) && task.last_observed < time {
                unlisted.push(key);
            }
        }
        for key in unlisted {
            self.end_polled_task(key, time, emitter);
        }
        self.last_listing = time;
    }
}
