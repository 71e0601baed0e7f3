//! Whether a function was optimised, and by which compiler. This decides which counts can be exact.

use crate::symbolize::dwarf::{
    UnitRef,
    optimisation::{self, Storage},
};
use gimli::UnitOffset;

/// How far a function's machine code has moved away from its source.
#[derive(Clone, Copy, PartialEq)]
pub enum Optimisation {
    /// The code follows the source, so every count is exact.
    None,
    /// Optimised by gcc, which leaves a mark in the line table where each statement would have
    /// started.
    Marked,
    /// Optimised by clang or rustc, or not known to be unoptimised. Without marks, no count is
    /// known to be exact.
    Unmarked,
}

impl Optimisation {
    pub fn of(unit: UnitRef, function: UnitOffset) -> gimli::Result<Self> {
        let producer = optimisation::producer(unit)?;
        Ok(if is_unoptimised(unit, function, producer)? {
            Self::None
        } else if producer.starts_with(b"GNU ") {
            Self::Marked
        } else {
            Self::Unmarked
        })
    }
}

/// Weighs the evidence from the strongest to the weakest. `producer` names the compiler, and may list its flags.
fn is_unoptimised(unit: UnitRef, function: UnitOffset, producer: &[u8]) -> gimli::Result<bool> {
    if optimisation::asks_for_optimisation(producer) {
        return Ok(false);
    }
    // An attribute or a pragma can optimise one function of an unoptimised unit.
    if let Some(in_memory) = keeps_variables_in_memory(unit, function)? {
        return Ok(in_memory);
    }
    // gcc has listed its flags, and none of them asks for optimisation.
    if optimisation::lists_gcc_flags(producer) {
        return Ok(true);
    }
    Ok(keeps_variables_in_memory(unit, unit.header.root_offset())? == Some(true))
}

/// Whether most variables below the entry `under` have one fixed place in their frame, as they do
/// without optimisation. Returns `None` if there are no variables.
fn keeps_variables_in_memory(unit: UnitRef, under: UnitOffset) -> gimli::Result<Option<bool>> {
    let mut entries = unit.entries_at_offset(under)?;
    let mut in_frame = 0u64;
    let mut elsewhere = 0u64;
    entries.next_entry()?;
    while let Some(entry) = entries.next_dfs()?.filter(|entry| entry.depth() > 0) {
        match Storage::of(entry) {
            Some(Storage::Frame) => in_frame += 1,
            Some(Storage::Elsewhere) => elsewhere += 1,
            Some(Storage::Static) | None => {}
        }
    }
    Ok((in_frame + elsewhere != 0).then_some(in_frame > 2 * elsewhere))
}
