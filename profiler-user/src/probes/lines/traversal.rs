//! How control went through one body, and the counts that follow from the blocks alone.
//!
//! A line that the optimiser scattered over several blocks counts once for each pass through it. Its
//! count is the [fewest runs](Graph::fewest_runs) that explain the measured edges, where no run lasts
//! from one iteration of a loop into the next.

use super::{
    awaits,
    passages::{self, Passage},
};
use crate::{
    code::Transfer,
    probes::{
        body::LineInfo,
        compiler::Optimisation,
        graph::{Edge, Graph},
        probed_body::ProbedBody,
    },
};
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

pub struct Traversal<'a> {
    probed_body: &'a ProbedBody<'a>,
    measured: &'a [Passage],
    /// See [`passages::into_unfinished_loops`].
    unfinished: Vec<Passage>,
    pub graph: Graph,
    back_edges: FxHashSet<Edge>,
    /// For each line of the body, the visited nodes that hold it.
    nodes_of_line: Vec<BTreeSet<usize>>,
}

impl<'a> Traversal<'a> {
    pub fn new(probed_body: &'a ProbedBody, measured: &'a [Passage]) -> Self {
        let unfinished = passages::into_unfinished_loops(probed_body, measured);
        let mut graph = Graph::default();
        for passage in measured.iter().chain(&unfinished) {
            add_to_graph(&mut graph, probed_body, passage);
        }
        let mut nodes_of_line = vec![BTreeSet::new(); probed_body.body.lines.len()];
        for (index, block) in probed_body.blocks.iter().enumerate() {
            let node = probed_body.node(index);
            if graph.visits.contains_key(&node) {
                for &line in &block.lines {
                    nodes_of_line[line].insert(node);
                }
            }
        }
        // A recording can start in the middle of a loop, so the code and not the measured edges must
        // tell which block is a loop's header.
        let roots = nearest_to_entry_first(probed_body).into_iter();
        let back_edges = graph.back_edges(roots.map(|block| probed_body.node(block)));
        Self {
            probed_body,
            measured,
            unfinished,
            graph,
            back_edges,
            nodes_of_line,
        }
    }

    /// Returns how often each line of the body ran.
    pub fn runs_of_lines(&self) -> Vec<u64> {
        let iteration_starts = self.iteration_starts();
        let mut runs = Vec::new();
        for (line, nodes) in self.nodes_of_line.iter().enumerate() {
            let guarded_entries = self.guarded_entries(line);
            let loop_tests = self.loop_tests_after_await(line);
            let ends_run = |edge: &Edge| {
                iteration_starts.contains(edge)
                    || guarded_entries.contains(edge)
                    || loop_tests.contains(&edge.0)
            };
            runs.push(self.graph.fewest_runs(nodes, ends_run));
        }
        runs
    }

    /// Returns the nodes that branch on an earlier line after a future was resumed on `line`.
    ///
    /// If the optimiser knows that each iteration of a loop suspends, the loop has no back edge: its
    /// test leads to a return, and the next poll goes on from there.
    fn loop_tests_after_await(&self, line: usize) -> FxHashSet<usize> {
        let body = &self.probed_body.body;
        let mut tests = FxHashSet::default();
        if body.optimisation == Optimisation::None {
            return tests;
        }
        let mut pending = Vec::new();
        for passage in self.measured {
            if awaits::line_resumed_by(self.probed_body, passage) == Some(line) {
                pending.extend(passage.to.map(|block| self.probed_body.node(block)));
            }
        }
        let mut seen = FxHashSet::from_iter(pending.iter().copied());
        while let Some(node) = pending.pop() {
            let branch = self.line_of_branch(node);
            if branch.is_some_and(|branch| body.lines[branch].number < body.lines[line].number) {
                tests.insert(node);
                continue;
            }
            for (next, _) in self.graph.successors(node) {
                if seen.insert(next) {
                    pending.push(next);
                }
            }
        }
        tests
    }

