//! The choice of samples that `--from`, `--to`, `--thread` and `--process` make, and the messages about it.

use indexmap::IndexSet;
use lineheat_model::profile::{FIRST_STEP, Profile, Run, Thread};
use std::{ops::Range, time::Duration};

/// The kernel keeps this many bytes of a thread's name.
const MAX_NAME_BYTES: usize = 15;
const MAX_NAMES_SUGGESTED: usize = 8;

/// A choice of times and threads. By default, everything is selected.
#[derive(Clone, Default)]
pub struct Selection {
    /// The start of the selected time, counted from the start of each run.
    pub from: Option<Duration>,
    /// The end of the selected time.
    pub to: Option<Duration>,
    /// The names or ids of the selected threads. If there are none, all threads are selected.
    pub threads: Vec<String>,
    /// The names or ids of the selected processes. If there are none, all processes are selected.
    pub processes: Vec<String>,
}

/// The two kinds of task that can be selected.
#[derive(Clone, Copy)]
enum TaskKind {
    Thread,
    Process,
}

impl TaskKind {
    const ALL: [Self; 2] = [Self::Thread, Self::Process];

    fn noun(self) -> &'static str {
        match self {
            Self::Thread => "thread",
            Self::Process => "process",
        }
    }

    fn name_of(self, thread: &Thread) -> &str {
        match self {
            Self::Thread => &thread.name,
            Self::Process => &thread.process,
        }
    }

    /// Whether `wanted` is the name or the id of the thread, or of its process.
    fn matches(self, wanted: &str, thread: &Thread) -> bool {
        let id = match self {
            Self::Thread => thread.tid,
            Self::Process => thread.pid,
        };
        let name = self.name_of(thread);
        let as_kernel_keeps_it =
            String::from_utf8_lossy(&wanted.as_bytes()[..wanted.len().min(MAX_NAME_BYTES)]);
        wanted == name || as_kernel_keeps_it == name || wanted.parse() == Ok(id)
    }

    fn suggestion(self, profile: &Profile) -> String {
        let names: IndexSet<&str> = profile
            .threads
            .iter()
            .map(|thread| self.name_of(thread))
            .collect();
        if names.is_empty() {
            return "none was seen".to_owned();
        }
        let more = if names.len() > MAX_NAMES_SUGGESTED {
            " and others"
        } else {
            ""
        };
        let shown: Vec<&str> = names.into_iter().take(MAX_NAMES_SUGGESTED).collect();
        format!("choose from {}{more}", shown.join(", "))
    }
}

impl Selection {
    /// Whether only a part of the time is selected.
    pub fn has_times(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// Whether only some threads or processes are selected.
    pub fn has_tasks(&self) -> bool {
        !self.threads.is_empty() || !self.processes.is_empty()
    }

    fn wanted(&self, kind: TaskKind) -> &[String] {
        match kind {
            TaskKind::Thread => &self.threads,
            TaskKind::Process => &self.processes,
        }
    }

    /// Fails with a message if the run did not keep the times or the threads that the selection needs.
    pub fn check(&self, run: &Run) -> Result<(), &'static str> {
        if self.has_times() && run.timeline.is_none() {
            return Err(
                "only samples and heaps that this version of lineheat recorded have times; drop --from and --to",
            );
        }
        if self.has_tasks() && run.sums_threads {
            return Err("line times are summed over all threads; drop --thread and --process");
        }
        Ok(())
    }

    /// Returns a message if the selection asks for a thread, a process or a time that is missing from the profile.
    pub fn missing(&self, profile: &Profile) -> Option<String> {
        for kind in TaskKind::ALL {
            for wanted in self.wanted(kind) {
                if !profile
                    .threads
                    .iter()
                    .any(|thread| kind.matches(wanted, thread))
                {
                    return Some(format!(
                        "there is no {} {wanted}; {}",
                        kind.noun(),
                        kind.suggestion(profile)
                    ));
                }
            }
        }
        if self.has_tasks()
            && !profile
                .threads
                .iter()
                .any(|thread| self.holds_thread(thread))
        {
            return Some("no such --thread is in such a --process; drop one of the two".to_owned());
        }
        let from = self.from?;
        let longest = profile.runs.iter().filter_map(|run| run.elapsed).max()?;
        (from >= longest).then(|| {
            format!(
                "the run ended after {:.2} s; give an earlier --from",
                longest.as_secs_f64()
            )
        })
    }

    /// Returns a message if the selected time gives less precise figures than usual.
    pub fn note(&self, profile: &Profile) -> Option<String> {
        let timelines = profile.runs.iter().filter_map(|run| run.timeline.as_ref());
        let step = timelines.map(|timeline| timeline.step).max()?;
        let milliseconds = Duration::from_nanos(step).as_millis();
        if profile
            .runs
            .iter()
            .any(|run| self.missed_peak(profile, run).is_some())
        {
            return Some(format!(
                "the run's peak lies outside this time, so peak_bytes is the most seen every {milliseconds} ms"
            ));
        }
        (self.has_times() && step > FIRST_STEP).then(|| {
            format!(
                "the run was long, so --from and --to are rounded to steps of {milliseconds} ms"
            )
        })
    }

    pub(super) fn holds_thread(&self, thread: &Thread) -> bool {
        TaskKind::ALL.into_iter().all(|kind| {
            let wanted = self.wanted(kind);
            wanted.is_empty() || wanted.iter().any(|wanted| kind.matches(wanted, thread))
        })
    }

    pub(super) fn starts_after(&self, nanoseconds: u64) -> bool {
        self.from
            .is_some_and(|from| Duration::from_nanos(nanoseconds) < from)
    }

    pub(super) fn holds_time(&self, nanoseconds: u64) -> bool {
        !self.starts_after(nanoseconds)
            && self
                .to
                .is_none_or(|to| Duration::from_nanos(nanoseconds) < to)
    }

    /// Returns the selected time of a run, in nanoseconds.
    pub fn span(&self, run: &Run) -> Range<u64> {
        let elapsed = run.elapsed.unwrap_or_default();
        let from = self.from.unwrap_or_default().min(elapsed);
        let to = self.to.unwrap_or(elapsed).min(elapsed);
        from.as_nanos() as u64..to.as_nanos() as u64
    }
}
