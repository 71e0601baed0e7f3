//! Accounts for every moment of every thread: in user code, in the kernel, blocked, or on the run queue.
//!
//! Waits arrive with their lengths. Running time arrives in two forms: the scheduler measures each
//! thread's total exactly, and ticks tell where the thread was. So at the end, each thread's ticks
//! are scaled to add up to its measured total.

use super::{
    Sink,
    intervals::{Circumstances, Interval, LabelCache, WallColumns, clip},
};
use lineheat_model::{
    event::{Event, EventKind},
    profile::{Builder, Count, Key, Place, Run, Shares, ThreadId, TimeRow, wall::ThreadState},
};
use rustc_hash::FxHashMap;
use std::{collections::VecDeque, time::Duration};

/// A thread is idle if it ran or waited for a disk for less than one part in this many of its life.
const IDLE_FRACTION: u64 = 100;
/// When a command leaves idle descendants behind, the run turns out to have ended up to this many
/// nanoseconds earlier.
const MAX_HINDSIGHT: u64 = 1_000_000_000;

/// The totals of one thread, from its start to its end.
#[derive(Default)]
struct Account {
    /// The thread's latest row in the profile. A thread gets a new row whenever it is renamed.
    row: Option<ThreadId>,
    /// The nanoseconds that the thread's ticks stand for.
    ticked: u64,
    /// All of the time in which the thread was blocked.
    blocked: u64,
    /// The part of the blocked time in which the thread waited for a disk.
    waited_for_disk: u64,
    /// This is `None` if the event that ends the thread was lost.
    end: Option<ThreadEnd>,
}

#[derive(Clone, Copy)]
struct ThreadEnd {
    time: u64,
    on_cpu: u64,
}

impl Account {
    /// Returns the measured running time, or the estimate from ticks if there is no measurement.
    fn on_cpu(&self) -> u64 {
        self.end.map_or(self.ticked, |end| end.on_cpu)
    }

    /// Returns the part of the running time that the ticks can place on stacks.
    fn placed_by_ticks(&self, ticks_see_kernel: bool) -> u64 {
        if ticks_see_kernel && self.ticked != 0 {
            self.on_cpu()
        } else {
            self.ticked.min(self.on_cpu())
        }
    }

    /// Time on the run queue counts on neither side. On a busy machine even a thread that wakes only briefly has much
    /// of it, and would pass for a working one.
    fn is_idle(&self) -> bool {
        let active = self.on_cpu() + self.waited_for_disk;
        active * IDLE_FRACTION < self.on_cpu() + self.blocked
    }
}

pub struct WallTime {
    columns: WallColumns,
    accounts: Vec<Account>,
    /// The index in `accounts` of each thread that has not ended.
    account_of_tid: FxHashMap<u32, usize>,
    /// The index in `accounts` of each row of the profile's thread table.
    account_of_row: FxHashMap<ThreadId, usize>,
    labels: LabelCache,
    lost_nanoseconds: u64,
    /// Blocked time from the last [`MAX_HINDSIGHT`], which may yet turn out to lie after the run.
    recent_blocked: VecDeque<(Key, Count)>,
}

impl Sink for WallTime {
    fn accept(&mut self, event: &Event, builder: &mut Builder) {
        match &event.kind {
            EventKind::Sample(sample) => {
                // A tick that has no row could not be scaled together with the thread's others.
                if let Some(tick) = &sample.tick
                    && event.thread.is_some()
                {
                    self.add(event, &Interval::of_tick(event, sample, tick), builder);
                }
            }
            EventKind::Wait(wait) => {
                for interval in Interval::of_wait(event, wait, wait.own) {
                    self.add(event, &interval, builder);
                }
            }
            &EventKind::Ended { on_cpu, .. } => {
                self.account(event).end = Some(ThreadEnd {
                    time: event.time,
                    on_cpu,
                });
                self.account_of_tid.remove(&event.actor.tid);
            }
            &EventKind::LostRunningTime(nanoseconds) => {
                self.lost_nanoseconds += nanoseconds;
                let key = Key::of(Place::Lost, None);
                self.enter(key, ThreadState::User, Count::of(nanoseconds), builder);
            }
            _ => {}
        }
    }

    fn finish(mut self: Box<Self>, builder: &mut Builder) {
        let elapsed = builder.run().elapsed_ns();
        for &(key, count) in &self.recent_blocked {
            self.enter(key, ThreadState::Blocked, clip(count, elapsed), builder);
        }
        self.scale_ticks(builder.run());
        self.add_unplaced_running_time(builder);
        if let Some(column) = self.columns.active {
            self.add_active_time(column, builder.run());
        }
        if self.lost_nanoseconds != 0 {
            let lost = Duration::from_nanos(self.lost_nanoseconds);
            builder.run().warnings.push(format!(
                "{lost:.1?} of the threads' time was lost because a kernel buffer was full; \
                 give lineheat a CPU of its own, or run fewer threads"
            ));
        }
    }
}

impl WallTime {
    pub fn new(columns: WallColumns) -> Self {
        Self {
            columns,
            accounts: Vec::new(),
            account_of_tid: FxHashMap::default(),
            account_of_row: FxHashMap::default(),
            labels: LabelCache::default(),
            lost_nanoseconds: 0,
            recent_blocked: VecDeque::new(),
        }
    }

