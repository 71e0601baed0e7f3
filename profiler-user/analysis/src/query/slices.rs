//! Joining the slices of a continuous recording into a profile with one run.
//!
//! `top` and `serve` divide a recording into slices, each a profile of its own, whose times count from its own start.
//! A thread or process that lives through several slices is listed by each of them, and only once in the result.

use super::Merger;
use indexmap::IndexSet;
use lineheat_model::profile::{
    Builder, Count, Key, Process, ProcessId, Profile, Run, Table, Thread, ThreadId, Timeline,
};
use rustc_hash::FxHashMap;
use std::{mem, time::Duration};

/// Joins consecutive slices, which must each have one run and the same metrics. Returns `None` if there is no slice,
/// or if the slices cannot be merged.
pub fn join(slices: impl IntoIterator<Item = Profile>) -> Option<Profile> {
    let mut merger = Merger::default();
    let mut elapsed = Duration::ZERO;
    for mut slice in slices {
        delay_processes(&mut slice, elapsed);
        elapsed += slice.runs.first()?.elapsed.unwrap_or_default();
        merger.add(slice).ok()?;
    }
    let mut profile = merger.finish();
    let processes = deduplicate_processes(&mut profile);
    let threads = deduplicate_threads(&mut profile, &processes);

    let runs = mem::take(&mut profile.runs);
    let warnings: IndexSet<&String> = runs.iter().flat_map(|run| &run.warnings).collect();
    profile.runs.push(Run {
        samples: Default::default(),
        timeline: Some(Timeline::default()),
        elapsed: Some(elapsed),
        event_log: None,
        warnings: warnings.into_iter().cloned().collect(),
        is_incomplete: runs.iter().any(|run| run.is_incomplete),
        ..runs.first()?.clone()
    });
    let mut builder = Builder::new(profile);
    let mut slice_start = Duration::ZERO;
    for run in runs {
        add_samples(&mut builder, &run, slice_start, &threads);
        slice_start += run.elapsed.unwrap_or_default();
    }
    Some(builder.finish())
}

/// Makes the times of a slice's processes count from the start of the first slice.
fn delay_processes(slice: &mut Profile, slice_start: Duration) {
    let delay = |time: u64| time.saturating_add(slice_start.as_nanos() as u64);
    for process in slice.processes.iter_mut() {
        process.start = process.start.map(delay);
        process.end = process.end.map(delay);
    }
}

/// Leaves one row for each process, and returns the new id of each old row.
fn deduplicate_processes(profile: &mut Profile) -> Table<ProcessId, ProcessId> {
    let listed = mem::take(&mut profile.processes);
    let kept = &mut profile.processes;
    let mut rows_by_pid = FxHashMap::<u32, Vec<ProcessId>>::default();
    let mut new_ids = Table::default();
    for process in listed.iter() {
        let rows = rows_by_pid.entry(process.pid).or_default();
        if let Some(id) = earlier_row(process, rows, kept) {
            let known = &mut kept[id];
            known.end = known.end.or(process.end);
            if known.arguments.is_empty() {
                known.arguments = process.arguments.clone();
            }
            new_ids.push(id);
        } else {
            let id = kept.push(Process {
                parent: process.parent.map(|parent| new_ids[parent]),
                ..process.clone()
            });
            rows.push(id);
            new_ids.push(id);
        }
    }
    new_ids
}

/// Finds the row that already stands for `process`, among the `rows` that have its pid.
fn earlier_row(
    process: &Process,
    rows: &[ProcessId],
    kept: &Table<ProcessId, Process>,
) -> Option<ProcessId> {
    // A process that started within its slice is new, even if an exec or a reuse gave it a known pid.
    if process.start.is_some() {
        return None;
    }
    let same_name = rows.iter().rfind(|&&id| kept[id].name == process.name);
    // A process can rename itself.
    let still_running = rows.last().filter(|&&id| kept[id].end.is_none());
    same_name.or(still_running).copied()
}

