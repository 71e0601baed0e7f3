//! Basic blocks. A call ends one too, since it may never return.

use super::{
    Placement,
    body::Body,
    loops, misplaced,
    tables::{self, Pointers},
};
use crate::code::{Handling, Transfer};
use std::{collections::BTreeSet, iter, ops::Range};

const BLOCKS_LOOKED_BACK: usize = 8;

pub struct Block {
    pub instructions: Range<usize>,
    /// In the order they start, but for that of the last instruction, which comes last.
    pub lines: Vec<usize>,
    /// Whether a statement's mark lies in it, and not just before it.
    pub is_marked: bool,
    pub end: Transfer,
    pub successors: Vec<usize>,
    pub predecessors: Vec<usize>,
    /// Whether control can get here unannounced: by a table, an exception or `longjmp`.
    pub is_landing: bool,
    /// Whether it can jump to another function.
    pub may_leave: bool,
    /// If it is in a loop of code that one line inlined, a block that stands for that loop.
    pub inlined_loop: Option<usize>,
}

impl Block {
    /// Whether the function ends here every time.
    pub fn is_last(&self) -> bool {
        self.end == Transfer::Return || (self.may_leave && self.successors.is_empty())
    }
}

/// Returns the blocks in order of address, and which is the function's first.
pub fn split(body: &mut Body, pointers: &Pointers, placement: Placement) -> (Vec<Block>, usize) {
    review_instructions(body, pointers);
    misplaced::disown_jumps(body);
    let targets = tables::targets(body, pointers);
    let entry = body.index_at(body.entry_address()).unwrap_or(0);
    let mut starts = BTreeSet::from_iter(starts(body, placement));
    starts.extend(&targets);
    starts.insert(entry);
    let mut blocks = connected_blocks(body, &starts, entry, &targets);
    let arms = targets
        .iter()
        .map(|&target| block_of(&blocks, target))
        .collect();
    misplaced::disown_shared_tails(body, &blocks, &arms);
    let copy_ends = loops::ends_before_host_loops(body, &blocks);
    if !copy_ends.is_empty() {
        starts.extend(copy_ends);
        blocks = connected_blocks(body, &starts, entry, &targets);
    }
    let inlined_loops = loops::find_inlined(body, &blocks);
    for index in 0..blocks.len() {
        blocks[index].lines = lines_of(body, &blocks, index);
    }
    loops::mark_inlined(&inlined_loops, &mut blocks);
    for mark in &body.marks {
        let index = block_of(&blocks, mark.instruction);
        blocks[index].is_marked |= blocks[index].inlined_loop.is_none();
    }
    let entry = block_of(&blocks, entry);
    (blocks, entry)
}

/// The index of the block that holds an instruction.
pub fn block_of(blocks: &[Block], instruction: usize) -> usize {
    blocks.partition_point(|block| block.instructions.end <= instruction)
}

/// The blocks with their edges, but with no lines yet. All arguments but `body` are indices of instructions.
fn connected_blocks(
    body: &Body,
    starts: &BTreeSet<usize>,
    entry: usize,
    targets: &BTreeSet<usize>,
) -> Vec<Block> {
    let starts = Vec::from_iter(starts.iter().copied());
    let block_of = |instruction: usize| starts.partition_point(|&start| start <= instruction) - 1;
    let block = |(&first, &after): (&usize, &usize)| {
        let last = &body.instructions[after - 1];
        let next = body
            .index_at(last.addresses.end)
            .filter(|_| last.transfer.can_fall_through());
        let target = last
            .transfer
            .target()
            .map(|target| body.index_around(target));
        Block {
            instructions: first..after,
            lines: Vec::new(),
            is_marked: false,
            end: last.transfer,
            successors: next
                .into_iter()
                .chain(target.flatten())
                .map(block_of)
                .collect(),
            predecessors: Vec::new(),
            is_landing: targets.contains(&first)
                || body.instructions[..first]
                    .last()
                    .is_some_and(|instruction| instruction.transfer.is_call()),
            may_leave: target == Some(None) || last.transfer == Transfer::Indirect,
            inlined_loop: None,
        }
    };
    let mut blocks: Vec<Block> = starts
        .iter()
        .zip(starts.iter().skip(1).chain(&[body.instructions.len()]))
        .map(block)
        .collect();
    connect(
        body,
        &mut blocks,
        block_of(entry),
        targets.iter().copied().map(block_of).collect(),
    );
    blocks
}

