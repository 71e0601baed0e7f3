//! The measured control-flow graph of one body, and how often a line ran according to it.

use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// The node that an edge leaves, and the node that it enters.
pub type Edge = (usize, usize);

/// The two extra nodes of a flow network.
const SOURCE: usize = usize::MAX - 1;
const SINK: usize = usize::MAX;

/// The edges that a recording took, with their counts. A node is a block or a whole inlined loop.
#[derive(Default)]
pub struct Graph {
    pub edges: BTreeMap<Edge, u64>,
    /// How often each node was entered.
    pub visits: BTreeMap<usize, u64>,
    predecessors: FxHashMap<usize, BTreeSet<usize>>,
}

impl Graph {
    /// Records that `to` was entered `count` times. `from` is `None` at the start of a call.
    pub fn add(&mut self, from: Option<usize>, to: usize, count: u64) {
        *self.visits.entry(to).or_default() += count;
        if let Some(from) = from {
            *self.edges.entry((from, to)).or_default() += count;
            self.predecessors.entry(to).or_default().insert(from);
        }
    }

    pub fn visits_of(&self, node: usize) -> u64 {
        self.visits.get(&node).copied().unwrap_or(0)
    }

    /// Returns how often an edge was taken.
    pub fn count_of(&self, edge: Edge) -> u64 {
        self.edges.get(&edge).copied().unwrap_or(0)
    }

    pub fn predecessors(&self, node: usize) -> impl Iterator<Item = usize> {
        self.predecessors.get(&node).into_iter().flatten().copied()
    }

    /// Returns each successor with the count of the edge to it.
    pub fn successors(&self, node: usize) -> impl Iterator<Item = (usize, u64)> {
        self.edges
            .range((node, 0)..=(node, usize::MAX))
            .map(|(&(_, next), &count)| (next, count))
    }

    /// Returns the edges that start a loop's next iteration. They are found by depth-first searches
    /// from `roots`, whose order decides which node of a loop is its header.
    pub fn back_edges(&self, roots: impl Iterator<Item = usize>) -> FxHashSet<Edge> {
        let mut back_edges = FxHashSet::default();
        let mut seen = FxHashSet::default();
        let mut on_path = FxHashSet::default();
        for root in roots {
            if !seen.insert(root) {
                continue;
            }
            on_path.insert(root);
            // Each node of the search's current path, with the successors that are still to be tried.
            let mut path = vec![(root, self.successors(root))];
            while let Some((node, successors)) = path.last_mut() {
                let Some((next, _)) = successors.next() else {
                    on_path.remove(node);
                    path.pop();
                    continue;
                };
                if on_path.contains(&next) {
                    back_edges.insert((*node, next));
                } else if seen.insert(next) {
                    on_path.insert(next);
                    path.push((next, self.successors(next)));
                }
            }
        }
        back_edges
    }

    /// Whether `holds` is true of every node of the loop that a back edge closes.
    pub fn all_in_loop(&self, (latch, header): Edge, holds: impl Fn(usize) -> bool) -> bool {
        let mut seen = FxHashSet::from_iter([header]);
        let mut pending = vec![latch];
        while let Some(node) = pending.pop() {
            if seen.insert(node) {
                if !holds(node) {
                    return false;
                }
                pending.extend(self.predecessors(node));
            }
        }
        holds(header)
    }

    /// Returns the fewest runs of a line that explain the visits of its `nodes`. One run may pass
    /// through other nodes, but not over an edge for which `is_cut` is true.
    ///
    /// The optimiser scatters a line over several blocks, and one pass through them should count
    /// once. Each visit starts a run unless it continues one. The number of visits that can
    /// continue a run is a maximum flow.
    pub fn fewest_runs(&self, nodes: &BTreeSet<usize>, is_cut: impl Fn(&Edge) -> bool) -> u64 {
        let visits = nodes.iter().map(|&node| self.visits_of(node));
        let all_visits: u64 = visits.clone().sum();
        let busiest_node = visits.max().unwrap_or(0);
        let continuations = if nodes.len() > 1 {
            self.flow_among(nodes, is_cut)
        } else {
            0
        };
        // One run visits a node at most once.
        all_visits.saturating_sub(continuations).max(busiest_node)
    }

    /// Returns the maximum flow that leaves one of `nodes` and arrives at one of them, where an edge's
    /// capacity is its count. This is the Edmonds-Karp algorithm.
    fn flow_among(&self, nodes: &BTreeSet<usize>, is_cut: impl Fn(&Edge) -> bool) -> u64 {
        let mut capacities = BTreeMap::<Edge, u64>::new();
        for (&(from, to), count) in self.edges.iter().filter(|(edge, _)| !is_cut(edge)) {
            let from = if nodes.contains(&from) { SOURCE } else { from };
            let to = if nodes.contains(&to) { SINK } else { to };
            *capacities.entry((from, to)).or_default() += count;
        }
        let mut flow = 0;
        loop {
            let path = augmenting_path(&capacities);
            let Some(amount) = path.iter().map(|edge| capacities[edge]).min() else {
                return flow;
            };
            for (from, to) in path {
                *capacities.entry((from, to)).or_default() -= amount;
                *capacities.entry((to, from)).or_default() += amount;
            }
            flow += amount;
        }
    }
}

/// Returns the edges of a shortest path from `SOURCE` to `SINK` that has capacity left. The list is
/// empty if there is no such path.
fn augmenting_path(capacities: &BTreeMap<Edge, u64>) -> Vec<Edge> {
    let mut came_from = FxHashMap::default();
    let mut pending = VecDeque::from([SOURCE]);
    while !came_from.contains_key(&SINK)
        && let Some(node) = pending.pop_front()
    {
        for (&(_, next), &capacity) in capacities.range((node, 0)..=(node, SINK)) {
            if capacity > 0 && next != SOURCE && !came_from.contains_key(&next) {
                came_from.insert(next, node);
                pending.push_back(next);
            }
        }
    }
    let mut path = Vec::new();
    let mut to = SINK;
    while let Some(&from) = came_from.get(&to) {
        path.push((from, to));
        to = from;
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scattered_line_runs_once_a_round() {
        // Node 1 tests a loop of 10 iterations, 2 and 3 are the arms of an `if`, and 4 ends the
        // loop.
        let mut graph = Graph::default();
        graph.add(None, 0, 1);
        for (from, to, count) in [
            (0, 1, 1),
            (1, 2, 7),
            (1, 3, 3),
            (2, 4, 7),
            (3, 4, 3),
            (4, 1, 10),
            (1, 5, 1),
        ] {
            graph.add(Some(from), to, count);
        }
        let back = graph.back_edges(0..6);
        assert_eq!(back, FxHashSet::from_iter([(4, 1)]));
        assert!(graph.all_in_loop((4, 1), |node| (1..=4).contains(&node)));
        assert!(!graph.all_in_loop((4, 1), |node| node != 3));
        let runs = |nodes: &[usize]| {
            graph.fewest_runs(&nodes.iter().copied().collect(), |edge| back.contains(edge))
        };
        assert_eq!(
            [
                runs(&[0, 1, 4]),
                runs(&[2, 3]),
                runs(&[2, 4]),
                runs(&[0, 5])
            ],
            [11, 10, 10, 1]
        );
    }
}
