//! How often each line and each copy ran, and which line came next.

use super::{Passage, statements::Statements};
use crate::{
    code::Transfer,
    probes::{
        body::Place,
        compiler::Build,
        graph::{Edge, Graph},
        plan::ProbedBody,
    },
};
use indexmap::IndexSet;
use lineheat_model::profile::Shares;
use lineheat_records::times::Totals;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use zerocopy::FromZeros;

#[derive(Clone, Copy)]
pub struct Count {
    pub runs: u64,
    /// Whether it is sure to be the source's.
    pub is_exact: bool,
}

pub struct Counts {
    /// Of the copies that are not parts.
    calls: Count,
    /// How often the body was entered as a part, and how often it handed over to one.
    as_part: u64,
    handovers: u64,
    /// For each line of the body.
    pub lines: Vec<Count>,
    /// By number, the lines that have a mark here and no instruction.
    pub codeless: Vec<(u32, Count)>,
    /// By number, the most that each line with a mark here can have run.
    pub marked: BTreeMap<u32, u64>,
    /// Between lines of the body.
    pub edges: BTreeMap<Edge, u64>,
}

/// `counts` is of each of the plan's bodies.
pub fn calls_in_all(counts: &[Counts]) -> Count {
    let sum = |of: fn(&Counts) -> u64| counts.iter().map(of).sum::<u64>();
    let headless = sum(|counts| counts.as_part).saturating_sub(sum(|counts| counts.handovers));
    Count {
        runs: sum(|counts| counts.calls.runs) + headless,
        is_exact: headless == 0 && counts.iter().all(|counts| counts.calls.is_exact),
    }
}

pub fn of(probed_body: &ProbedBody, passages: &[Passage]) -> Counts {
    let unfinished = unfinished_loops(probed_body, passages);
    let counter = Counter::new(probed_body, passages.iter().chain(&unfinished));
    let lines = &probed_body.body.lines;
    let mut nodes_of_line = vec![BTreeSet::new(); lines.len()];
    let mut nodes_of_copy = BTreeMap::<usize, BTreeSet<usize>>::new();
    for (index, block) in probed_body.blocks.iter().enumerate() {
        let node =
            Some(probed_body.node(index)).filter(|node| counter.graph.visits.contains_key(node));
        for &line in &block.lines {
            nodes_of_line[line].extend(node);
            nodes_of_copy
                .entry(lines[line].copy)
                .or_default()
                .extend(node);
        }
    }
    let cut = counter.cut();
    let runs = |(line, nodes): (usize, &BTreeSet<usize>)| {
        let guarded = counter.guarded_entries(line, nodes);
        counter
            .graph
            .fewest_runs(nodes, |edge| cut.contains(edge) || guarded.contains(edge))
    };
    let is_exact = probed_body.body.build == Build::Unoptimised;
    let count = |runs| Count {
        runs,
        is_exact: is_exact || runs == 0,
    };
    let visits = |&block: &usize| {
        counter
            .graph
            .visits
            .get(&probed_body.node(block))
            .copied()
            .unwrap_or(0)
    };
    let calls = nodes_of_copy
        .iter()
        .map(|(&copy, nodes)| counter.calls(copy, nodes, passages))
        .sum();
    let mut counts = Counts {
        calls: Count {
            runs: calls,
            is_exact,
        },
        as_part: if probed_body.is_part() {
            counter.starts(passages)
        } else {
            0
        },
        handovers: probed_body.handovers.iter().map(visits).sum(),
        lines: nodes_of_line
            .iter()
            .enumerate()
            .map(runs)
            .map(count)
            .collect(),
        codeless: Vec::new(),
        marked: BTreeMap::new(),
        edges: counter.line_edges(passages.iter().chain(&unfinished)),
    };
    counts.mend_by_marks(probed_body, &counter.graph);
    counts
}

/// The passages into an inlined loop from which no probe was reached, as when an exception left the function.
fn unfinished_loops(probed_body: &ProbedBody, passages: &[Passage]) -> Vec<Passage> {
    let mut unanswered_hits = BTreeMap::<usize, i128>::new();
    for passage in passages {
        let count = i128::from(passage.totals.count);
        if let Some(to) = passage.to {
            *unanswered_hits.entry(to).or_default() += count;
        }
        if let Some(from) = passage.from {
            *unanswered_hits.entry(from).or_default() -= count;
        }
    }
    let mut unfinished = Vec::new();
    for (block, hits) in unanswered_hits {
        if let Ok(count @ 1..) = u64::try_from(hits)
            && probed_body.call_in_loop_after(block).is_some()
            && let Some(passed) = probed_body.routes_from(block).up_to_call
        {
            let totals = Totals {
                count,
                ..Totals::new_zeroed()
            };
            unfinished.push(Passage {
                from: Some(block),
                passed,
                to: None,
                totals,
                histogram: Vec::new(),
            });
        }
    }
    unfinished
}

