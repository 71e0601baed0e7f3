//! Which blocks of one body get a probe, and on which of their instructions.
//!
//! All instructions of a block run equally often, so one probe counts all the block's lines. The
//! probe goes on a jump, call or push if the block has one, because the kernel emulates those within
//! the trap. It single-steps other instructions, at up to ten times the cost.

use super::{
    blocks::{self, Block, reachable},
    body::Body,
    coverage::{self, Coverage},
    loops,
    plan::Placement,
    tables::Pointers,
    tasks::{futures, go},
    thinning,
};
use crate::code::{Handling, Transfer};
use rustc_hash::FxHashSet;
use std::{cmp::Reverse, collections::BTreeSet, ops::Range};

/// A body with its blocks and its probes. A block is known by its index in `blocks`.
pub struct ProbedBody<'a> {
    pub body: Body<'a>,
    pub blocks: Vec<Block>,
    /// The block at the host's entry point.
    pub entry: usize,
    /// For each block, how it relates to the copies in the body.
    coverage: Vec<Coverage>,
    /// For each block, the index of its probed instruction.
    pub probed: Vec<Option<usize>>,
    /// The blocks at whose end the head passes a call on to a part.
    pub handovers: Vec<usize>,
}

impl<'a> ProbedBody<'a> {
    pub fn new(mut body: Body<'a>, pointers: &Pointers, placement: Placement) -> Self {
        let blocks = blocks::split(&mut body, pointers, placement);
        let mut this = Self {
            entry: blocks::block_of(&blocks, body.entry_instruction()),
            body,
            blocks,
            coverage: Vec::new(),
            probed: Vec::new(),
            handovers: Vec::new(),
        };
        let best = Vec::from_iter(
            (0..this.blocks.len()).map(|block| this.best_instruction(block, placement)),
        );
        this.coverage = coverage::classify(&this.body, &this.blocks, |block| best[block].is_some());
        for (block, instruction) in best.into_iter().enumerate() {
            let is_needed = this.needs_probe(block, placement);
            this.probed.push(instruction.filter(|_| is_needed));
        }
        if placement == Placement::Cheapest {
            thinning::remove_spare_probes(&mut this);
        }
        if this.body.runs_in_goroutine() {
            go::uncount_stack_check(&mut this);
        }
        futures::uncount_poll_overhead(&mut this);
        this
    }

    fn needs_probe(&self, index: usize, placement: Placement) -> bool {
        match self.coverage[index] {
            Coverage::Outside => return false,
            Coverage::After => return true,
            Coverage::Inside => {}
        }
        let block = &self.blocks[index];
        let starts_or_ends_call =
            block.is_last() || (index == self.entry && self.body.is_out_of_line);
        // Probes around an inlined loop let `thinning` remove the probes within it.
        let borders_loop = placement == Placement::Cheapest
            && (loops::precedes_inlined(&self.blocks, index)
                || loops::follows_inlined(&self.blocks, index));
        // Other blocks without a line get no probe. One would split the transition between two
        // lines, and so hide the edge between them.
        !block.lines.is_empty() || block.has_mark || starts_or_ends_call || borders_loop
    }

    /// Returns the instruction that would take the block's probe, or `None` if none can take one.
    fn best_instruction(&self, block: usize, placement: Placement) -> Option<usize> {
        let instructions = &self.body.instructions;
        let safe = self
            .candidates(block)
            .filter(|&index| instructions[index].handling != Handling::Unsafe);
        if self.body.future().is_some() {
            // The first instruction still has the future's address in its register, and the last
            // comes after the store of the new state.
            if block == self.entry {
                return safe.min();
            }
            if self.blocks[block].end == Transfer::Return {
                return safe.max();
            }
        }
        let mut without_padding = safe.clone().filter(|&index| !instructions[index].is_filler);
        let best = match placement {
            // Of equally cheap instructions, the last is taken.
            Placement::Cheapest => {
                without_padding.min_by_key(|&index| (instructions[index].handling, Reverse(index)))
            }
            Placement::EveryLine => without_padding.next(),
        };
        if best.is_none() && loops::precedes_inlined(&self.blocks, block) {
            // The padding that aligns a loop can be all that lies between it and a call or a branch.
            return safe.min();
        }
        best
    }

    /// Returns the block's instructions at which the stack pointer has the value that the BPF program needs.
    fn candidates(&self, block: usize) -> Range<usize> {
        let all = self.blocks[block].instructions.clone();
        let moves_stack = |&index: &usize| self.body.instructions[index].moves_stack;
        if self.body.is_out_of_line {
            // A call is identified by the stack pointer at its entry, so the entry's probe has to
            // fire before the stack pointer moves.
            if block == self.entry
                && let Some(first_move) = all.clone().find(moves_stack)
            {
                return all.start..first_move + 1;
            }
        } else if loops::precedes_inlined(&self.blocks, block)
            && let Some(last_move) = all.clone().rfind(moves_stack)
            && last_move + 1 < all.end
        {
            // This probe may get the role of the calls in the loop. If the stack pointer fell after
            // it, the next hit would look like one in a recursive call.
            return last_move + 1..all.end;
        }
        all
    }

