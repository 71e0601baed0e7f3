//! The entries for the [steps](crate::query::steps) of a build or a script.
//!
//! The inside of a program that is not the user's matters less than which run of it was slow. So where a command starts
//! several programs, each one that has none of the user's code is an entry.

use super::{Entry, Members};
use crate::query::{
    Focus, GroupBy, Query, QueryEngine, RankedRow, Subject, Tally, on_behalf, percent,
    steps::{self, Steps},
};
use bstr::BString;
use indexmap::IndexMap;
use lineheat_model::profile::{ProcessId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// A step is large from this share on, in percent. The smaller steps of one program are grouped.
const LARGE_SHARE: f64 = 5.0;
/// A command counts as one program if its own process, or its only child, has this share in percent.
const SINGLE_PROGRAM_SHARE: f64 = 80.0;

/// One or more runs of a program.
pub struct StepGroup {
    /// The short command line that the runs share, or else the program's name.
    pub label: BString,
    /// The processes that were started.
    pub steps: Vec<ProcessId>,
    /// The short command line of the costliest run with its cost, if the runs have several command lines.
    pub costliest: Option<(BString, u64)>,
}

/// A thread or a process that worked while one of the user's lines waited for it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Helper {
    /// Another thread of the user's program.
    Thread,
    /// Another program.
    Step(ProcessId),
}

/// The steps of one view.
pub struct Processes<'e, 'a> {
    engine: &'e QueryEngine<'a>,
    focus: &'e Focus,
    steps: Steps,
    /// The steps that ran some of the user's code themselves.
    own_steps: FxHashSet<ProcessId>,
    /// Whether the steps without such code are entries. If not, their functions or lines are.
    shows_steps: bool,
}

impl<'e, 'a> Processes<'e, 'a> {
    pub fn of(engine: &'e QueryEngine<'a>, focus: &'e Focus) -> Self {
        let QueryEngine { profile, view, .. } = *engine;
        let mut processes = Self {
            engine,
            focus,
            steps: Steps::of(profile),
            own_steps: FxHashSet::default(),
            shows_steps: false,
        };
        let mut costs = Tally::default();
        for sample in &view.samples {
            let Some(step) = processes.steps.of_thread(profile, sample.thread) else {
                continue;
            };
            costs.add(step, sample.amounts[view.ranked]);
            if !processes.own_steps.contains(&step)
                && focus.holds_any(profile, sample.frames)
                && !on_behalf::is_joined(profile, sample)
            {
                processes.own_steps.insert(step);
            }
        }
        // Without a focus, the user has asked for the lines that ran. Without callers, own code may be out of sight.
        let wants_own_code = profile.focus.has_files() && profile.has_callers();
        processes.shows_steps =
            wants_own_code && (!focus.is_empty() || processes.are_several_programs(costs));
        processes
    }

    /// Whether the command is a build or a script, and not one program that may have a launcher around it.
    fn are_several_programs(&self, costs: Tally<ProcessId>) -> bool {
        let QueryEngine { profile, view, .. } = *self.engine;
        let label = |step: ProcessId| steps::label(&profile.processes[step]);
        let children: FxHashSet<BString> = self.steps.children(profile).map(label).collect();
        let by_label = Tally::from_iter(
            costs
                .ranked()
                .into_iter()
                .map(|(step, amount)| (label(step), amount)),
        );
        let Some((costliest, amount)) = by_label.ranked().into_iter().next() else {
            return false;
        };
        let is_one_of_several_children = children.len() > 1 && children.contains(&costliest);
        is_one_of_several_children
            || percent(amount, view.located[view.ranked]) < SINGLE_PROGRAM_SHARE
    }

    /// Whether a thread's cost goes to the entry of its step, as far as no line of the user's takes it.
    pub fn is_shown_as_step(&self, thread: Option<ThreadId>) -> bool {
        thread.is_some_and(|thread| self.shown_step(thread).is_some())
    }

    /// Returns a thread's step, if that [is shown](Self::is_shown_as_step).
    pub fn shown_step(&self, thread: ThreadId) -> Option<ProcessId> {
        let step = self.steps.of_thread(self.engine.profile, thread);
        step.filter(|step| self.shows_steps && !self.own_steps.contains(step))
    }