impl Counts {
    fn mend_by_marks(&mut self, probed_body: &ProbedBody, graph: &Graph) {
        let body = &probed_body.body;
        let Some(file) = body.marks.first().map(|mark| &mark.file.spelling) else {
            return;
        };
        let mut copies = BTreeMap::<u32, Vec<usize>>::new();
        for (index, line) in body
            .lines
            .iter()
            .enumerate()
            .filter(|(_, line)| line.file.spelling == *file)
        {
            copies.entry(line.number).or_default().push(index);
        }
        let runs_of = |lines: &[usize]| lines.iter().map(|&line| self.lines[line].runs).sum();
        let by_code = BTreeMap::from_iter(
            copies
                .iter()
                .map(|(&number, lines)| (number, runs_of(lines))),
        );
        let statements = Statements::new(probed_body, graph, &by_code);
        self.marked = statements.maximum_runs();
        // A call that several lines share is on one of them, whose mark may never be passed.
        let calling = probed_body
            .blocks
            .iter()
            .enumerate()
            .filter(|(index, block)| block.end.is_call() && graph.visits.contains_key(index));
        let calling = FxHashSet::from_iter(calling.filter_map(|(_, block)| block.lines.last()));
        for (number, count) in statements.counts() {
            if !copies.contains_key(&number) {
                self.codeless.push((
                    number,
                    Count {
                        is_exact: count.is_exact && count.runs == 0,
                        ..count
                    },
                ));
            }
            let is_shared_call = |lines: &[usize]| {
                count.runs == 0 && lines.iter().any(|line| calling.contains(line))
            };
            if let Some(lines) = copies.get(&number).filter(|lines| !is_shared_call(lines)) {
                // The copies of a line are added up in the end, so it matters only that those that ran keep a share.
                let weights = Vec::from_iter(lines.iter().map(|&line| self.lines[line].runs + 1));
                let mut shares = Shares::new(weights.iter().sum(), count.runs);
                lines.iter().zip(weights).for_each(|(&line, weight)| {
                    self.lines[line] = Count {
                        runs: shares.next(weight),
                        ..count
                    }
                });
            }
        }
        if body.is_wanted_itself {
            // A recursive call that became a jump passes the first statement, and not the entry.
            let agrees = statements.first_statement_runs() == Some(self.calls.runs);
            self.calls.is_exact = agrees && !body.marks.iter().any(|mark| mark.has_stray_twin);
        } else {
            self.calls.runs = statements
                .entries(self.calls.runs)
                .unwrap_or(self.calls.runs);
        }
    }
}

struct Counter<'a> {
    probed_body: &'a ProbedBody<'a>,
    graph: Graph,
    back_edges: FxHashSet<Edge>,
}

