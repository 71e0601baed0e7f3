//! Finding the loops whose iterations are not runs of the timed function's lines. A probe in such a
//! loop would only slow the target.
//!
//! An *inlined loop* is a loop of code that one line inlined, such as an iterator's `sum`. It may make
//! calls or have a `switch`. Its probes go before and after it, and all its iterations are one run of
//! the line.
//!
//! A *host loop* is a loop of the function that a copy is inlined into, with no code of any copy in it.
//!
//! The optimiser often sinks or copies instructions of other lines into an inlined loop. These are
//! called *strays* here. The difficulty is to tell them from the body of one of the function's own
//! loops, as in `while (inlined()) n++;`, whose iterations must be counted.

use super::{
    blocks::{Block, reachable},
    body::{Body, LineInfo},
    compiler::Optimisation,
};
use crate::code::Transfer;
use indexmap::IndexSet;
use std::collections::BTreeSet;

pub struct InlinedLoop {
    /// A block that jumps back to the loop's start. It represents the whole loop.
    latch: usize,
    members: BTreeSet<usize>,
    /// The line that inlined the loop.
    line: usize,
}

/// Finds the inlined loops, and gives all their instructions to the line that inlined them.
pub fn find_inlined(body: &mut Body, blocks: &[Block]) -> Vec<InlinedLoop> {
    let mut finder = LoopFinder {
        body,
        blocks,
        taken: BTreeSet::new(),
    };
    let mut loops = Vec::new();
    for (latch, block) in blocks.iter().enumerate() {
        // Every loop has an edge that does not lead to a higher address.
        let may_close_loop = block.successors.iter().any(|&successor| successor <= latch);
        if may_close_loop
            && !finder.taken.contains(&latch)
            && let Some(found) = finder.loop_at(latch)
        {
            finder.taken.extend(&found.members);
            loops.push(found);
        }
    }
    for found in &loops {
        for &member in &found.members {
            body.line_info[blocks[member].instructions.clone()].fill(LineInfo::Inlined(found.line));
        }
    }
    loops
}

/// Sets [`Block::inlined_loop`], and makes each loop's line the last line of its preheaders.
///
/// A preheader is a block that leads only into the loop. With the loop's line it can take the probe
/// that counts the loop, without hiding an edge between two lines.
pub fn mark_inlined(loops: &[InlinedLoop], blocks: &mut [Block]) {
    for found in loops {
        for &member in &found.members {
            blocks[member].inlined_loop = Some(found.latch);
        }
    }
    for found in loops {
        for &member in &found.members {
            for predecessor in blocks[member].predecessors.clone() {
                let block = &mut blocks[predecessor];
                let is_preheader = block.inlined_loop.is_none()
                    && matches!(block.end, Transfer::Next | Transfer::Jump(_));
                if is_preheader {
                    block.lines.retain(|&line| line != found.line);
                    block.lines.push(found.line);
                }
            }
        }
    }
}

/// Whether `block` is outside all inlined loops, and has an edge into one.
pub fn precedes_inlined(blocks: &[Block], block: usize) -> bool {
    blocks[block].inlined_loop.is_none() && any_in_inlined_loop(blocks, &blocks[block].successors)
}

/// Whether `block` is outside all inlined loops, and has an edge from one.
pub fn follows_inlined(blocks: &[Block], block: usize) -> bool {
    blocks[block].inlined_loop.is_none() && any_in_inlined_loop(blocks, &blocks[block].predecessors)
}

fn any_in_inlined_loop(blocks: &[Block], indices: &[usize]) -> bool {
    indices
        .iter()
        .any(|&index| blocks[index].inlined_loop.is_some())
}

/// Returns the instructions at which a block must be split to keep probes out of host loops.
///
/// The first block after an inlined copy always gets a probe. If a copy ends in the middle of a block
/// that leads into a host loop, that probe would be in the loop. Starting a new block at the copy's
/// end gives the probe a place before the loop.
pub fn ends_before_host_loops(body: &Body, blocks: &[Block]) -> Vec<usize> {
    if body.is_out_of_line {
        return Vec::new();
    }
    let is_host_code = Vec::from_iter(
        blocks
            .iter()
            .map(|block| body.lines_in(block).next().is_none()),
    );
    let is_in_host_loop = |block: usize| {
        is_host_code[block]
            && reachable([block], |at| &blocks[at].successors, |at| is_host_code[at])
                .contains(&block)
    };
    let mut ends = Vec::new();
    for block in blocks {
        if let Some(end) = end_of_copy(body, block)
            && end < block.instructions.end
            && block.successors.iter().any(|&next| is_in_host_loop(next))
        {
            ends.push(end);
        }
    }
    ends
}

/// Returns the instruction after the block's last line and last mark, if the block has a line.
fn end_of_copy(body: &Body, block: &Block) -> Option<usize> {
    let last_with_line = block
        .instructions
        .clone()
        .rfind(|&at| body.line_info[at].line().is_some())?;
    let last_with_mark = body
        .marks_in(block)
        .last()
        .map_or(0, |mark| mark.instruction);
    Some(last_with_line.max(last_with_mark) + 1)
}

