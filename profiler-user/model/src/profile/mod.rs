//! A profile: one or more runs, each with the values of some metrics at call stacks.
//!
//! Every source yields a [`Profile`], and every output reads one. The rows of its tables refer to
//! each other by ids: a sample has a stack, a stack is a chain of locations, and a location is an
//! address in a module, with a frame for each function that is inlined there.
//!
//! A profile holds what was measured, and nothing of how it is shown. Moving a cost to another frame
//! is the job of a view, in the analysis crate. The saved formats have types of their own, in
//! [`store`](crate::store).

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
mod usage;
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
pub use usage::{Throttling, Transfers, Usage};
pub use wildcard::wildcard;

use indexmap::IndexSet;

/// The measurements of some runs, with the code and the threads that they are of.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// The runs. There is one, unless profiles were merged or a command was repeated.
    pub runs: Vec<Run>,
    /// The metrics of all runs.
    pub metrics: Vec<Metric>,
    /// The indices of the metrics whose sum stands beside each line of an annotated source.
    pub margin: Vec<usize>,
    /// The index of the metric that rankings go by, if that is not the first one of `margin`.
    pub ranked: Option<usize>,
    /// Whether the profile was read from a file that may be someone else's, so that its source paths
    /// cannot be trusted. No format stores this.
    pub is_from_elsewhere: bool,
    /// The rules by which readers attribute costs, unless they are given others.
    pub focus: FocusRules,
    /// The binaries, and the other regions of code.
    pub modules: Table<ModuleId, Module>,
    /// The functions.
    pub functions: Table<FunctionId, Function>,
    /// The source files. A file is listed once for each module that was built from it.
    pub files: Table<FileId, SourceFile>,
    /// The addresses that are on some stack.
    pub locations: Table<LocationId, Location>,
    /// The call stacks, as a tree. The id of a stack is that of its innermost node.
    pub stacks: Table<StackId, StackNode>,
    /// The threads. A thread is listed once for each name that it had.
    pub threads: Table<ThreadId, Thread>,
    /// The processes. A process is listed again after each exec.
    pub processes: Table<ProcessId, Process>,
    /// The distinct sets of labels that samples have.
    pub labels: Table<LabelsId, Vec<Label>>,
    /// The counts and the control flow that `times` measured.
    pub flow: Option<Flow>,
    /// The size over time of the heap that `heap` measured.
    pub heap: Option<HeapHistory>,
}

impl Profile {
    /// Returns a profile with one run, which measures all of `metrics` and has counted nothing yet.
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

    /// Describes what was profiled. Every output shows the title, so it also says if totals are incomplete.
    pub fn title(&self) -> String {
        self.title_without_mark() + self.incomplete_mark()
    }

    /// Returns the [title](Self::title) without the [mark](Self::incomplete_mark).
    pub fn title_without_mark(&self) -> String {
        let titles: IndexSet<&str> = self.runs.iter().map(|run| run.title.as_str()).collect();
        Vec::from_iter(titles).join(" + ")
    }

    /// Returns the text that follows a title or a total. It is empty unless part of the target is
    /// missing from some run.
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

    /// Whether any run recorded call stacks.
    pub fn has_callers(&self) -> bool {
        self.runs.iter().any(|run| run.has_callers)
    }

    /// Returns the distinct warnings of all runs.
    pub fn warnings(&self) -> IndexSet<&str> {
        self.runs
            .iter()
            .flat_map(|run| &run.warnings)
            .map(String::as_str)
            .collect()
    }

    /// Returns the index of the metric with this name.
    pub fn metric_named(&self, name: &str) -> Option<usize> {
        self.metrics.iter().position(|metric| metric.name == name)
    }

    /// Lists the locations of a stack, innermost first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        self.nodes(stack).map(|id| self.stacks[id].location)
    }

    /// Lists a stack's own node, then its caller's, and so on up to the root.
    pub fn nodes(&self, stack: StackId) -> impl Iterator<Item = StackId> {
        std::iter::successors(Some(stack), |&id| self.stacks[id].caller)
    }

    /// Returns a frame's function, unless it is unknown or stripped. A stripped function is named after its address.
    pub fn named_function(&self, module: ModuleId, frame: Frame) -> Option<FunctionId> {
        let is_named = |&id: &FunctionId| {
            !function::is_stand_in(&self.modules[module], &self.functions[id].name)
        };
        frame.function.filter(is_named)
    }

    /// Returns the length of all runs together, in nanoseconds.
    pub fn total_elapsed_ns(&self) -> u64 {
        self.runs
            .iter()
            .map(Run::elapsed_ns)
            .fold(0, u64::saturating_add)
    }

    /// Returns the line at which a frame's function starts in the frame's file, or 0 if that is not known.
    pub fn start_line(&self, frame: Frame) -> u32 {
        let Some(function) = frame.function else {
            return 0;
        };
        let Some(file) = frame.file else {
            return 0;
        };
        let function = &self.functions[function];
        if function.file.as_ref() == Some(&self.files[file].path) {
            function.start_line
        } else {
            0
        }
    }

    /// Returns the name of a frame's function, without parameters.
    pub fn function_name(&self, function: Option<FunctionId>) -> &str {
        function.map_or("[unknown]", |id| &self.functions[id].name)
    }
}
