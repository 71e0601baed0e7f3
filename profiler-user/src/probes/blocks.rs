//! Splitting a body into basic blocks, and finding the edges between them.
//!
//! A call ends a block too, since it may never return. Blocks are kept in order of address, and are
//! known by their index.

use super::{
    Placement,
    body::Body,
    loops, misplaced,
    tables::{self, Pointers},
};
use crate::code::{Handling, Instruction, Transfer};
use std::{collections::BTreeSet, ops::Range};

/// How many blocks are searched backwards for lines that have already started.
const MAX_BLOCKS_BACK: usize = 8;

pub struct Block {
    /// Indices into [`Body::instructions`].
    pub instructions: Range<usize>,
    /// The lines that start in the block, in order, as indices into [`Body::lines`]. The line of the
    /// last instruction always comes last, even if it started earlier.
    pub lines: Vec<usize>,
    /// Whether the block holds a statement's mark. Marks in inlined loops are ignored.
    pub has_mark: bool,
    /// Where control goes after the last instruction.
    pub end: Transfer,
    pub successors: Vec<usize>,
    pub predecessors: Vec<usize>,
    /// Whether control can get here without a direct jump: by a table, a return from a call, an
    /// exception or `longjmp`.
    pub is_landing: bool,
    /// Whether the block can jump to another function.
    pub may_leave: bool,
    /// If the block is in an inlined loop, the block that represents the whole loop.
    pub inlined_loop: Option<usize>,
}

impl Block {
    /// Whether the host always returns or makes a tail call at the end of this block.
    pub fn is_last(&self) -> bool {
        self.end == Transfer::Return || (self.may_leave && self.successors.is_empty())
    }
}

/// Returns the body's blocks. On the way, it corrects the lines of instructions that the optimiser
/// mislabelled or moved into an inlined loop.
pub fn split(body: &mut Body, pointers: &Pointers, placement: Placement) -> Vec<Block> {
    recognise_switches(body, pointers);
    forbid_probes_on_overlaps(body);
    misplaced::clear_lines_of_jumps(body);

    let table_targets = tables::targets(body, pointers);
    let mut starts = block_starts(body, placement);
    starts.extend(&table_targets);
    let mut blocks = connected_blocks(body, &starts, &table_targets);
    let switch_arms = table_targets
        .iter()
        .map(|&target| block_of(&blocks, target))
        .collect();
    // A future's jump on its state looks like a `switch`, but its arms really do run each other's lines.
    if !body.instance().function.is_rust_future() {
        misplaced::clear_lines_of_shared_tails(body, &blocks, &switch_arms);
    }

    let copy_ends = loops::ends_before_host_loops(body, &blocks);
    if !copy_ends.is_empty() {
        starts.extend(copy_ends);
        blocks = connected_blocks(body, &starts, &table_targets);
    }

    let inlined_loops = loops::find_inlined(body, &blocks);
    for index in 0..blocks.len() {
        blocks[index].lines = starting_lines(body, &blocks, index);
    }
    loops::mark_inlined(&inlined_loops, &mut blocks);
    for mark in &body.marks {
        let index = block_of(&blocks, mark.instruction);
        blocks[index].has_mark |= blocks[index].inlined_loop.is_none();
    }
    blocks
}

/// Returns the index of the block that holds an instruction.
pub fn block_of(blocks: &[Block], instruction: usize) -> usize {
    blocks.partition_point(|block| block.instructions.end <= instruction)
}

/// Returns the address that a direct call, jump or branch leads to.
pub fn destination(transfer: Transfer) -> Option<u64> {
    match transfer {
        Transfer::Call(target) => target,
        other => other.target(),
    }
}

/// Returns the blocks that can be reached from `starts` over one or more `edges`, entering only
/// blocks that `admits` accepts. A start is included only if an edge leads to it.
pub fn reachable<'a>(
    starts: impl IntoIterator<Item = usize>,
    edges: impl Fn(usize) -> &'a Vec<usize>,
    admits: impl Fn(usize) -> bool,
) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    let mut pending = Vec::from_iter(starts);
    while let Some(index) = pending.pop() {
        for &next in edges(index) {
            if admits(next) && found.insert(next) {
                pending.push(next);
            }
        }
    }
    found
}

/// Turns an indirect jump into a `Switch` if its table starts with a label of this body. The
/// instruction alone does not tell a `switch` from a tail call through a pointer.
fn recognise_switches(body: &mut Body, pointers: &Pointers) {
    for index in 0..body.instructions.len() {
        let instruction = &body.instructions[index];
        if instruction.transfer == Transfer::Indirect
            && let Some(table) = instruction.reference
            && let Some(first_target) = pointers.at(table)
            // A pointer to the function's own entry is for a tail call.
            && first_target != body.entry_address()
            && body.index_at(first_target).is_some()
        {
            body.instructions[index].transfer = Transfer::Switch;
        }
    }
}

/// Keeps probes off each instruction whose middle is the target of a jump, as when code skips a
/// `lock` prefix. The jump would bypass the probe.
fn forbid_probes_on_overlaps(body: &mut Body) {
    for index in 0..body.instructions.len() {
        if let Some(target) = body.instructions[index].transfer.target()
            && body.index_at(target).is_none()
            && let Some(overlapped) = body.index_around(target)
        {
            body.instructions[overlapped].handling = Handling::Unsafe;
        }
    }
}

