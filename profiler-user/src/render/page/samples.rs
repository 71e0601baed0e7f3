//! The page's samples, with their values.
//!
//! A sample of the page is a node of the call tree with a thread, a run, a thread state and an instruction. The
//! profile's samples that agree in all of those are summed into one.

use super::{
    column::Column,
    hot_lines::{ByScope, InstructionNumbers, weight},
    timeline::{Timeline, TimelineBuilder},
    tree::{self, Node, Tree},
};
use crate::console::printable;
use indexmap::IndexSet;
use lineheat_analysis::query::{
    AttributedSample, DetailedState, QueryEngine, Selection, Suffix, Unplaced, percent,
};
use lineheat_model::profile::{
    Attribution, Id, LabelsId, Run, StackId,
    wall::{StateLabels, ThreadState},
};
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use std::borrow::Cow;

/// The sizes up to which a browser still answers quickly.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The maximum number of nodes in the call tree. Further stacks keep their lines, and lose their callers.
    pub nodes: usize,
    /// The maximum number of rows in the timelines. Beyond it, the steps get longer.
    pub rows: usize,
}

pub const LIMITS: Limits = Limits {
    nodes: 2_000_000,
    rows: 2_000_000,
};

#[derive(Serialize)]
pub struct Samples {
    #[serde(flatten)]
    tree: tree::Columns,
    samples: SampleColumns,
    states: Vec<StateData>,
    /// For each metric, the value of each sample.
    values: Vec<Column>,
    timeline: Timeline,
    /// The share of the ranked metric whose callers were left out, in percent. It is `None` if all callers fit.
    #[serde(skip)]
    pub share_without_callers: Option<f64>,
}

#[derive(Serialize)]
struct SampleColumns {
    /// Each sample's [`SamplePlace::code`].
    place: Column,
    thread: Column,
    run: Column,
    /// Indices into the page's states.
    state: Column,
    instructions: ByScope<Column>,
}

#[derive(Serialize)]
struct StateData {
    thread_state: usize,
    words: String,
    is_notable: bool,
    /// The node at which another thread ended the wait.
    waker: Option<usize>,
}

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum SamplePlace {
    Node(Node),
    Unplaced(Unplaced),
}

impl SamplePlace {
    /// Numbers the reasons for having no node first, and then the nodes by their `positions` in the page's tree.
    fn code(self, positions: &[usize]) -> u64 {
        match self {
            Self::Unplaced(kind) => kind as u64,
            Self::Node(node) => (Unplaced::ALL.len() + positions[node as usize]) as u64,
        }
    }
}

/// The identity of one of the page's samples.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
struct SampleKey {
    place: SamplePlace,
    thread: Option<usize>,
    run: u32,
    state: Option<usize>,
    instructions: ByScope<Option<usize>>,
}

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
struct StateKey<'a> {
    thread_state: ThreadState,
    detailed: DetailedState<'a>,
    waker: Option<Node>,
}

/// The page's samples that one row of a run went to, indexed by [`Attribution`]. A row goes to two samples if its
/// metrics have different rules.
type RowTargets = [Option<u32>; 2];

struct SamplesBuilder<'a> {
    engine: &'a QueryEngine<'a>,
    /// The selected part of each run.
    runs: Vec<Cow<'a, Run>>,
    limits: Limits,
    tree: Tree<'a>,
    samples: IndexSet<SampleKey, FxBuildHasher>,
    states: IndexSet<StateKey<'a>, FxBuildHasher>,
    /// For each run, the targets of each of its rows.
    targets: Vec<Vec<RowTargets>>,
    /// The ranked metric's sum over the samples whose callers were left out, if any were.
    amount_without_callers: Option<u64>,
}

impl Samples {
    /// The engine's view must be of `selection`, and must have the peak of every run.
    pub fn of(
        engine: &QueryEngine,
        selection: &Selection,
        limits: Limits,
        instructions: &InstructionNumbers,
    ) -> Self {
        let QueryEngine { profile, view, .. } = *engine;
        let runs: Vec<_> = profile
            .runs
            .iter()
            .map(|run| selection.apply(profile, run))
            .collect();
        let mut builder = SamplesBuilder {
            engine,
            targets: runs
                .iter()
                .map(|run| vec![[None; 2]; run.samples.keys.len()])
                .collect(),
            runs,
            limits,
            tree: Tree::new(profile),
            samples: IndexSet::default(),
            states: IndexSet::default(),
            amount_without_callers: None,
        };
        // If the tree fills up, the cheapest stacks are the ones that lose their callers.
        let mut costliest_first: Vec<_> = view
            .samples
            .iter()
            .map(|sample| (weight(view, sample), sample))
            .collect();
        costliest_first.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        for (_, sample) in costliest_first {
            builder.add_sample(sample, instructions.of(sample));
        }
        for run in 0..builder.runs.len() {
            builder.add_rows_without_stacks(run);
        }
        builder.finish()
    }
}

impl<'a> SamplesBuilder<'a> {
    fn tree_has_room(&self) -> bool {
        self.tree.size() < self.limits.nodes
    }

