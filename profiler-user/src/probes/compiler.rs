//! Whether a function was optimised, and by which compiler. This decides which counts can be exact.

use crate::symbolize::dwarf::UnitRef;
use bstr::ByteSlice;
use gimli::{AttributeValue, UnitOffset};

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
        let root = unit.entry(unit.header.root_offset())?;
        let producer = match root.attr_value(gimli::DW_AT_producer) {
            Some(name) => unit.attr_string(name)?.slice(),
            None => &[],
        };
        Ok(if is_unoptimised(unit, function, producer)? {
            Self::None
        } else if is_gcc(producer) {
            Self::Marked
        } else {
            Self::Unmarked
        })
    }
}

fn is_gcc(producer: &[u8]) -> bool {
    producer.starts_with(b"GNU ")
}

/// Weighs the evidence from the strongest to the weakest. `producer` names the compiler, and may list its flags.
fn is_unoptimised(unit: UnitRef, function: UnitOffset, producer: &[u8]) -> gimli::Result<bool> {
    let level = producer
        .rsplit_str(" ")
        .find_map(|word| word.strip_prefix(b"-O"));
    if level.is_some_and(|level| level != b"0") {
        return Ok(false);
    }
    // An attribute or a pragma can optimise one function of an unoptimised unit.
    if let Some(in_memory) = keeps_variables_in_memory(unit, function)? {
        return Ok(in_memory);
    }
    // gcc has listed its flags, and none of them asks for optimisation.
    if is_gcc(producer) && producer.contains_str(" -g") {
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
        if ![gimli::DW_TAG_variable, gimli::DW_TAG_formal_parameter].contains(&entry.tag()) {
            continue;
        }
        let first_operation = match entry.attr_value(gimli::DW_AT_location) {
            Some(AttributeValue::Exprloc(expression)) => {
                expression.0.slice().first().copied().map(gimli::DwOp)
            }
            Some(_) => None,
            None => continue,
        };
        match first_operation {
            Some(gimli::DW_OP_fbreg) => in_frame += 1,
            // A frame that is realigned has a base register of its own.
            Some(operation) if (gimli::DW_OP_breg0..=gimli::DW_OP_breg31).contains(&operation) => {
                in_frame += 1
            }
            // Static variables are in memory either way.
            Some(gimli::DW_OP_addr | gimli::DW_OP_addrx | gimli::DW_OP_GNU_addr_index) => {}
            _ => elsewhere += 1,
        }
    }
    Ok((in_frame + elsewhere != 0).then_some(in_frame > 2 * elsewhere))
}
