//! How the inclusive cost of each call path changed, for the differential flame graph.

use super::{
    AFTER, BEFORE, Change, Diff, DiffInput, SIDES,
    files::indices_by_path,
    functions::{FunctionLabel, MatchedFunctions, MatchedId},
    measure::{Measure, Sum},
    runqueue::RunqueueNormalisation,
    significance::{self, SignificanceTest},
};
use crate::query::{
    AttributedSample, Site, Tally,
    call_tree::{CallTree, NodeId},
    percent,
};
use bstr::{BStr, ByteSlice};
use lineheat_model::profile::{FileId, FunctionId, Table};
use rustc_hash::FxHashMap;

/// A call path is left out if it has less than this percentage of the cost on both sides.
const MIN_PERCENT: f64 = 0.02;

/// A function, as it is reached by one call path.
pub struct CallChange {
    /// The index of the caller, which comes earlier in the same list. It is `None` for a root.
    pub caller: Option<usize>,
    /// The function, or its module if the function has no name.
    pub label: FunctionLabel,
    /// The inclusive cost.
    pub change: Change,
    /// The line that has the most of that cost.
    pub line: Option<CallLine>,
}

/// A source line on one side of a comparison.
pub struct CallLine {
    /// An index into [`Diff::files`].
    pub file: usize,
    /// The side whose version of the file `number` refers to.
    pub side: usize,
    /// The line's number.
    pub number: u32,
}

/// A frame, in terms that are the same on both sides.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum MatchedFrame<'a> {
    Function(MatchedId),
    /// Code without a function name, in the module with this file name.
    Module(&'a BStr),
    /// The missing callers of a truncated stack.
    Truncated,
}

/// A sample, with the node of its innermost frame.
struct Leaf<'a> {
    sample: &'a AttributedSample,
    node: NodeId,
}

/// The costs of a node that is large enough to show.
#[derive(Default)]
struct NodeCosts {
    sums: [Sum; 2],
    by_line: [Tally<(FileId, u32)>; 2],
}

/// The costs of each node, or `None` for a node that is left out.
type ShownNodes = Table<NodeId, Option<Box<NodeCosts>>>;

/// Compares the call paths of the `inputs` that `diff` was made from. It fails in the same cases as [`super::diff`].
pub fn calls(inputs: [DiffInput; 2], diff: &Diff) -> Result<Vec<CallChange>, String> {
    let measures = Measure::pair(inputs)?;
    let functions = MatchedFunctions::of(inputs.map(|input| input.profile));
    let mut tree = CallTree::default();
    let leaves = SIDES.map(|side| add_stacks(&mut tree, measures[side], functions.ids(side)));

    let mut shown = nodes_to_show(&tree, measures, &leaves);
    let normalisations = RunqueueNormalisation::of(measures);
    for side in SIDES {
        for leaf in &leaves[side] {
            add_costs(
                &mut shown,
                &tree,
                leaf,
                side,
                measures[side],
                &normalisations[side],
            );
        }
    }

    let test = SignificanceTest::new(measures, significance::FOR_LINES);
    let file_indices = indices_by_path(&diff.files);
    let mut call_indices = FxHashMap::default();
    let mut calls = Vec::new();
    for node in tree.nodes() {
        let Some(costs) = shown[node].take() else {
            continue;
        };
        let change = test.change(costs.sums.each_ref());
        let hottest_lines = costs
            .by_line
            .map(|lines| lines.ranked().first().map(|&(line, _)| line));
        let line_on = |side: usize| {
            let (file, number) = hottest_lines[side]?;
            let path = inputs[side].profile.files[file].path.as_bstr();
            let file = *file_indices[side].get(path)?;
            Some(CallLine { file, side, number })
        };
        // A cost that shrank is best seen in the earlier version, where it was.
        let line = if change.after >= change.before {
            line_on(AFTER).or_else(|| line_on(BEFORE))
        } else {
            line_on(BEFORE).or_else(|| line_on(AFTER))
        };
        call_indices.insert(node, calls.len());
        calls.push(CallChange {
            // A parent has at least its child's cost, so it is shown too.
            caller: tree.parent(node).map(|parent| call_indices[&parent]),
            label: match tree.frame(node) {
                MatchedFrame::Function(function) => functions.label(function),
                MatchedFrame::Module(name) => FunctionLabel::plain(&name.to_str_lossy()),
                MatchedFrame::Truncated => FunctionLabel::plain("[truncated]"),
            },
            change,
            line,
        });
    }
    Ok(calls)
}

/// Adds the stack of each sample that has cost to the tree.
fn add_stacks<'a>(
    tree: &mut CallTree<MatchedFrame<'a>>,
    measure: Measure<'a>,
    functions: &Table<FunctionId, MatchedId>,
) -> Vec<Leaf<'a>> {
    let Measure { profile, view, .. } = measure;
    let mut leaves = Vec::new();
    let mut frames = Vec::new();
    for sample in &view.samples {
        if sample.amounts[measure.index] == 0 {
            continue;
        }
        for site in sample.frames.sites(profile) {
            frames.push(match profile.named_function(site.module, site.frame) {
                Some(function) => MatchedFrame::Function(functions[function]),
                None => MatchedFrame::Module(profile.modules[site.module].name()),
            });
        }
        if sample.truncation.is_some() {
            frames.push(MatchedFrame::Truncated);
        }
        if let Some(node) = tree.insert_path(None, frames.drain(..).rev()) {
            leaves.push(Leaf { sample, node });
        }
    }
    leaves
}

/// Gives empty costs to each node that reaches [`MIN_PERCENT`] on either side.
fn nodes_to_show(
    tree: &CallTree<MatchedFrame>,
    measures: [Measure; 2],
    leaves: &[Vec<Leaf>; 2],
) -> ShownNodes {
    let mut shown: ShownNodes = tree.nodes().map(|_| None).collect();
    for (measure, leaves) in measures.into_iter().zip(leaves) {
        let self_amounts = leaves
            .iter()
            .map(|leaf| (leaf.node, leaf.sample.amounts[measure.index]));
        let whole = measure.view.located[measure.index];
        for (node, &inclusive) in tree.inclusive(self_amounts).entries() {
            if percent(inclusive, whole) >= MIN_PERCENT {
                shown[node].get_or_insert_default();
            }
        }
    }
    shown
}

/// Adds a sample's cost to each shown node on its path.
fn add_costs(
    shown: &mut ShownNodes,
    tree: &CallTree<MatchedFrame>,
    &Leaf { sample, node }: &Leaf,
    side: usize,
    measure: Measure,
    normalisation: &RunqueueNormalisation,
) {
    let Measure { profile, view, .. } = measure;
    let amount = sample.amounts[measure.index];
    let amount = normalisation.apply(profile, sample.run, sample.labels, amount);
    let sites: Vec<Site> = sample.frames.sites(profile).collect();
    let attributed_depth = sites
        .iter()
        .position(|&site| view.focus.holds_site(site))
        .unwrap_or(0);
    for (depth, node) in tree.path_to_root(node).enumerate() {
        let Some(costs) = &mut shown[node] else {
            continue;
        };
        costs.sums[side].add(sample.run, amount, measure.variance_of(sample));
        // The frames that the focus passes over lead to the attributed line. The root of a truncated stack has no site.
        if let Some(site) = sites.get(depth.max(attributed_depth))
            && let Some(line) = site.frame.source_line()
        {
            costs.by_line[side].add(line, amount);
        }
    }
}
