//! Merging profiles into one. Modules are matched by build-id and metrics by name, and the runs stay apart.
//!
//! Each profile numbers the rows of its tables in its own way. Merging therefore copies one table after another, and
//! each step returns a table from the added profile's ids to the merged profile's.

use lineheat_model::event::MAX_EVENTS;
use lineheat_model::profile::{
    Accuracy, Builder, FileId, Frame, Id, Label, LabelValue, LabelsId, LocationId, Metric,
    ModuleId, Names, Origin, Place, Process, ProcessId, Profile, SourceFile, StackId, Table,
    Thread, ThreadId,
};

/// A merged profile keeps the event logs of its first runs, for as long as they have this many events in all.
const MAX_MERGED_EVENTS: usize = 4 * MAX_EVENTS;

/// Merges profiles one at a time, so that only the result stays in memory.
pub struct Merger {
    builder: Builder,
    names: Names,
    /// The sum of all values so far. Keeping it within an `i64` means that no later sum can overflow.
    grand_total: u128,
    /// The number of events in the logs of the runs so far, whether or not those logs were kept.
    event_count: usize,
}

impl Default for Merger {
    fn default() -> Self {
        let profile = Profile::default();
        Self {
            names: Names::of(&profile),
            builder: Builder::new(profile),
            grand_total: 0,
            event_count: 0,
        }
    }
}

impl Merger {
    /// Adds a profile's runs. The error is a message with the cause and its fix.
    pub fn add(&mut self, from: Profile) -> Result<(), String> {
        self.grand_total += from.grand_total();
        if self.grand_total > i64::MAX as u128 {
            return Err("the values are too large to add up; merge fewer profiles".to_owned());
        }
        let metrics: Vec<usize> = (0..from.metrics.len())
            .map(|index| self.add_metric(&from, index))
            .collect::<Result<_, _>>()?;
        let locations = self.add_locations(&from);
        let stacks = self.add_stacks(&from, &locations);
        let labels = self.add_labels(&from, &stacks);
        let threads = self.add_threads(&from);

        let into = &mut self.builder.profile;
        if into.runs.is_empty() {
            into.ranked = from.ranked.map(|metric| metrics[metric]);
        }
        into.focus.add(&from.focus);
        into.is_from_elsewhere |= from.is_from_elsewhere;
        if let Some(flow) = &from.flow {
            into.flow.get_or_insert_default().add(flow, &locations);
        }
        if let Some(heap) = &from.heap {
            into.heap.get_or_insert_default().add(heap);
        }
        for mut run in from.runs {
            for metric in &mut run.metrics {
                *metric = metrics[*metric];
            }
            for key in &mut run.samples.keys {
                if let Place::Stack(stack) = &mut key.place {
                    *stack = stacks[*stack];
                }
                key.thread = key.thread.map(|id| threads[id]);
                key.labels = key.labels.map(|id| labels[id]);
            }
            self.event_count += run.event_log.as_ref().map_or(0, |log| log.events.len());
            if self.event_count > MAX_MERGED_EVENTS {
                run.event_log = None;
            }
            for event in run.event_log.iter_mut().flat_map(|log| &mut log.events) {
                event.map_ids(|id| threads[id], |id| stacks[id], |id| labels[id]);
            }
            into.runs.push(run);
        }
        Ok(())
    }

    /// The result so far.
    pub fn profile(&self) -> &Profile {
        &self.builder.profile
    }

    /// Returns the merged profile.
    pub fn finish(self) -> Profile {
        self.builder.profile
    }

    /// Adds the metric at `index` of `from`, and returns its index in the result.
    fn add_metric(&mut self, from: &Profile, index: usize) -> Result<usize, String> {
        let metric = &from.metrics[index];
        let into = &mut self.builder.profile;
        if let Some(known) = into.metric_named(&metric.name) {
            into.metrics[known] = merged_metric(&into.metrics[known], metric).ok_or_else(|| {
                format!(
                    "{} was measured in different ways; record each run with the same flags",
                    metric.name
                )
            })?;
            return Ok(known);
        }
        let new_index = into.metrics.len();
        if from.margin.contains(&index) && fits_in_margin(into, metric) {
            into.margin.push(new_index);
        }
        into.metrics.push(metric.clone());
        Ok(new_index)
    }

