//! Building a profile with each location, stack and name stored once.

use super::{
    ElfAddr, FileId, FileOffset, Frame, Function, FunctionId, Key, Label, LabelsId, Location,
    LocationId, Module, ModuleId, Origin, Profile, Run, Samples, SourceFile, StackId, StackNode,
    path,
};
use bstr::BString;
use rustc_hash::FxHashMap;

/// Fills a profile whose tables are empty. Values go to its first run.
pub struct Builder {
    pub profile: Profile,
    modules: FxHashMap<String, ModuleId>,
    locations: FxHashMap<(ModuleId, FileOffset), LocationId>,
    locations_without_offset: FxHashMap<(ModuleId, Vec<Frame>), LocationId>,
    stacks: FxHashMap<StackNode, StackId>,
    labels: FxHashMap<Vec<Label>, LabelsId>,
    /// The first cell of each key's row.
    rows: FxHashMap<Key, usize>,
}

/// Something to add to one value.
#[derive(Clone, Copy, Default)]
pub struct Count {
    pub amount: u64,
    /// Kept only for a metric that has variances.
    pub variance: f64,
    /// In nanoseconds since the run's start. Kept only if the run has a timeline.
    pub time: Option<u64>,
}

impl Count {
    pub fn of(amount: u64) -> Self {
        Self {
            amount,
            ..Self::default()
        }
    }
}

impl Builder {
    /// Returns a builder that adds to `profile`, whose first run has no values yet.
    pub fn new(profile: Profile) -> Self {
        let labels = profile.labels.entries();
        Self {
            labels: labels.map(|(id, labels)| (labels.clone(), id)).collect(),
            profile,
            modules: FxHashMap::default(),
            locations: FxHashMap::default(),
            locations_without_offset: FxHashMap::default(),
            stacks: FxHashMap::default(),
            rows: FxHashMap::default(),
        }
    }

    /// Copies of one build are one module.
    pub fn module(&mut self, module: &Module) -> ModuleId {
        *self
            .modules
            .entry(module.id.clone())
            .or_insert_with(|| self.profile.modules.push(module.clone()))
    }

    pub fn known_module(&self, id: &str) -> Option<ModuleId> {
        self.modules.get(id).copied()
    }

    /// No other module may have the new id.
    pub fn rename_module(&mut self, module: ModuleId, id: String) {
        self.modules.remove(&std::mem::replace(
            &mut self.profile.modules[module].id,
            id.clone(),
        ));
        self.modules.insert(id, module);
    }

    pub fn location(
        &mut self,
        module: ModuleId,
        offset: FileOffset,
        address: Option<ElfAddr>,
    ) -> LocationId {
        let new = || Location {
            module,
            offset: Some(offset),
            address,
            frames: vec![Frame::default()],
            miss: None,
        };
        *self
            .locations
            .entry((module, offset))
            .or_insert_with(|| self.profile.locations.push(new()))
    }

    /// A location of which only the frames are known.
    pub fn location_of_frames(&mut self, module: ModuleId, frames: Vec<Frame>) -> LocationId {
        *self
            .locations_without_offset
            .entry((module, frames))
            .or_insert_with_key(|(_, frames)| {
                let frames = frames.clone();
                self.profile.locations.push(Location {
                    module,
                    offset: None,
                    address: None,
                    frames,
                    miss: None,
                })
            })
    }

    pub fn stack(&mut self, caller: Option<StackId>, location: LocationId) -> StackId {
        let node = StackNode { location, caller };
        *self
            .stacks
            .entry(node)
            .or_insert_with(|| self.profile.stacks.push(node))
    }

    pub fn labels(&mut self, labels: Vec<Label>) -> LabelsId {
        *self
            .labels
            .entry(labels)
            .or_insert_with_key(|labels| self.profile.labels.push(labels.clone()))
    }

    pub fn run(&mut self) -> &mut Run {
        &mut self.profile.runs[0]
    }

    /// The values, one for each metric, to add to.
    pub fn values(&mut self, key: Key) -> &mut [u64] {
        let first = self.row(key);
        let columns = self.profile.metrics.len();
        &mut self.run().samples.values[first..][..columns]
    }

