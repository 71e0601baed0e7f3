//! Which blocks of a function matter to the copies that are inlined in it.

use super::{
    blocks::{Block, reachable},
    body::{Body, Place},
    loops,
};

/// The optimiser moves a little of the caller's code in among an inlined function's.
const LONGEST_BRIDGE: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// Of a copy, or on a short route from one block of a copy to another.
    Inside,
    /// The first block after a copy has ended.
    After,
    Far,
}

/// `can_probe` says whether a block has an instruction that takes a probe.
pub fn parts(body: &Body, blocks: &[Block], can_probe: impl Fn(usize) -> bool) -> Vec<Part> {
    if body.is_wanted_itself {
        return vec![Part::Inside; blocks.len()];
    }
    let can_bridge = |index: usize, block: &Block| {
        let is_nowhere = || {
            body.places[block.instructions.clone()]
                .iter()
                .all(|&place| place == Place::Nowhere)
        };
        !block.end.is_call() && (block.successors.iter().all(|&next| next > index) || is_nowhere())
    };
    let mut leads_inside: Vec<bool> = blocks.iter().map(|block| !block.lines.is_empty()).collect();
    for _ in 0..LONGEST_BRIDGE {
        let leads_on = |(index, block): (usize, &Block)| {
            leads_inside[index]
                || (can_bridge(index, block)
                    && block.successors.iter().any(|&next| leads_inside[next]))
        };
        leads_inside = blocks.iter().enumerate().map(leads_on).collect();
    }
    // A copy that starts with an inlined loop is entered just before it, since an entrance needs a probe.
    let enters_loop =
        |index: usize| loops::precedes_inlined(blocks, index) && !blocks[index].end.is_call();
    let own =
        || (0..blocks.len()).filter(|&index| !blocks[index].lines.is_empty() || enters_loop(index));
    let mut inside = reachable(
        own(),
        |index| &blocks[index].successors,
        |index| leads_inside[index] || !can_probe(index),
    );
    inside.extend(own());
    let part = |(index, block): (usize, &Block)| match inside.contains(&index) {
        true => Part::Inside,
        false
            if block
                .predecessors
                .iter()
                .any(|before| inside.contains(before)) =>
        {
            Part::After
        }
        false => Part::Far,
    };
    blocks.iter().enumerate().map(part).collect()
}