/// Whether the blocks of a loop may hold strays.
#[derive(Clone, Copy, PartialEq)]
enum Strays {
    Allowed,
    Refused,
}

struct LoopFinder<'a> {
    body: &'a Body<'a>,
    blocks: &'a [Block],
    /// The blocks of the loops found so far.
    taken: BTreeSet<usize>,
}

impl LoopFinder<'_> {
    /// Returns the inlined loop that `latch` is in, if any.
    ///
    /// The search first allows strays, to find the largest loop. If that loop turns out to hold a
    /// statement of the function itself, an inner loop without strays may still be an inlined one.
    fn loop_at(&self, latch: usize) -> Option<InlinedLoop> {
        for line in self.candidate_lines(latch) {
            for strays in [Strays::Allowed, Strays::Refused] {
                let Some(found) = self.loop_of_line(latch, line, strays) else {
                    break;
                };
                if !self.holds_own_statement(&found) {
                    return Some(found);
                }
            }
        }
        None
    }

    /// Returns the blocks that lie on a cycle through `latch` and hold only code that `line` inlined.
    fn loop_of_line(&self, latch: usize, line: usize, strays: Strays) -> Option<InlinedLoop> {
        let admits =
            |block: usize| !self.taken.contains(&block) && self.may_be_member(block, line, strays);
        let after_latch = reachable([latch], |block| &self.blocks[block].successors, admits);
        if !after_latch.contains(&latch) {
            return None;
        }
        let members = reachable(
            [latch],
            |block| &self.blocks[block].predecessors,
            |block| after_latch.contains(&block),
        );
        Some(InlinedLoop {
            latch,
            members,
            line,
        })
    }

    /// Returns the lines that may have inlined a loop through `latch`, the likeliest first. These are
    /// the latch's own lines. If it has none, they are the nearest lines before and after it.
    fn candidate_lines(&self, latch: usize) -> IndexSet<usize> {
        let lines_in = |block: usize| self.body.lines_in(&self.blocks[block]);
        let mut lines = IndexSet::from_iter(lines_in(latch).rev());
        if !lines.is_empty() {
            return lines;
        }
        for &before in &self.blocks[latch].predecessors {
            lines.extend(lines_in(before).next_back());
        }
        let without_lines = reachable(
            [latch],
            |block| &self.blocks[block].successors,
            |block| lines_in(block).next().is_none(),
        );
        for block in without_lines.into_iter().chain([latch]) {
            for &after in &self.blocks[block].successors {
                lines.extend(lines_in(after));
            }
        }
        lines
    }

    /// Whether a block can be part of a loop that `line` inlined.
    fn may_be_member(&self, block: usize, line: usize, strays: Strays) -> bool {
        let block = &self.blocks[block];
        // A mark at the block's first instruction may belong to the end of the block before.
        let marks = self.body.marks_in(block);
        let starts_statement = marks
            .iter()
            .any(|mark| mark.instruction != block.instructions.start);
        let is_admitted = |instruction: usize| {
            let info = self.body.line_info[instruction];
            info == LineInfo::Missing
                || info == LineInfo::Inlined(line)
                || (strays == Strays::Allowed && self.may_be_stray(instruction))
        };
        !starts_statement && block.instructions.clone().all(is_admitted)
    }

    /// If an instruction's line has a mark, any computation may be a stray, because the mark shows
    /// where the statement really is. Without a mark, only a register move or spill may be one.
    fn may_be_stray(&self, index: usize) -> bool {
        let instruction = &self.body.instructions[index];
        let line = self.body.line_info[index].line();
        self.body.optimisation != Optimisation::None
            && instruction.transfer == Transfer::Next
            && (instruction.is_move || line.is_some_and(|line| self.has_mark(line)))
    }

    fn has_mark(&self, line: usize) -> bool {
        let number = self.body.lines[line].number;
        self.body.optimisation == Optimisation::Marked
            && self.body.marks.iter().any(|mark| mark.number == number)
    }

    /// Whether some of the supposed strays are really the body of one of the function's own loops.
    fn holds_own_statement(&self, found: &InlinedLoop) -> bool {
        let mut stray_lines = BTreeSet::new();
        for &member in &found.members {
            for &info in &self.body.line_info[self.blocks[member].instructions.clone()] {
                if info != LineInfo::Inlined(found.line) {
                    stray_lines.extend(info.line());
                }
            }
        }
        stray_lines
            .into_iter()
            .any(|line| self.is_statement_of_loop(line, found))
    }

    /// A line with a mark is where its mark is. A line without one is taken to be in the loop if it
    /// has no instruction anywhere else.
    fn is_statement_of_loop(&self, line: usize, found: &InlinedLoop) -> bool {
        if self.has_mark(line) {
            let mut marks = found
                .members
                .iter()
                .flat_map(|&member| self.body.marks_in(&self.blocks[member]));
            return marks.any(|mark| mark.number == self.body.lines[line].number);
        }
        let mut lines_outside = (0..self.blocks.len())
            .filter(|block| !found.members.contains(block))
            .flat_map(|block| self.body.lines_in(&self.blocks[block]));
        line != found.line && !lines_outside.any(|other| other == line)
    }
}
