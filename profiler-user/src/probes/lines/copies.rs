//! Lines that can run in some copy of a function and leave no mark there.
//!
//! A line's count is the sum over all copies, so it is exact only if none of them can have missed a run.

use super::counts::Counts;
use crate::{
    code::Transfer,
    probes::{blocks::reachable, body::Place, plan::ProbedBody},
};

/// Whether the body lacks a mark for a line that control may have reached there. The optimiser drops the marks of
/// statements that it merges with equal code of the caller.
pub fn may_hide(probed_body: &ProbedBody, counts: &Counts, number: u32) -> bool {
    let has_run = counts.lines.iter().any(|count| count.runs != 0);
    if !has_run || counts.marked.contains_key(&number) {
        return false;
    }
    // A function that gcc split has each line either in its head or in its part.
    let is_in_part = !probed_body.handovers.is_empty();
    let is_in_head = probed_body.is_part()
        && counts
            .marked
            .keys()
            .nth(1)
            .is_none_or(|&first| number < first);
    let earlier_has_run = counts
        .marked
        .range(..number)
        .next_back()
        .is_none_or(|(_, &runs)| runs != 0);
    earlier_has_run && !is_in_part && !is_in_head
}

/// The last line of a test that opens an inlined copy, and that can end it before anything had an effect. Where a
/// caller knows that the test does so, the optimiser leads that path around the copy and all its marks.
pub fn opening_test(probed_body: &ProbedBody) -> Option<u32> {
    let ProbedBody { body, blocks, .. } = probed_body;
    if body.is_wanted_itself {
        return None;
    }
    let number_of = |instruction: usize| Some(body.lines[body.places[instruction].line()?].number);
    let effects_in = |block: usize| {
        let effects = blocks[block]
            .instructions
            .clone()
            .filter(|&index| body.instructions[index].has_effect());
        effects.filter_map(number_of)
    };
    let first_effect = (0..blocks.len())
        .flat_map(effects_in)
        .min()
        .unwrap_or(u32::MAX);
    let test_in = |block: usize| match blocks[block].end {
        Transfer::Branch(_) => number_of(blocks[block].instructions.end - 1),
        _ => None,
    };
    let first_test = (0..blocks.len())
        .filter_map(test_in)
        .min()
        .filter(|&number| number < first_effect)?;

    let tests = (0..blocks.len()).filter(|&block| test_in(block) == Some(first_test));
    let no_edges = Vec::new();
    let onward = |block: usize| {
        if probed_body.is_inside(block) {
            &blocks[block].successors
        } else {
            &no_edges
        }
    };
    let without_effect = reachable(tests, onward, |block| effects_in(block).next().is_none());
    let ends_copy = |block: usize| {
        blocks[block].is_last()
            || body.places[blocks[block].instructions.end - 1] == Place::Outside
            || !probed_body.is_inside(block)
    };
    without_effect
        .into_iter()
        .any(ends_copy)
        .then_some(first_test)
}