impl<'a> Counter<'a> {
    fn new<'p>(probed_body: &'a ProbedBody, passages: impl Iterator<Item = &'p Passage>) -> Self {
        let mut counter = Self {
            probed_body,
            graph: Graph::default(),
            back_edges: FxHashSet::default(),
        };
        for passage in passages {
            let mut from = passage.from.map(|block| probed_body.node(block));
            for block in passage.entered() {
                let to = probed_body.node(block);
                if from != Some(to) || probed_body.blocks[block].inlined_loop.is_none() {
                    counter.graph.add(from, to, passage.totals.count);
                }
                from = Some(to);
            }
        }
        // A recording can start in the middle of a loop, so only the code can tell where its rounds do.
        let mut nearest_first = IndexSet::from([probed_body.entry]);
        for index in 0.. {
            let Some(&block) = nearest_first.get_index(index) else {
                break;
            };
            nearest_first.extend(&probed_body.blocks[block].successors);
        }
        let roots = nearest_first.into_iter().chain(0..probed_body.blocks.len());
        counter.back_edges = counter
            .graph
            .back_edges(roots.map(|block| probed_body.node(block)));
        counter
    }

    /// The edges across which no run of a line goes on. Where an interpreter's
    /// arms jump straight to one another, each such jump starts a round.
    fn cut(&self) -> FxHashSet<Edge> {
        let is_dispatch = |node: usize| self.probed_body.blocks[node].end.is_indirect();
        let dispatches = self
            .graph
            .edges
            .keys()
            .copied()
            .filter(|&(from, _)| is_dispatch(from));
        let threaded = dispatches.filter(|&(from, to)| {
            self.graph
                .predecessors(to)
                .any(|other| other != from && is_dispatch(other))
        });
        threaded.chain(self.back_edges.iter().copied()).collect()
    }

    /// The optimiser moves a loop's test to its end, and puts a copy before it as a guard. If `line`
    /// is of that test, these are the edges into the loop, since guard and first round are two runs.
    fn guarded_entries(&self, line: usize, nodes: &BTreeSet<usize>) -> Vec<Edge> {
        let test_of = |node: usize| {
            let block = &self.probed_body.blocks[node];
            block.lines.last().filter(|_| {
                matches!(block.end, Transfer::Branch(_)) && block.inlined_loop.is_none()
            })
        };
        let is_guarded = |&(latch, header): &Edge| {
            let is_guard = |node| {
                test_of(node) == test_of(latch)
                    && self.graph.all_in_loop((latch, header), |at| at != node)
            };
            // A loop of one block has its body beside its test.
            let is_of_test = test_of(latch).is_some_and(|&test| test == line || latch != header);
            nodes.contains(&latch) && is_of_test && nodes.iter().copied().any(is_guard)
        };
        let headers = self
            .back_edges
            .iter()
            .copied()
            .filter(is_guarded)
            .map(|(_, header)| header);
        headers
            .flat_map(|header| {
                self.graph
                    .predecessors(header)
                    .map(move |before| (before, header))
            })
            .collect()
    }

    /// Whether a back edge closes a loop in `copy`, rather than a loop around it.
    fn is_loop_in(&self, copy: usize, edge: Edge) -> bool {
        let body = &self.probed_body.body;
        let ends_in_copy = |node: usize| {
            let block = &self.probed_body.blocks[node];
            let place = body.places[block.instructions.end - 1];
            block.end == Transfer::Next
                || place.line().map_or(place == Place::Nowhere, |line| {
                    body.lines[line].copy == copy
                })
        };
        copy == body.host || self.graph.all_in_loop(edge, ends_in_copy)
    }

    /// How often the body was entered at its start.
    fn starts(&self, passages: &[Passage]) -> u64 {
        let is_start = |passage: &&Passage| {
            passage.from.is_none() && passage.entered().next() == Some(self.probed_body.entry)
        };
        passages
            .iter()
            .filter(is_start)
            .map(|passage| passage.totals.count)
            .sum()
    }

    fn calls(&self, copy: usize, nodes: &BTreeSet<usize>, passages: &[Passage]) -> u64 {
        let body = &self.probed_body.body;
        if body.unit.instances[copy].is_continuation {
            0
        } else if copy == body.host {
            self.starts(passages)
        } else {
            let has_copy =
                |edge: Edge| !self.graph.all_in_loop(edge, |node| !nodes.contains(&node));
            let own_loops = self
                .back_edges
                .iter()
                .filter(|&&edge| has_copy(edge) && self.is_loop_in(copy, edge));
            let rounds: u64 = own_loops.map(|edge| self.graph.edges[edge]).sum();
            self.graph
                .fewest_runs(nodes, |edge| self.back_edges.contains(edge))
                .saturating_sub(rounds)
        }
    }

    /// The lines of a probed block. One that has none goes on from the blocks before it, if those agree on a line.
    fn lines_up_to(&self, block: usize) -> &'a [usize] {
        let blocks = &self.probed_body.blocks;
        if !blocks[block].lines.is_empty() || block == self.probed_body.entry {
            return &blocks[block].lines;
        }
        let mut seen = FxHashSet::from_iter([block]);
        let mut pending = vec![block];
        let mut found: &[usize] = &[];
        while let Some(node) = pending.pop() {
            for before in self
                .graph
                .predecessors(node)
                .filter(|&before| seen.insert(before))
            {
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

    fn line_edges<'p>(&self, passages: impl Iterator<Item = &'p Passage>) -> BTreeMap<Edge, u64> {
        let blocks = &self.probed_body.blocks;
        let lines = &self.probed_body.body.lines;
        let mut edges = BTreeMap::new();
        for passage in passages {
            let first_lines = passage
                .from
                .iter()
                .flat_map(|&block| self.lines_up_to(block));
            let mut last_of_copy: FxHashMap<usize, usize> =
                first_lines.map(|&line| (lines[line].copy, line)).collect();
            let mut from = passage.from;
            for block in passage.entered() {
                let edge = from
                    .replace(block)
                    .map(|from| (self.probed_body.node(from), self.probed_body.node(block)));
                if let Some(edge) = edge.filter(|edge| self.back_edges.contains(edge)) {
                    last_of_copy.retain(|&copy, _| self.is_loop_in(copy, edge));
                    let is_only = |line: usize, node: usize| {
                        blocks[node].lines.iter().all(|&other| other == line)
                    };
                    for &line in last_of_copy
                        .values()
                        .filter(|&&line| self.graph.all_in_loop(edge, |node| is_only(line, node)))
                    {
                        *edges.entry((line, line)).or_default() += passage.totals.count;
                    }
                }
                for &line in &blocks[block].lines {
                    if let Some(last) = last_of_copy
                        .insert(lines[line].copy, line)
                        .filter(|&last| last != line)
                    {
                        *edges.entry((last, line)).or_default() += passage.totals.count;
                    }
                }
            }
        }
        edges
    }
}