    pub fn add(&mut self, key: Key, metric: usize, count: Count) {
        if count.amount == 0 {
            return;
        }
        let cell = self.row(key) + metric;
        let Run {
            samples: Samples {
                values, variances, ..
            },
            timeline,
            ..
        } = self.run();
        values[cell] = values[cell].saturating_add(count.amount);
        if let Some(variance) = variances.get_mut(cell) {
            *variance += count.variance;
        }
        if let Some((timeline, time)) = timeline.as_mut().zip(count.time) {
            timeline.add(time, cell, count.amount, values.len());
        }
    }

    /// Notes a change in the key's live bytes, if the run has a timeline.
    pub fn add_live(&mut self, key: Key, time: u64, bytes: i64) {
        if bytes != 0 && self.run().timeline.is_some() {
            let sample = self.row(key) / self.profile.metrics.len();
            let Run {
                samples, timeline, ..
            } = self.run();
            timeline
                .iter_mut()
                .for_each(|timeline| timeline.add_live(time, sample, bytes, samples.values.len()));
        }
    }

    /// As `add`, for an amount of nanoseconds that ended at the count's time.
    pub fn add_span(&mut self, key: Key, metric: usize, count: Count) {
        let Count {
            mut amount,
            mut variance,
            time: Some(mut end),
        } = count
        else {
            return self.add(key, metric, count);
        };
        while amount != 0 {
            let step = self
                .run()
                .timeline
                .as_ref()
                .map_or(u64::MAX, |timeline| timeline.step);
            let time = end.saturating_sub(1);
            let part = if time < step {
                amount
            } else {
                amount.min(time % step + 1)
            };
            self.add(
                key,
                metric,
                Count {
                    amount: part,
                    variance: std::mem::take(&mut variance),
                    time: Some(time),
                },
            );
            amount = amount - part;
            end = end.saturating_sub(part);
        }
    }

    fn row(&mut self, key: Key) -> usize {
        *self.rows.entry(key).or_insert_with(|| {
            let Profile { runs, metrics, .. } = &mut self.profile;
            let Samples {
                keys,
                values,
                variances,
            } = &mut runs[0].samples;
            keys.push(key);
            values.resize(keys.len() * metrics.len(), 0);
            if metrics.iter().any(|metric| metric.accuracy.has_variances()) {
                variances.resize(values.len(), 0.0);
            }
            values.len() - metrics.len()
        })
    }

    pub fn finish(mut self) -> Profile {
        self.profile
            .runs
            .iter_mut()
            .flat_map(|run| &mut run.timeline)
            .for_each(|timeline| timeline.tidy());
        self.profile
    }
}

/// Adds function names and source files to a profile, unless it has them.
pub struct Names {
    functions: FxHashMap<Function, FunctionId>,
    files: FxHashMap<(ModuleId, BString), FileId>,
}

impl Names {
    pub fn of(profile: &Profile) -> Self {
        Self {
            functions: profile
                .functions
                .entries()
                .map(|(id, function)| {
                    (
                        Function {
                            parameters: None,
                            ..function.clone()
                        },
                        id,
                    )
                })
                .collect(),
            files: profile
                .files
                .entries()
                .map(|(id, file)| ((file.module, file.path.clone()), id))
                .collect(),
        }
    }

    /// The id of a function of which only the name is known.
    pub fn function_named(&mut self, profile: &mut Profile, name: &str) -> FunctionId {
        self.function(profile, Function::named(name))
    }

    /// The id of a function, which is added to the profile at the first call.
    pub fn function(&mut self, profile: &mut Profile, function: Function) -> FunctionId {
        // The parameters are shown or not by what else the profile holds, so they are no part of the identity.
        let identity = Function {
            parameters: None,
            ..function
        };
        *self
            .functions
            .entry(identity)
            .or_insert_with_key(|function| profile.functions.push(function.clone()))
    }

    pub fn file(
        &mut self,
        profile: &mut Profile,
        module: ModuleId,
        spelling: &[u8],
        md5: Option<&[u8]>,
    ) -> FileId {
        let id = *self
            .files
            .entry((module, path::normalize(spelling)))
            .or_insert_with_key(|(_, path)| {
                profile.files.push(SourceFile {
                    module,
                    path: path.clone(),
                    spelling: spelling.into(),
                    md5: None,
                    origin: Origin::Missing,
                    found_at: None,
                    text: None,
                    is_own: None,
                })
            });
        let known = &mut profile.files[id].md5;
        if known.is_none() {
            *known = md5.map(BString::from);
        }
        id
    }
}
