//! The processes that outlive a command, as a daemon does.
//!
//! lineheat is a child subreaper while it runs a command, so every orphan of that command becomes
//! lineheat's child. That is the one way to find them which needs no rights and works under every
//! collector.

use crate::kernel::tasks::{self, Stat};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::{
    io::Errno,
    process::{WaitId, WaitIdOptions, getpid, set_child_subreaper, waitid},
};
use std::{collections::VecDeque, mem::MaybeUninit, time::Duration};

pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Survivors are idle once they have been busy for under `IDLE_PERCENT` of this long. All times are
/// in nanoseconds.
const IDLE_WINDOW: u64 = 500_000_000;
const IDLE_PERCENT: u64 = 5;
/// The time between two polls counts as work if at least this percentage was busy. An idle server's
/// timers stay below it.
const WORKING_PERCENT: u64 = 10;

pub struct Survivor {
    pub pid: u32,
    pub name: String,
}

impl Survivor {
    /// Describes the survivors, as in `nginx (pid 12) with 4 more processes`. The list must not be
    /// empty.
    pub fn list(survivors: &[Self]) -> String {
        let first = format!("{} (pid {})", survivors[0].name, survivors[0].pid);
        match survivors.len() - 1 {
            0 => first,
            1 => format!("{first} with one more process"),
            more => format!("{first} with {more} more processes"),
        }
    }
}

/// Makes lineheat the parent of the command's orphans, and lists them.
pub struct Subreaper {
    /// The children that lineheat had before the command: the helper, and any that a shell left to
    /// it.
    earlier_children: FxHashSet<u32>,
}

impl Subreaper {
    /// This must be called before the command is forked.
    pub fn start() -> Self {
        let _ = set_child_subreaper(Some(getpid()));
        let own_children = children_by_parent()
            .remove(&std::process::id())
            .unwrap_or_default();
        Self {
            earlier_children: own_children.into_iter().map(|(pid, _)| pid).collect(),
        }
    }

    /// Lists the command and its descendants that are alive, parents first.
    pub fn family(&self) -> Vec<Survivor> {
        let mut children = children_by_parent();
        let mut pending = VecDeque::from(children.remove(&std::process::id()).unwrap_or_default());
        pending.retain(|(pid, _)| !self.earlier_children.contains(pid));
        let mut family = Vec::new();
        while let Some((pid, stat)) = pending.pop_front() {
            pending.extend(children.remove(&pid).unwrap_or_default());
            // A process whose main thread has exited looks dead while its other threads run.
            if !stat.is_dead() || tasks::threads(pid).len() > 1 {
                family.push(Survivor {
                    pid,
                    name: stat.name,
                });
            }
        }
        family
    }
}

/// Lists every process under its parent's id. The result is empty if lineheat has no children,
/// which saves a scan of `/proc`.
fn children_by_parent() -> FxHashMap<u32, Vec<(u32, Stat)>> {
    let mut children = FxHashMap::<u32, Vec<_>>::default();
    let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let has_children = !matches!(waitid(WaitId::All, without_reaping), Err(Errno::CHILD));
    if has_children && tasks::has_own_proc() {
        for pid in tasks::processes() {
            if let Some(stat) = Stat::of(pid) {
                children.entry(stat.parent).or_default().push((pid, stat));
            }
        }
    }
    children
}

/// Watches the survivors from the command's end until they have exited or are idle.
pub struct SurvivorWatch {
    pub survivors: Vec<Survivor>,
    /// Each survivor's CPU time at the last poll.
    cpu_times: FxHashMap<u32, u64>,
    /// Whether some thread was running, runnable or waiting for a disk at the last poll.
    was_active: bool,
    pub history: BusyHistory,
}

impl SurvivorWatch {
    pub fn start(survivors: Vec<Survivor>, now: u64) -> Self {
        Self {
            cpu_times: cpu_times(&survivors),
            was_active: is_any_active(&survivors),
            survivors,
            history: BusyHistory::since(now),
        }
    }

    /// Accounts for the time since the last poll, given the `survivors` that are left. Returns
    /// whether the recording should go on.
    pub fn poll(&mut self, survivors: Vec<Survivor>, now: u64) -> bool {
        let new_cpu_times = cpu_times(&survivors);
        let cpu_used = |(pid, time): (&u32, &u64)| {
            time.saturating_sub(self.cpu_times.get(pid).copied().unwrap_or(0))
        };
        let is_active = is_any_active(&survivors);
        // CPU time misses waits for a CPU or a disk, and processes that have exited since the last
        // poll.
        let was_busy_throughout = self.was_active && (is_active || survivors.is_empty());
        let busy = if was_busy_throughout {
            u64::MAX
        } else {
            new_cpu_times.iter().map(cpu_used).sum()
        };
        self.history.add(now, busy);
        self.cpu_times = new_cpu_times;
        self.was_active = is_active;
        self.survivors = survivors;
        !self.survivors.is_empty() && !self.history.is_idle()
    }
}

