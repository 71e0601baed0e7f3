//! Laying out the events of a log as the spans of each thread.
//!
//! A long wait has a known start and end. Between long waits there are only ticks and sums of brief waits. Those are
//! laid end to end, and the ticks are stretched so that they fill the time exactly.

use super::{
    Dependency, History, Life, Moment, Span, State,
    exits::{Exits, TimedExit},
    reason_of,
};
use lineheat_model::{
    event::{Actor, Event, EventKind, Exit, MAX_SAMPLED_WAIT, SPINNING, Tick, Wait},
    profile::{Profile, Run, Shares},
};
use rustc_hash::FxHashMap;

const MIN_WINDOW: u64 = 16_000_000;
/// A window has room for at least this many ticks.
const TICKS_PER_WINDOW: u64 = 8;
/// A longer run, of about five hours, has no history. All times are cut to this, so that not even the sums of a damaged
/// file can overflow.
const MAX_TIME: u64 = 1 << 44;

/// A span whose length is known roughly, and whose place is not yet.
struct Piece {
    state: State,
    length: u64,
    event: Option<usize>,
}

/// A thread's life while it is being read. Its `end` is how far it has been laid out.
#[derive(Default)]
struct Draft {
    life: Life,
    pending: Vec<Piece>,
    /// The time of the thread's latest event.
    latest: u64,
    /// The nanoseconds for which a thread can run without a tick.
    tick: u64,
}

struct Reader<'a> {
    profile: &'a Profile,
    longest_tick: u64,
    window: u64,
    drafts: Vec<Draft>,
    thread_of_tid: FxHashMap<u32, usize>,
    /// The `exit_group` of each process that has begun to end.
    group_exits: FxHashMap<u32, Moment>,
    exits: Exits,
}

pub fn read<'a>(profile: &Profile, run: &Run, events: &'a [Event]) -> Option<History<'a>> {
    let tick_lengths = events.iter().filter_map(Event::tick_length);
    let longest_tick = tick_lengths.max().unwrap_or(0).min(MAX_TIME);
    let mut reader = Reader {
        profile,
        longest_tick,
        // The last bound keeps the number of windows small, however long the run was.
        window: MIN_WINDOW
            .max(TICKS_PER_WINDOW * longest_tick)
            .max(run.elapsed_ns().min(MAX_TIME) >> 16),
        drafts: Vec::new(),
        thread_of_tid: FxHashMap::default(),
        group_exits: FxHashMap::default(),
        exits: Exits::default(),
    };
    let end_of_run = run.elapsed_ns().min(MAX_TIME);
    for (index, event) in events.iter().enumerate() {
        // A worker's time between tasks is already part of those tasks' own waits.
        if event.actor != Actor::NONE && !event.actor.is_scheduler() {
            reader.add(index, event, event.time.min(end_of_run));
        }
    }
    let exit = reader
        .exits
        .final_exit(run)
        .filter(|_| end_of_run < MAX_TIME)?;
    let is_that_exit =
        |draft: &Draft| draft.life.pid == exit.actor.pid && draft.life.exit == Some(exit.time);
    let final_exit = Moment {
        thread: reader.drafts.iter().position(is_that_exit)?,
        time: exit.time,
    };
    let window = reader.window;
    let mut threads = Vec::from_iter(reader.drafts.into_iter().map(|draft| draft.finish(window)));
    look_past_killed_wakers(&mut threads);
    Some(History {
        events,
        threads,
        final_exit,
        window,
    })
}

