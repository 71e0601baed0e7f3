//! Where a function's calls return to. After a tail call, that is the first
//! place to learn that the line is done.

use super::{Catalog, plan::Layout};
use crate::{
    code::{
        Handling,
        steps::{self, Step, Transfer},
    },
    elf::ElfAddr,
};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

const X86_CALL: u8 = 0xe8;
const X86_CALL_BYTES: u64 = 5;
/// A function that is called from everywhere would take a long time to probe.
const MOST_CALLERS: usize = 256;

/// The instruction after each direct call of a body that makes tail calls.
pub fn return_points(catalog: &Catalog, layouts: &[Layout]) -> Vec<Step> {
    let leaves = |layout: &&Layout| layout.body.is_wanted_itself && layout.blocks.iter().any(|block| block.may_leave);
    let entries: FxHashSet<u64> = layouts.iter().filter(leaves).map(|layout| layout.body.entry_address()).collect();
    let elf = &catalog.subject.elf;
    // Bytes that look like such a call are trusted only once their function is decoded from its start.
    let mut callers = BTreeSet::new();
    for code in elf.code_ranges().into_iter().filter(|_| !entries.is_empty()) {
        let bytes = elf.bytes_at(ElfAddr(code.start)).unwrap_or_default();
        for at in memchr::memchr_iter(X86_CALL, bytes).take_while(|&at| (at as u64) < code.end - code.start) {
            let address = code.start + at as u64;
            let distance = bytes[at + 1..].first_chunk().map(|&bytes| i64::from(i32::from_le_bytes(bytes)));
            if distance.is_some_and(|distance| {
                entries.contains(&address.wrapping_add(X86_CALL_BYTES).wrapping_add_signed(distance))
            }) {
                callers.insert(address);
            }
        }
    }
    let is_probed_anyway = |start| layouts.iter().any(|layout| layout.body.step_at(start).is_some());
    let ranges = catalog.instances().flat_map(|instance| &instance.ranges);
    let mut seen = FxHashSet::default();
    let ranges = ranges.filter(|&range| callers.range(range.clone()).next().is_some() && seen.insert(range.start));
    let mut points = Vec::new();
    for steps in ranges
        .filter(|range| !is_probed_anyway(range.start))
        .take(MOST_CALLERS)
        .filter_map(|range| steps::decode(elf, range))
    {
        let is_call = |step: &Step| matches!(step.transfer, Transfer::Call(Some(target)) if entries.contains(&target));
        let after_calls =
            steps.array_windows().filter(|[call, next]| is_call(call) && next.handling != Handling::Unsafe);
        points.extend(after_calls.map(|[_, next]| next.clone()));
    }
    points
}