/// Settles what cannot be told from an instruction alone.
fn review_instructions(body: &mut Body, pointers: &Pointers) {
    for index in 0..body.instructions.len() {
        let instruction = &body.instructions[index];
        // A pointer to the function's own entry is for a tail call, and is no label.
        let first_label = || {
            body.index_at(
                pointers
                    .at(instruction.reference?)
                    .filter(|&at| at != body.entry_address())?,
            )
        };
        if instruction.transfer == Transfer::Indirect && first_label().is_some() {
            body.instructions[index].transfer = Transfer::Switch;
        } else if let Some(target) = instruction
            .transfer
            .target()
            .filter(|&target| body.index_at(target).is_none())
            && let Some(entered_midway) = body.index_around(target)
        {
            body.instructions[entered_midway].handling = Handling::Unsafe;
        }
    }
}

fn starts(body: &Body, placement: Placement) -> Vec<usize> {
    let mut starts = vec![0];
    let mut follows_transfer = false;
    let mut line = None;
    for (index, (instruction, place)) in body.instructions.iter().zip(&body.places).enumerate() {
        let before = index
            .checked_sub(1)
            .map(|before| &body.instructions[before]);
        let is_cut_off = before.is_some_and(|before| {
            before.transfer != Transfer::Next || before.addresses.end != instruction.addresses.start
        });
        let is_new_line = place
            .line()
            .is_some_and(|new| line.replace(new) != Some(new));
        if is_cut_off
            || (follows_transfer && !instruction.is_filler)
            || (is_new_line && placement == Placement::EveryLine)
        {
            starts.push(index);
        }
        follows_transfer = (follows_transfer || is_cut_off) && instruction.is_filler;
        starts.extend(
            instruction
                .transfer
                .target()
                .and_then(|target| body.index_around(target)),
        );
    }
    starts
}

/// Adds the edges of indirect jumps, and all edges' other ends.
fn connect(body: &Body, blocks: &mut [Block], entry: usize, mut targets: BTreeSet<usize>) {
    let is_padding = |block: &Block| {
        body.instructions[block.instructions.clone()]
            .iter()
            .all(|instruction| instruction.is_filler)
    };
    let reached = |blocks: &[Block]| -> BTreeSet<usize> {
        blocks
            .iter()
            .flat_map(|block| block.successors.iter().copied())
            .chain([entry])
            .collect()
    };
    let reached_at_all = &reached(blocks) | &targets;
    for (_, block) in blocks
        .iter_mut()
        .enumerate()
        .filter(|(index, _)| !reached_at_all.contains(index))
    {
        if is_padding(block) {
            block.successors.clear();
        }
    }
    let has_tables = !targets.is_empty();
    let reached_directly = reached(blocks);
    for (index, block) in blocks.iter_mut().enumerate() {
        if !reached_directly.contains(&index) && !is_padding(block) {
            block.is_landing = true;
            targets.insert(index);
        }
    }
    for index in 0..blocks.len() {
        if blocks[index].end == Transfer::Switch
            || (blocks[index].end == Transfer::Indirect && has_tables)
        {
            blocks[index].successors.extend(&targets);
        }
        for successor in blocks[index].successors.clone() {
            blocks[successor].predecessors.push(index);
        }
    }
}

/// The optimiser interleaves lines. Going back to one that has already started is no edge in the source.
fn lines_of(body: &Body, blocks: &[Block], index: usize) -> Vec<usize> {
    let lines_in = |block: usize| {
        body.places[blocks[block].instructions.clone()]
            .iter()
            .filter_map(|place| place.line())
    };
    let only_predecessor = |&block: &usize| match blocks[block].predecessors[..] {
        [before] => Some(before),
        _ => None,
    };
    let before =
        iter::successors(only_predecessor(&index), only_predecessor).take(BLOCKS_LOOKED_BACK);
    let last = lines_in(index).next_back();
    let mut started: BTreeSet<usize> = before.flat_map(lines_in).chain(last).collect();
    lines_in(index)
        .filter(|&line| started.insert(line))
        .chain(last)
        .collect()
}

/// The admitted blocks that lie one or more edges from `starts`, by route of admitted blocks.
pub fn reachable<'a>(
    starts: impl IntoIterator<Item = usize>,
    edges: impl Fn(usize) -> &'a Vec<usize>,
    admits: impl Fn(usize) -> bool,
) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    let mut pending = Vec::from_iter(starts);
    while let Some(index) = pending.pop() {
        pending.extend(
            edges(index)
                .iter()
                .filter(|&&next| admits(next) && found.insert(next)),
        );
    }
    found
}
