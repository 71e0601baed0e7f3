//! Follows tasks by the signals of probes, which give every switch and every wakeup.

use super::{
    Description, Identity, Observation, Observed, Origin, Role, Signal, SignalKind, TaskKey,
    executor::{Birth, Executor, describe},
    output::Emitter,
    task::{Cause, Pause, Sighting, Wakeup},
};
use lineheat_model::{event::Waker, profile::StackId};

/// A task can be dropped before it ever runs, so only this many creations are remembered.
const MAX_BIRTHS: usize = 1 << 16;

impl Executor {
    pub fn signal(&mut self, signal: &Signal, emitter: &mut Emitter) {
        if !self.is_probed || self.is_closed {
            return;
        }
        match signal.kind {
            SignalKind::Create(address) => {
                let key = TaskKey::Spawned(address);
                self.end_task(key, signal.time, emitter);
                let birth = self.birth_by(signal, emitter);
                self.add_task(key, birth, emitter).pause = Some(Pause::ready(signal.time));
                self.unobserved.push(address);
            }
            SignalKind::Spawn(id) => {
                let birth = self.birth_by(signal, emitter);
                if self.births.len() >= MAX_BIRTHS {
                    self.births.pop_first();
                }
                // Two threads that spawn at once can both read the counter after both have raised it.
                let is_taken = self.births.contains_key(&id);
                self.births
                    .insert(id.saturating_sub(is_taken.into()), birth);
            }
            SignalKind::Resume { task, node } => {
                self.stop_task_of(signal.thread.tid, signal.time, false);
                self.suspend_root(signal.thread.tid, signal.time);
                self.find_or_add_resumed(&task, signal, emitter);
                self.resume(task.key, signal.time, node, emitter);
                self.set_current(signal, task.key);
                self.thread(signal.thread.tid)
                    .note_poll_start(origin_in_thread(signal));
            }
            SignalKind::Stop { task, is_ready } => {
                if let Some(task) = task
                    && self.thread(signal.thread.tid).current != Some(task.key)
                {
                    self.stop_task_of(signal.thread.tid, signal.time, false);
                    self.adopt_running(&task, signal, emitter);
                }
                self.stop_task_of(signal.thread.tid, signal.time, is_ready);
            }
            SignalKind::End => {
                let current = self.thread(signal.thread.tid).current;
                self.stop_task_of(signal.thread.tid, signal.time, false);
                if let Some(key) = current {
                    self.end_task(key, signal.time, emitter);
                }
            }
            SignalKind::Wake {
                address,
                stack,
                role,
                poller_wakeup,
            } => {
                self.note_poller_wakeup(signal.thread.tid, poller_wakeup);
                let wakeup = Wakeup {
                    time: signal.time,
                    cause: self.cause_of(signal, stack, role, emitter),
                };
                match address {
                    Some(address) => self.wake(TaskKey::Spawned(address), wakeup),
                    None => self.wake_root(signal.thread.tid, wakeup, emitter),
                }
            }
        }
    }

    /// Returns the task or thread that hit a probe, or `None` if the runtime did so itself.
    fn origin_of(&mut self, signal: &Signal, emitter: &mut Emitter) -> Option<Origin> {
        if self.thread(signal.thread.tid).current.is_none() {
            self.resume_woken_root(signal.thread.tid, emitter);
        }
        self.origin_behind(origin_in_thread(signal))
    }

    fn birth_by(&mut self, signal: &Signal, emitter: &mut Emitter) -> Birth {
        let origin = self.origin_of(signal, emitter);
        Birth {
            creator: origin.unwrap_or(origin_in_thread(signal)),
            is_internal: origin.is_none(),
        }
    }

    fn cause_of(
        &mut self,
        signal: &Signal,
        stack: Option<StackId>,
        role: Role,
        emitter: &mut Emitter,
    ) -> Option<Cause> {
        let tid = signal.thread.tid;
        if role != Role::Idle
            && let Some(origin) = self.origin_of(signal, emitter)
        {
            return Some(Cause {
                waker: Waker {
                    actor: origin.actor,
                    stack,
                },
                node: origin.node,
                is_through_poller: false,
            });
        }
        self.thread(tid).poller_wakeup?.cause
    }

    /// The kernel reports a thread's wait, with its waker's stack, only if it was long. A probe knows the waker of any wait.
    fn note_poller_wakeup(&mut self, tid: u32, waker: Option<Origin>) {
        let thread = self.thread(tid);
        let waker = waker.filter(|waker| waker.time >= thread.last_poll_end());
        let reported = thread.poller_wakeup.take();
        thread.poller_wakeup = waker.map(|waker| {
            let is_same = |reported: &Wakeup| reported.time >= waker.time;
            let stack = reported
                .filter(is_same)
                .and_then(|reported| reported.cause?.waker.stack);
            Wakeup {
                time: waker.time,
                cause: Some(Cause {
                    waker: Waker {
                        actor: waker.actor,
                        stack,
                    },
                    node: waker.node,
                    is_through_poller: true,
                }),
            }
        });
    }

