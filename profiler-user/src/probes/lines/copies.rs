//! Finding the lines that can run in a body without leaving any trace there.
//!
//! A line's count is the sum over all copies, so it is exact only if no copy can have missed a run.

use super::counts::Counts;
use crate::{
    code::Transfer,
    probes::{blocks::reachable, body::LineInfo, compiler::Optimisation, probed_body::ProbedBody},
};
use std::collections::BTreeSet;

/// Returns the line numbers among `numbers` whose runs this body may have failed to count.
pub fn possibly_missed_lines(
    probed_body: &ProbedBody,
    counts: &Counts,
    numbers: impl Iterator<Item = u32>,
) -> BTreeSet<u32> {
    if probed_body.body.optimisation == Optimisation::None {
        return BTreeSet::new();
    }
    let opening_test = opening_test(probed_body);
    let may_be_bypassed = |number| opening_test.is_some_and(|test| number <= test);
    numbers
        .filter(|&number| {
            may_be_bypassed(number) || may_have_lost_mark(probed_body, counts, number)
        })
        .collect()
}

/// Whether the body has no mark for a line that control may have reached there. The optimiser drops
/// the marks of statements that it merges with identical code of the caller.
fn may_have_lost_mark(probed_body: &ProbedBody, counts: &Counts, number: u32) -> bool {
    let marked = &counts.max_runs_by_marks;
    let body_has_run = counts.lines.iter().any(|count| count.runs != 0);
    if !body_has_run || marked.contains_key(&number) {
        return false;
    }
    // If gcc split the function, a line that the head is missing is in the part, and the other way
    // round. A part's first mark is that of the declaration, so its own lines start at the second.
    let is_in_part = !probed_body.handovers.is_empty();
    let first_own_line = marked.keys().nth(1);
    let is_in_head = probed_body.is_part() && first_own_line.is_none_or(|&first| number < first);
    let previous_line_has_run = marked
        .range(..number)
        .next_back()
        .is_none_or(|(_, &runs)| runs != 0);
    previous_line_has_run && !is_in_part && !is_in_head
}

/// Returns the line number of a test that can end an inlined copy before anything has had an effect,
/// as in `if (!p) return;`.
///
/// On a path where the caller knows that the test ends the copy, the optimiser bypasses the copy with
/// all its marks. The lines up to the test then run in the source, and are not counted.
fn opening_test(probed_body: &ProbedBody) -> Option<u32> {
    let ProbedBody { body, blocks, .. } = probed_body;
    if body.is_out_of_line {
        return None;
    }
    let effect_lines_in = |block: usize| {
        let instructions = blocks[block].instructions.clone();
        instructions
            .filter(|&index| body.instructions[index].has_effect())
            .filter_map(|index| body.line_number_of(index))
    };
    let test_line_of = |block: usize| match blocks[block].end {
        Transfer::Branch(_) => body.line_number_of(blocks[block].instructions.end - 1),
        _ => None,
    };
    let first_effect = (0..blocks.len()).flat_map(effect_lines_in).min();
    let first_test = (0..blocks.len()).filter_map(test_line_of).min()?;
    if first_effect.is_some_and(|effect| effect <= first_test) {
        return None;
    }

    let tests = (0..blocks.len()).filter(|&block| test_line_of(block) == Some(first_test));
    let no_edges = Vec::new();
    let successors = |block: usize| {
        if probed_body.is_inside(block) {
            &blocks[block].successors
        } else {
            &no_edges
        }
    };
    let reached_without_effect = reachable(tests, successors, |block| {
        effect_lines_in(block).next().is_none()
    });
    let ends_copy = |block: usize| {
        blocks[block].is_last()
            || body.line_info[blocks[block].instructions.end - 1] == LineInfo::Host
            || !probed_body.is_inside(block)
    };
    reached_without_effect
        .into_iter()
        .any(ends_copy)
        .then_some(first_test)
}
