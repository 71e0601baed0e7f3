//! The page's samples, with their values.

use super::{
    column::Column,
    timeline::{self, Timeline},
    tree::{self, Node, Tree},
};
use crate::render::wall;
use indexmap::IndexSet;
use lineheat_analysis::query::{
    AttributedSample, Selection, Suffix, View,
    hotspots::{Doing, Hotspots},
    percent,
};
use lineheat_model::profile::{
    Attribution, Id, Key, Place, Profile, Run,
    wall::{Activity, State},
};
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use std::borrow::Cow;

/// What a browser answers quickly for.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Of the call tree. Further stacks keep their lines, and lose their callers.
    pub nodes: usize,
    /// Of the timelines. Beyond them, the steps get longer.
    pub rows: usize,
}

pub const LIMITS: Limits = Limits {
    nodes: 2_000_000,
    rows: 2_000_000,
};

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
struct Entry {
    /// A node, or the index of the reason for having none: kernel, unknown or lost.
    place: Result<Node, u8>,
    thread: Option<usize>,
    run: u32,
    activity: Option<usize>,
    /// With everything shown, and under the focus.
    instructions: [Option<usize>; 2],
}

#[derive(Serialize)]
pub struct Samples {
    #[serde(flatten)]
    tree: tree::Columns,
    samples: Entries,
    activities: Vec<Doings>,
    /// By metric.
    values: Vec<Column>,
    timeline: Timeline,
    /// The share of the ranked metric whose callers were left out, in percent.
    #[serde(skip)]
    pub left_out: Option<f64>,
}

#[derive(Serialize)]
struct Entries {
    /// The three reasons for having no node come before the nodes.
    place: Column,
    thread: Column,
    run: Column,
    activity: Column,
    instructions: [Column; 2],
}

#[derive(Serialize)]
struct Doings {
    state: usize,
    doing: String,
    coarse: String,
    waker: Option<usize>,
}

struct Table<'a> {
    profile: &'a Profile,
    view: &'a View,
    hotspots: Hotspots<'a>,
    tree: Tree<'a>,
    limits: Limits,
    entries: IndexSet<Entry, FxBuildHasher>,
    activities: IndexSet<(State, Doing<'a>, Option<Node>), FxBuildHasher>,
}

/// A sample's greatest share of any metric.
pub fn weight(view: &View, sample: &AttributedSample) -> f64 {
    (0..sample.amounts.values.len())
        .map(|metric| percent(sample.amounts[metric], view.located[metric]))
        .fold(0.0, f64::max)
}

impl Samples {
    /// `view` has every peak. `instructions` finds those of a sample.
    pub fn of(
        (profile, selection, view): (&Profile, &Selection, &View),
        limits: Limits,
        instructions: impl Fn(&AttributedSample) -> [Option<usize>; 2],
    ) -> Self {
        let runs = Vec::from_iter(profile.runs.iter().map(|run| selection.apply(profile, run)));
        let hotspots = Hotspots::new(profile, view);
        let tree = Tree::new(profile);
        let entries = IndexSet::default();
        let activities = IndexSet::default();
        let mut table = Table {
            profile,
            view,
            hotspots,
            tree,
            limits,
            entries,
            activities,
        };
        // By run, row and rule of charging.
        let mut places = Vec::from_iter(
            runs.iter()
                .map(|run| vec![[None; 2]; run.samples.keys.len()]),
        );
        let mut left_out = None;

        let mut costliest = Vec::from_iter(
            view.samples
                .iter()
                .map(|sample| (weight(view, sample), sample)),
        );
        costliest.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        for (_, sample) in costliest {
            let node = match table.tree.size() < limits.nodes {
                true => table.tree.sample(sample),
                false => {
                    *left_out.get_or_insert(0) += sample.amounts[view.ranked];
                    table
                        .tree
                        .payers_alone(&view.focus, sample.frames.sites(profile))
                }
            };
            let key = runs[sample.run as usize].samples.keys[sample.row as usize];
            let entry = table.entry(
                sample.run,
                key,
                node.ok_or(1),
                Some(sample),
                instructions(sample),
            );
            for (metric, _) in profile
                .metrics
                .iter()
                .zip(&sample.amounts.values)
                .filter(|(_, value)| **value != 0)
            {
                places[sample.run as usize][sample.row as usize][metric.attribution as usize] =
                    Some(entry);
            }
        }
        for ((index, run), places) in (0..).zip(&runs).zip(&mut places) {
            for (&key, place) in run
                .samples
                .keys
                .iter()
                .zip(places)
                .filter(|(_, place)| **place == [None; 2])
            {
                let reason = [Place::Kernel, Place::Unknown, Place::Lost]
                    .iter()
                    .position(|&none| none == key.place);
                *place = [Some(table.entry(
                    index,
                    key,
                    Err(reason.unwrap_or(1) as u8),
                    None,
                    [None; 2],
                )); 2];
            }
        }
        let left_out = left_out.map(|amount| percent(amount, view.whole(profile, view.ranked)));
        Self {
            left_out,
            ..table.finish(&runs, &places)
        }
    }
}

