//! `--from`, `--to`, `--thread` and `--process`: which samples count.

use indexmap::IndexSet;
use lineheat_model::profile::{
    Combine, FIRST_STEP, LiveChange, Profile, Run, Samples, Thread, TimeRow, Timeline,
};
use std::{borrow::Cow, ops::Range, time::Duration};

/// The kernel keeps no more of a thread's name.
const NAME_BYTES: usize = 15;
const NAMES_SHOWN: usize = 8;

/// By default, everything.
#[derive(Clone, Default)]
pub struct Selection {
    /// Since each run's start.
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    /// Names or ids.
    pub threads: Vec<String>,
    pub processes: Vec<String>,
}

/// A thread's or its process's id and name.
type Identity = fn(&Thread) -> (u32, &str);

fn is_named(wanted: &str, (id, name): (u32, &str)) -> bool {
    let kept = String::from_utf8_lossy(&wanted.as_bytes()[..wanted.len().min(NAME_BYTES)]);
    wanted == name || kept == name || wanted.parse() == Ok(id)
}

impl Selection {
    pub fn has_times(&self) -> bool {
        self.from.or(self.to).is_some()
    }

    pub fn has_tasks(&self) -> bool {
        !(self.threads.is_empty() && self.processes.is_empty())
    }

    fn tasks(&self) -> [(&str, &[String], Identity); 2] {
        [
            ("thread", &self.threads, |thread| (thread.tid, &thread.name)),
            ("process", &self.processes, |thread| {
                (thread.pid, &thread.process)
            }),
        ]
    }

    /// Fails, with the cause and its remedy, if the run did not keep what the selection goes by.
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

