//! Lines that the source runs on a path where the optimiser left no mark of them.
//!
//! The optimiser makes such paths when it knows a test's outcome on them, or merges their statements with equal ones.

use super::Statements;
use crate::{
    code::{Instruction, Transfer},
    probes::{
        body::{Body, Place},
        plan::ProbedBody,
    },
};
use rustc_hash::FxHashSet;
use std::ops::RangeInclusive;

/// For each marked line, whether some of its runs seem to have skipped its mark. `in_order` says for each whether
/// control came to it only from where the source allows.
pub fn lines(statements: &Statements, in_order: &[bool]) -> Vec<bool> {
    let body = &statements.probed_body.body;
    let is_tail_call = |instruction: &Instruction| {
        instruction
            .transfer
            .target()
            .is_some_and(|to| body.index_around(to).is_none())
    };
    let tests = lines_with(body, is_own_test);
    let with_effects = lines_with(body, |instruction, _| {
        instruction.has_effect() || is_tail_call(instruction)
    });
    Finder {
        statements,
        tests,
        with_effects,
    }
    .find(in_order)
}

/// A way out of a block of the source that passes no more of that block's marks.
enum Departure {
    /// The line may be, or be followed by, a `return`, `break` or `goto`. Those often lose their marks.
    MayBeJump,
    /// The line's shape leaves no room for such a statement.
    Unexplained,
}

struct Finder<'a> {
    statements: &'a Statements<'a>,
    /// The numbers of the lines with a branch of their own.
    tests: FxHashSet<u32>,
    /// The numbers of the lines that call or store.
    with_effects: FxHashSet<u32>,
}

impl Finder<'_> {
    fn find(&self, in_order: &[bool]) -> Vec<bool> {
        let mut skipped = vec![false; self.statements.lines.len()];
        for index in 0..self.statements.lines.len() {
            // A line that is entered out of order starts an `else` or a `case`, or is where such a path comes back.
            let Some(earlier) = self.statements.earlier(index).filter(|_| in_order[index]) else {
                continue;
            };
            // The line of an `else if` lies further right than its body, which so seems to follow the arm before.
            if earlier + 1 < index && !in_order[index - 1] {
                continue;
            }
            let runs = self.statements.lines[index].runs();
            let earlier_runs = self.statements.lines[earlier].span().1;
            let allowed =
                self.statements.lines[earlier].number..=self.statements.lines[index].number;
            let is_test = self.starts_with_test(index);
            let is_skipped_from = |from: usize| match self.departure(from, &allowed) {
                None => false,
                Some(Departure::Unexplained) => runs != earlier_runs || is_test,
                // A test leaves nothing behind on a path where its outcome is known.
                Some(Departure::MayBeJump) => {
                    from != earlier
                        && is_test
                        && self
                            .with_effects
                            .contains(&self.statements.lines[from].number)
                }
            };
            skipped[index] =
                (skipped[earlier] && runs <= earlier_runs) || (earlier..index).any(is_skipped_from);
        }
        skipped
    }

    /// Whether the line's first mark is followed by a branch, with no effect before that.
    fn starts_with_test(&self, index: usize) -> bool {
        let ProbedBody { body, blocks, .. } = self.statements.probed_body;
        self.statements.lines[index]
            .marks()
            .next()
            .is_some_and(|&mark| {
                let first = body.marks[mark].instruction;
                let block = &blocks[self.statements.probed_body.block_of(first)];
                let code = &body.instructions[first..block.instructions.end];
                let last_line = block.lines.last().map(|&line| body.lines[line].number);
                matches!(block.end, Transfer::Branch(_))
                    && last_line == Some(self.statements.lines[index].number)
                    && !code.iter().any(Instruction::has_effect)
            })
    }

    /// How control went from a line to one that is not `allowed`, if it did.
    fn departure(&self, index: usize, allowed: &RangeInclusive<u32>) -> Option<Departure> {
        let line = &self.statements.lines[index];
        let marks = &self.statements.probed_body.body.marks;
        let mut leaves = false;
        let mut stays = false;
        for &mark in line
            .marks()
            .filter(|&&mark| self.statements.runs_of(&marks[mark]).1 != 0)
        {
            let next = self.statements.flow.after(mark);
            leaves |= next.meets_boundary;
            for number in next.marks.iter().map(|&other| marks[other].number) {
                leaves |= !allowed.contains(&number);
                stays |= allowed.contains(&number) && number != line.number;
            }
        }
        let following = self
            .statements
            .lines
            .get(index + 1)
            .filter(|following| following.number < *allowed.end());
        // The marks of a loop's test and step lie further right than its body.
        let opens_block = following.is_some_and(|following| {
            following.depth() > line.depth() || (stays && following.depth() < line.depth())
        });
        let is_plain =
            !self.tests.contains(&line.number) && (stays || line.number == *allowed.start());
        leaves.then_some(if opens_block || is_plain {
            Departure::Unexplained
        } else {
            Departure::MayBeJump
        })
    }
}

/// The numbers of the lines that have an instruction of which `holds` is true.
fn lines_with(body: &Body, holds: impl Fn(&Instruction, Place) -> bool) -> FxHashSet<u32> {
    let found = body
        .instructions
        .iter()
        .zip(&body.places)
        .filter(|&(instruction, &place)| holds(instruction, place));
    found
        .filter_map(|(_, place)| Some(body.lines[place.line()?].number))
        .collect()
}

fn is_own_test(instruction: &Instruction, place: Place) -> bool {
    matches!(instruction.transfer, Transfer::Branch(_) | Transfer::Switch)
        && matches!(place, Place::Own(_))
}
