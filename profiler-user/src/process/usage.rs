//! Reading the kernel's counters for a run: the target's reads and writes, and how busy its CPUs were.
//!
//! The counters are read once at each end of the run, so they cost the target nothing.

use super::quota::Quotas;
use lineheat_model::profile::{Transfers, Usage};
use rustix::{
    process::Pid,
    thread::{CpuSet, sched_getaffinity},
};
use std::{collections::BTreeMap, fs, thread};

/// The counters in `/proc/PID/io`. They include the children that the process has reaped.
#[derive(Clone, Copy, Default)]
pub struct IoCounters {
    reads: Transfers,
    writes: Transfers,
}

impl IoCounters {
    /// `process` is a process id, or `self`.
    pub fn of(process: &str) -> Option<Self> {
        Self::parse(&fs::read_to_string(format!("/proc/{process}/io")).ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        let field = |name: &str| -> Option<u64> {
            let value = text.lines().find_map(|row| row.strip_prefix(name))?;
            value.trim().parse().ok()
        };
        Some(Self {
            reads: Transfers {
                calls: field("syscr:")?,
                bytes: field("rchar:")?,
            },
            writes: Transfers {
                calls: field("syscw:")?,
                bytes: field("wchar:")?,
            },
        })
    }

    pub fn since(self, earlier: Self) -> Self {
        let difference = |later: Transfers, earlier: Transfers| Transfers {
            calls: later.calls.saturating_sub(earlier.calls),
            bytes: later.bytes.saturating_sub(earlier.bytes),
        };
        Self {
            reads: difference(self.reads, earlier.reads),
            writes: difference(self.writes, earlier.writes),
        }
    }
}

/// What is known of a command from the moment when it was reaped.
#[derive(Clone, Default)]
pub struct FinalCounters {
    /// The CPUs that the command was allowed to use. It may have chosen them itself, as `taskset` does.
    pub affinity: Option<CpuSet>,
    /// The reads and writes of the command, and of the descendants that were waited for.
    pub io: Option<IoCounters>,
    pub quotas: Quotas,
}

/// The counters at the start of a run.
pub struct UsageMeter {
    /// The target's process, if it has exactly one at the start.
    pid: Option<u32>,
    io: Option<IoCounters>,
    busy_ticks: BTreeMap<usize, u64>,
    quotas: Quotas,
}

impl UsageMeter {
    pub fn start(pids: &[u32]) -> Self {
        let pid = match pids {
            &[pid] => Some(pid),
            _ => None,
        };
        Self {
            pid,
            io: pid.and_then(|pid| IoCounters::of(&pid.to_string())),
            busy_ticks: busy_ticks(),
            quotas: pid.map(Quotas::of).unwrap_or_default(),
        }
    }

    /// Returns the usage since the start. `of_command` is given if the target is a command that has ended.
    pub fn finish(self, of_command: Option<FinalCounters>) -> Usage {
        let counters = of_command.unwrap_or_else(|| self.counters_of_live_process());
        let Some(affinity) = counters.affinity.or_else(|| sched_getaffinity(None).ok()) else {
            return Usage::default();
        };
        // This limit also covers a container's CPU quota, which the affinity does not show.
        let limit = thread::available_parallelism().map_or(u32::MAX, |cpus| cpus.get() as u32);
        Usage {
            cpus: Some(affinity.count().min(limit)),
            busy_time: self.busy_time(&affinity),
            reads: counters.io.map(|io| io.reads),
            writes: counters.io.map(|io| io.writes),
            throttling: counters.quotas.since(&self.quotas),
        }
    }

    fn counters_of_live_process(&self) -> FinalCounters {
        let Some(pid) = self.pid else {
            return FinalCounters::default();
        };
        let io_now = IoCounters::of(&pid.to_string());
        FinalCounters {
            affinity: sched_getaffinity(Pid::from_raw(pid as i32)).ok(),
            io: io_now.zip(self.io).map(|(now, start)| now.since(start)),
            quotas: Quotas::of(pid),
        }
    }

    fn busy_time(&self, cpus: &CpuSet) -> Option<u64> {
        let mut ticks = None;
        for (cpu, now) in busy_ticks() {
            if cpu < CpuSet::MAX_CPU
                && cpus.is_set(cpu)
                && let Some(&start) = self.busy_ticks.get(&cpu)
            {
                *ticks.get_or_insert(0) += now.saturating_sub(start);
            }
        }
        Some(ticks? * (1_000_000_000 / rustix::param::clock_ticks_per_second()))
    }
}

/// Returns the clock ticks for which each CPU has been busy since the machine started.
fn busy_ticks() -> BTreeMap<usize, u64> {
    let table = fs::read_to_string("/proc/stat").unwrap_or_default();
    table.lines().filter_map(parse_cpu_row).collect()
}

/// Returns the number and the busy ticks of the CPU that a row of `/proc/stat` is about.
fn parse_cpu_row(row: &str) -> Option<(usize, u64)> {
    let mut words = row.split_whitespace();
    let cpu = words.next()?.strip_prefix("cpu")?.parse().ok()?;
    let ticks: Vec<u64> = words.map_while(|word| word.parse().ok()).collect();
    let [user, nice, system, _idle, _iowait, irq, softirq, steal, ..] = ticks[..] else {
        return None;
    };
    Some((cpu, user + nice + system + irq + softirq + steal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_and_the_sum_of_all_cpus_are_left_out() {
        assert_eq!(
            parse_cpu_row("cpu3 1 2 4 800 1600 8 16 32 64 0"),
            Some((3, 63))
        );
        assert_eq!(parse_cpu_row("cpu  1 2 4 800 1600 8 16 32 64 0"), None);
        assert_eq!(parse_cpu_row("ctxt 5"), None);
    }

    #[test]
    fn calls_and_bytes_are_told_apart() {
        let text = "rchar: 10\nwchar: 20\nsyscr: 1\nsyscw: 2\nread_bytes: 4096\n";
        let counters = IoCounters::parse(text).unwrap();
        assert_eq!(
            counters.reads,
            Transfers {
                calls: 1,
                bytes: 10
            }
        );
        assert_eq!(
            counters.writes,
            Transfers {
                calls: 2,
                bytes: 20
            }
        );
    }
}
