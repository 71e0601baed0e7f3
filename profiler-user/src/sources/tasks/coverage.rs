//! Says in the profile how well the target's tasks are known.

use super::{
    probing::{Hindrance, MAX_OVERHEAD},
    process::FollowedProcess,
};
use bstr::{BStr, ByteSlice};
use indexmap::IndexSet;
use lineheat_analysis::query::percent;
use lineheat_model::{
    event::{Event, EventKind, TaskCoverage},
    profile::{Profile, Role, path, wall::ThreadState},
};
use rustc_hash::FxHashMap;

/// A gap matters if it concerns this percentage of the elapsed time.
const SIGNIFICANT_SHARE: f64 = 10.0;
/// A process that the target only started matters if it lived for this percentage of the run.
const MAIN_PROCESS_SHARE: f64 = 50.0;

/// A process whose tasks could not be followed at all.
struct Missing {
    pid: u32,
    note: String,
    /// The times of the process's first and last events.
    first_event: Option<u64>,
    last_event: u64,
    /// The time for which its threads were blocked. A program can have a runtime and never wait in it.
    blocked: u64,
}

/// All the time for which one process's tasks were not probed.
struct Gap {
    nanoseconds: u64,
    coverage: TaskCoverage,
    note: Option<String>,
}

pub struct Coverage {
    /// The processes that the user named or started.
    targets: Vec<u32>,
    missing: Vec<Missing>,
    /// The index in `missing` of each live process.
    missing_by_pid: FxHashMap<u32, usize>,
    has_followed: bool,
    gaps: Vec<Gap>,
    limitations: IndexSet<String>,
}

impl Coverage {
    pub fn new(targets: &[u32]) -> Self {
        Self {
            targets: targets.to_vec(),
            missing: Vec::new(),
            missing_by_pid: FxHashMap::default(),
            has_followed: false,
            gaps: Vec::new(),
            limitations: IndexSet::new(),
        }
    }

    /// Takes in a process whose runtime is not understood. `why` has the cause and the remedy.
    pub fn add_missing(&mut self, pid: u32, program: &[u8], why: &str) {
        self.missing_by_pid.insert(pid, self.missing.len());
        self.missing.push(Missing {
            pid,
            note: missing_note(name_of(program), why),
            first_event: None,
            last_event: 0,
            blocked: 0,
        });
    }

    pub fn forget(&mut self, pid: u32) {
        self.missing_by_pid.remove(&pid);
    }

    pub fn count(&mut self, event: &Event) {
        if let Some(&index) = self.missing_by_pid.get(&event.actor.pid) {
            let missing = &mut self.missing[index];
            missing.first_event.get_or_insert(event.time);
            missing.last_event = event.time;
            if let EventKind::Wait(wait) = event.kind {
                missing.blocked += wait.own.blocked;
            }
        }
    }

    /// Takes in a process that was followed until `end`.
    pub fn add_followed(&mut self, process: &FollowedProcess, end: u64) {
        self.has_followed = true;
        let name = name_of(&process.code.path);
        let limitation = process.program.runtime.limitation();
        self.limitations
            .extend(limitation.map(|text| format!("{name}: {text}")));
        let why = match &process.probing.hindrance {
            Some(Hindrance::Overhead) => Some(format!(
                "probes would have taken over {MAX_OVERHEAD}% of its time"
            )),
            Some(Hindrance::Refusal(message)) => Some(message.clone()),
            None => None,
        };
        let nanoseconds = process.probing.time_without_probes(end);
        let gap = if process.image().is_none() {
            Gap {
                nanoseconds: end.saturating_sub(process.followed_since),
                coverage: TaskCoverage::Missing,
                note: Some(missing_note(name, "its memory cannot be read; use sudo")),
            }
        } else if process.listings.has_succeeded {
            Gap {
                nanoseconds,
                coverage: TaskCoverage::Polled,
                note: why.map(|why| polled_note(name, process, end, &why)),
            }
        } else {
            let why = why.unwrap_or_else(|| "it had no probes".to_owned());
            let why = format!("{why}, and its tasks could not be listed");
            Gap {
                nanoseconds,
                coverage: TaskCoverage::Missing,
                note: Some(missing_note(name, &why)),
            }
        };
        self.gaps.push(gap);
    }

    /// Fills in the run's coverage and notes. Where the tasks that matter are missing, the threads' waits would mislead,
    /// so the profile is then ranked by running time.
    pub fn write(self, profile: &mut Profile) {
        let elapsed = profile.runs[0].elapsed_ns();
        let mut coverage = TaskCoverage::NoTasks;
        if self.has_followed {
            coverage = TaskCoverage::Probed;
        }
        let mut notes = IndexSet::new();
        for gap in self.gaps {
            let share = percent(gap.nanoseconds, elapsed);
            let min_share = match gap.coverage {
                TaskCoverage::Missing => MAIN_PROCESS_SHARE,
                _ => SIGNIFICANT_SHARE,
            };
            if share >= min_share {
                coverage = coverage.max(gap.coverage);
                notes.extend(gap.note);
            }
        }
        for missing in self.missing {
            let life = missing
                .last_event
                .saturating_sub(missing.first_event.unwrap_or(0));
            let matters =
                self.targets.contains(&missing.pid) || percent(life, elapsed) >= MAIN_PROCESS_SHARE;
            if matters && percent(missing.blocked, elapsed) >= SIGNIFICANT_SHARE {
                coverage = TaskCoverage::Missing;
                notes.insert(missing.note);
            }
        }
        notes.extend(self.limitations);
        if coverage == TaskCoverage::Missing {
            profile.ranked = profile.metric_with_role(Role::StateTime(ThreadState::User));
        }
        let run = &mut profile.runs[0];
        run.task_coverage = coverage;
        run.task_notes = notes.into_iter().collect();
    }
}

fn name_of(program: &[u8]) -> &BStr {
    path::file_name(program).as_bstr()
}

fn missing_note(program: &BStr, why: &str) -> String {
    format!(
        "the waits of {program}'s tasks are missing, so lines are ranked by running time: {why}"
    )
}

fn polled_note(program: &BStr, process: &FollowedProcess, end: u64, why: &str) -> String {
    let life = end.saturating_sub(process.followed_since);
    let share = percent(process.probing.time_without_probes(end), life);
    format!(
        "{program}'s tasks were polled for {share:.0}% of its time, so their waits are sampled \
         and have no wakers: {why}"
    )
}
