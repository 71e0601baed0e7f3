//! Counts from gcc's statement marks, and which of those counts are exact.
//!
//! A mark stays where its statement was, so it corrects the count of a line whose instructions have
//! moved. But the optimiser also drops marks without a trace, when it merges identical arms or jumps
//! past a test whose outcome it knows. So the count of a line that ran is exact only if all this holds:
//!
//! 1. The line has one mark, which agrees with the line's instructions, and its statement does not
//!    continue on another line.
//! 2. Control came to the line only in the order of the source.
//! 3. Either that order holds in the whole function, or the statements beside the line ran as often.
//! 4. There is no sign that a path [`skipped`] the mark, or that an inlined copy has lost its code.
//!
//! The source is not parsed. Its structure is inferred from the columns of the marks: a *scope* is the
//! body of a function, loop or `if`, and its statements are *siblings* with the same indentation.
//!
//! The rules were checked against gcov and llvm-cov on SQLite and Lua. One difference from gcov is
//! deliberate. gcov counts a line each time that control comes back to it, so it counts a call twice if
//! the call spans lines or is `always_inline`. Here such a statement counts once.

mod marked_line;
mod skipped;

use super::{counts::Count, mark_flow::MarkFlow};
use crate::probes::{graph::Graph, probed_body::ProbedBody};
use marked_line::{Bounds, MarkedLine};
use std::collections::BTreeMap;

/// The first marked line is the function's declaration, and the second is its first statement.
const FIRST_STATEMENT: usize = 1;

/// The marked lines of one body. Methods take a line by its index in `lines`.
pub struct Statements<'a> {
    probed_body: &'a ProbedBody<'a>,
    graph: &'a Graph,
    /// How often the instructions of each line ran, by line number.
    runs_by_code: &'a BTreeMap<u32, u64>,
    /// The lines that have marks, in order of number.
    lines: Vec<MarkedLine>,
    flow: MarkFlow<'a>,
}

/// The result of comparing a line's count with the counts of its siblings on one side.
#[derive(PartialEq)]
enum Siblings {
    /// All siblings up to the nearest one with instructions ran as often as the line.
    Agree,
    Disagree,
    /// No sibling on that side has instructions, and none disagrees.
    Unknown,
}

impl<'a> Statements<'a> {
    pub fn new(
        probed_body: &'a ProbedBody,
        graph: &'a Graph,
        runs_by_code: &'a BTreeMap<u32, u64>,
    ) -> Self {
        let mut this = Self {
            probed_body,
            graph,
            runs_by_code,
            lines: Vec::new(),
            flow: MarkFlow::new(probed_body, graph),
        };
        this.lines = this.group_marks_by_line();
        this
    }

    fn group_marks_by_line(&self) -> Vec<MarkedLine> {
        let mut lines = BTreeMap::new();
        for (index, mark) in self.probed_body.body.marks.iter().enumerate() {
            let line = lines.entry(mark.number).or_insert_with(|| MarkedLine {
                number: mark.number,
                statements: BTreeMap::new(),
                runs_by_code: self.runs_by_code.get(&mark.number).copied(),
                is_observed: true,
                has_codeless_copy: mark.has_codeless_copy,
            });
            line.is_observed &= self
                .probed_body
                .is_inside(self.probed_body.block_of(mark.instruction));
            let statement = line.statements.entry(mark.column).or_default();
            statement.marks.push(index);
            if !self.continues_macro(index) {
                let runs = self.runs_of_mark(index);
                statement.runs.min += runs.min;
                statement.runs.max += runs.max;
            }
        }
        lines.into_values().collect()
    }

    /// Whether control came to a mark only from marks of the same line and column. All statements of a
    /// macro have the position of the macro's use, and together they are one run of that line.
    fn continues_macro(&self, mark: usize) -> bool {
        let marks = &self.probed_body.body.marks;
        let position = |index: usize| (marks[index].number, marks[index].column);
        let before = self.flow.before(mark).marks;
        !before.is_empty()
            && before
                .iter()
                .all(|&other| position(other) == position(mark))
    }