/// Returns the instructions that start a block, except for the targets of jump tables.
fn block_starts(body: &Body, placement: Placement) -> BTreeSet<usize> {
    let mut starts = BTreeSet::from([0, body.entry_instruction()]);
    let mut previous: Option<&Instruction> = None;
    let mut current_line = None;
    // Padding after a jump or a call is a block of its own, since control may never enter it.
    let mut is_in_padding = false;
    for (index, instruction) in body.instructions.iter().enumerate() {
        let follows_block_end = previous.is_some_and(|previous| {
            previous.transfer != Transfer::Next
                || previous.addresses.end != instruction.addresses.start
        });
        let follows_padding = is_in_padding && !instruction.is_filler;
        let line = body.line_info[index].line();
        let is_new_line = line.is_some() && line != current_line;
        if follows_block_end
            || follows_padding
            || (is_new_line && placement == Placement::EveryLine)
        {
            starts.insert(index);
        }
        if let Some(target) = instruction.transfer.target() {
            starts.extend(body.index_around(target));
        }
        is_in_padding = (is_in_padding || follows_block_end) && instruction.is_filler;
        current_line = line.or(current_line);
        previous = Some(instruction);
    }
    starts
}

/// Returns the blocks with all their edges, but without lines. `starts` and `table_targets` are
/// indices of instructions.
fn connected_blocks(
    body: &Body,
    starts: &BTreeSet<usize>,
    table_targets: &BTreeSet<usize>,
) -> Vec<Block> {
    let starts = Vec::from_iter(starts.iter().copied());
    let block_of = |instruction: usize| starts.partition_point(|&start| start <= instruction) - 1;
    let mut blocks = Vec::new();
    for (index, &start) in starts.iter().enumerate() {
        let end = starts
            .get(index + 1)
            .copied()
            .unwrap_or(body.instructions.len());
        let last = &body.instructions[end - 1];
        let mut successors = Vec::new();
        let mut may_leave = last.transfer == Transfer::Indirect;
        if last.transfer.can_fall_through()
            && let Some(next) = body.index_at(last.addresses.end)
        {
            successors.push(block_of(next));
        }
        if let Some(address) = last.transfer.target() {
            match body.index_around(address) {
                Some(target) => successors.push(block_of(target)),
                None => may_leave = true,
            }
        }
        let follows_call = start > 0 && body.instructions[start - 1].transfer.is_call();
        blocks.push(Block {
            instructions: start..end,
            lines: Vec::new(),
            has_mark: false,
            end: last.transfer,
            successors,
            predecessors: Vec::new(),
            is_landing: follows_call || table_targets.contains(&start),
            may_leave,
            inlined_loop: None,
        });
    }
    let table_targets = table_targets.iter().copied().map(block_of).collect();
    disconnect_dead_padding(body, &mut blocks, &table_targets);
    connect_indirect_jumps(body, &mut blocks, table_targets);
    for index in 0..blocks.len() {
        for successor in blocks[index].successors.clone() {
            blocks[successor].predecessors.push(index);
        }
    }
    blocks
}

/// Removes the edge out of padding that nothing leads to. That edge would make the next block seem
/// to have a direct predecessor.
fn disconnect_dead_padding(body: &Body, blocks: &mut [Block], table_targets: &BTreeSet<usize>) {
    let reached = reached_directly(body, blocks);
    for (index, block) in blocks.iter_mut().enumerate() {
        if !reached.contains(&index) && !table_targets.contains(&index) && is_padding(body, block) {
            block.successors.clear();
        }
    }
}

/// Adds an edge from each indirect jump to every block that it may lead to. Besides the targets of
/// tables, that is any code to which no direct edge leads.
fn connect_indirect_jumps(body: &Body, blocks: &mut [Block], mut targets: BTreeSet<usize>) {
    let has_tables = !targets.is_empty();
    let reached = reached_directly(body, blocks);
    for (index, block) in blocks.iter_mut().enumerate() {
        if !reached.contains(&index) && !is_padding(body, block) {
            block.is_landing = true;
            targets.insert(index);
        }
    }
    for block in blocks {
        if block.end == Transfer::Switch || (block.end == Transfer::Indirect && has_tables) {
            block.successors.extend(&targets);
        }
    }
}

/// Returns the entry block, and the blocks to which some edge leads.
fn reached_directly(body: &Body, blocks: &[Block]) -> BTreeSet<usize> {
    let mut reached = BTreeSet::from([block_of(blocks, body.entry_instruction())]);
    for block in blocks {
        reached.extend(&block.successors);
    }
    reached
}

fn is_padding(body: &Body, block: &Block) -> bool {
    body.instructions[block.instructions.clone()]
        .iter()
        .all(|instruction| instruction.is_filler)
}

/// Returns the value of [`Block::lines`].
///
/// The optimiser interleaves the instructions of several lines. Going back to a line that has already
/// started, in this block or on the only way to it, is not an edge in the source.
fn starting_lines(body: &Body, blocks: &[Block], index: usize) -> Vec<usize> {
    let mut started = BTreeSet::new();
    let mut earlier = index;
    for _ in 0..MAX_BLOCKS_BACK {
        let [only_predecessor] = blocks[earlier].predecessors[..] else {
            break;
        };
        earlier = only_predecessor;
        started.extend(body.lines_in(&blocks[earlier]));
    }
    let last = body.lines_in(&blocks[index]).next_back();
    started.extend(last);
    let mut lines = Vec::new();
    for line in body.lines_in(&blocks[index]) {
        if started.insert(line) {
            lines.push(line);
        }
    }
    lines.extend(last);
    lines
}
