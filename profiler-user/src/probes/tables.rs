//! Where a function's indirect jumps can lead.
//!
//! Every constant in the function is tried as the address of a jump table. A
//! target too many costs one more probe, while one too few would cost a count.

use super::body::Body;
use crate::{
    code::Transfer,
    elf::{ElfAddr, ElfFile},
};
use object::{Object, RelocationTarget};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

const MAX_LABELS: usize = 1 << 16;

/// Reads pointers as the loader would leave them, had it loaded the file at address 0.
pub struct Pointers<'a> {
    elf: &'a ElfFile,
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

/// The indices of the instructions that may be the target of an indirect jump.
pub fn targets(body: &Body, pointers: &Pointers) -> BTreeSet<usize> {
    if !body
        .instructions
        .iter()
        .any(|instruction| instruction.transfer.is_indirect())
    {
        return BTreeSet::new();
    }
    let references: BTreeSet<u64> = body
        .instructions
        .iter()
        .filter_map(|instruction| instruction.reference)
        .collect();
    // A case that cannot happen may point just past the function.
    let is_plausible = |&target: &u64| {
        body.index_at(target).is_some()
            || body
                .instance()
                .ranges
                .iter()
                .any(|range| range.end == target)
    };
    let mut found: Vec<u64> = references.iter().copied().collect();
    for (&table, &end) in references
        .iter()
        .zip(references.iter().skip(1).chain(&[u64::MAX]))
    {
        let offset =
            |slot| Some(table.wrapping_add_signed(i32::from_le_bytes(pointers.read(slot)?).into()));
        found.extend(
            (table..end)
                .step_by(4)
                .map_while(offset)
                .take_while(is_plausible),
        );
        // A table of labels has null for the values that it does not expect.
        let labels = (table..end)
            .step_by(8)
            .map_while(|slot| pointers.at(slot))
            .take(MAX_LABELS);
        found.extend(labels.take_while(|target| *target == 0 || is_plausible(target)));
    }
    let found: BTreeSet<usize> = found
        .into_iter()
        .filter(|&target| target != body.entry_address())
        .filter_map(|at| body.index_at(at))
        .collect();
    // With tables of an unknown kind, any line can be a target.
    let has_switch = body
        .instructions
        .iter()
        .any(|instruction| instruction.transfer == Transfer::Switch);
    let is_opaque = has_switch || pointers.elf.architecture != object::Architecture::X86_64;
    if found.is_empty() && is_opaque {
        body.rows.iter().copied().collect()
    } else {
        found
    }
}