    /// Notes a wakeup. A task that is woken twice became ready the first time.
    pub fn wake(&mut self, key: TaskKey, wakeup: Wakeup) {
        let Some(task) = self.tasks.get_mut(&key) else {
            return;
        };
        match &mut task.pause {
            Some(pause) => pause.wakeup = pause.wakeup.or(Some(wakeup)),
            None => task.is_woken_early = true,
        }
    }

    /// Makes sure that a task which is being resumed is known, with the pause that is ending.
    fn find_or_add_resumed(&mut self, task: &Description, signal: &Signal, emitter: &mut Emitter) {
        if let Some(known) = self.find(task, emitter) {
            // A task goes on only after a wakeup. So where tasks have no ids, one that had none is a new task.
            let unwoken = known.pause.filter(|pause| pause.wakeup.is_none());
            match unwoken.filter(|_| task.identity.id == 0) {
                Some(pause) => self.end_task(task.key, pause.since, emitter),
                None => return,
            }
        }
        let recorded = match task.identity.id {
            // Tasks mostly start in the order of their creation.
            0 => self.births.pop_first().map(|(_, birth)| birth),
            id => self.births.remove(&id),
        };
        let birth = recorded.unwrap_or(Birth {
            creator: origin_in_thread(signal),
            is_internal: false,
        });
        let added = self.add_task(task.key, birth, emitter);
        added.pause = Some(Pause::ready(birth.creator.time));
        describe(added, task);
    }

    /// Takes over a task that was already on its thread when the probes were placed, or that got there without passing one.
    fn adopt_running(&mut self, task: &Description, signal: &Signal, emitter: &mut Emitter) {
        if let Some(known) = self.find(task, emitter) {
            known.node = signal.previous;
        } else {
            let birth = Birth {
                creator: origin_in_thread(signal),
                is_internal: false,
            };
            describe(self.add_task(task.key, birth, emitter), task);
        }
        self.set_current(signal, task.key);
    }

    fn set_current(&mut self, signal: &Signal, key: TaskKey) {
        let node = self.tasks.get(&key).and_then(|task| task.node);
        let thread = self.thread(signal.thread.tid);
        thread.resumed_node = node;
        thread.is_worker = true;
        thread.has_resumed_task = true;
        thread.current = Some(key);
        thread.poller_wakeup = None;
        thread.poll.restart(signal.time);
    }

    /// Starts a pause of the task that a thread is running.
    pub fn stop_task_of(&mut self, tid: u32, time: u64, is_ready: bool) {
        let Some(key) = self.thread(tid).current.take() else {
            return;
        };
        // Another worker can resume a task before the probe at the end of its last poll has fired.
        let runs_elsewhere = self
            .threads
            .values()
            .any(|other| other.current == Some(key));
        let Some(task) = self.tasks.get_mut(&key) else {
            return;
        };
        if !runs_elsewhere {
            task.pause = Some(if std::mem::take(&mut task.is_woken_early) || is_ready {
                Pause::ready(time)
            } else {
                Pause::waiting(time)
            });
            if let TaskKey::Spawned(address) = key {
                self.unobserved.push(address);
            }
        }
        self.end_poll(tid, key, time);
    }

    /// The latest task comes first, because a task that has stayed stopped for a while is likely to stay longer.
    pub fn next_unobserved(&mut self) -> Option<(u64, Identity)> {
        while let Some(address) = self.unobserved.pop() {
            if let Some(task) = self.tasks.get(&TaskKey::Spawned(address))
                && let Some(pause) = task.pause
                && task.place_during(&(pause.since..u64::MAX)).is_none()
            {
                return Some((address, task.identity));
            }
        }
        None
    }

    pub fn observe_stopped(&mut self, address: u64, seen: Observation, emitter: &mut Emitter) {
        let key = TaskKey::Spawned(address);
        let Some(task) = self.tasks.get_mut(&key) else {
            return;
        };
        match seen.state {
            Observed::Ready(place) | Observed::Waiting(place) => task.add_sighting(Sighting {
                from: seen.from,
                until: seen.until,
                place,
            }),
            // The signals of a task that ran again and then ended may still be unread, so the task is kept for now.
            Observed::Gone if task.last_observed <= task.pause.map_or(0, |pause| pause.since) => {
                task.last_observed = seen.until;
                self.to_retry.push(address);
            }
            Observed::Gone => {
                let stopped = task.pause.map_or(seen.from, |pause| pause.since);
                self.end_task(key, stopped, emitter);
            }
            Observed::Running | Observed::Unchanged => self.to_retry.push(address),
        }
    }

    pub fn retry(&mut self) {
        self.to_retry.sort_unstable();
        self.to_retry.dedup();
        self.unobserved.append(&mut self.to_retry);
    }
}

/// Returns the moment of a signal in the life of its thread.
fn origin_in_thread(signal: &Signal) -> Origin {
    Origin {
        time: signal.time,
        actor: signal.thread,
        node: signal.previous,
    }
}