    /// What it asks for that the profile does not have, with the remedy.
    pub fn lack(&self, profile: &Profile) -> Option<String> {
        for (kind, wanted, identity) in self.tasks() {
            let known = || profile.threads.iter().map(identity);
            if let Some(wanted) = wanted
                .iter()
                .find(|wanted| !known().any(|known| is_named(wanted, known)))
            {
                let names: IndexSet<&str> = known().map(|(_, name)| name).collect();
                let more = if names.len() > NAMES_SHOWN {
                    " and others"
                } else {
                    ""
                };
                let names = Vec::from_iter(names.into_iter().take(NAMES_SHOWN)).join(", ");
                let choice = if names.is_empty() {
                    "none was seen".to_owned()
                } else {
                    format!("choose from {names}{more}")
                };
                return Some(format!("there is no {kind} {wanted}; {choice}"));
            }
        }
        if self.has_tasks() && !profile.threads.iter().any(|thread| self.holds(thread)) {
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

    /// Says how precise the window is, where that is less than usual.
    pub fn note(&self, profile: &Profile) -> Option<String> {
        let step = profile
            .runs
            .iter()
            .filter_map(|run| Some(run.timeline.as_ref()?.step))
            .max()?;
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

    fn holds(&self, thread: &Thread) -> bool {
        self.tasks().into_iter().all(|(_, wanted, identity)| {
            wanted.is_empty()
                || wanted
                    .iter()
                    .any(|wanted| is_named(wanted, identity(thread)))
        })
    }

    fn holds_time(&self, time: u64) -> bool {
        let time = Duration::from_nanos(time);
        self.from.is_none_or(|from| from <= time) && self.to.is_none_or(|to| time < to)
    }

    /// In nanoseconds.
    pub fn span(&self, run: &Run) -> Range<u64> {
        let end = run.elapsed.unwrap_or_default();
        let [from, to] = [self.from.unwrap_or_default(), self.to.unwrap_or(end)]
            .map(|time| time.min(end).as_nanos() as u64);
        from..to
    }

    /// The column of a heap's peak, if that lies outside the selected time.
    fn missed_peak(&self, profile: &Profile, run: &Run) -> Option<usize> {
        let timeline = run.timeline.as_ref()?;
        let column = run
            .metrics
            .iter()
            .position(|&metric| profile.metrics[metric].combine == Combine::Maximum)?;
        let peak = timeline
            .rows
            .iter()
            .find(|row| row.cell as usize % run.metrics.len() == column)?;
        (!self.holds_time(timeline.time_of(peak.step))).then_some(column)
    }

    /// Each sample's live bytes at that border between selected steps where their sum is highest.
    fn live_at_highest(&self, run: &Run) -> Vec<i64> {
        let mut live = vec![0; run.samples.keys.len()];
        let Some(timeline) = &run.timeline else {
            return live;
        };
        let is_before = |time| {
            self.from
                .is_some_and(|from| Duration::from_nanos(time) < from)
        };
        let mut sum = 0;
        let mut count = 0;
        let mut highest = (0, 0);
        for changes in timeline.live.chunk_by(|one, other| one.step == other.step) {
            sum = sum + changes.iter().map(|change| change.bytes).sum::<i64>();
            count = count + changes.len();
            let time = timeline.time_of(changes[0].step);
            if is_before(time) || (self.holds_time(time) && sum > highest.0) {
                highest = (sum, count);
            }
        }
        timeline.live[..highest.1]
            .iter()
            .for_each(|change| live[change.sample as usize] += change.bytes);
        live
    }

    /// The selected part of one of the profile's runs. What has no known thread or time is outside any choice of them.
    pub fn apply<'a>(&self, profile: &Profile, run: &'a Run) -> Cow<'a, Run> {
        if !self.has_times() && !self.has_tasks() {
            return Cow::Borrowed(run);
        }
        let Timeline {
            step,
            mut rows,
            live,
        } = run.timeline.clone().unwrap_or_default();
        rows.retain(|row| {
            run.timeline
                .as_ref()
                .is_some_and(|timeline| self.holds_time(timeline.time_of(row.step)))
        });
        let mut values = run.samples.values.clone();
        if self.has_times() {
            values.fill(0);
            rows.iter()
                .for_each(|row| values[row.cell as usize] += row.amount);
            if let Some(column) = self.missed_peak(profile, run) {
                let cells = values.iter_mut().skip(column).step_by(run.metrics.len());
                cells
                    .zip(self.live_at_highest(run))
                    .for_each(|(value, live)| *value = live.max(0) as u64);
            }
        }

        let mut kept = Samples::default();
        let mut new_cells = vec![None; values.len()];
        for (row, sample) in run.samples.iter().enumerate() {
            let cells = row * sample.values.len()..(row + 1) * sample.values.len();
            let is_chosen = !self.has_tasks()
                || sample
                    .key
                    .thread
                    .is_some_and(|id| self.holds(&profile.threads[id]));
            if !is_chosen || values[cells.clone()].iter().all(|&value| value == 0) {
                continue;
            }
            kept.keys.push(sample.key);
            for cell in cells {
                new_cells[cell] = Some(kept.values.len() as u32);
                kept.values.push(values[cell]);
                let share = values[cell] as f64 / run.samples.values[cell].max(1) as f64;
                kept.variances.extend(
                    run.samples
                        .variances
                        .get(cell)
                        .map(|variance| variance * share),
                );
            }
        }
        let rows = rows.into_iter().filter_map(|row| {
            Some(TimeRow {
                cell: new_cells[row.cell as usize]?,
                ..row
            })
        });
        let columns = run.metrics.len() as u32;
        let moved = |change: LiveChange| {
            Some(LiveChange {
                sample: (*new_cells.get((change.sample * columns) as usize)?)? / columns,
                ..change
            })
        };
        let live = live.into_iter().filter_map(moved).collect();
        let timeline = run.timeline.is_some().then(|| Timeline {
            step,
            rows: rows.collect(),
            live,
        });
        Cow::Owned(Run {
            samples: kept,
            timeline,
            ..run.clone()
        })
    }
}
