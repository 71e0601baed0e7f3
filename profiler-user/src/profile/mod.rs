//! The one model: values of named metrics at stacks of (module, file offset).
//!
//! Every capture yields a [`Profile`] and everything else reads one. These
//! types are also the saved format, so a field may be added, with a default,
//! but never renamed or removed.

mod address;
mod builder;
pub mod flow;
mod heap;
pub mod path;
mod run;
mod table;
pub mod text;
mod validate;

pub use address::{ElfAddr, FileOffset, RuntimeAddr};
pub use builder::{Builder, Names};
pub use flow::Flow;
pub use heap::HeapHistory;
pub use run::Ending;
pub use table::{FileId, FunctionId, Id, LocationId, ModuleId, StackId, Table, ThreadId};

use bstr::{BStr, BString, ByteSlice};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub collector: Collector,
    /// What was profiled, for display.
    pub title: String,
    /// Whether stacks go beyond the hit itself.
    pub has_callers: bool,
    pub metrics: Vec<Metric>,
    pub modules: Table<ModuleId, Module>,
    pub functions: Table<FunctionId, String>,
    pub files: Table<FileId, SourceFile>,
    pub locations: Table<LocationId, Location>,
    pub stacks: Table<StackId, StackNode>,
    pub threads: Table<ThreadId, Thread>,
    pub samples: Vec<Sample>,
    #[serde(default)]
    pub flow: Option<Flow>,
    #[serde(default)]
    pub heap: Option<HeapHistory>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Collector {
    #[default]
    Bpf,
    Perf,
    Uprobe,
    Trace,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    pub unit: String,
    /// The margin shows the sum of the metrics that have this set.
    pub in_margin: bool,
    /// Present when the values are counts of samples, and so are noisy.
    pub period: Option<Period>,
    /// Amounts that belong to no location.
    pub kernel: u64,
    pub unknown: u64,
    pub lost: u64,
}

impl Metric {
    /// A metric that is counted in full rather than sampled.
    pub fn exact(name: &str, unit: &str, in_margin: bool) -> Self {
        Self { name: name.to_owned(), unit: unit.to_owned(), in_margin, period: None, kernel: 0, unknown: 0, lost: 0 }
    }
}

/// What one sample stands for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    /// Of CPU time.
    Nanoseconds(u64),
    Events(u64),
    /// The kernel varied the period to take this many samples a second.
    Hertz(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// Lowercase hex: the build-id, or a hash where there is none.
    pub id: String,
    pub has_build_id: bool,
    /// As the profiled process saw it, or a label such as `[vdso]`.
    pub path: BString,
}

impl Module {
    pub fn name(&self) -> &BStr {
        path::file_name(&self.path).as_bstr()
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        hex::decode(&self.id).ok().filter(|_| self.has_build_id)
    }
}

/// One source file of one module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    pub module: ModuleId,
    /// From the debuginfo, with `.` and `..` folded away.
    pub path: BString,
    /// As the debuginfo spells it, which matters where `..` follows a symlink.
    pub spelling: BString,
    /// The compiler's checksum of the text.
    pub md5: Option<BString>,
    pub origin: Origin,
    /// Where the text was read from, if from this machine.
    pub found_at: Option<BString>,
    pub text: Option<BString>,
}

impl SourceFile {
    /// Each line with its ending; none if there is no text.
    pub fn lines(&self) -> Vec<&[u8]> {
        self.text.as_ref().map_or_else(Vec::new, |text| text::lines(&self.path, text))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Local,
    Debuginfod,
    Missing,
    /// Found, but changed since the build.
    Stale,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub module: ModuleId,
    /// For a caller, one byte before the return address: inside the call.
    pub offset: FileOffset,
    /// Absent when the mapped file could not be read.
    pub address: Option<ElfAddr>,
    /// Innermost inlined function first. Never empty.
    pub frames: Vec<Frame>,
}

impl Location {
    /// Whether debuginfo has spoken about this location.
    pub fn is_resolved(&self) -> bool {
        self.frames.iter().any(|frame| frame.file.is_some())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<FunctionId>,
    pub file: Option<FileId>,
    /// Counted from 1; 0 where the compiler gave none.
    pub line: u32,
}

impl Frame {
    pub fn source_line(&self) -> Option<(FileId, u32)> {
        self.file.filter(|_| self.line != 0).map(|file| (file, self.line))
    }
}

/// Stacks form a tree, and a caller always comes before what it called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackNode {
    pub location: LocationId,
    pub caller: Option<StackId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub stack: StackId,
    pub thread: ThreadId,
    /// Why the stack stops short of the thread's entry, if it does.
    pub cut: Option<Cut>,
    /// One for each metric.
    pub values: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    /// The stack is deeper than what was copied of it.
    CopySize,
    /// Some code on it has no usable unwind information.
    Unwind,
}

impl Profile {
    /// The locations of a stack, leaf first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(Some(stack), |&id| self.stacks[id].caller).map(|id| self.stacks[id].location)
    }

    pub fn function_name(&self, function: Option<FunctionId>) -> &str {
        function.map_or("[unknown]", |id| &self.functions[id])
    }

    /// The sum of `values` over the metrics shown in the margin.
    pub fn margin(&self, values: &[u64]) -> u64 {
        self.metrics.iter().zip(values).filter(|(metric, _)| metric.in_margin).map(|(_, value)| value).sum()
    }

    /// The margin's sum of one of the amounts that belong to no location.
    pub fn margin_of(&self, amount: impl Fn(&Metric) -> u64) -> u64 {
        self.metrics.iter().filter(|metric| metric.in_margin).map(amount).sum()
    }

    /// The margin's sum over all samples: what percentages are of.
    pub fn known(&self) -> u64 {
        self.samples.iter().map(|sample| self.margin(&sample.values)).sum()
    }

    /// Everything counted under a metric, at a location or not.
    pub fn total(&self, metric: usize) -> u64 {
        let Metric { kernel, unknown, lost, .. } = self.metrics[metric];
        self.located(metric) + kernel + unknown + lost
    }

    /// What was counted under a metric at some location.
    pub fn located(&self, metric: usize) -> u64 {
        self.samples.iter().map(|sample| sample.values[metric]).sum()
    }
}
