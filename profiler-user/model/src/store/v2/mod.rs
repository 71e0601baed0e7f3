//! Format 2 of the saved profile, which is the one that lineheat writes.

mod caches;
mod events;
mod functions;
mod processes;
mod run;
mod usage;

use super::records::{Flow, Frame, HeapHistory, Period, SourceFile, id, index, stored_enum};
use crate::profile::{self as model, ElfAddr, FileOffset, Unit};
use bstr::BString;
use functions::Declaration;
use processes::{Process, Thread};
use run::Run;
use serde::{Deserialize, Serialize, Serializer};

/// The top-level map. `Runs` and `Locations` are lists. They are type parameters because they are
/// large: when a file is written, each of their entries is converted only as it is needed.
#[derive(Serialize, Deserialize)]
pub struct Profile<'a, Runs, Locations> {
    metrics: Vec<Metric>,
    margin: Vec<usize>,
    #[serde(default)]
    ranked: Option<usize>,
    #[serde(default)]
    focus: FocusRules,
    modules: Vec<Module>,
    functions: Vec<String>,
    /// One for each of `functions`. Earlier releases wrote `start_lines` in its place.
    #[serde(default)]
    declarations: Vec<Declaration>,
    /// A function, a file, and the line at which the function starts in that file.
    #[serde(default, skip_serializing)]
    start_lines: Vec<(u32, u32, u32)>,
    files: Vec<SourceFile<'a>>,
    locations: Locations,
    stacks: Stacks,
    threads: Vec<Thread>,
    #[serde(default)]
    processes: Vec<Process>,
    labels: Vec<Vec<Label>>,
    runs: Runs,
    flow: Option<Flow>,
    heap: Option<HeapHistory>,
}

/// The top-level map as it is read.
pub type ReadProfile = Profile<'static, Vec<Run>, Vec<Location>>;

/// A list that is written from an iterator.
struct Lazy<Make>(Make);

impl<Make: Fn() -> Rows, Rows: Iterator<Item: Serialize>> Serialize for Lazy<Make> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

/// Returns the profile in its stored form.
pub fn of(profile: &model::Profile) -> impl Serialize {
    let (location, caller) = profile
        .stacks
        .iter()
        .map(|node| (index(node.location), node.caller.map(index)))
        .unzip();
    Profile {
        metrics: profile.metrics.iter().map(Into::into).collect(),
        margin: profile.margin.clone(),
        ranked: profile.ranked,
        focus: profile.focus.clone().into(),
        modules: profile.modules.iter().map(Into::into).collect(),
        functions: profile
            .functions
            .iter()
            .map(|function| function.name.clone())
            .collect(),
        declarations: profile.functions.iter().map(Declaration::from).collect(),
        start_lines: Vec::new(),
        processes: profile.processes.iter().map(Process::from).collect(),
        files: profile.files.iter().map(Into::into).collect(),
        locations: Lazy(|| profile.locations.iter().map(Location::from)),
        stacks: Stacks { location, caller },
        threads: profile.threads.iter().map(Into::into).collect(),
        labels: profile
            .labels
            .iter()
            .map(|labels| labels.iter().map(Into::into).collect())
            .collect(),
        runs: Lazy(|| profile.runs.iter().map(Run::from)),
        flow: profile.flow.as_ref().map(Into::into),
        heap: profile.heap.as_ref().map(Into::into),
    }
}

impl ReadProfile {
    pub fn into_model(self) -> Result<model::Profile, &'static str> {
        let Stacks { location, caller } = self.stacks;
        if location.len() != caller.len() {
            return Err("a stack is malformed");
        }
        let node = |(location, caller): (u32, Option<u32>)| model::StackNode {
            location: id(location),
            caller: caller.map(id),
        };
        let mut profile = model::Profile {
            runs: self
                .runs
                .into_iter()
                .map(Run::into_model)
                .collect::<Result<_, _>>()?,
            metrics: self.metrics.into_iter().map(Into::into).collect(),
            margin: self.margin,
            ranked: self.ranked,
            is_from_elsewhere: false,
            focus: self.focus.into(),
            modules: self.modules.into_iter().map(Into::into).collect(),
            functions: functions::join(self.functions, self.declarations)?,
            processes: self.processes.into_iter().map(Into::into).collect(),
            files: self.files.into_iter().map(Into::into).collect(),
            locations: self.locations.into_iter().map(Into::into).collect(),
            stacks: location.into_iter().zip(caller).map(node).collect(),
            threads: self.threads.into_iter().map(Into::into).collect(),
            labels: self
                .labels
                .into_iter()
                .map(|labels| labels.into_iter().map(Into::into).collect())
                .collect(),
            flow: self.flow.map(Into::into),
            heap: self.heap.map(Into::into),
        };
        functions::split_namesakes(&mut profile, &self.start_lines)?;
        Ok(profile)
    }
}

stored_enum!(Combine { Sum, Maximum });
stored_enum!(ModuleKind {
    File,
    Generated,
    Supplied,
    Kernel
});
stored_enum!(Miss {
    NoDebuginfo,
    DamagedDebuginfo,
    UnreadableBinary
});

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Attribution {
    Leaf,
    Requester,
}

