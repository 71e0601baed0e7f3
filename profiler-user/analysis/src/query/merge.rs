//! Joining profiles: modules by build-id, metrics by name. Runs stay apart.

use lineheat_model::profile::{
    Accuracy, Builder, FileId, Frame, Id, Label, LabelValue, LocationId, Metric, Names, Origin,
    Place, Process, ProcessId, Profile, SourceFile, StackId, Table, Thread,
};

/// Takes profiles one at a time, so that only the result stays in memory.
pub struct Merger {
    builder: Builder,
    names: Names,
    grand_total: u128,
}

impl Default for Merger {
    fn default() -> Self {
        let profile = Profile::default();
        Self {
            names: Names::of(&profile),
            builder: Builder::new(profile),
            grand_total: 0,
        }
    }
}

impl Merger {
    /// Fails with the cause and its remedy.
    pub fn add(&mut self, from: Profile) -> Result<(), String> {
        self.grand_total += from.grand_total();
        if self.grand_total > i64::MAX as u128 {
            return Err("the values are too large to add up; merge fewer profiles".to_owned());
        }
        let metrics: Vec<usize> = (0..from.metrics.len())
            .map(|index| self.add_metric(&from, index))
            .collect::<Result<_, _>>()?;
        if self.builder.profile.runs.is_empty() {
            self.builder.profile.ranked = from.ranked.map(|metric| metrics[metric]);
        }
        let locations = self.add_code(&from);
        let builder = &mut self.builder;
        let mut stacks: Vec<StackId> = Vec::with_capacity(from.stacks.len());
        for node in from.stacks.iter() {
            stacks.push(builder.stack(
                node.caller.map(|caller| stacks[caller.index()]),
                locations[node.location],
            ));
        }
        let label = |label: &Label| match label.value {
            LabelValue::Stack(stack) => Label {
                value: LabelValue::Stack(stacks[stack.index()]),
                ..label.clone()
            },
            _ => label.clone(),
        };
        let labels = from
            .labels
            .map(|labels| builder.labels(labels.iter().map(label).collect()));

        let into = &mut builder.profile;
        into.focus.add(&from.focus);
        into.is_from_elsewhere |= from.is_from_elsewhere;
        let earlier_processes = into.processes.len();
        let process = |id: ProcessId| ProcessId::new(earlier_processes + id.index());
        for added in from.processes.iter() {
            into.processes.push(Process {
                parent: added.parent.map(process),
                ..added.clone()
            });
        }
        let threads = from.threads.map(|thread| {
            into.threads.push(Thread {
                process_id: thread.process_id.map(process),
                ..thread.clone()
            })
        });
        if let Some(flow) = &from.flow {
            into.flow.get_or_insert_default().add(flow, &locations);
        }
        if let Some(heap) = &from.heap {
            into.heap.get_or_insert_default().add(heap);
        }
        for mut run in from.runs {
            run.metrics
                .iter_mut()
                .for_each(|metric| *metric = metrics[*metric]);
            for key in &mut run.samples.keys {
                if let Place::Stack(stack) = &mut key.place {
                    *stack = stacks[stack.index()];
                }
                key.thread = key.thread.map(|id| threads[id]);
                key.labels = key.labels.map(|id| labels[id]);
            }
            into.runs.push(run);
        }
        Ok(())
    }

    pub fn profile(&self) -> &Profile {
        &self.builder.profile
    }

    pub fn finish(self) -> Profile {
        self.builder.profile
    }

    /// Returns the metric's index in the result.
    fn add_metric(&mut self, from: &Profile, index: usize) -> Result<usize, String> {
        let metric = &from.metrics[index];
        let into = &mut self.builder.profile;
        if let Some(known) = into.metric_named(&metric.name) {
            into.metrics[known] = joined(&into.metrics[known], metric).ok_or_else(|| {
                format!(
                    "{} was measured in different ways; record each run with the same flags",
                    metric.name
                )
            })?;
            return Ok(known);
        }
        // The margin is a sum, so it cannot mix units.
        let is_alike = |other: &Metric| {
            (other.is_sampled() && metric.is_sampled()) || other.unit == metric.unit
        };
        if from.margin.contains(&index)
            && into
                .margin
                .first()
                .is_none_or(|&first| is_alike(&into.metrics[first]))
        {
            into.margin.push(into.metrics.len());
        }
        into.metrics.push(metric.clone());
        Ok(into.metrics.len() - 1)
    }

