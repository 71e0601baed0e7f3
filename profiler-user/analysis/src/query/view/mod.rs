//! A profile as it is read: the selected samples of all runs, each attributed to a frame.
//!
//! The *margin* is the one number that stands beside a line in the files that `annotate` writes. It is the sum of some
//! metrics, with weighted ones scaled to hits. Rankings and shares go by one metric alone, the *ranked* one, since a
//! sum may mix timer ticks with page faults.

mod attribution;
mod builder;
mod compiler_made;
mod selected_run;
mod selection;
#[cfg(test)]
mod tests;

pub use attribution::{AttributedFrame, Attributor, Focus, Site, Suffix};
pub use selection::Selection;

use builder::{Peaks, ViewBuilder};
use lineheat_model::profile::{
    Accuracy, LabelsId, Module, Place, Profile, StackId, ThreadId, Truncation,
};
use rustc_hash::FxHashMap;
use std::ops;

/// The selected samples of a profile, with their totals.
#[derive(Clone)]
pub struct View {
    /// The indices of the metrics that the margin sums.
    pub margin: Vec<usize>,
    /// The index of the metric that rankings go by.
    pub ranked: usize,
    /// The files whose lines take over the cost of the other code that they call.
    pub focus: Focus,
    /// The samples that have a stack.
    pub samples: Vec<AttributedSample>,
    /// The sum of `samples`.
    pub located: Amounts,
    /// The samples that have no stack. The next three fields are their sums.
    pub stackless: Vec<StacklessSample>,
    /// The cost in the kernel that has no stack.
    pub kernel: Amounts,
    /// The cost in user code that no known mapping holds.
    pub unknown: Amounts,
    /// The cost of the samples that were lost.
    pub lost: Amounts,
    /// All of the cost, with a stack or without, divided by run and by labels.
    pub parts: FxHashMap<Part, Amounts>,
    /// The variance of `kernel` in each metric.
    pub kernel_variances: Vec<f64>,
    /// The variance of all other cost in each metric.
    pub other_variances: Vec<f64>,
    /// Whether some cost stays in a skipped function, because no caller was recorded.
    pub has_missing_callers: bool,
    /// The changes in a heap's live bytes, in order of time. The list is empty unless exactly one run has any.
    pub live: Vec<LiveBytesChange>,
    /// The selected time of the run that `live` is of, in nanoseconds.
    pub span: ops::Range<u64>,
}

/// The key of [`View::parts`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Part {
    /// The index of the run.
    pub run: u32,
    /// The labels of the samples.
    pub labels: Option<LabelsId>,
    /// Whether the cost is counted in [`View::kernel`].
    pub is_kernel: bool,
}

/// A change in the live bytes of one sample of a heap.
#[derive(Clone, Copy)]
pub struct LiveBytesChange {
    /// Nanoseconds since the start of the run.
    pub time: u64,
    /// An index into [`View::samples`].
    pub sample: usize,
    /// The bytes that were allocated, less those that were freed.
    pub bytes: i64,
}

/// The reasons for which cost is in no user code that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Unplaced {
    /// The cost arose in the kernel, and no user line that entered the kernel takes it.
    Kernel,
    /// The cost arose at an unknown stack.
    Unknown,
    /// The samples were lost.
    Lost,
}

impl Unplaced {
    /// Every reason, in the order in which outputs list them.
    pub const ALL: [Self; 3] = [Self::Kernel, Self::Unknown, Self::Lost];

    /// Returns the words that follow an amount.
    pub fn words(self) -> &'static str {
        match self {
            Self::Kernel => "in the kernel",
            Self::Unknown => "at no known stack",
            Self::Lost => "lost",
        }
    }

    /// Returns the place at which a profile holds such cost.
    pub fn place(self) -> Place {
        match self {
            Self::Kernel => Place::Kernel,
            Self::Unknown => Place::Unknown,
            Self::Lost => Place::Lost,
        }
    }
}

