//! Builds a profile in which each module, location, stack and name is stored once.

use super::{
    ElfAddr, FileId, FileOffset, Frame, Function, FunctionId, Key, Label, LabelsId, Location,
    LocationId, Module, ModuleId, Origin, Profile, Run, SourceFile, StackId, StackNode, path,
};
use bstr::BString;
use rustc_hash::FxHashMap;

/// Fills a profile whose modules, locations and stacks are empty. Values go to its first run, which
/// must measure every metric.
pub struct Builder {
    /// The profile so far.
    pub profile: Profile,
    modules: FxHashMap<String, ModuleId>,
    locations: FxHashMap<(ModuleId, FileOffset), LocationId>,
    locations_without_offset: FxHashMap<(ModuleId, Vec<Frame>), LocationId>,
    stacks: FxHashMap<StackNode, StackId>,
    labels: FxHashMap<Vec<Label>, LabelsId>,
    /// The index in the run's `values` of the first cell of each key's row.
    rows: FxHashMap<Key, usize>,
}

/// An amount to add to one value.
#[derive(Clone, Copy, Default)]
pub struct Count {
    /// The amount, in the metric's unit.
    pub amount: u64,
    /// The amount's variance. It is kept only for a metric that has variances.
    pub variance: f64,
    /// When the amount was counted, in nanoseconds since the start of the run. It is kept only if
    /// the run has a timeline.
    pub time: Option<u64>,
}

impl Count {
    /// Returns an exact amount with no time.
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

    /// Returns the id of a module, and adds the module at the first call. Copies of one build are
    /// one module.
    pub fn module(&mut self, module: &Module) -> ModuleId {
        *self
            .modules
            .entry(module.id.clone())
            .or_insert_with(|| self.profile.modules.push(module.clone()))
    }

    /// Returns the module that has this build-id or hash, if one was added.
    pub fn known_module(&self, id: &str) -> Option<ModuleId> {
        self.modules.get(id).copied()
    }

    /// Changes a module's build-id or hash. No other module may have the new one.
    pub fn rename_module(&mut self, module: ModuleId, id: String) {
        let old_id = std::mem::replace(&mut self.profile.modules[module].id, id.clone());
        self.modules.remove(&old_id);
        self.modules.insert(id, module);
    }

    /// Returns the id of the location at an offset in a module, and adds it at the first call.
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

    /// Returns the id of a location of which only the frames are known, and adds it at the first
    /// call.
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

    /// Returns the id of the stack that has `location` on top of `caller`, and adds it at the first
    /// call.
    pub fn stack(&mut self, caller: Option<StackId>, location: LocationId) -> StackId {
        let node = StackNode { location, caller };
        *self
            .stacks
            .entry(node)
            .or_insert_with(|| self.profile.stacks.push(node))
    }

    /// Returns the id of a list of labels, and adds the list at the first call.
    pub fn labels(&mut self, labels: Vec<Label>) -> LabelsId {
        *self
            .labels
            .entry(labels)
            .or_insert_with_key(|labels| self.profile.labels.push(labels.clone()))
    }

    /// Returns the run that is being filled.
    pub fn run(&mut self) -> &mut Run {
        &mut self.profile.runs[0]
    }

    /// Returns the key's values, one for each metric, so that the caller can add to them.
    pub fn values(&mut self, key: Key) -> &mut [u64] {
        let first = self.row(key);
        let columns = self.profile.metrics.len();
        &mut self.run().samples.values[first..][..columns]
    }

    /// Adds a count to the key's value of one metric.
    pub fn add(&mut self, key: Key, metric: usize, count: Count) {
        if count.amount == 0 {
            return;
        }
        let cell = self.row(key) + metric;
        let run = self.run();
        let values = &mut run.samples.values;
        values[cell] = values[cell].saturating_add(count.amount);
        if let Some(variance) = run.samples.variances.get_mut(cell) {
            *variance += count.variance;
        }
        if let Some(timeline) = &mut run.timeline
            && let Some(time) = count.time
        {
            timeline.add(time, cell, count.amount, values.len());
        }
    }