    /// Returns the edges that start an iteration of a loop. Besides the back edges, these are the jumps
    /// of a threaded interpreter, in which each opcode's code jumps straight to the next one's.
    fn iteration_starts(&self) -> FxHashSet<Edge> {
        let is_dispatch = |node: usize| self.probed_body.blocks[node].end.is_indirect();
        let mut edges = self.back_edges.clone();
        for &(from, to) in self.graph.edges.keys() {
            if is_dispatch(from)
                && self
                    .graph
                    .predecessors(to)
                    .any(|other| other != from && is_dispatch(other))
            {
                edges.insert((from, to));
            }
        }
        edges
    }

    /// Returns the edges into the loops whose test is on `line` and has a guard.
    ///
    /// The optimiser moves a loop's test to the loop's end, and puts a copy of the test before the loop
    /// as a guard. The guard and the first iteration's test are two runs of the line.
    fn guarded_entries(&self, line: usize) -> Vec<Edge> {
        let mut edges = Vec::new();
        for &(latch, header) in &self.back_edges {
            if self.is_guarded_test(line, (latch, header)) {
                edges.extend(
                    self.graph
                        .predecessors(header)
                        .map(|before| (before, header)),
                );
            }
        }
        edges
    }

    fn is_guarded_test(&self, line: usize, back_edge: Edge) -> bool {
        let (latch, header) = back_edge;
        let nodes = &self.nodes_of_line[line];
        let Some(test) = self.line_of_branch(latch) else {
            return false;
        };
        // A test can span several lines. But a loop of one block has its body in that block too, so
        // there only the line of the branch itself is the test.
        let is_part_of_test = nodes.contains(&latch) && (line == test || latch != header);
        let is_guard = |&node: &usize| {
            self.line_of_branch(node) == Some(test)
                && self.graph.all_in_loop(back_edge, |member| member != node)
        };
        is_part_of_test && nodes.iter().any(is_guard)
    }

    /// Returns the line of the conditional branch that ends a node, unless the node is an inlined loop.
    fn line_of_branch(&self, node: usize) -> Option<usize> {
        let block = &self.probed_body.blocks[node];
        let is_own_branch =
            matches!(block.end, Transfer::Branch(_)) && block.inlined_loop.is_none();
        block.lines.last().copied().filter(|_| is_own_branch)
    }

    /// Returns how often the body was entered at its entry point.
    pub fn entries(&self) -> u64 {
        let entry = self.probed_body.entry;
        self.measured
            .iter()
            .filter(|passage| passage.from.is_none() && passage.entered().next() == Some(entry))
            .map(|passage| passage.totals.count)
            .sum()
    }

    /// Returns how often the body's copies were called, all together.
    pub fn calls(&self) -> u64 {
        let body = &self.probed_body.body;
        let mut nodes_of_copy = BTreeMap::<usize, BTreeSet<usize>>::new();
        for (line, nodes) in body.lines.iter().zip(&self.nodes_of_line) {
            nodes_of_copy.entry(line.copy).or_default().extend(nodes);
        }
        let mut calls = 0;
        for (&copy, nodes) in &nodes_of_copy {
            if body.unit.instances[copy].is_continuation {
                continue;
            }
            calls += if copy == body.host {
                self.entries()
            } else {
                self.calls_of_inlined(copy, nodes)
            };
        }
        calls
    }

    /// An inlined copy has no single entry. Its calls are the passes through its nodes, less those that
    /// are only further iterations of its own loops.
    fn calls_of_inlined(&self, copy: usize, nodes: &BTreeSet<usize>) -> u64 {
        let passes = self
            .graph
            .fewest_runs(nodes, |edge| self.back_edges.contains(edge));
        let mut own_iterations = 0;
        for &edge in &self.back_edges {
            let is_without_copy = self.graph.all_in_loop(edge, |node| !nodes.contains(&node));
            if !is_without_copy && self.is_loop_within(copy, edge) {
                own_iterations += self.graph.count_of(edge);
            }
        }
        passes.saturating_sub(own_iterations)
    }

    /// Whether a back edge closes a loop within `copy`, and not a loop around it. That is so if none
    /// of the loop's jumps, branches and calls belongs to other code.
    fn is_loop_within(&self, copy: usize, back_edge: Edge) -> bool {
        let body = &self.probed_body.body;
        let ends_in_copy = |node: usize| {
            let block = &self.probed_body.blocks[node];
            match body.line_info[block.instructions.end - 1] {
                _ if block.end == Transfer::Next => true,
                LineInfo::Missing => true,
                LineInfo::Host => false,
                LineInfo::Own(line) | LineInfo::Inlined(line) => body.lines[line].copy == copy,
            }
        };
        copy == body.host || self.graph.all_in_loop(back_edge, ends_in_copy)
    }

