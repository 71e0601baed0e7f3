//! Running a [`Query`]. This is the one place where samples become ranked rows.

#[cfg(test)]
mod tests;

use super::{
    AttributedFrame, AttributedSample, Callee, DetailedState, Focus, GroupBy, Order, Query,
    RankedRow, Site, SourceFiles, StacklessSample, Subject, Suffix, Table, Tally, View, WaitReason,
    breakdown::BreakdownSums, costs::CostSum, steps, wait_reasons::StateClassifier,
};
use lineheat_model::profile::{
    Frame, LabelsId, ModuleId, ProcessId, Profile, Role, Table as ById, ThreadId,
    flow::{LineFlow, SourceLine},
    wall::StateLabels,
};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeMap};

/// Answers queries about one view of a profile.
pub struct QueryEngine<'a> {
    /// The profile.
    pub profile: &'a Profile,
    /// The selected samples.
    pub view: &'a View,
    /// The definition of a line in this profile.
    pub sources: SourceFiles,
    states: StateClassifier<'a>,
}

/// A row while it is being summed.
struct RowSums<'a> {
    cost: CostSum,
    /// The frame that stands for the row if none has any of the cost that ranks it.
    first_frame: Option<(ModuleId, Frame)>,
    /// Each frame's part of the cost that ranks the row.
    frames: Tally<(ModuleId, Frame)>,
    breakdown: BreakdownSums<'a>,
}

impl<'a> RowSums<'a> {
    fn new(profile: &Profile, site: Option<Site>) -> Self {
        Self {
            cost: CostSum::zero(profile),
            first_frame: site.map(|site| (site.module, site.frame)),
            frames: Tally::default(),
            breakdown: BreakdownSums::default(),
        }
    }

    fn add_frame(&mut self, site: Site, amount: u64) {
        if amount != 0 {
            self.frames.add((site.module, site.frame), amount);
        }
    }

    fn finish(self, subject: Subject<'a>) -> RankedRow<'a> {
        let frames = self.frames.ranked();
        RankedRow {
            subject,
            frame: frames.first().map(|&(frame, _)| frame).or(self.first_frame),
            hottest_line: frames
                .iter()
                .find_map(|((_, frame), _)| frame.source_line()),
            cost: self.cost.cost,
            breakdown: self.breakdown.finish(),
        }
    }
}

impl<'a> QueryEngine<'a> {
    /// The profile's sources must have been looked for, since their text tells versions of a file apart.
    pub fn new(profile: &'a Profile, view: &'a View) -> Self {
        Self {
            profile,
            view,
            sources: SourceFiles::of(profile),
            states: StateClassifier::new(profile),
        }
    }

    /// Answers a query.
    pub fn run(&self, query: Query) -> Table<'a> {
        self.run_on(query, |_| true)
    }

