//! Removing the probes that the counts can do without.
//!
//! A block needs no probe if the probes before and after it leave no doubt about which lines ran in
//! between. Each costly probe is removed in turn, and put back if that makes the
//! [routes](super::routes) from an earlier probe ambiguous.
//!
//! The largest gain is in inlined loops, which run at full speed once their probes are gone. Such a
//! loop keeps a probe if no instruction outside it can tell its line's count or time. That is so when
//! the loop starts right at the function's entry, at the return of another line's call, or at another
//! line's branch or `switch`. The results are then still right, but each iteration is slowed.

use super::{body::LineInfo, loops, probed_body::ProbedBody};
use crate::code::{Handling, Transfer};
use std::collections::BTreeSet;

/// The kind of hit that removing a probe saves. Probes are tried in this order, because removing one
/// can make another indispensable.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Saving {
    /// A hit in each iteration of an inlined loop.
    InlinedLoop,
    /// The same, in the block at which the loop is entered. It is tried later, so that a loop that
    /// must keep a probe keeps this one, which is outside any inner loop.
    InlinedLoopHeader,
    /// A hit in a block without a line, which was probed only because it borders an inlined loop.
    LoopBorder,
    /// A hit on an instruction that the kernel has to single-step.
    SteppedInstruction,
    /// A hit in code that one line inlined.
    InlinedCode,
}

pub fn remove_spare_probes(probed_body: &mut ProbedBody) {
    let required = required_probes(probed_body);
    let mut candidates = Vec::new();
    for block in 0..probed_body.blocks.len() {
        if !required.contains(&block)
            && let Some(saving) = saving(probed_body, block)
        {
            candidates.push((saving, block));
        }
    }
    candidates.sort_unstable();
    for (_, block) in candidates {
        remove_if_spare(probed_body, block);
    }
}

fn remove_if_spare(probed_body: &mut ProbedBody, block: usize) {
    // The probe just before an inlined loop that makes calls has taken over the role of those calls.
    if probed_body.call_in_loop_after(block).is_some()
        && loops::precedes_inlined(&probed_body.blocks, block)
    {
        return;
    }
    let instruction = probed_body.probed[block].take();
    let earlier_probes = probed_body.probes_before(block);
    if earlier_probes
        .into_iter()
        .any(|before| probed_body.routes_from(before).is_ambiguous)
    {
        probed_body.probed[block] = instruction;
    }
}

/// Returns the blocks that keep their probes even if the routes around them are unambiguous.
fn required_probes(probed_body: &ProbedBody) -> BTreeSet<usize> {
    let starts =
        (0..probed_body.blocks.len()).filter(|&block| can_start_transition(probed_body, block));
    let mut required = probed_body.up_to_probes(starts);

    // Each of the function's own loops keeps a probe, or its iterations would not be counted.
    for (index, block) in probed_body.blocks.iter().enumerate() {
        if block.inlined_loop.is_some() || block.end.target().is_none() {
            continue;
        }
        let mut loop_headers = block
            .successors
            .iter()
            .copied()
            .filter(|&next| next <= index);
        if probed_body.probed[index].is_none() {
            required.extend(probed_body.up_to_probes(loop_headers));
        } else if loop_headers.next().is_some() {
            required.insert(index);
        }
    }
    required
}

/// Whether control can arrive at the block in a way that no earlier probe predicts.
fn can_start_transition(probed_body: &ProbedBody, index: usize) -> bool {
    let block = &probed_body.blocks[index];
    // Within an inlined loop, a return from a call or a jump through a table only continues the same run.
    let is_landing = block.is_landing && block.inlined_loop.is_none();
    is_landing || index == probed_body.entry || probed_body.is_entrance(index)
}

/// Returns `None` if the block has no probe, or if its probe is needed or not worth removing.
fn saving(probed_body: &ProbedBody, index: usize) -> Option<Saving> {
    let body = &probed_body.body;
    let block = &probed_body.blocks[index];
    let probed = probed_body.probed[index]?;
    if !probed_body.is_inside(index) {
        return None;
    }
    if block.inlined_loop.is_some() {
        let is_outside_loop = |&before: &usize| probed_body.node(before) != probed_body.node(index);
        let is_header = block.predecessors.iter().any(is_outside_loop);
        return Some(if is_header {
            Saving::InlinedLoopHeader
        } else {
            Saving::InlinedLoop
        });
    }
    // No later probe would show that this block ran.
    if block.is_last() || block.end == Transfer::Trap {
        return None;
    }
    if block.lines.is_empty() && !block.has_mark {
        return Some(Saving::LoopBorder);
    }
    // Control may never come back from a call or from a jump to another function.
    if block.may_leave || block.end.is_call() {
        return None;
    }
    if body.instructions[probed].handling == Handling::Stepped {
        return Some(Saving::SteppedInstruction);
    }
    let line_info = &body.line_info[block.instructions.clone()];
    let is_all_inlined = line_info
        .iter()
        .all(|info| matches!(info, LineInfo::Inlined(_) | LineInfo::Missing));
    (block.lines.len() == 1 && is_all_inlined).then_some(Saving::InlinedCode)
}