    fn add_files(
        &mut self,
        from: &Profile,
        modules: &Table<ModuleId, ModuleId>,
    ) -> Table<FileId, FileId> {
        let into = &mut self.builder.profile;
        from.files.map(|file| {
            let module = modules[file.module];
            let md5 = file.md5.as_ref().map(|md5| &md5[..]);
            let id = self.names.file(into, module, &file.spelling, md5);
            let known = &mut into.files[id];
            let is_own = known.is_own.max(file.is_own);
            let is_unoptimised = known.is_unoptimised || file.is_unoptimised;
            if TextQuality::of(file) > TextQuality::of(known) {
                *known = SourceFile {
                    module,
                    ..file.clone()
                };
            }
            known.is_own = is_own;
            known.is_unoptimised = is_unoptimised;
            id
        })
    }

    /// Adds the locations, with the modules, files and functions that they refer to.
    fn add_locations(&mut self, from: &Profile) -> Table<LocationId, LocationId> {
        let modules = from.modules.map(|module| self.builder.module(module));
        let files = self.add_files(from, &modules);
        let Self { builder, names, .. } = self;
        let functions = from
            .functions
            .map(|function| names.function(&mut builder.profile, function.clone()));
        let renumber = |frame: &Frame| Frame {
            function: frame.function.map(|id| functions[id]),
            file: frame.file.map(|id| files[id]),
            line: frame.line,
        };
        from.locations.map(|location| {
            let module = modules[location.module];
            let frames = || location.frames.iter().map(renumber).collect();
            let Some(offset) = location.offset else {
                return builder.location_of_frames(module, frames());
            };
            let id = builder.location(module, offset, location.address);
            let known = &mut builder.profile.locations[id];
            known.address = known.address.or(location.address);
            // One profile may have had symbols or debuginfo that the earlier ones were missing.
            if !known.is_resolved() && location.frames != [Frame::default()] {
                known.frames = frames();
            }
            known.miss = if known.is_resolved() {
                None
            } else {
                known.miss.or(location.miss)
            };
            id
        })
    }

    fn add_stacks(
        &mut self,
        from: &Profile,
        locations: &Table<LocationId, LocationId>,
    ) -> Table<StackId, StackId> {
        let mut stacks = Table::default();
        for node in from.stacks.iter() {
            // A caller comes before its callees, so it has been added already.
            let caller = node.caller.map(|caller| stacks[caller]);
            stacks.push(self.builder.stack(caller, locations[node.location]));
        }
        stacks
    }

    fn add_labels(
        &mut self,
        from: &Profile,
        stacks: &Table<StackId, StackId>,
    ) -> Table<LabelsId, LabelsId> {
        let renumber = |label: &Label| match label.value {
            LabelValue::Stack(stack) => Label {
                name: label.name.clone(),
                value: LabelValue::Stack(stacks[stack]),
            },
            _ => label.clone(),
        };
        from.labels
            .map(|labels| self.builder.labels(labels.iter().map(renumber).collect()))
    }

    /// Appends the threads and their processes. None is matched with an earlier one, since each run has its own.
    fn add_threads(&mut self, from: &Profile) -> Table<ThreadId, ThreadId> {
        let into = &mut self.builder.profile;
        let earlier_processes = into.processes.len();
        let renumber = |id: ProcessId| ProcessId::new(earlier_processes + id.index());
        for process in from.processes.iter() {
            into.processes.push(Process {
                parent: process.parent.map(renumber),
                ..process.clone()
            });
        }
        from.threads.map(|thread| {
            into.threads.push(Thread {
                process_id: thread.process_id.map(renumber),
                ..thread.clone()
            })
        })
    }
}

/// How good a profile's copy of a source file is, from worst to best. The merged profile keeps the best copy.
#[derive(PartialEq, PartialOrd)]
enum TextQuality {
    Missing,
    Stale,
    Current,
}

impl TextQuality {
    fn of(file: &SourceFile) -> Self {
        match file.text {
            None => Self::Missing,
            Some(_) if file.origin == Origin::Stale => Self::Stale,
            Some(_) => Self::Current,
        }
    }
}

/// Whether `metric` can be added to the profile's margin, which is a sum and so cannot mix units.
fn fits_in_margin(profile: &Profile, metric: &Metric) -> bool {
    let Some(&first) = profile.margin.first() else {
        return true;
    };
    let first = &profile.metrics[first];
    (first.is_sampled() && metric.is_sampled()) || first.unit == metric.unit
}

/// Returns one metric that stands for both, or `None` if their values mean different things.
fn merged_metric(known: &Metric, added: &Metric) -> Option<Metric> {
    let accuracy = merged_accuracy(known.accuracy, added.accuracy)?;
    let with_accuracy = |metric: &Metric| Metric {
        accuracy,
        ..metric.clone()
    };
    let merged = with_accuracy(known);
    (merged == with_accuracy(added)).then_some(merged)
}

