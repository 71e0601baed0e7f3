//! Loops whose rounds are no runs of the function's lines, so that a probe in them would only slow the target.
//!
//! An *inlined loop* is a loop of code that one line inlined. A *host loop* is a loop of the function that a copy is
//! inlined into, with no code of any copy in it.

use super::{
    blocks::{Block, reachable},
    body::{Body, Place},
    compiler::Build,
};
use crate::code::Transfer;
use indexmap::IndexSet;
use std::collections::BTreeSet;

pub struct InlinedLoop {
    /// The block that stands for the whole loop.
    pub latch: usize,
    pub members: BTreeSet<usize>,
    /// The line that inlined it.
    pub line: usize,
}

/// Finds the inlined loops, and gives all their instructions to the line that inlined them.
pub fn find_inlined(body: &mut Body, blocks: &[Block]) -> Vec<InlinedLoop> {
    let finder = Finder { body, blocks };
    let mut loops = Vec::new();
    let mut taken = BTreeSet::new();
    for (latch, block) in blocks.iter().enumerate() {
        // Every loop has an edge that does not lead to a higher address.
        let may_close_loop = block.successors.iter().any(|&successor| successor <= latch);
        if may_close_loop
            && !taken.contains(&latch)
            && let Some(found) = finder.loop_at(latch, &taken)
        {
            taken.extend(&found.members);
            loops.push(found);
        }
    }
    for found in &loops {
        for &member in &found.members {
            body.places[blocks[member].instructions.clone()].fill(Place::Inlined(found.line));
        }
    }
    loops
}

/// Marks the blocks of each loop, and gives its line to each block that leads nowhere else. The probe that stands
/// for the loop can then go on such a preheader, and hides no edge between lines.
pub fn mark_inlined(loops: &[InlinedLoop], blocks: &mut [Block]) {
    for found in loops {
        for &member in &found.members {
            blocks[member].inlined_loop = Some(found.latch);
        }
    }
    for found in loops {
        let predecessors = Vec::from_iter(
            found
                .members
                .iter()
                .flat_map(|&member| blocks[member].predecessors.clone()),
        );
        for predecessor in predecessors {
            let block = &mut blocks[predecessor];
            if block.inlined_loop.is_none()
                && matches!(block.end, Transfer::Next | Transfer::Jump(_))
            {
                block.lines.retain(|&line| line != found.line);
                block.lines.push(found.line);
            }
        }
    }
}

/// Whether `block` is outside all inlined loops, and leads straight into one.
pub fn precedes_inlined(blocks: &[Block], block: usize) -> bool {
    is_outside_beside(blocks, block, &blocks[block].successors)
}

/// Whether `block` is outside all inlined loops, and one leads straight to it.
pub fn follows_inlined(blocks: &[Block], block: usize) -> bool {
    is_outside_beside(blocks, block, &blocks[block].predecessors)
}

fn is_outside_beside(blocks: &[Block], block: usize, neighbours: &[usize]) -> bool {
    blocks[block].inlined_loop.is_none()
        && neighbours
            .iter()
            .any(|&other| blocks[other].inlined_loop.is_some())
}

/// The instructions at which a copy ends in the middle of a block that leads into a host loop. The first block after
/// a copy always gets a probe, so starting a block at these keeps that probe out of the loop.
pub fn ends_before_host_loops(body: &Body, blocks: &[Block]) -> Vec<usize> {
    if body.is_wanted_itself {
        return Vec::new();
    }
    let last_with_line = |block: &Block| {
        block
            .instructions
            .clone()
            .rfind(|&at| body.places[at].line().is_some())
    };
    let is_hosts = Vec::from_iter(blocks.iter().map(|block| last_with_line(block).is_none()));
    let is_in_host_loop = |block: usize| {
        is_hosts[block]
            && reachable([block], |at| &blocks[at].successors, |at| is_hosts[at]).contains(&block)
    };
    let mut ends = Vec::new();
    for block in blocks {
        let Some(last) = last_with_line(block) else {
            continue;
        };
        let marked = body
            .marks
            .iter()
            .map(|mark| mark.instruction)
            .filter(|at| block.instructions.contains(at));
        let end = marked.fold(last, usize::max) + 1;
        if end < block.instructions.end
            && block.successors.iter().any(|&next| is_in_host_loop(next))
        {
            ends.push(end);
        }
    }
    ends
}

/// Whether a loop may hold *strays*: instructions of other lines that the optimiser sank or copied into it.
#[derive(Clone, Copy, PartialEq)]
enum Strays {
    Allowed,
    Refused,
}

