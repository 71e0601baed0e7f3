//! Each thread's time, entered in the profile.

use super::{Plan, within_run};
use crate::{
    kernel::symbols,
    process::Task,
    stacks::context::{Stack, UnwindContext},
};
use lineheat_model::profile::{
    Builder, Count, Key, Label, LabelValue, LabelsId, Place, Shares, StackId, ThreadId, TimeRow,
    wall::{self, State},
};
use rustc_hash::FxHashMap;
use std::{collections::VecDeque, time::Duration};

/// A thread idles if it is on a CPU, or waits for one or for a disk, for less than one part in this many of its life.
const IDLE_FRACTION: u64 = 100;
/// A run can turn out to have ended up to this many nanoseconds ago, if its command has left idle descendants.
const MAX_HINDSIGHT: u64 = 1_000_000_000;
pub const PAGE_FAULT: &str = "page fault";
/// Stands for either until the kernel's frames tell which.
pub const FAULT_OR_INTERRUPT: &str = "page fault or interrupt";

/// Why a thread was in the kernel, or blocked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    SystemCall(u32),
    Other(&'static str),
}

/// What a stretch of time is labelled with.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cause {
    pub state: State,
    pub reason: Option<Reason>,
    pub is_for_disk: bool,
    pub waker: Option<StackId>,
}

impl Cause {
    pub fn of(state: State) -> Self {
        Self {
            state,
            reason: None,
            is_for_disk: false,
            waker: None,
        }
    }

    fn labels(self) -> Vec<Label> {
        let reason = self.reason.map(|reason| match reason {
            Reason::SystemCall(number) => symbols::system_call(number),
            Reason::Other(reason) => reason.to_owned(),
        });
        let labels = [
            (
                wall::STATE,
                Some(LabelValue::Text(self.state.name().to_owned())),
            ),
            (wall::REASON, reason.map(LabelValue::Text)),
            (
                wall::DEVICE,
                self.is_for_disk
                    .then(|| LabelValue::Text("disk".to_owned())),
            ),
            (wall::WAKER, self.waker.map(LabelValue::Stack)),
        ];
        labels
            .into_iter()
            .filter_map(|(name, value)| {
                Some(Label {
                    name: name.to_owned(),
                    value: value?,
                })
            })
            .collect()
    }
}

/// Some of one thread's time.
#[derive(Clone, Copy)]
pub struct Interval {
    pub spot: Stack,
    pub cause: Cause,
    pub nanoseconds: u64,
    /// Whether its length is that of one wait, and not what a sample stands for.
    pub is_measured: bool,
    /// By the kernel's clock.
    pub end: u64,
}

impl Interval {
    pub fn tick(spot: Stack, cause: Cause, period: u64, end: u64) -> Self {
        Self {
            spot,
            cause,
            nanoseconds: period,
            is_measured: false,
            end,
        }
    }

    pub fn measured(spot: Stack, cause: Cause, nanoseconds: u64, end: u64) -> Self {
        Self {
            spot,
            cause,
            nanoseconds,
            is_measured: true,
            end,
        }
    }
}

/// One thread, from its birth to its end. It has a row in the profile for each of its names.
#[derive(Default)]
struct Account {
    row: Option<ThreadId>,
    /// What its ticks stand for, and what the scheduler measured in their place.
    ticked: u64,
    ran: u64,
    waited: u64,
    /// The part of that in which it wanted a CPU or a disk.
    waited_actively: u64,
    end: u64,
}

pub struct Accounts {
    pub plan: Plan,
    /// By the kernel's clock, or 0 until then.
    pub start: u64,
    accounts: Vec<Account>,
    by_tid: FxHashMap<u32, usize>,
    by_row: FxHashMap<ThreadId, usize>,
    labels: FxHashMap<Cause, LabelsId>,
    lost: u64,
    /// The latest blocked time, which is entered only when it is sure to lie within the run.
    recent_waits: VecDeque<(Key, Count)>,
}

