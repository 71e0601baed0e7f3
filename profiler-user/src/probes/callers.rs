//! Probes in callers, which show when a tail call has finished.
//!
//! After a tail call, control never comes back to the function. lineheat leaves return addresses
//! alone, so the first place to learn that the call is over is the instruction that it returns to.
//!
//! Such a probe is possible only after a direct call from the same binary, on x86-64, and only if
//! the call does not return straight into a loop. Otherwise the line with the tail call is counted
//! but not timed.

use super::{Catalog, probed_body::ProbedBody};
use crate::code::{Handling, Instruction, Transfer};
use rustc_hash::FxHashSet;
use std::{collections::BTreeSet, ops::Range};

/// A function that is called from everywhere would take too long to probe without this limit.
const MAX_CALLERS: usize = 256;

/// Returns the instruction after each direct call of a body that makes tail calls.
pub fn return_points(catalog: &Catalog, bodies: &[ProbedBody]) -> Vec<Instruction> {
    let mut entries = FxHashSet::default();
    for ProbedBody { body, blocks, .. } in bodies {
        if body.is_out_of_line && blocks.iter().any(|block| block.may_leave) {
            entries.insert(body.entry_address());
        }
    }
    if entries.is_empty() {
        return Vec::new();
    }
    let is_probed = |address| {
        bodies
            .iter()
            .any(|probed_body| probed_body.body.index_at(address).is_some())
    };
    let mut callers = apparent_callers(catalog, &entries);
    callers.retain(|range| !is_probed(range.start));
    callers.truncate(MAX_CALLERS);

    let mut points = Vec::new();
    for range in callers {
        // Bytes that look like a call are trusted only once their function is decoded from its start.
        let Some(instructions) = catalog.subject.elf.instructions_in(range) else {
            continue;
        };
        for (index, [instruction, next]) in instructions.array_windows().enumerate() {
            if let Transfer::Call(Some(target)) = instruction.transfer
                && entries.contains(&target)
                && next.handling != Handling::Unsafe
                && !returns_into_loop(&instructions, index)
            {
                points.push(next.clone());
            }
        }
    }
    points
}

/// Returns the functions' address ranges that hold bytes which look like a call of one of `entries`.
fn apparent_callers<'a>(catalog: &'a Catalog, entries: &FxHashSet<u64>) -> Vec<&'a Range<u64>> {
    let mut calls = BTreeSet::new();
    for (call, target) in catalog.subject.elf.apparent_calls() {
        if entries.contains(&target) {
            calls.insert(call);
        }
    }
    let mut starts = FxHashSet::default();
    let mut callers = Vec::new();
    for range in catalog.instances().flat_map(|instance| &instance.ranges) {
        if calls.range(range.clone()).next().is_some() && starts.insert(range.start) {
            callers.push(range);
        }
    }
    callers
}

/// Whether the instruction after `call` is in a loop that does not include the call. A probe there
/// would fire in every iteration.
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
        for successor in successors {
            if seen.insert(successor) {
                pending.push(successor);
            }
        }
    }
    seen.contains(&(call + 1))
}