    /// Returns how often each line of the body came right after another line of the same copy.
    pub fn line_edges(&self) -> BTreeMap<Edge, u64> {
        let mut counts = BTreeMap::new();
        for passage in self.measured.iter().chain(&self.unfinished) {
            for edge in self.line_edges_of(passage) {
                *counts.entry(edge).or_default() += passage.totals.count;
            }
        }
        counts
    }

    fn line_edges_of(&self, passage: &Passage) -> Vec<Edge> {
        let ProbedBody { body, blocks, .. } = self.probed_body;
        // The optimiser can interleave copies, so each copy has a latest line of its own.
        let mut latest_line = FxHashMap::default();
        if let Some(from) = passage.from {
            for &line in self.lines_up_to(from) {
                latest_line.insert(body.lines[line].copy, line);
            }
        }
        if let Some(line) = awaits::line_resumed_by(self.probed_body, passage) {
            latest_line.insert(body.lines[line].copy, line);
        }
        let mut edges = Vec::new();
        let mut previous_node = passage.from.map(|block| self.probed_body.node(block));
        for block in passage.entered() {
            let node = self.probed_body.node(block);
            if let Some(previous) = previous_node
                && self.back_edges.contains(&(previous, node))
            {
                // In a loop around a copy, each iteration is a new call, which no edge leads into.
                latest_line.retain(|&copy, _| self.is_loop_within(copy, (previous, node)));
                for &line in latest_line.values() {
                    if self.is_loop_of_one_line(line, (previous, node)) {
                        edges.push((line, line));
                    }
                }
            }
            for &line in &blocks[block].lines {
                if let Some(latest) = latest_line.insert(body.lines[line].copy, line)
                    && latest != line
                {
                    edges.push((latest, line));
                }
            }
            previous_node = Some(node);
        }
        edges
    }

    fn is_loop_of_one_line(&self, line: usize, back_edge: Edge) -> bool {
        let has_no_other_line = |node: usize| {
            self.probed_body.blocks[node]
                .lines
                .iter()
                .all(|&other| other == line)
        };
        self.graph.all_in_loop(back_edge, has_no_other_line)
    }

    /// Returns the lines of a probed block. A block without lines continues the nearest blocks before
    /// it that have some, provided that they all end on the same line.
    fn lines_up_to(&self, block: usize) -> &'a [usize] {
        let blocks = &self.probed_body.blocks;
        if !blocks[block].lines.is_empty() || block == self.probed_body.entry {
            return &blocks[block].lines;
        }
        let mut seen = FxHashSet::from_iter([block]);
        let mut pending = vec![block];
        let mut found: &[usize] = &[];
        while let Some(node) = pending.pop() {
            for before in self.graph.predecessors(node) {
                if !seen.insert(before) {
                    continue;
                }
                let lines = &blocks[before].lines;
                if lines.is_empty() {
                    pending.push(before);
                } else if found.is_empty() || found.last() == lines.last() {
                    found = lines;
                } else {
                    return &[];
                }
            }
        }
        found
    }
}

fn add_to_graph(graph: &mut Graph, probed_body: &ProbedBody, passage: &Passage) {
    let mut from = passage.from.map(|block| probed_body.node(block));
    for block in passage.entered() {
        let to = probed_body.node(block);
        let stays_in_inlined_loop =
            from == Some(to) && probed_body.blocks[block].inlined_loop.is_some();
        if !stays_in_inlined_loop {
            graph.add(from, to, passage.totals.count);
        }
        from = Some(to);
    }
}

/// Returns all blocks in breadth-first order from the entry, and then those that no edge leads to.
fn nearest_to_entry_first(probed_body: &ProbedBody) -> IndexSet<usize> {
    let mut order = IndexSet::from([probed_body.entry]);
    let mut next = 0;
    while let Some(&block) = order.get_index(next) {
        order.extend(&probed_body.blocks[block].successors);
        next += 1;
    }
    order.extend(0..probed_body.blocks.len());
    order
}
