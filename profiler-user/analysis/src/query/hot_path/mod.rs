//! The hot call path: the functions through which most of the cost passes, and the lines that call them.
//!
//! The fix for a slow program is often not where the time is spent, but in a caller that asks for too much work. So
//! the path lists callers by their inclusive cost. Each function is listed once, under the caller that it gets most of
//! its cost from, which keeps recursion from scattering it.

mod graph;
#[cfg(test)]
mod tests;

use super::{AttributedSample, Focus, QueryEngine, outline, percent};
use graph::{CallGraph, Caller};
use lineheat_model::profile::{Frame, FunctionId, ModuleId, Profile};
use std::cmp::Reverse;

/// A function with less than this percentage of the cost is never on the path.
const MIN_SHARE: f64 = 5.0;
const MAX_FUNCTIONS: usize = 100;
/// A function is listed under its costliest caller if this percentage of its inclusive cost comes from there.
const MAIN_CALLER_SHARE: f64 = 75.0;
/// Otherwise it is listed under the nearest function, in its chain of costliest callers, whose own inclusive cost is at
/// least this percentage of the function's.
const MIN_ANCESTOR_SHARE: f64 = 97.0;
/// A call site is named if this percentage of its callee's inclusive cost comes through it.
const MIN_CALL_SHARE: f64 = 15.0;
const MAX_CALL_SITES: usize = 2;

/// A function, or all the code of a module that has no names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// A function. One instance of a template stands for all.
    Function(FunctionId),
    /// The stripped functions of a module.
    Module(ModuleId),
}

/// A function on the hot call path.
pub struct HotFunction {
    /// The function.
    pub code: Code,
    /// The inclusive cost in the ranked metric, from all callers.
    pub inclusive: u64,
    /// The lines that call the function, costliest first. Recursive calls are not among them.
    pub call_sites: Vec<HotCall>,
    /// Whether the function is on most of its stacks more than once.
    pub is_recursive: bool,
    /// The function's costliest caller, that one's costliest caller and so on, as far as they are on the path. Each is
    /// an index into [`HotPath::functions`].
    ancestors: Vec<usize>,
    /// The costliest caller itself, if it is on the path.
    direct_caller: Option<usize>,
    /// Whether [`MAIN_CALLER_SHARE`] of the inclusive cost comes from that caller.
    has_main_caller: bool,
}

/// A line that calls a [`HotFunction`].
pub struct HotCall {
    /// The module of the calling line.
    pub module: ModuleId,
    /// The calling line.
    pub frame: Frame,
    /// The part of the callee's inclusive cost that comes through this line.
    pub amount: u64,
    /// Whether the call is inside a loop of the calling function.
    pub is_in_loop: bool,
}

/// The functions that may be shown on the path.
#[derive(Default)]
pub struct HotPath {
    /// The functions, by inclusive cost. Among equals, a caller comes before its callees.
    pub functions: Vec<HotFunction>,
}

/// One function in a [tree](HotPath::tree).
#[derive(Default)]
pub struct TreeNode {
    /// The function's callees, largest first. Each is an index into [`HotPath::functions`].
    pub children: Vec<usize>,
    /// Whether the function's parent reaches it through other functions, which are not shown above it.
    pub is_indirect: bool,
}

/// Some of the functions of a [`HotPath`], arranged by who calls whom.
pub struct PathTree {
    /// The functions that have no parent, largest first.
    pub roots: Vec<usize>,
    /// The node of each function, in the order of [`HotPath::functions`].
    pub nodes: Vec<TreeNode>,
}

impl HotPath {
    /// Finds the path among the samples that pass `is_wanted`. It has only the functions in `focus`, or all functions
    /// that are not inlined if the focus is empty.
    pub fn of(
        engine: &QueryEngine,
        focus: &Focus,
        is_wanted: impl Fn(&AttributedSample) -> bool,
    ) -> Self {
        let QueryEngine { profile, view, .. } = *engine;
        let graph = CallGraph::of(engine, focus, is_wanted);
        let whole = view.whole(profile, view.ranked);
        let mut chosen: Vec<usize> = (0..graph.nodes.len())
            .filter(|&node| percent(graph.nodes[node].inclusive, whole) >= MIN_SHARE)
            .collect();
        chosen.sort_by_key(|&node| {
            (
                Reverse(graph.nodes[node].inclusive),
                graph.nodes[node].first_depth,
            )
        });
        chosen.truncate(MAX_FUNCTIONS);

        let position_of = |node: usize| chosen.iter().position(|&other| other == node);
        let mut functions = Vec::new();
        for &index in &chosen {
            let node = &graph.nodes[index];
            let ancestors = graph.main_callers(index);
            let call_sites =
                node.callers
                    .iter()
                    .take(MAX_CALL_SITES)
                    .filter(|&&(caller, amount)| {
                        let is_significant = percent(amount, node.inclusive) >= MIN_CALL_SHARE;
                        caller.frame.source_line().is_some()
                            && (is_significant || caller == node.callers[0].0)
                    });
            functions.push(HotFunction {
                code: node.code,
                inclusive: node.inclusive,
                call_sites: call_sites
                    .map(|&(caller, amount)| hot_call(profile, caller, node.code, amount))
                    .collect(),
                has_main_caller: graph.calling_functions(index).first().is_some_and(
                    |&(_, amount)| percent(amount, node.inclusive) >= MAIN_CALLER_SHARE,
                ),
                is_recursive: matches!(node.code, Code::Function(_))
                    && 2 * node.recursive > node.inclusive,
                direct_caller: ancestors.first().copied().and_then(position_of),
                ancestors: ancestors.into_iter().filter_map(position_of).collect(),
            });
        }
        Self { functions }
    }

    /// Arranges the first `count` functions in a tree.
    pub fn tree(&self, count: usize) -> PathTree {
        let mut parents: Vec<Option<usize>> = vec![None; count];
        let mut tree = PathTree {
            roots: Vec::new(),
            nodes: parents.iter().map(|_| TreeNode::default()).collect(),
        };
        for (index, function) in self.functions.iter().enumerate().take(count) {
            let may_be_parent = |&ancestor: &usize| {
                let is_main_caller =
                    function.has_main_caller && function.direct_caller == Some(ancestor);
                let is_large_enough =
                    percent(self.functions[ancestor].inclusive, function.inclusive)
                        >= MIN_ANCESTOR_SHARE;
                // In mutual recursion, each of two functions can be the other's costliest caller.
                let mut lineage = std::iter::successors(Some(ancestor), |&node| parents[node]);
                (is_main_caller || is_large_enough) && !lineage.any(|node| node == index)
            };
            let parent = function
                .ancestors
                .iter()
                .copied()
                .filter(|&ancestor| ancestor < count)
                .find(may_be_parent);
            parents[index] = parent;
            match parent {
                Some(parent) => tree.nodes[parent].children.push(index),
                None => tree.roots.push(index),
            }
            tree.nodes[index].is_indirect = parent.is_some() && parent != function.direct_caller;
        }
        tree
    }
}

fn hot_call(profile: &Profile, caller: Caller, callee: Code, amount: u64) -> HotCall {
    let frame = caller.frame;
    let is_in_loop = match callee {
        Code::Function(callee) => outline::is_call_in_loop(profile, frame, callee),
        Code::Module(_) => false,
    };
    HotCall {
        module: caller.module,
        frame,
        amount,
        is_in_loop,
    }
}
