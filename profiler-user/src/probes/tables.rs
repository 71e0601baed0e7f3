//! Where a function's indirect jumps can lead.
//!
//! Every constant in the function is tried as the address of a jump table. The search errs towards
//! too many targets: a false target costs one more probe, while a missed target would lose a count.

use super::body::Body;
use crate::{
    code::Transfer,
    elf::{ElfAddr, ElfFile},
};
use object::{Object, RelocationTarget};
use rustc_hash::FxHashMap;
use std::{collections::BTreeSet, ops::Range};

const MAX_LABELS: usize = 1 << 16;

/// Reads pointers as the loader would leave them, had it loaded the file at address 0.
pub struct Pointers<'a> {
    elf: &'a ElfFile,
    /// The value of each slot that has a relative relocation, by the slot's address.
    relocated: FxHashMap<u64, u64>,
}

impl<'a> Pointers<'a> {
    pub fn of(elf: &'a ElfFile) -> Self {
        let mut relocated = FxHashMap::default();
        if let Ok(object) = elf.object() {
            let relocations = object.dynamic_relocations().into_iter().flatten();
            let relative = relocations
                .filter(|(_, relocation)| relocation.target() == RelocationTarget::Absolute);
            relocated.extend(relative.map(|(slot, relocation)| (slot, relocation.addend() as u64)));
        }
        Self { elf, relocated }
    }

    /// Returns the pointer that is stored at the address `slot`.
    pub fn at(&self, slot: u64) -> Option<u64> {
        self.relocated
            .get(&slot)
            .copied()
            .or_else(|| self.read(slot).map(u64::from_le_bytes))
    }

    fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.elf.bytes_at(ElfAddr(address))?.first_chunk().copied()
    }
}

/// Returns the indices of the instructions that may be the target of an indirect jump.
pub fn targets(body: &Body, pointers: &Pointers) -> BTreeSet<usize> {
    let mut transfers = body
        .instructions
        .iter()
        .map(|instruction| instruction.transfer);
    if !transfers.clone().any(Transfer::is_indirect) {
        return BTreeSet::new();
    }
    let references = BTreeSet::from_iter(
        body.instructions
            .iter()
            .filter_map(|instruction| instruction.reference),
    );
    // A constant can also be the address of a label itself, as in `goto *&&label`.
    let mut addresses = Vec::from_iter(references.iter().copied());
    // A table ends at the next constant's address, at the latest.
    let ends = references.iter().skip(1).chain(&[u64::MAX]);
    for (&start, &end) in references.iter().zip(ends) {
        addresses.extend(read_offset_table(body, pointers, start..end));
        addresses.extend(read_pointer_table(body, pointers, start..end));
    }
    let targets: BTreeSet<usize> = addresses
        .into_iter()
        .filter(|&address| address != body.entry_address())
        .filter_map(|address| body.index_at(address))
        .collect();

    let has_switch = transfers.any(|transfer| transfer == Transfer::Switch);
    let may_have_table = has_switch || pointers.elf.architecture != object::Architecture::X86_64;
    if targets.is_empty() && may_have_table {
        // The table is of an unknown kind, so the start of any line may be a target.
        return body.rows.iter().copied().collect();
    }
    targets
}

/// Reads 32-bit offsets from the table's own address, as position-independent code has them.
fn read_offset_table(
    body: &Body,
    pointers: &Pointers,
    table: Range<u64>,
) -> impl Iterator<Item = u64> {
    let base = table.start;
    table
        .step_by(4)
        .map_while(|slot| pointers.read(slot))
        .map(move |bytes| base.wrapping_add_signed(i32::from_le_bytes(bytes).into()))
        .take_while(|&target| is_plausible(body, target))
}

/// Reads absolute addresses. Such a table may have null for the values that it does not expect.
fn read_pointer_table(
    body: &Body,
    pointers: &Pointers,
    table: Range<u64>,
) -> impl Iterator<Item = u64> {
    table
        .step_by(8)
        .map_while(|slot| pointers.at(slot))
        .take(MAX_LABELS)
        .take_while(|&target| target == 0 || is_plausible(body, target))
}

/// Whether a jump table can hold `target`. A case that cannot happen may point just past the function.
fn is_plausible(body: &Body, target: u64) -> bool {
    body.index_at(target).is_some()
        || body
            .instance()
            .ranges
            .iter()
            .any(|range| range.end == target)
}