impl<'a> Table<'a> {
    fn entry(
        &mut self,
        run: u32,
        key: Key,
        place: Result<Node, u8>,
        sample: Option<&AttributedSample>,
        instructions: [Option<usize>; 2],
    ) -> u32 {
        let profile = self.profile;
        let activity = Activity::of(profile, key.labels).map(|activity| {
            let waker =
                activity
                    .waker
                    .and_then(|stack| match self.tree.size() < self.limits.nodes {
                        true => self.tree.stack(stack, None),
                        false => self
                            .tree
                            .payers_alone(&self.view.focus, Suffix::whole(stack).sites(profile)),
                    });
            self.activities
                .insert_full((activity.state, self.hotspots.doing(activity, sample), waker))
                .0
        });
        self.entries
            .insert_full(Entry {
                place,
                thread: key.thread.map(Id::index),
                run,
                activity,
                instructions,
            })
            .0 as u32
    }

    fn finish(self, runs: &[Cow<Run>], places: &[Vec<[Option<u32>; 2]>]) -> Samples {
        let Self {
            profile,
            entries,
            tree,
            activities,
            limits,
            ..
        } = self;
        let (tree, nodes) = tree.finish();
        let place = |entry: &Entry| {
            entry
                .place
                .map_or_else(u64::from, |node| nodes[node as usize] as u64 + 3)
        };
        // In the order of their nodes, the page's sums stay in the processor's cache.
        let mut order = Vec::from_iter(0..entries.len());
        order.sort_by_key(|&entry| place(&entries[entry]));
        let mut ranks = vec![0; order.len()];
        (0..)
            .zip(&order)
            .for_each(|(rank, &entry)| ranks[entry] = rank);

        let mut values = vec![vec![0; entries.len()]; profile.metrics.len()];
        let mut timeline = timeline::Builder::new(runs, profile.metrics.len());
        for (run, places) in runs.iter().zip(places) {
            let entry =
                |row: usize, rule: Attribution| Some(ranks[places[row][rule as usize]? as usize]);
            let of_cell = |cell: usize| {
                let metric = run.metrics[cell % run.metrics.len()];
                Some((
                    metric,
                    entry(
                        cell / run.metrics.len(),
                        profile.metrics[metric].attribution,
                    )?,
                ))
            };
            for (cell, &value) in run.samples.values.iter().enumerate() {
                of_cell(cell)
                    .into_iter()
                    .for_each(|(metric, entry)| values[metric][entry as usize] += value);
            }
            timeline.add(run, of_cell, |row| entry(row, Attribution::AllocationSite));
        }

        let ordered = || order.iter().map(|&entry| &entries[entry]);
        let samples = Entries {
            place: ordered().map(place).collect(),
            thread: Column::of_indices(ordered().map(|entry| entry.thread)),
            run: ordered().map(|entry| entry.run.into()).collect(),
            activity: Column::of_indices(ordered().map(|entry| entry.activity)),
            instructions: [0, 1]
                .map(|scope| Column::of_indices(ordered().map(|entry| entry.instructions[scope]))),
        };
        let activities = activities.into_iter().map(|(state, doing, waker)| Doings {
            state: state as usize,
            doing: wall::name(doing),
            coarse: wall::name(doing.coarse()),
            waker: waker.map(|node| nodes[node as usize]),
        });
        Samples {
            tree,
            samples,
            activities: activities.collect(),
            values: values.into_iter().map(Column::from_iter).collect(),
            timeline: timeline.finish(limits.rows),
            left_out: None,
        }
    }
}