/// A sample that has a stack, attributed by the rule of its metrics and by `--skip`. The focus applies later.
#[derive(Clone)]
pub struct AttributedSample {
    /// The frames from the attributed one outward.
    pub frames: Suffix,
    /// The whole stack, if it starts with kernel frames that pass their cost to the line that entered the kernel.
    pub in_kernel: Option<StackId>,
    /// The index of the sample's run.
    pub run: u32,
    /// The sample's index among the selected samples of that run.
    pub row: u32,
    /// The sample's thread.
    pub thread: ThreadId,
    /// Why the stack is truncated, if it is.
    pub truncation: Option<Truncation>,
    /// The sample's labels, such as its thread state.
    pub labels: Option<LabelsId>,
    /// The sample's cost.
    pub amounts: Amounts,
    /// The variance of each metric's value. It is empty if the run has no variances.
    pub variances: Box<[f64]>,
}

/// A sample that has no stack.
#[derive(Clone)]
pub struct StacklessSample {
    /// The reason for having no stack.
    pub kind: Unplaced,
    /// The index of the sample's run.
    pub run: u32,
    /// The sample's thread, if it is known.
    pub thread: Option<ThreadId>,
    /// The sample's labels, such as its thread state.
    pub labels: Option<LabelsId>,
    /// The sample's cost.
    pub amounts: Amounts,
}

impl AttributedSample {
    fn frames_with_kernel(&self) -> Suffix {
        self.in_kernel.map_or(self.frames, Suffix::whole)
    }
}

/// A value for each metric, and the margin's sum of them. Indexing by a metric gives its value.
#[derive(Clone, Debug, PartialEq)]
pub struct Amounts {
    /// The value of each metric.
    pub values: Box<[u64]>,
    /// The number that the margin shows.
    pub margin: u64,
}

impl Amounts {
    /// Returns a zero for each of the profile's metrics.
    pub fn zero(profile: &Profile) -> Self {
        Self {
            values: vec![0; profile.metrics.len()].into(),
            margin: 0,
        }
    }

    /// Whether every metric is zero.
    pub fn is_zero(&self) -> bool {
        self.values.iter().all(|&value| value == 0)
    }
}

impl ops::Index<usize> for Amounts {
    type Output = u64;

    fn index(&self, metric: usize) -> &u64 {
        &self.values[metric]
    }
}

impl ops::AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, other: &Self) {
        for (sum, value) in self.values.iter_mut().zip(&other.values) {
            *sum += value;
        }
        self.margin += other.margin;
    }
}

impl View {
    /// Selects and attributes the samples. The view has no focus yet, since that can depend on where sources are found.
    pub fn of(profile: &Profile, selection: &Selection) -> Self {
        Self::skipping(profile, selection, &[])
    }

    /// Like [`of`](Self::of), but the cost of the functions that match `skip` goes to their callers.
    pub fn skipping(profile: &Profile, selection: &Selection, skip: &[String]) -> Self {
        ViewBuilder::build(profile, selection, skip, Peaks::OfHighestRun)
    }

    /// Keeps the heap peak of every run, for a reader that selects further and then finds the highest itself.
    pub fn with_every_peak(profile: &Profile, selection: &Selection) -> Self {
        ViewBuilder::build(profile, selection, &profile.focus.skip, Peaks::OfEveryRun)
    }

    /// Returns a copy with less of one metric. `reduction` is given a sample's run, labels and amount, and returns how
    /// much of the amount to take away.
    pub(super) fn reduced(
        &self,
        metric: usize,
        reduction: impl Fn(u32, Option<LabelsId>, u64) -> u64,
    ) -> Self {
        let mut view = self.clone();
        let mut reduce = |part: Part, amounts: &mut Amounts, sum: &mut Amounts| {
            let taken = reduction(part.run, part.labels, amounts[metric]);
            amounts.values[metric] -= taken;
            sum.values[metric] -= taken;
            if let Some(in_part) = view.parts.get_mut(&part) {
                in_part.values[metric] -= taken;
            }
        };
        for sample in &mut view.samples {
            let part = Part {
                run: sample.run,
                labels: sample.labels,
                is_kernel: false,
            };
            reduce(part, &mut sample.amounts, &mut view.located);
        }
        for sample in &mut view.stackless {
            let part = Part {
                run: sample.run,
                labels: sample.labels,
                is_kernel: sample.kind == Unplaced::Kernel,
            };
            let sum = match sample.kind {
                Unplaced::Kernel => &mut view.kernel,
                Unplaced::Unknown => &mut view.unknown,
                Unplaced::Lost => &mut view.lost,
            };
            reduce(part, &mut sample.amounts, sum);
        }
        view
    }

