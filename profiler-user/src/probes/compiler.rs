//! Whether a function's code follows its source, and what it keeps of the source if not.

use crate::symbolize::dwarf::UnitRef;
use bstr::ByteSlice;
use gimli::{AttributeValue, UnitOffset};

#[derive(Clone, Copy, PartialEq)]
pub enum Build {
    Unoptimised,
    /// By gcc, which leaves a mark in the line table where each statement would have started.
    Marked,
    /// Optimised, or not known to be otherwise.
    Unmarked,
}

impl Build {
    pub fn of(unit: UnitRef, function: UnitOffset) -> gimli::Result<Self> {
        let root = unit.header.root_offset();
        let producer = unit
            .entry(root)?
            .attr_value(gimli::DW_AT_producer)
            .map(|name| unit.attr_string(name));
        let producer = producer
            .transpose()?
            .map(|name| name.slice())
            .unwrap_or_default();
        let level = producer
            .rsplit_str(" ")
            .find_map(|word| word.strip_prefix(b"-O"));
        let is_gcc = producer.starts_with(b"GNU ");
        let keeps_variables_in_memory = match level {
            Some(level) if level != b"0" => Some(false),
            _ => keeps_variables_in_memory(unit, function)?
                .or((is_gcc && producer.contains_str(" -g")).then_some(true))
                .map_or_else(
                    || keeps_variables_in_memory(unit, root),
                    |known| Ok(Some(known)),
                )?,
        };
        Ok(match (keeps_variables_in_memory, is_gcc) {
            (Some(true), _) => Self::Unoptimised,
            (_, true) => Self::Marked,
            (_, false) => Self::Unmarked,
        })
    }
}

/// Without optimisation, nearly every variable has one place in its frame. `None` if there are none.
fn keeps_variables_in_memory(unit: UnitRef, under: UnitOffset) -> gimli::Result<Option<bool>> {
    let mut entries = unit.entries_at_offset(under)?;
    let mut in_frame = 0u64;
    let mut elsewhere = 0u64;
    entries.next_entry()?;
    while let Some(entry) = entries.next_dfs()?.filter(|entry| entry.depth() > 0) {
        let first_operation = match entry.attr_value(gimli::DW_AT_location) {
            _ if ![gimli::DW_TAG_variable, gimli::DW_TAG_formal_parameter]
                .contains(&entry.tag()) =>
            {
                continue;
            }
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
            Some(gimli::DW_OP_addr | gimli::DW_OP_addrx | gimli::DW_OP_GNU_addr_index) => {}
            _ => elsewhere += 1,
        }
    }
    Ok((in_frame + elsewhere != 0).then_some(in_frame > 2 * elsewhere))
}
