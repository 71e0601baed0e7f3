//! The order in which a run passed gcc's statement marks.

use crate::probes::{graph::Graph, plan::ProbedBody};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeSet, ops::Range};

/// The marks that control passed just before a mark, or just after it.
#[derive(Default)]
pub struct Neighbours {
    pub marks: BTreeSet<usize>,
    /// Whether on some path there was none, since the call started or ended first.
    pub meets_boundary: bool,
}

pub struct MarkFlow<'a> {
    probed_body: &'a ProbedBody<'a>,
    graph: &'a Graph,
    /// The first and the last mark in each node of the graph.
    marks_of_node: FxHashMap<usize, Range<usize>>,
}

impl<'a> MarkFlow<'a> {
    pub fn new(probed_body: &'a ProbedBody, graph: &'a Graph) -> Self {
        let mut flow = Self {
            probed_body,
            graph,
            marks_of_node: FxHashMap::default(),
        };
        for mark in 0..probed_body.body.marks.len() {
            let node = flow.node_of(mark);
            flow.marks_of_node.entry(node).or_insert(mark..mark).end = mark + 1;
        }
        flow
    }

    pub fn before(&self, mark: usize) -> Neighbours {
        if mark > 0 && self.block_of(mark - 1) == self.block_of(mark) {
            return Neighbours {
                marks: BTreeSet::from([mark - 1]),
                meets_boundary: false,
            };
        }
        let edges = |node| {
            self.graph
                .predecessors(node)
                .map(|other| (other, self.graph.edges[&(other, node)]))
                .collect()
        };
        self.search(mark, edges, |marks| marks.end - 1)
    }

    pub fn after(&self, mark: usize) -> Neighbours {
        if mark + 1 < self.probed_body.body.marks.len()
            && self.block_of(mark + 1) == self.block_of(mark)
        {
            return Neighbours {
                marks: BTreeSet::from([mark + 1]),
                meets_boundary: false,
            };
        }
        self.search(
            mark,
            |node| self.graph.successors(node).collect(),
            |marks| marks.start,
        )
    }

    /// Follows `edges`, which gives a node's neighbours with their counts, up to the nearest nodes with marks.
    fn search(
        &self,
        mark: usize,
        edges: impl Fn(usize) -> Vec<(usize, u64)>,
        nearest: fn(&Range<usize>) -> usize,
    ) -> Neighbours {
        let mut found = Neighbours::default();
        let mut seen = FxHashSet::default();
        let mut pending = vec![self.node_of(mark)];
        while let Some(node) = pending.pop() {
            let neighbours = edges(node);
            let by_edges: u64 = neighbours.iter().map(|&(_, count)| count).sum();
            found.meets_boundary |= self
                .graph
                .visits
                .get(&node)
                .is_some_and(|&visits| visits > by_edges);
            for (neighbour, _) in neighbours {
                match self.marks_of_node.get(&neighbour) {
                    Some(marks) => _ = found.marks.insert(nearest(marks)),
                    None if seen.insert(neighbour) => pending.push(neighbour),
                    None => {}
                }
            }
        }
        found
    }

    fn block_of(&self, mark: usize) -> usize {
        self.probed_body
            .block_of(self.probed_body.body.marks[mark].instruction)
    }

    fn node_of(&self, mark: usize) -> usize {
        self.probed_body.node(self.block_of(mark))
    }
}
