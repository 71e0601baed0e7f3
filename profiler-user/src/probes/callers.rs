//! Where a function's calls return to. After a tail call, that is the first
//! place to learn that the line is done.

use super::{Catalog, plan::ProbedBody};
use crate::code::{Handling, Instruction, Transfer};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

/// A function that is called from everywhere would take a long time to probe.
const MAX_CALLERS: usize = 256;

/// The instruction after each direct call of a body that makes tail calls.
pub fn return_points(catalog: &Catalog, bodies: &[ProbedBody]) -> Vec<Instruction> {
    let leaves = |probed_body: &&ProbedBody| {
        probed_body.body.is_wanted_itself && probed_body.blocks.iter().any(|block| block.may_leave)
    };
    let entries: FxHashSet<u64> = bodies
        .iter()
        .filter(leaves)
        .map(|probed_body| probed_body.body.entry_address())
        .collect();
    let elf = &catalog.subject.elf;
    // Bytes that look like such a call are trusted only once their function is decoded from its start.
    let calls = (!entries.is_empty())
        .then(|| elf.apparent_calls())
        .into_iter()
        .flatten();
    let callers: BTreeSet<u64> = calls
        .filter(|(_, target)| entries.contains(target))
        .map(|(call, _)| call)
        .collect();
    let is_probed_anyway = |start| {
        bodies
            .iter()
            .any(|probed_body| probed_body.body.index_at(start).is_some())
    };
    let ranges = catalog.instances().flat_map(|instance| &instance.ranges);
    let mut seen = FxHashSet::default();
    let ranges = ranges
        .filter(|&range| callers.range(range.clone()).next().is_some() && seen.insert(range.start));
    let mut points = Vec::new();
    for instructions in ranges
        .filter(|range| !is_probed_anyway(range.start))
        .take(MAX_CALLERS)
        .filter_map(|range| elf.instructions_in(range))
    {
        let is_call = |instruction: &Instruction| matches!(instruction.transfer, Transfer::Call(Some(target)) if entries.contains(&target));
        for (call, [instruction, next]) in instructions.array_windows().enumerate() {
            if is_call(instruction)
                && next.handling != Handling::Unsafe
                && !returns_into_loop(&instructions, call)
            {
                points.push(next.clone());
            }
        }
    }
    points
}

/// Whether the instruction after `call` starts a loop without that call. A probe there would fire in every round.
fn returns_into_loop(instructions: &[Instruction], call: usize) -> bool {
    let index_at = |address| {
        instructions
            .binary_search_by_key(&address, |other| other.addresses.start)
            .ok()
    };
    let mut seen = FxHashSet::from_iter([call]);
    let mut pending = vec![call + 1];
    while let Some(index) = pending.pop() {
        let Instruction {
            transfer,
            addresses,
            ..
        } = &instructions[index];
        let next = transfer.can_fall_through().then_some(addresses.end);
        let successors = next
            .into_iter()
            .chain(transfer.target())
            .filter_map(index_at);
        pending.extend(successors.filter(|&successor| seen.insert(successor)));
    }
    seen.contains(&(call + 1))
}
