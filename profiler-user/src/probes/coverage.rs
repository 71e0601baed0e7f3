//! Which blocks of a host matter to the copies that are inlined in it.

use super::{
    blocks::{Block, reachable},
    body::{Body, LineInfo},
    loops,
};

/// The optimiser moves some of the host's code in among a copy's. Up to this many of the host's blocks
/// in a row are taken to be within the copy, and not between two calls of it.
const MAX_GAP_BLOCKS: usize = 3;

/// How a block relates to the copies in its body.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    /// The block has code of a copy, or lies in a short gap between two blocks that do.
    Inside,
    /// The block is the first after a copy. Its probe shows that the copy has ended.
    After,
    /// The block has nothing to do with the copies.
    Outside,
}

/// Classifies each block. `can_probe` says whether a block has an instruction that takes a probe.
pub fn classify(body: &Body, blocks: &[Block], can_probe: impl Fn(usize) -> bool) -> Vec<Coverage> {
    if body.is_out_of_line {
        return vec![Coverage::Inside; blocks.len()];
    }
    // A copy that starts with an inlined loop is taken to start in the block before that loop. The
    // copy's entrance needs a probe, which must not be in the loop.
    let enters_loop =
        |index: usize| loops::precedes_inlined(blocks, index) && !blocks[index].end.is_call();
    let own =
        (0..blocks.len()).filter(|&index| !blocks[index].lines.is_empty() || enters_loop(index));
    let leads_to_copy = leads_to_copy(body, blocks);
    // A block that takes no probe cannot show that the copy has ended, so the copy extends past it.
    let mut inside = reachable(
        own.clone(),
        |index| &blocks[index].successors,
        |index| leads_to_copy[index] || !can_probe(index),
    );
    inside.extend(own);

    let coverage_of = |index: usize| {
        if inside.contains(&index) {
            Coverage::Inside
        } else if blocks[index]
            .predecessors
            .iter()
            .any(|before| inside.contains(before))
        {
            Coverage::After
        } else {
            Coverage::Outside
        }
    };
    (0..blocks.len()).map(coverage_of).collect()
}

/// Returns for each block whether it has code of a copy, or leads to such code across a short gap.
fn leads_to_copy(body: &Body, blocks: &[Block]) -> Vec<bool> {
    let mut leads = Vec::from_iter(blocks.iter().map(|block| !block.lines.is_empty()));
    for _ in 0..MAX_GAP_BLOCKS {
        let known = leads.clone();
        for (index, block) in blocks.iter().enumerate() {
            if block.successors.iter().any(|&next| known[next]) && may_be_gap(body, block, index) {
                leads[index] = true;
            }
        }
    }
    leads
}

/// A call of the host's, or a backward jump of the host's, lies between two calls of a copy.
fn may_be_gap(body: &Body, block: &Block, index: usize) -> bool {
    let only_goes_forward = block.successors.iter().all(|&next| next > index);
    let line_info = &body.line_info[block.instructions.clone()];
    !block.end.is_call()
        && (only_goes_forward || line_info.iter().all(|&info| info == LineInfo::Missing))
}