    /// Notes a change in the key's live heap bytes, if the run has a timeline.
    pub fn add_live(&mut self, key: Key, time: u64, bytes: i64) {
        if bytes == 0 || self.run().timeline.is_none() {
            return;
        }
        let sample = self.row(key) / self.profile.metrics.len();
        let run = self.run();
        if let Some(timeline) = &mut run.timeline {
            timeline.add_live(time, sample, bytes, run.samples.values.len());
        }
    }

    /// Adds an interval of `count.amount` nanoseconds that ended at `count.time`. Unlike
    /// [`add`](Self::add), this divides the amount among all the steps of the timeline that the
    /// interval covers.
    pub fn add_span(&mut self, key: Key, metric: usize, count: Count) {
        let Some(mut end) = count.time else {
            return self.add(key, metric, count);
        };
        let mut remaining = count.amount;
        let mut variance = count.variance;
        // This goes backwards from the end. The step is read each time, since adding can double it.
        while remaining != 0 {
            let timeline = self.run().timeline.as_ref();
            let step = timeline.map_or(u64::MAX, |timeline| timeline.step);
            let last_nanosecond = end.saturating_sub(1);
            let is_first_step = last_nanosecond < step;
            let amount = if is_first_step {
                remaining
            } else {
                remaining.min(last_nanosecond % step + 1)
            };
            let part = Count {
                amount,
                variance: std::mem::take(&mut variance),
                time: Some(last_nanosecond),
            };
            self.add(key, metric, part);
            remaining -= amount;
            end = end.saturating_sub(amount);
        }
    }

    /// Returns the index of the first cell of the key's row, and adds the row at the first call.
    fn row(&mut self, key: Key) -> usize {
        *self.rows.entry(key).or_insert_with(|| {
            let metrics = &self.profile.metrics;
            let samples = &mut self.profile.runs[0].samples;
            let first_cell = samples.values.len();
            samples.keys.push(key);
            samples.values.resize(first_cell + metrics.len(), 0);
            if metrics.iter().any(|metric| metric.accuracy.has_variances()) {
                samples.variances.resize(samples.values.len(), 0.0);
            }
            first_cell
        })
    }

    /// Returns the finished profile.
    pub fn finish(mut self) -> Profile {
        for run in &mut self.profile.runs {
            if let Some(timeline) = &mut run.timeline {
                timeline.tidy();
            }
        }
        self.profile
    }
}

/// Adds functions and source files to a profile, each only once.
pub struct Names {
    functions: FxHashMap<Function, FunctionId>,
    files: FxHashMap<(ModuleId, BString), FileId>,
}

impl Names {
    /// Returns an index of the functions and files that the profile already has.
    pub fn of(profile: &Profile) -> Self {
        Self {
            functions: profile
                .functions
                .entries()
                .map(|(id, function)| (identity_of(function.clone()), id))
                .collect(),
            files: profile
                .files
                .entries()
                .map(|(id, file)| ((file.module, file.path.clone()), id))
                .collect(),
        }
    }

    /// Returns the id of a function of which only the name is known.
    pub fn function_named(&mut self, profile: &mut Profile, name: &str) -> FunctionId {
        self.function(profile, Function::named(name))
    }

    /// Returns the id of a function, and adds it to the profile at the first call.
    pub fn function(&mut self, profile: &mut Profile, function: Function) -> FunctionId {
        *self
            .functions
            .entry(identity_of(function))
            .or_insert_with_key(|function| profile.functions.push(function.clone()))
    }

    /// Returns the id of a module's source file, and adds it to the profile at the first call.
    /// `spelling` is the path as the debuginfo has it.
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
                    is_unoptimised: false,
                })
            });
        let known = &mut profile.files[id].md5;
        if known.is_none() {
            *known = md5.map(BString::from);
        }
        id
    }
}

/// Removes the parameters. Whether those are shown depends on what else the profile holds, so they are
/// no part of a function's identity.
fn identity_of(function: Function) -> Function {
    Function {
        parameters: None,
        ..function
    }
}