impl Reader<'_> {
    fn add(&mut self, index: usize, event: &Event, time: u64) {
        if let EventKind::Started { creator } = event.kind {
            let creator = self.thread_of(creator);
            self.start_thread(event.actor, Some(creator), time);
            return;
        }
        let thread = self.thread_of(event.actor);
        match &event.kind {
            EventKind::Sample(sample) if let Some(tick) = &sample.tick => {
                self.add_tick(thread, index, tick, time)
            }
            EventKind::Wait(wait) => {
                self.add_wait(thread, index, wait, event.time.min(MAX_TIME), time)
            }
            &EventKind::Exiting(exit) => self.add_exit(Moment { thread, time }, event.actor, exit),
            _ => {}
        }
        let draft = &mut self.drafts[thread];
        draft.life.row = event.thread.or(draft.life.row);
        draft.latest = draft.latest.max(time);
        if draft.latest - draft.life.end >= self.window {
            draft.lay_out_until(draft.latest);
        }
    }

    /// A thread that has no `Started` event is taken to be as old as the run.
    fn thread_of(&mut self, actor: Actor) -> usize {
        match self.thread_of_tid.get(&actor.tid) {
            Some(&thread) => thread,
            None => self.start_thread(actor, None, 0),
        }
    }

    fn start_thread(&mut self, actor: Actor, creator: Option<usize>, start: u64) -> usize {
        if actor.pid == actor.tid {
            self.group_exits.remove(&actor.pid);
        }
        let life = Life {
            pid: actor.pid,
            creator,
            start,
            end: start,
            ..Life::default()
        };
        self.drafts.push(Draft {
            life,
            pending: Vec::new(),
            latest: start,
            tick: self.longest_tick,
        });
        self.thread_of_tid.insert(actor.tid, self.drafts.len() - 1);
        self.drafts.len() - 1
    }

    fn add_tick(&mut self, thread: usize, event: usize, tick: &Tick, time: u64) {
        let state = if matches!(
            reason_of(self.profile, tick.reason),
            Some(SPINNING | "sched_yield")
        ) {
            // The thread stands as its own cause until its partner is found.
            State::Waiting(Dependency {
                cause: Moment { thread, time },
                is_brief: true,
                is_spinning: true,
                is_inferred: true,
            })
        } else {
            State::Working
        };
        let length = tick.nanoseconds.min(MAX_TIME);
        self.drafts[thread].pending.push(Piece {
            state,
            length,
            event: Some(event),
        });
    }

    /// The wait ended at `end`, and `limit` is the same time unless that lies after the run.
    fn add_wait(&mut self, thread: usize, event: usize, wait: &Wait, end: u64, limit: u64) {
        let blocked = wait.own.blocked.min(MAX_TIME);
        let queued = wait.own.runqueue.min(MAX_TIME);
        let woken = end.saturating_sub(queued);
        let start = woken.saturating_sub(blocked);
        let waker = wait
            .waker
            .and_then(|waker| self.thread_of_tid.get(&waker.actor.tid));
        let blocked_state = match waker.filter(|&&waker| waker != thread) {
            Some(&waker) => State::Waiting(Dependency {
                cause: Moment {
                    thread: waker,
                    time: woken.min(limit),
                },
                is_brief: blocked <= MAX_SAMPLED_WAIT,
                is_spinning: false,
                is_inferred: false,
            }),
            None => State::Sleeping,
        };
        let draft = &mut self.drafts[thread];
        let event = Some(event);
        if blocked.max(queued) > MAX_SAMPLED_WAIT {
            draft.lay_out_until(start.min(limit).max(draft.latest));
            draft.push_until(woken.min(limit), blocked_state, event);
            draft.push_until(limit, State::Queued, event);
            return;
        }
        for (state, length) in [(blocked_state, blocked), (State::Queued, queued)] {
            if length != 0 {
                draft.pending.push(Piece {
                    state,
                    length,
                    event,
                });
            }
        }
    }

    fn add_exit(&mut self, moment: Moment, actor: Actor, exit: Exit) {
        let life = &mut self.drafts[moment.thread].life;
        life.exit = Some(moment.time);
        life.killed_by = self.group_exits.get(&actor.pid).copied();
        if exit.ends_process {
            self.group_exits.entry(actor.pid).or_insert(moment);
        }
        self.exits.add(TimedExit {
            time: moment.time,
            actor,
            exit,
        });
    }
}

impl Draft {
    fn push_until(&mut self, end: u64, mut state: State, event: Option<usize>) {
        if end <= self.life.end {
            return;
        }
        if let State::Waiting(dependency) = &mut state {
            dependency.cause.time = end;
        }
        self.life.spans.push(Span {
            start: self.life.end,
            end,
            state,
            event,
        });
        self.life.end = end;
    }

    /// Fills the time until `end` with the pending pieces. Waits keep their lengths if there is room for them.
    fn lay_out_until(&mut self, end: u64) {
        let room = end.saturating_sub(self.life.end);
        let sum = |uses_cpu: bool| -> u64 {
            let pieces = self
                .pending
                .iter()
                .filter(|piece| piece.state.uses_cpu() == uses_cpu);
            pieces.map(|piece| piece.length).sum()
        };
        let ticked = sum(true);
        let waited = sum(false);
        let is_first = self.life.spans.is_empty() && self.life.creator.is_some();
        if is_first {
            // A new thread has no stack yet, so its first wait for a CPU is reported only later, as part of a sum.
            let unexplained = room.saturating_sub(waited + ticked + self.tick);
            self.push_until(self.life.end + unexplained, State::Queued, None);
        }
        let room = end.saturating_sub(self.life.end);
        let running = room.saturating_sub(waited);
        if ticked == 0 {
            self.push_until(self.life.end + running, State::Working, None);
        }
        let mut tick_shares = Shares::new(ticked, running);
        let mut wait_shares = Shares::new(waited, room - running);
        let mut pending = std::mem::take(&mut self.pending);
        for piece in pending.drain(..).filter(|piece| piece.length != 0) {
            let shares = if piece.state.uses_cpu() {
                &mut tick_shares
            } else {
                &mut wait_shares
            };
            self.push_until(
                self.life.end + shares.next(piece.length),
                piece.state,
                piece.event,
            );
        }
        self.pending = pending;
    }

    fn finish(mut self, window: u64) -> Life {
        self.lay_out_until(self.latest);
        lend_ticks(&mut self.life.spans, window);
        self.life
    }
}

/// Gives a short run between two waits, which no tick happened to hit, the stack of the thread's next tick or else its
/// last one. Otherwise a thread that works in short bursts would have most of its time at no line.
fn lend_ticks(spans: &mut [Span], window: u64) {
    let is_working = |span: &&mut Span| span.state == State::Working;
    let mut tick = spans
        .iter_mut()
        .rev()
        .filter(is_working)
        .find_map(|span| span.event);
    for span in spans.iter_mut().rev().filter(is_working) {
        if span.event.is_some() {
            tick = span.event;
        } else if span.length() <= window {
            span.event = tick;
        }
    }
}

/// Points each wait for the end of a process at the thread that ended the process.
///
/// The parent is woken by whichever thread is gone last. That can be a background thread that was killed, and on whose
/// work nothing depended.
fn look_past_killed_wakers(threads: &mut [Life]) {
    let killers = Vec::from_iter(threads.iter().map(|life| life.killed_by));
    for (thread, life) in threads.iter_mut().enumerate() {
        for span in &mut life.spans {
            if let State::Waiting(dependency) = &mut span.state
                && !dependency.is_spinning
                && let Some(killer) = killers[dependency.cause.thread]
                && killer.time <= dependency.cause.time
                && killer.thread != thread
            {
                dependency.cause = killer;
                dependency.is_inferred = true;
            }
        }
    }
}
