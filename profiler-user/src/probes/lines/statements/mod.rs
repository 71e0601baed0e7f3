//! Counts from gcc's statement marks, and which of them can be trusted.
//!
//! A mark stays where its statement was, so it mends the count of a line whose instructions have moved. But the
//! optimiser also drops marks, when it merges equal arms or jumps past a test whose outcome it knows, and leaves no
//! word of that. So a count is exact only if other evidence bears it out. A mark's column tells how deeply it is nested.

mod skipped;

use super::{counts::Count, mark_flow::MarkFlow};
use crate::probes::{blocks::Block, body::Mark, graph::Graph, plan::ProbedBody};
use std::{collections::BTreeMap, iter};

/// The least and the most that something ran.
#[derive(Clone, Copy, Default)]
struct Span(u64, u64);

/// The marks of one statement. There are several where its code was copied.
#[derive(Default)]
struct Statement {
    marks: Vec<usize>,
    runs: Span,
}

/// A line that has marks.
struct Marked {
    number: u32,
    /// By column.
    statements: BTreeMap<u64, Statement>,
    /// By its instructions, if it has any.
    by_code: Option<u64>,
    /// Whether all its marks lie where control is followed.
    is_followed: bool,
    has_stray_twin: bool,
}

impl Marked {
    fn depth(&self) -> u64 {
        self.statements.keys().next().copied().unwrap_or(0)
    }

    fn marks(&self) -> impl Iterator<Item = &usize> {
        self.statements
            .values()
            .flat_map(|statement| &statement.marks)
    }

    fn has_run(&self) -> bool {
        self.span().1 != 0 || self.runs() != 0
    }

    /// A loop's head runs as often as its test.
    fn span(&self) -> Span {
        self.statements
            .values()
            .fold(Span(0, 0), |most, Statement { runs, .. }| {
                Span(most.0.max(runs.0), most.1.max(runs.1))
            })
    }

    fn runs(&self) -> u64 {
        let by_code = self.by_code.unwrap_or(0);
        let Span(least, most) = self.span();
        // A later statement of the line may be a tail that other lines share.
        let first_agrees = self
            .statements
            .values()
            .take(1)
            .any(|first| by_code != 0 && first.runs.1 == by_code);
        if self.is_followed && !first_agrees {
            by_code.clamp(least, most)
        } else {
            by_code
        }
    }

    /// Whether it is one statement that was not copied, and its mark and its instructions tell the same.
    fn is_consistent(&self) -> bool {
        let Span(least, most) = self.span();
        self.is_followed
            && self.marks().count() == 1
            && self
                .by_code
                .is_some_and(|runs| runs == least || runs == most)
    }
}

pub struct Statements<'a> {
    probed_body: &'a ProbedBody<'a>,
    graph: &'a Graph,
    by_code: &'a BTreeMap<u32, u64>,
    /// In order of number.
    lines: Vec<Marked>,
    flow: MarkFlow<'a>,
}

impl<'a> Statements<'a> {
    /// `by_code` says how often each line's instructions ran.
    pub fn new(
        probed_body: &'a ProbedBody,
        graph: &'a Graph,
        by_code: &'a BTreeMap<u32, u64>,
    ) -> Self {
        let flow = MarkFlow::new(probed_body, graph);
        let mut this = Self {
            probed_body,
            graph,
            by_code,
            lines: Vec::new(),
            flow,
        };
        let marks = &probed_body.body.marks;
        let mut lines = BTreeMap::new();
        for (index, mark) in marks.iter().enumerate() {
            let number = mark.number;
            let block = probed_body.block_of(mark.instruction);
            let runs = this.runs_of(mark);
            let new = || Marked {
                number,
                statements: BTreeMap::new(),
                by_code: by_code.get(&number).copied(),
                is_followed: true,
                has_stray_twin: mark.has_stray_twin,
            };
            let line = lines.entry(number).or_insert_with(new);
            line.is_followed &= probed_body.is_inside(block);
            let statement = line.statements.entry(mark.column).or_default();
            statement.marks.push(index);
            // All statements of a macro have its place, and are one run.
            let before = this.flow.before(index).marks;
            if before.is_empty()
                || before.iter().any(|&other| {
                    (marks[other].number, marks[other].column) != (number, mark.column)
                })
            {
                statement.runs = Span(statement.runs.0 + runs.0, statement.runs.1 + runs.1);
            }
        }
        this.lines = lines.into_values().collect();
        this
    }

    /// A mark at a label may as well end the block before it.
    fn runs_of(&self, mark: &Mark) -> Span {
        let Self {
            probed_body, graph, ..
        } = *self;
        let block = probed_body.block_of(mark.instruction);
        let visits = graph
            .visits
            .get(&probed_body.node(block))
            .copied()
            .unwrap_or(0);
        let falls_in = |&before: &usize| {
            let Block {
                successors, end, ..
            } = &probed_body.blocks[before];
            successors.contains(&block)
                && end.can_fall_through()
                && probed_body.node(before) != probed_body.node(block)
        };
        let is_at_label = mark.instruction == probed_body.blocks[block].instructions.start
            && block != probed_body.entry;
        let before = block
            .checked_sub(1)
            .filter(|_| is_at_label)
            .filter(falls_in);
        let edge = |before| {
            graph
                .edges
                .get(&(probed_body.node(before), probed_body.node(block)))
                .copied()
                .unwrap_or(0)
        };
        Span(before.map_or(visits, edge).min(visits), visits)
    }