    /// Returns the entries of the steps that have none of the user's code.
    pub fn entries_of_other_programs(&self) -> Vec<Entry<'a>> {
        let profile = self.engine.profile;
        if !self.shows_steps {
            return Vec::new();
        }
        let query = Query::new(self.engine.view, GroupBy::Process);
        let table = self.engine.run_on(query, |sample| {
            self.is_shown_as_step(Some(sample.thread))
                && !self.focus.holds_any(profile, sample.frames)
        });
        let mut rows = table.rows;
        for (sample, mut row) in self.engine.stackless_rows(query.metric) {
            if self.is_shown_as_step(sample.thread)
                && let Some(process) = sample
                    .thread
                    .and_then(|thread| profile.threads[thread].process_id)
            {
                row.subject = Subject::Process(process);
                rows.push(row);
            }
        }
        self.group(rows, table.whole, |step| !self.own_steps.contains(&step))
    }

    /// Returns the large steps of a script that runs the user's programs several times, or among others.
    pub fn steps_beside_lines(&self) -> Vec<Entry<'a>> {
        let profile = self.engine.profile;
        let runs_own_child = self
            .steps
            .children(profile)
            .any(|step| self.own_steps.contains(&step));
        if !self.shows_steps || !runs_own_child {
            return Vec::new();
        }
        let table = self
            .engine
            .processes(Query::new(self.engine.view, GroupBy::Process));
        let mut entries = self.group(table.rows, table.whole, |_| true);
        entries.retain(|entry| percent(entry.amount(), table.whole) >= LARGE_SHARE);
        entries.sort_by_key(|entry| Reverse(entry.amount()));
        if entries.len() > 1 {
            entries
        } else {
            Vec::new()
        }
    }

    /// Sums the rows of processes by their steps' short command lines, and the small sums by their programs. An entry has all
    /// the steps that pass `is_listed`, even those with no cost, so that it tells how often a program ran.
    fn group(
        &self,
        rows: Vec<RankedRow<'a>>,
        whole: u64,
        is_listed: impl Fn(ProcessId) -> bool,
    ) -> Vec<Entry<'a>> {
        let profile = self.engine.profile;
        let mut by_label = IndexMap::<BString, StepSum>::new();
        let mut index_of_step = FxHashMap::default();
        for (step, process) in profile.processes.entries() {
            if self.steps.of_process(step) == step && is_listed(step) {
                let label = steps::label(process);
                let empty =
                    || StepSum::new(RankedRow::empty(profile, Subject::Process(step)), &label);
                let entry = by_label.entry(label.clone());
                index_of_step.insert(step, entry.index());
                entry.or_insert_with(empty).group.steps.push(step);
            }
        }
        for row in &rows {
            if let Subject::Process(process) = row.subject
                && let Some(&index) = index_of_step.get(&self.steps.of_process(process))
            {
                by_label[index].row.absorb(row);
            }
        }
        by_label.sort_by_key(|_, sum| Reverse(sum.row.breakdown.amount));

        let mut sums = Vec::new();
        let mut small_by_program = IndexMap::<BString, StepSum>::new();
        for sum in by_label.into_values() {
            let program = steps::program(&profile.processes[sum.group.steps[0]]);
            // A step that ended before its arguments were read has only its program's name, and goes with that program's rest.
            if percent(sum.row.breakdown.amount, whole) >= LARGE_SHARE && sum.group.label != program
            {
                sums.push(sum);
            } else if let Some(known) = small_by_program.get_mut(program) {
                known.absorb(sum, program.to_owned());
            } else {
                small_by_program.insert(program.to_owned(), sum);
            }
        }
        sums.extend(
            small_by_program
                .into_values()
                .filter(|sum| sum.row.breakdown.amount != 0),
        );
        sums.into_iter()
            .map(|sum| Entry::new(sum.row, Members::Steps(sum.group)))
            .collect()
    }

    /// Tells each entry which threads and processes worked on behalf of its lines.
    pub fn add_helpers(&self, entries: &mut [Entry]) {
        let QueryEngine { profile, view, .. } = *self.engine;
        let mut by_line = FxHashMap::<_, Vec<(Helper, u64)>>::default();
        for sample in view.samples_with(view.ranked) {
            if on_behalf::is_joined(profile, sample)
                && let Some(attributed) = self.focus.attribute(profile, sample.frames)
                && attributed.callee.is_some()
                && let Some(line) = attributed.site.frame.source_line()
            {
                let helper = match self.steps.of_thread(profile, sample.thread) {
                    Some(step) if !self.own_steps.contains(&step) => Helper::Step(step),
                    _ => Helper::Thread,
                };
                let helpers = by_line
                    .entry(self.engine.sources.canonical_line(line))
                    .or_default();
                helpers.push((helper, sample.amounts[view.ranked]));
            }
        }
        for entry in entries {
            if let Some(helpers) = entry
                .row
                .source_line()
                .and_then(|line| by_line.remove(&line))
            {
                entry.helpers = Tally::from_iter(helpers).ranked();
            }
        }
    }
}

/// An entry of steps while it is being summed.
struct StepSum<'a> {
    row: RankedRow<'a>,
    group: StepGroup,
}

impl<'a> StepSum<'a> {
    fn new(row: RankedRow<'a>, label: &BString) -> Self {
        let group = StepGroup {
            label: label.clone(),
            steps: Vec::new(),
            costliest: None,
        };
        Self { row, group }
    }

    /// Adds the smaller runs of another command line, after which only the name of the `program` fits them all.
    fn absorb(&mut self, smaller: Self, program: BString) {
        let label = std::mem::replace(&mut self.group.label, program);
        self.group
            .costliest
            .get_or_insert((label, self.row.breakdown.amount));
        self.group.steps.extend(smaller.group.steps);
        self.row.absorb(&smaller.row);
    }
}