    /// Returns the samples that have some of a metric.
    pub fn samples_with(&self, metric: usize) -> impl Iterator<Item = &AttributedSample> {
        self.samples
            .iter()
            .filter(move |sample| sample.amounts[metric] != 0)
    }

    /// Returns all that was counted in a metric, with a stack or without.
    pub fn total(&self, metric: usize) -> u64 {
        self.located[metric] + self.kernel[metric] + self.unknown[metric] + self.lost[metric]
    }

    /// Returns the amount that a metric's shares are of, in every output.
    pub fn whole(&self, profile: &Profile, metric: usize) -> u64 {
        if self.shares_include_unplaced(profile, metric) {
            self.total(metric)
        } else {
            self.located[metric]
        }
    }

    /// Whether shares are also of the cost that has no stack. That holds for wall time, which must add up to the time
    /// that passed. Samples follow stap-profile-annotate, whose shares are of the hits in user code.
    pub fn shares_include_unplaced(&self, profile: &Profile, metric: usize) -> bool {
        profile.metrics[metric].accuracy == Accuracy::Apportioned
    }

    /// Returns the amount that the shares of margins are of.
    pub fn whole_margin(&self, profile: &Profile) -> u64 {
        let without_stack = |&metric: &usize| self.whole(profile, metric) - self.located[metric];
        self.located.margin + self.margin.iter().map(without_stack).sum::<u64>()
    }

    /// Returns the cost that has no stack for one reason.
    pub fn without_stack(&self, kind: Unplaced) -> &Amounts {
        match kind {
            Unplaced::Kernel => &self.kernel,
            Unplaced::Unknown => &self.unknown,
            Unplaced::Lost => &self.lost,
        }
    }

    pub(super) fn without_stack_mut(&mut self, kind: Unplaced) -> &mut Amounts {
        match kind {
            Unplaced::Kernel => &mut self.kernel,
            Unplaced::Unknown => &mut self.unknown,
            Unplaced::Lost => &mut self.lost,
        }
    }

    /// Returns all cost that is in no known user code for one reason. That is the cost without a stack, and the cost
    /// that is attributed to a module such as `[kernel]`, which stands for the reason.
    pub fn unplaced(&self, profile: &Profile, kind: Unplaced) -> Amounts {
        let mut sum = self.without_stack(kind).clone();
        let stands_for_reason = |module: &Module| module.stands_for() == Some(kind.place());
        if profile.modules.iter().any(stands_for_reason) {
            for sample in &self.samples {
                let attributed = self.sites(profile, sample).next();
                if attributed.is_some_and(|site| stands_for_reason(&profile.modules[site.module])) {
                    sum += &sample.amounts;
                }
            }
        }
        sum
    }

    /// Returns how much of a metric is in stacks that are truncated for one reason.
    pub fn truncated(&self, truncation: Truncation, metric: usize) -> u64 {
        let truncated = self
            .samples
            .iter()
            .filter(|sample| sample.truncation == Some(truncation));
        truncated.map(|sample| sample.amounts[metric]).sum()
    }

    /// Returns all of a sample's frames, whatever the focus. The kernel's frames come first.
    pub fn all_sites<'a>(
        profile: &'a Profile,
        sample: &AttributedSample,
    ) -> impl Iterator<Item = Site> + use<'a> {
        sample.frames_with_kernel().sites(profile)
    }

    /// Like [`sites`](Self::sites), but starts with the kernel's frames unless the focus has moved the cost.
    pub fn sites_with_kernel<'a>(
        &self,
        profile: &'a Profile,
        sample: &AttributedSample,
    ) -> impl Iterator<Item = Site> + use<'a> {
        self.focus.sites(profile, sample.frames_with_kernel())
    }

    /// Returns a sample's frames from the attributed one outward. There is always at least one.
    pub fn sites<'a>(
        &self,
        profile: &'a Profile,
        sample: &AttributedSample,
    ) -> impl Iterator<Item = Site> + use<'a> {
        self.focus.sites(profile, sample.frames)
    }
}