    /// How often the function was entered, which `by_code` comes close to. The first mark is that of the entry, but
    /// an inlined part has one too. The second is that of the first statement, which may be a loop's.
    pub fn entries(&self, by_code: u64) -> Option<u64> {
        let first = self
            .lines
            .iter()
            .flat_map(|line| {
                line.statements
                    .values()
                    .map(move |statement| (line, statement))
            })
            .take(2);
        let spans: Option<Vec<Span>> = first
            .map(|(line, statement)| line.is_followed.then_some(statement.runs))
            .collect();
        let Span(least, most) = spans?
            .into_iter()
            .reduce(|one, other| Span(one.0.min(other.0), one.1.min(other.1)))?;
        Some(by_code.clamp(least, most))
    }

    /// If its marks leave no choice.
    pub fn first_statement_runs(&self) -> Option<u64> {
        let Span(least, most) = self
            .lines
            .iter()
            .flat_map(|line| line.statements.values())
            .nth(1)?
            .runs;
        (least == most).then_some(most)
    }

    /// By line number, the most that each line with marks can have run.
    pub fn maximum_runs(&self) -> BTreeMap<u32, u64> {
        self.lines
            .iter()
            .map(|line| (line.number, line.span().1))
            .collect()
    }

    /// By line number, for the lines that have marks.
    pub fn counts(&self) -> BTreeMap<u32, Count> {
        let indices = 0..self.lines.len();
        let in_order = Vec::from_iter(
            indices
                .clone()
                .map(|index| !self.lines[index].has_run() || self.is_entered_in_order(index)),
        );
        let outruns_earlier = |index: usize| {
            self.earlier(index)
                .is_some_and(|earlier| self.lines[earlier].runs() < self.lines[index].runs())
        };
        let is_faithful = indices
            .clone()
            .all(|index| in_order[index] && !outruns_earlier(index));
        let skipped = skipped::lines(self, &in_order);
        let mut counts = BTreeMap::new();
        for (index, line) in self.lines.iter().enumerate() {
            let is_borne_out = self.agrees_onward(index, Self::later) == Some(true)
                && self.agrees_onward(index, Self::earlier) != Some(false)
                && self
                    .enclosing_or_earlier(index)
                    .is_none_or(|other| in_order[other]);
            // A branch that was always taken may be no branch any more.
            let may_be_hoisted =
                index > 1 && self.is_first(index) && self.lines[index - 1].runs() == line.runs();
            let is_trusted = is_borne_out || (is_faithful && !may_be_hoisted);
            let is_confirmed = match line.has_run() {
                true => {
                    in_order[index] && line.is_consistent() && !self.runs_on(index) && is_trusted
                }
                // The optimiser may have led a path past the mark, and on to the line's instructions.
                false => line.by_code.unwrap_or(0) == 0,
            };
            let is_exact = is_confirmed && !skipped[index] && !line.has_stray_twin;
            counts.insert(
                line.number,
                Count {
                    runs: line.runs(),
                    is_exact,
                },
            );
        }
        counts
    }

    /// Whether the line is the first of a block of the source.
    fn is_first(&self, index: usize) -> bool {
        index
            .checked_sub(1)
            .is_none_or(|before| self.lines[before].depth() < self.lines[index].depth())
    }

    fn enclosing_or_earlier(&self, index: usize) -> Option<usize> {
        self.lines[..index]
            .iter()
            .rposition(|other| other.depth() <= self.lines[index].depth())
    }

    /// The line before it in its block.
    fn earlier(&self, index: usize) -> Option<usize> {
        self.enclosing_or_earlier(index)
            .filter(|_| !self.is_first(index))
    }

    /// The line after it in its block.
    fn later(&self, index: usize) -> Option<usize> {
        let depth = self.lines[index].depth();
        (index + 1..self.lines.len())
            .find(|&other| self.lines[other].depth() <= depth)
            .filter(|&other| self.lines[other].depth() == depth)
    }

    /// Whether the lines up to the next with instructions ran as often as this one. `None` if there is no such line.
    fn agrees_onward(&self, index: usize, step: fn(&Self, usize) -> Option<usize>) -> Option<bool> {
        let mut others = iter::successors(step(self, index), |&other| step(self, other))
            .map(|other| &self.lines[other]);
        let verdict = |other: &Marked| match other.runs() == self.lines[index].runs() {
            true => other.by_code.map(|_| true),
            false => Some(false),
        };
        others.find_map(verdict)
    }

    /// Whether its statement takes several lines, among which control goes back and forth.
    fn runs_on(&self, index: usize) -> bool {
        let line = &self.lines[index];
        let next = self.lines.get(index + 1);
        next.is_some_and(|next| {
            self.by_code
                .range(line.number + 1..next.number)
                .next()
                .is_some()
        })
    }

    /// Whether control came to it only from where the source allows, short of a `goto`.
    fn is_entered_in_order(&self, index: usize) -> bool {
        let line = &self.lines[index];
        let marks = &self.probed_body.body.marks;
        let earliest = match self.is_first(index) {
            true => index.checked_sub(1),
            false => self.enclosing_or_earlier(index),
        };
        let allowed = earliest.map_or(0, |earliest| self.lines[earliest].number)..=line.number;
        let first = line
            .statements
            .values()
            .take(1)
            .flat_map(|statement| &statement.marks);
        first
            .filter(|&&mark| self.runs_of(&marks[mark]).1 != 0)
            .all(|&mark| {
                let before = self.flow.before(mark);
                // Only the caller's own code, merged with this line, can lead into the middle of an inlined copy.
                let is_entered_midway =
                    before.meets_boundary && index > 1 && !self.probed_body.body.is_wanted_itself;
                !is_entered_midway
                    && before
                        .marks
                        .iter()
                        .all(|&other| allowed.contains(&marks[other].number))
            })
    }
}