/// Leaves one row for each thread, and returns the new id of each old row.
fn deduplicate_threads(
    profile: &mut Profile,
    processes: &Table<ProcessId, ProcessId>,
) -> Table<ThreadId, ThreadId> {
    let listed = mem::take(&mut profile.threads);
    let mut known = FxHashMap::default();
    listed.map(|thread| {
        let process_id = thread.process_id.map(|id| processes[id]);
        let identity = (thread.pid, thread.tid, &thread.name, process_id);
        *known.entry(identity).or_insert_with(|| {
            profile.threads.push(Thread {
                process_id,
                ..thread.clone()
            })
        })
    })
}

/// Adds the values of one slice's run to the joined run.
fn add_samples(
    builder: &mut Builder,
    run: &Run,
    slice_start: Duration,
    threads: &Table<ThreadId, ThreadId>,
) {
    let columns = run.metrics.len();
    let mut variances = run.samples.variances.clone();
    let mut add = |cell: usize, amount: u64, time: Option<u64>| {
        let key = run.samples.keys[cell / columns];
        let key = Key {
            thread: key.thread.map(|id| threads[id]),
            ..key
        };
        // A cell's amount is added in several parts, and the first of them takes the whole variance.
        let variance = variances.get_mut(cell).map_or(0.0, mem::take);
        builder.add(
            key,
            run.metrics[cell % columns],
            Count {
                amount,
                variance,
                time,
            },
        );
    };

    let mut untimed = run.samples.values.clone();
    if let Some(timeline) = &run.timeline {
        for row in &timeline.rows {
            let cell = row.cell as usize;
            let time = slice_start.as_nanos() as u64 + timeline.time_of(row.step);
            untimed[cell] -= row.amount;
            add(cell, row.amount, Some(time));
        }
    }
    for (cell, amount) in untimed.into_iter().enumerate() {
        add(cell, amount, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use lineheat_model::profile::{
        Id,
        example::{Example, ticks},
    };

    const SLICE_NS: u64 = 2_000_000_000;

    /// A slice whose one thread belongs to the last of `processes`.
    fn slice(count: u64, processes: &[Process]) -> Profile {
        let mut profile = Example::of(&[ticks()])
            .add("f@/a.c:1", &[count])
            .with(|run| run.elapsed = Some(Duration::from_nanos(SLICE_NS)))
            .finish();
        for process in processes {
            let id = profile.processes.push(process.clone());
            profile.threads[ThreadId::new(0)].process_id = Some(id);
        }
        profile
    }

    fn process(name: &str, start: Option<u64>, end: Option<u64>) -> Process {
        Process {
            pid: 1,
            name: name.to_owned(),
            start,
            end,
            ..Process::default()
        }
    }

    #[test]
    fn slices_become_one_run_with_each_thread_once() {
        let joined = join([slice(3, &[]), slice(4, &[])]).unwrap();
        assert_eq!(joined.validate(), Ok(()));
        assert_eq!(joined.threads.len(), 1);
        assert_eq!(joined.runs.len(), 1);
        assert_eq!(joined.runs[0].samples.values, [7]);
        assert_eq!(joined.runs[0].elapsed, Some(Duration::from_secs(4)));
    }

    #[test]
    fn a_process_that_spans_slices_is_listed_once() {
        let joined = join([
            slice(1, &[process("app", Some(5), None)]),
            slice(1, &[process("app", None, None)]),
            slice(1, &[process("renamed", None, Some(9))]),
        ])
        .unwrap();
        assert_eq!(joined.validate(), Ok(()));
        let processes = joined.processes.iter().as_slice();
        assert_eq!(processes, [process("app", Some(5), Some(2 * SLICE_NS + 9))]);
        assert_eq!(joined.threads.len(), 1);
    }

    #[test]
    fn an_exec_in_a_later_slice_keeps_its_own_row_and_its_parent() {
        let after_exec = |start| Process {
            parent: Some(ProcessId::new(0)),
            ..process("sh", Some(start), None)
        };
        let joined = join([
            slice(1, &[process("sh", None, None)]),
            slice(1, &[process("sh", None, Some(7)), after_exec(7)]),
        ])
        .unwrap();
        assert_eq!(joined.validate(), Ok(()));
        let exec_time = SLICE_NS + 7;
        let expected = [process("sh", None, Some(exec_time)), after_exec(exec_time)];
        assert_eq!(joined.processes.iter().as_slice(), expected);
    }
}