impl From<model::Attribution> for Attribution {
    fn from(attribution: model::Attribution) -> Self {
        match attribution {
            model::Attribution::Leaf => Self::Leaf,
            model::Attribution::AllocationSite => Self::Requester,
        }
    }
}

impl From<Attribution> for model::Attribution {
    fn from(stored: Attribution) -> Self {
        match stored {
            Attribution::Leaf => Self::Leaf,
            Attribution::Requester => Self::AllocationSite,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct FocusRules {
    own: bool,
    directories: Vec<BString>,
    skip: Vec<String>,
}

impl From<model::FocusRules> for FocusRules {
    fn from(source: model::FocusRules) -> Self {
        Self {
            own: source.own,
            directories: source.directories,
            skip: source.skip,
        }
    }
}

impl From<FocusRules> for model::FocusRules {
    fn from(source: FocusRules) -> Self {
        Self {
            own: source.own,
            directories: source.directories,
            skip: source.skip,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Metric {
    name: String,
    unit: String,
    accuracy: Accuracy,
    combine: Combine,
    charging: Attribution,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Accuracy {
    Exact,
    Sampled(Period),
    Weighted { samples: u64, events: u64 },
    Apportioned,
    Estimated { sample_bytes: u64 },
}

impl From<&model::Metric> for Metric {
    fn from(metric: &model::Metric) -> Self {
        let accuracy = match metric.accuracy {
            model::Accuracy::Exact => Accuracy::Exact,
            model::Accuracy::Apportioned => Accuracy::Apportioned,
            model::Accuracy::Sampled(period) => Accuracy::Sampled(period.into()),
            model::Accuracy::Weighted { samples, events } => Accuracy::Weighted { samples, events },
            model::Accuracy::Estimated { sample_bytes } => Accuracy::Estimated { sample_bytes },
        };
        let name = metric.name.clone();
        let unit = metric.unit.name().to_owned();
        Self {
            name,
            unit,
            accuracy,
            combine: metric.combine.into(),
            charging: metric.attribution.into(),
        }
    }
}

impl From<Metric> for model::Metric {
    fn from(source: Metric) -> Self {
        let accuracy = match source.accuracy {
            Accuracy::Exact => model::Accuracy::Exact,
            Accuracy::Apportioned => model::Accuracy::Apportioned,
            Accuracy::Sampled(period) => model::Accuracy::Sampled(period.into()),
            Accuracy::Weighted { samples, events } => model::Accuracy::Weighted { samples, events },
            Accuracy::Estimated { sample_bytes } => model::Accuracy::Estimated { sample_bytes },
        };
        Self {
            name: source.name,
            unit: Unit::named(&source.unit),
            accuracy,
            combine: source.combine.into(),
            attribution: source.charging.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Module {
    id: String,
    has_build_id: bool,
    path: BString,
    kind: ModuleKind,
}

impl From<&model::Module> for Module {
    fn from(module: &model::Module) -> Self {
        let model::Module {
            id,
            has_build_id,
            path,
            kind,
        } = module.clone();
        Self {
            id,
            has_build_id,
            path,
            kind: kind.into(),
        }
    }
}

impl From<Module> for model::Module {
    fn from(source: Module) -> Self {
        Self {
            id: source.id,
            has_build_id: source.has_build_id,
            path: source.path,
            kind: source.kind.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Location {
    module: u32,
    offset: Option<u64>,
    address: Option<u64>,
    frames: Vec<Frame>,
    miss: Option<Miss>,
}

impl From<&model::Location> for Location {
    fn from(location: &model::Location) -> Self {
        Self {
            module: index(location.module),
            offset: location.offset.map(|offset| offset.0),
            address: location.address.map(|address| address.0),
            frames: location.frames.iter().map(Into::into).collect(),
            miss: location.miss.map(Into::into),
        }
    }
}

impl From<Location> for model::Location {
    fn from(location: Location) -> Self {
        Self {
            module: id(location.module),
            offset: location.offset.map(FileOffset),
            address: location.address.map(ElfAddr),
            frames: location.frames.iter().map(Into::into).collect(),
            miss: location.miss.map(Into::into),
        }
    }
}

/// The tree of stacks, stored by column.
#[derive(Serialize, Deserialize)]
struct Stacks {
    location: Vec<u32>,
    caller: Vec<Option<u32>>,
}

#[derive(Serialize, Deserialize)]
struct Label {
    name: String,
    value: LabelValue,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LabelValue {
    Text(String),
    Number(i64),
    Stack(u32),
}

impl From<&model::Label> for Label {
    fn from(label: &model::Label) -> Self {
        let value = match label.value.clone() {
            model::LabelValue::Text(text) => LabelValue::Text(text),
            model::LabelValue::Number(number) => LabelValue::Number(number),
            model::LabelValue::Stack(stack) => LabelValue::Stack(index(stack)),
        };
        Self {
            name: label.name.clone(),
            value,
        }
    }
}

impl From<Label> for model::Label {
    fn from(Label { name, value }: Label) -> Self {
        let value = match value {
            LabelValue::Text(text) => model::LabelValue::Text(text),
            LabelValue::Number(number) => model::LabelValue::Number(number),
            LabelValue::Stack(stack) => model::LabelValue::Stack(id(stack)),
        };
        Self { name, value }
    }
}
