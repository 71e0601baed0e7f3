//! Finding the lines that the source runs on a path where the optimiser left no mark of them.
//!
//! The optimiser makes such a path when it knows the outcome of a test on it, or when it merges the
//! path's statements with identical ones elsewhere. The sign of it is a *departure*: on the way from
//! one sibling to the next, control goes somewhere else, and no `return`, `break` or `goto` explains that.

use super::Statements;
use crate::{
    code::{Instruction, Transfer},
    probes::{body::LineInfo, probed_body::ProbedBody},
};
use rustc_hash::FxHashSet;
use std::ops::RangeInclusive;

/// Returns for each marked line whether some of its runs seem to have skipped its mark. `in_order` says
/// for each line whether control came to it only in the order of the source.
pub fn find(statements: &Statements, in_order: &[bool]) -> Vec<bool> {
    let finder = SkipFinder::new(statements);
    let lines = &statements.lines;
    let mut is_skipped = vec![false; lines.len()];
    for index in 0..lines.len() {
        let Some(previous) = statements.previous_sibling(index) else {
            continue;
        };
        // A line that is entered out of order starts an `else` or a `case`, or is where a path without
        // marks comes back. Control need not come to it from its previous sibling.
        if !in_order[index] {
            continue;
        }
        // The mark of an `else if` is further right than its body. So that body wrongly seems to be a
        // sibling of the statements in the arm before.
        let may_follow_else_if = previous + 1 < index && !in_order[index - 1];
        if may_follow_else_if {
            continue;
        }
        // A path that skipped the previous sibling skips this line too, unless the count shows it came back.
        let is_still_skipped =
            is_skipped[previous] && lines[index].runs() <= lines[previous].runs_by_marks().max;
        is_skipped[index] = is_still_skipped || finder.is_skipped_after(previous, index);
    }
    is_skipped
}

/// The reason why control left the way between two siblings.
enum Departure {
    /// The line may be a `return`, `break` or `goto`, or be followed by one. Those often lose their marks.
    MayBeJump,
    /// The line's shape leaves no room for such a statement.
    Unexplained,
}

/// Where control went from the marks of one line.
#[derive(Default)]
struct Destinations {
    /// Whether some path left the lines between the two siblings, or ended the call.
    leaves: bool,
    /// Whether some path went on to another of those lines.
    stays: bool,
}

struct SkipFinder<'a> {
    statements: &'a Statements<'a>,
    /// The numbers of the lines that have a branch or a `switch` of their own.
    lines_with_tests: FxHashSet<u32>,
    /// The numbers of the lines that call or store.
    lines_with_effects: FxHashSet<u32>,
}

impl<'a> SkipFinder<'a> {
    fn new(statements: &'a Statements) -> Self {
        let body = &statements.probed_body.body;
        let mut lines_with_tests = FxHashSet::default();
        let mut lines_with_effects = FxHashSet::default();
        for (index, instruction) in body.instructions.iter().enumerate() {
            let Some(number) = body.line_number_of(index) else {
                continue;
            };
            let is_test = matches!(instruction.transfer, Transfer::Branch(_) | Transfer::Switch);
            if is_test && matches!(body.line_info[index], LineInfo::Own(_)) {
                lines_with_tests.insert(number);
            }
            let target = instruction.transfer.target();
            let is_tail_call = target.is_some_and(|target| body.index_around(target).is_none());
            if is_tail_call || instruction.has_effect() {
                lines_with_effects.insert(number);
            }
        }
        Self {
            statements,
            lines_with_tests,
            lines_with_effects,
        }
    }

    /// Whether a departure from the sibling `previous`, or from a line nested in it, seems to have
    /// skipped the line `index`.
    fn is_skipped_after(&self, previous: usize, index: usize) -> bool {
        let lines = &self.statements.lines;
        let way = lines[previous].number..=lines[index].number;
        let counts_differ = lines[index].runs() != lines[previous].runs_by_marks().max;
        // A test leaves nothing behind on a path where its outcome is known.
        let is_test = self.starts_with_test(index);
        (previous..index).any(|from| match self.departure(from, &way) {
            None => false,
            Some(Departure::Unexplained) => counts_differ || is_test,
            // A nested line that calls or stores may have settled the test, so that the jump is the
            // optimiser's and not the source's.
            Some(Departure::MayBeJump) => {
                is_test && from != previous && self.lines_with_effects.contains(&lines[from].number)
            }
        })
    }

    /// Whether the line's first mark is followed by the line's own branch, with no effect before that.
    fn starts_with_test(&self, index: usize) -> bool {
        let ProbedBody { body, blocks, .. } = self.statements.probed_body;
        let line = &self.statements.lines[index];
        let Some(mark) = line.marks().next() else {
            return false;
        };
        let first = body.marks[mark].instruction;
        let block = &blocks[self.statements.probed_body.block_of(first)];
        let last_number = block.lines.last().map(|&last| body.lines[last].number);
        let has_effect = body.instructions[first..block.instructions.end]
            .iter()
            .any(Instruction::has_effect);
        matches!(block.end, Transfer::Branch(_)) && last_number == Some(line.number) && !has_effect
    }

    /// Returns why control went from a line to one outside `way`, or `None` if it never did. `way` is
    /// the line numbers from one sibling to the next.
    fn departure(&self, index: usize, way: &RangeInclusive<u32>) -> Option<Departure> {
        let Destinations { leaves, stays } = self.destinations(index, way);
        if !leaves {
            return None;
        }
        let line = &self.statements.lines[index];
        // The head of an `if` or a loop has its body on the next lines, and so holds no jump itself.
        // The marks of a loop's test and step are further right than the loop's body.
        let has_body_below = self.statements.lines.get(index + 1).is_some_and(|next| {
            let is_nested = next.indentation() > line.indentation();
            let is_loop_body = stays && next.indentation() < line.indentation();
            next.number < *way.end() && (is_nested || is_loop_body)
        });
        // A line without a test jumps always or never. It never does if it is the earlier sibling,
        // or if some of its runs stayed.
        let never_jumps =
            !self.lines_with_tests.contains(&line.number) && (stays || line.number == *way.start());
        if has_body_below || never_jumps {
            Some(Departure::Unexplained)
        } else {
            Some(Departure::MayBeJump)
        }
    }

    fn destinations(&self, index: usize, way: &RangeInclusive<u32>) -> Destinations {
        let line = &self.statements.lines[index];
        let marks = &self.statements.probed_body.body.marks;
        let mut destinations = Destinations::default();
        for mark in line
            .marks()
            .filter(|&mark| self.statements.was_passed(mark))
        {
            let after = self.statements.flow.after(mark);
            destinations.leaves |= after.meets_boundary;
            for next in after.marks {
                let number = marks[next].number;
                destinations.leaves |= !way.contains(&number);
                destinations.stays |= way.contains(&number) && number != line.number;
            }
        }
        destinations
    }
}