    /// Returns how often control passed a mark.
    ///
    /// A mark at the start of a block is ambiguous, because it has the same address as the end of the
    /// block before. If it belongs there, only control that falls through has passed it.
    fn runs_of_mark(&self, mark: usize) -> Bounds {
        let probed_body = self.probed_body;
        let instruction = probed_body.body.marks[mark].instruction;
        let block = probed_body.block_of(instruction);
        let node = probed_body.node(block);
        let visits = self.graph.visits_of(node);
        let mut bounds = Bounds {
            min: visits,
            max: visits,
        };
        let is_at_label = instruction == probed_body.blocks[block].instructions.start
            && block != probed_body.entry;
        if is_at_label
            && let Some(before) = block.checked_sub(1)
            && probed_body.blocks[before].end.can_fall_through()
            && probed_body.blocks[before].successors.contains(&block)
            && probed_body.node(before) != node
        {
            bounds.min = self
                .graph
                .count_of((probed_body.node(before), node))
                .min(visits);
        }
        bounds
    }

    fn was_passed(&self, mark: usize) -> bool {
        self.runs_of_mark(mark).max != 0
    }

    /// Returns the bounds for how often an inlined function was called, if its first marks were observed.
    ///
    /// The first two statements are used, and either can overcount. The first is the function's entry,
    /// but an inlined part repeats that mark. The second may be the test of a loop.
    pub fn bounds_of_calls(&self) -> Option<Bounds> {
        let statements = self.lines.iter().flat_map(|line| {
            line.statements
                .values()
                .map(move |statement| (line, statement))
        });
        let mut lowest: Option<Bounds> = None;
        for (line, statement) in statements.take(FIRST_STATEMENT + 1) {
            if !line.is_observed {
                return None;
            }
            let bounds = lowest.get_or_insert(statement.runs);
            bounds.min = bounds.min.min(statement.runs.min);
            bounds.max = bounds.max.min(statement.runs.max);
        }
        lowest
    }

    /// Returns how often the function's first statement ran, if its marks give just one answer.
    pub fn first_statement_runs(&self) -> Option<u64> {
        let mut statements = self.lines.iter().flat_map(|line| line.statements.values());
        let Bounds { min, max } = statements.nth(FIRST_STATEMENT)?.runs;
        (min == max).then_some(max)
    }

    /// Returns the most that each marked line can have run, by line number.
    pub fn maximum_runs(&self) -> BTreeMap<u32, u64> {
        self.lines
            .iter()
            .map(|line| (line.number, line.runs_by_marks().max))
            .collect()
    }

