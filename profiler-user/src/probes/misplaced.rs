//! Instructions whose line cannot be believed.
//!
//! When the optimiser merges equal code from several lines, it often keeps one of
//! their numbers. That line would then be counted for all of them.

use super::{
    blocks::{Block, reachable},
    body::{Body, Place},
};
use crate::code::Transfer;
use std::collections::{BTreeMap, BTreeSet};

/// Takes the line from each jump, unless jumps are all that the line has, as with `break`.
pub fn disown_jumps(body: &mut Body) {
    let is_jump = |instruction: usize| match body.instructions[instruction].transfer {
        Transfer::Jump(target) => body.index_at(target).is_some(),
        other => other.is_indirect(),
    };
    let (jumps, others): (Vec<usize>, Vec<usize>) =
        (0..body.instructions.len()).partition(|&instruction| is_jump(instruction));
    let with_other_code: BTreeSet<usize> = others
        .into_iter()
        .filter_map(|instruction| body.places[instruction].line())
        .collect();
    for jump in jumps {
        if body.places[jump]
            .line()
            .is_some_and(|line| with_other_code.contains(&line))
        {
            body.places[jump] = Place::Nowhere;
        }
    }
}

/// Takes the line of one arm of a switch from code that other arms run too.
pub fn disown_shared_tails(body: &mut Body, blocks: &[Block], arms: &BTreeSet<usize>) {
    let lines_in = |block: usize| {
        body.places[blocks[block].instructions.clone()]
            .iter()
            .filter_map(|place| place.line())
    };
    let is_dispatch = |block: usize| blocks[block].end.is_indirect();
    let mut heads = BTreeMap::<usize, BTreeSet<usize>>::new();
    for (line, arm) in arms
        .iter()
        .filter_map(|&arm| Some((lines_in(arm).next()?, arm)))
    {
        heads.entry(line).or_default().insert(arm);
    }
    let number = |line: usize| body.lines[line].number;
    let switch = (0..blocks.len())
        .filter(|&block| is_dispatch(block))
        .filter_map(|block| lines_in(block).next_back());
    let first = switch.map(number).min();
    let last = heads.keys().copied().map(number).max();
    let sharers = |block: usize, except: &BTreeSet<usize>| {
        let before = reachable(
            [block],
            |at| &blocks[at].predecessors,
            |at| !except.contains(&at) && !is_dispatch(at),
        );
        before.intersection(arms).count()
    };
    // The code after the switch is reached from most arms, and a merged tail from only a few.
    let max_arms = arms.len() / 2;
    let is_misplaced = |block: usize, line: usize| match heads.get(&line) {
        Some(own) if own.contains(&block) => false,
        // An empty arm starts with the loop around the switch or the code after it, which all arms do share.
        Some(own) => {
            let sharers = sharers(block, own);
            sharers > 0
                && Some(number(line)) > first
                && (Some(number(line)) < last || sharers < max_arms)
        }
        // Merged code has no line, but for the jump that ends it.
        None => {
            let Block {
                instructions, end, ..
            } = &blocks[block];
            let is_jump_only = matches!(end, Transfer::Jump(_))
                && body.places[instructions.end - 1].line().is_some()
                && lines_in(block).count() == 1;
            is_jump_only && instructions.len() > 1 && sharers(block, &BTreeSet::new()) > 1
        }
    };
    let mut misplaced = Vec::new();
    for (index, block) in blocks.iter().enumerate() {
        let lines: BTreeSet<usize> = lines_in(index).collect();
        for line in lines.into_iter().filter(|&line| is_misplaced(index, line)) {
            misplaced.extend(
                block
                    .instructions
                    .clone()
                    .filter(|&instruction| body.places[instruction].line() == Some(line)),
            );
        }
    }
    misplaced
        .into_iter()
        .for_each(|instruction| body.places[instruction] = Place::Nowhere);
}
