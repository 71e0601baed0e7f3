//! Clearing the lines of instructions that the optimiser has mislabelled.
//!
//! When the optimiser merges identical code from several lines, it often keeps the number of one of
//! them. That line would then be counted for them all.

use super::{
    blocks::{Block, reachable},
    body::{Body, LineInfo},
};
use crate::code::Transfer;
use std::collections::{BTreeMap, BTreeSet};

/// Clears the line of each jump within the body, since paths from several lines often share a jump.
/// A line that consists only of jumps, such as `break`, keeps them.
pub fn clear_lines_of_jumps(body: &mut Body) {
    let mut jumps = Vec::new();
    let mut lines_with_other_code = BTreeSet::new();
    for (index, instruction) in body.instructions.iter().enumerate() {
        let Some(line) = body.line_info[index].line() else {
            continue;
        };
        let is_jump = match instruction.transfer {
            Transfer::Jump(target) => body.index_at(target).is_some(),
            other => other.is_indirect(),
        };
        if is_jump {
            jumps.push((index, line));
        } else {
            lines_with_other_code.insert(line);
        }
    }
    for (jump, line) in jumps {
        if lines_with_other_code.contains(&line) {
            body.line_info[jump] = LineInfo::Missing;
        }
    }
}

/// Clears the line of code that is labelled as one arm of a `switch`, but that other arms run too.
/// `arms` are the blocks that jump tables lead to.
pub fn clear_lines_of_shared_tails(body: &mut Body, blocks: &[Block], arms: &BTreeSet<usize>) {
    let switch = Switch::new(body, blocks, arms);
    let mut misplaced = Vec::new();
    for (index, block) in blocks.iter().enumerate() {
        for line in BTreeSet::from_iter(body.lines_in(block)) {
            if switch.is_misplaced(index, line) {
                let instructions = block.instructions.clone();
                misplaced
                    .extend(instructions.filter(|&at| body.line_info[at].line() == Some(line)));
            }
        }
    }
    for instruction in misplaced {
        body.line_info[instruction] = LineInfo::Missing;
    }
}

/// All jump tables of a body, treated as one `switch`.
struct Switch<'a> {
    body: &'a Body<'a>,
    blocks: &'a [Block],
    arms: &'a BTreeSet<usize>,
    /// For each line that an arm starts with, the arms that start with it.
    arms_by_first_line: BTreeMap<usize, BTreeSet<usize>>,
    /// The lowest line number of an indirect jump, which is taken for the `switch` statement's.
    switch_number: Option<u32>,
    /// The highest line number that an arm starts with.
    last_arm_number: u32,
}

impl<'a> Switch<'a> {
    fn new(body: &'a Body, blocks: &'a [Block], arms: &'a BTreeSet<usize>) -> Self {
        let mut arms_by_first_line = BTreeMap::<usize, BTreeSet<usize>>::new();
        for &arm in arms {
            if let Some(line) = body.lines_in(&blocks[arm]).next() {
                arms_by_first_line.entry(line).or_default().insert(arm);
            }
        }
        let number = |line: usize| body.lines[line].number;
        let dispatch_lines = blocks
            .iter()
            .filter(|block| block.end.is_indirect())
            .filter_map(|block| body.lines_in(block).next_back());
        Self {
            body,
            blocks,
            arms,
            switch_number: dispatch_lines.map(number).min(),
            last_arm_number: arms_by_first_line
                .keys()
                .copied()
                .map(number)
                .max()
                .unwrap_or(0),
            arms_by_first_line,
        }
    }

    fn is_misplaced(&self, block: usize, line: usize) -> bool {
        match self.arms_by_first_line.get(&line) {
            Some(own_arms) => {
                !own_arms.contains(&block) && self.is_tail_of_other_arms(block, line, own_arms)
            }
            None => {
                self.has_line_only_on_jump(block)
                    && self.arms_that_reach(block, &BTreeSet::new()) > 1
            }
        }
    }

    /// Whether other arms run this block, though it has the first line of `own_arms`.
    ///
    /// An empty arm starts with a line of the loop around the `switch`, or of the code after it. All
    /// arms really do share those lines, so they must be told from a merged tail.
    fn is_tail_of_other_arms(&self, block: usize, line: usize, own_arms: &BTreeSet<usize>) -> bool {
        let other_arms = self.arms_that_reach(block, own_arms);
        let number = self.body.lines[line].number;
        let is_before_arms = self.switch_number.is_some_and(|switch| number <= switch);
        // The code after the `switch` is reached from most arms, and a merged tail from only a few.
        let is_after_arms = number >= self.last_arm_number && other_arms >= self.arms.len() / 2;
        other_arms > 0 && !is_before_arms && !is_after_arms
    }

    /// Whether the block looks like merged code, which has no line except on the jump that ends it.
    fn has_line_only_on_jump(&self, block: usize) -> bool {
        let block = &self.blocks[block];
        matches!(block.end, Transfer::Jump(_))
            && block.instructions.len() > 1
            && self.body.line_info[block.instructions.end - 1]
                .line()
                .is_some()
            && self.body.lines_in(block).count() == 1
    }

    /// Returns how many arms reach `block` without passing an indirect jump or a block in `except`.
    fn arms_that_reach(&self, block: usize, except: &BTreeSet<usize>) -> usize {
        let before = reachable(
            [block],
            |at| &self.blocks[at].predecessors,
            |at| !except.contains(&at) && !self.blocks[at].end.is_indirect(),
        );
        before.intersection(self.arms).count()
    }
}
