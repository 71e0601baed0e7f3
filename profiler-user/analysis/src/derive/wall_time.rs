//! Accounts for every moment of every thread: in user code, in the kernel, blocked, or on the run queue.
//!
//! Waits arrive with their lengths. Running time arrives in two forms: the scheduler measures each
//! thread's total exactly, and ticks tell where the thread was. So at the end, each thread's ticks
//! are scaled to add up to its measured total.
//!
//! All the tasks that run one function share a row of the profile, and so an account.

use super::{
    Sink,
    active_time::Activity,
    intervals::{Circumstances, Interval, LabelCache, WallColumns, clip},
};
use lineheat_model::{
    event::{Actor, Event, EventKind},
    profile::{Builder, Count, Key, Place, Profile, Run, Shares, ThreadId, wall::ThreadState},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::VecDeque, time::Duration};

/// A thread is idle if it ran or waited for a disk for less than one part in this many of its life.
const IDLE_FRACTION: u64 = 100;
/// When a command leaves idle descendants behind, the run turns out to have ended up to this many
/// nanoseconds earlier.
const MAX_HINDSIGHT: u64 = 1_000_000_000;

/// The totals of one thread, from its start to its end.
#[derive(Default)]
struct Account {
    pid: u32,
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

    fn add_running_time(&mut self, other: &Self) {
        self.ticked += other.ticked;
        if let Some(other) = other.end {
            let end = self.end.get_or_insert(ThreadEnd { time: 0, on_cpu: 0 });
            end.time = end.time.max(other.time);
            end.on_cpu += other.on_cpu;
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
    /// The index in `accounts` of each thread that has not ended, and of each group of tasks.
    account_of_tid: FxHashMap<u32, usize>,
    /// The index in `accounts` of each row of the profile's thread table.
    account_of_row: FxHashMap<ThreadId, usize>,
    pids_with_tasks: FxHashSet<u32>,
    activity: Activity,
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
                self.account(event, &builder.profile).end = Some(ThreadEnd {
                    time: event.time,
                    on_cpu,
                });
                self.account_of_tid.remove(&event.actor.tid);
            }
            EventKind::Exiting(_) if event.actor.is_task() => {
                self.activity.groups_with_exits.extend(event.thread);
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
        self.activity.idle_rows = self.idle_rows();
        self.pool_running_time(&builder.profile);
        self.scale_ticks(builder.run());
        self.add_unplaced_running_time(builder);
        if let Some(column) = self.columns.active {
            self.activity
                .copy_active_time(self.columns.wall, column, builder);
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
            pids_with_tasks: FxHashSet::default(),
            activity: Activity::default(),
            labels: LabelCache::default(),
            lost_nanoseconds: 0,
            recent_blocked: VecDeque::new(),
        }
    }

    /// Returns the account of the event's thread or group of tasks, and opens one at its first event.
    fn account(&mut self, event: &Event, profile: &Profile) -> &mut Account {
        let Actor { pid, mut tid } = event.actor;
        let row = event.thread.map(|row| &profile.threads[row]);
        if let Some(row) = row.filter(|row| event.actor.is_task() || row.is_task_group()) {
            self.pids_with_tasks.insert(pid);
            tid = row.tid;
        }
        let open_account = || {
            self.accounts.push(Account {
                pid,
                ..Account::default()
            });
            self.accounts.len() - 1
        };
        let index = *self.account_of_tid.entry(tid).or_insert_with(open_account);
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
        let account = self.account(event, &builder.profile);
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
            if self.columns.active.is_some() {
                let first_wait_end = &mut self.activity.first_wait_end;
                first_wait_end.entry(key).or_insert(event.time);
            }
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

    /// Returns the rows of the threads and the groups of tasks that hardly ran.
    fn idle_rows(&self) -> FxHashSet<ThreadId> {
        let mut rows = FxHashSet::default();
        for (&row, &account) in &self.account_of_row {
            if self.accounts[account].is_idle() {
                rows.insert(row);
            }
        }
        rows
    }

    /// Gives each process that has tasks one account for all its running time. The scheduler measures that time by thread,
    /// but the ticks are those of tasks, which move between threads.
    fn pool_running_time(&mut self, profile: &Profile) {
        let mut pool_of_pid = FxHashMap::default();
        for index in 0..self.accounts.len() {
            let pid = self.accounts[index].pid;
            if !self.pids_with_tasks.contains(&pid) {
                continue;
            }
            let pool = *pool_of_pid.entry(pid).or_insert(index);
            if pool != index {
                let account = std::mem::take(&mut self.accounts[index]);
                self.accounts[pool].add_running_time(&account);
            }
        }
        for (&row, account) in &mut self.account_of_row {
            if let Some(&pool) = pool_of_pid.get(&profile.threads[row].pid) {
                *account = pool;
            }
        }
    }
}
