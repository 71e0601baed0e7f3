//! The one model: runs, each with values of metrics at stacks of (module, file offset).
//!
//! Every collector yields a [`Profile`], and everything else reads one. A profile says what its numbers
//! mean, so no reader needs to know what made it. It holds what was measured and nothing of how that is
//! shown: frames belong to their address, and charging a cost to another frame is the job of a view.
//! The saved formats have types of their own, in `store`.

mod address;
mod builder;
mod caches;
mod code;
pub mod example;
pub mod flow;
mod focus;
pub mod function;
pub mod heap;
mod kernel;
pub mod library;
mod losses;
mod metric;
pub mod path;
mod process;
mod run;
mod samples;
mod shares;
mod table;
pub mod text;
mod timeline;
mod validate;
pub mod wall;
mod wildcard;

pub use address::{ElfAddr, FileOffset, RuntimeAddr};
pub use builder::{Builder, Count, Names};
pub use caches::{CacheLevel, CacheTotals};
pub use code::{Frame, Location, Miss, Module, ModuleKind, Origin, SourceFile, StackNode};
pub use flow::Flow;
pub use focus::FocusRules;
pub use function::{Function, names_function};
pub use heap::HeapHistory;
pub use losses::{lost_allocations, lost_samples};
pub use metric::{Accuracy, Attribution, Combine, Metric, MetricWords, Period, Role, Unit};
pub use process::{Process, Thread};
pub use run::{Ending, Run};
pub use samples::{Key, Label, LabelValue, Place, Sample, Samples, Truncation};
pub use shares::Shares;
pub use table::{
    FileId, FunctionId, Id, LabelsId, LocationId, ModuleId, ProcessId, StackId, Table, ThreadId,
};
pub use timeline::{FIRST_STEP, LiveChange, TimeRow, Timeline};
pub use wildcard::wildcard;

use indexmap::IndexSet;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// One, unless profiles were merged.
    pub runs: Vec<Run>,
    pub metrics: Vec<Metric>,
    /// The metrics whose sum the margin shows when the reader names none.
    pub margin: Vec<usize>,
    /// The metric that rankings then go by, if that is not the first of the margin.
    pub ranked: Option<usize>,
    /// Whether it was read from a file that may be someone else's, so that its source paths cannot be trusted.
    /// No format stores this.
    pub is_from_elsewhere: bool,
    pub focus: FocusRules,
    pub modules: Table<ModuleId, Module>,
    pub functions: Table<FunctionId, Function>,
    pub files: Table<FileId, SourceFile>,
    pub locations: Table<LocationId, Location>,
    pub stacks: Table<StackId, StackNode>,
    pub threads: Table<ThreadId, Thread>,
    pub processes: Table<ProcessId, Process>,
    pub labels: Table<LabelsId, Vec<Label>>,
    pub flow: Option<Flow>,
    pub heap: Option<HeapHistory>,
}

impl Profile {
    /// With nothing counted yet. The run measures all of `metrics`.
    pub fn of_run(run: Run, metrics: Vec<Metric>, margin: Vec<usize>) -> Self {
        let runs = vec![Run {
            metrics: (0..metrics.len()).collect(),
            ..run
        }];
        Self {
            runs,
            metrics,
            margin,
            ..Self::default()
        }
    }

    /// What was profiled, for display. Every output shows the title, so it also says if totals are incomplete.
    pub fn title(&self) -> String {
        self.title_without_mark() + self.incomplete_mark()
    }

    pub fn title_without_mark(&self) -> String {
        let titles: IndexSet<&str> = self.runs.iter().map(|run| run.title.as_str()).collect();
        Vec::from_iter(titles).join(" + ")
    }

    /// What follows a title or a total if part of the target is missing from some run, and otherwise nothing.
    pub fn incomplete_mark(&self) -> &'static str {
        if self.runs.iter().any(|run| run.is_incomplete) {
            " (incomplete)"
        } else {
            ""
        }
    }

    /// Whether part of the target is known to be missing from the metric's total.
    pub fn is_incomplete(&self, metric: usize) -> bool {
        self.runs
            .iter()
            .any(|run| run.is_incomplete && run.metrics.contains(&metric))
    }

    pub fn has_callers(&self) -> bool {
        self.runs.iter().any(|run| run.has_callers)
    }

    /// Those of all runs, each once.
    pub fn warnings(&self) -> IndexSet<&str> {
        self.runs
            .iter()
            .flat_map(|run| &run.warnings)
            .map(String::as_str)
            .collect()
    }

    pub fn metric_named(&self, name: &str) -> Option<usize> {
        self.metrics.iter().position(|metric| metric.name == name)
    }

    /// The locations of a stack, leaf first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        self.nodes(stack).map(|id| self.stacks[id].location)
    }

    /// A stack, its caller's, and so on.
    pub fn nodes(&self, stack: StackId) -> impl Iterator<Item = StackId> {
        std::iter::successors(Some(stack), |&id| self.stacks[id].caller)
    }

    /// The name of a frame's function, without parameters.
    pub fn function_name(&self, function: Option<FunctionId>) -> &str {
        function.map_or("[unknown]", |id| &self.functions[id].name)
    }
}