    fn add_sample(&mut self, sample: &AttributedSample, instructions: ByScope<Option<usize>>) {
        let QueryEngine { profile, view, .. } = *self.engine;
        let node = if self.tree_has_room() {
            self.tree.sample(sample)
        } else {
            *self.amount_without_callers.get_or_insert(0) += sample.amounts[view.ranked];
            self.tree
                .attributed_frames_only(&view.focus, sample.frames.sites(profile))
        };
        let key = SampleKey {
            place: node.map_or(SamplePlace::Unplaced(Unplaced::Unknown), SamplePlace::Node),
            thread: Some(sample.thread.index()),
            run: sample.run,
            state: self.add_state(sample.labels, self.engine.state_of(sample)),
            instructions,
        };
        let (index, _) = self.samples.insert_full(key);
        let targets = &mut self.targets[sample.run as usize][sample.row as usize];
        for (metric, &value) in profile.metrics.iter().zip(&sample.amounts.values) {
            if value != 0 {
                targets[metric.attribution as usize] = Some(index as u32);
            }
        }
    }

    /// Gives a sample to each of the run's rows that has none yet.
    fn add_rows_without_stacks(&mut self, run: usize) {
        for row in 0..self.targets[run].len() {
            if self.targets[run][row] != [None; 2] {
                continue;
            }
            let row_key = self.runs[run].samples.keys[row];
            let kind = Unplaced::ALL
                .into_iter()
                .find(|kind| kind.place() == row_key.place);
            let key = SampleKey {
                place: SamplePlace::Unplaced(kind.unwrap_or(Unplaced::Unknown)),
                thread: row_key.thread.map(Id::index),
                run: run as u32,
                state: self.add_state(
                    row_key.labels,
                    self.engine.state_without_stack(row_key.labels),
                ),
                instructions: [None; 2],
            };
            let (index, _) = self.samples.insert_full(key);
            self.targets[run][row] = [Some(index as u32); 2];
        }
    }

    /// Returns the index of the state, or `None` for a sample that is not of wall time.
    fn add_state(
        &mut self,
        labels: Option<LabelsId>,
        detailed: Option<DetailedState<'a>>,
    ) -> Option<usize> {
        let labels = StateLabels::of(self.engine.profile, labels)?;
        let key = StateKey {
            thread_state: labels.state,
            detailed: detailed?,
            waker: labels.waker.and_then(|stack| self.add_waker(stack)),
        };
        let (index, _) = self.states.insert_full(key);
        Some(index)
    }

    fn add_waker(&mut self, stack: StackId) -> Option<Node> {
        if self.tree_has_room() {
            self.tree.stack(stack, None)
        } else {
            let sites = Suffix::whole(stack).sites(self.engine.profile);
            self.tree
                .attributed_frames_only(&self.engine.view.focus, sites)
        }
    }

    fn finish(self) -> Samples {
        let QueryEngine { profile, view, .. } = *self.engine;
        let (tree, node_positions) = self.tree.finish();
        // The page has its samples in the order of their nodes, so that its sums stay in the processor's cache.
        let mut order: Vec<usize> = (0..self.samples.len()).collect();
        order.sort_by_key(|&index| self.samples[index].place.code(&node_positions));
        let mut sample_positions = vec![0; order.len()];
        for (position, &index) in order.iter().enumerate() {
            sample_positions[index] = position as u32;
        }

        let mut values = vec![vec![0; order.len()]; profile.metrics.len()];
        let mut timeline = TimelineBuilder::new(&self.runs, profile.metrics.len());
        for (run, targets) in self.runs.iter().zip(&self.targets) {
            let sample_of_row = |row: usize, rule: Attribution| {
                let index = targets[row][rule as usize]?;
                Some(sample_positions[index as usize])
            };
            let metric_and_sample_of_cell = |cell: usize| {
                let metric = run.metrics[cell % run.metrics.len()];
                let sample = sample_of_row(
                    cell / run.metrics.len(),
                    profile.metrics[metric].attribution,
                )?;
                Some((metric, sample))
            };
            for (cell, &value) in run.samples.values.iter().enumerate() {
                if let Some((metric, sample)) = metric_and_sample_of_cell(cell) {
                    values[metric][sample as usize] += value;
                }
            }
            timeline.add_values(run, metric_and_sample_of_cell);
            timeline.add_live_bytes(run, |row| sample_of_row(row, Attribution::AllocationSite));
        }

        let ordered: Vec<&SampleKey> = order.iter().map(|&index| &self.samples[index]).collect();
        let states = self.states.iter().map(|state| StateData {
            thread_state: state.thread_state as usize,
            words: printable(state.detailed.words()),
            is_notable: state.detailed.is_notable(),
            waker: state.waker.map(|node| node_positions[node as usize]),
        });
        let whole = view.whole(profile, view.ranked);
        Samples {
            tree,
            samples: sample_columns(&ordered, &node_positions),
            states: states.collect(),
            values: values.into_iter().map(Column::from_iter).collect(),
            timeline: timeline.finish(self.limits.rows),
            share_without_callers: self
                .amount_without_callers
                .map(|amount| percent(amount, whole)),
        }
    }
}

fn sample_columns(samples: &[&SampleKey], node_positions: &[usize]) -> SampleColumns {
    let instructions =
        |scope: usize| Column::of_indices(samples.iter().map(|sample| sample.instructions[scope]));
    SampleColumns {
        place: samples
            .iter()
            .map(|sample| sample.place.code(node_positions))
            .collect(),
        thread: Column::of_indices(samples.iter().map(|sample| sample.thread)),
        run: samples.iter().map(|sample| u64::from(sample.run)).collect(),
        state: Column::of_indices(samples.iter().map(|sample| sample.state)),
        instructions: [instructions(0), instructions(1)],
    }
}
