//! The order in which a recording passed the marks of one body. A mark is known by its index in
//! `Body::marks`.

use crate::probes::{graph::Graph, probed_body::ProbedBody};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeSet, ops::Range};

/// The marks that control passed just before a mark, or just after it.
#[derive(Default)]
pub struct Neighbours {
    pub marks: BTreeSet<usize>,
    /// Whether some path had no such mark, because the call started or ended first.
    pub meets_boundary: bool,
}

pub struct MarkFlow<'a> {
    probed_body: &'a ProbedBody<'a>,
    graph: &'a Graph,
    /// The range from the first to the last mark of each node that has marks.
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
            let marks = flow.marks_of_node.entry(node).or_insert(mark..mark);
            marks.end = mark + 1;
        }
        flow
    }

    /// Returns the marks from which control came to `mark`.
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
                .map(|other| (other, self.graph.count_of((other, node))))
                .collect()
        };
        self.search(mark, edges, |marks| marks.end - 1)
    }

    /// Returns the marks to which control went from `mark`.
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

    /// Searches from `mark` up to the nearest nodes with marks. `edges` gives a node's neighbours
    /// in the direction of the search, with the counts of their edges. `nearest` picks the mark of
    /// a node that is met first in that direction.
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
            // A visit that no edge accounts for is the start or the end of a call.
            found.meets_boundary |= self.graph.visits_of(node) > by_edges;
            for (neighbour, _) in neighbours {
                if let Some(marks) = self.marks_of_node.get(&neighbour) {
                    found.marks.insert(nearest(marks));
                } else if seen.insert(neighbour) {
                    pending.push(neighbour);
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