    /// Returns the count of each marked line, by line number.
    pub fn counts(&self) -> BTreeMap<u32, Count> {
        let indices = 0..self.lines.len();
        let in_order = Vec::from_iter(indices.clone().map(|index| self.is_entered_in_order(index)));
        let follows_source = indices
            .clone()
            .all(|index| in_order[index] && !self.outruns_previous_sibling(index));
        let is_skipped = skipped::find(self, &in_order);

        let mut counts = BTreeMap::new();
        for (index, line) in self.lines.iter().enumerate() {
            let is_confirmed = if line.has_run() {
                let has_support = self.is_confirmed_by_siblings(index, &in_order)
                    || (follows_source && !self.may_be_hoisted(index));
                line.is_consistent() && !self.spans_lines(index) && in_order[index] && has_support
            } else {
                // If the instructions ran, the optimiser may have led a path to them around the mark.
                line.runs_by_code.unwrap_or(0) == 0
            };
            let is_exact = is_confirmed && !is_skipped[index] && !line.has_codeless_copy;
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

    /// Whether a line ran more often than the sibling before it, which only a label would explain.
    fn outruns_previous_sibling(&self, index: usize) -> bool {
        self.previous_sibling(index)
            .is_some_and(|previous| self.lines[previous].runs() < self.lines[index].runs())
    }

    /// Whether the later siblings ran as often as the line, and nothing before the line contradicts that.
    fn is_confirmed_by_siblings(&self, index: usize, in_order: &[bool]) -> bool {
        self.compare_with_siblings(index, Self::next_sibling) == Siblings::Agree
            && self.compare_with_siblings(index, Self::previous_sibling) != Siblings::Disagree
            && self
                .previous_or_enclosing(index)
                .is_none_or(|other| in_order[other])
    }

    /// Whether the line opens a scope and ran as often as the line above it. The condition was then
    /// either always true, or the optimiser moved the line out from under it.
    fn may_be_hoisted(&self, index: usize) -> bool {
        index > FIRST_STATEMENT
            && self.opens_scope(index)
            && self.lines[index - 1].runs() == self.lines[index].runs()
    }

    /// Whether the line is the first of its scope.
    fn opens_scope(&self, index: usize) -> bool {
        index == 0 || self.lines[index - 1].indentation() < self.lines[index].indentation()
    }

    /// Returns the nearest earlier line that is not indented further than this one.
    fn previous_or_enclosing(&self, index: usize) -> Option<usize> {
        let indentation = self.lines[index].indentation();
        self.lines[..index]
            .iter()
            .rposition(|other| other.indentation() <= indentation)
    }

    fn previous_sibling(&self, index: usize) -> Option<usize> {
        if self.opens_scope(index) {
            None
        } else {
            self.previous_or_enclosing(index)
        }
    }

    fn next_sibling(&self, index: usize) -> Option<usize> {
        let indentation = self.lines[index].indentation();
        let next = (index + 1..self.lines.len())
            .find(|&other| self.lines[other].indentation() <= indentation)?;
        (self.lines[next].indentation() == indentation).then_some(next)
    }

    /// `step` is `next_sibling` or `previous_sibling`.
    fn compare_with_siblings(
        &self,
        index: usize,
        step: fn(&Self, usize) -> Option<usize>,
    ) -> Siblings {
        let runs = self.lines[index].runs();
        let mut current = index;
        while let Some(sibling) = step(self, current) {
            if self.lines[sibling].runs() != runs {
                return Siblings::Disagree;
            }
            if self.lines[sibling].runs_by_code.is_some() {
                return Siblings::Agree;
            }
            current = sibling;
        }
        Siblings::Unknown
    }

    /// Whether lines with instructions but no marks follow this one. They continue its statement, and
    /// control may go back and forth among them.
    fn spans_lines(&self, index: usize) -> bool {
        let Some(next) = self.lines.get(index + 1) else {
            return false;
        };
        let between = self.lines[index].number + 1..next.number;
        self.runs_by_code.range(between).next().is_some()
    }

    /// Whether control came to the line only in ways that the source allows without a `goto`. Those are
    /// from the previous sibling or the line that encloses it, or from any line between there and here.
    fn is_entered_in_order(&self, index: usize) -> bool {
        let line = &self.lines[index];
        let Some(first_statement) = line.statements.values().next().filter(|_| line.has_run())
        else {
            return true;
        };
        let earliest = self
            .previous_or_enclosing(index)
            .map_or(0, |earliest| self.lines[earliest].number);
        let allowed = earliest..=line.number;
        let body = &self.probed_body.body;
        // Only the host's own code, merged with this line, can lead into the middle of an inlined copy.
        let is_within_inlined_copy = index > FIRST_STATEMENT && !body.is_out_of_line;
        for &mark in &first_statement.marks {
            if !self.was_passed(mark) {
                continue;
            }
            let before = self.flow.before(mark);
            let comes_from_elsewhere = before
                .marks
                .iter()
                .any(|&other| !allowed.contains(&body.marks[other].number));
            if comes_from_elsewhere || (before.meets_boundary && is_within_inlined_copy) {
                return false;
            }
        }
        true
    }
}