fn is_any_active(survivors: &[Survivor]) -> bool {
    let mut threads = survivors
        .iter()
        .flat_map(|survivor| tasks::threads(survivor.pid));
    threads.any(|tid| Stat::of(tid).is_some_and(|stat| stat.is_active()))
}

fn cpu_times(survivors: &[Survivor]) -> FxHashMap<u32, u64> {
    survivors
        .iter()
        .filter_map(|survivor| Some((survivor.pid, cpu_time(survivor.pid)?)))
        .collect()
}

/// Returns the CPU time of all threads of a process. This reads a clock, because `/proc` counts
/// only in steps of 10 ms.
fn cpu_time(pid: u32) -> Option<u64> {
    let mut clock = 0;
    let mut time = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: each call writes one value to the place that it is given, and `time` is read only
    // after it was written.
    let time = unsafe {
        if libc::clock_getcpuclockid(pid as i32, &mut clock) != 0
            || libc::clock_gettime(clock, time.as_mut_ptr()) != 0
        {
            return None;
        }
        time.assume_init()
    };
    Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The time between two polls.
struct PollPeriod {
    start: u64,
    busy: u64,
}

/// How busy the survivors have been lately.
pub struct BusyHistory {
    /// The most recent periods, just enough of them to cover `IDLE_WINDOW`.
    recent: VecDeque<PollPeriod>,
    pub last_poll: u64,
    /// When the survivors last did real work. The time after it is no part of the run.
    pub end_of_work: u64,
}

impl BusyHistory {
    fn since(command_end: u64) -> Self {
        Self {
            recent: VecDeque::new(),
            last_poll: command_end,
            end_of_work: command_end,
        }
    }

    /// Adds the period that ends `now`, in which the survivors worked for `busy` nanoseconds.
    fn add(&mut self, now: u64, busy: u64) {
        let length = now - self.last_poll;
        let busy = busy.min(length);
        self.recent.push_back(PollPeriod {
            start: self.last_poll,
            busy,
        });
        self.last_poll = now;
        while self
            .recent
            .get(1)
            .is_some_and(|second| now - second.start >= IDLE_WINDOW)
        {
            self.recent.pop_front();
        }
        if busy * 100 >= length * WORKING_PERCENT {
            self.end_of_work = now;
        }
        // The earlier windows were not idle, so work lasted at least until this one began.
        self.end_of_work = self.end_of_work.max(self.recent[0].start);
    }

    fn is_idle(&self) -> bool {
        let window = self
            .recent
            .front()
            .map_or(0, |first| self.last_poll - first.start);
        let busy: u64 = self.recent.iter().map(|period| period.busy).sum();
        window >= IDLE_WINDOW && busy * 100 < window * IDLE_PERCENT
    }
}

#[cfg(test)]
mod tests {
    use super::BusyHistory;

    const MS: u64 = 1_000_000;

    /// Polls every 20 ms, with the busy microseconds that `busy_us` gives for each poll. Returns
    /// the millisecond at which the survivors count as idle, and the one at which their work ended.
    fn idle_and_end_of_work(busy_us: impl Fn(u64) -> u64) -> Option<(u64, u64)> {
        let mut history = BusyHistory::since(0);
        for now in (20..10_000).step_by(20) {
            history.add(now * MS, busy_us(now) * 1000);
            if history.is_idle() {
                return Some((now, history.end_of_work / MS));
            }
        }
        None
    }

    #[test]
    fn idle_time_is_no_part_of_the_run() {
        assert_eq!(idle_and_end_of_work(|_| 0), Some((500, 0)));
        assert_eq!(
            idle_and_end_of_work(|now| if now % 100 == 0 { 300 } else { 0 }),
            Some((500, 0))
        );
        assert_eq!(
            idle_and_end_of_work(|now| if now <= 300 { 20_000 } else { 0 }),
            Some((780, 300))
        );
    }

    #[test]
    fn a_pause_or_light_work_is_not_idleness() {
        let pauses = |now| {
            if (300..600).contains(&now) || now > 1000 {
                0
            } else {
                20_000
            }
        };
        assert_eq!(idle_and_end_of_work(pauses), Some((1480, 1000)));
        assert_eq!(idle_and_end_of_work(|_| 1_500), None);
    }
}
