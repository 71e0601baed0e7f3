//! The edges between blocks that a run took, and how often a line ran by them.

use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet, VecDeque, hash_map::Entry};

pub type Edge = (usize, usize);

#[derive(Default)]
pub struct Graph {
    pub edges: BTreeMap<Edge, u64>,
    /// How often each node was entered.
    pub visits: BTreeMap<usize, u64>,
    predecessors: FxHashMap<usize, BTreeSet<usize>>,
}

impl Graph {
    pub fn add(&mut self, from: Option<usize>, to: usize, count: u64) {
        *self.visits.entry(to).or_default() += count;
        if let Some(from) = from {
            *self.edges.entry((from, to)).or_default() += count;
            self.predecessors.entry(to).or_default().insert(from);
        }
    }

    pub fn predecessors(&self, node: usize) -> impl Iterator<Item = usize> {
        self.predecessors.get(&node).into_iter().flatten().copied()
    }

    /// Each with the count of its edge.
    pub fn successors(&self, node: usize) -> impl Iterator<Item = (usize, u64)> {
        self.edges
            .range((node, 0)..=(node, usize::MAX))
            .map(|(&(_, next), &count)| (next, count))
    }

    /// The edges that start a loop's next round. Loops are entered in the order of `roots`.
    pub fn back_edges(&self, roots: impl Iterator<Item = usize>) -> FxHashSet<Edge> {
        let leaving = |node| {
            self.edges
                .range((node, 0)..=(node, usize::MAX))
                .map(|(&edge, _)| edge)
        };
        let mut back = FxHashSet::default();
        let mut is_open = FxHashMap::default();
        for root in roots {
            let mut path = Vec::new();
            if let Entry::Vacant(unseen) = is_open.entry(root) {
                unseen.insert(true);
                path.push((root, leaving(root)));
            }
            while let Some((node, edges)) = path.last_mut() {
                let Some(edge @ (_, next)) = edges.next() else {
                    is_open.insert(*node, false);
                    path.pop();
                    continue;
                };
                match is_open.get(&next) {
                    Some(true) => _ = back.insert(edge),
                    Some(false) => {}
                    None => {
                        is_open.insert(next, true);
                        path.push((next, leaving(next)));
                    }
                }
            }
        }
        back
    }

    /// Whether `holds` for every node of the loop that a back edge closes.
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

    /// The fewest runs that explain the visits of `nodes`, where a run may pass
    /// other nodes but no edge that `is_cut`.
    ///
    /// The optimiser scatters a line over blocks. Each visit starts a run unless
    /// it continues one, and how many can do so is a maximum flow.
    pub fn fewest_runs(&self, nodes: &BTreeSet<usize>, is_cut: impl Fn(&Edge) -> bool) -> u64 {
        let visits = || {
            nodes
                .iter()
                .filter_map(|node| self.visits.get(node))
                .copied()
        };
        let continued = if nodes.len() > 1 {
            self.flow_among(nodes, is_cut)
        } else {
            0
        };
        visits()
            .sum::<u64>()
            .saturating_sub(continued)
            .max(visits().max().unwrap_or(0))
    }

    fn flow_among(&self, nodes: &BTreeSet<usize>, is_cut: impl Fn(&Edge) -> bool) -> u64 {
        const SOURCE: usize = usize::MAX - 1;
        const SINK: usize = usize::MAX;
        let mut room = BTreeMap::<Edge, u64>::new();
        for (&(from, to), count) in self.edges.iter().filter(|(edge, _)| !is_cut(edge)) {
            let edge = (
                if nodes.contains(&from) { SOURCE } else { from },
                if nodes.contains(&to) { SINK } else { to },
            );
            *room.entry(edge).or_default() += count;
        }
        let mut flow = 0;
        loop {
            let mut came_from = FxHashMap::default();
            let mut pending = VecDeque::from([SOURCE]);
            while let Some(node) = pending
                .pop_front()
                .filter(|_| !came_from.contains_key(&SINK))
            {
                for (&(_, next), _) in room
                    .range((node, 0)..=(node, SINK))
                    .filter(|&(_, &room)| room > 0)
                {
                    if next != SOURCE && !came_from.contains_key(&next) {
                        came_from.insert(next, node);
                        pending.push_back(next);
                    }
                }
            }
            let step_back = |to| came_from.get(&to).map(|&from| (from, to));
            let path: Vec<Edge> =
                std::iter::successors(step_back(SINK), |&(from, _)| step_back(from)).collect();
            let Some(amount) = path.iter().map(|edge| room[edge]).min() else {
                return flow;
            };
            for (from, to) in path {
                *room.entry((from, to)).or_default() -= amount;
                *room.entry((to, from)).or_default() += amount;
            }
            flow += amount;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scattered_line_runs_once_a_round() {
        // 1 tests a loop of 10 rounds, 2 and 3 are the sides of an `if`, and 4 instructions the loop.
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