impl Accounts {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            start: 0,
            accounts: Vec::new(),
            by_tid: FxHashMap::default(),
            by_row: FxHashMap::default(),
            labels: FxHashMap::default(),
            lost: 0,
            recent_waits: VecDeque::new(),
        }
    }

    /// `None` for a thread that is not the target's. A command has no row before its exec.
    fn account(&mut self, task: Task, context: &mut UnwindContext) -> Option<&mut Account> {
        let row = context.thread(task);
        if row.is_none() && !context.processes.awaits(task) {
            return None;
        }
        let index = *self.by_tid.entry(task.tid).or_insert_with(|| {
            self.accounts.push(Account::default());
            self.accounts.len() - 1
        });
        let account = &mut self.accounts[index];
        if let Some(row) = row.filter(|&row| account.row.replace(row) != Some(row)) {
            self.by_row.insert(row, index);
        }
        Some(account)
    }

    fn labels(&mut self, cause: Cause, builder: &mut Builder) -> LabelsId {
        *self
            .labels
            .entry(cause)
            .or_insert_with(|| builder.labels(cause.labels()))
    }

    /// What the stretch is summed by, and what it adds there.
    pub fn entry(
        &mut self,
        task: Task,
        stretch: &Interval,
        context: &mut UnwindContext,
    ) -> Option<(Key, Count)> {
        let Interval {
            spot: Stack { place, truncation },
            cause,
            nanoseconds,
            is_measured,
            end,
        } = *stretch;
        let thread = self.account(task, context)?.row;
        let place = if cause.state == State::Kernel && place == Place::Unknown {
            Place::Kernel
        } else {
            place
        };
        let key = Key {
            place,
            thread,
            truncation,
            labels: Some(self.labels(cause, &mut context.recorder.builder)),
        };
        let variance = if is_measured {
            0.0
        } else {
            (nanoseconds as f64).powi(2)
        };
        Some((
            key,
            Count {
                amount: nanoseconds,
                variance,
                time: Some(end.saturating_sub(self.start)),
            },
        ))
    }

    pub fn add(&mut self, task: Task, stretch: &Interval, context: &mut UnwindContext) {
        let Interval {
            cause, nanoseconds, ..
        } = *stretch;
        let Some(((key, count), account)) = (nanoseconds != 0)
            .then(|| {
                self.entry(task, stretch, context)
                    .zip(self.account(task, context))
            })
            .flatten()
        else {
            return;
        };
        match cause.state {
            // With no row, a tick could not be scaled with the thread's others.
            State::User | State::Kernel if key.thread.is_none() => return,
            State::User | State::Kernel => account.ticked += nanoseconds,
            State::Blocked | State::Runqueue => account.waited += nanoseconds,
        }
        if cause.state == State::Runqueue || cause.is_for_disk {
            account.waited_actively += nanoseconds;
        }
        self.lost += if key.place == Place::Lost {
            nanoseconds
        } else {
            0
        };
        let builder = &mut context.recorder.builder;
        if cause.state != State::Blocked || self.plan.command.is_none() {
            return self.enter(key, cause.state, count, builder);
        }
        self.recent_waits.push_back((key, count));
        let certain_until = count.time.map(|now| now.saturating_sub(MAX_HINDSIGHT));
        while let Some((key, count)) = self
            .recent_waits
            .pop_front_if(|(_, oldest)| oldest.time < certain_until)
        {
            self.enter(key, State::Blocked, count, builder);
        }
    }

    fn enter(&self, key: Key, state: State, count: Count, builder: &mut Builder) {
        for metric in [state as usize, wall::WALL] {
            builder.add_span(key, self.plan.first_metric + metric, count);
        }
    }

    /// Running time of threads that could not be followed.
    pub fn lose(&mut self, nanoseconds: u64, builder: &mut Builder) {
        self.lost += nanoseconds;
        self.enter(
            Key::of(Place::Lost, None),
            State::User,
            Count::of(nanoseconds),
            builder,
        );
    }

    /// The thread, or the recording, ended at `end`, after it `ran` for so long in all.
    pub fn end_thread(&mut self, task: Task, ran: u64, end: u64, context: &mut UnwindContext) {
        if let Some(account) = self.account(task, context) {
            account.ran = ran;
            account.end = end;
        }
        self.by_tid.remove(&task.tid);
    }

    /// Makes each thread's ticks add up to the time that it ran. Returns a warning.
    pub fn close(mut self, with_active: bool, builder: &mut Builder) -> Option<String> {
        let elapsed = builder.run().elapsed.unwrap_or_default().as_nanos() as u64;
        for &(key, count) in &self.recent_waits {
            self.enter(key, State::Blocked, within_run(count, elapsed), builder);
        }
        let plan = self.plan;
        let accounts = std::mem::take(&mut self.accounts);
        // A thread whose end was lost keeps its ticks as they are.
        let ran = |account: &Account| {
            if account.end == 0 {
                account.ticked
            } else {
                account.ran
            }
        };
        // Where ticks miss the kernel, what they leave of the running time was spent there.
        let placed = |account: &Account| match account.ticked {
            1.. if plan.sees_kernel => ran(account),
            ticked => ticked.min(ran(account)),
        };
        let mut shares: Vec<Shares> = accounts
            .iter()
            .map(|account| Shares::new(account.ticked, placed(account)))
            .collect();
        let run = builder.run();
        let mut new_values = FxHashMap::default();
        for (row, sample) in run.samples.iter().enumerate() {
            let Some(&account) = sample.key.thread.and_then(|row| self.by_row.get(&row)) else {
                continue;
            };
            for column in
                [State::User, State::Kernel].map(|state| plan.first_metric + state as usize)
            {
                if sample.values[column] != 0 {
                    let new = shares[account].next(sample.values[column]);
                    let cells = [column, plan.first_metric + wall::WALL]
                        .map(|column| row * sample.values.len() + column);
                    new_values.extend(cells.map(|cell| (cell, new)));
                }
            }
        }
        run.rescale(&new_values);
        for account in &accounts {
            let (place, state) = if plan.sees_kernel {
                (Place::Unknown, State::User)
            } else {
                (Place::Kernel, State::Kernel)
            };
            let key = Key {
                labels: Some(self.labels(Cause::of(state), builder)),
                ..Key::of(place, account.row)
            };
            let count = Count {
                time: Some(account.end.saturating_sub(self.start)),
                ..Count::of(ran(account) - placed(account))
            };
            self.enter(key, state, count, builder);
        }

        if with_active {
            let idles = |account: &Account| {
                (ran(account) + account.waited_actively) * IDLE_FRACTION
                    < ran(account) + account.waited
            };
            let all_idle = accounts.iter().all(idles);
            let is_active = |row| {
                all_idle
                    || self
                        .by_row
                        .get(&row)
                        .is_some_and(|&account| !idles(&accounts[account]))
            };
            copy_wall(plan, is_active, builder);
        }
        let lost = Duration::from_nanos(self.lost);
        (self.lost != 0).then(|| format!("{lost:.1?} of the threads' time was lost, for want of room; give lineheat a CPU of its own, or fewer threads"))
    }
}

/// Gives the last metric the wall time of the wanted threads, with its times.
fn copy_wall(plan: Plan, is_wanted: impl Fn(ThreadId) -> bool, builder: &mut Builder) {
    let run = builder.run();
    let samples = &mut run.samples;
    let from = plan.first_metric + wall::WALL;
    let to = plan.last_metric();
    let columns = samples.columns();
    let wanted: Vec<bool> = samples
        .keys
        .iter()
        .map(|key| key.thread.is_none_or(&is_wanted))
        .collect();
    for first in (0..wanted.len())
        .filter(|&row| wanted[row])
        .map(|row| row * columns)
    {
        (samples.values[first + to], samples.variances[first + to]) = (
            samples.values[first + from],
            samples.variances[first + from],
        );
    }
    if let Some(timeline) = &mut run.timeline {
        let copied = timeline.rows.iter().filter(|row| {
            row.cell as usize % columns == from && wanted[row.cell as usize / columns]
        });
        let copied: Vec<TimeRow> = copied
            .map(|row| TimeRow {
                cell: row.cell + (to - from) as u32,
                ..*row
            })
            .collect();
        timeline.rows.extend(copied);
    }
}