    /// Returns the account of the event's thread, and opens one at the thread's first event.
    fn account(&mut self, event: &Event) -> &mut Account {
        let open_account = || {
            self.accounts.push(Account::default());
            self.accounts.len() - 1
        };
        let index = *self
            .account_of_tid
            .entry(event.actor.tid)
            .or_insert_with(open_account);
        let account = &mut self.accounts[index];
        if let Some(row) = event.thread
            && account.row != Some(row)
        {
            account.row = Some(row);
            self.account_of_row.insert(row, index);
        }
        account
    }

    fn add(&mut self, event: &Event, interval: &Interval, builder: &mut Builder) {
        let nanoseconds = interval.nanoseconds;
        if nanoseconds == 0 {
            return;
        }
        let state = interval.circumstances.state;
        let account = self.account(event);
        if state.is_running() {
            account.ticked += nanoseconds;
        } else if state == ThreadState::Blocked {
            account.blocked += nanoseconds;
        }
        if interval.circumstances.is_for_disk {
            account.waited_for_disk += nanoseconds;
        }
        let key = interval.key(&mut self.labels, builder);
        if key.place == Place::Lost {
            self.lost_nanoseconds += nanoseconds;
        }
        if state == ThreadState::Blocked {
            self.enter_blocked_later(key, interval.count(), builder);
        } else {
            self.enter(key, state, interval.count(), builder);
        }
    }

    /// Queues blocked time, and enters the older blocked time that is now sure to lie in the run.
    fn enter_blocked_later(&mut self, key: Key, count: Count, builder: &mut Builder) {
        self.recent_blocked.push_back((key, count));
        let certain_until = count.time.map(|now| now.saturating_sub(MAX_HINDSIGHT));
        let is_certain = |(_, oldest): &mut (Key, Count)| oldest.time < certain_until;
        while let Some((key, count)) = self.recent_blocked.pop_front_if(is_certain) {
            self.enter(key, ThreadState::Blocked, count, builder);
        }
    }

    /// Adds time to the metric of its state, and to the sum of all states.
    fn enter(&self, key: Key, state: ThreadState, count: Count, builder: &mut Builder) {
        builder.add_span(key, self.columns.of_state(state), count);
        builder.add_span(key, self.columns.wall, count);
    }

    /// Scales each thread's ticks so that they add up to the running time that they can place.
    fn scale_ticks(&self, run: &mut Run) {
        let mut shares: Vec<Shares> = self
            .accounts
            .iter()
            .map(|account| Shares::new(account.ticked, account.placed_by_ticks(run.sees_kernel)))
            .collect();
        let mut new_values = FxHashMap::default();
        for (row, sample) in run.samples.iter().enumerate() {
            let thread = sample.key.thread;
            let Some(&account) = thread.and_then(|id| self.account_of_row.get(&id)) else {
                continue;
            };
            let first_cell = row * sample.values.len();
            for state in [ThreadState::User, ThreadState::Kernel] {
                let column = self.columns.of_state(state);
                if sample.values[column] != 0 {
                    // The state is part of the key, so this row has no time in any other state.
                    let scaled = shares[account].next(sample.values[column]);
                    new_values.insert(first_cell + column, scaled);
                    new_values.insert(first_cell + self.columns.wall, scaled);
                }
            }
        }
        run.rescale(&new_values);
    }

    /// Enters the running time that no tick placed. If ticks miss the kernel, that time was spent
    /// there. Otherwise it belongs to a thread that ended before its first tick.
    fn add_unplaced_running_time(&mut self, builder: &mut Builder) {
        let ticks_see_kernel = builder.run().sees_kernel;
        let (place, state) = if ticks_see_kernel {
            (Place::Unknown, ThreadState::User)
        } else {
            (Place::Kernel, ThreadState::Kernel)
        };
        let labels = self.labels.id_of(Circumstances::of(state), builder);
        for account in &self.accounts {
            let key = Key {
                labels: Some(labels),
                ..Key::of(place, account.row)
            };
            let count = Count {
                time: account.end.map(|end| end.time),
                ..Count::of(account.on_cpu() - account.placed_by_ticks(ticks_see_kernel))
            };
            self.enter(key, state, count, builder);
        }
    }

    /// Copies the wall time of the threads that were not idle into `column`, with its timeline.
    /// If every thread was idle, none is left out.
    fn add_active_time(&self, column: usize, run: &mut Run) {
        let are_all_idle = self.accounts.iter().all(Account::is_idle);
        let is_active_thread = |thread: ThreadId| {
            let account = self.account_of_row.get(&thread);
            are_all_idle || account.is_some_and(|&index| !self.accounts[index].is_idle())
        };
        let samples = &mut run.samples;
        let column_count = samples.columns();
        let is_active_row: Vec<bool> = samples
            .keys
            .iter()
            .map(|key| key.thread.is_none_or(is_active_thread))
            .collect();
        for row in (0..is_active_row.len()).filter(|&row| is_active_row[row]) {
            let from = row * column_count + self.columns.wall;
            let to = row * column_count + column;
            samples.values[to] = samples.values[from];
            samples.variances[to] = samples.variances[from];
        }
        let Some(timeline) = &mut run.timeline else {
            return;
        };
        let mut copies = Vec::new();
        for time_row in &timeline.rows {
            let row = time_row.cell as usize / column_count;
            let is_wall_time = time_row.cell as usize % column_count == self.columns.wall;
            if is_wall_time && is_active_row[row] {
                copies.push(TimeRow {
                    cell: (row * column_count + column) as u32,
                    ..*time_row
                });
            }
        }
        timeline.rows.extend(copies);
    }
}
