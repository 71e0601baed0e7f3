//! Joining slices of one recording, which follow one another, into one run.

use super::Merger;
use indexmap::IndexSet;
use lineheat_model::profile::{
    Builder, Count, Key, Profile, Run, Table, Thread, ThreadId, Timeline,
};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// `None` if there is none. All have one run, and the same metrics.
pub fn join(slices: impl IntoIterator<Item = Profile>) -> Option<Profile> {
    let mut merger = Merger::default();
    slices
        .into_iter()
        .try_for_each(|slice| merger.add(slice))
        .ok()?;
    let mut profile = merger.finish();
    let runs = std::mem::take(&mut profile.runs);
    let all_threads = std::mem::take(&mut profile.threads);
    let mut known = FxHashMap::default();
    let threads: Table<ThreadId, ThreadId> =
        all_threads.map(|thread @ Thread { pid, tid, name, .. }| {
            *known
                .entry((pid, tid, name))
                .or_insert_with(|| profile.threads.push(thread.clone()))
        });
    let warnings = IndexSet::<_>::from_iter(runs.iter().flat_map(|run| run.warnings.clone()))
        .into_iter()
        .collect();
    profile.runs.push(Run {
        samples: Default::default(),
        timeline: Some(Timeline::default()),
        warnings,
        is_incomplete: runs.iter().any(|run| run.is_incomplete),
        ..runs.first()?.clone()
    });
    let mut builder = Builder::new(profile);
    let mut elapsed = Duration::ZERO;
    for Run {
        samples,
        timeline,
        metrics,
        elapsed: length,
        ..
    } in runs
    {
        let mut add = |cell: usize, amount, variance, time| {
            let key = samples.keys[cell / metrics.len()];
            builder.add(
                Key {
                    thread: key.thread.map(|id| threads[id]),
                    ..key
                },
                metrics[cell % metrics.len()],
                Count {
                    amount,
                    variance,
                    time,
                },
            );
        };
        let mut untimed = samples.values.clone();
        let mut variances = samples.variances.clone();
        let mut variance_of = |cell: usize| variances.get_mut(cell).map_or(0.0, std::mem::take);
        for (timeline, row) in timeline
            .iter()
            .flat_map(|timeline| timeline.rows.iter().map(move |row| (timeline, row)))
        {
            let cell = row.cell as usize;
            let time = elapsed.as_nanos() as u64 + timeline.time_of(row.step);
            untimed[cell] -= row.amount;
            add(cell, row.amount, variance_of(cell), Some(time));
        }
        untimed
            .into_iter()
            .enumerate()
            .for_each(|(cell, amount)| add(cell, amount, variance_of(cell), None));
        elapsed += length.unwrap_or_default();
    }
    builder.run().elapsed = Some(elapsed);
    Some(builder.finish())
}

#[cfg(test)]
mod tests {
    use super::*;
    use lineheat_model::profile::example::{Example, ticks};

    #[test]
    fn slices_become_one_run_with_each_thread_once() {
        let slice = |count| {
            Example::of(&[ticks()])
                .add("f@/a.c:1", &[count])
                .with(|run| run.elapsed = Some(Duration::from_secs(2)))
                .finish()
        };
        let joined = join([slice(3), slice(4)]).unwrap();
        assert_eq!(
            (joined.validate(), joined.threads.len()),
            (Ok(()), slice(1).threads.len())
        );
        let [run] = &joined.runs[..] else {
            panic!("{joined:?}")
        };
        assert_eq!(
            (&run.samples.values[..], run.elapsed),
            (&[7][..], Some(Duration::from_secs(4)))
        );
    }
}