fn merged_accuracy(known: Accuracy, added: Accuracy) -> Option<Accuracy> {
    use Accuracy::{Estimated, Exact, Weighted};
    match (known, added) {
        (
            Weighted { samples, events },
            Weighted {
                samples: more_samples,
                events: more_events,
            },
        ) => Some(Weighted {
            samples: samples.saturating_add(more_samples),
            events: events.saturating_add(more_events),
        }),
        // A sum is only as accurate as its coarsest part.
        (
            Estimated { sample_bytes: one },
            Estimated {
                sample_bytes: other,
            },
        ) => Some(Estimated {
            sample_bytes: one.max(other),
        }),
        (Estimated { .. }, Exact) => Some(known),
        (Exact, Estimated { .. }) => Some(added),
        _ => (known == added).then_some(known),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use lineheat_model::profile::{
        Count, Key, Period,
        example::{Example, bytes, ticks},
    };

    fn merge(profiles: impl IntoIterator<Item = Profile>) -> Result<Profile, String> {
        let mut merger = Merger::default();
        for profile in profiles {
            merger.add(profile)?;
        }
        let merged = merger.finish();
        assert_eq!(merged.validate(), Ok(()));
        Ok(merged)
    }

    #[test]
    fn code_is_stored_once_and_runs_stay_apart() {
        let first = Example::of(&[ticks()]).add("f@/a.c:1 < main@/a.c:9", &[3]);
        let second = Example::of(&[bytes(), ticks()])
            .add("g@/b.c:2", &[7, 1])
            .add("f@/a.c:1 < main@/a.c:9", &[0, 4]);
        let merged = merge([
            first.finish(),
            second
                .with(|run| run.warnings = vec!["lost".into()])
                .finish(),
        ])
        .unwrap();
        assert_eq!(merged.modules.len(), 1);
        assert_eq!(merged.files.len(), 2);
        assert_eq!(merged.stacks.len(), 3);
        let totals: Vec<_> = merged
            .runs
            .iter()
            .map(|run| [run.total(0), run.total(1)])
            .collect();
        assert_eq!(totals, [[3, 0], [5, 7]]);
        assert_eq!(merged.margin, [0]);
        assert_eq!(Vec::from_iter(merged.warnings()), ["lost"]);
    }

    #[test]
    fn a_label_keeps_its_stack() {
        let mut waits = Example::of(&[ticks()]);
        let waiter = waits.stack("wait@/a.c:1");
        let waker = waits.stack("wake@/a.c:2");
        let labels = Some(waits.builder.labels(vec![Label {
            name: "waker".into(),
            value: LabelValue::Stack(waker),
        }]));
        waits.builder.add(
            Key {
                labels,
                ..Key::at(waiter, ThreadId::new(0))
            },
            0,
            Count::of(1),
        );
        let merged = merge([
            Example::of(&[ticks()])
                .add("f@/a.c:7 < g@/a.c:8", &[1])
                .finish(),
            waits.finish(),
        ])
        .unwrap();
        let labels = &merged.labels[merged.runs[1].samples.keys[0].labels.unwrap()];
        let LabelValue::Stack(waker) = labels[0].value else {
            panic!("{labels:?}")
        };
        assert_eq!(
            merged.locations[merged.stacks[waker].location].frames[0].line,
            2
        );
    }

    #[test]
    fn resolved_frames_win_in_either_order() {
        let resolved = Example::of(&[ticks()])
            .add("push@/vector:5 main@/a.c:9", &[1])
            .finish();
        let mut unresolved = resolved.clone();
        for location in unresolved.locations.iter_mut() {
            location.frames = vec![Frame::default()];
        }
        for pair in [[&resolved, &unresolved], [&unresolved, &resolved]] {
            assert_eq!(
                merge(pair.map(Profile::clone)).unwrap().locations,
                resolved.locations
            );
        }
    }

    #[test]
    fn metrics_join_only_where_they_mean_the_same() {
        let join = |accuracies: [Accuracy; 2]| {
            let profiles = accuracies.map(|accuracy| {
                Example::of(&[Metric {
                    accuracy,
                    ..ticks()
                }])
                .finish()
            });
            merge(profiles)
                .map(|merged| merged.metrics[0].accuracy)
                .ok()
        };
        let estimated = Accuracy::Estimated { sample_bytes: 9 };
        let every = |n| Accuracy::Sampled(Period::Events(n));
        let weighted = |samples, events| Accuracy::Weighted { samples, events };
        assert_eq!(join([Accuracy::Exact, estimated]), Some(estimated));
        assert_eq!(
            join([weighted(1, 10), weighted(2, 50)]),
            Some(weighted(3, 60))
        );
        assert_eq!(
            [join([every(1), every(2)]), join([every(1), weighted(1, 1)])],
            [None, None]
        );
    }
}