    /// Finds the blocks of the head that call or jump to one of `part_entries`.
    ///
    /// A part can also be entered without its head, by a caller that knows the outcome of the
    /// function's first test. That starts a new call, and is not a handover.
    pub fn find_handovers(&mut self, part_entries: &FxHashSet<u64>) {
        let body = &self.body;
        let is_of_head =
            |&line: &usize| !body.unit.instances[body.lines[line].copy].is_continuation;
        for (index, block) in self.blocks.iter().enumerate() {
            let destination = blocks::destination(block.end);
            let enters_part = destination.is_some_and(|address| part_entries.contains(&address));
            if enters_part && block.lines.last().is_some_and(is_of_head) {
                self.handovers.push(index);
            }
        }
    }

    /// Whether the body is a part that the compiler split off the function.
    pub fn is_part(&self) -> bool {
        self.body.is_out_of_line && self.body.instance().is_continuation && !self.is_outlined()
    }

    /// Whether the body is an OpenMP region or outlined cold code. Such a body runs within a call of
    /// the function, and entering it does not count as a call.
    pub fn is_outlined(&self) -> bool {
        self.body.is_out_of_line && self.body.instance().function.role.owner().is_some()
    }

    /// Returns the block that holds an instruction.
    pub fn block_of(&self, instruction: usize) -> usize {
        blocks::block_of(&self.blocks, instruction)
    }

    /// Returns the block's node in the measured [`Graph`](super::graph::Graph). All blocks of an
    /// inlined loop are one node, because the loop's iterations are one run of its line.
    pub fn node(&self, block: usize) -> usize {
        self.blocks[block].inlined_loop.unwrap_or(block)
    }

    /// Whether the block is [`Coverage::Inside`] a copy.
    pub fn is_inside(&self, block: usize) -> bool {
        self.coverage[block] == Coverage::Inside
    }

    /// Whether the block is inside a copy and has no probe, so that its count must be inferred.
    pub fn is_unprobed(&self, block: usize) -> bool {
        self.is_inside(block) && self.probed[block].is_none()
    }

    /// Whether a call of an inlined copy can start at the block.
    pub fn is_entrance(&self, block: usize) -> bool {
        let predecessors = &self.blocks[block].predecessors;
        let is_reached_from_outside =
            block == self.entry || predecessors.iter().any(|&before| !self.is_inside(before));
        !self.body.is_out_of_line && self.is_inside(block) && is_reached_from_outside
    }

    /// Returns a block of an inlined loop that can make a call between the probe of `block` and the
    /// next probe. Returns `None` if there is none, or if `block` has no probe.
    pub fn call_in_loop_after(&self, block: usize) -> Option<usize> {
        self.probed[block]?;
        let is_unprobed_loop =
            |index: usize| self.is_unprobed(index) && self.blocks[index].inlined_loop.is_some();
        let in_loop = reachable(
            [block],
            |index| &self.blocks[index].successors,
            is_unprobed_loop,
        );
        in_loop
            .into_iter()
            .find(|&index| self.blocks[index].end.is_call())
    }

    /// Returns `blocks`, and for each of them without a probe, all blocks after it up to and
    /// including the next probed ones.
    pub fn up_to_probes(&self, blocks: impl Iterator<Item = usize> + Clone) -> BTreeSet<usize> {
        let no_edges = Vec::new();
        let successors = |block: usize| {
            if self.is_unprobed(block) {
                &self.blocks[block].successors
            } else {
                &no_edges
            }
        };
        let mut found = reachable(blocks.clone(), successors, |_| true);
        found.extend(blocks);
        found
    }

    /// Returns the probed blocks from which control reaches `block` with no probe in between.
    pub fn probes_before(&self, block: usize) -> BTreeSet<usize> {
        let predecessors = |index: usize| &self.blocks[index].predecessors;
        let mut unprobed = reachable([block], predecessors, |index| self.is_unprobed(index));
        unprobed.insert(block);
        unprobed
            .into_iter()
            .flat_map(predecessors)
            .copied()
            .filter(|&index| self.is_inside(index) && self.probed[index].is_some())
            .collect()
    }

    /// False if a block with lines has no probe, and its neighbours' probes cannot tell how often it
    /// ran. That happens when none of the block's instructions can take a probe.
    pub fn counts_every_line(&self) -> bool {
        let mut probes = BTreeSet::new();
        for (index, block) in self.blocks.iter().enumerate() {
            if self.is_unprobed(index) && !block.lines.is_empty() {
                probes.extend(self.probes_before(index));
            }
        }
        probes
            .into_iter()
            .all(|probe| !self.routes_from(probe).is_ambiguous)
    }
}