    /// Returns what each location is in the result.
    fn add_code(&mut self, from: &Profile) -> Table<LocationId, LocationId> {
        let Self { builder, names, .. } = self;
        let modules = from.modules.map(|module| builder.module(module));
        let into = &mut builder.profile;
        let files: Table<FileId, FileId> = from.files.map(|file| {
            let id = names.file(
                into,
                modules[file.module],
                &file.spelling,
                file.md5.as_ref().map(|md5| &md5[..]),
            );
            let worth = |file: &SourceFile| {
                (
                    file.text.is_some(),
                    file.text.is_some() && file.origin != Origin::Stale,
                )
            };
            let is_own = into.files[id].is_own.max(file.is_own);
            if worth(file) > worth(&into.files[id]) {
                into.files[id] = SourceFile {
                    module: modules[file.module],
                    ..file.clone()
                };
            }
            into.files[id].is_own = is_own;
            id
        });
        let functions = from
            .functions
            .map(|function| names.function(into, function.clone()));
        let frame = |frame: &Frame| Frame {
            function: frame.function.map(|id| functions[id]),
            file: frame.file.map(|id| files[id]),
            line: frame.line,
        };
        from.locations.map(|location| {
            let module = modules[location.module];
            let frames = || location.frames.iter().map(frame).collect();
            let Some(offset) = location.offset else {
                return builder.location_of_frames(module, frames());
            };
            let id = builder.location(module, offset, location.address);
            let known = &mut builder.profile.locations[id];
            known.address = known.address.or(location.address);
            // Format 1 took the allocator's wrappers off a heap profile's frames, so the longer list is the true one.
            let is_better = match known.is_resolved() {
                true => location.is_resolved() && location.frames.len() > known.frames.len(),
                false => location.frames != [Frame::default()],
            };
            if is_better {
                known.frames = frames();
            }
            known.miss = known
                .miss
                .or(location.miss)
                .filter(|_| !known.is_resolved());
            id
        })
    }
}

/// One metric that stands for both, unless their values mean different things.
fn joined(known: &Metric, other: &Metric) -> Option<Metric> {
    use Accuracy::{Estimated, Exact, Weighted};
    let accuracy = match (known.accuracy, other.accuracy) {
        (
            Weighted { samples, events },
            Weighted {
                samples: more_samples,
                events: more_events,
            },
        ) => Weighted {
            samples: samples.saturating_add(more_samples),
            events: events.saturating_add(more_events),
        },
        (
            Estimated { sample_bytes },
            Estimated {
                sample_bytes: others,
            },
        ) => Estimated {
            sample_bytes: sample_bytes.max(others),
        },
        (estimated @ Estimated { .. }, Exact) | (Exact, estimated @ Estimated { .. }) => estimated,
        (known, other) => Some(known).filter(|_| known == other)?,
    };
    let [known, other] = [known, other].map(|metric| Metric {
        accuracy,
        ..metric.clone()
    });
    (known == other).then_some(known)
}

#[cfg(test)]
mod tests {
    use super::*;
    use lineheat_model::profile::{
        Count, Key, Period, ThreadId,
        example::{Example, bytes, ticks},
    };

    fn merge(profiles: impl IntoIterator<Item = Profile>) -> Result<Profile, String> {
        let mut merger = Merger::default();
        profiles
            .into_iter()
            .try_for_each(|profile| merger.add(profile))?;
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
        assert_eq!(
            (
                merged.modules.len(),
                merged.files.len(),
                merged.stacks.len()
            ),
            (1, 2, 3)
        );
        assert_eq!(
            merged
                .runs
                .iter()
                .map(|run| [run.total(0), run.total(1)])
                .collect::<Vec<_>>(),
            [[3, 0], [5, 7]]
        );
        assert_eq!(
            (&merged.margin[..], Vec::from_iter(merged.warnings())),
            (&[0][..], vec!["lost"])
        );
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
    fn the_whole_list_of_frames_wins_in_either_order() {
        let whole = Example::of(&[ticks()])
            .add("push@/vector:5 main@/a.c:9", &[1])
            .finish();
        let mut edited = whole.clone();
        edited
            .locations
            .iter_mut()
            .for_each(|location| _ = location.frames.remove(0));
        for pair in [[whole.clone(), edited.clone()], [edited, whole.clone()]] {
            assert_eq!(merge(pair).unwrap().locations, whole.locations);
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