struct Finder<'a> {
    body: &'a Body<'a>,
    blocks: &'a [Block],
}

impl Finder<'_> {
    fn loop_at(&self, latch: usize, taken: &BTreeSet<usize>) -> Option<InlinedLoop> {
        for line in self.lines_near(latch) {
            for strays in [Strays::Allowed, Strays::Refused] {
                let admits = |block: usize| {
                    !taken.contains(&block) && self.may_be_member(block, line, strays)
                };
                let after = reachable([latch], |block| &self.blocks[block].successors, admits);
                if !after.contains(&latch) {
                    break;
                }
                let members = reachable(
                    [latch],
                    |block| &self.blocks[block].predecessors,
                    |at| after.contains(&at),
                );
                let found = InlinedLoop {
                    latch,
                    members,
                    line,
                };
                if !self.holds_own_statement(&found) {
                    return Some(found);
                }
            }
        }
        None
    }

    fn places(&self, block: usize) -> &[Place] {
        &self.body.places[self.blocks[block].instructions.clone()]
    }

    /// The lines that may have inlined a loop through `latch`: its own, or else those that come next.
    fn lines_near(&self, latch: usize) -> IndexSet<usize> {
        let lines_in = |block: usize| self.places(block).iter().filter_map(|place| place.line());
        if lines_in(latch).next().is_some() {
            return lines_in(latch).rev().collect();
        }
        let lineless = reachable(
            [latch],
            |at| &self.blocks[at].successors,
            |at| lines_in(at).next().is_none(),
        );
        let next = lineless
            .iter()
            .chain([&latch])
            .flat_map(|&block| &self.blocks[block].successors);
        let before = self.blocks[latch]
            .predecessors
            .iter()
            .filter_map(|&block| lines_in(block).next_back());
        before
            .chain(next.flat_map(|&block| lines_in(block)))
            .collect()
    }

    fn may_be_member(&self, block: usize, line: usize, strays: Strays) -> bool {
        let instructions = &self.blocks[block].instructions;
        // A mark at the block's first instruction may as well end the block before it.
        let starts_statement = self
            .marks_in(block)
            .any(|(instruction, _)| instruction != instructions.start);
        let is_admitted = |instruction: usize| match self.body.places[instruction] {
            Place::Nowhere => true,
            place if place == Place::Inlined(line) => true,
            _ => strays == Strays::Allowed && self.may_be_stray(instruction),
        };
        !starts_statement && instructions.clone().all(is_admitted)
    }

    /// The instruction and the line number of each mark.
    fn marks_in(&self, block: usize) -> impl Iterator<Item = (usize, u32)> {
        let instructions = &self.blocks[block].instructions;
        let first = self
            .body
            .marks
            .partition_point(|mark| mark.instruction < instructions.start);
        let marks = self.body.marks[first..]
            .iter()
            .take_while(|mark| mark.instruction < instructions.end);
        marks.map(|mark| (mark.instruction, mark.number))
    }

    /// Where marks would reveal a statement, any computation may be a stray. Elsewhere only a move may.
    fn may_be_stray(&self, index: usize) -> bool {
        let instruction = &self.body.instructions[index];
        let would_have_mark = self.body.places[index]
            .line()
            .is_some_and(|line| self.has_mark(line));
        let is_optimised = self.body.build != Build::Unoptimised;
        is_optimised
            && instruction.transfer == Transfer::Next
            && (instruction.is_move || would_have_mark)
    }

    fn has_mark(&self, line: usize) -> bool {
        self.body.build == Build::Marked
            && self
                .body
                .marks
                .iter()
                .any(|mark| mark.number == self.body.lines[line].number)
    }

    /// Whether what looked like a stray is the body of the function's own loop, as in `while (inlined()) n++;`.
    fn holds_own_statement(&self, found: &InlinedLoop) -> bool {
        let mut stray_lines = BTreeSet::new();
        for &member in &found.members {
            let strays = self
                .places(member)
                .iter()
                .filter(|&&place| place != Place::Inlined(found.line));
            stray_lines.extend(strays.filter_map(|place| place.line()));
        }
        stray_lines.into_iter().any(|line| {
            if self.has_mark(line) {
                let mut marks = found
                    .members
                    .iter()
                    .flat_map(|&member| self.marks_in(member));
                marks.any(|(_, number)| number == self.body.lines[line].number)
            } else {
                let mut outside =
                    (0..self.blocks.len()).filter(|block| !found.members.contains(block));
                line != found.line
                    && !outside.any(|block| {
                        self.places(block)
                            .iter()
                            .any(|place| place.line() == Some(line))
                    })
            }
        })
    }
}
