//! How often each line of one body ran, and how often the function was called there.
//!
//! The counts are first read from the blocks that hold each line's instructions. If the body has
//! marks, these take precedence.

use super::{awaits, passages::Passage, statements::Statements, traversal::Traversal};
use crate::probes::{
    body::Body,
    compiler::Optimisation,
    graph::{Edge, Graph},
    probed_body::ProbedBody,
};
use lineheat_model::profile::Shares;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Count {
    pub runs: u64,
    /// Whether the source is known to give the same count.
    pub is_exact: bool,
}

/// The counts of one body.
pub struct Counts {
    /// The calls of the body's copies. Entering a part is not counted here.
    calls: Count,
    /// How often the body was entered, if it is a part.
    entries_as_part: u64,
    /// How often the body passed a call on to a part.
    handovers: u64,
    /// The count of each of [`Body::lines`].
    pub lines: Vec<Count>,
    /// The number and the count of each line that has a mark in the body, but no instruction.
    pub codeless: Vec<(u32, Count)>,
    /// For the number of each line with a mark in the body, the most that it can have run.
    pub max_runs_by_marks: BTreeMap<u32, u64>,
    /// How often one line came after another. The nodes are indices into [`Body::lines`].
    pub edges: BTreeMap<Edge, u64>,
}

/// Returns how often a function was called, given the counts of all its bodies.
pub fn total_calls(bodies: &[Counts]) -> Count {
    let calls: u64 = bodies.iter().map(|body| body.calls.runs).sum();
    let part_entries: u64 = bodies.iter().map(|body| body.entries_as_part).sum();
    let handovers: u64 = bodies.iter().map(|body| body.handovers).sum();
    // These calls went straight to a part, because the optimiser removed the head from their caller.
    let calls_without_head = part_entries.saturating_sub(handovers);
    Count {
        runs: calls + calls_without_head,
        is_exact: calls_without_head == 0 && bodies.iter().all(|body| body.calls.is_exact),
    }
}

impl Counts {
    pub fn of(probed_body: &ProbedBody, passages: &[Passage]) -> Self {
        let traversal = Traversal::new(probed_body, passages);
        let is_unoptimised = probed_body.body.optimisation == Optimisation::None;
        let line_count = |runs| Count {
            runs,
            is_exact: is_unoptimised || runs == 0,
        };
        let visits = |&block: &usize| traversal.graph.visits_of(probed_body.node(block));
        let mut counts = Self {
            calls: Count {
                runs: traversal.calls(),
                is_exact: is_unoptimised || enters_once_per_call(&probed_body.body),
            },
            entries_as_part: if probed_body.is_part() {
                traversal.entries()
            } else {
                0
            },
            handovers: probed_body.handovers.iter().map(visits).sum(),
            lines: traversal
                .runs_of_lines()
                .into_iter()
                .map(line_count)
                .collect(),
            codeless: Vec::new(),
            max_runs_by_marks: BTreeMap::new(),
            edges: traversal.line_edges(),
        };
        if !probed_body.body.marks.is_empty() {
            counts.correct_by_marks(probed_body, &traversal.graph);
        }
        counts.discount_resumptions(probed_body, passages);
        counts
    }

    /// Each resumption passes through the line of its `.await` again, within the same run.
    fn discount_resumptions(&mut self, probed_body: &ProbedBody, passages: &[Passage]) {
        for (line, waits) in awaits::by_line(probed_body, passages) {
            let count = &mut self.lines[line];
            if count.runs > waits.resumptions {
                count.runs -= waits.resumptions;
            } else if waits.resumptions != 0 {
                // The run started before the recording, or the optimiser gave its code to another
                // line. The line needs a count to keep its time.
                *count = Count {
                    runs: waits.resumptions,
                    is_exact: false,
                };
            }
        }
    }

    fn correct_by_marks(&mut self, probed_body: &ProbedBody, graph: &Graph) {
        let copies_of_line = lines_by_number(&probed_body.body);
        let mut runs_by_code = BTreeMap::new();
        for (&number, copies) in &copies_of_line {
            runs_by_code.insert(
                number,
                copies.iter().map(|&line| self.lines[line].runs).sum(),
            );
        }
        let statements = Statements::new(probed_body, graph, &runs_by_code);
        self.max_runs_by_marks = statements.maximum_runs();

        let lines_that_called = lines_that_called(probed_body, graph);
        for (number, count) in statements.counts() {
            let Some(copies) = copies_of_line.get(&number) else {
                // No instruction confirms the mark, so only a count of zero can be exact.
                let is_exact = count.is_exact && count.runs == 0;
                self.codeless.push((number, Count { is_exact, ..count }));
                continue;
            };
            // If the optimiser merges the calls of several lines, the call gets one of those lines,
            // whose own mark may never be passed. That line keeps its count, since it has the time.
            let has_merged_call =
                count.runs == 0 && copies.iter().any(|line| lines_that_called.contains(line));
            if !has_merged_call {
                self.share_among_copies(count, copies);
            }
        }
        self.correct_calls(&probed_body.body, &statements);
    }

    /// Divides a line's count among its copies, because a mark does not say which copy it is in. The
    /// copies are added up again later, so it matters only that those which ran keep a share.
    fn share_among_copies(&mut self, count: Count, copies: &[usize]) {
        let weights = Vec::from_iter(copies.iter().map(|&line| self.lines[line].runs + 1));
        let mut shares = Shares::new(weights.iter().sum(), count.runs);
        for (&line, weight) in copies.iter().zip(weights) {
            self.lines[line] = Count {
                runs: shares.next(weight),
                ..count
            };
        }
    }

    fn correct_calls(&mut self, body: &Body, statements: &Statements) {
        if body.is_out_of_line {
            // A recursive call that became a jump passes the first statement, but not the entry.
            let first_statement_agrees = statements.first_statement_runs() == Some(self.calls.runs);
            let has_codeless_copy = body.marks.iter().any(|mark| mark.has_codeless_copy);
            self.calls.is_exact = first_statement_agrees && !has_codeless_copy;
        } else if let Some(bounds) = statements.bounds_of_calls() {
            self.calls.runs = bounds.clamp(self.calls.runs);
        }
    }
}

/// Whether even optimised code is entered once for each call in the source. Go's compiler turns no
/// call into a jump, and a future has only one first poll.
fn enters_once_per_call(body: &Body) -> bool {
    body.is_out_of_line && (body.runs_in_goroutine() || body.future().is_some())
}

/// Groups the indices of the body's lines by line number, for the file that the marks are in.
fn lines_by_number(body: &Body) -> BTreeMap<u32, Vec<usize>> {
    let file = &body.marks[0].file.spelling;
    let mut lines = BTreeMap::<u32, Vec<usize>>::new();
    for (index, line) in body.lines.iter().enumerate() {
        if line.file.spelling == *file {
            lines.entry(line.number).or_default().push(index);
        }
    }
    lines
}

/// Returns the lines that have a call instruction which ran.
fn lines_that_called(probed_body: &ProbedBody, graph: &Graph) -> FxHashSet<usize> {
    let mut lines = FxHashSet::default();
    for (index, block) in probed_body.blocks.iter().enumerate() {
        if block.end.is_call() && graph.visits.contains_key(&index) {
            lines.extend(block.lines.last());
        }
    }
    lines
}