    /// Answers a query about only the samples that pass `is_wanted`. Shares are still of the whole view.
    pub fn run_on(&self, query: Query, is_wanted: impl Fn(&AttributedSample) -> bool) -> Table<'a> {
        let mut sums = FxHashMap::default();
        for (index, sample) in self.view.samples.iter().enumerate() {
            if is_wanted(sample) {
                self.add_sample(&mut sums, query, index);
            }
        }
        let mut rows: Vec<RankedRow> = sums
            .into_iter()
            .map(|(subject, sums)| sums.finish(subject))
            .collect();
        rows.sort_by_cached_key(|row| {
            let value = query.order.value(&row.cost, query.metric);
            (
                Reverse(value),
                Reverse(row.cost.self_cost.margin),
                row.subject,
            )
        });
        Table {
            metric: query.metric,
            order: query.order,
            whole: self.view.whole(self.profile, query.metric),
            rows,
        }
    }

    fn add_sample(
        &self,
        sums: &mut FxHashMap<Subject<'a>, RowSums<'a>>,
        query: Query,
        index: usize,
    ) {
        let profile = self.profile;
        let sample = &self.view.samples[index];
        let amount = sample.amounts[query.metric];
        let Some(attributed) = query.focus.attribute(profile, sample.frames) else {
            return;
        };
        let subject = self.subject(query, sample, attributed.site);
        let row = sums
            .entry(subject)
            .or_insert_with(|| RowSums::new(profile, Some(attributed.site)));
        row.cost.cost.self_cost += &sample.amounts;
        if amount != 0 {
            self.add_to_breakdown(&mut row.breakdown, query, sample, attributed);
            let names_no_code = match subject {
                Subject::OutsideFocus { .. } => true,
                Subject::Module(_) => query.group_by == GroupBy::Hotspot,
                _ => false,
            };
            if names_no_code {
                // Such a row names no function, so the function that had the cost is shown as its callee.
                row.breakdown
                    .callees
                    .add(callee_at(attributed.site), amount);
            }
        }
        if query.order != Order::ByInclusive {
            row.add_frame(attributed.site, amount);
        }
        if query.order == Order::SelfOnly {
            return;
        }
        for site in sample.frames.sites(profile).skip(attributed.frames_beneath) {
            let subject = self.subject(query, sample, site);
            let row = sums
                .entry(subject)
                .or_insert_with(|| RowSums::new(profile, Some(site)));
            let is_new = row.cost.add_inclusive(index, &sample.amounts);
            if is_new && query.order == Order::ByInclusive {
                row.add_frame(site, amount);
            }
        }
    }

    fn add_to_breakdown(
        &self,
        sums: &mut BreakdownSums<'a>,
        query: Query,
        sample: &AttributedSample,
        attributed: AttributedFrame,
    ) {
        let amount = sample.amounts[query.metric];
        sums.amount += amount;
        if let Some(callee) = attributed.callee {
            sums.callees.add(callee_at(callee), amount);
        }
        let Some(labels) = StateLabels::of(self.profile, sample.labels) else {
            return;
        };
        sums.states
            .add(self.states.classify(labels, Some(sample.frames)), amount);
        if let Some(call) = labels.reason {
            sums.system_calls.add(call, amount);
        }
        if let Some(stack) = labels.waker
            && let Some(waker) = query.focus.attribute(self.profile, Suffix::whole(stack))
        {
            sums.wakers.add(self.sources.line_of(waker.site), amount);
        }
    }

    /// Returns the samples of a metric that have no stack but count in its shares, each as a row of its own.
    pub fn stackless_rows(
        &self,
        metric: usize,
    ) -> impl Iterator<Item = (&'a StacklessSample, RankedRow<'a>)> {
        let are_in_shares = self.view.shares_include_unplaced(self.profile, metric);
        let samples = self.view.stackless.iter();
        samples.filter(move |_| are_in_shares).map(move |sample| {
            let amount = sample.amounts[metric];
            let mut row = RankedRow::empty(self.profile, Subject::Unplaced(sample.kind));
            row.cost.self_cost += &sample.amounts;
            row.breakdown.amount = amount;
            row.breakdown.states.extend(
                self.state_without_stack(sample.labels)
                    .map(|state| (state, amount)),
            );
            (sample, row)
        })
    }

    /// Returns a row for every process in the order in which they started, with the wall time that has no stack too.
    pub fn processes(&self, query: Query) -> Table<'a> {
        let profile = self.profile;
        let mut table = self.run(query);
        let mut rows: ById<ProcessId, RankedRow> = profile
            .processes
            .entries()
            .map(|(id, _)| RankedRow::empty(profile, Subject::Process(id)))
            .collect();
        let listed_as = steps::listed_as(profile);
        let stackless = self
            .stackless_rows(query.metric)
            .filter_map(|(sample, mut row)| {
                row.subject = Subject::Process(profile.threads[sample.thread?].process_id?);
                Some(row)
            });
        for row in table.rows.into_iter().chain(stackless) {
            if let Subject::Process(id) = row.subject {
                let sum = &mut rows[listed_as[id]];
                sum.absorb(&row);
                sum.cost.inclusive += &row.cost.self_cost;
            }
        }
        // The profile lists its processes in the order in which they were seen, run after run.
        let listed = rows.entries().filter(|&(id, _)| listed_as[id] == id);
        table.rows = listed.map(|(_, row)| row.clone()).collect();
        table
    }

    /// Returns the subject of the row that one frame of a sample belongs to.
    pub fn subject(&self, query: Query, sample: &AttributedSample, site: Site) -> Subject<'a> {
        match query.group_by {
            GroupBy::Line => Subject::Line(self.sources.line_of(site)),
            GroupBy::Frame => Subject::Frame(site.module, site.frame),
            GroupBy::Function => Subject::Function(site.module, site.frame.function),
            GroupBy::File => match site.frame.file {
                Some(file) => Subject::File(self.sources.canonical(file)),
                None => Subject::NoFile(site.module),
            },
            GroupBy::Module => Subject::Module(site.module),
            GroupBy::Thread => Subject::Thread(sample.thread),
            GroupBy::Process => match self.profile.threads[sample.thread].process_id {
                Some(process) => Subject::Process(process),
                None => Subject::Thread(sample.thread),
            },
            GroupBy::Hotspot => self.hotspot_subject(
                query.focus,
                sample.frames,
                sample.thread,
                sample.truncation.is_some(),
                site,
            ),
        }
    }

    /// Returns the subject under [`GroupBy::Hotspot`] of one `site` among a thread's `frames`.
    pub(super) fn hotspot_subject(
        &self,
        focus: &Focus,
        frames: Suffix,
        thread: ThreadId,
        is_truncated: bool,
        site: Site,
    ) -> Subject<'a> {
        let profile = self.profile;
        if focus.is_empty() && profile.focus.own {
            // None of the program is the user's, and single lines of other people's code say too little.
            return self.nearest_named_function(frames, site);
        }
        if !focus.is_empty() && !focus.holds_site(site) {
            return Subject::OutsideFocus {
                process: &profile.threads[thread].process,
                is_truncated,
            };
        }
        Subject::Line(self.sources.line_of(site))
    }

    /// Returns the function that was compiled at `site`, with all that is inlined in it. The address of a stripped
    /// function says nothing, so the nearest caller in its module that has a name stands for it, or else the module.
    fn nearest_named_function(&self, frames: Suffix, site: Site) -> Subject<'a> {
        let profile = self.profile;
        let locations = profile.walk(frames.stack).map(|id| &profile.locations[id]);
        let named = locations
            .take_while(|location| location.module == site.module)
            .find_map(|location| profile.named_function(location.module, *location.frames.last()?));
        match named {
            Some(function) => Subject::Function(site.module, Some(function)),
            None => Subject::Module(site.module),
        }
    }

    /// Returns the measurements of `times` for each line, under the line's canonical file.
    pub fn flow_by_line(&self) -> BTreeMap<SourceLine, LineFlow> {
        self.profile
            .flow_by_line_under(&|file| self.sources.canonical(file))
    }

    /// Returns the state of a sample's thread, or `None` if the sample is not of wall time.
    pub fn state_of(&self, sample: &AttributedSample) -> Option<DetailedState<'a>> {
        let labels = StateLabels::of(self.profile, sample.labels)?;
        Some(self.states.classify(labels, Some(sample.frames)))
    }

    /// Returns why a thread was blocked in a system call, other than for a disk.
    pub(super) fn why_blocked(&self, call: Option<&'a str>, frames: Suffix) -> WaitReason<'a> {
        self.states.why_blocked(call, Some(frames))
    }

    /// Whether the view has all the wall time of the profile, and not a selected part of it.
    pub fn has_whole_runs(&self) -> bool {
        let profile = self.profile;
        let is_whole = |metric| {
            self.view.total(metric)
                == profile
                    .runs
                    .iter()
                    .map(|run| run.total(metric))
                    .sum::<u64>()
        };
        profile
            .metric_with_role(Role::WallTime)
            .is_some_and(is_whole)
    }

    /// Returns the state that `labels` give to time that has no stack.
    pub fn state_without_stack(&self, labels: Option<LabelsId>) -> Option<DetailedState<'a>> {
        let labels = StateLabels::of(self.profile, labels)?;
        Some(self.states.classify(labels, None))
    }

    /// Divides all of a metric of wall time among the [coarse](DetailedState::coarse) states, largest first.
    pub fn time_by_state(&self, metric: usize) -> Vec<(DetailedState<'a>, u64)> {
        // The parts hold all the time. Once the samples are taken away, they hold the time that has no stack.
        let mut without_stack = BTreeMap::<_, u64>::new();
        for (part, amounts) in &self.view.parts {
            *without_stack
                .entry((part.labels, part.is_kernel))
                .or_default() += amounts[metric];
        }
        let mut states = Tally::default();
        for sample in self.view.samples_with(metric) {
            let amount = sample.amounts[metric];
            *without_stack.entry((sample.labels, false)).or_default() -= amount;
            if let Some(state) = self.state_of(sample) {
                states.add(state.coarse(), amount);
            }
        }
        for ((labels, is_kernel), amount) in without_stack {
            let state = match self.state_without_stack(labels) {
                Some(state) => state.coarse(),
                None if is_kernel => DetailedState::Kernel(None),
                None => DetailedState::Unknown,
            };
            if amount != 0 {
                states.add(state, amount);
            }
        }
        states.ranked()
    }
}

fn callee_at(site: Site) -> Callee {
    Callee {
        module: site.module,
        function: site.frame.function,
    }
}
